//! One channel: its machines, and which of them each packet, flush, event and timer goes to.

mod arrive;
mod cancel;
mod close;
mod flush;
mod lifecycle;

use core::time::Duration;

use super::borrowed::Borrowed;
use super::context::Context;
use super::grants::Grants;
use super::link::Link;
use super::liveness::Liveness;
use super::offers::Offers;
use super::receiver::Receiver;
use super::sender::Sender;
use super::stream::Stream;
use crate::Refusal;
use crate::channel::parts::{Cargo, Layout};
use crate::channel::wire::OFFER_COST;
use crate::channel::{ChannelConfig, Key, Undelivered};
use crate::time::WakeReason;

/// How often a channel that holds more than its idle window asks whether it still needs to.
const REVIEW: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Channel {
    pub sender: Sender,
    pub receiver: Receiver,
    pub offers: Offers,
    pub grants: Grants,
    pub borrowed: Borrowed,
    pub stream: Stream,
    pub liveness: Liveness,
    /// Receives for packets whose final event is due.
    receives: u16,
    /// Whether packets are believed: from the peer's hello to its first violation.
    listening: bool,
    reviewing: bool,
    reconnects: bool,
    /// Whether the last attempt is released, and whether the user has let go of the handle.
    released: bool,
    removed: bool,
}

impl Channel {
    pub fn new(config: &ChannelConfig, reconnects: bool) -> Self {
        let mut sender = Sender::default();
        sender.renew(config);
        let stream = Stream::new(config.stream_budget, reconnects);
        Self { sender, stream, reconnects, ..Self::default() }
    }

    pub const fn is_removed(&self) -> bool {
        self.removed
    }

    /// Whether neither the user nor the connection will ever name it again.
    pub const fn is_gone(&self) -> bool {
        self.removed && self.released
    }

    pub fn send_buffer(
        &mut self,
        tag: u64,
        key: Key,
        layout: Layout<'_>,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        let length = layout.length();
        if self.sender.is_eager(length)? {
            self.sender.send(tag, length, Some(key), cx.link, cx.hub, cx.raw.memory)?;
            self.sender.track(key, cx);
        } else {
            self.sender.admit(OFFER_COST, cx.link, cx.hub)?;
            self.offers.offer(tag, key, layout, cx);
        }
        Ok(())
    }

    pub fn undelivered(&self, link: &Link) -> Undelivered {
        match self.liveness.unproven(link) {
            _ if !link.is_open() => Undelivered::Nothing,
            Cargo::Nothing => Undelivered::Nothing,
            Cargo::Goodbye => Undelivered::Goodbye,
            _ if self.sender.is_delivered() && self.stream.is_delivered() => Undelivered::Goodbye,
            _ => Undelivered::Data,
        }
    }

    fn watch_burst(&mut self, cx: &mut Context) {
        if !self.reviewing && cx.link.is_grown() {
            self.reviewing = true;
            cx.set_timer(WakeReason::WindowReview, REVIEW);
        }
    }

    pub fn expire(&mut self, reason: WakeReason, cx: &mut Context) {
        match reason {
            _ if !cx.link.is_open() => return,
            WakeReason::Keepalive => return self.liveness.keep_alive(cx),
            WakeReason::CloseDeadline => return Self::close_deadline(cx),
            WakeReason::WindowReview => {
                self.reviewing = false;
                for exposure in cx.link.review().into_iter().flatten() {
                    cx.raw.revoke(exposure);
                    self.stream.trim();
                }
                flush::accept_invitation(cx);
            }
            WakeReason::SlowSender => self.receiver.pull_deadline(),
            WakeReason::Backlog => self.receiver.mark_stale(cx),
            WakeReason::StallDeadline => self.receiver.stall_deadline(),
            _ => self.sender.end_turn(),
        }
        cx.touch();
    }
}
