//! What calls tell the program.

use verbatim_core::calls::Ticket;

use super::CallError;
use crate::Connection;
use crate::channel::Payload;

/// A call that this side has made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId {
    pub(super) channel: Connection,
    pub(super) number: u32,
}

/// A call that the peer has made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId {
    pub(super) channel: Connection,
    pub(super) ticket: Ticket,
}

impl CallId {
    /// The channel that it is on.
    pub const fn channel(self) -> Connection {
        self.channel
    }
}

impl RequestId {
    /// The channel that it came on.
    pub const fn channel(self) -> Connection {
        self.channel
    }
}

/// Something that has happened to a call. The first two are for the side that made it.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum CallEvent {
    /// The next reply.
    #[non_exhaustive]
    Reply { call: CallId, context: u64, payload: Payload },
    /// A call's one final event, behind its replies. The request's payload comes back, unless a cancel
    /// or deadline has ended the call while the channel still has that.
    #[non_exhaustive]
    Ended { call: CallId, context: u64, result: Result<(), CallError>, request: Option<Payload> },
    /// The peer calls. You must [`finish`](super::Calls::finish) each request, cancelled or not.
    #[non_exhaustive]
    Request { request: RequestId, method: u16, payload: Payload },
    /// Nobody wants its replies any more: the peer has cancelled it or is late, or the channel has ended.
    #[non_exhaustive]
    Cancelled { request: RequestId },
    /// A request that refused a reply has room again.
    #[non_exhaustive]
    Writable { request: RequestId },
    /// A request's one final event. `sent` says that the channel has taken all its replies and its ending.
    #[non_exhaustive]
    Served { request: RequestId, sent: bool },
    /// A channel that is served will bring no more requests: it has ended, or its peer has shut down.
    #[non_exhaustive]
    NoMoreRequests { channel: Connection },
}
