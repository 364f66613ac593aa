//! The receives of a shared queue. They go out in order and end in any, so they lie in a table.

use alloc::vec::Vec;

use smallvec::SmallVec;

use super::{Batch, Slot};
use crate::device::Limits;
use crate::id::{AttemptId, DomainId, SharedQueueId};
use crate::settings::{setters, settings};
use crate::table::Table;
use crate::work::{Completion, Opcode, Queue, Segment, WorkId, WorkRequest};
use crate::{Config, ConfigError, Refusal, Setting, Work};

/// A receive queue that raw connections share. It lasts until its `SharedQueueClosed` event.
#[derive(
    derive_more::Debug, derive_more::Display, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash,
)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[display("{id}")]
#[debug("{id}")]
pub struct SharedQueue {
    pub(crate) id: SharedQueueId,
    /// Tells it from the queue with that number on another engine.
    pub(crate) domain: DomainId,
}

impl SharedQueue {
    /// Its name in actions, logs and traces.
    pub const fn id(self) -> SharedQueueId {
        self.id
    }
}

settings! {
    /// The settings of a [`SharedQueue`].
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
    #[must_use]
    pub struct SharedQueueConfig {
        pub(crate) depth: u32 = 1024,
        pub(crate) segments: u32 = 1,
        pub(crate) low_water: u32 = 0,
    }
}

impl SharedQueueConfig {
    setters! {
        /// How many receives can be posted (1,024). More than the device has is an error.
        depth(depth: u32) => depth = depth;
        /// The most buffers in one receive (1). More than the device has is an error.
        segments(segments: u32) => segments = segments;
        /// Has a `LowWater` event come when fewer receives than this are left (0, for never).
        low_water(receives: u32) => low_water = receives;
    }

