//! The sending side of messages: eager ones are copied at once, and the others are offered.

use super::context::Context;
use super::shared::{Operation, Role, Shared};
use super::state::{Channel, Phase};
use crate::action::Access;
use crate::channel::memory::Purpose;
use crate::channel::parts::{Loan, Stage};
use crate::channel::wire::{Frame, MESSAGE_COST, OFFER_COST, OPEN_LIMIT, RANGE_LIMIT, Violation};
use crate::channel::{Fate, Key, Memory};
use crate::{Refusal, WorkError};

impl Channel {
    /// Whether more can be accepted, budget aside.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        let link = &self.link;
        link.accepting && !link.outgoing.is_full() && link.offers.len() < OPEN_LIMIT.into()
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
            if self.blocked.is_none_or(|least| cost < least) {
                self.blocked = Some(cost);
                self.touch(shared);
            }
            Refusal::WouldBlock
        })
    }

    #[inline]
    fn admit(&mut self, cost: u32, shared: &mut Shared) -> Result<(), Refusal> {
        if !(self.has_room() && self.link.budget.afford(cost)) {
            return Err(self.block(cost, shared));
        }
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
        if !self.has_room() || cost > link.budget.available() || !link.outgoing.is_small(bytes) {
            return None;
        }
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
            cx.shared.set(key, Operation::Held(self.id, Role::Committed));
            return Ok(());
        }
        self.admit(OFFER_COST, cx.shared)?;
        let mut offer = Loan::new(key, length as u32, tag);
        // What cannot be exposed whole is offered without ranges, and the peer pulls it.
        let parts = parts.iter().copied().filter(|&length| length > 0);
        let serves_reads = cx.info(self.id).is_some_and(|info| info.reads.served > 0);
        if serves_reads && parts.clone().count() <= RANGE_LIMIT {
            let mut offset = 0;
            for length in parts {
                let context = Purpose::Loan { key, offset }.context();
                if cx.raw.expose(self.id, context, length, Access::RemoteRead).is_ok() {
                    offer.exposing(offset);
                }
                offset += length;
            }
        }
        let id = self.link.offers.insert(offer) as u16;
        self.link.outgoing.push_offer(id);
        cx.shared.set(key, Operation::Held(self.id, Role::Offer(id)));
        Ok(())
    }

    /// Frames the offers whose turn has come, and the next chunk of the one that is pulled.
    pub(super) fn frame_offers(&mut self, shared: &mut Shared, memory: &mut impl Memory) {
        let link = &mut self.link;
        while let Some(id) = link.outgoing.next_offer()
            && link.outgoing.control.len() * Frame::LONG < link.outgoing.room()
            && let Some(offer) = link.offers.get_mut(id.into()).filter(|offer| offer.is_prepared())
        {
            offer.stage = Stage::Open;
            link.outgoing.remove_offer(id);
            link.outgoing.control.extend(offer.ranges().map(|memory| Frame::Range { memory }));
            link.outgoing.control.push_back(Frame::Offer {
                id,
                tag: offer.terms,
                length: offer.length,
            });
            // The peer has said goodbye meanwhile, and may never receive it.
            if link.farewell.heard && !link.farewell.asked {
                offer.stage = Stage::Recalled;
                link.outgoing.control.push_back(Frame::Withdraw { id });
            }
        }
        // One chunk at a time takes its turn among the other data.
        if let Some((id, at)) = link.serving.filter(|_| !link.chunk_queued)
            && let Some(offer) = link.offers.get(id.into())
        {
            let end =
                offer.length.min(at.saturating_add((link.outgoing.room() - Frame::SHORT) as u32));
            let (range, spares) = (at as usize..end as usize, &mut shared.spares);
            link.outgoing.start(spares);
            link.outgoing.spread(
                |size| Frame::Chunk { size },
                Some(offer.key),
                range,
                memory,
                spares,
            );
            (link.outgoing.open.chunk, link.chunk_queued) = (true, true);
            link.serving = (end < offer.length).then_some((id, end));
        }
    }

    fn open_offer(&mut self, id: u16) -> Result<&mut Loan<u64>, Violation> {
        self.link
            .offers
            .get_mut(id.into())
            .filter(|offer| offer.is_with_peer())
            .ok_or(Violation::Id(id))
    }

    pub(super) fn on_pull(&mut self, id: u16) -> Result<(), Violation> {
        self.open_offer(id)?;
        self.link.serving.replace((id, 0)).map_or(Ok(()), |_| Err(Violation::Order))
    }

    pub(super) fn on_settle(
        &mut self,
        id: u16,
        taken: bool,
        cx: &mut Context,
    ) -> Result<(), Violation> {
        if self.link.serving.is_some_and(|(served, _)| served == id) {
            return Err(Violation::Order);
        }
        self.open_offer(id)?.stage =
            Stage::Over(if taken { Fate::Delivered } else { Fate::NeverSent });
        self.tend_offer(id, cx);
        Ok(())
    }

    /// Takes an offer back, or asks for it. Says whether its fate was still open.
    pub(super) fn withdraw(&mut self, id: u16, cx: &mut Context) -> bool {
        let link = &mut self.link;
        let Some(offer) = link.offers.get_mut(id.into()) else { return false };
        match offer.stage {
            Stage::Private => {
                offer.stage = Stage::Over(Fate::NeverSent);
                link.outgoing.remove_offer(id);
                link.budget.refund(OFFER_COST);
            }
            Stage::Open => {
                offer.stage = Stage::Recalled;
                link.outgoing.control.push_back(Frame::Withdraw { id });
            }
            Stage::Recalled => {}
            Stage::Over(_) => return false,
        }
        self.tend_offer(id, cx);
        self.touch(cx.shared);
        true
    }

    /// Revokes the keys of an offer that is over, and then returns its buffer.
    pub(super) fn tend_offer(&mut self, id: u16, cx: &mut Context) {
        let Some(offer) = self.link.offers.get_mut(id.into()) else { return };
        while let Some(exposure) = offer.next_to_revoke() {
            cx.raw.revoke(exposure);
        }
        if let Some(fate) = offer.outcome() {
            cx.sent(self.id, offer.key, fate, offer.error == Some(WorkError::Leaked));
            self.link.offers.remove(id.into());
        }
    }
}
