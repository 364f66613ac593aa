//! Keeps a slow sender from holding the receives that all channels share.
//!
//! A pull moves only as fast as the peer's program. If that falls behind while a receive for any
//! channel waits on it, the channel *lags*: its receives are posted again, the pull goes on into the
//! channel's own memory, and its messages stand aside, in order, until that is done.

use alloc::vec::Vec;
use core::time::Duration;

use super::context::Context;
use super::delivery::Progress;
use super::fetch::Fetch;
use super::shared::Interest;
use super::state::Channel;
use crate::channel::Memory;
use crate::time::WakeReason;

/// A pull keeps its receives while it brings this much in each period, which is 100 MB/s.
const PACE: u32 = 5_000_000;
const PERIOD: Duration = Duration::from_millis(50);
/// For a message that the program has been shown, and so expects, any byte in this time will do.
const PERIOD_IF_SEEN: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Lag {
    /// How many of the deliveries have a receive for any channel.
    pub lent: u32,
    /// How much more must come before the timer, while that runs.
    owed: Option<u32>,
    due: bool,
    /// The messages that stand aside, while it lags.
    pub aside: Option<Vec<u32>>,
}

impl Lag {
    #[inline]
    pub fn count(&mut self, bytes: u32) {
        self.owed = self.owed.map(|owed| owed.saturating_sub(bytes));
    }

    pub const fn expire(&mut self) {
        self.due = self.owed.is_some();
    }

    /// The attempt has ended, and its timers with it.
    pub const fn stop(&mut self) {
        (self.owed, self.due) = (None, false);
    }
}

impl Channel {
    #[inline]
    pub(super) fn watch_pulls(&mut self, cx: &mut Context, memory: &mut impl Memory) {
        if self.lag.lent == 0 || (self.link.pulls.is_empty() && !self.link.deferred) {
            self.lag.stop();
        } else if self.lag.due || self.lag.owed.is_none() {
            self.judge_pull(cx, memory);
        }
    }

    #[inline(never)]
    fn judge_pull(&mut self, cx: &mut Context, memory: &mut impl Memory) {
        let slow = self.lag.owed.is_some_and(|owed| owed > 0);
        self.lag.stop();
        if slow && !self.is_reading() {
            // Without a pull, the receives wait for room in the backlog, which may never come.
            if self.link.pulls.is_empty() {
                self.overrun(cx);
            }
            return self.fall_behind(cx, memory);
        }
        let first = self.link.pulls.front().and_then(|&id| self.link.offered.get(id.into()));
        let message = first.and_then(|offered| cx.shared.messages.get(offered.message));
        let seen = message.is_none_or(|message| message.interest != Interest::None);
        let (owed, period) = if seen { (1, PERIOD_IF_SEEN) } else { (PACE, PERIOD) };
        self.lag.owed = Some(owed);
        cx.set_timer(self.id, WakeReason::SlowSender, period);
    }

    /// A receive that the device reads into cannot be taken back.
    fn is_reading(&self) -> bool {
        let leaked = Progress::Failed { leaked: true };
        self.link.offered.values().any(|offered| matches!(offered.fetch, Fetch::Read(_)))
            || self.deliveries.iter().any(|(_, delivery)| delivery.progress == leaked)
    }

    fn fall_behind(&mut self, cx: &mut Context, memory: &mut impl Memory) {
        let posted = self.deliveries.iter().filter(|(_, delivery)| delivery.taker.seat.is_some());
        let (handles, mut aside): (Vec<_>, Vec<_>) =
            posted.map(|(handle, delivery)| (handle, delivery.message)).unzip();
        for handle in handles {
            let Some(delivery) = self.take_delivery(handle) else { continue };
            self.detach(delivery, cx, memory);
            cx.shared.unseated.push_back(delivery.taker);
        }
        while let Some(message) = cx.shared.unexpected.find(self.all_its_messages()) {
            cx.shared.unexpected.remove(message);
            aside.push(message);
        }
        self.lag.aside = Some(aside);
        self.hand_over_ready(cx, memory);
    }

    /// A pull is over. If it had made the channel lag, the messages take their places again.
    pub(super) fn catch_up(&mut self, cx: &mut Context, memory: &mut impl Memory) {
        self.lag.stop();
        let Some(mut aside) = self.lag.aside.take() else { return };
        aside.sort_by_key(|&it| cx.shared.messages.get(it).map(|message| message.envelope.place));
        aside.into_iter().for_each(|message| self.put_back(message, cx, memory));
    }
}
