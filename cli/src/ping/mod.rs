//! `verbatim ping`.

mod exchange;
mod pattern;
mod report;

use std::time::Duration;

use clap::value_parser;
use verbatim_rdma::backend::Backend;

use self::exchange::Exchange;
use self::report::Report;
use crate::common::{
    Address, BackendKind, Client, EventLoop, Output, Record, Request, Result, Route, Setup,
    seconds, visit,
};

/// Connect, check every echoed byte, and show the states passed and the round-trip times
#[derive(Debug, clap::Args)]
pub struct Ping {
    #[arg(
        value_name = "ADDR",
        help = "A `verbatim serve`, as host:port or [v6]:port. Without it, both ends run on the mock"
    )]
    address: Option<Address>,
    /// How many messages to send, back to back
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u64).range(1..))]
    count: u64,
    /// The size of each, up to 64 MiB
    #[arg(long, value_name = "BYTES", default_value_t = 64)]
    #[arg(value_parser = crate::size::up_to(Request::MAX_SIZE))]
    size: u32,
    /// How long the connect, and each echo, may take
    #[arg(long, value_name = "SECS", default_value = "10", value_parser = seconds)]
    timeout: Duration,
    /// What carries the traffic
    #[arg(long, value_enum, default_value_t, requires = "address")]
    backend: BackendKind,
    /// How to connect
    #[arg(long, value_enum, default_value_t)]
    setup: Setup,
    #[command(flatten)]
    record: Record,
}

impl Ping {
    pub fn run(self, output: Output) -> Result {
        output.print(&visit(self.address.as_ref(), self.backend, self.setup, &self)?)
    }
}

impl Client for &Ping {
    type Report = Report;

    fn timeout(&self) -> Duration {
        self.timeout
    }

    fn run<B: Backend>(self, mut endpoint: EventLoop<B>, route: Route) -> Result<Report> {
        let _recording = self.record.start(&mut endpoint, "ping")?;
        Exchange::run(self, endpoint, route)
    }
}
