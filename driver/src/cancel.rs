//! One token that cancels many things, from any thread.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use slab::Slab;

use crate::lock;
use crate::mail::{Mail, Mailbox};

/// Cancels the connects and operations that were tied to it, on any number of endpoints.
///
/// Clones are the same token. Each thing tied to it still ends exactly once, as done or as
/// cancelled, and then leaves nothing in the token.
#[derive(Debug, Clone, Default)]
pub struct CancelToken(Arc<Ties>);

#[derive(Debug, Default)]
struct Ties {
    cancelled: AtomicBool,
    watchers: Mutex<Slab<(Arc<Mailbox>, Mail)>>,
}

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels all that is tied to it, now or later, and wakes the loops concerned.
    pub fn cancel(&self) {
        let mut watchers = lock(&self.0.watchers);
        self.0.cancelled.store(true, Ordering::Release);
        for (mailbox, mail) in watchers.drain() {
            mailbox.send(mail);
        }
    }

    /// Whether it has been cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Ordering::Acquire)
    }

    /// How many connects and operations a cancel would reach.
    pub fn pending(&self) -> usize {
        lock(&self.0.watchers).len()
    }

    /// Has `mail` sent on cancellation. Returns `None` if that has happened already.
    pub(crate) fn watch(&self, mailbox: &Arc<Mailbox>, mail: Mail) -> Option<Watch> {
        let mut watchers = lock(&self.0.watchers);
        let key = (!self.is_cancelled()).then(|| watchers.insert((Arc::clone(mailbox), mail)))?;
        Some(Watch { token: self.clone(), key })
    }
}

/// A place in a token, given up on drop.
#[derive(Debug)]
pub(crate) struct Watch {
    token: CancelToken,
    key: usize,
}

impl Watch {
    pub(crate) fn is_cancelled(&self) -> bool {
        self.token.is_cancelled()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // Nothing is inserted after a cancel, so the key cannot be another's.
        lock(&self.token.0.watchers).try_remove(self.key);
    }
}

/// The tokens that one operation is tied to. Few have any, so that takes one word.
#[derive(Debug, Default)]
#[expect(clippy::box_collection, reason = "a bare Vec would take three")]
pub(crate) struct Watches(Option<Box<Vec<Watch>>>);

impl Watches {
    pub(crate) const NONE: Self = Self(None);

    pub(crate) fn push(&mut self, watch: Watch) {
        self.0.get_or_insert_default().push(watch);
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        #[cold]
        #[inline(never)]
        fn untie(watches: &mut Watches) {
            watches.0 = None;
        }
        if self.0.is_some() {
            untie(self);
        }
    }
}
