//! The pieces of a batch of reads and writes.

use verbatim_core::channel::RemoteHandle;

use crate::error::fit;
use crate::{Buffers, Error, Refusal, WorkError};

/// One read or write of a batch, and after it, how that went.
#[derive(Debug)]
#[non_exhaustive]
pub struct Piece {
    /// The local memory. It is empty if it had to be [leaked](WorkError::Leaked).
    pub buffers: Buffers,
    /// The peer's.
    pub remote: RemoteHandle,
    /// `Ok` if all of it is in its place, here or at the peer.
    pub status: Result<(), PieceError>,
    write: bool,
}

impl Piece {
    /// The most that one batch can have.
    pub const LIMIT: usize = 1 << 20;

    /// Reads all of `remote` into `buffers`.
    pub fn read(buffers: impl Into<Buffers>, remote: RemoteHandle) -> Self {
        Self {
            buffers: buffers.into(),
            remote,
            status: Err(WorkError::NotPosted.into()),
            write: false,
        }
    }

    /// Writes the contents of `buffers` to the start of `remote`.
    pub fn write(buffers: impl Into<Buffers>, remote: RemoteHandle) -> Self {
        Self { write: true, ..Self::read(buffers, remote) }
    }

    /// Whether it is a write.
    pub const fn is_write(&self) -> bool {
        self.write
    }

    /// Moves its buffers to a new piece of the same kind.
    pub(crate) fn lend(&mut self, remote: RemoteHandle) -> Self {
        Self { write: self.write, ..Self::read(std::mem::take(&mut self.buffers), remote) }
    }

    /// How many bytes it reads, if it is a read.
    pub(crate) fn room(&self) -> Result<Option<u32>, Error> {
        if self.write {
            return Ok(None);
        }
        let (needed, available) = (self.remote.len(), self.buffers.capacity() as u64);
        match fit(needed)? {
            _ if needed > available => Err(Error::OutOfBounds { needed, available }),
            length => Ok(Some(length)),
        }
    }

    pub(crate) fn check_count(pieces: &[Self]) -> Result<(), Refusal> {
        let limit = Self::LIMIT as u32;
        if pieces.len() > Self::LIMIT { Err(Refusal::TooManyPieces { limit }) } else { Ok(()) }
    }
}

/// Why a piece did not succeed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PieceError {
    /// It was refused, and nothing was done.
    #[error(transparent)]
    Refused(#[from] Error),
    /// It was accepted.
    #[error(transparent)]
    Work(#[from] WorkError),
}

impl PieceError {
    /// Whether some or all of its bytes may have moved.
    pub const fn may_have_run(&self) -> bool {
        matches!(self, Self::Work(error) if error.may_have_run())
    }
}
