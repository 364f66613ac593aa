//! At most one deadline per key, earliest first.

use alloc::collections::{BTreeMap, BTreeSet};

use crate::time::Instant;

#[derive(Debug, Clone, PartialEq, Eq, Hash, smart_default::SmartDefault)]
pub(crate) struct Timers<K> {
    by_key: BTreeMap<K, Instant>,
    by_time: BTreeSet<(Instant, K)>,
    /// The first of those, which every turn of polling asks for.
    next: Option<(Instant, K)>,
}

impl<K: Ord + Copy> Timers<K> {
    /// Replaces the key's deadline, or with `None` removes it.
    pub(crate) fn set(&mut self, key: K, at: Option<Instant>) {
        let before = match at {
            Some(at) => self.by_key.insert(key, at),
            None => self.by_key.remove(&key),
        };
        if before == at {
            return;
        }
        if let Some(before) = before {
            self.by_time.remove(&(before, key));
        }
        if let Some(at) = at {
            self.by_time.insert((at, key));
        }
        self.next = self.by_time.first().copied();
    }

    pub(crate) const fn next(&self) -> Option<(Instant, K)> {
        self.next
    }

    /// Removes and returns a key whose time has come.
    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<K> {
        let (_, key) = self.next().filter(|&(at, _)| at <= now)?;
        self.set(key, None);
        Some(key)
    }
}
