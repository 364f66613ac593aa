//! Recording, reading, replaying and playing traces, with two small programs to record.

mod play;
mod read;
mod record;
mod replay;

use std::net::SocketAddr;
use std::time::Duration;

use verbatim_mock::replay::Tape;
use verbatim_mock::{Mock, MockHost, Network, Profile};
use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::{ChannelConfig, Filter};
use verbatim_rdma::trace::Recorder;
use verbatim_rdma::{Config, Connection, Endpoint, Event, ListenConfig, Opcode, Setup, Wake};

const PASSWORD: &[u8] = b"open sesame";
const MESSAGE: &[u8] = b"for your eyes only";
const CLIENT: usize = 0;
const SERVER: usize = 1;

/// What the two programs are to do.
#[derive(Clone, Copy)]
struct Plot {
    profile: Profile,
    setup: Setup,
    channel: bool,
    rounds: u32,
    /// The server rejects the client with these words.
    rejection: Option<&'static [u8]>,
    payloads: bool,
}

const PLAIN: Plot = Plot {
    profile: Profile::Roce,
    setup: Setup::Cm,
    channel: false,
    rounds: 3,
    rejection: None,
    payloads: false,
};

fn plots() -> impl Iterator<Item = Plot> {
    let ways =
        [Profile::InfiniBand, Profile::Roce].map(|it| [(it, Setup::Cm), (it, Setup::Carrier)]);
    let ways = ways.into_iter().flatten().chain([(Profile::Iwarp, Setup::Cm)]);
    ways.flat_map(|(profile, setup)| {
        [(false, None), (true, None), (false, Some(PASSWORD))].map(|(channel, rejection)| Plot {
            profile,
            setup,
            channel,
            rejection,
            ..PLAIN
        })
    })
}

/// The client sends a message and waits for the server's, some times over. Each keeps a log.
struct Program {
    plot: Plot,
    side: usize,
    heard: u32,
    log: Vec<String>,
    finished: bool,
}

impl Program {
    fn start<B: Backend>(plot: Plot, side: usize, endpoint: &mut Endpoint<B>) -> Self {
        let (this, server) = (Self::new(plot, side), SocketAddr::from(([10, 0, 0, 2], 7471)));
        if side == CLIENT {
            endpoint.connect(plot.setup.target(server), this.config()).unwrap();
        } else {
            endpoint.listen(server, ListenConfig::new().setup(plot.setup)).unwrap();
        }
        this
    }

    fn new(plot: Plot, side: usize) -> Self {
        Self { plot, side, heard: 0, log: Vec::new(), finished: false }
    }

    fn config(&self) -> Config {
        let config = Config::new().private_data(PASSWORD);
        if self.plot.channel { config.channel(ChannelConfig::new()) } else { config }
    }

    fn expect<B: Backend>(&self, endpoint: &mut Endpoint<B>, connection: Connection) {
        if self.plot.channel {
            let _ = endpoint.receive_message(Filter::ANY.on(connection), Vec::with_capacity(64), 0);
        } else if let Ok(room) = endpoint.domain(connection).and_then(|it| it.allocate(64)) {
            let _ = endpoint.receive(connection, room, 0);
        }
    }

    fn say<B: Backend>(&self, endpoint: &mut Endpoint<B>, connection: Connection) {
        if self.plot.channel {
            let _ = endpoint.send_copy(connection, 0, MESSAGE);
        } else if let Ok(domain) = endpoint.domain(connection) {
            let message = domain.register(MESSAGE.to_vec()).unwrap();
            let _ = endpoint.send(connection, message, 0);
        }
    }

    fn hear<B: Backend>(&mut self, endpoint: &mut Endpoint<B>, from: Connection, bytes: &[u8]) {
        self.log.push(bytes.escape_ascii().to_string());
        self.heard += 1;
        if self.side == CLIENT && self.heard == self.plot.rounds {
            return endpoint.close(from).unwrap();
        }
        self.expect(endpoint, from);
        self.say(endpoint, from);
    }

