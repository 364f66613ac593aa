//! The receiving side of messages: arriving, waiting for a receive, and leaving.

use alloc::vec::Vec;

use super::context::Context;
use super::shared::{Content, Interest, Message, Operation, Shared};
use super::state::Channel;
use crate::Refusal;
use crate::channel::matcher::Pattern;
use crate::channel::wire::{Frames, MESSAGE_COST, Violation};
use crate::channel::{Claim, Envelope, Event, Key, Memory, ReceiveError};

/// An eager message that spans packets. It meets no receive until it is whole.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Assembly {
    tag: u64,
    length: u32,
    bytes: Vec<u8>,
}

impl Channel {
    /// Whether no earlier message is on its way to a receive.
    #[inline(always)]
    const fn is_clear(&self) -> bool {
        self.deliveries.is_empty() && self.lag.aside.is_none()
    }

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
        if self.between_messages().is_err() || !self.is_clear() || !timed.is_empty() {
            return;
        }
        let (connection, sender, limit) = (self.id, self.sender(), self.config.message_limit);
        let (out, operations, mut rest) = (cx.raw.out(), &mut operations[..], frames.rest());
        let (mut room, mut place) = (self.link.budget.room(), *places);
        for (key, seat) in posted.in_line() {
            if let Some((tag, length, payload, later)) = Frames::split_message(rest)
                && (payload.len() == length as usize && length <= limit)
                && seat.pattern.fits(sender, tag)
                && let Some(operation) = operations.get_mut(*key as usize)
                && matches!(*operation, Operation::Posted { capacity } if length <= capacity)
                && let Some(left) = room.checked_sub(length + MESSAGE_COST)
            {
                let (key, result) = (Key(*key), Ok(Envelope { connection, tag, place, length }));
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
            && self.is_clear()
            && let Some(taker) = cx.shared.take_receive_with_room(self.sender(), tag, length)
        {
            let envelope = cx.shared.envelope(self.id, tag, length);
            self.link.arrived = self.link.arrived.wrapping_add(1);
            self.link.budget.free(cost);
            let key = taker.key;
            memory.scatter(Some(key), 0, payload);
            cx.report(key, Event::Received { key, result: Ok(envelope), leaked: false });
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
        self.backlog.latest = envelope.place;
        shared.messages.insert(Message {
            envelope,
            cost,
            held: 0,
            interest: Interest::None,
            content,
        })
    }

    /// Gives a stored message to the oldest receive that fits, or lets it wait in its place.
    #[inline]
    pub(super) fn route(&mut self, message: u32, cx: &mut Context, memory: &mut impl Memory) {
        let Some(&Message { envelope, .. }) = cx.shared.messages.get(message) else { return };
        if let Some(aside) = &mut self.lag.aside {
            return aside.push(message);
        }
        while let Some(taker) = cx.shared.take_receive(self.sender(), envelope.tag) {
            if taker.has_room(message, cx) {
                return self.assign(message, taker, cx, memory);
            }
        }
        cx.shared.unexpected.insert(message, self.sender(), envelope.tag, envelope.place);
        self.announce(cx);
    }

    /// Undoes a match or a claim.
    pub(super) fn put_back(&mut self, message: u32, cx: &mut Context, memory: &mut impl Memory) {
        if !self.give_back_if_withdrawn(message, cx) {
            self.route(message, cx, memory);
            self.touch_if_pressed(cx.shared);
        }
    }

    /// Undoes a hand-over. The sender has had its budget back, so the copy goes to the backlog.
    pub(super) fn restore(
        &mut self,
        envelope: Envelope,
        from: Option<Key>,
        cx: &mut Context,
        memory: &mut impl Memory,
    ) {
        let mut bytes = cx.shared.spares.take(envelope.len());
        memory.gather(from, 0..envelope.len(), &mut bytes);
        let (interest, content) = (Interest::None, Content::Bytes(bytes));
        let mut message = Message { envelope, cost: 0, held: 0, interest, content };
        self.backlog.hold(&mut message);
        self.backlog.latest = self.backlog.latest.max(envelope.place);
        let message = cx.shared.messages.insert(message);
        self.put_back(message, cx, memory);
    }

    /// Takes a message out of storage, and frees its budget.
    #[inline]
    pub(super) fn consume(&mut self, message: u32, shared: &mut Shared) -> Option<Message> {
        let message = shared.messages.remove(message)?;
        if message.envelope.place >= self.link.first_place {
            self.link.unread -= message.cost;
            self.link.budget.free(message.cost);
        } else {
            self.backlog.bytes -= u64::from(message.cost);
        }
        self.backlog.bytes -= message.held;
        self.backlog.progress();
        self.touch(shared);
        Some(message)
    }

    /// The message in `envelope`, if it waits for a receive.
    pub(super) fn waiting(&self, envelope: Envelope, shared: &mut Shared) -> Option<u32> {
        let same = |&it: &u32| shared.messages.get(it).is_some_and(|it| it.envelope == envelope);
        let pattern = Pattern { tag: envelope.tag, mask: u64::MAX, sender: Some(self.sender()) };
        let aside = self.lag.aside.iter().flatten().copied().find(same);
        aside.or_else(|| shared.unexpected.find_at(pattern, envelope.place)).filter(same)
    }

    /// Drops a message that waits.
    pub(super) fn discard(&mut self, message: u32, shared: &mut Shared) {
        if !shared.unexpected.remove(message) {
            self.lag.aside.iter_mut().for_each(|aside| aside.retain(|&other| other != message));
        }
        if let Some(Message { content: Content::Offer(id), .. }) = self.consume(message, shared) {
            self.decide(id, false);
        }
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
        let redeemed = same && self.claims.remove(&(claim.envelope.place, claim.message));
        redeemed.then_some(()).ok_or(Refusal::StaleHandle)
    }

    /// Ends the receives that wait for this channel alone.
    pub(super) fn fail_receives(&mut self, cx: &mut Context) {
        while let Some(key) = cx.shared.posted.oldest_for(Some(self.sender())) {
            cx.shared.posted.remove(key);
            cx.received(Key(key), Err(ReceiveError::Closed), false);
        }
    }

    /// The user has let go of the channel.
    pub(super) fn discard_unread(&mut self, shared: &mut Shared) {
        let claimed = core::mem::take(&mut self.claims).into_iter().map(|(_, message)| message);
        for message in claimed.chain(self.lag.aside.take().unwrap_or_default()) {
            self.discard(message, shared);
        }
        while let Some(message) = shared.unexpected.find(self.all_its_messages()) {
            self.discard(message, shared);
        }
    }
}
