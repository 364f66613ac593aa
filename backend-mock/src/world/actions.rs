//! Actions: starting them, running them now or later, and failing them on purpose.

use std::time::Duration;

use verbatim_core::action::{Action, CmId, Done, Outcome, Transition};
use verbatim_core::carrier::CarrierAction;
use verbatim_core::failure::{Call, Errno, Failure};
use verbatim_core::id::{AttemptId, Owner, Ticket};

use super::rule::{Stop, Verdict, require, rule};
use super::{Choice, EndpointId, Holder, HostId, Key, Kind, Profile, Violation, World};

/// How long RoCE's move to RTR waits for the peer's MAC address.
const NEIGHBOUR_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a TCP connect waits for a silent host.
pub(super) const SYN_TIMEOUT: Duration = Duration::from_secs(131);

/// An action whose result its endpoint does not have yet.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Job {
    action: Action,
    doom: Option<Errno>,
    outcome: Option<Outcome>,
    answer_after: Duration,
}

/// The call that an action stands for.
pub(crate) fn call_of(action: &Action) -> Call {
    match action {
        Action::QueryDevices => Call::GetDeviceList,
        Action::AllocateDomain { .. } => Call::AllocPd,
        Action::ReleaseDomain { .. } => Call::DeallocPd,
        Action::Register { .. } => Call::RegMr,
        Action::Deregister { .. } => Call::DeregMr,
        Action::CreateCompletionQueue { .. } => Call::CreateCq,
        Action::DestroyCompletionQueue { .. } => Call::DestroyCq,
        Action::CreateQueuePair { .. } => Call::CreateQp,
        Action::ModifyQueuePair { .. } => Call::ModifyQp,
        Action::DestroyQueuePair { .. } => Call::DestroyQp,
        Action::CreateSharedQueue { .. } => Call::CreateSrq,
        Action::DestroySharedQueue { .. } => Call::DestroySrq,
        Action::CreateId { .. } => Call::CreateId,
        Action::AdoptRequest { .. } => Call::MigrateId,
        Action::RejectRequest { .. } => Call::Reject,
        Action::DestroyId { .. } => Call::DestroyId,
        Action::Bind { .. } => Call::BindAddr,
        Action::Listen { .. } => Call::Listen,
        Action::ResolveAddress { .. } => Call::ResolveAddr,
        Action::SetOptions { .. } => Call::SetOption,
        Action::ResolveRoute { .. } => Call::ResolveRoute,
        Action::Connect { .. } => Call::Connect,
        Action::Accept { .. } => Call::Accept,
        Action::Establish { .. } => Call::Establish,
        Action::NotifyEstablished { .. } => Call::Notify,
        Action::Disconnect { .. } => Call::Disconnect,
        Action::Carrier(CarrierAction::Listen { .. } | CarrierAction::Unlisten { .. }) => {
            Call::TcpListen
        }
        Action::Carrier(CarrierAction::Connect { .. }) => Call::TcpConnect,
        Action::Carrier(CarrierAction::Adopt { .. }) => Call::TcpAccept,
        Action::Carrier(_) => Call::TcpSend,
        _ => Call::Unsupported,
    }
}

/// Whether it works on an attempt's id or queue pair, which bear one action at a time.
fn is_exclusive(action: &Action) -> bool {
    use Call::*;
    matches!(
        call_of(action),
        CreateQp
            | ModifyQp
            | DestroyQp
            | CreateId
            | MigrateId
            | DestroyId
            | ResolveAddr
            | SetOption
            | ResolveRoute
            | Connect
            | Accept
            | Establish
            | Notify
            | Disconnect
    )
}

fn is_teardown(action: &Action) -> bool {
    matches!(
        action,
        Action::ModifyQueuePair { transition: Transition::Error, .. }
            | Action::DestroyQueuePair { .. }
    )
}

impl World {
    /// Starts an action. It takes effect at a [`Kind::Run`], and its result can be polled after a
    /// [`Kind::Answer`]. With a `doom`, it fails with that error instead.
    pub fn submit(&mut self, at: EndpointId, ticket: Ticket, action: Action, doom: Option<Errno>) {
        self.submit_slow(at, ticket, action, doom, [Duration::ZERO; 2]);
    }

