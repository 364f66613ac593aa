//! A byte stream in a mio loop: the server sends all that it reads back in capitals.
//!
//! `Shouter` and `Upload` know only `Read` and `Write`, and would run as they are on a `TcpStream`.
//! `stream` runs both ends on the mock. `stream serve ADDR` and `stream send ADDR` use a real device,
//! or with `--backend tcp` a socket.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;

use mio::{Events, Interest, Poll, Token};
use verbatim_docs::Choice;
use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::ChannelConfig;
use verbatim_rdma::{Config, Endpoint, Event, ListenConfig, RetryPolicy};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Default)]
struct Shouter {
    unsent: Vec<u8>,
}

impl Shouter {
    /// Returns at the end of the input, or with `WouldBlock`.
    fn advance(&mut self, stream: &mut (impl Read + Write)) -> io::Result<()> {
        loop {
            while !self.unsent.is_empty() {
                let count = stream.write(&self.unsent)?;
                self.unsent.drain(..count);
            }
            let mut bytes = [0; 16 << 10];
            match stream.read(&mut bytes)? {
                0 => return Ok(()),
                count => self.unsent.extend(bytes[..count].to_ascii_uppercase()),
            }
        }
    }
}

struct Upload<'a>(&'a [u8]);

impl Upload<'_> {
    /// Returns when all is written, or with `WouldBlock`.
    fn advance(&mut self, stream: &mut impl Write) -> io::Result<()> {
        while !self.0.is_empty() {
            self.0 = &self.0[stream.write(self.0)?..];
        }
        Ok(())
    }
}

/// Whether it is done.
fn done<T>(result: io::Result<T>) -> io::Result<bool> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
        result => result.map(|_| true),
    }
}

fn serve(backend: impl Backend, address: SocketAddr) -> Result {
    let (mut endpoint, mut clients) = (Endpoint::new(backend)?, BTreeMap::new());
    let (mut poll, mut ready) = (Poll::new()?, Events::with_capacity(16));
    poll.registry().register(&mut endpoint, Token(0), Interest::READABLE)?;
    endpoint.listen(address, ListenConfig::new())?;
    loop {
        poll.poll(&mut ready, None)?;
        while let Some(event) = endpoint.poll_event() {
            match event {
                Event::Listening { address, .. } => println!("listening on {address}"),
                Event::ListenerClosed { cause, .. } => return Err(cause.into()),
                Event::Incoming(request) => {
                    let channel =
                        endpoint.accept(request, Config::new().channel(ChannelConfig::new()))?;
                    clients.insert(channel, Shouter::default());
                }
                // These two stand for a socket's readiness.
                Event::Readable { connection, .. } | Event::Writable { connection, .. } => {
                    let Some(client) = clients.get_mut(&connection) else { continue };
                    // After an error, `Ended` is on its way.
                    if let Ok(true) = done(client.advance(&mut endpoint.stream(connection))) {
                        let _ = endpoint.finish(connection);
                    }
                }
                Event::Ended { connection, .. } => {
                    clients.remove(&connection);
                    endpoint.remove(connection)?;
                }
                _ => {}
            }
        }
    }
}

fn send(backend: impl Backend, server: SocketAddr) -> Result {
    let mut endpoint = Endpoint::new(backend)?;
    let config = Config::new().channel(ChannelConfig::new()).retry(RetryPolicy::new());
    let channel = endpoint.connect(server, config)?;
    let text = "word for word\n".repeat(30_000);
    let (mut upload, mut answer, mut complete) = (Upload(text.as_bytes()), Vec::new(), false);
    loop {
        match endpoint.wait(None) {
            Some(Event::Ended { cause, retrying: false, .. }) if !complete => {
                return Err(cause.into());
            }
            Some(Event::Released { retry_at: None, .. }) => break,
            Some(Event::Ready { .. } | Event::Writable { .. }) => {
                let mut stream = endpoint.stream(channel);
                if done(upload.advance(&mut stream))? {
                    stream.shutdown()?;
                }
            }
            Some(Event::Readable { .. }) => {
                complete =
                    matches!(done(endpoint.stream(channel).read_to_end(&mut answer)), Ok(true));
            }
            _ => {}
        }
    }
    if answer != text.to_ascii_uppercase().as_bytes() {
        return Err("the answer is wrong".into());
    }
    println!("{} bytes came back in capitals", answer.len());
    Ok(())
}

fn main() -> Result {
    let (backend, arguments) = Choice::from_arguments()?;
    match arguments.as_slice() {
        [role, address] if role == "serve" => serve(backend.open()?, address.parse()?),
        [role, address] if role == "send" => send(backend.open()?, address.parse()?),
        [] => {
            let (server, client) = verbatim_mock::pair(verbatim_mock::Profile::Iwarp);
            let address = server.address(7471);
            std::thread::spawn(move || serve(server.backend(), address));
            send(client.backend(), address)
        }
        _ => Err("usage: stream [serve ADDR | send ADDR] [--backend verbs|tcp]".into()),
    }
}
