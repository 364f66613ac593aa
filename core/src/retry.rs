//! When to try again.

use core::time::Duration;

use crate::Cause;
use crate::settings::{setters, settings};

settings! {
    /// Retries with capped, jittered exponential backoff, for causes that time can cure.
    ///
    /// Each attempt has a fresh rdma_cm id and queue pair and its own events, from `Setup` to
    /// `Released`. No operation is carried over from one to the next.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
    #[must_use]
    pub struct RetryPolicy {
        attempts: u32 = 8,
        first_delay: Duration = Duration::from_millis(50),
        max_delay: Duration = Duration::from_secs(5),
        stable_after: Duration = Duration::from_secs(10),
        pub(crate) reconnect: bool = false,
    }
}

impl RetryPolicy {
    setters! {
        /// How many attempts in a row may fail, the first included (8). `u32::MAX` never gives up.
        attempts(attempts: u32) => attempts = attempts;
        /// The first delay, which doubles up to `max` (50 ms, 5 s). Each real one is at least half of it.
        delays(first: Duration, max: Duration) => first_delay = first, max_delay = max;
        /// Whether to connect again after a connection that was ready breaks (no).
        reconnect(reconnect: bool) => reconnect = reconnect;
        /// How long a connection must last before earlier failures are forgotten (10 s). One that fails
        /// on first use keeps backing off.
        stable_after(period: Duration) => stable_after = period;
    }
}

/// The failures so far, which a [`RetryPolicy`] turns into the next delay.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// No delay is shorter, so that a policy of zero cannot spin.
    const FLOOR: Duration = Duration::from_millis(1);

    /// Counts a failure, and says how long to wait if another attempt is worth it.
    ///
    /// `lasted` is how long the connection was ready, if it ever was.
    pub fn next(
        &mut self,
        policy: &RetryPolicy,
        cause: &Cause,
        lasted: Option<Duration>,
        random: u64,
    ) -> Option<Duration> {
        if !cause.is_retryable() || (lasted.is_some() && !policy.reconnect) {
            return None;
        }
        if lasted.is_some_and(|lasted| lasted >= policy.stable_after) {
            self.failures = 0;
        }
        let doubled = policy.first_delay.saturating_mul(1 << self.failures.min(31));
        self.failures = self.failures.saturating_add(1);
        if self.failures >= policy.attempts && policy.attempts != u32::MAX {
            return None;
        }
        let half = doubled.min(policy.max_delay) / 2;
        let jitter = (half / 1024).saturating_mul((random % 1025) as u32);
        Some(half.saturating_add(jitter).max(Self::FLOOR))
    }
}
