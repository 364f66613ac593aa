//! Wakes one future where only one can go on. If that is not polled, the next is woken after a moment.
//!
//! The senders of a channel that is full go in the order in which they came. Those that sleep on
//! [`Topic::Turn`] are the line, and each wakes the next when it leaves. One that is passed over keeps its place.
//!
//! A listener's requests and a raw connection's messages are a *stock*, of which each item wakes one future.

use std::time::Duration;

use super::SendBackend;
use super::state::{Life, State};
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
            self.time_turns();
        }
    }

    /// Wakes a future for one item of a stock, if there is any.
    pub fn offer(&mut self, topic: Topic) {
        let stocked = match topic {
            Topic::Listener(listener) => {
                self.listeners.get(&listener).is_some_and(|door| !door.requests.is_empty())
            }
            Topic::Incoming(raw) => self.connections.get(&raw).is_some_and(Life::has_received),
            _ => false,
        };
        if stocked && self.waiters.wake_first(topic).is_some() && self.waiters.want(topic) {
            self.offered.insert(topic);
            self.time_turns();
        }
    }

    fn time_turns(&mut self) {
        if !std::mem::replace(&mut self.timing_turns, true) {
            self.endpoint.set_timer(TIMER, self.endpoint.now() + PATIENCE);
        }
    }

    pub fn pass_over_the_called(&mut self) {
        self.timing_turns = false;
        std::mem::take(&mut self.called).into_keys().for_each(|channel| self.call_next(channel));
        std::mem::take(&mut self.offered).into_iter().for_each(|topic| self.offer(topic));
    }
}
