//! One registration, and claims on its parts.

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, Weak};

use verbatim_core::action::Registration;
use verbatim_core::failure::Failure;
use verbatim_core::work::Segment;

use super::Pin;
use super::mirror::{Mirror, Mirrors};
use super::slots::Slots;
use crate::backend::DmaBuf;
use crate::{Access, Allocation, Domain, Error, RemoteMemory, lock};

#[derive(Debug)]
pub(super) struct Region {
    pub(super) domain: Domain,
    pub(super) registration: Registration,
    /// Empty once it is deregistered.
    memory: Allocation,
    pin: Option<Pin>,
    /// It has none unless it is a pool.
    pub(super) slots: Slots,
    pub(super) kind: Kind,
    pub(super) mirrors: Mutex<Vec<Weak<Mirror>>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Plain,
    /// Not even a device may write it.
    ReadOnly,
    /// Every peer of its domain may read it.
    Readable,
}

fn charge(domain: &Domain, memory: &Allocation) -> Option<Pin> {
    let pinned = Some(memory.memory()).filter(|&all| memory.dma_buf(all).is_none());
    pinned.map(|all| domain.pins().charge(all))
}

impl Region {
    pub(super) fn new(domain: Domain, memory: Allocation, registration: Registration) -> Self {
        let (pin, slots, mirrors) = (charge(&domain, &memory), Slots::default(), Mutex::default());
        Self { domain, registration, memory, pin, slots, kind: Kind::Plain, mirrors }
    }

    /// Registers it once more, for a [`Mirror`].
    pub(super) fn register_in(
        &self,
        domain: &Domain,
    ) -> Result<(Registration, Option<Pin>), Error> {
        let (host, id, all) = (domain.host(), domain.id(), self.memory());
        // SAFETY: the domain is live, and this region ends its mirrors before it frees its memory.
        let made = unsafe {
            match (self.memory.dma_buf(all), self.kind) {
                (Some(range), _) => host.register_dma_buf(id, range, Access::Local.into()),
                (None, Kind::ReadOnly) => host.register_read_only(id, all),
                (None, _) => host.register(id, all, Access::Local),
            }
        };
        Ok((
            made.map_err(|failure| domain.unpinned(all.len(), failure))?,
            charge(domain, &self.memory),
        ))
    }

    #[inline]
    pub(super) const fn memory(&self) -> NonNull<[u8]> {
        self.memory.memory()
    }

    pub(super) const fn has_contents(&self) -> bool {
        self.memory.has_contents()
    }

    /// Gives the memory back, or leaks it and the domain if the device might still reach it.
    pub(super) fn deregister(&mut self) -> Result<Allocation, Failure> {
        let memory = std::mem::replace(&mut self.memory, Vec::new().into());
        if memory.is_empty() {
            return Ok(memory);
        }
        lock(&self.mirrors).drain(..).filter_map(|it| it.upgrade()).for_each(|it| it.end());
        let pin = self.pin.take();
        // SAFETY: a posted request holds a range, and `&mut self` shows that there is none.
        match unsafe { self.domain.deregister(&self.registration) } {
            Ok(()) => Ok(memory),
            Err(failure) => {
                std::mem::forget((memory, pin));
                self.domain.clone().leak();
                Err(failure)
            }
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let length = self.memory.len();
        if let Err(failure) = self.deregister() {
            tracing::warn!(%failure, length, "leaked registered memory");
        }
    }
}

/// A claim on `length` bytes at `offset`, which always lie inside the region and inside one slot.
#[derive(Debug)]
pub(crate) struct Range {
    region: Arc<Region>,
    offset: usize,
    length: usize,
    slot: u32,
}

impl Range {
    pub(super) fn whole(region: Region) -> Self {
        Self { length: region.memory.len(), region: Arc::new(region), offset: 0, slot: 0 }
    }

    /// A free slot of a region that was divided into slots of `size` bytes.
    #[inline]
    pub(super) fn claim(region: &Arc<Region>, size: usize) -> Option<Self> {
        let slot = region.slots.take()?;
        Some(Self { region: Arc::clone(region), offset: slot as usize * size, length: size, slot })
    }

