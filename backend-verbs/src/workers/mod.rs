//! A capped pool of threads for calls that can block.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use verbatim_rdma::backend::Report;
use verbatim_rdma::backend::action::Outcome;
use verbatim_rdma::backend::failure::{Call, Errno, Failure};
use verbatim_rdma::backend::id::{Owner, Ticket};

use crate::error::from_io;
use crate::mailbox::{Mail, Mailbox, lock};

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
    pub limit: usize,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    state: Mutex<State>,
    work_arrived: Condvar,
    mailbox: Arc<Mailbox>,
}

#[derive(Debug, Default)]
struct State {
    queue: VecDeque<Job>,
    threads: usize,
    idle: usize,
    closed: bool,
}

impl Workers {
    pub fn new(limit: usize, mailbox: Arc<Mailbox>) -> Self {
        let shared =
            Arc::new(Shared { state: Mutex::default(), work_arrived: Condvar::new(), mailbox });
        Self { limit, shared }
    }

    /// Queues `job`, whose outcome will arrive in the mailbox.
    pub fn run(&self, job: Job) {
        let mut state = lock(&self.shared.state);
        if state.queue.len() >= state.idle && state.threads < self.limit {
            let shared = Arc::clone(&self.shared);
            let thread = std::thread::Builder::new().name("verbatim-verbs".into());
            match thread.spawn(move || shared.work()) {
                Ok(_) => state.threads += 1,
                Err(_) if state.threads > 0 => {}
                Err(error) => {
                    drop(state);
                    return match job.optional {
                        Some(_) => self.shared.fail(job, from_io(Call::SpawnThread, &error)),
                        // Better to hold up the loop than to leak what this would release.
                        None => self.shared.finish(job),
                    };
                }
            }
        }
        state.queue.push_back(job);
        drop(state);
        self.shared.work_arrived.notify_one();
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

impl Shared {
    fn work(&self) {
        let mut state = lock(&self.state);
        loop {
            state.idle += 1;
            (state, _) = (self.work_arrived)
                .wait_timeout_while(state, LINGER, |state| state.queue.is_empty() && !state.closed)
                .unwrap_or_else(PoisonError::into_inner);
            state.idle -= 1;
            let Some(job) = state.queue.pop_front() else {
                state.threads -= 1;
                return;
            };
            drop(state);
            self.finish(job);
            state = lock(&self.state);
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
