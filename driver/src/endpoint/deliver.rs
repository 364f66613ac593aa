//! The engine's events on their way to the user, with their memory.

use std::sync::Arc;

use verbatim_core::id::ConnectionId;
use verbatim_core::{Event as Told, Input, Rejection, Request, channel};

use super::Endpoint;
use super::atomics::fetched;
use super::side::Side;
use super::work::give_back;
use crate::backend::Backend;
use crate::cancel::Watch;
use crate::custody::{Loan, Receipt, Use};
use crate::event::Received;
use crate::incoming::Unanswered;
use crate::journal::Entry;
use crate::{Cause, Event, Exposure, Incoming, Listener, State, WorkError};

impl<B: Backend> Endpoint<B> {
    #[inline(always)]
    pub(super) fn next_event(&mut self) -> Option<Event> {
        if let Some(completed) = self.next_success() {
            return Some(completed.into());
        }
        match self.next_message() {
            Some(Received { context, envelope, payload }) => {
                Some(Event::Received { context, result: Ok(envelope), payload, leaked: false })
            }
            None => self.queued_event(),
        }
    }

    #[inline(never)]
    pub(super) fn queued_event(&mut self) -> Option<Event> {
        while let Some(told) = self.engine.poll_event() {
            if let event @ Some(_) = self.translate(told) {
                return event;
            }
        }
        self.own_events.pop_front()
    }

    /// The loan that the engine knows by `context`, of the connection in `slot`.
    pub(super) fn loan(&mut self, slot: usize, context: u64) -> Option<&mut Loan> {
        match Receipt::of(context) {
            Receipt::Operation(queue, key) => {
                self.sides.get_mut(slot)?.shelves[queue as usize].get_mut(key)
            }
            Receipt::Exposure(key) => {
                self.custody.exposures.get_mut(key as usize).map(|(loan, _)| loan)
            }
            Receipt::Shared(key) => self.custody.shared_receives.get_mut(key as usize),
        }
    }

    /// `None` once the slot has gone to a later connection.
    pub(super) fn side(&mut self, id: ConnectionId) -> Option<&mut Side> {
        self.sides.get_mut(id.slot()).filter(|side| side.id == id)
    }

    #[inline(never)]
    fn translate(&mut self, event: Told) -> Option<Event> {
        let tag = self.tag;
        let listener = |id| Listener { id, tag };
        if let Told::Completed { connection: id, context: receipt, opcode, result } = event {
            let side = &mut self.sides[id.slot()];
            side.count(id, opcode, result.ok().map(|transfer| transfer.length));
            if let Receipt::Shared(key) = Receipt::of(receipt) {
                return Some(self.shared_receive_taken(id, key, result));
            }
            let shelf = &mut side.shelves[opcode.queue() as usize];
            let (buffers, context) = give_back(shelf, &mut self.tap, id, receipt, opcode, result);
            let connection = self.handle(id);
            return Some(match opcode.is_atomic() {
                true => fetched(connection, context, result.map(drop), buffers),
                false => Event::Completed { connection, context, opcode, result, buffers },
            });
        }
        if let Told::Channel(event) = event {
            let key =
                if let channel::Event::Transferred { key, .. } = event { Some(key) } else { None };
            let purpose = key.and_then(|key| Some(self.channels.loan(key)?.purpose));
            let member = key.and_then(|key| self.batches.members.remove(&key));
            return match (self.channel_event(event).inspect(|event| self.tap.told(event))?, member)
            {
                (Event::Transferred { result, buffers, .. }, Some(member)) => {
                    self.batches.take_back(member, result, buffers)
                }
                (Event::Transferred { connection, context, result, buffers }, None)
                    if purpose == Some(Use::Atomic) =>
                {
                    Some(fetched(connection, context, result, buffers))
                }
                (event, _) => Some(event),
            };
        }
        self.tap.note(|| Entry::Event(event.clone()));
        let event = match event {
            Told::Setup { connection } => self.setup(connection)?,
            Told::Descriptor { connection, descriptor } => {
                self.still_connecting(connection)?;
                Event::Descriptor { connection: self.handle(connection), descriptor: *descriptor }
            }
            Told::Ready { connection } => self.ready(connection)?,
            Told::Interrupted { connection, context: key, reason } => {
                let (connection, context) =
                    (self.handle(connection), self.loan(connection.slot(), key)?.context);
                Event::Interrupted { connection, context, reason }
            }
            Told::Writable { connection } => {
                Event::Writable { connection: self.handle(connection) }
            }
            Told::Exposed { connection, context: key, exposure: id, remote, .. } => {
                let (connection, context) =
                    (self.handle(connection), self.loan(connection.slot(), key)?.context);
                let exposure = Exposure { id, tag, key: Receipt::key(key) };
                Event::Exposed { connection, context, exposure, remote }
            }
            Told::Invalidated { connection, context: key } => {
                let context = self.loan(connection.slot(), key)?.context;
                Event::Invalidated { connection: self.handle(connection), context }
            }
            Told::Revoked { connection, context: key, result } => {
                let (Loan { mut buffers, context, .. }, _) =
                    self.custody.exposures.remove(Receipt::key(key) as usize);
                if result == Err(WorkError::Leaked) {
                    std::mem::forget(std::mem::take(&mut buffers));
                }
                Event::Revoked { connection: self.handle(connection), context, result, buffers }
            }
            Told::Ended { connection, cause, retrying } => self.ended(connection, *cause, retrying),
            Told::Released { connection, leaked, retry_at } => {
                if let Some(side) = self.side(connection) {
                    (side.request, side.in_use) = (None, false);
                    side.started = retry_at.unwrap_or(side.started);
                }
                Event::Released { connection: self.handle(connection), leaked, retry_at }
            }
            Told::Listening { listener: id, address } => {
                Event::Listening { listener: listener(id), address }
            }
            Told::Request(request) => Event::Incoming(self.incoming(*request)),
            Told::Refused { listener: id, peer, cause } => {
                Event::Refused { listener: listener(id), peer, cause }
            }
            Told::ListenerClosed { listener: id, cause, leaked } => {
                Event::ListenerClosed { listener: listener(id), cause: *cause, leaked }
            }
            Told::LowWater { queue } => {
                Event::LowWater { queue: self.custody.shared_queues.get(&queue)?.0 }
            }
            Told::Unfilled { queue, context, error } => self.unfilled(queue, context, error)?,
            Told::SharedQueueClosed { queue, cause, leaked } => {
                self.shared_queue_closed(queue, *cause, leaked)?
            }
            Told::Timer { key } => Event::Timer { key },
            _ => return None,
        };
        self.observe(&event);
        self.tap.told(&event);
        Some(event)
    }

