//! The promises, held against an engine after every input.
//!
//! Each checker is a small machine of its own that sees one [`Turn`] at a time. They are plain
//! data, so a search of states takes them along.

mod buffers;
mod channels;
mod determinism;
mod handover;
mod lifecycle;
mod operations;
mod packets;
mod progress;
mod readiness;
mod resources;
mod shared;
mod staleness;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use verbatim_core::action::Action;
use verbatim_core::id::{AttemptId, ConnectionId, Owner, Ticket};
use verbatim_core::{Engine, Event, Input, Refusal, Step, channel};
use verbatim_rdma::journal::Answer;

pub(crate) use self::channels::Channels;
pub(crate) use self::determinism::Shadow;
pub(crate) use self::resources::nothing_is_left;
use crate::world::{EndpointId, World};

/// Something that Verbatim guarantees, or that a simulated program asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message is the promise")]
pub enum Promise {
    #[error("each resource is released once, dependants first, or is reported as leaked")]
    Resources,
    #[error("an attempt is ready or ended by its deadline, ends once, and is released once")]
    Lifecycle,
    #[error("each operation has exactly one final event")]
    Operations,
    #[error("no buffer comes back while a device can touch it")]
    Buffers,
    #[error("Ready means that the peer can receive, and never follows a close")]
    Readiness,
    #[error("no call breaks a rule of the verbs")]
    Contract,
    #[error("every wait ends, no timer spins, and no wake-up is lost")]
    Progress,
    #[error("input for an earlier attempt changes nothing")]
    Staleness,
    #[error("on a channel, data arrives whole, in order and at most once, and each fate is true")]
    Delivery,
    #[error("the same inputs give the same outputs")]
    Determinism,
    #[error("the program's own checks hold")]
    Program,
    #[error("the program finishes once the faults have healed")]
    Completion,
}

/// A promise that was not kept, and how.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[error("{detail}\nbroken promise: {promise}")]
pub struct Breach {
    /// The promise.
    pub promise: Promise,
    /// What happened instead.
    pub detail: String,
}

impl Promise {
    pub(crate) fn broken(self, detail: impl fmt::Display) -> Breach {
        Breach { promise: self, detail: detail.to_string() }
    }
}

/// What a checker has against a turn.
type Verdict = Result<(), String>;

macro_rules! ensure {
    ($holds:expr, $($complaint:tt)*) => {
        if !$holds {
            return Err(format!($($complaint)*));
        }
    };
}
use ensure;

/// All that one input brought out of an engine.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Output {
    pub reply: Result<Answer, Refusal>,
    pub actions: Vec<(Ticket, Action)>,
    pub events: Vec<Event>,
}

/// One input, what came of it, and the state of things afterwards.
struct Turn<'a> {
    input: &'a Input<'a>,
    output: &'a Output,
    engine: &'a Engine,
    world: &'a World,
    endpoint: EndpointId,
    names: &'a Names,
}

impl Turn<'_> {
    /// The input, unless it was refused.
    fn accepted(&self) -> Option<&Input<'_>> {
        self.output.reply.is_ok().then_some(self.input)
    }

    fn attempt(&self, connection: ConnectionId) -> Option<AttemptId> {
        self.names.get(&connection.slot())?.attempt
    }

    fn connection(&self, attempt: AttemptId) -> Option<ConnectionId> {
        Some(self.names.get(&attempt.slot())?.connection)
    }
}

/// Each slot's connection, and its attempt from its first action to its release.
type Names = BTreeMap<usize, Name>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Name {
    connection: ConnectionId,
    attempt: Option<AttemptId>,
}

fn attempt_of(ticket: Ticket) -> Option<AttemptId> {
    if let Owner::Attempt(attempt) = ticket.owner { Some(attempt) } else { None }
}

/// An engine under watch.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Checked {
    pub engine: Engine,
    endpoint: EndpointId,
    names: Names,
    resources: resources::Resources,
    lifecycle: lifecycle::Lifecycle,
    operations: operations::Operations,
    buffers: buffers::Buffers,
    readiness: readiness::Readiness,
    progress: progress::Progress,
    shared: shared::Shared,
    staleness: staleness::Staleness,
}

impl Checked {
    /// `engine` must be new.
    pub fn new(engine: Engine, endpoint: EndpointId) -> Self {
        Self {
            engine,
            endpoint,
            names: Names::new(),
            resources: Default::default(),
            lifecycle: Default::default(),
            operations: Default::default(),
            buffers: Default::default(),
            readiness: Default::default(),
            progress: Default::default(),
            shared: Default::default(),
            staleness: Default::default(),
        }
    }

    /// The step at which the connection stands that `input` was about.
    pub fn step_after(&self, input: &Input<'_>) -> Option<Step> {
        self.engine.connection(self.names.get(&staleness::slot_of(input)?)?.connection)?.step()
    }

    pub fn leak_reported(&self) -> bool {
        self.resources.leak_reported
    }

    /// `tamper` stands for a fault in the engine, to test the checkers.
    pub fn handle(
        &mut self,
        input: &Input<'_>,
        memory: &mut impl channel::Memory,
        world: &World,
        tamper: impl FnOnce(&mut Engine, &mut Output),
    ) -> Result<Output, Breach> {
        let stale = self.staleness.foresee(input, &self.names, &self.engine);
        let mut output = Output {
            reply: match input.clone() {
                Input::Channel(input) => {
                    self.engine.handle_channel(input, memory).map(Answer::Channel)
                }
                input => self.engine.handle(input).map(Answer::from),
            },
            actions: std::iter::from_fn(|| self.engine.poll_action()).collect(),
            events: std::iter::from_fn(|| self.engine.poll_event()).collect(),
        };
        tamper(&mut self.engine, &mut output);

        if let Ok(Answer::Connection(connection)) = output.reply {
            self.names.insert(connection.slot(), Name { connection, attempt: None });
        }
        for attempt in output.actions.iter().filter_map(|(ticket, _)| attempt_of(*ticket)) {
            self.names.entry(attempt.slot()).and_modify(|name| name.attempt = Some(attempt));
        }
        let Self { engine, endpoint, names, .. } = self;
        let turn = Turn { input, output: &output, engine, world, endpoint: *endpoint, names };
        let blame =
            |promise: Promise| move |detail| promise.broken(format!("{}: {detail}", turn.endpoint));
        contract(world)?;
        self.staleness.check(&turn, stale).map_err(blame(Promise::Staleness))?;
        self.lifecycle.check(&turn).map_err(blame(Promise::Lifecycle))?;
        self.readiness.check(&turn).map_err(blame(Promise::Readiness))?;
        self.operations.check(&turn, &self.shared).map_err(blame(Promise::Operations))?;
        self.shared.check(&turn).map_err(blame(Promise::Buffers))?;
        self.buffers.check(&turn).map_err(blame(Promise::Buffers))?;
        self.resources.check(&turn).map_err(blame(Promise::Resources))?;
        self.progress.check(&turn).map_err(blame(Promise::Progress))?;

        for event in &output.events {
            if let Event::Released { connection, .. } = event {
                self.names.entry(connection.slot()).and_modify(|name| name.attempt = None);
            }
        }
        Ok(output)
    }
}

/// The world is the checker of this promise.
pub(crate) fn contract(world: &World) -> Result<(), Breach> {
    world.violation().map_or(Ok(()), |violation| Err(Promise::Contract.broken(violation)))
}
