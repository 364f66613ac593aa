//! Many connections and listeners behind one input.
//!
//! The engine routes each input to the machine that it concerns, and owns what they share: the
//! clock, timers, completion queues and the list of who has work to post. Apart from a fault of a
//! whole device, no input looks at more than the machines that it names.

mod attempts;
mod channels;
mod completion_queues;
mod config;
mod events;
mod input;
mod listeners;
mod routing;
mod shared_queues;
mod tour;
mod work;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use core::net::IpAddr;

pub(crate) use channels::Raw;
pub use config::EngineConfig;
pub(crate) use events::Success;
pub use input::{Input, Reply};
pub use work::Poster;

use self::attempts::Tenant;
use self::completion_queues::{Answers, CompletionQueues};
use self::events::Events;
use self::routing::Audit;
use self::shared_queues::SharedQueues;
use crate::action::Action;
use crate::channel::{Channels, Key, NoMemory};
use crate::fifo::Fifo;
use crate::id::{ConnectionId, ListenerId, Ticket};
use crate::random::Random;
use crate::time::{Instant, Wake, WakeReason};
use crate::timers::Timers;
use crate::{Cause, Connection, Event, Listener, Outbox, Refusal};

/// The pure heart of an endpoint. Its outputs follow from its seed and inputs alone, and not from
/// when or in which order they are taken.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Engine {
    config: EngineConfig,
    now: Instant,
    random: Random,
    tenants: Vec<Tenant>,
    vacant: Vec<u32>,
    listeners: Vec<Listener>,
    completion_queues: CompletionQueues,
    shared: SharedQueues,
    timers: Timers<Timer>,
    /// Slots that may have work to post, each at most once.
    unflushed: Fifo<u32>,
    /// Whose turn it is among equal paths, for each recent peer.
    turns: BTreeMap<IpAddr, u64>,
    audit: Audit,
    /// The last ticket step that the engine used for an action of its own.
    last_step: u64,
    /// A connection's output on its way through `settle`. Empty between inputs, like `answers`.
    staged: Outbox,
    answers: Answers,
    /// Actions, and the events for the user.
    output: Events,
    channels: Option<Box<Channels>>,
    /// The events of connections that are channels.
    diverted: Events,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Timer {
    Connection(u32),
    Backoff(u32),
    Listener(u32),
    User(u64),
    Channel(ConnectionId, WakeReason),
    ChannelOperation(Key),
}

impl Engine {
    /// An engine with nothing in it. `seed` gives sequence numbers, jitter and first turns.
    pub fn new(config: EngineConfig, seed: u64) -> Self {
        Self {
            config,
            now: Instant::ZERO,
            random: Random::new(seed),
            tenants: Vec::new(),
            vacant: Vec::new(),
            listeners: Vec::new(),
            completion_queues: CompletionQueues::default(),
            shared: SharedQueues::default(),
            timers: Timers::default(),
            unflushed: Fifo::default(),
            turns: BTreeMap::new(),
            audit: Audit::default(),
            last_step: 0,
            staged: Outbox::default(),
            answers: Answers::new(),
            output: Events::default(),
            channels: None,
            diverted: Events::default(),
        }
    }

