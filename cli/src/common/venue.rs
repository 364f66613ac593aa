//! Where a client runs: against a real server, or with one of its own on the mock.

use std::net::SocketAddr;
use std::sync::mpsc;
use std::time::Duration;
use std::{fmt, panic, thread};

use serde::Serialize;
use verbatim_mock::Profile;
use verbatim_rdma::backend::{AnyBackend, Backend};
use verbatim_rdma::{Cause, RejectReason, Target};

use super::{
    Address, BackendKind, Context, EventLoop, Failure, Result, Setup, Stop, Text, resolve, scout,
};
use crate::serve::Server;

/// A client of `verbatim serve`, on any backend.
pub trait Client {
    type Report;

    /// How long its connect may take.
    fn timeout(&self) -> Duration;

    fn run<B: Backend>(self, endpoint: EventLoop<B>, route: Route) -> Result<Self::Report>;
}

/// The way to the server.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Route {
    /// `verbs`, `tcp` or `mock`.
    backend: &'static str,
    pub address: SocketAddr,
    setup: Setup,
}

impl Route {
    pub fn target(self) -> Target {
        verbatim_rdma::Setup::from(self.setup).target(self.address)
    }

    pub fn to(self, address: SocketAddr) -> Self {
        Self { address, ..self }
    }

    pub fn to_any(self, addresses: &[SocketAddr]) -> Target {
        verbatim_rdma::Setup::from(self.setup).any(addresses.iter().copied())
    }

    /// Explains why a connect ended, with the server's own reason if it gave one.
    pub fn failure(self, cause: Cause) -> Failure {
        let doing = format!("connecting to {}", self.address);
        match &cause {
            Cause::Rejected { reason: RejectReason::NoListener, .. }
                if self.address.ip().is_unspecified() =>
            {
                Failure::new(
                    format_args!("{doing}, which means this host: {cause}"),
                    "dial an address of the server's own: `verbatim doctor` there lists them",
                )
            }
            Cause::Rejected { reason: RejectReason::NoListener, .. } => Failure::new(
                format_args!("{doing}: {cause}"),
                "start `verbatim serve` there, with the same port, --backend and --setup",
            ),
            Cause::Rejected { reason: RejectReason::Refused, data }
                if data.first().is_some_and(|&byte| byte != 0) =>
            {
                Failure::new(
                    format_args!("{doing}: {cause}, saying \"{}\"", Text(data)),
                    "check that it is `verbatim serve`, of the same version",
                )
            }
            _ => Failure::from(cause).during(doing),
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.backend == BackendKind::Tcp.name() {
            return write!(f, "{} through iWARP over a socket", self.address);
        }
        write!(f, "{} through {}", self.address, self.setup.name())?;
        if self.backend == "mock" {
            f.write_str(", with both ends on the mock (give an ADDR to use a real device)")?;
        }
        Ok(())
    }
}

/// Runs `client` against the server at `address`, or without one against a server on the mock.
pub fn visit<C: Client>(
    address: Option<&Address>,
    backend: BackendKind,
    setup: Setup,
    client: C,
) -> Result<C::Report> {
    let Some(address) = address else { return visit_mock(setup, client) };
    let addresses = resolve(address)?;
    let mut route = Route { backend: backend.name(), address: addresses[0], setup };
    if addresses.len() > 1 {
        let mut endpoint = EventLoop::new(backend.open()?, &Stop::on_signal()?)?;
        let found = scout::find(&mut endpoint, route, &addresses, client.timeout());
        endpoint.finish(|_, _| {});
        route = found?;
    }
    client.run(EventLoop::new(backend.open()?, &Stop::on_signal()?)?, route)
}

fn visit_mock<C: Client>(setup: Setup, client: C) -> Result<C::Report> {
    let (there, here) = verbatim_mock::pair(Profile::Roce);
    let endpoint = EventLoop::new(AnyBackend::new(here.backend()), &Stop::on_signal()?)?;
    let (stop, (announce, announced)) = (Stop::default(), mpsc::channel());
    let serving = EventLoop::new(AnyBackend::new(there.backend()), &stop)?;
    let serve = move || {
        Server::new(serving).run(&[there.address(7471)], setup, |address| {
            let _ = announce.send(address);
            Ok(())
        })
    };
    let server = thread::Builder::new().spawn(serve).context("starting the mock's server")?;
    let report = (announced.recv())
        .map(|address| client.run(endpoint, Route { backend: "mock", address, setup }));
    stop.ask();
    server.join().unwrap_or_else(|panic| panic::resume_unwind(panic))?;
    report.expect("a server that never listened has failed")
}
