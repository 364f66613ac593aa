//! The side that serves.

use std::collections::VecDeque;

use verbatim_core::calls::{Callee, Departure, Lane, Misconduct, Notice, Word};

use super::{CallConfig, CallEvent, Calls, RequestId, Session, Stop, send};
use crate::backend::Backend;
use crate::channel::{Envelope, Payload, ReceiveError};
use crate::{Connection, Endpoint, Error, Refusal, Refused};

/// How a server ends a call.
#[derive(Debug)]
#[non_exhaustive]
pub enum Ending {
    /// With its one reply, or its last.
    Answer(Payload),
    /// With no more replies.
    End,
    /// With a code of your own, which the caller gets as [`Failed`](super::CallError::Failed).
    Fail(u16),
    /// Without an answer.
    Drop,
}

impl Calls {
    /// Serves the calls that come on `channel`, from now on and over its reconnects.
    ///
    /// # Errors
    ///
    /// If the endpoint has no such channel, the config cannot work, or it is served already.
    pub fn serve(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        channel: Connection,
        config: CallConfig,
    ) -> Result<(), Error> {
        config.validate()?;
        let key = self.session(endpoint, channel)?;
        let session = &mut self.sessions[key];
        if session.callee.is_some() {
            return Err(Refusal::Served.into());
        }
        session.callee.insert(Callee::new(config)).open();
        session.listen_for_requests(endpoint);
        self.advance(endpoint, key);
        Ok(())
    }

    /// Sends a reply that is not the last.
    ///
    /// # Errors
    ///
    /// It [would block](Error::would_block) while the caller is 16 replies behind, and
    /// [`CallEvent::Writable`] follows. [`Refusal::CallEnded`] says that it wants no more.
    pub fn reply(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        request: RequestId,
        payload: impl Into<Payload>,
    ) -> Result<(), Refused<Payload>> {
        let (payload, key) = (payload.into(), self.by_channel.get(&request.channel).copied());
        if let Err(error) = payload.check_copyable() {
            return Err(Refused::new(error, payload));
        }
        let Some((key, callee)) =
            key.and_then(|key| Some((key, self.sessions[key].callee.as_mut()?)))
        else {
            return Err(Refused::new(Refusal::CallEnded, payload));
        };
        let taken = callee.reply(request.ticket, payload);
        self.advance(endpoint, key);
        taken.map_err(|(refusal, payload)| Refused::new(refusal, payload))
    }

    /// Ends a call, behind its replies. This never blocks, and does nothing the second time.
    ///
    /// An answer that the channel cannot send, such as one over the peer's limit, drops the call.
    pub fn finish(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        request: RequestId,
        ending: Ending,
    ) {
        let (word, payload) = match ending {
            Ending::Answer(payload) if payload.check_copyable().is_ok() => {
                (Word::Last, Some(payload))
            }
            Ending::End => (Word::End, None),
            Ending::Fail(code) => (Word::Fail(code), None),
            Ending::Answer(_) | Ending::Drop => (Word::Dropped, None),
        };
        self.change(endpoint, request.channel, |session| {
            session.callee.as_mut().map(|callee| callee.finish(request.ticket, word, payload))
        });
    }
}

impl Session {
    pub(super) fn listen_for_requests(&mut self, endpoint: &mut Endpoint<impl Backend>) {
        self.listen(endpoint, Lane::Small);
        self.listen(endpoint, Lane::Large);
    }

    /// The receive of one of the two lanes has ended.
    pub(super) fn asked(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        lane: Lane,
        result: Result<Envelope, ReceiveError>,
        payload: Payload,
        serial: u64,
    ) -> Result<Option<CallEvent>, Misconduct> {
        let (Some(callee), channel) = (&mut self.callee, self.channel) else { return Ok(None) };
        let request = match result {
            Ok(envelope) => callee.heard(envelope.tag(), envelope.len() as u32, serial)?,
            Err(ReceiveError::Lost(_)) => None,
            Err(_) if self.listening[..2].contains(&true) => return Ok(None),
            Err(_) => {
                callee.deafen();
                return Ok(Some(CallEvent::NoMoreRequests { channel }));
            }
        };
        self.listen(endpoint, lane);
        let event = |(ticket, method)| CallEvent::Request {
            request: RequestId { channel, ticket },
            method,
            payload,
        };
        Ok(request.map(event))
    }

    pub(super) fn advance_requests(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        events: &mut VecDeque<CallEvent>,
    ) {
        let (Some(callee), channel) = (&mut self.callee, self.channel) else { return };
        // No call has this context, so a reply that comes back is just dropped.
        let context = self.context | Lane::Replies as u64;
        while let Some((label, payload)) = callee.outgoing()
            && let Some((departure, _)) = send(endpoint, channel, label, payload, context)
        {
            match departure {
                Departure::Refused(Stop::Broke) => callee.broke(),
                _ => callee.departed(!matches!(departure, Departure::Refused(_))),
            }
        }
        while let Some((ticket, notice)) = callee.poll() {
            let request = RequestId { channel, ticket };
            events.push_back(match notice {
                Notice::Cancelled => CallEvent::Cancelled { request },
                Notice::Writable => CallEvent::Writable { request },
                Notice::Over(sent) => CallEvent::Served { request, sent },
            });
        }
    }
}
