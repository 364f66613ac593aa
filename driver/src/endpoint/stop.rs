//! Stopping an endpoint, cleanly or at once.

use std::io::ErrorKind;
use std::time::Duration;

use verbatim_core::Input;
use verbatim_core::channel::{self, Undelivered};

use super::Endpoint;
use super::reach::Bytes;
use crate::State;
use crate::backend::Backend;

/// How long a drop waits for the sake of a goodbye alone.
const GOODBYE: Duration = Duration::from_millis(100);

impl<B: Backend> Endpoint<B> {
    /// Closes every listener, connection and shared receive queue, and cancels every receive of a message. Poll on until
    /// [`is_idle`](Self::is_idle).
    pub fn close_all(&mut self) {
        for listener in self.engine.listeners().map(|it| it.id()).collect::<Vec<_>>() {
            self.tell(Input::Unlisten { listener });
        }
        for id in self.engine.connections().map(|it| it.id()).collect::<Vec<_>>() {
            // One that was removed is closing already.
            let _ = self.close(self.handle(id));
        }
        for queue in self.engine.shared_queues().collect::<Vec<_>>() {
            self.close_shared_queue(queue);
        }
        self.cancel_receives();
    }

    /// Finishes every open channel, and polls until the peers' devices have what those had accepted.
    /// Each channel's close timeout bounds that.
    fn linger(&mut self) {
        let ready = self.engine.connections().filter(|it| it.state() == State::Ready);
        let open: Vec<_> =
            ready.map(|it| it.id()).filter(|&id| self.engine.is_channel(id)).collect();
        // Nothing moves a virtual clock meanwhile.
        if open.is_empty() || self.poller.is_none() {
            return;
        }
        let start = self.now();
        self.tick(start);
        self.execute_actions();
        self.cancel_receives();
        for connection in open {
            let _ = self.ask(channel::Input::Linger { connection }, Bytes::None);
        }
        loop {
            // The check below looks at every channel, so it is not made for every event.
            let busy = std::iter::from_fn(|| self.poll_event()).take(1024).count() == 1024;
            let left = match self.engine.undelivered() {
                Undelivered::Nothing if !self.engine.channels_want_flush() => return,
                Undelivered::Data => None,
                _ => Some(GOODBYE.saturating_sub(self.now().since(start))),
            };
            let fails = |error: std::io::Error| error.kind() != ErrorKind::Interrupted;
            if left == Some(Duration::ZERO) || (!busy && self.sleep(left).is_err_and(fails)) {
                return;
            }
        }
    }

    /// Whether nothing listens, every connection and shared queue is closed, and every event has been polled.
    pub fn is_idle(&self) -> bool {
        !self.has_events()
            && self.custody.registering.is_empty()
            && self.custody.shared_queues.is_empty()
            && self.engine.listeners().next().is_none()
            && self.engine.connections().all(|connection| connection.state() == State::Closed)
    }

    fn wind_down(&mut self) {
        #[cfg(feature = "trace")]
        self.annotate(crate::trace::DROPPED);
        self.linger();
        self.close_all();
        loop {
            while self.queued_event().is_some() {}
            if self.is_idle() {
                return;
            }
            if let Some(report) = self.backend.poll() {
                self.take_report(report);
            } else if let Some(deadline) = self.engine.next_deadline() {
                // Nobody will poll for a flush, so go straight on to destroy the queue pair.
                self.tick(deadline);
                self.execute_actions();
            } else {
                tracing::debug!("dropped with calls under way, so their memory is leaked");
                return;
            }
        }
    }
}

impl<B: Backend> Drop for Endpoint<B> {
    fn drop(&mut self) {
        // A forked child must not say goodbye for its parent. And after a panic in the backend,
        // asking it for more could abort the process. Custody leaks what is left either way.
        if self.process == std::process::id() && !std::thread::panicking() {
            self.wind_down();
        }
        self.tap.dismiss_scribe(&self.engine);
    }
}
