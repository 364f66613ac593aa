//! What the machines tell the user.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use core::net::SocketAddr;

use crate::action::Action;
use crate::handshake::Descriptor;
use crate::id::{ConnectionId, ListenerId, SharedQueueId, Ticket};
use crate::time::Instant;
use crate::work::{Opcode, RemoteMemory};
use crate::{Cause, ExposureId, Interruption, Request, Resources, Transfer, WorkError};

/// Something that the user should know. `context` is the value given with the operation.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Event {
    /// The queue pair exists and the peer cannot send yet. Post receives, then proceed.
    Setup { connection: ConnectionId },
    /// A bare out-of-band connection's descriptor, for the user to carry to the peer.
    Descriptor { connection: ConnectionId, descriptor: Box<Descriptor> },
    /// The peer can receive.
    Ready { connection: ConnectionId },
    /// An operation's one final event. Unless it is leaked, its memory is the user's again.
    Completed {
        connection: ConnectionId,
        context: u64,
        opcode: Opcode,
        result: Result<Transfer, WorkError>,
    },
    /// An operation that the device holds was cancelled or is late. Its final event is still due.
    Interrupted { connection: ConnectionId, context: u64, reason: Interruption },
    /// A queue that refused an operation has room again.
    Writable { connection: ConnectionId },
    /// A buffer is now open to the peer at `remote`. `local_key` serves for local segments in it.
    Exposed {
        connection: ConnectionId,
        context: u64,
        exposure: ExposureId,
        remote: RemoteMemory,
        local_key: u32,
    },
    /// The message that is reported next has invalidated an exposure's key. `Revoked` follows.
    Invalidated { connection: ConnectionId, context: u64 },
    /// An exposure's one final event. Unless it is leaked, its memory is the user's again.
    Revoked { connection: ConnectionId, context: u64, result: Result<(), WorkError> },
    /// The attempt is over. Final events of its operations may follow, successes among them.
    /// `retrying` says that the retry policy means to try again.
    Ended { connection: ConnectionId, cause: Box<Cause>, retrying: bool },
    /// The attempt holds nothing more, but for what it `leaked`. This is its last event. With
    /// `retry_at`, the next attempt starts then.
    Released { connection: ConnectionId, leaked: Box<Resources>, retry_at: Option<Instant> },
    /// The listener is bound to `address`, and takes requests.
    Listening { listener: ListenerId, address: SocketAddr },
    /// A peer asks to connect.
    Request(Box<Request>),
    /// The listener turned a peer away by itself.
    Refused { listener: ListenerId, peer: SocketAddr, cause: Box<Cause> },
    /// The listener's last event.
    ListenerClosed { listener: ListenerId, cause: Box<Cause>, leaked: bool },
    /// The user's timer with this key is due.
    Timer { key: u64 },
    /// Something happened on a channel.
    Channel(crate::channel::Event),
    /// Fewer receives are left on a shared queue than its mark. This is not said again before a post.
    LowWater { queue: SharedQueueId },
    /// The one final event of a shared receive that no connection has taken.
    Unfilled { queue: SharedQueueId, context: u64, error: WorkError },
    /// A shared receive queue's last event.
    SharedQueueClosed { queue: SharedQueueId, cause: Box<Cause>, leaked: bool },
}

impl Event {
    /// The raw connection that it is about, if any.
    #[inline]
    pub(crate) const fn connection(&self) -> Option<ConnectionId> {
        match *self {
            Self::Setup { connection }
            | Self::Descriptor { connection, .. }
            | Self::Ready { connection }
            | Self::Completed { connection, .. }
            | Self::Interrupted { connection, .. }
            | Self::Writable { connection }
            | Self::Exposed { connection, .. }
            | Self::Invalidated { connection, .. }
            | Self::Revoked { connection, .. }
            | Self::Ended { connection, .. }
            | Self::Released { connection, .. } => Some(connection),
            _ => None,
        }
    }
}

/// Where a machine leaves its output, for the caller to take in any order.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub struct Outbox {
    /// Actions to start. One that is here counts as started, and is owed a result.
    pub actions: VecDeque<(Ticket, Action)>,
    /// Events for the user.
    pub events: VecDeque<Event>,
}
