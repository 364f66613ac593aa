//! The operations of one work queue, in the order in which they were accepted.
//!
//! ```text
//!        head              posted              tail
//!          │ with the device │ waiting to post  │ free
//! ```
//!
//! The three counters wrap. Requests and segments lie in arrays of their own, so that a batch is
//! two slices and nothing is copied to post it.

use alloc::vec;
use alloc::vec::Vec;
use core::iter::{Zip, zip};
use core::slice::Iter;

use crate::id::AttemptId;
use crate::work::{Batch, Queue, Segment, WorkId, WorkRequest};
use crate::{Interruption, Transfer, WorkError};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub(super) enum Stage {
    /// Waiting to be posted, or with the device.
    #[default]
    Open,
    /// Its final event waits for its turn.
    Finished(Result<Transfer, WorkError>),
    /// Only its place is left.
    Reported,
}

/// What keeps an entry off the fast path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub(super) struct Traits {
    pub(super) special: bool,
    pub(super) fence: bool,
    pub(super) probe: bool,
    /// It has a registration of its own, which must go before its buffer comes back.
    pub(super) granted: bool,
    pub(super) registering: bool,
    pub(super) interrupted: Option<Interruption>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub(super) struct Entry {
    pub(super) context: u64,
    pub(super) length: u32,
    pub(super) stage: Stage,
    pub(super) traits: Traits,
}

/// Neighbouring entries that can be posted together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    pub(super) queue: Queue,
    pub(super) start: u32,
    pub(super) count: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Ring {
    requests: Vec<WorkRequest>,
    segments: Vec<Segment>,
    entries: Vec<Entry>,
    stride: usize,
    mask: u32,
    first_id: WorkId,
    /// How many entries it takes: none before set-up or after the end.
    pub(super) limit: u32,
    pub(super) head: u32,
    pub(super) posted: u32,
    pub(super) tail: u32,
    /// Where the latest batch began, in case the device takes only part of it.
    latest_batch: u32,
    /// How many entries need the careful path.
    specials: u32,
    /// An operation was refused for lack of room.
    pub(super) blocked: bool,
}

impl Ring {
    pub(super) fn new(attempt: AttemptId, queue: Queue, depth: u32, segments: u32) -> Self {
        let (places, stride) = (depth.next_power_of_two(), segments as usize);
        Self {
            requests: vec![WorkRequest::default(); places as usize],
            segments: vec![Segment::default(); places as usize * stride],
            entries: vec![Entry::default(); places as usize],
            stride,
            mask: places - 1,
            first_id: WorkId::first(attempt, queue),
            limit: depth,
            ..Self::default()
        }
    }

    #[inline]
    pub(super) const fn len(&self) -> u32 {
        self.tail.wrapping_sub(self.head)
    }

    #[inline]
    pub(super) const fn is_plain(&self) -> bool {
        self.specials == 0
    }

    #[inline]
    const fn place(&self, sequence: u32) -> usize {
        (sequence & self.mask) as usize
    }

    #[inline]
    pub(super) fn entry(&self, sequence: u32) -> &Entry {
        &self.entries[self.place(sequence)]
    }

    #[inline]
    pub(super) fn request(&self, sequence: u32) -> &WorkRequest {
        &self.requests[self.place(sequence)]
    }

    /// The only way to change an entry, so that the fast path never meets one that was changed.
    pub(super) fn special(&mut self, sequence: u32) -> &mut Entry {
        let place = self.place(sequence);
        let entry = &mut self.entries[place];
        self.specials += u32::from(!entry.traits.special);
        entry.traits.special = true;
        entry
    }

    pub(super) fn is_open(&self, sequence: u32) -> bool {
        sequence.wrapping_sub(self.head) < self.len() && self.entry(sequence).stage == Stage::Open
    }

    pub(super) const fn is_posted(&self, sequence: u32) -> bool {
        sequence.wrapping_sub(self.head) < self.posted.wrapping_sub(self.head)
    }

    /// The posted entry that `id` names.
    #[inline]
    pub(super) fn find(&self, id: WorkId) -> Option<u32> {
        let sequence = self.head.wrapping_add(id.distance(self.first_id, self.head)?);
        self.is_posted(sequence).then_some(sequence)
    }

    /// The entries from the head up to `end`, as far as they lie side by side.
    #[inline(always)]
    pub(super) fn oldest(&self, end: u32) -> Zip<Iter<'_, WorkRequest>, Iter<'_, Entry>> {
        let first = self.place(self.head);
        let places = first..self.entries.len().min(first + end.wrapping_sub(self.head) as usize);
        zip(&self.requests[places.clone()], &self.entries[places])
    }

