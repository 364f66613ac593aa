//! One reliable queue pair, from its first allocation to its last release.
//!
//! ```text
//! Init ──start──▶ Connecting ──the peer can receive──▶ Ready
//!   │                 │                                  │
//!   └─ close, deadline, any failure ──▶ Closing ◀────────┘      Ended
//!                                          ▼
//!                                        Closed                 Released
//! ```
//!
//! Inputs do not choose what happens next. They only record facts, and then [`Connection::advance`]
//! compares those with the goal. So it does not matter whether the network's answer overtakes the
//! result of the call that asked for it.
//!
//! While `Connecting`, the goal is the top of a ladder of steps (`step`, `setup`). While `Closing`,
//! it is an empty ledger (`ledger`, `teardown`). Ending changes the goal and nothing else, so it is
//! legal anywhere, every failure shares one unwind, and what arrives late is released with the rest.
//! One control action is under way at a time.
//!
//! Operations live in two rings, which `work` fills and `retire` empties.

mod cm;
mod faults;
mod info;
mod interrupt;
mod keys;
mod leases;
mod ledger;
mod out_of_band;
mod retire;
mod setup;
mod shared;
mod step;
mod teardown;
mod work;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::net::SocketAddr;

pub use info::{Handled, Info, Role, State, Target};
pub use ledger::{Resource, Resources};

pub use step::Step;

use self::leases::{Leases, Purpose};
use self::ledger::Ledger;
use self::out_of_band::Exchange;
use self::step::{Ladder, Move};
use self::work::Queues;
use crate::action::{Action, Outcome};
use crate::id::{AttemptId, ConnectionId, Owner, Ticket};
use crate::notice::Notice;
use crate::path::Rail;
use crate::time::{Instant, Wake, WakeReason};
use crate::{Cause, Config, ConfigError, Event, Outbox, PrivateDataLimits, Refusal};

/// The machine for one connection, in either role.
///
/// An [`Engine`](crate::Engine) runs many and shares completion queues among them. To run one
/// alone, call [`tick`](Self::tick) whenever time has passed, start each action in the [`Outbox`],
/// post what [`flush`](Self::flush) yields, and feed back outcomes, notices and completions.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Connection {
    id: ConnectionId,
    attempt: AttemptId,
    state: State,
    now: Instant,
    config: Config,
    /// The config's source address, as the kernel takes it.
    source: Option<SocketAddr>,
    ladder: Ladder,
    rung: usize,
    /// The step whose action is under way.
    pending: Option<Step>,
    /// Of the attempt while `Connecting`; of the drain while `Closing`.
    deadline: Option<Instant>,
    facts: Facts,
    /// The cause of an end that is not announced yet, because received messages go first.
    unannounced: Option<Box<Cause>>,
    info: Info,
    ledger: Ledger,
    exchange: Option<Box<Exchange>>,
    /// The pairs of ports on which earlier attempts got nothing through.
    failed_rails: Vec<Rail>,
    queues: Queues,
    leases: Leases,
}

/// What has happened in this attempt. A fact, once true, stays true.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
struct Facts {
    route_resolved: bool,
    setup_reached: bool,
    proceeded: bool,
    /// This side's request or acceptance may have left.
    greeted: bool,
    /// The acceptor's answer has come.
    answered: bool,
    /// There is proof, or the user's word, that the peer can receive.
    peer_ready: bool,
    /// rdma_cm knows that the handshake is over, so a disconnect means something.
    established: bool,
    received: bool,
    was_ready: bool,
    /// An iWARP queue pair flushed during the handshake. rdma_cm is about to say why.
    flushed_early: bool,
    /// The peer has been told of the end, or cannot be.
    said_goodbye: bool,
    /// Out of band, set-up failed because no packet passed between the two ports.
    path_failed: bool,
    moved_to_error: bool,
    /// Every completion of a shared receive that its failed queue pair had is in.
    collected: bool,
    /// It is no use waiting for completions.
    no_more_completions: bool,
    device_lost: bool,
}

impl Connection {
    /// A connection in [`State::Init`]. The ids are the caller's to choose.
    pub fn new(id: ConnectionId, attempt: AttemptId, config: Config) -> Result<Self, ConfigError> {
        config.validate()?;
        Ok(Self::fresh(id, attempt, config, Instant::ZERO))
    }

