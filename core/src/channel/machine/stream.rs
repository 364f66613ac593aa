//! The byte stream, which shares packets with the messages but has a budget of its own.

use alloc::collections::VecDeque;

use super::context::Context;
use super::shared::Shared;
use super::state::{Channel, Phase};
use crate::Refusal;
use crate::channel::credit::Budget;
use crate::channel::parts::Cargo;
use crate::channel::wire::{Frame, Violation};
use crate::channel::{Event, Memory};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Stream {
    pub budget: Budget,
    /// Whether a write was refused since the last `Writable`.
    pub blocked: bool,
    /// Whether `Writable` has been said for it since its last write.
    called: bool,
    /// Whether anything was written since the last `Sync`, and whether that has yet to be answered.
    unsynced: bool,
    syncing: bool,
    /// Whether the user waits to hear that the peer has it all.
    awaited: bool,
    peer_syncs: bool,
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
            called: false,
            unsynced: false,
            syncing: false,
            awaited: false,
            peer_syncs: false,
            unread: VecDeque::new(),
            announced: budget == 0,
            peer_takes_none: false,
            ended_here: false,
            ended_there: false,
        }
    }

    pub const fn open(&mut self, peer_budget: u32, peer_syncs: bool) {
        self.peer_syncs = peer_syncs;
        self.budget.open(peer_budget);
        self.peer_takes_none = peer_budget == 0;
    }

    /// Whether budget is no reason for a write to wait. If it is, the peer will be told.
    pub fn can_write(&mut self) -> bool {
        self.peer_takes_none || self.budget.afford(1)
    }

    /// `Writable` is said for it.
    pub const fn call(&mut self) {
        (self.blocked, self.called) = (false, true);
    }

    pub const fn is_delivered(&self) -> bool {
        !self.unsynced && !self.syncing
    }

    /// Where the peer does not answer a `Sync`, its device's word has to do.
    #[inline]
    pub const fn awaits_knock(&self) -> bool {
        self.awaited && !self.peer_syncs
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
        // A writer that has waited gets a packet's worth, even if messages have since filled up.
        let owed = if core::mem::take(&mut self.stream.called) {
            outgoing.room() - Frame::SHORT
        } else {
            0
        };
        let count =
            outgoing.space().max(owed).min(length.min(self.stream.budget.available()) as usize);
        if count == 0 && length > 0 {
            return Err(self.block_stream(shared));
        }
        // A short write is as good as a refusal to an edge-triggered caller.
        self.stream.blocked |= count < length as usize;
        self.stream.budget.spend(count as u32);
        self.stream.unsynced |= count > 0;
        let gather = |range, into: &mut _| memory.gather(None, range, into);
        outgoing.spread(|size| Frame::Stream { size }, 0..count, gather, &mut shared.spares);
        self.touch(shared);
        Ok(count as u32)
    }

    pub(super) fn end_stream(&mut self, shared: &mut Shared) -> Result<(), Refusal> {
        // A goodbye, which this side is then bound to send, says it too.
        if !self.stream.ended_here && !self.link.farewell.has_begun() {
            self.outgoing_stream(shared)?;
            self.link.outgoing.mark(Frame::StreamEnd, &mut shared.spares);
            self.stream.unsynced = true;
            self.touch(shared);
        }
        self.stream.ended_here = true;
        Ok(())
    }

    /// Succeeds if the peer has all that was written, and otherwise sets out to learn when it does.
    pub(super) fn sync_stream(&mut self, shared: &mut Shared) -> Result<(), Refusal> {
        if !self.stream.peer_syncs && self.link.phase == Phase::Open {
            self.stream.unsynced &= self.unproven() == Cargo::Stream;
        }
        let stream = &mut self.stream;
        if stream.is_delivered() {
            return Ok(());
        }
        if self.over {
            return Err(Refusal::Ended);
        }
        // Once a close has begun, the answer to this side's goodbye serves.
        let asks = stream.peer_syncs && !stream.syncing && self.link.accepting;
        if asks {
            (stream.unsynced, stream.syncing) = (false, true);
            self.link.outgoing.mark(Frame::Sync, &mut shared.spares);
        }
        if !core::mem::replace(&mut stream.awaited, true) || asks {
            self.touch(shared);
        }
        Err(Refusal::WouldBlock)
    }

    pub(super) fn on_synced(&mut self, cx: &mut Context) -> Result<(), Violation> {
        if !core::mem::take(&mut self.stream.syncing) {
            return Err(Violation::Order);
        }
        self.announce_delivery(cx);
        Ok(())
    }

    /// The peer has all that was written so far.
    pub(super) fn stream_delivered(&mut self, cx: &mut Context) {
        self.stream.unsynced = false;
        if !self.stream.syncing {
            self.announce_delivery(cx);
        }
    }

    fn announce_delivery(&mut self, cx: &mut Context) {
        if core::mem::take(&mut self.stream.awaited) {
            cx.raw.emit(crate::Event::Writable { connection: self.id });
        }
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
