//! Accepting operations, and handing them to the device in batches.

use super::grants::Purpose;
use super::ring::{Ring, Span, Stage, between};
use super::{Connection, Role, State, Step};
use crate::action::Access;
use crate::device::Attachment;
use crate::failure::Failure;
use crate::timers::Timers;
use crate::work::{Batch, Opcode, Queue, Segment, WorkRequest};
use crate::{OperationId, Outbox, Refusal, Work, WorkError};

/// siw sends this much without a copy, and TCP may need the pages after a later request completes.
const IWARP_ZERO_COPY: u32 = 4096;

/// Both work queues, and what the device allows on them.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Queues {
    pub(super) send: Ring,
    pub(super) receive: Ring,
    pub(super) deadlines: Timers<(Queue, u32)>,
    /// The connection is ready and nothing holds its sends.
    pub(super) flowing: bool,
    pub(super) reads_in_flight: u32,
    /// Posted entries that never completed, and so may still lie in the completion queue.
    pub(super) unaccounted: u32,
    /// The probe's memory, between its registration and its place in a ring.
    pub(super) probe: Option<Segment>,
    iwarp: bool,
    pub(super) max_message: u32,
    read_segments: u32,
    pub(super) flagging: Flagging,
}

/// Which sends and writes are signalled, and which go inline.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub(super) struct Flagging {
    /// One is signalled if these bits of its sequence are set, so that room returns steadily.
    signal_mask: u32,
    /// And if it is at least this long.
    signal_from: u32,
    inline: u32,
}

impl Flagging {
    /// The request at `sequence`, but for its id and what it says to the peer.
    #[inline(always)]
    pub(super) fn request(self, opcode: Opcode, sequence: u32, length: u32) -> WorkRequest {
        let carries_data = matches!(opcode, Opcode::Send | Opcode::Write);
        WorkRequest {
            opcode,
            // siw can complete a send before an earlier read, so no read is ever implied.
            signalled: !carries_data
                || !sequence & self.signal_mask == 0
                || length >= self.signal_from,
            inline: carries_data && length.wrapping_sub(1) < self.inline,
            segments: 1,
            ..WorkRequest::default()
        }
    }
}

impl Queues {
    #[inline]
    pub(super) const fn ring(&self, queue: Queue) -> &Ring {
        match queue {
            Queue::Send => &self.send,
            Queue::Receive => &self.receive,
        }
    }

    #[inline]
    pub(super) const fn ring_mut(&mut self, queue: Queue) -> &mut Ring {
        match queue {
            Queue::Send => &mut self.send,
            Queue::Receive => &mut self.receive,
        }
    }

    /// Whether the device still owes a completion.
    pub(super) fn in_flight(&self) -> bool {
        [&self.send, &self.receive].into_iter().any(|ring| {
            let owed = |sequence| ring.is_open(sequence) && ring.request(sequence).signalled;
            between(ring.head, ring.posted).rev().any(owed)
        })
    }

    /// How many of the user's operations have no final event yet.
    pub(super) fn operations(&self) -> u32 {
        let count = |ring: &Ring| {
            let entries = between(ring.head, ring.tail).map(|sequence| ring.entry(sequence));
            entries.filter(|entry| entry.stage != Stage::Reported && !entry.traits.probe).count()
        };
        (count(&self.send) + count(&self.receive)) as u32
    }
}

impl Connection {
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
        let queue = work.opcode.queue();
        if self.queues.ring(queue).len() >= self.queues.ring(queue).limit {
            return Err(self.why_no_room(queue));
        }
        let (length, count) = self.measure(work)?;
        let request = self.queues.flagging.request(work.opcode, self.queues.send.tail, length);
        let request = WorkRequest {
            inline: request.inline && !work.opaque,
            segments: count as u8,
            immediate: work.immediate,
            remote_key: work.remote.key(),
            remote_address: work.remote.address(),
            ..request
        };
        let sequence = self.queues.ring_mut(queue).push(request, &work.segments, context, length);
        if work.opcode == Opcode::Read || (work.fence && queue == Queue::Send) {
            self.order_carefully(sequence, work.fence, out);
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
        let ring = &mut self.queues.send;
        if ring.len() >= ring.limit {
            return Err(self.why_no_room(Queue::Send));
        }
        let reads = self.queues.iwarp && self.info.reads.issued > 0;
        let request = WorkRequest {
            opcode: if reads { Opcode::Read } else { Opcode::Write },
            signalled: true,
            segments: reads.into(),
            ..WorkRequest::default()
        };
        let sequence = ring.push(request, &[Segment { length: 0, ..anywhere }], context, 0);
        if reads {
            ring.special(sequence);
        }
        Ok(OperationId { attempt: self.attempt, queue: Queue::Send, sequence })
    }

