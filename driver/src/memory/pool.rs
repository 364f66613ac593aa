//! Many buffers of one size, in one registration.

use std::sync::Arc;

use super::region::{Range, Region};
use crate::{Buffer, Domain, Error};

/// Buffers of one size, from [`Domain::pool`]. No peer has any right to them.
///
/// A buffer goes back when its last piece is dropped, on any thread. Clones are the same pool.
#[derive(Clone, derive_more::Debug)]
#[debug("Pool({} of {} free, {size} bytes each)", self.available(), self.count())]
pub struct Pool {
    region: Arc<Region>,
    size: usize,
}

impl Pool {
    pub(super) const fn new(region: Arc<Region>, size: usize) -> Self {
        Self { region, size }
    }

    /// An empty buffer. This neither allocates nor calls the device.
    ///
    /// # Errors
    ///
    /// If all are in use.
    #[inline]
    pub fn allocate(&self) -> Result<Buffer, Error> {
        let range = Range::claim(&self.region, self.size);
        Ok(Buffer {
            range: range.ok_or_else(|| Error::PoolExhausted { count: self.count() })?,
            length: 0,
        })
    }

    /// A buffer that holds a copy of `bytes`.
    ///
    /// # Errors
    ///
    /// If all are in use, or the bytes do not fit.
    pub fn copy_of(&self, bytes: &[u8]) -> Result<Buffer, Error> {
        let mut buffer = self.allocate()?;
        buffer.extend_from_slice(bytes)?;
        Ok(buffer)
    }

    /// The capacity of each buffer.
    pub const fn buffer_size(&self) -> usize {
        self.size
    }

    /// How many buffers it has in all.
    pub fn count(&self) -> usize {
        self.region.slots.len()
    }

    /// How many are not in use.
    pub fn available(&self) -> usize {
        self.region.slots.free()
    }

    /// The domain whose connections can use them.
    pub fn domain(&self) -> &Domain {
        &self.region.domain
    }
}
