//! A connection's side of the data path: what it accepts, and when that may go to the device.

use alloc::collections::VecDeque;

use super::leases::Purpose;
use super::{Connection, Handled, Role, State, Step};
use crate::action::Access;
use crate::device::Attachment;
use crate::failure::Failure;
use crate::queue::{Marks, Ring, Rules, Span, Taken};
use crate::timers::Timers;
use crate::work::{Batch, Completion, Opcode, Queue, Segment, Slot, WorkRequest};
use crate::{OperationId, Outbox, Refusal, Work, WorkError};

/// Both work queues, and what the device allows on them.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Queues {
    pub(super) rings: [Ring; 2],
    pub(super) deadlines: Timers<(Queue, u32)>,
    rules: Rules,
    /// The connection is ready and nothing holds its sends.
    flowing: bool,
    /// Posted slots that never completed, and so may still lie in the completion queue.
    pub(super) unaccounted: u32,
    /// The probe's memory, between its registration and its place in a ring.
    pub(super) probe: Option<Segment>,
    /// Receives of a shared queue that it has taken, and whose events must wait.
    pub(super) arrivals: VecDeque<Slot>,
}

impl Queues {
    /// Whether the device still owes a completion.
    pub(super) fn in_flight(&self) -> bool {
        self.rings.iter().any(|ring| {
            ring.with_device().rev().any(|it| ring.is_open(it) && ring.slot(it).request.signalled)
        })
    }

    /// How many of the user's operations have no final event yet.
    pub(super) fn operations(&self) -> u32 {
        let count = |ring: &Ring| {
            let slots = ring.with_device().chain(ring.waiting()).map(|it| ring.slot(it));
            slots.filter(|slot| !slot.marks.intersects(Marks::SILENT | Marks::PROBE)).count() as u32
        };
        self.rings.iter().map(count).sum::<u32>() + self.arrivals.len() as u32
    }
}

impl Connection {
    #[inline]
    pub(crate) const fn ring(&self, queue: Queue) -> &Ring {
        &self.queues.rings[queue as usize]
    }

    #[inline]
    pub(crate) const fn ring_mut(&mut self, queue: Queue) -> &mut Ring {
        &mut self.queues.rings[queue as usize]
    }

    /// Accepts an operation, which will have exactly one [`Completed`](crate::Event::Completed).
    ///
    /// Operations are accepted from `Setup` on, and sends wait for `Ready`. Each queue reports them
    /// in the order in which it accepted them, but for one that is withdrawn before it is posted.
    #[inline(always)]
    pub fn post(
        &mut self,
        work: &Work<'_>,
        context: u64,
        out: &mut Outbox,
    ) -> Result<OperationId, Refusal> {
        let (queue, Queues { rings, rules, .. }) = (work.opcode.queue(), &mut self.queues);
        let ring = &mut rings[queue as usize];
        if !ring.make_room() {
            return Err(self.why_no_room(queue));
        }
        let request = rules.request(work, ring.tail(), self.info.reads.issued)?;
        let sequence = ring.push(request, &work.segments, context);
        if work.fence && queue == Queue::Send {
            ring.mark(sequence, Marks::FENCED);
        }
        if work.opcode.is_atomic() {
            ring.mark(sequence, Marks::ATOMIC);
        }
        // On iWARP the answer to a read, though not to an atomic, is a write that needs a key.
        if work.opcode == Opcode::Read && rules.iwarp {
            ring.mark(sequence, Marks::LEASED | Marks::REGISTERING);
            let sink = Purpose::Sink(sequence);
            self.lease(sink, context, request.1.into(), Access::RemoteWrite.into(), out);
        }
        Ok(OperationId { attempt: self.attempt, queue, sequence })
    }

    /// Accepts an operation that moves nothing, and of which the peer's program sees nothing.
    ///
    /// It succeeds once the peer's device has all that was posted before it. It is an empty write,
    /// but on iWARP, where a write completes as soon as the local TCP has it, an empty read if
    /// reads are allowed. siw takes a read's length from its first segment even if it has none, so
    /// that has one with the address and key of `anywhere`.
    pub fn knock(&mut self, anywhere: Segment, context: u64) -> Result<OperationId, Refusal> {
        if !self.ring_mut(Queue::Send).make_room() {
            return Err(self.why_no_room(Queue::Send));
        }
        let reads = self.queues.rules.iwarp && self.info.reads.issued > 0;
        let request = WorkRequest {
            opcode: if reads { Opcode::Read } else { Opcode::Write },
            signalled: true,
            segments: reads.into(),
            ..WorkRequest::default()
        };
        let segment = Segment { length: 0, ..anywhere };
        let sequence = self.ring_mut(Queue::Send).push((request, 0), &[segment], context);
        Ok(OperationId { attempt: self.attempt, queue: Queue::Send, sequence })
    }

    #[cold]
    pub(super) fn why_no_room(&mut self, queue: Queue) -> Refusal {
        self.require_queue_pair().err().unwrap_or_else(|| {
            if queue == Queue::Receive && self.shares_receives() {
                return Refusal::WrongQueue;
            }
            self.ring_mut(queue).blocked = true;
            Refusal::QueueFull
        })
    }

    pub(super) fn require_queue_pair(&self) -> Result<(), Refusal> {
        match self.state {
            State::Closing | State::Closed => Err(Refusal::Ended),
            _ if self.facts.setup_reached => Ok(()),
            _ => Err(Refusal::NotSetUp),
        }
    }

