//! Follows the connection's events, from `Setup` to `Released`.

use alloc::boxed::Box;

use super::Channel;
use super::flush::request_block;
use crate::channel::machine::context::Context;
use crate::channel::machine::hub::{Operation, Role};
use crate::channel::machine::link::Phase;
use crate::channel::machine::stream::Stream;
use crate::channel::memory::Purpose;
use crate::channel::parts::{Cargo, Direction, Kind};
use crate::channel::wire::Hello;
use crate::work::{RemoteMemory, Segment};
use crate::{Cause, Event, ExposureId, State, WorkError};

impl Channel {
    /// Handles any event but a completion.
    #[inline(never)]
    pub fn observe(&mut self, event: Event, cx: &mut Context) {
        match event {
            Event::Exposed { context, exposure, remote, local_key, .. } => {
                self.exposed(context, exposure, remote, local_key, cx)
            }
            Event::Revoked { context, result, .. } => self.revoked(context, result, cx),
            Event::Setup { .. } => self.set_up(cx),
            Event::Ready { .. } => self.ready(cx),
            Event::Ended { cause, retrying, .. } => {
                self.ended(cause, retrying, cx);
                self.reap(cx);
            }
            Event::Released { retry_at, ref leaked, .. } => {
                self.offers.out_of_reach(!leaked.is_empty(), cx);
                self.grants.out_of_reach(!leaked.is_empty(), cx);
                self.released = retry_at.is_none();
                if self.released {
                    self.conclude(cx);
                } else if cx.link.is_over() {
                    self.renew(cx);
                }
                cx.raw.emit(event);
            }
            // The channel keeps within its queues, and gives no raw operation a deadline.
            _ => {}
        }
        self.progress(cx);
    }

    /// Handles the end of any operation but the arrival of a packet.
    #[inline(always)]
    pub fn completed(&mut self, context: u64, result: Result<(), WorkError>, cx: &mut Context) {
        match Purpose::of(context) {
            Some(Purpose::Outbound(slot)) => {
                cx.link.blocks.give(Direction::Outbound, slot);
                cx.touch();
            }
            Some(Purpose::Inbound(_)) => self.receives = self.receives.saturating_sub(1),
            Some(Purpose::Piece { key, offset }) => {
                if result.is_ok() {
                    self.liveness.on_piece(cx);
                }
                cx.link.transfers.complete(key, offset, result);
                self.issue(cx);
            }
            Some(Purpose::Knock) => self.knocked(result.is_ok(), cx),
            _ => {}
        }
        self.progress(cx);
    }

    fn knocked(&mut self, answered: bool, cx: &mut Context) {
        if self.liveness.knocked(answered, cx)
            && self.stream.awaits_knock()
            && self.liveness.unproven(cx.link) < Cargo::Stream
        {
            self.stream.delivered(cx);
        }
    }

    /// Hands over what has become ready, and closes the books of an attempt that has drained.
    pub(super) fn progress(&mut self, cx: &mut Context) {
        self.receiver.hand_over_ready(cx);
        if let Phase::Draining { retrying } = cx.link.phase()
            && self.receives == 0
            && cx.link.transfers.is_quiet()
        {
            self.drained(retrying, cx);
        }
    }

    /// Starts afresh for a new attempt, and after the last as a new channel.
    fn renew(&mut self, cx: &mut Context) {
        if cx.link.is_over() {
            (self.stream, self.released) =
                (Stream::new(cx.link.config.stream_budget, self.reconnects), false);
        }
        self.receiver.renew(cx);
        self.sender.renew(&cx.link.config);
        (self.offers, self.grants, self.borrowed, self.liveness) = Default::default();
        (self.receives, self.listening, self.reviewing) = (0, false, false);
        cx.link.renew();
    }

    /// The user connects again on the same handle.
    pub fn restart(&mut self, cx: &mut Context) {
        if self.released {
            self.renew(cx);
        }
    }

    /// The user has let go of the handle.
    pub fn remove(&mut self, cx: &mut Context) {
        (self.removed, self.listening) = (true, false);
        cx.link.cut();
        self.receiver.discard_unread(cx);
        cx.hub.dormant.remove(&cx.link.id);
    }

