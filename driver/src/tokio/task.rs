//! The task that polls an endpoint.

use std::os::fd::RawFd;
use std::sync::Arc;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::state::State;
use super::wait::{Locked, Topic};
use super::{Error, SendBackend};
use crate::error::failure;
use crate::failure::Call;

/// After this many events, the futures get the lock and the thread.
const EVENTS_PER_TURN: usize = 64;

pub(super) struct Task<B: SendBackend> {
    /// First, so that it is dropped while its descriptor is still open.
    readiness: AsyncFd<RawFd>,
    shared: Arc<Locked<B>>,
}

enum Next {
    Yield,
    Sleep,
    End,
}

impl<B: SendBackend> Task<B> {
    pub fn spawn(shared: Arc<Locked<B>>) -> Result<(), Error> {
        let runtime = tokio::runtime::Handle::try_current().or(Err(Error::NoTask))?;
        let descriptor = shared.with(|state| state.endpoint.descriptor()).or(Err(Error::NoTask))?;
        // SAFETY: the endpoint keeps this descriptor open for as long as it lives, and the task
        // drops the registration before its share in the endpoint.
        let readiness = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }
            .map_err(|error| crate::Error::from(failure(Call::Poller, &error.into())))?;
        runtime.spawn(Self { readiness, shared }.run());
        Ok(())
    }

    async fn run(self) {
        loop {
            match self.shared.with(Self::turn) {
                Next::Yield => tokio::task::yield_now().await,
                Next::Sleep => match self.readiness.readable().await {
                    Ok(mut ready) => ready.clear_ready(),
                    Err(_) => return,
                },
                Next::End => return,
            }
        }
    }

    fn turn(state: &mut State<B>) -> Next {
        for _ in 0..EVENTS_PER_TURN {
            match state.endpoint.poll_event() {
                Some(event) => state.take(event),
                None if state.abandoned && state.is_quiet() => return Next::End,
                None => {
                    // Becoming idle need not make an event.
                    if state.waiters.want(Topic::Idle) && state.is_quiet() {
                        state.waiters.wake(Topic::Idle);
                    }
                    return Next::Sleep;
                }
            }
        }
        Next::Yield
    }
}

/// The runtime can shut down, or the backend panic, while futures elsewhere still wait.
impl<B: SendBackend> Drop for Task<B> {
    fn drop(&mut self) {
        self.shared.with(|state| {
            state.task_ended = true;
            state.waiters.wake_all();
        });
    }
}
