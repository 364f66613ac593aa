//! What a run sees of a program and its endpoint, whether that is a loop or tasks.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::error::Error;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use verbatim_core::Random;
use verbatim_rdma::{CancelToken, Endpoint, Event, Instant};

use super::{Mark, Node, NodeId, Program, ProgramResult, Summary};
use crate::{Fault, HostId, Mock, MockHost};

#[derive(Debug)]
pub(super) struct Letter {
    pub from: NodeId,
    pub to: NodeId,
    pub message: Box<dyn Any>,
}

/// What the programs of a run have in common.
#[derive(Debug)]
pub(super) struct Commons {
    script: VecDeque<u8>,
    random: Random,
    pub summary: Summary,
    pub tokens: BTreeMap<NodeId, CancelToken>,
    /// The hosts whose programs have asked to be started again, and the faults that they have ordered.
    pub exits: BTreeSet<HostId>,
    pub orders: Vec<Fault>,
}

impl Commons {
    pub fn roll(&mut self, bound: u64) -> u64 {
        match self.script.pop_front() {
            Some(byte) if bound <= 256 => u64::from(byte).checked_rem(bound).unwrap_or(0),
            Some(byte) => ((u128::from(byte) * u128::from(bound)) >> 8) as u64,
            None => self.random.below(bound),
        }
    }
}

/// A run has one thread, but a task must be `Send` all the same.
#[derive(Debug, Clone)]
pub(super) struct Shared(Arc<Mutex<Commons>>);

impl Shared {
    pub fn new(script: &[u8], random: Random) -> Self {
        let (script, (summary, tokens, exits, orders)) =
            (script.to_vec().into(), Default::default());
        Self(Arc::new(Mutex::new(Commons { script, random, summary, tokens, exits, orders })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Commons> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A program's place in its run.
#[derive(Debug, Clone)]
pub(super) struct Context {
    pub id: NodeId,
    pub host: MockHost,
    pub commons: Shared,
}

impl Context {
    pub fn token(&self) -> CancelToken {
        self.commons.lock().tokens.entry(self.id).or_default().clone()
    }

    pub fn has_met_trouble(&self) -> bool {
        let noted = self.commons.lock().summary.marks().any(|it| matches!(it.0, Mark::Trouble(_)));
        noted || !self.host.network().lock().sprung.is_empty()
    }

    pub fn reach(&self, path: &'static str) {
        self.commons.lock().summary.count(Mark::Path(path), 1);
    }
}

pub(super) trait Resident {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut Endpoint<Mock>));

    fn start(&mut self) -> ProgramResult;

    /// Its endpoint has been polled, and this has come of it.
    fn polled(&mut self, event: Option<Event>) -> ProgramResult;

    fn is_finished(&self) -> bool;

    /// Stops the program for good, and keeps the endpoint.
    fn dismiss(&mut self);

    fn message(&mut self, from: NodeId, _: Box<dyn Any>) -> ProgramResult {
        Err(format!("{from} sent a message, but this program takes none").into())
    }

    fn take_letters(&mut self) -> Vec<Letter> {
        Vec::new()
    }

    fn paused_until(&self) -> Instant {
        Instant::ZERO
    }

    /// When it is to [look at its own timers](Self::tick).
    fn next_tick(&self) -> Option<Instant> {
        None
    }

    /// Says whether anything came of that.
    fn tick(&mut self) -> Result<bool, Box<dyn Error>> {
        Ok(false)
    }
}

impl dyn Resident {
    pub fn with<T>(&mut self, call: impl FnOnce(&mut Endpoint<Mock>) -> T) -> T {
        let (mut call, mut result) = (Some(call), None);
        self.visit(&mut |endpoint| result = call.take().map(|call| call(endpoint)));
        result.expect("a resident shows its endpoint once")
    }
}

/// A [`Program`], which is dropped before its endpoint.
pub(super) struct Looping<P> {
    program: Option<P>,
    node: Node,
}

impl<P: Program> Looping<P> {
    pub fn new(program: P, context: Context, endpoint: Endpoint<Mock>) -> Self {
        let node = Node { context, endpoint, paused_until: Instant::ZERO, letters: Vec::new() };
        Self { program: Some(program), node }
    }

    fn run(&mut self, code: impl FnOnce(&mut P, &mut Node) -> ProgramResult) -> ProgramResult {
        self.program.as_mut().map_or(Ok(()), |program| code(program, &mut self.node))
    }
}

impl<P: Program> Resident for Looping<P> {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut Endpoint<Mock>)) {
        visit(&mut self.node.endpoint);
    }

    fn start(&mut self) -> ProgramResult {
        self.run(P::start)
    }

    fn polled(&mut self, event: Option<Event>) -> ProgramResult {
        event.map_or(Ok(()), |event| self.run(|program, node| program.event(node, event)))
    }

    fn is_finished(&self) -> bool {
        self.program.as_ref().is_some_and(P::is_finished)
    }

    fn dismiss(&mut self) {
        self.program = None;
    }

    fn message(&mut self, from: NodeId, message: Box<dyn Any>) -> ProgramResult {
        self.run(|program, node| program.message(node, from, message))
    }

    fn take_letters(&mut self) -> Vec<Letter> {
        std::mem::take(&mut self.node.letters)
    }

    fn paused_until(&self) -> Instant {
        self.node.paused_until
    }
}
