//! The side that calls.

use std::collections::VecDeque;
use std::time::Duration;

use verbatim_core::calls::{Lane, Misconduct, Silence, Step, Word};

use super::{CallEvent, CallId, Calls, Session, Stop, filter, send};
use crate::backend::Backend;
use crate::channel::{Envelope, Fate, Payload, ReceiveError};
use crate::{
    CancelToken, Connection, Endpoint, Error, Instant, Interruption, Operation, Refusal, Refused,
};

/// What to call, and for how long.
#[derive(Debug)]
#[must_use]
pub struct Request {
    method: u16,
    payload: Payload,
    timeout: Option<Duration>,
    token: Option<CancelToken>,
    room: Option<Payload>,
}

impl Request {
    /// A call of `method`, which means what your program says, with no deadline.
    pub fn new(method: u16, payload: impl Into<Payload>) -> Self {
        Self { method, payload: payload.into(), timeout: None, token: None, room: None }
    }

    /// Cancels it as timed out unless its last reply is there this long after the call.
    pub const fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Lets `token` cancel it. If that has been cancelled already, nothing is sent.
    pub fn token(mut self, token: &CancelToken) -> Self {
        self.token = Some(token.clone());
        self
    }

    /// Has the first reply come in `room` if it fits, and not in a new `Vec`. A large one is read
    /// straight into a buffer of the channel's domain.
    pub fn reply_into(mut self, room: impl Into<Payload>) -> Self {
        self.room = Some(room.into());
        self
    }

    fn length(&self) -> Result<u32, Error> {
        self.payload.check_copyable()?;
        self.room.as_ref().map(Payload::room).transpose()?;
        let length = self.payload.len() as u64;
        u32::try_from(length).or(Err(Refusal::MessageTooLong { length, limit: u32::MAX }.into()))
    }
}

/// What a pure machine cannot keep of a call.
#[derive(Debug)]
pub(super) struct Outstanding {
    context: u64,
    payload: Option<Payload>,
    room: Option<Payload>,
    deadline: Option<Instant>,
    token: Option<CancelToken>,
    send: Option<Operation>,
    receive: Option<Operation>,
    /// Whether that only watches.
    discards: bool,
}

impl Outstanding {
    fn interruption(&self, endpoint: &Endpoint<impl Backend>) -> Option<Interruption> {
        if self.token.as_ref().is_some_and(CancelToken::is_cancelled) {
            return Some(Interruption::Cancelled);
        }
        self.deadline.filter(|&deadline| deadline <= endpoint.now()).map(|_| Interruption::TimedOut)
    }
}

impl Calls {
    /// Makes a call. Its [replies](CallEvent::Reply) come in order, and then one [`CallEvent::Ended`].
    ///
    /// It waits here, behind earlier ones, until the channel is ready and the server has room.
    ///
    /// # Errors
    ///
    /// If the endpoint has no such channel, or the request's memory cannot hold a message.
    pub fn call(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        channel: Connection,
        request: Request,
        context: u64,
    ) -> Result<CallId, Refused<Payload>> {
        let checked =
            request.length().and_then(|length| Ok((length, self.session(endpoint, channel)?)));
        let Request { method, payload, timeout, token, room } = request;
        let (length, key) = match checked {
            Ok(checked) => checked,
            Err(error) => return Err(Refused::new(error, payload)),
        };
        let (payload, deadline) = (Some(payload), timeout.map(|timeout| endpoint.now() + timeout));
        let (send, receive, discards) = (None, None, false);
        let call = Outstanding { context, payload, room, deadline, token, send, receive, discards };
        let number = self.sessions[key].caller.call(method, length, call);
        self.advance(endpoint, key);
        Ok(CallId { channel, number })
    }

    /// Cancels a call, unless it has ended. Its server hears of that, and later replies are discarded.
    pub fn cancel(&mut self, endpoint: &mut Endpoint<impl Backend>, call: CallId) {
        let why = Stop::Interrupted(Interruption::Cancelled);
        self.change(endpoint, call.channel, |session| session.caller.give_up(call.number, why));
    }

    /// How many calls wait on a channel because its server is full or has not begun to serve.
    pub fn waiting(&self, channel: Connection) -> usize {
        self.by_channel.get(&channel).map_or(0, |&key| self.sessions[key].caller.waiting())
    }

