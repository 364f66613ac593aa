//! Cancelling operations, and their deadlines.

use super::{Connection, Handled};
use crate::queue::Marks;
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
        self.ring_mut(queue).slot_mut(sequence).marks |= Marks::DEADLINE;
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
        let (ring, spent) =
            (self.ring(queue), Marks::PROBE | Marks::SILENT | Marks::CANCELLED | Marks::TIMED_OUT);
        attempt == self.attempt
            && ring.is_open(sequence)
            && !ring.slot(sequence).marks.intersects(spent)
    }

    fn interrupt(&mut self, queue: Queue, sequence: u32, reason: Interruption, out: &mut Outbox) {
        self.queues.deadlines.set((queue, sequence), None);
        let (connection, ring) = (self.id, self.ring_mut(queue));
        let (posted, slot) = (ring.is_posted(sequence), ring.slot_mut(sequence));
        slot.marks |= match reason {
            Interruption::Cancelled => Marks::CANCELLED,
            Interruption::TimedOut => Marks::TIMED_OUT,
        };
        let (context, opcode, leased) =
            (slot.context, slot.opcode(), slot.marks.contains(Marks::LEASED));
        let error = WorkError::Interrupted { reason, posted };
        if !posted {
            self.abandon(queue, sequence, error, out);
        }
        if posted || leased {
            out.events.push_back(Event::Interrupted { connection, context, reason });
        } else {
            // It need not wait for its turn: those before it may never finish.
            self.ring_mut(queue).mark(sequence, Marks::SILENT);
            let result = Err(error);
            out.events.push_back(Event::Completed { connection, context, opcode, result });
        }
        self.retire(out);
    }
}
