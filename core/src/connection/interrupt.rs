//! Cancelling operations, and their deadlines.

use super::ring::Stage;
use super::{Connection, Handled};
use crate::time::Instant;
use crate::work::Queue;
use crate::{Event, Interruption, OperationId, Outbox, WorkError};

impl Connection {
    /// Cancels an operation, unless it is finished or already interrupted.
    ///
    /// One that is not posted yet ends at once. One that the device holds cannot be recalled: it
    /// gets [`Event::Interrupted`] now, and its final event when that is safe. That may be a success.
    pub fn cancel(&mut self, operation: OperationId, out: &mut Outbox) -> Handled {
        if !self.can_interrupt(operation) {
            return Handled::Stale;
        }
        self.interrupt(operation.queue, operation.sequence, Interruption::Cancelled, out);
        self.advance(out);
        Handled::Taken
    }

    /// Has an operation interrupted at `deadline`, as [`cancel`](Self::cancel) would.
    pub fn set_deadline(&mut self, operation: OperationId, deadline: Option<Instant>) -> Handled {
        if !self.can_interrupt(operation) {
            return Handled::Stale;
        }
        let OperationId { queue, sequence, .. } = operation;
        self.queues.ring_mut(queue).special(sequence);
        self.queues.deadlines.set((queue, sequence), deadline);
        Handled::Taken
    }

    pub(super) fn interrupt_late_operations(&mut self, out: &mut Outbox) {
        while let Some((queue, sequence)) = self.queues.deadlines.pop_due(self.now) {
            self.interrupt(queue, sequence, Interruption::TimedOut, out);
        }
    }

    /// Whether an operation is neither finished nor already interrupted.
    pub fn can_interrupt(&self, operation: OperationId) -> bool {
        let OperationId { attempt, queue, sequence } = operation;
        let ring = self.queues.ring(queue);
        attempt == self.attempt && ring.is_open(sequence) && {
            let traits = ring.entry(sequence).traits;
            !traits.probe && traits.interrupted.is_none()
        }
    }

    fn interrupt(&mut self, queue: Queue, sequence: u32, reason: Interruption, out: &mut Outbox) {
        self.queues.deadlines.set((queue, sequence), None);
        let (connection, ring) = (self.id, self.queues.ring_mut(queue));
        let (posted, opcode) = (ring.is_posted(sequence), ring.request(sequence).opcode);
        let entry = ring.special(sequence);
        entry.traits.interrupted = Some(reason);
        let (context, granted) = (entry.context, entry.traits.granted);
        let result = Err(WorkError::Interrupted { reason, posted });
        if !posted {
            self.finish(queue, sequence, result, out);
        }
        if posted || granted {
            out.events.push_back(Event::Interrupted { connection, context, reason });
        } else {
            // It need not wait for its turn: those before it may never finish.
            self.queues.ring_mut(queue).special(sequence).stage = Stage::Reported;
            out.events.push_back(Event::Completed { connection, context, opcode, result });
        }
        self.retire(out);
    }
}
