//! What the machines do in a graceful close.

use super::Channel;
use crate::channel::machine::context::Context;
use crate::channel::wire::{Frame, Violation};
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

    /// Says goodbye, and then that it is over, as soon as each is true.
    #[inline(never)]
    pub(super) fn take_leave(&mut self, cx: &mut Context) {
        if self.offers.is_empty() && self.grants.is_quiet() && cx.link.farewell.say() {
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
