//! The backend: actions to whom they are for, and rounds over the sockets.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::Waker;

use verbatim_rdma::backend::action::{Access, Action, CmId, Done, KeyConfig, Outcome, Transition};
use verbatim_rdma::backend::failure::{Call, Errno, Failure};
use verbatim_rdma::backend::id::{
    AttemptId, CompletionQueueId, DomainId, ListenerId, SharedQueueId, Ticket,
};
use verbatim_rdma::backend::notice::CmEvent;
use verbatim_rdma::backend::time::Instant;
use verbatim_rdma::backend::work::{Batch, Completion};
use verbatim_rdma::backend::{Backend, Host, PartialPost, Report, failure_of};

use crate::Settings;
use crate::attempt::Attempt;
use crate::context::Context;
use crate::host::SharedHost;
use crate::listener::Listener;
use crate::protocol::SharedReceives;
use crate::queue_pair::{QueuePair, Scratch};
use crate::sockets::{Owner, Sockets, Turn};

/// One endpoint's access to the network, as if it were an iWARP device.
///
/// All values in a process share that device, so a domain, region or pending request from one
/// endpoint can be used on any other.
#[derive(Debug)]
pub struct Tcp {
    context: Context,
    attempts: Attempts,
    listeners: BTreeMap<ListenerId, Listener>,
    shared_queues: BTreeMap<SharedQueueId, SharedReceives>,
    waker: Waker,
    /// Whether the next poll is the last before the endpoint sleeps.
    armed: bool,
    process: u32,
}

/// By the attempt's slot.
#[derive(Debug, Default)]
struct Attempts(Vec<Option<Attempt>>);

impl Attempts {
    fn get(&mut self, id: AttemptId, call: Call) -> Result<&mut Attempt, Failure> {
        let attempt = self.0.get_mut(id.slot()).and_then(Option::as_mut);
        attempt.filter(|attempt| attempt.id == id).ok_or(Failure::new(call, Errno::EINVAL))
    }

    fn slot(&mut self, id: AttemptId) -> &mut Option<Attempt> {
        self.0.resize_with(self.0.len().max(id.slot() + 1), || None);
        &mut self.0[id.slot()]
    }
}

impl Tcp {
    /// Opens a backend with the default [`Settings`].
    ///
    /// # Errors
    ///
    /// If the process is out of descriptors.
    pub fn open() -> io::Result<Self> {
        Self::open_with(Settings::new())
    }

    /// Opens a backend.
    ///
    /// # Errors
    ///
    /// If the process is out of descriptors, or with [`io::ErrorKind::InvalidInput`] around a
    /// [`SettingsError`](crate::SettingsError).
    pub fn open_with(settings: Settings) -> io::Result<Self> {
        settings.validate().map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        let host = SharedHost::get();
        Ok(Self {
            context: Context {
                name: host.name(),
                host,
                settings,
                sockets: Sockets::new()?,
                scratch: Scratch::new(),
                reports: VecDeque::new(),
                completions: VecDeque::new(),
            },
            attempts: Attempts::default(),
            listeners: BTreeMap::new(),
            shared_queues: BTreeMap::new(),
            waker: Waker::noop().clone(),
            armed: false,
            process: std::process::id(),
        })
    }