    pub(crate) fn submit_slow(
        &mut self,
        at: EndpointId,
        ticket: Ticket,
        action: Action,
        doom: Option<Errno>,
        [run_after, answer_after]: [Duration; 2],
    ) {
        if !self.is_open(at) {
            return self.execute(at, ticket, action, doom);
        }
        self.check_turn(at, ticket, &action);
        let in_order = matches!(action, Action::Carrier(_));
        self.jobs.insert((at, ticket), Job { action, doom, outcome: None, answer_after });
        if in_order {
            // Steps on a line take effect in the order given, so only their results can be late.
            self.jobs.entry((at, ticket)).and_modify(|job| job.answer_after += run_after);
            self.advance_job(at, ticket, Kind::Run);
        } else {
            self.agenda.after(run_after, Choice::action(at, ticket, Kind::Run));
        }
    }

    /// Like [`submit`](Self::submit), but runs and answers at once unless the call blocks.
    pub fn execute(&mut self, at: EndpointId, ticket: Ticket, action: Action, doom: Option<Errno>) {
        self.check_turn(at, ticket, &action);
        match self.run(at, &action, doom) {
            Some(outcome) => self.answer(at, ticket, outcome),
            None => {
                self.block(at, ticket, &action);
                let job = Job { action, doom, outcome: None, answer_after: Duration::ZERO };
                self.jobs.insert((at, ticket), job);
            }
        }
    }

    /// Runs an action that concerns no endpoint.
    pub(crate) fn call(&mut self, host: HostId, action: &Action, doom: Option<Errno>) -> Outcome {
        let verdict = self.run_on_host(host, None, action, doom);
        verdict.map_err(|stop| self.failure(host, call_of(action), stop))
    }

    /// Whether the verbs backend, too, would give this action's result late.
    pub(crate) fn is_slow(&self, endpoint: EndpointId, action: &Action) -> bool {
        let on = |attempt, profile| {
            let found = self.queue_pairs.get(&Key { endpoint, attempt });
            found.is_some_and(|it| self.device(it.site).is(profile))
        };
        match *action {
            Action::ModifyQueuePair {
                attempt,
                transition:
                    Transition::ManagedReadyToReceive { .. } | Transition::ReadyToReceive { .. },
            } => on(attempt, Profile::Roce),
            Action::Connect { attempt, .. } | Action::Accept { attempt, .. } => {
                on(attempt, Profile::Iwarp)
            }
            Action::ResolveRoute { attempt, .. } => {
                let id = self.ids.get(&Holder::Attempt(Key { endpoint, attempt }));
                id.is_some_and(|id| !self.is_iwarp(id))
            }
            Action::QueryDevices => true,
            _ => false,
        }
    }

    pub(super) fn failure(&mut self, host: HostId, call: Call, stop: Stop) -> Failure {
        let errno = match stop {
            Stop::Failed(errno) => errno,
            Stop::Blocked => Errno::ETIMEDOUT,
            Stop::Broke(rule) => {
                self.violation.get_or_insert(Violation { host, call, rule });
                Errno::EINVAL
            }
        };
        Failure::new(call, errno)
    }

    fn jobs_of(&self, at: EndpointId, owner: Owner) -> impl Iterator<Item = (Ticket, &Job)> {
        let all = (at, Ticket { owner, step: 0 })..=(at, Ticket { owner, step: u64::MAX });
        self.jobs.range(all).map(|((_, ticket), job)| (*ticket, job))
    }

    pub(super) fn is_tearing_down(&self, key: Key) -> bool {
        self.jobs_of(key.endpoint, Owner::Attempt(key.attempt))
            .any(|(_, job)| is_teardown(&job.action))
    }

    /// Lets the attempt's blocked calls try again.
    pub(super) fn unblock(&mut self, key: Key) {
        let jobs = self.jobs_of(key.endpoint, Owner::Attempt(key.attempt));
        for ticket in jobs.map(|(ticket, _)| ticket).collect::<Vec<_>>() {
            self.agenda.unpark(Choice::action(key.endpoint, ticket, Kind::Run));
        }
    }

