//! One peer over every pair of ports that reach each other, with batches spread over them all.
//!
//! Each *rail* is a channel. A [`Rails`] connects them, connects them again when they fail, and keeps
//! what you [share](Rails::share) granted on each. Like [`Calls`](crate::calls::Calls), it sits between
//! an [`Endpoint`] and your loop: show it every event with [`handle`](Rails::handle), and before you poll
//! or wait again, take what it has to say from [`poll`](Rails::poll).
//!
//! Only the pieces of a batch are ever moved again. Messages, calls and atomics go on a rail of your
//! choice, as on any channel, and share its fate. A peer ends with its last rail.
//!
//! It takes the tags, contexts and timer keys whose top byte is `0xcb`.

mod batches;
mod event;
mod links;
mod notes;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;

use verbatim_core::rails::{Greeting, MAX_SHARES};
use verbatim_core::{Backoff, Random};

use self::batches::Batches;
pub use self::event::{BatchId, Peer, RailEvent, Shareable};
use self::links::Link;
use crate::backend::Backend;
use crate::channel::{ChannelConfig, RemoteHandle, greeting};
use crate::endpoint::Pending;
use crate::{
    Access, Cause, Config, Connection, Endpoint, Error, Event, Incoming, Listener, Refusal,
    Refused, Setup,
};

/// A context or timer key is this, a peer's number (32 bits), and one of the peer's own (24).
const CONTEXTS: u64 = 0xcb;

/// The peers that one endpoint reaches over rails.
#[derive(Debug, Default)]
pub struct Rails {
    groups: BTreeMap<Peer, Group>,
    by_channel: BTreeMap<Connection, Peer>,
    /// Those that this side has accepted.
    by_session: BTreeMap<u64, Peer>,
    /// The listeners that every port's address leads to.
    wildcards: BTreeSet<Listener>,
    events: VecDeque<RailEvent>,
    latest: u32,
}

/// All the rails to one peer.
#[derive(Debug)]
struct Group {
    peer: Peer,
    config: Config,
    role: Role,
    /// Zero until the acceptor has said it.
    session: u64,
    links: BTreeMap<Connection, Link>,
    own_shares: Vec<(Shareable, Access)>,
    /// The peer's, by the names that the program has.
    shares: BTreeMap<u16, RemoteHandle>,
    batches: Batches,
    /// Why it has ended, once it takes no more work.
    cause: Option<Cause>,
    /// Why the latest rail that was up has ended.
    last_loss: Option<Cause>,
    /// Whether the timer runs within which the peer must fence a rail.
    awaits_fence: bool,
    random: Random,
    events: VecDeque<RailEvent>,
    /// The channels that it has opened since the last time that this was taken.
    opened: Vec<Connection>,
}

#[derive(Debug)]
enum Role {
    Connector { setup: Setup, routes: Vec<Route>, next_link: u32 },
    Acceptor { dialled: SocketAddr, everywhere: bool },
}

/// A pair of ports to keep connected.
#[derive(Debug)]
struct Route {
    source: Option<SocketAddr>,
    destination: SocketAddr,
    backoff: Backoff,
}

impl Rails {
    /// One with no peer. Use it with one endpoint only, and from before that listens.
    pub fn new() -> Self {
        Self::default()
    }

    /// Connects the first rail, and the others once the peer has told its addresses. A config with no
    /// [`ChannelConfig`] gets the default one, and its private data is not used.
    ///
    /// # Errors
    ///
    /// As for [`Endpoint::connect`]. Any later failure is [`RailEvent::Ended`].
    pub fn connect(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        setup: Setup,
        address: SocketAddr,
        config: Config,
    ) -> Result<Peer, Error> {
        let routes =
            vec![Route { source: None, destination: address, backoff: Backoff::default() }];
        let mut group =
            self.group(endpoint, config, Role::Connector { setup, routes, next_link: 0 }, 0);
        group.dial(endpoint, 0)?;
        Ok(self.insert(endpoint, group))
    }

