//! What channels tell the user, besides `Ready`, `Writable`, `Ended` and `Released`.

use super::{Envelope, Fate, Fates, Key, ReceiveError, RemoteHandle};
use crate::WorkError;
use crate::id::ConnectionId;

/// Something that happened on a channel.
///
/// An operation's final event gives its buffer back, unless it says that the buffer is leaked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Event {
    /// The final event of a send from a buffer.
    Sent { connection: ConnectionId, key: Key, fate: Fate, leaked: bool },
    /// The final event of a receive.
    Received { key: Key, result: Result<Envelope, ReceiveError>, leaked: bool },
    /// A message waits for a receive. It is not said again until a probe has found nothing.
    Waiting { connection: ConnectionId },
    /// The stream has bytes or has ended. It is not said again until a read would block.
    Readable { connection: ConnectionId },
    /// The attempt has ended, and this is what became of its eager messages, if it had any.
    Accounted { connection: ConnectionId, fates: Fates },
    /// The peer may now use `handle`.
    Granted { connection: ConnectionId, key: Key, handle: RemoteHandle },
    /// The final event of a grant.
    Returned { connection: ConnectionId, key: Key, result: Result<(), WorkError> },
    /// The final event of a read, write or atomic on granted memory.
    Transferred { connection: ConnectionId, key: Key, result: Result<(), WorkError> },
    /// All that the peer will send has arrived, and it goes on receiving.
    PeerShutDown { connection: ConnectionId },
}
