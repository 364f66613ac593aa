//! Receive queues that raw connections share.

use std::mem::ManuallyDrop;

use verbatim_core::id::{ConnectionId, SharedQueueId};
use verbatim_core::{Input, Reply};

use super::{Endpoint, Pending};
use crate::backend::Backend;
use crate::custody::{Loan, Receipt};
use crate::journal::Entry;
use crate::memory::Segments;
use crate::work::Order;
use crate::{
    Buffers, Cause, Domain, Error, Event, Opcode, Refusal, Refused, SharedQueue, SharedQueueConfig,
    Transfer, WorkError,
};

impl<B: Backend> Endpoint<B> {
    /// Makes a receive queue for raw connections to share: see [`Config::shared_queue`](crate::Config::shared_queue).
    ///
    /// It can be used at once. If the device then fails to create it, it is closed with that cause.
    ///
    /// # Errors
    ///
    /// If the device has no such queues or none so large, or the domain is another host's.
    pub fn shared_queue(
        &mut self,
        domain: &Domain,
        config: SharedQueueConfig,
    ) -> Result<SharedQueue, Error> {
        if !domain.is_of(&*self.host) {
            return Err(Error::ForeignDomain);
        }
        let (device, limits) = (domain.device(), self.host.limits(domain.device())?);
        let input = Input::OpenSharedQueue { device, domain: domain.id(), limits, config };
        let read =
            |reply: Reply<'_>| if let Reply::SharedQueue(it) = reply { Some(it) } else { None };
        let queue = self.call(input, read)?.ok_or(Refusal::StaleHandle)?;
        self.custody.shared_queues.insert(queue.id(), (queue, domain.clone()));
        Ok(queue)
    }

    /// Posts a receive for the next message on any of the queue's connections.
    ///
    /// It ends in that connection's [`Event::Completed`], or else in [`Event::Unfilled`]. It cannot be cancelled.
    ///
    /// # Errors
    ///
    /// If the queue is full or [closing](Error::is_ended), or the buffers are empty or of another domain.
    pub fn receive_shared(
        &mut self,
        queue: SharedQueue,
        buffers: impl Into<Buffers>,
        context: u64,
    ) -> Result<(), Refused<Buffers>> {
        let (buffers, order, mut segments) =
            (buffers.into(), Order::new(Opcode::Receive), Segments::new());
        let receipt = Receipt::Shared(self.custody.shared_receives.vacant_key() as u32).context();
        let opaque = self
            .domain_of(queue)
            .and_then(|it| buffers.gather(Some(it), order.room(&buffers)?, &mut segments));
        let posted = opaque.and_then(|opaque| {
            let work = ManuallyDrop::into_inner(order.on(&segments, opaque));
            Ok(self.input(Input::PostShared { queue, work, context: receipt }).map(drop)?)
        });
        if let Err(error) = posted {
            return Err(Refused::new(error, buffers));
        }
        self.custody.shared_receives.insert(Loan::new(buffers, context));
        self.tap.note(|| Entry::Lent(context));
        self.rouse(Pending::POSTS);
        Ok(())
    }

    /// Closes a shared queue, unless it is closed, and with it every connection that uses it. Its
    /// receives come back once those are released.
    pub fn close_shared_queue(&mut self, queue: SharedQueue) {
        self.tell(Input::CloseSharedQueue { queue });
    }

    pub(super) fn domain_of(&self, queue: SharedQueue) -> Result<&Domain, Error> {
        let found = self.custody.shared_queues.get(&queue.id()).filter(|it| it.0 == queue);
        Ok(&found.ok_or(Refusal::StaleHandle)?.1)
    }

    /// Runs [`Action::Sweep`](verbatim_core::action::Action::Sweep).
    pub(super) fn sweep(&mut self) {
        loop {
            let count = self.backend.poll_completions(&mut self.completions[..]);
            self.take_completions(count);
            if count < self.completions.len() {
                return;
            }
        }
    }

    pub(super) fn shared_receive_taken(
        &mut self,
        id: ConnectionId,
        key: u32,
        result: Result<Transfer, WorkError>,
    ) -> Event {
        let (mut loan, opcode) =
            (self.custody.shared_receives.remove(key as usize), Opcode::Receive);
        loan.settle(opcode, result);
        self.tap.completed(id, Receipt::Shared(key).context(), opcode, result, &loan);
        let Loan { buffers, context, .. } = loan;
        Event::Completed { connection: self.handle(id), context, opcode, result, buffers }
    }

    pub(super) fn unfilled(
        &mut self,
        id: SharedQueueId,
        receipt: u64,
        error: WorkError,
    ) -> Option<Event> {
        let queue = self.custody.shared_queues.get(&id)?.0;
        let mut loan = self.custody.shared_receives.remove(Receipt::key(receipt) as usize);
        loan.settle(Opcode::Receive, Err(error));
        Some(Event::Unfilled { queue, context: loan.context, error, buffers: loan.buffers })
    }

    pub(super) fn shared_queue_closed(
        &mut self,
        id: SharedQueueId,
        cause: Cause,
        leaked: bool,
    ) -> Option<Event> {
        let (queue, domain) = self.custody.shared_queues.remove(&id)?;
        if leaked {
            tracing::warn!(%queue, "could not destroy a shared receive queue");
            domain.leak();
        }
        Some(Event::SharedQueueClosed { queue, cause, leaked })
    }
}
