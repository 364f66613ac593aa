//! What an endpoint tells its user.

use std::net::SocketAddr;

use verbatim_core::channel::{Fate, Fates, RemoteHandle};

use crate::batch::Piece;
use crate::device::{DeviceEvent, DeviceId};
use crate::memory::Payload;
use crate::message::{Envelope, ReceiveError};
use crate::{
    Allocation, Buffer, Buffers, Cause, Connection, Descriptor, Domain, Exposure, Incoming,
    Instant, Interruption, Listener, Opcode, Refused, RemoteMemory, Resources, SharedQueue,
    Transfer, WorkError,
};

/// Something that has happened. `context` is the value that was given with the call.
///
/// An attempt's events are `Setup`, `Ready`, `Ended` and `Released`, in that order. The first two
/// come only if it gets that far, and the last two always, once.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Event {
    /// The queue pair exists and the peer cannot send yet. Post receives, with buffers from
    /// `domain`, and then [`proceed`](crate::Endpoint::proceed).
    #[non_exhaustive]
    Setup { connection: Connection, domain: Domain },
    /// A bare out-of-band connection's descriptor, for you to carry to the peer.
    #[non_exhaustive]
    Descriptor { connection: Connection, descriptor: Descriptor },
    /// The peer can receive.
    #[non_exhaustive]
    Ready { connection: Connection },
    /// An operation's one final event, with its buffers unless they are [leaked](WorkError::Leaked).
    ///
    /// After a receive or read, a buffer's length is what arrived in it.
    #[non_exhaustive]
    Completed {
        connection: Connection,
        context: u64,
        opcode: Opcode,
        result: Result<Transfer, WorkError>,
        buffers: Buffers,
    },
    /// An atomic's one final event, with what the word was before it. After an error that
    /// [`may_have_run`](WorkError::may_have_run), it has run once or not at all.
    #[non_exhaustive]
    Fetched { connection: Connection, context: u64, result: Result<u64, WorkError> },
    /// An operation that the device holds was cancelled or is late. Its final event is still due.
    #[non_exhaustive]
    Interrupted { connection: Connection, context: u64, reason: Interruption },
    /// A queue or channel that refused an operation has room again.
    #[non_exhaustive]
    Writable { connection: Connection },
    /// A buffer is now open to the peer at `remote`.
    #[non_exhaustive]
    Exposed { connection: Connection, context: u64, exposure: Exposure, remote: RemoteMemory },
    /// The message that is reported next has invalidated an exposure's key. `Revoked` follows.
    ///
    /// [siw never says this](crate::device::Invalidation::Unreported).
    #[non_exhaustive]
    Invalidated { connection: Connection, context: u64 },
    /// An exposure's one final event, with its buffer unless that is [leaked](WorkError::Leaked).
    #[non_exhaustive]
    Revoked {
        connection: Connection,
        context: u64,
        result: Result<(), WorkError>,
        buffers: Buffers,
    },
    /// The attempt is over. Final events of its operations may follow, successes among them.
    ///
    /// `setup_reached` says whether you were given its `Setup`, and `retrying` whether another
    /// attempt is planned.
    #[non_exhaustive]
    Ended { connection: Connection, cause: Cause, setup_reached: bool, retrying: bool },
    /// The attempt holds nothing more, but for what it `leaked`. With `retry_at`, the next starts
    /// then. Otherwise [`start`](crate::Endpoint::start) another, or
    /// [`remove`](crate::Endpoint::remove) the connection.
    #[non_exhaustive]
    Released { connection: Connection, leaked: Box<Resources>, retry_at: Option<Instant> },
    /// The listener is bound to `address`, and takes requests.
    #[non_exhaustive]
    Listening { listener: Listener, address: SocketAddr },
    /// A peer asks to connect.
    Incoming(Incoming),
    /// The listener turned a peer away by itself.
    #[non_exhaustive]
    Refused { listener: Listener, peer: SocketAddr, cause: Box<Cause> },
    /// The listener's last event. `leaked` says that something of it could not be released.
    #[non_exhaustive]
    ListenerClosed { listener: Listener, cause: Cause, leaked: bool },
    /// Fewer receives are left on a shared queue than its mark. This is not said again before a post.
    #[non_exhaustive]
    LowWater { queue: SharedQueue },
    /// The one final event of a shared receive that no connection has taken, with its buffers unless
    /// they are [leaked](WorkError::Leaked).
    #[non_exhaustive]
    Unfilled { queue: SharedQueue, context: u64, error: WorkError, buffers: Buffers },
    /// A shared receive queue's last event. `leaked` says that it could not be destroyed.
    #[non_exhaustive]
    SharedQueueClosed { queue: SharedQueue, cause: Cause, leaked: bool },
    /// The result of [`Endpoint::register`](crate::Endpoint::register).
    #[non_exhaustive]
    Registered { context: u64, result: Result<Buffer, Box<Refused<Allocation>>> },
    /// Your timer with this key is due.
    #[non_exhaustive]
    Timer { key: u64 },
    /// The one final event of [`send_message`](crate::Endpoint::send_message). If a device may
    /// still read the payload, that is `leaked` and an empty one comes in its place.
    #[non_exhaustive]
    Sent { connection: Connection, context: u64, fate: Fate, payload: Payload, leaked: bool },
    /// The one final event of a receive on channels. The payload holds the message, or nothing
    /// after an error. `leaked` is as for `Sent`.
    #[non_exhaustive]
    Received {
        context: u64,
        result: Result<Envelope, ReceiveError>,
        payload: Payload,
        leaked: bool,
    },
    /// A message that no receive has taken waits on this channel. This is not said again until a
    /// [`peek`](crate::Endpoint::peek) or claim, on it or on the whole endpoint, has found nothing.
    #[non_exhaustive]
    Waiting { connection: Connection },
    /// A channel's stream has bytes, or has ended. This is not said again until a read has been
    /// short or would block.
    #[non_exhaustive]
    Readable { connection: Connection },
    /// After `Ended`, if the attempt took any small messages: what became of them, by the numbers
    /// that [`send_copy`](crate::Endpoint::send_copy) gave.
    #[non_exhaustive]
    Accounted { connection: Connection, fates: Fates },
    /// The peer of a channel may now use `handle`.
    #[non_exhaustive]
    Granted { connection: Connection, context: u64, handle: RemoteHandle },
    /// A grant's one final event, with its buffer unless that is [leaked](WorkError::Leaked). It is
    /// `Ok` if the peer released it, and so had finished with it.
    #[non_exhaustive]
    Returned {
        connection: Connection,
        context: u64,
        result: Result<(), WorkError>,
        buffers: Buffers,
    },
    /// The one final event of a read or write of granted memory, with its buffers unless they are
    /// [leaked](WorkError::Leaked).
    #[non_exhaustive]
    Transferred {
        connection: Connection,
        context: u64,
        result: Result<(), WorkError>,
        buffers: Buffers,
    },
    /// The one final event of [`transfer_all`](crate::Endpoint::transfer_all), with the pieces in
    /// their order and each with its status.
    #[non_exhaustive]
    TransferredAll { connection: Connection, context: u64, pieces: Vec<Piece> },
    /// A channel's peer has [shut down](crate::Endpoint::shut_down): all that it will send is here,
    /// and it still receives.
    #[non_exhaustive]
    PeerShutDown { connection: Connection },
    /// Something has happened to a device. Connections that it ends have events of their own.
    #[non_exhaustive]
    Device { device: DeviceId, event: DeviceEvent },
}

