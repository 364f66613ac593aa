//! The world with a clock: when each thing in flight happens, and which calls are made to fail.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::task::Waker;
use std::time::Duration;

use memmap2::MmapRaw;
use verbatim_core::action::Action;
use verbatim_core::failure::{Call, Errno};
use verbatim_core::id::{RegionId, Ticket};
use verbatim_core::time::Instant;
use verbatim_core::work::Batch;
use verbatim_rdma::backend::PartialPost;

use super::ram::ProcessRam;
use crate::world::{Choice, EndpointId, HostId, World, call_of, post_call};
use verbatim_core::Random;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Due {
    at: Instant,
    stamp: u64,
    choice: Choice,
}

/// What is done to a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Treatment {
    Fail(Errno),
    /// The time until it takes effect, and from then until its result.
    Delay([Duration; 2]),
}

/// Treats one call, once `skip` matching ones have gone by. Each work request counts as a call.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Trap {
    pub host: Option<HostId>,
    pub call: Option<Call>,
    pub skip: u64,
    pub treatment: Treatment,
}

pub(crate) struct Hold(pub Box<dyn Fn(Choice) -> bool + Send>);

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hold")
    }
}

/// How an endpoint in real time is woken.
#[derive(Debug, Default)]
pub(crate) struct Sleeper {
    pub waker: Option<Waker>,
    pub armed: bool,
    /// It has been woken since it last read its bell. If it has one, arming then does nothing.
    pub rung: bool,
    /// When it wakes by itself.
    pub until: Option<Instant>,
}

impl Sleeper {
    /// Uses up its arming, and gives what wakes it.
    pub fn ring(&mut self) -> Option<Waker> {
        let waker = std::mem::take(&mut self.armed).then(|| self.waker.clone())?;
        self.rung = waker.is_some();
        waker
    }
}

#[derive(Debug)]
pub(crate) struct Fabric {
    pub world: World,
    pub random: Random,
    /// When the real clock started, if that is the one in use.
    origin: Option<std::time::Instant>,
    now: Instant,
    /// Entries whose choices have been cancelled stay until they surface.
    queue: BinaryHeap<Reverse<Due>>,
    pub latency: Duration,
    /// One step in this many takes a hundred times as long.
    pub turbulence: Option<u64>,
    /// One result in this many comes late, though its call is quick.
    pub lateness: Option<u64>,
    pub traps: Vec<Trap>,
    /// What the traps have done.
    pub sprung: Vec<Treatment>,
    /// How many calls have been made.
    pub calls: u64,
    pub holds: Vec<Hold>,
    held: Vec<Due>,
    pub sleepers: Vec<Sleeper>,
    pub panics: bool,
    /// The devices' views of dma-bufs. Each is kept while its region may be in use.
    pub dma_bufs: Vec<(HostId, RegionId, MmapRaw)>,
}

impl Fabric {
    pub fn new(seed: u64, real_time: bool) -> Self {
        let mut world = World::new();
        *world.agenda.fresh = Some(Vec::new());
        *world.stirred = Some(Vec::new());
        Self {
            world,
            random: Random::new(seed),
            origin: real_time.then(std::time::Instant::now),
            now: Instant::ZERO,
            queue: BinaryHeap::new(),
            latency: Duration::from_micros(if real_time { 0 } else { 5 }),
            turbulence: None,
            lateness: None,
            dma_bufs: Vec::new(),
            traps: Vec::new(),
            sprung: Vec::new(),
            calls: 0,
            holds: Vec::new(),
            held: Vec::new(),
            sleepers: Vec::new(),
            panics: true,
        }
    }

    pub fn is_virtual(&self) -> bool {
        self.origin.is_none()
    }

    pub fn now(&mut self) -> Instant {
        if let Some(origin) = self.origin {
            self.now = Instant::ZERO + origin.elapsed();
        }
        self.now
    }

    /// Gives a time to all that has become enabled.
    fn schedule(&mut self) {
        let Some(mut fresh) = self.world.agenda.fresh.take_if(|it| !it.is_empty()) else { return };
        for item in fresh.drain(..) {
            let mut time = if item.choice.kind().travels() { self.latency } else { Duration::ZERO };
            if self.is_virtual() {
                let span = u64::try_from(time.as_nanos()).unwrap_or(u64::MAX).max(1_000);
                time = time.saturating_add(Duration::from_nanos(self.random.below(span)));
                if self.turbulence.is_some_and(|odds| self.random.one_in(odds)) {
                    time = time.saturating_mul(100);
                }
            }
            time = time.saturating_add(item.wait);
            // What is due at once needs no look at a real clock.
            let at = if time.is_zero() { self.now } else { self.now() + time };
            self.queue.push(Reverse(Due { at, stamp: item.stamp, choice: item.choice }));
        }
        *self.world.agenda.fresh = Some(fresh);
        let agenda = &self.world.agenda;
        if self.queue.len() > 2 * agenda.len() + 64 {
            self.queue.retain(|Reverse(due)| agenda.is_current(due.choice, due.stamp));
        }
    }

