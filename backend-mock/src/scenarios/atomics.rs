//! A client adds to a word of a server's, and what it is told must agree with what the word becomes.
//!
//! Each connection has a word of its own, and each atomic adds to two bits of its own. So the word
//! shows which have run, and which have run twice.

use std::cell::RefCell;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use verbatim_rdma::channel::{ChannelConfig, Filter, RemoteHandle};
use verbatim_rdma::{
    Access, Atomic, Config, Connection, Error, Event, ListenConfig, Opcode, Operation,
    RemoteMemory, WorkError,
};

use super::{PORT, holding, or_close, worked};
use crate::Profile;
use crate::sim::{Node, Program, ProgramResult, Scene, Simulation, Trouble};

const ATOMICS: u64 = 8;
const TRY_LIMIT: Duration = Duration::from_secs(25);
const PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug, Default, Clone, Copy)]
struct Word {
    /// What the client was told has run, and what it was told has not.
    ran: u64,
    never_ran: u64,
    /// Its value when the server got it back.
    last: Option<u64>,
}

type Ledger = Rc<RefCell<Vec<Word>>>;

/// One client runs atomics, on a raw connection or on a channel, until a whole round has worked.
pub fn counter(profile: Profile, channel: bool) -> Simulation {
    Simulation::new(move |scene| set(scene, profile, channel, 2)).troubles(Trouble::ALL)
}

/// The same, with the profile, the kind of connection and the read depth drawn from the seed.
pub fn atomics() -> Simulation {
    let build = |scene: &mut Scene| {
        let profile = [Profile::Roce, Profile::InfiniBand][scene.random(2) as usize];
        let (channel, depth) = (scene.random(2) == 0, [1, 2, 16][scene.random(3) as usize]);
        set(scene, profile, channel, depth);
    };
    Simulation::new(build).troubles(Trouble::ALL)
}

fn set(scene: &mut Scene, profile: Profile, channel: bool, depth: u8) {
    let (near, far, ledger) = (scene.host(profile), scene.host(profile), Ledger::default());
    let config = Config::new().read_depths(depth, 16);
    let config = if channel { config.channel(ChannelConfig::smallest()) } else { config };
    let owner = Owner { config: config.clone(), ledger: ledger.clone() };
    let adder = Adder {
        server: near.address(PORT),
        config,
        ledger: ledger.clone(),
        connection: None,
        succeeded: 0,
    };
    scene.spawn(&near, move || owner.clone());
    scene.spawn(&far, move || adder.clone());
    scene.finally(move || {
        for word @ &Word { ran, never_ran, last } in ledger.borrow().iter() {
            let twice = 0xaaaa_aaaa;
            if last.is_some_and(|last| last & ran != ran || last & (never_ran | twice) != 0) {
                return Err(format!("the client was not told the truth: {word:x?}").into());
            }
        }
        Ok(())
    });
}

#[derive(Clone)]
struct Owner {
    config: Config,
    ledger: Ledger,
}

impl Owner {
    fn open_word(&self, node: &mut Node, connection: Connection) -> Result<(), Error> {
        let (word, number) =
            (holding(node, connection, &[0; 8])?, self.ledger.borrow().len() as u64);
        self.ledger.borrow_mut().push(Word::default());
        if self.config.chosen_channel().is_some() {
            return Ok(node.grant(connection, word, Access::RemoteAtomic, number).map(drop)?);
        }
        node.expose(connection, word, Access::RemoteAtomic, number)?;
        node.proceed(connection)
    }
}

impl Program for Owner {
    fn start(&mut self, node: &mut Node) -> ProgramResult {
        Ok(node.listen((Ipv4Addr::UNSPECIFIED, PORT).into(), ListenConfig::new()).map(drop)?)
    }

    fn event(&mut self, node: &mut Node, event: Event) -> ProgramResult {
        let (connection, result) = match event {
            Event::Setup { connection, .. } => (connection, self.open_word(node, connection)),
            Event::Ready { connection, .. } if self.config.chosen_channel().is_some() => {
                (connection, self.open_word(node, connection))
            }
            Event::Exposed { connection, context, remote, .. } => {
                let words = [context, remote.address(), remote.key().into()];
                let message = holding(node, connection, &words.map(u64::to_le_bytes).concat());
                (connection, message.and_then(|it| Ok(node.send(connection, it, 0).map(drop)?)))
            }
            Event::Granted { connection, context, handle, .. } => {
                (connection, node.send_copy(connection, context, &handle.to_bytes()).map(drop))
            }
            Event::Revoked { context, buffers, .. } | Event::Returned { context, buffers, .. } => {
                let bytes = buffers.into_buffer().and_then(|it| it.first_chunk().copied());
                self.ledger.borrow_mut()[context as usize].last = bytes.map(u64::from_ne_bytes);
                return Ok(());
            }
            Event::Incoming(request) => {
                return Ok(worked(node.accept(request, self.config.clone())).map(drop)?);
            }
            Event::Released { connection, .. } => return Ok(node.remove(connection)?),
            // Only the end of the process frees the port.
            Event::ListenerClosed { leaked: true, .. } => {
                node.restart();
                return Ok(());
            }
            Event::ListenerClosed { .. } => {
                let later = node.now() + PAUSE;
                node.set_timer(0, later);
                return Ok(());
            }
            Event::Timer { .. } => return self.start(node),
            _ => return Ok(()),
        };
        or_close(node, connection, result)
    }
}

