//! Follows the connection's events, from `Setup` to `Released`.

use alloc::boxed::Box;

use super::context::Context;
use super::shared::{Operation, Role, Shared};
use super::state::{Channel, Link, Phase};
use super::stream::Stream;
use crate::action::Access;
use crate::channel::memory::Purpose;
use crate::channel::parts::{Direction, Kind, Outgoing, Transfers};
use crate::channel::wire::{Header, Hello, MESSAGE_COST};
use crate::channel::{self, Fate, Fates, Key, Memory};
use crate::work::{RemoteMemory, Segment};
use crate::{Cause, Event, ExposureId, State, WorkError};

impl Channel {
    /// Handles any event but the arrival of a packet.
    pub(super) fn observe(&mut self, event: Event, cx: &mut Context, memory: &mut impl Memory) {
        match event {
            Event::Completed { context, result, .. } => {
                self.completed(context, result.map(drop), cx, memory)
            }
            Event::Exposed { context, exposure, remote, local_key, .. } => {
                self.exposed(context, exposure, remote, local_key, cx);
            }
            Event::Revoked { context, result, .. } => self.revoked(context, result, cx, memory),
            Event::Setup { .. } => self.set_up(cx),
            Event::Ready { .. } => self.ready(cx),
            Event::Ended { cause, retrying, .. } => {
                self.ended(cause, retrying, cx);
                self.reap(cx, memory);
            }
            Event::Released { retry_at, .. } => {
                self.released = retry_at.is_none();
                if self.released {
                    self.conclude(cx);
                } else if self.over {
                    self.reopen(cx.shared);
                }
                cx.raw.emit(event);
            }
            // The channel keeps within its queues, and gives no raw operation a deadline.
            _ => {}
        }
        self.progress(cx, memory);
    }

    /// Hands over what has become ready, and closes the books of an attempt that has drained.
    #[inline]
    pub(super) fn progress(&mut self, cx: &mut Context, memory: &mut impl Memory) {
        if !self.deliveries.is_empty() {
            self.hand_over_ready(cx, memory);
        }
        if let Phase::Draining { retrying } = self.link.phase
            && self.link.receives == 0
            && self.link.transfers.is_quiet()
        {
            self.drained(cx, memory);
            if !retrying {
                self.conclude(cx);
            }
        }
    }

    /// Starts afresh for a new attempt.
    fn renew_link(&mut self, shared: &Shared) {
        self.forgive(shared);
        self.link = Link::new(&self.config, self.accepted, shared.places);
    }

    /// The user connects again on the same handle.
    pub(super) fn reopen(&mut self, shared: &Shared) {
        self.renew_link(shared);
        self.stream = Stream::new(self.config.stream_budget);
        (self.over, self.released) = (false, false);
    }

    fn set_up(&mut self, cx: &mut Context) {
        if self.over {
            self.reopen(cx.shared)
        } else {
            self.renew_link(cx.shared)
        }
        self.link.phase = Phase::Registering;
        // A stranger is rejected before anything is pinned for it.
        let request = cx.info(self.id).filter(|info| info.role == crate::Role::Acceptor);
        match request.map(|info| Hello::decode(&info.peer_data)) {
            Some(Err(violation)) => self.abort(Cause::Violation(violation), cx),
            _ => self.request_block(Kind::Base, cx),
        }
    }

    fn ended(&mut self, mut cause: Box<Cause>, mut retrying: bool, cx: &mut Context) {
        self.explain_end(&mut cause);
        if retrying && self.link.farewell.has_begun() {
            // If the next attempt has already been promised, it ends with events of its own.
            retrying = cx.raw.state(self.id) == State::Init;
            cx.raw.close(self.id);
        }
        self.link.accepting = false;
        // Only a channel that reconnects outlives an attempt that was ready. Any other ends here and
        // begins afresh, even if its user asked for the next attempt before hearing of this end.
        let goes_on = retrying && (self.reconnects || !self.link.was_ready);
        self.link.phase = Phase::Draining { retrying: goes_on };
        self.link.transfers.cut_off();
        cx.stop_timers(self.id);
        self.backlog.stop();
        self.lag.stop();
        cx.raw.emit(Event::Ended { connection: self.id, cause, retrying });
    }

