//! Work requests and completions, as a device knows them.

use core::fmt;

pub use super::atomic::Atomic;
pub use super::opcode::{Opcode, Queue};
use crate::id::{AttemptId, SharedQueueId};

/// A range of registered local memory. It has the layout of `ibv_sge`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[repr(C)]
pub struct Segment {
    /// The first byte, counted from [`Registration::address`](crate::action::Registration).
    pub address: u64,
    /// The length in bytes.
    pub length: u32,
    /// The region's local key.
    pub key: u32,
}

/// A range of a peer's memory, and the key that opens it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct RemoteMemory {
    address: u64,
    length: u64,
    key: u32,
}

impl RemoteMemory {
    /// The range that a peer described. Its device, not this value, decides what is allowed.
    pub const fn new(address: u64, length: u64, key: u32) -> Self {
        Self { address, length, key }
    }

    /// The address of the first byte.
    pub const fn address(self) -> u64 {
        self.address
    }

    /// The length in bytes.
    pub const fn len(self) -> u64 {
        self.length
    }

    /// Whether it has no bytes.
    pub const fn is_empty(self) -> bool {
        self.length == 0
    }

    /// The remote key.
    pub const fn key(self) -> u32 {
        self.key
    }

    /// The `length` bytes at `offset`, or `None` if they do not lie inside this range.
    pub fn slice(self, offset: u64, length: u64) -> Option<Self> {
        let address = self.address.checked_add(offset)?;
        (offset.checked_add(length)? <= self.length).then_some(Self { address, length, ..self })
    }
}

/// A work request's `wr_id`.
///
/// A failed completion says nothing reliable but this, and queue pair numbers recur. So it holds
/// all that is needed to route one. From the top: the attempt's slot (24 bits) and generation (22),
/// the queue (1), and the request's place in that queue's sequence (17). The last slot stands for
/// the shared receive queues, whose numbers are its generations.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct WorkId(pub u64);

impl WorkId {
    /// The slot after all that connections can have.
    pub(crate) const SHARED: u32 = (1 << 24) - 1;
    pub(crate) const GENERATIONS: u32 = 1 << 22;
    const SEQUENCE_MASK: u64 = (1 << 17) - 1;

    /// What the ids of one queue have in common.
    pub(crate) const fn first(attempt: AttemptId, queue: Queue) -> Self {
        let generation = (attempt.generation() % Self::GENERATIONS) as u64;
        Self((attempt.slot() as u64) << 40 | generation << 18 | (queue as u64) << 17)
    }

    pub(crate) const fn with_sequence(self, sequence: u32) -> Self {
        Self(self.0 | (sequence as u64 & Self::SEQUENCE_MASK))
    }

    /// How far this id lies after `sequence` on the queue that starts at `first`, if it is on it.
    #[inline]
    pub(crate) const fn distance(self, first: Self, sequence: u32) -> Option<u32> {
        if self.0 & !Self::SEQUENCE_MASK != first.0 {
            return None;
        }
        Some((self.0.wrapping_sub(sequence as u64) & Self::SEQUENCE_MASK) as u32)
    }

    /// The slot of the attempt that posted it.
    pub const fn slot(self) -> usize {
        (self.0 >> 40) as usize
    }

    /// The shared receive queue that it was posted on, if it was.
    #[inline]
    pub const fn shared_queue(self) -> Option<SharedQueueId> {
        AttemptId::new(self.slot() as u32, (self.0 >> 18) as u32 % Self::GENERATIONS).shared_queue()
    }

    /// The queue that it was posted on.
    pub const fn queue(self) -> Queue {
        if self.0 >> 17 & 1 == 0 { Queue::Send } else { Queue::Receive }
    }
}

impl AttemptId {
    /// What a batch for a shared receive queue has in the place of an attempt.
    pub(crate) const fn standing_for(queue: SharedQueueId) -> Self {
        Self::new(WorkId::SHARED, queue.0)
    }

