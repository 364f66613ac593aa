//! What happens on timers: finding a dead peer, and giving back the buffers of a burst.
//!
//! Traffic sets no timer. It only notes the time, and a timer that finds fresh traffic moves itself.

use core::time::Duration;

use super::context::Context;
use super::state::{Channel, Phase};
use crate::Cause;
use crate::channel::parts::Direction;
use crate::channel::wire::Frame;
use crate::time::{Instant, WakeReason};

/// How often a channel that holds more than its idle window asks whether it still needs to.
const REVIEW: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub(super) struct Upkeep {
    /// When the peer's host last gave a sign of life, and when its program did.
    heard: Instant,
    pub spoke: Instant,
    /// How often the keepalive timer has found the peer silent.
    strikes: u8,
    /// Whether the next packet is to ask for an answer.
    pub asking: bool,
    reviewing: bool,
}

impl Channel {
    #[inline]
    pub(super) fn heard(&mut self, cx: &mut Context) {
        self.link.upkeep.heard = cx.now();
        if self.link.upkeep.strikes > 0 && self.link.phase == Phase::Open {
            self.watch_peer(cx);
        }
    }

    /// Starts to count the peer's silence from now.
    pub(super) fn watch_peer(&mut self, cx: &mut Context) {
        let upkeep = &mut self.link.upkeep;
        (upkeep.heard, upkeep.strikes) = (cx.now(), 0);
        if let Some(timeout) = self.config.keepalive {
            cx.set_timer(self.id, WakeReason::Keepalive, timeout / 2);
        }
    }

    #[inline]
    pub(super) fn watch_burst(&mut self, cx: &mut Context) {
        let link = &mut self.link;
        if !link.upkeep.reviewing && (link.window.is_grown() || link.blocks.needs_review()) {
            link.upkeep.reviewing = true;
            cx.set_timer(self.id, WakeReason::WindowReview, REVIEW);
        }
    }

    pub(super) fn expire(&mut self, reason: WakeReason, cx: &mut Context) {
        if self.link.phase != Phase::Open {
            return;
        }
        match reason {
            WakeReason::Keepalive => self.keep_alive(cx),
            WakeReason::WindowReview => self.review(cx),
            WakeReason::CloseDeadline => self.close_deadline(cx),
            other => {
                match other {
                    WakeReason::SlowSender => self.lag.expire(),
                    WakeReason::Backlog => self.mark_stale(cx.shared),
                    WakeReason::StallDeadline => self.stall_deadline(),
                    _ => self.turn.lapse(),
                }
                self.touch(cx.shared);
            }
        }
    }

    /// Asks at half the timeout, and gives up two quarters later. Each wait runs from when its
    /// timer was seen, so an endpoint that was not polled for a while first gets to look.
    fn keep_alive(&mut self, cx: &mut Context) {
        let Some(timeout) = self.config.keepalive else { return };
        let upkeep = &mut self.link.upkeep;
        let mut wait = (timeout / 2).saturating_sub(cx.now().since(upkeep.heard));
        if wait.is_zero() {
            if upkeep.strikes == 2 {
                return self.abort(Cause::Silent, cx);
            }
            let ask = match self.link.device_answers {
                true => &mut self.link.knock.wanted,
                false => &mut upkeep.asking,
            };
            *ask |= upkeep.strikes == 0;
            upkeep.strikes += 1;
            wait = timeout / 4;
            self.touch(cx.shared);
        }
        cx.set_timer(self.id, WakeReason::Keepalive, wait);
    }

    fn review(&mut self, cx: &mut Context) {
        let link = &mut self.link;
        link.upkeep.reviewing = false;
        // Receives complete in order, so this many packets free every buffer of the burst block.
        if link.window.review()
            && link.blocks.is_bursting(Direction::Inbound)
            && link.outgoing.control.is_empty()
        {
            link.outgoing.control.push_back(Frame::Reclaim { count: link.window.posted() });
        }
        for direction in [Direction::Inbound, Direction::Outbound] {
            if let Some(exposure) = link.blocks.review(direction) {
                cx.raw.revoke(exposure);
                self.stream.trim();
            }
        }
        self.touch(cx.shared);
    }
}
