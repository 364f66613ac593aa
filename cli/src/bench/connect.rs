//! Many connects at once.

use std::time::Duration;

use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::ChannelConfig;
use verbatim_rdma::{Config, Event};

use super::Bench;
use super::progress::Progress;
use super::report::Measured;
use crate::common::{EventLoop, Failure, Request, Result, Route, Service, Timings};
use crate::serve::bench::IDLE;

pub fn measure<B: Backend>(
    bench: &Bench,
    endpoint: &mut EventLoop<B>,
    route: Route,
) -> Result<Measured> {
    let (service, config) = match bench.raw {
        true => (Service::RawIdle, IDLE),
        false => (Service::Idle, Config::new().channel(ChannelConfig::new())),
    };
    let config = config.private_data(Request { service, size: 0 }.encode()).timeout(bench.timeout);
    // The first connection opens the device and finds the peer. It stays, and is not timed.
    connect(endpoint, route, &config, 1)?;
    connect(endpoint, route, &config, bench.count())
}

/// Each connect is timed from the start of them all.
fn connect<B: Backend>(
    endpoint: &mut EventLoop<B>,
    route: Route,
    config: &Config,
    count: u64,
) -> Result<Measured> {
    // Each connect has its own deadline.
    let mut progress = Progress::start(endpoint, count, Duration::MAX);
    let (mut timings, mut ready) = (Timings::new(), 0);
    let began = endpoint.now();
    for _ in 0..count {
        endpoint.connect(route.target(), config.clone())?;
    }
    while ready < count {
        match endpoint.next()?.ok_or_else(Failure::interrupted)? {
            Event::Setup { connection, .. } => endpoint.proceed(connection)?,
            Event::Ready { .. } => {
                timings.record(endpoint.now().since(began));
                ready += 1;
            }
            Event::Ended { cause, .. } => return Err(route.failure(cause)),
            Event::Timer { .. } => progress.tick(endpoint, ready, ready)?,
            _ => {}
        }
    }
    Ok(Measured { elapsed: endpoint.now().since(began), timings })
}
