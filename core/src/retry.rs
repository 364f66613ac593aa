//! When to try again.

use core::time::Duration;

use crate::Cause;

/// Retries with capped, jittered exponential backoff, for causes that time can cure.
///
/// Each attempt has a fresh rdma_cm id and queue pair and its own events, from `Setup` to
/// `Released`. No operation is carried over from one to the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
pub struct RetryPolicy {
    attempts: u32,
    first_delay: Duration,
    max_delay: Duration,
    stable_after: Duration,
    pub(crate) reconnect: bool,
}

impl RetryPolicy {
    /// Up to 8 attempts in a row, from 50 ms to 5 s apart, and none once a connection was ready.
    pub const fn new() -> Self {
        Self {
            attempts: 8,
            first_delay: Duration::from_millis(50),
            max_delay: Duration::from_secs(5),
            stable_after: Duration::from_secs(10),
            reconnect: false,
        }
    }

    /// How many attempts in a row may fail, the first included. `u32::MAX` never gives up.
    #[must_use]
    pub const fn attempts(mut self, attempts: u32) -> Self {
        self.attempts = attempts;
        self
    }

    /// The first delay, which doubles up to `max`. Each real delay is between half of it and all.
    #[must_use]
    pub const fn delays(mut self, first: Duration, max: Duration) -> Self {
        self.first_delay = first;
        self.max_delay = max;
        self
    }

    /// Whether to connect again after a connection that was ready breaks.
    #[must_use]
    pub const fn reconnect(mut self, reconnect: bool) -> Self {
        self.reconnect = reconnect;
        self
    }

    /// How long a connection must last before earlier failures are forgotten (10 s). One that fails
    /// on first use keeps backing off.
    #[must_use]
    pub const fn stable_after(mut self, period: Duration) -> Self {
        self.stable_after = period;
        self
    }
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self::new()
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
