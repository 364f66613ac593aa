//! The registrations that the engine asks for, and what is kept with each.
//!
//! On a device whose transfers can outlive their key, no key ever opens the user's own memory. The
//! peer gets a *twin*: a copy on pages of its own, which are unmapped afterwards and never used again.

use std::collections::BTreeMap;
use std::mem;
use std::ptr::NonNull;

use verbatim_core::action::{Done, Memory, Outcome, Registration};
use verbatim_core::channel::Place;
use verbatim_core::failure::{Call, Errno, Failure};
use verbatim_core::id::{DomainId, Owner, RegionId, Ticket};

use super::Endpoint;
use crate::backend::Backend;
use crate::custody::Parcel;
use crate::memory::{Payload, Pin, Span};
use crate::{Access, Allocation, Buffers, Domain, ExposedMemory, KeyConfig};

#[derive(Debug)]
struct Lease {
    domain: Domain,
    /// A dma-buf has none.
    pin: Option<Pin>,
    /// Its connection's slot, if it counts toward that one's share.
    share: Option<usize>,
    /// The memory, if that is the endpoint's own: scratch for the engine, or a twin.
    own: Option<Allocation>,
    /// The memory that gets the twin's bytes in the end.
    original: Option<NonNull<[u8]>>,
}

// SAFETY: the original belongs to a loan, which moves with the endpoint that has this lease.
unsafe impl Send for Lease {}
// SAFETY: nothing reaches the original through `&self`.
unsafe impl Sync for Lease {}

/// Leases end only on the backend's word. What is here on drop is leaked.
#[derive(Debug, Default)]
pub(crate) struct Leases {
    /// While a call on it is under way, and while it is registered.
    in_call: BTreeMap<Ticket, Lease>,
    live: BTreeMap<RegionId, Lease>,
    /// Where each twin is, by the address of its original.
    twins: BTreeMap<usize, usize>,
    /// What each slot has pinned that it could do without.
    shares: Vec<u64>,
}

impl Leases {
    /// The bytes that a peer sees of an exposed buffer.
    pub(crate) fn as_exposed<'a>(
        &'a self,
        buffers: &'a mut Buffers,
        index: usize,
    ) -> Option<ExposedMemory<'a>> {
        let twin = |memory: NonNull<[u8]>| {
            let twin = self.twins.get(&memory.addr().get());
            let twin = twin.and_then(|&at| NonNull::new(std::ptr::with_exposed_provenance_mut(at)));
            twin.map_or(memory, |twin| NonNull::slice_from_raw_parts(twin, memory.len()))
        };
        // SAFETY: a twin lasts as long as its lease, and the leases are borrowed too.
        unsafe { buffers.exposed(index, twin) }
    }

    fn begin(&mut self, ticket: Ticket, lease: Lease) {
        if let Some(slot) = lease.share {
            self.shares.resize(self.shares.len().max(slot + 1), 0);
            self.shares[slot] += lease.pin.as_ref().map_or(0, Pin::bytes);
        }
        if let Some((original, twin)) = lease.original.zip(lease.own.as_ref()) {
            self.twins.insert(original.addr().get(), twin.memory().expose_provenance().get());
        }
        self.in_call.insert(ticket, lease);
    }

    pub(super) fn deregistering(&mut self, ticket: Ticket, region: RegionId) {
        self.in_call.extend(self.live.remove(&region).map(|lease| (ticket, lease)));
    }

    /// Takes the result of a call, before the engine hears of it and gives the loan back.
    pub(super) fn settle(&mut self, ticket: Ticket, outcome: &Outcome) {
        let Some(lease) = self.in_call.remove(&ticket) else { return };
        if let Ok(Done::Region(registration)) = outcome {
            // A played trace can name a region twice, and the first is still registered.
            return mem::forget(self.live.insert(registration.region, lease));
        }
        if let Some(slot) = lease.share {
            self.shares[slot] -= lease.pin.as_ref().map_or(0, Pin::bytes);
        }
        if let Some((original, twin)) = lease.original.zip(lease.own.as_ref()) {
            self.twins.remove(&original.addr().get());
            // SAFETY: the loan has the original to itself, and no device was given it.
            unsafe { copy(twin.memory(), original) };
        }
        let never_made = |it: &Failure| matches!(it.call, Call::RegMr | Call::AllocMw);
        let stuck = |it: &Failure| !never_made(it) && !lease.domain.is_gone_despite(*it);
        if outcome.as_ref().is_err_and(stuck) {
            mem::forget(lease);
        }
    }
}

