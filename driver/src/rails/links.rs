//! The life of each rail: connecting, up, down, and connecting again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use verbatim_core::rails::{self, Greeting, MAX_RAILS, Note};

use super::{Group, RailEvent, Role};
use crate::backend::Backend;
use crate::channel::RemoteHandle;
use crate::{
    Cause, Connection, Endpoint, Error, Event, Incoming, Instant, Refusal, Refused, Resource,
    RetryPolicy,
};

/// The timer within which the peer must fence a rail. Those below it are the routes'.
const FENCE_TIMER: u32 = MAX_RAILS as u32;
const FENCE_TIMEOUT: Duration = Duration::from_secs(10);
/// A peer can see a rail fail, and connect it again, before this side does.
const MAX_LINKS: usize = 4 * MAX_RAILS;

/// One connect of a rail.
#[derive(Debug, Default)]
pub(super) struct Link {
    pub number: u32,
    /// The connector's route.
    route: usize,
    ready_at: Option<Instant>,
    down: bool,
    /// Why this side has closed it.
    pub fault: Option<Cause>,
    /// The peer's shares, as they are granted here.
    pub grants: BTreeMap<u16, RemoteHandle>,
    pub outbox: VecDeque<Note>,
    /// The rails on which the peer has asked to hear when this one is gone.
    pub fence_askers: BTreeSet<Connection>,
}

impl Link {
    pub const fn is_up(&self) -> bool {
        self.ready_at.is_some() && !self.down
    }

    pub fn locate(&self, session: u64, handle: RemoteHandle) -> Option<RemoteHandle> {
        rails::locate(session, handle, *self.grants.get(&rails::share_of(handle))?)
    }
}

impl Group {
    pub(super) fn up(&self) -> impl Iterator<Item = (Connection, &Link)> {
        self.links.iter().filter(|(_, link)| link.is_up()).map(|(&channel, link)| (channel, link))
    }

    pub(super) fn up_channels(&self) -> Vec<Connection> {
        self.up().map(|(channel, _)| channel).collect()
    }

    /// A rail that is still connecting here can be up at the peer, so that counts.
    fn is_cut_off(&self) -> bool {
        self.links.values().all(|link| link.down)
    }

    /// After the first, only a rail that is up shows that the peer is there.
    fn wants_rails(&self) -> bool {
        self.cause.is_none() && (self.links.is_empty() || self.up().next().is_some())
    }

    fn add(&mut self, channel: Connection, number: u32, route: usize) {
        self.links.insert(channel, Link { number, route, ..Link::default() });
        self.opened.push(channel);
    }

    pub(super) fn dial(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        route: usize,
    ) -> Result<(), Error> {
        let Role::Connector { setup, routes, next_link } = &mut self.role else { return Ok(()) };
        let Some(ends) = routes.get(route) else { return Ok(()) };
        let greeting = Greeting { link: *next_link, session: self.session };
        *next_link = next_link.wrapping_add(1);
        let mut config = self.config.clone().private_data(greeting.encode());
        if let Some(source) = ends.source {
            config = config.source(source);
        }
        // The peer must never see one link's number twice in a session.
        if self.session != 0 {
            config = config.retry(RetryPolicy::new().attempts(1));
        }
        let channel = endpoint.connect(setup.target(ends.destination), config)?;
        self.add(channel, greeting.link, route);
        Ok(())
    }

    pub(super) fn admit(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        request: Incoming,
        number: u32,
    ) -> Result<(), Refused<Incoming>> {
        let mut known =
            self.links.values().map(|link| link.number).chain(self.batches.spread.unfenced());
        if !self.wants_rails() || self.links.len() == MAX_LINKS || known.any(|it| it == number) {
            return Err(Refused::new(Refusal::Ended, request));
        }
        drop(known);
        let channel = endpoint.accept(request, self.config.clone())?;
        self.add(channel, number, 0);
        Ok(())
    }

    /// Follows a step in the life of one of its channels, and says whether the program is to see that.
    pub(super) fn observe(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        channel: Connection,
        event: &Event,
    ) -> bool {
        let Some(link) = self.links.get_mut(&channel) else { return true };
        let was_ready = link.ready_at.is_some();
        match event {
            Event::Ready { .. } => {
                link.ready_at = Some(endpoint.now());
                self.ready(endpoint, channel);
                return true;
            }
            Event::Ended { cause, retrying, .. } if (was_ready || !retrying) && !link.down => {
                self.ended(endpoint, channel, cause.clone());
            }
            Event::Released { retry_at: None, leaked, .. } => {
                let Some(link) = self.links.remove(&channel) else { return true };
                // A queue pair that is still there might take a write, so the peer must not be told.
                if leaked.count(Resource::QueuePair) > 0 {
                    self.end(endpoint, Cause::Leaked);
                } else {
                    link.fence_askers
                        .iter()
                        .for_each(|&on| self.tell(on, Note::Fenced(link.number)));
                }
                if !was_ready {
                    let _ = endpoint.remove(channel);
                }
                // A close between two attempts has no `Ended` of its own.
                if !link.down && self.is_cut_off() {
                    self.end(endpoint, Cause::Closed);
                }
            }
            _ => {}
        }
        was_ready
    }

