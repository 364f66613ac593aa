//! What other threads leave for an endpoint.

use verbatim_core::id::{ConnectionId, ListenerId, RequestId};
use verbatim_core::{OperationId, Rejection};

use crate::handle::Pass;

#[derive(Debug, Clone)]
pub(crate) enum Mail {
    /// The token of a connect was cancelled.
    Cancel(ConnectionId),
    /// The token of an operation was cancelled.
    Interrupt(OperationId),
    InterruptChannel(Pass),
    /// A request was rejected, or became a connection elsewhere.
    Answer(ListenerId, RequestId, Option<Rejection>),
}

pub(crate) type Mailbox = crate::backend::Mailbox<Mail>;
