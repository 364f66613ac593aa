//! How other threads reach a backend.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::Waker;

use verbatim_rdma::backend::Report;

use crate::device::Device;

#[derive(Debug)]
pub(crate) enum Mail {
    Report(Report),
    /// The host has opened a device, whose events the backend should watch.
    Opened(Arc<Device>),
}

#[derive(Debug, Default)]
pub(crate) struct Mailbox {
    mail: Mutex<VecDeque<Mail>>,
    /// Spares the owner the lock on turns with no mail.
    has_mail: AtomicBool,
    waker: OnceLock<Waker>,
}

impl Mailbox {
    pub fn wake_with(&self, waker: Waker) {
        self.waker.get_or_init(|| waker);
    }

    pub fn send(&self, mail: Mail) {
        let mut queue = lock(&self.mail);
        queue.push_back(mail);
        let was_awake = self.has_mail.swap(true, Ordering::Release);
        drop(queue);
        // The owner does not sleep while it has mail, so the first item's wake-up serves them all.
        if !was_awake && let Some(waker) = self.waker.get() {
            waker.wake_by_ref();
        }
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Ordering::Acquire)
    }

    #[inline]
    pub fn receive(&self) -> Option<Mail> {
        if !self.has_mail() {
            return None;
        }
        let mut queue = lock(&self.mail);
        let mail = queue.pop_front();
        self.has_mail.store(!queue.is_empty(), Ordering::Release);
        mail
    }
}

/// No lock of this crate is held while its data is half changed, so poison means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
