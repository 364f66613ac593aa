//! Calls in a plain loop: the server streams several replies to one request, and hears of a cancel.
//!
//! `rpc` runs both ends on the mock. `rpc serve ADDR` and `rpc call ADDR` use a real device,
//! or with `--backend tcp` a socket.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;

use verbatim_docs::Choice;
use verbatim_rdma::backend::Backend;
use verbatim_rdma::calls::{
    CallConfig, CallError, CallEvent, Calls, Ending, Request, RequestId, Stop,
};
use verbatim_rdma::channel::ChannelConfig;
use verbatim_rdma::{Cause, Config, Endpoint, Event, ListenConfig, RetryPolicy};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Its request is the count of replies, and their size in two bytes. Every byte of a reply is its index.
const REPEAT: u16 = 1;
const BAD_REQUEST: u16 = 400;

fn serve(backend: impl Backend, address: SocketAddr) -> Result {
    let (mut endpoint, mut calls) = (Endpoint::new(backend)?, Calls::new());
    let mut streams = BTreeMap::<RequestId, (Range<u8>, usize)>::new();
    endpoint.listen(address, ListenConfig::new())?;
    loop {
        match endpoint.wait(None).and_then(|event| calls.handle(&mut endpoint, event)) {
            Some(Event::Listening { address, .. }) => println!("listening on {address}"),
            Some(Event::ListenerClosed { cause, .. }) => return Err(cause.into()),
            Some(Event::Incoming(request)) => {
                if let Ok(channel) =
                    endpoint.accept(request, Config::new().channel(ChannelConfig::new()))
                {
                    calls.serve(&mut endpoint, channel, CallConfig::new())?;
                }
            }
            Some(Event::Released { connection, .. }) => endpoint.remove(connection)?,
            _ => {}
        }
        while let Some(event) = calls.poll(&mut endpoint) {
            let request = match event {
                CallEvent::Request { request, method, payload, .. } => {
                    let (REPEAT, Some(&[count, low, high])) = (method, payload.as_slice()) else {
                        calls.finish(&mut endpoint, request, Ending::Fail(BAD_REQUEST));
                        continue;
                    };
                    streams.insert(request, (0..count, u16::from_le_bytes([low, high]).into()));
                    request
                }
                CallEvent::Writable { request, .. } | CallEvent::Cancelled { request, .. } => {
                    request
                }
                _ => continue,
            };
            let Some((left, size)) = streams.get_mut(&request) else { continue };
            let sent = left.clone().try_for_each(|index| {
                calls.reply(&mut endpoint, request, vec![index; *size]).map(|()| left.start += 1)
            });
            if !sent.is_err_and(|refused| refused.error().would_block()) {
                streams.remove(&request);
                calls.finish(&mut endpoint, request, Ending::End);
            }
        }
    }
}

/// Makes two calls at once, and cancels the long one at its second reply.
fn call(backend: impl Backend, server: SocketAddr) -> Result {
    const CALLS: [(&str, u8, u16); 2] = [("short", 3, 10), ("long", 200, 50_000)];
    let (mut endpoint, mut calls, mut open) = (Endpoint::new(backend)?, Calls::new(), CALLS.len());
    let config = Config::new().channel(ChannelConfig::new()).retry(RetryPolicy::new());
    let channel = endpoint.connect(server, config)?;
    for (context, (_, count, size)) in (0..).zip(CALLS) {
        let request = Request::new(REPEAT, [&[count][..], &size.to_le_bytes()].concat());
        calls.call(&mut endpoint, channel, request, context)?;
    }
    loop {
        match endpoint.wait(None).and_then(|event| calls.handle(&mut endpoint, event)) {
            Some(Event::Ended { cause, retrying: false, .. }) if cause != Cause::Finished => {
                return Err(cause.into());
            }
            Some(Event::Released { retry_at: None, .. }) => return Ok(()),
            _ => {}
        }
        while let Some(event) = calls.poll(&mut endpoint) {
            match event {
                CallEvent::Reply { call, context, payload, .. } => {
                    let name = CALLS[context as usize].0;
                    println!("{name}: a reply of {} bytes", payload.len());
                    if name == "long" && payload.into_vec().first() == Some(&1) {
                        calls.cancel(&mut endpoint, call);
                    }
                }
                CallEvent::Ended { context, result, .. } => {
                    match (CALLS[context as usize].0, result) {
                        (name, Ok(())) => println!("{name}: Complete"),
                        (name, Err(CallError::Unknown(Stop::Interrupted(why)))) => {
                            println!("{name}: {why:?}")
                        }
                        (_, Err(error)) => return Err(error.into()),
                    }
                    open -= 1;
                    if open == 0 {
                        endpoint.finish(channel)?;
                    }
                }
                _ => {}
            }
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
