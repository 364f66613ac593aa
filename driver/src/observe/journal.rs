//! All that passes between an endpoint and its engine, and what its user gets of that.

use std::ops::Range;

use verbatim_core::action::Action;
use verbatim_core::channel::{self, Block};
use verbatim_core::id::{AttemptId, ConnectionId, ListenerId, Ticket};
use verbatim_core::work::{Segment, WorkRequest};
use verbatim_core::{Event, ExposureId, Input, OperationId, Refusal, Reply, SharedQueue};

/// One thing that happened. None holds a payload, and a trace has only the first three kinds.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Entry {
    /// An input, and what the engine answered.
    Input(Input<'static>, Result<Answer, Refusal>),
    /// An action, when it was started.
    Action(Ticket, Action),
    /// An event, when it was taken.
    Event(Event),
    /// The user's context for the operation that was accepted last.
    Lent(u64),
    /// An event that the user got, behind the engine's if it stands for one.
    Told(Told),
    /// The CPU read or wrote these bytes of a channel's packet buffers, or freed them.
    Touched(Block, Range<usize>),
}

/// What a checker needs of an event that the user got.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the first four are the events of the same name")]
pub enum Told {
    Setup(ConnectionId),
    Ready(ConnectionId),
    Ended(ConnectionId),
    Released(ConnectionId),
    /// An operation's final event, with the length of the contents that came back, and the
    /// contents of each registered buffer among them.
    Final {
        context: u64,
        succeeded: bool,
        length: usize,
        buffers: Vec<Segment>,
    },
}

/// A [`Reply`] that borrows nothing.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "trace", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the reply of the same name")]
pub enum Answer {
    Done,
    Stale,
    Connection(ConnectionId),
    Listener(ListenerId),
    Operation(OperationId),
    Exposure(ExposureId),
    Post(AttemptId, Vec<(WorkRequest, Vec<Segment>)>),
    Channel(channel::Reply),
    SharedQueue(SharedQueue),
}

impl From<Reply<'_>> for Answer {
    fn from(reply: Reply<'_>) -> Self {
        match reply {
            Reply::Stale => Self::Stale,
            Reply::Connection(id) => Self::Connection(id),
            Reply::Listener(id) => Self::Listener(id),
            Reply::Operation(id) => Self::Operation(id),
            Reply::Exposure(id) => Self::Exposure(id),
            Reply::Post(batch) => {
                let requests =
                    batch.iter().map(|(request, segments)| (*request, segments.to_vec()));
                Self::Post(batch.attempt(), requests.collect())
            }
            Reply::Channel(reply) => Self::Channel(reply),
            Reply::SharedQueue(queue) => Self::SharedQueue(queue),
            _ => Self::Done,
        }
    }
}
