//! The operations of one work queue, in the order in which they were accepted.
//!
//! ```text
//! delivered          done              posted            gate          tail
//!     │ event is due │ with the device │ can be posted   │ held back   │ free
//! ```
//!
//! A post writes the slot at `tail`, a flush hands `posted..gate` to the device as a slice, a
//! completion moves `done`, and an event is a view of the slot at `delivered`. The cursors wrap.
//! `gate` is worked out when it is needed, from the read depth and the fences.
//!
//! Room returns at `done`, so that it does not depend on when events are taken. The ring grows if
//! a post would reach a slot whose event is still due.

use alloc::vec;
use alloc::vec::Vec;

use super::batch::Batch;
use super::slot::{Marks, Slot};
use crate::id::AttemptId;
use crate::operation::WorkError;
use crate::vocabulary::work::{Completion, Queue, Segment, Status, WorkId, WorkRequest};

/// Neighbouring slots that can be posted together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    start: u32,
    count: u32,
}

/// The slots that one completion has finished, and all their marks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Taken {
    pub first: u32,
    pub last: u32,
    pub marks: Marks,
}

/// How many completions a ring has taken, and over how many slots that has moved `done`.
pub(crate) struct Progress {
    pub completions: usize,
    pub slots: u32,
    /// The last of them, if it has left `done` where it was.
    pub unusual: Option<Taken>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(crate) struct Ring {
    /// As many as a power of two.
    slots: Vec<Slot>,
    mask: u32,
    /// A row of `stride` segments for each slot of a lap, once a request has had several.
    rows: Vec<Segment>,
    stride: u32,
    /// No batch goes on past a multiple of this, which is the number of slots before any growth.
    lap: u32,
    first_id: WorkId,
    /// How many operations it takes: none before set-up or after the end.
    pub limit: u32,
    delivered: u32,
    done: u32,
    posted: u32,
    tail: u32,
    /// Where the latest batch began, in case the device takes only part of it.
    latest_batch: u32,
    reads: u32,
    /// Whether a slot that waits may have to wait longer, or is to be passed over.
    gated: bool,
    /// Whether an operation was refused for lack of room.
    pub blocked: bool,
}

impl Ring {
    pub fn new(attempt: AttemptId, queue: Queue, depth: u32, stride: u32) -> Self {
        let (lap, first_id) = (depth.next_power_of_two(), WorkId::first(attempt, queue));
        let slots = vec![Slot::new(WorkRequest::default(), Segment::default()); lap as usize];
        Self { slots, mask: lap - 1, stride, lap, first_id, limit: depth, ..Self::default() }
    }

    #[cfg(test)]
    pub fn starting_at(self, first: u32) -> Self {
        Self { delivered: first, done: first, posted: first, tail: first, ..self }
    }

    fn index(&self, sequence: u32) -> usize {
        (sequence & self.mask) as usize
    }

    #[inline]
    pub fn slot(&self, sequence: u32) -> &Slot {
        &self.slots[self.index(sequence)]
    }

    #[inline]
    pub fn slot_mut(&mut self, sequence: u32) -> &mut Slot {
        let index = self.index(sequence);
        &mut self.slots[index]
    }

    /// The sequence of the next post.
    pub const fn tail(&self) -> u32 {
        self.tail
    }

    #[inline]
    pub const fn has_room(&self) -> bool {
        self.tail.wrapping_sub(self.done) < self.limit
    }

    #[inline]
    pub const fn is_posted(&self, sequence: u32) -> bool {
        sequence.wrapping_sub(self.done) < self.posted.wrapping_sub(self.done)
    }

    pub fn is_open(&self, sequence: u32) -> bool {
        sequence.wrapping_sub(self.done) < self.tail.wrapping_sub(self.done)
            && !self.slot(sequence).marks.contains(Marks::FINISHED)
    }

    pub fn with_device(&self) -> impl DoubleEndedIterator<Item = u32> + use<> {
        between(self.done, self.posted)
    }

    pub fn waiting(&self) -> impl Iterator<Item = u32> + use<> {
        between(self.posted, self.tail)
    }

    /// Whether there is room, and the slot at `tail` is then free.
    #[inline]
    pub fn make_room(&mut self) -> bool {
        self.tail.wrapping_sub(self.delivered) < self.limit || self.grow()
    }

