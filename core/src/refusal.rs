//! Misuse by the caller, which changes nothing. Faults of the peer or device are a `Cause`.

use crate::handshake::DescriptorError;
use crate::{ConfigError, State};

/// Why a call was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what the variant and its fields mean")]
pub enum Refusal {
    #[error("the handle names nothing on this endpoint: it was removed, or is another's")]
    StaleHandle,
    #[error("this cannot be done while the connection is {state}")]
    WrongState { state: State },
    #[error("the connection has no queue pair yet: wait for its Setup event")]
    NotSetUp,
    #[error("the connection has ended: its Ended event gives the cause")]
    Ended,
    #[error("the connection was closed or cancelled, which is final: open a new one")]
    Closed,
    #[error("this way of setting up takes no descriptor or confirmation now")]
    NotAwaited,
    #[error("the work queue is full: wait for a Writable event, or raise its depth")]
    QueueFull,
    #[error("the operation has {count} segments, but at most {limit} fit: send fewer at once")]
    TooManySegments { count: u32, limit: u32 },
    #[error("the operation is {length} bytes, but the port carries at most {limit}: split it")]
    TooLong { length: u64, limit: u32 },
    #[error("the operation is {length} bytes, but the remote range has only {available}")]
    RemoteTooShort { length: u32, available: u32 },
    #[error("the read depth is zero, here or at the peer: raise read_depths on both sides")]
    ReadsUnsupported,
    #[error(
        "only a plain send or write can carry immediate data, and on iWARP only a write to a peer that is known to take it"
    )]
    ImmediateUnsupported,
    #[error(
        "the buffer is empty, which an exposure, a shared receive, or a receive or read on iWARP, cannot be"
    )]
    EmptyBuffer,
    #[error("the endpoint already has {limit} connections: remove some, or raise max_connections")]
    TooManyConnections { limit: u32 },
    #[error("the endpoint already has {limit} listeners: close some")]
    TooManyListeners { limit: u32 },
    #[error("the connection already has {limit} registrations of its own: revoke some")]
    TooManyExposures { limit: u32 },
    #[error("the connection is a channel, which posts its own work: use the channel's calls")]
    IsChannel,
    #[error("the connection is not a channel: give its config a ChannelConfig")]
    NotChannel,
    #[error("the channel cannot do this yet: wait for its Writable or Readable event")]
    WouldBlock,
    #[error("the peer has closed the channel, or shut its side down")]
    PeerClosed,
    #[error("the message is {length} bytes, but the peer takes at most {limit}: split it")]
    MessageTooLong { length: u64, limit: u32 },
    #[error("the message is {length} bytes, but at most {limit} are copied: send it from a buffer")]
    NotEager { length: u64, limit: u32 },
    #[error("the channel has no stream this way: its budget is zero, or the channel reconnects")]
    NoStream,
    #[error("the outgoing stream has been shut down")]
    StreamEnded,
    #[error(
        "the handle lies in no open grant: it was released or recalled, or is another channel's"
    )]
    NotGranted,
    #[error("the grant does not allow this")]
    NotAllowed,
    #[error("the endpoint's channels already have {limit} operations under way")]
    TooManyOperations { limit: u32 },
    #[error("the key is in use, or is not the lowest that was never used")]
    BadKey,
    #[error("the channels have a need that must be served first")]
    Unserved,
    #[error("the device has no atomics, or the peer is not known to have them")]
    AtomicsUnsupported,
    #[error("an atomic needs one word: 8 bytes, at an address that 8 divides")]
    Misaligned,
    #[error("the device cannot do this with invalidation: send plainly, and revoke the key")]
    InvalidationUnsupported,
    #[error("the device cannot choose a key's address, or the range would pass 2⁶⁴")]
    AddressUnsupported,
    #[error("the device has no shared receive queues: post receives on each connection")]
    SharedQueuesUnsupported,
    #[error("the endpoint already has {limit} shared receive queues: close some")]
    TooManySharedQueues { limit: u32 },
    #[error("the shared receive queue already has its {depth} receives")]
    SharedQueueFull { depth: u32 },
    #[error(
        "a receive goes on the shared queue of a connection that has one, and nothing else does"
    )]
    WrongQueue,
    #[error("this side of the channel has been shut down, and can only receive")]
    ShutDown,
    #[error("the channel's peer is of a release that cannot do this: upgrade it")]
    PeerTooOld,
    #[error("the channel's grants would have over {limit} pages: recall some, or use larger pages")]
    TooManyPages { limit: u32 },
    #[error("the call has been cancelled, broken off or finished: send no more replies")]
    CallEnded,
    #[error("the channel's calls are served already")]
    Served,
    #[error("the batch has over {limit} pieces: split it")]
    TooManyPieces { limit: u32 },
    #[error("the peer does not connect with rails: accept it as a plain channel")]
    NotRails,
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Descriptor(#[from] DescriptorError),
}
