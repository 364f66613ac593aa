//! The fast path: sends and receives of one segment, that succeed in order.
//!
//! Each function here either does exactly what the general one would, or declines and changes
//! nothing. None decides anything of its own.

use super::Connection;
use super::complete::{moved, received};
use super::ring::Ring;
use crate::id::ConnectionId;
use crate::work::{Batch, Completion, Opcode, Queue, Segment, Status};
use crate::{Event, OperationId, Outbox, Transfer};

/// Takes a run of operations that have succeeded, in place of their `Completed` events.
#[doc(hidden)]
pub trait Successes {
    /// Each comes as its context, its opcode and what it moved.
    fn take(
        &mut self,
        connection: ConnectionId,
        run: impl Iterator<Item = (u64, Opcode, Transfer)>,
    );
}

impl Successes for Outbox {
    #[inline(always)]
    fn take(
        &mut self,
        connection: ConnectionId,
        run: impl Iterator<Item = (u64, Opcode, Transfer)>,
    ) {
        for (context, opcode, transfer) in run {
            self.emit(|| Event::Completed { connection, context, opcode, result: Ok(transfer) });
        }
    }
}

impl Connection {
    /// The opcode of a plain operation on `queue`, and the most bytes that it can have.
    #[inline(always)]
    const fn terms(&self, queue: Queue) -> (Opcode, u32) {
        match queue {
            Queue::Send => (Opcode::Send, self.queues.max_message),
            Queue::Receive => (Opcode::Receive, u32::MAX),
        }
    }

    /// [`post`](Self::post), for a send or receive with no options.
    #[inline(always)]
    pub(crate) fn post_plainly(
        &mut self,
        queue: Queue,
        segment: Segment,
        context: u64,
    ) -> Option<OperationId> {
        let ((opcode, longest), flagging) = (self.terms(queue), self.queues.flagging);
        let ring = self.queues.ring_mut(queue);
        if ring.len() >= ring.limit || !(1..=longest).contains(&segment.length) {
            return None;
        }
        let request = flagging.request(opcode, ring.tail, segment.length);
        let sequence = ring.push(request, &[segment], context, segment.length);
        Some(OperationId { attempt: self.attempt, queue, sequence })
    }

    /// The same for as many as it can take at once. `next` is asked only while there is room, and
    /// must give a segment of at least one byte and at most the number that it is told.
    #[inline(always)]
    pub(crate) fn post_run(
        &mut self,
        queue: Queue,
        mut next: impl FnMut(u32) -> Option<(Segment, u64)>,
    ) {
        let ((opcode, longest), flagging) = (self.terms(queue), self.queues.flagging);
        self.queues.ring_mut(queue).push_run(
            #[inline(always)]
            || next(longest),
            move |sequence, length| flagging.request(opcode, sequence, length),
        );
    }

    /// Whether all that waits can be posted as it is.
    #[inline(always)]
    pub(crate) const fn is_plain(&self) -> bool {
        self.queues.flowing && self.queues.receive.is_plain() && self.queues.send.is_plain()
    }

    /// What [`flush`](Self::flush) would give for `queue`, if the connection [is plain](Self::is_plain).
    #[inline(always)]
    pub(crate) fn flush_plainly(&mut self, queue: Queue) -> Option<Batch<'_>> {
        let ring = self.queues.ring_mut(queue);
        (ring.posted != ring.tail).then(|| ring.take_batch(self.attempt, ring.waiting(queue)))
    }

    /// [`completion`](Self::completion), for as many as it can from the front. Says how many.
    #[inline(always)]
    pub(crate) fn complete_plainly(
        &mut self,
        completions: &[Completion],
        out: &mut impl Successes,
    ) -> usize {
        let (Some(first), true) = (completions.first(), self.queues.flowing) else { return 0 };
        match first.id.queue() {
            Queue::Send => usize::from(complete_sends(&mut self.queues.send, self.id, first, out)),
            Queue::Receive => {
                complete_receives(&mut self.queues.receive, self.id, completions, out)
            }
        }
    }

    /// Follows [`complete_plainly`](Self::complete_plainly), if that has taken any on `queue`.
    #[inline(always)]
    pub(crate) fn announce_room(&mut self, queue: Queue, out: &mut Outbox) {
        let ring = self.queues.ring_mut(queue);
        if ring.blocked {
            ring.blocked = false;
            out.emit(|| Event::Writable { connection: self.id });
        }
    }
}

/// One completion speaks for all the unsignalled requests before it. They lie side by side, since a
/// batch does and its last request is signalled.
#[inline(always)]
fn complete_sends(
    ring: &mut Ring,
    connection: ConnectionId,
    it: &Completion,
    out: &mut impl Successes,
) -> bool {
    let last = ring.find(it.id).filter(|_| it.status == Status::SUCCESS && ring.is_plain());
    let Some(end) = last.map(|last| last.wrapping_add(1)) else { return false };
    let run = ring.oldest(end);
    let mut earlier = run.clone().rev().skip(1);
    if ring.head.wrapping_add(run.len() as u32) != end || earlier.any(|it| it.0.signalled) {
        return false;
    }
    out.take(connection, run.map(|(it, entry)| (entry.context, it.opcode, moved(entry.length))));
    ring.head = end;
    true
}

#[inline(always)]
fn complete_receives(
    ring: &mut Ring,
    connection: ConnectionId,
    all: &[Completion],
    out: &mut impl Successes,
) -> usize {
    // Room is announced after the first completion that makes any.
    let most = if ring.blocked { 1 } else { all.len() };
    let count = core::iter::zip(&all[..most], ring.oldest(ring.posted))
        .take_while(|(it, (request, entry))| {
            it.id == request.id && it.status == Status::SUCCESS && it.length <= entry.length
        })
        .count();
    if count == 0 || !ring.is_plain() {
        return 0;
    }
    let run = core::iter::zip(&all[..count], ring.oldest(ring.posted));
    out.take(
        connection,
        run.map(|(it, (_, entry))| (entry.context, Opcode::Receive, received(it))),
    );
    ring.head = ring.head.wrapping_add(count as u32);
    count
}
