//! The endpoint, and what its events have said that a future may still ask.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use super::breaks::Breaks;
use super::wait::{Topic, Waiters};
use super::{Error, SendBackend, turns};
use crate::channel::RemoteHandle;
use crate::{Cause, Connection, Event, Incoming, Listener, Operation};

pub(super) struct State<B: SendBackend> {
    pub endpoint: crate::Endpoint<B>,
    pub channels: BTreeMap<Connection, Life>,
    pub listeners: BTreeMap<Listener, Door>,
    /// By context. An operation that is under way and not here has lost its future.
    pub operations: BTreeMap<u64, Progress>,
    pub waiters: Waiters,
    /// The sender of each channel that has been woken for its turn, and whether their timer runs.
    pub called: BTreeMap<Connection, u64>,
    pub timing_turns: bool,
    /// No handle is left, so the task ends once nothing is closing.
    pub abandoned: bool,
    pub task_ended: bool,
}

/// How far a channel has come.
#[derive(Default)]
pub(super) struct Life {
    pub was_ready: bool,
    /// Why it ended, once no other attempt is planned.
    pub cause: Option<Cause>,
    pub released: bool,
    /// Its handles are gone.
    pub dropped: bool,
    pub breaks: Breaks,
}

/// What a listener has said.
#[derive(Default)]
pub(super) struct Door {
    pub address: Option<SocketAddr>,
    pub requests: VecDeque<Incoming>,
    pub cause: Option<Cause>,
}

pub(super) struct Progress {
    pub operation: Operation,
    /// For a receive from one channel: that, and the break for which it has been cancelled.
    pub receives_from: Option<Connection>,
    pub broke: Option<Error>,
    pub granted: Option<RemoteHandle>,
    pub last_event: Option<Event>,
}

impl<B: SendBackend> State<B> {
    pub fn new(endpoint: crate::Endpoint<B>) -> Self {
        Self {
            endpoint,
            channels: BTreeMap::new(),
            listeners: BTreeMap::new(),
            operations: BTreeMap::new(),
            waiters: Waiters::default(),
            called: BTreeMap::new(),
            timing_turns: false,
            abandoned: false,
            task_ended: false,
        }
    }

    /// Notes an event, and wakes whom it concerns.
    pub fn take(&mut self, event: Event) {
        match event {
            Event::Ready { connection } => self.advance(connection, |life| {
                life.was_ready = true;
                life.breaks.ready();
            }),
            Event::Ended { connection, cause, retrying, .. } => self.advance(connection, |life| {
                life.breaks.ended(&cause);
                life.cause = (!retrying).then_some(cause);
            }),
            Event::Accounted { connection, fates } => {
                self.channels.entry(connection).and_modify(|life| life.breaks.accounted(fates));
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
            Event::Waiting { connection } => {
                self.waiters.wake(Topic::Incoming(connection));
                self.waiters.wake(Topic::AnyMessage);
            }
            Event::Listening { listener, address } => {
                self.at_door(listener, |door| door.address = Some(address));
            }
            Event::Incoming(request) => {
                let now = self.endpoint.now();
                self.at_door(request.listener(), |door| {
                    door.drop_expired(now);
                    door.requests.push_back(request);
                });
            }
            Event::ListenerClosed { listener, cause, .. } => self.at_door(listener, |door| {
                door.requests.clear();
                door.cause = Some(cause);
            }),
            Event::Granted { context, handle, .. } => {
                if let Some(progress) = self.operations.get_mut(&context) {
                    progress.granted = Some(handle);
                    self.waiters.wake(Topic::Operation(context));
                }
            }
            Event::Sent { context, .. }
            | Event::Received { context, .. }
            | Event::Returned { context, .. }
            | Event::Fetched { context, .. }
            | Event::Transferred { context, .. } => match self.operations.get_mut(&context) {
                Some(progress) => {
                    progress.last_event = Some(event);
                    self.waiters.wake(Topic::Operation(context));
                }
                None => self.discard(event),
            },
            _ => {}
        }
    }

    fn advance(&mut self, connection: Connection, change: impl FnOnce(&mut Life)) {
        let Some(life) = self.channels.get_mut(&connection) else { return };
        change(life);
        if life.dropped && life.released {
            self.channels.remove(&connection);
            // Nothing else removes it, so its handle is not stale.
            let _ = self.endpoint.remove(connection);
        }
        for topic in [Topic::Life, Topic::Incoming, Topic::Outgoing] {
            self.waiters.wake(topic(connection));
        }
        self.call_next(connection);
        self.waiters.wake(Topic::AnyMessage);
    }

    fn at_door(&mut self, listener: Listener, change: impl FnOnce(&mut Door)) {
        self.listeners.get_mut(&listener).map(change);
        self.waiters.wake(Topic::Listener(listener));
    }

    /// A channel's last handle has gone. As with a socket, what it has accepted still goes out.
    pub fn let_go_of(&mut self, connection: Connection) {
        // This is refused only if a close is under way or over.
        let _ = self.endpoint.finish(connection);
        self.advance(connection, |life| life.dropped = true);
    }

    /// An operation's future has gone.
    pub fn give_up(&mut self, context: u64) {
        match self.operations.remove(&context) {
            Some(Progress { last_event: Some(event), .. }) => self.discard(event),
            Some(Progress { operation, .. }) => _ = self.endpoint.cancel(operation),
            None => {}
        }
    }

    /// Drops a final event that nobody waits for. A message in it goes back to its place.
    fn discard(&mut self, event: Event) {
        if let Event::Received { result: Ok(envelope), payload, .. } = event {
            // This is refused only if its channel has been let go of, with all that was unread.
            let _ = self.endpoint.restore(envelope, &payload);
        }
    }

    /// Puts the cause in place of a refusal that says only that the channel has ended.
    pub fn explain(&self, connection: Option<Connection>, error: crate::Error) -> Error {
        let life = connection.and_then(|connection| self.channels.get(&connection));
        match life.and_then(|life| life.cause.as_ref()) {
            Some(cause) if error.is_ended() => Error::Ended(cause.clone()),
            _ => Error::Refused(error),
        }
    }

    /// The error for a call that ended with its channel, if that was for a limit which it must name.
    pub fn limit_reached(&self, connection: Option<Connection>) -> Option<Error> {
        let cause = self.channels.get(&connection?)?.cause.clone();
        cause.filter(|cause| matches!(cause, Cause::BacklogFull { .. })).map(Error::Ended)
    }

    pub fn is_quiet(&self) -> bool {
        self.channels.values().all(|life| life.released) && self.endpoint.is_idle()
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
