//! What listeners and attempts work with.

use std::collections::VecDeque;
use std::sync::Arc;

use verbatim_rdma::backend::Report;
use verbatim_rdma::backend::id::AttemptId;
use verbatim_rdma::backend::notice::{CmEvent, Notice};

use crate::Settings;
use crate::host::SharedHost;
use crate::protocol::Completions;
use crate::queue_pair::Scratch;
use crate::sockets::Sockets;

/// The parts of a backend that belong to no one listener or attempt.
#[derive(Debug)]
pub(crate) struct Context {
    /// The backend's name at its host.
    pub(crate) name: u64,
    pub(crate) host: Arc<SharedHost>,
    pub(crate) settings: Settings,
    pub(crate) sockets: Sockets,
    pub(crate) scratch: Scratch,
    pub(crate) reports: VecDeque<Report>,
    /// All completion queues are this one, which grows as it must.
    pub(crate) completions: Completions,
}

impl Context {
    pub(crate) fn notify(&mut self, notice: Notice) {
        self.reports.push_back(Report::Notice(notice));
    }

    pub(crate) fn tell(&mut self, attempt: AttemptId, event: CmEvent) {
        self.notify(Notice::Cm { attempt, event });
    }
}
