//! Which call each action becomes, and on which thread.

use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use verbatim_rdma::backend::Report;
use verbatim_rdma::backend::action::{
    Action, Capacity, CmId, Done, KeyConfig, Outcome, Parameters, Transition,
};
use verbatim_rdma::backend::device::Transport;
use verbatim_rdma::backend::failure::{Call, Errno, Failure};
use verbatim_rdma::backend::id::{AttemptId, CompletionQueueId, DomainId, RegionId, Ticket};

use super::Verbs;
use crate::cm::Entry;
use crate::device::Recipient;
use crate::error::Result;
use crate::id::Id;
use crate::queue_pair::{Needs, QueuePair, SharedQueue};
use crate::workers::Job;

/// Pinning takes time for each page. Up to this size it costs about as much as a change of thread.
const QUICK_REGISTRATION: usize = 256 << 10;

/// Where a call runs.
#[derive(Clone, Copy)]
enum Lane {
    /// On the caller's thread.
    Here,
    /// On a worker: it is slow, but waits for nobody.
    Local,
    /// On a worker that may be held by a dead peer.
    Peer,
    /// The same, for a step of set-up that is pointless once its attempt has ended.
    SetUp(Call),
}

impl Lane {
    fn for_size(bytes: usize) -> Self {
        if bytes <= QUICK_REGISTRATION { Self::Here } else { Self::Local }
    }

    /// iWARP tears down through its TCP connection, and first waits for a connect under way.
    fn for_teardown(entry: Option<&Entry>) -> Self {
        match entry {
            Some(entry) if entry.deserted => Self::Here,
            Some(entry) if entry.unanswered => Self::Peer,
            Some(entry) if entry.is_iwarp() => Self::Local,
            _ => Self::Here,
        }
    }

    fn run(self, call: impl FnOnce() -> Result<()> + Send + 'static) -> Result<Step> {
        self.answer(|| call().map(|()| Done::Nothing))
    }

    fn answer(self, call: impl FnOnce() -> Outcome + Send + 'static) -> Result<Step> {
        match self {
            Self::Here => call().map(|done| Step(Progress::Done(done))),
            _ => Ok(Step(Progress::Later(self, Box::new(call)))),
        }
    }
}

/// An action that has succeeded, or the call that is still to be made for it.
pub(super) struct Step(Progress);

enum Progress {
    Done(Done),
    Later(Lane, Box<dyn FnOnce() -> Outcome + Send>),
}

fn done(result: Result<()>) -> Result<Step> {
    made(result.map(|()| Done::Nothing))
}

fn made(outcome: Outcome) -> Result<Step> {
    outcome.map(|done| Step(Progress::Done(done)))
}

fn missing(call: Call) -> Failure {
    Failure::new(call, Errno::ENOENT)
}

impl Verbs {
    pub(super) fn take(&mut self, ticket: Ticket, step: Result<Step>) {
        let outcome = match step {
            Err(failure) => Err(failure),
            Ok(Step(Progress::Done(done))) => Ok(done),
            Ok(Step(Progress::Later(lane, call))) => {
                let (workers, optional) = match lane {
                    Lane::Here | Lane::Local => (&self.local_workers, None),
                    Lane::Peer => (&self.peer_workers, None),
                    Lane::SetUp(call) => (&self.peer_workers, Some(call)),
                };
                return workers.run(Job { ticket, optional, call });
            }
        };
        self.reports.push_back(Report::Outcome(ticket, outcome));
    }

