//! Between the channel machines and the rest of the endpoint: inputs, needs, events and cancels.

use verbatim_core::channel::wire::Packet;
use verbatim_core::channel::{self, Event as Told, Input, Key, Need, Reply};
use verbatim_core::id::ConnectionId;

use super::store::{Bytes, Loan, Pass, Reach, Use};
use super::{Envelope, Payload, ReceiveError};
use crate::backend::Backend;
use crate::handle::Subject;
use crate::mailbox::Mail;
use crate::{
    CancelToken, Connection, Endpoint, Error, Event, Instant, Interruption, Operation, Refusal,
    Refused, WorkError,
};

impl<B: Backend> Endpoint<B> {
    /// Closes a channel gracefully: delivers all that it has accepted, and says goodbye.
    ///
    /// You can go on receiving. The outcome is the cause in [`Event::Ended`]:
    /// [`Finished`](crate::Cause::Finished), or else what went wrong, by the
    /// [close timeout](super::ChannelConfig::close_timeout) at the latest. A channel that is not ready is simply closed.
    ///
    /// # Errors
    ///
    /// If the peer has closed first, or the channel has ended. Asking twice is no error.
    pub fn finish(&mut self, connection: Connection) -> Result<(), Error> {
        self.own(connection.tag)?;
        self.tick(self.now());
        self.execute_actions();
        self.ask(Input::Finish { connection: connection.id }, Bytes::None)?;
        self.execute_actions();
        Ok(())
    }

    /// Every input to the channels passes here.
    #[inline(always)]
    fn pass(&mut self, input: Input<'_>, bytes: Bytes<'_, '_>) -> Result<Reply, Refusal> {
        self.engine.handle_channel(input, &mut Reach { store: &mut self.channels, bytes })
    }

    /// A call by the user. What follows from it is done at the next turn.
    #[inline(always)]
    pub(super) fn ask(&mut self, input: Input<'_>, bytes: Bytes<'_, '_>) -> Result<Reply, Refusal> {
        let reply = self.pass(input, bytes);
        self.rouse_if_due();
        reply
    }