    fn fresh(id: ConnectionId, attempt: AttemptId, config: Config, now: Instant) -> Self {
        Self {
            id,
            attempt,
            state: State::Init,
            now,
            config,
            source: None,
            ladder: Ladder::CmConnector,
            rung: 0,
            pending: None,
            deadline: None,
            facts: Facts::default(),
            unannounced: None,
            info: Info::default(),
            ledger: Ledger::default(),
            exchange: None,
            failed_rails: Vec::new(),
            queues: Queues::default(),
            leases: Leases::default(),
        }
    }

    /// Takes a closed connection back to [`State::Init`], under an id that it has not had before.
    pub fn renew(&mut self, attempt: AttemptId) -> Result<(), Refusal> {
        self.require(State::Closed)?;
        let info = core::mem::take(&mut self.info);
        let failed_rails = core::mem::take(&mut self.failed_rails);
        *self = Self::fresh(self.id, attempt, core::mem::take(&mut self.config), self.now);
        // What the last attempt learnt still helps to explain its end.
        self.info = info;
        self.failed_rails = failed_rails;
        Ok(())
    }

    /// Starts the attempt, and its deadline.
    ///
    /// Out of band, `random` gives the first sequence number and `turn` chooses among equal paths.
    pub fn start(
        &mut self,
        target: Target,
        random: u64,
        turn: u64,
        out: &mut Outbox,
    ) -> Result<(), Refusal> {
        self.require(State::Init)?;
        target.validate(&self.config)?;
        let deadline = self.now + self.config.timeout;
        self.deadline = Some(match &target {
            Target::Request(request) => deadline.min(request.deadline()),
            _ => deadline,
        });
        self.aim(target, random, turn);
        self.state = State::Connecting;
        self.advance(out);
        Ok(())
    }

    /// Brings the deadline of an attempt that has just started forward.
    pub(crate) fn hurry(&mut self, deadline: Instant) {
        if self.state == State::Connecting {
            self.deadline = self.deadline.min(Some(deadline));
        }
    }

    /// Goes on after [`Event::Setup`], with `data` in place of the config's private data if given.
    ///
    /// It does nothing if the attempt has ended meanwhile.
    pub fn proceed(&mut self, data: Option<Vec<u8>>, out: &mut Outbox) -> Result<(), Refusal> {
        match self.state {
            State::Closing | State::Closed => return Ok(()),
            _ if !self.facts.setup_reached => return Err(Refusal::NotSetUp),
            state if self.facts.proceeded => return Err(Refusal::WrongState { state }),
            _ => {}
        }
        if let Some(data) = data {
            PrivateDataLimits::check(&data, self.private_data_limit())?;
            self.config.private_data = data;
        }
        self.facts.proceeded = true;
        self.advance(out);
        Ok(())
    }

    /// Ends the attempt with [`Cause::Closed`]. See [`end`](Self::end).
    pub fn close(&mut self, out: &mut Outbox) {
        self.end(Cause::Closed, out);
    }

    /// Ends the attempt, unless it has ended already. Nothing more is allocated, and work that the
    /// device has not finished is flushed.
    pub fn end(&mut self, cause: Cause, out: &mut Outbox) {
        self.announce_end(out);
        self.fail(cause, out);
        self.advance(out);
    }

    /// Tells the time, and acts on the deadlines that have passed. Time never goes back.
    pub fn tick(&mut self, now: Instant, out: &mut Outbox) {
        self.set_time(now);
        if self.deadline.take_if(|deadline| *deadline <= now).is_some() {
            match self.step() {
                Some(step) if self.state == State::Connecting => {
                    self.fail(Cause::TimedOut { step }, out);
                }
                _ => self.facts.no_more_completions = true,
            }
        }
        self.interrupt_late_operations(out);
        self.advance(out);
    }

    pub(crate) fn set_time(&mut self, now: Instant) {
        self.now = self.now.max(now);
    }

    /// Takes the result of an action.
    pub fn outcome(&mut self, ticket: Ticket, outcome: Outcome, out: &mut Outbox) -> Handled {
        if ticket.owner != Owner::Attempt(self.attempt) {
            return Handled::Stale;
        }
        if let Some(purpose) = Purpose::of(ticket.step) {
            if self.lease_outcome(purpose, outcome, out) == Handled::Stale {
                return Handled::Stale;
            }
        } else {
            let Some(step) = self.pending.take_if(|step| *step as u64 == ticket.step) else {
                return Handled::Stale;
            };
            if step.is_teardown() {
                self.record_release(step, outcome, out);
            } else if let Err(cause) = self.record(step, outcome) {
                self.fail(cause, out);
            }
        }
        self.advance(out);
        Handled::Taken
    }

