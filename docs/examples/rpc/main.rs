//! Remote calls whose server streams several replies to one request, and which can be cancelled.
//!
//! `rpc` runs both ends on the mock. `rpc serve ADDR` and `rpc call ADDR` use a real device,
//! or with `--backend tcp` a socket.

#![forbid(unsafe_code)]

mod client;
mod protocol;
mod server;

use std::net::SocketAddr;

use verbatim_docs::Choice;
use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::ChannelConfig;
use verbatim_rdma::{Cause, Config, Endpoint, Event, ListenConfig, RetryPolicy};

use self::client::{Client, Progress};
use self::server::Server;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn serve(backend: impl Backend, address: SocketAddr) -> Result {
    let mut endpoint = Endpoint::new(backend)?;
    let mut server = Server::new(&mut endpoint)?;
    let config = Config::new().channel(ChannelConfig::new().message_limit(server::REQUEST_LIMIT));
    endpoint.listen(address, ListenConfig::new())?;
    loop {
        match endpoint.wait(None) {
            Some(Event::Listening { address, .. }) => println!("listening on {address}"),
            Some(Event::ListenerClosed { cause, .. }) => return Err(cause.into()),
            Some(Event::Incoming(request)) => drop(endpoint.accept(request, config.clone())),
            Some(event) => server.handle(&mut endpoint, event)?,
            None => {}
        }
    }
}

/// Makes two calls at once, and drops the long one at its second reply.
fn call(backend: impl Backend, server: SocketAddr) -> Result {
    let mut endpoint = Endpoint::new(backend)?;
    let config = Config::new().channel(ChannelConfig::new()).retry(RetryPolicy::new());
    let channel = endpoint.connect(server, config)?;
    let (mut client, mut calls, mut done) = (Client::new(channel), Vec::new(), 0);
    loop {
        let Some(event) = endpoint.wait(None) else { continue };
        match event {
            Event::Ready { .. } => {
                for (name, count, size) in [("short", 3, 10), ("long", 200, 50_000)] {
                    let (request, reply) =
                        (protocol::request(count, size), Vec::with_capacity(size.into()));
                    calls.push(client.call(&mut endpoint, request.into(), reply, name)?);
                }
            }
            Event::Ended { cause, retrying: false, .. } if cause != Cause::Finished => {
                return Err(cause.into());
            }
            Event::Released { retry_at: None, .. } => return Ok(()),
            event => client.handle(&mut endpoint, event, |progress| match progress {
                Progress::Reply(&name, bytes) => {
                    println!("{name}: a reply of {} bytes", bytes.len());
                    if name == "long" && bytes.first() == Some(&1) {
                        calls.pop();
                    }
                }
                Progress::Done { context, outcome, request, reply } => {
                    println!("{context}: {outcome:?}, and back came {request:?} and {reply:?}");
                    done += 1;
                }
            })?,
        }
        if done == 2 {
            // The second time is no error, until the channel has ended.
            let _ = endpoint.finish(channel);
        }
    }
}

fn main() -> Result {
    let (backend, arguments) = Choice::from_arguments()?;
    match arguments.as_slice() {
        [role, address] if role == "serve" => serve(backend.open()?, address.parse()?),
        [role, address] if role == "call" => call(backend.open()?, address.parse()?),
        [] => {
            let (server, client) = verbatim_mock::pair(verbatim_mock::Profile::InfiniBand);
            let address = server.address(7471);
            std::thread::spawn(move || serve(server.backend(), address));
            call(client.backend(), address)
        }
        _ => Err("usage: rpc [serve ADDR | call ADDR] [--backend verbs|tcp]".into()),
    }
}
