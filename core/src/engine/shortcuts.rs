//! The commonest inputs, without the cost of building an [`Input`] and a [`Reply`].
//!
//! Each has exactly the effect of the input that it names, so a trace can hold that instead.
//!
//! [`Input`]: super::Input
//! [`Reply`]: super::Reply

use super::Engine;
use crate::id::ConnectionId;
use crate::work::{Batch, Completion, Queue, Segment};
use crate::{Event, Handled, OperationId, Successes, channel};

#[doc(hidden)]
impl Engine {
    /// [`Input::Post`](super::Input::Post) of a send or receive with one segment and no options.
    ///
    /// After `None` nothing has changed, and the input itself will say what is the matter, if any.
    #[inline(always)]
    pub fn try_post(
        &mut self,
        id: ConnectionId,
        queue: Queue,
        segment: Segment,
        context: u64,
    ) -> Option<OperationId> {
        self.post_plainly(id, false, queue, segment, context)
    }

    #[inline(always)]
    pub(super) fn post_plainly(
        &mut self,
        id: ConnectionId,
        by_channel: bool,
        queue: Queue,
        segment: Segment,
        context: u64,
    ) -> Option<OperationId> {
        let slot = self.slots.get_mut(id.slot());
        let slot = slot.filter(|slot| slot.connection.id() == id && slot.channel == by_channel)?;
        let operation = slot.connection.post_plainly(queue, segment, context)?;
        if !slot.unflushed {
            slot.unflushed = true;
            self.unflushed.push_back(id.slot() as u32);
        }
        Some(operation)
    }

    /// [`try_post`](Self::try_post) of what `next` gives, behind a post that is not flushed yet.
    ///
    /// `next` is asked only while one more is sure to be taken. It is told the most bytes that a
    /// segment can have, and must not give an empty one.
    #[inline(always)]
    pub fn try_post_more(
        &mut self,
        id: ConnectionId,
        queue: Queue,
        next: impl FnMut(u32) -> Option<(Segment, u64)>,
    ) {
        let slot = self.slots.get_mut(id.slot()).filter(|slot| slot.unflushed && !slot.channel);
        if let Some(slot) = slot.filter(|slot| slot.connection.id() == id) {
            slot.connection.post_run(queue, next);
        }
    }

    /// [`Input::Flush`](super::Input::Flush), with each batch given to `post`, until that fails or
    /// a connection needs more care.
    #[inline(always)]
    pub fn try_flush<E>(
        &mut self,
        mut post: impl FnMut(Batch<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(slot) = self.unflushed.front().map(|&index| &mut self.slots[index as usize])
            && slot.connection.is_plain()
        {
            while let Some(batch) = slot.connection.flush_plainly(Queue::Receive) {
                post(batch)?;
            }
            while let Some(batch) = slot.connection.flush_plainly(Queue::Send) {
                post(batch)?;
            }
            slot.unflushed = false;
            self.unflushed.pop_front();
        }
        Ok(())
    }

    /// [`complete`](Self::complete) and [`poll_event`](Self::poll_event), for as long as the events
    /// would be the successes of raw connections and no other is queued. Gives the completions left.
    #[inline(always)]
    pub fn try_complete<'a>(
        &mut self,
        mut completions: &'a [Completion],
        successes: &mut impl Successes,
    ) -> &'a [Completion] {
        while let ([first, ..], false) = (completions, self.has_events())
            && let Some(slot) = self.slots.get_mut(first.id.slot()).filter(|slot| !slot.channel)
            && let taken @ 1.. = slot.connection.complete_plainly(completions, successes)
        {
            slot.connection.announce_room(first.id.queue(), &mut self.out);
            completions = &completions[taken..];
        }
        completions
    }

    /// [`Input::Completion`](super::Input::Completion) for each in turn. Says how many were stale.
    pub fn complete(&mut self, mut completions: &[Completion]) -> usize {
        let mut stale = 0;
        while let [first, ..] = completions {
            let index = first.id.slot();
            let taken = self.slots.get_mut(index).map_or(0, |slot| {
                let out = if slot.channel { &mut self.diverted } else { &mut self.out };
                let taken = slot.connection.complete_plainly(completions, out);
                if taken > 0 {
                    slot.connection.announce_room(first.id.queue(), out);
                }
                taken
            });
            if taken == 0 {
                stale += usize::from(self.complete_carefully(index, first) == Handled::Stale);
            }
            completions = &completions[taken.max(1)..];
        }
        stale
    }

    #[inline(never)]
    fn complete_carefully(&mut self, index: usize, completion: &Completion) -> Handled {
        if index >= self.slots.len() {
            return Handled::Stale;
        }
        self.drive(index, |connection, out| connection.completion(completion, out))
    }

    /// [`channel::Input::Send`] of `bytes`, if they fit one packet and can be taken.
    ///
    /// Gives the message's number. After `None` nothing has changed.
    #[inline(always)]
    pub fn try_send(&mut self, id: ConnectionId, tag: u64, bytes: &[u8]) -> Option<u64> {
        self.channels.as_mut()?.send_plainly(id, tag, bytes)
    }

    /// [`channel::Input::Receive`], if it only has to wait. After `false` nothing has changed.
    #[inline(always)]
    pub fn try_receive(
        &mut self,
        filter: channel::Filter,
        key: channel::Key,
        capacity: u32,
    ) -> bool {
        self.channels.as_mut().is_some_and(|channels| channels.post_plainly(filter, key, capacity))
    }

    /// The event that [`poll_event`](Self::poll_event) would give.
    #[inline(always)]
    pub fn peek_event(&self) -> Option<&Event> {
        self.out.events.front()
    }
}