    pub(crate) const fn len(&self) -> usize {
        self.length
    }

    pub(crate) fn domain(&self) -> &Domain {
        &self.region.domain
    }

    /// Its first `length` bytes, or all if it has fewer.
    #[inline]
    pub(crate) fn memory(&self, length: usize) -> NonNull<[u8]> {
        // SAFETY: the offset lies inside the region.
        let start = unsafe { self.region.memory().cast::<u8>().add(self.offset) };
        NonNull::slice_from_raw_parts(start, length.min(self.length))
    }

    /// The same, as a device names them. A segment cannot be 4 GiB or more, and then has fewer.
    #[inline]
    pub(crate) fn segment(&self, length: usize) -> Segment {
        let Registration { address, local_key: key, .. } = self.region.registration;
        let length = u32::try_from(length.min(self.length)).unwrap_or(u32::MAX);
        Segment { address: address.wrapping_add(self.offset as u64), length, key }
    }

    /// The same in `domain`, which need not be its own.
    pub(super) fn segment_in(
        &self,
        length: usize,
        domain: &Domain,
        mirrors: &mut Mirrors,
    ) -> Result<Segment, Error> {
        if self.domain() == domain {
            return Ok(self.segment(length));
        }
        let Registration { address, local_key: key, .. } = mirrors.of(&self.region, domain)?;
        Ok(Segment {
            address: address.wrapping_add(self.offset as u64),
            key,
            ..self.segment(length)
        })
    }

    /// Where a peer of `domain` can read its first `length` bytes, if it can as things are.
    pub(super) fn readable(&self, length: usize, domain: &Domain) -> Option<RemoteMemory> {
        let open = self.region.kind == Kind::Readable && self.domain() == domain;
        open.then(|| self.remote(length))
    }

    pub(super) fn remote(&self, length: usize) -> RemoteMemory {
        let Registration { address, remote_key, .. } = self.region.registration;
        RemoteMemory::new(address.wrapping_add(self.offset as u64), length as u64, remote_key)
    }

    pub(super) fn dma_buf(&self, part: NonNull<[u8]>) -> Option<DmaBuf<'_>> {
        self.region.memory.dma_buf(part)
    }

    /// A second claim on `length` of its bytes from `start`. The caller sees to it that claims
    /// which overlap are never written through.
    pub(super) fn alias(&self, start: usize, length: usize) -> Result<Self, Error> {
        let end = start.saturating_add(length);
        if end > self.length {
            return Err(Error::out_of_bounds(end, self.length));
        }
        let mut alias = self.clone();
        (alias.offset, alias.length) = (self.offset + start, length);
        Ok(alias)
    }

    pub(super) fn split_off(&mut self, at: usize) -> Result<Self, Error> {
        let tail = self.alias(at, self.length.saturating_sub(at))?;
        self.length = at;
        Ok(tail)
    }

    pub(super) fn shorten(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    /// Takes in `next` if it starts where this one ends.
    pub(super) fn join(&mut self, next: &Self) -> bool {
        let adjacent = Arc::ptr_eq(&self.region, &next.region)
            && (self.slot, self.offset + self.length) == (next.slot, next.offset);
        if adjacent {
            self.length += next.length;
        }
        adjacent
    }

    /// The region, if this is the only claim on it and it is no pool.
    pub(super) fn sole_region(&mut self) -> Option<&mut Region> {
        Arc::get_mut(&mut self.region).filter(|region| region.slots.len() == 0)
    }

    /// Gives up the claim, which must not be on a slot.
    pub(super) fn into_region(mut self) -> Arc<Region> {
        self.slot = u32::MAX;
        Arc::clone(&self.region)
    }
}

/// For types that never write: see [`Range::alias`].
impl Clone for Range {
    fn clone(&self) -> Self {
        self.region.slots.claim(self.slot);
        Self { region: Arc::clone(&self.region), ..*self }
    }
}

impl Drop for Range {
    #[inline]
    fn drop(&mut self) {
        self.region.slots.release(self.slot);
    }
}
