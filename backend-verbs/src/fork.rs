//! Tells the process that made an object from its forked children.
//!
//! A child shares its parent's descriptors and mapped queues, so a destroy, post or poll there
//! would act on the parent's objects. It may also have inherited a lock in the locked state.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

use verbatim_rdma::backend::failure::{Call, Errno, Failure};

use crate::error::Result;

/// How many forks lie between the first process and this one. Reading it costs no system call.
static FORKS: AtomicU32 = AtomicU32::new(0);

extern "C" fn count_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Process(u32);

impl Process {
    pub fn current() -> Self {
        static WATCH: Once = Once::new();
        WATCH.call_once(|| {
            // SAFETY: the handler only touches an atomic, which is allowed right after a fork.
            unsafe { libc::pthread_atfork(None, None, Some(count_fork)) };
        });
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn check(self) -> Result<()> {
        if self.is_current() { Ok(()) } else { Err(Failure::new(Call::AfterFork, Errno::EPERM)) }
    }
}
