//! Hosts, devices and the fabric between them, as plain data.
//!
//! The world has no clock and draws no random numbers. Calls put things in flight, and whoever
//! drives it picks which of them happens next. It shares no transition code with the machines
//! that it tests.
//!
//! Objects are filed under the names that their owners gave them, not under counters, so two
//! orders of the same events lead to equal worlds.

mod actions;
mod address;
mod carrier;
mod choice;
mod cm;
mod completion;
mod fault;
mod halves;
mod handshake;
mod host;
mod iwarp;
mod keys;
mod listener;
mod memory;
mod post;
mod queries;
mod queue_pair;
mod rule;
mod shared_queue;
mod spec;
mod transfer;
mod transition;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::time::Duration;

use verbatim_core::action::Outcome;
use verbatim_core::id::{AttemptId, CompletionQueueId, RequestId, SharedQueueId, Ticket};
use verbatim_core::notice::Notice;
use verbatim_core::work::{Queue, WorkId};
use verbatim_rdma::backend::Report;

pub(crate) use actions::call_of;
pub(crate) use address::Place;
use choice::{Agenda, Aside, Side, Subject};
pub use choice::{Choice, Kind};
pub use fault::Fault;
pub(crate) use halves::Private;
pub use host::Resource;
pub(crate) use host::Site;
use host::{Device, Host, MAX_DEVICES, MAX_HOSTS};
pub(crate) use memory::{NoRam, Ram};
pub(crate) use post::post_call;
pub use rule::Violation;
pub use spec::{Addresses, DeviceSpec, Habits, LatePost, Profile};

/// A simulated host. They are numbered from 0 in the order in which they were added.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId(pub u16);

impl fmt::Display for HostId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "host {}", self.0)
    }
}

/// One backend on a host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EndpointId {
    number: u32,
    host: HostId,
}

impl EndpointId {
    /// The host that it is on.
    pub fn host(self) -> HostId {
        self.host
    }

    pub(crate) fn index(self) -> usize {
        self.number as usize
    }
}

impl fmt::Display for EndpointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "endpoint {}", self.number)
    }
}

/// An attempt, named so that the whole world can tell it from others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    endpoint: EndpointId,
    attempt: AttemptId,
}

/// Who holds an rdma_cm id or a carrier's line.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Holder {
    Attempt(Key),
    Request(HostId, RequestId),
}