    /// Adds an entry. The caller has checked that there is room for it and for its segments.
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        request: WorkRequest,
        segments: &[Segment],
        context: u64,
        length: u32,
    ) -> u32 {
        let (sequence, place) = (self.tail, self.place(self.tail));
        if let [only] = segments {
            self.segments[place * self.stride] = *only;
        } else {
            let filled = segments.iter().filter(|segment| segment.length > 0);
            for (offset, segment) in filled.enumerate() {
                self.segments[place * self.stride + offset] = *segment;
            }
        }
        self.requests[place] = WorkRequest { id: self.first_id.with_sequence(sequence), ..request };
        // Whoever removed the last entry from this place left it open and plain.
        let entry = &mut self.entries[place];
        (entry.context, entry.length) = (context, length);
        self.tail = sequence.wrapping_add(1);
        sequence
    }

    /// Adds entries of one segment while `next` has one and a place lies beside the last.
    ///
    /// `request` gives the request for a sequence and a length. It has a loop of its own, since one
    /// loop for both would not fit the registers.
    #[inline(always)]
    pub(super) fn push_run(
        &mut self,
        mut next: impl FnMut() -> Option<(Segment, u64)>,
        request: impl Fn(u32, u32) -> WorkRequest,
    ) {
        let (first, room) = (self.place(self.tail), self.limit.saturating_sub(self.len()));
        let end = self.entries.len().min(first + room as usize);
        let mut run = Run { ring: self, count: 0, request };
        let Ring { entries, segments, stride, .. } = &mut *run.ring;
        let mut rows = segments[first * *stride..].chunks_exact_mut((*stride).max(1));
        for entry in &mut entries[first..end] {
            let Some([place, ..]) = rows.next() else { break };
            let Some((segment, context)) = next() else { break };
            (*place, entry.context, entry.length) = (segment, context, segment.length);
            run.count += 1;
        }
        run.seal();
        core::mem::forget(run);
    }

    /// Removes the oldest entry.
    pub(super) fn pop(&mut self) -> Entry {
        let place = self.place(self.head);
        let entry = core::mem::take(&mut self.entries[place]);
        self.specials -= u32::from(entry.traits.special);
        if self.posted == self.head {
            self.posted = self.head.wrapping_add(1);
        }
        self.head = self.head.wrapping_add(1);
        entry
    }

    pub(super) fn first_segment(&mut self, sequence: u32) -> &mut Segment {
        let place = self.place(sequence);
        &mut self.segments[place * self.stride]
    }

    /// How many entries from `start` on lie side by side.
    #[inline]
    pub(super) fn run_from(&self, start: u32) -> u32 {
        self.tail.wrapping_sub(start).min(self.mask - (start & self.mask) + 1)
    }

    /// The first of those that wait to be posted, as far as they lie side by side.
    #[inline(always)]
    pub(super) fn waiting(&self, queue: Queue) -> Span {
        Span { queue, start: self.posted, count: self.run_from(self.posted) }
    }

    /// Counts the span as posted.
    #[inline(always)]
    pub(super) fn take_batch(&mut self, attempt: AttemptId, span: Span) -> Batch<'_> {
        let (first, count) = (self.place(span.start), span.count as usize);
        self.latest_batch = span.start;
        self.posted = span.start.wrapping_add(span.count);
        let requests = &mut self.requests[first..first + count];
        // Nothing else would tell that a burst is over, and mlx5 frees slots only at a completion.
        if let Some(last) = requests.last_mut() {
            last.signalled = true;
        }
        let segments = &self.segments[first * self.stride..(first + count) * self.stride];
        Batch::new(attempt, span.queue, requests, segments, self.stride)
    }

    /// Takes back all of the latest batch but its first `taken` entries.
    pub(super) fn unpost(&mut self, taken: u32) {
        let resume = self.latest_batch.wrapping_add(taken);
        if taken < self.posted.wrapping_sub(self.latest_batch) && self.is_posted(resume) {
            self.posted = resume;
        }
    }
}

/// Entries behind the tail that still lack their requests. They get them even if a caller panics.
struct Run<'a, F: Fn(u32, u32) -> WorkRequest> {
    ring: &'a mut Ring,
    count: usize,
    request: F,
}

impl<F: Fn(u32, u32) -> WorkRequest> Drop for Run<'_, F> {
    fn drop(&mut self) {
        self.seal();
    }
}

impl<F: Fn(u32, u32) -> WorkRequest> Run<'_, F> {
    #[inline(always)]
    fn seal(&mut self) {
        let ring = &mut *self.ring;
        let (first, first_id, mut tail) = (ring.place(ring.tail), ring.first_id, ring.tail);
        let places = first..first + self.count;
        for (place, entry) in zip(&mut ring.requests[places.clone()], &ring.entries[places]) {
            let id = first_id.with_sequence(tail);
            *place = WorkRequest { id, ..(self.request)(tail, entry.length) };
            tail = tail.wrapping_add(1);
        }
        ring.tail = tail;
    }
}

/// The sequence numbers from `start` up to `end`.
pub(super) fn between(start: u32, end: u32) -> impl DoubleEndedIterator<Item = u32> {
    (0..end.wrapping_sub(start)).map(move |offset| start.wrapping_add(offset))
}