    /// Takes one input.
    ///
    /// # Errors
    ///
    /// Only for the user's misuse, which changes nothing. Nothing that a peer or device does is one.
    pub fn handle(&mut self, input: Input<'_>) -> Result<Reply<'_>, Refusal> {
        match input {
            Input::Tick { now } => self.tick(now),
            Input::Post { connection, work, context } => {
                return self.poster(connection)?.post(&work, context).map(Reply::Operation);
            }
            Input::Flush => return Ok(self.flush().map_or(Reply::Done, Reply::Post)),
            Input::Completion(completion) if self.complete(&[completion]) == 0 => {
                return Ok(Reply::Stale);
            }
            Input::Completion(_) => {}
            Input::Open { config, target } => {
                return self.open(*config, target).map(Reply::Connection);
            }
            Input::Start { connection, target } => self.start(self.index(connection)?, target)?,
            Input::Proceed { connection, data } => {
                self.drive(self.raw_index(connection)?, |it, out| it.proceed(data, out))?;
            }
            Input::Supply { connection, descriptor } => {
                self.drive(self.index(connection)?, |it, out| it.supply(*descriptor, out))?;
            }
            Input::Confirm { connection } => {
                self.drive(self.index(connection)?, Connection::confirm)?;
            }
            Input::Close { connection } => self.close(self.index(connection)?, Cause::Closed),
            Input::Cancel { connection } => self.close(self.index(connection)?, Cause::Cancelled),
            Input::Remove { connection } => self.remove(self.index(connection)?),
            Input::Expose { connection, context, length, key } => {
                let expose =
                    |it: &mut Connection, out: &mut _| it.expose(context, length, key, out);
                return self.drive(self.raw_index(connection)?, expose).map(Reply::Exposure);
            }
            Input::Listen { address, config } => {
                return self.listen(address, *config).map(Reply::Listener);
            }
            Input::Answer { listener, request, rejection } => {
                return self.answer(listener, request, rejection).map(Reply::from);
            }
            Input::Unlisten { listener } => return Ok(self.unlisten(listener).into()),
            Input::OpenSharedQueue { device, domain, limits, config } => {
                return self.open_shared((device, domain, limits), config).map(Reply::SharedQueue);
            }
            Input::PostShared { queue, work, context } => {
                self.post_shared(queue, &work, context)?
            }
            Input::CloseSharedQueue { queue } => {
                return Ok(self.close_shared(queue, Cause::Closed).into());
            }
            Input::SetTimer { key, at } => self.timers.set(Timer::User(key), at),
            Input::Channel(input) => {
                return self.handle_channel(input, &mut NoMemory).map(Reply::Channel);
            }
            other => return Ok(self.route(other).into()),
        }
        Ok(Reply::Done)
    }

    /// The next action to start. Each is owed exactly one [`Input::Outcome`].
    #[inline]
    pub fn poll_action(&mut self) -> Option<(Ticket, Action)> {
        self.output.out.actions.pop_front()
    }

    /// The next event for the user.
    #[inline]
    pub fn poll_event(&mut self) -> Option<Event> {
        self.output.pop(&mut self.tenants)
    }

    /// When it next needs its caller. [`Wake::Now`] means an action, an event, a flush or a need.
    pub fn wake(&self) -> Wake {
        if self.has_actions()
            || self.has_events()
            || self.wants_flush()
            || self.channels_want_flush()
            || self.has_need()
        {
            return Wake::Now;
        }
        let Some((at, timer)) = self.timers.next() else { return Wake::Idle };
        let reason = match timer {
            Timer::Connection(slot) => (self.tenants[slot as usize].connection.next_deadline())
                .map_or(WakeReason::ConnectDeadline, |(_, reason)| reason),
            Timer::Backoff(_) => WakeReason::Backoff,
            Timer::Listener(_) => WakeReason::RequestDeadline,
            Timer::User(_) => WakeReason::UserTimer,
            Timer::Channel(_, reason) => reason,
            Timer::ChannelOperation(_) => WakeReason::OperationDeadline,
        };
        Wake::At(at, reason)
    }

    /// Whether [`poll_action`](Self::poll_action) has something.
    pub fn has_actions(&self) -> bool {
        !self.output.out.actions.is_empty()
    }

    /// Whether [`poll_event`](Self::poll_event) has something.
    pub fn has_events(&self) -> bool {
        !self.output.is_empty()
    }

    /// The earliest time at which an [`Input::Tick`] would do something.
    #[inline]
    pub fn next_deadline(&self) -> Option<Instant> {
        self.timers.next().map(|(at, _)| at)
    }

    /// The latest time that it was told.
    pub const fn now(&self) -> Instant {
        self.now
    }

    /// The connection with this id, until it has been removed and is released.
    #[inline]
    pub fn connection(&self, id: ConnectionId) -> Option<&Connection> {
        let tenant = self.tenants.get(id.slot()).filter(|tenant| !tenant.is_vacant())?;
        (tenant.connection.id() == id).then_some(&tenant.connection)
    }

    /// All such connections.
    pub fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.tenants.iter().filter(|tenant| !tenant.is_vacant()).map(|tenant| &tenant.connection)
    }

    /// The listener with this id, until it is closed.
    pub fn listener(&self, id: ListenerId) -> Option<&Listener> {
        self.listeners.get(id.slot()).filter(|it| it.id() == id && !it.is_closed())
    }

    /// All listeners that are not closed.
    pub fn listeners(&self) -> impl Iterator<Item = &Listener> {
        self.listeners.iter().filter(|listener| !listener.is_closed())
    }

    /// How many completion queues its connections share.
    pub fn completion_queues(&self) -> usize {
        self.completion_queues.len()
    }

    /// Tells the time, and acts on the deadlines that have passed.
    #[inline]
    pub fn tick(&mut self, now: Instant) {
        self.now = self.now.max(now);
        if self.next_deadline().is_some_and(|at| at <= self.now) {
            self.fire_timers();
        }
    }

    #[inline]
    fn emit(&mut self, event: Event) {
        self.output.outbox(&mut self.tenants).events.push_back(event);
    }

    #[inline(never)]
    fn fire_timers(&mut self) {
        let now = self.now;
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::Connection(slot) => self.drive(slot as usize, |it, out| it.tick(now, out)),
                Timer::Backoff(slot) => self.retry(slot as usize),
                Timer::Listener(slot) => {
                    self.drive_listener(slot as usize, |it, out| it.tick(now, out))
                }
                Timer::ChannelOperation(key) => self.channels().overdue(key),
                Timer::User(key) => self.emit(Event::Timer { key }),
                Timer::Channel(id, reason) => {
                    self.with_channels(&mut NoMemory, |it, raw| it.expire(id, reason, raw))
                }
            }
        }
    }
}
