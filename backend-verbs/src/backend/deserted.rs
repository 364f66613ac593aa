//! Connects that siw will not give up.
//!
//! Its `rdma_connect` waits over two minutes for a silent host, and so does destroying the id or the
//! queue pair meanwhile. An attempt that has ended must not wait for that, or the next address of a
//! name would never get its turn. So the call is reported as cancelled, the queue pair is moved to
//! the error state, from which no late answer can bring it back, and a worker destroys what is left.

use verbatim_rdma::backend::Report;
use verbatim_rdma::backend::action::{CmId, Done, Outcome};
use verbatim_rdma::backend::failure::{Call, Errno, Failure};
use verbatim_rdma::backend::id::{AttemptId, Owner, Ticket};

use super::Verbs;
use crate::workers::Job;

/// The ticket of work whose result nobody waits for.
const NOBODY: Ticket = Ticket { owner: Owner::Executor, step: u64::MAX };

impl Verbs {
    /// Answers for the attempt's connect, if siw is still inside it.
    pub(super) fn desert(&mut self, attempt: AttemptId) {
        if let Some(entry) = self.cm.get(CmId::Attempt(attempt))
            && let Some(ticket) = entry.dialling.take()
        {
            entry.deserted = true;
            self.answered.insert(ticket);
            let cancelled = Failure::new(Call::Connect, Errno::ECANCELED);
            self.reports.push_back(Report::Outcome(ticket, Err(cancelled)));
        }
    }

    pub(super) fn is_deserted(&mut self, attempt: AttemptId) -> bool {
        self.cm.get(CmId::Attempt(attempt)).is_some_and(|entry| entry.deserted)
    }

    /// Notes that a worker has finished, and says whether its result is still owed.
    pub(super) fn is_owed(&mut self, ticket: Ticket) -> bool {
        if let Owner::Attempt(attempt) = ticket.owner
            && let Some(entry) = self.cm.get(CmId::Attempt(attempt))
        {
            entry.dialling.take_if(|it| *it == ticket);
        }
        ticket != NOBODY && !self.answered.remove(&ticket)
    }

    /// Leaves to a worker what cannot be destroyed without waiting for a peer.
    pub(super) fn drop_later(&self, objects: impl Send + 'static) {
        let call = Box::new(move || -> Outcome {
            drop(objects);
            Ok(Done::Nothing)
        });
        self.peer_workers.run(Job { ticket: NOBODY, optional: None, call });
    }
}
