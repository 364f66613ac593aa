//! The messages that pass between two rdma_cm ids.
//!
//! On InfiniBand and RoCE each is a datagram that is repeated until it is answered. So none is lost
//! for good while both ends live, but any can overtake another.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use verbatim_core::action::Parameters;
use verbatim_core::device::ReadDepths;
use verbatim_core::failure::Errno;
use verbatim_core::id::RequestId;
use verbatim_core::notice::{Arrival, CmEvent, Greeting, Notice};

use super::cm::{Binding, Id, IdState};
use super::iwarp::Packet;
use super::queue_pair::State;
use super::{Holder, HostId, Key, Kind, Profile, Resource, Side, Site, World};

const GAVE_UP: i32 = 4;
const NO_LISTENER: i32 = 8;
const STALE: i32 = 10;
const REFUSED: i32 = 28;
/// How long a connector waits before it repeats its request.
const REPEAT: Duration = Duration::from_secs(6);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct End {
    pub site: Site,
    pub address: SocketAddr,
    pub holder: Option<Holder>,
    pub number: u32,
    pub parameters: Parameters,
    /// The messages on their way here, as bits by kind.
    mail: u32,
    /// The reason and data of a rejection among them.
    rejection: (i32, Vec<u8>),
    /// On iWARP, what TCP holds for this end, and whether this end has closed.
    pub inbound: VecDeque<Packet>,
    pub closed: bool,
}

/// A connection, from the request until both ids are gone.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Link([End; 2]);

impl Link {
    pub fn end(&self, side: Side) -> &End {
        &self.0[side as usize]
    }

    pub fn end_mut(&mut self, side: Side) -> &mut End {
        &mut self.0[side as usize]
    }

    pub fn has_mail_for(&self, side: Side) -> bool {
        self.end(side).mail != 0
    }

    pub fn is_held(&self) -> bool {
        self.0.iter().any(|end| end.holder.is_some())
    }

    /// How many messages are on their way to `host`.
    pub fn inbound(&self, host: HostId) -> usize {
        let ends = self.0.iter().filter(|end| end.site.host == host);
        ends.map(|end| end.mail.count_ones() as usize + end.inbound.len()).sum()
    }

    /// Loses the end on `host`, and all that is in flight.
    pub fn sever(&mut self, host: HostId) {
        for end in &mut self.0 {
            end.holder.take_if(|_| end.site.host == host);
            (end.mail, end.rejection, end.inbound) = Default::default();
        }
    }
}

impl World {
    pub(super) fn open_link(
        &mut self,
        key: Key,
        binding: Binding,
        far: Site,
        number: u32,
        parameters: &Parameters,
    ) {
        let end = |site, address| End {
            site,
            address,
            holder: None,
            number: 0,
            parameters: Parameters::default(),
            mail: 0,
            rejection: (0, Vec::new()),
            inbound: VecDeque::new(),
            closed: false,
        };
        let (holder, parameters) = (Some(Holder::Attempt(key)), parameters.clone());
        let connector = End { holder, number, parameters, ..end(binding.site, binding.local) };
        self.links.insert(key, Box::new(Link([connector, end(far, binding.peer)])));
        self.send_to_peer(Some((key, Side::Connector)), Kind::Request);
    }

    pub(super) fn send_to_peer(&mut self, from: Option<(Key, Side)>, kind: Kind) {
        let Some((key, side)) = from else { return };
        if let Some(link) = self.links.get_mut(&key) {
            link.end_mut(side.other()).mail |= 1 << kind as u32;
            self.agenda.soon(key.link(side.other(), kind));
        }
    }

    pub(super) fn send_reply(&mut self, key: Key, number: u32, parameters: &Parameters) {
        if let Some(link) = self.links.get_mut(&key) {
            let end = link.end_mut(Side::Acceptor);
            (end.number, end.parameters) = (number, parameters.clone());
        }
        self.send_to_peer(Some((key, Side::Acceptor)), Kind::Reply);
    }

    fn send_rejection(&mut self, key: Key, from: Side, reason: i32, data: &[u8]) {
        let Some(link) = self.links.get(&key) else { return };
        let iwarp = self.device(link.end(from).site).is(Profile::Iwarp);
        let status = match reason {
            NO_LISTENER if iwarp => -Errno::ECONNREFUSED.0,
            _ if iwarp => -Errno::ECONNRESET.0,
            _ => reason,
        };
        let rejection = (status, self.padded(link.end(from).site, data, 148));
        self.links.entry(key).and_modify(|link| link.end_mut(from.other()).rejection = rejection);
        self.send_to_peer(Some((key, from)), Kind::Reject);
    }

    fn padded(&self, site: Site, data: &[u8], length: usize) -> Vec<u8> {
        let mut data = data.to_vec();
        if !self.device(site).is(Profile::Iwarp) {
            data.resize(length, 0);
        }
        data
    }

    fn greeting(&self, from: &End, length: usize) -> Greeting {
        let Parameters { data, reads, .. } = &from.parameters;
        Greeting::new(self.padded(from.site, data, length), reads.mirrored())
    }

