//! An echo server and its client, in mio loops that run unchanged on any backend.
//!
//! `echo` runs both on the mock. `echo serve ADDR` and `echo send ADDR` use a real device,
//! or with `--backend tcp` a socket.

#![forbid(unsafe_code)]

use std::net::SocketAddr;

use mio::{Events, Interest, Poll, Token};
use verbatim_docs::Choice;
use verbatim_rdma::backend::Backend;
use verbatim_rdma::{Buffers, Config, Endpoint, Event, ListenConfig, Opcode, RetryPolicy};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const LINES: [&str; 3] = ["one", "two", "three"];

/// Gives each event to `handle`, until that returns false.
fn run<B: Backend>(
    mut endpoint: Endpoint<B>,
    mut handle: impl FnMut(&mut Endpoint<B>, Event) -> Result<bool>,
) -> Result {
    let (mut poll, mut ready) = (Poll::new()?, Events::with_capacity(16));
    poll.registry().register(&mut endpoint, Token(0), Interest::READABLE)?;
    loop {
        poll.poll(&mut ready, None)?;
        while let Some(event) = endpoint.poll_event() {
            if !handle(&mut endpoint, event)? {
                return Ok(());
            }
        }
    }
}

fn serve(backend: impl Backend, address: SocketAddr) -> Result {
    let mut endpoint = Endpoint::new(backend)?;
    endpoint.listen(address, ListenConfig::new())?;
    run(endpoint, |endpoint, event| {
        match event {
            Event::Listening { address, .. } => println!("listening on {address}"),
            Event::ListenerClosed { cause, .. } => return Err(cause.into()),
            Event::Incoming(request) => drop(endpoint.accept(request, Config::new())?),
            Event::Setup { connection, domain, .. } => {
                // One buffer is always posted while the other is being sent back.
                let pool = domain.pool(4096, 2)?;
                while let Ok(buffer) = pool.allocate() {
                    endpoint.receive(connection, buffer, 0)?;
                }
                endpoint.proceed(connection)?;
            }
            // These are refused only if the client has just gone, and then `Ended` follows.
            Event::Completed { connection, opcode, result: Ok(_), buffers, .. } => match opcode {
                Opcode::Receive => drop(endpoint.send(connection, buffers, 0)),
                _ => drop(endpoint.receive(connection, buffers, 0)),
            },
            Event::Ended { connection, .. } => endpoint.remove(connection)?,
            _ => {}
        }
        Ok(true)
    })
}

fn send(backend: impl Backend, server: SocketAddr) -> Result {
    let mut endpoint = Endpoint::new(backend)?;
    let connection = endpoint.connect(server, Config::new().retry(RetryPolicy::new()))?;
    let (mut lines, mut done) = (LINES.into_iter(), false);
    run(endpoint, |endpoint, event| {
        let mut buffer = match event {
            Event::Setup { domain, .. } => {
                endpoint.receive(connection, domain.allocate(4096)?, 0)?;
                return Ok(endpoint.proceed(connection).map(|()| true)?);
            }
            Event::Ready { .. } => endpoint.domain(connection)?.allocate(4096)?,
            Event::Completed { opcode: Opcode::Receive, result: Ok(_), buffers, .. } => {
                let Buffers::One(echo) = buffers else { return Ok(true) };
                println!("echo: {}", echo.escape_ascii());
                endpoint.receive(connection, echo.domain().allocate(4096)?, 0)?;
                echo
            }
            Event::Ended { cause, retrying: false, .. } if !done => return Err(cause.into()),
            Event::Released { .. } => return Ok(!done),
            _ => return Ok(true),
        };
        if let Some(line) = lines.next() {
            buffer.clear();
            buffer.extend_from_slice(line.as_bytes())?;
            endpoint.send(connection, buffer, 0)?;
        } else {
            done = true;
            endpoint.close(connection)?;
        }
        Ok(true)
    })
}

fn main() -> Result {
    let (backend, arguments) = Choice::from_arguments()?;
    match arguments.as_slice() {
        [role, address] if role == "serve" => serve(backend.open()?, address.parse()?),
        [role, address] if role == "send" => send(backend.open()?, address.parse()?),
        [] => {
            let (server, client) = verbatim_mock::pair(verbatim_mock::Profile::Roce);
            let address = server.address(7471);
            std::thread::spawn(move || serve(server.backend(), address));
            send(client.backend(), address)
        }
        _ => Err("usage: echo [serve ADDR | send ADDR] [--backend verbs|tcp]".into()),
    }
}
