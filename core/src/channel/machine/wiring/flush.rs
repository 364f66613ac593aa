//! Puts packets and transfers on the wire, and receives under them.

use super::Channel;
use crate::action::Access;
use crate::channel::Key;
use crate::channel::machine::context::Context;
use crate::channel::machine::link::Phase;
use crate::channel::memory::Purpose;
use crate::channel::parts::{Direction, Kind, Source};
use crate::work::{Opcode, Segment};
use crate::{Cause, Refusal, Work, WorkError};

/// The channel keeps within its queues, so a refusal means that the connection has ended.
#[inline(always)]
fn post_packet(opcode: Opcode, at: Segment, purpose: Purpose, cx: &mut Context) -> bool {
    let posted = match cx.raw.poster(cx.link.id) {
        Ok(mut poster) => poster.post(&Work::new(opcode, &[at]), purpose.context()),
        Err(refusal) => Err(refusal),
    };
    posted.map_err(|refusal| cx.abort(Cause::Refused(refusal))).is_ok()
}

#[inline(never)]
pub(super) fn request_block(kind: Kind, cx: &mut Context) {
    let Some(length) = cx.link.blocks.request(kind) else { return };
    let context = Purpose::Block(kind.block(cx.link.id)).context();
    if let Err(refusal) = cx.raw.expose(cx.link.id, context, length, Access::Local) {
        cx.link.blocks.gone(kind, true);
        if kind == Kind::Base {
            cx.abort(Cause::Refused(refusal));
        }
    }
}

/// Asks for the block in which long packets are made, if the peer has room for those.
pub(super) fn accept_invitation(cx: &mut Context) {
    if cx.link.is_open() && cx.link.is_invited() {
        request_block(Kind::Burst(Direction::Outbound), cx);
    }
}

impl Channel {
    #[inline(always)]
    pub fn flush(&mut self, cx: &mut Context) {
        if cx.link.is_open() {
            self.receiver.watch_backlog(self.sender.is_waiting(), cx);
            self.receiver.watch_pulls(cx);
            if !cx.link.transfers.is_empty() {
                self.issue(cx);
                self.receiver.hand_over_ready(cx);
            }
            self.post_receives(cx);
            if cx.link.farewell.is_leaving() {
                self.take_leave(cx);
            }
            // A writer that is still short tells the peer so again, in one of these packets.
            let (message, stream) = (self.sender.can_go(cx.link), self.stream.can_go());
            while self.transmit(cx) {}
            if message || stream {
                self.call_writers(message, stream, cx);
            }
            self.liveness.knock_if_due(self.stream.awaits_knock(), cx);
            self.watch_burst(cx);
        } else {
            self.proceed(cx);
        }
        cx.link.flushed();
    }

    /// Lets the attempt connect, unless earlier ones have left more unread than the backlog holds.
    pub(super) fn proceed(&mut self, cx: &mut Context) {
        if cx.link.phase() == Phase::Held && self.receiver.has_backlog_room(cx) {
            cx.link.enter(Phase::Connecting);
            cx.link.window.advertise();
            cx.raw.proceed(cx.link.id);
        }
    }

    fn call_writers(&mut self, message: bool, stream: bool, cx: &mut Context) {
        let message = message && cx.link.can_take_message();
        if !(message || stream) || !cx.link.is_accepting() || cx.link.outgoing.is_full() {
            return;
        }
        if message {
            self.sender.call(cx);
        }
        if stream {
            self.stream.call();
        }
        cx.say_writable();
    }

    #[inline(always)]
    pub(super) fn post_receives(&mut self, cx: &mut Context) {
        while cx.link.window.vacancies() > 0 {
            let Some(slot) = cx.link.blocks.take(Direction::Inbound) else {
                return request_block(Kind::Burst(Direction::Inbound), cx);
            };
            let segment = cx.link.blocks.receive(slot);
            if !post_packet(Opcode::Receive, segment, Purpose::Inbound(slot), cx) {
                return;
            }
            cx.link.window.post();
            self.receives += 1;
        }
    }

    /// Sends one packet, if one should and may leave.
    #[inline(always)]
    fn transmit(&mut self, cx: &mut Context) -> bool {
        if !cx.link.is_open() || !cx.link.window.can_send() {
            return false;
        }
        if !self.offers.is_empty() {
            self.offers.frame(cx);
        }
        if !cx.link.owes_packet() && !self.stream.owes_packet() {
            return false;
        }
        let Some(packet) = cx.link.compose(&mut cx.hub.spares, cx.raw.memory) else {
            request_block(Kind::Burst(Direction::Outbound), cx);
            return false;
        };
        self.offers.depart(packet.body.chunk);
        self.liveness.depart(packet.body.cargo());
        let mut header = cx.link.depart(packet.body.urgent, self.offers.is_serving());
        header.acknowledged = self.receiver.arrived();
        self.stream.depart(&mut header);
        cx.raw.memory.fill(packet.block, packet.start, &header.encode());
        let segment = cx.link.blocks.segment(Direction::Outbound, packet.slot, packet.length);
        let posted = post_packet(Opcode::Send, segment, Purpose::Outbound(packet.slot), cx);
        self.sender.depart(if posted { packet.body.numbered } else { 0 });
        posted
    }

    /// Fetches the message of the receive `key`, whose buffer is `segments` here.
    pub fn fetch(&mut self, key: Key, segments: &[Segment], cx: &mut Context) {
        match self.receiver.fetch(key, segments, cx) {
            // A packet that has yet to be handled may withdraw it.
            Some(()) if cx.raw.engine().has_unserved() => cx.touch(),
            Some(()) => self.issue(cx),
            None => {}
        }
        self.progress(cx);
    }

    /// Posts as many pieces of the transfers as there is room for.
    #[inline(never)]
    pub fn issue(&mut self, cx: &mut Context) {
        self.liveness.knock(cx);
        let (id, anywhere) = (cx.link.id, cx.link.blocks.segment(Direction::Outbound, 0, 0));
        cx.link.transfers.issue(|piece| {
            let local = [piece.local];
            // The user's memory may be of a kind that the CPU cannot read, so it never goes inline.
            let (remote, operands) = (piece.remote, piece.operands);
            let work = Work { remote, operands, opaque: true, ..Work::new(piece.opcode, &local) };
            let context = Purpose::Piece { key: piece.key, offset: piece.offset }.context();
            let posted = cx.raw.poster(id).and_then(|mut poster| match piece.local.length {
                0 => poster.knock(anywhere, context),
                _ => poster.post(&work, context).map(drop),
            });
            match posted {
                Ok(()) => Ok(()),
                Err(Refusal::ReadsUnsupported) => Err(WorkError::ReadsUnsupported),
                Err(_) => Err(WorkError::NotPosted),
            }
        });
        self.reap(cx);
    }

    pub(super) fn reap(&mut self, cx: &mut Context) {
        while let Some(transfer) = cx.link.transfers.next_finished() {
            match transfer.source {
                Source::Offer(id) => self.receiver.on_read(id, &transfer, cx),
                Source::Grant(id) => self.borrowed.accessed(id, &transfer, cx),
            }
        }
    }
}
