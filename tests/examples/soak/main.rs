//! Churn, mixed sizes and killed clients against one server, with a watch for wrong bytes and growth.
//!
//! `soak IP SECONDS` needs a device at that address, and nothing else on the host that uses RDMA.
//! The watched process has both roles: a server on one thread, and a client on another. Its
//! children are more clients, which it kills while they are busy.

mod client;
mod pattern;
mod server;
mod usage;

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use verbatim_rdma::Endpoint;
use verbatim_rdma::device::Transport;
use verbatim_verbs::Verbs;

use self::client::Client;
use self::usage::Usage;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Where the server listens through rdma_cm, and over TCP.
type Addresses = [SocketAddr; 2];

/// The client rests this many times as long as it works, so that a soak can run beside other work.
const REST: u32 = 4;
const EPOCHS: u32 = 30;

fn is_iwarp(endpoint: &Endpoint<Verbs>) -> Result<bool> {
    let mut ports = endpoint.devices()?.into_iter().flat_map(|device| device.ports);
    Ok(ports.any(|port| port.transport == Transport::Iwarp))
}

fn kill_a_busy_client(client: &mut Client, [cm, tcp]: Addresses, seed: u64) -> Result {
    let mut child = Command::new(env::current_exe()?)
        .args(["client".into(), cm.to_string(), tcp.to_string(), seed.to_string()])
        .stdout(Stdio::piped())
        .spawn()?;
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().ok_or("no pipe")?).read_line(&mut line)?;
    let rested = client.rest(Duration::from_millis(seed * 37 % 300));
    child.kill()?;
    match child.wait()?.code() {
        Some(code) => Err(format!("a client failed by itself, with status {code}").into()),
        None => rested,
    }
}

/// Waits for the server to clear up after the clients, and fails if it never does.
fn settle(client: &mut Client, baseline: &Usage) -> Result<Usage> {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        client.rest(Duration::from_millis(500))?;
        let usage = Usage::now()?;
        if usage.holds_the_same_as(baseline) {
            return Ok(usage);
        } else if Instant::now() > deadline {
            return Err(format!("it had {baseline}\nand now has {usage}").into());
        }
    }
}

fn soak(ip: &str, length: Duration) -> Result {
    let (announce, announced) = std::sync::mpsc::channel();
    let any_port = SocketAddr::new(ip.parse()?, 0);
    thread::spawn(move || {
        let Err(error) = server::serve(any_port, &announce);
        eprintln!("the server failed: {error}");
        std::process::exit(1);
    });
    let addresses = [announced.recv()?, announced.recv()?];
    let mut client = Client::new(addresses, 0)?;
    client.open_lasting_channel()?;
    let (baseline, began) = (Usage::now()?, Instant::now());
    let (mut samples, mut killed) = (Vec::with_capacity(EPOCHS as usize), 0);
    while samples.is_empty() || began.elapsed() < length {
        let epoch = Instant::now();
        loop {
            let started = Instant::now();
            (0..3).try_for_each(|_| client.episode())?;
            killed += 1;
            kill_a_busy_client(&mut client, addresses, killed)?;
            client.rest((started.elapsed() * REST).min(length / EPOCHS))?;
            if epoch.elapsed() > length / EPOCHS {
                break;
            }
        }
        let usage = settle(&mut client, &baseline)?;
        println!("{:5} s: {}, {killed} killed; {usage}", began.elapsed().as_secs(), client.totals);
        samples.push(usage);
    }
    usage::check_memory(&samples)?;
    println!("no wrong byte, and no growth");
    Ok(())
}

fn main() -> Result {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [role, cm, tcp, seed] if role == "client" => {
            let mut client = Client::new([cm.parse()?, tcp.parse()?], seed.parse()?)?;
            println!("busy");
            loop {
                client.episode()?;
            }
        }
        [ip, seconds] => soak(ip, Duration::from_secs(seconds.parse()?)),
        _ => Err("usage: soak IP SECONDS".into()),
    }
}
