//! Following a script: nothing is said until the endpoint has done all that came before it.
//!
//! An action is matched by its ticket and kind, and a work request by its id and opcode. Their
//! other arguments may differ, so a program that has been mended still meets the same device.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::discriminant;
use std::time::{self, Duration};

use verbatim_core::action::{Action, Done, Memory, Outcome, Transition};
use verbatim_core::carrier::{CarrierAction, CarrierNotice, Line};
use verbatim_core::device::DeviceInfo;
use verbatim_core::failure::{Errno, Failure};
use verbatim_core::id::{AttemptId, DeviceId, ListenerId, Owner, RegionId, Ticket};
use verbatim_core::notice::{CmEvent, DeviceEvent, Notice};
use verbatim_core::time::Instant;
use verbatim_core::work::{Batch, Completion, Opcode, Queue, Segment, Status, WorkId, WorkRequest};
use verbatim_rdma::backend::{PartialPost, Report};

use super::script::{Cue, Script};
use super::{Divergence, Error, words};
use crate::world::call_of;

/// A work request that the device has.
struct Posted {
    request: WorkRequest,
    segments: Vec<Segment>,
    /// A batch's last request is always signalled, and the recorded batch may have been longer.
    unanswered: bool,
}

pub(super) struct Stage {
    script: Script,
    clock: Instant,
    /// Each with whether the script has come to it.
    actions: BTreeMap<Ticket, (Action, bool)>,
    queues: BTreeMap<(usize, Queue), VecDeque<Posted>>,
    /// The addresses of probes, whose bytes are never recorded.
    probes: BTreeSet<u64>,
    /// Counts up from where the host's own ids count down.
    last_region: u64,
    reports: VecDeque<Report>,
    /// Something was said in this turn of the endpoint's.
    spoke: bool,
    stuck_since: Option<time::Instant>,
    pub patience: Duration,
    /// When the script ran out. From then on the device is lost, and the clock is real.
    over_since: Option<time::Instant>,
    pub devices: Vec<DeviceInfo>,
    used: BTreeSet<DeviceId>,
    attempts: BTreeMap<usize, AttemptId>,
    listeners: BTreeMap<usize, ListenerId>,
    /// The slot that last had each queue pair number.
    numbers: BTreeMap<u32, usize>,
}

impl Stage {
    pub fn new(script: Script) -> Self {
        Self {
            clock: if let Some(Cue::Time(start)) = script.front() { *start } else { Instant::ZERO },
            script,
            actions: BTreeMap::new(),
            queues: BTreeMap::new(),
            probes: BTreeSet::new(),
            last_region: u32::MAX.into(),
            reports: VecDeque::new(),
            spoke: false,
            stuck_since: None,
            patience: Duration::from_secs(5),
            over_since: None,
            devices: Vec::new(),
            used: BTreeSet::new(),
            attempts: BTreeMap::new(),
            listeners: BTreeMap::new(),
            numbers: BTreeMap::new(),
        }
    }

