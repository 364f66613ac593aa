//! A receive and the message that it has matched, until that is handed over.
//!
//! A channel hands over in the order of matching, so a small message waits for a large one before it.
//! A message is consumed only then: until that moment the match can be undone.

use super::context::Context;
use super::shared::{Content, Interest, Message, Operation, Role};
use super::state::{Channel, Phase};
use crate::Interruption;
use crate::channel::matcher::Seat;
use crate::channel::{Key, Memory, ReceiveError};

/// A receive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Taker {
    pub key: Key,
    pub capacity: u32,
    /// Its place among the posted receives, unless it is for a claimed message.
    pub seat: Option<Seat>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Delivery {
    pub taker: Taker,
    pub message: u32,
    pub progress: Progress,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Progress {
    Fetching,
    Ready,
    Failed { leaked: bool },
}

impl Taker {
    /// Whether it could be of use to another channel.
    pub fn is_for_any(self) -> bool {
        self.seat.is_some_and(|seat| seat.pattern.sender.is_none())
    }

    /// Whether it can take `message`. If not, it ends here and the message is kept for a longer one.
    #[inline]
    pub fn has_room(self, message: u32, cx: &mut Context) -> bool {
        let too_long = |it: &&mut Message| it.envelope.length > self.capacity;
        match cx.shared.messages.get_mut(message).filter(too_long) {
            Some(message) if message.content != Content::Lost => {
                message.interest = Interest::Promised;
                let error = ReceiveError::Truncated(message.envelope);
                cx.received(self.key, Err(error), false);
                false
            }
            _ => true,
        }
    }
}

impl Channel {
    /// Matches a message with a receive that has room for it.
    #[inline]
    pub(super) fn assign(
        &mut self,
        message: u32,
        taker: Taker,
        cx: &mut Context,
        memory: &mut impl Memory,
    ) {
        let remote = cx.shared.messages.get(message).and_then(Message::offer);
        let progress = match remote {
            None => Progress::Ready,
            Some(_) if self.link.phase == Phase::Open => Progress::Fetching,
            Some(_) => Progress::Failed { leaked: false },
        };
        let delivery = Delivery { taker, message, progress };
        if progress != Progress::Fetching && self.deliveries.is_empty() {
            return self.hand_over(delivery, cx, memory);
        }
        let handle = self.deliveries.push(delivery);
        self.lag.lent += u32::from(taker.is_for_any());
        cx.shared.set(taker.key, Operation::Held(self.id, Role::Delivery(handle)));
        if let (Some(id), Progress::Fetching) = (remote, progress) {
            self.fetch_for(id, handle, cx);
        }
        if self.link.deferred || !self.link.pulls.is_empty() {
            self.touch(cx.shared);
        }
    }

    pub(super) fn take_delivery(&mut self, handle: u32) -> Option<Delivery> {
        let delivery = self.deliveries.remove(handle)?;
        self.lag.lent -= u32::from(delivery.taker.is_for_any());
        Some(delivery)
    }

    pub(super) fn hand_over_ready(&mut self, cx: &mut Context, memory: &mut impl Memory) {
        while let Some((handle, progress)) =
            { self.deliveries.iter().next().map(|(handle, first)| (handle, first.progress)) }
            && progress != Progress::Fetching
            && let Some(first) = self.take_delivery(handle)
        {
            self.hand_over(first, cx, memory);
        }
    }

    #[inline]
    fn hand_over(&mut self, delivery: Delivery, cx: &mut Context, memory: &mut impl Memory) {
        let Delivery { taker: Taker { key, .. }, message, progress } = delivery;
        let Some(Message { envelope, content, .. }) = self.consume(message, cx.shared) else {
            return;
        };
        let whole = progress == Progress::Ready && content != Content::Lost;
        match content {
            Content::Bytes(bytes) => {
                if whole {
                    memory.scatter(Some(key), 0, &bytes);
                }
                cx.shared.spares.give(bytes);
            }
            Content::Offer(id) => {
                // A read goes on from what an earlier receive left.
                let start = self.link.offered.get(id.into()).map_or(&[][..], |it| &it.kept);
                if whole && !start.is_empty() {
                    memory.scatter(Some(key), 0, start);
                }
                self.decide(id, whole);
            }
            Content::Lost => {}
        }
        let result = if whole { Ok(envelope) } else { Err(ReceiveError::Lost(envelope)) };
        cx.received(key, result, progress == Progress::Failed { leaked: true });
    }

    pub(super) fn cancel_delivery(
        &mut self,
        handle: u32,
        reason: Interruption,
        cx: &mut Context,
        memory: &mut impl Memory,
    ) {
        let Some(delivery) = self.take_delivery(handle) else { return };
        if !self.interrupt_read(delivery, reason, cx, memory) {
            self.detach(delivery, cx, memory);
            let leaked = delivery.progress == Progress::Failed { leaked: true };
            cx.received(delivery.taker.key, Err(ReceiveError::Interrupted(reason)), leaked);
        }
        self.put_back(delivery.message, cx, memory);
        self.hand_over_ready(cx, memory);
    }
}