    /// When the next thing happens.
    pub fn next_due(&mut self) -> Option<Instant> {
        self.schedule();
        while let Some(&Reverse(due)) = self.queue.peek() {
            if self.world.agenda.is_current(due.choice, due.stamp) {
                if !self.holds.iter().any(|hold| hold.0(due.choice)) {
                    return Some(due.at);
                }
                self.held.push(due);
            }
            self.queue.pop();
        }
        None
    }

    /// Lets the next thing happen, if it is due by `limit`.
    pub fn step(&mut self, limit: Instant) -> Option<Choice> {
        self.next_due().filter(|at| *at <= limit)?;
        let Reverse(due) = self.queue.pop()?;
        self.now = self.now.max(due.at);
        self.world.apply_in(due.choice, &mut ProcessRam);
        Some(due.choice)
    }

    pub fn run_until(&mut self, limit: Instant) {
        while self.step(limit).is_some() {}
        self.set_time(limit);
    }

    /// Moves a virtual clock, and lets nothing happen.
    pub fn set_time(&mut self, time: Instant) {
        self.schedule();
        self.now = self.now.max(time);
    }

    /// In real time nothing moves by itself, so every call lets happen what is due.
    pub fn catch_up(&mut self) {
        while !self.is_virtual()
            && let Some(at) = self.next_due()
            && (at <= self.now || at <= self.now())
        {
            self.step(at);
        }
    }

    pub fn release(&mut self) {
        self.holds.clear();
        self.queue.extend(self.held.drain(..).map(Reverse));
    }

    pub fn held(&mut self) -> Vec<Choice> {
        self.next_due();
        let (agenda, queued) = (&self.world.agenda, self.queue.iter().map(|due| &due.0));
        let queued = queued.filter(|due| self.holds.iter().any(|hold| hold.0(due.choice)));
        let mut all: Vec<_> = self.held.iter().chain(queued).collect();
        all.retain(|due| agenda.is_current(due.choice, due.stamp));
        all.sort();
        all.into_iter().map(|due| due.choice).collect()
    }

    /// Counts a call, and says what is to be done to it.
    pub fn spring(&mut self, host: HostId, call: Call) -> Option<Treatment> {
        self.calls += 1;
        let mut sprung = None;
        self.traps.retain_mut(|trap| {
            if trap.host.is_some_and(|it| it != host) || trap.call.is_some_and(|it| it != call) {
                true
            } else if trap.skip > 0 || sprung.is_some() {
                trap.skip = trap.skip.saturating_sub(1);
                true
            } else {
                sprung = Some(trap.treatment);
                false
            }
        });
        self.sprung.extend(sprung);
        sprung
    }

    pub fn doom(&mut self, host: HostId, call: Call) -> Option<Errno> {
        match self.spring(host, call)? {
            Treatment::Fail(errno) => Some(errno),
            Treatment::Delay(_) => None,
        }
    }

    pub fn submit(&mut self, at: EndpointId, ticket: Ticket, action: Action) {
        let (doom, delays) = match self.spring(at.host(), call_of(&action)) {
            Some(Treatment::Fail(errno)) => (Some(errno), None),
            Some(Treatment::Delay(delays)) => (None, Some(delays)),
            None => (None, None),
        };
        let late = self.world.is_slow(at, &action)
            || self.lateness.is_some_and(|odds| self.random.one_in(odds));
        match delays.or(late.then_some([Duration::ZERO; 2])) {
            Some(delays) => self.world.submit_slow(at, ticket, action, doom, delays),
            None => self.world.execute(at, ticket, action, doom),
        }
    }

    pub fn post(&mut self, at: EndpointId, batch: Batch<'_>) -> Result<(), PartialPost> {
        let call = post_call(batch);
        let doom = (0..batch.len()).find_map(|taken| Some((taken, self.doom(at.host(), call)?)));
        self.world.post_in(at, batch, doom, &ProcessRam)
    }
}
