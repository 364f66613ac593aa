//! The server's loop: it tells clients apart, and gives each a session.
//!
//! It prints nothing for a client, so that output which nobody reads cannot fill a pipe and stall it.

use std::fmt;
use std::net::SocketAddr;

use serde::Serialize;
use verbatim_rdma::backend::Backend;
use verbatim_rdma::{Config, Connection, Event, Incoming, ListenConfig};

use super::bench::{IDLE, Idle, Memory, Responder, Tagged};
use super::echo::Echo;
use super::session::Session;
use crate::common::{Context, EventLoop, Failure, Request, Result, Service, Setup};

fn session_for<B: Backend>(request: Request) -> (Config, Box<dyn Session<B>>) {
    let responder = |it: Responder| (it.config(), Box::new(it) as Box<dyn Session<B>>);
    match request.service {
        Service::Echo => (Echo::config(request.size), Box::new(Echo::new(request.size))),
        Service::Tagged => (Tagged::config(request.size), Box::new(Tagged::new(request.size))),
        Service::Idle => (Tagged::CONFIG, Box::new(Idle)),
        Service::RawEcho => responder(Responder::echo(request.size)),
        Service::RawSink => responder(Responder::sink(request.size)),
        Service::RawMemory => (Memory::CONFIG, Box::new(Memory::new(request.size))),
        Service::RawIdle => (IDLE, Box::new(Idle)),
    }
}

type Seat<B> = (Connection, Box<dyn Session<B>>);

pub struct Server<B: Backend> {
    endpoint: EventLoop<B>,
    /// By the connection's slot.
    sessions: Vec<Option<Seat<B>>>,
    totals: Totals,
}

impl<B: Backend> Server<B> {
    pub fn new(endpoint: EventLoop<B>) -> Self {
        Self { endpoint, sessions: Vec::new(), totals: Totals::default() }
    }

    /// Serves at the first of `addresses` that can be bound, until it is stopped or its listener
    /// fails. `announce` gets the bound address.
    pub fn run(
        mut self,
        addresses: &[SocketAddr],
        setup: Setup,
        announce: impl Fn(SocketAddr) -> Result,
    ) -> Result<Totals> {
        let result = self.serve(addresses, setup, announce);
        self.endpoint.finish(|_, _| {});
        result.map(|()| self.totals)
    }

    fn serve(
        &mut self,
        addresses: &[SocketAddr],
        setup: Setup,
        announce: impl Fn(SocketAddr) -> Result,
    ) -> Result {
        let (config, mut bound) = (ListenConfig::new().setup(setup.into()), false);
        let [address, others @ ..] = addresses else { return Ok(()) };
        self.endpoint.listen(*address, config)?;
        while let Some(event) = self.endpoint.next()? {
            match event {
                Event::Listening { address, .. } => {
                    bound = true;
                    announce(address)?;
                }
                Event::ListenerClosed { cause, .. } if !bound && !others.is_empty() => {
                    let first = Failure::from(cause).during(format_args!("listening on {address}"));
                    return self.serve(others, setup, announce).map_err(|it| first.and(it, true));
                }
                Event::ListenerClosed { cause, .. } => {
                    return Err(cause).context(format_args!("listening on {address}"));
                }
                Event::Incoming(incoming) => self.admit(incoming),
                Event::Refused { .. } => self.totals.rejected += 1,
                Event::Ended { connection, .. } => self.dismiss(connection),
                event => self.dispatch(event),
            }
        }
        Ok(())
    }

    fn admit(&mut self, incoming: Incoming) {
        let peer = incoming.peer();
        let (config, session) = match Request::find(incoming.private_data()) {
            Ok(request) => session_for(request),
            Err(reason) => {
                tracing::info!(%peer, reason, "rejected");
                self.totals.rejected += 1;
                // Were the reason too long, dropping the request would still reject it.
                return drop(incoming.reject(reason));
            }
        };
        match self.endpoint.accept(incoming, config) {
            Ok(connection) => {
                let slot = connection.id().slot();
                self.sessions.resize_with(self.sessions.len().max(slot + 1), || None);
                self.sessions[slot] = Some((connection, session));
                self.totals.accepted += 1;
            }
            Err(error) => {
                tracing::warn!(%peer, %error, "could not accept");
                self.totals.rejected += 1;
            }
        }
    }

    #[inline]
    fn dispatch(&mut self, event: Event) {
        let Some(connection) = event.connection() else { return };
        if let Some(Some((owner, session))) = self.sessions.get_mut(connection.id().slot())
            && *owner == connection
            && let Err(error) = session.handle(&mut self.endpoint, event)
            && !error.is_ended()
        {
            tracing::warn!(%connection, %error, "dropped a client");
            self.dismiss(connection);
        }
    }

    fn dismiss(&mut self, connection: Connection) {
        let session = self.sessions.get_mut(connection.id().slot());
        if session.and_then(|it| it.take_if(|(owner, _)| *owner == connection)).is_some() {
            // It has a session, so its handle is not stale.
            let _ = self.endpoint.remove(connection);
        }
    }
}

/// What a server has done by the time that it stops.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize)]
pub struct Totals {
    accepted: u64,
    rejected: u64,
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stopped: {} accepted, {} rejected", self.accepted, self.rejected)
    }
}