impl Holder {
    fn host(self) -> HostId {
        match self {
            Self::Attempt(key) => key.endpoint.host,
            Self::Request(host, _) => host,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Endpoint {
    id: EndpointId,
    open: bool,
    results: VecDeque<(Ticket, Outcome)>,
    /// Each with whether it was injected.
    notices: VecDeque<(Notice, bool)>,
    queues: BTreeMap<CompletionQueueId, completion::CompletionQueue>,
    last_queue: u32,
    shared_queues: BTreeMap<SharedQueueId, shared_queue::SharedQueue>,
    /// For the checkers: who last drew each shared receive.
    takers: Aside<BTreeMap<WorkId, AttemptId>>,
    /// For each slot, the last attempt whose queue pair had a ready peer and is now gone.
    met_peer: Aside<BTreeMap<usize, AttemptId>>,
    /// For the checkers: whom the latest queue pair in each slot was connected to.
    peers: Aside<BTreeMap<usize, (AttemptId, Key)>>,
    /// The completion queues that have entries, in the order in which they are served.
    busy_queues: VecDeque<CompletionQueueId>,
}

impl Endpoint {
    fn new(id: EndpointId, open: bool) -> Self {
        Self {
            id,
            open,
            results: VecDeque::new(),
            notices: VecDeque::new(),
            queues: BTreeMap::new(),
            last_queue: 0,
            shared_queues: BTreeMap::new(),
            takers: Aside::default(),
            met_peer: Aside::default(),
            peers: Aside::default(),
            busy_queues: VecDeque::new(),
        }
    }
}

/// Every simulated host and all that is in flight between them.
///
/// Most tests want a [`Network`](crate::Network), which adds a clock and real memory. A world by
/// itself serves for running the machines of `verbatim-core` directly, or for searching states.
///
/// # Panics
///
/// Methods panic if given the id of a host or endpoint of another world.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub struct World {
    hosts: Vec<Host>,
    endpoints: Vec<Endpoint>,
    jobs: BTreeMap<(EndpointId, Ticket), actions::Job>,
    queue_pairs: BTreeMap<Key, Box<queue_pair::QueuePair>>,
    ids: BTreeMap<Holder, cm::Id>,
    /// By the connector's attempt, as are `streams`.
    links: BTreeMap<Key, Box<handshake::Link>>,
    lines: BTreeMap<Holder, (Key, Side)>,
    streams: BTreeMap<Key, Box<carrier::Stream>>,
    cuts: BTreeSet<(HostId, HostId)>,
    violation: Option<Violation>,
    pub(crate) agenda: Agenda,
    /// The endpoints that have got something to poll, if a scheduler follows.
    pub(crate) stirred: Aside<Option<Vec<EndpointId>>>,
    /// How often each unusual thing has happened.
    pub(crate) rarities: Aside<BTreeMap<&'static str, u64>>,
    /// Payload buffers to use again, so that steady traffic allocates nothing.
    spare: Aside<Vec<Vec<u8>>>,
}

impl World {
    /// A world with no hosts.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a host with these ports.
    ///
    /// # Panics
    ///
    /// Past 8 ports on a host or 6,143 hosts, which is as many as InfiniBand can address.
    pub fn add_host(&mut self, devices: impl IntoIterator<Item = DeviceSpec>) -> HostId {
        let specs = devices.into_iter().take(MAX_DEVICES + 1);
        let devices = specs.fold(Vec::new(), |mut earlier, spec| {
            earlier.push(Device::after(&earlier, spec));
            earlier
        });
        assert!(devices.len() <= MAX_DEVICES, "a host has at most {MAX_DEVICES} ports");
        assert!(self.hosts.len() < MAX_HOSTS, "a world has at most {MAX_HOSTS} hosts");
        self.hosts.push(Host { devices, ..Host::default() });
        HostId(self.hosts.len() as u16 - 1)
    }

    /// Opens an endpoint on `host`. On a host that has crashed, it is dead from the start.
    pub fn open(&mut self, host: HostId) -> EndpointId {
        let id = EndpointId { number: self.endpoints.len() as u32, host };
        self.endpoints.push(Endpoint::new(id, !self.host(host).crashed));
        id
    }

    /// All that can happen next, each with the least time that it would take in reality. That is
    /// zero but for timeouts and retransmissions.
    pub fn enabled(&self) -> impl Iterator<Item = (Choice, Duration)> {
        self.agenda.iter()
    }

    /// Lets `choice` happen, and says whether it was enabled. No bytes move.
    pub fn apply(&mut self, choice: Choice) -> bool {
        self.apply_in(choice, &mut NoRam)
    }

    pub(crate) fn apply_in(&mut self, choice: Choice, ram: &mut dyn Ram) -> bool {
        if !self.agenda.cancel(choice) {
            return false;
        }
        let Choice { endpoint, subject, kind } = choice;
        let key = |attempt| Key { endpoint, attempt };
        match (subject, kind) {
            (Subject::Action(ticket), _) => self.advance_job(endpoint, ticket, kind),
            (Subject::Attempt(it), Kind::Transmit) => self.transmit(key(it), ram),
            (Subject::Attempt(it), Kind::Acknowledge) => self.acknowledge(key(it), ram),
            (Subject::Attempt(it), Kind::FlushSend) => self.flush(key(it), Queue::Send),
            (Subject::Attempt(it), Kind::FlushReceive) => self.flush(key(it), Queue::Receive),
            (Subject::Attempt(it), Kind::Resolve) => self.resolve(key(it)),
            (Subject::Attempt(it), _) => self.give_up_on_peer(key(it)),
            (Subject::Link(it, side), Kind::Deliver) => self.deliver(key(it), side, ram),
            (Subject::Link(it, side), Kind::Timeout) => self.give_up_on_tcp(key(it), side),
            (Subject::Link(it, side), _) => self.receive_message(key(it), side, kind),
            (Subject::Stream(it, _), Kind::Dial) => self.answer_dial(key(it)),
            (Subject::Stream(it, side), Kind::Bytes) => self.deliver_bytes(key(it), side),
            (Subject::Stream(it, _), _) => self.give_up_dial(key(it)),
        }
        true
    }

    /// The endpoint's next result, or else its next notice. So, as on real verbs, a call can be
    /// seen to fail before the event that explains why.
    pub fn poll(&mut self, endpoint: EndpointId) -> Option<Report> {
        if let Some((ticket, outcome)) = self.endpoint_mut(endpoint).results.pop_front() {
            return Some(Report::Outcome(ticket, outcome));
        }
        let notice = loop {
            match self.endpoint_mut(endpoint).notices.pop_front()? {
                // An id's unfetched events go with it.
                (Notice::Cm { attempt, .. }, false)
                    if self.id(Key { endpoint, attempt }).is_err() => {}
                (notice, _) => break notice,
            }
        };
        if let Notice::Request { listener, .. } = notice
            && let Ok(listener) = self.listener(endpoint, listener)
        {
            listener.unfetched = listener.unfetched.saturating_sub(1);
        }
        Some(Report::Notice(notice))
    }

    /// Whether the endpoint has a result, a notice or a completion to poll.
    pub fn has_news(&self, endpoint: EndpointId) -> bool {
        self.has_result(endpoint) || self.has_notice(endpoint) || self.has_completion(endpoint)
    }

    /// The first rule that anyone broke.
    pub fn violation(&self) -> Option<Violation> {
        self.violation
    }

    /// How much of `resource` the host holds, leaks included.
    pub fn held(&self, host: HostId, resource: Resource) -> u64 {
        self.host(host).held[resource]
    }

    /// How many of those it holds because their release failed.
    pub fn leaked(&self, host: HostId, resource: Resource) -> u64 {
        self.host(host).leaked[resource]
    }

    /// How many objects, connections and things in flight there are. It is zero once everything
    /// has been closed and has settled.
    pub fn footprint(&self) -> usize {
        let on_host = |host: &Host| host.domains.len() + host.regions.len() + host.listeners.len();
        let on_endpoint =
            |endpoint: &Endpoint| endpoint.queues.len() + endpoint.shared_queues.len();
        self.hosts.iter().map(on_host).chain(self.endpoints.iter().map(on_endpoint)).sum::<usize>()
            + (self.jobs.len() + self.queue_pairs.len() + self.agenda.len())
            + (self.ids.len() + self.links.len() + self.lines.len() + self.streams.len())
    }

    pub(crate) fn limit(&self, host: HostId, resource: Resource) -> Option<u64> {
        self.host(host).limits[resource]
    }

    pub(crate) fn open_endpoints(&self, host: HostId) -> Vec<EndpointId> {
        let here = self.endpoints.iter().filter(|it| it.open && it.id.host == host);
        here.map(|it| it.id).collect()
    }

    /// The attempts on `endpoint` that have an rdma_cm id, a line or a queue pair.
    pub(crate) fn attempts(&self, endpoint: EndpointId) -> Vec<AttemptId> {
        let held = self.ids.keys().chain(self.lines.keys()).filter_map(|holder| match holder {
            Holder::Attempt(key) => Some(key),
            Holder::Request(..) => None,
        });
        let here = held.chain(self.queue_pairs.keys()).filter(|key| key.endpoint == endpoint);
        here.map(|key| key.attempt).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub(crate) fn is_open(&self, endpoint: EndpointId) -> bool {
        self.endpoint(endpoint).open
    }

    fn endpoint(&self, id: EndpointId) -> &Endpoint {
        &self.endpoints[id.index()]
    }

    fn endpoint_mut(&mut self, id: EndpointId) -> &mut Endpoint {
        &mut self.endpoints[id.index()]
    }

    fn stir(&mut self, endpoint: EndpointId) {
        if let Some(stirred) = &mut *self.stirred
            && stirred.last() != Some(&endpoint)
        {
            stirred.push(endpoint);
        }
    }

    fn answer(&mut self, endpoint: EndpointId, ticket: Ticket, outcome: Outcome) {
        self.endpoint_mut(endpoint).results.push_back((ticket, outcome));
        self.stir(endpoint);
    }

    fn notify(&mut self, endpoint: EndpointId, notice: Notice) {
        self.endpoint_mut(endpoint).notices.push_back((notice, false));
        self.stir(endpoint);
    }

    fn note(&mut self, rarity: &'static str) {
        *self.rarities.entry(rarity).or_default() += 1;
    }
}
