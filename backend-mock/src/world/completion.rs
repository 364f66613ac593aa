//! Completion queues, and the end of a work request.

use std::collections::VecDeque;

use verbatim_core::failure::{Call, Errno};
use verbatim_core::id::{AttemptId, CompletionQueueId, DeviceId};
use verbatim_core::notice::Notice;
use verbatim_core::work::{Completion, Opcode, Queue, Status};

use super::post::Posted;
use super::rule::{Stop, Verdict, require, rule};
use super::{EndpointId, Key, Kind, Resource, World};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct CompletionQueue {
    pub device: DeviceId,
    pub size: u32,
    /// The depths of its queue pairs, added up.
    pub reserved: u32,
    /// The part of that which belongs to leaked queue pairs.
    pub leaked_reserve: u32,
    pub ruined: bool,
    pub leaked: bool,
    entries: VecDeque<Entry>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Entry {
    completion: Completion,
    /// As on mlx5, only polling frees a work queue's slots: whose, and how many.
    frees: Option<(AttemptId, Queue, u32)>,
}

impl World {
    pub(super) fn queue_mut(
        &mut self,
        at: EndpointId,
        id: CompletionQueueId,
    ) -> Verdict<&mut CompletionQueue> {
        let found = self.endpoint_mut(at).queues.get_mut(&id).filter(|queue| !queue.leaked);
        found.ok_or(Stop::Broke("a completion queue is used only until it is destroyed"))
    }

    pub(super) fn create_queue(
        &mut self,
        at: EndpointId,
        device: DeviceId,
        size: u32,
    ) -> Verdict<CompletionQueueId> {
        let limit =
            self.device(self.site_of(at.host, device)?).spec.limits.completion_queue_entries;
        rule(
            (1..=limit).contains(&size),
            "a completion queue is no larger than the device allows",
        )?;
        self.host_mut(at.host).take(Resource::CompletionQueues, 1)?;
        let endpoint = self.endpoint_mut(at);
        endpoint.last_queue += 1;
        let id = CompletionQueueId(endpoint.last_queue);
        let queue = CompletionQueue {
            device,
            size,
            reserved: 0,
            leaked_reserve: 0,
            ruined: false,
            leaked: false,
            entries: VecDeque::new(),
        };
        endpoint.queues.insert(id, queue);
        Ok(id)
    }

    pub(super) fn destroy_queue(
        &mut self,
        at: EndpointId,
        id: CompletionQueueId,
        doom: Option<Errno>,
    ) -> Verdict {
        let &mut CompletionQueue { device, reserved, leaked_reserve, .. } =
            self.queue_mut(at, id)?;
        rule(reserved == leaked_reserve, "a completion queue is destroyed after its queue pairs")?;
        let lost = self.site_of(at.host, device).is_err();
        self.silence_queue(at, id);
        if let Some(errno) = doom.or((reserved > 0).then_some(Errno::EBUSY)).filter(|_| !lost) {
            self.queue_mut(at, id)?.leaked = true;
            self.host_mut(at.host).leaked[Resource::CompletionQueues] += 1;
            return Err(Stop::Failed(errno));
        }
        self.endpoint_mut(at).queues.remove(&id);
        self.host_mut(at.host).give_back(Resource::CompletionQueues, false);
        require(!lost, Errno::EIO)
    }

    /// Drops the queue's entries, and all that come later.
    pub(super) fn silence_queue(&mut self, at: EndpointId, id: CompletionQueueId) {
        let endpoint = self.endpoint_mut(at);
        endpoint.busy_queues.retain(|busy| *busy != id);
        endpoint.queues.entry(id).and_modify(|queue| {
            queue.ruined = true;
            queue.entries.clear();
        });
    }

    pub(super) fn ruin_queue(&mut self, at: EndpointId, queue: CompletionQueueId) {
        self.silence_queue(at, queue);
        self.notify(at, Notice::CompletionQueueError { queue });
    }

    pub(super) fn purge(&mut self, key: Key, id: CompletionQueueId) {
        let endpoint = self.endpoint_mut(key.endpoint);
        let Some(queue) = endpoint.queues.get_mut(&id) else { return };
        queue.entries.retain(|entry| entry.frees.is_none_or(|frees| frees.0 != key.attempt));
        if queue.entries.is_empty() {
            endpoint.busy_queues.retain(|busy| *busy != id);
        }
    }

    /// The device has finished with a request that has left its queue. `received` holds the status,
    /// and whatever else a successful receive reports.
    pub(super) fn complete(&mut self, key: Key, posted: &Posted, received: Completion) {
        self.release_spans(key.endpoint.host, &posted.spans);
        let Some(queue_pair) = self.queue_pairs.get_mut(&key) else { return };
        let request = &posted.request;
        let succeeded = received.status.is_success();
        if succeeded && !request.signalled {
            queue_pair.silent += 1;
            return;
        }
        let mut completion = received;
        completion.id = request.id;
        completion.queue_pair = request.id.shared_queue().map_or(0, |_| queue_pair.number);
        if !succeeded || request.opcode != Opcode::Receive {
            // Real devices leave these fields unwritten.
            completion.length = 0xdead_beef;
            completion.immediate = (!succeeded).then_some(0xbad0_bad0);
            completion.written = !succeeded;
        }
        let slots = match request.opcode.queue() {
            Queue::Send => 1 + std::mem::take(&mut queue_pair.silent),
            Queue::Receive => 1,
        };
        queue_pair.unpolled += 1;
        let (queue, frees) = (queue_pair.queue, Some((key.attempt, request.opcode.queue(), slots)));
        self.push_entry(key.endpoint, queue, Entry { completion, frees });
    }

    fn push_entry(&mut self, at: EndpointId, id: CompletionQueueId, entry: Entry) {
        let endpoint = self.endpoint_mut(at);
        let Some(queue) = endpoint.queues.get_mut(&id).filter(|queue| !queue.ruined) else {
            return;
        };
        if queue.entries.len() >= queue.size as usize {
            let rule = "a completion queue never overruns, even with a dead queue pair's entries";
            self.failure(at.host, Call::CreateCq, Stop::Broke(rule));
            return self.ruin_queue(at, id);
        }
        if queue.entries.is_empty() {
            endpoint.busy_queues.push_back(id);
        }
        queue.entries.push_back(entry);
        self.stir(at);
    }

    /// Says whether the endpoint had a working queue to put it on.
    pub(crate) fn forge_completion(&mut self, at: EndpointId, completion: Completion) -> bool {
        let found = self.endpoint(at).queues.iter().find(|(_, queue)| !queue.ruined);
        let Some((&id, _)) = found else { return false };
        self.push_entry(at, id, Entry { completion, frees: None });
        true
    }

    pub(super) fn flush(&mut self, key: Key, queue: Queue) {
        let Some(queue_pair) = self.queue_pairs.get_mut(&key) else { return };
        let (requests, again) = match queue {
            Queue::Send => (&mut queue_pair.sends, Kind::FlushSend),
            Queue::Receive => (&mut queue_pair.receives, Kind::FlushReceive),
        };
        let Some(posted) = requests.pop_front() else { return };
        if !requests.is_empty() {
            self.agenda.soon(key.own(again));
        }
        self.finish(key, &posted, Status::FLUSHED);
    }

    pub(super) fn finish(&mut self, key: Key, posted: &Posted, status: Status) {
        self.complete(key, posted, Completion::new(posted.request.id, status));
    }

    /// The endpoint's next completion, from each of its queues in turn.
    pub fn poll_completion(&mut self, endpoint: EndpointId) -> Option<Completion> {
        let owner = self.endpoint_mut(endpoint);
        let id = owner.busy_queues.pop_front()?;
        let entries = &mut owner.queues.get_mut(&id)?.entries;
        let Entry { completion, frees } = entries.pop_front()?;
        if !entries.is_empty() {
            owner.busy_queues.push_back(id);
        }
        if let Some((attempt, queue, slots)) = frees {
            match self.queue_pairs.get_mut(&Key { endpoint, attempt }) {
                Some(queue_pair) => {
                    queue_pair.slots[queue as usize] -= slots;
                    queue_pair.unpolled -= 1;
                }
                None => self.note("a completion outlived its queue pair"),
            }
        }
        Some(completion)
    }
}
