//! All that enters an engine, and what it answers at once.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::net::SocketAddr;

use crate::action::{KeyConfig, Outcome};
use crate::channel;
use crate::device::Limits;
use crate::failure::Failure;
use crate::handshake::Descriptor;
use crate::id::{AttemptId, ConnectionId, DeviceId, DomainId, ListenerId, RequestId, Ticket};
use crate::notice::Notice;
use crate::time::Instant;
use crate::work::{Batch, Completion, Queue};
use crate::{
    Config, ExposureId, Handled, ListenConfig, OperationId, Rejection, SharedQueue,
    SharedQueueConfig, Target, Work,
};

/// A call by the user, a word from the executor, or the time. The sequence of these is a trace.
///
/// Most stand for a method of [`Connection`](crate::Connection) or [`Listener`](crate::Listener),
/// whose documentation says more. The reply is [`Reply::Done`] unless the variant names another.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Input<'a> {
    /// The time. Send it before other input whenever it has moved, and when [`wake`] says.
    ///
    /// [`wake`]: crate::Engine::wake
    Tick { now: Instant },
    /// Makes a connection, and starts it if there is a target. Replies [`Reply::Connection`].
    Open { config: Box<Config>, target: Option<Target> },
    /// Starts an attempt: the first, or another after one has ended. If that one is still closing,
    /// this one starts when it is released.
    Start { connection: ConnectionId, target: Target },
    /// Goes on after `Setup`, with other private data if given.
    Proceed {
        connection: ConnectionId,
        #[cfg_attr(feature = "serde", serde(with = "crate::text::optional_hex"))]
        data: Option<Vec<u8>>,
    },
    /// The descriptor that the peer answered an offer with.
    Supply { connection: ConnectionId, descriptor: Box<Descriptor> },
    /// The user's word that the peer of a bare out-of-band connection can receive.
    Confirm { connection: ConnectionId },
    /// Ends the connection for good. Legal in every state, and again.
    Close { connection: ConnectionId },
    /// The same, with [`Cause::Cancelled`](crate::Cause::Cancelled).
    Cancel { connection: ConnectionId },
    /// Closes the connection and lets go of its handle. The events that are due still come.
    Remove { connection: ConnectionId },
    /// Accepts an operation. Replies [`Reply::Operation`].
    Post { connection: ConnectionId, work: Work<'a>, context: u64 },
    /// Asks for work requests to post. Replies [`Reply::Post`] until there are none.
    Flush,
    /// The device took only `taken` requests of the latest batch. Must follow that reply directly.
    PostFailed { attempt: AttemptId, queue: Queue, taken: u32, failure: Failure },
    /// Cancels an operation.
    Interrupt { operation: OperationId },
    /// Gives an operation a deadline, or takes it away.
    SetDeadline { operation: OperationId, deadline: Option<Instant> },
    /// Opens memory to the peer. Replies [`Reply::Exposure`].
    Expose {
        connection: ConnectionId,
        context: u64,
        length: u64,
        #[cfg_attr(feature = "serde", serde(flatten))]
        key: KeyConfig,
    },
    /// Closes it again.
    Revoke { exposure: ExposureId },
    /// Makes a listener. Replies [`Reply::Listener`].
    Listen { address: SocketAddr, config: Box<ListenConfig> },
    /// Rejects a request, or with `None` says that another engine has made a connection of it.
    Answer { listener: ListenerId, request: RequestId, rejection: Option<Rejection> },
    /// Closes a listener.
    Unlisten { listener: ListenerId },
    /// Sets the user's timer `key`, or with `None` clears it.
    SetTimer { key: u64, at: Option<Instant> },
    /// The result of an action.
    Outcome { ticket: Ticket, outcome: Outcome },
    /// An event from rdma_cm, a device or the carrier.
    Notice(Notice),
    /// A work completion.
    Completion(Completion),
    /// An input for the channels, with zeros for every payload. Replies [`Reply::Channel`].
    Channel(channel::Input<'a>),
    /// Makes a shared receive queue in a domain, which must last until the queue's last event.
    /// Replies [`Reply::SharedQueue`].
    OpenSharedQueue {
        device: DeviceId,
        domain: DomainId,
        limits: Limits,
        config: SharedQueueConfig,
    },
    /// Accepts a receive for it. That ends in the `Completed` of a connection, or else in `Unfilled`.
    PostShared { queue: SharedQueue, work: Work<'a>, context: u64 },
    /// Closes it, and every connection that uses it.
    CloseSharedQueue { queue: SharedQueue },
}

impl Input<'_> {
    /// The same input without a borrow, and with zeros in place of any payload.
    pub fn into_owned(self) -> Input<'static> {
        // Only three variants borrow, but the compiler must see each one rebuilt.
        macro_rules! rebuild {
            ($($variant:ident { $($field:ident),* })*) => {
                match self {
                    $(Self::$variant { $($field),* } => Input::$variant { $($field),* },)*
                    Self::Flush => Input::Flush,
                    Self::Notice(notice) => Input::Notice(notice),
                    Self::Completion(completion) => Input::Completion(completion),
                    Self::Channel(input) => Input::Channel(input.into_owned()),
                    Self::Post { connection, work, context } => {
                        Input::Post { connection, work: work.into_owned(), context }
                    }
                    Self::PostShared { queue, work, context } => {
                        Input::PostShared { queue, work: work.into_owned(), context }
                    }
                }
            };
        }
        rebuild! {
            Tick { now }
            Open { config, target }
            Start { connection, target }
            Proceed { connection, data }
            Supply { connection, descriptor }
            Confirm { connection }
            Close { connection }
            Cancel { connection }
            Remove { connection }
            PostFailed { attempt, queue, taken, failure }
            Interrupt { operation }
            SetDeadline { operation, deadline }
            Expose { connection, context, length, key }
            Revoke { exposure }
            Listen { address, config }
            Answer { listener, request, rejection }
            Unlisten { listener }
            SetTimer { key, at }
            Outcome { ticket, outcome }
            OpenSharedQueue { device, domain, limits, config }
            CloseSharedQueue { queue }
        }
    }
}

/// What an engine answers to an input that it does not refuse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reply<'a> {
    /// Nothing more to say.
    Done,
    /// The input is about something that is over, and changed nothing.
    Stale,
    /// A new connection.
    Connection(ConnectionId),
    /// A new listener.
    Listener(ListenerId),
    /// An accepted operation.
    Operation(OperationId),
    /// An accepted exposure.
    Exposure(ExposureId),
    /// Work requests, which now count as posted.
    Post(Batch<'a>),
    /// What a channel answered.
    Channel(channel::Reply),
    /// A new shared receive queue.
    SharedQueue(SharedQueue),
}

impl From<Handled> for Reply<'_> {
    fn from(handled: Handled) -> Self {
        match handled {
            Handled::Taken => Self::Done,
            Handled::Stale => Self::Stale,
        }
    }
}