    pub(crate) fn check(self, limits: Limits) -> Result<(), Refusal> {
        if limits.shared_depth == 0 {
            return Err(Refusal::SharedQueuesUnsupported);
        }
        Setting::Depth.check(self.depth, 1..=Config::MAX_DEPTH)?;
        Setting::Segments.check(self.segments, 1..=Config::MAX_SEGMENTS)?;
        Setting::LowWater.check(self.low_water, 0..=self.depth)?;
        // All of its completions can come on one connection's queue, beside a send's.
        let deepest = limits.shared_depth.min(limits.completion_queue_entries.saturating_sub(1));
        for (setting, value, limit) in [
            (Setting::Depth, self.depth, deepest),
            (Setting::Segments, self.segments, limits.shared_segments),
        ] {
            if value > limit {
                return Err(ConfigError::AboveDevice { setting, value, limit }.into());
            }
        }
        Ok(())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Receive {
    slot: Slot,
    segments: SmallVec<[Segment; 1]>,
    /// How many had been posted with it, once it has been.
    turn: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct SharedReceives {
    attempt: AttemptId,
    config: SharedQueueConfig,
    receives: Table<Receive>,
    waiting: Vec<u32>,
    /// The latest batch.
    batch: (Vec<Slot>, Vec<Segment>),
    posted: u64,
    /// The turn of the newest that has completed. The device has handed out all before it too.
    reached: u64,
    /// How many queue pairs have gone since. Each may have taken one with it, without a word.
    doubts: u64,
    /// Whether there has been a post since the last `LowWater`.
    armed: bool,
}

impl SharedReceives {
    pub fn new(queue: SharedQueueId, config: SharedQueueConfig) -> Self {
        Self {
            attempt: AttemptId::standing_for(queue),
            config,
            receives: Table::default(),
            waiting: Vec::new(),
            batch: Default::default(),
            posted: 0,
            reached: 0,
            doubts: 0,
            armed: false,
        }
    }

    pub const fn depth(&self) -> u32 {
        self.config.depth
    }

    pub fn accept(&mut self, work: &Work<'_>, context: u64) -> Result<(), Refusal> {
        let segments: SmallVec<_> =
            work.segments.iter().copied().filter(|it| it.length > 0).collect();
        let (count, length) =
            (segments.len() as u32, segments.iter().map(|it: &Segment| u64::from(it.length)).sum());
        let SharedQueueConfig { depth, segments: limit, .. } = self.config;
        if work.opcode != Opcode::Receive {
            return Err(Refusal::WrongQueue);
        } else if self.receives.len() >= depth as usize {
            return Err(Refusal::SharedQueueFull { depth });
        } else if count > limit {
            return Err(Refusal::TooManySegments { count, limit });
        } else if length > u32::MAX.into() {
            return Err(Refusal::TooLong { length, limit: u32::MAX });
        }
        let &first = segments.first().ok_or(Refusal::EmptyBuffer)?;
        let request = WorkRequest {
            opcode: Opcode::Receive,
            signalled: true,
            segments: count as u8,
            ..WorkRequest::default()
        };
        let slot = Slot { context, length: length as u32, ..Slot::new(request, first) };
        self.waiting.push(self.receives.insert(Receive { slot, segments, turn: None }));
        self.armed = true;
        Ok(())
    }

    pub const fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Counts all that wait as posted.
    pub fn post(&mut self) -> Batch<'_> {
        let (first, (slots, rows)) = (WorkId::first(self.attempt, Queue::Receive), &mut self.batch);
        slots.clear();
        rows.clear();
        for index in self.waiting.drain(..) {
            let Some(Receive { slot, segments, turn }) = self.receives.get_mut(index) else {
                continue;
            };
            self.posted += 1;
            (*turn, slot.request.id, slot.row) =
                (Some(self.posted), first.with_sequence(index), rows.len() as u32);
            slots.push(*slot);
            rows.extend_from_slice(segments);
        }
        Batch { attempt: self.attempt, queue: Queue::Receive, slots, rows }
    }

    /// Takes back all of the latest batch but its first `taken` receives, and gives their contexts.
    pub fn unpost(&mut self, taken: u32) -> Vec<u64> {
        let refused = core::mem::take(&mut self.batch.0).into_iter().skip(taken as usize);
        let contexts: Vec<_> = refused.filter_map(|it| self.remove(it.request.id)).collect();
        self.posted -= contexts.len() as u64;
        contexts
    }

    fn index(&self, id: WorkId) -> Option<u32> {
        let index = id.distance(WorkId::first(self.attempt, Queue::Receive), 0)?;
        self.receives.get(index)?.turn.map(|_| index)
    }

    /// A receive as its completion leaves it, unless that is stale. The caller must then
    /// [`remove`](Self::remove) it or [post it again](Self::again).
    pub fn complete(&mut self, completion: &Completion) -> Option<Slot> {
        let &Receive { mut slot, turn, .. } = self.receives.get(self.index(completion.id)?)?;
        if turn > Some(self.reached) {
            (self.reached, self.doubts) = (turn?, 0);
        }
        slot.complete(completion, true);
        Some(slot)
    }

    /// Gives its context.
    pub fn remove(&mut self, id: WorkId) -> Option<u64> {
        self.receives.remove(self.index(id)?).map(|it| it.slot.context)
    }

    pub fn again(&mut self, id: WorkId) -> Option<()> {
        let index = self.index(id)?;
        self.receives.get_mut(index)?.turn = None;
        self.waiting.push(index);
        None
    }

    /// A queue pair is gone.
    pub const fn doubt(&mut self) {
        self.doubts += 1;
    }

    /// Whether `LowWater` is due, which it then no longer is.
    pub fn has_run_low(&mut self) -> bool {
        let left =
            self.posted.saturating_sub(self.reached + self.doubts) + self.waiting.len() as u64;
        left < self.config.low_water.into() && core::mem::take(&mut self.armed)
    }

    /// The context of each that is left, and whether it was posted.
    pub fn left(&self) -> impl Iterator<Item = (u64, bool)> {
        self.receives.values().map(|it| (it.slot.context, it.turn.is_some()))
    }
}
