//! Tagged messages: urgent ones are picked out by a mask, and the rest are probed for their length.
//!
//! `tagged` runs both ends on the mock. `tagged serve ADDR` and `tagged send ADDR` use a real device,
//! or with `--backend tcp` a socket.

#![forbid(unsafe_code)]

use std::net::SocketAddr;

use verbatim_docs::Choice;
use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::{ChannelConfig, Filter};
use verbatim_rdma::{Cause, Config, Endpoint, Event, ListenConfig, RetryPolicy};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The top bit of a tag is its class, and the rest is a number.
const URGENT: u64 = 1 << 63;

fn config() -> Config {
    Config::new().channel(ChannelConfig::new().message_limit(16 << 20))
}

/// Serves one client.
fn serve(backend: impl Backend, address: SocketAddr) -> Result {
    let mut endpoint = Endpoint::new(backend)?;
    endpoint.listen(address, ListenConfig::new())?;
    // These wait for the whole endpoint, so they can be posted before there is any channel.
    for _ in 0..4 {
        endpoint.receive_message(Filter::masked(URGENT, URGENT), Vec::with_capacity(64), 0)?;
    }
    loop {
        let Some(event) = endpoint.wait(None) else { continue };
        match event {
            Event::Listening { address, .. } => println!("listening on {address}"),
            Event::ListenerClosed { cause, .. } => return Err(cause.into()),
            Event::Incoming(request) => drop(endpoint.accept(request, config())?),
            Event::Waiting { .. } => {
                while let Some(claim) = endpoint.claim(Filter::masked(0, URGENT))? {
                    // A large message is read straight into registered memory.
                    let envelope = claim.envelope();
                    let buffer =
                        endpoint.domain(envelope.connection())?.allocate(envelope.len().max(1))?;
                    endpoint.receive_claimed(claim, buffer, 0)?;
                }
            }
            Event::Received { result, payload, .. } => {
                let (envelope, bytes) = (result?, payload.as_slice().unwrap_or_default());
                if envelope.tag() & URGENT == 0 {
                    let right = bytes.iter().all(|&byte| u64::from(byte) == envelope.tag());
                    println!("block {}: {} bytes, all right: {right}", envelope.tag(), bytes.len());
                } else {
                    println!("urgent: {}", bytes.escape_ascii());
                    endpoint.receive_message(Filter::masked(URGENT, URGENT), payload, 0)?;
                }
            }
            Event::Ended { cause, .. } if cause != Cause::Goodbye => return Err(cause.into()),
            Event::Released { .. } => return Ok(()),
            _ => {}
        }
    }
}

fn send(backend: impl Backend, server: SocketAddr) -> Result {
    let mut endpoint = Endpoint::new(backend)?;
    let channel = endpoint.connect(server, config().retry(RetryPolicy::new()))?;
    loop {
        let Some(event) = endpoint.wait(None) else { continue };
        match event {
            Event::Ready { .. } => {
                for (tag, length) in [(1, 100), (2, 100_000), (3, 1_500_000)] {
                    endpoint.send_message(channel, tag.into(), vec![tag; length], tag.into())?;
                }
                endpoint.send_copy(channel, URGENT, b"that is all")?;
                endpoint.finish(channel)?;
            }
            Event::Sent { context, fate, .. } => println!("block {context}: {fate}"),
            Event::Ended { cause, retrying: false, .. } if cause != Cause::Finished => {
                return Err(cause.into());
            }
            Event::Released { retry_at: None, .. } => return Ok(()),
            _ => {}
        }
    }
}

fn main() -> Result {
    let (backend, arguments) = Choice::from_arguments()?;
    match arguments.as_slice() {
        [role, address] if role == "serve" => serve(backend.open()?, address.parse()?),
        [role, address] if role == "send" => send(backend.open()?, address.parse()?),
        [] => {
            let (server, client) = verbatim_mock::pair(verbatim_mock::Profile::Roce);
            let address = server.address(7471);
            let serving = std::thread::spawn(move || serve(server.backend(), address));
            send(client.backend(), address)?;
            serving.join().or(Err("the server panicked"))?
        }
        _ => Err("usage: tagged [serve ADDR | send ADDR] [--backend verbs|tcp]".into()),
    }
}
