//! A receive and the message that it has matched, until that is handed over.
//!
//! A message is consumed only then: until that moment the match can be undone.

use super::{Delivery, Progress, Receiver};
use crate::Interruption;
use crate::channel::ReceiveError;
use crate::channel::machine::context::Context;
use crate::channel::machine::hub::{Content, Message, Operation, Role, Taker};

impl Receiver {
    /// Matches a message with a receive that has room for it.
    pub fn assign(&mut self, message: u32, taker: Taker, cx: &mut Context) {
        let Some(stored) = cx.hub.messages.get(message) else { return };
        let (remote, tag) = (stored.offer(), stored.envelope.tag);
        let progress = match remote {
            None => Progress::Ready,
            Some(_) if cx.link.is_open() => Progress::Fetching,
            Some(_) => Progress::Failed { leaked: false },
        };
        let delivery = Delivery { taker, message, tag, progress };
        if progress != Progress::Fetching && self.deliveries.is_empty() {
            return self.hand_over(delivery, cx);
        }
        let handle = self.deliveries.push(delivery);
        self.lag.lent += u32::from(taker.is_for_any());
        cx.hub.set(taker.key, Operation::Held(cx.link.id, Role::Delivery(handle)));
        if let (Some(id), Progress::Fetching) = (remote, progress) {
            self.fetch_for(id, handle, cx);
        }
        if self.deferred || !self.pulls.is_empty() {
            cx.touch();
        }
        self.hand_over_ready(cx);
    }

    pub(super) fn take_delivery(&mut self, handle: u32) -> Option<Delivery> {
        let delivery = self.deliveries.remove(handle)?;
        self.lag.lent -= u32::from(delivery.taker.is_for_any());
        Some(delivery)
    }

    pub fn hand_over_ready(&mut self, cx: &mut Context) {
        if self.deliveries.has_due() {
            self.hand_over_free(cx);
        }
    }

    #[inline(never)]
    fn hand_over_free(&mut self, cx: &mut Context) {
        while let Some(free) = self.deliveries.next_free().and_then(|it| self.take_delivery(it)) {
            self.hand_over(free, cx);
        }
    }

    fn hand_over(&mut self, delivery: Delivery, cx: &mut Context) {
        let Delivery { taker: Taker { key, .. }, message, progress, .. } = delivery;
        let Some(Message { envelope, content, .. }) = self.consume(message, cx) else {
            return;
        };
        let whole = progress == Progress::Ready && content != Content::Lost;
        match content {
            Content::Bytes(bytes) => {
                if whole {
                    cx.raw.memory.scatter(Some(key), 0, &bytes);
                }
                cx.hub.spares.give(bytes);
            }
            Content::Offer(id) => {
                // A read goes on from what an earlier receive left.
                let start = self.offered.get(id.into()).map_or(&[][..], |it| &it.kept);
                if whole && !start.is_empty() {
                    cx.raw.memory.scatter(Some(key), 0, start);
                }
                self.decide(id, whole, cx);
            }
            Content::Lost => {}
        }
        let result = if whole { Ok(envelope) } else { Err(ReceiveError::Lost(envelope)) };
        cx.received(key, result, progress == Progress::Failed { leaked: true });
    }

    pub fn cancel_delivery(&mut self, handle: u32, reason: Interruption, cx: &mut Context) {
        let Some(delivery) = self.take_delivery(handle) else { return };
        if !self.interrupt_read(delivery, reason, cx) {
            self.detach(delivery, cx);
            let leaked = delivery.progress == Progress::Failed { leaked: true };
            cx.received(delivery.taker.key, Err(ReceiveError::Interrupted(reason)), leaked);
        }
        self.put_back(delivery.message, cx);
        self.hand_over_ready(cx);
    }
}
