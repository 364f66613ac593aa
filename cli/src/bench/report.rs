//! What a benchmark found.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::{Bench, Test};
use crate::common::{Route, Summary, Timings};

#[derive(Debug)]
pub struct Measured {
    pub elapsed: Duration,
    pub timings: Timings,
}

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    route: Route,
    test: Test,
    raw: bool,
    operation: &'static str,
    size: u32,
    count: u64,
    window: u32,
    seconds: f64,
    /// Operations, each of which is a whole round trip in a latency test.
    per_second: f64,
    /// In one direction.
    bytes_per_second: f64,
    #[serde(flatten)]
    times: Summary,
}

impl Report {
    pub(super) fn new(bench: &Bench, route: Route, measured: &Measured) -> Self {
        let (test, raw, size, count) = (bench.test, bench.raw, bench.size(), bench.count());
        let operation = match test {
            Test::Latency => "round trip",
            Test::Connect => "connect",
            Test::Bandwidth if bench.read => "read",
            Test::Bandwidth if raw => "write",
            Test::Rate | Test::Bandwidth => "message",
        };
        let seconds = measured.elapsed.as_secs_f64().max(1e-9);
        let per_second = count as f64 / seconds;
        let (bytes_per_second, times) = (per_second * f64::from(size), measured.timings.summary());
        let window = bench.window();
        Self {
            route,
            test,
            raw,
            operation,
            size,
            count,
            window,
            seconds,
            per_second,
            bytes_per_second,
            times,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { route, operation, size, count, window, seconds, per_second, times, .. } = self;
        writeln!(f, "{} to {route}", if self.raw { "raw connection" } else { "channel" })?;
        write!(f, "{count} {operation}{}", if *count == 1 { "" } else { "s" })?;
        if self.test != Test::Connect {
            write!(f, " of {size} bytes")?;
        }
        write!(f, ", {window} at a time, in {seconds:.3} s: {per_second:.0} a second")?;
        if self.test != Test::Connect {
            write!(f, ", {:.2} MiB/s", self.bytes_per_second / f64::from(1 << 20))?;
        }
        let what = match self.test {
            Test::Latency => "half a round trip",
            Test::Connect => "until ready",
            Test::Rate | Test::Bandwidth => "until acknowledged",
        };
        write!(f, "\n{what}: {times}")
    }
}
