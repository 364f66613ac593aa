//! The user's calls on messages.

use std::io::IoSlice;
use std::ops::Range;

use smallvec::SmallVec;
use verbatim_core::channel::{Input, Reply};

use super::Endpoint;
use super::reach::{Bytes, Reach};
use super::serve::entry;
use crate::backend::Backend;
use crate::custody::Use;
use crate::event::Received;
use crate::memory::Payload;
use crate::message::{Claim, Envelope, Filter};
use crate::{Connection, Error, Event, Operation, Refusal, Refused, RemoteMemory};

type Begun = Result<Operation, Refused<Payload>>;

impl<B: Backend> Endpoint<B> {
    /// Sends a copy of `bytes` as one message on a channel. This is the quickest way for a small one.
    ///
    /// It has no event of its own. The result is its number, by which
    /// [`Event::Accounted`](crate::Event::Accounted) gives its fate when the channel ends. Messages
    /// leave when the queued events have been polled, or on [`flush`](Self::flush), and those that
    /// wait by then share packets.
    ///
    /// # Errors
    ///
    /// If it [would block](Error::would_block), the channel [has ended](Error::is_ended), or the
    /// message is over the [eager limit](crate::channel::ChannelConfig::eager_limit).
    pub fn send_copy(&mut self, channel: Connection, tag: u64, bytes: &[u8]) -> Result<u64, Error> {
        self.send_bytes(channel, tag, bytes.len() as u64, Bytes::Slice(bytes))
    }

