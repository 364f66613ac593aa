//! Sends and receives on raw connections.

use std::net::SocketAddr;

use verbatim_rdma::backend::Backend;
use verbatim_rdma::{Access, Buffer, Buffers, CancelToken, Completed, Config, Event, RemoteMemory};
use verbatim_verbs::Verbs;

use super::apart::Apart;
use super::{End, Workload, connect, connect_on, unexpected};
use crate::loopback::Loopback;

const SIZE: usize = 64;

fn depths(batch: u32) -> Config {
    Config::new().send_depth(batch).receive_depth(batch)
}

/// Batches of 64-byte messages. A unit is one post with its completion, so a message is two.
#[derive(Debug)]
pub struct Raw<B: Backend = Loopback> {
    ends: [(End<B>, Vec<Buffer>); 2],
    token: Option<CancelToken>,
    /// Whose turn it is among the connections.
    turn: usize,
}

impl Raw {
    /// Each round sends `batch` messages on the next of `connections` connections.
    pub fn new(connections: usize, batch: u32) -> Self {
        Self::between(connect(connections, &depths(batch)), batch)
    }

    /// The same, while a receive on the sender's first connection has a token and a deadline.
    pub fn beside_a_guarded_operation(mut self) -> Self {
        let sender = &mut self.ends[0].0;
        let buffer = sender.domain().allocate(SIZE).unwrap();
        let waiting = sender.endpoint.receive(sender.connections[0], buffer, 0).unwrap();
        self.token = Some(sender.guard(waiting));
        self
    }
}

impl Raw<Apart> {
    /// On one connection of the device that has `address`.
    pub fn on_device(address: SocketAddr, batch: u32) -> Self {
        let open = || Apart(Verbs::open().unwrap());
        Self::between(connect_on(open, address, 1, &depths(batch)), batch)
    }
}

impl<B: Backend> Raw<B> {
    fn between(ends: (End<B>, End<B>), batch: u32) -> Self {
        let ends = <[End<B>; 2]>::from(ends).map(|end| {
            let pool = end.domain().pool(SIZE, batch as usize).unwrap();
            (end, (0..batch).map(|_| pool.copy_of(&[7; SIZE]).unwrap()).collect())
        });
        Self { ends, token: None, turn: 0 }
    }
}

impl<B: Backend> Workload for Raw<B> {
    fn round(&mut self) -> u64 {
        let [(sender, full), (receiver, empty)] = &mut self.ends;
        self.turn = (self.turn + 1) % sender.connections.len();
        let (from, to) = (sender.connections[self.turn], receiver.connections[self.turn]);
        let batch = full.len();
        while let Some(buffer) = empty.pop() {
            if let Err(error) = receiver.endpoint.receive(to, buffer, 0) {
                unexpected(error);
            }
        }
        receiver.endpoint.flush();
        while let Some(buffer) = full.pop() {
            if let Err(error) = sender.endpoint.send(from, buffer, 0) {
                unexpected(error);
            }
        }
        for (end, buffers) in &mut self.ends {
            for _ in 0..batch {
                match end.endpoint.poll_busy() {
                    Some(Event::Completed {
                        result: Ok(_), buffers: Buffers::One(buffer), ..
                    }) => buffers.push(buffer),
                    other => unexpected(other),
                }
            }
        }
        assert!(self.ends[1].1[0].len() == SIZE);
        2 * batch as u64
    }
}

/// The same through the calls that post and poll many at once.
#[derive(Debug)]
pub struct Batched {
    ends: [(End, Vec<Completed>); 2],
    batch: usize,
}

impl Batched {
    /// Each round sends `batch` messages on one connection.
    pub fn new(batch: u32) -> Self {
        let [(mut sender, full), (mut receiver, empty)] = Raw::new(1, batch).ends;
        let numbered = |buffers: Vec<Buffer>| buffers.into_iter().zip(0..);
        receiver.endpoint.receive_all(receiver.connections[0], numbered(empty)).unwrap();
        receiver.endpoint.flush();
        sender.endpoint.send_all(sender.connections[0], numbered(full)).unwrap();
        let mut made =
            Self { ends: [sender, receiver].map(|end| (end, Vec::new())), batch: batch as usize };
        made.collect();
        made
    }

