//! rdma-core's `rping`, on the wire and in its flags: someone else's protocol on a raw connection.
//!
//! In each round the client advertises a source, which the server reads, and then a sink, to which
//! the server writes what it read. Without `-s` or `-c`, both ends run on the mock.

#![forbid(unsafe_code)]

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::process::ExitCode;
use std::sync::mpsc;

use clap::Parser;
use verbatim_docs::Choice;
use verbatim_rdma::backend::Backend;
use verbatim_rdma::{
    Access, Buffer, Cause, Config, Connection, Endpoint, Event, ListenConfig, Opcode, Pool,
    RemoteMemory, Work,
};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The length of every message: an address, a key and a size, all big-endian.
const MESSAGE: usize = 16;

#[derive(Clone, Parser)]
struct Options {
    /// Be the server, for one client
    #[arg(short, group = "role")]
    server: bool,
    /// Be the client
    #[arg(short, group = "role", requires = "address")]
    client: bool,
    /// The server's address
    #[arg(short)]
    address: Option<String>,
    /// The server's port
    #[arg(short, default_value_t = 7174)]
    port: u16,
    /// How many rounds; 0 means for ever
    #[arg(short = 'C', default_value_t = 0)]
    count: u64,
    /// The size of the text, with its NUL
    #[arg(short = 'S', default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    size: u16,
    /// Compare what comes back
    #[arg(short = 'V')]
    validate: bool,
    /// Print each text
    #[arg(short)]
    verbose: bool,
    /// What carries the traffic
    #[arg(long, value_enum, default_value_t, requires = "role")]
    backend: Choice,
}

/// One connection, used a step at a time.
struct Link<B: Backend> {
    endpoint: Endpoint<B>,
    connection: Connection,
    messages: Pool,
    under_way: usize,
}

impl<B: Backend> Link<B> {
    /// Waits until the queue pair exists. The peer cannot send before `proceed`.
    fn set_up(mut endpoint: Endpoint<B>, connection: Connection) -> Result<Self> {
        loop {
            match endpoint.wait(None) {
                Some(Event::Setup { domain, .. }) => {
                    let messages = domain.pool(MESSAGE, 4)?;
                    return Ok(Self { endpoint, connection, messages, under_way: 0 });
                }
                Some(Event::Ended { cause, .. }) => return Err(cause.into()),
                _ => {}
            }
        }
    }

    fn post(&mut self, work: Work) -> Result {
        self.under_way += 1;
        match self.endpoint.post(self.connection, work, 0) {
            // If the connection has ended, `settle` is about to hear why.
            Err(refused) if !refused.error().is_ended() => Err(refused.into()),
            _ => Ok(()),
        }
    }

    /// Waits for all that was posted, and returns what the one receive or read among it brought.
    fn settle(&mut self) -> Result<Buffer> {
        let mut arrived = None;
        while self.under_way > 0 {
            match self.endpoint.wait(None) {
                Some(Event::Completed { opcode, result: Ok(_), buffers, .. }) => {
                    self.under_way -= 1;
                    if matches!(opcode, Opcode::Receive | Opcode::Read) {
                        arrived = buffers.into_buffer();
                    }
                }
                Some(Event::Ended { cause, .. }) => return Err(cause.into()),
                _ => {}
            }
        }
        Ok(arrived.ok_or("nothing was awaited")?)
    }

    /// Sends a message and returns the peer's next, whose receive is posted first.
    fn exchange(&mut self, message: &[u8]) -> Result<Buffer> {
        self.post(Work::receive(self.messages.allocate()?))?;
        self.post(Work::send(self.messages.copy_of(message)?))?;
        self.settle()
    }

    fn close(mut self) {
        self.endpoint.close_all();
        while !self.endpoint.is_idle() {
            self.endpoint.wait(None);
        }
    }
}

fn encode(remote: RemoteMemory) -> [u8; MESSAGE] {
    let [address, key, size] =
        [remote.address(), remote.key().into(), remote.len()].map(u128::from);
    (address << 64 | key << 32 | size).to_be_bytes()
}

fn decode(message: &[u8]) -> Result<RemoteMemory> {
    let all = u128::from_be_bytes(message.try_into().map_err(|_| "the client is not an rping")?);
    Ok(RemoteMemory::new((all >> 64) as u64, (all as u32).into(), (all >> 32) as u32))
}