/// A raw operation that has succeeded, from [`poll_completed`](crate::Endpoint::poll_completed).
///
/// It stands for the operation's [`Event::Completed`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Completed {
    /// Its connection.
    pub connection: Connection,
    /// The value that was given with it.
    pub context: u64,
    /// What it was.
    pub opcode: Opcode,
    /// What it moved.
    pub transfer: Transfer,
    /// Its buffers. After a receive or read, a buffer's length is what arrived in it.
    pub buffers: Buffers,
}

/// A message from [`poll_received`](crate::Endpoint::poll_received).
///
/// It stands for the [`Event::Received`] of a receive that has succeeded.
#[derive(Debug)]
#[non_exhaustive]
pub struct Received {
    /// The value that was given with the receive.
    pub context: u64,
    /// Its channel, tag and length.
    pub envelope: Envelope,
    /// Its bytes.
    pub payload: Payload,
}

impl From<Completed> for Event {
    fn from(Completed { connection, context, opcode, transfer, buffers }: Completed) -> Self {
        Self::Completed { connection, context, opcode, result: Ok(transfer), buffers }
    }
}

impl Event {
    /// The connection that it is about, if any.
    pub const fn connection(&self) -> Option<Connection> {
        match self {
            Self::Setup { connection, .. }
            | Self::Descriptor { connection, .. }
            | Self::Ready { connection }
            | Self::Completed { connection, .. }
            | Self::Fetched { connection, .. }
            | Self::Interrupted { connection, .. }
            | Self::Writable { connection }
            | Self::Exposed { connection, .. }
            | Self::Invalidated { connection, .. }
            | Self::Revoked { connection, .. }
            | Self::Ended { connection, .. }
            | Self::Released { connection, .. }
            | Self::Sent { connection, .. }
            | Self::Waiting { connection }
            | Self::Readable { connection }
            | Self::Accounted { connection, .. }
            | Self::Granted { connection, .. }
            | Self::Returned { connection, .. }
            | Self::TransferredAll { connection, .. }
            | Self::PeerShutDown { connection }
            | Self::Transferred { connection, .. } => Some(*connection),
            Self::Received {
                result:
                    Ok(envelope) | Err(ReceiveError::Truncated(envelope) | ReceiveError::Lost(envelope)),
                ..
            } => Some(envelope.connection()),
            _ => None,
        }
    }
}