    pub(super) fn plan(&mut self, ticket: Ticket, action: Action) -> Result<Step> {
        let registry = self.registry.as_ref();
        match action {
            // A port's state can come from the firmware, and a driver can hold up the interfaces.
            Action::QueryDevices => {
                let host = Arc::clone(&self.host);
                Lane::Local.answer(move || host.all_devices().map(Done::Devices))
            }
            Action::Deregister { region } => self.deregister(region),
            Action::CreateCompletionQueue { device, entries } => {
                let device = self.host.device(device, Call::CreateCq)?;
                self.watch_device(&device)?;
                let queue = self.completions.create(&device, entries, self.registry.as_ref());
                made(queue.map(Done::CompletionQueue))
            }
            Action::DestroyCompletionQueue { queue } => done(self.completions.destroy(queue)),
            Action::CreateQueuePair { attempt, domain, queue, capacity } => {
                made(self.create_queue_pair(attempt, domain, queue, capacity))
            }
            Action::CreateSharedQueue { queue, domain, depth, segments } => {
                let domain = self.host.domain(domain, Call::CreateSrq)?;
                let device = Arc::clone(domain.needs());
                self.watch_device(&device)?;
                self.shared_queues
                    .insert(queue, Arc::new(SharedQueue::create(domain, depth, segments)?));
                done(Ok(()))
            }
            Action::DestroySharedQueue { queue } => done(
                self.shared_queues
                    .remove(&queue)
                    .ok_or(missing(Call::DestroySrq))?
                    .release_shared(),
            ),
            Action::ModifyQueuePair { attempt, transition } => self.modify(attempt, transition),
            Action::DestroyQueuePair { attempt } => self.destroy_queue_pair(attempt),
            Action::Connect { attempt, parameters } => self.connect(ticket, attempt, parameters),
            Action::CreateId { id } => done(self.cm.create(id, registry)),
            Action::AdoptRequest { attempt, request } => {
                done(self.cm.adopt(attempt, request, registry))
            }
            Action::RejectRequest { request, data } => match self.cm.take_request(request) {
                Some((id, true)) => Lane::Local.run(move || id.reject(&data)),
                Some((id, false)) => done(id.reject(&data)),
                None => done(Ok(())),
            },
            Action::DestroyId { id } => {
                let entry = self.cm.remove(id).ok_or(missing(Call::DestroyId))?;
                if entry.deserted {
                    self.drop_later(entry);
                    return done(Ok(()));
                }
                let lane = Lane::for_teardown(Some(&entry));
                let entry = self.cm.leaving.keep(entry);
                let id = entry.and_then(|entry| {
                    self.host.stranded.keep(&entry.id, || entry.cut_off(&self.host))
                });
                lane.run(|| id.map_or(Ok(()), Id::destroy_shared))
            }
            other => self.plan_on_id(other),
        }
    }

    fn plan_on_id(&mut self, action: Action) -> Result<Step> {
        use CmId::{Attempt, Listener};
        match action {
            Action::Bind { listener, address } => {
                self.cm.leaving.free_port(address.port());
                made(self.id(Listener(listener), Call::BindAddr)?.bind(address).map(Done::Bound))
            }
            Action::Listen { listener, backlog } => {
                done(self.id(Listener(listener), Call::Listen)?.listen(backlog))
            }
            Action::ResolveAddress { attempt, source, destination, timeout } => {
                let id = self.id(Attempt(attempt), Call::ResolveAddr)?;
                done(id.resolve_address(source, destination, timeout))
            }
            Action::SetOptions { attempt, traffic_class, ack_timeout } => {
                let id = self.id(Attempt(attempt), Call::SetOption)?;
                done(id.set_options(traffic_class, ack_timeout))
            }
            Action::ResolveRoute { attempt, timeout } => {
                let entry = self.cm.get(Attempt(attempt)).ok_or(missing(Call::ResolveRoute))?;
                // Except on iWARP, librdmacm asks ibacm if that runs, and waits without a limit.
                let lane =
                    if entry.is_iwarp() { Lane::Here } else { Lane::SetUp(Call::ResolveRoute) };
                let id = Arc::clone(&entry.id);
                lane.run(move || id.resolve_route(timeout))
            }
            Action::Accept { attempt, parameters } => self.accept(attempt, parameters),
            Action::Establish { attempt } => {
                done(self.id(Attempt(attempt), Call::Establish)?.establish())
            }
            Action::NotifyEstablished { attempt } => {
                done(self.id(Attempt(attempt), Call::Notify)?.notify_established())
            }
            Action::Disconnect { attempt } => self.disconnect(attempt),
            _ => Err(Failure::new(Call::Unsupported, Errno::EOPNOTSUPP)),
        }
    }

    /// # Safety
    ///
    /// As for `Host::register`, until the result is known.
    pub(super) unsafe fn plan_registration(
        &self,
        domain: DomainId,
        memory: NonNull<[u8]>,
        key: KeyConfig,
    ) -> Result<Step> {
        struct Memory(NonNull<[u8]>);
        // SAFETY: the worker only hands the address to the device.
        unsafe impl Send for Memory {}

        let (host, lane, memory) =
            (self.host.clone(), Lane::for_size(memory.len()), Memory(memory));
        lane.answer(move || {
            let memory = memory;
            // SAFETY: the caller's promise.
            unsafe { host.register_key(domain, memory.0, key) }.map(Done::Region)
        })
    }

    fn deregister(&self, region: RegionId) -> Result<Step> {
        let region = self.host.take_region(region)?;
        Lane::for_size(region.len()).run(|| region.destroy())
    }

    /// Blames `call` if there is no such id.
    fn id(&mut self, name: CmId, call: Call) -> Result<Arc<Id>> {
        Ok(Arc::clone(&self.cm.get(name).ok_or(missing(call))?.id))
    }

    fn teardown_lane(&mut self, attempt: AttemptId) -> Lane {
        Lane::for_teardown(self.cm.get(CmId::Attempt(attempt)).as_deref())
    }

