//! From finished slots to final events, where those have to be ordered among others.
//!
//! A slot is first *finished*, when the device is known to be done with it, and then *retired*,
//! when all before it are. That keeps events in posting order on devices that complete out of
//! order, and holds back a message that overtook `Ready`.

use super::leases::{PROBE_LENGTH, Purpose};
use super::{Connection, Resource, State};
use crate::handshake::HandshakeError;
use crate::queue::Marks;
use crate::work::{Opcode, Queue, Slot, Status};
use crate::{Cause, Event, Outbox, Transfer, WorkError};

impl Connection {
    /// What a slot that has just completed says about the connection as a whole.
    pub(super) fn learn_from(&mut self, slot: &Slot) -> Result<(), Cause> {
        let (opcode, probe) = (slot.opcode(), slot.marks.contains(Marks::PROBE));
        match slot.result() {
            Ok(transfer) if probe && transfer != Transfer::of(PROBE_LENGTH) => {
                return Err(HandshakeError::BadProbe.into());
            }
            Ok(_) if probe || opcode == Opcode::Receive => {
                self.facts.peer_ready = true;
                self.facts.received = true;
                self.update_flow();
            }
            Ok(_) => {}
            Err(WorkError::Failed(Status::ADDRESS_LOST)) => return Err(Cause::AddressLost),
            Err(WorkError::Failed(status)) => return Err(Cause::WorkFailed { opcode, status }),
            Err(_) if !self.info.is_iwarp() => return Err(Cause::Flushed),
            Err(_) if self.state == State::Connecting => self.facts.flushed_early = true,
            // When the peer closes, iWARP flushes before rdma_cm says so.
            Err(_) => return Err(Cause::Disconnected),
        }
        Ok(())
    }

    /// Finishes a slot that no completion will speak for. Only the first word counts.
    pub(super) fn abandon(
        &mut self,
        queue: Queue,
        sequence: u32,
        error: WorkError,
        out: &mut Outbox,
    ) {
        if self.ring_mut(queue).abandon(sequence, error) {
            self.detach(queue, sequence, out);
        }
    }

    /// Lets go of what hangs on a slot that is finished. Doing that again changes nothing.
    pub(super) fn detach(&mut self, queue: Queue, sequence: u32, out: &mut Outbox) {
        let ring = self.ring_mut(queue);
        let (posted, slot) = (ring.is_posted(sequence), ring.slot_mut(sequence));
        if let Some(reason) = slot.interruption()
            && let Err(WorkError::Flushed | WorkError::NotPosted) = slot.result()
        {
            slot.fail(WorkError::Interrupted { reason, posted });
        }
        let (marks, in_use) = (slot.marks, slot.result() == Err(WorkError::Leaked));
        if marks.contains(Marks::DEADLINE) {
            self.queues.deadlines.set((queue, sequence), None);
        }
        if marks.contains(Marks::PROBE) {
            self.end_lease(Purpose::Probe, in_use, out);
        } else if marks.contains(Marks::LEASED) {
            self.end_lease(Purpose::Sink(sequence), in_use, out);
        } else if marks.contains(Marks::BINDING) {
            self.bound(sequence, out);
        }
    }

    /// Finishes all that the device never answered for, once the queue pair is gone or stuck.
    pub(super) fn abandon_posted(&mut self, error: WorkError, out: &mut Outbox) {
        for queue in [Queue::Receive, Queue::Send] {
            for sequence in self.ring(queue).with_device() {
                self.queues.unaccounted += u32::from(self.ring(queue).is_open(sequence));
                self.abandon(queue, sequence, error, out);
            }
        }
        self.retire(out);
    }

    pub(crate) const fn unaccounted_completions(&self) -> u32 {
        self.queues.unaccounted
    }

    /// Reports what is finished and whose turn has come.
    pub(crate) fn retire(&mut self, out: &mut Outbox) {
        self.retire_from(Queue::Receive, out);
        self.retire_arrivals(out);
        self.retire_from(Queue::Send, out);
        let receives = self.ring(Queue::Receive);
        let open = receives.with_device().next().is_some_and(|oldest| receives.is_open(oldest));
        if !open && !self.must_collect() {
            self.announce_end(out);
        }
    }

    fn retire_from(&mut self, queue: Queue, out: &mut Outbox) {
        let (connection, connecting) = (self.id, self.state == State::Connecting);
        let announced = self.state == State::Closing && self.unannounced.is_none();
        let ring = &mut self.queues.rings[queue as usize];
        while let Some(slot @ &Slot { request, context, marks, .. }) = ring.oldest() {
            let result = slot.result();
            match result {
                _ if !marks.contains(Marks::FINISHED) || marks.contains(Marks::LEASED) => break,
                // The probe's place was an extra one.
                _ if marks.contains(Marks::PROBE) => ring.limit = ring.limit.saturating_sub(1),
                _ if marks.contains(Marks::SILENT) => {}
                Ok(_) if connecting => break,
                Err(error) if error.follows_end() && !announced => break,
                _ => {
                    if result == Err(WorkError::Leaked) {
                        self.ledger.leak(Resource::Buffer);
                    }
                    let opcode = request.opcode;
                    out.events.push_back(Event::Completed { connection, context, opcode, result });
                }
            }
            ring.retire_one();
        }
        if ring.blocked && ring.has_room() {
            ring.blocked = false;
            out.events.push_back(Event::Writable { connection });
        }
    }
}
