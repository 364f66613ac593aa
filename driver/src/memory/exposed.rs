//! Memory that a peer may be reading or writing right now.
//!
//! It is reached by copying, never by reference: a `&[u8]` would promise that nothing changes.

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::sync::{Arc, Mutex};

use super::opaque::OpaqueBuffer;
use super::region::{Range, Region};
use crate::{AtomicWord, Domain, Error, Refusal, RemoteMemory, lock};

/// Memory from [`Domain::expose`], which every peer of the domain can reach until the last clone
/// is dropped. Clones are the same region, and work on any thread.
#[derive(Debug, Clone)]
pub struct ExposedRegion(Arc<Guarded>);

#[derive(Debug)]
struct Guarded {
    range: Range,
    /// Keeps this process's threads from racing each other. Only a protocol can do that for peers.
    turn: Mutex<()>,
}

impl ExposedRegion {
    pub(super) fn new(region: Region) -> Self {
        Self(Arc::new(Guarded { range: Range::whole(region), turn: Mutex::new(()) }))
    }

    /// What a peer needs to reach it. [Slice](RemoteMemory::slice) it to name a part, but the key
    /// opens all of it.
    pub fn remote(&self) -> RemoteMemory {
        self.0.range.remote(self.0.range.len())
    }

    /// All of it, as a buffer that can be granted, to any number of channels at once.
    pub fn as_buffer(&self) -> OpaqueBuffer {
        OpaqueBuffer(self.0.range.clone())
    }

    /// Its domain.
    pub fn domain(&self) -> &Domain {
        self.0.range.domain()
    }

    /// Like [`ExposedMemory::copy_out`].
    pub fn copy_out(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Error> {
        self.with_memory(|memory| memory.copy_out(offset, bytes))
    }

    /// Like [`ExposedMemory::copy_in`].
    pub fn copy_in(&self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.with_memory(|mut memory| memory.copy_in(offset, bytes))
    }

    /// Like [`ExposedMemory::word`].
    pub fn word(&self, offset: usize) -> Result<AtomicWord<'_>, Error> {
        let word = self.with_memory(|memory| memory.word(offset).map(|it| it.word))?;
        Ok(AtomicWord { word, domain: self.domain(), turn: Some(&self.0.turn) })
    }

    /// Where its bytes are, for use in place. Peers and other threads may change them at any time.
    pub fn as_ptr(&self) -> NonNull<[u8]> {
        self.0.range.memory(usize::MAX)
    }

    fn with_memory<T>(&self, copy: impl FnOnce(ExposedMemory<'_>) -> T) -> T {
        let _turn = lock(&self.0.turn);
        // SAFETY: the region keeps the memory, and the lock keeps other threads away.
        copy(unsafe { ExposedMemory::new(self.as_ptr(), self.domain()) })
    }
}

/// The bytes of an exposed buffer. A copy that races a peer's access can be torn.
#[derive(Debug)]
pub struct ExposedMemory<'a> {
    memory: NonNull<[u8]>,
    domain: &'a Domain,
    _borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> ExposedMemory<'a> {
    /// # Safety
    ///
    /// While it lives, `memory` must be valid and initialised, and used by nothing but a device.
    pub(super) const unsafe fn new(memory: NonNull<[u8]>, domain: &'a Domain) -> Self {
        Self { memory, domain, _borrow: PhantomData }
    }

    /// The length in bytes.
    pub const fn len(&self) -> usize {
        self.memory.len()
    }

    /// Whether there are none.
    pub const fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Fills `bytes` from `offset` on.
    ///
    /// # Errors
    ///
    /// If that range does not lie inside.
    pub fn copy_out(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Error> {
        let start = self.at(offset, bytes.len())?;
        fence(Ordering::Acquire);
        self.domain.host().hold_still(&mut || {
            // SAFETY: the range lies inside, and no reference to it exists that `bytes` could be.
            unsafe { start.as_ptr().copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        });
        Ok(())
    }

    /// Puts `bytes` at `offset`.
    ///
    /// # Errors
    ///
    /// If that range does not lie inside.
    pub fn copy_in(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        let start = self.at(offset, bytes.len())?;
        self.domain.host().hold_still(&mut || {
            // SAFETY: as in `copy_out`.
            unsafe { start.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        });
        fence(Ordering::Release);
        Ok(())
    }

    /// The word at `offset`, for the CPU's own atomics.
    ///
    /// # Errors
    ///
    /// If it does not lie inside, or 8 does not divide its address.
    pub fn word(&self, offset: usize) -> Result<AtomicWord<'_>, Error> {
        let word = self.at(offset, size_of::<u64>())?.cast::<u64>();
        if !word.cast::<AtomicU64>().is_aligned() {
            return Err(Refusal::Misaligned.into());
        }
        Ok(AtomicWord { word, domain: self.domain, turn: None })
    }

    /// The bytes in place.
    ///
    /// # Safety
    ///
    /// No peer may read or write them while the slice lives.
    pub const unsafe fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: this value keeps other threads away, and the caller the peers.
        unsafe { self.memory.as_mut() }
    }

    fn at(&self, offset: usize, length: usize) -> Result<NonNull<u8>, Error> {
        let end = offset.saturating_add(length);
        if end > self.len() {
            return Err(Error::out_of_bounds(end, self.len()));
        }
        // SAFETY: the offset lies inside.
        Ok(unsafe { self.memory.cast::<u8>().add(offset) })
    }
}
