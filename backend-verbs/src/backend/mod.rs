//! The backend: its descriptors, its reports and its data path.

mod actions;
mod deserted;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::{Arc, LazyLock};
use std::task::Waker;

use verbatim_rdma::backend::action::{Access, Action, CmId, KeyConfig};
use verbatim_rdma::backend::device::DeviceInfo;
use verbatim_rdma::backend::failure::{Call, Errno, Failure};
use verbatim_rdma::backend::id::{AttemptId, DeviceId, DomainId, Owner, SharedQueueId, Ticket};
use verbatim_rdma::backend::notice::{DeviceEvent, Notice};
use verbatim_rdma::backend::time::Instant;
use verbatim_rdma::backend::work::{Batch, Completion, Status};
use verbatim_rdma::backend::{Backend, Host, PartialPost, Report};

use crate::cm::{self, ConnectionManager};
use crate::completions::{self, CompletionQueues};
use crate::device::Device;
use crate::error::{OpenError, Result};
use crate::fork::Process;
use crate::handle::watch;
use crate::host::SharedHost;
use crate::mail::{Mail, Mailbox};
use crate::post::Poster;
use crate::queue_pair::{QueuePair, SharedQueue};
use crate::workers::Workers;

/// The token of every device's asynchronous events, which are rare.
const DEVICE_TOKEN: mio::Token = mio::Token(2);

const PEER_WORKERS: usize = 16;
const LOCAL_WORKERS: usize = 2;

/// One endpoint's access to this host's RDMA devices.
///
/// All values in a process share the devices, so a domain, region or pending request from one
/// endpoint can be used on any other.
#[derive(Debug)]
pub struct Verbs {
    process: Process,
    host: Arc<SharedHost>,
    registry: Option<mio::Registry>,
    /// Results of the actions that ran on this thread.
    reports: VecDeque<Report>,
    /// Calls that a worker is still in, and whose result has been given without it.
    answered: BTreeSet<Ticket>,
    mailbox: Arc<Mailbox>,
    /// By the attempt's slot.
    queue_pairs: Vec<Option<(AttemptId, Arc<QueuePair>)>>,
    shared_queues: BTreeMap<SharedQueueId, Arc<SharedQueue>>,
    cm: ConnectionManager,
    cm_readable: bool,
    completions: CompletionQueues,
    poster: Poster,
    watched: Vec<Arc<Device>>,
    /// For calls that can wait for a peer.
    peer_workers: Workers,
    /// For calls that are slow but wait for nobody.
    local_workers: Workers,
}

impl Verbs {
    /// Loads the libraries and opens the devices, unless this process already has.
    ///
    /// # Errors
    ///
    /// If a library is missing or no device can be opened.
    pub fn open() -> Result<Self, OpenError> {
        let host = SharedHost::get()?;
        let mailbox = Arc::new(Mailbox::default());
        Ok(Self {
            process: host.process,
            registry: None,
            reports: VecDeque::new(),
            answered: BTreeSet::new(),
            queue_pairs: Vec::new(),
            shared_queues: BTreeMap::new(),
            cm: ConnectionManager::new(Arc::clone(&host)),
            cm_readable: false,
            completions: CompletionQueues::new(Arc::clone(&mailbox)),
            poster: Poster::new(),
            watched: Vec::new(),
            peer_workers: Workers::new(PEER_WORKERS, Arc::clone(&mailbox)),
            local_workers: Workers::new(LOCAL_WORKERS, Arc::clone(&mailbox)),
            mailbox,
            host,
        })
    }

    /// Sets how many calls may wait for a peer at once, each on its own thread. The default is 16.
    ///
    /// These calls are resolving a route, which waits for ibacm; the move to RTR on RoCE, which waits
    /// up to a second for a MAC address; and on iWARP the accept and the connect, which siw holds
    /// for over two minutes if the host is silent. While all threads are taken, new attempts wait
    /// their turn or end at their deadline.
    #[must_use]
    pub fn with_workers(self, threads: NonZeroUsize) -> Self {
        self.peer_workers.set_limit(threads.get());
        self
    }