    fn ready(&mut self, endpoint: &mut Endpoint<impl Backend>, channel: Connection) {
        self.events.push_back(RailEvent::Up { peer: self.peer, channel });
        self.listen(endpoint, channel, Vec::with_capacity(Note::LONGEST).into());
        if let (&Role::Acceptor { dialled, everywhere }, 1) = (&self.role, self.up().count()) {
            let first = endpoint.info(channel).ok().and_then(|info| info.attachment);
            let devices =
                if everywhere { endpoint.devices().unwrap_or_default() } else { Vec::new() };
            let dialled = dialled.ip().to_canonical();
            let addresses = first.map(|first| rails::addresses(&devices, first, dialled));
            self.tell(channel, Note::Welcome(self.session, addresses.unwrap_or_default()));
        }
        self.batches.spread.up(self.links[&channel].number);
        for link in self.batches.spread.unfenced().collect::<Vec<_>>() {
            self.tell(channel, Note::Fence(link));
        }
        (0..self.own_shares.len() as u16).for_each(|index| self.grant(endpoint, channel, index));
    }

    fn ended(&mut self, endpoint: &mut Endpoint<impl Backend>, channel: Connection, cause: Cause) {
        let Some(link) = self.links.get_mut(&channel) else { return };
        let (cause, number, route) = (link.fault.take().unwrap_or(cause), link.number, link.route);
        let lasted = link.ready_at.map(|at| endpoint.now().since(at));
        link.down = true;
        // Its config may ask for a reconnect, which is this group's to make.
        let _ = endpoint.close(channel);
        if lasted.is_some() {
            self.last_loss = Some(cause.clone());
            self.batches.spread.down(number);
            self.events.push_back(RailEvent::Down {
                peer: self.peer,
                channel,
                cause: cause.clone(),
            });
        }
        if self.cause == Some(Cause::Finished) && lasted.is_some() && cause != Cause::Finished {
            self.cause = Some(cause);
        } else if matches!(cause, Cause::Goodbye | Cause::Finished) {
            self.end(endpoint, cause);
        } else if self.is_cut_off() {
            self.end(endpoint, self.last_loss.clone().unwrap_or(cause));
        } else if self.cause.is_none() {
            for other in self.up_channels().into_iter().filter(|_| lasted.is_some()) {
                self.tell(other, Note::Fence(number));
            }
            self.dial_later(endpoint, route, lasted);
        }
    }

    fn dial_later(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        route: usize,
        lasted: Option<Duration>,
    ) {
        let (timer, random) = (self.context(route as u32), self.random.draw());
        let Role::Connector { routes, .. } = &mut self.role else { return };
        // Whatever the cause, the other rails show that the peer is there.
        let policy = RetryPolicy::new().attempts(u32::MAX).reconnect(true);
        if let Some(delay) =
            routes[route].backoff.next(&policy, &Cause::Disconnected, lasted, random)
        {
            endpoint.set_timer(timer, endpoint.now() + delay);
        }
    }

    /// A timer has fired.
    pub(super) fn expire(&mut self, endpoint: &mut Endpoint<impl Backend>, timer: u32) {
        if timer == FENCE_TIMER && self.awaits_fence {
            self.end(endpoint, Cause::Unresponsive);
        } else if self.cause.is_none()
            && (!self.wants_rails() || self.dial(endpoint, timer as usize).is_err())
        {
            self.dial_later(endpoint, timer as usize, None);
        }
    }

    /// Keeps the timer for a fence running while writes wait for one.
    pub(super) fn time_fences(&mut self, endpoint: &mut Endpoint<impl Backend>) {
        let held_up = self.batches.spread.is_held_up();
        match (std::mem::replace(&mut self.awaits_fence, held_up), held_up) {
            (false, true) => {
                endpoint.set_timer(self.context(FENCE_TIMER), endpoint.now() + FENCE_TIMEOUT)
            }
            (true, false) => endpoint.clear_timer(self.context(FENCE_TIMER)),
            _ => {}
        }
    }

    /// Closes one rail for a fault of its own.
    pub(super) fn drop_link(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        channel: Connection,
        why: Cause,
    ) {
        self.links.entry(channel).and_modify(|link| _ = link.fault.get_or_insert(why));
        let _ = endpoint.close(channel);
    }

    /// Takes no more work, and ends every rail: gracefully if that is the cause.
    pub(super) fn end(&mut self, endpoint: &mut Endpoint<impl Backend>, cause: Cause) {
        let graceful = matches!(cause, Cause::Finished | Cause::Goodbye);
        for (&channel, link) in &self.links {
            // If either is refused, the channel is ending already.
            let _ = if graceful && link.is_up() {
                endpoint.finish(channel)
            } else {
                endpoint.close(channel)
            };
        }
        if let (None, Role::Connector { routes, .. }) = (&self.cause, &self.role) {
            (0..routes.len() as u32).for_each(|route| endpoint.clear_timer(self.context(route)));
        }
        self.cause.get_or_insert(cause);
        self.batches.spread.end();
    }
}
