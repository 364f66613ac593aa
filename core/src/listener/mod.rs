//! An address that takes requests, and the half-open connections that came to it.

mod carrier;
mod config;
mod request;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::net::SocketAddr;

pub use config::{ListenConfig, Setup};
pub use request::{Rejection, Request};

use self::carrier::Dialogue;
use crate::action::{Action, CmId, Done, Outcome};
use crate::carrier::{CarrierAction, CarrierNotice};
use crate::device::{DeviceInfo, Transport};
use crate::failure::Call;
use crate::id::{ListenerId, Owner, RequestId, Ticket};
use crate::notice::{Arrival, Notice};
use crate::time::{Instant, Wake, WakeReason};
use crate::timers::Timers;
use crate::{
    Cause, ConfigError, Event, Handled, Outbox, PrivateDataLimits, RejectReason, Step, address,
    path,
};

/// The machine for one listener.
///
/// It counts a request as half open until it is told the [`answer`](Self::answer), or until the
/// request's deadline. An [`Engine`](crate::Engine) does that for the requests that it accepts.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Listener {
    id: ListenerId,
    address: SocketAddr,
    config: ListenConfig,
    now: Instant,
    phase: Phase,
    /// The action of `phase` is under way.
    busy: bool,
    /// It has an rdma_cm id or a socket.
    held: bool,
    leaked: bool,
    cause: Option<Box<Cause>>,
    pending: BTreeMap<RequestId, HalfOpen>,
    deadlines: Timers<RequestId>,
    /// Over the carrier: the ports as they were last offered.
    devices: Vec<DeviceInfo>,
    surveying: bool,
    /// The tickets of rejections and messages under way.
    errands: BTreeSet<u64>,
}

