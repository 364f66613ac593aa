//! The engine's events on their way to the user, with their memory.

use std::sync::Arc;

use verbatim_core::channel::Event as ChannelEvent;
use verbatim_core::id::ConnectionId;
use verbatim_core::{Event as Told, Input, Rejection, Request};

use super::Endpoint;
use super::custody::Loan;
use super::side::Side;
use crate::backend::Backend;
use crate::cancel::Watch;
use crate::incoming::Pending;
use crate::{
    Buffers, Cause, Event, Exposure, Incoming, Listener, Opcode, State, Transfer, WorkError,
};

impl<B: Backend> Endpoint<B> {
    /// The next event if it is the success of an operation, or else what `otherwise`
    /// gives. It does what [`next_event`](Self::next_event) would, with the rare cases left out.
    #[inline(always)]
    pub(super) fn plain_event(
        &mut self,
        otherwise: fn(&mut Self) -> Option<Event>,
    ) -> Option<Event> {
        let Some(engine) = self.engine.unwatched() else { return otherwise(self) };
        match engine.peek_event() {
            Some(&Told::Completed { connection, context: key, opcode, result: Ok(transfer) })
                if self.custody.watches.is_empty() =>
            {
                // It owns nothing, which the compiler cannot see.
                std::mem::forget(engine.poll_event());
                if let Some(side) = self.side(connection) {
                    side.traffic.record(opcode, Some(transfer.length));
                }
                let Loan { buffers, context } = (self.custody.loans).remove_after(
                    key as usize,
                    #[inline(always)]
                    |loan| loan.buffers.succeeded(opcode, transfer),
                );
                let (connection, result) = (self.handle(connection), Ok(transfer));
                Some(Event::Completed { connection, context, opcode, result, buffers })
            }
            Some(&Told::Channel(ChannelEvent::Received { key, result: Ok(it), leaked: false }))
                if self.channels.is_plain(key) =>
            {
                std::mem::forget(engine.poll_event());
                Some(self.received_plainly(key, it))
            }
            _ => otherwise(self),
        }
    }

    #[inline(never)]
    pub(super) fn next_event(&mut self) -> Option<Event> {
        loop {
            match self.engine.poll_event() {
                Some(Told::Completed { connection, context, opcode, result }) => {
                    return Some(self.completed(connection, context, opcode, result));
                }
                Some(Told::Channel(event)) => {
                    if let Some(event) = self.channel_event(event) {
                        return Some(event);
                    }
                }
                Some(other) => {
                    if let Some(event) = self.translate(other) {
                        return Some(event);
                    }
                }
                None => return self.own_events.pop_front(),
            }
        }
    }

    #[inline(always)]
    fn completed(
        &mut self,
        id: ConnectionId,
        key: u64,
        opcode: Opcode,
        result: Result<Transfer, WorkError>,
    ) -> Event {
        let Loan { mut buffers, context } = self.reclaim(key, result.err());
        if matches!(opcode, Opcode::Receive | Opcode::Read) {
            let arrived = result.ok().filter(|transfer| !transfer.written);
            buffers.filled(arrived.map_or(0, |transfer| transfer.length as usize));
            self.engine.arrived(id, opcode, arrived.map(|_| &buffers));
        }
        if let Some(side) = self.side(id) {
            side.traffic.record(opcode, result.ok().map(|transfer| transfer.length));
        }
        Event::Completed { connection: self.handle(id), context, opcode, result, buffers }
    }

    /// Takes memory out of custody on the engine's word, which comes once for each loan.
    #[inline(always)]
    fn reclaim(&mut self, key: u64, error: Option<WorkError>) -> Loan {
        let mut loan = self.custody.loans.remove(key as usize);
        if !self.custody.watches.is_empty() {
            self.custody.watches.remove(&(key as usize));
        }
        if let Some(WorkError::Leaked) = error {
            std::mem::forget(std::mem::replace(&mut loan.buffers, Buffers::None));
        }
        loan
    }

    /// `None` once the slot has gone to a later connection.
    #[inline]
    pub(super) fn side(&mut self, id: ConnectionId) -> Option<&mut Side> {
        self.sides.get_mut(id.slot()).filter(|side| side.id == id)
    }

    #[inline(never)]
    fn translate(&mut self, event: Told) -> Option<Event> {
        let tag = self.tag;
        let listener = |id| Listener { id, tag };
        let context_of =
            |endpoint: &Self, key| Some(endpoint.custody.loans.get(key as usize)?.context);
        let event = match event {
            Told::Setup { connection } => self.setup(connection)?,
            Told::Descriptor { connection, descriptor } => {
                self.still_connecting(connection)?;
                Event::Descriptor { connection: self.handle(connection), descriptor: *descriptor }
            }
            Told::Ready { connection } => self.ready(connection)?,
            Told::Interrupted { connection, context: key, reason } => {
                let (connection, context) = (self.handle(connection), context_of(self, key)?);
                Event::Interrupted { connection, context, reason }
            }
            Told::Writable { connection } => {
                Event::Writable { connection: self.handle(connection) }
            }
            Told::Exposed { connection, context: key, exposure: id, remote, .. } => {
                let (connection, context) = (self.handle(connection), context_of(self, key)?);
                let exposure = Exposure { id, tag, key: key as u32 };
                Event::Exposed { connection, context, exposure, remote }
            }
            Told::Revoked { connection, context: key, result } => {
                self.custody.exposures.remove(&(key as usize));
                let Loan { buffers, context } = self.reclaim(key, result.err());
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
            Told::Timer { key } => Event::Timer { key },
            _ => return None,
        };
        self.observe(&event);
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
        Incoming(Box::new(Pending {
            line: self.tcp.as_ref().and_then(|tcp| tcp.share(request.id())),
            request,
            tag: self.tag,
            host: self.host.identity(),
            home: Some(Arc::clone(&self.mailbox)),
            verdict: Some(Rejection::Refused(Vec::new())),
        }))
    }
}