    /// The next batch to post. Call it until there is none, and after a batch that the device did
    /// not take whole, call [`post_failed`](Self::post_failed) before anything else.
    pub fn flush(&mut self, out: &mut Outbox) -> Option<Batch<'_>> {
        let Some((queue, span)) = self.postable() else {
            self.advance(out);
            return None;
        };
        Some(self.take_batch(queue, span))
    }

    /// Says that the device took only `taken` requests of the latest batch, which ends the attempt.
    pub fn post_failed(&mut self, queue: Queue, taken: u32, failure: Failure, out: &mut Outbox) {
        if self.state < State::Closing {
            self.ring_mut(queue).unpost(taken);
            self.fail(failure.into(), out);
            self.advance(out);
        }
    }

    pub(crate) fn wants_flush(&self) -> bool {
        self.postable().is_some()
    }

    /// Receives go first: a send may be the peer's cue to use them.
    #[inline]
    pub(crate) fn postable(&self) -> Option<(Queue, Span)> {
        let receives = self.ring(Queue::Receive).postable(0).map(|span| (Queue::Receive, span));
        receives.or_else(|| Some((Queue::Send, self.postable_sends()?)))
    }

    #[inline]
    pub(crate) fn postable_sends(&self) -> Option<Span> {
        match self.queues.flowing {
            true => self.ring(Queue::Send).postable(self.info.reads.issued),
            false => self.due_probe(),
        }
    }

    #[cold]
    fn due_probe(&self) -> Option<Span> {
        self.ring(Queue::Send).probe().filter(|_| self.step() == Some(Step::AwaitPeer))
    }

    /// Whether no flush is due once `span` is posted.
    #[inline]
    pub(crate) fn is_last_batch(&self, queue: Queue, span: Span) -> bool {
        self.queues.flowing
            && !self.ring(queue).waits_after(span)
            && (queue == Queue::Send || !self.ring(Queue::Send).has_waiting())
    }

    #[inline]
    pub(crate) fn take_batch(&mut self, queue: Queue, span: Span) -> Batch<'_> {
        let attempt = self.attempt;
        self.ring_mut(queue).post(attempt, queue, span)
    }

    /// Takes a work completion.
    pub fn completion(&mut self, completion: &Completion, out: &mut Outbox) -> Handled {
        let queue = completion.id.queue();
        let Some(taken) = self.ring_mut(queue).finish(completion) else { return Handled::Stale };
        self.follow_up(queue, taken, out);
        Handled::Taken
    }

    /// Whether a success on `queue` can mean more than its own event.
    #[inline]
    pub(crate) const fn awaits_completion(&self, queue: Queue) -> bool {
        !self.queues.flowing || self.ring(queue).blocked
    }

    /// Draws what follows from a completion that a ring has taken.
    pub(crate) fn follow_up(&mut self, queue: Queue, taken: Taken, out: &mut Outbox) {
        let slot = *self.ring(queue).slot(taken.last);
        let implied = crate::queue::between(taken.first, taken.last).rev();
        implied.chain([taken.last]).for_each(|sequence| self.detach(queue, sequence, out));
        self.conclude_from(&slot, out);
    }

    /// The same for a slot that nothing hangs on any more.
    pub(super) fn conclude_from(&mut self, slot: &Slot, out: &mut Outbox) {
        if slot.marks.contains(Marks::INVALIDATING) {
            self.invalidated(slot.request.remote_key, out);
        }
        if let Err(cause) = self.learn_from(slot) {
            // What succeeded before the failure is reported before the end.
            self.retire(out);
            self.fail(cause, out);
        }
        self.retire(out);
        self.advance(out);
    }

    pub(super) fn build_queues(&mut self, attachment: &Attachment) {
        let capacity = self.info.capacity;
        let depths = [(Queue::Send, capacity.send_depth), (Queue::Receive, capacity.receive_depth)];
        self.queues.rules = Rules::new(attachment, capacity, self.config.channel.is_some());
        self.queues.rings =
            depths.map(|(queue, depth)| Ring::new(self.attempt, queue, depth, capacity.segments));
        if let Some(segment) = self.queues.probe.take() {
            let opcode = match self.info.role {
                Role::Connector => Opcode::Send,
                Role::Acceptor => Opcode::Receive,
            };
            let request =
                WorkRequest { opcode, signalled: true, segments: 1, ..Default::default() };
            let ring = self.ring_mut(opcode.queue());
            let sequence = ring.push((request, segment.length), &[segment], 0);
            ring.mark(sequence, Marks::PROBE);
        }
    }

    /// Lets through what waited for `Ready`.
    pub(super) fn open_queues(&mut self, out: &mut Outbox) {
        self.update_flow();
        for sequence in self.ring(Queue::Send).waiting() {
            let opcode = self.ring(Queue::Send).slot(sequence).opcode();
            if opcode.is_answered() && self.info.reads.issued == 0 {
                self.abandon(Queue::Send, sequence, WorkError::ReadsUnsupported, out);
            }
        }
        self.retire(out);
    }

    pub(super) fn update_flow(&mut self) {
        // On iWARP the connector must send the first message.
        let held = self.queues.rules.iwarp
            && self.info.role == Role::Acceptor
            && !self.facts.received
            && !self.config.acceptor_sends_first;
        self.queues.flowing = self.state == State::Ready && !held;
    }

    /// Takes and posts nothing more.
    pub(super) fn shut_queues(&mut self, out: &mut Outbox) {
        self.update_flow();
        for queue in [Queue::Receive, Queue::Send] {
            let ring = self.ring_mut(queue);
            (ring.limit, ring.blocked) = (0, false);
            for sequence in ring.waiting() {
                self.abandon(queue, sequence, WorkError::NotPosted, out);
            }
        }
        self.retire(out);
    }
}
