//! No buffer comes back while a device can still touch it.

use std::collections::{BTreeMap, VecDeque};

use verbatim_core::action::{Action, Done, Memory};
use verbatim_core::channel::Place;
use verbatim_core::id::{ConnectionId, RegionId, Ticket};
use verbatim_core::work::{Opcode, Segment, WorkId};
use verbatim_core::{Event, Input, WorkError};
use verbatim_rdma::journal::Answer;

use super::{Turn, Verdict, attempt_of, ensure};

/// A connection and a context.
type Operation = (ConnectionId, u64);

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Buffers {
    /// The context, kind and first segment of each operation that has not gone to the device.
    waiting: BTreeMap<ConnectionId, VecDeque<(u64, Opcode, Segment)>>,
    posted: BTreeMap<Operation, WorkId>,
    /// The registrations that an operation or exposure has for itself.
    registering: BTreeMap<Ticket, Operation>,
    regions: BTreeMap<Operation, Option<RegionId>>,
}

impl Buffers {
    pub fn check(&mut self, turn: &Turn<'_>) -> Verdict {
        self.note_work(turn);
        self.note_registrations(turn);
        for event in &turn.output.events {
            let (connection, context, error) = match *event {
                Event::Completed { connection, context, result, .. } => {
                    (connection, context, result.err())
                }
                Event::Revoked { connection, context, result } => {
                    (connection, context, result.err())
                }
                Event::Released { connection, .. } => {
                    self.waiting.remove(&connection);
                    continue;
                }
                _ => continue,
            };
            let request = self.posted.remove(&(connection, context));
            let region = self.regions.remove(&(connection, context));
            if let (None, Some(waiting)) = (request, self.waiting.get_mut(&connection)) {
                waiting.retain(|it| it.0 != context);
            }
            if error == Some(WorkError::Leaked) {
                continue;
            }
            let open = |region: Option<_>| {
                region.is_none_or(|region| turn.world.is_registered(turn.endpoint.host(), region))
            };
            ensure!(!region.is_some_and(open), "{event:?} came while its memory is registered");
            let held = |(id, attempt)| turn.world.can_touch(turn.endpoint, attempt, id);
            let held = request.zip(turn.attempt(connection)).is_some_and(held);
            ensure!(!held, "{event:?} came while the device holds the request");
        }
        Ok(())
    }

    fn note_work(&mut self, turn: &Turn<'_>) -> Option<()> {
        if let Input::Post { connection, work, context } = turn.accepted()? {
            let first = *work.segments.iter().find(|segment| segment.length > 0)?;
            self.waiting.entry(*connection).or_default().push_back((*context, work.opcode, first));
        }
        let Ok(Answer::Post(attempt, requests)) = &turn.output.reply else { return None };
        let connection = turn.connection(*attempt)?;
        let waiting = self.waiting.get_mut(&connection)?;
        for (request, segments) in requests {
            let place = waiting
                .iter()
                .position(|it| (it.1, Some(&it.2)) == (request.opcode, segments.first()));
            let found = place.and_then(|place| waiting.remove(place));
            self.posted.extend(found.map(|(context, ..)| ((connection, context), request.id)));
        }
        None
    }

    fn note_registrations(&mut self, turn: &Turn<'_>) {
        if let Input::Outcome { ticket, outcome } = turn.input
            && let Some(operation) = self.registering.remove(ticket)
        {
            match outcome {
                Ok(Done::Region(made)) => self.regions.insert(operation, Some(made.region)),
                _ => self.regions.remove(&operation),
            };
        }
        for (ticket, action) in &turn.output.actions {
            if let Action::Register { memory: Memory::Operation(context), .. } = *action
                && Place::of(context).is_none()
                && let Some(connection) = attempt_of(*ticket).and_then(|it| turn.connection(it))
            {
                self.registering.insert(*ticket, (connection, context));
                self.regions.insert((connection, context), None);
            }
        }
    }
}
