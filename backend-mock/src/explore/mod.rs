//! Exhaustive exploration of two real engines against the world.
//!
//! The search is depth first, and remembers each state by a fingerprint of 128 bits. It ends because
//! clocks move only to deadlines, and things are named after their owners.

#[cfg(test)]
mod chart;
mod moves;
pub(crate) mod state;
mod talk;
mod users;

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

pub(crate) use moves::{Cost, Move};
use state::{State, Tamper};
use twox_hash::XxHash3_128;

use crate::{Breach, DeviceSpec, Promise, Way};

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
    prompt: bool,
    channel: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
        Self { device: device.into(), way, budget, prompt: false, channel: false }
    }

    /// The same over rdma_cm for a channel with the smallest window, and three messages each way.
    pub fn of_channel(device: impl Into<DeviceSpec>) -> Self {
        Self { channel: true, ..Self::new(device, Way::Cm) }
    }

    /// Lets the network move only when both endpoints have done all that they can, which is far
    /// fewer orders. An endpoint's own inputs still come in every order, and faults and closes
    /// between any two.
    pub fn prompt(mut self) -> Self {
        self.prompt = true;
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
        let mut search = Search {
            tamper,
            seen: HashMap::default(),
            ancestors: Vec::new(),
            bytes: Bytes(Vec::new()),
            explored: Explored::default(),
            path: Vec::new(),
        };
        let found =
            State::new(self, tamper).and_then(|state| search.visit(&state, None, self.budget));
        search.explored.states = search.seen.len() as u64;
        search.path.reverse();
        found
            .map(|()| search.explored)
            .map_err(|breach| Counterexample { breach, path: search.path })
    }
}

/// Collects what a value's `Hash` gives, to be hashed in one piece.
struct Bytes(Vec<u8>);

/// These let the compiler see the length, and leave out the upper half of a `usize`.
macro_rules! write_whole {
    ($($method:ident: $type:ty as $kept:ty,)*) => {$(
        #[inline(always)]
        fn $method(&mut self, value: $type) {
            self.0.extend((value as $kept).to_le_bytes());
        }
    )*};
}

impl Hasher for Bytes {
    write_whole! {
        write_u8: u8 as u8,
        write_u16: u16 as u16,
        write_u32: u32 as u32,
        write_u64: u64 as u64,
        write_usize: usize as u32,
        write_isize: isize as u32,
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        XxHash3_128::oneshot(&self.0) as u64
    }
}

impl Bytes {
    fn fingerprint(&mut self, value: &impl Hash) -> u128 {
        self.0.clear();
        value.hash(self);
        XxHash3_128::oneshot(&self.0)
    }
}

struct Search<'a> {
    tamper: Tamper<'a>,
    /// The budgets with which each state has been, or need not be, explored.
    seen: HashMap<[u32; 4], u16>,
    ancestors: Vec<(u128, Budget)>,
    bytes: Bytes,
    explored: Explored,
    /// Filled in backwards, once a breach is found.
    path: Vec<String>,
}

impl Search<'_> {
    /// `parent` lends the fingerprint of each party that has not changed.
    fn visit(
        &mut self,
        state: &State,
        parent: Option<(&State, [u128; 2])>,
        budget: Budget,
    ) -> Result<(), Breach> {
        let parties = [0, 1].map(|side| match (&state.parties[side], parent) {
            (Some(party), Some((parent, known)))
                if parent.parties[side].as_ref().is_some_and(|it| Rc::ptr_eq(it, party)) =>
            {
                known[side]
            }
            (party, _) => self.bytes.fingerprint(party),
        });
        let print = self.bytes.fingerprint(&(
            parties,
            &state.world,
            &state.blocks,
            &state.words,
            state.succeeded,
            state.floor,
        ));
        let (bit, covered) = budget.bits();
        let seen =
            self.seen.entry([0, 32, 64, 96].map(|shift| (print >> shift) as u32)).or_default();
        if std::mem::replace(seen, *seen | covered) & bit != 0 {
            if self.ancestors.contains(&(print, budget)) {
                return Err(Promise::Progress.broken("this path can go round for ever"));
            }
            return Ok(());
        }

        let (moves, end) = state.moves();
        if end {
            state.check_end()?;
            if state.succeeded != [true; 2] {
                return Err(Promise::Completion.broken("with no fault, a message never came"));
            }
        }
        self.ancestors.push((print, budget));
        self.explored.depth = self.explored.depth.max(self.ancestors.len());
        for (step, cost) in moves {
            let Some(budget) = budget.after(cost) else { continue };
            let mut next = state.clone();
            self.explored.moves += 1;
            // Once something has gone wrong nobody has to succeed, and forgetting that merges states.
            if cost != Cost::Free {
                next.succeeded = [true; 2];
            }
            next.make(step, self.tamper)
                .and_then(|()| self.visit(&next, Some((state, parties)), budget))
                .inspect_err(|_| self.path.push(describe(state, step)))?;
        }
        self.ancestors.pop();
        Ok(())
    }
}

fn describe(state: &State, step: Move) -> String {
    match step {
        Move::World(choice) => choice.to_string(),
        Move::Start { side, .. } => format!("{step:?}: {:?}", state.next_action(side)),
        Move::PollNotice(side) => {
            format!("{step:?}: {:?}", state.world.clone().poll(state.endpoints[side]))
        }
        _ => format!("{step:?}"),
    }
}
