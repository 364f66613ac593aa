//! Steady traffic between two endpoints on the loopback backend, through the public API alone.
//!
//! The same workloads have their allocations counted by a test and their instructions by a
//! benchmark. Each checks what arrives, and panics at anything that it did not expect.

mod channel;
mod raw;

use verbatim_rdma::{Config, Connection, Domain, Endpoint, Event, ListenConfig};

pub use channel::{Streamed, Tagged};
pub use raw::{Batched, Raw};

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
struct End {
    endpoint: Endpoint<Loopback>,
    connections: Vec<Connection>,
}

impl End {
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
            Event::Listening { .. } => {}
            other => unexpected(other),
        }
        true
    }
}

/// A sender and a receiver, whose connections are in the same order.
fn connect(count: usize, config: &Config) -> (End, End) {
    let (host, address) = (LoopbackHost::with_stepped_clock(), LoopbackHost::address(7471));
    let end = || End { endpoint: Endpoint::new(host.backend()).unwrap(), connections: Vec::new() };
    let (mut sender, mut receiver) = (end(), end());
    for End { endpoint, .. } in [&mut sender, &mut receiver] {
        endpoint.shared_domain(endpoint.devices().unwrap()[0].id).unwrap();
    }
    receiver.endpoint.listen(address, ListenConfig::new()).unwrap();
    receiver.set_up(config);
    for made in 1..=count {
        let connection = sender.endpoint.connect(address, config.clone()).unwrap();
        for _ in 0..100 {
            if !(sender.set_up(config) | receiver.set_up(config))
                && receiver.connections.len() == made
            {
                break;
            }
        }
        assert_eq!(sender.connections.last(), Some(&connection), "it did not become ready");
    }
    (sender, receiver)
}

#[cold]
fn unexpected(what: impl std::fmt::Debug) -> ! {
    panic!("unexpected: {what:?}")
}
