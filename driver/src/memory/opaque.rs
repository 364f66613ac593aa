//! Registered memory that this library never reads or writes itself.

use std::ptr::NonNull;

use super::region::Range;
use crate::{Domain, Error};

/// A range of memory from [`Domain::register_opaque`] or [`Domain::register_dma_buf`], such as a GPU's.
///
/// Every operation uses all of it, and none sends it inline. Split it to use less.
#[derive(derive_more::Debug)]
#[debug("OpaqueBuffer({} bytes)", self.len())]
pub struct OpaqueBuffer(pub(super) Range);

impl OpaqueBuffer {
    /// Its length in bytes.
    pub const fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has no bytes.
    pub const fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where it is, if it was registered by its address. No device uses this memory while you have
    /// the buffer. For a dma-buf these are addresses that stand for it, and fault.
    pub fn as_ptr(&self) -> NonNull<[u8]> {
        self.0.memory(usize::MAX)
    }

    /// The domain whose connections can use it.
    pub fn domain(&self) -> &Domain {
        self.0.domain()
    }

    /// Keeps its first `at` bytes and returns the rest.
    ///
    /// # Errors
    ///
    /// If `at` is more than its length.
    pub fn split_off(&mut self, at: usize) -> Result<Self, Error> {
        self.0.split_off(at).map(Self)
    }

    /// Undoes [`split_off`](Self::split_off).
    ///
    /// # Errors
    ///
    /// Gives `tail` back if it does not start where this one ends.
    pub fn join(&mut self, tail: Self) -> Result<(), Self> {
        if self.0.join(&tail.0) { Ok(()) } else { Err(tail) }
    }
}
