//! The receiving side of messages: arriving, waiting for a receive, and leaving.

use super::{Assembly, Receiver};
use crate::Refusal;
use crate::channel::machine::context::Context;
use crate::channel::machine::hub::{Content, Interest, Message, Taker};
use crate::channel::matcher::Pattern;
use crate::channel::wire::{MESSAGE_COST, Violation};
use crate::channel::{Claim, Envelope, Key, ReceiveError};

/// Whether a receive can take `message`. If not, it ends here and the message is kept for a longer one.
fn has_room(taker: Taker, message: u32, cx: &mut Context) -> bool {
    let too_long = |it: &&mut Message| Some(it.envelope.length) > taker.capacity;
    match cx.hub.messages.get_mut(message).filter(too_long) {
        Some(message) if message.content != Content::Lost || taker.capacity.is_none() => {
            message.interest = Interest::Promised;
            let error = ReceiveError::Truncated(message.envelope);
            cx.received(taker.key, Err(error), false);
            false
        }
        _ => true,
    }
}

impl Receiver {
    fn is_mid_message(&self) -> bool {
        self.assembly.is_some() || !self.ranges.is_empty()
    }

    /// Checks that a message, an offer or a shutdown can begin here.
    pub fn between_messages(&self, cx: &Context) -> Result<(), Violation> {
        if self.is_mid_message() || cx.link.farewell.is_peer_done() {
            return Err(Violation::Order);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn on_message(
        &mut self,
        tag: u64,
        length: u32,
        payload: &[u8],
        cx: &mut Context,
    ) -> Result<(), Violation> {
        self.between_messages(cx)?;
        if length > cx.link.config.message_limit || payload.len() > length as usize {
            return Err(Violation::Length);
        }
        let cost = length.saturating_add(MESSAGE_COST);
        cx.link.budget.charge(cost)?;
        // It goes from its packet to its receive, unless an earlier one is still on its way to one.
        if payload.len() == length as usize
            && self.deliveries.is_empty()
            && self.lag.aside.is_none()
            && let Some(key) = cx.hub.take_receive(cx.link.peer(), tag, length)
        {
            let envelope = cx.hub.envelope(cx.link.id, tag, length);
            self.arrived = self.arrived.wrapping_add(1);
            cx.link.budget.free(cost);
            cx.hub.clear_deadline(key, &mut cx.raw);
            cx.raw.emit_message(key, envelope);
            cx.raw.memory.scatter(Some(key), 0, payload);
            return Ok(());
        }
        self.begin(tag, length, payload, cx)
    }

    #[inline(never)]
    fn begin(
        &mut self,
        tag: u64,
        length: u32,
        payload: &[u8],
        cx: &mut Context,
    ) -> Result<(), Violation> {
        let bytes = cx.hub.spares.take(length as usize);
        self.assemble(Assembly { tag, length, bytes }, payload, cx)
    }

    pub fn on_goodbye(&mut self, cx: &mut Context) -> Result<(), Violation> {
        if self.is_mid_message() || cx.link.farewell.is_heard() {
            return Err(Violation::Order);
        }
        self.arrived = self.arrived.wrapping_add(1);
        Ok(())
    }

    pub fn on_more(&mut self, payload: &[u8], cx: &mut Context) -> Result<(), Violation> {
        let assembly = self.assembly.take().ok_or(Violation::Order)?;
        self.assemble(assembly, payload, cx)
    }

    #[inline(never)]
    fn assemble(
        &mut self,
        mut assembly: Assembly,
        payload: &[u8],
        cx: &mut Context,
    ) -> Result<(), Violation> {
        let missing = assembly.length as usize - assembly.bytes.len();
        if payload.len() > missing {
            return Err(Violation::Length);
        }
        assembly.bytes.extend_from_slice(payload);
        if payload.len() < missing {
            self.assembly = Some(assembly);
            return Ok(());
        }
        let Assembly { tag, length, bytes } = assembly;
        self.arrived = self.arrived.wrapping_add(1);
        let message = self.keep(tag, length, length + MESSAGE_COST, Content::Bytes(bytes), cx);
        self.route(message, cx);
        Ok(())
    }

    /// Stores a message that has just arrived.
    pub fn keep(
        &mut self,
        tag: u64,
        length: u32,
        cost: u32,
        content: Content,
        cx: &mut Context,
    ) -> u32 {
        self.unread += cost;
        let envelope = cx.hub.envelope(cx.link.id, tag, length);
        self.backlog.latest = envelope.place;
        let interest = Interest::None;
        cx.hub.messages.insert(Message { envelope, cost, held: 0, interest, content })
    }

    /// Gives a stored message to the oldest receive that fits, or lets it wait in its place.
    pub fn route(&mut self, message: u32, cx: &mut Context) {
        let Some(&Message { envelope, .. }) = cx.hub.messages.get(message) else { return };
        if let Some(aside) = &mut self.lag.aside {
            return aside.push(message);
        }
        while let Some(taker) = cx.hub.take_oldest(cx.link.peer(), envelope.tag) {
            if has_room(taker, message, cx) {
                return self.assign(message, taker, cx);
            }
        }
        cx.hub.unexpected.insert(message, cx.link.peer(), envelope.tag, envelope.place);
        self.announce(cx);
    }

    /// Undoes a match or a claim.
    pub fn put_back(&mut self, message: u32, cx: &mut Context) {
        if !self.give_back_if_withdrawn(message, cx) {
            self.route(message, cx);
            if self.is_pressed(cx) {
                cx.touch();
            }
        }
    }

    /// Undoes a hand-over. The sender has had its budget back, so the copy goes to the backlog.
    pub fn restore(&mut self, envelope: Envelope, from: Option<Key>, cx: &mut Context) {
        let mut bytes = cx.hub.spares.take(envelope.len());
        cx.raw.memory.gather(from, 0..envelope.len(), &mut bytes);
        let (interest, content) = (Interest::None, Content::Bytes(bytes));
        let mut message = Message { envelope, cost: 0, held: 0, interest, content };
        self.backlog.hold(&mut message);
        self.backlog.latest = self.backlog.latest.max(envelope.place);
        let message = cx.hub.messages.insert(message);
        self.put_back(message, cx);
    }

    /// Takes a message out of storage, and frees its budget.
    pub fn consume(&mut self, message: u32, cx: &mut Context) -> Option<Message> {
        let message = cx.hub.messages.remove(message)?;
        if message.envelope.place >= self.first_place {
            self.unread -= message.cost;
            cx.link.budget.free(message.cost);
        } else {
            self.backlog.bytes -= u64::from(message.cost);
        }
        self.backlog.bytes -= message.held;
        self.backlog.progress();
        cx.touch();
        Some(message)
    }

    /// The message in `envelope`, if it waits for a receive.
    pub fn waiting(&self, envelope: Envelope, cx: &mut Context) -> Option<u32> {
        let same = |&it: &u32| cx.hub.messages.get(it).is_some_and(|it| it.envelope == envelope);
        let pattern = Pattern { tag: envelope.tag, mask: u64::MAX, sender: Some(cx.link.peer()) };
        let aside = self.lag.aside.iter().flatten().copied().find(same);
        aside.or_else(|| cx.hub.unexpected.find_at(pattern, envelope.place)).filter(same)
    }

    /// Drops a message that waits.
    pub fn discard(&mut self, message: u32, cx: &mut Context) {
        if !cx.hub.unexpected.remove(message) {
            self.lag.aside.iter_mut().for_each(|aside| aside.retain(|&other| other != message));
        }
        if let Some(Message { content: Content::Offer(id), .. }) = self.consume(message, cx) {
            self.decide(id, false, cx);
        }
    }

    /// Shows a receive a message that waits.
    pub fn meet(&mut self, message: u32, taker: Taker, cx: &mut Context) {
        if has_room(taker, message, cx) {
            cx.hub.unexpected.remove(message);
            self.assign(message, taker, cx);
        }
    }

    /// The same for one whose claim is redeemed.
    pub fn meet_claimed(&mut self, message: u32, taker: Taker, cx: &mut Context) {
        if has_room(taker, message, cx) {
            self.assign(message, taker, cx);
        } else {
            self.put_back(message, cx);
        }
    }

    pub fn claim(&mut self, claim: Claim) {
        self.claims.insert((claim.envelope.place, claim.message));
    }

    /// A probe of this channel has found nothing.
    pub const fn missed(&mut self) {
        self.announced = None;
    }

    /// Uses up a claim.
    pub fn redeem(&mut self, claim: Claim, cx: &Context) -> Result<(), Refusal> {
        let same =
            cx.hub.messages.get(claim.message).is_some_and(|it| it.envelope == claim.envelope);
        let redeemed = same && self.claims.remove(&(claim.envelope.place, claim.message));
        redeemed.then_some(()).ok_or(Refusal::StaleHandle)
    }

    /// Ends the receives that wait for this channel alone.
    pub fn fail_receives(&mut self, cx: &mut Context) {
        while let Some(key) = cx.hub.posted.oldest_for(Some(cx.link.peer())) {
            cx.hub.posted.remove(key);
            cx.hub.fail(Key(key), ReceiveError::Closed, &mut cx.raw);
        }
    }

    /// The user has let go of the channel.
    pub fn discard_unread(&mut self, cx: &mut Context) {
        let claimed = core::mem::take(&mut self.claims).into_iter().map(|(_, message)| message);
        for message in claimed.chain(self.lag.aside.take().unwrap_or_default()) {
            self.discard(message, cx);
        }
        while let Some(message) = cx.hub.unexpected.find(cx.link.all_its_messages()) {
            self.discard(message, cx);
        }
    }
}