    /// Accepts a peer's first rail. Its others are accepted by [`handle`](Self::handle).
    ///
    /// It gets more than one only if the listener is bound to `0.0.0.0` or `[::]`.
    ///
    /// # Errors
    ///
    /// As for [`Endpoint::accept`], or if the peer did not [`connect`](Self::connect) this way.
    pub fn accept(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        request: Incoming,
        config: Config,
    ) -> Result<Peer, Refused<Incoming>> {
        let Some(Greeting { link, session: 0 }) = greeting_of(&request) else {
            return Err(Refused::new(Refusal::NotRails, request));
        };
        let everywhere = self.wildcards.contains(&request.listener());
        let mut session = endpoint.entropy();
        while session == 0 || self.by_session.contains_key(&session) {
            session = session.wrapping_add(1);
        }
        let role = Role::Acceptor { dialled: request.local(), everywhere };
        let mut group = self.group(endpoint, config, role, session);
        group.admit(endpoint, request, link)?;
        self.by_session.insert(session, group.peer);
        Ok(self.insert(endpoint, group))
    }

    fn group(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        config: Config,
        role: Role,
        session: u64,
    ) -> Group {
        self.latest = self.latest.wrapping_add(1);
        while self.groups.contains_key(&Peer(self.latest)) {
            self.latest = self.latest.wrapping_add(1);
        }
        let channel = config.chosen_channel().copied().unwrap_or_else(ChannelConfig::new);
        Group {
            peer: Peer(self.latest),
            config: config.channel(channel).private_data([]),
            role,
            session,
            links: BTreeMap::new(),
            own_shares: Vec::new(),
            shares: BTreeMap::new(),
            batches: Batches::default(),
            cause: None,
            last_loss: None,
            awaits_fence: false,
            random: Random::new(endpoint.entropy()),
            events: VecDeque::new(),
            opened: Vec::new(),
        }
    }

    fn insert(&mut self, endpoint: &mut Endpoint<impl Backend>, group: Group) -> Peer {
        let peer = group.peer;
        self.groups.insert(peer, group);
        self.change(endpoint, peer, |_, _| ());
        peer
    }

    /// The rails that are up, in the order in which they were connected.
    pub fn channels(&self, peer: Peer) -> Vec<Connection> {
        let mut up: Vec<_> = self.groups.get(&peer).into_iter().flat_map(Group::up).collect();
        up.sort_by_key(|(_, link)| link.number);
        up.into_iter().map(|(channel, _)| channel).collect()
    }

    /// Opens memory to the peer on every rail, for as long as the peer lasts. Shares are numbered from
    /// zero, and the peer gets each as [`RailEvent::Shared`].
    ///
    /// A rail on which it cannot be registered is closed.
    ///
    /// # Errors
    ///
    /// If it is empty, 4 GiB or more, or does not allow `access`; there are 256 already; or the peer has ended.
    pub fn share(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        peer: Peer,
        memory: impl Into<Shareable>,
        access: Access,
    ) -> Result<u16, Error> {
        let memory = memory.into();
        memory.check(access)?;
        let shared = self.change(endpoint, peer, |group, endpoint| {
            let index = group.own_shares.len() as u16;
            if group.cause.is_some() {
                return Err(Refusal::Ended);
            } else if index == MAX_SHARES {
                return Err(Refusal::TooManyExposures { limit: MAX_SHARES.into() });
            }
            group.own_shares.push((memory, access));
            group
                .up_channels()
                .into_iter()
                .for_each(|channel| group.grant(endpoint, channel, index));
            Ok(index)
        });
        Ok(shared.unwrap_or(Err(Refusal::Ended))?)
    }

    /// A rail that reaches a part of a share, and that part's handle there: for an atomic, say.
    pub fn locate(&self, peer: Peer, handle: RemoteHandle) -> Option<(Connection, RemoteHandle)> {
        let group = self.groups.get(&peer)?;
        group.up().find_map(|(channel, link)| Some((channel, link.locate(group.session, handle)?)))
    }

    /// [Finishes](Endpoint::finish) every rail. Pieces that have not left are given up.
    pub fn finish(&mut self, endpoint: &mut Endpoint<impl Backend>, peer: Peer) {
        self.change(endpoint, peer, |group, endpoint| group.end(endpoint, Cause::Finished));
    }

    /// [Closes](Endpoint::close) every rail by force.
    pub fn close(&mut self, endpoint: &mut Endpoint<impl Backend>, peer: Peer) {
        self.change(endpoint, peer, |group, endpoint| group.end(endpoint, Cause::Closed));
    }

