//! Episodes: a few connections of mixed kinds, some echoes on each, and one of the ways to end.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use verbatim_rdma::channel::{ChannelConfig, Filter, Payload};
use verbatim_rdma::{Cause, Config, Connection, Endpoint, Event, Opcode, Setup};
use verbatim_verbs::Verbs;

use crate::pattern::{self, LONGEST, LONGEST_RAW};
use crate::{Addresses, Result};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Client {
    endpoint: Endpoint<Verbs>,
    addresses: Addresses,
    random: Rng,
    talks: BTreeMap<Connection, Talk>,
    /// A channel that lives through the whole soak, with one echo in each episode.
    lasting: Option<Connection>,
    pub totals: Totals,
}

struct Talk {
    raw: bool,
    left: u32,
    /// The tag and length of the message whose echo is due.
    due: (u64, usize),
    ending: bool,
}

#[derive(Default)]
pub struct Totals {
    connections: u64,
    echoes: u64,
    bytes: u64,
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { connections, echoes, bytes } = self;
        write!(f, "{connections} connections, {echoes} echoes, {} MiB", bytes >> 20)
    }
}

impl Client {
    pub fn new(addresses: Addresses, seed: u64) -> Result<Self> {
        let (endpoint, random) = (Endpoint::new(Verbs::open()?)?, Rng::with_seed(seed));
        let (talks, totals) = (BTreeMap::new(), Totals::default());
        Ok(Self { endpoint, addresses, random, talks, lasting: None, totals })
    }

    pub fn open_lasting_channel(&mut self) -> Result {
        self.lasting = Some(self.open(false, Setup::Cm, 1)?);
        self.converse()
    }

    pub fn episode(&mut self) -> Result {
        let iwarp = crate::is_iwarp(&self.endpoint)?;
        for _ in 0..self.random.u32(1..=4) {
            let setup = if !iwarp && self.random.u8(..4) == 0 { Setup::Carrier } else { Setup::Cm };
            let (raw, echoes) = (self.random.u8(..3) == 0, self.random.u32(0..12));
            self.open(raw, setup, echoes)?;
        }
        if let Some(lasting) = self.lasting {
            self.talks.insert(lasting, Talk { raw: false, left: 1, due: (0, 0), ending: false });
            self.go_on(lasting)?;
        }
        self.converse()
    }

    /// Goes on answering keepalives.
    pub fn rest(&mut self, time: Duration) -> Result {
        match self.endpoint.wait(Some(time)) {
            Some(event) => self.handle(event),
            None => Ok(()),
        }
    }

    fn open(&mut self, raw: bool, setup: Setup, left: u32) -> Result<Connection> {
        let config = Config::new().timeout(PATIENCE);
        let config = if raw { config } else { config.channel(ChannelConfig::new()) };
        let target = setup.target(self.addresses[usize::from(setup != Setup::Cm)]);
        let connection = self.endpoint.connect(target, config)?;
        self.talks.insert(connection, Talk { raw, left, due: (0, 0), ending: false });
        self.totals.connections += 1;
        Ok(connection)
    }

    fn converse(&mut self) -> Result {
        while !self.talks.is_empty() {
            let event = self.endpoint.wait(Some(PATIENCE)).ok_or("the server is silent")?;
            self.handle(event)?;
        }
        Ok(())
    }

    fn handle(&mut self, event: Event) -> Result {
        let (connection, echo) = match event {
            Event::Setup { connection, .. } => return Ok(self.endpoint.proceed(connection)?),
            Event::Ready { connection, .. } => return self.go_on(connection),
            Event::Completed {
                connection,
                opcode: Opcode::Receive,
                result: Ok(_),
                buffers,
                ..
            } => (connection, Payload::from(buffers)),
            Event::Received { result: Ok(it), payload, .. } => (it.connection(), payload),
            Event::Ended { connection, cause, .. } => {
                let ending = self.talks.get(&connection).is_some_and(|talk| talk.ending);
                let clean = ending && matches!(cause, Cause::Closed | Cause::Finished);
                return if clean { Ok(()) } else { Err(cause.into()) };
            }
            Event::Released { connection, leaked, .. } if leaked.is_empty() => {
                self.talks.remove(&connection);
                return Ok(self.endpoint.remove(connection)?);
            }
            Event::Released { leaked, .. } => return Err(format!("leaked {leaked:?}").into()),
            _ => return Ok(()),
        };
        let talk = self.talks.get(&connection).ok_or("an echo of nothing")?;
        pattern::check(talk.due.0, talk.due.1, echo.as_slice())?;
        self.totals.echoes += 1;
        self.totals.bytes += echo.len() as u64;
        if talk.ending { Ok(()) } else { self.go_on(connection) }
    }

    /// Sends the next message, or ends the connection.
    fn go_on(&mut self, connection: Connection) -> Result {
        let (endpoint, random) = (&mut self.endpoint, &mut self.random);
        let talk = self.talks.get_mut(&connection).ok_or("an unknown connection")?;
        let lasting = self.lasting == Some(connection);
        if talk.left == 0 {
            if lasting {
                self.talks.remove(&connection);
                return Ok(());
            }
            talk.ending = true;
            if !talk.raw && random.bool() {
                return Ok(endpoint.finish(connection)?);
            }
        }
        let longest = if lasting {
            1024
        } else if talk.raw {
            LONGEST_RAW
        } else {
            LONGEST
        };
        let order = random.u32(0..=longest.ilog2());
        let (tag, length) = (random.u64(..), random.usize(0..=1 << order));
        (talk.due, talk.left) = ((tag, length), talk.left.saturating_sub(1));
        let (bytes, domain) = (pattern::make(tag, length), endpoint.domain(connection)?.clone());
        if talk.raw {
            let pool = domain.pool(length.max(1), 2)?;
            endpoint.receive(connection, pool.allocate()?, 0)?;
            endpoint.send(connection, pool.copy_of(&bytes)?, 0)?;
        } else {
            let sink: Payload = match random.bool() && !lasting {
                true => domain.allocate(length.max(1))?.into(),
                false => Vec::with_capacity(length).into(),
            };
            endpoint.receive_message(Filter::tag(tag).on(connection), sink, 0)?;
            endpoint.send_message(connection, tag, bytes, 0)?;
        }
        // The other way to end is by force, with this message on its way.
        if talk.ending {
            endpoint.flush();
            endpoint.close(connection)?;
        }
        Ok(())
    }
}
