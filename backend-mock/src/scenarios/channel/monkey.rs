//! A program that makes random calls on channels. The checkers are what judges them.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use verbatim_rdma::channel::{Claim, Filter, Piece, RemoteHandle};
use verbatim_rdma::{
    Access, Buffers, Config, Connection, Event, ListenConfig, Operation, RetryPolicy,
};

use super::{HANDLE, PORT, ROOM, contents, payload, registered, verify};
use crate::sim::{Node, Program, ProgramResult};

const LENGTHS: [usize; 8] = [0, 1, 24, 96, 97, 300, 961, 1500];

pub(super) struct Monkey {
    peer: SocketAddr,
    config: Config,
    /// Stale ones stay in each list.
    channels: Vec<Connection>,
    operations: Vec<Operation>,
    claims: Vec<Claim>,
    handles: Vec<(Connection, RemoteHandle)>,
    calls_left: u32,
    sent: u64,
}

/// One of the last few.
fn recent<T: Copy>(node: &mut Node, list: &[T]) -> Option<T> {
    list.iter().rev().nth(node.random(list.len().clamp(1, 3) as u64) as usize).copied()
}

/// `bytes` in up to twenty pages, which half the time a peer can read as they are.
fn pages(node: &mut Node, channel: Connection, bytes: &[u8]) -> Option<Buffers> {
    let (readable, domain) = (node.random(2) == 0, node.domain(channel).ok()?);
    let pool = if readable { domain.readable_pool(75, 20) } else { domain.pool(75, 20) }.ok()?;
    bytes.chunks(75).map(|page| pool.copy_of(page).ok()).collect()
}

impl Monkey {
    pub fn new(peer: SocketAddr, config: Config) -> Self {
        let (channels, operations, claims, handles) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        Self { peer, config, channels, operations, claims, handles, calls_left: 120, sent: 0 }
    }

    fn connect(&mut self, node: &mut Node) -> Option<()> {
        let retry = RetryPolicy::new()
            .delays(Duration::ZERO, Duration::ZERO)
            .reconnect(node.random(3) == 2);
        self.channels.push(node.connect(self.peer, self.config.clone().retry(retry)).ok()?);
        Some(())
    }

    /// A refusal is as good an outcome as any.
    fn call(&mut self, node: &mut Node) -> Option<()> {
        let channel = recent(node, &self.channels)?;
        let length = LENGTHS[node.random(8) as usize];
        // The low bits are what filters look at, and the rest tells the messages apart.
        self.sent += 4;
        let tag = self.sent + node.random(4);
        let bytes = contents(tag, length);
        let filter =
            [Filter::ANY, Filter::masked(tag, 1), Filter::masked(tag, 3)][node.random(3) as usize];
        let filter = if node.random(2) == 0 { filter } else { filter.on(channel) };
        let capacity = if node.random(8) == 7 { length } else { ROOM };
        let operation = match node.random(71) {
            0..14 => {
                let message = payload(node, channel, &bytes, length);
                node.send_message(channel, tag, message, tag).ok()
            }
            27 => {
                let rooms =
                    [1, 2].map(|context| (filter, payload(node, channel, &[], capacity), context));
                return node.receive_messages(rooms).ok();
            }
            14..27 => {
                let room = payload(node, channel, &[], capacity);
                node.receive_message(filter, room, tag).ok()
            }
            28..30 => {
                let (claim, room) = (self.claims.pop()?, payload(node, channel, &[], capacity));
                node.receive_claimed(claim, room, tag).ok()
            }
            30..33 => {
                let buffer = registered(node, channel, &bytes, length).ok()?;
                node.grant(channel, buffer, Access::RemoteReadWrite, 0).ok()
            }
            64..67 => {
                let pages = pages(node, channel, &bytes)?;
                node.send_message(channel, tag, pages, tag).ok()
            }
            67..69 => {
                let pages = pages(node, channel, &bytes)?;
                let access = [Access::RemoteRead, Access::RemoteReadWrite][node.random(2) as usize];
                node.grant(channel, pages, access, 0).ok()
            }
            69..71 => {
                let (channel, handle) = recent(node, &self.handles)?;
                // They may be of another channel's domain.
                let home = recent(node, &self.channels)?;
                let [sink, source] = [(); 2].map(|()| registered(node, home, &bytes, ROOM).ok());
                let pieces = vec![Piece::read(sink?, handle), Piece::write(source?, handle)];
                node.transfer_all(channel, pieces, tag).ok()
            }
            choice @ 33..37 => {
                let (channel, handle) = recent(node, &self.handles)?;
                let buffer = registered(node, channel, &bytes, ROOM).ok()?;
                if choice < 35 {
                    node.read_granted(channel, buffer, handle, tag).ok()
                } else {
                    node.write_granted(channel, buffer, handle, tag).ok()
                }
            }
            choice => return self.call_plainly(node, choice, channel, filter, tag, &bytes),
        };
        self.operations.extend(operation);
        Some(())
    }

