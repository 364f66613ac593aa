//! Admits messages, numbers those that are copied, and knows the fate of each.

use alloc::collections::VecDeque;
use core::time::Duration;

use super::context::Context;
use super::hub::{Hub, Operation, Role};
use super::link::Link;
use crate::Refusal;
use crate::channel::parts::Turn;
use crate::channel::wire::{Hello, MESSAGE_COST, Violation};
use crate::channel::{ChannelConfig, Event, Fate, Fates, Key, Memory};
use crate::time::WakeReason;

/// How long budget stays set aside for a sender that has been told of it.
const TURN: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Sender {
    /// How many eager messages have been accepted, over all attempts.
    accepted: u64,
    /// The number of this attempt's first.
    first: u64,
    /// Counts of this attempt's numbered frames.
    departed: u64,
    acknowledged: u64,
    /// Eager sends that have a buffer to return, by number.
    tracked: VecDeque<(u64, Key)>,
    eager_limit: u32,
    peer_limit: u32,
    turn: Turn,
}

impl Sender {
    pub fn renew(&mut self, config: &ChannelConfig) {
        let (accepted, turn, eager_limit) = (self.accepted, self.turn, config.eager_limit);
        *self = Self {
            accepted,
            first: accepted,
            eager_limit,
            peer_limit: u32::MAX,
            turn,
            ..Self::default()
        };
    }

    pub fn open(&mut self, hello: &Hello) {
        self.peer_limit = hello.message_limit;
        self.eager_limit =
            self.eager_limit.min(hello.message_limit).min(hello.message_budget - MESSAGE_COST);
        self.turn.renew();
    }

    #[cold]
    pub fn refuse(&mut self, cost: u32, link: &mut Link, hub: &mut Hub) -> Refusal {
        let shut = link.farewell.is_shut().then_some(Refusal::ShutDown);
        link.check_alive().err().or(shut).unwrap_or_else(|| {
            // Asking again must cause no work, or a caller that retries on every wake-up would spin.
            if self.turn.refuse(cost) {
                link.touch(hub);
            }
            Refusal::WouldBlock
        })
    }

    #[inline]
    pub fn admit(&mut self, cost: u32, link: &mut Link, hub: &mut Hub) -> Result<(), Refusal> {
        // The message that `Writable` was said for goes even if the stream has since filled up.
        let room = !link.outgoing.is_full() || self.turn.is_due(cost);
        if !(room && link.can_take_message() && link.budget.afford(self.turn.needed(cost))) {
            return Err(self.refuse(cost, link, hub));
        }
        self.turn.admit(cost);
        link.budget.spend(cost);
        link.touch(hub);
        Ok(())
    }

    /// Copies a message into packets, and gives its number.
    #[inline(always)]
    pub fn send(
        &mut self,
        tag: u64,
        length: u64,
        from: Option<Key>,
        link: &mut Link,
        hub: &mut Hub,
        memory: &mut (impl Memory + ?Sized),
    ) -> Result<u64, Refusal> {
        if length > self.eager_limit.into() {
            return Err(Refusal::NotEager { length, limit: self.eager_limit });
        }
        self.admit(length as u32 + MESSAGE_COST, link, hub)?;
        link.message(tag, length as u32, from, &mut hub.spares, memory);
        self.accepted += 1;
        Ok(self.accepted - 1)
    }

    /// Whether a message of `length` bytes is to be copied, and not offered.
    pub fn is_eager(&self, length: u64) -> Result<bool, Refusal> {
        if length > self.peer_limit.into() {
            return Err(Refusal::MessageTooLong { length, limit: self.peer_limit });
        }
        Ok(length <= self.eager_limit.into())
    }

    /// Has the buffer that the last message was copied from come back with its fate.
    pub fn track(&mut self, key: Key, cx: &mut Context) {
        cx.link.outgoing.open.urgent = true;
        self.tracked.push_back((self.accepted - 1, key));
        cx.hub.set(key, Operation::Held(cx.link.id, Role::Copied));
    }

    /// Gives such a buffer back without the peer's word.
    pub fn abandon(&mut self, key: Key, cx: &mut Context) {
        self.tracked.iter().position(|&(_, it)| it == key).map(|at| self.tracked.remove(at));
        cx.sent(key, Fate::Unknown, false);
    }

    pub fn depart(&mut self, numbered: u32) {
        self.departed += u64::from(numbered);
    }

    pub fn acknowledge(&mut self, count: u32, cx: &mut Context) -> Result<(), Violation> {
        let fresh = u64::from(count.wrapping_sub(self.acknowledged as u32));
        if fresh > self.departed - self.acknowledged {
            return Err(Violation::Acknowledgement);
        }
        self.acknowledged += fresh;
        while let Some(&(number, key)) = self.tracked.front()
            && number < self.first + self.acknowledged
        {
            self.tracked.pop_front();
            cx.sent(key, Fate::Delivered, false);
        }
        Ok(())
    }

    /// Whether the peer has acknowledged every message.
    pub const fn is_delivered(&self) -> bool {
        self.first + self.acknowledged >= self.accepted
    }

    /// Whether it has acknowledged the goodbye too, which alone has a number beyond theirs.
    pub const fn is_goodbye_delivered(&self) -> bool {
        self.first + self.acknowledged > self.accepted
    }

    /// Whether the program waits for budget.
    pub const fn is_waiting(&self) -> bool {
        self.turn.is_waiting()
    }

    /// Whether the budget allows a message that was refused. If not, the peer will be told.
    pub fn can_go(&self, link: &mut Link) -> bool {
        self.turn.can_go(&mut link.budget)
    }

    /// `Writable` is said for it.
    pub fn call(&mut self, cx: &mut Context) {
        if self.turn.call(&cx.link.budget) {
            cx.set_timer(WakeReason::SendersTurn, TURN);
        }
    }

    pub const fn end_turn(&mut self) {
        self.turn.lapse();
    }

    /// Nothing more can arrive, so every fate is known.
    pub fn account(&mut self, cx: &mut Context) {
        let (first, end) = (self.first, self.accepted);
        let [acknowledged, departed] =
            [self.acknowledged, self.departed].map(|n| end.min(first + n));
        let fates = Fates { first, acknowledged, departed, end };
        for (number, key) in self.tracked.drain(..) {
            cx.sent(key, fates.of(number).unwrap_or(Fate::Unknown), false);
        }
        if first < end {
            cx.emit(Event::Accounted { connection: cx.link.id, fates });
        }
        // An attempt that fails before its set-up is not renewed, and must not repeat this.
        self.first = end;
    }
}
