//! Sends, writes and reads on a raw connection.

use verbatim_rdma::backend::Backend;
use verbatim_rdma::{
    Buffers, Config, Connection, Domain, Endpoint, Event, Opcode, RemoteMemory, Work,
};

use super::run::{Traffic, taken};
use super::{Bench, Test};
use crate::common::{Failure, Request, Result, Service};
use crate::serve::bench::{RAW_DEPTH, decode_remote, depth, filled};

/// Receives for the server's answers, of which at most two are ever on their way.
const ANSWERS: u32 = 2;

#[derive(Debug)]
pub struct Raw {
    request: Request,
    read: bool,
    /// An echo can overtake the completion of its send, so a latency test has spare places.
    depth: u32,
    spare: Vec<Buffers>,
    /// The buffer of the last echo, until it is posted again.
    spent: Option<Buffers>,
    remote: RemoteMemory,
    /// The last send for which the server has a receive, and how many each of its answers adds.
    allowed: u64,
    grant: u64,
    echoes: u64,
}

impl Raw {
    pub fn new(bench: &Bench) -> Self {
        let (size, room) = (bench.size(), u64::from(depth(bench.size(), RAW_DEPTH)));
        let (service, depth, allowed) = match bench.test {
            Test::Latency => (Service::RawEcho, 4, u64::MAX),
            Test::Rate => (Service::RawSink, bench.window(), room),
            _ => (Service::RawMemory, bench.window(), u64::MAX),
        };
        let (request, remote) = (Request { service, size }, RemoteMemory::default());
        let (read, grant) = (bench.read, room / 2);
        Self {
            request,
            read,
            depth,
            spare: Vec::new(),
            spent: None,
            remote,
            allowed,
            grant,
            echoes: 0,
        }
    }

    fn set_up<B: Backend>(
        &mut self,
        endpoint: &mut Endpoint<B>,
        on: Connection,
        domain: &Domain,
    ) -> Result {
        let (size, count) = (self.request.size as usize, self.depth as usize);
        if self.read {
            let pool = domain.pool(size, count)?;
            self.spare.extend(std::iter::from_fn(|| pool.allocate().ok().map(Buffers::One)));
        } else {
            let message = filled(domain, size)?;
            self.spare.resize_with(count, || message.clone().into());
        }
        let echoed = self.request.service == Service::RawEcho;
        let pool = domain.pool(if echoed { size.max(1) } else { 1 }, ANSWERS as usize)?;
        while let Ok(buffer) = pool.allocate() {
            taken(endpoint.receive(on, buffer, 0))?;
        }
        Ok(endpoint.proceed(on)?)
    }
}

impl Traffic for Raw {
    fn config(&self) -> Config {
        let config = Config::new().send_depth(self.depth).receive_depth(ANSWERS).segments(1);
        config.private_data(self.request.encode())
    }

    #[inline]
    fn start<B: Backend>(
        &mut self,
        endpoint: &mut Endpoint<B>,
        connection: Connection,
        number: u64,
        _: bool,
    ) -> Result<bool> {
        let buffers = if number <= self.allowed { self.spare.pop() } else { None };
        let Some(buffers) = buffers else { return Ok(false) };
        if self.request.service != Service::RawMemory {
            return taken(endpoint.send(connection, buffers, number));
        }
        let remote = self.remote;
        let work =
            if self.read { Work::read(buffers, remote) } else { Work::write(buffers, remote) };
        taken(endpoint.post(connection, work, number))
    }

    #[inline]
    fn handle<B: Backend>(
        &mut self,
        endpoint: &mut Endpoint<B>,
        event: Event,
    ) -> Result<Option<u64>> {
        let echoed = self.request.service == Service::RawEcho;
        match event {
            Event::Completed {
                connection,
                opcode: Opcode::Receive,
                result: Ok(_),
                buffers,
                ..
            } => {
                // After an echo the next send goes first, since the other receive is posted.
                let due = if echoed { self.spent.replace(buffers) } else { Some(buffers) };
                due.map(|buffers| taken(endpoint.receive(connection, buffers, 0))).transpose()?;
                self.allowed = self.allowed.saturating_add(self.grant);
                self.echoes += 1;
                return Ok(echoed.then_some(self.echoes));
            }
            Event::Completed { connection, context, result: Ok(_), buffers, .. } => {
                self.spent
                    .take()
                    .map(|spent| taken(endpoint.receive(connection, spent, 0)))
                    .transpose()?;
                self.spare.push(buffers);
                return Ok((!echoed).then_some(context));
            }
            Event::Setup { connection, domain, .. } => {
                self.set_up(endpoint, connection, &domain)?
            }
            Event::Ready { connection, .. } if self.request.service == Service::RawMemory => {
                let remote =
                    decode_remote(&endpoint.info(connection)?.peer_data, self.request.size);
                self.remote = remote.ok_or_else(|| {
                    Failure::new("the server named no memory", "check that it is `verbatim serve`")
                })?;
            }
            _ => {}
        }
        Ok(None)
    }
}