    fn collect(&mut self) {
        for (end, done) in &mut self.ends {
            if let Some(event) = end.endpoint.poll_completed(done) {
                unexpected(event);
            }
            assert!(done.len() == self.batch && done[0].transfer.length as usize == SIZE);
        }
    }
}

impl Workload for Batched {
    fn round(&mut self) -> u64 {
        let [(sender, sent), (receiver, received)] = &mut self.ends;
        let again = |it: Completed| (it.buffers, it.context);
        let (from, to) = (sender.connections[0], receiver.connections[0]);
        receiver.endpoint.receive_all(to, received.drain(..).map(again)).unwrap();
        receiver.endpoint.flush();
        sender.endpoint.send_all(from, sent.drain(..).map(again)).unwrap();
        self.collect();
        2 * self.batch as u64
    }
}

/// Lone messages that are sent from two segments. A unit is as for [`Raw`].
#[derive(Debug)]
pub struct Gathered {
    ends: [(End, Buffers); 2],
}

impl Default for Gathered {
    fn default() -> Self {
        let [(sender, mut full), (receiver, mut empty)] = Raw::new(1, 1).ends;
        let tail = full[0].split_off(SIZE / 2).unwrap();
        full.push(tail);
        Self { ends: [(sender, full.into()), (receiver, empty.remove(0).into())] }
    }
}

impl Workload for Gathered {
    fn round(&mut self) -> u64 {
        let [(sender, full), (receiver, empty)] = &mut self.ends;
        if let Err(error) =
            receiver.endpoint.receive(receiver.connections[0], std::mem::take(empty), 0)
        {
            unexpected(error);
        }
        receiver.endpoint.flush();
        if let Err(error) = sender.endpoint.send(sender.connections[0], std::mem::take(full), 0) {
            unexpected(error);
        }
        for (end, kept) in &mut self.ends {
            match end.endpoint.poll_busy() {
                Some(Event::Completed { result: Ok(moved), buffers, .. })
                    if moved.length as usize == SIZE =>
                {
                    *kept = buffers
                }
                other => unexpected(other),
            }
        }
        2
    }
}

/// Lone reads, or lone writes, of 64 bytes. A unit is one post with its completion.
#[derive(Debug)]
pub struct OneSided<const READS: bool> {
    user: End,
    buffers: Vec<Buffer>,
    remote: RemoteMemory,
    _owner: End,
}

impl<const READS: bool> Default for OneSided<READS> {
    fn default() -> Self {
        let [(user, buffers), (mut owner, mut open)] = Raw::new(1, 1).ends;
        owner
            .endpoint
            .expose(owner.connections[0], open.remove(0), Access::RemoteReadWrite, 0)
            .unwrap();
        match owner.endpoint.poll_event() {
            Some(Event::Exposed { remote, .. }) => Self { user, buffers, remote, _owner: owner },
            other => unexpected(other),
        }
    }
}

impl<const READS: bool> Workload for OneSided<READS> {
    fn round(&mut self) -> u64 {
        let Self { user: End { endpoint, connections }, buffers, remote, .. } = self;
        while let Some(buffer) = buffers.pop() {
            let posted = if READS {
                endpoint.read(connections[0], buffer, *remote, 0)
            } else {
                endpoint.write(connections[0], buffer, *remote, 0)
            };
            if let Err(error) = posted {
                unexpected(error);
            }
        }
        match endpoint.poll_busy() {
            Some(Event::Completed { result: Ok(_), buffers: Buffers::One(buffer), .. }) => {
                buffers.push(buffer)
            }
            other => unexpected(other),
        }
        assert!(buffers[0].len() == SIZE);
        1
    }
}
