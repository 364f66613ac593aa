//! *Leases*, the registrations that belong to one attempt: exposures, iWARP read sinks and the probe.
//!
//! They run beside the control path, each with a ticket of its own.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::keys::Keys;
use super::step::Move;
use super::{Connection, Handled, Resource, State};
use crate::action::{Access, Action, Done, KeyConfig, Memory, Outcome, Registration};
use crate::failure::{Call, Errno, Failure};
use crate::queue::Marks;
use crate::work::{Queue, RemoteMemory, Segment};
use crate::{Event, ExposureId, Outbox, Refusal, WorkError};

/// Not empty, because some fabrics drop an empty send.
pub(super) const PROBE_LENGTH: u32 = 5;
const MAX_EXPOSURES: u32 = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Purpose {
    Probe,
    /// Of the read with this sequence number.
    Sink(u32),
    Exposure(u64),
}

impl Purpose {
    /// Ticket steps below this one are the control path's.
    const PROBE: u64 = 1 << 8;
    const SINKS: u64 = 1 << 32;
    const EXPOSURES: u64 = 2 << 32;

    const fn step(self) -> u64 {
        match self {
            Self::Probe => Self::PROBE,
            Self::Sink(sequence) => Self::SINKS + sequence as u64,
            Self::Exposure(number) => Self::EXPOSURES + number,
        }
    }

