//! Exhaustive exploration of two real engines against the world.
//!
//! A search takes both sides `together`, or the two `sides` in turn. Either ends because clocks move
//! only to deadlines, and things are named after their owners.

#[cfg(test)]
mod chart;
mod moves;
mod print;
mod sides;
pub(crate) mod state;
mod talk;
#[cfg(test)]
mod tests;
mod together;
mod users;

use std::fmt;

pub(crate) use moves::{Cost, Move};
use state::{State, Tamper};

use crate::{Breach, DeviceSpec, Way};

/// A search of every order in which a connect, one message each way and a close can happen.
///
/// ```
/// use verbatim_mock::{Exploration, Profile, Way};
///
/// let explored = Exploration::new(Profile::Iwarp, Way::Cm).faults(0).closes(0).run()?;
/// assert!(explored.states > 100);
/// # Ok::<(), verbatim_mock::Counterexample>(())
/// ```
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Exploration {
    device: DeviceSpec,
    way: Way,
    budget: Budget,
    order: Order,
    channel: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Order {
    Any,
    Prompt,
    SideBySide,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Budget {
    faults: u8,
    closes: u8,
}

impl Budget {
    fn after(self, cost: Cost) -> Option<Self> {
        Some(match cost {
            Cost::Free => self,
            Cost::Fault => Self { faults: self.faults.checked_sub(1)?, ..self },
            Cost::Close => Self { closes: self.closes.checked_sub(1)?, ..self },
        })
    }

    /// This budget as a bit, and the bits of all that it covers.
    fn bits(self) -> (u16, u16) {
        let row = (1 << (self.faults + 1)) - 1;
        let covered = (0..=self.closes).fold(0, |bits, closes| bits | row << (4 * closes));
        (1 << (4 * self.closes + self.faults), covered)
    }

    /// Adds it to the budgets that have been `seen`, and says whether none of them covered it.
    fn mark(self, seen: &mut u16) -> bool {
        let (bit, covered) = self.bits();
        std::mem::replace(seen, *seen | covered) & bit == 0
    }
}

/// The size of a search that found nothing wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Explored {
    /// Distinct states.
    pub states: u64,
    /// Moves made, each with every promise checked.
    pub moves: u64,
    /// The longest path.
    pub depth: usize,
}

/// A path to a broken promise.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counterexample {
    /// What was broken.
    pub breach: Breach,
    /// The moves that lead there.
    pub path: Vec<String>,
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.iter().try_for_each(|step| writeln!(f, "  {step}"))?;
        self.breach.fmt(f)
    }
}

impl fmt::Debug for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Counterexample {}

impl Exploration {
    /// A search with up to two faults and one close.
    pub fn new(device: impl Into<DeviceSpec>, way: Way) -> Self {
        let budget = Budget { faults: 2, closes: 1 };
        Self { device: device.into(), way, budget, order: Order::Any, channel: false }
    }

    /// The same over rdma_cm for a channel with the smallest window, and three messages each way.
    pub fn of_channel(device: impl Into<DeviceSpec>) -> Self {
        Self { channel: true, ..Self::new(device, Way::Cm) }
    }

    /// Lets the network move only when both endpoints have done all that they can, which is far
    /// fewer orders. An endpoint's own inputs still come in every order, and faults and closes
    /// between any two.
    pub fn prompt(mut self) -> Self {
        self.order = Order::Prompt;
        self
    }

    /// Explores each side against all that the other was seen to do, which covers every order with
    /// far fewer states. It covers more, too: a fault or close of the peer's counts only if it shows
    /// at once, and each side must be able to close with no help. So a counterexample may be one
    /// that cannot happen. It does not check that an undisturbed exchange succeeds.
    ///
    /// A channel's packets lie in its own memory, so its search is left as it is.
    pub fn side_by_side(mut self) -> Self {
        self.order = if self.channel { self.order } else { Order::SideBySide };
        self
    }

    /// The most faults on one path, up to 3.
    pub fn faults(mut self, faults: u8) -> Self {
        self.budget.faults = faults.min(3);
        self
    }

    /// How often, up to 3, a user may close a connection or the listener at any moment.
    pub fn closes(mut self, closes: u8) -> Self {
        self.budget.closes = closes.min(3);
        self
    }

    /// Visits every state within the bounds.
    ///
    /// # Errors
    ///
    /// With the first path found that breaks a promise, loops, or stops short of `Closed`.
    pub fn run(self) -> Result<Explored, Counterexample> {
        self.run_with(&|_, _, _| {})
    }

    pub(crate) fn run_with(self, tamper: Tamper<'_>) -> Result<Explored, Counterexample> {
        let state = State::new(self, tamper)
            .map_err(|breach| Counterexample { breach, path: Vec::new() })?;
        match self.order {
            Order::SideBySide => sides::Search::new(tamper).run(state, self.budget),
            Order::Any | Order::Prompt => together::Search::new(tamper).run(&state, self.budget),
        }
    }
}
