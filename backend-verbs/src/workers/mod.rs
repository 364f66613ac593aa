//! A capped pool of threads for calls that can block.
//!
//! Most such calls return at once. So only one thread at a time is woken or started, and it fetches
//! the next if it leaves work behind: a burst then costs few threads, and a stuck call holds up none.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, io};

use verbatim_rdma::backend::Report;
use verbatim_rdma::backend::action::Outcome;
use verbatim_rdma::backend::failure::{Call, Errno, Failure};
use verbatim_rdma::backend::id::{Owner, Ticket};

use crate::error::from_io;
use crate::mail::{Mail, Mailbox, lock};

#[cfg(test)]
mod tests;

/// How long a thread waits for more work before it ends.
const LINGER: Duration = Duration::from_secs(2);

pub(crate) struct Job {
    pub ticket: Ticket,
    /// The call to blame if the job is withdrawn; `None` if it must run whatever happens.
    pub optional: Option<Call>,
    pub call: Box<dyn FnOnce() -> Outcome + Send>,
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ticket.fmt(f)
    }
}

#[derive(Debug)]
pub(crate) struct Workers {
    shared: Arc<Crew>,
}

#[derive(Debug)]
struct Crew {
    state: Mutex<State>,
    work_arrived: Condvar,
    mailbox: Arc<Mailbox>,
}

#[derive(Debug, Default)]
struct State {
    queue: VecDeque<Job>,
    limit: usize,
    threads: usize,
    idle: usize,
    /// A thread is on its way to the queue.
    fetched: bool,
    closed: bool,
}

impl Workers {
    pub fn new(limit: usize, mailbox: Arc<Mailbox>) -> Self {
        let state = Mutex::new(State { limit, ..State::default() });
        Self { shared: Arc::new(Crew { state, work_arrived: Condvar::new(), mailbox }) }
    }

    pub fn set_limit(&self, limit: usize) {
        lock(&self.shared.state).limit = limit;
    }

    /// Queues `job`, whose outcome will arrive in the mailbox.
    pub fn run(&self, job: Job) {
        let mut state = lock(&self.shared.state);
        match self.shared.fetch_thread(&mut state) {
            Err(error) if state.threads == 0 => {
                drop(state);
                match job.optional {
                    Some(_) => self.shared.fail(job, from_io(Call::SpawnThread, &error)),
                    // Better to hold up the loop than to leak what this would release.
                    None => self.shared.finish(job),
                }
            }
            wake => {
                state.queue.push_back(job);
                self.shared.release(state, wake);
            }
        }
    }

    /// Fails the optional jobs that no thread has started and whose owner is `unwanted`.
    pub fn withdraw(&self, unwanted: impl Fn(Owner) -> bool) {
        let mut state = lock(&self.shared.state);
        let (withdrawn, kept) = std::mem::take(&mut state.queue)
            .into_iter()
            .partition(|job| job.optional.is_some() && unwanted(job.ticket.owner));
        state.queue = kept;
        drop(state);
        for job in withdrawn {
            if let Some(call) = job.optional {
                self.shared.fail(job, Failure::new(call, Errno::ECANCELED));
            }
        }
    }

    /// Lets the threads end as soon as the queue is empty. Nobody waits for them.
    pub fn close(&self) {
        lock(&self.shared.state).closed = true;
        self.shared.work_arrived.notify_all();
    }
}

/// A thread starts with its parent's mask. With every signal blocked it takes none that the program
/// waits for elsewhere, and none interrupts its call.
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: zeros are a valid set, and each call only reads and writes the two sets.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}

impl Crew {
    /// Sees to it that a thread comes to the queue, if one can. Says whether it must be woken.
    fn fetch_thread(self: &Arc<Self>, state: &mut State) -> io::Result<bool> {
        if state.fetched || (state.idle == 0 && state.threads >= state.limit) {
            return Ok(false);
        }
        if state.idle == 0 {
            let shared = Arc::clone(self);
            let thread = std::thread::Builder::new().name("verbatim-verbs".into());
            without_signals(|| thread.spawn(move || shared.work()))?;
            state.threads += 1;
        }
        state.fetched = true;
        Ok(state.idle > 0)
    }

    /// A thread that was woken under the lock would only wait for that.
    fn release(&self, state: MutexGuard<'_, State>, wake: io::Result<bool>) {
        drop(state);
        if let Ok(true) = wake {
            self.work_arrived.notify_one();
        }
    }

    fn work(self: Arc<Self>) {
        let (mut state, mut tired) = (lock(&self.state), false);
        state.fetched = false;
        loop {
            if let Some(job) = state.queue.pop_front() {
                let wake =
                    if state.queue.is_empty() { Ok(false) } else { self.fetch_thread(&mut state) };
                self.release(state, wake);
                self.finish(job);
                (state, tired) = (lock(&self.state), false);
            } else if tired || state.closed {
                state.threads -= 1;
                return;
            } else {
                state.idle += 1;
                let woken = self.work_arrived.wait_timeout(state, LINGER);
                let (guard, wait) = woken.unwrap_or_else(PoisonError::into_inner);
                (state, tired) = (guard, wait.timed_out());
                (state.idle, state.fetched) = (state.idle - 1, false);
            }
        }
    }

    // Here and in `fail`, the job lets go of its objects before its outcome is heard, since the
    // next action may be to destroy them.
    fn finish(&self, job: Job) {
        let outcome = (job.call)();
        (self.mailbox).send(Mail::Report(Report::Outcome(job.ticket, outcome)));
    }

    fn fail(&self, job: Job, failure: Failure) {
        drop(job.call);
        (self.mailbox).send(Mail::Report(Report::Outcome(job.ticket, Err(failure))));
    }
}
