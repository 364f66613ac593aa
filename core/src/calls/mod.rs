//! Calls and their replies, as tagged messages on a channel. `docs/wire-protocol.md` has the tags.
//!
//! A [`Caller`] and a [`Callee`] are the two ends on one channel. They see only tags and lengths,
//! and say what to send and what to listen for. Two windows bound all that either keeps: the
//! callee's room for open calls, and a call's for replies that its caller has not taken.

mod callee;
mod caller;
mod label;

pub use callee::{Callee, Notice, Ticket};
pub use caller::{Caller, Departure, Silence, Step};
pub use label::{Label, Lane, Word};

use crate::settings::{setters, settings};
use crate::{ConfigError, Interruption, Refusal, Setting};

/// How many replies of one call may be ahead of its caller.
pub const REPLY_WINDOW: u16 = 16;

/// A longer request takes a lane of its own, so that it holds up no short one.
pub const SMALL_REQUEST: u32 = 16 << 10;

settings! {
    /// How much one client may ask of a server at once. Its further calls wait at the client.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
    #[must_use]
    pub struct CallConfig {
        calls: u16 = 256,
        bytes: u32 = 64 << 20,
    }
}

impl CallConfig {
    setters! {
        /// How many calls may be open (256, at least 1).
        open_calls(count: u16) => calls = count;
        /// How long their requests of over 16 KiB may be together (64 MiB). A longer one goes alone.
        request_bytes(bytes: u32) => bytes = bytes;
    }

    /// Checks the values.
    pub fn validate(&self) -> Result<(), ConfigError> {
        Setting::OpenCalls.check(self.calls.into(), 1..=u16::MAX.into())
    }
}

/// The open calls against their limits. A call takes room at its caller first and leaves it last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Room {
    limits: CallConfig,
    calls: u16,
    bytes: u64,
}

impl Room {
    const fn new(limits: CallConfig) -> Self {
        Self { limits, calls: 0, bytes: 0 }
    }

    const fn cost(length: u32) -> u64 {
        if length > SMALL_REQUEST { length as u64 } else { 0 }
    }

    const fn fits(&self, length: u32) -> bool {
        let cost = Self::cost(length);
        self.calls < self.limits.calls
            && (cost == 0 || self.bytes == 0 || self.bytes + cost <= self.limits.bytes as u64)
    }

    const fn enter(&mut self, length: u32) {
        (self.calls, self.bytes) = (self.calls + 1, self.bytes + Self::cost(length));
    }

    const fn leave(&mut self, length: u32) {
        (self.calls, self.bytes) = (self.calls - 1, self.bytes - Self::cost(length));
    }
}

/// Why a call was not answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// The server's program answered with a code of its own.
    #[error("the server failed the call with code {0}")]
    Failed(u16),
    /// The server's program let go of the request, or its reply could not be sent.
    #[error("the server dropped the call")]
    Dropped,
    /// The server's program has not seen the request and never will, so it is safe to call again.
    #[error("the call was never sent: {0}")]
    NeverSent(Stop),
    /// The server may have run some of it, or all.
    #[error("the call may or may not have run: {0}")]
    Unknown(Stop),
}

/// What ended a call on its caller's side.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Stop {
    /// A cancel, or its deadline.
    #[error(transparent)]
    Interrupted(Interruption),
    /// Its channel ended, or will bring no more.
    #[error("its channel ended")]
    Broke,
    /// Its channel cannot send that request.
    #[error(transparent)]
    Refused(Refusal),
}

/// The peer has broken the rules of calls, and its channel is to be closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[error("the peer broke the rules of calls")]
pub struct Misconduct;
