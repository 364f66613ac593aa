//! What the user gets is what the engine said, with the user's own context and buffers.
//!
//! The other checkers judge the engine's events. This one holds the driver to those.

use std::collections::{BTreeMap, BTreeSet};

use verbatim_core::channel::{self, Fate, Key};
use verbatim_core::id::ConnectionId;
use verbatim_core::{Event, Input, Work, WorkError};
use verbatim_rdma::journal::{Entry, Told};

use super::{Verdict, ensure};

/// What the engine calls an operation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Name {
    Raw(ConnectionId, u64),
    Shared(u64),
    Channel(Key),
}

#[derive(Debug, Default)]
struct Loan {
    context: u64,
    /// Of a raw operation.
    work: Option<Work<'static>>,
    /// It is a receive whose message was put back before its event was taken.
    undone: bool,
}

#[derive(Debug, Default)]
pub(super) struct Handover {
    accepted: Option<(Name, Loan)>,
    open: BTreeMap<Name, Loan>,
    /// The engine's event that the user is about to get.
    due: Option<Event>,
    /// Connections that were ever closed, and those that were not started again since.
    once_closed: BTreeSet<ConnectionId>,
    closed: BTreeSet<ConnectionId>,
}

/// The operation that an event ends, whether it succeeded, and the length that must come back.
fn ending(event: &Event) -> Option<(Name, bool, Option<usize>)> {
    use channel::Event::{Received, Returned, Sent, Transferred};
    Some(match *event {
        Event::Completed { connection, context, opcode, result } => {
            let arrived = result.ok().filter(|it| !it.written).map_or(0, |it| it.length as usize);
            (Name::Raw(connection, context), result.is_ok(), opcode.fills().then_some(arrived))
        }
        Event::Unfilled { context, .. } => (Name::Shared(context), false, Some(0)),
        Event::Revoked { connection, context, result } => {
            (Name::Raw(connection, context), result.is_ok(), None)
        }
        Event::Channel(Sent { key, fate, .. }) => {
            (Name::Channel(key), fate == Fate::Delivered, None)
        }
        Event::Channel(Received { key, result, .. }) => {
            (Name::Channel(key), result.is_ok(), Some(result.map_or(0, |it| it.len())))
        }
        Event::Channel(Returned { key, result, .. } | Transferred { key, result, .. }) => {
            (Name::Channel(key), result.is_ok(), None)
        }
        _ => return None,
    })
}

impl Handover {
    pub fn check(&mut self, entry: &Entry) -> Verdict {
        match entry {
            Entry::Input(input, Ok(_)) => self.note_call(input),
            Entry::Lent(context) => {
                let (name, loan) = self.accepted.take().ok_or("a loan has no operation")?;
                let other = self.open.insert(name, Loan { context: *context, ..loan });
                ensure!(other.is_none(), "two operations are both {name:?}");
            }
            Entry::Event(event) => {
                let lost = self.due.replace(event.clone()).filter(|it| self.is_owed(it));
                ensure!(lost.is_none(), "the user never got {lost:?}");
            }
            Entry::Told(told) => {
                let event = self.due.take().ok_or_else(|| format!("{told:?} is made up"))?;
                ensure!(self.stands_for(told, &event), "the user got {told:?} for {event:?}");
            }
            _ => {}
        }
        Ok(())
    }

    fn note_call(&mut self, input: &Input<'static>) {
        match *input {
            Input::Post { connection, ref work, context } => {
                let loan = Loan { work: Some(work.clone()), ..Loan::default() };
                self.accepted = Some((Name::Raw(connection, context), loan));
            }
            Input::PostShared { ref work, context, .. } => {
                let loan = Loan { work: Some(work.clone()), ..Loan::default() };
                self.accepted = Some((Name::Shared(context), loan));
            }
            Input::Expose { connection, context, .. } => {
                self.accepted = Some((Name::Raw(connection, context), Loan::default()));
            }
            Input::Channel(channel::Input::Restore { key: Some(key), .. }) => {
                self.open.entry(Name::Channel(key)).and_modify(|loan| loan.undone = true);
            }
            Input::Channel(ref call) => {
                call.begins()
                    .map(|key| self.accepted.replace((Name::Channel(key), Loan::default())));
            }
            Input::Close { connection }
            | Input::Cancel { connection }
            | Input::Remove { connection } => {
                self.once_closed.insert(connection);
                self.closed.insert(connection);
            }
            Input::Start { connection, .. } => _ = self.closed.remove(&connection),
            _ => {}
        }
    }

    fn is_owed(&self, event: &Event) -> bool {
        match event {
            Event::Ready { connection } => !self.once_closed.contains(connection),
            Event::Ended { .. } | Event::Released { .. } => true,
            _ => ending(event).is_some(),
        }
    }

    fn stands_for(&mut self, told: &Told, event: &Event) -> bool {
        let (context, succeeded, length, buffers) = match (told, event) {
            (Told::Ready(id), Event::Ready { connection }) => {
                return id == connection && !self.closed.contains(id);
            }
            (Told::Setup(id), Event::Setup { connection })
            | (Told::Ended(id), Event::Ended { connection, .. })
            | (Told::Released(id), Event::Released { connection, .. }) => return id == connection,
            (Told::Final { context, succeeded, length, buffers }, _) => {
                (*context, *succeeded, *length, buffers)
            }
            _ => return false,
        };
        let Some((name, success, arrived)) = ending(event) else { return false };
        let shared = if let Name::Raw(_, context) = name { Name::Shared(context) } else { name };
        let Some(loan) = self.open.remove(&name).or_else(|| self.open.remove(&shared)) else {
            return false;
        };
        let length_is_right = match &loan.work {
            _ if loan.undone => length == 0,
            Some(work) if work.opaque => true,
            _ => arrived.is_none_or(|it| it == length),
        };
        let buffers_are_right = loan.work.is_none_or(|work| match event {
            Event::Completed { result: Err(WorkError::Leaked), .. }
            | Event::Unfilled { error: WorkError::Leaked, .. } => buffers.is_empty(),
            _ if work.opcode.fills() => {
                buffers.iter().map(|it| it.address).eq(work.segments.iter().map(|it| it.address))
            }
            _ => *buffers == *work.segments,
        });
        (context, succeeded) == (loan.context, success && !loan.undone)
            && length_is_right
            && buffers_are_right
    }
}
