//! Where the channel machines join the engine.
//!
//! A channel's connection is an ordinary one, whose events are diverted to the channel. What the
//! channel asks in return is what a user's `Post`, `Expose`, `Revoke` and `Proceed` would.

use alloc::boxed::Box;
use alloc::collections::VecDeque;

use super::{Engine, Timer};
use crate::action::Access;
use crate::channel::{self, Channels, Memory, Need};
use crate::id::ConnectionId;
use crate::time::{Instant, WakeReason};
use crate::work::{Queue, Segment};
use crate::{Cause, Event, ExposureId, Outbox, Refusal, State, Work};

impl Engine {
    /// Takes one input for the channels, and copies payloads through `memory`.
    ///
    /// The decisions are those of [`handle`](Self::handle) with [`Input::Channel`](super::Input),
    /// which is how it is recorded and replayed.
    #[inline(always)]
    pub fn handle_channel(
        &mut self,
        input: channel::Input<'_>,
        memory: &mut impl Memory,
    ) -> Result<channel::Reply, Refusal> {
        Channels::handle(self, input, memory)
    }

    /// What the channels must be given before they can go on.
    #[inline]
    pub fn need(&self) -> Option<Need> {
        self.channels.as_ref()?.need(self.diverted.events.front())
    }

    /// Whether [`need`](Self::need) has something.
    #[inline]
    pub fn has_need(&self) -> bool {
        self.channels.as_ref().is_some_and(|it| !self.diverted.events.is_empty() || it.has_need())
    }

    /// The events of the channels' connections that the channels have yet to handle.
    pub fn unserved_events(&self) -> impl Iterator<Item = &Event> {
        self.diverted.events.iter()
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
        self.slots.get(id.slot()).is_some_and(|slot| slot.channel && slot.connection.id() == id)
    }

    /// The events that [`poll_event`](Self::poll_event) would give now.
    pub fn pending_events(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.out.events.iter()
    }

    /// The slot of a handle that is not a channel's.
    pub(super) fn raw_index(&self, id: ConnectionId) -> Result<usize, Refusal> {
        let index = self.index(id)?;
        if self.slots[index].channel { Err(Refusal::IsChannel) } else { Ok(index) }
    }

    /// The channels, made on first use.
    #[inline(always)]
    pub(crate) fn channels(&mut self) -> &mut Channels {
        let (random, channels) = (&self.random, &mut self.channels);
        channels.get_or_insert_with(|| Channels::new(random.clone().next()))
    }

    /// Runs `job` with the channels lifted out, so that they can call back.
    #[inline(always)]
    pub(crate) fn with_channels<T>(&mut self, job: impl FnOnce(&mut Channels, Raw<'_>) -> T) -> T {
        let mut channels: Box<Channels> =
            self.channels.take().unwrap_or_else(|| Channels::new(self.random.clone().next()));
        let result = job(&mut channels, Raw(self));
        self.channels = Some(channels);
        result
    }
}

/// All that a channel can do to the engine.
pub(crate) struct Raw<'a>(&'a mut Engine);

impl Raw<'_> {
    pub(crate) const fn reborrow(&mut self) -> Raw<'_> {
        Raw(self.0)
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Engine {
        self.0
    }

    /// The events of the channels' connections that are not handled yet.
    #[inline]
    pub(crate) fn inbox(&mut self) -> &mut VecDeque<Event> {
        &mut self.0.diverted.events
    }

    pub(crate) fn emit(&mut self, event: Event) {
        self.0.out.events.push_back(event);
    }

    /// The engine's events for the user, for the data path to add to.
    #[inline(always)]
    pub(crate) const fn out(&mut self) -> &mut Outbox {
        &mut self.0.out
    }

    /// Why `id` is not a channel that the user has.
    #[cold]
    pub(crate) fn explain(engine: &Engine, id: ConnectionId) -> Refusal {
        engine.index(id).err().unwrap_or(Refusal::NotChannel)
    }

    pub(crate) fn post(
        &mut self,
        id: ConnectionId,
        work: &Work,
        context: u64,
    ) -> Result<(), Refusal> {
        self.0.post(id, work, context, true).map(drop)
    }

    /// The same for a send or receive of one segment. After `false` nothing has changed.
    #[inline(always)]
    pub(crate) fn try_post(
        &mut self,
        id: ConnectionId,
        queue: Queue,
        at: Segment,
        context: u64,
    ) -> bool {
        self.0.post_plainly(id, true, queue, at, context).is_some()
    }

    pub(crate) fn knock(
        &mut self,
        id: ConnectionId,
        anywhere: Segment,
        context: u64,
    ) -> Result<(), Refusal> {
        let index = self.0.index(id)?;
        let slot = &mut self.0.slots[index];
        slot.connection.knock(anywhere, context)?;
        if !core::mem::replace(&mut slot.unflushed, true) {
            self.0.unflushed.push_back(index as u32);
        }
        Ok(())
    }

    pub(crate) fn expose(
        &mut self,
        id: ConnectionId,
        context: u64,
        length: u32,
        access: Access,
    ) -> Result<(), Refusal> {
        let index = self.0.index(id)?;
        self.0.drive(index, |it, out| it.expose(context, length.into(), access, out)).map(drop)
    }

    pub(crate) fn revoke(&mut self, exposure: ExposureId) {
        self.0.route(super::Input::Revoke { exposure });
    }

    pub(crate) fn proceed(&mut self, id: ConnectionId) {
        if let Ok(index) = self.0.index(id) {
            // Refused only if the attempt has ended, and then its event is on the way.
            let _ = self.0.drive(index, |it, out| it.proceed(None, out));
        }
    }

    /// Ends the attempt, if one is under way.
    pub(crate) fn end(&mut self, id: ConnectionId, cause: Cause) {
        if matches!(self.state(id), State::Connecting | State::Ready) {
            self.0.drive(id.slot(), |it, out| it.end(cause, out));
        }
    }

    pub(crate) fn close(&mut self, id: ConnectionId) {
        if let Ok(index) = self.0.index(id) {
            self.0.close(index, Cause::Closed);
        }
    }

    pub(crate) fn state(&self, id: ConnectionId) -> State {
        self.0.connection(id).map_or(State::Closed, |connection| connection.state())
    }

    pub(crate) fn set_deadline(&mut self, key: channel::Key, at: Option<Instant>) {
        self.0.timers.set(Timer::ChannelOperation(key), at);
    }

    pub(crate) fn set_timer(&mut self, id: ConnectionId, reason: WakeReason, at: Option<Instant>) {
        self.0.timers.set(Timer::Channel(id, reason), at);
    }
}
