//! Where the channel machines join the engine.
//!
//! A channel's connection is an ordinary one, whose events are diverted to the channel. What the
//! channel asks in return is what a user's `Post`, `Expose`, `Revoke` and `Proceed` would.

use alloc::boxed::Box;

use super::{Engine, Poster, Success, Timer};
use crate::action::Access;
use crate::channel::{self, Channels, Filter, Key, Memory, Need};
use crate::id::ConnectionId;
use crate::time::{Instant, WakeReason};
use crate::work::Opcode;

use crate::{Cause, Event, ExposureId, Refusal, State};

impl Engine {
    /// Takes one input for the channels, and copies payloads through `memory`.
    ///
    /// The decisions are those of [`handle`](Self::handle) with [`Input::Channel`](super::Input),
    /// which is how it is recorded and replayed. The five methods that follow are what the
    /// commonest inputs do.
    pub fn handle_channel(
        &mut self,
        input: channel::Input<'_>,
        memory: &mut impl Memory,
    ) -> Result<channel::Reply, Refusal> {
        self.with_channels(memory, |it, raw| it.handle(input, raw))
    }

    /// [`channel::Input::Send`], which gives the message's number.
    #[inline(always)]
    pub fn send_message(
        &mut self,
        id: ConnectionId,
        tag: u64,
        length: u64,
        memory: &mut impl Memory,
    ) -> Result<u64, Refusal> {
        match self.channels().send(id, tag, length, memory) {
            Some(sent) => sent,
            None => Err(Raw::explain(self, id)),
        }
    }

    /// [`channel::Input::Receive`].
    pub fn receive_message(
        &mut self,
        filter: Filter,
        key: Key,
        capacity: u32,
        memory: &mut impl Memory,
    ) -> Result<(), Refusal> {
        self.with_channels(
            memory,
            #[inline(always)]
            |it, raw| it.receive(filter, key, Some(capacity), raw),
        )
    }

    /// [`channel::Input::Packet`].
    pub fn take_packet(&mut self, bytes: &[u8], memory: &mut impl Memory) {
        self.with_channels(memory, |it, raw| it.packet(bytes, raw));
    }

    /// [`channel::Input::Advance`]. `count` is told of each operation that has ended, with its bytes
    /// if it succeeded.
    pub fn advance_channels(
        &mut self,
        memory: &mut impl Memory,
        count: impl FnMut(ConnectionId, Opcode, Option<u32>),
    ) {
        self.with_channels(memory, |it, raw| it.advance(raw, count));
    }

    /// [`channel::Input::Flush`].
    pub fn flush_channels(&mut self, memory: &mut impl Memory) {
        self.with_channels(memory, |it, raw| it.flush(raw));
    }

    /// What the channels must be given before they can go on.
    #[inline]
    pub fn need(&self) -> Option<Need> {
        self.channels.as_ref()?.need(self)
    }

    /// Whether the channels have yet to handle an event of their connections.
    pub(crate) fn has_unserved(&self) -> bool {
        !self.diverted.is_empty()
    }

    /// The next such event, if it is a success.
    #[inline]
    pub(crate) fn unserved_success(&self) -> Option<Success> {
        self.diverted.next_success(&self.tenants)
    }

    /// Whether [`need`](Self::need) has something.
    #[inline]
    pub fn has_need(&self) -> bool {
        self.channels.as_ref().is_some_and(|it| self.has_unserved() || it.has_need())
    }

    /// Whether [`channel::Input::Flush`] is due.
    #[inline]
    pub fn channels_want_flush(&self) -> bool {
        self.channels.as_ref().is_some_and(|channels| channels.wants_flush())
    }

    /// How many messages have arrived on its channels.
    pub fn messages_arrived(&self) -> u64 {
        self.channels.as_ref().map_or(0, |channels| channels.arrivals())
    }

    /// Whether `key` is of a send that was short enough to be copied, so that no peer hears of its buffer.
    pub fn is_copied(&self, key: Key) -> bool {
        self.channels.as_ref().is_some_and(|channels| channels.is_copied(key))
    }

    /// How much its channels have copied for want of a read.
    pub fn copied(&self) -> channel::Copied {
        self.channels.as_ref().map(|channels| channels.copied()).unwrap_or_default()
    }

    /// The messages that wait for the program, and whose bytes its channels hold.
    pub fn messages_stored(&self) -> impl Iterator<Item = channel::Envelope> {
        self.channels.iter().flat_map(|channels| channels.stored())
    }

    /// The most that any channel would lose if it were closed now.
    pub fn undelivered(&self) -> channel::Undelivered {
        self.channels.as_ref().map_or(channel::Undelivered::Nothing, |it| it.undelivered())
    }

    /// Whether `id` names a channel.
    #[inline]
    pub fn is_channel(&self, id: ConnectionId) -> bool {
        self.tenants
            .get(id.slot())
            .is_some_and(|tenant| tenant.channel && tenant.connection.id() == id)
    }