    /// Gives up a connect that waits for a silent host, as the verbs backend does.
    pub(crate) fn abandon(&mut self, at: EndpointId, attempt: AttemptId) {
        let connects = |job: &Job| matches!(job.action, Action::Connect { .. });
        let found = self.jobs_of(at, Owner::Attempt(attempt)).find(|(_, job)| connects(job));
        let Some((ticket, _)) = found else { return };
        let run = Choice::action(at, ticket, Kind::Run);
        if self.agenda.is_parked(run) {
            self.jobs.entry((at, ticket)).and_modify(|job| job.doom = Some(Errno::ECANCELED));
            self.agenda.cancel(Choice::action(at, ticket, Kind::Timeout));
            self.agenda.unpark(run);
        }
    }

    fn check_turn(&mut self, at: EndpointId, ticket: Ticket, action: &Action) {
        if self.jobs.is_empty() {
            return;
        }
        let clash = matches!(ticket.owner, Owner::Attempt(_))
            && is_exclusive(action)
            && self.jobs_of(at, ticket.owner).any(|(_, job)| is_exclusive(&job.action));
        let unique = !self.jobs.contains_key(&(at, ticket));
        let verdict = rule(unique, "a ticket is used again only after its result")
            .and(rule(!clash, "an id and its queue pair bear one action at a time"));
        if let Err(stop) = verdict {
            self.failure(at.host, call_of(action), stop);
        }
    }

    fn block(&mut self, at: EndpointId, ticket: Ticket, action: &Action) {
        self.note("a call blocked");
        self.agenda.park(Choice::action(at, ticket, Kind::Run));
        let timeout = Choice::action(at, ticket, Kind::Timeout);
        match call_of(action) {
            Call::Connect => self.agenda.after(SYN_TIMEOUT, timeout),
            Call::ModifyQp if !is_teardown(action) => self.agenda.after(NEIGHBOUR_TIMEOUT, timeout),
            // Teardown waits for a connect, which has a timeout of its own.
            _ => {}
        }
    }

    pub(super) fn advance_job(&mut self, at: EndpointId, ticket: Ticket, kind: Kind) {
        let Some(mut job) = self.jobs.remove(&(at, ticket)) else { return };
        if let Some(outcome) = job.outcome {
            return self.answer(at, ticket, outcome);
        }
        let doom = if kind == Kind::Timeout { Some(Errno::ETIMEDOUT) } else { job.doom };
        job.outcome = self.run(at, &job.action, doom);
        if job.outcome.is_some() {
            let answer = Choice::action(at, ticket, Kind::Answer);
            self.agenda.forget(answer);
            self.agenda.after(job.answer_after, answer);
        } else {
            self.block(at, ticket, &job.action);
        }
        self.jobs.insert((at, ticket), job);
    }

    /// Runs the endpoint's actions that have been started, and leaves their results in flight.
    pub(crate) fn run_started(&mut self, at: EndpointId) {
        let started = |(it, _): &(Choice, _)| (it.endpoint, it.kind) == (at, Kind::Run);
        for (choice, _) in self.enabled().filter(started).collect::<Vec<_>>() {
            self.apply(choice);
        }
    }

    /// Answers all that a closed endpoint still waits for.
    pub(super) fn finish_jobs(&mut self, at: EndpointId) {
        for (_, ticket) in self.jobs.keys().filter(|it| it.0 == at).copied().collect::<Vec<_>>() {
            self.advance_job(at, ticket, Kind::Run);
            self.advance_job(at, ticket, Kind::Answer);
            self.agenda.forget(Choice::action(at, ticket, Kind::Run));
        }
    }

    /// `None` if the call blocks.
    fn run(&mut self, at: EndpointId, action: &Action, doom: Option<Errno>) -> Option<Outcome> {
        let verdict = match call_of(action) {
            Call::GetDeviceList | Call::AllocPd | Call::DeallocPd | Call::RegMr | Call::DeregMr => {
                self.run_on_host(at.host, Some(at), action, doom)
            }
            // All that a dead endpoint had is gone, so its owner may free what it likes.
            Call::DestroyQp | Call::DestroyCq | Call::DestroySrq | Call::DestroyId
                if !self.is_open(at) =>
            {
                Ok(Done::Nothing)
            }
            _ if !self.is_open(at) => Err(Stop::Failed(Errno::EIO)),
            _ => self.run_on_endpoint(at, action, doom),
        };
        match verdict {
            Err(Stop::Blocked) => None,
            _ => Some(verdict.map_err(|stop| self.failure(at.host, call_of(action), stop))),
        }
    }