    pub(super) fn receive_message(&mut self, key: Key, side: Side, kind: Kind) {
        let Some(link) = self.links.get(&key) else { return };
        let (ours, theirs) = (link.end(side), link.end(side.other()));
        if !self.ports_meet(ours.site, theirs.site) {
            self.agenda.park(key.link(side, kind));
            return self.drop_link_if_unused(key);
        }
        let (holder, has_packets) = (ours.holder, !ours.inbound.is_empty());
        let id = holder.and_then(|holder| self.ids.get(&holder)).filter(|id| !id.over);
        let stage = id.map(|id| id.stage);
        self.links.entry(key).and_modify(|link| link.end_mut(side).mail &= !(1 << kind as u32));
        if has_packets {
            self.agenda.soon(key.link(side, Kind::Deliver));
        }
        match (kind, holder.zip(stage)) {
            (Kind::Request, _) => self.receive_request(key),
            (Kind::Reply, Some((_, IdState::Connecting))) => self.receive_reply(key),
            (Kind::Reply, _) => self.send_rejection(key, side, STALE, &[]),
            (Kind::ReadyToUse, Some((Holder::Attempt(acceptor), IdState::Accepted))) => {
                self.become_established(acceptor, Greeting::default());
            }
            (Kind::Reject, Some((holder, _))) => {
                let (status, data) = self.links[&key].end(side).rejection.clone();
                self.end_id(holder, CmEvent::Rejected { status, data });
            }
            (Kind::DisconnectRequest, Some((holder, stage))) => {
                if stage == IdState::Accepted {
                    self.note("a disconnect overtook the handshake");
                }
                self.ids.entry(holder).and_modify(|id| id.owes_answer = true);
                self.end_id(holder, CmEvent::Disconnected);
            }
            (Kind::DisconnectRequest, None) => {
                self.send_to_peer(Some((key, side)), Kind::DisconnectReply);
            }
            (Kind::DisconnectReply, Some((holder @ Holder::Attempt(ours), _))) => {
                self.end_id(holder, CmEvent::Disconnected);
                self.tell(ours, CmEvent::TimewaitExit);
            }
            _ => {}
        }
        self.drop_link_if_unused(key);
    }

    fn receive_request(&mut self, key: Key) {
        let link = &self.links[&key];
        let (ours, theirs) = (link.end(Side::Acceptor), link.end(Side::Connector));
        let (site, local, peer) = (ours.site, ours.address, theirs.address);
        let binding = Binding { site, local, peer, peer_site: Some(theirs.site) };
        let attachment = self.device(site).attachment(site, local.ip());
        let mut arrival =
            Box::new(Arrival::new(attachment, local, peer, self.greeting(theirs, 56)));
        if attachment.limits.omits_read_depths {
            arrival.greeting.reads.issued = 0;
        }
        let still_asking = theirs.holder.is_some();
        let Some((endpoint, listener)) = self.find_listener(site.host, false, local) else {
            // The kernel takes a request by its port, and only then looks at its address.
            let taken =
                !self.device(site).is(Profile::Iwarp) && self.listens_on(site.host, local.port());
            let reason = if taken { REFUSED } else { NO_LISTENER };
            return self.send_rejection(key, Side::Acceptor, reason, &[]);
        };

        let host = self.host_mut(site.host);
        let heard = &host.listeners[&(endpoint, listener)];
        if Some(heard.unfetched) >= heard.backlog || host.take(Resource::CmIds, 1).is_err() {
            self.note("a request overflowed the backlog");
            if self.device(site).is(Profile::Iwarp) {
                self.send_rejection(key, Side::Acceptor, REFUSED, &[]);
            } else if still_asking {
                self.agenda.after(REPEAT, key.link(Side::Acceptor, Kind::Request));
                self.send_to_peer(Some((key, Side::Connector)), Kind::Request);
            }
            return;
        }
        host.listeners.entry((endpoint, listener)).and_modify(|it| it.unfetched += 1);
        let request = RequestId(host.fresh_name());
        let holder = Holder::Request(site.host, request);
        let (binding, link) = (Some(binding), Some((key, Side::Acceptor)));
        self.ids.insert(holder, Id { binding, link, ..Id::new(endpoint, IdState::Requested) });
        self.links.entry(key).and_modify(|link| link.end_mut(Side::Acceptor).holder = Some(holder));
        self.notify(endpoint, Notice::Request { listener, request, arrival });
    }

    fn receive_reply(&mut self, key: Key) {
        let link = &self.links[&key];
        let mut greeting = self.greeting(link.end(Side::Acceptor), 196);
        let ours = link.end(Side::Connector);
        if self.device(ours.site).is(Profile::Iwarp) {
            let reads = ours.parameters.reads.min(greeting.reads);
            if self.device(ours.site).spec.limits.omits_read_depths {
                greeting.reads = ReadDepths::default();
            }
            self.connect_iwarp(key, (key, Side::Connector), reads);
            self.become_established(key, greeting);
            self.unblock(key);
        } else {
            self.agenda.cancel(key.own(Kind::Timeout));
            self.ids.entry(Holder::Attempt(key)).and_modify(|id| id.stage = IdState::Responded);
            self.tell(key, CmEvent::ConnectResponse(greeting));
        }
    }

