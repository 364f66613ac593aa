//! Polling: one turn of work at a time, and going to sleep without losing a wake-up.

use std::io;
use std::time::Duration;

use verbatim_core::Input;
use verbatim_core::carrier::Line;
use verbatim_core::notice::Notice;

use super::{Endpoint, Pending};
use crate::backend::{Backend, Report, TOKEN_LIMIT};
use crate::mail::Mail;

use crate::{Event, Instant, Wake, WakeReason};

const REPORTS_PER_TURN: usize = 256;
/// After this many turns without rest, the user's other sources get theirs.
const TURNS_PER_WAKE: u32 = 64;
/// An endpoint that never sleeps reads its descriptors this often, since that is a system call.
const DESCRIPTOR_PERIOD: Duration = Duration::from_micros(500);

impl<B: Backend> Endpoint<B> {
    /// The next event. `None` means that the endpoint will become ready when there is more to do.
    pub fn poll_event(&mut self) -> Option<Event> {
        loop {
            if self.has_events()
                && let event @ Some(_) = self.next_event()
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
        if !self.has_events() {
            self.spin_once();
            if !self.has_events() {
                return None;
            }
        }
        self.next_event()
    }

    pub(super) fn spin_once(&mut self) {
        // Somebody waits for these, so they do not wait for the clock to be read.
        if self.pending == Pending::POSTS {
            self.flush();
        }
        self.spun = true;
        self.turn();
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
        (self.pending, self.descriptors_due) = (Pending::WORK, self.now() + DESCRIPTOR_PERIOD);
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
            _ if !self.pending.contains(Pending::ASLEEP) || self.mailbox.has_mail() => Wake::Now,
            (Wake::At(own, _), Some((at, reason))) if at < own => Wake::At(at, reason),
            (Wake::Idle, Some((at, reason))) => Wake::At(at, reason),
            (wake, _) => wake,
        }
    }

    /// Hands all accepted operations to the device now, instead of at the next turn of polling.
    #[inline(never)]
    pub fn flush(&mut self) {
        if self.mailbox.has_mail() {
            self.read_mail();
        }
        self.execute_actions();
        self.pending -= Pending::WORK;
        if self.engine.channels_want_flush() {
            self.flush_channels();
        }
        self.post_batches();
        self.execute_actions();
    }

    /// Returns false if it has gone to sleep.
    #[inline(never)]
    fn work_or_sleep(&mut self) -> bool {
        // A loop that has been spinning may have taken this endpoint's edge without acting on it.
        if std::mem::take(&mut self.spun) {
            self.take_edge();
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
        (self.pending, self.turns_awake) = (self.pending | Pending::ASLEEP, 0);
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

    pub(crate) fn has_events(&self) -> bool {
        self.engine.has_events() || !self.own_events.is_empty()
    }

    /// Does a bounded amount of everything, and says whether there was anything.
    #[inline(never)]
    fn turn(&mut self) -> bool {
        let now = self.backend.now();
        let due =
            now >= self.descriptors_due || self.engine.next_deadline().is_some_and(|at| at <= now);
        let mut worked =
            (!self.pending.is_empty() || due || self.mailbox.has_mail()) && self.attend(now);
        worked |= self.read_reports(now) | self.read_completions(now);
        if !worked {
            self.tap.rest();
        }
        worked
    }

    /// Looks at all but the backend's queues, and says whether there was anything.
    #[inline(never)]
    fn attend(&mut self, now: Instant) -> bool {
        let mut worked = self.engine.wants_flush()
            || self.engine.channels_want_flush()
            || self.mailbox.has_mail()
            || self.engine.next_deadline().is_some_and(|at| at <= now);
        if worked {
            self.tick(now);
        }
        self.flush();
        if self.pending.contains(Pending::ASLEEP) || now >= self.descriptors_due {
            (self.pending, self.descriptors_due) =
                (self.pending - Pending::ASLEEP, now + DESCRIPTOR_PERIOD);
            match self.read_descriptors(Some(Duration::ZERO)) {
                // Reading a device's event ends its arming, though its completions may be long gone.
                Ok(heard) => worked |= heard,
                Err(_) => (self.descriptors_due, worked) = (Instant::ZERO, true),
            }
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

    fn read_reports(&mut self, now: Instant) -> bool {
        match self.backend.poll() {
            Some(first) => self.take_reports(Some(first), now),
            None => {
                self.tcp.as_ref().is_some_and(|tcp| !tcp.is_quiet()) && self.take_reports(None, now)
            }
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

    #[cold]
    fn read_mail(&mut self) {
        while let Some(mail) = self.mailbox.receive() {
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
