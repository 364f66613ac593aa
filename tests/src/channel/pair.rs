//! The endpoints' rig with two nodes, and calls that panic when something else happens.

use std::net::SocketAddr;
use std::ops::{ControlFlow, Deref, DerefMut};
use std::time::Duration;

use verbatim_mock::{DeviceSpec, Mock, MockHost, Network};
use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::{ChannelConfig, Envelope, Fate, Filter, Payload, ReceiveError};
use verbatim_rdma::conformance::rig::Rig;
use verbatim_rdma::{Buffer, Cause, Config, Connection, Endpoint, Event, ListenConfig};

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

/// Two endpoints, indexed by [`A`] and [`B`]. The second listens.
#[expect(missing_debug_implementations)]
pub struct Pair<K: Backend> {
    rig: Rig<K>,
    /// Where the second listens.
    pub address: SocketAddr,
}

impl<K: Backend> Deref for Pair<K> {
    type Target = Rig<K>;

    fn deref(&self) -> &Rig<K> {
        &self.rig
    }
}

impl<K: Backend> DerefMut for Pair<K> {
    fn deref_mut(&mut self) -> &mut Rig<K> {
        &mut self.rig
    }
}

impl Pair<Mock> {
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

impl<K: Backend> Pair<K> {
    /// Makes the second backend listen at `address`. Without a `network`, time is real.
    pub fn new(backends: [K; 2], address: SocketAddr, network: Option<Network>) -> Self {
        let mut rig = match network {
            Some(network) => Rig::virtual_time(move |limit| {
                network.advance_to(network.next_due().map_or(limit, |due| due.min(limit)))
            }),
            None => Rig::real_time([]).unwrap(),
        };
        rig.patience = PATIENCE;
        for backend in backends {
            rig.add(Endpoint::new(backend).unwrap()).unwrap();
        }
        Self { address: rig.listen(B, address, ListenConfig::new()).unwrap(), rig }
    }

    /// An empty registered buffer for `channel`.
    pub fn buffer(&self, side: usize, channel: Connection, capacity: usize) -> Buffer {
        self[side].domain(channel).unwrap().allocate(capacity.max(1)).unwrap()
    }

    /// A registered copy of `bytes`.
    pub fn copy_of(&self, side: usize, channel: Connection, bytes: &[u8]) -> Buffer {
        let mut buffer = self.buffer(side, channel, bytes.len());
        buffer.extend_from_slice(bytes).unwrap();
        buffer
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
        let request = self.rig.incoming(B).unwrap();
        self[B].accept(request, config).unwrap()
    }

    /// Waits for `Ready`.
    pub fn ready(&mut self, side: usize, channel: Connection) -> Connection {
        self.take(
            side,
            |event| matches!(*event, Event::Ready { connection, .. } if connection == channel),
        );
        channel
    }

    /// Polls for so long.
    pub fn run_for(&mut self, time: Duration) {
        self.rig.run_for(time).unwrap();
    }

    /// Polls until `done`, which may call the endpoints.
    #[track_caller]
    pub fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let limit = self[A].now() + PATIENCE;
        while !done(self) {
            assert!(
                self[A].now() < limit,
                "it never happened, but this did: {:.2000}",
                format!("{:?}", self.inboxes)
            );
            self.step(limit).unwrap();
        }
    }

    /// Waits for an event that is `wanted`, and leaves the others queued.
    #[track_caller]
    pub fn take(&mut self, side: usize, wanted: impl Fn(&Event) -> bool) -> Event {
        let pick = |event| {
            if wanted(&event) { ControlFlow::Break(event) } else { ControlFlow::Continue(event) }
        };
        self.rig.take(side, "an event", pick).unwrap()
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
