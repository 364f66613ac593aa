//! Ending an operation early: cancels, deadlines and tokens.

use verbatim_core::Input;
use verbatim_core::channel::{Event as Told, Input as Call, Key, Reply};

use super::reach::Bytes;
use super::{Endpoint, Pending};
use crate::backend::Backend;
use crate::custody::Use;
use crate::handle::{Pass, Subject};
use crate::mail::Mail;
use crate::{CancelToken, Error, Instant, Interruption, Operation};

impl<B: Backend> Endpoint<B> {
    /// Cancels an operation, unless it is finished.
    ///
    /// One that has not gone to the device ends at once. One that has cannot be recalled: it gets
    /// [`Event::Interrupted`](crate::Event::Interrupted) now, and its final event, which may be a
    /// success, when the device lets go. Closing the connection makes it let go.
    ///
    /// On a channel there is only the final event. See the call that began the operation.
    pub fn cancel(&mut self, operation: Operation) -> Result<(), Error> {
        self.own(operation.tag)?;
        match operation.id {
            Subject::Raw { id, .. } => self.tell(Input::Interrupt { operation: id }),
            Subject::Channel(pass) => self.cancel_on_channel(pass),
            Subject::Batch(batch) => self.for_each_transfer(batch, Self::cancel)?,
        }
        Ok(())
    }

    /// Has an operation [cancelled](Self::cancel) as timed out at `deadline`.
    pub fn set_deadline(&mut self, operation: Operation, deadline: Instant) -> Result<(), Error> {
        self.own(operation.tag)?;
        match operation.id {
            Subject::Raw { id, .. } => {
                self.tell(Input::SetDeadline { operation: id, deadline: Some(deadline) })
            }
            Subject::Channel(pass) if self.channels.live(pass).is_some() => {
                let _ = self.ask(Call::SetDeadline { key: pass.key, at: deadline }, Bytes::None);
                self.rouse(Pending::empty());
            }
            Subject::Channel(_) => {}
            Subject::Batch(batch) => {
                self.for_each_transfer(batch, |it, transfer| it.set_deadline(transfer, deadline))?;
            }
        }
        Ok(())
    }

    /// Lets `token` [cancel](Self::cancel) an operation. Do this before you poll or flush, and if
    /// the token is cancelled already the operation never starts.
    pub fn tie(&mut self, operation: Operation, token: &CancelToken) -> Result<(), Error> {
        self.own(operation.tag)?;
        let (mail, watches) = match operation.id {
            // Once it is finished, its key may be another's.
            Subject::Raw { id, connection, key }
                if self.engine.connection(connection).is_some_and(|it| it.can_interrupt(id)) =>
            {
                let shelf = &mut self.sides[connection.slot()].shelves[id.queue() as usize];
                (Mail::Interrupt(id), shelf.get_mut(key).map(|loan| &mut loan.watches))
            }
            Subject::Raw { .. } => return Ok(()),
            Subject::Batch(batch) => {
                return self.for_each_transfer(batch, |it, transfer| it.tie(transfer, token));
            }
            Subject::Channel(pass) => (
                Mail::InterruptChannel(pass),
                self.channels.live(pass).map(|loan| &mut loan.watches),
            ),
        };
        let Some(watches) = watches else { return Ok(()) };
        match token.watch(&self.mailbox, mail) {
            Some(watch) => watches.push(watch),
            None => self.cancel(operation)?,
        }
        Ok(())
    }

    pub(super) fn cancel_on_channel(&mut self, pass: Pass) {
        let (key, reason) = (pass.key, Interruption::Cancelled);
        let Some(purpose) = self.channels.live(pass).map(|loan| loan.purpose) else { return };
        // The wait for the peer runs from now, however long the endpoint has slept.
        self.tick(self.now());
        self.execute_actions();
        let reply = self.ask(Call::Cancel { key, reason }, Bytes::None);
        if reply == Ok(Reply::TooLate) && matches!(purpose, Use::Receive | Use::Over) {
            self.undo(key, reason);
        }
        self.execute_actions();
        // It may have set a timer and nothing else.
        self.rouse(Pending::empty());
    }

    /// Puts back the message of a receive that has succeeded, if the user has not been told so.
    fn undo(&mut self, key: Key, reason: Interruption) -> Option<()> {
        if self.channels.loan(key)?.purpose == Use::Receive {
            self.note_arrivals();
        }
        let envelope = self.channels.arrived.remove(&key)?;
        self.ask(Call::Restore { envelope, key: Some(key) }, Bytes::None).ok()?;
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

    /// A receive for the whole endpoint belongs to no connection, so no close would end it.
    pub(super) fn cancel_receives(&mut self) {
        for key in self.channels.receives() {
            let _ = self.ask(Call::Cancel { key, reason: Interruption::Cancelled }, Bytes::None);
        }
    }
}
