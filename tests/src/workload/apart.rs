//! A real backend whose calls stay apart from their caller, so that a profile can tell them.

use std::ptr::NonNull;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;
use std::{io, thread};

use verbatim_rdma::backend::action::{Access, Action};
use verbatim_rdma::backend::id::{DomainId, Ticket};
use verbatim_rdma::backend::time::Instant;
use verbatim_rdma::backend::work::{Batch, Completion, Queue};
use verbatim_rdma::backend::{Backend, Host, PartialPost, Report};
use verbatim_verbs::Verbs;

/// Its clock is read but stands still, and a send is over when its post returns. So the count is
/// the same however slow the guest is.
#[derive(Debug)]
pub struct Apart(pub(super) Verbs);

// SAFETY: every call goes to the verbs backend.
unsafe impl Backend for Apart {
    fn host(&self) -> Arc<dyn Host> {
        self.0.host()
    }

    #[inline(never)]
    fn now(&self) -> Instant {
        std::hint::black_box(self.0.now());
        Instant::ZERO
    }

    fn seed(&mut self) -> u64 {
        0
    }

    fn attach(&mut self, registry: mio::Registry, waker: Waker) -> io::Result<()> {
        self.0.attach(registry, waker)
    }

    fn ready(&mut self, token: mio::Token) {
        self.0.ready(token);
    }

    unsafe fn submit(&mut self, ticket: Ticket, action: Action) {
        // SAFETY: the caller's promise.
        unsafe { self.0.submit(ticket, action) }
    }

    unsafe fn register(
        &mut self,
        ticket: Ticket,
        domain: DomainId,
        memory: NonNull<[u8]>,
        access: Access,
    ) {
        // SAFETY: the caller's promise.
        unsafe { self.0.register(ticket, domain, memory, access) }
    }

    #[inline(never)]
    fn poll(&mut self) -> Option<Report> {
        self.0.poll()
    }

    #[inline(never)]
    unsafe fn post(&mut self, batch: Batch<'_>) -> Result<(), PartialPost> {
        // SAFETY: the caller's promise.
        let posted = unsafe { self.0.post(batch) };
        if batch.queue() == Queue::Send {
            let_the_device_work();
        }
        posted
    }

    #[inline(never)]
    fn poll_completions(&mut self, completions: &mut [Completion]) -> usize {
        self.0.poll_completions(completions)
    }

    fn arm(&mut self) -> Option<Instant> {
        self.0.arm()
    }
}

#[inline(never)]
fn let_the_device_work() {
    thread::sleep(Duration::from_millis(30));
}