    fn handle<B: Backend>(&mut self, endpoint: &mut Endpoint<B>, event: Event) {
        let about = event.connection();
        match event {
            Event::Incoming(request) => match self.plot.rejection {
                Some(words) => request.reject(words).unwrap(),
                None => drop(endpoint.accept(request, self.config()).unwrap()),
            },
            Event::Setup { connection, .. } => {
                self.expect(endpoint, connection);
                endpoint.proceed(connection).unwrap();
            }
            Event::Ready { connection, .. } => {
                self.log.push("ready".into());
                if self.plot.channel {
                    self.expect(endpoint, connection);
                }
                if self.side == CLIENT {
                    self.say(endpoint, connection);
                }
            }
            Event::Completed { opcode: Opcode::Receive, result: Ok(_), buffers, .. } => {
                self.hear(endpoint, about.unwrap(), &buffers.into_buffer().unwrap());
            }
            Event::Received { result: Ok(_), payload, .. } => {
                self.hear(endpoint, about.unwrap(), &payload.into_vec());
            }
            Event::Ended { cause, .. } => self.log.push(cause.to_string()),
            Event::Released { .. } | Event::ListenerClosed { .. } => self.finished = true,
            _ => {}
        }
    }
}

/// Both programs on a virtual clock.
struct Scene {
    network: Network,
    hosts: [MockHost; 2],
    ends: [(Endpoint<Mock>, Program); 2],
    tapes: [Tape; 2],
}

impl Scene {
    fn new(plot: Plot) -> Self {
        Self::recorded(plot, |endpoint, tape| {
            endpoint.record(Recorder::new(tape).payloads(plot.payloads)).unwrap();
        })
    }

    fn recorded(plot: Plot, mut record: impl FnMut(&mut Endpoint<Mock>, Tape)) -> Self {
        let (network, tapes) = (Network::new(5), [Tape::new(), Tape::new()]);
        let hosts = [CLIENT, SERVER].map(|_| network.host(plot.profile));
        let mut ends = [SERVER, CLIENT].map(|side| {
            let mut endpoint = Endpoint::new(hosts[side].backend()).unwrap();
            record(&mut endpoint, tapes[side].clone());
            let mut program = Program::start(plot, side, &mut endpoint);
            while side == SERVER && endpoint.engine().listeners().all(|it| it.address().is_none()) {
                Self::poll(&mut endpoint, &mut program);
                network.step();
            }
            (endpoint, program)
        });
        ends.reverse();
        Self { network, hosts, ends, tapes }
    }

    fn poll(endpoint: &mut Endpoint<Mock>, program: &mut Program) {
        while let Some(event) = endpoint.poll_event() {
            program.handle(endpoint, event);
        }
    }

    /// Runs until `done`, or until nothing is left to happen.
    fn until(&mut self, done: impl Fn(&Program) -> bool) {
        let limit = self.network.now() + Duration::from_secs(600);
        while !done(&self.ends[CLIENT].1) && self.network.now() < limit {
            self.ends.iter_mut().for_each(|(endpoint, program)| Self::poll(endpoint, program));
            let wakes = self.ends.iter().map(|(endpoint, _)| match endpoint.wake() {
                Wake::Now => self.network.now(),
                Wake::At(at, _) => at,
                Wake::Idle => limit,
            });
            self.network.advance_to(wakes.chain(self.network.next_due()).min().unwrap());
        }
    }

    /// Each side's trace and log.
    fn finish(mut self) -> [(String, Vec<String>); 2] {
        self.until(|_| false);
        assert!(self.ends[CLIENT].1.finished, "{:?}", self.ends[CLIENT].1.log);
        let logs = self.ends.map(|(_, program)| program.log);
        [CLIENT, SERVER]
            .map(|it| (String::from_utf8(self.tapes[it].bytes()).unwrap(), logs[it].clone()))
    }
}

/// The client's trace.
fn trace(plot: Plot) -> String {
    let [(trace, _), _] = Scene::new(plot).finish();
    trace
}

/// The number of the first line that holds `words`.
fn line_of(trace: &str, words: &str) -> u64 {
    trace.lines().position(|line| line.contains(words)).expect(words) as u64 + 1
}
