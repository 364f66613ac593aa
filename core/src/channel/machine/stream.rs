//! The byte stream, which shares packets with the messages but has a budget of its own.

use alloc::collections::VecDeque;

use super::context::Context;
use super::shared::Shared;
use super::state::Channel;
use crate::Refusal;
use crate::channel::credit::Budget;
use crate::channel::wire::{Frame, Violation};
use crate::channel::{Event, Memory};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Stream {
    pub budget: Budget,
    /// Whether a write was refused since the last `Writable`.
    pub blocked: bool,
    unread: VecDeque<u8>,
    /// Whether `Readable` has been said since a read last found nothing.
    announced: bool,
    peer_takes_none: bool,
    ended_here: bool,
    ended_there: bool,
}

impl Stream {
    pub const fn new(budget: u32) -> Self {
        Self {
            budget: Budget::new(budget),
            blocked: false,
            unread: VecDeque::new(),
            announced: budget == 0,
            peer_takes_none: false,
            ended_here: false,
            ended_there: false,
        }
    }

    pub const fn open(&mut self, peer_budget: u32) {
        self.budget.open(peer_budget);
        self.peer_takes_none = peer_budget == 0;
    }

    /// Whether budget is no reason for a write to wait. If it is, the peer will be told.
    pub fn can_write(&mut self) -> bool {
        self.peer_takes_none || self.budget.afford(1)
    }

    /// Gives back the memory of a burst.
    pub fn trim(&mut self) {
        self.unread.shrink_to_fit();
    }
}

impl Channel {
    /// Checks that the outgoing stream can be used now.
    fn outgoing_stream(&mut self, shared: &mut Shared) -> Result<(), Refusal> {
        if self.reconnects || self.stream.peer_takes_none {
            return Err(Refusal::NoStream);
        }
        self.check_alive()?;
        if self.link.accepting { Ok(()) } else { Err(self.block_stream(shared)) }
    }

    fn block_stream(&mut self, shared: &mut Shared) -> Refusal {
        if !core::mem::replace(&mut self.stream.blocked, true) {
            self.touch(shared);
        }
        Refusal::WouldBlock
    }

    pub(super) fn write(
        &mut self,
        length: u32,
        shared: &mut Shared,
        memory: &mut impl Memory,
    ) -> Result<u32, Refusal> {
        if self.stream.ended_here {
            return Err(Refusal::StreamEnded);
        }
        self.outgoing_stream(shared)?;
        let outgoing = &mut self.link.outgoing;
        let count = outgoing.space().min(length.min(self.stream.budget.available()) as usize);
        if count == 0 && length > 0 {
            return Err(self.block_stream(shared));
        }
        // A short write is as good as a refusal to an edge-triggered caller.
        self.stream.blocked |= count < length as usize;
        self.stream.budget.spend(count as u32);
        outgoing.spread(|size| Frame::Stream { size }, None, 0..count, memory, &mut shared.spares);
        self.touch(shared);
        Ok(count as u32)
    }

    pub(super) fn end_stream(&mut self, shared: &mut Shared) -> Result<(), Refusal> {
        // A goodbye, which this side is then bound to send, says it too.
        if !self.stream.ended_here && !self.link.farewell.has_begun() {
            self.outgoing_stream(shared)?;
            self.link.outgoing.mark(Frame::StreamEnd, &mut shared.spares);
            self.touch(shared);
        }
        self.stream.ended_here = true;
        Ok(())
    }

    pub(super) fn read(
        &mut self,
        length: u32,
        shared: &mut Shared,
        memory: &mut impl Memory,
    ) -> Result<u32, Refusal> {
        let stream = &mut self.stream;
        if self.config.stream_budget == 0 {
            return Err(Refusal::NoStream);
        }
        let count = stream.unread.len().min(length as usize);
        // Like a socket's, a read that empties the stream arms the event again.
        stream.announced &= count == length as usize;
        if count == 0 && length > 0 && !stream.ended_there {
            return Err(if self.over { Refusal::Ended } else { Refusal::WouldBlock });
        }
        let (front, back) = stream.unread.as_slices();
        let first = count.min(front.len());
        memory.scatter(None, 0, &front[..first]);
        memory.scatter(None, first, &back[..count - first]);
        stream.unread.drain(..count);
        stream.budget.free(count as u32);
        if stream.budget.owes_packet() {
            self.touch(shared);
        }
        Ok(count as u32)
    }

    pub(super) fn on_stream(&mut self, payload: &[u8], cx: &mut Context) -> Result<(), Violation> {
        if self.stream.ended_there {
            return Err(Violation::Order);
        }
        self.stream.budget.charge(payload.len() as u32)?;
        self.stream.unread.extend(payload);
        self.announce_stream(cx);
        Ok(())
    }

    pub(super) fn on_stream_end(&mut self, cx: &mut Context) -> Result<(), Violation> {
        if !core::mem::replace(&mut self.stream.ended_there, true) {
            self.announce_stream(cx);
        }
        Ok(())
    }

    pub(super) fn announce_stream(&mut self, cx: &mut Context) {
        if !core::mem::replace(&mut self.stream.announced, true) {
            cx.emit(Event::Readable { connection: self.id });
        }
    }
}
