//! The graceful close.
//!
//! A disconnect aborts whatever is still on its way, so neither side disconnects until it knows
//! that both goodbyes have arrived. Each goodbye follows all of its sender's data.

use core::time::Duration;

use super::context::Context;
use super::state::{Channel, Phase};
use crate::channel::wire::{Frame, Violation};
use crate::time::WakeReason;
use crate::{Cause, Refusal};

/// How long the peer gets to hear why the channel ends.
const LAST_WORD: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub(super) struct Farewell {
    /// Whether this side's user asked to close.
    pub asked: bool,
    /// Whether the peer's goodbye has arrived.
    pub heard: bool,
    said: bool,
    finished: bool,
    /// Whether the peer has been told that the backlog is full, and is to disconnect.
    overrun: bool,
}

impl Farewell {
    pub const fn has_begun(self) -> bool {
        self.asked || self.heard
    }

    const fn cause(self) -> Cause {
        if self.asked { Cause::Finished } else { Cause::Goodbye }
    }
}

impl Channel {
    pub(super) fn finish(&mut self, cx: &mut Context) -> Result<(), Refusal> {
        if self.link.farewell.asked {
            return Ok(());
        }
        self.check_alive()?;
        self.link.farewell.asked = true;
        if self.link.phase == Phase::Open {
            self.begin_farewell(cx);
        } else {
            // Nothing has been accepted that could still be delivered.
            self.link.cut();
            cx.raw.close(self.id);
        }
        Ok(())
    }

    fn begin_farewell(&mut self, cx: &mut Context) {
        self.link.accepting = false;
        if self.link.phase == Phase::Open && !self.link.farewell.overrun {
            cx.set_timer(self.id, WakeReason::CloseDeadline, self.config.close_timeout);
            self.touch(cx.shared);
        }
    }

    pub(super) fn on_goodbye(&mut self, cx: &mut Context) -> Result<(), Violation> {
        self.between_messages()?;
        self.link.arrived = self.link.arrived.wrapping_add(1);
        self.link.farewell.heard = true;
        self.on_stream_end(cx)?;
        self.fail_receives(cx);
        if !self.link.farewell.asked {
            self.begin_farewell(cx);
            // An offer that has not left keeps its place, or later messages would overtake it.
            for id in self.link.offers.indices() {
                if self.link.offers.get(id).is_some_and(|offer| offer.is_with_peer()) {
                    self.withdraw(id as u16, cx);
                }
            }
        }
        Ok(())
    }

    /// Says goodbye, and then that it is over, as soon as each is true.
    #[inline]
    pub(super) fn take_leave(&mut self, cx: &mut Context) {
        let link = &mut self.link;
        if !link.farewell.said && link.offers.is_empty() && link.accesses == 0 {
            link.farewell.said = true;
            link.outgoing.mark(Frame::Goodbye, &mut cx.shared.spares);
            link.outgoing.open.numbered += 1;
            link.outgoing.open.urgent = true;
        }
        if self.is_even() && !core::mem::replace(&mut self.link.farewell.finished, true) {
            self.link.outgoing.control.push_back(Frame::Finish);
        }
    }

    /// Whether each side is known to have the other's goodbye.
    fn is_even(&self) -> bool {
        let link = &self.link;
        link.farewell.heard && link.first_number + link.acknowledged > self.accepted
    }

    pub(super) fn on_finish(&mut self, cx: &mut Context) -> Result<(), Violation> {
        if !self.is_even() {
            return Err(Violation::Order);
        }
        self.abort(self.link.farewell.cause(), cx);
        Ok(())
    }

    /// The true reason for an end that the connection took for a fault.
    pub(super) fn explain_end(&self, cause: &mut Cause) {
        let farewell = self.link.farewell;
        let expected = if farewell.asked { self.is_even() } else { farewell.heard };
        match cause {
            Cause::Closed | Cause::Cancelled | Cause::Violation(_) | Cause::BacklogFull { .. } => {}
            _ if farewell.overrun => *cause = self.backlog_full(),
            _ if expected => *cause = farewell.cause(),
            _ => {}
        }
    }

    const fn backlog_full(&self) -> Cause {
        Cause::BacklogFull { limit: self.config.backlog_limit, here: true }
    }

    /// Ends a channel whose backlog stays full, and tells the peer why if it can understand that.
    pub(super) fn overrun(&mut self, cx: &mut Context) {
        let link = &mut self.link;
        if !link.notices {
            self.abort(self.backlog_full(), cx);
        } else if !core::mem::replace(&mut link.farewell.overrun, true) {
            link.accepting = false;
            link.outgoing.control.push_back(Frame::Overrun { limit: self.config.backlog_limit });
            cx.set_timer(self.id, WakeReason::CloseDeadline, LAST_WORD);
        }
    }

    pub(super) fn close_deadline(&mut self, cx: &mut Context) {
        let overrun = self.link.farewell.overrun;
        self.abort(if overrun { self.backlog_full() } else { Cause::CloseTimedOut }, cx);
    }
}
