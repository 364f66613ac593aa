//! The private data with which each side introduces itself.

use alloc::vec::Vec;
use core::ops::RangeInclusive;

use super::{Violation, field};
use crate::channel::credit::Window;

pub(crate) const MAGIC: [u8; 4] = *b"VRBC";
const VERSION: u8 = 1;
/// The fields of version 1. A later version may add more, and says so in the hello.
pub(crate) const FIXED: usize = 32;

/// What one side can receive.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Hello {
    /// The features that it offers.
    pub features: u16,
    /// Receives that it has posted: the other side's first credit.
    pub credits: u16,
    /// The length of each of them.
    pub packet: u32,
    /// The longest message that it takes.
    pub message_limit: u32,
    /// How much it keeps of messages that its user has not received.
    pub message_budget: u32,
    /// How much it keeps of the byte stream. Zero means that it takes no stream.
    pub stream_budget: u32,
    /// Its user's own bytes, at most [`DATA_LIMIT`](Self::DATA_LIMIT) of them.
    pub data: Vec<u8>,
}

impl Hello {
    /// The feature that adds the frames `Sync`, `Synced` and `Overrun`.
    pub const NOTICES: u16 = 1;
    /// The feature that lets a grant allow atomics.
    pub const ATOMICS: u16 = 2;
    /// The feature that adds the frames `Resize` and `Resized`.
    pub const RESIZING: u16 = 4;
    /// The feature that adds the frame `Shutdown`.
    pub const HALF_CLOSE: u16 = 8;
    /// The feature that adds the frame `Page`, lets an offer have many ranges, and a pull a start.
    pub const PAGES: u16 = 16;
    /// All that this release has.
    pub const FEATURES: u16 =
        Self::NOTICES | Self::ATOMICS | Self::RESIZING | Self::HALF_CLOSE | Self::PAGES;
    /// How many bytes of the user's a hello can carry.
    pub const DATA_LIMIT: usize = 16;
    /// The shortest receive that a side may post.
    pub const SMALLEST_PACKET: u32 = 128;
    /// The longest.
    pub const LARGEST_PACKET: u32 = 1 << 16;
    pub(crate) const PACKETS: RangeInclusive<u32> = Self::SMALLEST_PACKET..=Self::LARGEST_PACKET;
    /// The smallest message budget.
    pub const SMALLEST_BUDGET: u32 = 1024;

    /// The bytes to send. Data past the limit is left out.
    pub fn encode(&self) -> Vec<u8> {
        let data = &self.data[..self.data.len().min(Self::DATA_LIMIT)];
        let mut bytes = Vec::with_capacity(FIXED + data.len());
        bytes.extend(MAGIC);
        bytes.extend([VERSION, VERSION, FIXED as u8, data.len() as u8]);
        bytes.extend(self.features.to_le_bytes());
        // No feature is required.
        bytes.extend([0; 2]);
        bytes.extend(self.credits.to_le_bytes());
        bytes.extend([0; 2]);
        for limit in [self.packet, self.message_limit, self.message_budget, self.stream_budget] {
            bytes.extend(limit.to_le_bytes());
        }
        bytes.extend(data);
        bytes
    }

    /// Reads a peer's private data, which InfiniBand and RoCE pad with zeros.
    pub fn decode(bytes: &[u8]) -> Result<Self, Violation> {
        let Some(rest) = bytes.strip_prefix(&MAGIC) else { return Err(Violation::Magic) };
        let &[newest, oldest, fixed, data, ..] = rest else { return Err(Violation::Length) };
        if !(oldest..=newest).contains(&VERSION) {
            return Err(Violation::Version { oldest, newest });
        }
        let (fixed, data) = (usize::from(fixed), usize::from(data));
        if fixed < FIXED || data > Self::DATA_LIMIT || bytes.len() < fixed + data {
            return Err(Violation::Length);
        }
        let required = u16::from_le_bytes(field(bytes, 10)) & !Self::FEATURES;
        if required != 0 {
            return Err(Violation::Features(required));
        }
        let hello = Self {
            features: u16::from_le_bytes(field(bytes, 8)),
            credits: u16::from_le_bytes(field(bytes, 12)),
            packet: u32::from_le_bytes(field(bytes, 16)),
            message_limit: u32::from_le_bytes(field(bytes, 20)),
            message_budget: u32::from_le_bytes(field(bytes, 24)),
            stream_budget: u32::from_le_bytes(field(bytes, 28)),
            data: bytes[fixed..fixed + data].to_vec(),
        };
        let possible = hello.credits >= Window::SMALLEST
            && Self::PACKETS.contains(&hello.packet)
            && hello.message_budget >= Self::SMALLEST_BUDGET;
        if possible { Ok(hello) } else { Err(Violation::Limits) }
    }
}
