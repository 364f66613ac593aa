//! The account of what a process has pinned.
//!
//! The kernel's limit on locked memory is the whole process's, so all endpoints of a host share one
//! account.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::allocation::page_size;
use crate::backend::Host;
use crate::lock;

/// By the identity of each host.
static ACCOUNTS: Mutex<Vec<(usize, Weak<AtomicU64>)>> = Mutex::new(Vec::new());

#[derive(Debug, Clone)]
pub(crate) struct Pins(Arc<AtomicU64>);

/// One registration's part of the account, until this is dropped.
#[derive(Debug)]
pub(crate) struct Pin {
    account: Pins,
    bytes: u64,
}

impl Pins {
    pub(crate) fn of(host: &dyn Host) -> Self {
        let (mut accounts, identity) = (lock(&ACCOUNTS), host.identity());
        accounts.retain(|(_, account)| account.strong_count() > 0);
        let known = accounts.iter().find(|it| it.0 == identity).and_then(|it| it.1.upgrade());
        Self(known.unwrap_or_else(|| {
            let account = Arc::default();
            accounts.push((identity, Arc::downgrade(&account)));
            account
        }))
    }

    /// Charges `memory` as the kernel does: every page that it touches, however often it is pinned.
    pub(crate) fn charge(&self, memory: NonNull<[u8]>) -> Pin {
        let (start, page) = (memory.addr().get(), page_size());
        let bytes = (start % page + memory.len()).next_multiple_of(page) as u64;
        self.0.fetch_add(bytes, Ordering::Relaxed);
        Pin { account: self.clone(), bytes }
    }

    /// Whether a connection that has pinned `held` bytes may pin `more` that it could do without.
    ///
    /// Such pins stop at half of `limit`, which leaves the rest to connects and to the program. And
    /// no connection holds more than then remains of that half, so a slow one leaves some for all.
    pub(crate) fn allows(&self, limit: u64, held: u64, more: u64) -> bool {
        let free = (limit / 2).checked_sub(self.0.load(Ordering::Relaxed) + more);
        free.is_some_and(|free| held + more <= free)
    }
}

impl Pin {
    pub(crate) const fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.account.0.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