#[derive(Clone)]
struct Adder {
    server: SocketAddr,
    config: Config,
    ledger: Ledger,
    connection: Option<Connection>,
    succeeded: u64,
}

const fn addend(turn: u64) -> u64 {
    1 << (2 * turn)
}

impl Adder {
    /// Posts a round. A compare-and-swap expects all before it to have run, and none is cancelled
    /// before the last of those.
    fn add(
        node: &mut Node,
        word: u64,
        post: impl Fn(&mut Node, Atomic, u64) -> Result<Operation, Error>,
    ) -> Result<(), Error> {
        for turn in 0..ATOMICS {
            let expected = (0..turn).map(addend).sum();
            let atomic = match turn {
                0 | 2 => Atomic::CompareSwap { expected, new: expected + addend(turn) },
                _ => Atomic::FetchAdd(addend(turn)),
            };
            let operation = post(node, atomic, word * ATOMICS + turn)?;
            if turn > 2 && node.random(24) == 23 {
                let soon = Duration::from_micros(node.random(40));
                let soon = node.now() + soon;
                node.set_deadline(operation, soon)?;
            }
        }
        Ok(())
    }

    fn fetched(
        &mut self,
        node: &mut Node,
        context: u64,
        result: Result<u64, WorkError>,
    ) -> ProgramResult {
        let bit = addend(context % ATOMICS);
        let word = &mut self.ledger.borrow_mut()[(context / ATOMICS) as usize];
        match result {
            Ok(old) if old >= bit || old & word.ran != word.ran & (bit - 1) => {
                return Err(format!("adding {bit:x} found {old:x} after {word:x?}").into());
            }
            Ok(_) => (word.ran, self.succeeded) = (word.ran | bit, self.succeeded + 1),
            Err(error) if error.may_have_run() => node.reach("an atomic's fate is unknown"),
            Err(_) => {
                node.reach("an atomic never ran");
                word.never_ran |= bit;
            }
        }
        Ok(())
    }
}

impl Program for Adder {
    fn start(&mut self, node: &mut Node) -> ProgramResult {
        if let Some(last) = self.connection.take() {
            node.remove(last)?;
        }
        let (token, limit) = (node.token(), node.now() + TRY_LIMIT);
        node.set_timer(0, limit);
        self.connection =
            Some(node.connect_cancellable(self.server, self.config.clone(), &token)?);
        self.succeeded = 0;
        Ok(())
    }

    fn event(&mut self, node: &mut Node, event: Event) -> ProgramResult {
        let Some(connection) = self.connection else { return Ok(()) };
        let result = match event {
            Event::Fetched { context, result, .. } => return self.fetched(node, context, result),
            _ if self.is_finished() || event.connection().is_some_and(|it| it != connection) => {
                Ok(())
            }
            Event::Timer { .. } => return self.start(node),
            Event::Setup { .. } => holding(node, connection, &[0; 24]).and_then(|room| {
                node.receive(connection, room, 0)?;
                node.proceed(connection)
            }),
            Event::Ready { .. } if self.config.chosen_channel().is_some() => {
                node.receive_vec(Filter::ANY.on(connection), 0).map(drop)
            }
            Event::Completed { opcode: Opcode::Receive, result: Ok(_), buffers, .. } => {
                let message = buffers.into_buffer().ok_or("the buffer did not come back")?;
                let &[word, address, key] = message.as_chunks().0 else {
                    return Err("a bad message".into());
                };
                let [word, address, key] = [word, address, key].map(u64::from_le_bytes);
                let remote = RemoteMemory::new(address, 8, key as u32);
                Self::add(node, word, |node, it, context| {
                    node.atomic(connection, remote, it, context)
                })
            }
            Event::Received { result: Ok(envelope), payload, .. } => {
                let handle = RemoteHandle::from_bytes(&payload.into_vec()).ok_or("a bad handle")?;
                Self::add(node, envelope.tag(), |node, it, context| {
                    node.atomic_granted(connection, handle, it, context)
                })
            }
            _ => Ok(()),
        };
        or_close(node, connection, result)
    }

    fn is_finished(&self) -> bool {
        self.succeeded >= ATOMICS
    }
}
