//! A call that takes memory, and its wait for the one final event that gives it back.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use super::state::Progress;
use super::wait::{Topic, Waiter};
use super::{Endpoint, Error, Failed, SendBackend};
use crate::{Connection, Event, Operation, Refused};

/// A call that the endpoint has not accepted yet.
#[derive(Debug)]
pub(super) struct Unstarted<B: SendBackend, T> {
    waiter: Waiter<B>,
    connection: Option<Connection>,
    pub memory: T,
}

impl<B: SendBackend, T: Default> Unstarted<B, T> {
    pub fn new(endpoint: &Endpoint<B>, connection: Option<Connection>, memory: T) -> Self {
        let topic = connection.map_or(Topic::AnyMessage, Topic::Outgoing);
        Self { waiter: Waiter::new(endpoint, topic), connection, memory }
    }

    /// Makes the call, which is given its memory and context, unless that would block.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        call: impl FnOnce(&mut crate::Endpoint<B>, T, u64) -> Result<Operation, Refused<T>>,
    ) -> Poll<Result<Started<B>, Failed<T>>> {
        let Self { waiter, connection, memory } = self;
        let context = waiter.endpoint.fresh_number();
        let called = ready!(waiter.poll(cx, |state| {
            match call(&mut state.endpoint, std::mem::take(memory), context) {
                Ok(operation) => {
                    state.operations.insert(context, Progress::default());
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
                Ok(Started { waiter, context, operation, over: false })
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
    over: bool,
}

impl<B: SendBackend> Started<B> {
    /// Waits for its final event, which `read` takes apart.
    pub fn poll<R, T: Default>(
        &mut self,
        cx: &mut Context<'_>,
        read: impl FnOnce(Event) -> Option<Result<R, Failed<T>>>,
    ) -> Poll<Result<R, Failed<T>>> {
        let context = self.context;
        let event = ready!(self.waiter.poll(cx, |state| {
            state.operations.get(&context)?.last_event.as_ref()?;
            state.operations.remove(&context)?.last_event
        }));
        self.over = event.is_ok();
        let result = event.ok().and_then(read);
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
            self.waiter.endpoint.with(|state| state.give_up(self.context, self.operation));
        }
    }
}