    fn run_on_host(
        &mut self,
        host: HostId,
        at: Option<EndpointId>,
        action: &Action,
        doom: Option<Errno>,
    ) -> Verdict<Done> {
        match (action, doom) {
            (&Action::ReleaseDomain { domain }, _) => self.release_domain(host, domain, doom)?,
            (&Action::Deregister { region }, _) => self.deregister(host, region, doom)?,
            (_, Some(errno)) => return Err(Stop::Failed(errno)),
            (&Action::AllocateDomain { device, protection }, _) => {
                return self.allocate_domain(host, at, device, protection).map(Done::Domain);
            }
            (&Action::Register { domain, memory, length, key }, _) => {
                return self.register(host, domain, memory, length, key).map(Done::Region);
            }
            _ => return Ok(Done::Devices(self.device_infos(host))),
        }
        Ok(Done::Nothing)
    }

    /// The first arms are the calls that change something even when they fail.
    fn run_on_endpoint(
        &mut self,
        endpoint: EndpointId,
        action: &Action,
        doom: Option<Errno>,
    ) -> Verdict<Done> {
        let key = |attempt| Key { endpoint, attempt };
        let doomed = doom.map_or(Ok(()), |errno| require(false, errno));
        match *action {
            Action::Carrier(ref action) => return self.run_carrier(endpoint, action, doomed),
            Action::DestroyCompletionQueue { queue } => self.destroy_queue(endpoint, queue, doom),
            Action::DestroyQueuePair { attempt } => self.destroy_queue_pair(key(attempt), doom),
            Action::DestroySharedQueue { queue } => {
                self.destroy_shared_queue(endpoint, queue, doom)
            }
            Action::DestroyId { id: CmId::Attempt(it) } => self.destroy_id(key(it), doom),
            Action::DestroyId { id: CmId::Listener(it) } => self.unlisten(endpoint, it, doom),
            Action::AdoptRequest { attempt, request } => self.adopt(key(attempt), request, doomed),
            Action::RejectRequest { request, ref data } => {
                self.reject(Holder::Request(endpoint.host, request), data).and(doomed)
            }
            Action::Accept { attempt, ref parameters } => {
                self.accept(key(attempt), parameters, doomed)
            }
            _ if doomed.is_err() => doomed,
            Action::CreateCompletionQueue { device, entries } => {
                return self.create_queue(endpoint, device, entries).map(Done::CompletionQueue);
            }
            Action::CreateQueuePair { attempt, domain, queue, capacity } => {
                return self.create_queue_pair(key(attempt), domain, queue, capacity);
            }
            Action::CreateSharedQueue { queue, domain, depth, segments } => {
                self.create_shared_queue(endpoint, queue, domain, [depth, segments])
            }
            Action::Bind { listener, address } => {
                return self.bind(endpoint, listener, address).map(Done::Bound);
            }
            Action::ModifyQueuePair { attempt, transition } => {
                self.modify(key(attempt), transition)
            }
            Action::CreateId { id: CmId::Attempt(it) } => self.create_id(key(it)),
            Action::CreateId { id: CmId::Listener(it) } => {
                self.create_listener(endpoint, it, false)
            }
            Action::Listen { listener, backlog } => self.listen(endpoint, listener, backlog),
            Action::ResolveAddress { attempt, source, destination, timeout } => {
                self.resolve_address(key(attempt), source, destination, timeout)
            }
            Action::SetOptions { attempt, ack_timeout, .. } => {
                self.set_options(key(attempt), ack_timeout)
            }
            Action::ResolveRoute { attempt, timeout } => self.resolve_route(key(attempt), timeout),
            Action::Connect { attempt, ref parameters } => self.connect(key(attempt), parameters),
            Action::Establish { attempt } => self.establish(key(attempt)),
            Action::NotifyEstablished { attempt } => self.notify_established(key(attempt)),
            Action::Disconnect { attempt } => self.disconnect(key(attempt)),
            _ => Err(Stop::Failed(Errno::EOPNOTSUPP)),
        }?;
        Ok(Done::Nothing)
    }
}
