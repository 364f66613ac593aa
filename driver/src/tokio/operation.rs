//! A call that takes memory, and its wait for the one final event that gives it back.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use super::state::State;
use super::wait::{Topic, Waiter};
use super::{Endpoint, Error, Failed, SendBackend};
use crate::channel::{Claim, Filter, ReceiveError};
use crate::{Connection, Event, Exposure, Operation, Refused};

/// What the endpoint gives for a call that it has accepted.
#[derive(Debug, Clone, Copy, Default, derive_more::From)]
pub(super) enum Handle {
    #[default]
    #[from(())]
    None,
    #[from]
    Operation(Operation),
    #[from]
    Exposure(Exposure),
}

#[derive(Default)]
pub(super) struct Progress {
    pub handle: Handle,
    /// For a receive from one channel: that, and the break for which it has been cancelled.
    pub receives_from: Option<Connection>,
    pub broke: Option<Error>,
    /// For a probe that claims: what it takes, and what it has got.
    pub claims: Option<Filter>,
    pub claim: Option<Claim>,
    /// The event that says that its memory is open to the peer, and whether that has invalidated it.
    pub opened: Option<Event>,
    pub invalidated: bool,
    pub last_event: Option<Event>,
}

impl<B: SendBackend> State<B> {
    /// Notes an event of an operation.
    pub fn note_progress(&mut self, event: Event) {
        use Event::*;
        let (Granted { context, .. }
        | Exposed { context, .. }
        | Invalidated { context, .. }
        | Completed { context, .. }
        | Revoked { context, .. }
        | Registered { context, .. }
        | Sent { context, .. }
        | Received { context, .. }
        | Returned { context, .. }
        | Fetched { context, .. }
        | Transferred { context, .. }
        | TransferredAll { context, .. }) = event
        else {
            return;
        };
        let Some(progress) = self.operations.get_mut(&context) else { return self.discard(event) };
        if let (Received { result: Err(ReceiveError::Truncated(_)), .. }, Some(filter)) =
            (&event, progress.claims)
        {
            progress.claim = self.endpoint.claim(filter).ok().flatten();
            // Another has been quicker, and this one sleeps on.
            if progress.claim.is_none()
                && progress.broke.is_none()
                && let Ok(again) = self.endpoint.watch(filter, context)
            {
                return progress.handle = again.into();
            }
        }
        match event {
            Invalidated { .. } => return progress.invalidated = true,
            Granted { .. } | Exposed { .. } => progress.opened = Some(event),
            _ => progress.last_event = Some(event),
        }
        self.waiters.wake(Topic::Operation(context));
    }

    /// Asks for an operation's final event.
    pub fn stop(&mut self, handle: Handle) {
        // It is this endpoint's own, so this is never refused.
        let _ = match handle {
            Handle::Operation(operation) => self.endpoint.cancel(operation),
            Handle::Exposure(exposure) => self.endpoint.revoke(exposure),
            Handle::None => Ok(()),
        };
    }

    /// An operation's future has gone.
    fn give_up(&mut self, context: u64) {
        match self.operations.remove(&context) {
            Some(Progress { claim: Some(claim), .. }) => _ = self.endpoint.unclaim(claim),
            Some(Progress { last_event: Some(event), .. }) => self.discard(event),
            Some(Progress { handle, .. }) => self.stop(handle),
            None => {}
        }
    }

    /// Drops an event that nobody waits for. A message in it goes back to its place.
    fn discard(&mut self, event: Event) {
        if let Event::Received { result: Ok(envelope), payload, .. } = event {
            // This is refused only if its channel has been let go of, with all that was unread.
            let _ = self.endpoint.restore(envelope, &payload);
        }
    }
}

