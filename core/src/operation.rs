//! An operation as the user sees it: what is asked, and how it ends.

use alloc::borrow::Cow;

use crate::failure::Failure;
use crate::id::AttemptId;
use crate::vocabulary::work::{Opcode, Queue, RemoteMemory, Segment, Status};

/// One send, receive, read, write or atomic.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Work<'a> {
    /// What to do.
    pub opcode: Opcode,
    /// The local memory, in order. Empty segments are passed over.
    pub segments: Cow<'a, [Segment]>,
    /// The peer's memory, for a read, write or atomic. The segments say how much of it is used.
    /// An invalidation takes only its key.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub remote: RemoteMemory,
    /// Immediate data for a send or write.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub immediate: Option<u32>,
    /// Whether to hold this back until every earlier read has completed.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub fence: bool,
    /// Whether the CPU cannot read the segments, which rules out sending them inline.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub opaque: bool,
    /// The [operands](crate::work::Atomic::operands) of an atomic, whose one segment takes the old value.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub operands: [u64; 2],
}

impl<'a> Work<'a> {
    /// Work on `segments`, with no remote range and no options.
    #[inline]
    pub const fn new(opcode: Opcode, segments: &'a [Segment]) -> Self {
        Self {
            opcode,
            segments: Cow::Borrowed(segments),
            remote: RemoteMemory::new(0, 0, 0),
            immediate: None,
            fence: false,
            opaque: false,
            operands: [0; 2],
        }
    }

    pub(crate) fn into_owned(self) -> Work<'static> {
        let Self { opcode, segments, remote, immediate, fence, opaque, operands } = self;
        let segments = Cow::Owned(segments.into_owned());
        Work { opcode, segments, remote, immediate, fence, opaque, operands }
    }
}

/// Names an accepted operation, to cancel it or give it a deadline.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct OperationId {
    pub(crate) attempt: AttemptId,
    pub(crate) queue: Queue,
    pub(crate) sequence: u32,
}

impl OperationId {
    /// The attempt that it belongs to.
    pub const fn attempt(self) -> AttemptId {
        self.attempt
    }

    /// The work queue that it is on.
    pub const fn queue(self) -> Queue {
        self.queue
    }
}

/// Names an exposed buffer, to revoke it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct ExposureId {
    pub(crate) attempt: AttemptId,
    #[cfg_attr(feature = "serde", serde(rename = "grant"))]
    pub(crate) number: u64,
}

/// What a successful operation moved.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Transfer {
    /// How many bytes.
    pub length: u32,
    /// The immediate data that came with a received message.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub immediate: Option<u32>,
    /// Whether the bytes went to exposed memory, by a write with immediate data, and not into this
    /// receive's buffer.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub written: bool,
}

impl Transfer {
    pub(crate) const fn of(length: u32) -> Self {
        Self { length, immediate: None, written: false }
    }
}

/// Why the user no longer waits for an operation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Interruption {
    /// It was cancelled.
    #[error("cancelled")]
    Cancelled,
    /// Its deadline passed.
    #[error("timed out")]
    TimedOut,
}

/// Why an operation did not succeed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what the variant means")]
pub enum WorkError {
    #[error("the connection ended before the operation was posted")]
    NotPosted,
    #[error("the connection ended while the device had the operation")]
    Flushed,
    #[error("{0}")]
    Failed(Status),
    /// `posted` says whether the device ever had it.
    #[error("{reason}")]
    Interrupted { reason: Interruption, posted: bool },
    #[error("the peer serves no reads")]
    ReadsUnsupported,
    #[error(transparent)]
    Registration(Failure),
    #[error("the device may still use the buffer, so it is leaked")]
    Leaked,
}

impl WorkError {
    /// Whether it happens only to the operations of a connection that has ended.
    pub(crate) const fn follows_end(self) -> bool {
        matches!(self, Self::NotPosted | Self::Flushed | Self::Failed(_))
    }

    /// Whether the peer may have seen some or all of it. A flushed send can have been delivered.
    pub const fn may_have_run(self) -> bool {
        match self {
            Self::NotPosted | Self::ReadsUnsupported | Self::Registration(_) => false,
            Self::Interrupted { posted, .. } => posted,
            Self::Flushed | Self::Failed(_) | Self::Leaked => true,
        }
    }
}
