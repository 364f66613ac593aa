//! What comes of runs: what they reached, or how one failed.

use std::collections::BTreeMap;
use std::fmt;

use verbatim_core::{State, Step};

use super::{Plan, Trouble};
use crate::Breach;

/// Something that a run can reach.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Mark {
    /// A connection was in this state.
    State(State),
    /// A connection waited at this step.
    Step(Step),
    /// An attempt ended with the cause of this [name](verbatim_core::Cause::name).
    Cause(&'static str),
    /// A trouble struck.
    Trouble(Trouble),
    /// An unusual path was taken, in the world or [in a program](super::Node::reach).
    Path(&'static str),
}

impl Mark {
    /// The heading that it stands under: `states`, `steps`, `causes`, `troubles` or `paths`.
    pub const fn group(self) -> &'static str {
        match self {
            Self::State(_) => "states",
            Self::Step(_) => "steps",
            Self::Cause(_) => "causes",
            Self::Trouble(_) => "troubles",
            Self::Path(_) => "paths",
        }
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::State(state) => state.fmt(f),
            Self::Step(step) => fmt::Debug::fmt(step, f),
            Self::Cause(name) | Self::Path(name) => f.pad(name),
            Self::Trouble(trouble) => f.pad(trouble.name()),
        }
    }
}

/// Runs that kept every promise.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Summary {
    pub(super) runs: u64,
    pub(super) steps: u64,
    pub(super) calls: u64,
    marks: BTreeMap<Mark, u64>,
}

impl Summary {
    /// How many runs.
    pub fn runs(&self) -> u64 {
        self.runs
    }

    /// How many steps they took in all.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// How often they reached `mark`.
    pub fn reached(&self, mark: Mark) -> u64 {
        self.marks.get(&mark).copied().unwrap_or(0)
    }

    /// All that they reached, by group, and how often.
    pub fn marks(&self) -> impl Iterator<Item = (Mark, u64)> {
        self.marks.iter().map(|(mark, count)| (*mark, *count))
    }

    /// Adds other runs to these.
    pub fn add(&mut self, other: &Self) {
        self.runs += other.runs;
        self.steps += other.steps;
        self.calls += other.calls;
        other.marks().for_each(|(mark, count)| self.count(mark, count));
    }

    pub(super) fn count(&mut self, mark: Mark, count: u64) {
        *self.marks.entry(mark).or_default() += count;
    }
}

/// A run that broke a promise. `Debug` shows it as `Display` does, so `unwrap` prints it all.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// What was broken.
    pub breach: Breach,
    /// The simplest plan found that breaks the same promise.
    pub plan: Plan,
    /// What happened in that run, a line for each thing.
    pub trace: Vec<String>,
    /// The shell command that repeats it.
    pub command: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 60;
        writeln!(f, "seed {} fails; shrunk to the plan {}", self.plan.seed(), self.plan)?;
        let hidden = self.trace.len().saturating_sub(SHOWN);
        for (number, line) in self.trace.iter().enumerate() {
            match number.checked_sub(SHOWN / 2).filter(|past| *past < hidden) {
                None => writeln!(f, "  {line}")?,
                Some(0) => writeln!(f, "  ... {hidden} more lines")?,
                Some(_) => {}
            }
        }
        write!(f, "{}\nrepeat it with: {}", self.breach, self.command)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Failure {}
