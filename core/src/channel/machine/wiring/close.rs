//! What the machines do in a graceful close, of one direction or of both.

use super::Channel;
use crate::channel::Event;
use crate::channel::machine::context::Context;
use crate::channel::wire::{Frame, Hello, Violation};
use crate::time::WakeReason;
use crate::{Cause, Refusal};

impl Channel {
    pub fn finish(&mut self, cx: &mut Context) -> Result<(), Refusal> {
        if cx.link.farewell.is_asked() {
            return Ok(());
        }
        cx.link.check_alive()?;
        cx.link.farewell.ask();
        if cx.link.is_open() {
            Self::begin_farewell(cx);
        } else {
            // Nothing has been accepted that could still be delivered.
            cx.link.cut();
            cx.raw.close(cx.link.id);
        }
        Ok(())
    }

    pub fn shut_down(&mut self, cx: &mut Context) -> Result<(), Refusal> {
        // A goodbye, which this side is then bound to send, says it too.
        if cx.link.farewell.is_shut() || cx.link.farewell.has_begun() {
            return Ok(());
        } else if !cx.link.is_accepting() {
            return Err(self.sender.refuse(0, cx.link, cx.hub));
        } else if !cx.link.has(Hello::HALF_CLOSE) {
            return Err(Refusal::PeerTooOld);
        }
        self.stream.shut_down(cx)?;
        cx.link.farewell.shut();
        cx.link.stop_accepting();
        // Whoever waits to send must learn that it never will.
        cx.say_writable();
        cx.touch();
        Ok(())
    }

    pub(super) fn on_shutdown(&mut self, cx: &mut Context) -> Result<(), Violation> {
        self.receiver.between_messages(cx)?;
        cx.link.farewell.hear_shut();
        self.stream.on_end(cx);
        self.receiver.fail_receives(cx);
        cx.emit(Event::PeerShutDown { connection: cx.link.id });
        Ok(())
    }

    fn begin_farewell(cx: &mut Context) {
        cx.link.stop_accepting();
        if cx.link.is_open() && !cx.link.farewell.is_overrun() {
            cx.set_timer(WakeReason::CloseDeadline, cx.link.config.close_timeout);
            cx.touch();
        }
    }

    pub(super) fn on_goodbye(&mut self, cx: &mut Context) -> Result<(), Violation> {
        self.receiver.on_goodbye(cx)?;
        cx.link.farewell.hear();
        self.stream.on_end(cx);
        self.receiver.fail_receives(cx);
        if cx.link.farewell.is_the_peers() {
            Self::begin_farewell(cx);
            self.offers.withdraw_from_peer(cx);
        }
        Ok(())
    }

    /// Says that this side has shut down, then goodbye, and then that it is over, as soon as each is true.
    #[inline(never)]
    pub(super) fn take_leave(&mut self, cx: &mut Context) {
        if self.offers.is_empty() && cx.link.farewell.say_shut() {
            cx.link.mark(Frame::Shutdown, &mut cx.hub.spares, cx.raw.memory);
        }
        if !cx.link.farewell.has_begun() {
            return;
        }
        if self.offers.is_empty() && self.borrowed.is_quiet() && cx.link.farewell.say() {
            cx.link.mark(Frame::Goodbye, &mut cx.hub.spares, cx.raw.memory);
            cx.link.outgoing.open.numbered += 1;
            cx.link.outgoing.open.urgent = true;
        }
        if self.is_even(cx) && cx.link.farewell.finish() {
            cx.link.tell(Frame::Finish);
        }
    }

    /// Whether each side is known to have the other's goodbye.
    pub(super) const fn is_even(&self, cx: &Context) -> bool {
        cx.link.farewell.is_heard() && self.sender.is_goodbye_delivered()
    }

    pub(super) fn on_finish(&mut self, cx: &mut Context) -> Result<(), Violation> {
        if !self.is_even(cx) {
            return Err(Violation::Order);
        }
        cx.abort(cx.link.farewell.cause());
        Ok(())
    }

    pub(super) fn close_deadline(cx: &mut Context) {
        let overrun = cx.link.farewell.is_overrun();
        cx.abort(if overrun { cx.backlog_full() } else { Cause::CloseTimedOut });
    }
}
