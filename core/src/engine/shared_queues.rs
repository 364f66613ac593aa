//! The life of a shared receive queue, and whose each of its completions is.
//!
//! A connection joins when it asks for its queue pair, and leaves when it is released. The queue is
//! destroyed after the last has left, and only that brings back a receive which never completed: a
//! dying queue pair flushes none, and no device need say which one it had begun to fill.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::Engine;
use crate::action::{Action, Outcome, Protection};
use crate::device::Limits;
use crate::failure::{Call, Errno, Failure};
use crate::id::{DeviceId, DomainId, Owner, SharedQueueId, Ticket};
use crate::queue::SharedReceives;
use crate::work::{Batch, Completion, WorkId};
use crate::{
    Cause, Config, ConfigError, Event, Handled, Refusal, Resource, Resources, SharedQueue,
    SharedQueueConfig, Work, WorkError,
};

const LIMIT: u32 = 1024;

/// The ticket of each step is that of the phase which waits for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Phase {
    Creating,
    Live,
    Destroying,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Shared {
    handle: SharedQueue,
    device: DeviceId,
    phase: Phase,
    receives: SharedReceives,
    /// The creations of queue pairs that wait for its own.
    held: Vec<(Ticket, Action)>,
    /// The slots that have joined, and those that can receive by the numbers of their queue pairs.
    members: BTreeSet<usize>,
    numbers: BTreeMap<u32, usize>,
    /// Why it is closing.
    cause: Option<Cause>,
    /// A queue pair that uses it has leaked.
    stuck: bool,
    device_lost: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct SharedQueues {
    all: BTreeMap<SharedQueueId, Shared>,
    /// Those that may have receives to post. While there are any, the flush list has their slot.
    unflushed: Vec<SharedQueueId>,
    next: u32,
}

impl SharedQueues {
    fn open(&mut self, queue: SharedQueue) -> Result<&mut Shared, Refusal> {
        let found = self.all.get_mut(&queue.id).filter(|it| it.handle == queue);
        // It goes by itself, and its last event may still be queued.
        found.filter(|it| it.cause.is_none()).ok_or(Refusal::Ended)
    }

    /// The queue that a config names, if that is still there, and its depth.
    pub(super) fn depth(&self, config: &Config) -> Option<(SharedQueueId, u32)> {
        let id = config.shared_queue?.id;
        Some((id, self.all.get(&id)?.receives.depth()))
    }

    /// Gives a config the domain of the queue that it names.
    pub(super) fn prepare(&mut self, config: &mut Config) -> Result<(), Refusal> {
        let Some(queue) = config.shared_queue else { return Ok(()) };
        let given = Protection::Given { device: self.open(queue)?.device, domain: queue.domain };
        if config.channel.is_some() {
            return Err(ConfigError::SharedChannel.into());
        } else if ![Protection::Automatic, given].contains(&config.protection) {
            return Err(ConfigError::SharedQueueDomain.into());
        }
        config.protection = given;
        Ok(())
    }
}

impl Engine {
    /// Every shared receive queue that has not had its last event.
    pub fn shared_queues(&self) -> impl Iterator<Item = SharedQueue> {
        self.shared.all.values().map(|it| it.handle)
    }

    pub(super) fn open_shared(
        &mut self,
        (device, domain, limits): (DeviceId, DomainId, Limits),
        config: SharedQueueConfig,
    ) -> Result<SharedQueue, Refusal> {
        config.check(limits)?;
        let SharedQueues { all, next, .. } = &mut self.shared;
        let ids = (*next..=*next + LIMIT).map(|it| SharedQueueId(it % WorkId::GENERATIONS));
        let id = ids.filter(|_| all.len() < LIMIT as usize).find(|it| !all.contains_key(it));
        let id = id.ok_or(Refusal::TooManySharedQueues { limit: LIMIT })?;
        let handle = SharedQueue { id, domain };
        let shared = Shared {
            handle,
            device,
            phase: Phase::Creating,
            receives: SharedReceives::new(id, config),
            held: Vec::new(),
            members: BTreeSet::new(),
            numbers: BTreeMap::new(),
            cause: None,
            stuck: false,
            device_lost: false,
        };
        all.insert(id, shared);
        *next = id.0 + 1;
        let SharedQueueConfig { depth, segments, .. } = config;
        self.act_for(
            id,
            Phase::Creating,
            Action::CreateSharedQueue { queue: id, domain, depth, segments },
        );
        Ok(handle)
    }

    fn act_for(&mut self, id: SharedQueueId, phase: Phase, action: Action) {
        let ticket = Ticket { owner: Owner::SharedQueue(id), step: phase as u64 };
        self.output.out.actions.push_back((ticket, action));
    }

    pub(super) fn post_shared(
        &mut self,
        queue: SharedQueue,
        work: &Work<'_>,
        context: u64,
    ) -> Result<(), Refusal> {
        self.shared.open(queue)?.receives.accept(work, context)?;
        self.enlist_shared(queue.id);
        Ok(())
    }

    fn enlist_shared(&mut self, id: SharedQueueId) {
        if self.shared.unflushed.is_empty() {
            self.unflushed.push_back(WorkId::SHARED);
        }
        if !self.shared.unflushed.contains(&id) {
            self.shared.unflushed.push(id);
        }
    }

    /// With their slot at the front of the flush list: the next queue that has a batch, if any.
    #[cold]
    pub(super) fn next_unflushed(&mut self) -> Option<SharedQueueId> {
        let SharedQueues { all, unflushed, .. } = &mut self.shared;
        let due = |it: &Shared| {
            it.phase == Phase::Live && it.cause.is_none() && it.receives.has_waiting()
        };
        let id = unflushed.pop().filter(|id| all.get(id).is_some_and(due));
        if unflushed.is_empty() {
            self.unflushed.pop_front();
        }
        id
    }

    pub(super) fn take_shared_batch(&mut self, id: SharedQueueId) -> Option<Batch<'_>> {
        Some(self.shared.all.get_mut(&id)?.receives.post())
    }

    pub(super) fn shared_post_failed(&mut self, queue: SharedQueueId, taken: u32) -> Handled {
        let Some(shared) = self.shared.all.get_mut(&queue) else { return Handled::Stale };
        for context in shared.receives.unpost(taken) {
            self.emit(Event::Unfilled { queue, context, error: WorkError::NotPosted });
        }
        self.watch_level(queue);
        Handled::Taken
    }

    /// Takes the completion of a shared receive, and says whether it was one.
    #[cold]
    pub(super) fn complete_shared(&mut self, completion: &Completion) -> Option<()> {
        let queue = completion.id.shared_queue()?;
        let shared = self.shared.all.get_mut(&queue)?;
        let slot = shared.receives.complete(completion)?;
        let taker = shared.numbers.get(&completion.queue_pair).copied();
        if taker.is_some_and(|it| self.tenants[it].connection.is_probe(&slot)) {
            shared.receives.again(completion.id);
            self.enlist_shared(queue);
        } else {
            shared.receives.remove(completion.id);
        }
        match taker {
            Some(index) => self.drive(index, |connection, out| connection.arrive(slot, out)),
            None => self.emit(Event::Unfilled {
                queue,
                context: slot.context,
                error: WorkError::Flushed,
            }),
        }
        self.watch_level(queue);
        Some(())
    }

    fn watch_level(&mut self, queue: SharedQueueId) {
        if self
            .shared
            .all
            .get_mut(&queue)
            .is_some_and(|it| it.cause.is_none() && it.receives.has_run_low())
        {
            self.emit(Event::LowWater { queue });
        }
    }

    /// A connection asks for its queue pair. Gives that action back if it can run now.
    pub(super) fn join_shared(
        &mut self,
        id: SharedQueueId,
        index: usize,
        ticket: Ticket,
        action: Action,
    ) -> Option<Action> {
        let Some(shared) = self.shared.all.get_mut(&id).filter(|it| it.cause.is_none()) else {
            self.answers.push_back((ticket, Err(Failure::new(Call::CreateQp, Errno::ECANCELED))));
            return None;
        };
        shared.members.insert(index);
        if shared.phase == Phase::Live {
            return Some(action);
        }
        shared.held.push((ticket, action));
        None
    }

    /// A connection is set up. It has swept, so from now on its number means it.
    pub(super) fn number_shared(&mut self, index: usize) -> Option<()> {
        let connection = &self.tenants[index].connection;
        let shared = self.shared.all.get_mut(&connection.config().shared_queue?.id)?;
        shared.numbers.insert(connection.info().queue_pair?, index);
        None
    }

    /// A connection is released.
    pub(super) fn leave_shared(&mut self, index: usize, leaked: &Resources) -> Option<()> {
        let connection = &self.tenants[index].connection;
        let id = connection.config().shared_queue?.id;
        let shared = self.shared.all.get_mut(&id)?;
        shared.members.take(&index)?;
        shared.stuck |= leaked.count(Resource::QueuePair) > 0;
        if let Some(number) =
            connection.info().queue_pair.filter(|it| shared.numbers.get(it) == Some(&index))
        {
            shared.numbers.remove(&number);
        }
        shared.receives.doubt();
        self.watch_level(id);
        self.destroy_if_due(id)
    }

    /// Closes a queue and its connections. Only the first cause counts.
    pub(super) fn close_shared(&mut self, queue: SharedQueue, cause: Cause) -> Handled {
        let Ok(shared) = self.shared.open(queue) else { return Handled::Stale };
        shared.cause = Some(cause.clone());
        let cause = if cause == Cause::Closed { Cause::SharedQueueClosed } else { cause };
        let held = core::mem::take(&mut shared.held);
        for index in 0..self.tenants.len() {
            if self.tenants[index].connection.config().shared_queue == Some(queue) {
                self.close(index, cause.clone());
            }
        }
        let cancelled = Err(Failure::new(Call::CreateQp, Errno::ECANCELED));
        self.answers.extend(held.into_iter().map(|(ticket, _)| (ticket, cancelled.clone())));
        self.deliver_answers();
        self.destroy_if_due(queue.id);
        Handled::Taken
    }

    pub(super) fn lose_shared(&mut self, device: DeviceId) {
        let lost = self.shared.all.values_mut().filter(|it| it.device == device).map(|it| {
            it.device_lost = true;
            it.handle
        });
        for queue in lost.collect::<Vec<_>>() {
            self.close_shared(queue, Cause::DeviceLost);
        }
    }

    fn destroy_if_due(&mut self, id: SharedQueueId) -> Option<()> {
        let due = |it: &&mut Shared| {
            it.phase == Phase::Live && it.cause.is_some() && it.members.is_empty()
        };
        let shared = self.shared.all.get_mut(&id).filter(due)?;
        if shared.stuck {
            return self.finish_shared(id, true);
        }
        shared.phase = Phase::Destroying;
        self.act_for(id, Phase::Destroying, Action::DestroySharedQueue { queue: id });
        None
    }

    pub(super) fn shared_outcome(
        &mut self,
        id: SharedQueueId,
        step: u64,
        outcome: Outcome,
    ) -> Handled {
        let awaits = |it: &&mut Shared| it.phase != Phase::Live && it.phase as u64 == step;
        let Some(shared) = self.shared.all.get_mut(&id).filter(awaits) else {
            return Handled::Stale;
        };
        match (shared.phase, outcome) {
            (Phase::Creating, Ok(_)) => {
                shared.phase = Phase::Live;
                self.output.out.actions.extend(shared.held.drain(..));
                self.enlist_shared(id);
                self.destroy_if_due(id)
            }
            (Phase::Creating, Err(failure)) => {
                let queue = shared.handle;
                self.close_shared(queue, failure.into());
                self.finish_shared(id, false)
            }
            (_, outcome) => {
                let revoked = |it: Failure| shared.device_lost && it.errno == Errno::EIO;
                let leaked = !outcome.err().is_none_or(revoked);
                self.finish_shared(id, leaked)
            }
        };
        Handled::Taken
    }

    fn finish_shared(&mut self, queue: SharedQueueId, leaked: bool) -> Option<()> {
        let shared = self.shared.all.remove(&queue)?;
        for (context, posted) in shared.receives.left() {
            let error = match (posted, leaked) {
                (false, _) => WorkError::NotPosted,
                (true, false) => WorkError::Flushed,
                (true, true) => WorkError::Leaked,
            };
            self.emit(Event::Unfilled { queue, context, error });
        }
        self.emit(Event::SharedQueueClosed { queue, cause: Box::new(shared.cause?), leaked });
        None
    }
}
