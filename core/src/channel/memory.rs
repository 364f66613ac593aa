//! The bytes that channels move but never look at.

use alloc::vec::Vec;
use core::ops::Range;

use super::parts::Kind;

/// The caller's name for a channel operation and its buffer.
///
/// Keys are dense, like the indices of a slab: a new one is either free again or the lowest that
/// was never used. A key is free once its operation's final event has been emitted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Key(pub u32);

impl Key {
    /// How many operations an engine's channels can have under way.
    pub const LIMIT: u32 = 1 << 24;
}

/// Names a block of packet buffers. The numbers are small enough to index a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Block(pub u32);

impl Block {
    /// Whether its channel can go on without it.
    pub fn is_optional(self) -> bool {
        Kind::of(self) != Kind::Base
    }
}

/// Where the machines copy payloads to and from.
///
/// No decision depends on what these calls do, so a trace replays with [`NoMemory`]. A buffer of
/// `None` is the bytes that the caller holds for the input at hand: a copied send, or a stream's
/// read or write.
pub trait Memory {
    /// Appends `range` of a buffer to `into`. Of a receive, that is a part which has arrived.
    fn gather(&mut self, buffer: Option<Key>, range: Range<usize>, into: &mut Vec<u8>);

    /// Copies `bytes` to `offset` in a buffer.
    fn scatter(&mut self, buffer: Option<Key>, offset: usize, bytes: &[u8]);

    /// Copies `bytes` to `offset` in a block, where no device is at work.
    fn fill(&mut self, block: Block, offset: usize, bytes: &[u8]);

    /// The same for a frame's `head`, and behind it `range` of a buffer.
    fn pack(
        &mut self,
        block: Block,
        offset: usize,
        head: [u8; 16],
        buffer: Option<Key>,
        range: Range<usize>,
    );

    /// Appends `range` of a block, which was filled and has not been posted, to `into`.
    fn unpack(&mut self, block: Block, range: Range<usize>, into: &mut Vec<u8>);

    /// The block is finished with. If it is `leaked`, a device may still write to it.
    ///
    /// Only [`Input::Advance`](super::Input::Advance) calls this.
    fn free(&mut self, block: Block, leaked: bool);
}

/// Reads zeros and writes nowhere.
#[derive(Debug, Clone, Copy, Default)]
pub struct NoMemory;

impl Memory for NoMemory {
    fn gather(&mut self, _: Option<Key>, range: Range<usize>, into: &mut Vec<u8>) {
        into.resize(into.len() + range.len(), 0);
    }

    fn scatter(&mut self, _: Option<Key>, _: usize, _: &[u8]) {}

    fn fill(&mut self, _: Block, _: usize, _: &[u8]) {}

    fn pack(&mut self, _: Block, _: usize, _: [u8; 16], _: Option<Key>, _: Range<usize>) {}

    fn unpack(&mut self, _: Block, range: Range<usize>, into: &mut Vec<u8>) {
        self.gather(None, range, into);
    }

    fn free(&mut self, _: Block, _: bool) {}
}

/// The memory that a channel means by the context of a
/// [`Register`](crate::action::Action::Register) action.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Place {
    /// A new block, which the executor allocates now and keeps until [`Memory::free`].
    Block(Block),
    /// An operation's buffer, from `offset` on. The range lies within one of its parts.
    Buffer {
        /// The operation.
        key: Key,
        /// Counted over all parts.
        offset: u32,
    },
}

impl Place {
    /// What `context` names, if a channel made it. Every such context has its top bit set.
    pub fn of(context: u64) -> Option<Self> {
        match Purpose::of(context)? {
            Purpose::Block(block) => Some(Self::Block(block)),
            Purpose::Opening { key, offset } | Purpose::Piece { key, offset } => {
                Some(Self::Buffer { key, offset })
            }
            Purpose::Inbound(_) | Purpose::Outbound(_) | Purpose::Knock => None,
        }
    }
}

/// Why a channel gave work to its connection. It is packed into the context.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Purpose {
    Block(Block),
    Inbound(u16),
    Outbound(u16),
    /// The exposure of one part of an offer or grant.
    Opening {
        key: Key,
        offset: u32,
    },
    /// One read or write of a transfer.
    Piece {
        key: Key,
        offset: u32,
    },
    Knock,
}

impl Purpose {
    pub(super) fn context(self) -> u64 {
        let (kind, high, low): (u64, u32, u32) = match self {
            Self::Block(block) => (8, 0, block.0),
            Self::Inbound(slot) => (9, 0, slot.into()),
            Self::Outbound(slot) => (10, 0, slot.into()),
            Self::Opening { key, offset } => (11, key.0, offset),
            Self::Piece { key, offset } => (12, key.0, offset),
            Self::Knock => (13, 0, 0),
        };
        kind << 60 | u64::from(high) << 32 | u64::from(low)
    }

    #[inline]
    pub(super) fn of(context: u64) -> Option<Self> {
        let (key, low) = (Key((context >> 32) as u32 % Key::LIMIT), context as u32);
        Some(match context >> 60 {
            8 => Self::Block(Block(low)),
            9 => Self::Inbound(low as u16),
            10 => Self::Outbound(low as u16),
            11 => Self::Opening { key, offset: low },
            12 => Self::Piece { key, offset: low },
            13 => Self::Knock,
            _ => return None,
        })
    }
}
