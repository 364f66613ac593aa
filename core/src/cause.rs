//! Why an attempt or a listener ended, and what to do about it.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::net::{IpAddr, Ipv6Addr};

use crate::channel::wire::Violation;
use crate::failure::{Errno, Failure};
use crate::handshake::HandshakeError;
use crate::notice::QueuePairEvent;
use crate::path::NoPath;
use crate::work::{Opcode, Status};
use crate::{ConfigError, Refusal, Step};

/// The first thing that went wrong, or the user's own close.
///
/// The message says what happened, and [`remedy`](Self::remedy) what to do. Neither ever holds
/// unchecked text from a peer.
#[derive(Debug, Clone, PartialEq, Eq, Hash, thiserror::Error, strum::IntoStaticStr)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what the variant and its fields mean")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    #[error("closed by this side")]
    Closed,
    #[error("cancelled")]
    Cancelled,
    #[error("the deadline passed while {step}")]
    TimedOut { step: Step },
    #[error("the peer disconnected")]
    Disconnected,
    /// `data` is the peer's private data, padded with zeros on InfiniBand and RoCE.
    #[error("rejected: {}", Why(*reason, data))]
    Rejected {
        reason: RejectReason,
        #[cfg_attr(feature = "serde", serde(with = "crate::text::hex"))]
        data: Vec<u8>,
    },
    #[error("the peer does not answer ({errno})")]
    Unreachable { errno: Errno },
    #[error("resolving the address failed ({errno})")]
    AddressUnresolved { errno: Errno },
    #[error("resolving the route failed ({errno})")]
    RouteUnresolved { errno: Errno },
    #[error("connecting failed ({errno})")]
    ConnectFailed { errno: Errno },
    #[error("rdma_cm cannot use a loopback address on this host's devices{}", instead.map_or(String::new(), |it| format!(", but {it} would work")))]
    Loopback { instead: Option<IpAddr> },
    #[error("the request was withdrawn, or ran out of time, before it was accepted")]
    RequestGone,
    #[error(transparent)]
    Call(#[from] Failure),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    NoPath(#[from] NoPath),
    #[error("out-of-band set-up failed: {0}")]
    Handshake(HandshakeError),
    #[error("an iWARP queue pair cannot be connected out of band")]
    NeedsCm,
    #[error("the device has no reliable connected queue pairs")]
    UnsupportedDevice,
    #[error("a {opcode} failed ({status})")]
    WorkFailed { opcode: Opcode, status: Status },
    #[error("the queue pair failed and flushed its work, with no reason given")]
    Flushed,
    #[error("the device reported an error on the queue pair ({0:?})")]
    QueuePairError(QueuePairEvent),
    #[error("the completion queue failed")]
    CompletionQueueError,
    #[error("its shared receive queue was closed")]
    SharedQueueClosed,
    #[error("the port went down")]
    PortDown,
    #[error("the local address (GID) was removed or has moved")]
    AddressLost,
    #[error("the device failed or was removed")]
    DeviceLost,
    #[error("the executor's answer does not fit the action of {step}")]
    BadOutcome { step: Step },
    #[error("closed by this side, with all that it had sent delivered")]
    Finished,
    #[error("the peer said goodbye")]
    Goodbye,
    #[error("the graceful close did not finish in time")]
    CloseTimedOut,
    #[error("the peer was silent for the whole keepalive time")]
    Silent,
    #[error("the peer broke the channel protocol: {0}")]
    Violation(Violation),
    #[error("the connection refused its channel's work: {0}")]
    Refused(Refusal),
    #[error("a large message was read, but its buffer could not be taken back from the device")]
    Leaked,
    #[error("{address} is link-local, and has no scope to say on which interface")]
    NoScope { address: Ipv6Addr },
    /// `here` says that the backlog is this side's, and not the peer's.
    #[error(
        "unread messages filled {} backlog_limit of {limit} bytes, and a later one was awaited",
        if *here { "this side's" } else { "the peer's" }
    )]
    BacklogFull { limit: u32, here: bool },
    #[error("the peer held up a cancelled operation for too long")]
    Unresponsive,
}

