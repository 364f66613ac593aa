//! The server's side of `verbatim bench`, and what both sides agree on.

use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::{ChannelConfig, Filter, Payload};
use verbatim_rdma::{
    Access, Buffers, Config, Connection, Domain, Endpoint, Error, Event, ExposedRegion, Opcode,
    Protection, RemoteMemory, SharedBuffer,
};

use super::session::Session;

/// The most receives that the server posts for a raw client, and for one on a channel.
pub const RAW_DEPTH: u32 = 512;
pub const TAGGED_DEPTH: u32 = 2048;

/// A tag is a message's number, and may ask for an empty answer or an echo under the same tag.
pub const NUMBER: u64 = ACKNOWLEDGE - 1;
pub const ACKNOWLEDGE: u64 = 1 << 62;
pub const ECHO: u64 = 1 << 63;

/// The smallest raw connection.
pub const IDLE: Config = Config::new().send_depth(1).receive_depth(1).segments(1);

/// How many receives of `size` bytes the server posts: as many as fit in 8 MiB, and at least two.
pub fn depth(size: u32, most: u32) -> u32 {
    ((8 << 20) / size.max(1)).clamp(2, most)
}

/// A message of `size` bytes.
pub fn filled(domain: &Domain, size: usize) -> Result<SharedBuffer, Error> {
    let mut buffer = domain.allocate(size.max(1))?;
    buffer.resize(size, b'v')?;
    Ok(buffer.freeze())
}

pub fn post_receives<B: Backend>(
    endpoint: &mut Endpoint<B>,
    channel: Connection,
    size: u32,
    count: u32,
) -> Result<(), Error> {
    let pool = endpoint.domain(channel)?.pool(size.max(1) as usize, count as usize)?;
    while let Ok(buffer) = pool.allocate() {
        endpoint.receive_message(Filter::ANY.on(channel), buffer, 0)?;
    }
    Ok(())
}

/// The memory that a [`Memory`] session names in its private data.
pub fn decode_remote(data: &[u8], size: u32) -> Option<RemoteMemory> {
    let (address, rest) = data.split_first_chunk()?;
    let key = u32::from_be_bytes(*rest.first_chunk()?);
    Some(RemoteMemory::new(u64::from_be_bytes(*address), size.into(), key))
}

/// Takes raw messages, and answers some. An answer says that their receives are posted again.
#[derive(Debug)]
pub struct Responder {
    size: u32,
    depth: u32,
    /// It answers this many messages with one of `answer_size` bytes.
    every: u32,
    answer_size: u32,
    answer: Option<SharedBuffer>,
    /// A clone of that, which has come back.
    spare: Option<Buffers>,
    unanswered: u32,
}

impl Responder {
    pub const fn echo(size: u32) -> Self {
        Self {
            size,
            depth: 2,
            every: 1,
            answer_size: size,
            answer: None,
            spare: None,
            unanswered: 0,
        }
    }

    pub fn sink(size: u32) -> Self {
        let depth = depth(size, RAW_DEPTH);
        Self { depth, every: depth / 2, answer_size: 0, ..Self::echo(size) }
    }

    pub const fn config(&self) -> Config {
        Config::new().send_depth(4).receive_depth(self.depth).segments(1)
    }

    #[inline(always)]
    fn answer<B: Backend>(
        &mut self,
        endpoint: &mut Endpoint<B>,
        connection: Connection,
    ) -> Result<(), Error> {
        while let Some(answer) = self.answer.as_ref().filter(|_| self.unanswered >= self.every) {
            let buffers = self.spare.take().unwrap_or_else(|| answer.clone().into());
            match endpoint.send(connection, buffers, 0).map_err(Error::from) {
                Err(error) if error.would_block() => break,
                sent => _ = sent?,
            }
            self.unanswered -= self.every;
            endpoint.flush();
        }
        Ok(())
    }
}

