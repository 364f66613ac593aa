//! A backend that is chosen at run time.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::Waker;

use super::action::{Access, Action, KeyConfig};
use super::id::{AttemptId, DomainId, Ticket};
use super::time::Instant;
use super::work::{Batch, Completion};
use super::{Backend, Host, PartialPost, Report};

/// Holds any backend, so that a program that chooses one at run time need not be generic.
///
/// It serves an [`Endpoint`](crate::Endpoint) in a mio loop and an async one alike, and costs an
/// indirect call for each of the backend's.
#[derive(derive_more::Debug)]
#[debug("AnyBackend")]
pub struct AnyBackend {
    inner: Box<dyn Backend + Send>,
}

impl AnyBackend {
    /// Hides the type of `backend`.
    pub fn new<B: Backend + Send + 'static>(backend: B) -> Self {
        Self { inner: Box::new(backend) }
    }
}

#[deny(clippy::missing_trait_methods, reason = "a default would hide the backend's own method")]
#[allow(unsafe_op_in_unsafe_fn, reason = "each unsafe method passes its caller's promise on")]
// SAFETY: every call goes unchanged to a backend, which has made the same promises.
unsafe impl Backend for AnyBackend {
    delegate::delegate! {
        to self.inner {
            fn host(&self) -> Arc<dyn Host>;
            fn now(&self) -> Instant;
            fn seed(&mut self) -> u64;
            fn has_virtual_time(&self) -> bool;
            fn has_carrier(&self) -> bool;
            fn attach(&mut self, registry: mio::Registry, waker: Waker) -> io::Result<()>;
            fn ready(&mut self, token: mio::Token);
            fn abandon(&mut self, attempt: AttemptId);
            fn poll(&mut self) -> Option<Report>;
            fn poll_completions(&mut self, completions: &mut [Completion]) -> usize;
            fn arm(&mut self) -> Option<Instant>;
            unsafe fn submit(&mut self, ticket: Ticket, action: Action);
            unsafe fn register(&mut self, ticket: Ticket, domain: DomainId, memory: NonNull<[u8]>, access: Access);
            unsafe fn register_key(&mut self, ticket: Ticket, domain: DomainId, memory: NonNull<[u8]>, key: KeyConfig);
            unsafe fn post(&mut self, batch: Batch<'_>) -> Result<(), PartialPost>;
        }
    }
}
