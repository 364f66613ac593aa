//! Answers each request with a stream of replies, one at a time, so that a cancel soon takes effect.

use std::collections::{BTreeMap, BTreeSet};

use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::{Envelope, Filter};
use verbatim_rdma::{Connection, Endpoint, Error, Event};

use super::protocol::{self, CANCEL, END, REPLY, REQUEST, split, tag};

/// Give the channels this as their message limit.
pub const REQUEST_LIMIT: u32 = 64 << 10;
const CALLS_PER_CLIENT: usize = 1024;

type CallId = (Connection, u64);

struct Replies {
    next: u8,
    count: u8,
    size: u16,
}

#[derive(Default)]
pub struct Server {
    calls: BTreeMap<CallId, Replies>,
    /// Calls that wait for their channel to be writable.
    stalled: BTreeSet<CallId>,
}

impl Server {
    pub fn new(endpoint: &mut Endpoint<impl Backend>) -> Result<Self, Error> {
        for _ in 0..8 {
            endpoint.receive_message(Filter::ANY, Vec::with_capacity(REQUEST_LIMIT as usize), 0)?;
        }
        Ok(Self::default())
    }

    /// Takes each event of the endpoint's channels.
    pub fn handle(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        event: Event,
    ) -> Result<(), Error> {
        match event {
            Event::Received { result, payload, .. } => {
                if let Ok(envelope) = result {
                    self.take(endpoint, envelope, payload.as_slice().unwrap_or(&[]));
                }
                endpoint.receive_message(Filter::ANY, payload, 0)?;
            }
            Event::Sent { connection, context: call, .. } => {
                self.reply(endpoint, (connection, call))
            }
            Event::Writable { connection, .. } => {
                let ready: Vec<_> =
                    self.stalled.range((connection, 0)..=(connection, u64::MAX)).copied().collect();
                ready.into_iter().for_each(|id| self.reply(endpoint, id));
            }
            Event::Ended { connection, .. } => {
                self.calls.retain(|id, _| id.0 != connection);
                self.stalled.retain(|id| id.0 != connection);
                endpoint.remove(connection)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn take(&mut self, endpoint: &mut Endpoint<impl Backend>, envelope: Envelope, bytes: &[u8]) {
        let (channel, (call, kind)) = (envelope.connection(), split(envelope.tag()));
        let open = self.calls.range((channel, 0)..=(channel, u64::MAX)).count();
        match (kind, self.calls.get_mut(&(channel, call)), protocol::parse(bytes)) {
            (REQUEST, None, Some((count, size))) if open < CALLS_PER_CLIENT => {
                self.calls.insert((channel, call), Replies { next: 0, count, size });
                self.reply(endpoint, (channel, call));
            }
            (CANCEL, Some(replies), _) => replies.count = replies.next,
            // It crossed the call's end.
            (CANCEL, None, _) => {}
            _ => drop(endpoint.close(channel)),
        }
    }

    fn reply(&mut self, endpoint: &mut Endpoint<impl Backend>, id @ (channel, call): CallId) {
        self.stalled.remove(&id);
        let Some(replies) = self.calls.get_mut(&id) else { return };
        let sent = if replies.next < replies.count {
            let reply = vec![replies.next; replies.size.into()];
            let sent = endpoint.send_message(channel, tag(call, REPLY), reply, call);
            sent.map(|_| replies.next += 1).map_err(Error::from)
        } else {
            endpoint.send_copy(channel, tag(call, END), &[]).map(|_| _ = self.calls.remove(&id))
        };
        match sent {
            Ok(()) => {}
            Err(error) if error.would_block() => drop(self.stalled.insert(id)),
            Err(error) => {
                self.calls.remove(&id);
                if !error.is_ended() {
                    let _ = endpoint.close(channel);
                }
            }
        }
    }
}
