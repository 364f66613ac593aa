//! Keeps a window of operations under way, and times them.

use std::collections::VecDeque;
use std::time::Duration;

use verbatim_rdma::backend::Backend;
use verbatim_rdma::{Config, Connection, Endpoint, Event, Instant};

use super::progress::Progress;
use super::report::Measured;
use super::{Bench, Test};
use crate::common::{Context, EventLoop, Failure, Result, Route, Timings};

/// Rounds of the warm-up double, and none starts after this. So they take about twice as long.
const WARM_UP: Duration = Duration::from_millis(200);

/// One kind of operation. Operations are numbered from 1, and finish in order.
pub trait Traffic {
    fn config(&self) -> Config;

    /// Starts an operation, unless that has to wait for an event. `timed` says that the end of this
    /// one must be known as soon as it can be.
    fn start<B: Backend>(
        &mut self,
        endpoint: &mut Endpoint<B>,
        connection: Connection,
        number: u64,
        timed: bool,
    ) -> Result<bool>;

    /// Takes an event, and gives the number of the operation that it finishes, if any.
    fn handle<B: Backend>(
        &mut self,
        endpoint: &mut Endpoint<B>,
        event: Event,
    ) -> Result<Option<u64>>;
}

struct Run<'a, B: Backend, T> {
    endpoint: &'a mut EventLoop<B>,
    connection: Connection,
    traffic: T,
    progress: Progress,
    window: u64,
    /// Reading the clock can cost as much as an operation, so four in a window are timed.
    stride: u64,
    /// A latency is half a round trip.
    legs: u32,
    done: u64,
}

pub fn measure<B: Backend>(
    bench: &Bench,
    endpoint: &mut EventLoop<B>,
    route: Route,
    mut traffic: impl Traffic,
) -> Result<Measured> {
    let connection = endpoint.connect(route.target(), traffic.config().timeout(bench.timeout))?;
    loop {
        let event = endpoint.next()?.ok_or_else(Failure::interrupted)?;
        if let Event::Ended { cause, .. } = event {
            return Err(route.failure(cause));
        }
        let ready = matches!(event, Event::Ready { .. });
        traffic.handle(endpoint, event).context("setting up")?;
        if ready {
            break;
        }
    }
    let (count, window) = (bench.count(), u64::from(bench.window()));
    let progress = Progress::start(endpoint, count, bench.timeout);
    let (stride, legs) = (window.div_ceil(4), if bench.test == Test::Latency { 2 } else { 1 });
    let mut run = Run { endpoint, connection, traffic, progress, window, stride, legs, done: 0 };

    let (began, mut timings, mut round) = (run.endpoint.now(), Timings::new(), 1);
    while round <= count && run.endpoint.now().since(began) < WARM_UP {
        run.round(round, &mut timings, false).context("warming up")?;
        round *= 2;
    }
    let mut timings = Timings::new();
    let elapsed = run.round(count, &mut timings, true).context("measuring")?;
    Ok(Measured { elapsed, timings })
}

impl<B: Backend, T: Traffic> Run<'_, B, T> {
    /// Runs `count` operations to their end, and says how long that took.
    fn round(&mut self, count: u64, timings: &mut Timings, shown: bool) -> Result<Duration> {
        let (first, last, began) = (self.done, self.done + count, self.endpoint.now());
        let (mut started, mut next_timed) = (first, first + self.stride);
        let mut stamps = VecDeque::<(u64, Instant)>::new();
        // One reading of the clock ends an operation and starts the next.
        let mut fresh = Some(began);
        loop {
            while started < last.min(self.done + self.window) {
                let number = started + 1;
                let timed = number == next_timed.min(last);
                if !self.traffic.start(self.endpoint, self.connection, number, timed)? {
                    break;
                }
                if timed {
                    stamps.push_back((number, *fresh.get_or_insert_with(|| self.endpoint.now())));
                    next_timed += self.stride;
                }
                if self.window == 1 {
                    self.endpoint.flush();
                }
                started = number;
            }
            // The books are kept while the next operation is on its way.
            while let Some(&(_, at)) = stamps.front().filter(|stamp| stamp.0 <= self.done) {
                timings.record(fresh.unwrap_or(at).since(at) / self.legs);
                stamps.pop_front();
            }
            if self.done == last {
                break;
            }
            self.take_event(if shown { self.done - first } else { 0 }, started)?;
            let is_over = stamps.front().is_some_and(|stamp| stamp.0 <= self.done);
            fresh = is_over.then(|| self.endpoint.now());
        }
        Ok(self.endpoint.now().since(began))
    }

    #[inline]
    fn take_event(&mut self, shown: u64, started: u64) -> Result {
        match self.endpoint.next()?.ok_or_else(Failure::interrupted)? {
            Event::Timer { .. } => self.progress.tick(self.endpoint, self.done, shown)?,
            Event::Ended { cause, .. } => return Err(cause.into()),
            event => {
                let finished = self.traffic.handle(self.endpoint, event)?;
                self.done = finished.map_or(self.done, |it| it.clamp(self.done, started));
            }
        }
        Ok(())
    }
}

/// Whether a call was taken. If it was refused only for now, or for good, an event will say so.
pub fn taken<T>(result: Result<T, impl Into<verbatim_rdma::Error>>) -> Result<bool> {
    match result.map_err(Into::into) {
        Ok(_) => Ok(true),
        Err(error) if error.would_block() || error.is_ended() => Ok(false),
        Err(error) => Err(error.into()),
    }
}
