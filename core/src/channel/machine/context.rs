//! What a machine can reach while it handles an input.

use core::time::Duration;

use super::hub::{Hub, Operation, Patience};
use super::link::Link;
use crate::action::Access;
use crate::channel::memory::Purpose;
use crate::channel::parts::{Layout, Opening};
use crate::channel::wire::{Frame, Hello};
use crate::channel::{Envelope, Event, Fate, Key, ReceiveError};
use crate::device::Atomicity;
use crate::engine::Raw;
use crate::time::{Instant, WakeReason};
use crate::{Cause, Connection, Info, Refusal};

/// How long the peer gets to hear why the channel ends.
const LAST_WORD: Duration = Duration::from_secs(1);

pub(super) struct Context<'a> {
    pub raw: Raw<'a>,
    pub hub: &'a mut Hub,
    pub link: &'a mut Link,
}

impl Hub {
    /// Emits an operation's final event, which frees its key.
    fn finish(&mut self, key: Key, event: Event, raw: &mut Raw) {
        self.set(key, Operation::Free);
        self.clear_deadline(key, raw);
        raw.emit(crate::Event::Channel(event));
    }

    pub fn clear_deadline(&mut self, key: Key, raw: &mut Raw) {
        if !self.timed.is_empty() {
            self.look_for_deadline(key, raw);
        }
    }

    #[inline(never)]
    fn look_for_deadline(&mut self, key: Key, raw: &mut Raw) {
        if self.timed.remove(&key).is_some() {
            raw.set_deadline(key, None);
        }
    }

    pub fn set_deadline(&mut self, key: Key, patience: Patience, at: Instant, raw: &mut Raw) {
        self.timed.insert(key, patience);
        raw.set_deadline(key, Some(at));
    }

    /// Ends a receive that no channel holds.
    pub fn fail(&mut self, key: Key, error: ReceiveError, raw: &mut Raw) {
        self.finish(key, Event::Received { key, result: Err(error), leaked: false }, raw);
    }
}

impl Context<'_> {
    pub fn now(&self) -> Instant {
        self.raw.engine().now()
    }

    pub fn info(&self) -> Option<&Info> {
        self.raw.engine().connection(self.link.id).map(Connection::info)
    }

    pub fn has_atomics(&self) -> bool {
        let port = self.info().and_then(|info| info.attachment);
        self.link.has(Hello::ATOMICS)
            && port.is_some_and(|it| it.limits.atomicity != Atomicity::None)
    }

    /// Asks for a key for each part of a buffer.
    pub fn expose<T>(
        &mut self,
        opening: &mut Opening<T>,
        layout: Layout<'_>,
        access: Access,
    ) -> Result<(), Refusal> {
        layout.parts().try_for_each(|(offset, length)| {
            let context = Purpose::Opening { key: opening.key, offset }.context();
            self.raw
                .expose(self.link.id, context, length, access)
                .map(|()| opening.exposing(offset))
        })
    }

    pub fn touch(&mut self) {
        self.link.touch(self.hub);
    }

    pub fn emit(&mut self, event: Event) {
        self.raw.emit(crate::Event::Channel(event));
    }

    pub fn say_writable(&mut self) {
        self.raw.emit(crate::Event::Writable { connection: self.link.id });
    }

    pub fn finish(&mut self, key: Key, event: Event) {
        self.hub.finish(key, event, &mut self.raw);
    }

    pub fn sent(&mut self, key: Key, fate: Fate, leaked: bool) {
        self.finish(key, Event::Sent { connection: self.link.id, key, fate, leaked });
    }

    pub fn received(&mut self, key: Key, result: Result<Envelope, ReceiveError>, leaked: bool) {
        self.finish(key, Event::Received { key, result, leaked });
    }

    /// No wait is shorter than a microsecond, so that a tiny timeout cannot spin.
    pub fn set_timer(&mut self, reason: WakeReason, wait: Duration) {
        let at = self.now() + wait.max(Duration::from_micros(1));
        self.raw.set_timer(self.link.id, reason, Some(at));
    }

    pub fn stop_timers(&mut self) {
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
            self.raw.set_timer(self.link.id, reason, None);
        }
    }

    #[cold]
    pub fn abort(&mut self, cause: Cause) {
        self.link.cut();
        self.raw.end(self.link.id, cause);
    }

    pub const fn backlog_full(&self) -> Cause {
        Cause::BacklogFull { limit: self.link.config.backlog_limit, here: true }
    }

    /// Ends a channel whose backlog stays full, and tells the peer why if it can understand that.
    pub fn overrun(&mut self) {
        if !self.link.has(Hello::NOTICES) {
            self.abort(self.backlog_full());
        } else if self.link.farewell.overrun() {
            self.link.stop_accepting();
            self.link.tell(Frame::Overrun { limit: self.link.config.backlog_limit });
            self.set_timer(WakeReason::CloseDeadline, LAST_WORD);
        }
    }
}