/// A call that the endpoint has not accepted yet.
#[derive(Debug)]
pub(super) struct Unstarted<B: SendBackend, T> {
    waiter: Waiter<B>,
    connection: Option<Connection>,
    /// What it takes, if it is a receive or probe.
    filter: Option<Filter>,
    pub claims: bool,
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
        Self { waiter, connection: Some(connection), filter: None, claims: false, memory }
    }

    /// One that is never refused for want of room, and so waits for no news.
    pub fn at_once(endpoint: &Endpoint<B>, filter: Option<Filter>, memory: T) -> Self {
        let (waiter, connection) =
            (Waiter::new(endpoint, Topic::Idle), filter.and_then(Filter::connection));
        Self { waiter, connection, filter, claims: false, memory }
    }

    /// Makes the call, which is given its memory and context, unless that would block.
    pub fn poll<H: Into<Handle>>(
        &mut self,
        cx: &mut Context<'_>,
        call: impl FnOnce(&mut crate::Endpoint<B>, T, u64) -> Result<H, Refused<T>>,
    ) -> Poll<Result<Started<B>, Failed<T>>> {
        let Self { waiter, connection, filter, claims, memory } = self;
        let context = waiter.endpoint.fresh_number();
        let called = ready!(waiter.poll(cx, |state| {
            let (receives_from, claims) =
                (connection.filter(|_| filter.is_some()), filter.filter(|_| *claims));
            let in_vain = filter.is_some_and(|filter| state.would_wait_after_a_break(filter));
            match call(&mut state.endpoint, std::mem::take(memory), context).map(Into::into) {
                Ok(handle) => {
                    let progress =
                        Progress { handle, receives_from, claims, ..Progress::default() };
                    state.operations.insert(context, progress);
                    if let Some(channel) = receives_from.filter(|_| in_vain) {
                        state.break_receive(channel, context);
                    }
                    Some(Ok(handle))
                }
                Err(refused) => {
                    let error;
                    (error, *memory) = refused.into_parts();
                    (!error.would_block()).then(|| Err(state.explain(*connection, error)))
                }
            }
        }));
        Poll::Ready(match called.and_then(|result| result) {
            Ok(handle) => {
                let waiter = Waiter::new(&waiter.endpoint, Topic::Operation(context));
                Ok(Started { waiter, context, handle, connection: *connection, over: false })
            }
            Err(error) => Err(Failed::new(error, std::mem::take(memory))),
        })
    }

    pub async fn start<H: Into<Handle>>(
        mut self,
        call: impl Fn(&mut crate::Endpoint<B>, T, u64) -> Result<H, Refused<T>>,
    ) -> Result<Started<B>, Failed<T>> {
        poll_fn(|cx| self.poll(cx, &call)).await
    }

    /// Makes the call, and waits for its final event, which `read` takes apart.
    pub async fn run<H: Into<Handle>, R>(
        self,
        call: impl Fn(&mut crate::Endpoint<B>, T, u64) -> Result<H, Refused<T>>,
        read: impl Fn(Event) -> Option<Result<R, Failed<T>>>,
    ) -> Result<R, Failed<T>> {
        let mut started = self.start(call).await?;
        poll_fn(|cx| started.poll(cx, &read)).await
    }
}

/// An operation under way. Dropping it cancels it.
#[derive(Debug)]
pub(super) struct Started<B: SendBackend> {
    pub waiter: Waiter<B>,
    pub context: u64,
    pub handle: Handle,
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
        self.poll_whole(cx, |progress| read(progress.last_event?))
    }

    /// The same with all else that has been noted of it.
    pub fn poll_whole<R, T: Default>(
        &mut self,
        cx: &mut Context<'_>,
        read: impl FnOnce(Progress) -> Option<Result<R, Failed<T>>>,
    ) -> Poll<Result<R, Failed<T>>> {
        let (context, connection) = (self.context, self.connection);
        let ended = ready!(self.waiter.poll(cx, |state| {
            state.operations.get(&context)?.last_event.as_ref()?;
            Some((state.operations.remove(&context)?, state.limit_reached(connection)))
        }));
        self.over = ended.is_ok();
        let result = ended.ok().and_then(|(mut progress, limit)| {
            let broke = progress.broke.take();
            Some(read(progress)?.map_err(|failed| {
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

    /// Waits for the event that says that its memory is open to the peer. `None` if it ends without.
    pub async fn opened(&mut self) -> Option<Event> {
        let context = self.context;
        let look = |state: &mut State<B>| {
            let progress = state.operations.get_mut(&context)?;
            (progress.opened.is_some() || progress.last_event.is_some())
                .then(|| progress.opened.take())
        };
        poll_fn(|cx| self.waiter.poll(cx, look)).await.ok()?
    }

    pub fn cancel(&self) {
        self.waiter.endpoint.with(|state| state.stop(self.handle));
    }
}

impl<B: SendBackend> Drop for Started<B> {
    fn drop(&mut self) {
        if !self.over {
            self.waiter.endpoint.with(|state| state.give_up(self.context));
        }
    }
}
