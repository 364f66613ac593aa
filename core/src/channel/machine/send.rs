//! The sending side of messages: eager ones are copied at once, and the others are offered.

use super::context::Context;
use super::shared::{Operation, Role, Shared};
use super::state::{Channel, Phase};
use crate::Refusal;
use crate::channel::wire::{MESSAGE_COST, OFFER_COST, OPEN_LIMIT};
use crate::channel::{Key, Memory};

impl Channel {
    /// Whether a message can be accepted, room and budget aside.
    #[inline]
    pub(super) fn can_take_message(&self) -> bool {
        self.link.accepting && self.link.offers.len() < OPEN_LIMIT.into()
    }

    /// Why nothing can be accepted, now or later, if that is so.
    pub(super) fn check_alive(&self) -> Result<(), Refusal> {
        let link = &self.link;
        if link.farewell.heard && !link.farewell.asked {
            Err(Refusal::PeerClosed)
        } else if link.farewell.asked
            || self.over
            || link.phase == (Phase::Draining { retrying: false })
        {
            Err(Refusal::Ended)
        } else {
            Ok(())
        }
    }

    #[cold]
    pub(super) fn block(&mut self, cost: u32, shared: &mut Shared) -> Refusal {
        self.check_alive().err().unwrap_or_else(|| {
            // Asking again must cause no work, or a caller that retries on every wake-up would spin.
            if self.turn.refuse(cost) {
                self.touch(shared);
            }
            Refusal::WouldBlock
        })
    }

    #[inline]
    fn admit(&mut self, cost: u32, shared: &mut Shared) -> Result<(), Refusal> {
        // The message that `Writable` was said for goes even if the stream has since filled up.
        let room = !self.link.outgoing.is_full() || self.turn.is_due(cost);
        if !(room && self.can_take_message() && self.link.budget.afford(self.turn.needed(cost))) {
            return Err(self.block(cost, shared));
        }
        self.turn.admit(cost);
        self.link.budget.spend(cost);
        self.touch(shared);
        Ok(())
    }

    #[inline]
    pub(super) fn send(
        &mut self,
        tag: u64,
        length: u64,
        from: Option<Key>,
        shared: &mut Shared,
        memory: &mut impl Memory,
    ) -> Result<u64, Refusal> {
        let limit = self.link.eager_limit;
        if length > limit.into() {
            return Err(Refusal::NotEager { length, limit });
        }
        self.admit(length as u32 + MESSAGE_COST, shared)?;
        self.link.outgoing.message(tag, length as u32, from, memory, &mut shared.spares);
        self.accepted += 1;
        Ok(self.accepted - 1)
    }

    /// [`send`](Self::send), if nothing stands in the way. Otherwise it changes nothing.
    #[inline(always)]
    pub(super) fn send_plainly(
        &mut self,
        tag: u64,
        bytes: &[u8],
        shared: &mut Shared,
    ) -> Option<u64> {
        let link = &self.link;
        let length = u32::try_from(bytes.len()).ok().filter(|&it| it <= link.eager_limit)?;
        let cost = length + MESSAGE_COST;
        let room = !link.outgoing.is_full() && link.outgoing.is_small(bytes);
        if !(room && self.can_take_message()) || self.turn.needed(cost) > link.budget.available() {
            return None;
        }
        self.turn.admit(cost);
        self.link.budget.spend(cost);
        self.link.outgoing.small_message(tag, bytes, &mut shared.spares);
        self.touch(shared);
        self.accepted += 1;
        Some(self.accepted - 1)
    }

    pub(super) fn send_buffer(
        &mut self,
        tag: u64,
        key: Key,
        parts: &[u32],
        cx: &mut Context,
        memory: &mut impl Memory,
    ) -> Result<(), Refusal> {
        let (length, limit) = (parts.iter().copied().map(u64::from).sum(), self.link.peer_limit);
        if length > u64::from(limit) {
            return Err(Refusal::MessageTooLong { length, limit });
        }
        if length <= u64::from(self.link.eager_limit) {
            let number = self.send(tag, length, Some(key), cx.shared, memory)?;
            self.link.outgoing.open.urgent = true;
            self.link.tracked.push_back((number, key));
            cx.shared.set(key, Operation::Held(self.id, Role::Copied));
            return Ok(());
        }
        self.admit(OFFER_COST, cx.shared)?;
        self.offer(tag, key, parts, length as u32, cx);
        Ok(())
    }
}
