//! The atomics of RFC 7306: a request that shares the queue of reads, and its answer.
//!
//! ```text
//! request: operation (4) | identifier (4) | key (4) | address (8) | data, mask, compare, mask (8 each)
//! answer:  identifier (4) | the old value (8)
//! ```

use verbatim_rdma::backend::work::{Opcode, Segment, WorkRequest};

use super::Fault;
use super::frame::field;

const FETCH_ADD: u32 = 0;
const COMPARE_SWAP: u32 = 2;
/// The rest of the first word is reserved.
const OPERATION: u32 = 0xf;

/// The size and alignment of what an atomic changes.
pub(super) const WORD: u32 = 8;

/// What to do to a word. Verbs have no masks, but a peer may.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// Each bit of `tops` is the highest of a field, out of which nothing is carried.
    FetchAdd { addend: u64, tops: u64 },
    /// If the word has the `compared` bits of `expected`, it gets the `swapped` bits of `new`.
    CompareSwap { expected: u64, compared: u64, new: u64, swapped: u64 },
}

impl Operation {
    /// The word's next value.
    pub const fn apply(self, old: u64) -> u64 {
        match self {
            Self::FetchAdd { addend, tops } => {
                (old & !tops).wrapping_add(addend & !tops) ^ ((old ^ addend) & tops)
            }
            Self::CompareSwap { expected, compared, .. } if (old ^ expected) & compared != 0 => old,
            Self::CompareSwap { new, swapped, .. } => old & !swapped | new & swapped,
        }
    }
}

/// The payload of an atomic request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AtomicRequest {
    /// The answer repeats it.
    pub identifier: u32,
    pub key: u32,
    pub address: u64,
    pub operation: Operation,
}

impl AtomicRequest {
    pub const SIZE: usize = 52;

    pub(super) fn new(work: &WorkRequest, identifier: u32) -> Self {
        let operation = match (work.opcode, work.operands) {
            (Opcode::FetchAdd, [addend, _]) => Operation::FetchAdd { addend, tops: 0 },
            (_, [expected, new]) => {
                Operation::CompareSwap { expected, compared: !0, new, swapped: !0 }
            }
        };
        Self { identifier, key: work.remote_key, address: work.remote_address, operation }
    }

    /// Reads it from the front of `bytes`.
    pub fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let word = |at| field(bytes, at).map(u32::from_be_bytes);
        let long = |at| field(bytes, at).map(u64::from_be_bytes);
        let (data, mask) = (long(20)?, long(28)?);
        let operation = match word(0)? & OPERATION {
            FETCH_ADD => Operation::FetchAdd { addend: data, tops: mask },
            COMPARE_SWAP => {
                let (expected, compared) = (long(36)?, long(44)?);
                Operation::CompareSwap { expected, compared, new: data, swapped: mask }
            }
            _ => return Err(Fault::OPCODE),
        };
        Ok(Self { identifier: word(4)?, key: word(8)?, address: long(12)?, operation })
    }

    /// Appends it.
    pub fn encode(self, out: &mut Vec<u8>) {
        let (code, operands) = match self.operation {
            Operation::FetchAdd { addend, tops } => (FETCH_ADD, [addend, tops, 0, !0]),
            Operation::CompareSwap { expected, compared, new, swapped } => {
                (COMPARE_SWAP, [new, swapped, expected, compared])
            }
        };
        out.extend([code, self.identifier, self.key].map(u32::to_be_bytes).as_flattened());
        out.extend(self.address.to_be_bytes());
        out.extend(operands.map(u64::to_be_bytes).as_flattened());
    }

    /// The word that it is for.
    pub const fn target(self) -> Segment {
        Segment { key: self.key, address: self.address, length: WORD }
    }
}

/// The payload of the answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AtomicResponse {
    pub identifier: u32,
    pub old: u64,
}

impl AtomicResponse {
    pub const SIZE: usize = 12;

    /// Reads it from the front of `bytes`.
    pub fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let identifier = u32::from_be_bytes(field(bytes, 0)?);
        Ok(Self { identifier, old: u64::from_be_bytes(field(bytes, 4)?) })
    }

    /// Appends it.
    pub fn encode(self, out: &mut Vec<u8>) {
        out.extend(self.identifier.to_be_bytes());
        out.extend(self.old.to_be_bytes());
    }
}
