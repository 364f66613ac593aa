//! A client that gets a list of messages across a channel that reconnects.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use verbatim_rdma::channel::Fate;
use verbatim_rdma::{Config, Connection, Event};

use super::{accepted, contents, payload};
use crate::sim::{Node, Program, ProgramResult};

const COUNT: u64 = 12;

pub(super) struct Courier {
    server: SocketAddr,
    config: Config,
    channel: Option<Connection>,
    unsent: VecDeque<u64>,
    settled: u64,
}

impl Courier {
    /// Each start of the program needs tags of its own.
    pub fn new(server: SocketAddr, config: Config, first_tag: u64) -> Self {
        Self {
            server,
            config,
            channel: None,
            unsent: (first_tag..first_tag + COUNT).collect(),
            settled: 0,
        }
    }
}

impl Program for Courier {
    fn start(&mut self, node: &mut Node) -> ProgramResult {
        let token = node.token();
        self.channel = Some(node.connect_cancellable(self.server, self.config.clone(), &token)?);
        Ok(())
    }

    fn event(&mut self, node: &mut Node, event: Event) -> ProgramResult {
        match event {
            Event::Sent { context: tag, fate: Fate::NeverSent, .. } => {
                node.reach("a message was never sent");
                self.unsent.push_back(tag);
            }
            Event::Sent { fate, .. } => {
                node.reach(if fate == Fate::Unknown {
                    "a message's fate is unknown"
                } else {
                    "a message was delivered"
                });
                self.settled += 1;
            }
            // A cause that is not worth a retry ends the handle.
            Event::Released { connection, retry_at: None, .. } => {
                let later = node.now() + Duration::from_secs(5);
                node.remove(connection)?;
                node.set_timer(0, later);
                self.channel = None;
            }
            Event::Timer { .. } => self.start(node)?,
            _ => {}
        }
        while let Some((channel, &tag)) = self.channel.zip(self.unsent.front()) {
            let length = (tag * 173 % 900) as usize;
            let message = payload(node, channel, &contents(tag, length), length);
            if accepted(node.send_message(channel, tag, message, tag))?.is_none() {
                break;
            }
            self.unsent.pop_front();
        }
        Ok(())
    }

    fn is_finished(&self) -> bool {
        self.settled == COUNT
    }
}
