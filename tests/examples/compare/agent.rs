//! Starting a program's server on one host and its client on the other.
//!
//! The client's host sends a line with a program's name, a port and the scale, and gets an empty
//! line once that server listens. The next line, or the end of the stream, stops the server. Only
//! the commands in `programs` can be started this way.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::ValueEnum;

use crate::Result;
use crate::programs::{Place, Program};

const PATIENCE: Duration = Duration::from_secs(120);

/// Ends its process when it is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Repeats `attempt` until it gives something.
fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        sleep(Duration::from_millis(50));
    }
    Err(format!("waited in vain for {what}").into())
}

fn listens(program: Program, place: &Place, port: u16) -> Result<bool> {
    let (table, port, state) = if program.uses_cm(place) {
        let shown = Command::new("rdma").args(["resource", "show", "cm_id"]).output()?;
        (String::from_utf8(shown.stdout)?, format!(":{port}"), " LISTEN ")
    } else {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        (read("/proc/net/tcp") + &read("/proc/net/tcp6"), format!(":{port:04X} "), " 0A ")
    };
    Ok(table.lines().any(|line| line.contains(&port) && line.contains(state)))
}

pub fn serve(listener: &TcpListener) -> Result {
    let ip = listener.local_addr()?.ip();
    let place = Place::of(ip)?;
    let (mut stream, _) = listener.accept()?;
    let mut server = None;
    // No comparison sends this much.
    for line in BufReader::new(stream.try_clone()?.take(1 << 20)).lines() {
        drop(server.take());
        let line = line?;
        let [name, port, scale] = line.split(' ').collect::<Vec<_>>()[..] else {
            return Err("the peer is not a comparison".into());
        };
        let (program, port) = (Program::from_str(name, false)?, port.parse()?);
        let scale = scale.parse::<u16>()?.min(10_000).into();
        let mut command = program.command(true, SocketAddr::new(ip, port), &place, scale)?;
        let running = server.insert(Running(command.stdout(Stdio::null()).spawn()?));
        wait_for("a server to listen", || match running.0.try_wait()? {
            Some(status) => Err(format!("the server of {program} ended with {status}").into()),
            None => Ok(listens(program, &place, port)?.then_some(())),
        })?;
        stream.write_all(b"\n")?;
    }
    Ok(())
}

/// The host that runs the servers.
pub struct Remote {
    stream: TcpStream,
    place: Place,
    runs: u16,
}

impl Remote {
    pub fn connect(address: SocketAddr) -> Result<Self> {
        let stream = wait_for("`compare serve`", || Ok(TcpStream::connect(address).ok()))?;
        Ok(Self { place: Place::of(stream.local_addr()?.ip())?, stream, runs: 0 })
    }

    pub fn measure(&mut self, program: Program, scale: u32) -> Result<(f64, String)> {
        // The last server's port may linger.
        self.runs = self.runs % 1000 + 1;
        let mut at = self.stream.peer_addr()?;
        at.set_port(at.port() + self.runs);
        let name = program.to_possible_value().ok_or("a program without a name")?;
        self.stream.write_all(format!("{} {} {scale}\n", name.get_name(), at.port()).as_bytes())?;
        self.stream.read_exact(&mut [0]).map_err(|_| "the server's side has failed")?;
        let output = program.command(false, at, &self.place, scale)?.output()?;
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        let figure = program.parse(&stdout).filter(|_| output.status.success());
        figure.ok_or_else(|| format!("{program} gave no figure:\n{stdout}{stderr}").into())
    }
}

impl Drop for Remote {
    /// Waits until the last server has been stopped.
    fn drop(&mut self) {
        let _ = self
            .stream
            .shutdown(std::net::Shutdown::Write)
            .and_then(|()| self.stream.read(&mut [0]));
    }
}
