//! Keeps a slow sender from holding the receives that all channels share.
//!
//! A pull moves only as fast as the peer's program. If that falls behind while a receive for any
//! channel waits on it, the channel *lags*: its receives are posted again, the pull goes on into the
//! channel's own memory, and its messages stand aside, in order, until that is done.

use alloc::vec::Vec;
use core::time::Duration;

use super::{Fetch, Progress, Receiver};
use crate::channel::machine::context::Context;
use crate::channel::machine::hub::Interest;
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
    pub fn count(&mut self, bytes: u32) {
        self.owed = self.owed.map(|owed| owed.saturating_sub(bytes));
    }

    /// The attempt has ended, and its timers with it.
    pub const fn stop(&mut self) {
        (self.owed, self.due) = (None, false);
    }
}

impl Receiver {
    /// The time that a pull was given has passed.
    pub const fn pull_deadline(&mut self) {
        self.lag.due = self.lag.owed.is_some();
    }

    pub fn watch_pulls(&mut self, cx: &mut Context) {
        if self.lag.lent == 0 || (self.pulls.is_empty() && !self.deferred) {
            self.lag.stop();
        } else if self.lag.due || self.lag.owed.is_none() {
            self.judge_pull(cx);
        }
    }

    #[inline(never)]
    fn judge_pull(&mut self, cx: &mut Context) {
        let slow = self.lag.owed.is_some_and(|owed| owed > 0);
        self.lag.stop();
        if slow && !self.is_reading() {
            // Without a pull, the receives wait for room in the backlog, which may never come.
            if self.pulls.is_empty() {
                cx.overrun();
            }
            return self.fall_behind(cx);
        }
        let first = self.pulls.front().and_then(|&id| self.offered.get(id.into()));
        let message = first.and_then(|offered| cx.hub.messages.get(offered.message));
        let seen = message.is_none_or(|message| message.interest != Interest::None);
        let (owed, period) = if seen { (1, PERIOD_IF_SEEN) } else { (PACE, PERIOD) };
        self.lag.owed = Some(owed);
        cx.set_timer(WakeReason::SlowSender, period);
    }

    /// A receive that the device reads into cannot be taken back.
    fn is_reading(&self) -> bool {
        let leaked = Progress::Failed { leaked: true };
        self.offered.values().any(|offered| matches!(offered.fetch, Fetch::Read(_)))
            || self.deliveries.iter().any(|(_, delivery)| delivery.progress == leaked)
    }

    fn fall_behind(&mut self, cx: &mut Context) {
        let posted = self.deliveries.iter().filter(|(_, delivery)| delivery.taker.seat.is_some());
        let (handles, mut aside): (Vec<_>, Vec<_>) =
            posted.map(|(handle, delivery)| (handle, delivery.message)).unzip();
        for handle in handles {
            let Some(delivery) = self.take_delivery(handle) else { continue };
            self.detach(delivery, cx);
            cx.hub.unseated.push_back(delivery.taker);
        }
        while let Some(message) = cx.hub.unexpected.find(cx.link.all_its_messages()) {
            cx.hub.unexpected.remove(message);
            aside.push(message);
        }
        self.lag.aside = Some(aside);
        self.hand_over_ready(cx);
    }

    /// A pull is over. If it had made the channel lag, the messages take their places again.
    pub fn catch_up(&mut self, cx: &mut Context) {
        self.lag.stop();
        let Some(mut aside) = self.lag.aside.take() else { return };
        aside.sort_by_key(|&it| cx.hub.messages.get(it).map(|message| message.envelope.place));
        aside.into_iter().for_each(|message| self.put_back(message, cx));
    }
}
