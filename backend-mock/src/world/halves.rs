//! A world of two hosts with one endpoint each, taken apart for a search that looks at one at a time.
//!
//! What a host's peer can neither see nor change is [`Private`]. The rest stays in the world: all
//! that is on the wire, and each host's devices, listeners and working queue pair.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::mem;

use verbatim_core::id::Ticket;

use super::actions::Job;
use super::choice::{Agenda, Side, Subject};
use super::host::Host;
use super::queue_pair::{QueuePair, State};
use super::{Choice, Endpoint, EndpointId, Holder, HostId, Key, Kind, World, cm};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Private {
    host: Host,
    endpoint: Endpoint,
    jobs: BTreeMap<(EndpointId, Ticket), Job>,
    ids: BTreeMap<Holder, cm::Id>,
    lines: BTreeMap<Holder, (Key, Side)>,
    queue_pair: Option<(Key, Box<QueuePair>)>,
    agenda: Agenda,
}

fn is_local(choice: Choice, unheard: bool) -> bool {
    matches!(choice.subject, Subject::Action(_) | Subject::Attempt(_))
        && (unheard || !matches!(choice.kind, Kind::Transmit | Kind::Acknowledge))
}

/// Removes and returns the entries that belong to `host`.
fn take_own<K: Ord, V>(
    all: &mut BTreeMap<K, V>,
    host: HostId,
    host_of: impl Fn(&K) -> HostId,
) -> BTreeMap<K, V> {
    if all.keys().all(|key| host_of(key) == host) {
        return mem::take(all);
    }
    let (own, rest) = mem::take(all).into_iter().partition(|(key, _)| host_of(key) == host);
    *all = rest;
    own
}

impl World {
    /// `unheard` says that the peer will never again have a queue pair that works.
    pub(crate) fn take_private(&mut self, at: EndpointId, unheard: bool) -> Private {
        let asked = !self.links.is_empty() || self.streams.values().any(|it| it.is_answered());
        let shown = self.host_mut(at.host);
        let mut host = mem::take(shown);
        (shown.devices, shown.crashed) = (host.devices.clone(), host.crashed);
        if unheard {
            shown.devices.iter_mut().for_each(|device| device.numbers.clear());
        }
        if !asked {
            shown.listeners = mem::take(&mut host.listeners);
        }
        let blank = Endpoint::new(at, self.is_open(at));
        let queue_pair = if unheard { self.hide_queue_pair(at) } else { self.leave_husk(at) };
        Private {
            host,
            endpoint: mem::replace(self.endpoint_mut(at), blank),
            jobs: take_own(&mut self.jobs, at.host, |(endpoint, _)| endpoint.host),
            ids: take_own(&mut self.ids, at.host, |holder| holder.host()),
            lines: take_own(&mut self.lines, at.host, |holder| holder.host()),
            queue_pair,
            agenda: self.agenda.take_where(|it| it.endpoint == at && is_local(it, unheard)),
        }
    }

    /// Takes a queue pair that has failed, but for the little that its peer can still do to it.
    fn leave_husk(&mut self, at: EndpointId) -> Option<(Key, Box<QueuePair>)> {
        let mut own = self.queue_pairs.iter_mut().filter(|(key, _)| key.endpoint == at);
        let (key, shown) = own.find(|(_, it)| it.state == State::Error)?;
        let husk = Box::new(shown.husk());
        let mut failed = mem::replace(shown, husk);
        failed.peer_was_ready = false;
        Some((*key, failed))
    }

    fn hide_queue_pair(&mut self, at: EndpointId) -> Option<(Key, Box<QueuePair>)> {
        let key = *self.queue_pair_of(at)?.0;
        self.queue_pairs.remove_entry(&key)
    }

    fn queue_pair_of(&self, at: EndpointId) -> Option<(&Key, &QueuePair)> {
        self.queue_pairs.iter().find(|(key, _)| key.endpoint == at).map(|(key, it)| (key, &**it))
    }

    /// Whether the endpoint's queue pair works, if it shows one.
    pub(crate) fn queue_pair_works(&self, at: EndpointId) -> Option<bool> {
        self.queue_pair_of(at).map(|(_, it)| it.state < State::Error)
    }

