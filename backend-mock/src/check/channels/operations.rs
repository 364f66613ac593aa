//! Each operation on a channel has one final event, and by then no device can touch its buffer.

use std::collections::BTreeMap;

use verbatim_core::action::{Action, Done, Memory};
use verbatim_core::channel::{Event as Told, Fate, Input as Call, Key, Need, Place};
use verbatim_core::id::{AttemptId, ConnectionId, RegionId, Ticket};
use verbatim_core::work::{Segment, WorkId};
use verbatim_core::{Event, Input, WorkError};
use verbatim_rdma::journal::Answer;

use super::call;
use crate::check::{Turn, Verdict, ensure};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Operations {
    /// Each with its channel, if it has one, and whether it lasts through a reconnect.
    open: BTreeMap<Key, (Option<ConnectionId>, bool)>,
    registering: BTreeMap<Ticket, Key>,
    regions: BTreeMap<Key, Vec<RegionId>>,
    /// The receive whose segments the engine has asked for.
    locating: Option<Key>,
    segments: BTreeMap<Key, Vec<Segment>>,
    requests: BTreeMap<Key, Vec<(AttemptId, WorkId)>>,
    /// The operations whose buffers a peer can read with no key of their own, each with its attempt.
    readable: BTreeMap<Key, AttemptId>,
}

/// The operation that an event ends, and whether it says that the buffer is leaked.
fn ending(event: &Event) -> Option<(Key, bool)> {
    let Event::Channel(event) = event else { return None };
    match *event {
        Told::Sent { key, leaked, .. } | Told::Received { key, leaked, .. } => Some((key, leaked)),
        Told::Returned { key, result, .. } | Told::Transferred { key, result, .. } => {
            Some((key, result == Err(WorkError::Leaked)))
        }
        _ => None,
    }
}

impl Operations {
    pub fn check(&mut self, turn: &Turn<'_>) -> Verdict {
        self.open.extend(call(turn).and_then(|call| match *call {
            Call::Receive { filter, key, .. } | Call::Watch { filter, key } => {
                Some((key, (filter.connection(), true)))
            }
            Call::ReceiveClaimed { claim, key, .. } => {
                Some((key, (Some(claim.envelope().connection()), false)))
            }
            Call::SendBuffer { connection, key, .. }
            | Call::Grant { connection, key, .. }
            | Call::Confirm { connection, key }
            | Call::Transfer { connection, key, .. } => Some((key, (Some(connection), false))),
            _ => None,
        }));
        for event in &turn.output.events {
            if let Some((key, _)) = ending(event) {
                ensure!(self.open.remove(&key).is_some(), "{event:?} is about no open operation");
            } else if let Event::Released { connection, retry_at, .. } = *event {
                let is_due = |&&(on, lasts): &&(_, bool)| {
                    on == Some(connection) && !(lasts && retry_at.is_some())
                };
                let left = self.open.values().filter(is_due).count();
                ensure!(left == 0, "{connection} was released with {left} operations open");
            }
        }
        Ok(())
    }

    pub fn check_memory(&mut self, turn: &Turn<'_>) -> Verdict {
        self.note_registrations(turn);
        self.note_requests(turn);
        for (event, (key, leaked)) in
            turn.output.events.iter().filter_map(|it| Some((it, ending(it)?)))
        {
            self.segments.remove(&key);
            // Unless the peer has said that it is done, only the queue pair's end stops its reads.
            let unsure = matches!(
                event,
                Event::Channel(
                    Told::Sent { fate: Fate::Unknown, .. }
                        | Told::Returned { result: Err(WorkError::Flushed), .. }
                )
            );
            let reads =
                self.readable.remove(&key).is_some_and(|it| turn.world.serves(turn.endpoint, it));
            ensure!(
                leaked || !(unsure && reads),
                "{event:?} came while the peer can read its memory"
            );
            let mut regions = self.regions.remove(&key).into_iter().flatten();
            let mut requests = self.requests.remove(&key).into_iter().flatten();
            let registered = self.registering.values().any(|other| *other == key)
                || regions.any(|region| turn.world.is_registered(turn.endpoint.host(), region));
            ensure!(leaked || !registered, "{event:?} came while its memory is registered");
            let held =
                requests.any(|(attempt, id)| turn.world.can_touch(turn.endpoint, attempt, id));
            ensure!(leaked || !held, "{event:?} came while the device holds a request of it");
        }
        Ok(())
    }

    fn note_registrations(&mut self, turn: &Turn<'_>) {
        if let Some(
            Call::SendBuffer { connection, key, readable, .. }
            | Call::Grant { connection, key, readable, .. },
        ) = call(turn)
            && !(readable.is_empty() || turn.engine.is_copied(*key))
            && turn.engine.connection(*connection).is_some_and(|it| it.info().reads.served > 0)
        {
            self.readable.extend(turn.attempt(*connection).map(|attempt| (*key, attempt)));
        }
        if let Input::Outcome { ticket, outcome } = turn.input
            && let Some(key) = self.registering.remove(ticket)
            && let Ok(Done::Region(made)) = outcome
        {
            self.regions.entry(key).or_default().push(made.region);
        }
        for (ticket, action) in &turn.output.actions {
            if let Action::Register { memory: Memory::Operation(context), .. } = *action
                && let Some(Place::Buffer { key, .. }) = Place::of(context)
            {
                self.registering.insert(*ticket, key);
            }
        }
    }

    /// A read, write or atomic belongs to the operations in whose segments it starts.
    fn note_requests(&mut self, turn: &Turn<'_>) {
        match (call(turn), self.locating) {
            (Some(Call::Transfer { key, segments, .. }), _) => {
                self.segments.insert(*key, segments.to_vec());
            }
            (Some(Call::Segments(segments)), Some(key)) => {
                self.segments.insert(key, segments.to_vec());
            }
            _ => {}
        }
        self.locating = match turn.engine.need() {
            Some(Need::Segments { key, .. }) => Some(key),
            _ => None,
        };
        let Ok(Answer::Post(attempt, requests)) = &turn.output.reply else { return };
        for (request, pieces) in requests {
            let (true, [piece]) = (request.opcode.is_remote(), &pieces[..]) else {
                continue;
            };
            let covers = |it: &Segment| {
                it.key == piece.key && piece.address.wrapping_sub(it.address) < it.length.into()
            };
            // A shared buffer can be in several writes at once, and then nothing says whose this is.
            let mut owners =
                self.segments.iter().filter(|(_, segments)| segments.iter().any(covers));
            if let (Some((key, _)), None) = (owners.next(), owners.next()) {
                self.requests.entry(*key).or_default().push((*attempt, request.id));
            }
        }
    }
}
