//! Shared receive queues. A queue pair draws a receive when a message begins, and flushes no other.

use std::collections::{BTreeSet, VecDeque};

use smallvec::SmallVec;
use verbatim_core::failure::Errno;
use verbatim_core::id::{AttemptId, DomainId, SharedQueueId};
use verbatim_core::work::{Opcode, Segment, Status, WorkId, WorkRequest};

use super::post::Posted;
use super::rule::{Stop, Verdict, require, rule};
use super::{EndpointId, Key, Kind, LatePost, World};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct SharedQueue {
    pub domain: DomainId,
    pub depth: u32,
    segments: u32,
    receives: VecDeque<Posted>,
    /// The peers that retry for ever until a receive is posted here.
    pub starved: BTreeSet<Key>,
    leaked: bool,
}

impl World {
    pub(super) fn shared_queue(
        &mut self,
        at: EndpointId,
        id: SharedQueueId,
    ) -> Verdict<&mut SharedQueue> {
        let found = self.endpoint_mut(at).shared_queues.get_mut(&id).filter(|it| !it.leaked);
        found.ok_or(Stop::Broke(
            "a shared receive queue is used only from its creation to its destruction",
        ))
    }

    fn is_lost(&self, at: EndpointId, domain: DomainId) -> bool {
        self.host(at.host)
            .domains
            .get(&domain)
            .is_none_or(|it| !self.has_device(at.host, it.device))
    }

    pub(super) fn create_shared_queue(
        &mut self,
        at: EndpointId,
        id: SharedQueueId,
        domain: DomainId,
        [depth, segments]: [u32; 2],
    ) -> Verdict {
        let device = self.domain_mut(at.host, domain)?.device;
        let site = self.site_of(at.host, device).or(Err(Stop::Failed(Errno::EIO)))?;
        let limits = self.device(site).spec.limits;
        let fits = depth <= limits.shared_depth && segments <= limits.shared_segments;
        rule(fits, "a shared receive queue is no larger than the device allows")?;
        self.domain_mut(at.host, domain)?.users += 1;
        let (receives, starved) = Default::default();
        let queue = SharedQueue { domain, depth, segments, receives, starved, leaked: false };
        let other = self.endpoint_mut(at).shared_queues.insert(id, queue);
        rule(other.is_none(), "a shared receive queue has a name of its own")
    }

    pub(super) fn destroy_shared_queue(
        &mut self,
        at: EndpointId,
        id: SharedQueueId,
        doom: Option<Errno>,
    ) -> Verdict {
        let domain = self.shared_queue(at, id)?.domain;
        let used = self
            .queue_pairs
            .iter()
            .any(|(key, it)| key.endpoint == at && it.capacity.shared_queue == Some(id));
        rule(!used, "a shared receive queue is destroyed after its queue pairs")?;
        let lost = self.is_lost(at, domain);
        if let Some(errno) = doom.filter(|_| !lost) {
            self.shared_queue(at, id)?.leaked = true;
            self.domain_mut(at.host, domain)?.leaked_users += 1;
            return Err(Stop::Failed(errno));
        }
        self.remove_shared_queue(at, id);
        require(!lost, Errno::EIO)
    }

    pub(super) fn remove_shared_queue(&mut self, at: EndpointId, id: SharedQueueId) {
        let Some(gone) = self.endpoint_mut(at).shared_queues.remove(&id) else { return };
        gone.receives.iter().for_each(|posted| self.release_spans(at.host, &posted.spans));
        self.host_mut(at.host).domains.entry(gone.domain).and_modify(|domain| {
            domain.users -= 1;
            domain.leaked_users -= u32::from(gone.leaked);
        });
    }

    pub(super) fn post_shared(
        &mut self,
        at: EndpointId,
        id: SharedQueueId,
        request: &WorkRequest,
        segments: &[Segment],
    ) -> Verdict {
        require(self.is_open(at), Errno::EIO)?;
        let queue = self.shared_queue(at, id)?;
        let fits = queue.receives.len() < queue.depth as usize
            && (1..=queue.segments as usize).contains(&segments.len());
        rule(
            fits && request.opcode == Opcode::Receive,
            "a shared queue takes receives, within its size",
        )?;
        let (domain, mut spans) = (queue.domain, SmallVec::new());
        for &Segment { address, length, key } in segments {
            let found = self
                .span(at.host, key, address, length)
                .filter(|(_, it)| it.domain == domain && key % 2 == 0);
            spans.push(
                found
                    .ok_or(Stop::Broke("a segment lies in a live region of the queue's domain"))?
                    .0,
            );
        }
        self.claim_spans(at.host, &spans);
        let (length, inline) = (segments.iter().map(|it| it.length).sum(), SmallVec::new());
        let queue = self.shared_queue(at, id)?;
        queue.receives.push_back(Posted {
            request: *request,
            length,
            spans,
            inline,
            status: Status::SUCCESS,
            paced: false,
        });
        for peer in std::mem::take(&mut queue.starved) {
            self.agenda.unpark(peer.own(Kind::Transmit));
        }
        Ok(())
    }

    /// The queue that a queue pair shares, if it does.
    pub(super) fn shared_by(&mut self, key: Key) -> Option<&mut SharedQueue> {
        let id = self.queue_pairs.get(&key)?.capacity.shared_queue?;
        self.endpoint_mut(key.endpoint).shared_queues.get_mut(&id)
    }

    /// A message begins to arrive.
    pub(super) fn draw_receive(&mut self, key: Key) -> Option<()> {
        let posted = self.shared_by(key)?.receives.pop_front()?;
        self.endpoint_mut(key.endpoint).takers.insert(posted.request.id, key.attempt);
        let queue_pair = self.queue_pairs.get_mut(&key)?;
        queue_pair.slots[1] += 1;
        queue_pair.receives.push_back(posted);
        Some(())
    }

    /// The queue pair is about to fail in the middle of a message.
    pub(super) fn interrupt_message(&mut self, key: Key) -> Option<()> {
        self.queue_pairs.get(&key).filter(|it| it.heard)?;
        self.draw_receive(key)?;
        if self.device(self.queue_pairs[&key].site).habits.late_post == LatePost::Lost {
            self.note("a shared receive was lost");
            let lost = self.queue_pairs.get_mut(&key)?.receives.pop_front()?;
            self.release_spans(key.endpoint.host, &lost.spans);
        }
        None
    }

    /// Who has drawn a shared receive, and whether a device can still write to it.
    pub(crate) fn shared_receive(&self, at: EndpointId, id: WorkId) -> (Option<AttemptId>, bool) {
        let endpoint = self.endpoint(at);
        let (taker, queue) = (endpoint.takers.get(&id).copied(), id.shared_queue());
        let queue = queue
            .and_then(|it| endpoint.shared_queues.get(&it))
            .filter(|it| !self.is_lost(at, it.domain));
        let waits = queue.is_some_and(|it| it.receives.iter().any(|it| it.request.id == id));
        (taker, waits || taker.is_some_and(|it| self.can_touch(at, it, id)))
    }
}
