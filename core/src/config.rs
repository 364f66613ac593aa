//! What the user asks of a connection.

use alloc::vec::Vec;
use core::net::SocketAddr;
use core::ops::RangeInclusive;
use core::time::Duration;

use crate::action::Protection;
use crate::channel::ChannelConfig;
use crate::device::{ReadDepths, Transport};
use crate::path::PathPolicy;
use crate::settings::{setters, settings};
use crate::{RetryPolicy, SharedQueue};

settings! {
    /// The settings of a connection, for either role.
    ///
    /// Values are checked when the connection is opened, and against the device once that is known.
    #[derive(Debug, Clone, PartialEq, Eq, Hash)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
    #[must_use]
    pub struct Config {
        pub(crate) timeout: Duration = Duration::from_secs(10),
        pub(crate) drain_timeout: Duration = Duration::from_secs(1),
        pub(crate) send_depth: u32 = 64,
        pub(crate) receive_depth: u32 = 64,
        pub(crate) segments: u32 = 4,
        pub(crate) inline: u32 = 64,
        pub(crate) reads: ReadDepths = ReadDepths { issued: 16, served: 16 },
        #[cfg_attr(feature = "serde", serde(with = "crate::text::hex"))]
        pub(crate) private_data: Vec<u8> = Vec::new(),
        pub(crate) source: Option<SocketAddr> = None,
        pub(crate) protection: Protection = Protection::Automatic,
        pub(crate) ack_timeout: u8 = 16,
        pub(crate) retries: u8 = 6,
        pub(crate) rnr_retries: u8 = 7,
        pub(crate) min_rnr_timer: u8 = 12,
        pub(crate) traffic_class: Option<u8> = None,
        pub(crate) service_level: u8 = 0,
        pub(crate) acceptor_sends_first: bool = false,
        pub(crate) probe: bool = false,
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
        pub(crate) path: PathPolicy = PathPolicy::new(),
        pub(crate) retry: Option<RetryPolicy> = None,
        pub(crate) channel: Option<ChannelConfig> = None,
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
        pub(crate) shared_queue: Option<SharedQueue> = None,
    }
}

impl Config {
    /// The deepest work queue.
    pub const MAX_DEPTH: u32 = 32_768;
    /// The most segments in one operation.
    pub const MAX_SEGMENTS: u32 = 32;

    setters! {
        /// The one deadline for a whole attempt, the user's own set-up included (10 s).
        timeout(timeout: Duration) => timeout = timeout;
        /// How long teardown waits for posted work to flush before it destroys the queue pair (1 s).
        drain_timeout(timeout: Duration) => drain_timeout = timeout;
        /// How many sends, reads and writes can be under way (64). More than the device has is an error.
        send_depth(depth: u32) => send_depth = depth;
        /// How many receives can be posted (64). More than the device has is an error.
        receive_depth(depth: u32) => receive_depth = depth;
        /// The most buffers in one operation (4), lowered to what the device has.
        segments(segments: u32) => segments = segments;
        /// The most bytes to send inline (64), lowered to what the device grants.
        inline(bytes: u32) => inline = bytes;
        /// The most reads that this side issues and serves at once (16 each), lowered to what the
        /// device and the peer allow. Zero turns a direction off.
        ///
        /// siw overrides an acceptor, and serves as many reads as the connector asks for.
        read_depths(issued: u8, served: u8) => reads = ReadDepths { issued, served };
        /// The local address to connect from (the system's choice).
        source(address: SocketAddr) => source = Some(address);
        /// Which protection domain to use (one of its own, unless the program shares one).
        protection(protection: Protection) => protection = protection;
        /// The wait for an acknowledgement, as the exponent in 4.096 µs × 2ⁿ (16, about 268 ms).
        ack_timeout(exponent: u8) => ack_timeout = exponent;
        /// Retransmissions before a send fails (6). That is also the most: rxe reads 7 as "for ever".
        retries(retries: u8) => retries = retries;
        /// Retries of a send that finds no receive posted (7, which means for ever).
        ///
        /// rdma_cm hands this value to the peer's queue pair. iWARP never retries.
        rnr_retries(retries: u8) => rnr_retries = retries;
        /// The code for how long the peer waits before such a retry (12, which is 0.64 ms).
        min_rnr_timer(code: u8) => min_rnr_timer = code;
        /// The whole type-of-service byte, which is DSCP × 4 (the system's choice).
        traffic_class(class: u8) => traffic_class = Some(class);
        /// The service level of an out-of-band connection (0).
        service_level(level: u8) => service_level = level;
        /// Lets an iWARP acceptor send before it has received (off).
        ///
        /// iWARP requires the connector to send first, so by default the acceptor's sends wait. Turn
        /// this on only for devices that negotiate the rule away.
        acceptor_sends_first(allowed: bool) => acceptor_sends_first = allowed;
        /// Makes a bare out-of-band connection prove itself with one small send (off).
        ///
        /// Both sides must agree, since the probe takes the answering side's first receive. Without it
        /// the user confirms that the peer is ready. Set-up over the carrier always probes.
        probe(probe: bool) => probe = probe;
        /// Retries a connect through rdma_cm or the carrier (never).
        retry(policy: RetryPolicy) => retry = Some(policy);
        /// Makes the connection a channel (off). The peer's must be one too.
        ///
        /// The channel sets the depths, the segments and the receiver-not-ready retries itself. Private
        /// data travels in its hello, and is then at most 16 bytes.
        channel(channel: ChannelConfig) => channel = Some(channel);
        /// Has a raw connection take its receives from `queue`, and not post its own (off).
        ///
        /// It then uses the queue's protection domain, so its peer can use the others' keys.
        shared_queue(queue: SharedQueue) => shared_queue = Some(queue);
    }

