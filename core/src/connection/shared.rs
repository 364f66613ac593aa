//! A connection's part in a shared receive queue: it hears of a receive only once that has ended.

use super::{Connection, Role, State};
use crate::queue::Marks;
use crate::work::{Opcode, Slot};
use crate::{Event, Outbox};

impl Connection {
    pub(super) const fn shares_receives(&self) -> bool {
        self.config.shared_queue.is_some()
    }

    /// Whether completions may lie in wait that its teardown has yet to ask for.
    pub(super) const fn must_collect(&self) -> bool {
        self.shares_receives() && self.facts.setup_reached && !self.facts.collected
    }

    /// Whether the peer's probe has filled this receive, of which the user is not to hear.
    pub(crate) fn is_probe(&self, slot: &Slot) -> bool {
        let awaited = self.probes() && self.info.role == Role::Acceptor && !self.facts.received;
        awaited && slot.result().is_ok()
    }

    /// Takes a receive that its queue pair has drawn from the shared queue.
    pub(crate) fn arrive(&mut self, mut slot: Slot, out: &mut Outbox) {
        if self.is_probe(&slot) {
            slot.marks |= Marks::PROBE;
        } else {
            self.queues.arrivals.push_back(slot);
        }
        self.conclude_from(&slot, out);
    }

    /// Reports them in their turn: a message after `Ready`, and a failure after `Ended`.
    pub(super) fn retire_arrivals(&mut self, out: &mut Outbox) {
        let announced = self.state == State::Closing && self.unannounced.is_none();
        while let Some(slot) = self.queues.arrivals.front()
            && (announced || (slot.result().is_ok() && self.state != State::Connecting))
        {
            let (connection, context, result) = (self.id, slot.context, slot.result());
            out.events.push_back(Event::Completed {
                connection,
                context,
                opcode: Opcode::Receive,
                result,
            });
            self.queues.arrivals.pop_front();
        }
    }
}
