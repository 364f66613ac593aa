//! The graceful close.
//!
//! A disconnect aborts whatever is still on its way, so neither side disconnects until it knows
//! that both goodbyes have arrived. Each goodbye follows all of its sender's data.
//!
//! Before that, a side may *shut down*: it sends no more, and the other direction goes on.

use core::mem::replace;

use crate::Cause;

/// How far a close has come. A step that is taken only once says whether this was the time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub(in crate::channel::machine) struct Farewell {
    asked: bool,
    heard: bool,
    said: bool,
    finished: bool,
    overrun: bool,
    shut: bool,
    said_shut: bool,
    /// Whether the peer has shut down or said goodbye.
    peer_done: bool,
}

impl Farewell {
    /// This side's user asks to close.
    pub const fn ask(&mut self) {
        self.asked = true;
    }

    /// The peer's goodbye has arrived.
    pub const fn hear(&mut self) {
        (self.heard, self.peer_done) = (true, true);
        // Both sides are done, so the close is this side's as much as the peer's.
        self.asked |= self.shut;
    }

    /// This side's user will send no more.
    pub const fn shut(&mut self) {
        self.shut = true;
    }

    /// This side says so, if it is to.
    pub const fn say_shut(&mut self) -> bool {
        self.shut && !replace(&mut self.said_shut, true)
    }

    /// The peer has said so.
    pub const fn hear_shut(&mut self) {
        self.peer_done = true;
    }

    pub const fn is_shut(self) -> bool {
        self.shut
    }

    pub const fn is_peer_done(self) -> bool {
        self.peer_done
    }

    /// Whether either direction has been ended on purpose.
    pub const fn is_leaving(self) -> bool {
        self.asked | self.shut | self.peer_done
    }

    /// This side says goodbye.
    pub const fn say(&mut self) -> bool {
        !replace(&mut self.said, true)
    }

    /// This side says that both goodbyes have arrived.
    pub const fn finish(&mut self) -> bool {
        !replace(&mut self.finished, true)
    }

    /// The peer is told that the backlog is full, and is to disconnect.
    pub const fn overrun(&mut self) -> bool {
        !replace(&mut self.overrun, true)
    }

    pub const fn is_asked(self) -> bool {
        self.asked
    }

    pub const fn is_heard(self) -> bool {
        self.heard
    }

    /// Whether the peer has begun it, and this side's user has not asked.
    pub const fn is_the_peers(self) -> bool {
        self.heard && !self.asked
    }

    pub const fn is_overrun(self) -> bool {
        self.overrun
    }

    pub const fn has_begun(self) -> bool {
        self.asked || self.heard
    }

    pub const fn cause(self) -> Cause {
        if self.asked { Cause::Finished } else { Cause::Goodbye }
    }

    /// The true reason for an end that the connection took for a fault. `even` says that each side
    /// is known to have the other's goodbye.
    pub fn explain(self, cause: &mut Cause, even: bool, backlog_full: Cause) {
        match cause {
            Cause::Closed | Cause::Cancelled | Cause::Violation(_) | Cause::BacklogFull { .. } => {}
            _ if self.overrun => *cause = backlog_full,
            _ if even || self.is_the_peers() => *cause = self.cause(),
            _ => {}
        }
    }
}
