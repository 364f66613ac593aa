//! The three ways in which a call does not succeed.

use verbatim_core::failure::{Call, Errno};

use super::HostId;

/// A call that no careful caller would have made.
///
/// A real device might have refused it, carried on, or corrupted memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
#[error("{host} broke a rule in {}: {rule}", call.name())]
pub struct Violation {
    /// Who made the call.
    pub host: HostId,
    /// The call.
    pub call: Call,
    /// The rule, in words.
    pub rule: &'static str,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Stop {
    /// The caller could not have known.
    Failed(Errno),
    /// The caller could have known.
    Broke(&'static str),
    /// The call waits for the network.
    Blocked,
}

pub(super) type Verdict<T = ()> = Result<T, Stop>;

pub(super) fn rule(kept: bool, rule: &'static str) -> Verdict {
    if kept { Ok(()) } else { Err(Stop::Broke(rule)) }
}

pub(super) fn require(holds: bool, errno: Errno) -> Verdict {
    if holds { Ok(()) } else { Err(Stop::Failed(errno)) }
}
