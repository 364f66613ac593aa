//! Calls with a stream of replies. However a call ends, it gives its replies in order and then
//! exactly one [`Progress::Done`], with the caller's context and both buffers.

use std::collections::{BTreeMap, VecDeque};

use verbatim_rdma::backend::Backend;
use verbatim_rdma::channel::{Fate, Filter, Payload, ReceiveError};
use verbatim_rdma::{CancelToken, Connection, Endpoint, Error, Event, Refused};

use super::protocol::{CANCEL, END, REPLY, REQUEST, split, tag};

/// The caller's hold on a call. Dropping it, on any thread, cancels the call.
#[derive(Debug)]
#[must_use = "dropping a call cancels it"]
pub struct Call(CancelToken);

impl Call {
    pub fn cancel(&self) {
        self.0.cancel();
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.cancel();
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Complete,
    Cancelled,
    Failed(ReceiveError),
}

#[derive(Debug)]
pub enum Progress<'a, C> {
    Reply(&'a C, &'a [u8]),
    Done { context: C, outcome: Outcome, request: Payload, reply: Payload },
}

/// A call whose send or receive is still out.
struct Pending<C> {
    context: C,
    token: CancelToken,
    sent: Option<(Fate, Payload)>,
    ended: Option<(Outcome, Payload)>,
}

pub struct Client<C> {
    channel: Connection,
    calls: BTreeMap<u64, Pending<C>>,
    last: u64,
    /// Cancels that the channel has had no room for.
    cancels: VecDeque<u64>,
}

/// Takes the replies and the end of one call.
const fn answers(channel: Connection, call: u64) -> Filter {
    Filter::masked(tag(call, REPLY), !1).on(channel)
}

impl<C> Client<C> {
    pub const fn new(channel: Connection) -> Self {
        Self { channel, calls: BTreeMap::new(), last: 0, cancels: VecDeque::new() }
    }

    /// Each reply passes through `reply`, which must be long enough.
    pub fn call(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        request: Payload,
        reply: Vec<u8>,
        context: C,
    ) -> Result<Call, Refused<Payload>> {
        let (call, token) = (self.last + 1, CancelToken::new());
        let send = endpoint.send_message(self.channel, tag(call, REQUEST), request, call)?;
        let receive = endpoint.receive_message(answers(self.channel, call), reply, call)?;
        // Only another endpoint's operation is refused.
        let _ = endpoint.tie(send, &token).and(endpoint.tie(receive, &token));
        self.last = call;
        self.calls.insert(call, Pending { context, token: token.clone(), sent: None, ended: None });
        Ok(Call(token))
    }

    /// Takes each event of the endpoint.
    pub fn handle(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        event: Event,
        mut report: impl FnMut(Progress<'_, C>),
    ) -> Result<(), Error> {
        let call = match event {
            Event::Sent { context: call, fate, payload, .. } => {
                self.calls.entry(call).and_modify(|pending| pending.sent = Some((fate, payload)));
                call
            }
            Event::Received { context: call, result, payload, .. } => {
                let seen = result.map_or_else(ReceiveError::envelope, Some);
                let is_end = seen.is_some_and(|envelope| split(envelope.tag()).1 == END);
                let Some(pending) = self.calls.get_mut(&call) else {
                    return if is_end || seen.is_none() {
                        Ok(())
                    } else {
                        self.discard(endpoint, call)
                    };
                };
                let outcome = match result {
                    Ok(_) if is_end => Outcome::Complete,
                    _ if pending.token.is_cancelled() => Outcome::Cancelled,
                    Err(error) => Outcome::Failed(error),
                    Ok(_) => {
                        report(Progress::Reply(
                            &pending.context,
                            payload.as_slice().unwrap_or(&[]),
                        ));
                        let next =
                            endpoint.receive_message(answers(self.channel, call), payload, call)?;
                        return endpoint.tie(next, &pending.token);
                    }
                };
                pending.ended = Some((outcome, payload));
                call
            }
            Event::Writable { .. } => return self.send_cancels(endpoint),
            _ => return Ok(()),
        };
        if self.calls.get(&call).is_some_and(|it| it.sent.is_some() && it.ended.is_some())
            && let Some(Pending { context, sent, ended, .. }) = self.calls.remove(&call)
            && let Some(((fate, request), (outcome, reply))) = sent.zip(ended)
        {
            report(Progress::Done { context, outcome, request, reply });
            if outcome != Outcome::Complete && fate != Fate::NeverSent {
                self.cancels.push_back(call);
                self.discard(endpoint, call)?;
            }
        }
        self.send_cancels(endpoint)
    }

    /// Replies that nobody takes would fill the channel's backlog, so they are received and dropped.
    fn discard(&self, endpoint: &mut Endpoint<impl Backend>, call: u64) -> Result<(), Error> {
        endpoint.receive_vec(answers(self.channel, call), call)?;
        Ok(())
    }

    fn send_cancels(&mut self, endpoint: &mut Endpoint<impl Backend>) -> Result<(), Error> {
        while let Some(&call) = self.cancels.front() {
            match endpoint.send_copy(self.channel, tag(call, CANCEL), &[]) {
                Err(error) if error.would_block() => break,
                Err(error) if !error.is_ended() => return Err(error),
                _ => self.cancels.pop_front(),
            };
        }
        Ok(())
    }
}
