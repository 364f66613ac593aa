//! The byte stream, which shares packets with the messages but has a budget of its own.

use alloc::collections::VecDeque;
use core::mem::{replace, take};

use super::context::Context;
use super::link::Origin;
use crate::Refusal;
use crate::channel::Event;
use crate::channel::credit::Budget;
use crate::channel::wire::{Flags, Frame, Header, Violation};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Stream {
    budget: Budget,
    writer: Writer,
    unread: VecDeque<u8>,
    /// Whether `Readable` has been said since a read last found nothing.
    announced: bool,
    ended_there: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
struct Writer {
    /// Whether there is no stream this way.
    absent: bool,
    ended: bool,
    /// Whether a write was refused since the last `Writable`.
    blocked: bool,
    /// Whether `Writable` has been said for it since its last write.
    called: bool,
    /// Whether anything was written since the last `Sync`, and whether that has yet to be answered.
    unsynced: bool,
    syncing: bool,
    /// Whether the user waits to hear that the peer has it all.
    awaited: bool,
    peer_syncs: bool,
}

impl Stream {
    pub fn new(budget: u32, reconnects: bool) -> Self {
        let writer = Writer { absent: reconnects, ..Writer::default() };
        Self { budget: Budget::new(budget), writer, ..Self::default() }
    }

    pub const fn open(&mut self, peer_budget: u32, peer_syncs: bool) {
        self.budget.open(peer_budget);
        self.writer.peer_syncs = peer_syncs;
        self.writer.absent |= peer_budget == 0;
    }

    pub fn arrive(&mut self, header: &Header) -> Result<(), Violation> {
        self.budget.arrive(header.stream_budget, header.flags.contains(Flags::STREAM_BLOCKED))
    }

    pub fn owes_packet(&self) -> bool {
        self.budget.owes_packet()
    }

    pub fn depart(&mut self, header: &mut Header) {
        let (returned, blocked) = self.budget.depart();
        header.stream_budget = returned;
        header.flags.set(Flags::STREAM_BLOCKED, blocked);
    }

    /// Whether the budget allows a write that was refused. If not, the peer will be told.
    pub fn can_go(&mut self) -> bool {
        self.writer.blocked && (self.writer.absent || self.budget.afford(1))
    }

    /// `Writable` is said for it.
    pub const fn call(&mut self) {
        (self.writer.blocked, self.writer.called) = (false, true);
    }

    pub const fn is_delivered(&self) -> bool {
        !self.writer.unsynced && !self.writer.syncing
    }

    /// Where the peer does not answer a `Sync`, its device's word has to do.
    pub const fn awaits_knock(&self) -> bool {
        self.writer.awaited && !self.writer.peer_syncs
    }

    /// Gives back the memory of a burst.
    pub fn trim(&mut self) {
        self.unread.shrink_to_fit();
    }

    /// Checks that the outgoing stream can be used now.
    fn check_open(&mut self, cx: &mut Context) -> Result<(), Refusal> {
        if self.writer.absent {
            return Err(Refusal::NoStream);
        }
        cx.link.check_alive()?;
        if cx.link.is_accepting() { Ok(()) } else { Err(self.refuse(cx)) }
    }

    fn refuse(&mut self, cx: &mut Context) -> Refusal {
        if !replace(&mut self.writer.blocked, true) {
            cx.touch();
        }
        Refusal::WouldBlock
    }

    pub fn write(&mut self, length: u32, cx: &mut Context) -> Result<u32, Refusal> {
        if self.writer.ended {
            return Err(Refusal::StreamEnded);
        }
        self.check_open(cx)?;
        let outgoing = &cx.link.outgoing;
        // A writer that has waited gets a packet's worth, even if messages have since filled up.
        let owed = if take(&mut self.writer.called) { outgoing.room - Frame::SHORT } else { 0 };
        let count = outgoing.space().max(owed).min(length.min(self.budget.available()) as usize);
        if count == 0 && length > 0 {
            return Err(self.refuse(cx));
        }
        // A short write is as good as a refusal to an edge-triggered caller.
        self.writer.blocked |= count < length as usize;
        self.writer.unsynced |= count > 0;
        self.budget.spend(count as u32);
        let frame = |size| Frame::Stream { size };
        cx.link.spread(frame, Origin::Buffer(None), 0..count, &mut cx.hub.spares, cx.raw.memory);
        cx.touch();
        Ok(count as u32)
    }

    pub fn end(&mut self, cx: &mut Context) -> Result<(), Refusal> {
        // A goodbye, which this side is then bound to send, says it too.
        if !self.writer.ended && !cx.link.farewell.has_begun() {
            self.check_open(cx)?;
            cx.link.mark(Frame::StreamEnd, &mut cx.hub.spares, cx.raw.memory);
            self.writer.unsynced = true;
            cx.touch();
        }
        self.writer.ended = true;
        Ok(())
    }

    /// Ends the outgoing stream of a channel that takes work, if there is one.
    pub fn shut_down(&mut self, cx: &mut Context) -> Result<(), Refusal> {
        if self.writer.absent { Ok(()) } else { self.end(cx) }
    }

    /// Succeeds if the peer has all that was written, and otherwise sets out to learn when it does.
    /// `proven` says that the peer's device has it.
    pub fn sync(&mut self, proven: bool, cx: &mut Context) -> Result<(), Refusal> {
        self.writer.unsynced &= !(proven && !self.writer.peer_syncs && cx.link.is_open());
        if self.is_delivered() {
            return Ok(());
        }
        if cx.link.is_over() {
            return Err(Refusal::Ended);
        }
        // Once a close has begun, the answer to this side's goodbye serves.
        let goes_on = cx.link.is_accepting()
            || (cx.link.is_open() && cx.link.farewell.is_shut() && !cx.link.farewell.has_begun());
        let asks = self.writer.peer_syncs && !self.writer.syncing && goes_on;
        if asks {
            (self.writer.unsynced, self.writer.syncing) = (false, true);
            cx.link.mark(Frame::Sync, &mut cx.hub.spares, cx.raw.memory);
        }
        if !replace(&mut self.writer.awaited, true) || asks {
            cx.touch();
        }
        Err(Refusal::WouldBlock)
    }

    pub fn on_synced(&mut self, cx: &mut Context) -> Result<(), Violation> {
        if !take(&mut self.writer.syncing) {
            return Err(Violation::Order);
        }
        if take(&mut self.writer.awaited) {
            cx.say_writable();
        }
        Ok(())
    }

    /// The peer has all that was written so far.
    pub fn delivered(&mut self, cx: &mut Context) {
        self.writer.unsynced = false;
        if !self.writer.syncing && take(&mut self.writer.awaited) {
            cx.say_writable();
        }
    }

    pub fn read(&mut self, length: u32, cx: &mut Context) -> Result<u32, Refusal> {
        if cx.link.config.stream_budget == 0 {
            return Err(Refusal::NoStream);
        }
        let count = self.unread.len().min(length as usize);
        // Like a socket's, a read that empties the stream arms the event again.
        self.announced &= count == length as usize;
        if count == 0 && length > 0 && !self.ended_there {
            return Err(if cx.link.is_over() { Refusal::Ended } else { Refusal::WouldBlock });
        }
        let (front, back) = self.unread.as_slices();
        let first = count.min(front.len());
        cx.raw.memory.scatter(None, 0, &front[..first]);
        cx.raw.memory.scatter(None, first, &back[..count - first]);
        self.unread.drain(..count);
        self.budget.free(count as u32);
        if self.budget.owes_packet() {
            cx.touch();
        }
        Ok(count as u32)
    }

    pub fn on_bytes(&mut self, payload: &[u8], cx: &mut Context) -> Result<(), Violation> {
        if self.ended_there {
            return Err(Violation::Order);
        }
        self.budget.charge(payload.len() as u32)?;
        self.unread.extend(payload);
        self.announce(cx);
        Ok(())
    }

    pub fn on_end(&mut self, cx: &mut Context) {
        if !replace(&mut self.ended_there, true) {
            self.announce(cx);
        }
    }

    pub fn announce(&mut self, cx: &mut Context) {
        if !replace(&mut self.announced, true) {
            cx.emit(Event::Readable { connection: cx.link.id });
        }
    }
}
