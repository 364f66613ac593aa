//! Creating a queue pair, failing it and destroying it.

use std::collections::VecDeque;

use verbatim_core::action::{Capacity, Done};
use verbatim_core::device::{Mtu, ReadDepths};
use verbatim_core::failure::Errno;
use verbatim_core::id::{CompletionQueueId, DomainId};

use super::post::Posted;
use super::rule::{Stop, Verdict, require, rule};
use super::{Key, Kind, Resource, Side, Site, World};

/// Numbers below this belong to the fabric.
const FIRST_NUMBER: u32 = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub(super) enum State {
    #[default]
    Reset,
    Init,
    ReadyToReceive,
    ReadyToSend,
    /// An iWARP queue pair after a disconnect: it sends nothing, and has not flushed.
    Closing,
    Error,
}

/// The peer that a queue pair was told about, which need not exist.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Aim {
    pub site: Option<Site>,
    pub number: u32,
    pub sequence: u32,
    pub mtu: Mtu,
    /// Where the local addresses stood in the GID table.
    pub first_gid: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub(super) struct Sending {
    pub sequence: u32,
    pub ack_timeout: u8,
    pub retries: u8,
    pub rnr_retries: u8,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct QueuePair {
    /// Its port, or until INIT its device's first.
    pub site: Site,
    /// Its own choice of partition. rdma_cm finds one that works.
    pub partition_key: Option<u16>,
    pub number: u32,
    pub domain: DomainId,
    pub queue: CompletionQueueId,
    pub capacity: Capacity,
    pub state: State,
    pub remote_access: bool,
    pub aim: Option<Aim>,
    pub sending: Sending,
    pub reads: ReadDepths,
    pub min_rnr_timer: u8,
    /// The iWARP connection that it is an end of.
    pub link: Option<(Key, Side)>,

    pub sends: VecDeque<Posted>,
    pub receives: VecDeque<Posted>,
    /// How many at the front of `sends` have gone out and wait for an answer.
    pub sent: usize,
    pub reads_sent: u8,
    /// The slots in use, by queue.
    pub slots: [u32; 2],
    /// Requests that have succeeded unsignalled since the last completion.
    pub silent: u32,
    pub unpolled: u32,
    pub retried: u8,
    pub rnr_retried: u8,
    /// A peer that retries for ever until a receive is posted here.
    pub starved: Option<Key>,

    /// Whether a queue pair that aims at this one has reached RTR.
    pub peer_was_ready: bool,
    /// Whether anything has arrived.
    pub heard: bool,
    /// Whether its device has been removed.
    pub lost: bool,
    pub leaked: bool,
}

impl QueuePair {
    fn new(
        site: Site,
        number: u32,
        domain: DomainId,
        queue: CompletionQueueId,
        capacity: Capacity,
    ) -> Self {
        Self {
            site,
            partition_key: None,
            number,
            domain,
            queue,
            capacity,
            state: State::Reset,
            remote_access: false,
            aim: None,
            sending: Sending::default(),
            reads: ReadDepths::default(),
            min_rnr_timer: 0,
            link: None,
            sends: VecDeque::new(),
            receives: VecDeque::new(),
            sent: 0,
            reads_sent: 0,
            slots: [0; 2],
            silent: 0,
            unpolled: 0,
            retried: 0,
            rnr_retried: 0,
            starved: None,
            peer_was_ready: false,
            heard: false,
            lost: false,
            leaked: false,
        }
    }

    /// All that a peer can tell of it once it has failed.
    pub fn husk(&self) -> Self {
        let Self { site, number, domain, queue, capacity, peer_was_ready, .. } = *self;
        Self {
            state: State::Error,
            peer_was_ready,
            ..Self::new(site, number, domain, queue, capacity)
        }
    }

    fn depth(&self) -> u32 {
        self.capacity.send_depth + self.capacity.receive_depth
    }
}

impl World {
    pub(super) fn queue_pair(&mut self, key: Key) -> Verdict<&mut QueuePair> {
        let found = self.queue_pairs.get_mut(&key).filter(|it| !it.leaked).map(|it| &mut **it);
        found.ok_or(Stop::Broke("a queue pair is used only from its creation to its destruction"))
    }

    pub(super) fn create_queue_pair(
        &mut self,
        key: Key,
        domain: DomainId,
        queue: CompletionQueueId,
        capacity: Capacity,
    ) -> Verdict<Done> {
        let host = key.endpoint.host;
        rule(!self.queue_pairs.contains_key(&key), "an attempt has one queue pair")?;
        let device = self.domain_mut(host, domain)?.device;
        let shared = capacity
            .shared_queue
            .map(|id| self.shared_queue(key.endpoint, id).map(|it| (it.domain, it.depth)));
        let (home, shared_depth) = shared.transpose()?.unwrap_or((domain, 0));
        rule(
            home == domain,
            "a queue pair is in its shared queue's domain, which rxe takes for granted",
        )?;
        let completions = self.queue_mut(key.endpoint, queue)?;
        let depth = capacity.send_depth.saturating_add(capacity.receive_depth);
        rule(completions.device == device, "a queue pair's domain and queue are on one device")?;
        let fits = completions.reserved.saturating_add(depth) <= completions.size
            && depth.saturating_add(shared_depth) <= completions.size;
        rule(fits, "a completion queue has an entry for every slot of its queue pairs")?;
        require(!completions.ruined, Errno::EIO)?;
        let site = self.site_of(host, device).or(Err(Stop::Failed(Errno::EIO)))?;
        let spec = self.device(site).spec;
        let deepest = capacity.send_depth.max(capacity.receive_depth);
        rule(deepest <= spec.limits.queue_depth, "queues are no deeper than the device allows")?;
        rule(capacity.segments <= spec.limits.segments, "segments are within the device's limit")?;
        // No attribute gives this limit, so a caller can only try.
        require(capacity.inline <= spec.inline, Errno::EINVAL)?;
        self.host_mut(host).take(Resource::QueuePairs, 1)?;

        self.queue_mut(key.endpoint, queue)?.reserved += depth;
        self.domain_mut(host, domain)?.users += 1;
        let device = self.device_mut(site);
        let next = FIRST_NUMBER + device.numbers.len() as u32;
        let number = device.free_numbers.pop_first().unwrap_or(next);
        device.numbers.insert(number, key);
        let queue_pair = QueuePair::new(site, number, domain, queue, capacity);
        self.queue_pairs.insert(key, Box::new(queue_pair));
        Ok(Done::QueuePair { number, inline: capacity.inline })
    }

    pub(super) fn aimed_at(&self, aim: Aim) -> Option<Key> {
        self.device(self.home(aim.site?)).numbers.get(&aim.number).copied()
    }

    /// Moves it to the error state, from which its requests are flushed one by one.
    pub(super) fn fail_queue_pair(&mut self, key: Key) {
        for peer in
            self.shared_by(key).map(|it| std::mem::take(&mut it.starved)).unwrap_or_default()
        {
            self.agenda.unpark(peer.own(Kind::Transmit));
        }
        let Some(queue_pair) = self.queue_pairs.get_mut(&key) else { return };
        queue_pair.state = State::Error;
        (queue_pair.sent, queue_pair.reads_sent) = (0, 0);
        self.agenda.cancel(key.own(Kind::Transmit));
        self.agenda.cancel(key.own(Kind::Acknowledge));
        if !queue_pair.sends.is_empty() {
            self.agenda.soon(key.own(Kind::FlushSend));
        }
        if !queue_pair.receives.is_empty() {
            self.agenda.soon(key.own(Kind::FlushReceive));
        }
        if let Some(peer) = queue_pair.starved.take() {
            self.agenda.unpark(peer.own(Kind::Transmit));
        }
        if let Some((link, side)) = queue_pair.link {
            self.hang_up(link, side);
        }
    }

    /// Makes the device forget its requests, without a completion for any.
    pub(super) fn halt_queue_pair(&mut self, key: Key) {
        self.fail_queue_pair(key);
        self.agenda.cancel(key.own(Kind::FlushSend));
        self.agenda.cancel(key.own(Kind::FlushReceive));
        let Some(it) = self.queue_pairs.get_mut(&key) else { return };
        let (sends, receives) = (std::mem::take(&mut it.sends), std::mem::take(&mut it.receives));
        for posted in sends.iter().chain(&receives) {
            self.release_spans(key.endpoint.host, &posted.spans);
        }
    }

    pub(super) fn destroy_queue_pair(&mut self, key: Key, doom: Option<Errno>) -> Verdict {
        let lost = self.queue_pair(key)?.lost;
        self.check_unbound(key).or_else(|stop| if lost { Ok(()) } else { Err(stop) })?;
        self.await_connect(key)?;
        let Some(errno) = doom.filter(|_| !lost) else {
            self.remove_queue_pair(key);
            return require(!lost, Errno::EIO);
        };
        let queue_pair = self.queue_pair(key)?;
        queue_pair.leaked = true;
        let (domain, queue, depth) = (queue_pair.domain, queue_pair.queue, queue_pair.depth());
        self.queue_mut(key.endpoint, queue)?.leaked_reserve += depth;
        self.domain_mut(key.endpoint.host, domain)?.leaked_users += 1;
        self.host_mut(key.endpoint.host).leaked[Resource::QueuePairs] += 1;
        Err(Stop::Failed(errno))
    }

    pub(super) fn remove_queue_pair(&mut self, key: Key) {
        self.halt_queue_pair(key);
        let Some(gone) = self.queue_pairs.remove(&key) else { return };
        let device = self.device_mut(self.home(gone.site));
        if !gone.lost {
            device.numbers.remove(&gone.number);
            device.free_numbers.insert(gone.number);
            if device.numbers.is_empty() {
                device.free_numbers.clear();
            }
        }
        if device.habits.purges_completions && gone.unpolled > 0 {
            self.purge(key, gone.queue);
        }
        let endpoint = self.endpoint_mut(key.endpoint);
        endpoint.met_peer.extend(gone.peer_was_ready.then_some((key.attempt.slot(), key.attempt)));
        endpoint.queues.entry(gone.queue).and_modify(|queue| queue.reserved -= gone.depth());
        let host = self.host_mut(key.endpoint.host);
        host.give_back(Resource::QueuePairs, gone.leaked);
        host.domains.entry(gone.domain).and_modify(|domain| {
            domain.users -= 1;
            domain.leaked_users -= u32::from(gone.leaked);
        });
    }
}
