//! Keeps small messages from passing a larger one for ever.
//!
//! The budget for the costliest message that was refused is set aside as it comes back. Cheaper ones
//! go on with what is left over.

use crate::channel::credit::Budget;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Turn {
    /// The least cost that was refused since the last `Writable`.
    least: Option<u32>,
    reserved: u32,
    /// Whether `Writable` has been said since the reserved cost could be paid.
    called: bool,
}

impl Turn {
    /// The budget that must be there for a message of `cost` to go.
    pub const fn needed(self, cost: u32) -> u32 {
        if cost >= self.reserved { cost } else { cost + self.reserved }
    }

    /// Whether a message of `cost` is the one that `Writable` was said for.
    pub const fn is_due(self, cost: u32) -> bool {
        self.called && cost >= self.reserved
    }

    pub const fn is_waiting(self) -> bool {
        self.reserved > 0 && !self.called
    }

    #[inline]
    pub const fn admit(&mut self, cost: u32) {
        if cost >= self.reserved {
            (self.reserved, self.called) = (0, false);
        }
    }

    /// Notes a refusal, and says whether it is news.
    pub fn refuse(&mut self, cost: u32) -> bool {
        let before = *self;
        self.least = Some(self.least.map_or(cost, |least| least.min(cost)));
        if cost >= self.reserved {
            (self.reserved, self.called) = (cost, false);
        }
        *self != before
    }

    /// Whether the budget allows a message that was refused. If not, the peer will be told.
    pub fn can_go(self, budget: &mut Budget) -> bool {
        (self.is_waiting() && budget.afford(self.reserved))
            || self.least.is_some_and(|cost| budget.afford(self.needed(cost)))
    }

    /// `Writable` is said. Says whether it is said for the reserved cost.
    pub const fn call(&mut self, budget: &Budget) -> bool {
        let called = self.is_waiting() && self.reserved <= budget.available();
        (self.least, self.called) = (None, self.called || called);
        called
    }

    /// The sender that was called has not come.
    pub const fn lapse(&mut self) {
        if self.called {
            (self.reserved, self.called) = (0, false);
        }
    }

    /// What was refused may go another way under a new peer's limits, at another cost.
    pub fn renew(&mut self) {
        let refused = self.least.is_some() || self.is_waiting();
        *self = Self { least: refused.then_some(0), ..Self::default() };
    }
}
