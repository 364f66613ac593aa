//! Two endpoints on one thread, polled until the event that a test waits for.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut, Index, IndexMut};
use std::time::Duration;

use verbatim_mock::{DeviceSpec, Mock, MockHost, Network};
use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::{ChannelConfig, Envelope, Fate, Filter, Payload, ReceiveError};
use verbatim_rdma::{
    Buffer, Cause, Config, Connection, Endpoint, Event, Instant, ListenConfig, Wake,
};

/// The side that connects.
pub const A: usize = 0;
/// The side that accepts.
pub const B: usize = 1;

/// Longer than any wait in a test that passes, even in a loaded guest.
const PATIENCE: Duration = Duration::from_secs(120);

/// A connection's settings for `channel`.
pub fn config(channel: ChannelConfig) -> Config {
    Config::new().channel(channel)
}

/// Bytes that depend on `seed`, and whose period is no power of two.
pub fn pattern(seed: u64, length: usize) -> Vec<u8> {
    let period = (0..509).map(|at| ((seed + 1).wrapping_mul(at * 2 + 0x9e37_79b1) >> 7) as u8);
    let mut bytes: Vec<u8> = period.take(length).collect();
    while bytes.len() < length {
        bytes.extend_from_within(..bytes.len().min(length - bytes.len()));
    }
    bytes
}

/// An endpoint, and the events that it has given and the test has not taken.
#[derive(Debug)]
pub struct End<K: Backend> {
    endpoint: Endpoint<K>,
    /// Oldest first.
    pub events: VecDeque<Event>,
    /// Whether the rig polls it.
    pub polled: bool,
}

impl<K: Backend> Deref for End<K> {
    type Target = Endpoint<K>;

    fn deref(&self) -> &Endpoint<K> {
        &self.endpoint
    }
}

impl<K: Backend> DerefMut for End<K> {
    fn deref_mut(&mut self) -> &mut Endpoint<K> {
        &mut self.endpoint
    }
}

impl<K: Backend> End<K> {
    /// An empty registered buffer for `channel`.
    pub fn buffer(&self, channel: Connection, capacity: usize) -> Buffer {
        self.domain(channel).unwrap().allocate(capacity.max(1)).unwrap()
    }

    /// A registered copy of `bytes`.
    pub fn copy_of(&self, channel: Connection, bytes: &[u8]) -> Buffer {
        let mut buffer = self.buffer(channel, bytes.len());
        buffer.extend_from_slice(bytes).unwrap();
        buffer
    }
}

#[derive(Debug)]
enum Clock {
    Virtual(Network),
    Real(mio::Poll),
}

/// Two endpoints, indexed by [`A`] and [`B`]. The second listens.
#[derive(Debug)]
pub struct Rig<K: Backend> {
    ends: [End<K>; 2],
    clock: Clock,
    /// Where the second listens.
    pub address: SocketAddr,
}

impl<K: Backend> Index<usize> for Rig<K> {
    type Output = End<K>;

    fn index(&self, side: usize) -> &End<K> {
        &self.ends[side]
    }
}

impl<K: Backend> IndexMut<usize> for Rig<K> {
    fn index_mut(&mut self, side: usize) -> &mut End<K> {
        &mut self.ends[side]
    }
}

impl Rig<Mock> {
    /// Two hosts on a virtual clock, where a send that finds no receive stops the run.
    pub fn mock(seed: u64, device: impl Into<DeviceSpec>) -> Self {
        let (network, device) = (Network::new(seed), device.into().forbids_receiver_not_ready());
        let hosts = [A, B].map(|_| network.host(device));
        Self::new(hosts.each_ref().map(MockHost::backend), hosts[B].address(0), Some(network))
    }

    /// The network between them.
    pub fn network(&self) -> Network {
        self.host(A).network().clone()
    }

    /// The host of one side.
    pub fn host(&self, side: usize) -> MockHost {
        self[side].backend().mock_host().clone()
    }
}

impl<K: Backend> Rig<K> {
    /// Makes the second backend listen at `address`. Without a `network`, time is real.
    pub fn new(backends: [K; 2], address: SocketAddr, network: Option<Network>) -> Self {
        let mut ends = backends.map(|backend| End {
            endpoint: Endpoint::new(backend).unwrap(),
            events: VecDeque::new(),
            polled: true,
        });
        let clock = network.map(Clock::Virtual).unwrap_or_else(|| {
            let poll = mio::Poll::new().unwrap();
            for End { endpoint, .. } in &mut ends {
                poll.registry().register(endpoint, mio::Token(0), mio::Interest::READABLE).unwrap();
            }
            Clock::Real(poll)
        });
        let mut rig = Self { ends, clock, address };
        rig[B].listen(address, ListenConfig::new()).unwrap();
        let listening = rig.take(B, |event| matches!(event, Event::Listening { .. }));
        if let Event::Listening { address, .. } = listening {
            rig.address = address;
        }
        rig
    }

