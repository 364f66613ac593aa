//! The receiving side of messages: matching, waiting, and handing over in order.
//!
//! A message is consumed only when it is handed over. Until then a cancel can put it back, so an
//! eager one stays in its own storage and an offer stays open.

use alloc::vec::Vec;

use super::context::Context;
use super::shared::{Content, Message, Operation, Role, Shared};
use super::state::{Channel, Phase};
use crate::channel::matcher::Pattern;
use crate::channel::wire::{Frames, MESSAGE_COST, Violation};
use crate::channel::{Claim, Envelope, Event, Key, Memory, ReceiveError};
use crate::{Interruption, Refusal};

/// An eager message that spans packets. It meets no receive until it is whole.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Assembly {
    tag: u64,
    length: u32,
    bytes: Vec<u8>,
}

/// A receive and its message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Delivery {
    pub key: Key,
    pub capacity: u32,
    pub message: u32,
    pub progress: Progress,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Progress {
    Fetching,
    Ready,
    Failed { leaked: bool },
}

impl Channel {
    /// What [`on_message`](Self::on_message) would do, for as long as each message is whole and fits
    /// the oldest receive. That is most traffic, and it needs few of the checks more than once.
    #[inline(always)]
    pub(super) fn on_expected(
        &mut self,
        frames: &mut Frames,
        cx: &mut Context,
        memory: &mut impl Memory,
    ) {
        let Shared { posted, operations, places, timed, .. } = cx.shared;
        if self.between_messages().is_err() || !self.deliveries.is_empty() || !timed.is_empty() {
            return;
        }
        let (connection, sender, limit) = (self.id, self.sender(), self.config.message_limit);
        let (out, operations, mut rest) = (cx.raw.out(), &mut operations[..], frames.rest());
        let (mut room, mut place) = (self.link.budget.room(), *places);
        for &(key, pattern) in posted.in_line() {
            if let Some((tag, length, payload, later)) = Frames::split_message(rest)
                && (payload.len() == length as usize && length <= limit)
                && pattern.fits(sender, tag)
                && let Some(operation) = operations.get_mut(key as usize)
                && matches!(*operation, Operation::Posted { capacity } if length <= capacity)
                && let Some(left) = room.checked_sub(length + MESSAGE_COST)
            {
                let (key, result) = (Key(key), Ok(Envelope { connection, tag, place, length }));
                out.emit(|| crate::Event::Channel(Event::Received { key, result, leaked: false }));
                (*operation, rest, room, place) = (Operation::Free, later, left, place + 1);
                memory.scatter(Some(key), 0, payload);
            } else {
                break;
            }
        }
        let count = place - core::mem::replace(places, place);
        posted.pass(count as usize);
        frames.skip_to(rest);
        self.link.budget.pass(self.link.budget.room() - room);
        self.link.arrived = self.link.arrived.wrapping_add(count as u32);
    }

    #[inline(never)]
    pub(super) fn on_message(
        &mut self,
        tag: u64,
        length: u32,
        payload: &[u8],
        cx: &mut Context,
        memory: &mut impl Memory,
    ) -> Result<(), Violation> {
        self.between_messages()?;
        if length > self.config.message_limit || payload.len() > length as usize {
            return Err(Violation::Length);
        }
        let cost = length.saturating_add(MESSAGE_COST);
        self.link.budget.charge(cost)?;
        if payload.len() == length as usize
            && self.deliveries.is_empty()
            && let Some((key, capacity)) = cx.shared.take_receive(self.sender(), tag)
        {
            let envelope = cx.shared.envelope(self.id, tag, length);
            self.link.arrived = self.link.arrived.wrapping_add(1);
            self.link.budget.free(cost);
            let result = if length <= capacity {
                memory.scatter(Some(key), 0, payload);
                Ok(envelope)
            } else {
                Err(ReceiveError::Truncated(envelope))
            };
            cx.report(key, Event::Received { key, result, leaked: false });
            return Ok(());
        }
        let bytes = cx.shared.spares.take(length as usize);
        self.assemble(Assembly { tag, length, bytes }, payload, cx, memory)
    }

