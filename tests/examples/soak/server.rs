//! Sends every message back, on raw connections and on channels.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::mpsc::Sender;

use verbatim_rdma::channel::{self, ChannelConfig, Filter, Payload};
use verbatim_rdma::{Config, Endpoint, Error, Event, ListenConfig, Opcode, Setup};
use verbatim_verbs::Verbs;

use crate::Result;
use crate::pattern::{self, LONGEST, LONGEST_RAW};

/// A client can go at any time, and what was refused for that reason comes back.
fn unless_ended<T, R>(
    result: std::result::Result<T, verbatim_rdma::Refused<R>>,
) -> Result<Option<R>> {
    match result.map_err(verbatim_rdma::Refused::into_parts) {
        Ok(_) => Ok(None),
        Err((error, back)) if is_gone(&error) => Ok(Some(back)),
        Err((error, _)) => Err(error.into()),
    }
}

fn is_gone(error: &Error) -> bool {
    error.is_ended() || matches!(error, Error::Refused(verbatim_rdma::Refusal::StaleHandle))
}

pub fn serve(address: SocketAddr, announce: &Sender<SocketAddr>) -> Result<Infallible> {
    let mut endpoint = Endpoint::new(Verbs::open()?)?;
    endpoint.listen(address, ListenConfig::new())?;
    // iWARP cannot connect out of band, so there the second listener is like the first.
    let setup = if crate::is_iwarp(&endpoint)? { Setup::Cm } else { Setup::Carrier };
    let (mut second, mut stocked) = (Some(ListenConfig::new().setup(setup)), false);
    loop {
        let Some(event) = endpoint.wait(None) else { continue };
        let spent = match event {
            Event::Listening { address: bound, .. } => {
                announce.send(bound)?;
                second.take().map(|config| endpoint.listen(address, config)).transpose()?;
                None
            }
            Event::ListenerClosed { cause, .. } => return Err(cause.into()),
            Event::Incoming(request) => {
                let config = match channel::greeting(request.private_data()) {
                    Ok(_) => Config::new().channel(ChannelConfig::new()),
                    Err(_) => Config::new(),
                };
                endpoint.accept(request, config)?;
                None
            }
            Event::Setup { connection, domain, .. } => {
                let pool = domain.pool(LONGEST_RAW, 8)?;
                while let Ok(buffer) = pool.allocate() {
                    unless_ended(endpoint.receive(connection, buffer, 0))?;
                }
                endpoint.proceed(connection)?;
                None
            }
            // All channels share these, so one that a dead client kept would soon be missed.
            Event::Ready { connection, .. } if !std::mem::replace(&mut stocked, true) => {
                let pool = endpoint.domain(connection)?.pool(LONGEST, 3)?;
                while let Ok(buffer) = pool.allocate() {
                    endpoint.receive_message(Filter::ANY, buffer, 0)?;
                }
                Some(Payload::Heap(vec![1; LONGEST]))
            }
            Event::Completed { connection, opcode, result: Ok(_), buffers, .. } => {
                unless_ended(match opcode {
                    Opcode::Receive => endpoint.send(connection, buffers, 0),
                    _ => endpoint.receive(connection, buffers, 0),
                })?;
                None
            }
            Event::Received { leaked: true, .. } | Event::Sent { leaked: true, .. } => {
                return Err(format!("a buffer leaked: {event:?}").into());
            }
            Event::Received { result: Ok(it), payload, .. } => {
                pattern::check(it.tag(), it.len(), payload.as_slice())?;
                unless_ended(endpoint.send_message(it.connection(), it.tag(), payload, 0))?
            }
            Event::Received { payload, .. } | Event::Sent { payload, .. } => Some(payload),
            Event::Ended { connection, .. } => endpoint.remove(connection).map(|()| None)?,
            Event::Released { leaked, .. } if !leaked.is_empty() => {
                return Err(format!("a connection leaked {leaked:?}").into());
            }
            _ => None,
        };
        if let Some(payload) = spent {
            endpoint.receive_message(Filter::ANY, payload, 0)?;
        }
    }
}
