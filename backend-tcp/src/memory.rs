//! Registered memory. Every access to it in this crate is made here, or by the kernel through an
//! [`iovec`] from here.
//!
//! Other threads may be using an exposed region meanwhile. So no reference to it is ever made, and
//! this process's copies take turns. The kernel's need not, any more than a device's.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::protocol::{Storage, Window};

/// Keeps every other thread from copying to or from exposed memory.
pub(crate) fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The bytes of one registration.
#[derive(Debug)]
pub(crate) struct Registered {
    memory: NonNull<[u8]>,
    /// If not, each range that is copied belongs to one request.
    exposed: bool,
}

// SAFETY: whoever registers memory gives it to a device, which is tied to no thread.
unsafe impl Send for Registered {}
// SAFETY: the same.
unsafe impl Sync for Registered {}

impl Registered {
    /// # Safety
    ///
    /// `memory` must be valid for as long as the result lives: for reads, and for writes where its
    /// rights or a posted request allow them.
    pub(crate) const unsafe fn new(memory: NonNull<[u8]>, exposed: bool) -> Self {
        Self { memory, exposed }
    }

    /// The start of `range`. The protocol has checked it, but safe code must not be trusted for that.
    fn start_of(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.size(), "an unchecked range");
        self.memory.cast::<u8>().as_ptr().wrapping_add(range.start)
    }
}

impl Storage for Registered {
    fn size(&self) -> usize {
        self.memory.len()
    }

    fn store(&self, offset: usize, bytes: &[u8]) {
        let to = self.start_of(&(offset..offset.saturating_add(bytes.len())));
        let _turn = self.exposed.then(take_turn);
        // SAFETY: the range lies inside, and `bytes` is a reference, so it lies elsewhere.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    fn load(&self, range: Range<usize>, out: &mut Vec<u8>) {
        let from = self.start_of(&range);
        out.reserve(range.len());
        let _turn = self.exposed.then(take_turn);
        // SAFETY: the range lies inside, and it fills the room that was just reserved.
        unsafe {
            from.copy_to_nonoverlapping(out.as_mut_ptr().add(out.len()), range.len());
            out.set_len(out.len() + range.len());
        }
    }

    fn update(&self, offset: usize, change: impl Fn(u64) -> u64) -> Option<u64> {
        let at = self.start_of(&(offset..offset.saturating_add(size_of::<u64>())));
        let at = Some(at.cast::<AtomicU64>()).filter(|at| at.is_aligned())?;
        let _turn = take_turn();
        // SAFETY: the word lies inside and is aligned, and no copy runs meanwhile.
        let word = unsafe { &*at };
        word.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |old| Some(change(old))).ok()
    }
}

/// A window as the kernel takes it. It is valid while the window lives.
pub(crate) fn iovec(window: &Window<'_, Registered>) -> libc::iovec {
    let range = window.range();
    libc::iovec { iov_base: window.storage().start_of(&range).cast(), iov_len: range.len() }
}
