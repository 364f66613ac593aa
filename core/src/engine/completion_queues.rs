//! Sharing completion queues, without ever overrunning one.
//!
//! A connection asks for a queue as if it were alone. The engine answers from here where it can,
//! and passes the action on only for the first user of a queue and for the last.

use alloc::collections::btree_map::Entry;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use super::EngineConfig;
use crate::action::{Action, Done, Outcome};
use crate::device::Attachment;
use crate::failure::{Call, Errno, Failure};
use crate::id::{CompletionQueueId, DeviceId, SharedQueueId, Ticket};
use crate::notice::{DeviceEvent, Notice};

/// Results that the engine gives in the executor's place.
pub(super) type Answers = VecDeque<(Ticket, Outcome)>;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Reservations {
    device: DeviceId,
    /// Known once it has been created.
    id: Option<CompletionQueueId>,
    /// Until then, who waits for it. The first of these tickets went to the executor.
    waiting: Vec<Ticket>,
    users: u32,
    /// Entries that no connection has reserved. A failed queue pair can flush all its slots at once.
    free: u32,
    /// How many users each shared receive queue has here, and the entries that they reserve together.
    shared: BTreeMap<SharedQueueId, (u32, u32)>,
    ruined: bool,
}

/// A connection's own entries, and its shared receive queue with the depth of that.
type Needs = (u32, Option<(SharedQueueId, u32)>);

impl Reservations {
    fn cost(&self, (own, shared): Needs) -> u32 {
        own + shared.filter(|(id, _)| !self.shared.contains_key(id)).map_or(0, |(_, depth)| depth)
    }

    fn join(&mut self, needs: Needs) {
        (self.free, self.users) = (self.free - self.cost(needs), self.users + 1);
        if let Some((id, depth)) = needs.1 {
            self.shared.entry(id).or_insert((0, depth)).0 += 1;
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct CompletionQueues(Vec<Reservations>);

impl CompletionQueues {
    /// Reserves entries. Returns the action to run if that takes a new queue.
    pub(super) fn reserve(
        &mut self,
        ticket: Ticket,
        attachment: &Attachment,
        needs: Needs,
        config: &EngineConfig,
        answers: &mut Answers,
    ) -> Option<Action> {
        let device = attachment.device;
        let usable = |queue: &Reservations| queue.device == device && !queue.ruined;
        if let Some(queue) = self.0.iter_mut().find(|it| usable(it) && it.free >= it.cost(needs)) {
            queue.join(needs);
            match queue.id {
                Some(id) => answers.push_back((ticket, Ok(Done::CompletionQueue(id)))),
                None => queue.waiting.push(ticket),
            }
            return None;
        }
        let needed = needs.0 + needs.1.map_or(0, |(_, depth)| depth);
        if self.0.len() >= config.max_completion_queues as usize
            || needed > config.max_queue_entries.min(attachment.limits.completion_queue_entries)
        {
            answers.push_back((ticket, Err(Failure::new(Call::CreateCq, Errno::ENOSPC))));
            return None;
        }
        let growth = 4_u32.saturating_pow(self.0.iter().filter(|it| usable(it)).count() as u32);
        let entries = (config.first_queue_entries.saturating_mul(growth))
            .min(config.max_queue_entries)
            .min(attachment.limits.completion_queue_entries)
            .max(needed);
        let (waiting, shared) = (alloc::vec![ticket], BTreeMap::new());
        let mut queue = Reservations {
            device,
            id: None,
            waiting,
            users: 0,
            free: entries,
            shared,
            ruined: false,
        };
        queue.join(needs);
        self.0.push(queue);
        Some(Action::CreateCompletionQueue { device, entries })
    }

    /// If `ticket` created a queue, passes its outcome on to all who wait, and returns true.
    pub(super) fn created(
        &mut self,
        ticket: Ticket,
        outcome: &Outcome,
        answers: &mut Answers,
    ) -> bool {
        let Some(place) = self.0.iter().position(|it| it.waiting.first() == Some(&ticket)) else {
            return false;
        };
        let waiting = core::mem::take(&mut self.0[place].waiting);
        answers.extend(waiting.into_iter().map(|ticket| (ticket, outcome.clone())));
        match outcome {
            Ok(Done::CompletionQueue(id)) => self.0[place].id = Some(*id),
            _ => drop(self.0.remove(place)),
        }
        true
    }

    /// Gives `entries` back, and says whether that was the last user, who must destroy the queue.
    pub(super) fn leave(
        &mut self,
        id: CompletionQueueId,
        entries: u32,
        shared: Option<SharedQueueId>,
    ) -> bool {
        let Some(place) = self.0.iter().position(|queue| queue.id == Some(id)) else { return true };
        let queue = &mut self.0[place];
        queue.free = queue.free.saturating_add(entries);
        if let Some(Entry::Occupied(mut share)) = shared.map(|it| queue.shared.entry(it)) {
            share.get_mut().0 -= 1;
            if share.get().0 == 0 {
                queue.free = queue.free.saturating_add(share.remove().1);
            }
        }
        queue.users -= 1;
        let last = queue.users == 0;
        if last {
            self.0.remove(place);
        }
        last
    }

    /// Keeps new connections off a queue that has failed.
    pub(super) fn notice(&mut self, notice: &Notice) {
        for it in &mut self.0 {
            it.ruined |= match *notice {
                Notice::CompletionQueueError { queue } => it.id == Some(queue),
                Notice::Device { device, event: DeviceEvent::Lost } => it.device == device,
                _ => false,
            };
        }
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }
}
