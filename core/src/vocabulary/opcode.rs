//! The kinds of work request. All that tells them apart is one row of one table.

use core::fmt;

/// One of a queue pair's two work queues.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Queue {
    /// Sends, reads and writes.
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
}

struct Row {
    name: &'static str,
    queue: Queue,
    fills: bool,
    remote: bool,
    answered: bool,
}

impl Opcode {
    #[rustfmt::skip]
    #[inline]
    const fn row(self) -> Row {
        use Queue::{Receive, Send};
        match self {
            Self::Send    => Row { name: "send",    queue: Send,    fills: false, remote: false, answered: false },
            Self::Receive => Row { name: "receive", queue: Receive, fills: true,  remote: false, answered: false },
            Self::Read    => Row { name: "read",    queue: Send,    fills: true,  remote: true,  answered: true },
            Self::Write   => Row { name: "write",   queue: Send,    fills: false, remote: true,  answered: false },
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

    /// Whether the peer's device answers it with data. That counts against the read depth, and on
    /// iWARP arrives as a write, for which the local memory needs a key of its own.
    #[inline]
    pub const fn is_answered(self) -> bool {
        self.row().answered
    }
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.row().name)
    }
}