    /// Takes an event from rdma_cm, the device or the carrier, if it concerns this attempt.
    pub fn notice(&mut self, notice: &Notice, out: &mut Outbox) -> Handled {
        if matches!(self.state, State::Init | State::Closed) {
            return Handled::Stale;
        }
        let verdict = match notice {
            Notice::Cm { attempt, event } if *attempt == self.attempt && self.ladder.uses_cm() => {
                Some(self.on_cm_event(event))
            }
            Notice::Carrier(notice) => self.on_carrier(notice),
            other => self.on_fault(other),
        };
        let Some(verdict) = verdict else { return Handled::Stale };
        if let Err(cause) = verdict {
            self.fail(cause, out);
        }
        self.advance(out);
        Handled::Taken
    }

    /// When it next needs its caller, apart from what is in the [`Outbox`].
    pub fn wake(&self) -> Wake {
        match self.next_deadline() {
            _ if self.wants_flush() => Wake::Now,
            Some((at, reason)) => Wake::At(at, reason),
            None => Wake::Idle,
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<(Instant, WakeReason)> {
        let reason = match self.state {
            State::Closing => WakeReason::DrainDeadline,
            _ => WakeReason::ConnectDeadline,
        };
        let own = self.deadline.map(|at| (at, reason));
        let operation = self.queues.deadlines.next();
        own.into_iter().chain(operation.map(|(at, _)| (at, WakeReason::OperationDeadline))).min()
    }

    /// Its id.
    pub const fn id(&self) -> ConnectionId {
        self.id
    }

    /// The id of the current attempt, or of the last.
    pub const fn attempt(&self) -> AttemptId {
        self.attempt
    }

    /// Its state.
    pub const fn state(&self) -> State {
        self.state
    }

    /// What it is doing or waiting for, while `Connecting` or `Closing`.
    pub fn step(&self) -> Option<Step> {
        self.pending.or_else(|| match self.state {
            State::Connecting => self.ladder.steps().get(self.rung).copied(),
            State::Closing => self.next_release(),
            _ => None,
        })
    }

    /// What is known so far of the path and the peer.
    pub const fn info(&self) -> &Info {
        &self.info
    }

    /// Whether this attempt got as far as [`Event::Setup`].
    pub const fn setup_reached(&self) -> bool {
        self.facts.setup_reached
    }

    /// What this attempt holds now.
    pub fn held(&self) -> Resources {
        self.ledger.held(self.queues.operations() + self.leases.exposures())
    }

    pub(crate) const fn config(&self) -> &Config {
        &self.config
    }

    fn require(&self, state: State) -> Result<(), Refusal> {
        if self.state == state { Ok(()) } else { Err(Refusal::WrongState { state: self.state }) }
    }

    /// Moves toward the goal until something must be waited for.
    fn advance(&mut self, out: &mut Outbox) {
        while self.pending.is_none() {
            let Some(step) = self.step() else {
                match self.state {
                    State::Connecting => self.become_ready(out),
                    State::Closing => self.become_closed(out),
                    _ => return,
                }
                continue;
            };
            let next = match self.state {
                State::Closing => Ok(self.begin_release(step, out)),
                _ => self.begin(step, out),
            };
            match next {
                Ok(Move::Act(action)) => {
                    self.pending = Some(step);
                    self.act(step as u64, action, out);
                }
                Ok(Move::Pass) => self.rung += 1,
                Ok(Move::Wait) => return,
                Err(cause) => self.fail(cause, out),
            }
        }
    }

    fn act(&self, step: u64, action: Action, out: &mut Outbox) {
        out.actions.push_back((Ticket { owner: Owner::Attempt(self.attempt), step }, action));
    }

    fn become_ready(&mut self, out: &mut Outbox) {
        self.state = State::Ready;
        self.deadline = None;
        self.facts.was_ready = true;
        self.failed_rails.clear();
        out.events.push_back(Event::Ready { connection: self.id });
        self.open_queues(out);
        if self.facts.flushed_early {
            self.fail(Cause::Disconnected, out);
        }
    }
}
