//! Which slots of a pool are free, and how many ranges lie in each of the others.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

#[derive(Debug)]
struct Slot {
    claims: AtomicUsize,
    /// While it is free: the free slot under it, and how many are free from it down.
    under: AtomicU32,
    depth: AtomicU32,
}

/// The free slots are a stack, so that the one which is still in the cache goes out next.
#[derive(Debug, Default)]
pub(super) struct Slots {
    slots: Box<[Slot]>,
    /// The top slot in the lower half. The upper counts changes, so that a stale `under` is noticed.
    top: AtomicU64,
}

const fn next(top: u64, slot: u32) -> u64 {
    (top | u32::MAX as u64).wrapping_add(1) | slot as u64
}

impl Slots {
    pub(super) fn new(count: u32) -> Self {
        let slot = |index| Slot {
            claims: 0.into(),
            under: AtomicU32::new(index + 1),
            depth: AtomicU32::new(count - index),
        };
        Self { slots: (0..count).map(slot).collect(), top: 0.into() }
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    fn depth(&self, top: u64) -> u32 {
        self.slots.get(top as u32 as usize).map_or(0, |slot| slot.depth.load(Acquire))
    }

    pub(super) fn free(&self) -> usize {
        loop {
            let top = self.top.load(Acquire);
            let depth = self.depth(top);
            if self.top.load(Relaxed) == top {
                return depth as usize;
            }
        }
    }

    /// Takes a free slot, with one claim on it.
    #[inline]
    pub(super) fn take(&self) -> Option<u32> {
        let pop = |top| Some(next(top, self.slots.get(top as u32 as usize)?.under.load(Relaxed)));
        let index = self.top.fetch_update(Acquire, Acquire, pop).ok()? as u32;
        self.slots[index as usize].claims.store(1, Relaxed);
        Some(index)
    }

    #[inline]
    pub(super) fn claim(&self, index: u32) {
        self.slots.get(index as usize).map(|slot| slot.claims.fetch_add(1, Relaxed));
    }

    /// Gives up a claim, and frees the slot if that was the last.
    #[inline]
    pub(super) fn release(&self, index: u32) {
        let Some(slot) =
            self.slots.get(index as usize).filter(|it| it.claims.fetch_sub(1, AcqRel) == 1)
        else {
            return;
        };
        let _ = self.top.fetch_update(AcqRel, Acquire, |top| {
            slot.under.store(top as u32, Relaxed);
            slot.depth.store(self.depth(top) + 1, Release);
            Some(next(top, index))
        });
    }
}
