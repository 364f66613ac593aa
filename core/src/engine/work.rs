//! The engine's side of the data path: posts, flushes, completions and their events.
//!
//! These methods are what the [inputs](super::Input) of the same names do.

use super::Engine;
use super::attempts::Tenant;
use crate::channel::{Envelope, Key};
use crate::fifo::Fifo;
use crate::id::ConnectionId;
use crate::queue::{Marks, Progress, Span};
use crate::work::{Batch, Completion, Queue, Slot};
use crate::{Connection, OperationId, Outbox, Refusal, State, Work};

/// Accepts operations for one connection, from [`Engine::poster`].
#[derive(Debug)]
pub struct Poster<'a> {
    tenant: &'a mut Tenant,
    unflushed: &'a mut Fifo<u32>,
    out: &'a mut Outbox,
}

impl Poster<'_> {
    /// As [`Connection::post`].
    #[inline(always)]
    pub fn post(&mut self, work: &Work<'_>, context: u64) -> Result<OperationId, Refusal> {
        match self.tenant.connection.post(work, context, self.out) {
            Ok(operation) => {
                self.tenant.enlist(self.unflushed);
                Ok(operation)
            }
            Err(refusal) => Err(self.tenant.explain(refusal)),
        }
    }

    pub(crate) fn knock(&mut self, at: crate::work::Segment, context: u64) -> Result<(), Refusal> {
        self.tenant.connection.knock(at, context).map(|_| self.tenant.enlist(self.unflushed))
    }
}

impl Engine {
    /// Finds a raw connection once, for any number of posts.
    ///
    /// # Errors
    ///
    /// If the handle is stale, or a channel's.
    #[inline]
    pub fn poster(&mut self, id: ConnectionId) -> Result<Poster<'_>, Refusal> {
        let poster = self.any_poster(id)?;
        if poster.tenant.channel {
            Err(poster.tenant.explain(Refusal::IsChannel))
        } else {
            Ok(poster)
        }
    }

    #[inline]
    pub(super) fn any_poster(&mut self, id: ConnectionId) -> Result<Poster<'_>, Refusal> {
        let tenant = self.tenants.get_mut(id.slot()).filter(|it| it.connection.id() == id);
        let (unflushed, out) = (&mut self.unflushed, &mut self.output.out);
        Ok(Poster { tenant: tenant.ok_or(Refusal::StaleHandle)?, unflushed, out })
    }

    /// Whether [`flush`](Self::flush) is due.
    pub fn wants_flush(&self) -> bool {
        !self.unflushed.is_empty()
    }

    /// The next work requests to post, which now count as posted.
    #[inline(always)]
    pub fn flush(&mut self) -> Option<Batch<'_>> {
        loop {
            let index = *self.unflushed.front()? as usize;
            let Some(Tenant { connection, .. }) = self.tenants.get(index) else {
                match self.next_unflushed() {
                    Some(queue) => return self.take_shared_batch(queue),
                    None => continue,
                }
            };
            if let Some(span) = connection.ring(Queue::Receive).postable(0) {
                return Some(self.take_batch(index, Queue::Receive, span));
            } else if let Some(span) = connection.postable_sends() {
                return Some(self.take_batch(index, Queue::Send, span));
            }
            self.delist(index);
        }
    }

    #[inline(always)]
    fn take_batch(&mut self, index: usize, queue: Queue, span: Span) -> Batch<'_> {
        let tenant = &mut self.tenants[index];
        if tenant.connection.is_last_batch(queue, span) {
            tenant.unflushed = false;
            self.unflushed.pop_front();
        }
        tenant.connection.take_batch(queue, span)
    }

    #[cold]
    fn delist(&mut self, index: usize) {
        self.tenants[index].unflushed = false;
        self.unflushed.pop_front();
        // Set-up waits until the first receives are known to be posted.
        if self.tenants[index].connection.state() == State::Connecting {
            self.drive(index, |connection, out| connection.flush(out).is_some());
        }
    }

    /// Takes completions from the front, as many as it can at once, and says how many.
    ///
    /// With none, the first is about something that is over, and has changed nothing.
    #[inline(always)]
    pub fn complete(&mut self, completions: &[Completion]) -> usize {
        let Some(first) = completions.first() else { return 0 };
        let (index, queue) = (first.id.slot(), first.id.queue());
        let Some(tenant) = self.tenants.get_mut(index) else {
            return self.complete_shared(first).map_or(0, |()| 1);
        };
        if tenant.connection.awaits_completion(queue) {
            let Some(taken) = tenant.connection.ring_mut(queue).finish(first) else { return 0 };
            self.drive(index, move |connection, out| connection.follow_up(queue, taken, out));
            return 1;
        }
        let ring = tenant.connection.ring_mut(queue);
        let Progress { completions: count, slots: passed, unusual } = ring.complete(completions);
        if passed > 0 {
            let events = if tenant.channel { &mut self.diverted } else { &mut self.output };
            events.push_run(index, queue, passed);
        }
        if let Some(taken) = unusual {
            self.drive(index, move |connection, out| connection.follow_up(queue, taken, out));
        } else if passed > 0 && ring.oldest().is_some_and(|it| it.marks.contains(Marks::FINISHED)) {
            // The next was finished out of turn.
            self.drive(index, Connection::retire);
        } else if passed > 0 && ring.is_gated() && tenant.connection.wants_flush() {
            tenant.enlist(&mut self.unflushed);
        }
        count
    }

    /// Takes the next event, if it is the success of a raw operation that still lies in its ring.
    ///
    /// The slot stands for the `Completed` that [`poll_event`](Self::poll_event) would have made of it.
    #[inline]
    pub fn poll_success(&mut self) -> Option<(ConnectionId, &Slot)> {
        self.output.take_slot(&mut self.tenants)
    }

    /// The same for a message that went from its packet to the receive with this key.
    #[inline]
    pub fn poll_message(&mut self) -> Option<(Key, Envelope)> {
        self.output.take_message()
    }

    /// Like [`poll_success`](Self::poll_success), for as many of one work queue as lie side by side.
    #[inline]
    pub fn poll_successes(&mut self) -> Option<(ConnectionId, &[Slot])> {
        self.output.take_run(&mut self.tenants)
    }
}
