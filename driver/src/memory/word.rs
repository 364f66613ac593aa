//! A word of exposed memory, as its owner reaches it.

use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::{Domain, lock};

/// A word on which peers may be running atomics, from [`ExposedMemory::word`](crate::ExposedMemory::word)
/// or [`ExposedRegion::word`](crate::ExposedRegion::word).
///
/// A load always sees a whole value. But unless the device's atomics are
/// [global](crate::device::Atomicity::Global), a change that races a peer's atomic can be lost, or
/// lose that one. Then change the word only while no peer does, or through a connection to yourself.
#[derive(Debug, Clone, Copy)]
pub struct AtomicWord<'a> {
    pub(super) word: NonNull<u64>,
    pub(super) domain: &'a Domain,
    /// What keeps it from racing other threads' copies.
    pub(super) turn: Option<&'a Mutex<()>>,
}

impl AtomicWord<'_> {
    /// Its value.
    pub fn load(self) -> u64 {
        self.run(|word| word.load(SeqCst))
    }

    /// Sets it, and gives what it was.
    pub fn swap(self, new: u64) -> u64 {
        self.run(|word| word.swap(new, SeqCst))
    }

    /// Adds to it, wrapping on overflow, and gives what it was.
    pub fn fetch_add(self, addend: u64) -> u64 {
        self.run(|word| word.fetch_add(addend, SeqCst))
    }

    /// Sets it to `new` if it is `expected`, and gives what it was.
    pub fn compare_swap(self, expected: u64, new: u64) -> u64 {
        self.run(|word| {
            word.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|old| old)
        })
    }

    fn run(self, change: impl Fn(&AtomicU64) -> u64) -> u64 {
        let (_turn, mut old) = (self.turn.map(lock), 0);
        self.domain.host().hold_still(&mut || {
            // SAFETY: the word is aligned and lives as long as `self`, and all else in this process
            // that could touch it is held off.
            old = change(unsafe { AtomicU64::from_ptr(self.word.as_ptr()) });
        });
        old
    }
}