    pub(super) fn on_more(
        &mut self,
        payload: &[u8],
        cx: &mut Context,
        memory: &mut impl Memory,
    ) -> Result<(), Violation> {
        let assembly = self.link.assembly.take().ok_or(Violation::Order)?;
        self.assemble(assembly, payload, cx, memory)
    }

    #[inline(never)]
    fn assemble(
        &mut self,
        mut assembly: Assembly,
        payload: &[u8],
        cx: &mut Context,
        memory: &mut impl Memory,
    ) -> Result<(), Violation> {
        let missing = assembly.length as usize - assembly.bytes.len();
        if payload.len() > missing {
            return Err(Violation::Length);
        }
        assembly.bytes.extend_from_slice(payload);
        if payload.len() < missing {
            self.link.assembly = Some(assembly);
            return Ok(());
        }
        let Assembly { tag, length, bytes } = assembly;
        self.link.arrived = self.link.arrived.wrapping_add(1);
        let message =
            self.keep(tag, length, length + MESSAGE_COST, Content::Bytes(bytes), cx.shared);
        self.route(message, cx, memory);
        Ok(())
    }

    /// Stores a message that has just arrived.
    #[inline]
    pub(super) fn keep(
        &mut self,
        tag: u64,
        length: u32,
        cost: u32,
        content: Content,
        shared: &mut Shared,
    ) -> u32 {
        self.link.unread += cost;
        let envelope = shared.envelope(self.id, tag, length);
        shared.messages.insert(Message { envelope, cost, content })
    }

    /// Gives a stored message to the oldest receive that fits, or lets it wait in its place.
    #[inline]
    pub(super) fn route(&mut self, message: u32, cx: &mut Context, memory: &mut impl Memory) {
        let Some(&Message { envelope, .. }) = cx.shared.messages.get(message) else { return };
        if let Some((key, capacity)) = cx.shared.take_receive(self.sender(), envelope.tag) {
            return self.assign(message, key, capacity, cx, memory);
        }
        cx.shared.unexpected.insert(message, self.sender(), envelope.tag, envelope.place);
        if self.announced.replace(cx.shared.misses) != self.announced {
            cx.emit(Event::Waiting { connection: self.id });
        }
    }

    /// Undoes a match or a claim.
    pub(super) fn put_back(&mut self, message: u32, cx: &mut Context, memory: &mut impl Memory) {
        if !self.give_back_if_withdrawn(message, cx) {
            self.route(message, cx, memory);
        }
    }

    /// Undoes a hand-over. The copy is no longer the sender's doing, so it costs no budget.
    pub(super) fn restore(
        &mut self,
        envelope: Envelope,
        from: Option<Key>,
        cx: &mut Context,
        memory: &mut impl Memory,
    ) {
        let mut bytes = cx.shared.spares.take(envelope.len());
        memory.gather(from, 0..envelope.len(), &mut bytes);
        let message = Message { envelope, cost: 0, content: Content::Bytes(bytes) };
        let message = cx.shared.messages.insert(message);
        self.route(message, cx, memory);
    }

    #[inline]
    pub(super) fn assign(
        &mut self,
        message: u32,
        key: Key,
        capacity: u32,
        cx: &mut Context,
        memory: &mut impl Memory,
    ) {
        let is_remote = cx.shared.messages.get(message).is_some_and(|message| {
            matches!(message.content, Content::Offer(_))
                && (1..=capacity).contains(&message.envelope.length)
        });
        let progress = match is_remote {
            false => Progress::Ready,
            true if self.link.phase == Phase::Open => Progress::Fetching,
            true => Progress::Failed { leaked: false },
        };
        let delivery = Delivery { key, capacity, message, progress };
        if progress == Progress::Fetching {
            cx.shared.locating.push_back((self.id, key));
        } else if self.deliveries.is_empty() {
            return self.hand_over(delivery, cx, memory);
        }
        cx.shared.set(key, Operation::Held(self.id, Role::Delivery));
        self.deliveries.push_back(delivery);
    }

