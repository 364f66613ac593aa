//! What a packet carries.
//!
//! Every frame starts with the same 16 bytes: a kind, an option byte, and fields of 16, 32 and 64
//! bits whose meaning depends on the kind. The kinds that describe memory add 8 more.

use core::ops::Range;

use super::{Header, Violation, field, rights, rights_of};
use crate::action::Access;
use crate::work::RemoteMemory;

/// One frame. Where it has a `size`, that many bytes of payload follow it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Frame {
    /// The first bytes, usually all, of a message of `length` bytes.
    Message { tag: u64, length: u32, size: u16 },
    /// The next bytes of that message.
    More { size: u16 },
    /// The next bytes of the stream.
    Stream { size: u16 },
    /// The stream has no more bytes.
    StreamEnd,
    /// Where the next part of the next offer can be read.
    Range { memory: RemoteMemory },
    /// A message that stays with its sender until the receiver wants it.
    Offer { id: u16, tag: u64, length: u32 },
    /// Send that offer's bytes from `start` on in chunks, since the receiver cannot read them.
    Pull { id: u16, start: u32 },
    /// The next bytes of the offer that was pulled.
    Chunk { size: u16 },
    /// The sender would like that offer back.
    Withdraw { id: u16 },
    /// The receiver has finished with that offer, and either took it or gave it back.
    Settle { id: u16, taken: bool },
    /// The receiver may use this memory until it releases it.
    Grant { id: u16, memory: RemoteMemory, access: Access },
    /// The sender would like that grant back.
    Recall { id: u16 },
    /// The sender will not touch that grant again.
    Release { id: u16 },
    /// Spend this many credits, so that the sender gets its receive buffers back.
    Reclaim { count: u16 },
    /// The sender has no more messages, stream bytes or grants.
    Goodbye,
    /// The sender has the receiver's goodbye, and its own has been acknowledged.
    Finish,
    /// Answer with `Synced`, since all of the stream before this has arrived.
    Sync,
    /// The answer to that.
    Synced,
    /// The sender's backlog is at its `limit`, and the channel cannot go on.
    Overrun { limit: u32 },
    /// From now on the sender takes packets of this size. If that is less, answer with `Resized`.
    Resize { size: u32 },
    /// No packet after this one is longer than that.
    Resized,
    /// The sender has no more messages, stream bytes or grants, and goes on receiving.
    Shutdown,
    /// Where the next part of the next grant lies.
    Page { memory: RemoteMemory },
}

impl Frame {
    /// The length of every frame but a range, a page and a grant.
    pub const SHORT: usize = 16;
    /// The length of those.
    pub const LONG: usize = 24;

    /// Its length without payload.
    #[inline]
    pub const fn length(&self) -> usize {
        if matches!(self, Self::Range { .. } | Self::Page { .. } | Self::Grant { .. }) {
            Self::LONG
        } else {
            Self::SHORT
        }
    }

    /// The length of its payload.
    #[inline]
    pub const fn size(&self) -> usize {
        match *self {
            Self::Message { size, .. }
            | Self::More { size }
            | Self::Stream { size }
            | Self::Chunk { size } => size as usize,
            _ => 0,
        }
    }

    /// Writes it to the start of `bytes`.
    ///
    /// # Panics
    ///
    /// If `bytes` is shorter than [`length`](Self::length).
    #[inline]
    pub fn encode(&self, bytes: &mut [u8]) {
        let (kind, option, small, medium, large) = match *self {
            Self::Message { tag, length, size } => (1, 0, size, length, tag),
            Self::More { size } => (2, 0, size, 0, 0),
            Self::Stream { size } => (3, 0, size, 0, 0),
            Self::StreamEnd => (4, 0, 0, 0, 0),
            Self::Range { memory } => (5, 0, 0, memory.key(), memory.address()),
            Self::Offer { id, tag, length } => (6, 0, id, length, tag),
            Self::Pull { id, start } => (7, 0, id, start, 0),
            Self::Chunk { size } => (8, 0, size, 0, 0),
            Self::Withdraw { id } => (9, 0, id, 0, 0),
            Self::Settle { id, taken } => (10, u8::from(taken), id, 0, 0),
            Self::Grant { id, memory, access } => {
                (11, rights(access), id, memory.key(), memory.address())
            }
            Self::Recall { id } => (12, 0, id, 0, 0),
            Self::Release { id } => (13, 0, id, 0, 0),
            Self::Reclaim { count } => (14, 0, count, 0, 0),
            Self::Goodbye => (15, 0, 0, 0, 0),
            Self::Finish => (16, 0, 0, 0, 0),
            Self::Sync => (17, 0, 0, 0, 0),
            Self::Synced => (18, 0, 0, 0, 0),
            Self::Overrun { limit } => (19, 0, 0, limit, 0),
            Self::Resize { size } => (20, 0, 0, size, 0),
            Self::Resized => (21, 0, 0, 0, 0),
            Self::Shutdown => (22, 0, 0, 0, 0),
            Self::Page { memory } => (23, 0, 0, memory.key(), memory.address()),
        };
        let head = &mut bytes[..Self::SHORT];
        head[..2].copy_from_slice(&[kind, option]);
        head[2..4].copy_from_slice(&small.to_le_bytes());
        head[4..8].copy_from_slice(&medium.to_le_bytes());
        head[8..].copy_from_slice(&large.to_le_bytes());
        if let Self::Range { memory } | Self::Page { memory } | Self::Grant { memory, .. } = self {
            bytes[Self::SHORT..Self::LONG].copy_from_slice(&memory.len().to_le_bytes());
        }
    }

