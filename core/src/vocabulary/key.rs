//! The key under which memory is opened to a peer.

use super::action::Access;
use crate::settings::setters;

/// What a key allows, and how it behaves. An [`Access`] converts to a plain one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[must_use]
pub struct KeyConfig {
    /// The peer's rights.
    pub access: Access,
    /// Whether the peer may end it with a send.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub invalidatable: bool,
    /// The address by which the peer names the first byte.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub address: Option<u64>,
    /// Whether the device may reorder its accesses.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub relaxed_ordering: bool,
}

impl KeyConfig {
    /// A plain key with these rights.
    pub const fn new(access: Access) -> Self {
        Self { access, invalidatable: false, address: None, relaxed_ordering: false }
    }

    setters! {
        /// Lets the peer end the exposure with a send with invalidate (off).
        invalidatable(allowed: bool) => invalidatable = allowed;
        /// Chooses the address that the peer uses (the device's choice). It must have the same place
        /// in its page as the memory has.
        address(address: u64) => address = Some(address);
        /// Lets the device reorder its reads and writes of the memory, which is faster on some hosts
        /// (off). A receive still makes all earlier writes visible. A device may ignore this.
        relaxed_ordering(allowed: bool) => relaxed_ordering = allowed;
    }
}

impl From<Access> for KeyConfig {
    fn from(access: Access) -> Self {
        Self::new(access)
    }
}

/// How a device lets a peer invalidate a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Invalidation {
    /// It does not.
    #[default]
    None,
    /// Only that of a type 2 memory window, which a work request binds.
    Windows,
    /// That of a region.
    Regions,
    /// That of a region, and the receive does not say so.
    Unreported,
}