/// Ticket steps: one action of the phase, one survey, and errands from here up.
const PHASE_STEP: u64 = 0;
const SURVEY_STEP: u64 = 1;
const FIRST_ERRAND: u64 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Phase {
    Check,
    Create,
    Bind,
    Listen,
    Listening,
    Release,
    Closed,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct HalfOpen {
    local: SocketAddr,
    peer: SocketAddr,
    deadline: Instant,
    transport: Transport,
    dialogue: Dialogue,
}

impl Listener {
    /// Starts to listen at `address`. Port 0 takes a free one, which [`Event::Listening`] gives.
    pub fn start(
        id: ListenerId,
        address: SocketAddr,
        config: ListenConfig,
        out: &mut Outbox,
    ) -> Result<Self, ConfigError> {
        config.validate()?;
        let address = address::canonical(address);
        let loopback = address.ip().is_loopback();
        let mut listener = Self {
            id,
            address,
            now: Instant::ZERO,
            phase: if config.setup == Setup::Cm && !loopback {
                Phase::Create
            } else {
                Phase::Check
            },
            config,
            busy: false,
            held: false,
            leaked: false,
            cause: address::check_scope(address).err().map(Box::new),
            pending: BTreeMap::new(),
            deadlines: Timers::default(),
            devices: Vec::new(),
            surveying: false,
            errands: BTreeSet::new(),
        };
        listener.advance(out);
        Ok(listener)
    }

    /// Stops listening and rejects what nobody has adopted. Accepted connections go on.
    pub fn close(&mut self, out: &mut Outbox) {
        self.fail(Cause::Closed, out);
        self.advance(out);
    }

    /// Rejects a request, or with `None` notes that a connection has adopted it.
    pub fn answer(
        &mut self,
        request: RequestId,
        rejection: Option<Rejection>,
        out: &mut Outbox,
    ) -> Result<Handled, ConfigError> {
        let Some(pending) = self.pending.get(&request) else { return Ok(Handled::Stale) };
        if let Some(rejection) = &rejection {
            rejection.check(PrivateDataLimits::of(pending.transport))?;
        }
        self.forget(request);
        match rejection {
            Some(Rejection::Refused(data)) => {
                self.reject(request, RejectReason::Refused, data, out)
            }
            Some(Rejection::Busy) => self.reject(request, RejectReason::Busy, Vec::new(), out),
            None => {}
        }
        Ok(Handled::Taken)
    }

    /// Tells the time, and gives up the requests whose deadline has passed.
    pub fn tick(&mut self, now: Instant, out: &mut Outbox) {
        self.set_time(now);
        while let Some(request) = self.deadlines.pop_due(self.now) {
            let cause = Cause::TimedOut { step: Step::AwaitRequest };
            self.turn_away(request, cause, RejectReason::GaveUp, out);
        }
    }

    pub(crate) fn set_time(&mut self, now: Instant) {
        self.now = self.now.max(now);
    }

    /// Takes the result of an action.
    pub fn outcome(&mut self, ticket: Ticket, outcome: Outcome, out: &mut Outbox) -> Handled {
        match ticket.step {
            _ if ticket.owner != Owner::Listener(self.id) => return Handled::Stale,
            PHASE_STEP if self.busy => {
                self.busy = false;
                if let Err(cause) = self.record(outcome, out) {
                    self.fail(cause, out);
                }
            }
            SURVEY_STEP if self.surveying => self.offer_ports(outcome, out),
            step if self.errands.remove(&step) => {
                // Odd steps release a request. A word that cannot be sent leaks nothing, and
                // `rdma_reject` fails whenever the peer has left first.
                self.leaked |= step % 2 == 1 && outcome.is_err_and(|it| it.call != Call::Reject);
            }
            _ => return Handled::Stale,
        }
        self.advance(out);
        Handled::Taken
    }

    /// Takes a request, or news of one, if it concerns this listener.
    pub fn notice(&mut self, notice: &Notice, out: &mut Outbox) -> Handled {
        match *notice {
            _ if self.phase == Phase::Closed => return Handled::Stale,
            Notice::Request { listener, request, ref arrival } if listener == self.id => {
                self.on_request(request, arrival, out);
            }
            Notice::Carrier(CarrierNotice::Accepted { listener, request, local, peer })
                if listener == self.id =>
            {
                // A listener on `[::]` sees IPv4 peers as mapped addresses.
                let [local, peer] = [local, peer].map(address::canonical);
                self.admit(request, local, peer, Transport::Roce, out);
            }
            Notice::Carrier(ref notice) => return self.on_line(notice, out),
            Notice::ListenerLost { listener } if listener == self.id => {
                self.fail(Cause::DeviceLost, out);
                self.advance(out);
            }
            _ => return Handled::Stale,
        }
        Handled::Taken
    }

    /// When it next needs to be told the time.
    pub fn wake(&self) -> Wake {
        let next = self.deadlines.next();
        next.map_or(Wake::Idle, |(at, _)| Wake::At(at, WakeReason::RequestDeadline))
    }

    /// Its id.
    pub const fn id(&self) -> ListenerId {
        self.id
    }

    /// The bound address, while it listens.
    pub fn address(&self) -> Option<SocketAddr> {
        (self.phase == Phase::Listening).then_some(self.address)
    }

    /// How many connections are half open.
    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    /// Whether [`Event::ListenerClosed`] is out.
    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    fn act(&self, step: u64, action: Action, out: &mut Outbox) {
        out.actions.push_back((Ticket { owner: Owner::Listener(self.id), step }, action));
    }

    fn run_errand(&mut self, action: Action, releases: bool, out: &mut Outbox) {
        let next = self.errands.last().map_or(FIRST_ERRAND, |last| (last | 1) + 1);
        let step = next + u64::from(releases);
        self.errands.insert(step);
        self.act(step, action, out);
    }

    fn advance(&mut self, out: &mut Outbox) {
        if self.busy || self.phase == Phase::Closed {
            return;
        }
        if self.cause.is_some() {
            self.phase = Phase::Release;
        }
        let (listener, address, backlog) = (self.id, self.address, self.config.backlog);
        let (id, cm) = (CmId::Listener(listener), self.config.setup == Setup::Cm);
        let action = match self.phase {
            Phase::Check => Action::QueryDevices,
            Phase::Create => Action::CreateId { id },
            Phase::Bind => Action::Bind { listener, address },
            Phase::Listen if cm => Action::Listen { listener, backlog },
            Phase::Listen => Action::Carrier(CarrierAction::Listen { listener, address, backlog }),
            Phase::Release if !self.errands.is_empty() || self.surveying => return,
            Phase::Release if self.held && cm => Action::DestroyId { id },
            Phase::Release if self.held => Action::Carrier(CarrierAction::Unlisten { listener }),
            Phase::Release => {
                self.phase = Phase::Closed;
                let cause = self.cause.clone().unwrap_or_else(|| Box::new(Cause::Closed));
                let event = Event::ListenerClosed { listener, cause, leaked: self.leaked };
                return out.events.push_back(event);
            }
            Phase::Listening | Phase::Closed => return,
        };
        self.busy = true;
        self.act(PHASE_STEP, action, out);
    }

    fn record(&mut self, outcome: Outcome, out: &mut Outbox) -> Result<(), Cause> {
        if self.phase == Phase::Release {
            self.held = false;
            self.leaked |= outcome.is_err();
            return Ok(());
        }
        let done = outcome?;
        if let Done::Bound(address) = done {
            self.address = address;
        }
        self.held |= matches!(self.phase, Phase::Create | Phase::Listen);
        self.phase = match (self.phase, done) {
            (Phase::Check, Done::Devices(devices)) if self.config.setup == Setup::Cm => {
                address::check_loopback(&devices, self.address.ip()).map(|()| Phase::Create)?
            }
            (Phase::Check, Done::Devices(devices)) => {
                path::check_out_of_band(&devices).map(|()| Phase::Listen)?
            }
            (Phase::Check, _) => return Err(Cause::BadOutcome { step: Step::QueryDevices }),
            (Phase::Create, _) => Phase::Bind,
            (Phase::Bind, _) => Phase::Listen,
            _ => Phase::Listening,
        };
        if self.phase == Phase::Listening && self.cause.is_none() {
            out.events.push_back(Event::Listening { listener: self.id, address: self.address });
        }
        Ok(())
    }

    fn fail(&mut self, cause: Cause, out: &mut Outbox) {
        self.cause.get_or_insert_with(|| Box::new(cause));
        while let Some((&request, _)) = self.pending.first_key_value() {
            self.forget(request);
            self.reject(request, RejectReason::GaveUp, Vec::new(), out);
        }
    }

    fn on_request(&mut self, id: RequestId, arrival: &Arrival, out: &mut Outbox) {
        let Arrival { local, peer, attachment, .. } = *arrival;
        if let Some(deadline) = self.admit(id, local, peer, attachment.transport, out) {
            let (listener, mut arrival) = (self.id, arrival.clone());
            arrival.greeting.reads = attachment.limits.allowed_by(arrival.greeting.reads);
            let request = Request { listener, id, arrival, deadline, half: None };
            out.events.push_back(Event::Request(Box::new(request)));
        }
    }

    /// Counts a new peer as half open and gives its deadline, or rejects it.
    fn admit(
        &mut self,
        request: RequestId,
        local: SocketAddr,
        peer: SocketAddr,
        transport: Transport,
        out: &mut Outbox,
    ) -> Option<Instant> {
        if self.cause.is_some() {
            self.reject(request, RejectReason::GaveUp, Vec::new(), out);
            return None;
        }
        let deadline = self.now + self.config.timeout;
        let dialogue = Dialogue::default();
        self.pending.insert(request, HalfOpen { local, peer, deadline, transport, dialogue });
        self.deadlines.set(request, Some(deadline));
        if self.pending.len() <= self.config.max_pending as usize {
            return Some(deadline);
        }
        let reason = RejectReason::Busy;
        self.turn_away(request, Cause::Rejected { reason, data: Vec::new() }, reason, out);
        None
    }

    fn forget(&mut self, request: RequestId) -> Option<HalfOpen> {
        self.deadlines.set(request, None);
        self.pending.remove(&request)
    }

    /// Rejects a request that the user did not reject, and tells them.
    fn turn_away(
        &mut self,
        request: RequestId,
        cause: Cause,
        reason: RejectReason,
        out: &mut Outbox,
    ) {
        if let Some(HalfOpen { peer, .. }) = self.forget(request) {
            let cause = Box::new(cause);
            out.events.push_back(Event::Refused { listener: self.id, peer, cause });
            self.reject(request, reason, Vec::new(), out);
        }
    }

    fn reject(
        &mut self,
        request: RequestId,
        reason: RejectReason,
        data: Vec<u8>,
        out: &mut Outbox,
    ) {
        if self.config.setup == Setup::Carrier {
            return self.hang_up(request, reason, data, out);
        }
        let data = if reason == RejectReason::Busy { RejectReason::BUSY_DATA.into() } else { data };
        self.run_errand(Action::RejectRequest { request, data }, true, out);
    }
}
