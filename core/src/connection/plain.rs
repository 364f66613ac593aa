//! The fast path: sends and receives of one segment, that succeed in order.
//!
//! Each function here either does exactly what the general one would, or declines and changes
//! nothing. None decides anything of its own.

use super::Connection;
use super::complete::{moved, received};
use super::ring::Ring;
use crate::id::ConnectionId;
use crate::work::{Completion, Opcode, Queue, Segment, Status};
use crate::{Event, OperationId, Outbox};

impl Connection {
    /// [`post`](Self::post), for a send or receive with no options.
    #[inline(always)]
    pub(crate) fn post_plainly(
        &mut self,
        queue: Queue,
        segment: Segment,
        context: u64,
    ) -> Option<OperationId> {
        let (opcode, longest) = match queue {
            Queue::Send => (Opcode::Send, self.queues.max_message),
            Queue::Receive => (Opcode::Receive, u32::MAX),
        };
        let ring = self.queues.ring(queue);
        if ring.len() >= ring.limit || segment.length.wrapping_sub(1) >= longest {
            return None;
        }
        let request = self.request(opcode, segment.length, 1, false);
        let sequence =
            self.queues.ring_mut(queue).push(request, &[segment], context, segment.length);
        Some(OperationId { attempt: self.attempt, queue, sequence })
    }

    /// [`completion`](Self::completion), for as many as it can from the front. Says how many.
    #[inline(always)]
    pub(crate) fn complete_plainly(
        &mut self,
        completions: &[Completion],
        out: &mut Outbox,
    ) -> usize {
        let (Some(first), true) = (completions.first(), self.queues.flowing) else { return 0 };
        let (connection, queue) = (self.id, first.id.queue());
        let ring = self.queues.ring_mut(queue);
        // Room is announced after the first completion that makes any.
        let run = if ring.blocked { &completions[..1] } else { completions };
        let taken = match queue {
            _ if !ring.is_plain() => 0,
            Queue::Send => usize::from(complete_sends(ring, connection, first, out)),
            Queue::Receive => complete_receives(ring, connection, run, out),
        };
        if taken > 0 && core::mem::take(&mut ring.blocked) {
            out.emit(Event::Writable { connection });
        }
        taken
    }
}

/// One completion speaks for all the unsignalled requests before it. They lie side by side, since a
/// batch does and its last request is signalled.
#[inline(always)]
fn complete_sends(
    ring: &mut Ring,
    connection: ConnectionId,
    it: &Completion,
    out: &mut Outbox,
) -> bool {
    let Some(last) = ring.find(it.id).filter(|_| it.status == Status::SUCCESS) else {
        return false;
    };
    let run = ring.oldest(last.wrapping_add(1));
    let count = run.len() as u32;
    let mut earlier = run.clone().rev().skip(1);
    if ring.head.wrapping_add(count) != last.wrapping_add(1) || earlier.any(|it| it.0.signalled) {
        return false;
    }
    out.events.extend(run.map(|(request, entry)| Event::Completed {
        connection,
        context: entry.context,
        opcode: request.opcode,
        result: Ok(moved(entry.length)),
    }));
    ring.head = last.wrapping_add(1);
    true
}

#[inline(always)]
fn complete_receives(
    ring: &mut Ring,
    connection: ConnectionId,
    all: &[Completion],
    out: &mut Outbox,
) -> usize {
    let run = core::iter::zip(all, ring.oldest(ring.posted));
    let count = (run.clone())
        .take_while(|(it, (request, entry))| {
            it.id == request.id && it.status == Status::SUCCESS && it.length <= entry.length
        })
        .count();
    out.events.extend(run.take(count).map(|(it, (_, entry))| Event::Completed {
        connection,
        context: entry.context,
        opcode: Opcode::Receive,
        result: Ok(received(it)),
    }));
    ring.head = ring.head.wrapping_add(count as u32);
    count
}