    fn set_up(&mut self, cx: &mut Context) {
        self.renew(cx);
        cx.link.enter(Phase::Registering);
        // A stranger is rejected before anything is pinned for it.
        let request = cx.info().filter(|info| info.role == crate::Role::Acceptor);
        match request.map(|info| Hello::decode(&info.peer_data)) {
            Some(Err(violation)) => cx.abort(Cause::Violation(violation)),
            _ => request_block(Kind::Base, cx),
        }
    }

    fn ready(&mut self, cx: &mut Context) {
        let id = cx.link.id;
        let Some(info) = cx.raw.engine().connection(id).map(|it| it.info()) else { return };
        let hello = match Hello::decode(&info.peer_data) {
            Ok(hello) => hello,
            Err(violation) => return cx.abort(Cause::Violation(violation)),
        };
        cx.link.open(&hello, info);
        self.liveness.learn(info);
        self.sender.open(&hello);
        self.stream.open(hello.stream_budget, cx.link.has(Hello::NOTICES));
        self.listening = true;
        self.liveness.watch(cx);
        cx.touch();
        cx.raw.emit(Event::Ready { connection: id });
    }

    fn ended(&mut self, mut cause: Box<Cause>, mut retrying: bool, cx: &mut Context) {
        let connection = cx.link.id;
        cx.link.farewell.explain(&mut cause, self.is_even(cx), cx.backlog_full());
        if retrying && cx.link.farewell.is_leaving() {
            // If the next attempt has already been promised, it ends with events of its own.
            retrying = cx.raw.state(connection) == State::Init;
            cx.raw.close(connection);
        }
        // Only a channel that reconnects outlives an attempt that was ready. Any other ends here and
        // begins afresh, even if its user asked for the next attempt before hearing of this end.
        let goes_on = retrying && (self.reconnects || !cx.link.was_ready());
        cx.link.enter(Phase::Draining { retrying: goes_on });
        cx.link.transfers.cut_off();
        cx.stop_timers();
        self.receiver.stop();
        cx.raw.emit(Event::Ended { connection, cause, retrying });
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
                cx.link.blocks.registered(Kind::of(block), exposure, whole);
                if cx.link.phase() == Phase::Registering {
                    cx.link.enter(Phase::Held);
                    self.post_receives(cx);
                    self.proceed(cx);
                } else if cx.link.is_open() {
                    cx.link.lengthen();
                }
            }
            Some(Purpose::Opening { key, offset }) => match cx.hub.operation(key) {
                Operation::Held(_, Role::Offer(id)) => {
                    self.offers.tend(id, cx, |offer| offer.exposed(offset, exposure, remote))
                }
                Operation::Held(_, Role::Grant(id)) => {
                    self.grants.exposed(id, offset, exposure, remote, cx)
                }
                _ => {}
            },
            _ => {}
        }
        cx.touch();
    }

    fn revoked(&mut self, context: u64, result: Result<(), WorkError>, cx: &mut Context) {
        match Purpose::of(context) {
            Some(Purpose::Block(block)) => {
                cx.raw.memory.free(block, result == Err(WorkError::Leaked));
                cx.link.blocks.gone(Kind::of(block), result.is_err());
                if let (Kind::Base, Err(WorkError::Registration(failure))) =
                    (Kind::of(block), result)
                {
                    cx.abort(Cause::Call(failure));
                }
            }
            Some(Purpose::Opening { key, offset }) => match cx.hub.operation(key) {
                Operation::Held(_, Role::Offer(id)) => {
                    self.offers.tend(id, cx, |offer| offer.revoked(offset, result))
                }
                Operation::Held(_, Role::Grant(id)) => self.grants.revoked(id, offset, result, cx),
                _ => {}
            },
            _ => {}
        }
        cx.touch();
    }

    /// Nothing more can arrive, so every fate is known.
    #[cold]
    fn drained(&mut self, retrying: bool, cx: &mut Context) {
        self.receiver.lose_offered(cx);
        cx.link.enter(Phase::Down);
        self.listening = false;
        self.sender.account(cx);
        self.offers.cut_off(cx);
        self.grants.cut_off(cx);
        if !retrying {
            self.conclude(cx);
        }
    }

    /// No attempt will follow.
    fn conclude(&mut self, cx: &mut Context) {
        if cx.link.conclude() {
            self.receiver.fail_receives(cx);
            self.stream.announce(cx);
        }
    }
}
