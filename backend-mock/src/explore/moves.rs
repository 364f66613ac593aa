//! All that can happen in a state, and what each thing costs.
//!
//! Two reductions leave out orders that neither party could tell from one that is kept:
//!
//! - A private move, such as polling, can always be put off until just before its party's next
//!   public one. So a party that makes one has the floor until it makes a public move.
//! - Nothing heals here, so parties that are cut off from each other are independent. Each is
//!   explored alone, as if the other had crashed.

use std::time::Duration;

use verbatim_core::action::Action;
use verbatim_core::failure::{Call, Errno};
use verbatim_core::id::{Owner, Ticket};
use verbatim_core::{Input, State as Life};

use super::Order;
use super::state::{ACCEPTOR, CONNECTOR, State, Tamper};
use crate::Way;
use crate::check::{Breach, Promise};
use crate::world::{Choice, Fault, Kind, Profile, call_of};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Move {
    World(Choice),
    /// The executor starts a party's next action, perhaps to fail.
    Start {
        side: usize,
        fails: bool,
    },
    Post {
        side: usize,
        fails: bool,
    },
    PollNotice(usize),
    PollCompletion(usize),
    /// A word from the other user arrives.
    Hear(usize),
    /// The party's clock jumps to its next deadline.
    Deadline(usize),
    Close(usize),
    Unlisten,
    Strike(usize, Fault),
    /// Nothing happens.
    Pass,
}

/// What a move takes from the bounds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Cost {
    Free,
    Fault,
    Close,
}

/// Whether nothing that the peer does bears on the action, and the action bears on nothing of the
/// peer's.
fn is_private(action: &Action) -> bool {
    use Call::*;
    matches!(
        call_of(action),
        GetDeviceList
            | AllocPd
            | DeallocPd
            | RegMr
            | DeregMr
            | CreateCq
            | DestroyCq
            | CreateId
            | SetOption
    )
}

/// Whether news that the action causes, or rules out, can overtake its result. Any other runs and
/// answers in one move, at any time after it was asked for. So do a listener's calls.
fn can_be_overtaken(ticket: Ticket, action: &Action) -> bool {
    use Call::*;
    matches!(ticket.owner, Owner::Attempt(_))
        && matches!(
            call_of(action),
            ModifyQp
                | Connect
                | Accept
                | Establish
                | Notify
                | Disconnect
                | DestroyQp
                | ResolveAddr
                | ResolveRoute
                | TcpConnect
                | TcpAccept
                | TcpSend
                | MigrateId
        )
}

impl State {
    /// The moves to explore, and whether this is a state in which nothing more happens by itself.
    pub fn moves(&self) -> (Vec<(Move, Cost)>, bool) {
        let mut moves = self.all_moves(|_| true);
        let free = || moves.iter().filter(|(_, cost)| *cost == Cost::Free).map(|(it, _)| *it);
        let end = free().next().is_none();
        if let Some(busy) =
            free().filter_map(|it| self.maker(it)).min().filter(|_| self.order == Order::Prompt)
        {
            moves.retain(|(it, cost)| *cost != Cost::Free || self.maker(*it) == Some(busy));
        } else if self.floor.is_some()
            && free().any(|it| self.maker(it) == self.floor || !self.is_private(it))
        {
            moves.retain(|(it, _)| self.maker(*it) == self.floor);
        }
        (moves, end)
    }

    /// The same for one side, when the other is in the middle only. It answers for one that is gone.
    pub fn moves_of(&self, side: usize) -> Vec<(Move, Cost)> {
        let host = self.endpoints[side].host();
        self.all_moves(|choice| self.gone[1 - side] || self.world.host_for(choice) == host)
    }