/// A rejection's reason and data.
struct Why<'a>(RejectReason, &'a [u8]);

impl Why<'_> {
    /// The peer's kernel gives the reason that a program would, and only padding for data, when it
    /// turns a request away by itself. The carrier pads nothing, and has no such doubt.
    const fn may_be_the_kernel(&self) -> bool {
        let mut rest = self.1;
        while let [0, later @ ..] = rest {
            rest = later;
        }
        matches!(self.0, RejectReason::Refused) && rest.is_empty() && !self.1.is_empty()
    }
}

impl fmt::Display for Why<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.may_be_the_kernel() {
            return self.0.fmt(f);
        }
        f.write_str(
            "no reason was given: the peer listens on that port at another address or in the other \
             IP family, has no route back, or cannot open the device; or its program refused",
        )
    }
}

impl From<HandshakeError> for Cause {
    fn from(error: HandshakeError) -> Self {
        Self::Handshake(error)
    }
}

impl Cause {
    /// A closed port fails the call on iWARP and the line on the carrier, and means the same.
    pub(crate) fn from_connect(failure: Failure) -> Self {
        match failure.errno {
            Errno::ECONNREFUSED => {
                Self::Rejected { reason: RejectReason::NoListener, data: Vec::new() }
            }
            _ => Self::Call(failure),
        }
    }

    /// A short, stable name for the kind of cause, to count by.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Rejected { reason: RejectReason::Busy, .. } => "busy",
            Self::Call(_) => "call_failed",
            _ => self.into(),
        }
    }

    /// What a user or operator can do about it.
    pub const fn remedy(&self) -> &'static str {
        match self {
            Self::Closed | Self::Cancelled | Self::Finished | Self::Goodbye => "nothing is wrong",
            Self::CloseTimedOut => {
                "check that the peer receives all it is sent, or allow more time"
            }
            Self::Silent => "check that the peer's host is up, and the network",
            Self::BacklogFull { .. } => {
                "the receiver must take or discard every message, or raise its backlog_limit"
            }
            Self::Unresponsive => "check that the peer polls its endpoint, or raise stall_timeout",
            Self::Violation(_) => "check that the peer uses a channel too, and see its log",
            Self::Refused(_) => "lower the channel's packet size or window",
            Self::TimedOut { step: Step::AwaitSetup } => "call `proceed` after the Setup event",
            Self::TimedOut { .. } | Self::Unreachable { .. } | Self::RouteUnresolved { .. } => {
                "check that the peer is up and that RDMA traffic reaches it, or allow more time"
            }
            Self::Disconnected | Self::RequestGone => "if that is a surprise, see the peer's log",
            Self::Rejected { reason, data }
                if Why(*reason, data.as_slice()).may_be_the_kernel() =>
            {
                "on the peer, check what listens (`rdma resource show cm_id`), the route back \
                 (`ip route get`), `verbatim doctor` and the program's log"
            }
            Self::Rejected { reason, .. } => reason.remedy(),
            Self::NoScope { .. } => "name the interface, as in [fe80::1%eth0]:7471",
            Self::AddressUnresolved { errno: Errno::ENODEV } | Self::Loopback { .. } => {
                "use the address of an interface that has an RDMA device (see `rdma link`)"
            }
            Self::AddressUnresolved { .. } | Self::ConnectFailed { .. } => {
                "check the address, that the peer is up, and the route to it (`ip route get`)"
            }
            Self::Call(failure) => failure.remedy(),
            Self::Config(_) => "change that setting",
            Self::NoPath(no_path) => no_path.remedy(),
            Self::Handshake(_) => "check that both sides use the same way of setting up",
            Self::NeedsCm => "connect through rdma_cm",
            Self::UnsupportedDevice => "use an InfiniBand, RoCE or iWARP device",
            Self::WorkFailed {
                opcode: Opcode::Receive,
                status: Status::REMOTE_INVALID_REQUEST,
            } => "check that each key that the peer invalidates is invalidatable, and still open",
            Self::WorkFailed { status, .. } => remedy_for(*status),
            Self::Flushed | Self::QueuePairError(_) => {
                "see the peer's log: a bad key or an oversize message from it fails this side too"
            }
            Self::PortDown => "check the link (`rdma link`), and connect again once it is up",
            Self::AddressLost => "connect again once the interface has its address",
            Self::CompletionQueueError | Self::DeviceLost | Self::Leaked => {
                "look for the driver's reason in the kernel log (`dmesg`), and connect again"
            }
            Self::SharedQueueClosed => "connect again with another queue, or with none",
            Self::BadOutcome { .. } => "fix the backend",
        }
    }

    /// Whether it settles the matter for every address of the peer, and not just for this one.
    pub(crate) fn is_final(&self) -> bool {
        match self {
            Self::Closed | Self::Cancelled => true,
            Self::Rejected { reason: reason @ RejectReason::Refused, data } => {
                !Why(*reason, data).may_be_the_kernel()
            }
            _ => false,
        }
    }

    /// Whether a new attempt, with nothing changed on this side, could succeed later.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Closed
            | Self::Cancelled
            | Self::Loopback { .. }
            | Self::NoScope { .. }
            | Self::Config(_)
            | Self::NeedsCm
            | Self::SharedQueueClosed
            | Self::UnsupportedDevice
            | Self::Finished
            | Self::Goodbye
            | Self::CloseTimedOut
            | Self::BacklogFull { .. }
            | Self::Violation(_)
            | Self::Refused(_)
            | Self::BadOutcome { .. } => false,
            Self::Rejected { reason, .. } => *reason != RejectReason::Refused,
            Self::Call(failure) => failure.is_transient(),
            Self::NoPath(no_path) => no_path.is_transient(),
            Self::Handshake(error) => *error == HandshakeError::Truncated,
            _ => true,
        }
    }
}

