//! Trying a peer's addresses one after another, within one deadline.

use alloc::collections::VecDeque;
use core::net::SocketAddr;

use crate::Cause;
use crate::time::Instant;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Tour {
    untried: VecDeque<SocketAddr>,
    deadline: Instant,
    hope: Option<Cause>,
}

impl Tour {
    pub(super) fn new(addresses: &[SocketAddr], deadline: Instant) -> Self {
        Self { untried: addresses.iter().copied().collect(), deadline, hope: None }
    }

    /// The next address and its own deadline, so that a silent one leaves time for the rest.
    pub(super) fn next(&mut self, now: Instant) -> Option<(SocketAddr, Instant)> {
        let shares = u32::try_from(self.untried.len()).unwrap_or(u32::MAX);
        Some((self.untried.pop_front()?, now + self.deadline.since(now) / shares))
    }

    /// Notes how an attempt ended, and says whether another address gets one.
    pub(super) fn goes_on(&mut self, cause: &Cause, now: Instant) -> bool {
        if cause.is_final() {
            self.hope = None;
            return false;
        }
        if cause.is_retryable() {
            self.hope = Some(cause.clone());
        }
        !self.untried.is_empty() && now < self.deadline
    }

    /// A cause that time could cure, if any address gave one. It makes another round worth while.
    pub(super) const fn hope(&self) -> Option<&Cause> {
        self.hope.as_ref()
    }
}
