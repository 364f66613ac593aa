//! Time as a value. The machines read no clock: they are told what time it is.

use core::ops::Add;
use core::time::Duration;

use derive_more::Display;

/// A point on a monotonic clock, in nanoseconds since an origin of the caller's choice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default, Display)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[display("{}.{:06}s", _0 / 1_000_000_000, _0 / 1_000 % 1_000_000)]
pub struct Instant(u64);

impl Instant {
    /// The clock's origin.
    pub const ZERO: Self = Self(0);

    /// The instant `nanos` nanoseconds after the origin.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the origin.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// The time since `earlier`, or zero if that is in fact later.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// Saturates, so `Duration::MAX` is a usable "never".
impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(nanos))
    }
}

/// When a machine next needs its caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Wake {
    /// Output is waiting to be taken.
    Now,
    /// Nothing happens before this time, unless input arrives.
    At(Instant, WakeReason),
    /// Nothing happens until input arrives.
    Idle,
}

/// What a machine will do when its timer fires.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum WakeReason {
    /// Start the next attempt.
    Backoff,
    /// Give up an attempt that is not ready.
    ConnectDeadline,
    /// Stop waiting for a failed queue pair to flush, and destroy it.
    DrainDeadline,
    /// Give notice that an operation is late.
    OperationDeadline,
    /// Reject a request that nobody has answered.
    RequestDeadline,
    /// Report a timer that the user set.
    UserTimer,
    /// Poll the backend, which has asked for that.
    Backend,
    /// Ask a channel's quiet peer for a sign of life, or give it up.
    Keepalive,
    /// See whether a channel still needs the buffers that a burst made it pin.
    WindowReview,
    /// Give up a channel's graceful close.
    CloseDeadline,
    /// See whether a channel's peer sends fast enough to keep a receive for any channel.
    SlowSender,
    /// See whether a channel's messages have been left lying.
    Backlog,
    /// Give up a channel whose backlog stays full.
    StallDeadline,
    /// Free the budget that a channel has set aside for a sender that waited.
    SendersTurn,
}
