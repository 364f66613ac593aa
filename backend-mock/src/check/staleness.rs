//! Input that belongs to an earlier attempt or connection changes nothing.

use std::collections::BTreeMap;

use verbatim_core::carrier::{CarrierNotice, Line};
use verbatim_core::id::AttemptId;
use verbatim_core::notice::Notice;
use verbatim_core::work::WorkId;
use verbatim_core::{Connection, Engine, Input};
use verbatim_rdma::journal::Answer;

use super::{Names, Turn, Verdict, attempt_of, ensure};

/// The attempt that last posted in each slot, and what its requests' ids have in common.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Staleness(BTreeMap<usize, (AttemptId, u64)>);

/// A stale input is coming, and this is the connection that it must leave alone.
pub(super) struct Bystander(Option<Box<Connection>>);

/// An id without its queue and place.
fn origin(id: WorkId) -> u64 {
    id.0 >> 18
}

fn named_attempt(input: &Input<'_>) -> Option<AttemptId> {
    match *input {
        Input::Outcome { ticket, .. } => attempt_of(ticket),
        Input::Notice(
            Notice::Cm { attempt, .. }
            | Notice::QueuePair { attempt, .. }
            | Notice::Carrier(
                CarrierNotice::Received { line: Line::Attempt(attempt), .. }
                | CarrierNotice::Closed { line: Line::Attempt(attempt), .. },
            ),
        ) => Some(attempt),
        _ => None,
    }
}

/// The slot that a word from the executor is about.
pub(super) fn slot_of(input: &Input<'_>) -> Option<usize> {
    match input {
        Input::Completion(it) => it.id.shared_queue().is_none().then_some(it.id.slot()),
        _ => named_attempt(input).map(AttemptId::slot),
    }
}

impl Staleness {
    pub fn foresee(&self, input: &Input<'_>, names: &Names, engine: &Engine) -> Option<Bystander> {
        let slot = slot_of(input)?;
        let sender = match input {
            Input::Completion(completion) => {
                self.0.get(&slot).filter(|it| it.1 == origin(completion.id)).map(|it| it.0)
            }
            _ => named_attempt(input),
        };
        let name = names.get(&slot);
        let current = sender.is_some() && sender == name.and_then(|name| name.attempt);
        let connection = name.and_then(|name| engine.connection(name.connection));
        (!current).then(|| Bystander(connection.cloned().map(Box::new)))
    }

    pub fn check(&mut self, turn: &Turn<'_>, stale: Option<Bystander>) -> Verdict {
        if let Ok(Answer::Post(attempt, requests)) = &turn.output.reply
            && let Some((request, _)) = requests.first()
        {
            self.0.insert(attempt.slot(), (*attempt, origin(request.id)));
        }
        let Some(Bystander(before)) = stale else { return Ok(()) };
        let silent = turn.output.actions.is_empty() && turn.output.events.is_empty();
        ensure!(silent, "the stale {:?} gave {:?}", turn.input, turn.output);
        if let Some(before) = before {
            let same =
                |after: &Connection| *after == *before || at(after, turn) == at(&before, turn);
            let unchanged = turn.engine.connection(before.id()).is_some_and(same);
            ensure!(unchanged, "the stale {:?} changed {}", turn.input, before.id());
        }
        Ok(())
    }
}

/// The connection as it is once it knows the time, which any input may tell it.
fn at(connection: &Connection, turn: &Turn<'_>) -> Connection {
    let mut copy = connection.clone();
    copy.tick(turn.engine.now(), &mut Default::default());
    copy
}