    /// The calls that begin no operation.
    fn call_plainly(
        &mut self,
        node: &mut Node,
        choice: u64,
        channel: Connection,
        filter: Filter,
        tag: u64,
        bytes: &[u8],
    ) -> Option<()> {
        let (operation, soon) =
            (recent(node, &self.operations), node.now() + Duration::from_micros(node.random(50)));
        match choice {
            37..41 => node.send_copy(channel, tag, bytes).map(drop).ok(),
            41 => {
                self.sent += 4;
                let second = contents(tag + 4, 24);
                node.send_copies(channel, &[(tag, bytes), (tag + 4, &second)]).map(drop).ok()
            }
            42..47 => node.cancel(operation?).ok(),
            47..49 => node.set_deadline(operation?, soon).ok(),
            49..51 => node.claim(filter).ok().map(|claim| self.claims.extend(claim)),
            51 => recent(node, &self.claims).and_then(|claim| node.unclaim(claim).ok()),
            52 => recent(node, &self.handles)
                .and_then(|(on, handle)| node.release_granted(on, handle).ok()),
            53..56 => node.stream(channel).write(bytes).map(drop).ok(),
            56..59 => node.stream(channel).read(&mut [0; 70]).map(drop).ok(),
            59 => node.stream(channel).flush().ok(),
            60 => node.finish(channel).ok(),
            _ => match node.random(12) {
                0 => node.close(channel).ok(),
                1 => node.remove(channel).ok(),
                2 => node.stream(channel).shutdown().ok(),
                3..6 => node.start(channel, self.peer).ok(),
                6..9 => self.connect(node),
                9 => node.shut_down(channel).ok(),
                _ => node.peek(filter).map(drop).ok(),
            },
        }
    }

    fn pause(node: &mut Node) {
        // Now and then it waits so long that windows shrink.
        let micros = if node.random(30) == 29 { 600_000 } else { node.random(40) };
        let later = node.now() + Duration::from_micros(micros);
        node.set_timer(0, later);
    }
}

impl Program for Monkey {
    fn start(&mut self, node: &mut Node) -> ProgramResult {
        node.listen((Ipv4Addr::UNSPECIFIED, PORT).into(), ListenConfig::new())?;
        self.connect(node);
        Self::pause(node);
        Ok(())
    }

    fn event(&mut self, node: &mut Node, event: Event) -> ProgramResult {
        match event {
            Event::Incoming(request) => {
                self.channels.extend(node.accept(request, self.config.clone()))
            }
            Event::Granted { connection, handle, .. } => {
                drop(node.send_message(connection, HANDLE, handle.to_bytes().to_vec(), 0))
            }
            Event::Received { result: Ok(envelope), payload, .. } if envelope.tag() == HANDLE => {
                let handle =
                    RemoteHandle::from_bytes(&payload.into_vec()).ok_or("a damaged handle")?;
                self.handles.push((envelope.connection(), handle));
            }
            Event::Received { result: Ok(envelope), payload, .. } => {
                verify(envelope, &payload)?;
                node.reach("a message was received");
                if node.random(10) == 9 {
                    let _ = node.restore(envelope, &payload);
                }
            }
            Event::Transferred { result: Ok(()), .. } => node.reach("granted memory was used"),
            Event::Timer { .. } if self.calls_left > 0 => Self::pause(node),
            _ => {}
        }
        for _ in 0..node.random(3).min(self.calls_left.into()) {
            self.calls_left -= 1;
            self.call(node);
        }
        Ok(())
    }

    fn is_finished(&self) -> bool {
        self.calls_left == 0
    }
}