    /// Writes the slot at `tail`, for which room must have been made.
    #[inline(always)]
    pub fn push(
        &mut self,
        (request, length): (WorkRequest, u32),
        segments: &[Segment],
        context: u64,
    ) -> u32 {
        let sequence = self.tail;

        let (id, index) = (self.first_id.with_sequence(sequence), self.index(sequence));
        let slot = &mut self.slots[index];
        (slot.request, slot.context) = (WorkRequest { id, ..request }, context);
        (slot.length, slot.immediate, slot.written) = (length, None, false);
        (slot.error, slot.marks) = (None, Marks::empty());
        match segments {
            [] => {}
            [only] => slot.segment = *only,
            several => self.write_row(sequence, several),
        }
        self.gated |= request.opcode.is_answered();
        self.tail = sequence.wrapping_add(1);
        sequence
    }

    #[cold]
    fn grow(&mut self) -> bool {
        if self.has_room() && self.tail.wrapping_sub(self.delivered) > self.mask {
            // Each slot is then in both of the places that its sequence may name.
            self.slots.extend_from_within(..);
            self.mask = self.mask << 1 | 1;
        }
        self.has_room()
    }

    #[inline]
    fn write_row(&mut self, sequence: u32, segments: &[Segment]) {
        if self.rows.is_empty() {
            self.rows = vec![Segment::default(); (self.lap * self.stride) as usize];
        }
        let (row, index) = ((sequence & (self.lap - 1)) * self.stride, self.index(sequence));
        let (slot, mut next) = (&mut self.slots[index], row as usize);
        for segment in segments.iter().filter(|segment| segment.length > 0) {
            (self.rows[next], slot.segment, next) = (*segment, *segment, next + 1);
        }
        slot.row = row;
    }

    /// Marks a slot in a way that the gate must see.
    pub fn mark(&mut self, sequence: u32, marks: Marks) {
        self.slot_mut(sequence).marks |= marks;
        self.gated = true;
    }

    /// The front of `posted..gate`, as far as it lies side by side.
    #[inline]
    pub fn postable(&self, read_depth: u8) -> Option<Span> {
        if self.posted == self.tail {
            return None;
        }
        let (start, gate) =
            if self.gated { self.gate(read_depth)? } else { (self.posted, self.tail) };
        let count = gate.wrapping_sub(start).min(self.lap - (start & (self.lap - 1)));
        Some(Span { start, count })
    }

    /// The first slot that waits and was not withdrawn, and the gate, if that lies after it.
    #[inline]
    fn gate(&self, read_depth: u8) -> Option<(u32, u32)> {
        let (mut start, mut gate, mut reads) = (self.posted, self.posted, self.reads);
        while gate != self.tail {
            let Slot { request, marks, .. } = self.slot(gate);
            let answered = request.opcode.is_answered();
            if marks.contains(Marks::FINISHED) && gate == start {
                start = start.wrapping_add(1);
            } else if marks.intersects(Marks::FINISHED | Marks::REGISTERING)
                || (marks.contains(Marks::FENCED) && reads > 0)
                || (answered && reads >= read_depth.into())
            {
                break;
            } else {
                reads += u32::from(answered);
            }
            gate = gate.wrapping_add(1);
        }
        (gate != start).then_some((start, gate))
    }

    /// The probe alone, if that is the next to be posted.
    pub fn probe(&self) -> Option<Span> {
        let first = self.waiting().next().filter(|&it| self.is_open(it))?;
        self.slot(first).marks.contains(Marks::PROBE).then_some(Span { start: first, count: 1 })
    }

    /// Whether anything waits but `span`.
    #[inline]
    pub const fn waits_after(&self, span: Span) -> bool {
        span.start.wrapping_add(span.count) != self.tail
    }

    pub const fn has_waiting(&self) -> bool {
        self.posted != self.tail
    }

    /// Counts `span` as posted.
    #[inline]
    pub fn post(&mut self, attempt: AttemptId, queue: Queue, span: Span) -> Batch<'_> {
        let first = self.index(span.start);
        let slots = &mut self.slots[first..first + span.count as usize];
        (self.latest_batch, self.posted) = (span.start, span.start.wrapping_add(span.count));
        if self.gated {
            for slot in slots.iter_mut().filter(|slot| slot.request.opcode.is_answered()) {
                slot.marks |= Marks::READING;
                self.reads += 1;
            }
            self.gated = self.posted != self.tail;
        }
        // Nothing else would tell that a burst is over, and mlx5 frees slots only at a completion.
        if let Some(last) = slots.last_mut() {
            last.request.signalled = true;
        }
        Batch { attempt, queue, slots, rows: &self.rows }
    }

    /// Takes back all of the latest batch but its first `taken` slots.
    pub fn unpost(&mut self, taken: u32) {
        let resume = self.latest_batch.wrapping_add(taken);
        if taken < self.posted.wrapping_sub(self.latest_batch) && self.is_posted(resume) {
            self.posted = resume;
        }
    }

