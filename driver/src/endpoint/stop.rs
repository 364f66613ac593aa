//! Stopping an endpoint, cleanly or at once.

use verbatim_core::Input;

use super::Endpoint;
use crate::State;
use crate::backend::Backend;

impl<B: Backend> Endpoint<B> {
    /// Closes every listener and connection, and cancels every receive of a message. Poll on until
    /// [`is_idle`](Self::is_idle).
    pub fn close_all(&mut self) {
        for listener in self.engine.listeners().map(|it| it.id()).collect::<Vec<_>>() {
            self.tell(Input::Unlisten { listener });
        }
        for id in self.engine.connections().map(|it| it.id()).collect::<Vec<_>>() {
            // One that was removed is closing already.
            let _ = self.close(self.handle(id));
        }
        self.cancel_receives();
    }

    /// Whether nothing listens, every connection is closed, and every event has been polled.
    pub fn is_idle(&self) -> bool {
        !self.has_events()
            && self.custody.registering.is_empty()
            && self.engine.listeners().next().is_none()
            && self.engine.connections().all(|connection| connection.state() == State::Closed)
    }
}

impl<B: Backend> Drop for Endpoint<B> {
    fn drop(&mut self) {
        // A forked child must not say goodbye for its parent. And after a panic in the backend,
        // asking it for more could abort the process. Custody leaks what is left either way.
        if self.process != std::process::id() || std::thread::panicking() {
            return;
        }
        #[cfg(feature = "trace")]
        self.annotate(crate::trace::DROPPED);
        self.close_all();
        loop {
            while self.next_event().is_some() {}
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