    /// Opens a channel with the same settings on both sides.
    pub fn open(&mut self, channel: ChannelConfig) -> [Connection; 2] {
        self.open_with([config(channel), config(channel)])
    }

    /// Opens a connection, and waits until both sides are ready.
    pub fn open_with(&mut self, [dialling, accepting]: [Config; 2]) -> [Connection; 2] {
        let address = self.address;
        let ends = [self[A].connect(address, dialling).unwrap(), self.accept(accepting)];
        [A, B].map(|side| self.ready(side, ends[side]))
    }

    /// Accepts the next request.
    pub fn accept(&mut self, config: Config) -> Connection {
        match self.take(B, |event| matches!(event, Event::Incoming(_))) {
            Event::Incoming(request) => self[B].accept(request, config).unwrap(),
            _ => unreachable!(),
        }
    }

    /// Waits for `Ready`.
    pub fn ready(&mut self, side: usize, channel: Connection) -> Connection {
        self.take(
            side,
            |event| matches!(*event, Event::Ready { connection, .. } if connection == channel),
        );
        channel
    }

    /// Polls once. If that gives no event, lets time pass, but not beyond `limit`.
    pub fn step(&mut self, limit: Instant) {
        let mut heard = false;
        for end in self.ends.iter_mut().filter(|end| end.polled) {
            while let Some(event) = end.endpoint.poll_event() {
                end.events.push_back(event);
                heard = true;
            }
        }
        let now = self.ends[A].now();
        match &mut self.clock {
            _ if heard => {}
            Clock::Real(poll) => {
                let _ = poll.poll(&mut mio::Events::with_capacity(4), Some(limit.since(now)));
            }
            Clock::Virtual(network) => {
                let wakes = self.ends.iter().filter(|end| end.polled).map(|end| match end.wake() {
                    Wake::Now => now,
                    Wake::At(at, _) => at,
                    Wake::Idle => limit,
                });
                let next = wakes.chain(network.next_due()).fold(limit, Instant::min);
                network.advance_to(next.max(now));
            }
        }
    }

    /// Polls for so long.
    pub fn run_for(&mut self, time: Duration) {
        let limit = self[A].now() + time;
        while self[A].now() < limit {
            self.step(limit);
        }
    }

    /// Polls until `done`, which may call the endpoints.
    #[track_caller]
    pub fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let limit = self[A].now() + PATIENCE;
        while !done(self) {
            let events = [A, B].map(|side| &self[side].events);
            assert!(
                self[A].now() < limit,
                "it never happened, but this did: {:.2000}",
                format!("{events:?}")
            );
            self.step(limit);
        }
    }

    /// Waits for an event that is `wanted`, and leaves the others queued.
    #[track_caller]
    pub fn take(&mut self, side: usize, wanted: impl Fn(&Event) -> bool) -> Event {
        let mut found = None;
        self.until(|rig| {
            let events = &mut rig[side].events;
            found = events.iter().position(&wanted).and_then(|at| events.remove(at));
            found.is_some()
        });
        found.unwrap()
    }

    /// The next `Received`: its context, result and payload.
    #[track_caller]
    pub fn received(&mut self, side: usize) -> (u64, Result<Envelope, ReceiveError>, Payload) {
        match self.take(side, |event| matches!(event, Event::Received { .. })) {
            Event::Received { context, result, payload, .. } => (context, result, payload),
            _ => unreachable!(),
        }
    }

    /// Receives one message of up to 128 KiB.
    #[track_caller]
    pub fn receive(&mut self, side: usize, filter: Filter) -> Result<Vec<u8>, ReceiveError> {
        self[side].receive_message(filter, Vec::with_capacity(128 << 10), 0).unwrap();
        let (_, result, payload) = self.received(side);
        result.map(|_| payload.into_vec())
    }

    /// The next `Sent`: its context, fate and payload.
    #[track_caller]
    pub fn sent(&mut self, side: usize) -> (u64, Fate, Payload) {
        match self.take(side, |event| matches!(event, Event::Sent { .. })) {
            Event::Sent { context, fate, payload, .. } => (context, fate, payload),
            _ => unreachable!(),
        }
    }

    /// Waits until the attempt is released, and gives the cause of its end.
    #[track_caller]
    pub fn ended(&mut self, side: usize, channel: Connection) -> Cause {
        let about = |event: &Event| event.connection() == Some(channel);
        let ended = self.take(side, |event| about(event) && matches!(event, Event::Ended { .. }));
        self.take(side, |event| about(event) && matches!(event, Event::Released { .. }));
        if let Event::Ended { cause, .. } = ended { cause } else { unreachable!() }
    }
}