    /// The party whose move it is, unless it is the network's.
    fn maker(&self, step: Move) -> Option<usize> {
        match step {
            Move::World(choice) => {
                let own =
                    matches!(choice.kind(), Kind::Answer | Kind::FlushSend | Kind::FlushReceive);
                own.then_some(choice.endpoint().index())
            }
            Move::Start { side, .. }
            | Move::Post { side, .. }
            | Move::PollNotice(side)
            | Move::PollCompletion(side)
            | Move::Hear(side)
            | Move::Deadline(side)
            | Move::Close(side)
            | Move::Strike(side, _) => Some(side),
            Move::Unlisten => Some(ACCEPTOR),
            Move::Pass => None,
        }
    }

    /// Users who carry descriptors can speak after any move, so none of theirs is private.
    fn is_private(&self, step: Move) -> bool {
        !self.way.is_bare() && self.order == Order::Any && self.is_inward(step)
    }

    /// Whether it looks at nothing of the peer's, or of the wire.
    pub fn is_inward(&self, step: Move) -> bool {
        match step {
            Move::Start { side, .. } => self.next_action(side).is_some_and(is_private),
            Move::Post { .. } | Move::Strike(..) => false,
            _ => self.maker(step).is_some(),
        }
    }

    /// Timers fire for free only when nothing else can happen. Before that, it counts as a fault
    /// that something took so long. Users close for free only once there is no timer either.
    fn all_moves(&self, wanted: impl Fn(Choice) -> bool) -> Vec<(Move, Cost)> {
        let (mut moves, mut timers, mut closes) = (Vec::new(), Vec::new(), Vec::new());
        for (choice, wait) in self.world.enabled().filter(|(choice, _)| wanted(*choice)) {
            match wait {
                Duration::ZERO => moves.push((Move::World(choice), Cost::Free)),
                _ => timers.push(Move::World(choice)),
            }
        }
        for side in [ACCEPTOR, CONNECTOR] {
            let Some(party) = self.party(side) else { continue };
            let (engine, endpoint) = (&party.checked.engine, self.endpoints[side]);
            let starts = !party.actions.is_empty();
            let posts = engine.wants_flush() || engine.channels_want_flush();
            let possible = [
                (starts, Move::Start { side, fails: false }, Cost::Free),
                (starts, Move::Start { side, fails: true }, Cost::Fault),
                (posts, Move::Post { side, fails: false }, Cost::Free),
                (posts, Move::Post { side, fails: true }, Cost::Fault),
                (self.world.has_notice(endpoint), Move::PollNotice(side), Cost::Free),
                (self.world.has_completion(endpoint), Move::PollCompletion(side), Cost::Free),
                (!self.words[side].is_empty(), Move::Hear(side), Cost::Free),
            ];
            moves.extend(possible.into_iter().filter(|it| it.0).map(|(_, it, cost)| (it, cost)));
            timers.extend(engine.next_deadline().map(|_| Move::Deadline(side)));
            let connection = party.connection.and_then(|id| engine.connection(id));
            closes.extend(
                connection.filter(|it| it.state() < Life::Closing).map(|_| Move::Close(side)),
            );
            let listener = party.listener.and_then(|id| engine.listener(id));
            closes.extend(listener.and_then(|it| it.address()).map(|_| Move::Unlisten));
        }
        let busy = moves.iter().any(|(_, cost)| *cost == Cost::Free);
        let waiting = busy || !timers.is_empty();
        moves
            .extend(timers.into_iter().map(|it| (it, if busy { Cost::Fault } else { Cost::Free })));
        moves.extend(
            closes.into_iter().map(|it| (it, if waiting { Cost::Close } else { Cost::Free })),
        );
        if waiting || self.order == Order::SideBySide {
            for side in [ACCEPTOR, CONNECTOR].into_iter().filter(|it| self.party(*it).is_some()) {
                moves.extend(self.faults(side).map(|it| (Move::Strike(side, it), Cost::Fault)));
            }
        }
        moves
    }

