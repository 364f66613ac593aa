//! Registered bytes that many operations can read at once.

use std::ops::Deref;

use super::region::Range;
use crate::{Domain, Error};

/// A [frozen](crate::Buffer::freeze) buffer. Clones share its bytes, and nobody writes them.
#[derive(Clone, derive_more::Debug)]
#[debug("SharedBuffer({} bytes)", _0.len())]
pub struct SharedBuffer(pub(super) Range);

impl SharedBuffer {
    /// The domain whose connections can use it.
    pub fn domain(&self) -> &Domain {
        self.0.domain()
    }

    /// The `length` bytes at `offset`, without a copy.
    ///
    /// # Errors
    ///
    /// If they do not lie inside it.
    pub fn slice(&self, offset: usize, length: usize) -> Result<Self, Error> {
        self.0.alias(offset, length).map(Self)
    }
}

impl Deref for SharedBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, every range that covers them is of this type, and an
        // endpoint lets no device write to one.
        unsafe { self.0.memory(usize::MAX).as_ref() }
    }
}

impl AsRef<[u8]> for SharedBuffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