    pub(super) fn request_block(&mut self, kind: Kind, cx: &mut Context) {
        let Some(length) = self.link.blocks.request(kind) else { return };
        let context = Purpose::Block(kind.block(self.id)).context();
        if let Err(refusal) = cx.raw.expose(self.id, context, length, Access::Local) {
            self.link.blocks.gone(kind, true);
            if kind == Kind::Base {
                self.abort(Cause::Refused(refusal), cx);
            }
        }
    }

    /// Lets the attempt connect, unless earlier ones have left more unread than the backlog holds.
    pub(super) fn proceed(&mut self, cx: &mut Context) {
        if self.link.phase == Phase::Held && self.backlog.bytes <= self.backlog_limit() {
            self.link.phase = Phase::Connecting;
            self.link.window.grant();
            cx.raw.proceed(self.id);
        }
    }

    fn ready(&mut self, cx: &mut Context) {
        let Some(info) = cx.info(self.id) else { return };
        let hello = match Hello::decode(&info.peer_data) {
            Ok(hello) => hello,
            Err(violation) => return self.abort(Cause::Violation(violation), cx),
        };
        let link = &mut self.link;
        link.piece_limit =
            info.attachment.map_or(0, |port| port.max_message).clamp(1, Transfers::PIECE);
        link.notices = hello.features & self.config.features & Hello::NOTICES != 0;
        // On iWARP a write completes as soon as the local TCP has it.
        link.pieces_answered = !info.is_iwarp();
        link.device_answers = !info.is_iwarp() || info.reads.issued > 0;
        // On iWARP the acceptor can send nothing until it has received.
        link.answer = info.role == crate::Role::Connector;
        link.window.open(hello.credits);
        link.budget.open(hello.message_budget);
        self.stream.open(hello.stream_budget, link.notices);
        link.peer_limit = hello.message_limit;
        link.eager_limit =
            link.eager_limit.min(hello.message_limit).min(hello.message_budget - MESSAGE_COST);
        let room = hello.packet.min(self.config.packet) as usize - Header::LENGTH;
        link.outgoing = Outgoing::new(room, usize::from(self.config.most) * 2);
        (link.phase, link.accepting, link.listening) = (Phase::Open, true, true);
        link.was_ready = true;
        self.turn.renew();
        self.watch_peer(cx);
        self.touch(cx.shared);
        cx.raw.emit(Event::Ready { connection: self.id });
    }

    pub(super) fn abort(&mut self, cause: Cause, cx: &mut Context) {
        self.link.cut();
        cx.raw.end(self.id, cause);
    }

    fn completed(
        &mut self,
        context: u64,
        result: Result<(), WorkError>,
        cx: &mut Context,
        memory: &mut impl Memory,
    ) {
        match Purpose::of(context) {
            Some(Purpose::Outbound(slot)) => {
                self.link.blocks.give(Direction::Outbound, slot);
                self.touch(cx.shared);
            }
            Some(Purpose::Inbound(_)) => self.link.receives = self.link.receives.saturating_sub(1),
            Some(Purpose::Piece { key, .. }) => {
                if result.is_ok() && self.link.pieces_answered {
                    self.heard(cx);
                }
                self.link.transfers.complete(key, result);
                self.issue(cx, memory);
            }
            Some(Purpose::Knock) => self.knocked(result.is_ok(), cx),
            _ => {}
        }
    }