    pub(super) const fn of(step: u64) -> Option<Self> {
        match step {
            Self::PROBE => Some(Self::Probe),
            Self::SINKS..Self::EXPOSURES => Some(Self::Sink(step as u32)),
            Self::EXPOSURES.. => Some(Self::Exposure(step - Self::EXPOSURES)),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Phase {
    Registering {
        wanted: bool,
    },
    /// Its window's bind is in the send queue.
    Binding {
        made: Registration,
        wanted: bool,
    },
    Live(Registration),
    Deregistering,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Lease {
    pub context: u64,
    pub length: u64,
    pub phase: Phase,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Leases {
    pub by_purpose: BTreeMap<Purpose, Lease>,
    /// The exposures that a peer may invalidate, once there has been one.
    pub keys: Option<Box<Keys>>,
    exposures: u32,
    next_exposure: u64,
    all_released: bool,
}

impl Leases {
    pub(super) fn is_empty(&self) -> bool {
        self.by_purpose.is_empty()
    }

    pub(super) const fn exposures(&self) -> u32 {
        self.exposures
    }
}

impl Connection {
    /// Registers the first `length` bytes of the memory that `context` names, under a key of its own.
    ///
    /// [`Event::Exposed`] gives the key, and exactly one [`Event::Revoked`] returns the memory.
    pub fn expose(
        &mut self,
        context: u64,
        length: u64,
        key: impl Into<KeyConfig>,
        out: &mut Outbox,
    ) -> Result<ExposureId, Refusal> {
        self.require_queue_pair()?;
        if length == 0 {
            return Err(Refusal::EmptyBuffer);
        }
        self.can_expose(1)?;
        let (number, key) = (self.leases.next_exposure, key.into());
        self.plan_key(number, length, key)?;
        self.leases.next_exposure += 1;
        self.leases.exposures += 1;
        self.lease(Purpose::Exposure(number), context, length, key, out);
        Ok(ExposureId { attempt: self.attempt, number })
    }

    pub(crate) const fn can_expose(&self, count: usize) -> Result<(), Refusal> {
        if count > (MAX_EXPOSURES - self.leases.exposures) as usize {
            return Err(Refusal::TooManyExposures { limit: MAX_EXPOSURES });
        }
        Ok(())
    }

    /// Takes the user's word that the peer is done with an exposure, and revokes its key.
    pub fn revoke(&mut self, exposure: ExposureId, out: &mut Outbox) -> Handled {
        let purpose = Purpose::Exposure(exposure.number);
        if exposure.attempt != self.attempt || !self.leases.by_purpose.contains_key(&purpose) {
            return Handled::Stale;
        }
        self.end_lease(purpose, false, out);
        Handled::Taken
    }

    pub(super) fn register_probe(&mut self, out: &mut Outbox) -> Move {
        if self.leases.is_empty() {
            self.lease(Purpose::Probe, 0, PROBE_LENGTH.into(), Access::Local.into(), out);
        }
        Move::wait_for(self.queues.probe.is_some())
    }

    pub(super) fn lease(
        &mut self,
        purpose: Purpose,
        context: u64,
        length: u64,
        key: KeyConfig,
        out: &mut Outbox,
    ) {
        let phase = Phase::Registering { wanted: true };
        self.leases.by_purpose.insert(purpose, Lease { context, length, phase });
        let memory = match purpose {
            Purpose::Probe => Memory::Scratch,
            _ => Memory::Operation(context),
        };
        let domain = self.info.domain.unwrap_or_default();
        self.act(purpose.step(), Action::Register { domain, memory, length, key }, out);
    }

    /// Lets a lease go. One that the device may still be using is leaked instead.
    pub(super) fn end_lease(&mut self, purpose: Purpose, in_use: bool, out: &mut Outbox) {
        let Some(lease) = self.leases.by_purpose.get_mut(&purpose) else { return };
        match lease.phase {
            Phase::Registering { .. } => lease.phase = Phase::Registering { wanted: false },
            Phase::Binding { made, .. } => {
                lease.phase = Phase::Binding { made, wanted: false };
                self.withdraw_bind(purpose, out);
            }
            Phase::Live(_) if in_use => {
                self.ledger.leak(Resource::Region);
                self.close_lease(purpose, Err(WorkError::Leaked), out);
            }
            Phase::Live(Registration { region, .. }) => {
                lease.phase = Phase::Deregistering;
                self.act(purpose.step(), Action::Deregister { region }, out);
            }
            Phase::Deregistering => {}
        }
    }

    pub(super) fn end_all_leases(&mut self, in_use: bool, out: &mut Outbox) {
        if !core::mem::replace(&mut self.leases.all_released, true) {
            for purpose in self.leases.by_purpose.keys().copied().collect::<Vec<_>>() {
                self.end_lease(purpose, in_use, out);
            }
        }
    }

    pub(super) fn lease_outcome(
        &mut self,
        purpose: Purpose,
        outcome: Outcome,
        out: &mut Outbox,
    ) -> Handled {
        let Some(lease) = self.leases.by_purpose.get_mut(&purpose) else { return Handled::Stale };
        match (lease.phase, outcome) {
            (Phase::Live(_) | Phase::Binding { .. }, _) => return Handled::Stale,
            (Phase::Registering { wanted }, Ok(Done::Region(registration))) => {
                lease.phase = Phase::Live(registration);
                let lease = *lease;
                self.ledger.acquire(Resource::Region);
                if !wanted || self.state >= State::Closing {
                    self.end_lease(purpose, false, out);
                } else if !self.bind(purpose, registration) {
                    self.use_lease(purpose, lease, registration, out);
                }
            }
            (Phase::Registering { .. }, outcome) => {
                let failure = outcome.err().unwrap_or(Failure::new(Call::RegMr, Errno::EINVAL));
                self.close_lease(purpose, Err(WorkError::Registration(failure)), out);
            }
            (Phase::Deregistering, outcome) => {
                let gone = self.settle(Resource::Region, &outcome);
                self.close_lease(purpose, if gone { Ok(()) } else { Err(WorkError::Leaked) }, out);
            }
        }
        self.retire(out);
        Handled::Taken
    }

    pub(super) fn use_lease(
        &mut self,
        purpose: Purpose,
        lease: Lease,
        region: Registration,
        out: &mut Outbox,
    ) {
        let Lease { context, length, .. } = lease;
        let local =
            Segment { address: region.address, length: length as u32, key: region.local_key };
        match purpose {
            Purpose::Probe => self.queues.probe = Some(local),
            Purpose::Sink(sequence) => {
                let slot = self.ring_mut(Queue::Send).slot_mut(sequence);
                (slot.segment, slot.marks) = (local, slot.marks - Marks::REGISTERING);
            }
            Purpose::Exposure(number) => {
                self.open_key(number, region.remote_key);
                out.events.push_back(Event::Exposed {
                    connection: self.id,
                    context,
                    exposure: ExposureId { attempt: self.attempt, number },
                    remote: RemoteMemory::new(region.address, length, region.remote_key),
                    local_key: region.local_key,
                })
            }
        }
    }

    fn close_lease(&mut self, purpose: Purpose, result: Result<(), WorkError>, out: &mut Outbox) {
        let Some(Lease { context, .. }) = self.leases.by_purpose.remove(&purpose) else { return };
        match (purpose, result) {
            (Purpose::Probe, Err(WorkError::Registration(failure))) => {
                self.fail(failure.into(), out)
            }
            (Purpose::Probe, _) => {}
            (Purpose::Sink(sequence), _) => {
                let slot = self.ring_mut(Queue::Send).slot_mut(sequence);
                slot.marks -= Marks::LEASED;
                match result {
                    Err(WorkError::Leaked) => slot.fail(WorkError::Leaked),
                    Err(error) => self.abandon(Queue::Send, sequence, error, out),
                    Ok(()) => {}
                }
            }
            (Purpose::Exposure(number), _) => {
                self.forget_key(number, out);
                self.leases.exposures -= 1;
                if result == Err(WorkError::Leaked) {
                    self.ledger.leak(Resource::Buffer);
                }
                out.events.push_back(Event::Revoked { connection: self.id, context, result });
            }
        }
    }
}
