//! Asking an event loop to stop, from a signal or another thread.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{Context, Result};

/// The wish that one event loop stop. Clones are the same wish.
#[derive(Debug, Clone, Default)]
pub struct Stop(Arc<Signal>);

#[derive(Debug, Default)]
struct Signal {
    asked: AtomicBool,
    waker: OnceLock<mio::Waker>,
}

impl Stop {
    /// How long a process may take to stop by itself. A blocked write or verb can prevent that.
    const GRACE: Duration = Duration::from_secs(4);

    /// One that SIGINT and SIGTERM ask for.
    pub fn on_signal() -> Result<Self> {
        let stop = Self::default();
        let asker = stop.clone();
        let watcher = Signals::new([SIGINT, SIGTERM]).and_then(|mut signals| {
            thread::Builder::new().name("signals".into()).spawn(move || {
                if let Some(signal) = signals.forever().next() {
                    asker.ask();
                    thread::sleep(Self::GRACE);
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
            })
        });
        watcher.map(|_| stop).context("watching for signals")
    }

    pub fn ask(&self) {
        self.0.asked.store(true, Ordering::SeqCst);
        if let Some(waker) = self.0.waker.get() {
            // This fails only if the loop has gone.
            let _ = waker.wake();
        }
    }

    #[inline]
    pub fn is_asked(&self) -> bool {
        self.0.asked.load(Ordering::SeqCst)
    }

    pub(super) fn wakes(&self, waker: mio::Waker) {
        self.0.waker.get_or_init(|| waker);
    }
}
