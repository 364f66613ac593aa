//! A backend that is chosen at run time.

use std::ptr::NonNull;
use std::sync::Arc;
use std::task::Waker;
use std::{fmt, io};

use super::action::{Access, Action};
use super::id::{AttemptId, DomainId, Ticket};
use super::time::Instant;
use super::work::{Batch, Completion};
use super::{Backend, Host, PartialPost, Report};

/// Holds any backend, so that a program that chooses one at run time need not be generic.
///
/// It serves an [`Endpoint`](crate::Endpoint) in a mio loop and an async one alike, and costs an
/// indirect call for each of the backend's.
pub struct AnyBackend {
    name: &'static str,
    inner: Box<dyn Backend + Send>,
}

impl AnyBackend {
    /// Hides the type of `backend`.
    pub fn new<B: Backend + Send + 'static>(backend: B) -> Self {
        Self { name: std::any::type_name::<B>(), inner: Box::new(backend) }
    }
}

impl fmt::Debug for AnyBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AnyBackend({})", self.name)
    }
}

#[deny(clippy::missing_trait_methods, reason = "a default would hide the backend's own method")]
// SAFETY: every call goes unchanged to a backend, which has made the same promises.
unsafe impl Backend for AnyBackend {
    fn host(&self) -> Arc<dyn Host> {
        self.inner.host()
    }

    fn now(&self) -> Instant {
        self.inner.now()
    }

    fn seed(&mut self) -> u64 {
        self.inner.seed()
    }

    fn has_virtual_time(&self) -> bool {
        self.inner.has_virtual_time()
    }

    fn has_carrier(&self) -> bool {
        self.inner.has_carrier()
    }

    fn attach(&mut self, registry: mio::Registry, waker: Waker) -> io::Result<()> {
        self.inner.attach(registry, waker)
    }

    fn ready(&mut self, token: mio::Token) {
        self.inner.ready(token);
    }

    unsafe fn submit(&mut self, ticket: Ticket, action: Action) {
        // SAFETY: the caller's promise.
        unsafe { self.inner.submit(ticket, action) }
    }

    unsafe fn register(
        &mut self,
        ticket: Ticket,
        domain: DomainId,
        memory: NonNull<[u8]>,
        access: Access,
    ) {
        // SAFETY: the caller's promise.
        unsafe { self.inner.register(ticket, domain, memory, access) }
    }

    fn abandon(&mut self, attempt: AttemptId) {
        self.inner.abandon(attempt);
    }

    fn poll(&mut self) -> Option<Report> {
        self.inner.poll()
    }

    unsafe fn post(&mut self, batch: Batch<'_>) -> Result<(), PartialPost> {
        // SAFETY: the caller's promise.
        unsafe { self.inner.post(batch) }
    }

    fn poll_completions(&mut self, completions: &mut [Completion]) -> usize {
        self.inner.poll_completions(completions)
    }

    fn arm(&mut self) -> Option<Instant> {
        self.inner.arm()
    }
}