    /// Like [`send_copy`](Self::send_copy), with the message in several slices.
    pub fn send_copy_vectored(
        &mut self,
        channel: Connection,
        tag: u64,
        slices: &[IoSlice<'_>],
    ) -> Result<u64, Error> {
        let length = slices.iter().fold(0_u64, |sum, it| sum.saturating_add(it.len() as u64));
        self.send_bytes(channel, tag, length, Bytes::Slices(slices))
    }

    /// [Sends a copy](Self::send_copy) of each of `messages`, with its tag, up to the first that is
    /// refused. Gives the numbers of those that it took.
    ///
    /// # Errors
    ///
    /// If the very first is refused.
    pub fn send_copies(
        &mut self,
        channel: Connection,
        messages: &[(u64, impl AsRef<[u8]>)],
    ) -> Result<Range<u64>, Error> {
        let mut numbers = 0..0;
        for (tag, bytes) in messages {
            match self.send_copy(channel, *tag, bytes.as_ref()) {
                Ok(number) if numbers.is_empty() => numbers = number..number + 1,
                Ok(_) => numbers.end += 1,
                Err(error) if numbers.is_empty() => return Err(error),
                Err(_) => break,
            }
        }
        Ok(numbers)
    }

    #[inline(always)]
    fn send_bytes(
        &mut self,
        channel: Connection,
        tag: u64,
        length: u64,
        bytes: Bytes<'_, '_>,
    ) -> Result<u64, Error> {
        self.own(channel.tag)?;
        let (connection, memory) =
            (channel.id, &mut Reach { store: &mut self.channels, tap: &mut self.tap, bytes });
        let sent = self.engine.send_message(connection, tag, length, memory);
        self.tap
            .note(move || entry(Input::Send { connection, tag, length }, sent.map(Reply::Number)));
        self.rouse_if_due();
        Ok(sent?)
    }

    /// Sends the contents of `payload`, of any size, as one message on a channel.
    ///
    /// Its one [`Event::Sent`](crate::Event::Sent) brings back the payload and its fate. A message
    /// over the [eager limit](crate::channel::ChannelConfig::eager_limit) stays where it is until the peer
    /// fetches it, and until then it can be [cancelled](Self::cancel). A smaller one cannot.
    ///
    /// # Errors
    ///
    /// If it [would block](Error::would_block), the channel [has ended](Error::is_ended), or the
    /// message is over the peer's limit or in opaque memory.
    pub fn send_message(
        &mut self,
        channel: Connection,
        tag: u64,
        payload: impl Into<Payload>,
        context: u64,
    ) -> Begun {
        let (payload, connection) = (payload.into(), channel.id);
        match self.own(channel.tag).map_err(Error::from).and_then(|()| part_lengths(&payload)) {
            Ok(parts) => {
                let (parts, readable) = (parts[..].into(), self.readable(channel, &payload).into());
                let input = |key| Input::SendBuffer { connection, tag, key, parts, readable };
                self.begin(payload, context, Use::Source, input)
            }
            Err(error) => Err(Refused::new(error, payload)),
        }
    }

    /// Where the peer can read `payload` with no registration, if it can.
    pub(super) fn readable(&self, channel: Connection, payload: &Payload) -> Vec<RemoteMemory> {
        match (payload, self.domain(channel)) {
            (Payload::Registered(buffers), Ok(domain)) => buffers.readable(domain),
            _ => Vec::new(),
        }
    }

    /// Receives the oldest message that `filter` takes, now or when it comes.
    ///
    /// Its one [`Event::Received`](crate::Event::Received) brings back the payload. Of several
    /// receives that fit a message, the oldest gets it. A receive that is
    /// [cancelled](Self::cancel) before that event has been polled consumes nothing, and nor does
    /// one that is too short.
    ///
    /// # Errors
    ///
    /// If the payload is shared or opaque, or the filter names no channel of this endpoint.
    #[inline(always)]
    pub fn receive_message(
        &mut self,
        filter: Filter,
        payload: impl Into<Payload>,
        context: u64,
    ) -> Begun {
        let payload = payload.into();
        match self.own_filter(filter).and_then(|()| payload.room()) {
            Ok(capacity) => self.post_receive(filter, payload, capacity, context),
            Err(error) => Err(Refused::new(error, payload)),
        }
    }

    /// Starts a [receive](Self::receive_message) for each filter, payload and context.
    ///
    /// # Errors
    ///
    /// As for [`send_all`](Self::send_all).
    pub fn receive_messages(
        &mut self,
        receives: impl IntoIterator<Item = (Filter, impl Into<Payload>, u64)>,
    ) -> Result<(), Refused<Payload>> {
        receives.into_iter().try_for_each(|(filter, payload, context)| {
            self.receive_message(filter, payload, context).map(drop)
        })
    }

    /// Like [`poll_busy`](Self::poll_busy), but appends the messages that have been received to
    /// `done`. It returns the next event of any other kind, which comes after all of those.
    pub fn poll_received(&mut self, done: &mut Vec<Received>) -> Option<Event> {
        if !self.has_events() {
            self.spin_once();
        }
        loop {
            while let Some(received) = self.next_message() {
                done.push(received);
            }
            match self.has_events().then(|| self.queued_event())?? {
                Event::Received { context, result: Ok(envelope), payload, leaked: false } => {
                    done.push(Received { context, envelope, payload })
                }
                other => return Some(other),
            }
        }
    }

    /// Like [`receive_message`](Self::receive_message), into a new `Vec` that grows to fit.
    ///
    /// The channel's [message limit](crate::channel::ChannelConfig::message_limit) bounds it.
    ///
    /// # Errors
    ///
    /// If the filter names no channel of this endpoint.
    pub fn receive_vec(&mut self, filter: Filter, context: u64) -> Result<Operation, Error> {
        self.own_filter(filter)?;
        Ok(self.post_receive(filter, Vec::new().into(), u32::MAX, context)?)
    }

    #[inline(always)]
    fn post_receive(
        &mut self,
        filter: Filter,
        payload: Payload,
        capacity: u32,
        context: u64,
    ) -> Begun {
        let (pass, filter) = (self.channels.lend(payload, context, Use::Receive), filter.inner);
        let memory =
            &mut Reach { store: &mut self.channels, tap: &mut self.tap, bytes: Bytes::None };
        let posted = self.engine.receive_message(filter, pass.key, capacity, memory);
        self.tap.note(move || {
            entry(Input::Receive { filter, key: pass.key, capacity }, posted.map(|()| Reply::Done))
        });
        self.rouse_if_due();
        self.begun(pass, context, posted)
    }

    fn own_filter(&self, filter: Filter) -> Result<(), Error> {
        Ok(self.own(filter.owner.unwrap_or(self.tag))?)
    }

    /// The message that a receive with `filter` would get now.
    ///
    /// After `None`, [`Event::Waiting`](crate::Event::Waiting) says when to look again. Once the
    /// endpoint is polled again, its sender may have taken it back: [`claim`](Self::claim) keeps it.
    ///
    /// # Errors
    ///
    /// If there is none and the one channel that it names [has ended](Error::is_ended).
    pub fn peek(&mut self, filter: Filter) -> Result<Option<Envelope>, Error> {
        self.own_filter(filter)?;
        let reply = self.ask(Input::Peek { filter: filter.inner }, Bytes::None)?;
        let Reply::Found(inner) = reply else { return Ok(None) };
        Ok(Some(Envelope { inner, owner: self.tag }))
    }

    /// Like [`peek`](Self::peek), but sets the message aside while you find a buffer for it.
    pub fn claim(&mut self, filter: Filter) -> Result<Option<Claim>, Error> {
        self.own_filter(filter)?;
        let reply = self.ask(Input::Claim { filter: filter.inner }, Bytes::None)?;
        let Reply::Claimed(inner) = reply else { return Ok(None) };
        Ok(Some(Claim { inner, owner: self.tag }))
    }

    /// [Receives](Self::receive_message) a claimed message. A cancel gives up the claim too.
    ///
    /// # Errors
    ///
    /// If the payload is shared or opaque, or the claim has been used.
    pub fn receive_claimed(
        &mut self,
        claim: Claim,
        payload: impl Into<Payload>,
        context: u64,
    ) -> Begun {
        let payload = payload.into();
        match self.own(claim.owner).map_err(Error::from).and_then(|()| payload.room()) {
            Ok(capacity) => self.begin(payload, context, Use::Receive, |key| {
                Input::ReceiveClaimed { claim: claim.inner, key, capacity }
            }),
            Err(error) => Err(Refused::new(error, payload)),
        }
    }

    /// Puts a claimed message back in its place.
    ///
    /// # Errors
    ///
    /// If the claim has been used.
    pub fn unclaim(&mut self, claim: Claim) -> Result<(), Error> {
        self.own(claim.owner)?;
        self.ask(Input::Unclaim { claim: claim.inner }, Bytes::None)?;
        Ok(())
    }

    /// Drops a message that waits, and says whether it still did. A large one is never fetched, and
    /// its sender is told that it was never sent.
    ///
    /// # Errors
    ///
    /// If the channel has been removed.
    pub fn discard(&mut self, envelope: Envelope) -> Result<bool, Error> {
        self.own(envelope.owner)?;
        Ok(self.ask(Input::Discard { envelope: envelope.inner }, Bytes::None)? == Reply::Done)
    }

    /// Posts a receive with room for nothing, which so ends as truncated when a message is there.
    pub(crate) fn watch(&mut self, filter: Filter, context: u64) -> Result<Operation, Error> {
        self.own_filter(filter)?;
        let input = |key| Input::Watch { filter: filter.inner, key };
        Ok(self.begin(Payload::default(), context, Use::Receive, input)?)
    }

    /// Puts a copy of a received message back in its place, for a layer that took it on behalf of
    /// someone who has since lost interest. It counts against the channel's
    /// [backlog limit](crate::channel::ChannelConfig::backlog_limit).
    ///
    /// # Errors
    ///
    /// If `payload` is not as long as the message, or the channel has been removed.
    pub fn restore(&mut self, envelope: Envelope, payload: &Payload) -> Result<(), Error> {
        self.own(envelope.owner)?;
        part_lengths(payload)?;
        if payload.len() != envelope.len() {
            return Err(Error::out_of_bounds(envelope.len(), payload.len()));
        }
        self.ask(Input::Restore { envelope: envelope.inner, key: None }, Bytes::Payload(payload))?;
        Ok(())
    }
}

fn part_lengths(payload: &Payload) -> Result<SmallVec<[u32; 16]>, Error> {
    payload.check_copyable()?;
    let (length, mut parts) = (payload.len() as u64, SmallVec::new());
    if length > u64::from(u32::MAX) {
        return Err(Refusal::MessageTooLong { length, limit: u32::MAX }.into());
    }
    payload.spans(false, |span| parts.push(span.memory.len() as u32));
    Ok(parts)
}
