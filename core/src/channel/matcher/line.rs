//! A queue whose items lie in one slice. Unlike a `VecDeque`, it has no index to wrap.

use alloc::vec::Vec;
use core::hash::{Hash, Hasher};

#[derive(Debug, Clone)]
pub(super) struct Line<T> {
    items: Vec<T>,
    /// How many at the front have left.
    gone: usize,
}

impl<T: Copy> Line<T> {
    pub(super) const fn new() -> Self {
        Self { items: Vec::new(), gone: 0 }
    }

    #[inline(always)]
    pub(super) fn items(&self) -> &[T] {
        &self.items[self.gone..]
    }

    #[inline(always)]
    pub(super) fn push(&mut self, item: T) {
        if self.items.len() == self.items.capacity() {
            self.make_room_for(item);
        } else {
            self.items.push(item);
        }
    }

    /// Leaves room for as many again as wait, so that no item is moved often.
    #[cold]
    #[inline(never)]
    fn make_room_for(&mut self, item: T) {
        self.items.drain(..core::mem::take(&mut self.gone));
        self.items.reserve(self.items.len().max(64));
        self.items.push(item);
    }

    /// Drops the first `count`, which must be there.
    #[inline(always)]
    pub(super) const fn pass(&mut self, count: usize) {
        self.gone += count;
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<T> {
        self.items().first().copied().inspect(|_| self.pass(1))
    }
}

impl<T: Copy + PartialEq> PartialEq for Line<T> {
    fn eq(&self, other: &Self) -> bool {
        self.items() == other.items()
    }
}

impl<T: Copy + Eq> Eq for Line<T> {}

impl<T: Copy + Hash> Hash for Line<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.items().hash(state);
    }
}
