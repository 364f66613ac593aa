//! The kinds of work request. All that tells them apart is one row of one table.

use core::fmt;

/// One of a queue pair's two work queues.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Queue {
    /// Sends, reads, writes and atomics.
    Send,
    /// Receives.
    Receive,
}

/// What a work request does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Opcode {
    /// Send a message into the peer's next receive.
    #[default]
    Send,
    /// Receive a message.
    Receive,
    /// Read the peer's memory.
    Read,
    /// Write the peer's memory.
    Write,
    /// Add to a word of the peer's memory, and fetch what it was.
    FetchAdd,
    /// Replace such a word if it has a given value, and fetch what it was.
    CompareSwap,
    /// Send a message, and invalidate one of the peer's keys.
    SendInvalidate,
    /// Bind a memory window. A connection posts these itself, for its exposures.
    Bind,
}

struct Row {
    name: &'static str,
    queue: Queue,
    fills: bool,
    remote: bool,
    answered: bool,
}

impl Opcode {
    /// Every kind, each at the index that it casts to.
    pub const ALL: &[Self] = &[
        Self::Send,
        Self::Receive,
        Self::Read,
        Self::Write,
        Self::FetchAdd,
        Self::CompareSwap,
        Self::SendInvalidate,
        Self::Bind,
    ];

    #[rustfmt::skip]
    #[inline]
    const fn row(self) -> Row {
        use Queue::{Receive, Send};
        match self {
            Self::Send           => Row { name: "send",                 queue: Send,    fills: false, remote: false, answered: false },
            Self::Receive        => Row { name: "receive",              queue: Receive, fills: true,  remote: false, answered: false },
            Self::Read           => Row { name: "read",                 queue: Send,    fills: true,  remote: true,  answered: true },
            Self::Write          => Row { name: "write",                queue: Send,    fills: false, remote: true,  answered: false },
            Self::FetchAdd       => Row { name: "fetch-and-add",        queue: Send,    fills: true,  remote: true,  answered: true },
            Self::CompareSwap    => Row { name: "compare-and-swap",     queue: Send,    fills: true,  remote: true,  answered: true },
            Self::SendInvalidate => Row { name: "send with invalidate", queue: Send,    fills: false, remote: false, answered: false },
            Self::Bind           => Row { name: "bind",                 queue: Send,    fills: false, remote: false, answered: false },
        }
    }

    /// The work queue that it goes on.
    #[inline]
    pub const fn queue(self) -> Queue {
        self.row().queue
    }

    /// Whether the device writes its local memory. Such a request is always signalled, and is
    /// neither inline nor given immediate data.
    #[inline]
    pub const fn fills(self) -> bool {
        self.row().fills
    }

    /// Whether it names the peer's memory.
    #[inline]
    pub const fn is_remote(self) -> bool {
        self.row().remote
    }

    /// Whether the peer's device answers it with data. That counts against the read depth.
    #[inline]
    pub const fn is_answered(self) -> bool {
        self.row().answered
    }

    /// Whether a device can lack it.
    pub const fn is_optional(self) -> bool {
        !matches!(self, Self::Send | Self::Receive | Self::Read | Self::Write)
    }

    /// Whether it is an [`Atomic`](crate::work::Atomic).
    pub const fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd | Self::CompareSwap)
    }
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.row().name)
    }
}
