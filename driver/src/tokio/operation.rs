//! A call that takes memory, and its wait for the one final event that gives it back.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use super::state::Progress;
use super::wait::{Topic, Waiter};
use super::{Endpoint, Error, Failed, SendBackend};
use crate::channel::{Filter, ReceiveError};
use crate::{Connection, Event, Operation, Refused};

/// A call that the endpoint has not accepted yet.
#[derive(Debug)]
pub(super) struct Unstarted<B: SendBackend, T> {
    waiter: Waiter<B>,
    connection: Option<Connection>,
    /// What it takes, if it is a receive.
    filter: Option<Filter>,
    pub memory: T,
}

impl<B: SendBackend, T: Default> Unstarted<B, T> {
    /// A call on `connection` that tries again on news of `topic`.
    pub fn new(
        endpoint: &Endpoint<B>,
        connection: Connection,
        topic: fn(Connection) -> Topic,
        memory: T,
    ) -> Self {
        let waiter = Waiter::new(endpoint, topic(connection));
        Self { waiter, connection: Some(connection), filter: None, memory }
    }

    pub fn receive(endpoint: &Endpoint<B>, filter: Filter, memory: T) -> Self {
        let waiter = Waiter::new(endpoint, Topic::AnyMessage);
        Self { waiter, connection: filter.connection(), filter: Some(filter), memory }
    }

    /// Makes the call, which is given its memory and context, unless that would block.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        call: impl FnOnce(&mut crate::Endpoint<B>, T, u64) -> Result<Operation, Refused<T>>,
    ) -> Poll<Result<Started<B>, Failed<T>>> {
        let Self { waiter, connection, filter, memory } = self;
        let context = waiter.endpoint.fresh_number();
        let called = ready!(waiter.poll(cx, |state| {
            let receives_from = connection.filter(|_| filter.is_some());
            let in_vain = filter.is_some_and(|filter| state.would_wait_after_a_break(filter));
            match call(&mut state.endpoint, std::mem::take(memory), context) {
                Ok(operation) => {
                    let (granted, broke, last_event) = (None, None, None);
                    let progress =
                        Progress { operation, receives_from, broke, granted, last_event };
                    state.operations.insert(context, progress);
                    if let Some(channel) = receives_from.filter(|_| in_vain) {
                        state.break_receive(channel, context);
                    }
                    Some(Ok(operation))
                }
                Err(refused) => {
                    let error;
                    (error, *memory) = refused.into_parts();
                    (!error.would_block()).then(|| Err(state.explain(*connection, error)))
                }
            }
        }));
        Poll::Ready(match called.and_then(|result| result) {
            Ok(operation) => {
                let waiter = Waiter::new(&waiter.endpoint, Topic::Operation(context));
                Ok(Started { waiter, context, operation, connection: *connection, over: false })
            }
            Err(error) => Err(Failed::new(error, std::mem::take(memory))),
        })
    }

    pub async fn start(
        mut self,
        call: impl Fn(&mut crate::Endpoint<B>, T, u64) -> Result<Operation, Refused<T>>,
    ) -> Result<Started<B>, Failed<T>> {
        poll_fn(|cx| self.poll(cx, &call)).await
    }
}

/// An operation under way. Dropping it cancels it.
#[derive(Debug)]
pub(super) struct Started<B: SendBackend> {
    pub waiter: Waiter<B>,
    pub context: u64,
    pub operation: Operation,
    connection: Option<Connection>,
    over: bool,
}

impl<B: SendBackend> Started<B> {
    /// Waits for its final event, which `read` takes apart.
    pub fn poll<R, T: Default>(
        &mut self,
        cx: &mut Context<'_>,
        read: impl FnOnce(Event) -> Option<Result<R, Failed<T>>>,
    ) -> Poll<Result<R, Failed<T>>> {
        let (context, connection) = (self.context, self.connection);
        let ended = ready!(self.waiter.poll(cx, |state| {
            state.operations.get(&context)?.last_event.as_ref()?;
            let Progress { last_event, broke, .. } = state.operations.remove(&context)?;
            Some((last_event?, broke, state.limit_reached(connection)))
        }));
        self.over = ended.is_ok();
        let result = ended.ok().and_then(|(event, broke, limit)| {
            Some(read(event)?.map_err(|failed| {
                let (error, memory) = failed.into_parts();
                let better = match error {
                    Error::Receive(ReceiveError::Interrupted(_)) => broke,
                    Error::Receive(ReceiveError::Closed) | Error::Undelivered(_) => limit,
                    _ => None,
                };
                Failed::new(better.unwrap_or(error), memory)
            }))
        });
        Poll::Ready(result.unwrap_or_else(|| Err(Failed::new(Error::NoTask, T::default()))))
    }

    pub fn cancel(&self) {
        // It is this endpoint's own, so this is never refused.
        let _ = self.waiter.endpoint.with(|state| state.endpoint.cancel(self.operation));
    }
}

impl<B: SendBackend> Drop for Started<B> {
    fn drop(&mut self) {
        if !self.over {
            self.waiter.endpoint.with(|state| state.give_up(self.context));
        }
    }
}
