//! The queue of the data path's to-do lists, which are emptied about as soon as they are filled.
//!
//! It starts again at the front whenever it is empty, and never wraps. That makes a push, a look
//! and a pop less than half as dear as those of a `VecDeque`.

use alloc::vec::Vec;
use core::hash::{Hash, Hasher};

#[derive(Debug, Clone, smart_default::SmartDefault)]
pub(crate) struct Fifo<T> {
    items: Vec<T>,
    /// How many at the front have been taken.
    taken: usize,
}

impl<T: Copy> Fifo<T> {
    pub const fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn front(&self) -> Option<&T> {
        self.items.get(self.taken)
    }

    pub fn front_mut(&mut self) -> Option<&mut T> {
        self.items.get_mut(self.taken)
    }

    #[inline(always)]
    pub fn push_back(&mut self, item: T) {
        while self.items.len() == self.items.capacity() {
            self.make_room();
        }
        self.items.push(item);
    }

    #[cold]
    fn make_room(&mut self) {
        self.items.drain(..core::mem::take(&mut self.taken));
        self.items.reserve(self.items.len() + 1);
    }

    pub fn pop_front(&mut self) -> Option<T> {
        let item = *self.front()?;
        self.taken += 1;
        if self.taken == self.items.len() {
            self.items.clear();
            self.taken = 0;
        }
        Some(item)
    }
}

impl<T: PartialEq> PartialEq for Fifo<T> {
    fn eq(&self, other: &Self) -> bool {
        self.items[self.taken..] == other.items[other.taken..]
    }
}

impl<T: Eq> Eq for Fifo<T> {}

impl<T: Hash> Hash for Fifo<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.items[self.taken..].hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_that_is_never_empty_keeps_its_order_and_does_not_grow() {
        let (mut busy, mut fresh) = (Fifo::default(), Fifo::default());
        busy.push_back(0);
        for item in 1..1000 {
            busy.push_back(item);
            assert_eq!(busy.pop_front(), Some(item - 1));
        }
        fresh.push_back(999);
        assert!(busy == fresh && busy.items.capacity() <= 8);
    }
}