    fn faults(&self, side: usize) -> [Fault; 9] {
        let (host, other) = (self.endpoints[side].host(), self.endpoints[1 - side].host());
        let victim = if self.order == Order::SideBySide { host } else { other };
        [
            Fault::PortDown { host, device: 0 },
            Fault::RemoveAddress { host, device: 0 },
            Fault::RemoveDevice { host, device: 0 },
            Fault::QueuePairError { host, nth: 0, announced: true },
            Fault::QueuePairError { host, nth: 0, announced: false },
            Fault::CompletionQueueError { host, nth: 0 },
            Fault::Kill(victim),
            Fault::Crash(victim),
            Fault::Partition(host, other),
        ]
    }

    fn strike(&mut self, side: usize, fault: Fault) {
        let cuts_off = match fault {
            Fault::Partition(..) => !self.way.is_bare(),
            Fault::PortDown { .. } | Fault::RemoveDevice { .. } => self.way == Way::Cm,
            Fault::RemoveAddress { .. } => {
                self.way == Way::Cm && self.profile != Profile::InfiniBand
            }
            _ => false,
        };
        if !(cuts_off && matches!(fault, Fault::Partition(..))) {
            self.world.strike(fault);
        }
        if cuts_off && self.order == Order::SideBySide {
            self.write_off(1 - side, true);
        } else if cuts_off {
            self.world.strike(Fault::Crash(self.endpoints[1 - side].host()));
        }
    }

    pub fn make(&mut self, next: Move, tamper: Tamper<'_>) -> Result<(), Breach> {
        let doom = |fails: bool| fails.then_some(Errno::ENOMEM);
        self.floor = self.maker(next).filter(|_| self.is_private(next));
        match next {
            Move::World(choice) => drop(self.world.apply_in(choice, &mut self.blocks)),
            Move::Pass => {}
            Move::Strike(side, fault) => self.strike(side, fault),
            Move::Start { side, fails } => {
                let next = self.party(side).and_then(|party| party.actions.front());
                let late = !fails && next.is_some_and(|(ticket, it)| can_be_overtaken(*ticket, it));
                self.start_action(side, doom(fails), !late);
            }
            Move::Post { side, fails } => self.flush(side, doom(fails), tamper)?,
            Move::PollNotice(side) => self.poll(side, tamper)?,
            Move::PollCompletion(side) => {
                if let Some(completion) = self.world.poll_completion(self.endpoints[side]) {
                    self.call(side, &Input::Completion(completion), tamper)?;
                }
            }
            Move::Hear(side) => self.hear(side, tamper)?,
            Move::Deadline(side) => {
                if let Some(now) = self.party(side).and_then(|it| it.checked.engine.next_deadline())
                {
                    self.call(side, &Input::Tick { now }, tamper)?;
                }
            }
            Move::Close(side) => {
                if let Some(connection) = self.party(side).and_then(|party| party.connection) {
                    self.call(side, &Input::Close { connection }, tamper)?;
                }
            }
            Move::Unlisten => {
                if let Some(listener) = self.party(ACCEPTOR).and_then(|party| party.listener) {
                    self.call(ACCEPTOR, &Input::Unlisten { listener }, tamper)?;
                }
            }
        }
        self.tidy()?;
        self.take_results(tamper)?;
        self.tidy()?;
        Ok(())
    }

    pub fn describe(&self, step: Move) -> String {
        match step {
            Move::World(choice) => choice.to_string(),
            Move::Start { side, .. } => format!("{step:?}: {:?}", self.next_action(side)),
            Move::PollNotice(side) => {
                format!("{step:?}: {:?}", self.world.clone().poll(self.endpoints[side]))
            }
            _ => format!("{step:?}"),
        }
    }

    /// For a state in which nothing more happens by itself.
    pub fn check_end(&self) -> Result<(), Breach> {
        for party in self.parties.iter().flatten() {
            if party.connection.is_some() || party.listener.is_some() {
                let step =
                    party.connection.and_then(|id| party.checked.engine.connection(id)?.step());
                return Err(Promise::Progress.broken(format!("a party is stuck at {step:?}")));
            }
        }
        Ok(())
    }
}
