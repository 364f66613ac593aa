//! What rdma-core's ping-pong programs have in common: their options, and descriptors as text on TCP.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use verbatim_rdma::backend::AnyBackend;
use verbatim_rdma::device::{Gid, Mtu};
use verbatim_rdma::path::PathPolicy;
use verbatim_rdma::{Descriptor, Endpoint};
use verbatim_verbs::Verbs;

/// Any error will do.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// How long the peer may be silent.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// The length of a descriptor's text, with its NUL.
const TEXT: usize = 52;
const DONE: [u8; 5] = *b"done\0";

#[derive(Debug, clap::Parser)]
#[allow(missing_docs, reason = "this text would be the help")]
pub struct Options {
    /// The server to connect to
    host: Option<String>,
    /// The server's TCP port
    #[arg(short, default_value_t = 18515)]
    port: u16,
    /// The index of the local GID, in place of the best one
    #[arg(short)]
    gid_index: Option<u8>,
    /// The size of each message
    #[arg(short, default_value_t = 4096)]
    pub size: usize,
    /// How many messages each side sends
    #[arg(short = 'n', default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    pub iterations: u32,
    /// Run both ends on the mock
    #[arg(long, conflicts_with = "host")]
    mock: bool,
}

/// One end of the TCP connection on which the two sides meet.
#[derive(Debug)]
pub struct Line<'a> {
    stream: TcpStream,
    options: &'a Options,
    /// Whether this side has dialled.
    pub is_client: bool,
}

impl Line<'_> {
    /// The MTU is not in the text, so both sides must assume the same.
    pub fn path(&self) -> PathPolicy {
        self.options
            .gid_index
            .into_iter()
            .fold(PathPolicy::new(), PathPolicy::gid_index)
            .mtu(Mtu::B1024)
    }

    /// Writes `LID:QPN:PSN:GID`. On InfiniBand a GID is given only if one was asked for.
    pub fn write(&mut self, own: &Descriptor) -> Result {
        let gid = own.gid.filter(|_| own.lid == 0 || self.options.gid_index.is_some());
        let gid = u128::from_be_bytes(gid.unwrap_or_default().0);
        let text =
            format!("{:04x}:{:06x}:{:06x}:{gid:032x}", own.lid, own.queue_pair, own.sequence);
        if own.queue_pair != 0 {
            println!("  local address:  {text}");
        }
        Ok(self.stream.write_all(&[text.as_bytes(), b"\0"].concat())?)
    }

    /// Reads the same.
    pub fn read(&mut self) -> Result<Descriptor> {
        let mut bytes = [0; TEXT];
        self.stream
            .read_exact(&mut bytes)
            .map_err(|error| format!("reading the peer's address: {error}"))?;
        let text = &bytes[..TEXT - 1];
        let number = |field| u128::from_str_radix(str::from_utf8(field).ok()?, 16).ok();
        let fields: Option<Vec<u128>> = text.split(|&byte| byte == b':').map(number).collect();
        let Some(&[lid, queue_pair, sequence, gid]) = fields.as_deref() else {
            return Err("the peer's address is not LID:QPN:PSN:GID in hex".into());
        };
        let mut peer = Descriptor::new(queue_pair.try_into()?, sequence.try_into()?);
        peer.lid = lid.try_into()?;
        peer.gid = (gid != 0).then(|| Gid(gid.to_be_bytes()));
        if peer.queue_pair != 0 {
            println!("  remote address: {}", text.escape_ascii());
        }
        Ok(peer)
    }

    /// The client's last word, which it says before it can receive.
    pub fn finish(&mut self) -> Result {
        Ok(if self.is_client {
            self.stream.write_all(&DONE)
        } else {
            self.stream.read_exact(&mut [0; DONE.len()])
        }?)
    }
}

/// Meets the peer and has `play` talk to it. That gives the time of its first message.
pub fn run(
    options: &Options,
    play: fn(&mut Endpoint<AnyBackend>, Line<'_>, &Options) -> Result<Instant>,
) -> Result {
    let side = |backend, stream: TcpStream, is_client| -> Result {
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut endpoint = Endpoint::new(backend)?;
        let start = play(&mut endpoint, Line { stream, options, is_client }, options)?;
        let (count, seconds) = (options.iterations, start.elapsed().as_secs_f64());
        let each = seconds * 1e6 / f64::from(count);
        println!("{count} iters in {seconds:.2} seconds = {each:.2} usec/iter");
        endpoint.close_all();
        while !endpoint.is_idle() {
            endpoint.wait(None);
        }
        Ok(())
    };
    if options.mock {
        let (there, here) = verbatim_mock::pair(verbatim_mock::Profile::Roce);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (near, (far, _)) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?);
        return std::thread::scope(|scope| {
            let server = scope.spawn(|| side(AnyBackend::new(there.backend()), far, false));
            side(AnyBackend::new(here.backend()), near, true)?;
            server.join().map_err(|_| "the server panicked")?
        });
    }
    let backend = AnyBackend::new(Verbs::open()?);
    let everywhere: [SocketAddr; 2] = [
        (Ipv6Addr::UNSPECIFIED, options.port).into(),
        (Ipv4Addr::UNSPECIFIED, options.port).into(),
    ];
    match options.host.as_deref() {
        Some(host) => side(backend, TcpStream::connect((host, options.port))?, true),
        None => side(backend, TcpListener::bind(&everywhere[..])?.accept()?.0, false),
    }
}
