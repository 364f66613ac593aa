//! What an endpoint needs from a device, real or simulated.
//!
//! A backend has no policy. It does what an action says, reports what happened, and leaves every
//! decision to `verbatim-core`, whose vocabulary this module re-exports.

mod any;
mod host;
mod mailbox;

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::Waker;

pub use any::AnyBackend;
pub use host::{DmaBuf, Host};
pub use mailbox::Mailbox;
pub use verbatim_core::{action, carrier, device, failure, id, notice, time, work};

pub use crate::error::failure as failure_of;

use action::{Access, Action, KeyConfig, Outcome};
use failure::Failure;
use id::{AttemptId, DomainId, Ticket};
use notice::Notice;
use time::Instant;
use work::{Batch, Completion};

/// A backend registers its descriptors under tokens below this one.
pub const TOKEN_LIMIT: usize = 1 << 16;

/// Something that a backend has to tell.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Report {
    /// The one result of an action.
    Outcome(Ticket, Outcome),
    /// An event that nobody asked for.
    Notice(Notice),
}

/// A post that stopped early.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PartialPost {
    /// How many requests, from the front of the batch, the device has or may have.
    pub taken: usize,
    /// Why it took no more.
    pub failure: Failure,
}

/// One endpoint's access to a host's RDMA devices.
///
/// No method may wait for the network or for another thread. A call that can block runs elsewhere,
/// and its result comes late, through [`poll`](Self::poll).
///
/// A method that a later release adds will have a default, and an action that it adds will go only
/// to a backend that asks for it.
///
/// # Safety
///
/// The endpoint hands buffers back to safe code on the backend's word. So an implementation must:
///
/// - touch only memory that a posted request or a live registration with remote rights names;
/// - yield a completion only for a request that was posted, and only once the device has finished
///   with it and with every unsignalled request before it on its queue;
/// - count a request as not taken only if the device will never run it;
/// - report that a queue pair or shared receive queue was destroyed, or a region deregistered, only if that is so;
/// - report [`DeviceEvent::Lost`](notice::DeviceEvent::Lost) only if, from then on, a destroy that
///   fails with `EIO` means that the object is gone;
/// - give hosts that compare equal by [`Host::identity`] one space of domain and request ids.
///
/// When it is dropped, it should release what it can without waiting, and reject the requests that
/// nobody has adopted. The endpoint has by then leaked all memory that a device may still use.
pub unsafe trait Backend {
    /// The part that is shared with other endpoints and threads.
    fn host(&self) -> Arc<dyn Host>;

    /// The time. All backends of one host share the clock.
    fn now(&self) -> Instant;

    /// Entropy for sequence numbers, jitter, the first turn of a round robin, and the name of each
    /// session of rails.
    fn seed(&mut self) -> u64;

    /// Whether the clock is simulated. If so the endpoint opens no descriptor, never calls
    /// [`attach`](Self::attach) and never sleeps: whoever moves the clock polls it.
    fn has_virtual_time(&self) -> bool {
        false
    }

    /// Whether [`Action::Carrier`] goes to this backend. If not, the endpoint uses TCP.
    fn has_carrier(&self) -> bool {
        false
    }

    /// Called once, before anything is submitted.
    ///
    /// The backend keeps `registry` for its descriptors, which are edge-triggered, and wakes
    /// `waker` when another thread has left it something to report.
    fn attach(&mut self, registry: mio::Registry, waker: Waker) -> io::Result<()>;

    /// The descriptor with this token has become ready. The next polls must read it dry.
    ///
    /// This may use up an [`arm`](Self::arm), so the endpoint arms again before it sleeps.
    fn ready(&mut self, token: mio::Token) {
        let _ = token;
    }

    /// Starts an action, whose result [`poll`](Self::poll) will yield.
    ///
    /// The endpoint sends the actions on domains to the [`Host`], and [`Action::Register`] to
    /// [`register_key`](Self::register_key). It sweeps by itself.
    ///
    /// # Safety
    ///
    /// The action must come from an engine that has been told the truth by this backend.
    unsafe fn submit(&mut self, ticket: Ticket, action: Action);

    /// Starts to register `memory`, like [`Host::register`] but with a result that may come late.
    ///
    /// # Safety
    ///
    /// As for [`Host::register`], from this call on.
    unsafe fn register(
        &mut self,
        ticket: Ticket,
        domain: DomainId,
        memory: NonNull<[u8]>,
        access: Access,
    );

    /// The same for any kind of key. The default serves a backend whose devices' [limits](device::Limits)
    /// offer neither invalidation nor chosen addresses.
    ///
    /// # Safety
    ///
    /// As for [`register`](Self::register).
    unsafe fn register_key(
        &mut self,
        ticket: Ticket,
        domain: DomainId,
        memory: NonNull<[u8]>,
        key: KeyConfig,
    ) {
        // SAFETY: the caller's promise.
        unsafe { self.register(ticket, domain, memory, key.access) }
    }

    /// Says that `attempt` has ended while one of its actions is under way. If that is a step of
    /// set-up that has not started or cannot be hurried, it may now fail with `ECANCELED` instead.
    fn abandon(&mut self, attempt: AttemptId) {
        let _ = attempt;
    }

    /// The next result or notice. Called on every turn, so it must be cheap when there is none.
    fn poll(&mut self) -> Option<Report>;

    /// Hands a batch of work requests to the device.
    ///
    /// # Safety
    ///
    /// Every segment must lie in a live registration, and be left to the device until its request
    /// is known to be finished or the queue pair is destroyed.
    unsafe fn post(&mut self, batch: Batch<'_>) -> Result<(), PartialPost>;

    /// Fills the front of `completions` from all completion queues, fairly, and says how many it
    /// wrote. Fewer than fit means that every queue was seen empty.
    fn poll_completions(&mut self, completions: &mut [Completion]) -> usize;

    /// Asks for a wake-up at the next completion on any queue. The endpoint polls once more after
    /// this, then sleeps until a descriptor is ready, the waker is woken or the returned time comes.
    fn arm(&mut self) -> Option<Instant>;
}