    #[cold]
    fn why_no_room(&mut self, queue: Queue) -> Refusal {
        if let Err(refusal) = self.require_queue_pair() {
            return refusal;
        }
        self.queues.ring_mut(queue).blocked = true;
        Refusal::QueueFull
    }

    pub(super) fn require_queue_pair(&self) -> Result<(), Refusal> {
        match self.state {
            State::Closing | State::Closed => Err(Refusal::Ended),
            _ if self.facts.setup_reached => Ok(()),
            _ => Err(Refusal::NotSetUp),
        }
    }

    /// Checks here what a device would refuse obscurely, or fail the queue pair for.
    #[inline(always)]
    fn measure(&self, work: &Work<'_>) -> Result<(u32, u32), Refusal> {
        let (queues, opcode) = (&self.queues, work.opcode);
        let length: u64 = work.segments.iter().map(|segment| u64::from(segment.length)).sum();
        let count = work.segments.iter().filter(|segment| segment.length > 0).count() as u32;
        let (longest, most) = match opcode {
            Opcode::Receive => (u32::MAX, self.info.capacity.segments),
            Opcode::Read => (queues.max_message, queues.read_segments),
            Opcode::Send | Opcode::Write => (queues.max_message, self.info.capacity.segments),
        };
        let fills = matches!(opcode, Opcode::Receive | Opcode::Read);
        if count > most {
            Err(Refusal::TooManySegments { count, limit: most })
        } else if length > u64::from(longest) {
            Err(Refusal::TooLong { length, limit: longest })
        } else if matches!(opcode, Opcode::Read | Opcode::Write) && length > work.remote.len() {
            Err(Refusal::RemoteTooShort {
                length: length as u32,
                available: work.remote.len() as u32,
            })
        } else if work.immediate.is_some() && (fills || queues.iwarp) {
            Err(Refusal::ImmediateUnsupported)
        } else if opcode == Opcode::Read && self.info.reads.issued == 0 {
            Err(Refusal::ReadsUnsupported)
        } else if fills && length == 0 && queues.iwarp {
            Err(Refusal::EmptyBuffer)
        } else {
            Ok((length as u32, count))
        }
    }

    fn order_carefully(&mut self, sequence: u32, fence: bool, out: &mut Outbox) {
        // On iWARP a read's answer is a remote write, which no pool allows.
        let sink = self.queues.iwarp && self.queues.send.request(sequence).opcode == Opcode::Read;
        let entry = self.queues.send.special(sequence);
        entry.traits.fence = fence;
        (entry.traits.granted, entry.traits.registering) = (sink, sink);
        if sink {
            let (context, length) = (entry.context, entry.length.into());
            self.open_grant(Purpose::Sink(sequence), context, length, Access::RemoteWrite, out);
        }
    }

