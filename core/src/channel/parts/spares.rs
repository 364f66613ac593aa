//! Byte vectors kept for reuse, so that a steady flow of messages allocates nothing.

use alloc::vec::Vec;
use core::hash::{Hash, Hasher};

/// The capacities that are kept, as powers of two.
const SMALLEST: u32 = 4;
const LARGEST: u32 = 20;
/// The most that an endpoint keeps in all.
const KEPT: usize = 4 << 20;

/// Empty vectors by capacity. They are no part of a machine's state, so all `Spares` are equal.
#[derive(Debug, Default)]
pub struct Spares {
    classes: [Vec<Vec<u8>>; (LARGEST - SMALLEST + 1) as usize],
    bytes: usize,
}

impl Spares {
    /// An empty vector with room for `length` bytes.
    #[inline]
    pub fn take(&mut self, length: usize) -> Vec<u8> {
        if length > 1 << LARGEST {
            return Vec::with_capacity(length);
        }
        let capacity = length.max(1 << SMALLEST).next_power_of_two();
        match self.classes[(capacity.ilog2() - SMALLEST) as usize].pop() {
            Some(spare) => {
                self.bytes -= spare.capacity();
                spare
            }
            None => Vec::with_capacity(capacity),
        }
    }

    pub fn give(&mut self, mut spare: Vec<u8>) {
        let capacity = spare.capacity();
        if (1 << SMALLEST..=1 << LARGEST).contains(&capacity) && self.bytes + capacity <= KEPT {
            spare.clear();
            self.bytes += capacity;
            self.classes[(capacity.ilog2() - SMALLEST) as usize].push(spare);
        }
    }
}

impl Clone for Spares {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for Spares {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Spares {}

impl Hash for Spares {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
