//! Polling: one turn of work at a time, and going to sleep without losing a wake-up.

use std::io;
use std::time::Duration;

use verbatim_core::carrier::Line;
use verbatim_core::notice::Notice;
use verbatim_core::work::Batch;
use verbatim_core::{Input, Reply};

use super::Endpoint;
use super::batches::Collector;
use crate::backend::{Backend, PartialPost, Report, TOKEN_LIMIT};
use crate::mailbox::Mail;
use crate::tcp::TcpCarrier;
use crate::{Completed, Event, Instant, Wake, WakeReason};

pub(super) const COMPLETIONS_PER_TURN: usize = 64;
const REPORTS_PER_TURN: usize = 256;
/// After this many turns without rest, the user's other sources get theirs.
const TURNS_PER_WAKE: u32 = 64;
/// An endpoint that never sleeps reads its descriptors this often, since that is a system call.
const DESCRIPTOR_PERIOD: Duration = Duration::from_micros(500);

impl<B: Backend> Endpoint<B> {
    /// The next event. `None` means that the endpoint will become ready when there is more to do.
    #[inline(always)]
    pub fn poll_event(&mut self) -> Option<Event> {
        self.plain_event(Self::poll_until_asleep)
    }

    #[inline(never)]
    fn poll_until_asleep(&mut self) -> Option<Event> {
        loop {
            if self.has_events()
                && let event @ Some(_) = self.plain_event(Self::next_event)
            {
                return event;
            }
            if !self.work_or_sleep() {
                return None;
            }
        }
    }

    /// The next event, for a loop that spins. It is quicker than [`poll_event`](Self::poll_event),
    /// but after `None` nothing will wake you. You can change between the two at any time.
    #[inline(always)]
    pub fn poll_busy(&mut self) -> Option<Event> {
        self.plain_event(Self::poll_with_one_turn)
    }

    #[inline(never)]
    fn poll_with_one_turn(&mut self) -> Option<Event> {
        if self.has_events()
            && let event @ Some(_) = self.next_event()
        {
            return event;
        }
        self.spun = true;
        self.turn();
        if self.has_events() { self.plain_event(Self::next_event) } else { None }
    }

    /// The next event, sleeping for up to `timeout`. A signal also ends the wait, with `None`.
    ///
    /// On virtual time it never sleeps.
    pub fn wait(&mut self, timeout: Option<Duration>) -> Option<Event> {
        let deadline = timeout.map(|timeout| self.now() + timeout);
        loop {
            if let Some(event) = self.poll_event() {
                return Some(event);
            }
            let left = deadline.map(|deadline| deadline.since(self.now()));
            if self.poller.is_none() || left == Some(Duration::ZERO) {
                return None;
            }
            self.sleep(left).ok()?;
        }
    }

    /// Blocks until there may be more to do. The last poll must have given `None`.
    pub(super) fn sleep(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.read_descriptors(timeout)?;
        (self.asleep, self.descriptors_due) = (false, self.now() + DESCRIPTOR_PERIOD);
        Ok(())
    }

    /// Has [`poll_event`](Self::poll_event) and [`wait`](Self::wait) look for work this much longer
    /// before they give up and sleep (not at all).
    ///
    /// An answer that comes within that time costs no interrupt and no wake-up. The other sources
    /// of your loop wait meanwhile, so a few round trips is plenty. Virtual time ignores it.
    pub fn set_spin(&mut self, time: Duration) {
        self.spin = if self.poller.is_some() { time } else { Duration::ZERO };
    }

    /// When the endpoint next needs a poll, apart from what its backend has to tell. Only a
    /// simulation needs this: in real time the endpoint makes itself ready.
    pub fn wake(&self) -> Wake {
        let backend = self.backend_due.map(|at| (at, WakeReason::Backend));
        match (self.engine.wake(), backend) {
            _ if !self.asleep || self.mailbox.has_mail() => Wake::Now,
            (Wake::At(own, _), Some((at, reason))) if at < own => Wake::At(at, reason),
            (Wake::Idle, Some((at, reason))) => Wake::At(at, reason),
            (wake, _) => wake,
        }
    }

    /// Hands all accepted operations to the device now, instead of at the next turn of polling.
    #[inline]
    pub fn flush(&mut self) {
        if self.mailbox.has_mail() {
            self.read_mail();
        }
        self.execute_actions();
        if self.engine.channels_want_flush() {
            self.flush_channels();
        }
        if self.engine.wants_flush() {
            self.post_batches();
        }
        self.execute_actions();
    }

