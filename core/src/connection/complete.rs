//! From completions to final events.
//!
//! An entry is first *finished*, when the device is known to be done with it, and then *retired*,
//! when all before it are. That keeps events in posting order on devices that complete out of
//! order, and holds back a message that overtook `Ready`.

use super::grants::{PROBE_LENGTH, Purpose};
use super::ring::{Stage, between};
use super::{Connection, Handled, Resource, State};
use crate::handshake::HandshakeError;
use crate::work::{Completion, Opcode, Queue, Status};
use crate::{Cause, Event, Outbox, Transfer, WorkError};

#[inline]
pub(super) const fn moved(length: u32) -> Transfer {
    Transfer { length, immediate: None, written: false }
}

#[inline]
pub(super) const fn received(completion: &Completion) -> Transfer {
    let &Completion { length, immediate, written, .. } = completion;
    Transfer { length, immediate, written }
}

impl Connection {
    /// Takes a work completion.
    pub fn completion(&mut self, completion: &Completion, out: &mut Outbox) -> Handled {
        let queue = completion.id.queue();
        if self.complete_plainly(core::slice::from_ref(completion), out) == 1 {
            self.announce_room(queue, out);
            return Handled::Taken;
        }
        let ring = self.queues.ring(queue);
        let Some(sequence) = ring.find(completion.id).filter(|&it| ring.is_open(it)) else {
            return Handled::Stale;
        };
        // Only the id of a failed completion can be trusted, so the ring says what this was.
        let (opcode, entry) = (ring.request(sequence).opcode, *ring.entry(sequence));
        let result = match completion.status {
            Status::FLUSHED => Err(WorkError::Flushed),
            Status::SUCCESS if queue == Queue::Send => Ok(moved(entry.length)),
            Status::SUCCESS if completion.written || completion.length <= entry.length => {
                Ok(received(completion))
            }
            Status::SUCCESS => Err(WorkError::Failed(Status::LOCAL_LENGTH)),
            status => Err(WorkError::Failed(status)),
        };
        self.finish_implied(queue, sequence, completion.status == Status::FLUSHED, out);
        self.finish(queue, sequence, result, out);
        if let Err(cause) = self.learn_from(opcode, entry.traits.probe, result) {
            // What succeeded before the failure is reported before the end.
            self.retire(out);
            self.fail(cause, out);
        }
        self.retire(out);
        self.advance(out);
        Handled::Taken
    }

    /// An unsignalled request that succeeds stays silent, and the next completion speaks for it.
    /// Before a flush it may also have been lost, so that is no proof of success.
    fn finish_implied(&mut self, queue: Queue, sequence: u32, flushed: bool, out: &mut Outbox) {
        for earlier in between(self.queues.ring(queue).head, sequence).rev() {
            let ring = self.queues.ring(queue);
            if ring.request(earlier).signalled {
                break;
            }
            let length = ring.entry(earlier).length;
            let result = if flushed { Err(WorkError::Flushed) } else { Ok(moved(length)) };
            self.finish(queue, earlier, result, out);
        }
    }

    /// What a completion says about the connection as a whole.
    fn learn_from(
        &mut self,
        opcode: Opcode,
        probe: bool,
        result: Result<Transfer, WorkError>,
    ) -> Result<(), Cause> {
        match result {
            Ok(transfer) if probe && transfer != moved(PROBE_LENGTH) => {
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

    /// Notes that the device is done with an entry, or will never have it. Only the first word counts.
    pub(super) fn finish(
        &mut self,
        queue: Queue,
        sequence: u32,
        result: Result<Transfer, WorkError>,
        out: &mut Outbox,
    ) {
        let ring = self.queues.ring_mut(queue);
        if !ring.is_open(sequence) {
            return;
        }
        let (posted, read) =
            (ring.is_posted(sequence), ring.request(sequence).opcode == Opcode::Read);
        let entry = ring.special(sequence);
        let traits = entry.traits;
        entry.stage = match (result, traits.interrupted) {
            _ if traits.probe => Stage::Reported,
            (Err(WorkError::Flushed | WorkError::NotPosted), Some(reason)) => {
                Stage::Finished(Err(WorkError::Interrupted { reason, posted }))
            }
            _ => Stage::Finished(result),
        };
        if posted && read {
            self.queues.reads_in_flight = self.queues.reads_in_flight.saturating_sub(1);
        }
        self.queues.deadlines.set((queue, sequence), None);
        if traits.probe || traits.granted {
            let purpose = if traits.probe { Purpose::Probe } else { Purpose::Sink(sequence) };
            self.release_grant(purpose, result == Err(WorkError::Leaked), out);
        }
    }

    /// Finishes all that the device never answered for, once the queue pair is gone or stuck.
    pub(super) fn abandon_posted(&mut self, error: WorkError, out: &mut Outbox) {
        for queue in [Queue::Receive, Queue::Send] {
            let ring = self.queues.ring(queue);
            for sequence in between(ring.head, ring.posted) {
                self.queues.unaccounted += u32::from(self.queues.ring(queue).is_open(sequence));
                self.finish(queue, sequence, Err(error), out);
            }
        }
        self.retire(out);
    }

    pub(crate) const fn unaccounted_completions(&self) -> u32 {
        self.queues.unaccounted
    }

    /// Reports what is finished and whose turn has come.
    pub(super) fn retire(&mut self, out: &mut Outbox) {
        self.retire_from(Queue::Receive, out);
        self.retire_from(Queue::Send, out);
        let receives = &self.queues.receive;
        if self.unannounced.is_some()
            && !(receives.is_posted(receives.head) && receives.is_open(receives.head))
        {
            self.announce_end(out);
        }
    }

    fn retire_from(&mut self, queue: Queue, out: &mut Outbox) {
        let (connection, connecting) = (self.id, self.state == State::Connecting);
        let announced = self.state == State::Closing && self.unannounced.is_none();
        let ring = self.queues.ring_mut(queue);
        while ring.len() > 0 {
            let (opcode, entry) = (ring.request(ring.head).opcode, *ring.entry(ring.head));
            match entry.stage {
                Stage::Open => break,
                _ if entry.traits.granted => break,
                Stage::Finished(Ok(_)) if connecting => break,
                Stage::Finished(Err(error)) if error.follows_end() && !announced => break,
                Stage::Finished(result) => {
                    if result == Err(WorkError::Leaked) {
                        self.ledger.leak(Resource::Buffer);
                    }
                    let context = entry.context;
                    out.events.push_back(Event::Completed { connection, context, opcode, result });
                }
                // The probe's place was an extra one.
                Stage::Reported => {
                    ring.limit = ring.limit.saturating_sub(entry.traits.probe.into())
                }
            }
            ring.pop();
        }
        if ring.blocked && ring.len() < ring.limit {
            ring.blocked = false;
            out.events.push_back(Event::Writable { connection });
        }
    }
}