    /// Takes one of the endpoint's events, and gives it back unless it is only about rails.
    ///
    /// From its `Ready` on, a rail's own events come back too, and you [remove](Endpoint::remove) it
    /// as you would any channel.
    pub fn handle(&mut self, endpoint: &mut Endpoint<impl Backend>, event: Event) -> Option<Event> {
        let context = match event {
            Event::Received { context, .. }
            | Event::Sent { context, .. }
            | Event::Granted { context, .. }
            | Event::Returned { context, .. }
            | Event::TransferredAll { context, .. }
            | Event::Timer { key: context } => context,
            Event::Incoming(request) => return self.join(endpoint, request).map(Event::Incoming),
            Event::Listening { listener, address } if address.ip().is_unspecified() => {
                self.wildcards.insert(listener);
                return Some(event);
            }
            Event::ListenerClosed { listener, .. } => {
                self.wildcards.remove(&listener);
                return Some(event);
            }
            Event::Ready { connection }
            | Event::Writable { connection }
            | Event::Ended { connection, .. }
            | Event::Released { connection, .. } => {
                let Some(&peer) = self.by_channel.get(&connection) else { return Some(event) };
                if matches!(event, Event::Released { retry_at: None, .. }) {
                    self.by_channel.remove(&connection);
                }
                let shown = self.change(endpoint, peer, |group, endpoint| {
                    group.observe(endpoint, connection, &event)
                });
                return shown.unwrap_or(true).then_some(event);
            }
            _ => return Some(event),
        };
        if context >> 56 != CONTEXTS {
            return Some(event);
        }
        let (peer, number) = (Peer((context >> 24) as u32), context as u32 % (1 << 24));
        self.change(endpoint, peer, |group, endpoint| match event {
            Event::Received { result, payload, .. } => group.received(endpoint, result, payload),
            Event::Granted { connection, handle, .. } => {
                group.granted(connection, number as u16, handle)
            }
            Event::Returned { connection, result, .. } => {
                group.returned(endpoint, connection, result)
            }
            Event::TransferredAll { pieces, .. } => group.batches.returned(number, pieces),
            Event::Timer { .. } => group.expire(endpoint, number),
            _ => {}
        });
        None
    }

    /// The next thing that has happened to a peer.
    pub fn poll(&mut self) -> Option<RailEvent> {
        self.events.pop_front()
    }

    /// Gives the request back unless it is for a later rail of some session.
    fn join(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        request: Incoming,
    ) -> Option<Incoming> {
        let Some(Greeting { link, session: session @ 1.. }) = greeting_of(&request) else {
            return Some(request);
        };
        // A request that is dropped is rejected.
        let &peer = self.by_session.get(&session)?;
        self.change(endpoint, peer, |group, endpoint| drop(group.admit(endpoint, request, link)));
        None
    }

    /// Makes a change to a peer, if it is still there, and does what follows from that.
    fn change<B: Backend, T>(
        &mut self,
        endpoint: &mut Endpoint<B>,
        peer: Peer,
        change: impl FnOnce(&mut Group, &mut Endpoint<B>) -> T,
    ) -> Option<T> {
        let group = self.groups.get_mut(&peer)?;
        let result = change(group, endpoint);
        group.advance_batches(endpoint);
        group.send_notes(endpoint);
        self.by_channel.extend(group.opened.drain(..).map(|channel| (channel, peer)));
        self.events.append(&mut group.events);
        if group.links.is_empty()
            && group.batches.is_empty()
            && let Some(cause) = group.cause.take()
        {
            if matches!(group.role, Role::Acceptor { .. }) {
                self.by_session.remove(&group.session);
            }
            self.groups.remove(&peer);
            self.events.push_back(RailEvent::Ended { peer, cause });
        }
        if !self.events.is_empty() {
            endpoint.rouse(Pending::empty());
        }
        Some(result)
    }
}

impl Group {
    const fn context(&self, number: u32) -> u64 {
        CONTEXTS << 56 | (self.peer.0 as u64) << 24 | number as u64
    }
}

fn greeting_of(request: &Incoming) -> Option<Greeting> {
    Greeting::decode(&greeting(request.private_data()).ok()?)
}