    fn create_queue_pair(
        &mut self,
        attempt: AttemptId,
        domain: DomainId,
        queue: CompletionQueueId,
        capacity: Capacity,
    ) -> Outcome {
        let shared = |id| self.shared_queues.get(&id).cloned().ok_or(missing(Call::CreateQp));
        let needs = Needs {
            shared: capacity.shared_queue.map(shared).transpose()?,
            queue: self.completions.get(queue).ok_or(missing(Call::CreateQp))?,
            domain: self.host.domain(domain, Call::CreateQp)?,
            recipient: Recipient::new(&self.mailbox, attempt),
            source: OnceLock::new(),
        };
        let (queue_pair, inline) = QueuePair::create(needs, capacity)?;
        let number = queue_pair.number();
        if self.queue_pairs.len() <= attempt.slot() {
            self.queue_pairs.resize(attempt.slot() + 1, None);
        }
        self.queue_pairs[attempt.slot()] = Some((attempt, Arc::new(queue_pair)));
        Ok(Done::QueuePair { number, inline })
    }

    fn modify(&mut self, attempt: AttemptId, transition: Transition) -> Result<Step> {
        let queue_pair = Arc::clone(self.queue_pair(attempt).ok_or(missing(Call::ModifyQp))?);
        let lane = match transition {
            // The kernel looks up the peer's MAC address, and waits for it.
            Transition::ManagedReadyToReceive { .. } | Transition::ReadyToReceive { .. }
                if queue_pair.device().speaks(Transport::Roce) =>
            {
                Lane::SetUp(Call::ModifyQp)
            }
            Transition::Error => self.teardown_lane(attempt),
            _ => Lane::Here,
        };
        let id = self.id(CmId::Attempt(attempt), Call::ModifyQp).ok();
        lane.run(move || queue_pair.modify(transition, id.as_deref()))
    }

    fn destroy_queue_pair(&mut self, attempt: AttemptId) -> Result<Step> {
        let (_, queue_pair) = (self.queue_pairs.get_mut(attempt.slot()))
            .and_then(|slot| slot.take_if(|(owner, _)| *owner == attempt))
            .ok_or(missing(Call::DestroyQp))?;
        if self.is_deserted(attempt) {
            let stopped = queue_pair.modify(Transition::Error, None);
            self.drop_later(queue_pair);
            return done(stopped);
        }
        self.teardown_lane(attempt).run(|| queue_pair.destroy_shared())
    }

    fn connect(
        &mut self,
        ticket: Ticket,
        attempt: AttemptId,
        parameters: Parameters,
    ) -> Result<Step> {
        let queue_pair = Arc::clone(self.queue_pair(attempt).ok_or(missing(Call::Connect))?);
        let entry = self.cm.get(CmId::Attempt(attempt)).ok_or(missing(Call::Connect))?;
        entry.unanswered = entry.is_iwarp();
        entry.dialling = entry.is_siw().then_some(ticket);
        // siw makes a blocking TCP connect.
        let lane = if entry.is_iwarp() { Lane::SetUp(Call::Connect) } else { Lane::Here };
        let id = Arc::clone(&entry.id);
        lane.run(move || id.connect(queue_pair.number(), &parameters))
    }

    fn accept(&mut self, attempt: AttemptId, parameters: Parameters) -> Result<Step> {
        let queue_pair = Arc::clone(self.queue_pair(attempt).ok_or(missing(Call::Accept))?);
        let entry = self.cm.get(CmId::Attempt(attempt)).ok_or(missing(Call::Accept))?;
        // irdma waits up to 12 s for the peer's first message.
        let lane = if entry.is_iwarp() { Lane::SetUp(Call::Accept) } else { Lane::Here };
        let id = Arc::clone(&entry.id);
        lane.run(move || id.accept(queue_pair.number(), &parameters))
    }

    fn disconnect(&mut self, attempt: AttemptId) -> Result<Step> {
        let entry = self.cm.get(CmId::Attempt(attempt)).ok_or(missing(Call::Disconnect))?;
        if entry.cut_off(&self.host).is_some() {
            return Err(Failure::new(Call::Disconnect, Errno::ENETDOWN));
        }
        let id = Arc::clone(&entry.id);
        let step = Lane::for_teardown(Some(entry)).run(move || id.disconnect())?;
        entry.disconnected = !entry.is_iwarp();
        Ok(step)
    }

    /// Leaves to the workers those objects whose destruction could wait for a peer.
    pub(super) fn release_unanswered(&mut self) {
        for (attempt, queue_pair) in std::mem::take(&mut self.queue_pairs).into_iter().flatten() {
            if self.cm.get(CmId::Attempt(attempt)).is_some_and(|entry| entry.unanswered) {
                let id = self.cm.remove(CmId::Attempt(attempt));
                self.drop_later((queue_pair, id));
            }
        }
    }
}
