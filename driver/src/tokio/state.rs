//! The endpoint, and what its events have said that a future may still ask.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::task::Waker;

use verbatim_core::id::SharedQueueId;

use super::breaks::Breaks;
use super::calls::Made;
use super::devices::DeviceLog;
use super::operation::Progress;
use super::rails::Reach;
use super::raw::{self, Attempts};
use super::requests::{Asked, Desk};
use super::shared_queue::Level;
use super::wait::{Topic, Waiters};
use super::{Error, SendBackend, turns};
use crate::calls::{Calls, RequestId};
use crate::channel::Fates;
use crate::rails::{Peer, Rails};
use crate::{Cause, Connection, Event, Incoming, Listener};

pub(super) struct State<B: SendBackend> {
    pub endpoint: crate::Endpoint<B>,
    pub calls: Calls,
    pub rails: Rails,
    pub connections: BTreeMap<Connection, Life>,
    pub listeners: BTreeMap<Listener, Door>,
    /// By context. An operation or call that is under way and not here has lost its future.
    pub operations: BTreeMap<u64, Progress>,
    pub made: BTreeMap<u64, Made>,
    pub asked: BTreeMap<RequestId, Asked>,
    pub peers: BTreeMap<Peer, Reach>,
    pub queues: BTreeMap<SharedQueueId, Level>,
    pub devices: DeviceLog,
    pub waiters: Waiters,
    /// The sender of each channel that has been woken for its turn, the stocks for which one
    /// future has been woken while others sleep, and whether the timer for both runs.
    pub called: BTreeMap<Connection, u64>,
    pub offered: BTreeSet<Topic>,
    pub timing_turns: bool,
    /// The task, while the endpoint sleeps.
    pub task: Option<Waker>,
    /// No handle is left, so the task ends once nothing is closing.
    pub abandoned: bool,
    pub task_ended: bool,
}

/// How far a connection has come.
#[derive(Default)]
pub(super) struct Life {
    pub was_ready: bool,
    /// Why it ended, once no other attempt is planned.
    pub cause: Option<Cause>,
    pub released: bool,
    /// How many handles it has that are no clones of each other.
    pub owners: u32,
    pub breaks: Breaks,
    pub fates: Option<Fates>,
    pub desk: Desk,
    /// Unless it is a channel.
    pub raw: Option<Box<Attempts>>,
}

/// What a listener has said.
#[derive(Default)]
pub(super) struct Door {
    pub address: Option<SocketAddr>,
    pub requests: VecDeque<Incoming>,
    pub cause: Option<Cause>,
}

impl<B: SendBackend> State<B> {
    pub fn new(endpoint: crate::Endpoint<B>) -> Self {
        Self {
            endpoint,
            calls: Calls::new(),
            rails: Rails::new(),
            connections: BTreeMap::new(),
            listeners: BTreeMap::new(),
            operations: BTreeMap::new(),
            made: BTreeMap::new(),
            asked: BTreeMap::new(),
            peers: BTreeMap::new(),
            queues: BTreeMap::new(),
            devices: DeviceLog::default(),
            waiters: Waiters::default(),
            called: BTreeMap::new(),
            offered: BTreeSet::new(),
            timing_turns: false,
            task: None,
            abandoned: false,
            task_ended: false,
        }
    }

    /// Notes an event, and wakes whom it concerns.
    pub fn take(&mut self, event: Event) {
        let event = self.rails.handle(&mut self.endpoint, event);
        let event = event.and_then(|event| self.calls.handle(&mut self.endpoint, event));
        self.take_news();
        event.into_iter().for_each(|event| self.note(event));
    }

    /// The same for what the rails and calls have to say, which any call on them can bring.
    pub fn take_news(&mut self) {
        while let Some(event) = self.rails.poll() {
            self.note_rails(event);
        }
        while let Some(event) = self.calls.next_event() {
            self.note_call(event);
        }
    }

