//! Logs and counters. None of this runs for a single operation.

use tracing::{Span, debug, info, trace, warn};
use verbatim_core::Input;
use verbatim_core::action::{Action, Outcome};
use verbatim_core::id::{AttemptId, ConnectionId, Owner, Ticket};
use verbatim_core::notice::Notice;

use super::Endpoint;

use crate::backend::Backend;
use crate::journal::Entry;
use crate::observe::Moment;
use crate::{Cause, Connection, ConnectionCounters, Counters, Error, Event, History, State};

impl<B: Backend> Endpoint<B> {
    /// A snapshot of the counters. It takes time in proportion to the connections.
    pub fn counters(&self) -> Counters {
        let mut counters = self.totals.clone();
        counters.copied = self.engine.copied();
        counters.completion_queues = self.engine.completion_queues() as u64;
        for side in &self.sides {
            if let Some(device) = side.device {
                counters.devices.entry(device).or_default().traffic += side.traffic;
            }
            let Some(machine) = self.engine.connection(side.id) else { continue };
            let (state, held) = (machine.state(), machine.held());
            counters.connecting += u64::from(state == State::Connecting);
            if let Some(attachment) = machine.info().attachment {
                let device = counters.devices.entry(attachment.device).or_default();
                for (resource, count) in held.iter() {
                    *device.held.entry(resource).or_default() += u64::from(count);
                }
            }
            if !side.removed {
                let (connection, traffic) = (self.handle(side.id), side.traffic);
                counters.connections.push(ConnectionCounters { connection, state, traffic, held });
            }
        }
        counters
    }

    /// The engine, to be looked at.
    pub fn engine(&self) -> &verbatim_core::Engine {
        &self.engine
    }

    /// Starts to keep a journal, which grows until it is [taken](Self::take_journal).
    pub fn keep_journal(&mut self) {
        self.tap.audience().journal.get_or_insert_default();
    }

    /// The journal's entries since it was last taken.
    pub fn take_journal(&mut self) -> impl Iterator<Item = Entry> + '_ {
        self.tap.take_journal()
    }

    /// A connection's last control steps, over all its attempts, to print with an error.
    pub fn history(&self, connection: Connection) -> Result<&History, Error> {
        self.machine(connection)?;
        Ok(&self.sides[connection.id.slot()].history)
    }

    fn remember(&mut self, slot: usize, moment: Option<Moment>) {
        if let (Some(side), Some(moment)) = (self.sides.get_mut(slot), moment) {
            side.history.push(self.engine.now(), moment);
        }
    }

    /// Whether news of this attempt belongs to the connection that now has its slot.
    fn is_current(&self, attempt: AttemptId) -> bool {
        let machine = self.sides.get(attempt.slot()).and_then(|it| self.engine.connection(it.id));
        machine.is_some_and(|machine| machine.attempt() == attempt)
    }

    pub(super) fn remember_call(&mut self, input: &Input<'_>) {
        if let Some((id, moment)) = Moment::of_call(input).filter(|it| self.side(it.0).is_some()) {
            self.remember(id.slot(), Some(moment));
        }
    }

    pub(super) fn log_outcome(&mut self, ticket: Ticket, outcome: &Outcome) {
        if let (Owner::Attempt(attempt), Err(failure)) = (ticket.owner, outcome) {
            self.remember(attempt.slot(), Some(Moment::Failed(*failure)));
        }
    }

    /// Moves a slot's traffic to its device's total, before the slot has another attempt.
    pub(super) fn retire_traffic(&mut self, slot: usize) {
        let side = &mut self.sides[slot];
        if let Some(device) = side.device.take() {
            self.totals.devices.entry(device).or_default().traffic +=
                std::mem::take(&mut side.traffic);
        }
    }

    fn span(&self, id: ConnectionId) -> Span {
        let side = self.sides.get(id.slot()).filter(|side| side.id == id);
        side.map_or_else(|| tracing::info_span!("connection", %id), |side| side.span.clone())
    }

    pub(super) fn log_start(&self, id: ConnectionId) {
        if let Some(machine) = self.engine.connection(id) {
            let (state, info) = (machine.state(), machine.info());
            debug!(parent: &self.span(id), %state, role = ?info.role, peer = ?info.peer, "opened");
        }
    }

    pub(super) fn log_action(&mut self, ticket: Ticket, action: &Action) {
        match ticket.owner {
            Owner::Attempt(attempt) => {
                self.remember(attempt.slot(), Moment::of_action(action));
                // A channel's user gets no `Setup`, at which a raw connection's count starts afresh.
                if matches!(action, Action::CreateQueuePair { .. })
                    && self.engine.is_channel(self.sides[attempt.slot()].id)
                {
                    self.retire_traffic(attempt.slot());
                    let side = &mut self.sides[attempt.slot()];
                    side.device = side.domain.as_ref().map(crate::Domain::device);
                }
                trace!(parent: &self.sides[attempt.slot()].span, ?action, "action")
            }
            owner => trace!(?owner, ?action, "action"),
        }
    }

    pub(super) fn log_notice(&mut self, notice: &Notice) {
        if let Some((attempt, moment)) =
            Moment::of_notice(notice).filter(|it| self.is_current(it.0))
        {
            self.remember(attempt.slot(), Some(moment));
        }
        match notice {
            Notice::Device { device, event } => info!(device = device.0, ?event, "device event"),
            _ => trace!(?notice, "notice"),
        }
    }

    pub(super) fn observe(&mut self, event: &Event) {
        if let Some(connection) = event.connection().filter(|it| self.side(it.id).is_some()) {
            self.remember(connection.id.slot(), Moment::of_event(event));
        }
        let span =
            event.connection().map_or_else(Span::none, |connection| self.span(connection.id));
        let _entered = span.enter();
        let now = self.engine.now();
        match event {
            Event::Setup { .. } => debug!(state = %State::Connecting, "waiting for set-up"),
            Event::Ready { connection } => {
                let took = now.since(self.sides[connection.id.slot()].started);
                self.totals.connected.record(took);
                debug!(state = %State::Ready, ?took, "ready");
            }
            Event::Ended { connection, cause, retrying, .. } => {
                debug!(state = %State::Closing, %cause, retrying, "ended");
                let peer = self.engine.connection(connection.id).and_then(|it| it.info().peer);
                self.complain(peer, cause, "connection failed");
            }
            Event::Released { leaked, retry_at, .. } => {
                debug!(state = %State::Closed, ?retry_at, "released");
                if !leaked.is_empty() {
                    warn!(%leaked, "could not release everything");
                }
            }
            Event::Listening { listener, address } => debug!(%listener, %address, "listening"),
            Event::Incoming(incoming) => debug!(peer = %incoming.peer(), "request"),
            Event::Refused { peer, cause, .. } => {
                *self.totals.refused.entry(cause.name()).or_default() += 1;
                self.complain(Some(*peer), cause, "turned a peer away");
            }
            Event::ListenerClosed { listener, cause, leaked } => {
                debug!(%listener, %cause, leaked, "listener closed");
            }
            _ => {}
        }
    }

    fn complain(&mut self, peer: Option<std::net::SocketAddr>, cause: &Cause, what: &str) {
        use Cause::{Cancelled, Closed, Disconnected, Finished, Goodbye};
        if !matches!(cause, Closed | Cancelled | Disconnected | Finished | Goodbye)
            && let Some(held_back) = self.throttle.admit(peer.map(|it| it.ip()), self.engine.now())
        {
            warn!(?peer, %cause, remedy = cause.remedy(), held_back, "{what}");
        }
    }
}
