//! What the user asks of a connection.

use alloc::vec::Vec;
use core::net::SocketAddr;
use core::ops::RangeInclusive;
use core::time::Duration;

use crate::RetryPolicy;
use crate::action::Protection;
use crate::channel::ChannelConfig;
use crate::device::{ReadDepths, Transport};
use crate::path::PathPolicy;

/// The settings of a connection, for either role.
///
/// Values are checked when the connection is opened, and against the device once that is known.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[must_use]
pub struct Config {
    pub(crate) timeout: Duration,
    pub(crate) drain_timeout: Duration,
    pub(crate) send_depth: u32,
    pub(crate) receive_depth: u32,
    pub(crate) segments: u32,
    pub(crate) inline: u32,
    pub(crate) reads: ReadDepths,
    #[cfg_attr(feature = "serde", serde(with = "crate::text::hex"))]
    pub(crate) private_data: Vec<u8>,
    pub(crate) source: Option<SocketAddr>,
    pub(crate) protection: Protection,
    pub(crate) ack_timeout: u8,
    pub(crate) retries: u8,
    pub(crate) rnr_retries: u8,
    pub(crate) min_rnr_timer: u8,
    pub(crate) traffic_class: Option<u8>,
    pub(crate) service_level: u8,
    pub(crate) acceptor_sends_first: bool,
    pub(crate) probe: bool,
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub(crate) path: PathPolicy,
    pub(crate) retry: Option<RetryPolicy>,
    pub(crate) channel: Option<ChannelConfig>,
}

impl Config {
    /// The deepest work queue.
    pub const MAX_DEPTH: u32 = 32_768;
    /// The most segments in one operation.
    pub const MAX_SEGMENTS: u32 = 32;

    /// The defaults, which every setter names.
    pub const fn new() -> Self {
        Self {
            timeout: Duration::from_secs(10),
            drain_timeout: Duration::from_secs(1),
            send_depth: 64,
            receive_depth: 64,
            segments: 4,
            inline: 64,
            reads: ReadDepths { issued: 16, served: 16 },
            private_data: Vec::new(),
            source: None,
            protection: Protection::Automatic,
            ack_timeout: 16,
            retries: 6,
            rnr_retries: 7,
            min_rnr_timer: 12,
            traffic_class: None,
            service_level: 0,
            acceptor_sends_first: false,
            probe: false,
            path: PathPolicy::new(),
            retry: None,
            channel: None,
        }
    }