    #[inline(never)]
    fn post_batches(&mut self) {
        loop {
            let mut post = |batch: Batch<'_>| {
                let (attempt, queue) = (batch.attempt(), batch.queue());
                // SAFETY: custody keeps each segment's buffer, and so its registration, until the
                // engine says that the device has let go.
                unsafe { self.backend.post(batch) }.map_err(|partial| (attempt, queue, partial))
            };
            let mut posted = self.engine.unwatched().map_or(Ok(()), |it| it.try_flush(&mut post));
            if posted.is_ok() {
                let due = self.engine.wants_flush();
                let Some(Ok(Reply::Post(batch))) = due.then(|| self.engine.handle(Input::Flush))
                else {
                    return;
                };
                posted = post(batch);
            }
            if let Err((attempt, queue, PartialPost { taken, failure })) = posted {
                self.feed(Input::PostFailed { attempt, queue, taken: taken as u32, failure });
                self.rouse();
            }
        }
    }

    /// Returns false if it has gone to sleep.
    #[inline(never)]
    fn work_or_sleep(&mut self) -> bool {
        // A loop that has been spinning may have taken this endpoint's edge without acting on it.
        if std::mem::take(&mut self.spun) {
            self.descriptors_due = Instant::ZERO;
        }
        let mut armed = false;
        loop {
            let yields = self.poller.is_some() && self.turns_awake >= TURNS_PER_WAKE;
            if yields {
                self.mailbox.wake();
                break;
            }
            self.turns_awake += u32::from(self.poller.is_some());
            let worked = self.turn() || (!armed && self.spin_for_work());
            if self.has_events() {
                return true;
            }
            if worked {
                armed = false;
            } else if armed {
                self.set_alarm();
                break;
            } else {
                // Arming covers only later completions, so one more turn must follow it.
                self.backend_due = self.backend.arm();
                armed = true;
            }
        }
        (self.asleep, self.turns_awake) = (true, 0);
        false
    }

    fn spin_for_work(&mut self) -> bool {
        if self.spin.is_zero() {
            return false;
        }
        let end = self.now() + self.spin;
        while self.now() < end {
            if self.turn() {
                return true;
            }
        }
        false
    }

    fn set_alarm(&mut self) {
        let carrier = self.tcp.as_ref().and_then(|tcp| tcp.due());
        let at =
            [self.engine.next_deadline(), self.backend_due, carrier].into_iter().flatten().min();
        if let Some(poller) = &mut self.poller {
            poller.wake_at(at, self.backend.now());
        }
    }

    #[inline]
    pub(super) fn has_events(&self) -> bool {
        self.engine.has_events() || !self.own_events.is_empty()
    }

    /// Does a bounded amount of everything, and says whether there was anything.
    #[inline(never)]
    pub(super) fn turn(&mut self) -> bool {
        self.turn_into(None)
    }

    /// The same, with the first successes going to `done` if they can skip the queue of events.
    #[inline(always)]
    pub(super) fn turn_into(&mut self, done: Option<&mut Vec<Completed>>) -> bool {
        // The user's posts go first, since they wait for nothing else.
        let mut worked = self.engine.wants_flush()
            || self.engine.channels_want_flush()
            || self.mailbox.has_mail();
        let now = self.backend.now();
        if worked || self.engine.next_deadline().is_some_and(|at| at <= now) {
            worked = true;
            self.tick(now);
        }
        if worked || self.engine.has_need() || self.engine.has_actions() {
            self.flush();
        }
        if std::mem::take(&mut self.asleep) || now >= self.descriptors_due {
            self.descriptors_due = now + DESCRIPTOR_PERIOD;
            match self.read_descriptors(Some(Duration::ZERO)) {
                // Reading a device's event ends its arming, though its completions may be long gone.
                Ok(heard) => worked |= heard,
                Err(_) => (self.descriptors_due, worked) = (Instant::ZERO, true),
            }
        }
        worked |= self.read_reports(now) | self.read_completions(now, done);
        if !worked {
            self.engine.rest();
        }
        worked
    }

    /// Says whether one of the backend's was ready.
    fn read_descriptors(&mut self, timeout: Option<Duration>) -> io::Result<bool> {
        let (Some(poller), mut heard) = (&mut self.poller, false) else { return Ok(false) };
        poller.read(timeout, |token| match &mut self.tcp {
            Some(tcp) if token.0 >= TOKEN_LIMIT => tcp.ready(token),
            _ => {
                heard = true;
                self.backend.ready(token);
            }
        })?;
        Ok(heard)
    }

    #[inline(always)]
    fn read_reports(&mut self, now: Instant) -> bool {
        match self.backend.poll() {
            None if self.tcp.as_ref().is_none_or(TcpCarrier::is_quiet) => false,
            first => self.take_reports(first, now),
        }
    }

    #[inline(never)]
    fn take_reports(&mut self, mut next: Option<Report>, now: Instant) -> bool {
        for count in 0..REPORTS_PER_TURN {
            if count > 0 {
                next = self.backend.poll();
            }
            let from_carrier =
                || Some(Report::Notice(Notice::Carrier(self.tcp.as_mut()?.poll(now)?)));
            let Some(report) = next.take().or_else(from_carrier) else { return count > 0 };
            self.tick(now);
            self.take_report(report);
        }
        true
    }

    #[inline(always)]
    fn read_completions(&mut self, now: Instant, done: Option<&mut Vec<Completed>>) -> bool {
        let count = self.backend.poll_completions(&mut self.completions);
        if count == 0 {
            return false;
        }
        self.tick(now);
        let mut completions = &self.completions[..count.min(self.completions.len())];
        if let (Some(done), Some(engine)) = (done, self.engine.unwatched())
            && self.custody.watches.is_empty()
        {
            let (loans, sides) = (&mut self.custody.loans, &mut self.sides[..]);
            let mut collector = Collector { tag: self.tag, loans, sides, done };
            completions = engine.try_complete(completions, &mut collector);
        }
        let stale = match self.engine.unwatched() {
            _ if completions.is_empty() => 0,
            Some(engine) => engine.complete(completions),
            None => (completions.iter())
                .filter(|it| self.engine.handle(Input::Completion(**it)) == Ok(Reply::Stale))
                .count(),
        };
        self.totals.stale_completions += stale as u64;
        self.execute_actions();
        true
    }

    #[cold]
    fn read_mail(&mut self) {
        for mail in self.mailbox.take() {
            match mail {
                Mail::Cancel(id) => self.cancel_if_asked(id),
                Mail::Interrupt(operation) => self.tell(Input::Interrupt { operation }),
                Mail::InterruptChannel(pass) => self.cancel_on_channel(pass),
                Mail::Answer(listener, request, rejection) => {
                    if let (Some(tcp), None) = (&mut self.tcp, &rejection) {
                        tcp.remove(Line::Request(request));
                    }
                    self.tell(Input::Answer { listener, request, rejection });
                }
            }
        }
    }
}
