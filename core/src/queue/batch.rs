//! Work requests on their way to a device.

use core::slice;

use super::slot::Slot;
use crate::id::AttemptId;
use crate::vocabulary::work::{Queue, Segment, WorkRequest};

/// A chain of work requests for one queue, borrowed from the ring that they live in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Batch<'a> {
    pub(super) attempt: AttemptId,
    pub(super) queue: Queue,
    pub(super) slots: &'a [Slot],
    pub(super) rows: &'a [Segment],
}

impl<'a> Batch<'a> {
    /// A batch of your own, to try a backend with.
    pub const fn new(attempt: AttemptId, queue: Queue, slots: &'a [Slot]) -> Self {
        Self { attempt, queue, slots, rows: &[] }
    }

    /// Whose queue pair it is for, unless it is for a [shared receive queue](AttemptId::shared_queue).
    pub const fn attempt(&self) -> AttemptId {
        self.attempt
    }

    /// Which queue it is for.
    pub const fn queue(&self) -> Queue {
        self.queue
    }

    /// How many requests it has.
    pub const fn len(&self) -> usize {
        self.slots.len()
    }

    /// Whether it has none.
    pub const fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// Each request with its segments. Even an empty list of segments points at readable memory,
    /// which some providers rely on.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&'a WorkRequest, &'a [Segment])> + use<'a> {
        let rows = self.rows;
        self.slots.iter().map(move |slot| {
            let count = usize::from(slot.request.segments);
            let all =
                if count > 1 { &rows[slot.row as usize..] } else { slice::from_ref(&slot.segment) };
            (&slot.request, &all[..count])
        })
    }
}
