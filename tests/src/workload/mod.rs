//! Steady traffic between two endpoints on the loopback backend, through the public API alone.
//!
//! The same workloads have their allocations counted by a test and their instructions by a
//! benchmark. Each checks what arrives, and panics at anything that it did not expect.

mod apart;
mod channel;
mod raw;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use verbatim_rdma::backend::Backend;
use verbatim_rdma::{
    CancelToken, Config, Connection, Domain, Endpoint, Event, ListenConfig, Operation,
};

pub use channel::{Streamed, Tagged, TaggedBatches};
pub use raw::{Batched, Gathered, OneSided, Raw};

use crate::loopback::{Loopback, LoopbackHost};

/// Traffic that can go on for ever, in equal rounds.
pub trait Workload {
    /// Runs one round to its end, and says how many units of work it had.
    fn round(&mut self) -> u64;

    /// Runs rounds until they have had at least `units`, and says how many they had.
    fn run(&mut self, units: u64) -> u64 {
        let mut done = 0;
        while done < units {
            done += self.round();
        }
        done
    }
}

/// One end of every connection.
#[derive(Debug)]
struct End<B: Backend = Loopback> {
    endpoint: Endpoint<B>,
    connections: Vec<Connection>,
}

impl<B: Backend> End<B> {
    /// Gives an operation a token and a deadline, neither of which will strike.
    fn guard(&mut self, operation: Operation) -> CancelToken {
        let (token, late) = (CancelToken::new(), self.endpoint.now() + Duration::from_secs(3600));
        self.endpoint
            .tie(operation, &token)
            .and(self.endpoint.set_deadline(operation, late))
            .unwrap();
        token
    }

    fn domain(&self) -> Domain {
        self.endpoint.domain(self.connections[0]).expect("it is ready").clone()
    }

    /// Says whether there was an event.
    fn set_up(&mut self, config: &Config) -> bool {
        let Some(event) = self.endpoint.poll_event() else { return false };
        match event {
            Event::Incoming(request) => _ = self.endpoint.accept(request, config.clone()).unwrap(),
            Event::Setup { connection, .. } => self.endpoint.proceed(connection).unwrap(),
            Event::Ready { connection, .. } => self.connections.push(connection),

            other => unexpected(other),
        }
        true
    }
}

/// A sender and a receiver, whose connections are in the same order.
fn connect(count: usize, config: &Config) -> (End, End) {
    let host = LoopbackHost::with_stepped_clock();
    connect_on(|| host.backend(), LoopbackHost::address(7471), count, config)
}

fn connect_on<B: Backend>(
    open: impl Fn() -> B,
    address: SocketAddr,
    count: usize,
    config: &Config,
) -> (End<B>, End<B>) {
    let end = || End { endpoint: Endpoint::new(open()).unwrap(), connections: Vec::new() };
    let (mut sender, mut receiver) = (end(), end());
    for End { endpoint, .. } in [&mut sender, &mut receiver] {
        endpoint.shared_domain(endpoint.devices().unwrap()[0].id).unwrap();
    }
    let patience = Duration::from_secs(60);
    receiver.endpoint.listen(address, ListenConfig::new()).unwrap();
    assert!(matches!(receiver.endpoint.wait(Some(patience)), Some(Event::Listening { .. })));
    for made in 1..=count {
        let began = Instant::now();
        sender.endpoint.connect(address, config.clone()).unwrap();
        while sender.set_up(config) | receiver.set_up(config)
            || sender.connections.len().min(receiver.connections.len()) < made
        {
            assert!(began.elapsed() < patience, "it did not become ready");
        }
    }
    (sender, receiver)
}

#[cold]
fn unexpected(what: impl std::fmt::Debug) -> ! {
    panic!("unexpected: {what:?}")
}