impl Drop for Leases {
    fn drop(&mut self) {
        let all = mem::take(&mut self.live).into_values();
        all.chain(mem::take(&mut self.in_call).into_values()).for_each(mem::forget);
    }
}

/// # Safety
///
/// Both must be valid, apart and of one length, and nothing may refer to `to`.
const unsafe fn copy(from: NonNull<[u8]>, to: NonNull<[u8]>) {
    // SAFETY: the caller's promise.
    unsafe { from.cast::<u8>().copy_to_nonoverlapping(to.cast(), to.len()) }
}

impl<B: Backend> Endpoint<B> {
    /// Gives the result if that does not come from the backend later.
    pub(super) fn start_registration(
        &mut self,
        ticket: Ticket,
        id: DomainId,
        memory: Memory,
        length: usize,
        config: KeyConfig,
    ) -> Result<Option<Registration>, Failure> {
        let invalid = Failure::new(Call::RegMr, Errno::EINVAL);
        let Owner::Attempt(attempt) = ticket.owner else { return Err(invalid) };
        let slot = attempt.slot();
        let domain = self.sides.get(slot).and_then(|side| side.domain.clone()).ok_or(invalid)?;
        let key = if let Memory::Operation(key) = memory { Some(key) } else { None };
        let place = key.and_then(Place::of);

        // A channel that is refused goes on through the packet buffers that it has.
        let share = place.is_some_and(|place| self.channels.can_do_without(place)).then_some(slot);
        if let Some(limit) = share.and_then(|_| self.host.pin_limit(domain.device())) {
            let held = self.leases.shares.get(slot).copied().unwrap_or(0);
            if !domain.pins().allows(limit, held, length as u64) {
                return Err(Failure::new(Call::RegMr, Errno::ENOMEM));
            }
        }

        let lent = match (place, key) {
            (Some(place), _) => Some(self.channels.memory(place, length)?),
            (None, Some(key)) => {
                let loan = self.loan(slot, key);
                Some(loan.and_then(|loan| loan.buffers.front(length)).ok_or(invalid)?)
            }
            (None, None) => None,
        };
        self.totals.registrations +=
            u64::from(lent.is_some() && !matches!(place, Some(Place::Block(_))));
        if let Some((key, Span { memory, opaque: true, .. })) = key.zip(lent) {
            let buffers = match place {
                Some(Place::Buffer { key, .. }) => match self.channels.loan(key) {
                    Some(Parcel { payload: Payload::Registered(buffers), .. }) => Some(&*buffers),
                    _ => None,
                },
                _ => self.loan(slot, key).map(|loan| &loan.buffers),
            };
            if let Some(range) = buffers.and_then(|it| it.dma_buf(memory)) {
                // SAFETY: the loan keeps the memory, and the lease the domain, until this has gone.
                let made = unsafe { domain.host().register_dma_buf(id, range, config) }?;
                let lease = Lease { domain, pin: None, share: None, own: None, original: None };
                self.leases.begin(ticket, lease);
                self.leases.settle(ticket, &Ok(Done::Region(made)));
                return Ok(Some(made));
            }
        }
        let lingers =
            || config.access != Access::Local && self.host.transfers_outlive_keys(domain.device());
        let (own, original) = match lent {
            None => (Some(Allocation::local(length)?), None),
            Some(Span { memory, opaque: false, exclusive }) if lingers() => {
                let twin = Allocation::mapped(length)?;
                self.totals.twinned += length as u64;
                // SAFETY: the loan keeps the original, and the twin is new.
                unsafe { copy(memory, twin.memory()) };
                (Some(twin), exclusive.then_some(memory))
            }
            Some(_) => (None, None),
        };
        let bytes = own.as_ref().map(Allocation::memory).or(lent.map(|span| span.memory));
        let bytes = bytes.ok_or(invalid)?;
        let pin = Some(domain.pins().charge(bytes));
        self.leases.begin(ticket, Lease { domain, pin, share, own, original });
        // SAFETY: the lease keeps the domain, and it or a loan the memory, until this registration
        // has failed or gone.
        unsafe { self.backend.register_key(ticket, id, bytes, config) };
        Ok(None)
    }
}
