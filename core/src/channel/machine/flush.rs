//! Puts packets on the wire, and receives under them.

use core::time::Duration;

use super::context::Context;
use super::state::{Channel, Phase};
use crate::channel::Memory;
use crate::channel::memory::Purpose;
use crate::channel::parts::{Direction, Kind};
use crate::channel::wire::{Flags, Frame, Header};
use crate::time::WakeReason;
use crate::work::{Opcode, Segment};
use crate::{Cause, Event, Work};

/// How long budget stays set aside for a sender that has been told of it.
const TURN: Duration = Duration::from_millis(100);

impl Channel {
    pub(super) fn flush(&mut self, cx: &mut Context, memory: &mut impl Memory) {
        if self.link.phase == Phase::Held {
            self.proceed(cx);
        }
        if self.link.phase == Phase::Open {
            self.watch_backlog(cx);
            self.watch_pulls(cx, memory);
            if !self.link.transfers.is_empty() {
                self.issue(cx, memory);
                self.hand_over_ready(cx, memory);
            }
            self.post_receives(cx);
            if self.link.farewell.has_begun() {
                self.take_leave(cx);
            }
            // A writer that is still short tells the peer so again, in one of these packets.
            let message = self.turn.can_go(&mut self.link.budget);
            let stream = self.stream.blocked && self.stream.can_write();
            while self.transmit(cx, memory) {}
            if message || stream {
                self.call_writers(message, stream, cx);
            }
            self.knock_if_due(cx);
            self.watch_burst(cx);
        }
        self.dirty = false;
    }

    fn call_writers(&mut self, message: bool, stream: bool, cx: &mut Context) {
        let message = message && self.can_take_message();
        if !(message || stream) || !self.link.accepting || self.link.outgoing.is_full() {
            return;
        }
        if message && self.turn.call(&self.link.budget) {
            cx.set_timer(self.id, WakeReason::SendersTurn, TURN);
        }
        if stream {
            self.stream.call();
        }
        cx.raw.emit(Event::Writable { connection: self.id });
    }

    #[inline(always)]
    pub(super) fn post_receives(&mut self, cx: &mut Context) {
        for _ in 0..self.link.window.vacancies() {
            let Some(slot) = self.link.blocks.take(Direction::Inbound) else {
                return self.request_block(Kind::Burst(Direction::Inbound), cx);
            };
            let segment = self.link.blocks.segment(Direction::Inbound, slot, self.config.packet);
            if !self.post(Opcode::Receive, segment, Purpose::Inbound(slot), cx) {
                return;
            }
            self.link.window.post();
            self.link.receives += 1;
        }
    }

    #[inline(always)]
    fn post(&mut self, opcode: Opcode, at: Segment, purpose: Purpose, cx: &mut Context) -> bool {
        cx.raw.try_post(self.id, opcode.queue(), at, purpose.context())
            || self.post_carefully(&Work::new(opcode, &[at]), purpose, cx)
    }

    #[cold]
    fn post_carefully(&mut self, work: &Work, purpose: Purpose, cx: &mut Context) -> bool {
        let posted = cx.raw.post(self.id, work, purpose.context());
        posted.map_err(|refusal| self.abort(Cause::Refused(refusal), cx)).is_ok()
    }

    #[inline]
    fn owes_packet(&self) -> bool {
        let link = &self.link;
        link.outgoing.is_ready()
            || link.answer
            || link.upkeep.asking
            || link.window.owes_packet()
            || link.budget.owes_packet()
            || self.stream.budget.owes_packet()
    }

    /// Sends one packet, if one should and may leave.
    fn transmit(&mut self, cx: &mut Context, memory: &mut impl Memory) -> bool {
        if self.link.phase != Phase::Open || !self.link.window.can_send() {
            return false;
        }
        if !self.link.offers.is_empty() {
            self.frame_offers(cx.shared, memory);
        }
        if !self.owes_packet() {
            return false;
        }
        let Some(slot) = self.link.blocks.take(Direction::Outbound) else {
            self.request_block(Kind::Burst(Direction::Outbound), cx);
            return false;
        };
        let link = &mut self.link;
        let (kind, start) = link.blocks.locate(Direction::Outbound, slot);
        let (block, mut at) = (kind.block(self.id), start + Header::LENGTH);
        let end = at + link.outgoing.room();

        while let Some(frame) = link.outgoing.control.front().filter(|f| at + f.length() <= end) {
            let mut bytes = [0; Frame::LONG];
            frame.encode(&mut bytes);
            memory.fill(block, at, &bytes[..frame.length()]);
            at += frame.length();
            link.outgoing.control.pop_front();
        }
        // Offers pass through the control queue, and what was sent after one must not overtake it.
        let room = if link.outgoing.control.is_empty() { end - at } else { 0 };
        let body = link.outgoing.pop(room).unwrap_or_default();
        memory.fill(block, at, &body.bytes);
        at += body.bytes.len();
        link.chunk_queued &= !body.chunk;
        link.knock.unproven = link.knock.unproven.max(body.cargo());
        cx.shared.spares.give(body.bytes);

        memory.fill(block, start, &self.header(body.urgent).encode());
        let segment = self.link.blocks.segment(Direction::Outbound, slot, (at - start) as u32);
        let posted = self.post(Opcode::Send, segment, Purpose::Outbound(slot), cx);
        self.link.departed += u64::from(if posted { body.numbered } else { 0 });
        posted
    }

    /// Spends a credit, and gives the header that returns all that is owed.
    #[inline]
    fn header(&mut self, urgent: bool) -> Header {
        let link = &mut self.link;
        let credits = link.window.depart().unwrap_or(0);
        let (message_budget, messages_blocked) = link.budget.depart();
        let (stream_budget, stream_blocked) = self.stream.budget.depart();
        let waiting = link.outgoing.is_ready() || link.serving.is_some();
        let flags = Flags::NONE
            .with(Flags::ANSWER, urgent || link.upkeep.asking)
            .with(Flags::STARVED, waiting && !link.window.can_send())
            .with(Flags::MESSAGES_BLOCKED, messages_blocked)
            .with(Flags::STREAM_BLOCKED, stream_blocked);
        (link.answer, link.upkeep.asking) = (false, false);
        Header { flags, credits, acknowledged: link.arrived, message_budget, stream_budget }
    }
}
