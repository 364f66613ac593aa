//! Operations that change one word of a peer's memory, and fetch what it was.

use super::opcode::Opcode;
use super::work::RemoteMemory;

/// What to do to a word: 8 bytes at an address that 8 divides, in its owner's byte order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Atomic {
    /// Add this, and wrap on overflow.
    FetchAdd(u64),
    /// Store `new` if the word is `expected`. It has done so if that is the value that comes back.
    CompareSwap { expected: u64, new: u64 },
}

impl Atomic {
    /// The length and alignment of a word.
    pub const WORD: u32 = 8;

    /// The kind of work request that carries it.
    pub const fn opcode(self) -> Opcode {
        match self {
            Self::FetchAdd(_) => Opcode::FetchAdd,
            Self::CompareSwap { .. } => Opcode::CompareSwap,
        }
    }

    /// That request's `compare_add` and `swap`.
    pub const fn operands(self) -> [u64; 2] {
        match self {
            Self::FetchAdd(addend) => [addend, 0],
            Self::CompareSwap { expected, new } => [expected, new],
        }
    }

    /// Whether `target` starts with a word, and so many segments of this total length are one.
    pub(crate) const fn fits(target: RemoteMemory, segments: u32, length: u64) -> bool {
        let word = Self::WORD as u64;
        target.address().is_multiple_of(word)
            && target.len() >= word
            && segments == 1
            && length == word
    }
}

/// Against what a device's atomics are atomic: its `atomic_cap`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Atomicity {
    /// It has none.
    #[default]
    None,
    /// Only against the others that go through this device.
    Device,
    /// Also against those of other devices and of the host's CPUs.
    Global,
}
