//! An operation with its options.

use std::mem::ManuallyDrop;

use verbatim_core::work::Segment;

use crate::{Atomic, Buffers, Error, Opcode, Refusal, RemoteMemory};

/// A send, receive, read, write or atomic, for [`Endpoint::post`](crate::Endpoint::post).
#[derive(Debug)]
#[must_use]
pub struct Work {
    pub(crate) buffers: Buffers,
    pub(crate) order: Order,
}

/// All of an operation but its memory.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Order {
    pub(crate) opcode: Opcode,
    remote: RemoteMemory,
    immediate: Option<u32>,
    fence: bool,
    operands: [u64; 2],
}

impl Order {
    #[inline]
    pub(crate) const fn new(opcode: Opcode) -> Self {
        Self {
            opcode,
            remote: RemoteMemory::new(0, 0, 0),
            immediate: None,
            fence: false,
            operands: [0; 2],
        }
    }

    /// How many bytes the device is to put into `buffers` at most, if it fills them.
    #[inline]
    pub(crate) fn room(self, buffers: &Buffers) -> Result<Option<usize>, Error> {
        if !(self.opcode.fills() && self.opcode.is_remote()) {
            return Ok(self.opcode.fills().then_some(u32::MAX as usize));
        }
        let (needed, available) = (self.remote.len(), buffers.capacity() as u64);
        match u32::try_from(needed) {
            _ if matches!(buffers, Buffers::Shared(_)) => Err(Error::ReadOnlyBuffer),
            _ if needed > available => Err(Error::OutOfBounds { needed, available }),
            Ok(length) => Ok(Some(length as usize)),
            Err(_) => Err(Refusal::TooLong { length: needed, limit: u32::MAX }.into()),
        }
    }

    /// The operation as the engine knows it. It borrows all that it has, and needs no drop.
    #[inline]
    pub(crate) fn on(
        self,
        segments: &[Segment],
        opaque: bool,
    ) -> ManuallyDrop<verbatim_core::Work<'_>> {
        let mut work = ManuallyDrop::new(verbatim_core::Work::new(self.opcode, segments));
        (work.remote, work.immediate, work.fence, work.opaque) =
            (self.remote, self.immediate, self.fence, opaque);
        work.operands = self.operands;
        work
    }
}

impl Work {
    #[inline]
    const fn new(opcode: Opcode, buffers: Buffers, remote: RemoteMemory) -> Self {
        Self { buffers, order: Order { remote, ..Order::new(opcode) } }
    }

    /// Sends the contents of `buffers` as one message.
    pub fn send(buffers: impl Into<Buffers>) -> Self {
        Self::new(Opcode::Send, buffers.into(), RemoteMemory::default())
    }

    /// The same, and has the peer's device invalidate the key of `remote` before its program gets the
    /// message. A key that is not [invalidatable](crate::KeyConfig), or no longer, ends the connection.
    pub fn send_invalidate(buffers: impl Into<Buffers>, remote: RemoteMemory) -> Self {
        Self::new(Opcode::SendInvalidate, buffers.into(), remote)
    }

    /// Receives one message, of up to the capacity of `buffers`. A longer one ends the connection.
    pub fn receive(buffers: impl Into<Buffers>) -> Self {
        Self::new(Opcode::Receive, buffers.into(), RemoteMemory::default())
    }

    /// Reads all of `remote` into `buffers`.
    pub fn read(buffers: impl Into<Buffers>, remote: RemoteMemory) -> Self {
        Self::new(Opcode::Read, buffers.into(), remote)
    }

    /// Writes the contents of `buffers` to the start of `remote`.
    pub fn write(buffers: impl Into<Buffers>, remote: RemoteMemory) -> Self {
        Self::new(Opcode::Write, buffers.into(), remote)
    }

    /// Runs `atomic` on the first word of `remote`. Its final event is [`Fetched`](crate::Event::Fetched).
    pub fn atomic(remote: RemoteMemory, atomic: Atomic) -> Self {
        let remote = remote.slice(0, Atomic::WORD.into()).unwrap_or(remote);
        let order = Order { remote, operands: atomic.operands(), ..Order::new(atomic.opcode()) };
        Self { buffers: Buffers::None, order }
    }

    /// Adds immediate data to a send or write. A write then consumes one of the peer's receives.
    /// On iWARP only a write can, and only if the peer is [known](crate::device::Extensions) to take it.
    pub const fn immediate(mut self, data: u32) -> Self {
        self.order.immediate = Some(data);
        self
    }

    /// Holds it back until every earlier read and atomic has completed. Otherwise it can overtake their data.
    pub const fn fence(mut self) -> Self {
        self.order.fence = true;
        self
    }
}
