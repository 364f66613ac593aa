//! A client has one *lease* at a time: the slots that it may read, or that it may fill.
//!
//! Requests and replies are lists of little-endian 64-bit numbers.

/// A key. The reply is the slots of its value, leased for reading.
pub const LOOK_UP: u16 = 1;
/// A count. The reply is so many free slots, leased for filling.
pub const RESERVE: u16 = 2;
/// A key, whose value the filled slots become.
pub const COMMIT: u16 = 3;
/// Nothing. It ends the lease.
pub const RELEASE: u16 = 4;

pub const MISSING: u16 = 404;
pub const BAD_REQUEST: u16 = 400;
pub const FULL: u16 = 507;

/// The server's memory, on which both sides agree.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    /// The bytes in a slot.
    pub page: usize,
    /// How many slots there are.
    pub pages: usize,
}

pub fn encode(numbers: &[u64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

pub fn decode(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}
