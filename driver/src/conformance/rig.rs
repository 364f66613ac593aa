//! Several endpoints on one thread, driven by a script that waits for one event after another.
//!
//! This project's own tests use it too. It is not part of the API.

#![allow(missing_docs, missing_debug_implementations)]

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::{ControlFlow, Index, IndexMut};
use std::time::Duration;

use crate::backend::Backend;
use crate::{
    Buffer, Buffers, Cause, Config, Connection, Domain, Endpoint, Event, Incoming, Instant,
    ListenConfig, Opcode, Operation, Resources, Target, Transfer, Wake, WorkError,
};

pub type Checked<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Fails a check unless the condition holds.
macro_rules! ensure {
    ($condition:expr $(, $shown:expr)*) => {
        if !$condition {
            let shown: &[String] = &[$(format!(", with {} = {:?}", stringify!($shown), $shown)),*];
            return Err(format!("expected {}{}", stringify!($condition), shown.concat()).into());
        }
    };
}
pub(super) use ensure;

/// Waits for a node's first event that fits the pattern, and evaluates to what follows the arrow.
#[doc(hidden)]
#[macro_export]
macro_rules! await_event {
    ($rig:expr, $node:expr, $pattern:pat $(if $guard:expr)? => $value:expr) => {
        $rig.take($node, stringify!($pattern), |event| match event {
            $pattern $(if $guard)? => ::std::ops::ControlFlow::Break($value),
            other => ::std::ops::ControlFlow::Continue(other),
        })
    };
}

/// One end of a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct End {
    pub node: usize,
    pub connection: Connection,
}

/// An operation's final event.
#[derive(Debug)]
pub struct Done {
    pub context: u64,
    pub result: Result<Transfer, WorkError>,
    pub buffers: Buffers,
}

enum Clock {
    Real(mio::Poll, mio::Events),
    /// Lets the next thing happen, but not past the given time.
    Virtual(Box<dyn FnMut(Instant)>),
}

pub struct Rig<B: Backend> {
    endpoints: Vec<Endpoint<B>>,
    /// Each node's events that the script has not asked for yet.
    pub inboxes: Vec<VecDeque<Event>>,
    /// Whether each node is polled.
    pub polled: Vec<bool>,
    /// In real time, whether it has made itself ready since it last was.
    ready: Vec<bool>,
    /// How long it waits for an event.
    pub patience: Duration,
    clock: Clock,
}

/// Bytes that differ with their place and with `seed`.
pub fn pattern(length: usize, seed: u64) -> Vec<u8> {
    (0..length as u64).map(|at| ((at + seed * 31) % 251) as u8).collect()
}

impl<B: Backend> Rig<B> {
    pub fn real_time(backends: impl IntoIterator<Item = B>) -> Checked<Self> {
        let mut rig = Self::new(Clock::Real(mio::Poll::new()?, mio::Events::with_capacity(16)));
        for backend in backends {
            rig.add(Endpoint::new(backend)?)?;
        }
        Ok(rig)
    }

    pub fn virtual_time(advance: impl FnMut(Instant) + 'static) -> Self {
        Self::new(Clock::Virtual(Box::new(advance)))
    }

    fn new(clock: Clock) -> Self {
        Self {
            endpoints: Vec::new(),
            inboxes: Vec::new(),
            polled: Vec::new(),
            ready: Vec::new(),
            patience: Duration::from_secs(30),
            clock,
        }
    }

    pub fn add(&mut self, mut endpoint: Endpoint<B>) -> Checked<usize> {
        let node = self.endpoints.len();
        if let Clock::Real(poll, _) = &self.clock {
            poll.registry().register(&mut endpoint, mio::Token(node), mio::Interest::READABLE)?;
        }
        self.endpoints.push(endpoint);
        self.inboxes.push(VecDeque::new());
        self.polled.push(true);
        self.ready.push(false);
        Ok(node)
    }

