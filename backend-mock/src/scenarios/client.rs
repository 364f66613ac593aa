//! Exposes a buffer, asks the server to invert it, and checks every byte. Tries until it works.

use std::any::Any;
use std::net::SocketAddr;
use std::time::Duration;

use verbatim_rdma::{
    Access, Buffers, Config, Connection, Domain, Event, Exposure, Opcode, Pool, RemoteMemory,
    Target,
};

use super::server::{ANSWER, Introduction};
use super::worked;
use crate::Way;
use crate::sim::{Node, NodeId, Program, ProgramResult};

/// Nothing tells an idle connection that its peer has crashed, so each try has a limit.
const TRY_LIMIT: Duration = Duration::from_secs(25);
const PAUSE: Duration = Duration::from_secs(5);
const LENGTHS: [usize; 4] = [1, 40, 1500, 4500];
const GIVE_UP: u64 = 0;
const TRY_AGAIN: u64 = 1;

pub(super) struct Client {
    way: Way,
    server: NodeId,
    target: Target,
    config: Config,
    connection: Option<Connection>,
    attempt: Option<Attempt>,
    finished: bool,
}

struct Attempt {
    pool: Pool,
    exposure: Exposure,
    answered: bool,
}

fn pattern(length: usize) -> impl Iterator<Item = u8> {
    (0..length).map(move |place| (place ^ place >> 8 ^ length) as u8)
}

impl Client {
    pub fn new(way: Way, server: NodeId, address: SocketAddr, config: Config) -> Self {
        let target = match way {
            Way::Cm => Target::Cm(address),
            Way::Carrier => Target::Carrier(address),
            _ => Target::Offer,
        };
        Self { way, server, target, config, connection: None, attempt: None, finished: false }
    }

    pub fn aimed_at(self, target: Target) -> Self {
        Self { target, ..self }
    }

    /// Uses the same handle again, unless it has been closed or is still in use.
    fn dial(&mut self, node: &mut Node) -> ProgramResult {
        let target = self.target.clone();
        let (token, limit) = (node.token(), node.now() + TRY_LIMIT);
        node.set_timer(GIVE_UP, limit);
        node.clear_timer(TRY_AGAIN);
        // A late descriptor is told from a new one by its handle, so a bare try needs a new one.
        if let Some(old) = self.connection.take() {
            if !self.way.is_bare() && node.start(old, target.clone()).is_ok() {
                node.reach("a handle was started again");
                self.connection = Some(old);
                return Ok(node.tie_connect(old, &token)?);
            }
            node.remove(old)?;
        }
        self.connection = Some(node.connect_cancellable(target, self.config.clone(), &token)?);
        Ok(())
    }

    fn set_up(
        &mut self,
        node: &mut Node,
        connection: Connection,
        domain: &Domain,
    ) -> ProgramResult {
        self.attempt = None;
        let length = LENGTHS[node.random(LENGTHS.len() as u64) as usize];
        let Some(pool) = worked(domain.pool(length.max(64), 4))? else {
            return Ok(node.close(connection)?);
        };
        let bytes = pool.copy_of(&pattern(length).collect::<Vec<_>>())?;
        let exposed = node.expose(connection, bytes, Access::RemoteReadWrite, length as u64);
        self.attempt = worked(exposed)?.map(|exposure| Attempt {
            pool: pool.clone(),
            exposure,
            answered: false,
        });
        if let Some(receive) = worked(node.receive(connection, pool.allocate()?, 0))? {
            let token = node.token();
            node.tie(receive, &token)?;
        }
        Ok(node.proceed(connection)?)
    }

    /// The request goes in two segments, and waits in the queue if the connection is not ready.
    fn ask(
        &mut self,
        node: &mut Node,
        connection: Connection,
        remote: RemoteMemory,
    ) -> ProgramResult {
        let Some(Attempt { pool, .. }) = &self.attempt else { return Ok(()) };
        let range = [remote.address(), remote.len()].map(u64::to_le_bytes).concat();
        let parts = vec![pool.copy_of(&range)?, pool.copy_of(&remote.key().to_le_bytes())?];
        if let Some(send) = worked(node.send(connection, parts, 0))? {
            let token = node.token();
            node.tie(send, &token)?;
        }
        Ok(())
    }

    fn check(&mut self, length: u64, buffers: Buffers) -> ProgramResult {
        let buffer = buffers.into_buffer().ok_or("an exposure came back without its buffer")?;
        if !buffer.iter().copied().eq(pattern(length as usize).map(|byte| !byte)) {
            return Err("the server answered, but the buffer is not inverted".into());
        }
        self.finished = true;
        Ok(())
    }
}

impl Program for Client {
    fn start(&mut self, node: &mut Node) -> ProgramResult {
        self.dial(node)
    }

    fn event(&mut self, node: &mut Node, event: Event) -> ProgramResult {
        if self.finished || event.connection().is_some_and(|it| Some(it) != self.connection) {
            return Ok(());
        }
        let answered = self.attempt.as_ref().is_some_and(|attempt| attempt.answered);
        match event {
            Event::Setup { connection, domain, .. } => self.set_up(node, connection, &domain)?,
            Event::Descriptor { connection, descriptor, .. } => {
                node.tell(self.server, Introduction { connection, descriptor });
            }
            Event::Exposed { connection, remote, .. } => self.ask(node, connection, remote)?,
            Event::Completed { opcode: Opcode::Receive, result: Ok(_), buffers, .. } => {
                if buffers.into_buffer().as_deref() != Some(ANSWER) {
                    return Err("the answer is not what the server sent".into());
                }
                if let Some(attempt) = &mut self.attempt {
                    attempt.answered = true;
                    node.revoke(attempt.exposure)?;
                }
            }
            Event::Revoked { connection, context, result: Ok(()), buffers, .. } if answered => {
                self.check(context, buffers)?;
                node.clear_timer(GIVE_UP);
                node.remove(connection)?;
            }
            Event::Released { retry_at: None, .. } => {
                let at = node.now() + PAUSE;
                node.set_timer(TRY_AGAIN, at);
            }
            Event::Timer { .. } => self.dial(node)?,
            _ => {}
        }
        Ok(())
    }

    fn message(&mut self, node: &mut Node, _: NodeId, message: Box<dyn Any>) -> ProgramResult {
        let Introduction { connection, descriptor } =
            *message.downcast().or(Err("an unknown message"))?;
        if Some(connection) == self.connection && !self.finished {
            node.supply(connection, descriptor)?;
            // The server gives out its descriptor only when it can receive.
            if self.way == Way::Bare {
                node.confirm(connection)?;
            }
        }
        Ok(())
    }

    fn is_finished(&self) -> bool {
        self.finished
    }
}