fn before_nul(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or(text)
}

fn client(backend: impl Backend, server: SocketAddr, options: &Options) -> Result {
    let mut endpoint = Endpoint::new(backend)?;
    let connection = endpoint.connect(server, Config::new())?;
    let mut link = Link::set_up(endpoint, connection)?;
    let size = usize::from(options.size);
    let source = link.messages.domain().expose(size, Access::RemoteRead)?;
    let sink = link.messages.domain().expose(size, Access::RemoteWrite)?;
    link.endpoint.proceed(connection)?;

    let mut echo = vec![0; size];
    for round in (0..).take_while(|&round| options.count == 0 || round < options.count) {
        let letters = (b'A'..=b'z').cycle().skip((round % 58) as usize);
        let text = format!("rdma-ping-{round}: ").into_bytes().into_iter().chain(letters);
        let text: Vec<u8> = text.take(size - 1).chain([0]).collect();
        source.copy_in(0, &text)?;
        link.exchange(&encode(source.remote()))?;
        link.exchange(&encode(sink.remote()))?;
        sink.copy_out(0, &mut echo)?;
        if options.validate && echo != text {
            return Err(format!("the text of round {round} came back changed").into());
        }
        if options.verbose {
            println!("ping data: {}", before_nul(&echo).escape_ascii());
        }
    }
    link.close();
    Ok(())
}

fn server(backend: impl Backend, at: SocketAddr, verbose: bool, listening: impl Fn()) -> Result {
    let mut endpoint = Endpoint::new(backend)?;
    endpoint.listen(at, ListenConfig::new())?;
    let connection = loop {
        match endpoint.wait(None) {
            Some(Event::Listening { .. }) => listening(),
            Some(Event::Incoming(request)) => break endpoint.accept(request, Config::new())?,
            Some(Event::ListenerClosed { cause, .. }) => return Err(cause.into()),
            _ => {}
        }
    };
    let mut link = Link::set_up(endpoint, connection)?;
    let Err(end) = serve_rounds(&mut link, verbose);
    link.close();
    // The protocol has no goodbye: a client that is done disconnects.
    if end.downcast_ref() == Some(&Cause::Disconnected) { Ok(()) } else { Err(end) }
}

fn serve_rounds(link: &mut Link<impl Backend>, verbose: bool) -> Result<std::convert::Infallible> {
    let texts = link.messages.domain().pool(1 << 16, 1)?;
    link.post(Work::receive(link.messages.allocate()?))?;
    link.endpoint.proceed(link.connection)?;
    let mut source = decode(&link.settle()?)?;
    loop {
        link.post(Work::read(texts.allocate()?, source))?;
        let mut text = link.settle()?;
        if verbose {
            println!("server ping data: {}", before_nul(&text).escape_ascii());
        }
        let sink = decode(&link.exchange(&[0; MESSAGE])?)?;
        text.truncate(before_nul(&text).len() + 1);
        link.post(Work::write(text, sink))?;
        source = decode(&link.exchange(&[0; MESSAGE])?)?;
    }
}

fn run(mut options: Options) -> Result {
    let verbose = options.verbose;
    if !options.server && !options.client {
        if options.count == 0 {
            (options.count, options.validate, options.verbose) = (3, true, true);
        }
        let (there, here) = verbatim_mock::pair(verbatim_mock::Profile::Roce);
        let (at, (tell, told)) = (there.address(options.port), mpsc::channel());
        let listening = move || tell.send(()).unwrap_or_default();
        let server = std::thread::spawn(move || server(there.backend(), at, verbose, listening));
        if told.recv().is_ok() {
            client(here.backend(), at, &options)?;
        }
        return server.join().map_err(|_| "the server panicked")?;
    }
    let at = match options.address.as_deref() {
        Some(host) => (host, options.port).to_socket_addrs()?.next().ok_or("no such host")?,
        None => SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), options.port),
    };
    if options.server {
        server(options.backend.open()?, at, verbose, || {})
    } else {
        client(options.backend.open()?, at, &options)
    }
}

fn main() -> ExitCode {
    let result = run(Options::parse()).inspect_err(|error| eprintln!("rping: {error}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
