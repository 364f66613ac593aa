//! Values by small number. Unlike `slab::Slab`, it can be compared and hashed.

use alloc::vec::Vec;

/// A table is used in one of two ways: it picks the numbers (`insert` and `remove`), or a peer
/// does (`put` and `take`).
#[derive(Debug, Clone, PartialEq, Eq, Hash, smart_default::SmartDefault)]
pub struct Table<T> {
    entries: Vec<Option<T>>,
    free: Vec<u32>,
    count: usize,
}

impl<T> Table<T> {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn insert(&mut self, value: T) -> u32 {
        let index = self.free.pop().unwrap_or(self.entries.len() as u32);
        self.put(index, value);
        index
    }

    pub fn remove(&mut self, index: u32) -> Option<T> {
        let value = self.take(index)?;
        self.free.push(index);
        Some(value)
    }

    pub fn put(&mut self, index: u32, value: T) {
        if index as usize >= self.entries.len() {
            self.entries.resize_with(index as usize + 1, || None);
        }
        self.count += usize::from(self.entries[index as usize].replace(value).is_none());
    }

    pub fn take(&mut self, index: u32) -> Option<T> {
        let value = self.entries.get_mut(index as usize)?.take()?;
        self.count -= 1;
        Some(value)
    }

    pub fn get(&self, index: u32) -> Option<&T> {
        self.entries.get(index as usize)?.as_ref()
    }

    pub fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.entries.get_mut(index as usize)?.as_mut()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().flatten()
    }

    /// Every number that may be in use.
    pub fn indices(&self) -> core::ops::Range<u32> {
        0..self.entries.len() as u32
    }
}