    /// Reads all devices, their ports and their address tables afresh.
    ///
    /// # Errors
    ///
    /// If there are devices but none can be queried.
    pub fn devices(&self) -> Result<Vec<DeviceInfo>> {
        self.host.devices()
    }

    #[inline]
    fn queue_pair(&self, attempt: AttemptId) -> Option<&Arc<QueuePair>> {
        match self.queue_pairs.get(attempt.slot())? {
            Some((owner, queue_pair)) if *owner == attempt => Some(queue_pair),
            _ => None,
        }
    }

    /// # Safety
    ///
    /// As for [`Backend::post`].
    #[inline(never)]
    unsafe fn post_shared(&mut self, batch: Batch<'_>) -> Result<(), PartialPost> {
        let failure = Failure::new(Call::PostSend, Errno::ENOENT);
        let queue = batch.attempt().shared_queue().and_then(|id| self.shared_queues.get(&id));
        let queue = queue.ok_or(PartialPost { taken: 0, failure })?;
        // SAFETY: the queue is live while it is in the table; the caller vouches for the rest.
        unsafe { self.poster.post_shared(queue.as_ptr(), batch) }
    }

    fn watch_device(&mut self, device: &Arc<Device>) -> Result<()> {
        if !self.watched.iter().any(|it| Arc::ptr_eq(it, device)) {
            watch(self.registry.as_ref(), device.event_fd(), DEVICE_TOKEN)?;
            self.watched.push(Arc::clone(device));
        }
        Ok(())
    }

    fn forget_device(&mut self, id: DeviceId) {
        if let Some(place) = self.watched.iter().position(|device| device.id() == id)
            && let Some(registry) = &self.registry
        {
            let device = self.watched.swap_remove(place);
            // At worst the descriptor wakes us for nothing until it is closed.
            let _ = registry.deregister(&mut mio::unix::SourceFd(&device.event_fd()));
        }
    }

    /// A send from an address that is gone fails before any event says so: on rxe with the status
    /// of a receive that is too short, and elsewhere as if the peer were dead.
    #[cold]
    fn look_into(&self, completion: &mut Completion) {
        if matches!(completion.status, Status::LOCAL_OPERATION | Status::RETRIES_EXCEEDED)
            && let Some(Some((_, queue_pair))) = self.queue_pairs.get(completion.id.slot())
            && queue_pair.has_lost_address()
        {
            completion.status = Status::ADDRESS_LOST;
        }
    }

    #[inline(always)]
    fn has_news(&self) -> bool {
        self.cm_readable || self.mailbox.has_mail() || !self.reports.is_empty()
    }

    fn next_report(&mut self) -> Option<Report> {
        if let Some(report) = self.reports.pop_front() {
            return Some(report);
        }
        if !self.process.is_current() {
            return None;
        }
        if let Some(report) = self.read_mail() {
            return Some(report);
        }
        if !self.cm_readable {
            return None;
        }
        let notice = self.cm.read();
        self.cm_readable = notice.is_some();
        notice.map(Report::Notice)
    }

    fn read_mail(&mut self) -> Option<Report> {
        loop {
            let report = match self.mailbox.receive()? {
                Mail::Report(report) => report,
                Mail::Opened(device) => {
                    // Creating a completion queue on the device tries again, and reports failure.
                    let _ = self.watch_device(&device);
                    continue;
                }
            };
            match report {
                Report::Notice(Notice::Device { device, event: DeviceEvent::Lost }) => {
                    self.forget_device(device);
                }
                Report::Notice(Notice::Device { device, event: DeviceEvent::PortDown(_) }) => {
                    self.cm.leaving.port_down(device);
                }
                Report::Outcome(ticket, _) if !self.is_owed(ticket) => continue,
                Report::Outcome(Ticket { owner: Owner::Attempt(attempt), .. }, Err(failure))
                    if matches!(failure.call, Call::Connect | Call::SpawnThread) =>
                {
                    if let Some(entry) = self.cm.get(CmId::Attempt(attempt)) {
                        entry.unanswered = false;
                    }
                }
                _ => {}
            }
            return Some(report);
        }
    }
}

#[inline]
fn monotonic_nanos() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes `time`, and cannot fail for this clock.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