impl<B: Backend> Session<B> for Responder {
    fn handle(&mut self, endpoint: &mut Endpoint<B>, event: Event) -> Result<(), Error> {
        let connection = match event {
            Event::Completed {
                connection,
                opcode: Opcode::Receive,
                result: Ok(_),
                buffers,
                ..
            } => {
                self.unanswered = self.unanswered.saturating_add(1);
                // An echo need not wait for this buffer, since the other is posted.
                if self.every == 1 {
                    self.answer(endpoint, connection)?;
                }
                endpoint.receive(connection, buffers, 0)?;
                connection
            }
            Event::Completed { result: Ok(_), buffers, .. } => {
                self.spare = Some(buffers);
                return Ok(());
            }
            Event::Writable { connection, .. } => connection,
            Event::Setup { connection, domain, .. } => {
                self.answer = Some(filled(&domain, self.answer_size as usize)?);
                let pool = domain.pool(self.size.max(1) as usize, self.depth as usize)?;
                while let Ok(buffer) = pool.allocate() {
                    endpoint.receive(connection, buffer, 0)?;
                }
                return endpoint.proceed(connection);
            }
            _ => return Ok(()),
        };
        self.answer(endpoint, connection)
    }
}

/// Opens zeroed memory to the client's reads and writes.
#[derive(Debug)]
pub struct Memory {
    size: u32,
    region: Option<ExposedRegion>,
}

impl Memory {
    /// No client can use the keys of another.
    pub const CONFIG: Config = Config::new().receive_depth(1).protection(Protection::Private);

    pub const fn new(size: u32) -> Self {
        Self { size, region: None }
    }
}

impl<B: Backend> Session<B> for Memory {
    fn handle(&mut self, endpoint: &mut Endpoint<B>, event: Event) -> Result<(), Error> {
        let Event::Setup { connection, domain, .. } = event else { return Ok(()) };
        let region = domain.expose(self.size as usize, Access::RemoteReadWrite)?;
        let remote = self.region.insert(region).remote();
        let data = [&remote.address().to_be_bytes()[..], &remote.key().to_be_bytes()].concat();
        endpoint.proceed_with(connection, data)
    }
}

/// Only holds a connection.
#[derive(Debug)]
pub struct Idle;

impl<B: Backend> Session<B> for Idle {
    fn handle(&mut self, endpoint: &mut Endpoint<B>, event: Event) -> Result<(), Error> {
        let Event::Setup { connection, .. } = event else { return Ok(()) };
        endpoint.proceed(connection)
    }
}

/// Receives messages on a channel, and answers as their tags ask.
#[derive(Debug)]
pub struct Tagged {
    size: u32,
    /// The tag of an acknowledgement that found no room. A later one says all that it would.
    owed: Option<u64>,
}

impl Tagged {
    pub const CONFIG: Config = Config::new().channel(ChannelConfig::new());

    /// The channel ends a client that sends more than it announced.
    pub const fn config(size: u32) -> Config {
        Config::new().channel(ChannelConfig::new().message_limit(size))
    }

    pub const fn new(size: u32) -> Self {
        Self { size, owed: None }
    }
}

impl<B: Backend> Session<B> for Tagged {
    fn handle(&mut self, endpoint: &mut Endpoint<B>, event: Event) -> Result<(), Error> {
        let (channel, spent): (_, Option<Payload>) = match event {
            Event::Received { result: Ok(envelope), payload, .. } => {
                let (channel, tag) = (envelope.connection(), envelope.tag());
                if tag & ECHO != 0 {
                    // A client has one echo under way, so there is room for it.
                    if envelope.len() > ChannelConfig::EAGER_LIMIT as usize {
                        return Ok(endpoint.send_message(channel, tag, payload, 0).map(drop)?);
                    }
                    endpoint.send_copy(channel, tag, payload.as_slice().unwrap_or_default())?;
                    endpoint.flush();
                } else if tag & ACKNOWLEDGE != 0 {
                    self.owed = Some(tag);
                }
                (channel, Some(payload))
            }
            Event::Sent { connection, payload, .. } => (connection, Some(payload)),
            Event::Writable { connection, .. } => (connection, None),
            Event::Ready { connection, .. } => {
                return post_receives(
                    endpoint,
                    connection,
                    self.size,
                    depth(self.size, TAGGED_DEPTH),
                );
            }
            _ => return Ok(()),
        };
        if let Some(payload) = spent {
            endpoint.receive_message(Filter::ANY.on(channel), payload, 0)?;
        }
        if let Some(tag) = self.owed.take() {
            match endpoint.send_copy(channel, tag, &[]) {
                Err(error) if error.would_block() => self.owed = Some(tag),
                sent => _ = sent?,
            }
        }
        Ok(())
    }
}
