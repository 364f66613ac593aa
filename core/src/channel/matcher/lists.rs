//! Doubly linked lists and hash chains of small numbers, which allocate only when they grow.

use alloc::vec::Vec;
use core::hash::BuildHasher;

use foldhash::quality::FixedState;

const NONE: u32 = u32::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Link {
    previous: u32,
    next: u32,
    list: u32,
}

const UNLINKED: Link = Link { previous: NONE, next: NONE, list: NONE };

/// Numbered lists, of which each item is in at most one.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Lists {
    /// The first and last item of each list.
    ends: Vec<(u32, u32)>,
    links: Vec<Link>,
}

impl Lists {
    pub(super) fn iter(&self, list: u32) -> impl Iterator<Item = u32> {
        let mut next = self.ends.get(list as usize).map_or(NONE, |ends| ends.0);
        core::iter::from_fn(move || {
            let item = next;
            next = self.links.get(item as usize)?.next;
            Some(item)
        })
    }

    /// Adds `item` ahead of the first one that is `later`. That takes no search if the last is not.
    pub(super) fn insert(&mut self, list: u32, item: u32, later: impl Fn(u32) -> bool) {
        *entry(&mut self.links, item, UNLINKED) = UNLINKED;
        let (mut previous, mut next) = (entry(&mut self.ends, list, (NONE, NONE)).1, NONE);
        if previous != NONE && later(previous) {
            next = self.iter(list).find(|&other| later(other)).unwrap_or(previous);
            previous = self.links[next as usize].previous;
        }
        self.links[item as usize] = Link { previous, next, list };
        self.join(list, previous, item);
        self.join(list, item, next);
    }

    /// Takes `item` out of its list, and says whether it was in one.
    pub(super) fn remove(&mut self, item: u32) -> bool {
        let Some(link) = self.links.get_mut(item as usize).filter(|link| link.list != NONE) else {
            return false;
        };
        let Link { previous, next, list } = core::mem::replace(link, UNLINKED);
        self.join(list, previous, next);
        true
    }

    fn join(&mut self, list: u32, left: u32, right: u32) {
        let ends = &mut self.ends[list as usize];
        *self.links.get_mut(left as usize).map_or(&mut ends.0, |link| &mut link.next) = right;
        *self.links.get_mut(right as usize).map_or(&mut ends.1, |link| &mut link.previous) = left;
    }
}

/// The element at `index`, after growing `table` with `filler` if it is too short.
pub(super) fn entry<T: Copy>(table: &mut Vec<T>, index: u32, filler: T) -> &mut T {
    if index as usize >= table.len() {
        table.resize(index as usize + 1, filler);
    }
    &mut table[index as usize]
}

/// A scope, a mask, and the bits of a tag under that mask.
pub(super) type Key = (u32, u64, u64);

/// A hash table whose chains keep their order, so that the oldest item of a key comes first.
///
/// The seed keeps a peer from choosing tags that share a chain. No result depends on it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Chains {
    lists: Lists,
    seed: u64,
    /// The number of chains, less one.
    mask: u32,
    count: u32,
}

impl Chains {
    pub(super) fn new(seed: u64) -> Self {
        Self { lists: Lists::default(), seed, mask: 15, count: 0 }
    }

    fn chain(&self, key: Key) -> u32 {
        FixedState::with_seed(self.seed).hash_one(key) as u32 & self.mask
    }

    /// The items that have `key`, in order.
    pub(super) fn iter(&self, key: Key, key_of: impl Fn(u32) -> Key) -> impl Iterator<Item = u32> {
        self.lists.iter(self.chain(key)).filter(move |&item| key_of(item) == key)
    }

    pub(super) fn insert(
        &mut self,
        item: u32,
        key_of: impl Fn(u32) -> Key,
        later: impl Fn(u32) -> bool,
    ) {
        self.count += 1;
        if self.count > self.mask / 2 {
            self.grow(&key_of);
        }
        self.lists.insert(self.chain(key_of(item)), item, later);
    }

    pub(super) fn remove(&mut self, item: u32) -> bool {
        let removed = self.lists.remove(item);
        self.count -= u32::from(removed);
        removed
    }

    /// Each new chain comes from one old chain, so it keeps its order.
    #[cold]
    fn grow(&mut self, key_of: &impl Fn(u32) -> Key) {
        let (old, chains) = (core::mem::take(&mut self.lists), 0..=self.mask);
        self.mask = self.mask << 1 | 1;
        for item in chains.flat_map(|chain| old.iter(chain)) {
            self.lists.insert(self.chain(key_of(item)), item, |_| false);
        }
    }

    #[cfg(test)]
    pub(super) fn longest(&self) -> usize {
        (0..=self.mask).map(|chain| self.lists.iter(chain).count()).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chains_double_when_half_are_needed_and_not_for_items_that_have_left() {
        let mut chains = Chains::new(0);
        let add = |chains: &mut Chains, item| {
            chains.insert(item, |it| (0, 0, it.into()), |_| false);
            chains.mask + 1
        };
        for _ in 0..100 {
            assert_eq!((add(&mut chains, 0), chains.remove(0)), (16, true));
        }
        let sizes: Vec<_> = (0..16).map(|item| add(&mut chains, item)).collect();
        assert_eq!(sizes, [&[16; 7][..], &[32; 8], &[64]].concat());
    }
}