    fn note(&mut self, event: Event) {
        match event {
            Event::Setup { connection, .. } | Event::Descriptor { connection, .. } => {
                self.advance(connection, |life| life.note_raw(event));
            }
            Event::Ready { connection } => self.advance(connection, |life| {
                life.was_ready = true;
                life.breaks.ready();
                life.note_raw(event);
            }),
            Event::Ended { connection, cause, retrying, .. } => self.advance(connection, |life| {
                life.breaks.ended(&cause);
                life.raw.iter_mut().for_each(|attempts| attempts.ended(&cause));
                life.cause = (!retrying).then_some(cause);
            }),
            Event::Accounted { connection, fates } => {
                if let Some(life) = self.connections.get_mut(&connection) {
                    life.breaks.accounted(fates);
                    life.fates = Some(fates);
                }
            }
            Event::Released { connection, retry_at, .. } => {
                let mut broke = false;
                self.advance(connection, |life| {
                    life.released = retry_at.is_none();
                    broke = life.breaks.released(retry_at.is_some());
                });
                if broke {
                    self.break_receives(connection);
                }
            }
            Event::Writable { connection } => {
                self.waiters.wake(Topic::Outgoing(connection));
                self.call_next(connection);
            }
            Event::Timer { key: turns::TIMER } => self.pass_over_the_called(),
            Event::Readable { connection } => self.waiters.wake(Topic::Incoming(connection)),
            Event::Completed { connection, context: raw::RECEIVE, .. } => {
                self.connections.entry(connection).and_modify(|life| life.note_raw(event));
                self.offer(Topic::Incoming(connection));
            }
            Event::Listening { listener, address } => {
                self.at_door(listener, |door| door.address = Some(address));
            }
            Event::Incoming(request) => {
                let listener = request.listener();
                if let Some(door) = self.listeners.get_mut(&listener) {
                    door.drop_expired(self.endpoint.now());
                    door.requests.push_back(request);
                }
                self.offer(Topic::Listener(listener));
            }
            Event::ListenerClosed { listener, cause, .. } => self.at_door(listener, |door| {
                door.requests.clear();
                door.cause = Some(cause);
            }),
            Event::LowWater { queue } => self.at_queue(queue, |level| level.low = true),
            Event::SharedQueueClosed { queue, cause, .. } => {
                self.at_queue(queue, |level| level.cause = Some(cause));
            }
            Event::Device { device, event } => {
                self.devices.push(device, event);
                self.waiters.wake(Topic::Devices);
            }
            event => self.note_progress(event),
        }
    }

    fn advance(&mut self, connection: Connection, change: impl FnOnce(&mut Life)) {
        let Some(life) = self.connections.get_mut(&connection) else { return };
        change(life);
        if life.owners == 0 && life.released {
            self.connections.remove(&connection);
            // Nothing else removes it, so its handle is not stale.
            let _ = self.endpoint.remove(connection);
        }
        for topic in [Topic::Life, Topic::Incoming, Topic::Outgoing] {
            self.waiters.wake(topic(connection));
        }
        self.call_next(connection);
    }

    fn at_door(&mut self, listener: Listener, change: impl FnOnce(&mut Door)) {
        self.listeners.get_mut(&listener).map(change);
        self.waiters.wake(Topic::Listener(listener));
    }

    /// A connection has another owner.
    pub fn own(&mut self, connection: Connection) -> &mut Life {
        let life = self.connections.entry(connection).or_default();
        life.owners += 1;
        life
    }

    /// It has one fewer. As with a socket, what a channel has accepted still goes out after the last.
    pub fn let_go_of(&mut self, connection: Connection) {
        let Some(life) = self.connections.get_mut(&connection) else { return };
        life.owners -= 1;
        if life.owners == 0 {
            // Either is refused only if a close is under way or over.
            let _ = match life.raw {
                Some(_) => self.endpoint.close(connection),
                None => self.endpoint.finish(connection),
            };
            self.advance(connection, |_| ());
        }
    }

    /// Puts the cause in place of a refusal that says only that the connection has ended.
    pub fn explain(&self, connection: Option<Connection>, error: crate::Error) -> Error {
        let life = connection.and_then(|connection| self.connections.get(&connection));
        match life.and_then(|life| life.cause.as_ref()) {
            Some(cause) if error.is_ended() => Error::Ended(cause.clone()),
            _ => Error::Refused(error),
        }
    }

    /// The error for a call that ended with its channel, if that was for a limit which it must name.
    pub fn limit_reached(&self, connection: Option<Connection>) -> Option<Error> {
        let cause = self.connections.get(&connection?)?.cause.clone();
        cause.filter(|cause| matches!(cause, Cause::BacklogFull { .. })).map(Error::Ended)
    }

    pub fn is_quiet(&self) -> bool {
        self.connections.values().all(|life| life.released) && self.endpoint.is_idle()
    }
}

impl Door {
    /// The listener has given these up, so they must not pile up here.
    pub fn drop_expired(&mut self, now: crate::Instant) {
        while self.requests.front().is_some_and(|request| request.deadline() <= now) {
            self.requests.pop_front();
        }
    }
}
