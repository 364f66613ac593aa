//! The start of every packet: what its sender returns, and what it asks for.

use super::{Violation, field};

bitflags::bitflags! {
    /// What the sender of a packet asks of its peer.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
    pub struct Flags: u16 {
        /// Answer with a packet soon. It serves as a request to acknowledge, and as a keepalive.
        const ANSWER = 1;
        /// Packets wait for credit, or are short: post more receives, and longer ones.
        const STARVED = 2;
        /// A message waits for budget: return whatever is free, however little.
        const MESSAGES_BLOCKED = 4;
        /// The same for the byte stream.
        const STREAM_BLOCKED = 8;
    }
}

/// A packet's header. It is never left out, since some fabrics drop a SEND of no bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Header {
    /// What the sender asks for.
    pub flags: Flags,
    /// Receives that it has posted since its last packet.
    pub credits: u16,
    /// How many numbered frames it has received in all, modulo 2³².
    pub acknowledged: u32,
    /// Message budget that it has freed since its last packet.
    pub message_budget: u32,
    /// Stream budget that it has freed since its last packet.
    pub stream_budget: u32,
}

impl Header {
    /// Its length in bytes.
    pub const LENGTH: usize = 16;

    /// The bytes to send.
    pub fn encode(self) -> [u8; Self::LENGTH] {
        let mut bytes = [0; Self::LENGTH];
        bytes[..2].copy_from_slice(&self.flags.bits().to_le_bytes());
        bytes[2..4].copy_from_slice(&self.credits.to_le_bytes());
        bytes[4..8].copy_from_slice(&self.acknowledged.to_le_bytes());
        bytes[8..12].copy_from_slice(&self.message_budget.to_le_bytes());
        bytes[12..].copy_from_slice(&self.stream_budget.to_le_bytes());
        bytes
    }

    /// Reads the header at the start of `packet`.
    pub fn decode(packet: &[u8]) -> Result<Self, Violation> {
        let bytes: &[u8; Self::LENGTH] = packet.first_chunk().ok_or(Violation::Length)?;

        Ok(Self {
            flags: Flags::from_bits(u16::from_le_bytes(field(bytes, 0))).ok_or(Violation::Flags)?,
            credits: u16::from_le_bytes(field(bytes, 2)),
            acknowledged: u32::from_le_bytes(field(bytes, 4)),
            message_budget: u32::from_le_bytes(field(bytes, 8)),
            stream_budget: u32::from_le_bytes(field(bytes, 12)),
        })
    }
}