    /// Collects the events that have come. If there are none, waits until something happens or
    /// `limit` comes.
    pub fn step(&mut self, limit: Instant) -> Checked {
        // The script may have left news with a backend, which time must not run past.
        if self.collect() {
            return Ok(());
        }
        match &mut self.clock {
            Clock::Real(poll, events) => {
                poll.poll(events, Some(limit.since(self.endpoints[0].now())))?;
                events.iter().for_each(|event| self.ready[event.token().0] = true);
            }
            Clock::Virtual(advance) => {
                let polled = self.endpoints.iter().zip(&self.polled).filter(|(_, polled)| **polled);
                let wakes = polled.map(|(endpoint, _)| match endpoint.wake() {
                    Wake::Now => Instant::ZERO,
                    Wake::At(at, _) => at,
                    Wake::Idle => limit,
                });
                advance(wakes.fold(limit, Instant::min));
            }
        }
        self.collect();
        Ok(())
    }

    /// Says whether there were events.
    fn collect(&mut self) -> bool {
        let (always, mut heard) = (matches!(self.clock, Clock::Virtual(_)), false);
        for (node, endpoint) in self.endpoints.iter_mut().enumerate() {
            if self.polled[node] && (std::mem::take(&mut self.ready[node]) || always) {
                self.inboxes[node]
                    .extend(std::iter::from_fn(|| endpoint.poll_event()).inspect(|_| heard = true));
            }
        }
        heard
    }

    pub fn run_for(&mut self, time: Duration) -> Checked {
        let limit = self[0].now() + time;
        while self[0].now() < limit {
            self.step(limit)?;
        }
        Ok(())
    }

