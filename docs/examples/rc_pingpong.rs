//! rdma-core's `ibv_rc_pingpong`: a connection whose descriptors travel in someone else's format.
//!
//! Without a host it is the server. The two swap descriptors as text over TCP, and then take turns
//! to send. With `--mock`, both ends run on the mock.

#![forbid(unsafe_code)]

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use verbatim_rdma::backend::Backend;
use verbatim_rdma::device::{Gid, Mtu};
use verbatim_rdma::path::PathPolicy;
use verbatim_rdma::{Config, Descriptor, Endpoint, Event, Opcode, Target};
use verbatim_verbs::Verbs;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The length of a descriptor's text, with its NUL.
const TEXT: usize = 52;
const DONE: [u8; 5] = *b"done\0";
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Parser)]
struct Options {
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
    size: usize,
    /// How many messages each side sends
    #[arg(short = 'n', default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    iterations: u32,
    /// Run both ends on the mock
    #[arg(long, conflicts_with = "host")]
    mock: bool,
}

/// Writes `LID:QPN:PSN:GID`. On InfiniBand a GID is given only if one was asked for.
fn write_descriptor(line: &mut TcpStream, own: &Descriptor, options: &Options) -> Result {
    let gid = own.gid.filter(|_| own.lid == 0 || options.gid_index.is_some());
    let gid = u128::from_be_bytes(gid.unwrap_or_default().0);
    let text = format!("{:04x}:{:06x}:{:06x}:{gid:032x}", own.lid, own.queue_pair, own.sequence);
    println!("  local address:  {text}");
    Ok(line.write_all(&[text.as_bytes(), b"\0"].concat())?)
}

fn read_descriptor(line: &mut TcpStream) -> Result<Descriptor> {
    let mut bytes = [0; TEXT];
    line.read_exact(&mut bytes).map_err(|error| format!("reading the peer's address: {error}"))?;
    let text = &bytes[..TEXT - 1];
    println!("  remote address: {}", text.escape_ascii());
    let number = |field| u128::from_str_radix(str::from_utf8(field).ok()?, 16).ok();
    let fields: Option<Vec<u128>> = text.split(|&byte| byte == b':').map(number).collect();
    let Some(&[lid, queue_pair, sequence, gid]) = fields.as_deref() else {
        return Err("the peer's address is not LID:QPN:PSN:GID in hex".into());
    };
    let mut peer = Descriptor::new(queue_pair.try_into()?, sequence.try_into()?);
    peer.lid = lid.try_into()?;
    peer.gid = (gid != 0).then(|| Gid(gid.to_be_bytes()));
    Ok(peer)
}

fn play(backend: impl Backend, mut line: TcpStream, is_client: bool, options: &Options) -> Result {
    line.set_read_timeout(Some(PATIENCE))?;
    // The MTU is not in the text, so both sides must assume the same.
    let path = options.gid_index.into_iter().fold(PathPolicy::new(), PathPolicy::gid_index);
    let config = Config::new().path(path.mtu(Mtu::B1024));
    let target =
        if is_client { Target::Offer } else { Target::Answer(read_descriptor(&mut line)?.into()) };
    let mut endpoint = Endpoint::new(backend)?;
    let connection = endpoint.connect(target, config)?;

    let (mut payload, mut start) = (None, Instant::now());
    let (mut posted, mut sent, mut received) = (0, 0, 0);
    while sent.min(received) < options.iterations {
        match endpoint.wait(Some(PATIENCE)).ok_or("the peer has gone silent")? {
            Event::Setup { domain, .. } => {
                let pool = domain.pool(options.size.max(1), 4)?;
                let mut message = pool.allocate()?;
                message.resize(options.size, 0x7b)?;
                payload = Some(message.freeze());
                while let Ok(buffer) = pool.allocate() {
                    endpoint.receive(connection, buffer, 0)?;
                }
                endpoint.proceed(connection)?;
            }
            Event::Descriptor { descriptor, .. } => {
                write_descriptor(&mut line, &descriptor, options)?;
                if is_client {
                    // The server answers only once its queue pair can receive.
                    endpoint.supply(connection, read_descriptor(&mut line)?)?;
                    endpoint.confirm(connection)?;
                    line.write_all(&DONE)?;
                } else {
                    // The client says this before it can receive, so its first message is the proof.
                    line.read_exact(&mut [0; DONE.len()])?;
                }
                start = Instant::now();
            }
            Event::Completed { opcode: Opcode::Send, result: Ok(_), .. } => sent += 1,
            Event::Completed { result: Ok(_), buffers, .. } => {
                received += 1;
                endpoint.receive(connection, buffers, 0)?;
            }
            Event::Ended { cause, .. } => return Err(cause.into()),
            _ => {}
        }
        // The client is one message ahead. A send that is posted early waits for `Ready`.
        if let Some(payload) = &payload
            && posted < options.iterations.min(received + u32::from(is_client))
        {
            endpoint.send(connection, payload.clone(), 0)?;
            posted += 1;
        }
    }
    let seconds = start.elapsed().as_secs_f64();
    let each = seconds * 1e6 / f64::from(sent);
    println!("{sent} iters in {seconds:.2} seconds = {each:.2} usec/iter");
    endpoint.close_all();
    while !endpoint.is_idle() {
        endpoint.wait(None);
    }
    Ok(())
}

fn run(options: &Options) -> Result {
    if options.mock {
        let (there, here) = verbatim_mock::pair(verbatim_mock::Profile::Roce);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (near, (far, _)) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?);
        return std::thread::scope(|scope| {
            let server = scope.spawn(|| play(there.backend(), far, false, options));
            play(here.backend(), near, true, options)?;
            server.join().map_err(|_| "the server panicked")?
        });
    }
    let backend = Verbs::open()?;
    let everywhere: [SocketAddr; 2] = [
        (Ipv6Addr::UNSPECIFIED, options.port).into(),
        (Ipv4Addr::UNSPECIFIED, options.port).into(),
    ];
    match options.host.as_deref() {
        Some(host) => play(backend, TcpStream::connect((host, options.port))?, true, options),
        None => play(backend, TcpListener::bind(&everywhere[..])?.accept()?.0, false, options),
    }
}

fn main() -> ExitCode {
    let result = run(&Options::parse()).inspect_err(|error| eprintln!("rc_pingpong: {error}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