const fn remedy_for(status: Status) -> &'static str {
    match status {
        Status::RETRIES_EXCEEDED => {
            "the peer is dead or cut off: check it and the network. If small messages pass, the \
             path drops large packets: `verbatim doctor ADDR` measures that"
        }
        Status::RNR_RETRIES_EXCEEDED => "the peer must post receives before this side sends",
        Status::REMOTE_ACCESS => "check the remote key, range and rights, and that none is revoked",
        Status::LOCAL_LENGTH
        | Status::LOCAL_OPERATION
        | Status::REMOTE_INVALID_REQUEST
        | Status::REMOTE_OPERATION => "check that each receive is as long as the message for it",
        _ => "see the peer's log and the kernel log (`dmesg`)",
    }
}

/// Why the peer turned a request down.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what the variant means")]
pub enum RejectReason {
    #[error("nothing listens at that address and port")]
    NoListener,
    #[error("the peer's program refused the connection")]
    Refused,
    #[error("the peer is busy")]
    Busy,
    #[error("the peer gave up")]
    GaveUp,
    #[error("the peer cannot use the chosen port or GID")]
    BadPath,
    #[error("status {0}")]
    Other(i32),
}

impl RejectReason {
    /// The private data with which a full listener rejects. To any other peer it is just text.
    pub const BUSY_DATA: &'static [u8] = b"verbatim: busy";

    /// Reads a `REJECTED` event.
    pub(crate) fn from_cm(status: i32, data: &[u8]) -> Self {
        if data.starts_with(Self::BUSY_DATA) {
            return Self::Busy;
        }
        match status {
            4 => Self::GaveUp,
            8 => Self::NoListener,
            12 => Self::BadPath,
            28 => Self::Refused,
            // iWARP gives an errno, and tells no listener from a refusal only by the data.
            ..0 if !data.is_empty() => Self::Refused,
            ..0 if Errno::from_status(status) == Errno::ECONNREFUSED => Self::NoListener,
            _ => Self::Other(status),
        }
    }

    const fn remedy(self) -> &'static str {
        match self {
            Self::NoListener => "start the server, or check its address and port",
            Self::Busy => "try again later, or raise the server's limits",
            Self::BadPath => "check the ports and addresses of both hosts (`rdma link`)",
            Self::Refused | Self::GaveUp | Self::Other(_) => "see the peer's log for its reason",
        }
    }
}