    /// Whether it shows one that has reached RTR.
    pub(crate) fn queue_pair_is_aimed(&self, at: EndpointId) -> bool {
        self.queue_pair_of(at).is_some_and(|(_, it)| it.aim.is_some())
    }

    /// Forgets the queue pair of an endpoint whose private part has been taken.
    pub(crate) fn overlook_queue_pair(&mut self, at: EndpointId) {
        self.hide_queue_pair(at);
        self.host_mut(at.host).devices.iter_mut().for_each(|device| device.numbers.clear());
        self.agenda.take_where(|it| it.endpoint == at && is_local(it, true));
    }

    /// Undoes [`take_private`](Self::take_private), in a world from which both were taken.
    pub(crate) fn put_private(&mut self, private: Private) {
        let Private { mut host, endpoint, jobs, ids, lines, queue_pair, agenda } = private;
        let at = endpoint.id;
        let shown = self.host_mut(at.host);
        host.listeners.append(&mut shown.listeners);
        *shown = host;
        *self.endpoint_mut(at) = endpoint;
        (self.jobs, self.ids, self.lines) = (jobs, ids, lines);
        if let Some((key, mut own)) = queue_pair {
            own.peer_was_ready |= self.queue_pair_of(at).is_some_and(|it| it.1.peer_was_ready);
            self.queue_pairs.insert(key, own);
        }
        self.agenda.merge(agenda);
    }

    /// What an endpoint shows, once its private part has been taken.
    pub(crate) fn face(&self, at: EndpointId) -> impl Hash {
        (self.host(at.host), self.queue_pair_of(at))
    }

    /// The host whose private part `choice` can read or change.
    pub(crate) fn host_for(&self, choice: Choice) -> HostId {
        let (own, key) =
            (choice.endpoint.host, |attempt| Key { endpoint: choice.endpoint, attempt });
        let at_other = match (choice.subject, choice.kind) {
            (Subject::Attempt(it), Kind::Transmit) => self.peer_of(key(it)).is_some(),
            (Subject::Stream(it, _), Kind::Dial) => self.dial_gets_through(key(it)),
            (Subject::Stream(..), Kind::Timeout) => false,
            (Subject::Link(_, side) | Subject::Stream(_, side), _) => side == Side::Acceptor,
            (Subject::Action(_) | Subject::Attempt(_), _) => false,
        };
        if at_other { HostId(1 - own.0) } else { own }
    }

    /// How much is on its way to `host`, other than the requests of a queue pair.
    pub(crate) fn inbound(&self, host: HostId) -> usize {
        let on_links = self.links.values().map(|link| link.inbound(host));
        on_links.chain(self.streams.values().map(|stream| stream.inbound(host))).sum()
    }

    /// Whether the endpoint has nothing that a peer could reach.
    pub(crate) fn is_out_of_reach(&self, at: EndpointId) -> bool {
        self.ids.keys().chain(self.lines.keys()).all(|holder| holder.host() != at.host)
            && self.host(at.host).listeners.is_empty()
            && self.queue_pair_works(at) != Some(true)
    }

    /// Forgets all that is shown of an endpoint whose private part has been taken.
    pub(crate) fn write_off(&mut self, at: EndpointId, crashed: bool) {
        self.overlook_queue_pair(at);
        self.endpoint_mut(at).open = false;
        let host = self.host_mut(at.host);
        host.listeners.clear();
        host.crashed |= crashed;
        let crashed = host.crashed;
        for device in host.devices.iter_mut().filter(|_| crashed) {
            device.reset(device.id);
        }
        if crashed {
            self.links.values_mut().for_each(|link| link.sever(at.host));
            self.streams.values_mut().for_each(|stream| stream.sever(at.host));
            self.links.retain(|_, link| link.is_held());
            self.streams.retain(|_, stream| stream.is_held());
            // These find out that the peer is silent, and start the timer that says so.
            let matters =
                |it: Choice| matches!(it.kind, Kind::Deliver | Kind::Dial | Kind::Timeout);
            let held = !(self.links.is_empty() && self.streams.is_empty());
            let on_wire =
                |it: Choice| matches!(it.subject, Subject::Link(..) | Subject::Stream(..));
            self.agenda.take_where(|it| on_wire(it) && !(held && matters(it)));
        }
    }
}
