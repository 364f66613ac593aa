//! This side's large messages, which stay in their buffers until the peer fetches them.

use alloc::vec::Vec;

use super::context::Context;
use super::shared::{Operation, Role, Shared};
use super::state::Channel;
use crate::action::Access;
use crate::channel::memory::Purpose;
use crate::channel::parts::{Loan, Stage};
use crate::channel::wire::{Frame, OFFER_COST, RANGE_LIMIT, Violation};
use crate::channel::{Fate, Key, Memory};
use crate::{Cause, WorkError};

impl Channel {
    pub(super) fn offer(
        &mut self,
        tag: u64,
        key: Key,
        parts: &[u32],
        length: u32,
        cx: &mut Context,
    ) {
        let mut offer = Loan::new(key, length, tag);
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
        cx.shared.offers += 1;
        cx.shared.set(key, Operation::Held(self.id, Role::Offer(id)));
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
            let gather = |range, into: &mut Vec<u8>| match &offer.copy {
                Some(copy) => into.extend_from_slice(&copy[range]),
                None => memory.gather(Some(offer.key), range, into),
            };
            link.outgoing.spread(|size| Frame::Chunk { size }, range, gather, spares);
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

    pub(super) fn on_pull(&mut self, id: u16, cx: &mut Context) -> Result<(), Violation> {
        let offer = self.open_offer(id)?;
        if !offer.is_lent() && offer.copy.is_none() {
            self.abort(Cause::Unresponsive, cx);
            return Ok(());
        }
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
                link.upkeep.asking = true;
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
        if let Some(fate) = offer.take_outcome() {
            cx.sent(self.id, offer.key, fate, offer.error == Some(WorkError::Leaked));
        }
        if offer.is_closed() {
            self.link.copies -= offer.copy.as_ref().map_or(0, |copy| copy.len() as u64);
            self.link.offers.remove(id.into());
            cx.shared.offers -= 1;
        }
    }

    /// Takes back the buffer of an offer that the peer has not settled.
    ///
    /// The peer may yet pull it, so a copy stays, as long as those fit the backlog limit.
    pub(super) fn abandon_offer(&mut self, id: u16, cx: &mut Context, memory: &mut impl Memory) {
        let (limit, link) = (self.backlog_limit(), &mut self.link);
        let Some(offer) = link.offers.get_mut(id.into()).filter(|it| it.is_with_peer()) else {
            return;
        };
        offer.abandon();
        if link.copies + u64::from(offer.length) <= limit {
            link.copies += u64::from(offer.length);
            memory.gather(Some(offer.key), 0..offer.length as usize, offer.copy.insert(Vec::new()));
        } else if link.serving.take_if(|(served, _)| *served == id).is_some() {
            self.abort(Cause::Unresponsive, cx);
        }
        self.tend_offer(id, cx);
    }
}