    /// A call that takes a payload, and gives it back if it is refused.
    #[inline(always)]
    pub(super) fn begin<'a>(
        &mut self,
        payload: Payload,
        context: u64,
        purpose: Use,
        input: impl FnOnce(Key) -> Input<'a>,
    ) -> Result<Operation, Refused<Payload>> {
        let pass = self.channels.lend(payload, context, purpose);
        match self.ask(input(pass.key), Bytes::None) {
            Ok(_) => Ok(Operation { id: Subject::Channel(pass), tag: self.tag }),
            Err(refusal) => Err(self.refuse(pass.key, refusal)),
        }
    }

    #[cold]
    fn refuse(&mut self, key: Key, refusal: Refusal) -> Refused<Payload> {
        Refused::new(refusal, self.channels.take(key, false).payload)
    }

    #[inline(never)]
    pub(crate) fn flush_channels(&mut self) {
        let _ = self.pass(Input::Flush, Bytes::None);
    }

    #[inline(never)]
    pub(crate) fn serve_channels(&mut self) {
        self.count_channel_traffic();
        while let Some(need) = self.engine.need() {
            // No answer to a need is ever refused.
            let _ = match need {
                Need::Packet { block, offset, length } => {
                    let span = self.channels.span(block, offset, length);
                    // SAFETY: the receive has completed. Its slot is posted again only by a flush,
                    // and its block freed only by an advance.
                    let bytes = span.map_or(&[][..], |span| unsafe { span.as_ref() });
                    self.pass(Input::Packet(Packet::new(bytes)), Bytes::None)
                }
                Need::Segments { connection, key } => self.locate(connection, key),
                _ => self.pass(Input::Advance, Bytes::None),
            };
        }
    }

    #[inline(never)]
    fn locate(&mut self, connection: ConnectionId, key: Key) -> Result<Reply, Refusal> {
        let domain = self.domain(self.handle(connection)).ok().cloned();
        let gathered = match self.channels.loan(key).map(|loan| &loan.payload) {
            Some(Payload::Registered(buffers)) => {
                buffers.gather(domain.as_ref(), Some(u32::MAX as usize)).unwrap_or_default()
            }
            _ => Default::default(),
        };
        self.pass(Input::Segments(gathered.segments[..].into()), Bytes::None)
    }

    /// What [`channel_event`](Self::channel_event) makes of a receive that simply succeeded.
    #[inline(always)]
    pub(crate) fn received_plainly(&mut self, key: Key, inner: channel::Envelope) -> Event {
        let Loan { payload, context, .. } = self.channels.take_plainly(key, inner.len());
        let owner = self.tag;
        Event::Received { context, result: Ok(Envelope { inner, owner }), payload, leaked: false }
    }

    #[inline(always)]
    pub(crate) fn channel_event(&mut self, event: Told) -> Option<Event> {
        let Told::Received { key, result, leaked } = event else { return self.other_event(event) };
        let Loan { mut payload, context, purpose, .. } = self.channels.take(key, leaked);
        let result = match (purpose, result) {
            (Use::Undone(reason), _) => Err(ReceiveError::Interrupted(reason)),
            (_, Ok(inner)) => Ok(Envelope { inner, owner: self.tag }),
            (_, Err(error)) => Err(ReceiveError::new(error, self.tag)),
        };
        payload.filled(result.map_or(0, Envelope::len));
        Some(Event::Received { context, result, payload, leaked })
    }

    #[inline(never)]
    fn other_event(&mut self, event: Told) -> Option<Event> {
        Some(match event {
            Told::Sent { connection, key, fate, leaked } => {
                let Loan { payload, context, .. } = self.channels.take(key, leaked);
                Event::Sent { connection: self.handle(connection), context, fate, payload, leaked }
            }
            Told::Waiting { connection } => Event::Waiting { connection: self.handle(connection) },
            Told::Readable { connection } => {
                Event::Readable { connection: self.handle(connection) }
            }
            Told::Accounted { connection, fates } => {
                Event::Accounted { connection: self.handle(connection), fates }
            }
            Told::Granted { connection, key, handle } => {
                let context = self.channels.loan(key)?.context;
                Event::Granted { connection: self.handle(connection), context, handle }
            }
            Told::Returned { connection, key, result } => {
                let loan = self.channels.take(key, result == Err(WorkError::Leaked));
                let (context, buffers) = (loan.context, loan.payload.into_buffers());
                Event::Returned { connection: self.handle(connection), context, result, buffers }
            }
            Told::Transferred { connection, key, result } => {
                let mut loan = self.channels.take(key, result == Err(WorkError::Leaked));
                if let Use::Read(length) = loan.purpose {
                    loan.payload.filled(result.map_or(0, |()| length as usize));
                }
                let (context, buffers) = (loan.context, loan.payload.into_buffers());
                Event::Transferred { connection: self.handle(connection), context, result, buffers }
            }
            _ => return None,
        })
    }

    pub(crate) fn cancel_on_channel(&mut self, pass: Pass) {
        let (key, reason) = (pass.key, Interruption::Cancelled);
        let Some(purpose) = self.channels.live(pass).map(|loan| loan.purpose) else { return };
        // The wait for the peer runs from now, however long the endpoint has slept.
        self.tick(self.now());
        self.execute_actions();
        let reply = self.ask(Input::Cancel { key, reason }, Bytes::None);
        if reply == Ok(Reply::TooLate) && matches!(purpose, Use::Receive | Use::Over) {
            self.undo(key, reason);
        }
        self.execute_actions();
        // It may have set a timer and nothing else.
        self.rouse();
    }

    /// Puts back the message of a receive that has succeeded, if the user has not been told so.
    fn undo(&mut self, key: Key, reason: Interruption) -> Option<()> {
        if self.channels.loan(key)?.purpose == Use::Receive {
            self.note_arrivals();
        }
        let envelope = self.channels.arrived.remove(&key)?;
        self.ask(Input::Restore { envelope, key: Some(key) }, Bytes::None).ok()?;
        self.channels.loan(key)?.purpose = Use::Undone(reason);
        Some(())
    }

    /// Reads the queued events back to where it last did, so that many cancels cost one pass.
    fn note_arrivals(&mut self) {
        for event in self.engine.pending_events().rev() {
            if let verbatim_core::Event::Channel(Told::Received { key, result, .. }) = *event {
                let loan = self.channels.loan(key).filter(|loan| loan.purpose == Use::Receive);
                let Some(loan) = loan else { return };
                loan.purpose = Use::Over;
                self.channels.arrived.extend(result.map(|envelope| (key, envelope)));
            }
        }
    }

    pub(crate) fn linger_on_channel(&mut self, connection: ConnectionId) {
        // One that is closing already lingers all the same.
        let _ = self.ask(Input::Linger { connection }, Bytes::None);
    }

    /// A receive for the whole endpoint belongs to no connection, so no close would end it.
    pub(crate) fn cancel_receives(&mut self) {
        for key in self.channels.receives() {
            let _ = self.ask(Input::Cancel { key, reason: Interruption::Cancelled }, Bytes::None);
        }
    }

    pub(crate) fn set_deadline_on_channel(&mut self, pass: Pass, at: Instant) {
        if self.channels.live(pass).is_some() {
            let _ = self.ask(Input::SetDeadline { key: pass.key, at }, Bytes::None);
            self.rouse();
        }
    }

    pub(crate) fn tie_on_channel(&mut self, pass: Pass, token: &CancelToken) {
        if self.channels.live(pass).is_some() {
            match token.watch(&self.mailbox, Mail::InterruptChannel(pass)) {
                Some(watch) => self.channels.watches.entry(pass.key).or_default().push(watch),
                None => self.cancel_on_channel(pass),
            }
        }
    }
}
