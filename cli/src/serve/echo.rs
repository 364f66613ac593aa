//! Sends each message of a channel back, with its tag.

use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::{ChannelConfig, Filter};
use verbatim_rdma::{Config, Endpoint, Error, Event};

use super::session::Session;
use crate::common::payload_for;

/// One payload goes round. While it is on its way back, the next message waits in the channel.
#[derive(Debug)]
pub struct Echo {
    size: u32,
}

impl Echo {
    /// The channel ends a client that sends more than it announced.
    pub const fn config(size: u32) -> Config {
        Config::new().channel(ChannelConfig::new().message_limit(size).stream_budget(0))
    }

    pub const fn new(size: u32) -> Self {
        Self { size }
    }
}

impl<B: Backend> Session<B> for Echo {
    fn handle(&mut self, endpoint: &mut Endpoint<B>, event: Event) -> Result<(), Error> {
        let (connection, payload) = match event {
            Event::Ready { connection, .. } => {
                (connection, payload_for(endpoint, connection, self.size)?)
            }
            Event::Sent { connection, payload, .. } => (connection, payload),
            Event::Received { result: Ok(envelope), payload, .. } => {
                endpoint.send_message(envelope.connection(), envelope.tag(), payload, 0)?;
                return Ok(());
            }
            _ => return Ok(()),
        };
        endpoint.receive_message(Filter::ANY.on(connection), payload, 0)?;
        Ok(())
    }
}
