//! Every wait in `Connecting` or `Closing` has a deadline or an owed result. No timer spins, and no
//! wake-up is lost.
//!
//! That `Closed` is reached in the end is for whoever ends the run to see.

use std::collections::BTreeSet;

use verbatim_core::action::Action;
use verbatim_core::id::{Owner, Ticket};
use verbatim_core::time::Wake;
use verbatim_core::{Connection, Input, State};
use verbatim_rdma::journal::Answer;

use super::lifecycle::subject;
use super::staleness::slot_of;
use super::{Turn, Verdict, ensure};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Progress {
    owed: BTreeSet<Ticket>,
    /// Those of them that other attempts may be waiting for too.
    shared: BTreeSet<Ticket>,
}

impl Progress {
    pub fn check(&mut self, turn: &Turn<'_>) -> Verdict {
        let mut named =
            slot_of(turn.input).and_then(|slot| Some(turn.names.get(&slot)?.connection));
        match turn.input {
            Input::Outcome { ticket, .. } => {
                self.owed.remove(ticket);
                self.shared.remove(ticket);
            }
            Input::Tick { now } => {
                let next = turn.engine.next_deadline();
                ensure!(next.is_none_or(|at| at > *now), "a timer is still due after its tick");
            }
            Input::Post { connection, .. } => named = Some(*connection),
            _ => {}
        }
        for (ticket, action) in &turn.output.actions {
            ensure!(self.owed.insert(*ticket), "{ticket:?} was issued again before its result");
            if matches!(
                action,
                Action::CreateCompletionQueue { .. } | Action::CreateSharedQueue { .. }
            ) {
                self.shared.insert(*ticket);
            }
        }
        if let Ok(Answer::Post(_, requests)) = &turn.output.reply {
            let last = requests.last().map(|(request, _)| request);
            ensure!(last.is_none_or(|it| it.signalled), "nothing will say that {last:?} is done");
        }
        let touched = named.into_iter().chain(turn.output.events.iter().filter_map(subject));
        touched
            .filter_map(|id| turn.engine.connection(id))
            .try_for_each(|it| self.examine(it, turn))
    }

    fn examine(&self, connection: &Connection, turn: &Turn<'_>) -> Verdict {
        let (id, engine) = (connection.id(), turn.engine);
        match connection.wake() {
            Wake::Now => ensure!(engine.wants_flush(), "{id} has work that nobody will post"),
            Wake::At(at, _) => {
                let next = engine.next_deadline();
                ensure!(next.is_some_and(|next| next <= at), "{id} has a deadline but no timer");
            }
            Wake::Idle if matches!(connection.state(), State::Connecting | State::Closing) => {
                let owner = Owner::Attempt(connection.attempt());
                let mut owed =
                    self.owed.range(Ticket { owner, step: 0 }..=Ticket { owner, step: u64::MAX });
                ensure!(
                    owed.next().is_some() || !self.shared.is_empty(),
                    "{id} waits at {:?} with no deadline and no result owed",
                    connection.step()
                );
            }
            Wake::Idle => {}
        }
        Ok(())
    }
}
