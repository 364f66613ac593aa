//! An operation with its options.

use crate::{Buffers, Opcode, RemoteMemory};

/// A send, receive, read or write, for [`Endpoint::post`](crate::Endpoint::post).
#[derive(Debug)]
#[must_use]
pub struct Work {
    pub(crate) opcode: Opcode,
    pub(crate) buffers: Buffers,
    pub(crate) remote: RemoteMemory,
    pub(crate) immediate: Option<u32>,
    pub(crate) fence: bool,
}

impl Work {
    #[inline]
    const fn new(opcode: Opcode, buffers: Buffers, remote: RemoteMemory) -> Self {
        Self { opcode, buffers, remote, immediate: None, fence: false }
    }

    /// Sends the contents of `buffers` as one message.
    #[inline]
    pub fn send(buffers: impl Into<Buffers>) -> Self {
        Self::new(Opcode::Send, buffers.into(), RemoteMemory::default())
    }

    /// Receives one message, of up to the capacity of `buffers`. A longer one ends the connection.
    #[inline]
    pub fn receive(buffers: impl Into<Buffers>) -> Self {
        Self::new(Opcode::Receive, buffers.into(), RemoteMemory::default())
    }

    /// Reads all of `remote` into `buffers`.
    #[inline]
    pub fn read(buffers: impl Into<Buffers>, remote: RemoteMemory) -> Self {
        Self::new(Opcode::Read, buffers.into(), remote)
    }

    /// Writes the contents of `buffers` to the start of `remote`.
    #[inline]
    pub fn write(buffers: impl Into<Buffers>, remote: RemoteMemory) -> Self {
        Self::new(Opcode::Write, buffers.into(), remote)
    }

    /// Adds immediate data to a send or write. A write then consumes one of the peer's receives.
    /// iWARP has none.
    #[inline]
    pub const fn immediate(mut self, data: u32) -> Self {
        self.immediate = Some(data);
        self
    }

    /// Holds it back until every earlier read has completed. Otherwise it can overtake their data.
    #[inline]
    pub const fn fence(mut self) -> Self {
        self.fence = true;
        self
    }
}