    /// A small message waits here for a large one before it, so that the events keep their order.
    pub(super) fn hand_over_ready(&mut self, cx: &mut Context, memory: &mut impl Memory) {
        while let Some(&first) =
            self.deliveries.front().filter(|d| d.progress != Progress::Fetching)
        {
            self.deliveries.pop_front();
            self.hand_over(first, cx, memory);
        }
    }

    #[inline]
    fn hand_over(&mut self, delivery: Delivery, cx: &mut Context, memory: &mut impl Memory) {
        let Delivery { key, capacity, message, progress } = delivery;
        let Some(Message { envelope, content, .. }) = self.consume(message, cx.shared) else {
            return;
        };
        let result = if content == Content::Lost || progress != Progress::Ready {
            Err(ReceiveError::Lost(envelope))
        } else if envelope.length > capacity {
            Err(ReceiveError::Truncated(envelope))
        } else {
            Ok(envelope)
        };
        match content {
            Content::Bytes(bytes) => {
                if result.is_ok() {
                    memory.scatter(Some(key), 0, &bytes);
                }
                cx.shared.spares.give(bytes);
            }
            Content::Offer(id) => self.decide(id, progress == Progress::Ready),
            Content::Lost => {}
        }
        cx.received(key, result, progress == Progress::Failed { leaked: true });
    }

    /// Takes a message out of storage, and frees its budget.
    #[inline]
    pub(super) fn consume(&mut self, message: u32, shared: &mut Shared) -> Option<Message> {
        let message = shared.messages.remove(message)?;
        if message.envelope.place >= self.link.first_place {
            self.link.unread -= message.cost;
            self.link.budget.free(message.cost);
        } else {
            self.leftover -= u64::from(message.cost);
        }
        self.touch(shared);
        Some(message)
    }

    pub(super) fn cancel_delivery(
        &mut self,
        key: Key,
        reason: Interruption,
        cx: &mut Context,
        memory: &mut impl Memory,
    ) {
        let at = self.deliveries.iter().position(|delivery| delivery.key == key);
        let Some(delivery) = at.and_then(|at| self.deliveries.remove(at)) else { return };
        if delivery.progress != Progress::Fetching || self.stop_fetching(key, reason, cx) {
            let leaked = delivery.progress == Progress::Failed { leaked: true };
            cx.received(key, Err(ReceiveError::Interrupted(reason)), leaked);
        }
        self.put_back(delivery.message, cx, memory);
        self.hand_over_ready(cx, memory);
    }

    /// Whether no message will arrive any more.
    #[inline]
    pub(super) const fn is_exhausted(&self) -> bool {
        self.over || self.link.farewell.heard
    }

    pub(super) const fn why_exhausted(&self) -> Refusal {
        if self.link.farewell.heard { Refusal::PeerClosed } else { Refusal::Ended }
    }

    /// Uses up a claim.
    pub(super) fn redeem(&mut self, claim: Claim, cx: &Context) -> Result<(), Refusal> {
        let same =
            cx.shared.messages.get(claim.message).is_some_and(|it| it.envelope == claim.envelope);
        let at = self.claims.iter().position(|&message| same && message == claim.message);
        self.claims.swap_remove(at.ok_or(Refusal::StaleHandle)?);
        Ok(())
    }

    /// Ends the receives that wait for this channel alone.
    pub(super) fn fail_receives(&mut self, cx: &mut Context) {
        while let Some(key) = cx.shared.posted.oldest_for(self.sender()) {
            cx.shared.posted.remove(key);
            cx.received(Key(key), Err(ReceiveError::Closed), false);
        }
    }

    /// The user has let go of the channel.
    pub(super) fn discard_unread(&mut self, shared: &mut Shared) {
        let all = Pattern { tag: 0, mask: 0, sender: Some(self.sender()) };
        while let Some(message) = shared.unexpected.find(all) {
            shared.unexpected.remove(message);
            self.claims.push(message);
        }
        while let Some(message) = self.claims.pop() {
            if let Some(Message { content: Content::Offer(id), .. }) = self.consume(message, shared)
            {
                self.decide(id, false);
            }
        }
    }
}
