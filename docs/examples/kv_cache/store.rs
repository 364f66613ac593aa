//! Which slots hold which value. A slot is free only when nothing refers to it, not even a lease.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

/// Slots that go back to the free ones when they are dropped.
#[derive(Debug)]
pub struct Slots {
    pub numbers: Vec<u64>,
    free: Arc<Mutex<Vec<u64>>>,
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.free.lock().unwrap().append(&mut self.numbers);
    }
}

#[derive(Debug)]
pub struct Store {
    /// Oldest first.
    values: VecDeque<(u64, Arc<Slots>)>,
    free: Arc<Mutex<Vec<u64>>>,
}

impl Store {
    pub fn new(slots: usize) -> Self {
        Self { values: VecDeque::new(), free: Arc::new(Mutex::new((0..slots as u64).collect())) }
    }

    pub fn look_up(&self, key: u64) -> Option<Arc<Slots>> {
        self.values.iter().find(|value| value.0 == key).map(|value| Arc::clone(&value.1))
    }

    /// Evicts the oldest values until so many slots are free.
    pub fn reserve(&mut self, count: usize) -> Option<Slots> {
        loop {
            let mut free = self.free.lock().unwrap();
            if let Some(rest) = free.len().checked_sub(count) {
                return Some(Slots { numbers: free.split_off(rest), free: Arc::clone(&self.free) });
            }
            drop(free);
            self.values.pop_front()?;
        }
    }

    pub fn commit(&mut self, key: u64, slots: Slots) {
        self.values.retain(|value| value.0 != key);
        self.values.push_back((key, Arc::new(slots)));
    }
}