    fn exposed(
        &mut self,
        context: u64,
        exposure: ExposureId,
        remote: RemoteMemory,
        key: u32,
        cx: &mut Context,
    ) {
        match Purpose::of(context) {
            Some(Purpose::Block(block)) => {
                let whole = Segment { address: remote.address(), length: remote.len() as u32, key };
                self.link.blocks.registered(Kind::of(block), exposure, whole);
                if self.link.phase == Phase::Registering {
                    self.link.phase = Phase::Held;
                    self.post_receives(cx);
                    self.proceed(cx);
                }
            }
            Some(Purpose::Loan { key, offset }) => match cx.shared.operation(key) {
                Operation::Held(_, Role::Offer(id)) => {
                    if let Some(offer) = self.link.offers.get_mut(id.into()) {
                        offer.exposed(offset, exposure, remote);
                    }
                    self.tend_offer(id, cx);
                }
                Operation::Held(_, Role::Grant(id)) => {
                    self.announce_grant(id, exposure, remote, cx)
                }
                _ => {}
            },
            _ => {}
        }
        self.touch(cx.shared);
    }

    fn revoked(
        &mut self,
        context: u64,
        result: Result<(), WorkError>,
        cx: &mut Context,
        memory: &mut impl Memory,
    ) {
        match Purpose::of(context) {
            Some(Purpose::Block(block)) => {
                memory.free(block, result == Err(WorkError::Leaked));
                self.link.blocks.gone(Kind::of(block), result.is_err());
                if let (Kind::Base, Err(WorkError::Registration(failure))) =
                    (Kind::of(block), result)
                {
                    self.abort(Cause::Call(failure), cx);
                }
            }
            Some(Purpose::Loan { key, offset }) => self.part_revoked(key, offset, result, cx),
            _ => {}
        }
        self.touch(cx.shared);
    }

    fn part_revoked(
        &mut self,
        key: Key,
        offset: u32,
        result: Result<(), WorkError>,
        cx: &mut Context,
    ) {
        match cx.shared.operation(key) {
            Operation::Held(_, Role::Offer(id)) => {
                if let Some(offer) = self.link.offers.get_mut(id.into()) {
                    offer.revoked(offset, result);
                }
                self.tend_offer(id, cx);
            }
            Operation::Held(_, Role::Grant(id)) => {
                if let Some(grant) = self.link.grants.get_mut(id.into()) {
                    grant.revoked(offset, result);
                    if grant.is_lent() {
                        grant.cut_off();
                    }
                }
                self.tend_grant(id, cx);
            }
            _ => {}
        }
    }

    /// Nothing more can arrive, so every fate is known.
    #[cold]
    fn drained(&mut self, cx: &mut Context, memory: &mut impl Memory) {
        self.lose_offered(cx, memory);
        let link = &mut self.link;
        (link.phase, link.listening) = (Phase::Down, false);
        (link.assembly, link.outgoing) = (None, Outgoing::default());
        let (first, end) = (link.first_number, self.accepted);
        let [acknowledged, departed] =
            [link.acknowledged, link.departed].map(|n| end.min(first + n));
        let fates = Fates { first, acknowledged, departed, end };
        for (number, key) in link.tracked.drain(..) {
            cx.sent(self.id, key, fates.of(number).unwrap_or(Fate::Unknown), false);
        }
        if first < end {
            cx.emit(channel::Event::Accounted { connection: self.id, fates });
        }
        // An attempt that fails before its set-up has no link of its own, and must not repeat this.
        link.first_number = end;
        for id in self.link.offers.indices() {
            self.link.offers.get_mut(id).into_iter().for_each(|offer| offer.cut_off());
            self.tend_offer(id as u16, cx);
        }
        for id in self.link.grants.indices() {
            self.link.grants.get_mut(id).into_iter().for_each(|grant| grant.cut_off());
            self.tend_grant(id as u16, cx);
        }
    }

    /// No attempt will follow.
    pub(super) fn conclude(&mut self, cx: &mut Context) {
        if !core::mem::replace(&mut self.over, true) {
            self.fail_receives(cx);
            self.announce_stream(cx);
        }
    }
}
