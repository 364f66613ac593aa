//! How other threads reach an endpoint or a backend.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::task::Waker;

use crate::lock;

/// A queue that any thread fills, and whose owner pays one load to find it empty.
#[derive(Debug, smart_default::SmartDefault)]
pub struct Mailbox<T> {
    mail: Mutex<VecDeque<T>>,
    has_mail: AtomicBool,
    waker: OnceLock<Waker>,
}

impl<T> Mailbox<T> {
    /// Says how to wake its owner. Only the first call counts.
    pub fn wake_with(&self, waker: Waker) {
        self.waker.get_or_init(|| waker);
    }

    /// Wakes its owner.
    pub fn wake(&self) {
        self.waker.get().into_iter().for_each(Waker::wake_by_ref);
    }

    /// Adds an item. The owner must not sleep while it has mail, since only the first item wakes it.
    pub fn send(&self, mail: T) {
        let mut queue = lock(&self.mail);
        queue.push_back(mail);
        let was_awake = self.has_mail.swap(true, Ordering::Release);
        drop(queue);
        if !was_awake {
            self.wake();
        }
    }

    /// Whether it has an item.
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Ordering::Acquire)
    }

    /// Takes the oldest item.
    pub fn receive(&self) -> Option<T> {
        let mut queue = self.has_mail().then(|| lock(&self.mail))?;
        let mail = queue.pop_front();
        self.has_mail.store(!queue.is_empty(), Ordering::Release);
        mail
    }
}