    /// # Safety
    ///
    /// As for [`Backend::submit`].
    unsafe fn execute(&mut self, action: Action) -> Outcome {
        let Self { context, attempts, listeners, shared_queues, .. } = self;
        let during = |call| move |error: io::Error| failure_of(call, &error);
        let no_listener = Failure::new(Call::TcpListen, Errno::EINVAL);
        match action {
            Action::QueryDevices => return context.host.devices().map(Done::Devices),
            // SAFETY: the engine owns the region, and has done with it.
            Action::Deregister { region } => unsafe { context.host.deregister(region)? },
            Action::CreateCompletionQueue { .. } => {
                return Ok(Done::CompletionQueue(CompletionQueueId(context.host.name() as u32)));
            }
            Action::DestroyCompletionQueue { .. } => {}
            Action::CreateSharedQueue { queue, .. } => {
                drop(shared_queues.insert(queue, SharedReceives::default()))
            }
            Action::DestroySharedQueue { queue } => drop(shared_queues.remove(&queue)),

            Action::CreateId { id: CmId::Listener(id) } => {
                listeners.insert(id, Listener::new(id));
            }
            Action::Bind { listener, address } => {
                let bound = listeners.get_mut(&listener).ok_or(no_listener)?.bind(address);
                return bound.map(Done::Bound).map_err(during(Call::TcpListen));
            }
            Action::Listen { listener, backlog } => {
                let listener = listeners.get_mut(&listener).ok_or(no_listener)?;
                listener.listen(backlog, context).map_err(during(Call::TcpListen))?;
            }
            Action::DestroyId { id: CmId::Listener(id) } => {
                listeners.remove(&id).ok_or(no_listener)?.close(context);
            }
            Action::RejectRequest { request, data } => {
                if let Some(request) = context.host.take(request) {
                    request.reject(data);
                }
            }

            Action::CreateId { id: CmId::Attempt(id) } => {
                *attempts.slot(id) = Some(Attempt::new(id))
            }
            Action::AdoptRequest { attempt, request } => {
                let request = context.host.take(request);
                let request = request.ok_or(Failure::new(Call::TcpAccept, Errno::ENOENT))?;
                *attempts.slot(attempt) = Some(Attempt::adopt(attempt, request));
            }
            Action::ResolveAddress { attempt, source, destination, .. } => {
                let attempt = attempts.get(attempt, Call::TcpConnect)?;
                attempt.resolve(source, destination, context).map_err(during(Call::TcpConnect))?;
            }
            Action::SetOptions { attempt, traffic_class, .. } => {
                let attempt = attempts.get(attempt, Call::SetOption)?;
                let set = traffic_class.map_or(Ok(()), |class| attempt.set_traffic_class(class));
                set.map_err(during(Call::SetOption))?;
            }
            Action::ResolveRoute { attempt, .. } => context.tell(attempt, CmEvent::RouteResolved),
            Action::CreateQueuePair { attempt, domain, capacity, .. } => {
                let mut queue_pair = QueuePair::new(context.host.domain(domain, Call::CreateQp)?);
                let number = attempt.slot() as u32 + 1;
                if let Some((id, stream)) = capacity.shared_queue.zip(queue_pair.stream()) {
                    let shared = shared_queues
                        .get(&id)
                        .ok_or(Failure::new(Call::CreateQp, Errno::ENOENT))?;
                    stream.share(shared.clone(), number);
                }
                attempts.get(attempt, Call::CreateQp)?.queue_pair = Some(queue_pair);
                // A post goes to the socket at once, so there is nothing to gain from a copy.
                return Ok(Done::QueuePair { number, inline: 0 });
            }
            Action::Connect { attempt, parameters } => {
                let attempt = attempts.get(attempt, Call::TcpConnect)?;
                attempt.connect(parameters, context).map_err(during(Call::TcpConnect))?;
            }
            Action::Accept { attempt, parameters } => {
                let attempt = attempts.get(attempt, Call::TcpAccept)?;
                attempt.accept(parameters, context).map_err(during(Call::TcpAccept))?;
            }
            Action::Disconnect { attempt }
            | Action::ModifyQueuePair { attempt, transition: Transition::Error } => {
                attempts.get(attempt, Call::Disconnect)?.close(None, context);
            }
            // On iWARP it is the handshake that makes a queue pair ready.
            Action::ModifyQueuePair {
                transition:
                    Transition::ManagedInit
                    | Transition::ManagedReadyToReceive { .. }
                    | Transition::ManagedReadyToSend { .. },
                ..
            } => {}
            Action::DestroyQueuePair { attempt } => {
                let attempt = attempts.get(attempt, Call::DestroyQp)?;
                attempt.close(None, context);
                attempt.queue_pair = None;
            }
            Action::DestroyId { id: CmId::Attempt(id) } => {
                attempts.get(id, Call::DestroyId)?.close(None, context);
                *attempts.slot(id) = None;
            }
            _ => return Err(Failure::new(Call::Unsupported, Errno::EOPNOTSUPP)),
        }
        Ok(Done::Nothing)
    }

