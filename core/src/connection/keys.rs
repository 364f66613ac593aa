//! Exposures whose keys a peer may invalidate.
//!
//! On most devices such a key is a memory window's. Its bind takes a place in the send queue when
//! the exposure is accepted, and waits there for the registration. No local invalidation is ever
//! posted: it could meet the peer's, and on rxe a second one crashes the kernel. The window is
//! deallocated instead, and before its queue pair, to which it holds a reference.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::leases::{Leases, Phase, Purpose};
use super::step::Move;
use super::{Connection, State};
use crate::action::{KeyConfig, Registration};
use crate::device::{Atomicity, Invalidation};
use crate::queue::Marks;
use crate::work::{Opcode, Queue, WorkRequest};
use crate::{Event, Outbox, Refusal, WorkError};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    /// The sequence number of its bind, if it needs one.
    Planned(Option<u32>),
    Open(u32),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Keys {
    by_exposure: BTreeMap<u64, Key>,
    open: BTreeMap<u32, u64>,
    are_windows: bool,
    ending: bool,
}

impl Leases {
    pub(super) fn has_windows(&self) -> bool {
        self.keys.as_ref().is_some_and(|it| it.are_windows && !it.by_exposure.is_empty())
    }

    fn bind_of(&self, purpose: Purpose) -> Option<u32> {
        let Purpose::Exposure(number) = purpose else { return None };
        match *self.keys.as_ref()?.by_exposure.get(&number)? {
            Key::Planned(bind) => bind,
            Key::Open(_) => None,
        }
    }
}

impl Connection {
    /// Checks that the device can give such a key, and makes room for its bind.
    pub(super) fn plan_key(
        &mut self,
        number: u64,
        length: u64,
        key: KeyConfig,
    ) -> Result<(), Refusal> {
        let limits = self.info.attachment.unwrap_or_default().limits;
        let fits = |address: u64| limits.chosen_addresses && address.checked_add(length).is_some();
        if key.access.remote_atomic() && limits.atomicity == Atomicity::None {
            return Err(Refusal::AtomicsUnsupported);
        } else if !key.address.is_none_or(fits) {
            return Err(Refusal::AddressUnsupported);
        }
        let bind = match limits.invalidation {
            _ if !key.invalidatable => return Ok(()),
            Invalidation::None => return Err(Refusal::InvalidationUnsupported),
            Invalidation::Windows => Some(self.reserve_bind(number)?),
            Invalidation::Regions | Invalidation::Unreported => None,
        };
        let keys = self.leases.keys.get_or_insert_default();
        keys.by_exposure.insert(number, Key::Planned(bind));
        keys.are_windows = bind.is_some();
        Ok(())
    }

    fn reserve_bind(&mut self, number: u64) -> Result<u32, Refusal> {
        let ring = self.ring_mut(Queue::Send);
        if !ring.make_room() {
            return Err(self.why_no_room(Queue::Send));
        }
        let request = WorkRequest { opcode: Opcode::Bind, signalled: true, ..Default::default() };
        let sequence = ring.push((request, 0), &[], number);
        ring.mark(sequence, Marks::BINDING | Marks::REGISTERING | Marks::SILENT);
        Ok(sequence)
    }

    /// Lets the bind of a lease that is now registered go, and says whether it has one.
    pub(super) fn bind(&mut self, purpose: Purpose, made: Registration) -> bool {
        let (Some(sequence), Some(lease)) =
            (self.leases.bind_of(purpose), self.leases.by_purpose.get_mut(&purpose))
        else {
            return false;
        };
        lease.phase = Phase::Binding { made, wanted: true };
        let operands = [made.region.0, lease.length];
        let slot = self.ring_mut(Queue::Send).slot_mut(sequence);
        let (remote_key, remote_address) = (made.remote_key, made.address);
        slot.request = WorkRequest { remote_key, remote_address, operands, ..slot.request };
        slot.marks -= Marks::REGISTERING;
        true
    }

    /// Takes a bind back, unless the device has it.
    pub(super) fn withdraw_bind(&mut self, purpose: Purpose, out: &mut Outbox) {
        let ring = self.ring(Queue::Send);
        if let Some(sequence) = self.leases.bind_of(purpose).filter(|&it| !ring.is_posted(it)) {
            self.abandon(Queue::Send, sequence, WorkError::NotPosted, out);
            self.retire(out);
        }
    }

    /// A bind is finished, one way or another.
    pub(super) fn bound(&mut self, sequence: u32, out: &mut Outbox) {
        let slot = self.ring_mut(Queue::Send).slot_mut(sequence);
        slot.marks -= Marks::BINDING;
        let (purpose, succeeded) = (Purpose::Exposure(slot.context), slot.result().is_ok());
        let Some(lease) = self.leases.by_purpose.get_mut(&purpose) else { return };
        if let Phase::Binding { made, wanted } = lease.phase {
            lease.phase = Phase::Live(made);
            if succeeded && wanted && self.state < State::Closing {
                let lease = *lease;
                return self.use_lease(purpose, lease, made, out);
            }
        }
        self.end_lease(purpose, false, out);
    }

    pub(super) fn open_key(&mut self, number: u64, remote_key: u32) {
        let Some(keys) = &mut self.leases.keys else { return };
        if let Some(key) = keys.by_exposure.get_mut(&number) {
            *key = Key::Open(remote_key);
            keys.open.insert(remote_key, number);
        }
    }

    /// The exposure is over.
    pub(super) fn forget_key(&mut self, number: u64, out: &mut Outbox) {
        self.withdraw_bind(Purpose::Exposure(number), out);
        if let Some(keys) = &mut self.leases.keys
            && let Some(Key::Open(key)) = keys.by_exposure.remove(&number)
            // The device may have given the key out again, while this result was late.
            && keys.open.get(&key) == Some(&number)
        {
            keys.open.remove(&key);
        }
    }

    /// A message has invalidated `key`.
    pub(super) fn invalidated(&mut self, key: u32, out: &mut Outbox) -> Option<()> {
        let purpose = Purpose::Exposure(self.leases.keys.as_mut()?.open.remove(&key)?);
        let context = self.leases.by_purpose.get(&purpose)?.context;
        out.events.push_back(Event::Invalidated { connection: self.id, context });
        self.end_lease(purpose, false, out);
        None
    }

    /// Deallocates every window, bound or not: nothing runs on the queue pair any more.
    pub(super) fn end_windows(&mut self, out: &mut Outbox) -> Move {
        let Some(keys) = self.leases.keys.as_mut().filter(|it| !it.ending) else {
            return Move::Wait;
        };
        keys.ending = true;
        for purpose in keys.by_exposure.keys().copied().map(Purpose::Exposure).collect::<Vec<_>>() {
            if let Some(lease) = self.leases.by_purpose.get_mut(&purpose)
                && let Phase::Binding { made, .. } = lease.phase
            {
                lease.phase = Phase::Live(made);
            }
            self.end_lease(purpose, false, out);
        }
        Move::Wait
    }
}
