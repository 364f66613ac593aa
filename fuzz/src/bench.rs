//! One engine, all that it has handed out, and what must hold whatever it is told.
//!
//! Nothing here keeps the rules of a device, so it checks only what needs no honest executor: each
//! operation ends once, an attempt ends before it is released, a refusal changes nothing, redaction
//! changes no decision, and everything can be closed.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use verbatim_core::action::Action;
use verbatim_core::channel::wire::Packet;
use verbatim_core::channel::{self, Claim, Envelope, Key, Need, RemoteHandle};
use verbatim_core::device::Transport;
use verbatim_core::id::{AttemptId, ConnectionId, ListenerId, Ticket};
use verbatim_core::time::Wake;
use verbatim_core::work::{Completion, Queue, Segment, Status, WorkRequest};
use verbatim_core::{
    Engine, EngineConfig, Event, ExposureId, Input, OperationId, Redactor, Refusal, Reply, Request,
    State,
};

use crate::executor::Executor;

/// What the engine has named, whether or not it still exists.
#[derive(Default)]
pub struct Names {
    pub connections: Vec<ConnectionId>,
    pub attempts: Vec<AttemptId>,
    pub listeners: Vec<ListenerId>,
    pub requests: Vec<Request>,
    pub operations: Vec<OperationId>,
    pub exposures: Vec<ExposureId>,
    pub claims: Vec<Claim>,
    pub envelopes: Vec<Envelope>,
    pub handles: Vec<RemoteHandle>,
}

pub struct Bench {
    pub engine: Engine,
    /// Is given the inputs redacted, and none that was refused. Neither may make a difference.
    shadow: Engine,
    redactor: Redactor,
    pub executor: Executor,
    pub names: Names,
    pub owed: Vec<(Ticket, Action)>,
    pub posted: Vec<(AttemptId, WorkRequest)>,
    /// What the next receives of a channel will turn out to hold.
    pub packets: VecDeque<Vec<u8>>,
    /// Whether a channel's buffers count as registered.
    pub pinned: bool,
    contexts: BTreeSet<u64>,
    keys: BTreeSet<u32>,
    ended: BTreeSet<ConnectionId>,
}

impl Bench {
    pub fn new(transport: Transport) -> Self {
        let config = EngineConfig::new().max_connections(4).completion_queue_entries(128, 1024);
        let engine = Engine::new(config, 1);
        Self {
            shadow: engine.clone(),
            engine,
            redactor: Redactor::default(),
            executor: Executor::new(transport),
            names: Names::default(),
            owed: Vec::new(),
            posted: Vec::new(),
            packets: VecDeque::new(),
            pinned: true,
            contexts: BTreeSet::new(),
            keys: BTreeSet::new(),
            ended: BTreeSet::new(),
        }
    }

    pub fn context(&self) -> u64 {
        self.contexts.last().map_or(0, |last| last + 1)
    }

    pub fn key(&self) -> Key {
        Key((0..).find(|key| !self.keys.contains(key)).unwrap_or(0))
    }

    /// Gives the engine an input, and then whatever its channels need.
    pub fn feed(&mut self, input: Input<'_>) {
        self.step(input);
        while let Some(need) = self.engine.need() {
            let mut packet;
            let answer = match need {
                Need::Packet { length, .. } => {
                    packet = self.packets.pop_front().unwrap_or_default();
                    packet.resize(length, 0);
                    channel::Input::Packet(Packet::new(&packet))
                }
                Need::Segments { .. } => {
                    let whole = Segment { address: 1 << 40, length: 70_000, key: 9 };
                    channel::Input::Segments(self.pinned.then_some(whole).into_iter().collect())
                }
                _ => channel::Input::Advance,
            };
            self.step(Input::Channel(answer));
        }
    }

    fn step(&mut self, input: Input<'_>) {
        let mut redacted = input.clone().into_owned();
        self.redactor.input(&mut redacted);
        let reply = self.engine.handle(input.clone());
        match reply {
            Ok(Reply::Connection(id)) => self.names.connections.push(id),
            Ok(Reply::Listener(id)) => self.names.listeners.push(id),
            Ok(Reply::Operation(id)) => self.names.operations.push(id),
            Ok(Reply::Exposure(id)) => self.names.exposures.push(id),
            Ok(Reply::Channel(channel::Reply::Claimed(claim))) => self.names.claims.push(claim),
            Ok(Reply::Post(batch)) => {
                self.posted.extend(batch.iter().map(|(request, _)| (batch.attempt(), *request)));
            }
            _ => {}
        }
        // A full queue notes that it owes a `Writable`, and so do the channels.
        let waits = matches!(reply, Err(Refusal::QueueFull | Refusal::WouldBlock));
        if reply.is_ok() || waits {
            assert_eq!(reply, self.shadow.handle(redacted), "the shadow replies differently");
        }
        if reply.is_ok() {
            self.accepted(&input);
        }
        self.take_actions();
        self.take_events();
    }

