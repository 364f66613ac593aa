//! What an endpoint keeps beside each connection, because a pure machine cannot.

use tracing::Span;
use verbatim_core::id::{ConnectionId, DeviceId};

use crate::cancel::Watch;
use crate::custody::Shelf;
use crate::memory::{Mirrors, WeakDomain};
use crate::{Domain, History, Incoming, Instant, Pool, Traffic};

#[derive(Debug)]
pub(super) struct Side {
    pub(super) id: ConnectionId,
    /// The attempt's share in its domain.
    pub(super) domain: Option<Domain>,
    /// The domain that the config names, kept for every attempt.
    pub(super) given: Option<Domain>,
    /// The domain that it had to itself, which a retry gets again if the user still has memory in it.
    pub(super) own: WeakDomain,
    /// The buffers of both work queues. They stay with the slot, for events that are still due.
    pub(super) shelves: [Shelf; 2],
    /// Pages of `domain` for the old values that atomics fetch.
    pub(super) words: Vec<Pool>,
    pub(super) mirrors: Mirrors,
    pub(super) traffic: Traffic,
    /// The device that `traffic` went over.
    pub(super) device: Option<DeviceId>,
    pub(super) span: Span,
    pub(super) history: History,
    pub(super) started: Instant,
    /// The tokens that can cancel the connect.
    pub(super) watches: Vec<Watch>,
    /// Another endpoint's request, which counts as half open there until it is dropped.
    pub(super) request: Option<Incoming>,
    /// What the user has been told of this attempt, which lags behind the engine.
    pub(super) told_setup: bool,
    pub(super) told_ready: bool,
    /// From its `Setup` to its `Released`. The engine may be on to a retry before that is polled.
    pub(super) in_use: bool,
    /// The user has closed or cancelled it, and must hear of no more progress.
    pub(super) closed: bool,
    pub(super) removed: bool,
}

impl Side {
    /// Counts an operation that has ended, unless the slot has since gone to a later connection.
    #[inline]
    pub(super) fn count(&mut self, id: ConnectionId, opcode: crate::Opcode, bytes: Option<u32>) {
        if self.id == id {
            self.traffic.record(opcode, bytes);
        }
    }

    pub(super) fn new(id: ConnectionId, given: Option<Domain>, started: Instant) -> Self {
        Self {
            id,
            domain: None,
            given,
            own: WeakDomain::default(),
            shelves: Default::default(),
            words: Vec::new(),
            mirrors: Mirrors::default(),
            traffic: Traffic::default(),
            device: None,
            span: tracing::info_span!("connection", %id),
            history: History::new(started),
            started,
            watches: Vec::new(),
            request: None,
            told_setup: false,
            told_ready: false,
            in_use: false,
            closed: false,
            removed: false,
        }
    }

    /// The engine gives back every share that it can. One that is left has a leaked object in it.
    pub(super) fn replace_domain(&mut self, domain: Option<Domain>) {
        self.words.clear();
        if let Some(stuck) = std::mem::replace(&mut self.domain, domain) {
            std::mem::forget(std::mem::take(&mut self.mirrors));
            stuck.leak();
        }
    }
}

impl Drop for Side {
    fn drop(&mut self) {
        self.replace_domain(None);
    }
}