    /// Bytes for the peer, sent with the request or the answer (none). See [`PrivateDataLimits`].
    pub fn private_data(mut self, data: impl Into<Vec<u8>>) -> Self {
        self.private_data = data.into();
        self
    }

    /// How an out-of-band connection chooses its device, port and GID.
    pub fn path(mut self, policy: PathPolicy) -> Self {
        self.path = policy;
        self
    }

    pub(crate) fn reconnects(&self) -> bool {
        self.retry.is_some_and(|policy| policy.reconnect)
    }

    /// The deadline for an attempt that was asked for.
    pub const fn chosen_timeout(&self) -> Duration {
        self.timeout
    }

    /// The channel settings that were asked for, if any.
    pub const fn chosen_channel(&self) -> Option<&ChannelConfig> {
        self.channel.as_ref()
    }

    /// The protection domain that was asked for.
    pub const fn chosen_protection(&self) -> Protection {
        self.protection
    }

    /// The shared receive queue that was asked for, if any.
    pub const fn chosen_shared_queue(&self) -> Option<SharedQueue> {
        self.shared_queue
    }

    /// Checks all that can be checked without a device.
    pub fn validate(&self) -> Result<(), ConfigError> {
        if self.timeout.is_zero() {
            return Err(ConfigError::ZeroTimeout);
        }
        Setting::SendDepth.check(self.send_depth, 1..=Self::MAX_DEPTH)?;
        Setting::ReceiveDepth.check(self.receive_depth, 1..=Self::MAX_DEPTH)?;
        Setting::Segments.check(self.segments, 1..=Self::MAX_SEGMENTS)?;
        Setting::Inline.check(self.inline, 0..=4096)?;
        // An exponent of zero would wait for ever, and rdma_cm reads a depth of 255 as "automatic".
        Setting::AckTimeout.check(self.ack_timeout.into(), 1..=31)?;
        Setting::ReadDepth.check(self.reads.issued.max(self.reads.served).into(), 0..=254)?;
        Setting::Retries.check(self.retries.into(), 0..=6)?;
        Setting::RnrRetries.check(self.rnr_retries.into(), 0..=7)?;
        Setting::MinRnrTimer.check(self.min_rnr_timer.into(), 0..=31)?;
        Setting::ServiceLevel.check(self.service_level.into(), 0..=15)?;
        PrivateDataLimits::check(&self.private_data, PrivateDataLimits::IWARP.connect)
    }
}

/// How many bytes of private data each handshake message can carry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PrivateDataLimits {
    /// With a request.
    pub connect: usize,
    /// With an acceptance.
    pub accept: usize,
    /// With a rejection.
    pub reject: usize,
}

impl PrivateDataLimits {
    /// What fits everywhere: the limits of InfiniBand, RoCE and the carrier.
    pub const PORTABLE: Self = Self { connect: 56, accept: 196, reject: 148 };
    const IWARP: Self = Self { connect: 251, accept: 251, reject: 251 };

    /// The limits of `transport`.
    pub const fn of(transport: Transport) -> Self {
        match transport {
            Transport::Iwarp => Self::IWARP,
            _ => Self::PORTABLE,
        }
    }

    pub(crate) fn check(data: &[u8], limit: usize) -> Result<(), ConfigError> {
        if data.len() <= limit {
            return Ok(());
        }
        let length = u32::try_from(data.len()).unwrap_or(u32::MAX);
        Err(ConfigError::PrivateDataTooLong { length, limit: limit as u32 })
    }
}

/// A numeric setting, by the name of its setter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, derive_more::Display)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[display(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each is documented at its setter")]
pub enum Setting {
    SendDepth,
    ReceiveDepth,
    Segments,
    Inline,
    #[display("read_depths")]
    ReadDepth,
    AckTimeout,
    Retries,
    RnrRetries,
    MinRnrTimer,
    ServiceLevel,
    Backlog,
    MaxPending,
    PacketSize,
    IdlePacketSize,
    Window,
    EagerLimit,
    MessageBudget,
    StreamBudget,
    Depth,
    LowWater,
    TransferWindow,
    OpenCalls,
}

impl Setting {
    pub(crate) fn check(self, value: u32, range: RangeInclusive<u32>) -> Result<(), ConfigError> {
        if range.contains(&value) {
            return Ok(());
        }
        let (min, max) = range.into_inner();
        Err(ConfigError::OutOfRange { setting: self, value, min, max })
    }
}

/// A setting that cannot work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what the variant and its fields mean")]
pub enum ConfigError {
    #[error("{setting} is {value}, but must be from {min} to {max}")]
    OutOfRange { setting: Setting, value: u32, min: u32, max: u32 },
    #[error("{setting} is {value}, but this device allows at most {limit}")]
    AboveDevice { setting: Setting, value: u32, limit: u32 },
    #[error("the queues need {entries} completion entries, but this device allows {limit}")]
    QueuesTooDeep { entries: u32, limit: u32 },
    #[error("private data is {length} bytes, but at most {limit} fit")]
    PrivateDataTooLong { length: u32, limit: u32 },
    #[error("the timeout is zero")]
    ZeroTimeout,
    #[error(
        "the given protection domain belongs to another device than the one that reaches the peer"
    )]
    DomainOnOtherDevice,
    #[error("one of the source address and the peer's is IPv4, and the other IPv6")]
    SourceFamily,
    #[error("the list of addresses to try is empty")]
    NoAddress,
    #[error("a channel cannot use a shared receive queue, and has no need of one")]
    SharedChannel,
    #[error("a connection with a shared receive queue must use its protection domain")]
    SharedQueueDomain,
}
