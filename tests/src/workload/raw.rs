//! Sends and receives on raw connections.

use verbatim_rdma::{Buffer, Buffers, Completed, Config, Event};

use super::{End, Workload, connect, unexpected};

const SIZE: usize = 64;

/// Batches of 64-byte messages. A unit is one post with its completion, so a message is two.
#[derive(Debug)]
pub struct Raw {
    ends: [(End, Vec<Buffer>); 2],
    /// Whose turn it is among the connections.
    turn: usize,
}

impl Raw {
    /// Each round sends `batch` messages on the next of `connections` connections.
    pub fn new(connections: usize, batch: u32) -> Self {
        let config = Config::new().send_depth(batch).receive_depth(batch);
        let ends = <[End; 2]>::from(connect(connections, &config)).map(|end| {
            let pool = end.domain().pool(SIZE, batch as usize).unwrap();
            (end, (0..batch).map(|_| pool.copy_of(&[7; SIZE]).unwrap()).collect())
        });
        Self { ends, turn: 0 }
    }
}

impl Workload for Raw {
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
