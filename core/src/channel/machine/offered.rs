//! The peer's offers, from their arrival until they are settled.

use alloc::vec::Vec;

use smallvec::SmallVec;

use super::context::Context;
use super::delivery::Progress;
use super::fetch::{Fetch, Sink};
use super::shared::{Content, Interest, Message};
use super::state::{Channel, Phase};
use crate::channel::Memory;
use crate::channel::wire::{Frame, OFFER_COST, OPEN_LIMIT, RANGE_LIMIT, Violation};
use crate::work::RemoteMemory;

/// An open offer of the peer's.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Offered {
    pub message: u32,
    pub length: u32,
    pub ranges: SmallVec<[RemoteMemory; 1]>,
    /// The start of its message, as far as that is in the channel's own memory.
    pub kept: Vec<u8>,
    pub fetch: Fetch,
    /// The delivery that waits for it.
    pub delivery: Option<u32>,
    pub withdrawn: bool,
    /// Whether it was taken, once that is known. It is settled when its fetch has ended too.
    pub verdict: Option<bool>,
}

impl Offered {
    /// Whether it is open and nothing is being done about it.
    pub fn is_idle(&self) -> bool {
        self.fetch == Fetch::Idle && self.delivery.is_none() && self.verdict.is_none()
    }
}

impl Channel {
    pub(super) fn on_range(&mut self, range: RemoteMemory) -> Result<(), Violation> {
        let link = &mut self.link;
        if link.assembly.is_some() || link.farewell.heard || link.ranges.len() == RANGE_LIMIT {
            return Err(Violation::Order);
        }
        link.ranges.push(range);
        Ok(())
    }

    pub(super) fn on_offer(
        &mut self,
        id: u16,
        tag: u64,
        length: u32,
        cx: &mut Context,
        memory: &mut impl Memory,
    ) -> Result<(), Violation> {
        let ranges = core::mem::take(&mut self.link.ranges);
        self.between_messages()?;
        if id >= OPEN_LIMIT || self.link.offered.get(id.into()).is_some() {
            return Err(Violation::Id(id));
        }
        let covered = ranges.iter().fold(0u64, |sum, range| sum.saturating_add(range.len()));
        if length > self.config.message_limit || !(ranges.is_empty() || covered == length.into()) {
            return Err(Violation::Length);
        }
        self.link.budget.charge(OFFER_COST)?;
        let message = self.keep(tag, length, OFFER_COST, Content::Offer(id), cx.shared);
        let offered = Offered {
            message,
            length,
            ranges,
            kept: Vec::new(),
            fetch: Fetch::Idle,
            delivery: None,
            withdrawn: false,
            verdict: None,
        };
        self.link.offered.put(id.into(), offered);
        self.route(message, cx, memory);
        Ok(())
    }

    pub(super) fn decide(&mut self, id: u16, taken: bool) {
        if let Some(offered) = self.link.offered.get_mut(id.into()) {
            (offered.verdict, offered.delivery, offered.kept) = (Some(taken), None, Vec::new());
            if let Fetch::Pull(sink) = &mut offered.fetch {
                *sink = Sink::Nowhere;
            }
        }
        self.settle(id);
    }

    pub(super) fn settle(&mut self, id: u16) {
        let link = &mut self.link;
        if let Some(&Offered { fetch: Fetch::Idle, verdict: Some(taken), .. }) =
            link.offered.get(id.into())
        {
            link.offered.take(id.into());
            if link.phase == Phase::Open {
                link.outgoing.control.push_back(Frame::Settle { id, taken });
            }
        }
    }

    /// All of an offer's message is in the channel's own memory, so the sender can let go of it.
    pub(super) fn adopt(&mut self, id: u16, cx: &mut Context) {
        let Some(offered) = self.link.offered.get_mut(id.into()) else { return };
        let Some(message) = cx.shared.messages.get_mut(offered.message) else { return };
        message.content = Content::Bytes(core::mem::take(&mut offered.kept));
        self.fetched(id, Progress::Ready);
        self.decide(id, true);
        self.touch(cx.shared);
    }

    pub(super) fn on_withdraw(&mut self, id: u16, cx: &mut Context) {
        let open = self.link.offered.get_mut(id.into()).filter(|offered| offered.verdict.is_none());
        let Some(offered) = open else { return };
        offered.withdrawn = true;
        let message = offered.message;
        self.prefer_pull(id, cx);
        if is_promised(cx.shared.messages.get(message)) {
            self.absorb(id, cx);
        } else if cx.shared.unexpected.remove(message) {
            self.give_back_if_withdrawn(message, cx);
        }
    }

    pub(super) fn give_back_if_withdrawn(&mut self, message: u32, cx: &mut Context) -> bool {
        let found = cx.shared.messages.get(message);
        let Some(&Message { content: Content::Offer(id), .. }) = found else { return false };
        if !self.link.offered.get(id.into()).is_some_and(|offered| offered.withdrawn) {
            return false;
        }
        if is_promised(found) {
            self.absorb(id, cx);
            return false;
        }
        self.consume(message, cx.shared);
        self.decide(id, false);
        true
    }

    /// The attempt has drained, so what is still with the sender is out of reach.
    pub(super) fn lose_offered(&mut self, cx: &mut Context, memory: &mut impl Memory) {
        cx.shared.locating.retain(|&(connection, _)| connection != self.id);
        self.link.pulls.clear();
        let waiting: Vec<_> = self.deliveries.iter().map(|(handle, _)| handle).collect();
        for handle in waiting {
            let delivery = self.deliveries.get_mut(handle);
            if let Some(delivery) = delivery.filter(|it| it.progress == Progress::Fetching) {
                delivery.progress = Progress::Failed { leaked: false };
            }
        }
        self.hand_over_ready(cx, memory);
        for id in self.link.offered.indices() {
            if let Some(Offered { message, verdict: None, .. }) = self.link.offered.take(id)
                && let Some(message) = cx.shared.messages.get_mut(message)
            {
                message.content = Content::Lost;
                self.backlog.bytes -= core::mem::take(&mut message.held);
            }
        }
        self.catch_up(cx, memory);
    }
}

fn is_promised(message: Option<&Message>) -> bool {
    message.is_some_and(|message| message.interest == Interest::Promised)
}
