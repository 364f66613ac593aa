//! rdma_cm's calls on an attempt's id.
//!
//! An id's stage moves only on what its owner has done or could have been told, so a call at the
//! wrong stage breaks a rule. That the connection is over is kept apart: the owner may not have
//! heard, so a call then merely fails.

use std::net::SocketAddr;
use std::time::Duration;

use verbatim_core::action::Parameters;
use verbatim_core::device::ReadDepths;
use verbatim_core::failure::Errno;
use verbatim_core::id::RequestId;
use verbatim_core::notice::{CmEvent, Greeting, Notice};

use super::queue_pair::{QueuePair, State};
use super::rule::{Stop, Verdict, require, rule};
use super::{EndpointId, Holder, Key, Kind, Profile, Resource, Side, Site, World};

/// Sixteen tries of about six seconds.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(100);
const IWARP_REPLY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum IdState {
    Created,
    ResolvingAddress,
    Addressed,
    ResolvingRoute,
    Routed,
    Connecting,
    Responded,
    Requested,
    Accepted,
    Established,
    Disconnecting,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Binding {
    pub site: Site,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub peer_site: Option<Site>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Id {
    /// Where its events go.
    pub endpoint: EndpointId,
    pub stage: IdState,
    pub binding: Option<Binding>,
    pub link: Option<(Key, Side)>,
    pub ack_timeout: u8,
    pub over: bool,
    /// The peer has asked to disconnect, and waits for an answer.
    pub owes_answer: bool,
    pub leaked: bool,
}

impl Id {
    pub fn new(endpoint: EndpointId, stage: IdState) -> Self {
        let (binding, link) = (None, None);
        let [over, owes_answer, leaked] = [false; 3];
        Self { endpoint, stage, binding, link, ack_timeout: 19, over, owes_answer, leaked }
    }
}

impl World {
    pub(super) fn id(&mut self, key: Key) -> Verdict<&mut Id> {
        let found = self.ids.get_mut(&Holder::Attempt(key)).filter(|id| !id.leaked);
        found.ok_or(Stop::Broke("an id is used only from its creation to its destruction"))
    }

    fn id_at(&mut self, key: Key, stage: IdState, order: &'static str) -> Verdict<&mut Id> {
        let id = self.id(key)?;
        rule(id.stage == stage, order)?;
        require(!id.over, Errno::EINVAL)?;
        Ok(id)
    }

    pub(super) fn is_iwarp(&self, id: &Id) -> bool {
        id.binding.is_some_and(|binding| self.device(binding.site).is(Profile::Iwarp))
    }

    pub(super) fn tell(&mut self, key: Key, event: CmEvent) {
        if self.id(key).is_ok() {
            self.notify(key.endpoint, Notice::Cm { attempt: key.attempt, event });
        }
    }

    pub(super) fn create_id(&mut self, key: Key) -> Verdict {
        rule(!self.ids.contains_key(&Holder::Attempt(key)), "an attempt has one id")?;
        self.host_mut(key.endpoint.host).take(Resource::CmIds, 1)?;
        self.ids.insert(Holder::Attempt(key), Id::new(key.endpoint, IdState::Created));
        Ok(())
    }

    pub(super) fn resolve_address(
        &mut self,
        key: Key,
        source: Option<SocketAddr>,
        peer: SocketAddr,
        timeout: Duration,
    ) -> Verdict {
        self.id_at(key, IdState::Created, "an address is resolved once, on a new id")?;
        rule(timeout.as_millis() > 0, "a timeout is at least a millisecond")?;
        require(source.is_none_or(|it| it.is_ipv4() == peer.is_ipv4()), Errno::EINVAL)?;
        let host = key.endpoint.host;
        // The kernel looks for an IPv6 route to a mapped address.
        require(peer.ip() == peer.ip().to_canonical(), Errno::ENETUNREACH)?;
        require(!peer.ip().is_unspecified(), Errno::ENODEV)?;
        let usable = |site: &Site| self.device(*site).present && self.device(*site).has_address;
        let (site, peer_site) = if peer.ip().is_loopback() {
            let works = |site: &Site| usable(site) && self.device(*site).is(Profile::InfiniBand);
            let site = self.sites(host).find(works).ok_or(Stop::Failed(Errno::ENODEV))?;
            (site, Some(site))
        } else {
            let site = match source.filter(|source| !source.ip().is_unspecified()) {
                Some(source) => self.own_site(host, source.ip())?,
                None => self.route(host, peer)?,
            };
            require(self.device(site).present, Errno::ENODEV)?;
            (site, self.site_at(peer.ip()))
        };
        let local = self.device(site).source(site, peer.ip()).unwrap_or(peer.ip());
        let port = match source.map_or(0, |source| source.port()) {
            0 => self.host_mut(host).fresh_port(),
            port => port,
        };
        let local = SocketAddr::new(local, port);
        let id = self.id(key)?;
        id.binding = Some(Binding { site, local, peer, peer_site });
        self.start_resolving(key, IdState::ResolvingAddress, timeout)
    }

    pub(super) fn set_options(&mut self, key: Key, ack_timeout: Option<u8>) -> Verdict {
        let id = self.id(key)?;
        let early = id.stage <= IdState::Addressed || id.stage == IdState::Requested;
        rule(early, "options are set before the route is resolved or the request accepted")?;
        id.ack_timeout = ack_timeout.unwrap_or(id.ack_timeout);
        Ok(())
    }

    pub(super) fn resolve_route(&mut self, key: Key, timeout: Duration) -> Verdict {
        self.id_at(key, IdState::Addressed, "a route is resolved once, after the address")?;
        rule(timeout.as_millis() > 0, "a timeout is at least a millisecond")?;
        self.start_resolving(key, IdState::ResolvingRoute, timeout)
    }

    fn start_resolving(&mut self, key: Key, stage: IdState, timeout: Duration) -> Verdict {
        self.id(key)?.stage = stage;
        self.agenda.soon(key.own(Kind::Resolve));
        self.agenda.after(timeout, key.own(Kind::Timeout));
        Ok(())
    }

    pub(super) fn resolve(&mut self, key: Key) {
        let Ok(&mut Id { stage, binding: Some(binding), .. }) = self.id(key) else { return };
        let Binding { site, local, peer_site, .. } = binding;
        let device = self.device(site);
        // iWARP asks nobody, and RoCE only for the address.
        let asks = device.is(Profile::InfiniBand)
            || (device.is(Profile::Roce) && stage == IdState::ResolvingAddress);
        let answers = |peer| self.ports_meet(site, peer) && self.device(peer).has_address;
        if asks && !peer_site.is_some_and(answers) {
            return self.agenda.park(key.own(Kind::Resolve));
        }
        let (next, event) = if stage == IdState::ResolvingAddress {
            let attachment = device.attachment(site, local.ip());
            (IdState::Addressed, CmEvent::AddressResolved { attachment, local })
        } else {
            (IdState::Routed, CmEvent::RouteResolved)
        };
        self.agenda.cancel(key.own(Kind::Timeout));
        self.ids.entry(Holder::Attempt(key)).and_modify(|id| id.stage = next);
        self.tell(key, event);
    }

    /// Checks what a connect and an accept have in common, and gives the queue pair's number.
    fn check_parameters(&mut self, key: Key, parameters: &Parameters, room: usize) -> Verdict<u32> {
        let &mut QueuePair { site, number, state, .. } = self.queue_pair(key)?;
        let bound = self.id(key)?.binding.map(|binding| binding.site);
        rule(bound == Some(site), "a queue pair is on its id's device")?;
        let device = self.device(site);
        let room = if device.is(Profile::Iwarp) { 251 } else { room };
        rule(parameters.data.len() <= room, "private data fits its message")?;
        let within = parameters.reads.min(device.spec.limits.reads) == parameters.reads;
        rule(within, "read depths are within the device's")?;
        rule(parameters.retries < 7, "retries are at most 6, since rxe reads 7 as for ever")?;
        require(state < State::Closing || !device.is(Profile::Iwarp), Errno::EINVAL)?;
        Ok(number)
    }

    pub(super) fn connect(&mut self, key: Key, parameters: &Parameters) -> Verdict {
        let id = self.id_at(key, IdState::Routed, "a connect follows the route, once")?;
        let binding = id.binding.ok_or(Stop::Failed(Errno::EINVAL))?;
        let number = self.check_parameters(key, parameters, 56)?;
        let iwarp = self.device(binding.site).is(Profile::Iwarp);
        let far = binding.peer_site.ok_or(Stop::Blocked)?;
        if iwarp {
            // siw makes a blocking TCP connect.
            if !self.ports_meet(binding.site, far) {
                return Err(Stop::Blocked);
            }
            let listening = self.find_listener(far.host, false, binding.peer).is_some();
            require(listening, Errno::ECONNREFUSED)?;
            self.queue_pair(key)?.link = Some((key, Side::Connector));
        }
        let id = self.id(key)?;
        (id.stage, id.link) = (IdState::Connecting, Some((key, Side::Connector)));
        self.open_link(key, binding, far, number, parameters);
        let timeout = if iwarp { IWARP_REPLY_TIMEOUT } else { HANDSHAKE_TIMEOUT };
        self.agenda.after(timeout, key.own(Kind::Timeout));
        Ok(())
    }

    /// On iWARP, teardown waits until a connect has been answered.
    pub(super) fn await_connect(&self, key: Key) -> Verdict {
        match self.ids.get(&Holder::Attempt(key)) {
            Some(id) if id.stage == IdState::Connecting && !id.over && self.is_iwarp(id) => {
                Err(Stop::Blocked)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn adopt(&mut self, key: Key, request: RequestId, doomed: Verdict) -> Verdict {
        rule(!self.ids.contains_key(&Holder::Attempt(key)), "an attempt has one id")?;
        let holder = Holder::Request(key.endpoint.host, request);
        doomed.inspect_err(|_| self.remove_id(holder, &[]))?;
        let mut id = self.ids.remove(&holder).ok_or(Stop::Failed(Errno::ENOENT))?;
        id.endpoint = key.endpoint;
        if let Some(link) = id.link.and_then(|(link, _)| self.links.get_mut(&link)) {
            link.end_mut(Side::Acceptor).holder = Some(Holder::Attempt(key));
        }
        self.ids.insert(Holder::Attempt(key), id);
        Ok(())
    }

    pub(super) fn reject(&mut self, request: Holder, data: &[u8]) -> Verdict {
        let Some(id) = self.ids.get(&request) else { return Ok(()) };
        let room = if self.is_iwarp(id) { 251 } else { 148 };
        rule(data.len() <= room, "private data fits its message")?;
        self.remove_id(request, data);
        Ok(())
    }

    pub(super) fn accept(&mut self, key: Key, parameters: &Parameters, doomed: Verdict) -> Verdict {
        let id = self.id_at(key, IdState::Requested, "only a request is accepted, once")?;
        let (link, _) = id.link.ok_or(Stop::Failed(Errno::EINVAL))?;
        let number = self.check_parameters(key, parameters, 196)?;
        let offered = self.links[&link].end(Side::Connector).parameters.reads;
        let device = self.device(self.links[&link].end(Side::Acceptor).site);
        let (iwarp, told) = (device.is(Profile::Iwarp), !device.spec.limits.omits_read_depths);
        let within = parameters.reads.issued <= offered.served;
        rule(within || !told, "no more reads are issued than are served")?;
        let ready = iwarp || self.queue_pair(key)?.state >= State::ReadyToSend;
        rule(ready, "a queue pair is moved to RTS before its request is accepted")?;
        doomed.inspect_err(|_| self.take_leave(Holder::Attempt(key), &[]))?;

        self.send_reply(link, number, parameters);
        if iwarp {
            let issued = parameters.reads.issued.min(offered.served);
            self.connect_iwarp(
                key,
                (link, Side::Acceptor),
                ReadDepths { issued, ..parameters.reads },
            );
            self.become_established(key, Greeting::default());
        } else {
            self.id(key)?.stage = IdState::Accepted;
            self.agenda.after(HANDSHAKE_TIMEOUT, key.own(Kind::Timeout));
        }
        Ok(())
    }

    pub(super) fn establish(&mut self, key: Key) -> Verdict {
        let order = "rdma_establish follows a connect response, once, and never on iWARP";
        let link = self.id_at(key, IdState::Responded, order)?.link;
        let ready = self.queue_pair(key)?.state >= State::ReadyToSend;
        rule(ready, "a queue pair is moved to RTS before its connection is established")?;
        self.id(key)?.stage = IdState::Established;
        self.send_to_peer(link, Kind::ReadyToUse);
        Ok(())
    }

    pub(super) fn notify_established(&mut self, key: Key) -> Verdict {
        let id = self.id(key)?;
        require(id.stage < IdState::Established, Errno::EISCONN)?;
        require(id.stage == IdState::Accepted && !id.over, Errno::EINVAL)?;
        self.note("rdma_notify finished a handshake");
        self.become_established(key, Greeting::default());
        Ok(())
    }

    /// Before the connection is established this succeeds and does nothing.
    pub(super) fn disconnect(&mut self, key: Key) -> Verdict {
        let id = self.id(key)?.clone();
        require(id.link.is_some(), Errno::EINVAL)?;
        self.await_connect(key)?;
        if id.owes_answer {
            self.id(key)?.owes_answer = false;
            self.send_to_peer(id.link, Kind::DisconnectReply);
        } else if let (IdState::Established, false, Some((link, side))) =
            (id.stage, id.over, id.link)
        {
            if self.is_iwarp(&id) {
                let close = |it: &mut Box<QueuePair>| it.state = it.state.max(State::Closing);
                self.queue_pairs.entry(key).and_modify(close);
                self.hang_up(link, side);
            } else {
                self.id(key)?.stage = IdState::Disconnecting;
                self.send_to_peer(id.link, Kind::DisconnectRequest);
                self.agenda.after(HANDSHAKE_TIMEOUT, key.own(Kind::Timeout));
            }
        }
        Ok(())
    }

    pub(super) fn destroy_id(&mut self, key: Key, doom: Option<Errno>) -> Verdict {
        self.id(key)?;
        rule(self.queue_pair(key).is_err(), "a queue pair is destroyed before its id")?;
        self.await_connect(key)?;
        if let Some(errno) = doom {
            self.id(key)?.leaked = true;
            self.host_mut(key.endpoint.host).leaked[Resource::CmIds] += 1;
            return Err(Stop::Failed(errno));
        }
        self.remove_id(Holder::Attempt(key), &[]);
        Ok(())
    }
}
