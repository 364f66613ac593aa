//! This side's large messages, which stay in their buffers until the peer fetches them.

use alloc::vec::Vec;

use super::context::Context;
use super::hub::{Operation, Role};
use super::link::Origin;
use crate::action::Access;
use crate::channel::parts::{Layout, Opening, Standing, Table};
use crate::channel::wire::{Frame, Hello, OFFER_COST, PAGE_LIMIT, Violation, pages_of};
use crate::channel::{Fate, Key};
use crate::{Cause, WorkError};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Offers {
    /// Each with its tag.
    open: Table<Opening<u64>>,
    /// The one that is pulled, and how far that has got.
    serving: Option<(u16, u32)>,
    chunk_queued: bool,
    /// The bytes that it keeps of abandoned offers.
    copies: u64,
    pages: usize,
}

impl Offers {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub const fn is_serving(&self) -> bool {
        self.serving.is_some()
    }

    pub const fn depart(&mut self, chunk: bool) {
        self.chunk_queued &= !chunk;
    }

    pub const fn pages(&self) -> usize {
        self.pages
    }

    pub fn offer(&mut self, tag: u64, key: Key, layout: Layout<'_>, cx: &mut Context) {
        let (length, count) = (layout.length() as u32, layout.parts().count());
        let mut offer = Opening::new(key, length, tag);
        // What cannot be exposed whole is offered without ranges, and the peer pulls it.
        let room = if cx.link.has(Hello::PAGES) { PAGE_LIMIT - self.pages } else { 0 };
        if cx.info().is_some_and(|info| info.reads.served > 0) && pages_of(count) <= room {
            (offer.pages, offer.readable) = (pages_of(count), layout.readable.to_vec());
            self.pages += offer.pages;
            if offer.readable.is_empty() && cx.raw.can_expose(cx.link.id, count).is_ok() {
                // A part that is refused leaves the offer without ranges.
                let _ = cx.expose(&mut offer, layout, Access::RemoteRead);
            }
        }
        let id = self.open.insert(offer) as u16;
        cx.link.outgoing.push_offer(id);
        cx.link.add_offer(length);
        cx.hub.offers += 1;
        cx.hub.set(key, Operation::Held(cx.link.id, Role::Offer(id)));
    }

    /// Frames the offers whose turn has come, and the next chunk of the one that is pulled.
    #[inline(never)]
    pub fn frame(&mut self, cx: &mut Context) {
        let link = &mut *cx.link;
        while let Some(id) = link.outgoing.next_offer()
            && link.outgoing.control.len() * Frame::LONG < link.outgoing.room
            && let Some(offer) = self.open.get_mut(id.into()).filter(|offer| offer.is_prepared())
        {
            offer.standing = Standing::Open;
            link.outgoing.remove_offer(id);
            offer.ranges().for_each(|memory| link.tell(Frame::Range { memory }));
            link.tell(Frame::Offer { id, tag: offer.terms, length: offer.length });
            // The peer has said goodbye meanwhile, and may never receive it.
            if link.farewell.is_the_peers() {
                offer.standing = Standing::Recalled;
                link.tell(Frame::Withdraw { id });
            }
        }
        // One chunk at a time takes its turn among the other data.
        if let Some((id, at)) = self.serving.filter(|_| !self.chunk_queued)
            && let Some(offer) = self.open.get(id.into())
        {
            let end =
                offer.length.min(at.saturating_add((link.outgoing.room - Frame::SHORT) as u32));
            let from = offer.copy.as_deref().map_or(Origin::Buffer(Some(offer.key)), Origin::Bytes);
            let (range, spares) = (at as usize..end as usize, &mut cx.hub.spares);
            link.start_body(spares);
            link.spread(|size| Frame::Chunk { size }, from, range, spares, cx.raw.memory);
            (link.outgoing.open.chunk, self.chunk_queued) = (true, true);
            self.serving = (end < offer.length).then_some((id, end));
        }
    }

    fn with_peer(&mut self, id: u16) -> Result<&mut Opening<u64>, Violation> {
        self.open.get_mut(id.into()).filter(|offer| offer.is_with_peer()).ok_or(Violation::Id(id))
    }

