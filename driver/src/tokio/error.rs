//! Why a future failed.

use std::io;

use super::Break;
use crate::calls::CallError;
use crate::channel::{Fate, ReceiveError};
use crate::{Cause, Refused, WorkError};

/// Why a future failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The call was refused, and did nothing.
    #[error(transparent)]
    Refused(#[from] crate::Error),
    /// The connection, peer, queue or listener has ended.
    #[error("{0}: {remedy}", remedy = .0.remedy())]
    Ended(Cause),
    /// A receive brought no message.
    #[error(transparent)]
    Receive(ReceiveError),
    /// A message was accepted, but is not known to be delivered.
    #[error("the message was not acknowledged: {0}")]
    Undelivered(Fate),
    /// A grant, an exposure or a work request did not succeed.
    #[error(transparent)]
    Work(WorkError),
    /// The connection under a reconnecting channel broke, and what the call counted on may be lost.
    #[error("the channel's connection broke: {0}")]
    Broke(Break),
    /// A call was not answered.
    #[error(transparent)]
    Call(CallError),
    /// A call that takes one reply got several, and has been cancelled.
    #[error("the server sent several replies: take them with `replies`")]
    ManyReplies,
    /// Nothing polls the endpoint.
    #[error(
        "the endpoint's task is not running: use it in a tokio runtime, or on virtual time take the one of a simulation's node"
    )]
    NoTask,
}

impl Error {
    /// Whether the channel or listener is closing or has ended. [`Channel::closed`] says why.
    ///
    /// [`Channel::closed`]: super::Channel::closed
    pub const fn is_ended(&self) -> bool {
        match self {
            Self::Refused(error) => error.is_ended(),
            Self::Ended(_) | Self::Receive(ReceiveError::Closed | ReceiveError::Lost(_)) => true,
            Self::Call(CallError::NeverSent(stop) | CallError::Unknown(stop)) => {
                matches!(stop, crate::calls::Stop::Broke)
            }
            Self::Work(error) => {
                matches!(error, WorkError::NotPosted | WorkError::Flushed | WorkError::Failed(_))
            }
            _ => false,
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Refused(error) => return error.into(),
            Error::Ended(Cause::Rejected { .. }) => io::ErrorKind::ConnectionRefused,
            Error::Ended(Cause::TimedOut { .. } | Cause::CloseTimedOut | Cause::Silent) => {
                io::ErrorKind::TimedOut
            }
            Error::Receive(ReceiveError::Truncated(_)) => io::ErrorKind::InvalidData,
            Error::Broke(_) => io::ErrorKind::ConnectionReset,
            _ if error.is_ended() => io::ErrorKind::ConnectionReset,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

/// An error, with the memory that the call was given. That is empty if a device may still use it.
#[derive(thiserror::Error, derive_more::Debug)]
#[error("{}", .0.0)]
#[debug("Failed {{ error: {:?}, .. }}", self.error())]
pub struct Failed<T>(Box<(Error, T)>);

impl<T> Failed<T> {
    pub(super) fn new(error: impl Into<Error>, value: T) -> Self {
        Self(Box::new((error.into(), value)))
    }

    /// Why.
    pub const fn error(&self) -> &Error {
        &self.0.0
    }

    /// The memory.
    pub fn into_inner(self) -> T {
        self.0.1
    }

    /// Both.
    pub fn into_parts(self) -> (Error, T) {
        *self.0
    }
}

impl<T> From<Refused<T>> for Failed<T> {
    fn from(refused: Refused<T>) -> Self {
        let (error, value) = refused.into_parts();
        Self::new(error, value)
    }
}

/// Drops the memory.
impl<T> From<Failed<T>> for Error {
    fn from(failed: Failed<T>) -> Self {
        failed.into_parts().0
    }
}

/// Drops the memory.
impl<T> From<Failed<T>> for io::Error {
    fn from(failed: Failed<T>) -> Self {
        Error::from(failed).into()
    }
}
