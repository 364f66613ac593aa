//! `verbatim serve`.

pub mod bench;
mod echo;
mod server;
mod session;

use std::fmt;
use std::net::SocketAddr;

use serde::Serialize;

pub use self::server::Server;
use crate::common::{
    Address, BackendKind, EventLoop, Output, Record, Result, Setup, Stop, resolve,
};

/// Serve ping and bench for any number of clients, until SIGINT or SIGTERM
#[derive(Debug, clap::Args)]
pub struct Serve {
    #[arg(
        value_name = "ADDR",
        help = "Where to listen: host:port or [v6]:port. Port 0 takes a free one"
    )]
    address: Address,
    /// What carries the traffic
    #[arg(long, value_enum, default_value_t)]
    backend: BackendKind,
    /// How clients connect
    #[arg(long, value_enum, default_value_t)]
    setup: Setup,
    #[command(flatten)]
    record: Record,
    /// Poll without sleeping
    #[arg(long)]
    busy: bool,
}

impl Serve {
    pub fn run(self, output: Output) -> Result {
        let addresses = resolve(&self.address)?;
        let mut endpoint = EventLoop::new(self.backend.open()?, &Stop::on_signal()?)?;
        let _recording = self.record.start(&mut endpoint, "serve")?;
        endpoint.hurry(self.busy);
        let server = Server::new(endpoint);
        let announce = |listening| output.print(&Listening { listening, setup: self.setup });
        output.print(&server.run(&addresses, self.setup, announce)?)
    }
}

#[derive(Debug, Serialize)]
struct Listening {
    listening: SocketAddr,
    setup: Setup,
}

impl fmt::Display for Listening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "listening on {}", self.listening)
    }
}
