//! Clients read blocks as a storage protocol does: each lends a buffer under an invalidatable key, and
//! a server with a shared receive queue fills it and answers with a send with invalidate.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use verbatim_rdma::{
    Access, Config, Connection, Error, Event, Exposure, Incoming, KeyConfig, ListenConfig, Opcode,
    Pool, Refusal, RemoteMemory, Setup, SharedQueue, SharedQueueConfig, Target, Work,
};

use super::{PORT, holding, or_close, worked};
use crate::Profile;
use crate::sim::{Node, Program, ProgramResult, Scene, Simulation, Trouble};

const ROUNDS: u64 = 2;
const DEPTH: usize = 8;
const TRY_LIMIT: Duration = Duration::from_secs(25);
const PAUSE: Duration = Duration::from_secs(5);

/// Two clients, until each has read its blocks on one connection.
pub fn storage_on(profile: Profile, setup: Setup) -> Simulation {
    Simulation::new(move |scene| set(scene, profile, setup, 2)).troubles(Trouble::ALL)
}

/// The same, with the profile, the set-up and the number of clients drawn from the seed.
pub fn storage() -> Simulation {
    let build = |scene: &mut Scene| {
        let profile = Profile::ALL[scene.random(3) as usize];
        let carrier = profile != Profile::Iwarp && scene.random(2) == 0;
        let clients = 1 + scene.random(3);
        set(scene, profile, if carrier { Setup::Carrier } else { Setup::Cm }, clients);
    };
    Simulation::new(build).troubles(Trouble::ALL)
}

fn set(scene: &mut Scene, profile: Profile, setup: Setup, clients: u64) {
    let (near, far) = (scene.host(profile), scene.host(profile));
    let address: SocketAddr = near.address(PORT);
    scene.spawn(&near, move || Server { setup, queue: None });
    for name in 1..=clients {
        scene.spawn(&far, move || Client {
            server: setup.target(address),
            name,
            round: None,
            read: 0,
        });
    }
}

struct Server {
    setup: Setup,
    queue: Option<(SharedQueue, Pool)>,
}

impl Server {
    fn accept(&mut self, node: &mut Node, request: Incoming) -> Result<(), Error> {
        let (queue, _) = match &mut self.queue {
            Some(known) => known,
            none => {
                let domain = node.new_domain(request.attachment().device)?;
                let (pool, config) = (domain.pool(24, 4 * DEPTH)?, SharedQueueConfig::new());
                none.insert((
                    node.shared_queue(&domain, config.depth(DEPTH as u32).low_water(6))?,
                    pool,
                ))
            }
        };
        let config = Config::new().send_depth(4).shared_queue(*queue);
        self.refill(node);
        Ok(node.accept(request, config).map(drop)?)
    }

    fn refill(&self, node: &mut Node) -> Option<()> {
        let (queue, pool) = self.queue.as_ref()?;
        loop {
            node.receive_shared(*queue, pool.allocate().ok()?, 0).ok()?;
        }
    }

    fn answer(
        node: &mut Node,
        connection: Connection,
        [block, address, key]: [u64; 3],
    ) -> Result<(), Error> {
        let (sink, bytes) = (RemoteMemory::new(address, 8, key as u32), block.to_le_bytes());
        let [data, reply] =
            [holding(node, connection, &bytes)?, holding(node, connection, &bytes)?];
        node.write(connection, data, sink, 0)?;
        Ok(node.post(connection, Work::send_invalidate(reply, sink), 0).map(drop)?)
    }
}

impl Program for Server {
    fn start(&mut self, node: &mut Node) -> ProgramResult {
        let config = ListenConfig::new().setup(self.setup);
        Ok(node.listen((Ipv4Addr::UNSPECIFIED, PORT).into(), config).map(drop)?)
    }