    /// Gives each socket that may have work one turn.
    fn round(&mut self) {
        for _ in 0..self.context.sockets.look() {
            if let Some(turn) = self.context.sockets.next_in_line() {
                self.serve(turn);
            }
        }
        while let Some(turn) = self.context.sockets.next_expired(|| self.context.host.now()) {
            self.serve(turn);
        }
    }

    fn serve(&mut self, turn: Turn) {
        let context = &mut self.context;
        match turn.owner {
            Owner::Attempt(id) => {
                if let Ok(attempt) = self.attempts.get(id, Call::TcpReceive) {
                    attempt.serve(turn, context);
                }
            }
            Owner::Listener(id) => {
                self.listeners.entry(id).and_modify(|listener| listener.accept(turn.key, context));
            }
            Owner::Caller(id) => {
                self.listeners.entry(id).and_modify(|listener| listener.hear(turn, context));
            }
            Owner::Gone => context.sockets.serve_lingering(turn),
        }
    }
}

// SAFETY: memory is touched only inside these calls, for a request that its stream still holds or
// under a key with remote rights. A stream lets go of a request before it completes it, and of all
// when it is closed, which comes before any report that its queue pair is destroyed.
unsafe impl Backend for Tcp {
    fn host(&self) -> Arc<dyn Host> {
        self.context.host.clone()
    }

    fn now(&self) -> Instant {
        self.context.host.now()
    }

    fn seed(&mut self) -> u64 {
        RandomState::new().hash_one(self.context.name)
    }

    fn attach(&mut self, registry: mio::Registry, waker: Waker) -> io::Result<()> {
        self.waker = waker;
        self.context.sockets.attach(&registry)
    }

    fn ready(&mut self, _: mio::Token) {
        self.context.sockets.signal();
    }

    unsafe fn submit(&mut self, ticket: Ticket, action: Action) {
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.execute(action) };
        self.context.reports.push_back(Report::Outcome(ticket, outcome));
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
        let outcome = unsafe { self.context.host.register_key(domain, memory, key) };
        self.context.reports.push_back(Report::Outcome(ticket, outcome.map(Done::Region)));
    }

    fn poll(&mut self) -> Option<Report> {
        if std::mem::take(&mut self.armed) {
            // A round now could leave work or set a timer, and the endpoint would sleep through it.
            if self.context.sockets.has_work() {
                self.waker.wake_by_ref();
            }
        } else if self.context.reports.is_empty() {
            self.round();
        }
        self.context.reports.pop_front()
    }

    unsafe fn post(&mut self, batch: Batch<'_>) -> Result<(), PartialPost> {
        if let Some(queue) =
            batch.attempt().shared_queue().and_then(|id| self.shared_queues.get(&id))
        {
            batch.iter().for_each(|(work, segments)| queue.post(work.id, segments));
            return Ok(());
        }
        let attempt = self.attempts.get(batch.attempt(), Call::PostSend);
        attempt.map_err(|failure| PartialPost { taken: 0, failure })?.post(batch, &mut self.context)
    }

    fn poll_completions(&mut self, completions: &mut [Completion]) -> usize {
        let waiting = &mut self.context.completions;
        let count = waiting.len().min(completions.len());
        completions.iter_mut().zip(waiting.drain(..count)).for_each(|(place, next)| *place = next);
        count
    }

    fn arm(&mut self) -> Option<Instant> {
        self.armed = true;
        self.context.sockets.prepare_to_sleep();
        self.context.sockets.due()
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            let requests = self.context.host.withdraw(self.context.name);
            requests.into_iter().for_each(|request| request.reject(Vec::new()));
        }
    }
}
