//! Events that wait to be taken, most of them in the rings.
//!
//! An operation that simply succeeds stays in its slot, and a *run* says how many are due on which
//! queue. Such short notes are always the newest events: before any other is added, they are
//! written out.

use super::attempts::Tenant;
use crate::channel::{self, Envelope, Key};
use crate::fifo::Fifo;
use crate::id::ConnectionId;
use crate::work::{Opcode, Queue, Slot};
use crate::{Event, Outbox, Transfer};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Note {
    Run { tenant: u32, count: u32, queue: Queue },
    Message { key: Key, connection: ConnectionId, tag: u64, place: u64, length: u32 },
}

/// What the `Completed` event of an operation that has succeeded says.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Success {
    pub connection: ConnectionId,
    pub context: u64,
    pub opcode: Opcode,
    pub transfer: Transfer,
}

impl Success {
    #[inline]
    fn new(connection: ConnectionId, slot: &Slot) -> Self {
        let (context, opcode, transfer) = (slot.context(), slot.opcode(), slot.transfer());
        Self { connection, context, opcode, transfer }
    }

    const fn event(self) -> Event {
        let Self { connection, context, opcode, transfer } = self;
        Event::Completed { connection, context, opcode, result: Ok(transfer) }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Events {
    /// Add events to it only through [`outbox`](Self::outbox).
    pub out: Outbox,
    notes: Fifo<Note>,
}

impl Events {
    pub fn is_empty(&self) -> bool {
        self.out.events.is_empty() && self.notes.is_empty()
    }

    #[inline]
    pub fn push_run(&mut self, tenant: usize, queue: Queue, count: u32) {
        self.notes.push_back(Note::Run { tenant: tenant as u32, count, queue });
    }

    #[inline]
    pub fn push_message(&mut self, key: Key, envelope: Envelope) {
        let Envelope { connection, tag, place, length } = envelope;
        self.notes.push_back(Note::Message { key, connection, tag, place, length });
    }

    /// The outbox, with all events in it.
    #[inline]
    pub fn outbox(&mut self, tenants: &mut [Tenant]) -> &mut Outbox {
        if !self.notes.is_empty() {
            self.write_out(tenants);
        }
        &mut self.out
    }

    #[inline(never)]
    fn write_out(&mut self, tenants: &mut [Tenant]) {
        let mut events = core::mem::take(&mut self.out.events);
        events.extend(core::iter::from_fn(|| self.pop(tenants)));
        self.out.events = events;
    }

    #[inline]
    fn next_note(&mut self) -> Option<&mut Note> {
        if self.out.events.is_empty() { self.notes.front_mut() } else { None }
    }

    #[inline]
    pub fn take_slot<'a>(&mut self, tenants: &'a mut [Tenant]) -> Option<(ConnectionId, &'a Slot)> {
        let Note::Run { tenant, count, queue } = self.next_note()? else { return None };
        let (connection, queue) = (&mut tenants[*tenant as usize].connection, *queue);
        *count -= 1;
        if *count == 0 {
            self.notes.pop_front();
        }
        Some((connection.id(), connection.ring_mut(queue).deliver()))
    }

    #[inline]
    pub fn take_run<'a>(
        &mut self,
        tenants: &'a mut [Tenant],
    ) -> Option<(ConnectionId, &'a [Slot])> {
        let Note::Run { tenant, count, queue } = self.next_note()? else { return None };
        let connection = &mut tenants[*tenant as usize].connection;
        let (id, slots) = (connection.id(), connection.ring_mut(*queue).deliver_all(*count));
        *count -= slots.len() as u32;
        if *count == 0 {
            self.notes.pop_front();
        }
        Some((id, slots))
    }

    #[inline]
    pub fn take_message(&mut self) -> Option<(Key, Envelope)> {
        let &mut Note::Message { key, connection, tag, place, length } = self.next_note()? else {
            return None;
        };
        self.notes.pop_front();
        Some((key, Envelope { connection, tag, place, length }))
    }

    pub fn pop(&mut self, tenants: &mut [Tenant]) -> Option<Event> {
        if let Some((connection, slot)) = self.take_slot(tenants) {
            return Some(Success::new(connection, slot).event());
        }
        let Some((key, envelope)) = self.take_message() else { return self.out.events.pop_front() };
        Some(Event::Channel(channel::Event::Received { key, result: Ok(envelope), leaked: false }))
    }

    /// The next event, if that is the success of a work request.
    #[inline]
    pub fn next_success(&self, tenants: &[Tenant]) -> Option<Success> {
        if self.out.events.is_empty() {
            let &Note::Run { tenant, queue, .. } = self.notes.front()? else { return None };
            let connection = &tenants[tenant as usize].connection;
            return Some(Success::new(connection.id(), connection.ring(queue).undelivered()));
        }
        match *self.out.events.front()? {
            Event::Completed { connection, context, opcode, result: Ok(transfer) } => {
                Some(Success { connection, context, opcode, transfer })
            }
            _ => None,
        }
    }

    /// Drops that event.
    #[inline]
    pub fn skip(&mut self, tenants: &mut [Tenant]) {
        if self.take_slot(tenants).is_none() {
            self.out.events.pop_front();
        }
    }
}
