//! Makes random calls, on live and stale handles alike. Any may be refused; none may break a promise.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use verbatim_rdma::{
    Access, Atomic, Buffer, Buffers, Config, Connection, Event, Exposure, Incoming, KeyConfig,
    ListenConfig, Listener, Operation, Pool, Protection, RemoteMemory, RetryPolicy, Setup, Target,
    Work,
};

use super::PORT;
use crate::sim::{Node, Program, ProgramResult};

const CALLS: u32 = 60;
const LENGTHS: [usize; 5] = [0, 1, 60, 600, 4200];
const PAUSES: [u64; 8] = [0, 1, 5, 10, 20, 50, 200, 400_000];

pub(super) struct Monkey {
    peer: SocketAddr,
    calls: u32,
    listeners: Vec<Listener>,
    requests: Vec<Incoming>,
    connections: Vec<Connection>,
    pools: Vec<(Connection, Pool)>,
    operations: Vec<Operation>,
    exposures: Vec<Exposure>,
    /// Both hosts number their regions alike, so its own ranges often open the peer's memory too.
    remotes: Vec<RemoteMemory>,
}

/// One of the latest few, which are the likeliest to be live.
fn pick<T: Clone>(node: &mut Node, all: &[T]) -> Option<T> {
    all.iter().rev().nth(node.random(all.len().min(3) as u64) as usize).cloned()
}

fn any<T: Copy>(node: &mut Node, all: &[T]) -> T {
    all[node.random(all.len() as u64) as usize]
}

fn config(node: &mut Node) -> Config {
    let config = Config::new()
        .timeout(Duration::from_micros(any(node, &[10_000_000, 10_000_000, 1_000_000, 40])))
        .send_depth(any(node, &[1, 3, 8]))
        .receive_depth(any(node, &[1, 3, 8]))
        .read_depths(any(node, &[16, 1, 0]), any(node, &[16, 1, 0]))
        .inline(any(node, &[0, 64, 512]))
        .rnr_retries(any(node, &[7, 7, 1]))
        .protection(any(node, &[Protection::Shared, Protection::Private]));
    match node.random(4) {
        0 => config.retry(RetryPolicy::new().attempts(3).reconnect(true)),
        _ => config,
    }
}

impl Monkey {
    pub fn new(peer: SocketAddr) -> Self {
        Self {
            peer,
            calls: 0,
            listeners: Vec::new(),
            requests: Vec::new(),
            connections: Vec::new(),
            pools: Vec::new(),
            operations: Vec::new(),
            exposures: Vec::new(),
            remotes: Vec::new(),
        }
    }

    fn target(&self, node: &mut Node) -> Target {
        match node.random(8) {
            0 => Target::Offer,
            1 | 2 => Target::Carrier(self.peer),
            _ => Target::Cm(self.peer),
        }
    }

    fn listen(&mut self, node: &mut Node, setup: Setup) {
        let config = ListenConfig::new().setup(setup).max_pending(2);
        self.listeners.extend(node.listen((Ipv4Addr::UNSPECIFIED, PORT).into(), config));
    }

    fn connect(&mut self, node: &mut Node) {
        let (target, config, token) = (self.target(node), config(node), node.token());
        self.connections.extend(node.connect_cancellable(target, config, &token));
    }

    fn accept(&mut self, node: &mut Node, incoming: Incoming) {
        let config = config(node);
        self.connections.extend(node.accept(incoming, config));
    }

    fn buffer(node: &mut Node, pool: &Pool) -> Option<Buffer> {
        let mut buffer = pool.allocate().ok()?;
        buffer.resize(any(node, &LENGTHS), 0xa5).ok()?;
        Some(buffer)
    }

    fn post(&mut self, node: &mut Node) -> Option<()> {
        let (connection, pool) = pick(node, &self.pools)?;
        let first = Self::buffer(node, &pool)?;
        let buffers: Buffers = match node.random(6) {
            0 => vec![first, Self::buffer(node, &pool)?].into(),
            1 => first.freeze().into(),
            _ => first.into(),
        };
        let remote = pick(node, &self.remotes).unwrap_or_default();
        let work = match node.random(13) {
            0..3 => Work::receive(buffers),
            3..6 => Work::send(buffers),
            6 => Work::send(buffers).immediate(7),
            7 => Work::write(buffers, remote).fence(),
            8 => Work::read(buffers, remote),
            10 => Work::atomic(remote, Atomic::FetchAdd(1)),
            11 => Work::send_invalidate(buffers, remote),
            _ => {
                let access = [Access::RemoteReadWrite, Access::RemoteAll][self.calls as usize % 2];
                let key = KeyConfig::new(access).invalidatable(node.random(2) == 1);
                let exposure = node.expose(connection, buffers, key, self.calls.into());
                self.exposures.extend(exposure);
                return None;
            }
        };
        self.operations.extend(node.post(connection, work, self.calls.into()));
        None
    }

