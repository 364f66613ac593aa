//! Reads the memory that a client names, inverts it, writes it back and says so.

use std::any::Any;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use verbatim_rdma::{
    Buffer, Config, Connection, Descriptor, Domain, Event, Incoming, ListenConfig, Opcode, Pool,
    RemoteMemory, Target,
};

use super::{PORT, worked};
use crate::sim::{Node, NodeId, Program, ProgramResult};

pub(super) const ANSWER: &[u8] = b"inverted";

/// A descriptor on its way over the side channel, and the client's connection that it is about.
pub(super) struct Introduction {
    pub connection: Connection,
    pub descriptor: Descriptor,
}

pub(super) struct Server {
    config: Config,
    listen: Option<ListenConfig>,
    /// Another program on this host, which takes some of the requests.
    worker: Option<NodeId>,
    sessions: BTreeMap<Connection, Session>,
}

#[derive(Default)]
struct Session {
    client: Option<(NodeId, Connection)>,
    pool: Option<Pool>,
    remote: RemoteMemory,
}

impl Server {
    pub fn new(config: Config, listen: Option<ListenConfig>, worker: Option<NodeId>) -> Self {
        Self { config, listen, worker, sessions: BTreeMap::new() }
    }

    fn accept(&mut self, node: &mut Node, incoming: Incoming) -> ProgramResult {
        let connection = node.accept(incoming, self.config.clone())?;
        self.adopt(node, connection, None)
    }

    fn adopt(
        &mut self,
        node: &mut Node,
        connection: Connection,
        client: Option<(NodeId, Connection)>,
    ) -> ProgramResult {
        self.sessions.insert(connection, Session { client, ..Session::default() });
        let token = node.token();
        Ok(node.tie_connect(connection, &token)?)
    }
}

impl Session {
    fn set_up(
        &mut self,
        node: &mut Node,
        connection: Connection,
        domain: &Domain,
    ) -> ProgramResult {
        self.pool = worked(domain.pool(4500, 3))?;
        let Some(pool) = &self.pool else { return Ok(node.close(connection)?) };
        for _ in 0..2 {
            worked(node.receive(connection, pool.allocate()?, 0))?;
        }
        Ok(node.proceed(connection)?)
    }

    fn go_on(
        &mut self,
        node: &mut Node,
        connection: Connection,
        done: Opcode,
        mut buffer: Buffer,
    ) -> ProgramResult {
        match (done, &self.pool) {
            (Opcode::Receive, _) => {
                let (address, rest) = buffer.split_first_chunk().ok_or("a short request")?;
                let (length, key) = rest.split_first_chunk().ok_or("a short request")?;
                let [address, length] = [*address, *length].map(u64::from_le_bytes);
                self.remote =
                    RemoteMemory::new(address, length, u32::from_le_bytes(key.try_into()?));
                worked(node.read(connection, buffer, self.remote, 0))?;
            }
            (Opcode::Read, Some(pool)) => {
                buffer.iter_mut().for_each(|byte| *byte = !*byte);
                worked(node.write(connection, buffer, self.remote, 0))?;
                worked(node.send(connection, pool.copy_of(ANSWER)?, 0))?;
            }
            _ => {}
        }
        Ok(())
    }
}

impl Program for Server {
    fn start(&mut self, node: &mut Node) -> ProgramResult {
        if let Some(config) = self.listen.clone() {
            node.listen((Ipv4Addr::UNSPECIFIED, PORT).into(), config)?;
        }
        Ok(())
    }

    fn event(&mut self, node: &mut Node, event: Event) -> ProgramResult {
        let session = event.connection().and_then(|connection| self.sessions.get_mut(&connection));
        match (event, session) {
            (Event::Incoming(incoming), _) => match self.worker {
                Some(worker) if node.random(2) == 0 => node.tell(worker, incoming),
                _ => self.accept(node, incoming)?,
            },
            // Its port stays taken for as long as the process lives.
            (Event::ListenerClosed { leaked: true, .. }, _) => node.restart(),
            (Event::ListenerClosed { .. }, _) => {
                let at = node.now() + Duration::from_secs(5);
                node.set_timer(0, at);
            }
            (Event::Timer { .. }, _) => self.start(node)?,
            (Event::Setup { connection, domain, .. }, Some(it)) => {
                it.set_up(node, connection, &domain)?
            }
            (
                Event::Descriptor { descriptor, .. },
                Some(&mut Session { client: Some((to, connection)), .. }),
            ) => {
                node.tell(to, Introduction { connection, descriptor });
            }
            (
                Event::Completed { connection, opcode, result: Ok(_), buffers, .. },
                Some(session),
            ) => {
                let buffer =
                    buffers.into_buffer().ok_or("an operation came back without its buffer")?;
                session.go_on(node, connection, opcode, buffer)?;
            }
            (Event::Released { connection, .. }, Some(_)) => {
                self.sessions.remove(&connection);
                node.remove(connection)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn message(&mut self, node: &mut Node, from: NodeId, message: Box<dyn Any>) -> ProgramResult {
        let message = match message.downcast::<Incoming>() {
            Ok(incoming) => {
                node.reach("a request was accepted on another endpoint");
                return self.accept(node, *incoming);
            }
            Err(other) => other.downcast::<Introduction>().or(Err("an unknown message"))?,
        };
        let target = Target::Answer(Box::new(message.descriptor));
        let connection = node.connect(target, self.config.clone())?;
        self.adopt(node, connection, Some((from, message.connection)))
    }
}