    /// A token takes effect when it is cancelled, not when its mail is read.
    pub(super) fn cancel_if_asked(&mut self, id: ConnectionId) {
        if self.side(id).is_some_and(|side| side.watches.iter().any(Watch::is_cancelled)) {
            // The handle is live, since removing a connection clears its watches.
            let _ = self.end(self.handle(id), |connection| Input::Cancel { connection });
        }
    }

    /// An invitation to set up is no use once the attempt has ended.
    fn still_connecting(&mut self, id: ConnectionId) -> Option<()> {
        self.cancel_if_asked(id);
        (self.engine.connection(id)?.state() < State::Closing).then_some(())
    }

    fn setup(&mut self, id: ConnectionId) -> Option<Event> {
        self.still_connecting(id)?;
        self.retire_traffic(id.slot());
        let side = self.side(id)?;
        let domain = side.domain.clone()?;
        (side.told_setup, side.in_use, side.device) = (true, true, Some(domain.device()));
        Some(Event::Setup { connection: self.handle(id), domain })
    }

    /// The user may have closed the connection while this event was queued.
    fn ready(&mut self, id: ConnectionId) -> Option<Event> {
        self.cancel_if_asked(id);
        let side = self.side(id).filter(|side| !side.closed)?;
        side.told_ready = true;
        side.watches.clear();
        if let Some(mut request) = side.request.take() {
            request.0.verdict = None;
        }
        Some(Event::Ready { connection: self.handle(id) })
    }

    fn ended(&mut self, id: ConnectionId, cause: Cause, retrying: bool) -> Event {
        if let Some(machine) = self.engine.connection(id).filter(|it| it.state() == State::Closing)
        {
            self.backend.abandon(machine.attempt());
        }
        let (mut setup_reached, mut was_ready, mut retrying) = (false, false, retrying);
        if let Some(side) = self.side(id) {
            setup_reached = std::mem::take(&mut side.told_setup);
            was_ready = std::mem::take(&mut side.told_ready);
            retrying &= !side.closed;
            if !retrying {
                side.watches.clear();
            }
        }
        let tally = if was_ready { &mut self.totals.ended } else { &mut self.totals.failed };
        *tally.entry(cause.name()).or_default() += 1;
        Event::Ended { connection: self.handle(id), cause, setup_reached, retrying }
    }

    fn incoming(&self, request: Request) -> Incoming {
        Incoming(Box::new(Unanswered {
            line: self.tcp.as_ref().and_then(|tcp| tcp.share(request.id())),
            request,
            tag: self.tag,
            host: self.host.identity(),
            home: Some(Arc::clone(&self.mailbox)),
            verdict: Some(Rejection::Refused(Vec::new())),
        }))
    }
}
