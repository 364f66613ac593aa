//! The peer's offers, from their arrival until they are settled.

use alloc::vec::Vec;

use super::{Fetch, Offered, Progress, Receiver, Sink};
use crate::channel::machine::context::Context;
use crate::channel::machine::hub::{Content, Interest, Message};
use crate::channel::wire::{Frame, Hello, OFFER_COST, OPEN_LIMIT, PAGE_LIMIT, Violation, pages_of};
use crate::work::RemoteMemory;

impl Receiver {
    pub fn on_range(&mut self, range: RemoteMemory, cx: &Context) -> Result<(), Violation> {
        let room = if cx.link.has(Hello::PAGES) { PAGE_LIMIT - self.pages } else { 0 };
        if self.assembly.is_some()
            || cx.link.farewell.is_peer_done()
            || pages_of(self.ranges.len() + 1) > room
        {
            return Err(Violation::Order);
        }
        self.ranges.push(range);
        Ok(())
    }

    pub fn on_offer(
        &mut self,
        id: u16,
        tag: u64,
        length: u32,
        cx: &mut Context,
    ) -> Result<(), Violation> {
        let ranges = core::mem::take(&mut self.ranges);
        self.between_messages(cx)?;
        if id >= OPEN_LIMIT || self.offered.get(id.into()).is_some() {
            return Err(Violation::Id(id));
        }
        let covered = ranges.iter().fold(0u64, |sum, range| sum.saturating_add(range.len()));
        if length > cx.link.config.message_limit || !(ranges.is_empty() || covered == length.into())
        {
            return Err(Violation::Length);
        }
        cx.link.budget.charge(OFFER_COST)?;
        let message = self.keep(tag, length, OFFER_COST, Content::Offer(id), cx);
        self.pages += pages_of(ranges.len());
        self.offered.put(id.into(), Offered { message, length, ranges, ..Offered::default() });
        self.route(message, cx);
        Ok(())
    }

    pub(super) fn decide(&mut self, id: u16, taken: bool, cx: &mut Context) {
        if let Some(offered) = self.offered.get_mut(id.into()) {
            (offered.verdict, offered.delivery, offered.kept) = (Some(taken), None, Vec::new());
            if let Fetch::Pull(sink) = &mut offered.fetch {
                *sink = Sink::Nowhere;
            }
        }
        self.settle(id, cx);
    }

    pub(super) fn settle(&mut self, id: u16, cx: &mut Context) {
        if let Some(&Offered { fetch: Fetch::Idle, verdict: Some(taken), .. }) =
            self.offered.get(id.into())
        {
            self.pages -= self.offered.take(id.into()).map_or(0, |it| pages_of(it.ranges.len()));
            if cx.link.is_open() {
                cx.link.tell(Frame::Settle { id, taken });
            }
        }
    }

    /// All of an offer's message is in the channel's own memory, so the sender can let go of it.
    pub fn adopt(&mut self, id: u16, cx: &mut Context) {
        let Some(offered) = self.offered.get_mut(id.into()) else { return };
        let Some(message) = cx.hub.messages.get_mut(offered.message) else { return };
        message.content = Content::Bytes(core::mem::take(&mut offered.kept));
        self.fetched(id, Progress::Ready);
        self.decide(id, true, cx);
        cx.touch();
    }

    pub fn on_withdraw(&mut self, id: u16, cx: &mut Context) {
        let open = self.offered.get_mut(id.into()).filter(|offered| offered.verdict.is_none());
        let Some(offered) = open else { return };
        offered.withdrawn = true;
        let message = offered.message;
        self.prefer_pull(id, cx);
        if is_promised(cx.hub.messages.get(message)) {
            self.absorb(id, cx);
        } else if cx.hub.unexpected.remove(message) {
            self.give_back_if_withdrawn(message, cx);
        }
    }

    pub fn give_back_if_withdrawn(&mut self, message: u32, cx: &mut Context) -> bool {
        let found = cx.hub.messages.get(message);
        let Some(&Message { content: Content::Offer(id), .. }) = found else { return false };
        if !self.offered.get(id.into()).is_some_and(|offered| offered.withdrawn) {
            return false;
        }
        if is_promised(found) {
            self.absorb(id, cx);
            return false;
        }
        self.consume(message, cx);
        self.decide(id, false, cx);
        true
    }

    /// The attempt has drained, so what is still with the sender is out of reach.
    pub fn lose_offered(&mut self, cx: &mut Context) {
        cx.hub.locating.retain(|&(connection, _)| connection != cx.link.id);
        self.pulls.clear();
        self.assembly = None;
        let fetching = self.deliveries.iter().filter(|(_, it)| it.progress == Progress::Fetching);
        for handle in fetching.map(|(handle, _)| handle).collect::<Vec<_>>() {
            self.deliveries.advance(handle, Progress::Failed { leaked: false });
        }
        self.hand_over_ready(cx);
        for id in self.offered.indices() {
            if let Some(Offered { message, verdict: None, .. }) = self.offered.take(id)
                && let Some(message) = cx.hub.messages.get_mut(message)
            {
                message.content = Content::Lost;
                self.backlog.bytes -= core::mem::take(&mut message.held);
            }
        }
        self.catch_up(cx);
    }
}

fn is_promised(message: Option<&Message>) -> bool {
    message.is_some_and(|message| message.interest == Interest::Promised)
}
