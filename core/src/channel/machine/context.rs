//! What one channel can reach while it handles an input.

use core::time::Duration;

use super::cancel::Patience;
use super::shared::{Operation, Shared};
use crate::channel::{Envelope, Event, Fate, Key, ReceiveError};
use crate::engine::Raw;
use crate::id::ConnectionId;
use crate::time::{Instant, WakeReason};
use crate::{Connection, Info};

pub(super) struct Context<'a> {
    pub raw: Raw<'a>,
    pub shared: &'a mut Shared,
}

impl Context<'_> {
    #[inline]
    pub fn now(&self) -> Instant {
        self.raw.engine().now()
    }

    pub fn info(&self, id: ConnectionId) -> Option<&Info> {
        self.raw.engine().connection(id).map(Connection::info)
    }

    #[inline(always)]
    pub fn emit(&mut self, event: Event) {
        self.raw.out().emit(|| crate::Event::Channel(event));
    }

    /// Emits an operation's final event, which frees its key.
    #[inline]
    pub fn finish(&mut self, key: Key, event: Event) {
        self.shared.set(key, Operation::Free);
        self.report(key, event);
    }

    /// The same, for a key that is free already.
    #[inline(always)]
    pub fn report(&mut self, key: Key, event: Event) {
        if !self.shared.timed.is_empty() {
            self.clear_deadline(key);
        }
        self.emit(event);
    }

    fn clear_deadline(&mut self, key: Key) {
        if self.shared.timed.remove(&key).is_some() {
            self.raw.set_deadline(key, None);
        }
    }

    pub fn set_deadline(&mut self, key: Key, patience: Patience, at: Instant) {
        self.shared.timed.insert(key, patience);
        self.raw.set_deadline(key, Some(at));
    }

    #[inline]
    pub fn sent(&mut self, connection: ConnectionId, key: Key, fate: Fate, leaked: bool) {
        self.finish(key, Event::Sent { connection, key, fate, leaked });
    }

    #[inline]
    pub fn received(&mut self, key: Key, result: Result<Envelope, ReceiveError>, leaked: bool) {
        self.finish(key, Event::Received { key, result, leaked });
    }

    /// No wait is shorter than a microsecond, so that a tiny timeout cannot spin.
    pub fn set_timer(&mut self, id: ConnectionId, reason: WakeReason, wait: Duration) {
        self.raw.set_timer(id, reason, Some(self.now() + wait.max(Duration::from_micros(1))));
    }

    pub fn stop_timers(&mut self, id: ConnectionId) {
        use WakeReason::*;
        for reason in [
            Keepalive,
            WindowReview,
            CloseDeadline,
            SlowSender,
            Backlog,
            StallDeadline,
            SendersTurn,
        ] {
            self.raw.set_timer(id, reason, None);
        }
    }
}