    /// The events that [`poll_event`](Self::poll_event) would give now.
    pub fn pending_events(&mut self) -> impl DoubleEndedIterator<Item = &Event> {
        self.output.outbox(&mut self.tenants).events.iter()
    }

    /// The slot of a handle that is not a channel's.
    pub(super) fn raw_index(&self, id: ConnectionId) -> Result<usize, Refusal> {
        let index = self.index(id)?;
        if self.tenants[index].channel { Err(Refusal::IsChannel) } else { Ok(index) }
    }

    /// The channels, made on first use.
    #[inline]
    pub(crate) fn channels(&mut self) -> &mut Channels {
        let (random, channels) = (&self.random, &mut self.channels);
        channels.get_or_insert_with(|| Channels::new(random.clone().draw()))
    }

    /// Runs `job` with the channels lifted out, so that they can call back.
    #[inline(always)]
    pub(crate) fn with_channels<T>(
        &mut self,
        memory: &mut dyn Memory,
        job: impl FnOnce(&mut Channels, &mut Raw) -> T,
    ) -> T {
        let mut channels: Box<Channels> =
            self.channels.take().unwrap_or_else(|| Channels::new(self.random.clone().draw()));
        let result = job(&mut channels, &mut Raw { engine: self, memory });
        // Nothing has put others in their place, which the compiler cannot see.
        core::mem::forget(self.channels.replace(channels));
        result
    }
}

/// All that a channel can do to the engine, and the memory of the input at hand.
pub(crate) struct Raw<'a> {
    engine: &'a mut Engine,
    pub memory: &'a mut dyn Memory,
}

impl Raw<'_> {
    pub(crate) const fn reborrow(&mut self) -> Raw<'_> {
        Raw { engine: self.engine, memory: self.memory }
    }

    pub(crate) fn engine(&self) -> &Engine {
        self.engine
    }

    /// Takes the next event of the channels' connections.
    pub(crate) fn take_event(&mut self) -> Option<Event> {
        self.engine.diverted.pop(&mut self.engine.tenants)
    }

    #[inline(always)]
    pub(crate) fn skip_event(&mut self) {
        self.engine.diverted.skip(&mut self.engine.tenants);
    }

    pub(crate) fn emit(&mut self, event: Event) {
        self.engine.emit(event);
    }

    #[inline(always)]
    pub(crate) fn emit_message(&mut self, key: Key, envelope: channel::Envelope) {
        self.engine.output.push_message(key, envelope);
    }

    /// Why `id` is not a channel that the user has.
    #[cold]
    pub(crate) fn explain(engine: &Engine, id: ConnectionId) -> Refusal {
        engine.index(id).err().unwrap_or(Refusal::NotChannel)
    }

    pub(crate) fn poster(&mut self, id: ConnectionId) -> Result<Poster<'_>, Refusal> {
        self.engine.any_poster(id)
    }

    pub(crate) fn expose(
        &mut self,
        id: ConnectionId,
        context: u64,
        length: u32,
        access: Access,
    ) -> Result<(), Refusal> {
        let index = self.engine.index(id)?;
        self.engine.drive(index, |it, out| it.expose(context, length.into(), access, out)).map(drop)
    }

    /// Checks that the connection can have `count` more exposures.
    pub(crate) fn can_expose(&self, id: ConnectionId, count: usize) -> Result<(), Refusal> {
        self.engine.connection(id).ok_or(Refusal::StaleHandle)?.can_expose(count)
    }

    pub(crate) fn revoke(&mut self, exposure: ExposureId) {
        self.engine.route(super::Input::Revoke { exposure });
    }

    pub(crate) fn proceed(&mut self, id: ConnectionId) {
        if let Ok(index) = self.engine.index(id) {
            // Refused only if the attempt has ended, and then its event is on the way.
            let _ = self.engine.drive(index, |it, out| it.proceed(None, out));
        }
    }

    /// Ends the attempt, if one is under way.
    pub(crate) fn end(&mut self, id: ConnectionId, cause: Cause) {
        if matches!(self.state(id), State::Connecting | State::Ready) {
            self.engine.drive(id.slot(), |it, out| it.end(cause, out));
        }
    }

    pub(crate) fn close(&mut self, id: ConnectionId) {
        if let Ok(index) = self.engine.index(id) {
            self.engine.close(index, Cause::Closed);
        }
    }

    pub(crate) fn state(&self, id: ConnectionId) -> State {
        self.engine.connection(id).map_or(State::Closed, |connection| connection.state())
    }

    pub(crate) fn set_deadline(&mut self, key: Key, at: Option<Instant>) {
        self.engine.timers.set(Timer::ChannelOperation(key), at);
    }

    pub(crate) fn set_timer(&mut self, id: ConnectionId, reason: WakeReason, at: Option<Instant>) {
        self.engine.timers.set(Timer::Channel(id, reason), at);
    }
}