    /// The shared receive queue that it stands for, if it is no attempt.
    #[inline]
    pub const fn shared_queue(self) -> Option<SharedQueueId> {
        if self.slot() == WorkId::SHARED as usize {
            Some(SharedQueueId(self.generation()))
        } else {
            None
        }
    }
}

/// A work request as a device takes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct WorkRequest {
    /// Comes back in the completion.
    pub id: WorkId,
    /// What to do.
    pub opcode: Opcode,
    /// Whether success, too, must give a completion. Always so for a receive, read or atomic.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub signalled: bool,
    /// Whether the device must copy the data during the post.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub inline: bool,
    /// How many segments it has. None is empty, so a request of no bytes has none.
    pub segments: u8,
    /// Immediate data for a send or write, in host byte order.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub immediate: Option<u32>,
    /// The key of the peer's memory, for a read, write, atomic or invalidation. Or a window's new one.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub remote_key: u32,
    /// The address of the peer's memory, for a read, write or atomic. Or a window's.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub remote_address: u64,
    /// The [operands](Atomic::operands) of an atomic. Or a window's region and length.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub operands: [u64; 2],
}

/// A work completion.
///
/// After a failure only `id`, `status` and `queue_pair` mean anything, and the rest only ever does for a receive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Completion {
    /// The request's id.
    pub id: WorkId,
    /// How it ended.
    pub status: Status,
    /// The bytes received, or written by a write with immediate data.
    pub length: u32,
    /// Immediate data, in host byte order.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub immediate: Option<u32>,
    /// Whether a write with immediate data consumed the receive and left its buffer untouched.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub written: bool,
    /// For a receive of a [shared queue](WorkId::shared_queue), the number of the queue pair that took it.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub queue_pair: u32,
}

impl Completion {
    /// A completion with no length and no immediate data.
    pub const fn new(id: WorkId, status: Status) -> Self {
        Self { id, status, length: 0, immediate: None, written: false, queue_pair: 0 }
    }

    /// Says of a successful receive that its message has invalidated `key`.
    ///
    /// That has a status of its own, so that any other receive has nothing more to look at, and the
    /// key is where `ibv_wc` has it: in the place of immediate data.
    pub const fn invalidate(&mut self, key: u32) {
        (self.status, self.immediate) = (Status::INVALIDATED, Some(key));
    }
}

/// An `ibv_wc_status`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Status(pub u32);

macro_rules! statuses {
    ($($name:ident = $value:literal, $text:literal;)*) => {
        impl Status {
            $(#[doc = $text] pub const $name: Self = Self($value);)*
        }

        impl fmt::Display for Status {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.0 {
                    $($value => f.write_str($text),)*
                    other => write!(f, "completion status {other}"),
                }
            }
        }
    };
}

statuses! {
    SUCCESS = 0, "success";
    LOCAL_LENGTH = 1, "local length error";
    LOCAL_OPERATION = 2, "local queue pair operation error";
    LOCAL_PROTECTION = 4, "local protection error";
    FLUSHED = 5, "flushed";
    BAD_RESPONSE = 7, "bad response";
    LOCAL_ACCESS = 8, "local access error";
    REMOTE_INVALID_REQUEST = 9, "remote invalid request";
    REMOTE_ACCESS = 10, "remote access error";
    REMOTE_OPERATION = 11, "remote operation error";
    RETRIES_EXCEEDED = 12, "transport retries exceeded";
    RNR_RETRIES_EXCEEDED = 13, "receiver-not-ready retries exceeded";
    FATAL = 19, "fatal error";
    GENERAL = 21, "general error";
    // No device gives this one. An executor does, in place of an error that it has traced to that.
    ADDRESS_LOST = 256, "the local address was removed";
    INVALIDATED = 257, "success, and a key was invalidated";
}

impl Status {
    /// Whether the request has succeeded.
    pub const fn is_success(self) -> bool {
        matches!(self, Self::SUCCESS | Self::INVALIDATED)
    }
}
