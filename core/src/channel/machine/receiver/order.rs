//! Which of the matched messages may be handed over.
//!
//! A whole message waits only for earlier ones that its own receive could have taken. So no
//! receive's filter ever sees two messages out of order, and a small one passes a large one that is
//! none of its business.

use alloc::collections::{BTreeSet, VecDeque};

use super::{Delivery, Progress};
use crate::channel::parts::Queue;

/// Matched messages that have not been handed over, in the order of their matching.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Deliveries {
    /// Each with the one that it waits for.
    queue: Queue<(Delivery, Option<u32>)>,
    /// The same pairs, by the one that is waited for.
    waiting: BTreeSet<(u32, u32)>,
    /// Those that may have become free.
    due: VecDeque<u32>,
}

impl Deliveries {
    pub const fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn get(&self, handle: u32) -> Option<&Delivery> {
        self.queue.get(handle).map(|(delivery, _)| delivery)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &Delivery)> {
        self.queue.iter().map(|(handle, (delivery, _))| (handle, delivery))
    }

    pub fn push(&mut self, delivery: Delivery) -> u32 {
        let handle = self.queue.push((delivery, None));
        self.advance(handle, delivery.progress);
        handle
    }

    pub fn advance(&mut self, handle: u32, progress: Progress) {
        if let Some((delivery, _)) = self.queue.get_mut(handle) {
            delivery.progress = progress;
            self.due.extend((progress != Progress::Fetching).then_some(handle));
        }
    }

    pub fn remove(&mut self, handle: u32) -> Option<Delivery> {
        let (delivery, ahead) = self.queue.remove(handle)?;
        ahead.map(|ahead| self.waiting.remove(&(ahead, handle)));
        while let Some(&pair @ (_, behind)) =
            self.waiting.range((handle, 0)..=(handle, u32::MAX)).next()
        {
            self.waiting.remove(&pair);
            self.queue.get_mut(behind).into_iter().for_each(|(_, ahead)| *ahead = None);
            self.due.push_back(behind);
        }
        Some(delivery)
    }

    /// One that is whole or lost, and has nothing to wait for.
    pub fn next_free(&mut self) -> Option<u32> {
        while let Some(handle) = self.due.pop_front() {
            let Some(&(Delivery { taker, tag, progress, .. }, None)) = self.queue.get(handle)
            else {
                continue;
            };
            if progress == Progress::Fetching {
                continue;
            }
            let mask = taker.seat.map_or(u64::MAX, |seat| seat.pattern.mask);
            let ahead = self.queue.before(handle).find(|(_, (it, _))| (it.tag ^ tag) & mask == 0);
            let Some((ahead, _)) = ahead else { return Some(handle) };
            self.waiting.insert((ahead, handle));
            self.queue.get_mut(handle)?.1 = Some(ahead);
        }
        None
    }
}