    fn accepted(&mut self, input: &Input<'_>) {
        match *input {
            Input::Post { context, .. } | Input::Expose { context, .. } => {
                self.contexts.insert(context);
            }
            Input::Channel(ref call) => {
                let fresh = call.begins().is_none_or(|key| self.keys.insert(key.0));
                assert!(fresh, "the key of {call:?} was taken while it was in use");
            }
            _ => {}
        }
    }

    fn take_actions(&mut self) {
        while let Some((ticket, action)) = self.engine.poll_action() {
            let mut both = [Some((ticket, action.clone())), self.shadow.poll_action()];
            both.iter_mut().flatten().for_each(|(_, action)| self.redactor.action(action));
            assert_eq!(both[0], both[1], "the shadow acts differently");
            self.owed.push((ticket, action));
        }
        for attempt in self.engine.connections().map(|connection| connection.attempt()) {
            if !self.names.attempts.contains(&attempt) {
                self.names.attempts.push(attempt);
            }
        }
    }

    fn take_events(&mut self) {
        use channel::Event::{Granted, Received, Returned, Sent, Transferred};
        while let Some(event) = self.engine.poll_event() {
            let mut both = [Some(event.clone()), self.shadow.poll_event()];
            both.iter_mut().flatten().for_each(|event| self.redactor.event(event));
            assert_eq!(both[0], both[1], "the shadow reports differently");
            match &event {
                Event::Request(request) => self.names.requests.push((**request).clone()),
                Event::Channel(Granted { handle, .. }) => self.names.handles.push(*handle),
                Event::Channel(Received { result: Ok(it), .. }) => self.names.envelopes.push(*it),
                _ => {}
            }
            let due = match event {
                Event::Completed { context, .. } | Event::Revoked { context, .. } => {
                    self.contexts.remove(&context)
                }
                Event::Channel(
                    Sent { key, .. }
                    | Received { key, .. }
                    | Returned { key, .. }
                    | Transferred { key, .. },
                ) => self.keys.remove(&key.0),
                Event::Ready { connection } => !self.ended.contains(&connection),
                Event::Ended { connection, .. } => self.ended.insert(connection),
                Event::Released { connection, .. } => self.ended.remove(&connection),
                _ => true,
            };
            assert!(due, "{event:?} came twice, or out of turn");
        }
    }

    /// Lets an action succeed.
    pub fn succeed(&mut self, place: usize) {
        let (ticket, action) = self.owed.remove(place);
        let (done, notice) = self.executor.run(&action);
        self.feed(Input::Outcome { ticket, outcome: Ok(done) });
        notice.into_iter().for_each(|notice| self.feed(Input::Notice(notice)));
    }

    /// Lets every action succeed, and posts all work, until the engine waits.
    pub fn settle(&mut self) {
        for _ in 0..100_000 {
            if !self.owed.is_empty() {
                self.succeed(0);
            } else if self.engine.channels_want_flush() {
                self.feed(Input::Channel(channel::Input::Flush));
            } else if self.engine.wants_flush() {
                self.feed(Input::Flush);
            } else {
                return assert_ne!(self.engine.wake(), Wake::Now);
            }
        }
        panic!("the engine never comes to rest");
    }

    /// Completes the oldest signalled request on `queue`, and says whether there was one.
    pub fn complete(&mut self, queue: Queue, status: Status, length: u32) -> bool {
        let due = |(_, it): &(_, WorkRequest)| it.signalled && it.opcode.queue() == queue;
        let Some(place) = self.posted.iter().position(due) else { return false };
        let mut completion = Completion::new(self.posted.remove(place).1.id, status);
        completion.length = length;
        self.feed(Input::Completion(completion));
        true
    }

    pub fn wait(&mut self, time: Duration) {
        self.feed(Input::Tick { now: self.engine.now() + time });
    }

    /// Closes everything, on a device that never flushes.
    pub fn finish(mut self) {
        for listener in self.names.listeners.clone() {
            self.feed(Input::Unlisten { listener });
        }
        for connection in self.names.connections.clone() {
            self.feed(Input::Close { connection });
        }
        for _ in 0..2 {
            self.settle();
            self.wait(Duration::from_secs(60));
        }
        for key in self.keys.clone() {
            let reason = verbatim_core::Interruption::Cancelled;
            self.feed(Input::Channel(channel::Input::Cancel { key: Key(key), reason }));
        }
        let engine = &self.engine;
        assert!(engine.connections().all(|it| it.state() == State::Closed), "one never closes");
        assert_eq!(engine.listeners().count(), 0, "a listener never closes");
        assert!(self.ended.is_empty(), "{:?} ended, and were never released", self.ended);
        assert!(self.contexts.is_empty(), "{:?} have no final event", self.contexts);
        assert!(self.keys.is_empty(), "the keys {:?} have no final event", self.keys);
    }
}