    pub(crate) fn taken(&mut self, endpoint: &mut Endpoint<impl Backend>, call: CallId) {
        self.change(endpoint, call.channel, |session| session.caller.taken(call.number));
    }
}

impl Session {
    pub(super) fn returned(&mut self, number: u32, fate: Fate, payload: Payload) {
        if let Some(call) = self.caller.data(number) {
            call.payload = Some(payload);
            self.caller.returned(number, fate);
        }
    }

    /// A call's receive has ended.
    pub(super) fn replied(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        number: u32,
        result: Result<Envelope, ReceiveError>,
        payload: Payload,
    ) -> Result<Option<CallEvent>, Misconduct> {
        let Some(&mut Outstanding { context, discards, .. }) = self.caller.data(number) else {
            return Ok(None);
        };
        let silence = match result {
            Ok(envelope) => {
                let call = CallId { channel: self.channel, number };
                let is_reply = self.caller.heard(number, envelope.tag())?;
                return Ok(is_reply.then_some(CallEvent::Reply { call, context, payload }));
            }
            Err(ReceiveError::Truncated(envelope)) if discards => {
                let _ = endpoint.discard(envelope);
                return self.caller.heard(number, envelope.tag()).map(|_| None);
            }
            Err(ReceiveError::Truncated(_)) => Silence::Short,
            Err(ReceiveError::Interrupted(reason)) => Silence::Interrupted(reason),
            Err(ReceiveError::Lost(_)) => Silence::Lost,
            Err(ReceiveError::Closed) => Silence::Final,
        };
        self.caller.unheard(number, silence);
        Ok(None)
    }

    pub(super) fn advance_calls(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        events: &mut VecDeque<CallEvent>,
    ) {
        loop {
            while let Some((number, step)) = self.caller.poll() {
                events.extend(self.take_step(endpoint, number, step));
            }
            if self.send_next(endpoint).is_none() {
                break;
            }
        }
        if self.caller.awaits_welcome()
            && endpoint.state(self.channel).is_ok_and(|it| it < crate::State::Closing)
        {
            self.listen(endpoint, Lane::Welcome);
        }
    }

    fn send_next(&mut self, endpoint: &mut Endpoint<impl Backend>) -> Option<()> {
        let (label, channel) = (self.caller.outgoing()?, self.channel);
        let context = self.context | u64::from(label.number);
        let departure = if matches!(label.word, Word::Request(_)) {
            let call = self.caller.data(label.number)?;
            if let Some(reason) = call.interruption(endpoint) {
                return self.caller.give_up(label.number, Stop::Interrupted(reason));
            }
            let departure;
            (departure, call.send) = send(endpoint, channel, label, &mut call.payload, context)?;
            departure
        } else {
            send(endpoint, channel, label, &mut None, context)?.0
        };
        self.caller.departed(departure);
        Some(())
    }

    fn take_step(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        number: u32,
        step: Step,
    ) -> Option<CallEvent> {
        let (call, channel) = (self.caller.data(number)?, self.channel);
        match step {
            Step::Listen { keep, wait } => {
                let filter = filter(Lane::Replies.filter_for(number), channel);
                let context = self.context | u64::from(number);
                let room = call.room.take();
                call.discards = !keep;
                call.receive = match room {
                    _ if !wait && !matches!(endpoint.peek(filter), Ok(Some(_))) => None,
                    _ if !keep => endpoint.watch(filter, context).ok(),
                    Some(room) => endpoint.receive_message(filter, room, context).ok(),
                    None => endpoint.receive_vec(filter, context).ok(),
                };
                match call.receive {
                    None => _ = self.caller.unheard(number, Silence::Final),
                    // It is this endpoint's own, so neither is refused.
                    Some(receive) if keep => {
                        call.deadline.map(|deadline| endpoint.set_deadline(receive, deadline));
                        call.token.as_ref().map(|token| endpoint.tie(receive, token));
                    }
                    Some(_) => {}
                }
            }
            Step::Hush => endpoint.cancel(call.receive?).ok()?,
            Step::Recall => endpoint.cancel(call.send?).ok()?,
            Step::Ended(result) => {
                let (context, request) = (call.context, call.payload.take());
                return Some(CallEvent::Ended {
                    call: CallId { channel, number },
                    context,
                    result,
                    request,
                });
            }
        }
        None
    }
}