    /// An iWARP driver moves the queue pair to RTS itself. TCP holds whatever comes too early.
    pub(super) fn connect_iwarp(&mut self, key: Key, link: (Key, Side), reads: ReadDepths) {
        if key != link.0 {
            self.note_peer(key, link.0);
            self.note_peer(link.0, key);
        }
        if let Some(it) = self.queue_pairs.get_mut(&key) {
            it.state = it.state.max(State::ReadyToSend);
            (it.link, it.reads, it.peer_was_ready, it.remote_access) =
                (Some(link), reads, true, true);
        }
    }

    pub(super) fn become_established(&mut self, key: Key, greeting: Greeting) {
        self.agenda.cancel(key.own(Kind::Timeout));
        self.ids.entry(Holder::Attempt(key)).and_modify(|id| id.stage = IdState::Established);
        self.tell(key, CmEvent::Established(greeting));
    }

    pub(super) fn awaits_handshake(&self, key: Key) -> bool {
        self.ids.get(&Holder::Attempt(key)).is_some_and(|id| id.stage == IdState::Accepted)
    }

    /// The connection is over for this id. Until a request is accepted, it hears nothing of that.
    pub(super) fn end_id(&mut self, holder: Holder, event: CmEvent) {
        let Some(id) = self.ids.get_mut(&holder) else { return };
        let heard = !std::mem::replace(&mut id.over, true) && id.stage != IdState::Requested;
        if let Holder::Attempt(key) = holder {
            self.agenda.cancel(key.own(Kind::Timeout));
            self.agenda.cancel(key.own(Kind::Resolve));
            self.unblock(key);
            if heard {
                self.tell(key, event);
            }
        }
    }

    pub(super) fn give_up_on_peer(&mut self, key: Key) {
        let Some(id) = self.ids.get(&Holder::Attempt(key)) else { return };
        let status = -Errno::ETIMEDOUT.0;
        let event = match id.stage {
            IdState::ResolvingAddress => CmEvent::AddressError { status },
            IdState::ResolvingRoute => CmEvent::RouteError { status },
            IdState::Disconnecting => CmEvent::Disconnected,
            _ => CmEvent::Unreachable { status },
        };
        if let Some((link, side)) = id.link.filter(|_| self.is_iwarp(id)) {
            self.hang_up(link, side);
        }
        self.note("rdma_cm gave up");
        self.end_id(Holder::Attempt(key), event);
    }

    /// Tells the peer, in the way that the stage calls for, that this id is finished.
    pub(super) fn take_leave(&mut self, holder: Holder, data: &[u8]) {
        let Some(id) = self.ids.get_mut(&holder) else { return };
        let was_over = std::mem::replace(&mut id.over, true);
        let owed_answer = std::mem::take(&mut id.owes_answer);
        let Id { stage, link: from @ Some((link, side)), .. } = *id else { return };
        let iwarp = self.is_iwarp(&self.ids[&holder]);
        match stage {
            IdState::Requested if !was_over => self.send_rejection(link, side, REFUSED, data),
            _ if iwarp => self.hang_up(link, side),
            _ if owed_answer => self.send_to_peer(from, Kind::DisconnectReply),
            _ if was_over => {}
            IdState::Connecting => self.send_rejection(link, side, GAVE_UP, data),
            IdState::Established => self.send_to_peer(from, Kind::DisconnectRequest),
            IdState::Responded | IdState::Accepted => {
                self.send_rejection(link, side, REFUSED, data)
            }
            _ => {}
        }
    }

    pub(super) fn remove_id(&mut self, holder: Holder, data: &[u8]) {
        self.take_leave(holder, data);
        let Some(id) = self.ids.remove(&holder) else { return };
        self.host_mut(holder.host()).give_back(Resource::CmIds, id.leaked);
        if let Holder::Attempt(key) = holder {
            self.agenda.cancel(key.own(Kind::Timeout));
            self.agenda.cancel(key.own(Kind::Resolve));
        }
        if let Some((key, side)) = id.link {
            self.links.entry(key).and_modify(|link| link.end_mut(side).holder = None);
            self.drop_link_if_unused(key);
        }
    }

    /// A request that is on its way still arrives after its sender has gone.
    fn drop_link_if_unused(&mut self, key: Key) {
        let Some(link) = self.links.get(&key) else { return };
        let travelling = link.end(Side::Acceptor).mail & 1 << Kind::Request as u32 != 0
            && !self.agenda.is_parked(key.link(Side::Acceptor, Kind::Request));
        if !link.is_held() && !travelling {
            self.links.remove(&key);
            self.agenda.forget(key.link(Side::Connector, Kind::Request));
            self.agenda.forget(key.link(Side::Acceptor, Kind::Request));
        }
    }
}
