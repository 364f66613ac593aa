//! What other threads leave for an endpoint.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use verbatim_core::id::{ConnectionId, ListenerId, RequestId};
use verbatim_core::{OperationId, Rejection};

use crate::lock;

#[derive(Debug, Clone)]
pub(crate) enum Mail {
    /// The token of a connect was cancelled.
    Cancel(ConnectionId),
    /// The token of an operation was cancelled.
    Interrupt(OperationId),
    InterruptChannel(crate::channel::Pass),
    /// A request was rejected, or became a connection elsewhere.
    Answer(ListenerId, RequestId, Option<Rejection>),
}

#[derive(Debug)]
pub(crate) struct Mailbox {
    has_mail: AtomicBool,
    mail: Mutex<VecDeque<Mail>>,
    waker: Waker,
}

impl Mailbox {
    pub(crate) const fn new(waker: Waker) -> Self {
        Self { has_mail: AtomicBool::new(false), mail: Mutex::new(VecDeque::new()), waker }
    }

    pub(crate) fn send(&self, mail: Mail) {
        let mut queue = lock(&self.mail);
        queue.push_back(mail);
        if !self.has_mail.swap(true, Ordering::Release) {
            self.wake();
        }
    }

    pub(crate) fn wake(&self) {
        self.waker.wake_by_ref();
    }

    #[inline]
    pub(crate) fn has_mail(&self) -> bool {
        self.has_mail.load(Ordering::Acquire)
    }

    pub(crate) fn take(&self) -> VecDeque<Mail> {
        let mut queue = lock(&self.mail);
        self.has_mail.store(false, Ordering::Relaxed);
        std::mem::take(&mut queue)
    }
}
