//! A tokio runtime whose clock and tasks move only when a run says so.
//!
//! tokio does not tell when its next timer is due, nor whether a task has run. So the run looks every
//! millisecond, and less often the longer nothing has happened. And it finds out what has run by
//! putting a task of its own at the end of the queue, and counting the turns until that is done.

use std::cell::RefCell;
use std::future::poll_fn;
use std::panic;
use std::sync::Once;
use std::task::Poll;
use std::time::Duration;

use tokio::runtime::{Builder, LocalRuntime};
use verbatim_rdma::Instant;

/// The step of tokio's timers.
const MILLISECOND: u64 = 1_000_000;
/// A timer is late by at most this part of the time for which no task has run.
const LATENESS: u64 = 16;
/// After this many rounds, tasks that never wait let the time go on.
const ROUNDS: u32 = 1000;

thread_local! {
    /// While a runtime runs here: the first panic in it, since tokio keeps those of tasks to itself.
    static PANIC: RefCell<Option<Option<String>>> = const { RefCell::new(None) };
}

fn notice_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let note = |first: &mut Option<_>| _ = first.get_or_insert_with(|| info.to_string());
            let _ = PANIC.try_with(|panic| panic.borrow_mut().iter_mut().for_each(note));
            earlier(info);
        }));
    });
}

pub(super) struct Runtime {
    pub tokio: LocalRuntime,
    /// When it was made, how far its clock has come, and when a task last ran.
    origin: Instant,
    now: Instant,
    ran: Instant,
}

impl Runtime {
    #[cfg_attr(
        not(tokio_unstable),
        expect(unused_variables, reason = "only then does tokio take a seed")
    )]
    pub fn new(now: Instant, seed: u64) -> std::io::Result<Self> {
        notice_panics();
        let mut builder = Builder::new_current_thread();
        builder.enable_time().start_paused(true).event_interval(1).global_queue_interval(1);
        #[cfg(tokio_unstable)]
        builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_le_bytes()));
        Ok(Self { tokio: builder.build_local(Default::default())?, origin: now, now, ran: now })
    }

    /// Whether a task has been woken from outside.
    pub fn is_woken(&self) -> bool {
        self.tokio.metrics().global_queue_depth() > 0
    }

    pub fn next_tick(&self) -> Instant {
        let [origin, now, ran] = [self.origin, self.now, self.ran].map(Instant::as_nanos);
        let wait = ((now - ran) / LATENESS).saturating_sub(MILLISECOND) + 1;
        Instant::from_nanos(origin + (now - origin + wait).next_multiple_of(MILLISECOND))
    }

    /// Moves its clock to `now`, and runs tasks until all wait. Says whether any ran.
    ///
    /// # Errors
    ///
    /// With the message of one that panicked.
    pub fn run(&mut self, now: Instant) -> Result<bool, String> {
        let (lag, woken) = (now.since(std::mem::replace(&mut self.now, now)), self.is_woken());
        PANIC.set(Some(None));
        let ran = self.tokio.block_on(settle(lag)) || woken;
        if ran {
            self.ran = now;
        }
        PANIC.take().flatten().map_or(Ok(ran), Err)
    }
}

/// This is never idle, so tokio never moves its clock by itself.
async fn settle(lag: Duration) -> bool {
    tokio::time::advance(lag).await;
    for round in 0..ROUNDS {
        let (last, mut polls) = (tokio::spawn(async {}), 0);
        poll_fn(|cx| {
            polls += 1;
            if last.is_finished() {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
        // One task runs between two polls.
        if polls <= 2 {
            return round > 0;
        }
    }
    true
}