// SAFETY: completions and results are the device's own. A post counts a request as refused only
// when the provider names it, and a device is reported lost only on the kernel's word.
unsafe impl Backend for Verbs {
    fn host(&self) -> Arc<dyn Host> {
        self.host.clone()
    }

    #[inline]
    fn now(&self) -> Instant {
        // `std::time::Instant` reads the same clock, but its arithmetic costs as much again.
        static ORIGIN: LazyLock<u64> = LazyLock::new(monotonic_nanos);
        let origin = *ORIGIN;
        Instant::from_nanos(monotonic_nanos().saturating_sub(origin))
    }

    fn seed(&mut self) -> u64 {
        // The standard library keys each of these from the operating system's entropy.
        RandomState::new().hash_one(std::process::id())
    }

    fn attach(&mut self, registry: mio::Registry, waker: Waker) -> io::Result<()> {
        self.process.check().map_err(io::Error::other)?;
        self.registry = Some(registry);
        self.mailbox.wake_with(waker);
        self.host.subscribe(&self.mailbox);
        Ok(())
    }

    fn ready(&mut self, token: mio::Token) {
        if !self.process.is_current() {
            return;
        }
        match token {
            cm::TOKEN => self.cm_readable = true,
            completions::TOKEN => self.completions.read_events(),
            DEVICE_TOKEN => {
                for device in &self.watched {
                    device.read_events(|event| self.host.announce(device.id(), event));
                }
            }
            _ => {}
        }
    }

    unsafe fn submit(&mut self, ticket: Ticket, action: Action) {
        let step = self.process.check().and_then(|()| self.plan(ticket, action));
        self.take(ticket, step);
    }

    unsafe fn register(
        &mut self,
        ticket: Ticket,
        domain: DomainId,
        memory: NonNull<[u8]>,
        access: Access,
    ) {
        // SAFETY: the caller's promise.
        unsafe { self.register_key(ticket, domain, memory, access.into()) }
    }

    unsafe fn register_key(
        &mut self,
        ticket: Ticket,
        domain: DomainId,
        memory: NonNull<[u8]>,
        key: KeyConfig,
    ) {
        // SAFETY: the caller's promise.
        let plan = |()| unsafe { self.plan_registration(domain, memory, key) };
        let step = self.process.check().and_then(plan);
        self.take(ticket, step);
    }

    fn abandon(&mut self, attempt: AttemptId) {
        if self.process.is_current() {
            self.peer_workers.withdraw(|owner| owner == Owner::Attempt(attempt));
            self.desert(attempt);
        }
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Report> {
        if self.has_news() { self.next_report() } else { None }
    }

    #[inline(always)]
    unsafe fn post(&mut self, batch: Batch<'_>) -> Result<(), PartialPost> {
        self.process.check().map_err(|failure| PartialPost { taken: 0, failure })?;
        let Some(queue_pair) = self.queue_pair(batch.attempt()) else {
            // SAFETY: the caller's promise.
            return unsafe { self.post_shared(batch) };
        };
        let (queue_pair, host) = (queue_pair.as_ptr(), &self.host);
        // SAFETY: the queue pair is live while it is in the table; the caller vouches for the rest.
        unsafe { self.poster.post(queue_pair, batch, |region| host.binding(region)) }
    }

    #[inline]
    fn poll_completions(&mut self, completions: &mut [Completion]) -> usize {
        let count = if self.process.is_current() { self.completions.poll(completions) } else { 0 };
        for completion in completions.iter_mut().take(count) {
            if completion.status != Status::SUCCESS {
                self.look_into(completion);
            }
        }
        count
    }

    fn arm(&mut self) -> Option<Instant> {
        if !self.process.is_current() {
            return None;
        }
        self.completions.arm();
        // No descriptor will announce what is already waiting.
        self.has_news().then_some(Instant::ZERO)
    }
}

impl Drop for Verbs {
    fn drop(&mut self) {
        if self.process.is_current() {
            self.peer_workers.withdraw(|_| true);
            self.release_unanswered();
            self.cm.reject_all();
            self.peer_workers.close();
            self.local_workers.close();
        }
    }
}
