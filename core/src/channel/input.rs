//! What enters the channel machines, and what they answer.

use alloc::borrow::Cow;

use super::wire::Packet;
use super::{Block, Claim, Envelope, Filter, Key, RemoteHandle};
use crate::Interruption;
use crate::action::Access;
use crate::id::ConnectionId;
use crate::time::Instant;
use crate::work::{Atomic, RemoteMemory, Segment};

/// A call on a channel, or the answer to a [`Need`]. None holds a user's payload when recorded.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Input<'a> {
    /// Copy and send an eager message. Answers [`Reply::Number`], and has no event of its own.
    Send { connection: ConnectionId, tag: u64, length: u64 },
    /// Send the buffer of `key`, whose contiguous parts have these lengths. If the peer can read all
    /// of them without a registration, `readable` says where.
    SendBuffer {
        connection: ConnectionId,
        tag: u64,
        key: Key,
        parts: Cow<'a, [u32]>,
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
        readable: Cow<'a, [RemoteMemory]>,
    },
    /// Receive one message into the buffer of `key`.
    Receive { filter: Filter, key: Key, capacity: u32 },
    /// Receive a claimed message.
    ReceiveClaimed { claim: Claim, key: Key, capacity: u32 },
    /// Look for the oldest message that waits. Answers [`Reply::Found`] if there is one.
    Peek { filter: Filter },
    /// The same, and set it aside. Answers [`Reply::Claimed`] if there is one.
    Claim { filter: Filter },
    /// Put a claimed message back in its place.
    Unclaim { claim: Claim },
    /// Put a received message back in its place, from the buffer of `key`.
    Restore { envelope: Envelope, key: Option<Key> },
    /// Cancel an operation, or recall a grant. Answers [`Reply::TooLate`] if that changes nothing.
    Cancel { key: Key, reason: Interruption },
    /// Have an operation cancelled as timed out at `at`.
    SetDeadline { key: Key, at: Instant },
    /// Write up to `length` bytes to the stream. Answers [`Reply::Count`].
    Write { connection: ConnectionId, length: u32 },
    /// Read up to `length` bytes from the stream. Answers [`Reply::Count`], with zero at its end.
    Read { connection: ConnectionId, length: u32 },
    /// End the outgoing stream.
    EndStream { connection: ConnectionId },
    /// Open `length` bytes of the buffer of `key` to the peer. `parts` are as for a send, and may be
    /// left out if there is one. So is `readable`.
    Grant {
        connection: ConnectionId,
        key: Key,
        length: u32,
        access: Access,
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
        parts: Cow<'a, [u32]>,
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
        readable: Cow<'a, [RemoteMemory]>,
    },
    /// Read granted memory into `segments`, or write it from them. With `atomic`, run that on its
    /// first word instead, and put the old value in the one segment.
    Transfer {
        connection: ConnectionId,
        key: Key,
        handle: RemoteHandle,
        write: bool,
        segments: Cow<'a, [Segment]>,
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
        atomic: Option<Atomic>,
    },
    /// Give a grant back to its owner, once the transfers under way have finished.
    Release { connection: ConnectionId, handle: RemoteHandle },
    /// Deliver all that was accepted, say goodbye, and close.
    Finish { connection: ConnectionId },
    /// Answers [`Need::Packet`].
    Packet(Packet<'a>),
    /// Answers [`Need::Segments`]. With none, the message is copied through packets instead.
    Segments(Cow<'a, [Segment]>),
    /// Answers [`Need::Advance`].
    Advance,
    /// Turn all that is waiting into packets, and post receives again.
    Flush,
    /// Drop a message that waits. Answers [`Reply::TooLate`] if it does not.
    Discard { envelope: Envelope },
    /// Post a receive that has room for nothing, not even an empty message. So it ends as
    /// [`Truncated`](super::ReceiveError::Truncated) when one comes, which its sender cannot then withdraw.
    Watch { filter: Filter, key: Key },
    /// Ask whether the peer has all of the stream. If not yet, `Writable` says when to ask again.
    Sync { connection: ConnectionId },
    /// [`Finish`](Self::Finish), and find out what the peer's device has: see
    /// [`Engine::undelivered`](crate::Engine::undelivered).
    Linger { connection: ConnectionId },
    /// Send nothing more behind what was accepted, and go on receiving.
    Shutdown { connection: ConnectionId },
    /// Start a transfer of nothing, which succeeds once the peer's device has every write before it.
    Confirm { connection: ConnectionId, key: Key },
}

impl Input<'_> {
    /// The key of the operation that it begins, if it begins one.
    pub const fn begins(&self) -> Option<Key> {
        match *self {
            Self::SendBuffer { key, .. }
            | Self::Receive { key, .. }
            | Self::ReceiveClaimed { key, .. }
            | Self::Watch { key, .. }
            | Self::Grant { key, .. }
            | Self::Transfer { key, .. }
            | Self::Confirm { key, .. } => Some(key),
            _ => None,
        }
    }

    /// The same input without a borrow, and with zeros in place of any payload.
    pub fn into_owned(self) -> Input<'static> {
        fn own<T: Clone>(list: Cow<'_, [T]>) -> Cow<'static, [T]> {
            Cow::Owned(list.into_owned())
        }
        match self {
            Self::Send { connection, tag, length } => Input::Send { connection, tag, length },
            Self::SendBuffer { connection, tag, key, parts, readable } => {
                let (parts, readable) = (own(parts), own(readable));
                Input::SendBuffer { connection, tag, key, parts, readable }
            }
            Self::Receive { filter, key, capacity } => Input::Receive { filter, key, capacity },
            Self::ReceiveClaimed { claim, key, capacity } => {
                Input::ReceiveClaimed { claim, key, capacity }
            }
            Self::Peek { filter } => Input::Peek { filter },
            Self::Claim { filter } => Input::Claim { filter },
            Self::Unclaim { claim } => Input::Unclaim { claim },
            Self::Restore { envelope, key } => Input::Restore { envelope, key },
            Self::Cancel { key, reason } => Input::Cancel { key, reason },
            Self::SetDeadline { key, at } => Input::SetDeadline { key, at },
            Self::Write { connection, length } => Input::Write { connection, length },
            Self::Read { connection, length } => Input::Read { connection, length },
            Self::EndStream { connection } => Input::EndStream { connection },
            Self::Grant { connection, key, length, access, parts, readable } => {
                let (parts, readable) = (own(parts), own(readable));
                Input::Grant { connection, key, length, access, parts, readable }
            }
            Self::Transfer { connection, key, handle, write, segments, atomic } => {
                Input::Transfer { connection, key, handle, write, segments: own(segments), atomic }
            }
            Self::Release { connection, handle } => Input::Release { connection, handle },
            Self::Finish { connection } => Input::Finish { connection },
            Self::Packet(packet) => Input::Packet(packet.redacted()),
            Self::Segments(segments) => Input::Segments(own(segments)),
            Self::Advance => Input::Advance,
            Self::Flush => Input::Flush,
            Self::Discard { envelope } => Input::Discard { envelope },
            Self::Watch { filter, key } => Input::Watch { filter, key },
            Self::Sync { connection } => Input::Sync { connection },
            Self::Linger { connection } => Input::Linger { connection },
            Self::Shutdown { connection } => Input::Shutdown { connection },
            Self::Confirm { connection, key } => Input::Confirm { connection, key },
        }
    }
}

/// What a call on a channel gives at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Reply {
    /// Nothing.
    Done,
    /// The message's number among its channel's eager messages, from zero.
    Number(u64),
    /// How many bytes were moved.
    Count(u32),
    /// The message that a receive would get.
    Found(Envelope),
    /// The message that was set aside.
    Claimed(Claim),
    /// The operation is past recall, or the message has gone.
    TooLate,
}

/// What the channels must be given before they can go on. Serve it before any other input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Need {
    /// The bytes that have arrived in this part of a block.
    Packet { connection: ConnectionId, block: Block, offset: usize, length: usize },
    /// The buffer of `key`, as segments that are valid on `connection`.
    Segments { connection: ConnectionId, key: Key },
    /// Access to memory, so as to handle what their connections have reported, and deadlines.
    Advance,
}
