//! One operation, from its post until its event is taken.

use crate::operation::{Interruption, Transfer, WorkError};
use crate::vocabulary::work::{Completion, Opcode, Segment, Status, WorkRequest};

bitflags::bitflags! {
    /// What has happened to a slot, and what hangs on it.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
    pub(crate) struct Marks: u16 {
        /// The device is done with it, or will never have it.
        const FINISHED = 1;
        /// Its result is an error.
        const FAILED = 1 << 1;
        /// It has had its event out of turn, or has none.
        const SILENT = 1 << 2;
        /// It is posted, and counts against the read depth.
        const READING = 1 << 3;
        const FENCED = 1 << 4;
        const PROBE = 1 << 5;
        /// It has a registration of its own, which must go before its buffer comes back.
        const LEASED = 1 << 6;
        const REGISTERING = 1 << 7;
        const DEADLINE = 1 << 8;
        const CANCELLED = 1 << 9;
        const TIMED_OUT = 1 << 10;
        /// Its event is always written out, since the executor has to read its buffer for it.
        const ATOMIC = 1 << 11;
        /// It binds the window of the exposure whose number is its context.
        const BINDING = 1 << 12;
        /// Its message has invalidated the key that is now its request's remote one.
        const INVALIDATING = 1 << 13;
    }
}

/// An operation in a work queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Slot {
    pub(crate) request: WorkRequest,
    /// Its segment, unless it has several. Those start at `row` in the queue's table of them.
    pub(crate) segment: Segment,
    pub(super) row: u32,
    pub(crate) context: u64,
    /// Until it is finished, all that it can move.
    pub(super) length: u32,
    pub(super) immediate: Option<u32>,
    pub(super) written: bool,
    pub(super) error: Option<WorkError>,
    pub(crate) marks: Marks,
}

impl Slot {
    /// A request with at most one segment, for a [`Batch`](super::Batch) of your own.
    pub const fn new(request: WorkRequest, segment: Segment) -> Self {
        let (length, marks) = (segment.length, Marks::empty());
        Self {
            request,
            segment,
            row: 0,
            context: 0,
            length,
            immediate: None,
            written: false,
            error: None,
            marks,
        }
    }

    /// The value that was given with it.
    pub const fn context(&self) -> u64 {
        self.context
    }

    /// What it does.
    pub const fn opcode(&self) -> Opcode {
        self.request.opcode
    }

    /// What it has moved, once it has succeeded.
    pub const fn transfer(&self) -> Transfer {
        Transfer { length: self.length, immediate: self.immediate, written: self.written }
    }

    pub(crate) fn result(&self) -> Result<Transfer, WorkError> {
        self.error.map_or(Ok(self.transfer()), Err)
    }

    pub(crate) const fn interruption(&self) -> Option<Interruption> {
        if self.marks.contains(Marks::CANCELLED) {
            Some(Interruption::Cancelled)
        } else if self.marks.contains(Marks::TIMED_OUT) {
            Some(Interruption::TimedOut)
        } else {
            None
        }
    }

    /// Takes what its completion says. Only the id of a failed one can be trusted, so the caller
    /// says whether this is a receive.
    #[inline(always)]
    pub(crate) fn complete(&mut self, completion: &Completion, receives: bool) {
        let Completion { status, length, immediate, written, .. } = *completion;
        match status {
            Status::SUCCESS if !receives => {}
            Status::SUCCESS if length <= self.length || written => {
                (self.length, self.immediate, self.written) = (length, immediate, written)
            }
            _ => self.complete_unusually(completion, receives),
        }
    }

    #[cold]
    #[inline]
    fn complete_unusually(&mut self, completion: &Completion, receives: bool) {
        match (completion.status, completion.immediate) {
            (Status::INVALIDATED, Some(key)) if receives && completion.length <= self.length => {
                (self.length, self.request.remote_key) = (completion.length, key);
                self.marks |= Marks::INVALIDATING;
            }
            (Status::FLUSHED, _) => self.fail(WorkError::Flushed),
            (status, _) if status.is_success() => {
                self.fail(WorkError::Failed(Status::LOCAL_LENGTH))
            }
            (status, _) => self.fail(WorkError::Failed(status)),
        }
    }

    pub(crate) fn fail(&mut self, error: WorkError) {
        self.error = Some(error);
        self.marks |= Marks::FINISHED | Marks::FAILED;
    }
}