    fn post_several(&mut self, node: &mut Node) -> Option<()> {
        let (connection, pool) = pick(node, &self.pools)?;
        let buffers: Vec<_> = (0..3).map_while(|_| Self::buffer(node, &pool)).zip(100..).collect();
        if node.random(2) == 0 {
            node.send_all(connection, buffers).ok()
        } else {
            node.receive_all(connection, buffers).ok()
        }
    }

    /// Takes events as a loop does that spins.
    fn poll(&mut self, node: &mut Node) -> ProgramResult {
        let mut done = Vec::new();
        let other =
            if node.random(2) == 0 { node.poll_busy() } else { node.poll_completed(&mut done) };
        done.into_iter().map(Event::from).chain(other).try_for_each(|event| self.event(node, event))
    }

    fn call(&mut self, node: &mut Node) -> Option<()> {
        let (connection, operation) = (pick(node, &self.connections), pick(node, &self.operations));
        let (token, soon) = (node.token(), node.now() + Duration::from_micros(30));
        match node.random(40) {
            0 | 1 => self.connect(node),
            2 => self.connections.extend(node.open(Config::new().send_depth(2).receive_depth(2))),
            3 | 4 => {
                let target = self.target(node);
                node.start(connection?, target).ok()?;
            }
            5 | 6 => node.proceed(connection?).ok()?,
            7 => node.close(connection?).ok()?,
            8 => node.remove(connection?).ok()?,
            9 => node.confirm(connection?).ok()?,
            10 | 11 => node.cancel(operation?).ok()?,
            12 => node.set_deadline(operation?, soon).ok()?,
            13 => node.tie(operation?, &token).ok()?,
            14 => pick(node, &self.exposures).and_then(|it| node.revoke(it).ok())?,
            15 => self.requests.pop().map(|incoming| self.accept(node, incoming))?,
            16 => self.requests.pop()?.reject(*b"no").ok()?,
            17 => pick(node, &self.listeners).and_then(|it| node.close_listener(it).ok())?,
            18 => self.listen(node, Setup::Cm),
            19 => node.flush(),
            38 | 39 => self.post_several(node)?,
            _ => self.post(node)?,
        }
        None
    }
}

impl Program for Monkey {
    fn start(&mut self, node: &mut Node) -> ProgramResult {
        self.listen(node, Setup::Cm);
        self.listen(node, Setup::Carrier);
        self.connect(node);
        let now = node.now();
        node.set_timer(0, now);
        Ok(())
    }

    fn event(&mut self, node: &mut Node, event: Event) -> ProgramResult {
        match event {
            Event::Timer { .. } if self.calls < CALLS => {
                for _ in 0..=node.random(4) {
                    self.calls += 1;
                    self.call(node);
                }
                let pause = Duration::from_micros(any(node, &PAUSES));
                let at = node.now() + pause;
                node.set_timer(0, at);
            }
            Event::Incoming(incoming) if node.random(8) == 7 => self.requests.push(incoming),
            Event::Incoming(incoming) => self.accept(node, incoming),
            Event::Setup { connection, domain, .. } => {
                if let Ok(pool) = domain.pool(4200, 6) {
                    self.operations.extend(node.receive(connection, pool.allocate()?, 0));
                    self.pools.push((connection, pool));
                }
                if node.random(8) < 7 {
                    node.proceed(connection).ok();
                }
            }
            Event::Exposed { remote, .. } => self.remotes.push(remote),
            _ if self.calls < CALLS && node.random(4) == 3 => {
                self.calls += 1;
                self.call(node);
            }
            Event::Completed { .. } => self.poll(node)?,
            _ => {}
        }
        Ok(())
    }

    fn is_finished(&self) -> bool {
        self.calls >= CALLS
    }
}
