//! The names and events of rails.

use crate::channel::{Piece, RemoteHandle};
use crate::error::fit;
use crate::{Access, Buffers, Cause, Connection, Error, ExposedRegion, Refusal, SharedBuffer};

/// A peer, over all its rails. It lasts until its [`RailEvent::Ended`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub(super) u32);

/// A batch that is under way, to cancel it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BatchId(pub(super) Peer, pub(super) u64);

/// Memory that can be open on several rails at once.
#[derive(Debug, Clone, derive_more::From)]
#[non_exhaustive]
pub enum Shareable {
    /// Bytes that nobody writes.
    Buffer(SharedBuffer),
    /// Bytes that you reach by copying, whatever the peer does to them.
    Region(ExposedRegion),
}

impl Shareable {
    pub(super) fn buffers(&self) -> Buffers {
        match self {
            Self::Buffer(buffer) => buffer.clone().into(),
            Self::Region(region) => region.as_buffer().into(),
        }
    }

    pub(super) fn check(&self, access: Access) -> Result<(), Error> {
        match self.buffers().exposable(access.into())? as u64 {
            _ if access == Access::Local => Err(Refusal::NotAllowed.into()),
            0 => Err(Refusal::EmptyBuffer.into()),
            length => fit(length).map(drop),
        }
    }
}

/// Something that has happened to a peer.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum RailEvent {
    /// A rail is ready, for the first time or again. It is a new channel each time.
    #[non_exhaustive]
    Up { peer: Peer, channel: Connection },
    /// A rail that was up has ended.
    #[non_exhaustive]
    Down { peer: Peer, channel: Connection, cause: Cause },
    /// The peer has shared memory. [Slice](RemoteHandle::slice) the handle for the pieces of a batch.
    #[non_exhaustive]
    Shared { peer: Peer, index: u16, handle: RemoteHandle },
    /// A batch's one final event, with the pieces in their order and each with its status.
    #[non_exhaustive]
    Transferred { peer: Peer, context: u64, pieces: Vec<Piece> },
    /// The peer's last event. Unless a side closed it, `cause` is that of the last rail.
    #[non_exhaustive]
    Ended { peer: Peer, cause: Cause },
}
