//! What the user asks of a channel.

use alloc::vec::Vec;
use core::time::Duration;

use super::credit::Window;
use super::parts::Transfers;
use super::wire::Hello;
use crate::settings::{setters, settings};
use crate::{ConfigError, Setting};

settings! {
    /// The settings that make a connection a channel. Pass them to [`Config::channel`](crate::Config).
    ///
    /// The two sides need not agree: each tells the other what it can receive.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
    #[must_use]
    pub struct ChannelConfig {
        pub(super) packet: u32 = 4096,
        /// A trace that does not say is of a release whose packets had one size.
        #[cfg_attr(feature = "serde", serde(default))]
        idle_packet: Option<u32> = Some(512),
        pub(super) least: u16 = 4,
        pub(super) most: u16 = 32,
        pub(super) eager_limit: u32 = Self::EAGER_LIMIT,
        pub(super) message_limit: u32 = 1 << 30,
        pub(super) message_budget: u32 = 256 << 10,
        pub(super) stream_budget: u32 = 256 << 10,
        pub(crate) keepalive: Option<Duration> = Some(Duration::from_secs(30)),
        pub(super) close_timeout: Duration = Duration::from_secs(10),
        pub(super) backlog_limit: u32 = 32 << 20,
        pub(super) stall_timeout: Duration = Duration::from_secs(10),
        /// A trace that does not say is of a release that had only the limit on pieces.
        #[cfg_attr(feature = "serde", serde(default))]
        transfer_window: Option<u32> = Some(1 << 20),
        /// What its hello offers. A trace that does not say is of a release that offered nothing.
        #[cfg_attr(feature = "serde", serde(default))]
        pub(super) features: u16 = Hello::FEATURES,
    }
}

impl ChannelConfig {
    /// The default [`eager_limit`](Self::eager_limit).
    pub const EAGER_LIMIT: u32 = 16 << 10;
    /// The widest window.
    pub const MAX_WINDOW: u16 = 4096;

    /// The tightest settings that the protocol allows, so that a test meets every limit early.
    pub const fn smallest() -> Self {
        Self::new()
            .packet_size(Hello::SMALLEST_PACKET)
            .window(Window::SMALLEST, Window::SMALLEST)
            .message_budget(Hello::SMALLEST_BUDGET)
            .stream_budget(64)
    }

    setters! {
        /// The length of each pinned packet buffer under load (4,096), from 128 to 65,536.
        packet_size(bytes: u32) => packet = bytes;
        /// The same when idle (512), lowered to the other. A window that cannot grow has only that.
        idle_packet_size(bytes: u32) => idle_packet = Some(bytes);
        /// How many packet buffers each direction pins when idle (4, at least 3) and under load (32).
        window(idle: u16, loaded: u16) => least = idle, most = loaded;
        /// The longest message that is copied into packets (16 KiB). A longer one goes by rendezvous.
        ///
        /// It is lowered to what the peer's message budget can hold.
        eager_limit(bytes: u32) => eager_limit = bytes;
        /// The longest message that the peer may send (1 GiB).
        message_limit(bytes: u32) => message_limit = bytes;
        /// How much the peer may send ahead of this side's receives (256 KiB, at least 1 KiB).
        ///
        /// An eager message counts as its length and 64 bytes more, and any other as 512 bytes.
        message_budget(bytes: u32) => message_budget = bytes;
        /// How much more is kept of messages that the program leaves lying or puts back (32 MiB).
        ///
        /// A message goes to this backlog when it stands in the way of one that the program waits for.
        backlog_limit(bytes: u32) => backlog_limit = bytes;
        /// How long a full backlog may hold the channel up before it ends, and the longest that a
        /// cancel waits for the peer (10 s).
        stall_timeout(timeout: Duration) => stall_timeout = timeout;
        /// How much is kept of stream bytes that nobody has read (256 KiB). Zero takes no stream.
        stream_budget(bytes: u32) => stream_budget = bytes;
        /// How many bytes of reads and writes are under way at once (1 MiB), from 16 KiB to 16 MiB.
        ///
        /// A message waits for no more than this. Raise it if the path holds more in a round trip.
        transfer_window(bytes: u32) => transfer_window = Some(bytes);
        /// How long the peer's host may be silent before the channel ends (30 s), or `None` for ever.
        ///
        /// A quiet peer is asked after half of this. Its device answers, however busy its program is.
        keepalive(timeout: Option<Duration>) => keepalive = timeout;
        /// How long a graceful close may take, whichever side began it (10 s). An endpoint that is
        /// dropped lingers for no longer.
        close_timeout(timeout: Duration) => close_timeout = timeout;
    }

    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        let (least, widest) = (u32::from(self.least), u32::from(Self::MAX_WINDOW));
        Setting::PacketSize.check(self.packet, Hello::PACKETS)?;
        Setting::IdlePacketSize.check(self.idle_packet.unwrap_or(self.packet), Hello::PACKETS)?;
        Setting::Window.check(least, Window::SMALLEST.into()..=widest)?;
        Setting::Window.check(self.most.into(), least..=widest)?;
        Setting::EagerLimit.check(self.eager_limit, 0..=1 << 20)?;
        Setting::MessageBudget.check(self.message_budget, Hello::SMALLEST_BUDGET..=1 << 30)?;
        Setting::StreamBudget.check(self.stream_budget, 0..=1 << 30)?;
        Setting::TransferWindow.check(self.in_flight(), 16 << 10..=Transfers::WIDEST)?;
        let mut timeouts =
            [self.close_timeout, self.stall_timeout].into_iter().chain(self.keepalive);
        if timeouts.any(|time| time.is_zero()) {
            return Err(ConfigError::ZeroTimeout);
        }
        Ok(())
    }

    pub(super) fn in_flight(&self) -> u32 {
        self.transfer_window.unwrap_or(Transfers::WIDEST)
    }

    /// The length of the packet buffers that it always has.
    pub(super) fn base_packet(&self) -> u32 {
        self.idle_packet
            .filter(|_| self.most > self.least)
            .map_or(self.packet, |it| it.min(self.packet))
    }

    /// How many more each direction pins under load. Longer ones take the place of the others.
    pub(super) fn burst(&self) -> u16 {
        if self.base_packet() < self.packet { self.most } else { self.most - self.least }
    }

    pub(super) fn hello(&self, data: Vec<u8>) -> Hello {
        Hello {
            features: self.features,
            credits: self.least,
            packet: self.base_packet(),
            message_limit: self.message_limit,
            message_budget: self.message_budget,
            stream_budget: self.stream_budget,
            data,
        }
    }
}
