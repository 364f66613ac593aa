//! What is wrong on the way to a server.

use std::time::Duration;

use verbatim_rdma::backend::Backend;

use crate::common::{Client, EventLoop, Result, Route, scout};

/// Connects, and then sends packets of every size.
pub struct Visit(pub Duration);

impl Client for Visit {
    type Report = Route;

    fn timeout(&self) -> Duration {
        self.0
    }

    fn run<B: Backend>(self, mut endpoint: EventLoop<B>, route: Route) -> Result<Route> {
        let found = scout::find(&mut endpoint, route, &[route.address], self.0)
            .and_then(|route| scout::gauge(&mut endpoint, route, self.0));
        endpoint.finish(|_, _| {});
        found?.map_or(Ok(route), Err)
    }
}
