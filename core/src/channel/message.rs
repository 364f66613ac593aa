//! How messages are asked for, described and accounted for.

use core::ops::Range;

use crate::Interruption;
use crate::id::ConnectionId;

/// Which messages a receive or a probe takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[must_use]
pub struct Filter {
    pub(crate) tag: u64,
    pub(super) mask: u64,
    pub(super) connection: Option<ConnectionId>,
}

impl Filter {
    /// Every message, from any channel of the endpoint.
    pub const ANY: Self = Self::masked(0, 0);

    /// Messages with exactly this tag, from any channel of the endpoint.
    #[inline]
    pub const fn tag(tag: u64) -> Self {
        Self::masked(tag, u64::MAX)
    }

    /// Messages whose tag equals `tag` in the bits that are set in `mask`.
    pub const fn masked(tag: u64, mask: u64) -> Self {
        Self { tag, mask, connection: None }
    }

    /// The same, from one channel only.
    pub const fn on(mut self, connection: ConnectionId) -> Self {
        self.connection = Some(connection);
        self
    }

    /// The one channel that it names, if any.
    pub const fn connection(self) -> Option<ConnectionId> {
        self.connection
    }

    /// Whether `tag` is one of those that it takes.
    pub const fn takes_tag(self, tag: u64) -> bool {
        (self.tag ^ tag) & self.mask == 0
    }

    /// Whether it takes the message in `envelope`.
    pub fn takes(self, envelope: Envelope) -> bool {
        self.takes_tag(envelope.tag)
            && self.connection.is_none_or(|only| only == envelope.connection)
    }
}

/// All about a message but its bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Envelope {
    pub(crate) connection: ConnectionId,
    pub(crate) tag: u64,
    pub(crate) place: u64,
    pub(crate) length: u32,
}

impl Envelope {
    /// The channel that it came on.
    pub const fn connection(self) -> ConnectionId {
        self.connection
    }

    /// The sender's tag.
    pub const fn tag(self) -> u64 {
        self.tag
    }

    /// Its place among all messages that have arrived at the engine, from zero.
    pub const fn place(self) -> u64 {
        self.place
    }

    /// Its length in bytes.
    pub const fn len(self) -> usize {
        self.length as usize
    }

    /// Whether it has no bytes.
    pub const fn is_empty(self) -> bool {
        self.length == 0
    }
}

/// A message that a probe has set aside, so that no other receive can take it.
///
/// It counts against its sender's budget until it is received or given back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[must_use = "a claimed message stays set aside until it is received or given back"]
pub struct Claim {
    pub(super) envelope: Envelope,
    pub(super) message: u32,
}

impl Claim {
    /// What was claimed.
    pub const fn envelope(self) -> Envelope {
        self.envelope
    }
}

/// Why a receive brought no message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum ReceiveError {
    /// The message is longer than the buffer, and still waits in its place.
    #[error("a message of {} bytes does not fit the buffer: give it a longer one, or discard it", .0.length)]
    Truncated(Envelope),
    /// The channel broke before a large message was fetched from its sender.
    #[error("the channel broke before a message of {} bytes had arrived whole", .0.length)]
    Lost(Envelope),
    /// The channel has no such message, and no more will come.
    #[error("the channel is closed")]
    Closed,
    /// The receive was cancelled or late, and has consumed nothing.
    #[error(transparent)]
    Interrupted(Interruption),
}

/// What became of a send.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, derive_more::Display)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Fate {
    /// The peer's channel has all of it, and keeps it until its program takes it or lets go.
    #[display("delivered")]
    Delivered,
    /// The peer's program has not got it and never will, so it is safe to send again.
    #[display("never sent")]
    NeverSent,
    /// The channel broke while it was on its way, or a cancel could not wait for the peer.
    #[display("it is unknown whether the peer got it")]
    Unknown,
}

/// What would be lost if a channel were closed now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Undelivered {
    /// The peer's device has all that was accepted, or the channel has ended.
    Nothing,
    /// Only the goodbye, so the peer would see a reset.
    Goodbye,
    /// Copied messages, or bytes of the stream.
    Data,
}

/// The bytes of large messages that were copied through packets, since they could not be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub struct Copied {
    /// Of those that peers have asked for.
    pub sent: u64,
    /// Of those that have arrived.
    pub received: u64,
}

/// What became of the eager messages of one attempt, by the numbers that sending them gave.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Fates {
    pub(super) first: u64,
    pub(super) acknowledged: u64,
    pub(super) departed: u64,
    pub(super) end: u64,
}

impl Fates {
    /// The numbers of the messages that met `fate`.
    pub const fn numbers(self, fate: Fate) -> Range<u64> {
        match fate {
            Fate::Delivered => self.first..self.acknowledged,
            Fate::Unknown => self.acknowledged..self.departed,
            Fate::NeverSent => self.departed..self.end,
        }
    }

    /// The fate of one message, if it belongs to this attempt.
    pub fn of(self, number: u64) -> Option<Fate> {
        let fates = [Fate::Delivered, Fate::Unknown, Fate::NeverSent];
        fates.into_iter().find(|&fate| self.numbers(fate).contains(&number))
    }
}
