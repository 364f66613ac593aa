//! Tagged messages on a channel.

use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::{ChannelConfig, Filter};
use verbatim_rdma::{Config, Connection, Endpoint, Event, SharedBuffer};

use super::run::{Traffic, taken};
use super::{Bench, Test};
use crate::common::{Failure, Request, Result, Service};
use crate::serve::bench::{ACKNOWLEDGE, ECHO, NUMBER, filled, post_receives};

#[derive(Debug)]
pub struct Tagged {
    size: u32,
    eager_limit: u32,
    /// What a timed message asks of the server.
    wish: u64,
    /// From `Ready` on.
    message: Option<SharedBuffer>,
}

impl Tagged {
    pub fn new(bench: &Bench) -> Self {
        let wish = if bench.test == Test::Latency { ECHO } else { ACKNOWLEDGE };
        Self { size: bench.size(), eager_limit: bench.eager_limit, wish, message: None }
    }
}

impl Traffic for Tagged {
    fn config(&self) -> Config {
        let request = Request { service: Service::Tagged, size: self.size };
        let channel = ChannelConfig::new().eager_limit(self.eager_limit);
        Config::new().channel(channel).private_data(request.encode())
    }

    #[inline]
    fn start<B: Backend>(
        &mut self,
        endpoint: &mut Endpoint<B>,
        channel: Connection,
        number: u64,
        timed: bool,
    ) -> Result<bool> {
        let Some(message) = &self.message else { return Ok(false) };
        let tag = if timed { number | self.wish } else { number };
        if self.size <= self.eager_limit {
            taken(endpoint.send_copy(channel, tag, message))
        } else {
            taken(endpoint.send_message(channel, tag, message.clone(), 0))
        }
    }

    #[inline]
    fn handle<B: Backend>(
        &mut self,
        endpoint: &mut Endpoint<B>,
        event: Event,
    ) -> Result<Option<u64>> {
        match event {
            Event::Received { result: Ok(envelope), payload, .. } => {
                taken(endpoint.receive_message(Filter::ANY.on(envelope.connection()), payload, 0))?;
                return Ok(Some(envelope.tag() & NUMBER));
            }
            Event::Received {
                result: Err(error @ verbatim_rdma::channel::ReceiveError::Truncated(_)),
                ..
            } => {
                return Err(Failure::new(error, "check that the server is `verbatim serve`"));
            }
            Event::Ready { connection, .. } => {
                self.message = Some(filled(endpoint.domain(connection)?, self.size as usize)?);
                let (size, count) = if self.wish == ECHO { (self.size, 2) } else { (0, 8) };
                post_receives(endpoint, connection, size, count)?;
            }
            _ => {}
        }
        Ok(None)
    }
}