    pub fn on_pull(&mut self, id: u16, start: u32, cx: &mut Context) -> Result<(), Violation> {
        let offer = self.with_peer(id)?;
        let start = if cx.link.has(Hello::PAGES) { start } else { 0 };
        let rest = offer.length.checked_sub(start).ok_or(Violation::Length)?;
        if !offer.is_lent() && offer.copy.is_none() {
            cx.abort(Cause::Unresponsive);
            return Ok(());
        }
        cx.hub.copied.sent += u64::from(rest);
        self.serving.replace((id, start)).map_or(Ok(()), |_| Err(Violation::Order))
    }

    pub fn on_settle(&mut self, id: u16, taken: bool, cx: &mut Context) -> Result<(), Violation> {
        if self.serving.is_some_and(|(served, _)| served == id) {
            return Err(Violation::Order);
        }
        self.with_peer(id)?.standing =
            Standing::Over(if taken { Fate::Delivered } else { Fate::NeverSent });
        self.tend(id, cx, |_| ());
        Ok(())
    }

    /// Takes an offer back, or asks for it. Says whether its fate was still open.
    pub fn withdraw(&mut self, id: u16, cx: &mut Context) -> bool {
        let Some(offer) = self.open.get_mut(id.into()) else { return false };
        match offer.standing {
            Standing::Private => {
                offer.standing = Standing::Over(Fate::NeverSent);
                cx.link.outgoing.remove_offer(id);
                cx.link.budget.refund(OFFER_COST);
            }
            Standing::Open => {
                offer.standing = Standing::Recalled;
                cx.link.tell(Frame::Withdraw { id });
                cx.link.ask();
            }
            Standing::Recalled => {}
            Standing::Over(_) => return false,
        }
        self.tend(id, cx, |_| ());
        cx.touch();
        true
    }

    /// An offer that has not left keeps its place, or later messages would overtake it.
    pub fn withdraw_from_peer(&mut self, cx: &mut Context) {
        for id in self.open.indices().map(|id| id as u16) {
            if self.with_peer(id).is_ok() {
                self.withdraw(id, cx);
            }
        }
    }

    /// Makes `change` to an offer. If it is then over, revokes its keys and returns its buffer.
    pub fn tend(&mut self, id: u16, cx: &mut Context, change: impl FnOnce(&mut Opening<u64>)) {
        let Some(offer) = self.open.get_mut(id.into()) else { return };
        change(offer);
        while let Some(exposure) = offer.next_to_revoke() {
            cx.raw.revoke(exposure);
        }
        if let Some(fate) = offer.take_outcome() {
            cx.sent(offer.key, fate, offer.error == Some(WorkError::Leaked));
        }
        if offer.is_closed() {
            self.copies -= offer.copy.as_ref().map_or(0, |copy| copy.len() as u64);
            cx.link.remove_offer(offer.length);
            self.pages -= offer.pages;
            self.open.remove(id.into());
            cx.hub.offers -= 1;
        }
    }

    pub fn cut_off(&mut self, cx: &mut Context) {
        self.open.indices().for_each(|id| self.tend(id as u16, cx, Opening::cut_off));
    }

    pub fn out_of_reach(&mut self, leaked: bool, cx: &mut Context) {
        self.open.indices().for_each(|id| self.tend(id as u16, cx, |it| it.out_of_reach(leaked)));
    }

    /// Takes back the buffer of an offer that the peer has not settled.
    ///
    /// The peer may yet pull it, so a copy stays, as long as those fit the backlog limit.
    pub fn abandon(&mut self, id: u16, cx: &mut Context) {
        let Some(offer) = self.open.get_mut(id.into()).filter(|it| it.is_with_peer()) else {
            return;
        };
        // Only the end of the queue pair keeps the peer from reading what has no key of its own.
        if !offer.readable.is_empty() {
            return cx.abort(Cause::Unresponsive);
        }
        offer.abandon();
        if self.copies + u64::from(offer.length) <= cx.link.config.backlog_limit.into() {
            self.copies += u64::from(offer.length);
            let copy = offer.copy.insert(Vec::new());
            cx.raw.memory.gather(Some(offer.key), 0..offer.length as usize, copy);
        } else if self.serving.take_if(|(served, _)| *served == id).is_some() {
            cx.abort(Cause::Unresponsive);
        }
        self.tend(id, cx, |_| ());
    }
}
