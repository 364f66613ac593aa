//! Lets the senders of a channel that is full go in the order in which they came.
//!
//! Those that sleep on [`Topic::Turn`] are the line. Only the first is woken, and it wakes the next
//! when it leaves. One that is woken but not polled is passed over after a moment, and keeps its place.

use std::time::Duration;

use super::SendBackend;
use super::state::State;
use super::wait::Topic;
use crate::Connection;

pub(super) const TIMER: u64 = u64::MAX;
const PATIENCE: Duration = Duration::from_millis(20);

impl<B: SendBackend> State<B> {
    /// Whether nobody is ahead of the sender with this number.
    pub fn is_first(&mut self, channel: Connection, number: u64) -> bool {
        let asleep = self.waiters.first(Topic::Turn(channel));
        let called = self.called.get(&channel).copied();
        if called == Some(number) {
            self.called.remove(&channel);
        }
        let first = asleep.into_iter().chain(called).all(|other| other >= number);
        if !first && called == Some(number) {
            self.call_next(channel);
        }
        first
    }

    /// A sender is through, or has gone.
    pub fn leave_line(&mut self, channel: Connection, number: u64) {
        if self.called.get(&channel) == Some(&number) {
            self.called.remove(&channel);
        }
        self.call_next(channel);
    }

    pub fn call_next(&mut self, channel: Connection) {
        if !self.called.contains_key(&channel)
            && let Some(number) = self.waiters.wake_first(Topic::Turn(channel))
        {
            self.called.insert(channel, number);
            if !std::mem::replace(&mut self.timing_turns, true) {
                self.endpoint.set_timer(TIMER, self.endpoint.now() + PATIENCE);
            }
        }
    }

    pub fn pass_over_the_called(&mut self) {
        self.timing_turns = false;
        std::mem::take(&mut self.called).into_keys().for_each(|channel| self.call_next(channel));
    }
}