    /// Reads the frame at the start of `bytes`, without looking at its payload.
    pub fn decode(bytes: &[u8]) -> Result<Self, Violation> {
        let head: &[u8; Self::SHORT] = bytes.first_chunk().ok_or(Violation::Length)?;
        let small = u16::from_le_bytes(field(head, 2));
        let medium = u32::from_le_bytes(field(head, 4));
        let large = u64::from_le_bytes(field(head, 8));
        let memory = || {
            let long: &[u8; Self::LONG] = bytes.first_chunk().ok_or(Violation::Length)?;
            let length = u64::from_le_bytes(field(long, Self::SHORT));
            large.checked_add(length).ok_or(Violation::Length)?;
            Ok(RemoteMemory::new(large, length, medium))
        };
        Ok(match (head[0], head[1]) {
            (1, 0) => Self::Message { tag: large, length: medium, size: small },
            (2, 0) => Self::More { size: small },
            (3, 0) => Self::Stream { size: small },
            (4, 0) => Self::StreamEnd,
            (5, 0) => Self::Range { memory: memory()? },
            (6, 0) => Self::Offer { id: small, tag: large, length: medium },
            (7, 0) => Self::Pull { id: small, start: medium },
            (8, 0) => Self::Chunk { size: small },
            (9, 0) => Self::Withdraw { id: small },
            (10, taken @ (0 | 1)) => Self::Settle { id: small, taken: taken == 1 },
            (11, option) => {
                let access = rights_of(option).ok_or(Violation::Flags)?;
                Self::Grant { id: small, memory: memory()?, access }
            }
            (12, 0) => Self::Recall { id: small },
            (13, 0) => Self::Release { id: small },
            (14, 0) => Self::Reclaim { count: small },
            (15, 0) => Self::Goodbye,
            (16, 0) => Self::Finish,
            (17, 0) => Self::Sync,
            (18, 0) => Self::Synced,
            (19, 0) => Self::Overrun { limit: medium },
            (20, 0) => Self::Resize { size: medium },
            (21, 0) => Self::Resized,
            (22, 0) => Self::Shutdown,
            (23, 0) => Self::Page { memory: memory()? },
            (1..=23, _) => return Err(Violation::Flags),
            (kind, _) => return Err(Violation::Kind(kind)),
        })
    }
}

/// The frames of a packet, each with the place of its payload. It ends after the first error.
#[derive(Debug, Clone)]
pub struct Frames<'a> {
    packet: &'a [u8],
    at: usize,
}

impl<'a> Frames<'a> {
    /// The frames that follow the header of `packet`.
    pub const fn new(packet: &'a [u8]) -> Self {
        Self { packet, at: Header::LENGTH }
    }

    pub(crate) const fn is_empty(&self) -> bool {
        self.at >= self.packet.len()
    }

    /// Takes the next frame if it is a well-formed `Message`, and gives its tag, length and payload.
    pub(crate) fn next_message(&mut self) -> Option<(u64, u32, &'a [u8])> {
        let (head, rest) = self.packet.get(self.at..)?.split_first_chunk::<{ Frame::SHORT }>()?;
        let [1, size] = [0, 2].map(|at| u16::from_le_bytes(field(head, at))) else { return None };
        let payload = rest.get(..size.into())?;
        self.at += Frame::SHORT + payload.len();
        Some((u64::from_le_bytes(field(head, 8)), u32::from_le_bytes(field(head, 4)), payload))
    }
}

impl Iterator for Frames<'_> {
    type Item = Result<(Frame, Range<usize>), Violation>;

    fn next(&mut self) -> Option<Self::Item> {
        let rest = self.packet.get(self.at..).filter(|rest| !rest.is_empty())?;
        let next = Frame::decode(rest).and_then(|frame| {
            let start = self.at + frame.length();
            let end = start + frame.size();
            if end <= self.packet.len() { Ok((frame, start..end)) } else { Err(Violation::Length) }
        });
        self.at = next.as_ref().map_or(self.packet.len(), |(_, payload)| payload.end);
        Some(next)
    }
}
