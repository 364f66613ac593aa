//! What a connection is aimed at, and what it can say about itself.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::net::SocketAddr;

use crate::action::Capacity;
use crate::device::{Attachment, Mtu, ReadDepths, Transport};
use crate::handshake::Descriptor;
use crate::id::{CompletionQueueId, DomainId, RequestId};
use crate::{Config, ConfigError, PrivateDataLimits, Refusal, Request, Setup};

/// Where a connection stands. It only ever moves down this list, until a new attempt starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[display("{self:?}")]
pub enum State {
    /// No attempt has started, or the next one waits for its backoff.
    Init,
    /// On its way to `Ready`, with a deadline.
    Connecting,
    /// The peer can receive.
    Ready,
    /// Ended, and releasing what it holds.
    Closing,
    /// It holds nothing.
    Closed,
}

/// Which side speaks first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Role {
    /// It asks.
    #[default]
    Connector,
    /// It answers.
    Acceptor,
}

/// Whom to connect to, and how.
#[derive(Debug, Clone, PartialEq, Eq, Hash, derive_more::From)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Target {
    /// A listener at this address, through rdma_cm. A bare address converts to this.
    #[from]
    Cm(SocketAddr),
    /// A listener at this address, out of band over the carrier.
    Carrier(SocketAddr),
    /// The peer that made this request of a listener, on any engine of the host.
    Request(Box<Request>),
    /// A peer to whom the user will carry this side's descriptor, and then bring back theirs.
    Offer,
    /// The peer that offered this descriptor. The user will carry this side's back.
    Answer(Box<Descriptor>),
    /// A listener at one of these addresses, such as those of a name.
    ///
    /// Each gets an attempt in turn, and an equal share of what is left of the one deadline. All
    /// but the last end with `retrying` set. A [`Connection`](crate::Connection) that runs without
    /// an engine tries the first.
    Any(Setup, Vec<SocketAddr>),
}

impl Target {
    /// Checks all that can be checked before a device is known.
    pub(crate) fn validate(&self, config: &Config) -> Result<(), Refusal> {
        let limit = match self {
            Self::Any(_, addresses) if addresses.is_empty() => {
                return Err(ConfigError::NoAddress.into());
            }
            Self::Cm(_) | Self::Any(Setup::Cm, _) => {
                PrivateDataLimits::of(Transport::Iwarp).connect
            }
            Self::Carrier(_) | Self::Any(Setup::Carrier, _) => PrivateDataLimits::PORTABLE.connect,
            Self::Request(request) => {
                PrivateDataLimits::of(request.arrival().attachment.transport).accept
            }
            Self::Offer => 0,
            Self::Answer(descriptor) => descriptor.validate(None).map(|()| 0)?,
        };
        Ok(PrivateDataLimits::check(&config.private_data, limit)?)
    }
}

/// What an attempt has learnt. Each field is filled in as soon as it is known: the port, domain and
/// capacity by [`Event::Setup`](crate::Event::Setup), and all by `Ready`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub struct Info {
    /// Which side this is.
    pub role: Role,
    /// The local port.
    pub attachment: Option<Attachment>,
    /// The local address, unless the user carries the descriptors.
    pub local: Option<SocketAddr>,
    /// The peer's address, unless the user carries the descriptors.
    pub peer: Option<SocketAddr>,
    /// The peer's private data. rdma_cm pads it with zeros on InfiniBand and RoCE.
    pub peer_data: Vec<u8>,
    /// The read depths: this side's limits at first, and the negotiated ones once `Ready`.
    pub reads: ReadDepths,
    /// The size of the queue pair.
    pub capacity: Capacity,
    /// The negotiated MTU, out of band. rdma_cm keeps its own choice to itself.
    pub mtu: Option<Mtu>,
    /// The queue pair's number.
    pub queue_pair: Option<u32>,
    /// The protection domain.
    pub domain: Option<DomainId>,
    /// The completion queue.
    pub completion_queue: Option<CompletionQueueId>,
    /// The request that an acceptor answers.
    pub request: Option<RequestId>,
}

impl Info {
    pub(crate) fn watches_peer(&self) -> bool {
        self.attachment.is_some_and(|attachment| attachment.limits.watches_peers)
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        self.attachment.is_some_and(|attachment| attachment.transport == Transport::Iwarp)
    }
}

/// What became of an outcome, notice or completion.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Handled {
    /// It concerned the machine.
    Taken,
    /// It belongs to something else, or to something that is over, and changed nothing.
    Stale,
}
