//! Registered bytes with one owner.

use std::io;
use std::ops::{Deref, DerefMut};

use super::SharedBuffer;
use super::region::{Range, Region};
use super::slots::Slots;
use crate::{Allocation, Domain, Error, Pool, Refused};

/// Registered bytes with one owner: like a `Vec<u8>` whose capacity is fixed.
///
/// A send or write takes its contents, and a receive or read replaces them, using all its capacity.
/// What lies past its length can never be seen, here or by a peer, so a buffer that is used again
/// gives nothing away.
#[derive(derive_more::Debug)]
#[debug("Buffer({length} of {} bytes)", self.capacity())]
pub struct Buffer {
    pub(super) range: Range,
    /// Never more than the range's length.
    pub(super) length: usize,
}

impl Buffer {
    pub(super) fn whole(region: Region) -> Self {
        let length = if region.has_contents() { region.memory().len() } else { 0 };
        Self { range: Range::whole(region), length }
    }

    /// How many bytes it can hold.
    pub const fn capacity(&self) -> usize {
        self.range.len()
    }

    /// The domain whose connections can use it.
    pub fn domain(&self) -> &Domain {
        self.range.domain()
    }

    /// Empties it.
    #[inline]
    pub const fn clear(&mut self) {
        self.length = 0;
    }

    /// Shortens it to `length`, if it is longer.
    #[inline]
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    /// Shortens it to `length`, or fills it up to that with `byte`.
    ///
    /// # Errors
    ///
    /// If that is more than its capacity.
    #[inline]
    pub fn resize(&mut self, length: usize, byte: u8) -> Result<(), Error> {
        self.truncate(length);
        self.grow(length - self.length)?.fill(byte);
        Ok(())
    }

    /// Appends all of `bytes`.
    ///
    /// # Errors
    ///
    /// If they do not fit. None is appended then.
    #[inline]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.grow(bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    /// Lengthens it, and returns the new bytes, which the caller must overwrite.
    #[inline]
    pub(crate) fn grow(&mut self, count: usize) -> Result<&mut [u8], Error> {
        let (start, end) = (self.length, self.length.saturating_add(count));
        if end > self.capacity() {
            return Err(Error::out_of_bounds(end, self.capacity()));
        }
        self.length = end;
        Ok(&mut self[start..])
    }

    /// Keeps the first `at` bytes of its capacity and returns the rest, without a copy.
    ///
    /// # Errors
    ///
    /// If `at` is more than its capacity.
    pub fn split_off(&mut self, at: usize) -> Result<Self, Error> {
        let tail =
            Self { range: self.range.split_off(at)?, length: self.length.saturating_sub(at) };
        self.truncate(at);
        Ok(tail)
    }

    /// Undoes [`split_off`](Self::split_off). The contents of `tail` are kept if this one is full.
    ///
    /// # Errors
    ///
    /// Gives `tail` back if it does not start where this one's capacity ends.
    pub fn join(&mut self, tail: Self) -> Result<(), Self> {
        let full = self.length == self.capacity();
        if !self.range.join(&tail.range) {
            return Err(tail);
        }
        self.length += if full { tail.length } else { 0 };
        Ok(())
    }

    /// Makes its contents read-only and cloneable, so that they can go to many peers at once.
    pub fn freeze(mut self) -> SharedBuffer {
        self.range.shorten(self.length);
        SharedBuffer(self.range)
    }

    /// Divides its whole registration into buffers of `size` bytes.
    ///
    /// # Errors
    ///
    /// If not even one fits, or this is not the registration's only buffer.
    pub fn into_pool(mut self, size: usize) -> Result<Pool, Refused<Self>> {
        let Some(region) = self.range.sole_region() else {
            return Err(Refused::new(Error::StillShared, self));
        };
        match region.memory().len().checked_div(size).map(u32::try_from) {
            Some(Ok(slots @ 1..)) => region.slots = Slots::new(slots),
            _ => return Err(Refused::new(Error::BadSize, self)),
        }
        Ok(Pool::new(self.range.into_region(), size))
    }

    /// Ends its registration, and returns all the memory of that.
    ///
    /// # Errors
    ///
    /// If this is not the registration's only buffer, which then comes back. Or if deregistering
    /// fails, and the memory is leaked.
    pub fn deregister(mut self) -> Result<Allocation, Refused<Option<Self>>> {
        match self.range.sole_region() {
            Some(region) => region.deregister().map_err(|failure| Refused::new(failure, None)),
            None => Err(Refused::new(Error::StillShared, Some(self))),
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, no other range covers them, and no device has them
        // while safe code can reach this value.
        unsafe { self.range.memory(self.length).as_ref() }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { self.range.memory(self.length).as_mut() }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

/// Appends as much as fits.
impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(self.capacity() - self.length);
        self.extend_from_slice(&bytes[..count])?;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
