//! `verbatim bench`.
//!
//! Every test but `connect` keeps a window of operations under way (`run`). A [`Traffic`] says what
//! one operation is, on a raw connection or on a channel.
//!
//! [`Traffic`]: run::Traffic

mod connect;
mod progress;
mod raw;
mod report;
mod run;
mod tagged;

use std::time::Duration;

use clap::{ValueEnum, value_parser};
use serde::Serialize;
use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::ChannelConfig;

use self::raw::Raw;
use self::report::Report;
use self::tagged::Tagged;
use crate::common::{
    Address, BackendKind, Client, EventLoop, Output, Request, Result, Route, Setup, seconds, visit,
};
use crate::serve::bench::{RAW_DEPTH, TAGGED_DEPTH, depth};

/// Measure latency, message rate, bandwidth or connects, on a channel or a raw connection
#[derive(Debug, clap::Args)]
pub struct Bench {
    #[arg(
        value_name = "ADDR",
        help = "A `verbatim serve`, as host:port or [v6]:port. Without it, both ends run on the mock"
    )]
    address: Option<Address>,
    /// What to measure
    #[arg(long, value_enum, default_value_t)]
    test: Test,
    /// Use a bare connection instead of a channel
    #[arg(long)]
    raw: bool,
    /// The size of each message, up to 64 MiB [default: 64, or 1 MiB for bandwidth]
    #[arg(long, value_name = "BYTES")]
    #[arg(value_parser = crate::size::up_to(Request::MAX_SIZE))]
    size: Option<u32>,
    /// How many operations to time [default: 10000 for latency, 100000 for rate, otherwise 200]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..1 << 48))]
    count: Option<u64>,
    /// How many may be under way in a rate or bandwidth test, as far as the server has room
    /// [default: 8 for bandwidth; for rate, 2048 on a channel and 128 with --raw]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    window: Option<u32>,
    /// In a raw bandwidth test, read from the server instead of writing to it
    #[arg(long, requires = "raw")]
    read: bool,
    /// On a channel, the longest message that is copied; a longer one goes by rendezvous
    #[arg(long, value_name = "BYTES", default_value_t = ChannelConfig::EAGER_LIMIT)]
    #[arg(conflicts_with = "raw", value_parser = crate::size::up_to(128 << 10))]
    eager_limit: u32,
    /// Poll without sleeping
    #[arg(long)]
    busy: bool,
    /// How long a connect may take, and the server may be silent
    #[arg(long, value_name = "SECS", default_value = "10", value_parser = seconds)]
    timeout: Duration,
    /// What carries the traffic
    #[arg(long, value_enum, default_value_t, requires = "address")]
    backend: BackendKind,
    /// How to connect
    #[arg(long, value_enum, default_value_t)]
    setup: Setup,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum Test {
    /// One message there and back at a time
    #[default]
    Latency,
    /// Small messages, one way
    Rate,
    /// Large messages, one way; with --raw, RDMA writes
    Bandwidth,
    /// Many connects at once
    Connect,
}

impl Bench {
    pub fn run(self, output: Output) -> Result {
        if let Some(problem) = self.misuse() {
            clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, problem).exit();
        }
        output.print(&visit(self.address.as_ref(), self.backend, self.setup, &self)?)
    }

    /// An option that this test would ignore or cannot use.
    fn misuse(&self) -> Option<&'static str> {
        match self.test {
            Test::Latency | Test::Rate | Test::Connect if self.read => {
                Some("--read needs --test bandwidth\n")
            }
            Test::Latency | Test::Connect if self.window.is_some() => {
                Some("--window needs --test rate or --test bandwidth\n")
            }
            Test::Connect if self.size.is_some() => {
                Some("--test connect sends nothing of a --size\n")
            }
            Test::Connect if self.count() > 60_000 => {
                Some("--test connect takes a --count of up to 60000\n")
            }
            Test::Bandwidth if self.size() == 0 => {
                Some("--test bandwidth needs a --size above 0\n")
            }
            _ => None,
        }
    }

    fn size(&self) -> u32 {
        self.size.unwrap_or(match self.test {
            Test::Latency | Test::Rate => 64,
            Test::Bandwidth => 1 << 20,
            Test::Connect => 0,
        })
    }

    fn count(&self) -> u64 {
        self.count.unwrap_or(match self.test {
            Test::Latency => 10_000,
            Test::Rate => 100_000,
            Test::Bandwidth | Test::Connect => 200,
        })
    }

    fn window(&self) -> u32 {
        let room = depth(self.size(), if self.raw { RAW_DEPTH } else { TAGGED_DEPTH });
        match self.test {
            Test::Latency => 1,
            Test::Rate => self.window.unwrap_or(if self.raw { 128 } else { room }).min(room),
            Test::Bandwidth => self.window.unwrap_or(8).min(room),
            Test::Connect => self.count() as u32,
        }
    }
}

impl Client for &Bench {
    type Report = Report;

    fn timeout(&self) -> Duration {
        self.timeout
    }

    fn run<B: Backend>(self, mut endpoint: EventLoop<B>, route: Route) -> Result<Report> {
        endpoint.hurry(self.busy);
        let measured = match self.test {
            Test::Connect => connect::measure(self, &mut endpoint, route),
            _ if self.raw => run::measure(self, &mut endpoint, route, Raw::new(self)),
            _ => run::measure(self, &mut endpoint, route, Tagged::new(self)),
        };
        endpoint.finish(|_, _| {});
        Ok(Report::new(self, route, &measured?))
    }
}
