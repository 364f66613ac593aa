//! The search that takes both sides together, depth first.

use std::collections::HashMap;
use std::rc::Rc;

use super::print::Printer;
use super::state::{State, Tamper};
use super::{Budget, Cost, Counterexample, Explored};
use crate::{Breach, Promise};

pub(super) struct Search<'a> {
    tamper: Tamper<'a>,
    /// The budgets with which each state has been, or need not be, explored.
    seen: HashMap<[u32; 4], u16>,
    ancestors: Vec<(u128, Budget)>,
    printer: Printer,
    explored: Explored,
    /// Filled in backwards, once a breach is found.
    path: Vec<String>,
    #[cfg(test)]
    pub parties: std::collections::BTreeSet<u128>,
}

impl<'a> Search<'a> {
    pub fn new(tamper: Tamper<'a>) -> Self {
        Self {
            tamper,
            seen: HashMap::default(),
            ancestors: Vec::new(),
            printer: Printer::default(),
            explored: Explored::default(),
            path: Vec::new(),
            #[cfg(test)]
            parties: Default::default(),
        }
    }

    pub fn run(&mut self, state: &State, budget: Budget) -> Result<Explored, Counterexample> {
        match self.visit(state, None, budget) {
            Ok(()) => Ok(Explored { states: self.seen.len() as u64, ..self.explored }),
            Err(breach) => {
                Err(Counterexample { breach, path: self.path.drain(..).rev().collect() })
            }
        }
    }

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
            (party, _) => self.printer.print(party),
        });
        #[cfg(test)]
        self.parties.extend(parties);
        let print = self.printer.print(&(
            parties,
            &state.world,
            &state.blocks,
            &state.words,
            state.succeeded,
            state.floor,
        ));
        let seen =
            self.seen.entry([0, 32, 64, 96].map(|shift| (print >> shift) as u32)).or_default();
        if !budget.mark(seen) {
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
                .inspect_err(|_| self.path.push(state.describe(step)))?;
        }
        self.ancestors.pop();
        Ok(())
    }
}
