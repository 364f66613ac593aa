//! The progress bar, and the watch for a server that has gone silent.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish};
use verbatim_rdma::backend::Backend;
use verbatim_rdma::{Endpoint, Instant};

use crate::common::{Failure, Result};

/// Both run on a timer, so that they cost an operation nothing. The bar shows only on a terminal.
#[derive(Debug)]
pub struct Progress {
    bar: ProgressBar,
    timeout: Duration,
    /// How many operations were done when that last changed, and when.
    latest: (u64, Instant),
}

impl Progress {
    const PERIOD: Duration = Duration::from_millis(100);

    pub fn start(endpoint: &mut Endpoint<impl Backend>, count: u64, timeout: Duration) -> Self {
        let now = endpoint.now();
        endpoint.set_timer(0, now + Self::PERIOD);
        let bar = ProgressBar::new(count).with_finish(ProgressFinish::AndClear);
        Self { bar, timeout, latest: (0, now) }
    }

    /// Call this at each timer event. `timed` is the part of `done` that came after the warm-up.
    pub fn tick(&mut self, endpoint: &mut Endpoint<impl Backend>, done: u64, timed: u64) -> Result {
        let now = endpoint.now();
        endpoint.set_timer(0, now + Self::PERIOD);
        self.bar.set_position(timed);
        if done != self.latest.0 {
            self.latest = (done, now);
        } else if now.since(self.latest.1) > self.timeout {
            return Err(Failure::new(
                format_args!("no operation finished in {:?}", self.timeout),
                "check that the server is still running, or raise --timeout",
            ));
        }
        Ok(())
    }
}
