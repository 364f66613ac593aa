//! An attempt is ready or ended by its deadline. It ends once, with the first cause; then it is
//! released once; then it is silent.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use verbatim_core::id::ConnectionId;
use verbatim_core::time::Instant;
use verbatim_core::{Cause, Event, Input};
use verbatim_rdma::journal::Answer;

use super::{Turn, Verdict, attempt_of, ensure};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Phase {
    Idle,
    Started,
    SetUp,
    Ready,
    Ended,
    Released,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Life {
    id: ConnectionId,
    phase: Phase,
    timeout: Duration,
    deadline: Option<Instant>,
    closed: bool,
    /// A channel keeps `Setup` to itself, closes by itself, and has causes of its own.
    channel: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Lifecycle {
    lives: BTreeMap<usize, Life>,
    deadlines: BTreeSet<(Instant, ConnectionId)>,
    /// Closed, and not yet seen to end.
    closing: Option<ConnectionId>,
}

pub(super) fn subject(event: &Event) -> Option<ConnectionId> {
    match *event {
        Event::Setup { connection }
        | Event::Descriptor { connection, .. }
        | Event::Ready { connection }
        | Event::Completed { connection, .. }
        | Event::Interrupted { connection, .. }
        | Event::Writable { connection }
        | Event::Exposed { connection, .. }
        | Event::Invalidated { connection, .. }
        | Event::Revoked { connection, .. }
        | Event::Ended { connection, .. }
        | Event::Released { connection, .. } => Some(connection),
        _ => None,
    }
}

impl Lifecycle {
    pub fn check(&mut self, turn: &Turn<'_>) -> Verdict {
        self.closing = self.note_call(turn).or(self.closing);
        for attempt in turn.output.actions.iter().filter_map(|(ticket, _)| attempt_of(*ticket)) {
            let Some(life) = self.lives.get_mut(&attempt.slot()) else { continue };
            ensure!(life.phase != Phase::Released, "{attempt} acted after Released");
            if life.phase == Phase::Idle {
                let deadline = turn.engine.now() + life.timeout;
                life.phase = if life.channel { Phase::SetUp } else { Phase::Started };
                life.deadline = Some(deadline);
                self.deadlines.insert((deadline, life.id));
            }
        }
        turn.output.events.iter().try_for_each(|event| self.note_event(event))?;
        // A channel's events come out with the inputs that serve its needs.
        if turn.engine.need().is_some() {
            return Ok(());
        }
        if let Some(id) = self.closing.take() {
            let life = self.lives[&id.slot()];
            ensure!(life.id != id || life.phase >= Phase::Ended, "{id} did not end at its close");
        }
        if let Some((deadline, id)) = self.deadlines.first() {
            let now = turn.engine.now();
            ensure!(*deadline > now, "{id} is neither ready nor ended at its deadline, {deadline}");
        }
        Ok(())
    }

    /// Gives the connection that the call closes.
    fn note_call(&mut self, turn: &Turn<'_>) -> Option<ConnectionId> {
        match (turn.accepted()?, &turn.output.reply) {
            (Input::Open { config, .. }, &Ok(Answer::Connection(id))) => {
                let (timeout, channel) = (config.chosen_timeout(), turn.engine.is_channel(id));
                let life = Life {
                    id,
                    phase: Phase::Idle,
                    timeout,
                    deadline: None,
                    closed: false,
                    channel,
                };
                self.lives.insert(id.slot(), life);
            }
            (Input::Start { connection, .. }, _) => {
                let life = self.lives.get_mut(&connection.slot())?;
                if life.phase == Phase::Released {
                    life.phase = Phase::Idle;
                }
            }
            (
                Input::Close { connection }
                | Input::Cancel { connection }
                | Input::Remove { connection },
                _,
            ) => {
                self.lives.get_mut(&connection.slot())?.closed = true;
                return Some(*connection);
            }
            _ => {}
        }
        None
    }

    fn note_event(&mut self, event: &Event) -> Verdict {
        let Some(id) = subject(event) else { return Ok(()) };
        let Some(life) = self.lives.get_mut(&id.slot()).filter(|life| life.id == id) else {
            return Err(format!("{event:?} is about no connection"));
        };
        let (allowed, next) = match event {
            Event::Setup { .. } => (Phase::Started..=Phase::Started, Phase::SetUp),
            Event::Descriptor { .. } => (Phase::SetUp..=Phase::SetUp, Phase::SetUp),
            Event::Ready { .. } => (Phase::SetUp..=Phase::SetUp, Phase::Ready),
            Event::Ended { .. } if life.channel => (Phase::Idle..=Phase::Ready, Phase::Ended),
            Event::Ended { cause, .. } => {
                let own = matches!(**cause, Cause::Closed | Cause::Cancelled);
                ensure!(life.closed || !own, "{id} ended as {cause:?}, but nobody closed it");
                // Only a disconnect is announced late, behind the messages that it overtook.
                let earlier = **cause == Cause::Disconnected;
                ensure!(!life.closed || own || earlier, "{id} was closed, but ended as {cause:?}");
                (Phase::Idle..=Phase::Ready, Phase::Ended)
            }
            Event::Released { retry_at: None, .. } => {
                (Phase::Ended..=Phase::Ended, Phase::Released)
            }
            Event::Released { .. } => {
                ensure!(!life.closed, "{id} means to retry after its close");
                (Phase::Ended..=Phase::Ended, Phase::Idle)
            }
            _ => (Phase::SetUp..=Phase::Ended, life.phase),
        };
        ensure!(allowed.contains(&life.phase), "{event:?} came after {:?}", life.phase);
        life.phase = next;
        if let Some(deadline) = life.deadline.take_if(|_| next >= Phase::Ready) {
            self.deadlines.remove(&(deadline, id));
        }
        Ok(())
    }
}
