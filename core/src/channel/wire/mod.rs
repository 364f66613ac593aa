//! Version 1 of the channel protocol, as bytes. `docs/wire-protocol.md` is its specification.
//!
//! Each side sends one hello as private data. From then on every SEND is a [`Packet`]: a header,
//! then any number of frames, each followed by its payload. Decoding checks the form of the bytes.
//! Whether they make sense at that moment is for the channel to say.
//!
//! The bytes are a promise, but these types are not: they will grow with the protocol.

mod frame;
mod header;
mod hello;
mod packet;
#[cfg(test)]
mod tests;

pub use frame::{Frame, Frames};
pub use header::{Flags, Header};
pub use hello::Hello;
pub(crate) use hello::{FIXED as HELLO_LENGTH, MAGIC as HELLO_MAGIC};
pub use packet::Packet;

use crate::action::Access;

/// How many offers, and how many grants, one side can have open. Their ids lie below this.
pub const OPEN_LIMIT: u16 = 1024;

/// How many ranges any offer can have.
pub const RANGE_LIMIT: usize = 16;

/// How many the open offers with more than that can have together. The same for the pages of grants.
pub const PAGE_LIMIT: usize = 1 << 16;

/// What an offer with so many ranges counts toward [`PAGE_LIMIT`].
pub(super) const fn pages_of(ranges: usize) -> usize {
    if ranges > RANGE_LIMIT { ranges } else { 0 }
}

/// What a message takes from the message budget besides its payload.
pub const MESSAGE_COST: u32 = 64;

/// What an offer takes from the message budget, however long its message is.
pub const OFFER_COST: u32 = 512;

/// How a peer broke the protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Violation {
    /// Its hello is absent or does not start with the magic bytes.
    #[error("it does not speak the channel protocol")]
    Magic,
    /// It speaks no version that this release does.
    #[error("it speaks versions {oldest} to {newest}, and this side speaks version 1")]
    Version {
        /// The oldest version that it speaks.
        oldest: u8,
        /// The newest.
        newest: u8,
    },
    /// It insists on these feature bits, which this release does not have.
    #[error("it requires unknown features {0:#06x}")]
    Features(u16),
    /// It states a limit that the protocol does not allow.
    #[error("it states an impossible limit")]
    Limits,
    /// A hello, packet or frame is not as long as it says, or a message is over the limit.
    #[error("it sent a false length")]
    Length,
    /// A frame has this unknown kind.
    #[error("it sent a frame of unknown kind {0}")]
    Kind(u8),
    /// A packet or frame has a flag that version 1 does not define.
    #[error("it set an unknown flag")]
    Flags,
    /// It sent more than its credit or budget allowed, or returned more than it was given.
    #[error("it went beyond its credit")]
    Credit,
    /// It acknowledged a message that was never sent.
    #[error("it acknowledged a message that was never sent")]
    Acknowledgement,
    /// It named an offer or grant that is not open, or opened one twice.
    #[error("it used the id {0} wrongly")]
    Id(u16),
    /// It sent a frame where the protocol allows none of that kind.
    #[error("it sent a frame out of order")]
    Order,
}

/// The `N` bytes at `at`, which the caller has checked to be there.
#[inline]
pub(super) fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&bytes[at..at + N]);
    field
}

/// The byte that stands for `access`.
pub(super) fn rights(access: Access) -> u8 {
    u8::from(access.remote_read())
        | u8::from(access.remote_write()) << 1
        | u8::from(access.remote_atomic()) << 2
}

pub(super) const fn rights_of(byte: u8) -> Option<Access> {
    match byte {
        1 => Some(Access::RemoteRead),
        2 => Some(Access::RemoteWrite),
        3 => Some(Access::RemoteReadWrite),
        4 => Some(Access::RemoteAtomic),
        7 => Some(Access::RemoteAll),
        _ => None,
    }
}