    /// Finishes the slots that a completion speaks for, unless it is stale.
    #[inline(always)]
    pub fn finish(&mut self, completion: &Completion) -> Option<Taken> {
        let ahead = completion
            .id
            .distance(self.first_id, self.done)
            .filter(|&it| it < self.posted.wrapping_sub(self.done))?;
        let last = self.done.wrapping_add(ahead);
        let index = self.index(last);
        let slot =
            self.slots.get_mut(index).filter(|slot| !slot.marks.contains(Marks::FINISHED))?;
        let (status, receives) = (completion.status, self.first_id.queue() == Queue::Receive);
        slot.complete(completion, receives);
        let mut taken = Taken { first: last, last, marks: release(slot, &mut self.reads) };
        if ahead > 0 && !receives {
            // An unsignalled request that succeeds stays silent, and the next completion of its
            // batch speaks for it. Before a flush it may also have been lost.
            let earlier = self.slots[index.saturating_sub(ahead as usize)..index].iter_mut();
            for slot in earlier.rev().take_while(|slot| !slot.request.signalled) {
                if status == Status::FLUSHED && !slot.marks.contains(Marks::FINISHED) {
                    slot.fail(WorkError::Flushed);
                }
                slot.marks |= Marks::FINISHED;
                taken.marks |= slot.marks;
                taken.first = taken.first.wrapping_sub(1);
            }
        }
        Some(taken)
    }

    /// Takes completions, and moves `done` while they say that the oldest slots have simply
    /// succeeded. It stops at one that is stale, and after one that can mean more.
    #[inline(always)]
    pub fn complete(&mut self, completions: &[Completion]) -> Progress {
        let (before, mut rest, mut unusual) = (self.done, completions.iter(), None);
        while let Some(taken) = rest.as_slice().first().and_then(|it| self.finish(it)) {
            rest.next();
            if taken.marks != Marks::FINISHED || taken.first != self.done {
                unusual = Some(taken);
                break;
            }
            self.done = taken.last.wrapping_add(1);
            if self.gated {
                break;
            }
        }
        Progress {
            completions: completions.len() - rest.len(),
            slots: self.done.wrapping_sub(before),
            unusual,
        }
    }

    /// Whether the end of one slot can let others go.
    pub const fn is_gated(&self) -> bool {
        self.gated
    }

    /// Finishes a slot that no completion will speak for, and says whether it was open.
    pub fn abandon(&mut self, sequence: u32, error: WorkError) -> bool {
        let (open, index) = (self.is_open(sequence), self.index(sequence));
        if open {
            self.slots[index].fail(error);
            release(&mut self.slots[index], &mut self.reads);
            self.gated = true;
        }
        open
    }

    /// The slot at `done`, unless the ring ends there.
    #[inline]
    pub fn oldest(&self) -> Option<&Slot> {
        (self.done != self.tail).then(|| self.slot(self.done))
    }

    /// Drops the slot at `done`, whose event the caller makes. No earlier event may be due.
    pub const fn retire_one(&mut self) {
        if self.posted == self.done {
            self.posted = self.done.wrapping_add(1);
        }
        self.done = self.done.wrapping_add(1);
        self.delivered = self.done;
    }

    pub const fn has_undelivered(&self) -> bool {
        self.delivered != self.done
    }

    /// The first slot whose event is due.
    #[inline]
    pub fn undelivered(&self) -> &Slot {
        self.slot(self.delivered)
    }

    /// Takes the event of one slot, which must be due.
    #[inline]
    pub fn deliver(&mut self) -> &Slot {
        let index = self.index(self.delivered);
        self.delivered = self.delivered.wrapping_add(1);
        &self.slots[index]
    }

    /// The same for at least one slot and at most `most`.
    #[inline]
    pub fn deliver_all(&mut self, most: u32) -> &[Slot] {
        let rest = &self.slots[self.index(self.delivered)..];
        let slots = &rest[..rest.len().min(most as usize)];
        self.delivered = self.delivered.wrapping_add(slots.len() as u32);
        slots
    }
}

/// Marks a slot as finished, and gives all its marks.
#[inline]
fn release(slot: &mut Slot, reads: &mut u32) -> Marks {
    if slot.marks.contains(Marks::READING) {
        slot.marks -= Marks::READING;
        *reads -= 1;
    }
    slot.marks |= Marks::FINISHED;
    slot.marks
}

/// The sequence numbers from `start` up to `end`.
pub(crate) fn between(start: u32, end: u32) -> impl DoubleEndedIterator<Item = u32> {
    (0..end.wrapping_sub(start)).map(move |offset| start.wrapping_add(offset))
}
