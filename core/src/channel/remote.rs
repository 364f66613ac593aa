//! A name for granted memory that can travel in a message.

use super::wire::{field, rights, rights_of};
use crate::action::Access;
use crate::work::RemoteMemory;

/// A range of memory that one end of a channel has granted to the other.
///
/// It is only a name. The channel checks each use against the grant that the owner really made, so
/// a damaged or stale handle is refused before it reaches a device.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct RemoteHandle {
    pub(super) memory: RemoteMemory,
    pub(super) id: u16,
    pub(super) access: Access,
}

impl RemoteHandle {
    /// Its length as bytes.
    pub const SIZE: usize = 24;

    /// The same range, as a part of memory that is known here by `id` and `key` and starts at zero.
    pub(crate) const fn renamed(self, id: u16, key: u32) -> Self {
        Self { memory: RemoteMemory::new(0, self.len(), key), id, access: self.access }
    }

    /// Its id, its key and its start.
    pub(crate) const fn name(self) -> (u16, u32, u64) {
        (self.id, self.memory.key(), self.memory.address())
    }

    /// The length of the range.
    pub const fn len(self) -> u64 {
        self.memory.len()
    }

    /// Whether the range has no bytes.
    pub const fn is_empty(self) -> bool {
        self.memory.is_empty()
    }

    /// What its holder may do.
    pub const fn access(self) -> Access {
        self.access
    }

    /// The `length` bytes at `offset`, or `None` if they do not lie inside this range.
    pub fn slice(self, offset: u64, length: u64) -> Option<Self> {
        Some(Self { memory: self.memory.slice(offset, length)?, ..self })
    }

    /// The bytes to put in a message.
    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        bytes[..8].copy_from_slice(&self.memory.address().to_le_bytes());
        bytes[8..16].copy_from_slice(&self.memory.len().to_le_bytes());
        bytes[16..20].copy_from_slice(&self.memory.key().to_le_bytes());
        bytes[20..22].copy_from_slice(&self.id.to_le_bytes());
        bytes[22] = rights(self.access);
        bytes
    }

    /// The handle at the start of `bytes`, if they hold one.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; Self::SIZE] = bytes.first_chunk()?;
        let [address, length] = [0, 8].map(|at| u64::from_le_bytes(field(bytes, at)));
        address.checked_add(length)?;
        Some(Self {
            memory: RemoteMemory::new(address, length, u32::from_le_bytes(field(bytes, 16))),
            id: u16::from_le_bytes(field(bytes, 20)),
            access: rights_of(bytes[22])?,
        })
    }
}
