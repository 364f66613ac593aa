//! The life of a handle: opening it, one attempt after another, and letting go.

use alloc::boxed::Box;

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv6Addr};
use core::time::Duration;

use super::tour::Tour;
use super::{Engine, Timer};
use crate::channel::{Channels, NoMemory};
use crate::fifo::Fifo;
use crate::id::{AttemptId, ConnectionId, ListenerId, RequestId};
use crate::time::Instant;
use crate::{Backoff, Cause, Config, Connection, Event, Refusal, Rejection, State, Target};

/// How many peers keep their place in the round robin. A forgotten one starts at random again.
const MAX_TURNS: usize = 1024;

/// A connection and what outlasts its attempts. A vacant slot keeps its last, closed connection,
/// so that generations go on counting and the data path has nothing to unwrap.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Tenant {
    pub(super) connection: Connection,
    pub(super) unflushed: bool,
    pub(super) channel: bool,
    /// A GID of its port has changed since it was last checked.
    pub(super) suspect: bool,
    tenure: Tenure,
    /// Where the next attempt goes.
    target: Option<Target>,
    /// How long after the release of this attempt the next one starts.
    delay: Option<Duration>,
    backoff: Backoff,
    /// How far the attempts have come through a target's several addresses.
    tour: Option<Box<Tour>>,
    ready_since: Option<Instant>,
    /// The request that still counts as half open at its listener.
    half_open: Option<(ListenerId, RequestId)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Tenure {
    Open,
    Closed,
    Removed,
    Vacant,
}

impl Tenant {
    pub(super) fn is_vacant(&self) -> bool {
        self.tenure == Tenure::Vacant
    }

    /// Puts it on the list of those that have work to post.
    #[inline]
    pub(super) fn enlist(&mut self, unflushed: &mut Fifo<u32>) {
        if !self.unflushed {
            self.unflushed = true;
            unflushed.push_back(self.connection.id().slot() as u32);
        }
    }

    /// A removed connection refuses work as any ended one does, but its handle is the real fault.
    #[cold]
    pub(super) fn explain(&self, refusal: Refusal) -> Refusal {
        if self.tenure >= Tenure::Removed { Refusal::StaleHandle } else { refusal }
    }

    fn next_attempt(&self) -> AttemptId {
        let last = self.connection.attempt();
        AttemptId::new(last.slot() as u32, last.generation().wrapping_add(1))
    }

    fn renew(&mut self) {
        // Refused unless the connection is closed, and then there is nothing to renew.
        let _ = self.connection.renew(self.next_attempt());
        (self.ready_since, self.suspect) = (None, false);
    }
}

impl Engine {
    /// The slot of a handle that the user still has.
    pub(super) fn index(&self, id: ConnectionId) -> Result<usize, Refusal> {
        match self.tenants.get(id.slot()) {
            Some(tenant) if tenant.connection.id() == id && tenant.tenure < Tenure::Removed => {
                Ok(id.slot())
            }
            _ => Err(Refusal::StaleHandle),
        }
    }

    pub(super) fn open(
        &mut self,
        mut config: Config,
        target: Option<Target>,
    ) -> Result<ConnectionId, Refusal> {
        self.shared.prepare(&mut config)?;
        Channels::prepare(&mut config)?;
        config.validate()?;
        let (channel, reconnects) = (config.channel, config.reconnects());
        // The slot's last channel may not have heard of its release yet.
        if channel.is_some() && !self.diverted.is_empty() {
            return Err(Refusal::Unserved);
        }
        target.iter().try_for_each(|target| target.validate(&config))?;
        let limit = self.config.connection_limit();
        let index = match self.vacant.pop() {
            Some(index) => index,
            None if self.tenants.len() < limit as usize => self.tenants.len() as u32,
            None => return Err(Refusal::TooManyConnections { limit }),
        };
        let last = self.tenants.get(index as usize);
        let generation =
            last.map_or(0, |tenant| tenant.connection.id().generation().wrapping_add(1));
        let id = ConnectionId::new(index, generation);
        let attempt = last.map_or(AttemptId::new(index, 0), Tenant::next_attempt);
        let tenant = Tenant {
            connection: Connection::new(id, attempt, config)?,
            unflushed: last.is_some_and(|tenant| tenant.unflushed),
            channel: channel.is_some(),
            suspect: false,
            tenure: Tenure::Open,
            target: None,
            delay: None,
            backoff: Backoff::default(),
            tour: None,
            ready_since: None,
            half_open: None,
        };
        match self.tenants.get_mut(index as usize) {
            Some(vacant) => *vacant = tenant,
            None => self.tenants.push(tenant),
        }
        if let Some(channel) = channel {
            self.channels().open(id, channel, reconnects);
        }
        target.into_iter().try_for_each(|target| self.start(index as usize, target))?;
        Ok(id)
    }

    pub(super) fn start(&mut self, index: usize, target: Target) -> Result<(), Refusal> {
        let tenant = &mut self.tenants[index];
        if tenant.tenure != Tenure::Open {
            return Err(Refusal::Closed);
        }
        target.validate(tenant.connection.config())?;
        match tenant.connection.state() {
            State::Closing if !matches!(target, Target::Request(_)) => {
                (tenant.target, tenant.delay, tenant.tour) =
                    (Some(target), Some(Duration::ZERO), None);
                Ok(())
            }
            State::Init | State::Closed => {
                (tenant.backoff, tenant.tour) = (Backoff::default(), None);
                if let (true, id) = (tenant.channel, tenant.connection.id()) {
                    self.with_channels(&mut NoMemory, |it, raw| it.restart(id, raw));
                }
                self.launch(index, target)
            }
            state => Err(Refusal::WrongState { state }),
        }
    }