    pub fn now(&self) -> Instant {
        self.clock + self.over_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn has_more(&self) -> bool {
        self.over_since.is_none() || !self.reports.is_empty() || !self.actions.is_empty()
    }

    pub fn report(&mut self, ticket: Ticket, outcome: Outcome) {
        self.reports.push_back(Report::Outcome(ticket, outcome));
    }

    /// A registration's memory is its address.
    pub fn submit(&mut self, ticket: Ticket, action: Action) {
        match ticket.owner {
            Owner::Attempt(id) => drop(self.attempts.insert(id.slot(), id)),
            Owner::Listener(id) => drop(self.listeners.insert(id.slot(), id)),
            _ => {}
        }
        match action {
            Action::CreateCompletionQueue { device, .. } => drop(self.used.insert(device)),
            Action::DestroyQueuePair { attempt } => {
                self.queues.remove(&(attempt.slot(), Queue::Send));
                self.queues.remove(&(attempt.slot(), Queue::Receive));
            }
            Action::DestroySharedQueue { queue } => {
                for posted in self.queues.values_mut() {
                    posted.retain(|it| it.request.id.shared_queue() != Some(queue));
                }
            }
            _ => {}
        }
        self.actions.insert(ticket, (action, false));
    }

    pub fn post(&mut self, batch: Batch<'_>) -> Result<(), PartialPost> {
        let queue = self.queues.entry((batch.attempt().slot(), batch.queue())).or_default();
        for (taken, (&request, segments)) in batch.iter().enumerate() {
            if let Some(failure) = self.script.refusals.remove(&request.id.0) {
                return Err(PartialPost { taken, failure });
            }
            queue.push_back(Posted { request, segments: segments.to_vec(), unanswered: false });
        }
        Ok(())
    }

    /// Passes over what the endpoint has done as it should.
    fn catch_up(&mut self) {
        loop {
            match self.script.front() {
                Some(Cue::Action(ticket, recorded)) => match self.actions.get_mut(ticket) {
                    Some((action, due)) if discriminant(action) == discriminant(recorded) => {
                        *due = true;
                        if let Action::Register { memory: Memory::Scratch, .. } = recorded {
                            self.probes.extend(address(action));
                        }
                    }
                    _ => return,
                },
                Some(Cue::Request(recorded)) => {
                    let queue = self.queues.get_mut(&queue_of(recorded.id)).into_iter().flatten();
                    match queue.rev().find(|it| it.request.id == recorded.id) {
                        Some(it) if it.request.opcode == recorded.opcode => {
                            it.unanswered = it.request.signalled && !recorded.signalled;
                        }
                        _ => return,
                    }
                }
                _ => return,
            }
            self.advance();
        }
    }

    fn advance(&mut self) -> Option<(u64, Cue)> {
        self.stuck_since = None;
        self.script.pop()
    }

    pub fn poll(&mut self) -> Option<Report> {
        loop {
            self.catch_up();
            if !self.actions.is_empty() && self.script.is_over() {
                self.wind_down();
            }
            if let Some(report) = self.reports.pop_front() {
                return Some(report);
            }
            self.script.front().filter(|cue| matches!(cue, Cue::Outcome(..) | Cue::Notice(_)))?;
            self.spoke = true;
            match self.advance()?.1 {
                Cue::Notice(notice) => return Some(Report::Notice(notice)),
                Cue::Outcome(ticket, outcome) => self.answer(ticket, outcome),
                _ => {}
            }
        }
    }

    fn answer(&mut self, ticket: Ticket, mut outcome: Outcome) {
        let Some((action, true)) = self.actions.get(&ticket) else { return };
        match &mut outcome {
            // The endpoint keeps memory by these, so they cannot be left to the file.
            Ok(Done::Region(region)) => {
                self.last_region += 1;
                region.region = RegionId(self.last_region);
                region.address = address(action).unwrap_or(0);
            }
            Ok(Done::QueuePair { number, .. }) => {
                if let Owner::Attempt(attempt) = ticket.owner {
                    self.numbers.insert(*number, attempt.slot());
                }
            }
            Ok(Done::Devices(devices)) => self.devices.clone_from(devices),
            _ => {}
        }
        self.actions.remove(&ticket);
        self.report(ticket, outcome);
    }

    /// The next completion, and the bytes to put in its request's segments.
    pub fn complete(&mut self) -> Option<(Completion, Vec<Segment>, Vec<u8>)> {
        loop {
            self.catch_up();
            let &Cue::Completion(completion) = self.script.front()? else { return None };
            let key = queue_of(completion.id);
            let queue = self.queues.entry(key).or_default();
            let Some(place) = queue.iter().position(|it| it.request.id == completion.id) else {
                self.advance();
                continue;
            };
            self.spoke = true;
            if let Some(earlier) = queue.iter().take(place).position(|it| it.unanswered) {
                let flushed = completion.status == Status::FLUSHED;
                let status = if flushed { Status::FLUSHED } else { Status::SUCCESS };
                let id = queue.remove(earlier)?.request.id;
                return Some((Completion::new(id, status), Vec::new(), Vec::new()));
            }
            let Posted { request, mut segments, .. } = queue.remove(place)?;
            let mut before = 0..place;
            queue.retain(|it| before.next().is_none() || it.request.signalled);

            let read = request.opcode.is_answered();
            let probe = segments.first().is_some_and(|it| self.probes.remove(&it.address));
            let fills = read || (request.opcode == Opcode::Receive && !completion.written);
            let (line, _) = self.advance()?;
            if !fills || probe || !completion.status.is_success() {
                return Some((completion, Vec::new(), Vec::new()));
            }
            let mut left = if read { u32::MAX } else { completion.length };
            for segment in &mut segments {
                segment.length = segment.length.min(left);
                left -= segment.length;
            }
            let taker = completion.id.shared_queue().and(self.numbers.get(&completion.queue_pair));
            let bytes =
                self.script.payload(line, *taker.unwrap_or(&key.0), read).unwrap_or_default();
            return Some((completion, segments, bytes));
        }
    }

    /// If nothing was said in this turn, the program has had all its events. It gets another turn
    /// after each move of the clock, since the endpoint reads that only once in a turn.
    pub fn end_turn(&mut self) {
        if std::mem::take(&mut self.spoke) {
            return;
        }
        match self.script.front() {
            Some(&Cue::Time(time)) => {
                self.clock = self.clock.max(time);
                self.advance();
            }
            Some(Cue::Pause) => {
                while let Some(Cue::Pause) = self.script.front() {
                    self.advance();
                }
            }
            Some(Cue::Action(..) | Cue::Request(_)) => {
                if self.stuck_since.get_or_insert_with(time::Instant::now).elapsed()
                    >= self.patience
                    && let Some(divergence) = self.divergence("waited")
                {
                    self.script.abandon(divergence);
                }
            }
            Some(_) => {}
            // The first such turn may still have a timer's event for the program.
            None if self.stuck_since.replace(time::Instant::now()).is_none() => {}
            None => self.wind_down(),
        }
    }

    /// Loses the device, so that any program comes to its end.
    fn wind_down(&mut self) {
        if self.over_since.is_none() {
            self.over_since = Some(time::Instant::now());
            let lost =
                self.used.iter().map(|&device| Notice::Device { device, event: DeviceEvent::Lost });
            let ids = self.attempts.values().flat_map(|&attempt| {
                let closed = CarrierNotice::Closed { line: Line::Attempt(attempt), failure: None };
                [Notice::Cm { attempt, event: CmEvent::DeviceRemoval }, Notice::Carrier(closed)]
            });
            let listeners =
                self.listeners.values().map(|&listener| Notice::ListenerLost { listener });
            self.reports.extend(lost.chain(ids).chain(listeners).map(Report::Notice));
        }
        for (ticket, (action, _)) in std::mem::take(&mut self.actions) {
            let outcome = match action {
                Action::Deregister { .. }
                | Action::DestroyCompletionQueue { .. }
                | Action::DestroyQueuePair { .. }
                | Action::DestroySharedQueue { .. }
                | Action::DestroyId { .. }
                | Action::RejectRequest { .. }
                | Action::ModifyQueuePair { transition: Transition::Error, .. }
                | Action::Carrier(CarrierAction::Close { .. } | CarrierAction::Unlisten { .. }) => {
                    Ok(Done::Nothing)
                }
                _ => Err(Failure::new(call_of(&action), Errno::ENODEV)),
            };
            self.report(ticket, outcome);
        }
    }

    fn divergence(&self, verb: &str) -> Option<Divergence> {
        let (line, cue) = self.script.next_deed()?;
        let recorded = match cue {
            Cue::Action(ticket, action) => format!("action {ticket} {}", words::whole(action)),
            Cue::Request(request) => format!("a {} is posted", request.opcode),
            Cue::Outcome(ticket, outcome) => format!("{ticket} gives {}", words::whole(outcome)),
            Cue::Notice(notice) => words::whole(notice),
            other => format!("{other:?}"),
        };
        let mut replayed = format!("the program {verb}");
        if let Some((ticket, (action, _))) = self.actions.iter().find(|(_, (_, due))| !due) {
            replayed += &format!(", after action {ticket} {}", words::whole(action));
        }
        Some(Divergence { line: *line, recorded: words::clip(&recorded, 2000), replayed })
    }

    pub fn verdict(&mut self) -> Result<(), Error> {
        self.catch_up();
        let early = self.divergence("ended").map(Error::from);
        early.or_else(|| self.script.error.take()).map_or(Ok(()), Err)
    }
}

const fn queue_of(id: WorkId) -> (usize, Queue) {
    (id.slot(), id.queue())
}

const fn address(action: &Action) -> Option<u64> {
    match *action {
        Action::Register { memory: Memory::Operation(address), .. } => Some(address),
        _ => None,
    }
}