    fn event(&mut self, node: &mut Node, event: Event) -> ProgramResult {
        match event {
            Event::Incoming(request) => drop(worked(self.accept(node, request))?),
            Event::Setup { connection, .. } => node.proceed(connection)?,
            Event::Completed {
                connection,
                opcode: Opcode::Receive,
                result: Ok(_),
                buffers,
                ..
            } => {
                let request = buffers.into_buffer().ok_or("the buffer did not come back")?;
                let &[a, b, c] = request.as_chunks().0 else { return Err("a bad request".into()) };
                match Self::answer(node, connection, [a, b, c].map(u64::from_le_bytes)) {
                    Err(Error::Refused(Refusal::StaleHandle)) => {}
                    result => or_close(node, connection, result)?,
                }
            }
            Event::LowWater { .. } | Event::Unfilled { .. } => {
                node.reach("a shared queue was refilled");
                self.refill(node);
            }
            Event::SharedQueueClosed { .. } => self.queue = None,
            Event::Released { connection, .. } => node.remove(connection)?,
            // Only the end of the process frees the port.
            Event::ListenerClosed { leaked: true, .. } => node.restart(),
            Event::ListenerClosed { .. } => {
                let later = node.now() + PAUSE;
                node.set_timer(0, later);
            }
            Event::Timer { .. } => self.start(node)?,
            _ => {}
        }
        Ok(())
    }
}

struct Client {
    server: Target,
    name: u64,
    round: Option<Round>,
    read: u64,
}

struct Round {
    connection: Connection,
    exposure: Option<Exposure>,
    invalidated: bool,
    answered: bool,
}

impl Client {
    const fn block(&self) -> u64 {
        self.name << 8 | self.read
    }

    fn ask(&mut self, node: &mut Node, connection: Connection) -> Result<(), Error> {
        let [reply, sink] =
            [holding(node, connection, &[0; 8])?, holding(node, connection, &[0; 8])?];
        node.receive(connection, reply, 0)?;
        let key = KeyConfig::new(Access::RemoteWrite).invalidatable(true);
        let exposure = Some(node.expose(connection, sink, key, 0)?);
        self.round = Some(Round { connection, exposure, invalidated: false, answered: false });
        Ok(())
    }
}

impl Program for Client {
    fn start(&mut self, node: &mut Node) -> ProgramResult {
        if let Some(last) = self.round.take() {
            node.remove(last.connection)?;
        }
        let (token, limit) = (node.token(), node.now() + TRY_LIMIT);
        node.set_timer(0, limit);
        let config = Config::new().send_depth(2).receive_depth(2);
        let connection = node.connect_cancellable(self.server.clone(), config, &token)?;
        self.round =
            Some(Round { connection, exposure: None, invalidated: false, answered: false });
        self.read = 0;
        Ok(())
    }

    fn event(&mut self, node: &mut Node, event: Event) -> ProgramResult {
        let (block, finished) = (self.block().to_le_bytes(), self.is_finished());
        let Some(round) = &mut self.round else { return Ok(()) };
        let connection = round.connection;
        let result = match event {
            _ if finished || event.connection().is_some_and(|it| it != connection) => Ok(()),
            Event::Timer { .. } => return self.start(node),
            Event::Setup { .. } => {
                self.ask(node, connection).and_then(|()| node.proceed(connection))
            }
            Event::Exposed { remote, .. } => {
                let request =
                    [block, remote.address().to_le_bytes(), u64::from(remote.key()).to_le_bytes()];
                let request = holding(node, connection, &request.concat());
                request.and_then(|it| Ok(node.send(connection, it, 0).map(drop)?))
            }
            Event::Invalidated { .. } if round.invalidated || round.answered => {
                return Err("an invalidation was reported twice, or behind its message".into());
            }
            Event::Invalidated { .. } => {
                round.invalidated = true;
                Ok(())
            }
            Event::Completed { opcode: Opcode::Receive, result: Ok(_), buffers, .. } => {
                if buffers.into_buffer().as_deref() != Some(&block) {
                    return Err("the reply is another request's".into());
                }
                round.answered = true;
                round.exposure.map_or(Ok(()), |it| node.revoke(it))
            }
            Event::Revoked { result: Ok(()), buffers, .. } if round.answered => {
                if buffers.into_buffer().as_deref() != Some(&block) {
                    return Err("the block did not come ahead of its reply".into());
                }
                self.read += 1;
                if self.is_finished() { node.close(connection) } else { self.ask(node, connection) }
            }
            _ => Ok(()),
        };
        or_close(node, connection, result)
    }

    fn is_finished(&self) -> bool {
        self.read >= ROUNDS
    }
}