    /// The next batch to post. Call it until there is none, and after a batch that the device did
    /// not take whole, call [`post_failed`](Self::post_failed) before anything else.
    pub fn flush(&mut self, out: &mut Outbox) -> Option<Batch<'_>> {
        let Some(span) = self.next_span(u32::MAX) else {
            self.advance(out);
            return None;
        };
        Some(self.take_batch(span))
    }

    /// Says that the device took only `taken` requests of the latest batch, which ends the attempt.
    pub fn post_failed(&mut self, queue: Queue, taken: u32, failure: Failure, out: &mut Outbox) {
        if self.state < State::Closing {
            self.queues.ring_mut(queue).unpost(taken);
            self.fail(failure.into(), out);
            self.advance(out);
        }
    }

    pub(crate) fn wants_flush(&self) -> bool {
        self.next_span(1).is_some()
    }

    /// Receives go first: a send may be the peer's cue to use them.
    #[inline]
    pub(crate) fn next_span(&self, at_most: u32) -> Option<Span> {
        let span = |queue| {
            let ring = self.queues.ring(queue);
            if ring.posted == ring.tail {
                None
            } else if ring.is_plain() && self.queues.flowing {
                Some(ring.waiting(queue))
            } else {
                self.careful_span(queue, at_most)
            }
        };
        span(Queue::Receive).or_else(|| span(Queue::Send))
    }

    fn careful_span(&self, queue: Queue, at_most: u32) -> Option<Span> {
        let ring = self.queues.ring(queue);
        let start = between(ring.posted, ring.tail).find(|&sequence| ring.is_open(sequence))?;
        let mut reads = self.queues.reads_in_flight;
        let may_go = |sequence: &u32| {
            let (entry, read) =
                (ring.entry(*sequence), ring.request(*sequence).opcode == Opcode::Read);
            let let_through = queue == Queue::Receive
                || self.queues.flowing
                || (entry.traits.probe && self.step() == Some(Step::AwaitPeer));
            let waits = entry.traits.registering
                || (entry.traits.fence && reads > 0)
                || (read && reads >= self.info.reads.issued.into());
            reads += u32::from(read);
            entry.stage == Stage::Open && let_through && !waits
        };
        let end = start.wrapping_add(ring.run_from(start).min(at_most));
        let count = between(start, end).take_while(may_go).count() as u32;
        (count > 0).then_some(Span { queue, start, count })
    }

    #[inline]
    pub(crate) fn take_batch(&mut self, span: Span) -> Batch<'_> {
        let ring = self.queues.ring(span.queue);
        if !ring.is_plain() {
            let sequences = between(span.start, span.start.wrapping_add(span.count));
            let reads = sequences.filter(|&sequence| ring.request(sequence).opcode == Opcode::Read);
            self.queues.reads_in_flight += reads.count() as u32;
        }
        self.queues.ring_mut(span.queue).take_batch(self.attempt, span)
    }

    pub(super) fn build_queues(&mut self, attachment: &Attachment) {
        let (capacity, iwarp) = (self.info.capacity, self.info.is_iwarp());
        let ring = |queue, depth| Ring::new(self.attempt, queue, depth, capacity.segments);
        let probe = self.queues.probe;
        self.queues = Queues {
            send: ring(Queue::Send, capacity.send_depth),
            receive: ring(Queue::Receive, capacity.receive_depth),
            iwarp,
            max_message: attachment.max_message,
            read_segments: match attachment.limits.read_segments {
                _ if iwarp => 1,
                limit => limit.clamp(1, capacity.segments),
            },
            flagging: Flagging {
                signal_mask: (capacity.send_depth / 2).next_power_of_two().min(64) - 1,
                signal_from: if iwarp { IWARP_ZERO_COPY } else { u32::MAX },
                inline: capacity.inline,
            },
            ..Queues::default()
        };
        if let Some(segment) = probe {
            let opcode = match self.info.role {
                Role::Connector => Opcode::Send,
                Role::Acceptor => Opcode::Receive,
            };
            let request =
                WorkRequest { opcode, signalled: true, segments: 1, ..Default::default() };
            let ring = self.queues.ring_mut(opcode.queue());
            let sequence = ring.push(request, &[segment], 0, segment.length);
            ring.special(sequence).traits.probe = true;
        }
    }

    /// Lets through what waited for `Ready`.
    pub(super) fn open_queues(&mut self, out: &mut Outbox) {
        self.update_flow();
        if self.info.reads.issued == 0 {
            for sequence in between(self.queues.send.posted, self.queues.send.tail) {
                if self.queues.send.request(sequence).opcode == Opcode::Read {
                    self.finish(Queue::Send, sequence, Err(WorkError::ReadsUnsupported), out);
                }
            }
        }
        self.retire(out);
    }

    pub(super) fn update_flow(&mut self) {
        // On iWARP the connector must send the first message.
        let held = self.queues.iwarp
            && self.info.role == Role::Acceptor
            && !self.facts.received
            && !self.config.acceptor_sends_first;
        self.queues.flowing = self.state == State::Ready && !held;
    }

    /// Takes and posts nothing more.
    pub(super) fn shut_queues(&mut self, out: &mut Outbox) {
        self.update_flow();
        for queue in [Queue::Receive, Queue::Send] {
            let ring = self.queues.ring_mut(queue);
            (ring.limit, ring.blocked) = (0, false);
            for sequence in between(ring.posted, ring.tail) {
                self.finish(queue, sequence, Err(WorkError::NotPosted), out);
            }
        }
        self.retire(out);
    }
}