    fn launch(&mut self, index: usize, mut target: Target) -> Result<(), Refusal> {
        self.timers.set(Timer::Backoff(index as u32), None);
        let tenant = &mut self.tenants[index];
        // Only these can be dialled again without the user's help.
        let again = matches!(target, Target::Cm(_) | Target::Carrier(_) | Target::Any(..));
        tenant.target = again.then(|| target.clone());
        let mut share = None;
        if let Target::Any(setup, addresses) = &target {
            let deadline = self.now + tenant.connection.config().timeout;
            let tour = tenant.tour.get_or_insert_with(|| Box::new(Tour::new(addresses, deadline)));
            if let Some((address, until)) = tour.next(self.now) {
                (target, share) = (setup.target(address), Some(until));
            }
        }
        let (random, turn) = match &target {
            Target::Cm(_) => (0, 0),
            Target::Request(request) if request.half().is_none() => (0, 0),
            Target::Request(_) => (self.random.draw(), 0),
            Target::Carrier(peer) => (self.random.draw(), self.take_turn(peer.ip())),
            _ => (self.random.draw(), self.take_turn(Ipv6Addr::UNSPECIFIED.into())),
        };
        let tenant = &mut self.tenants[index];
        tenant.renew();
        tenant.delay = None;
        if let Target::Request(request) = &target {
            tenant.half_open = Some((request.listener(), request.id()));
        }
        self.drive(index, |connection, out| {
            connection.start(target, random, turn, out)?;
            share.into_iter().for_each(|until| connection.hurry(until));
            Ok(())
        })
    }

    fn take_turn(&mut self, peer: IpAddr) -> u64 {
        if self.turns.len() >= MAX_TURNS && !self.turns.contains_key(&peer) {
            self.turns.pop_first();
        }
        let turn = self.turns.entry(peer).or_insert_with(|| self.random.draw() >> 32);
        *turn += 1;
        *turn
    }

    pub(super) fn retry(&mut self, index: usize) {
        if let Some(target) = self.tenants[index].target.take()
            && let Err(refusal) = self.launch(index, target)
        {
            // Private data that `Proceed` gave may not fit where this attempt was to go.
            let cause = match refusal {
                Refusal::Config(error) => error.into(),
                _ => Cause::Closed,
            };
            self.drive(index, |connection, out| connection.end(cause, out));
        }
    }

    pub(super) fn close(&mut self, index: usize, cause: Cause) {
        let tenant = &mut self.tenants[index];
        tenant.tenure = tenant.tenure.max(Tenure::Closed);
        (tenant.target, tenant.delay, tenant.tour) = (None, None, None);
        self.timers.set(Timer::Backoff(index as u32), None);
        self.drive(index, |connection, out| connection.end(cause, out));
    }

    pub(super) fn remove(&mut self, index: usize) {
        self.close(index, Cause::Closed);
        self.tenants[index].tenure = Tenure::Removed;
        if let (true, id) = (self.tenants[index].channel, self.tenants[index].connection.id()) {
            self.with_channels(&mut NoMemory, |it, raw| it.remove(id, raw));
        }
        self.vacate_if_done(index);
    }

    fn vacate_if_done(&mut self, index: usize) {
        let tenant = &mut self.tenants[index];
        if tenant.tenure == Tenure::Removed && tenant.connection.state() == State::Closed {
            tenant.tenure = Tenure::Vacant;
            self.vacant.push(index as u32);
        }
    }

    /// Follows a connection's events, and fills in what only the engine knows: whether it retries.
    pub(super) fn follow(&mut self, event: &mut Event) {
        match event {
            Event::Setup { connection } => _ = self.number_shared(connection.slot()),
            Event::Ready { connection } => {
                let tenant = &mut self.tenants[connection.slot()];
                (tenant.ready_since, tenant.tour) = (Some(self.now), None);
                self.settle_request(connection.slot(), None);
            }
            Event::Ended { connection, cause, retrying } => {
                let tenant = &mut self.tenants[connection.slot()];
                if tenant.tour.as_mut().is_some_and(|tour| tour.goes_on(cause, self.now)) {
                    (tenant.delay, *retrying) = (Some(Duration::ZERO), true);
                    return;
                }
                let tour = tenant.tour.take();
                let cause = tour.as_ref().and_then(|tour| tour.hope()).unwrap_or(cause);
                if let Some(policy) = tenant.connection.config().retry
                    && tenant.target.is_some()
                    && tenant.delay.is_none()
                {
                    let lasted = tenant.ready_since.map(|since| self.now.since(since));
                    tenant.delay = tenant.backoff.next(&policy, cause, lasted, self.random.draw());
                }
                *retrying = tenant.delay.is_some();
            }
            Event::Released { connection, retry_at, leaked } => {
                let index = connection.slot();
                self.leave_shared(index, leaked);
                // This does nothing to a request that was adopted, and frees one that was not.
                self.settle_request(index, Some(Rejection::Refused(Vec::new())));
                let tenant = &mut self.tenants[index];
                *retry_at = tenant.delay.take().map(|delay| self.now + delay);
                if retry_at.is_some() {
                    tenant.renew();
                    self.timers.set(Timer::Backoff(index as u32), *retry_at);
                }
                self.vacate_if_done(index);
            }
            _ => {}
        }
    }

    fn settle_request(&mut self, index: usize, rejection: Option<Rejection>) {
        if let Some((listener, request)) = self.tenants[index].half_open.take() {
            // Only a rejection with data can be refused.
            let _ = self.answer(listener, request, rejection);
        }
    }
}
