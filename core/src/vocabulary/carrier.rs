//! The byte stream that carries out-of-band set-up: TCP, or a simulation of it.
//!
//! No carrier action waits for the network. A connect that fails later, like any other end of the
//! stream, is a [`CarrierNotice::Closed`]. The actions on one line take effect in the order given.

use alloc::vec::Vec;
use core::net::SocketAddr;

use crate::failure::Failure;
use crate::id::{AttemptId, ListenerId, RequestId};

/// One stream, named by who holds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Line {
    /// Accepted by a listener, and not adopted yet.
    Request(RequestId),
    /// Dialled or adopted by an attempt.
    Attempt(AttemptId),
}

/// One step on the carrier.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum CarrierAction {
    /// Bind and listen. Answers [`Done::Bound`](crate::action::Done::Bound).
    Listen { listener: ListenerId, address: SocketAddr, backlog: u32 },
    /// Stop listening. Lines that were accepted stay open.
    Unlisten { listener: ListenerId },
    /// Start to connect, from `source` if it is given. Answers
    /// [`Done::Bound`](crate::action::Done::Bound) with the local address, if it can tell.
    Connect { attempt: AttemptId, source: Option<SocketAddr>, destination: SocketAddr },
    /// Take an accepted line for an attempt, from whichever endpoint holds it. Fails with `ENOENT`
    /// if it has been closed or adopted meanwhile.
    Adopt { attempt: AttemptId, request: RequestId },
    /// Queue bytes, even if the line is still connecting. Does nothing if a request's line is gone.
    Send {
        line: Line,
        #[cfg_attr(feature = "serde", serde(with = "crate::text::hex"))]
        bytes: Vec<u8>,
    },
    /// Send what can be sent without waiting, and close. Does nothing if a request's line is gone.
    Close { line: Line },
}

/// Something that happened on the carrier.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum CarrierNotice {
    /// A listener accepted a line, which must be adopted or closed.
    Accepted { listener: ListenerId, request: RequestId, local: SocketAddr, peer: SocketAddr },
    /// Bytes arrived, split anywhere.
    Received {
        line: Line,
        #[cfg_attr(feature = "serde", serde(with = "crate::text::hex"))]
        bytes: Vec<u8>,
    },
    /// The peer closed the line, or it failed. It must still be closed on this side.
    Closed { line: Line, failure: Option<Failure> },
}