    pub fn run_until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) -> Checked {
        let limit = self[0].now() + self.patience;
        while !done(self) {
            if self[0].now() >= limit {
                return Err(format!("waited in vain for {what}, and got {:?}", self.inboxes).into());
            }
            self.step(limit)?;
        }
        Ok(())
    }

    /// See [`await_event`].
    pub fn take<T>(
        &mut self,
        node: usize,
        what: &str,
        mut pick: impl FnMut(Event) -> ControlFlow<T, Event>,
    ) -> Checked<T> {
        let (mut found, mut seen) = (None, 0);
        self.run_until(what, |rig| {
            while found.is_none()
                && let Some(event) = rig.inboxes[node].remove(seen)
            {
                match pick(event) {
                    ControlFlow::Break(value) => found = Some(value),
                    ControlFlow::Continue(event) => rig.inboxes[node].insert(seen, event),
                }
                seen += 1;
            }
            found.is_some()
        })?;
        Ok(found.ok_or(what)?)
    }

    pub fn listen(
        &mut self,
        node: usize,
        at: SocketAddr,
        config: ListenConfig,
    ) -> Checked<SocketAddr> {
        let ours = self[node].listen(at, config)?;
        let outcome = self.take(node, "a listener's first event", |event| match event {
            Event::Listening { listener, address } if listener == ours => {
                ControlFlow::Break(Ok(address))
            }
            Event::ListenerClosed { listener, cause, .. } if listener == ours => {
                ControlFlow::Break(Err(cause))
            }
            other => ControlFlow::Continue(other),
        });
        Ok(outcome??)
    }

    pub fn connect(
        &mut self,
        node: usize,
        target: impl Into<Target>,
        config: Config,
    ) -> Checked<End> {
        Ok(End { node, connection: self[node].connect(target, config)? })
    }

    /// Connects, and goes on at `Setup` with no receives.
    pub fn dial(&mut self, node: usize, target: impl Into<Target>, config: Config) -> Checked<End> {
        let end = self.connect(node, target, config)?;
        self.set_up(end, 0)?;
        Ok(end)
    }

    pub fn incoming(&mut self, node: usize) -> Checked<Incoming> {
        await_event!(self, node, Event::Incoming(incoming) => incoming)
    }

    pub fn accept(&mut self, node: usize, config: Config) -> Checked<End> {
        let incoming = self.incoming(node)?;
        Ok(End { node, connection: self[node].accept(incoming, config)? })
    }

    pub fn setup(&mut self, end: End) -> Checked<Domain> {
        await_event!(self, end.node, Event::Setup { connection, domain } if connection == end.connection => domain)
    }

    /// Waits for `Setup`, posts receives of 4 KiB with contexts from zero up, and goes on.
    pub fn set_up(&mut self, end: End, receives: u64) -> Checked {
        self.setup(end)?;
        for context in 0..receives {
            self.receive(end, 4096, context)?;
        }
        Ok(self[end].proceed(end.connection)?)
    }

    pub fn ready(&mut self, end: End) -> Checked {
        await_event!(self, end.node, Event::Ready { connection } if connection == end.connection => ())
    }

    /// Makes a connection to a listener, and returns its ready ends: the connector's first.
    pub fn link(
        &mut self,
        (client, asks): (usize, Config),
        (server, answers): (usize, Config),
        target: Target,
        receives: u64,
    ) -> Checked<(End, End)> {
        let client = self.connect(client, target, asks)?;
        self.set_up(client, receives)?;
        let server = self.accept(server, answers)?;
        self.set_up(server, receives)?;
        self.ready(client)?;
        self.ready(server)?;
        Ok((client, server))
    }

    pub fn domain(&self, end: End) -> Checked<Domain> {
        Ok(self[end].domain(end.connection)?.clone())
    }

    /// A buffer that holds `bytes`.
    pub fn buffer(&self, end: End, bytes: &[u8]) -> Checked<Buffer> {
        let mut buffer = self.domain(end)?.allocate(bytes.len().max(1))?;
        buffer.extend_from_slice(bytes)?;
        Ok(buffer)
    }

    pub fn send(&mut self, end: End, bytes: &[u8], context: u64) -> Checked<Operation> {
        let buffer = self.buffer(end, bytes)?;
        Ok(self[end].send(end.connection, buffer, context)?)
    }

    /// Posts a receive now, so that the peer can be told to send.
    pub fn receive(&mut self, end: End, capacity: usize, context: u64) -> Checked<Operation> {
        let buffer = self.domain(end)?.allocate(capacity)?;
        let operation = self[end].receive(end.connection, buffer, context)?;
        self[end].flush();
        Ok(operation)
    }

    pub fn done(&mut self, end: End, kind: Opcode) -> Checked<Done> {
        await_event!(self, end.node, Event::Completed { connection, context, opcode, result, buffers }
            if connection == end.connection && opcode == kind => Done { context, result, buffers })
    }

    /// The contents of the next operation of this kind, which must succeed and have one buffer.
    pub fn contents(&mut self, end: End, kind: Opcode) -> Checked<Vec<u8>> {
        let done = self.done(end, kind)?;
        done.result?;
        Ok(done.buffers.into_buffer().ok_or("the buffer did not come back")?.to_vec())
    }

    /// Sends a message from one end, and checks that it reaches the other.
    pub fn exchange(&mut self, from: End, to: End) -> Checked {
        self.receive(to, 64, 0)?;
        self.send(from, b"still here", 0)?;
        let arrived = self.contents(to, Opcode::Receive)?;
        ensure!(arrived == b"still here", arrived);
        self.contents(from, Opcode::Send).map(drop)
    }

    pub fn ended(&mut self, end: End) -> Checked<Cause> {
        await_event!(self, end.node, Event::Ended { connection, cause, .. } if connection == end.connection => cause)
    }

    pub fn released(&mut self, end: End) -> Checked<Resources> {
        await_event!(self, end.node, Event::Released { connection, leaked, .. } if connection == end.connection => *leaked)
    }

    /// Closes everything, and checks that nothing was leaked.
    pub fn shut_down(&mut self) -> Checked {
        self.endpoints.iter_mut().for_each(Endpoint::close_all);
        self.run_until("all to close", |rig| rig.endpoints.iter().all(Endpoint::is_idle))?;
        for event in self.inboxes.iter_mut().flat_map(|inbox| inbox.drain(..)) {
            let leak = matches!(&event, Event::Released { leaked, .. } if !leaked.is_empty())
                || matches!(
                    event,
                    Event::ListenerClosed { leaked: true, .. }
                        | Event::SharedQueueClosed { leaked: true, .. }
                );
            ensure!(!leak, event);
        }
        Ok(())
    }
}

impl<B: Backend> Index<usize> for Rig<B> {
    type Output = Endpoint<B>;

    fn index(&self, node: usize) -> &Endpoint<B> {
        &self.endpoints[node]
    }
}

impl<B: Backend> IndexMut<usize> for Rig<B> {
    fn index_mut(&mut self, node: usize) -> &mut Endpoint<B> {
        &mut self.endpoints[node]
    }
}

impl<B: Backend> Index<End> for Rig<B> {
    type Output = Endpoint<B>;

    fn index(&self, end: End) -> &Endpoint<B> {
        &self[end.node]
    }
}

impl<B: Backend> IndexMut<End> for Rig<B> {
    fn index_mut(&mut self, end: End) -> &mut Endpoint<B> {
        &mut self[end.node]
    }
}
