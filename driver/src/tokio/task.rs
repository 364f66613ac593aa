//! What polls an endpoint for its futures: a task, or a loop of your own.

use std::future::poll_fn;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::state::State;
use super::wait::{Locked, Topic};
use super::{Error, SendBackend};
use crate::Event;
use crate::error::failure;
use crate::failure::Call;

/// After this many events, the futures get the lock and the thread.
const EVENTS_PER_TURN: usize = 64;

/// Feeds the futures of an [`Endpoint::pumped`](super::Endpoint::pumped), as its task otherwise would.
///
/// Poll the endpoint inside [`with`](Self::with), and [`deliver`](Self::deliver) what comes of that.
/// Once this is dropped, every future fails with [`Error::NoTask`].
#[derive(derive_more::Debug)]
#[debug("Pump {{ .. }}")]
pub struct Pump<B: SendBackend>(pub(super) Arc<Locked<B>>);

impl<B: SendBackend> Pump<B> {
    /// Lends the endpoint underneath. `call` must not use a handle or future of it.
    pub fn with<T>(&self, call: impl FnOnce(&mut crate::Endpoint<B>) -> T) -> T {
        self.0.with(|state| call(&mut state.endpoint))
    }

    /// Wakes the futures that the result of one poll concerns.
    pub fn deliver(&self, polled: Option<Event>) {
        self.0.with(|state| state.deliver(polled));
    }
}

/// The runtime can shut down, or the backend panic, while futures elsewhere still wait.
impl<B: SendBackend> Drop for Pump<B> {
    fn drop(&mut self) {
        let _task = self.0.with(|state| {
            state.task_ended = true;
            state.waiters.wake_all();
            state.task.take()
        });
    }
}

impl<B: SendBackend> State<B> {
    fn deliver(&mut self, polled: Option<Event>) {
        match polled {
            Some(event) => self.take(event),
            // Becoming idle need not make an event.
            None if self.waiters.want(Topic::Idle) && self.is_quiet() => {
                self.waiters.wake(Topic::Idle)
            }
            None => {}
        }
    }
}

pub(super) struct Task<B: SendBackend> {
    /// First, so that it is dropped while its descriptor is still open.
    readiness: AsyncFd<RawFd>,
    pump: Pump<B>,
}

#[derive(PartialEq)]
enum Next {
    /// Behind the tasks that it has woken, whose answers can then carry the credit that is owed.
    StepBack,
    /// Behind the runtime's other sources too.
    Yield,
    End,
}

impl<B: SendBackend> Task<B> {
    pub fn spawn(pump: Pump<B>) -> Result<(), Error> {
        let runtime = tokio::runtime::Handle::try_current().or(Err(Error::NoTask))?;
        let descriptor = pump.with(|endpoint| endpoint.descriptor()).or(Err(Error::NoTask))?;
        // SAFETY: the endpoint keeps this descriptor open for as long as it lives, and the task
        // drops the registration before its share in the endpoint.
        let readiness = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }
            .map_err(|error| crate::Error::from(failure(Call::Poller, &error.into())))?;
        pump.with(|endpoint| endpoint.attended = true);
        let task = Self { readiness, pump };
        runtime.spawn(async move {
            while poll_fn(|cx| task.poll(cx)).await == Next::Yield {
                tokio::task::yield_now().await;
            }
        });
        Ok(())
    }

    /// A future's call wakes it directly, and all else through the descriptor.
    fn poll(&self, cx: &mut Context<'_>) -> Poll<Next> {
        let mut readiness = self.readiness.poll_read_ready(cx);
        loop {
            let edge = match readiness {
                Poll::Ready(Ok(mut ready)) => {
                    ready.clear_ready();
                    true
                }
                Poll::Ready(Err(_)) => return Poll::Ready(Next::End),
                Poll::Pending => false,
            };
            match self.pump.0.with(|state| Self::turn(state, edge, cx)) {
                Some(Next::StepBack) => {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Some(next) => return Poll::Ready(next),
                None => {}
            }
            readiness = Poll::Ready(ready!(self.readiness.poll_read_ready(cx)));
        }
    }

    /// Gives `None` if the endpoint has gone to sleep.
    fn turn(state: &mut State<B>, edge: bool, cx: &Context<'_>) -> Option<Next> {
        if edge {
            state.endpoint.take_edge();
        }
        for _ in 0..EVENTS_PER_TURN {
            let polled = state.endpoint.poll_event();
            let asleep = polled.is_none();
            state.deliver(polled);
            if asleep {
                state.task.get_or_insert_with(|| cx.waker().clone());
                return (state.abandoned && state.is_quiet()).then_some(Next::End);
            } else if state.waiters.has_woken() && !state.endpoint.has_events() {
                return Some(Next::StepBack);
            }
        }
        Some(Next::Yield)
    }
}