    /// The one deadline for a whole attempt, the user's own set-up included (10 s).
    pub const fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How long teardown waits for posted work to flush before it destroys the queue pair (1 s).
    pub const fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.drain_timeout = timeout;
        self
    }

    /// How many sends, reads and writes can be under way (64). More than the device has is an error.
    pub const fn send_depth(mut self, depth: u32) -> Self {
        self.send_depth = depth;
        self
    }

    /// How many receives can be posted (64). More than the device has is an error.
    pub const fn receive_depth(mut self, depth: u32) -> Self {
        self.receive_depth = depth;
        self
    }

    /// The most buffers in one operation (4), lowered to what the device has.
    pub const fn segments(mut self, segments: u32) -> Self {
        self.segments = segments;
        self
    }

    /// The most bytes to send inline (64), lowered to what the device grants.
    pub const fn inline(mut self, bytes: u32) -> Self {
        self.inline = bytes;
        self
    }

    /// The most reads that this side issues and serves at once (16 each), lowered to what the
    /// device and the peer allow. Zero turns a direction off.
    ///
    /// siw overrides an acceptor, and serves as many reads as the connector asks for.
    pub const fn read_depths(mut self, issued: u8, served: u8) -> Self {
        self.reads = ReadDepths { issued, served };
        self
    }

    /// Bytes for the peer, sent with the request or the answer (none). See [`PrivateDataLimits`].
    pub fn private_data(mut self, data: impl Into<Vec<u8>>) -> Self {
        self.private_data = data.into();
        self
    }

    /// The local address to connect from (the system's choice).
    pub const fn source(mut self, address: SocketAddr) -> Self {
        self.source = Some(address);
        self
    }

    /// Which protection domain to use (one of its own, unless the program shares one).
    pub const fn protection(mut self, protection: Protection) -> Self {
        self.protection = protection;
        self
    }

    /// The wait for an acknowledgement, as the exponent in 4.096 µs × 2ⁿ (16, about 268 ms).
    pub const fn ack_timeout(mut self, exponent: u8) -> Self {
        self.ack_timeout = exponent;
        self
    }

    /// Retransmissions before a send fails (6). That is also the most: rxe reads 7 as "for ever".
    pub const fn retries(mut self, retries: u8) -> Self {
        self.retries = retries;
        self
    }

    /// Retries of a send that finds no receive posted (7, which means for ever).
    ///
    /// rdma_cm hands this value to the peer's queue pair. iWARP never retries.
    pub const fn rnr_retries(mut self, retries: u8) -> Self {
        self.rnr_retries = retries;
        self
    }

    /// The code for how long the peer waits before such a retry (12, which is 0.64 ms).
    pub const fn min_rnr_timer(mut self, code: u8) -> Self {
        self.min_rnr_timer = code;
        self
    }

    /// The whole type-of-service byte, which is DSCP × 4 (the system's choice).
    pub const fn traffic_class(mut self, class: u8) -> Self {
        self.traffic_class = Some(class);
        self
    }

    /// The service level of an out-of-band connection (0).
    pub const fn service_level(mut self, level: u8) -> Self {
        self.service_level = level;
        self
    }

    /// Lets an iWARP acceptor send before it has received (off).
    ///
    /// iWARP requires the connector to send first, so by default the acceptor's sends wait. Turn
    /// this on only for devices that negotiate the rule away.
    pub const fn acceptor_sends_first(mut self, allowed: bool) -> Self {
        self.acceptor_sends_first = allowed;
        self
    }

    /// Makes a bare out-of-band connection prove itself with one small send (off).
    ///
    /// Both sides must agree, since the probe takes the answering side's first receive. Without it
    /// the user confirms that the peer is ready. Set-up over the carrier always probes.
    pub const fn probe(mut self, probe: bool) -> Self {
        self.probe = probe;
        self
    }

    /// How an out-of-band connection chooses its device, port and GID.
    pub fn path(mut self, policy: PathPolicy) -> Self {
        self.path = policy;
        self
    }

    /// Retries a connect through rdma_cm or the carrier (never).
    pub const fn retry(mut self, policy: RetryPolicy) -> Self {
        self.retry = Some(policy);
        self
    }

    /// Makes the connection a channel (off). The peer's must be one too.
    ///
    /// The channel sets the depths, the segments and the receiver-not-ready retries itself. Private
    /// data travels in its hello, and is then at most 16 bytes.
    pub const fn channel(mut self, channel: ChannelConfig) -> Self {
        self.channel = Some(channel);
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

impl Default for Config {
    fn default() -> Self {
        Self::new()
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
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is documented at its setter")]
pub enum Setting {
    #[error("send_depth")]
    SendDepth,
    #[error("receive_depth")]
    ReceiveDepth,
    #[error("segments")]
    Segments,
    #[error("inline")]
    Inline,
    #[error("read_depths")]
    ReadDepth,
    #[error("ack_timeout")]
    AckTimeout,
    #[error("retries")]
    Retries,
    #[error("rnr_retries")]
    RnrRetries,
    #[error("min_rnr_timer")]
    MinRnrTimer,
    #[error("service_level")]
    ServiceLevel,
    #[error("backlog")]
    Backlog,
    #[error("max_pending")]
    MaxPending,
    #[error("packet_size")]
    PacketSize,
    #[error("window")]
    Window,
    #[error("eager_limit")]
    EagerLimit,
    #[error("message_budget")]
    MessageBudget,
    #[error("stream_budget")]
    StreamBudget,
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
}
