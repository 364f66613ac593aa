//! Each resource is released once, dependants first, or is reported as leaked.
//!
//! The world itself objects to a second release and to a wrong order. What remains is to see that
//! nothing is forgotten, and that the report of leaks is true.

use std::collections::BTreeMap;

use enum_map::EnumMap;
use verbatim_core::action::{Action, CmId, Done};
use verbatim_core::carrier::{CarrierAction, Line};
use verbatim_core::failure::Errno;
use verbatim_core::id::{AttemptId, Ticket};
use verbatim_core::{Event, Input, Resource};

use super::{Breach, Promise, Turn, Verdict, attempt_of, ensure};
use crate::world::{self, HostId, World};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Resources {
    /// The actions under way that take a resource (+1) or give one back (-1).
    pending: BTreeMap<Ticket, (Resource, i32)>,
    accounts: BTreeMap<AttemptId, Account>,
    pub leak_reported: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
struct Account {
    held: EnumMap<Resource, i32>,
    /// Releases that failed with `EIO`. On a lost device that means success.
    doubtful: EnumMap<Resource, i32>,
    failed: bool,
}

/// Completion queues are left out: the engine shares them, so one attempt creates and another destroys.
fn movement(action: &Action) -> Option<(Resource, i32)> {
    Some(match action {
        Action::CreateId { .. } | Action::AdoptRequest { .. } => (Resource::Id, 1),
        Action::DestroyId { id: CmId::Attempt(_) } => (Resource::Id, -1),
        Action::Carrier(CarrierAction::Connect { .. } | CarrierAction::Adopt { .. }) => {
            (Resource::Line, 1)
        }
        Action::Carrier(CarrierAction::Close { line: Line::Attempt(_) }) => (Resource::Line, -1),
        Action::AllocateDomain { .. } => (Resource::Domain, 1),
        Action::ReleaseDomain { .. } => (Resource::Domain, -1),
        Action::CreateQueuePair { .. } => (Resource::QueuePair, 1),
        Action::DestroyQueuePair { .. } => (Resource::QueuePair, -1),
        Action::Register { .. } => (Resource::Region, 1),
        Action::Deregister { .. } => (Resource::Region, -1),
        Action::DestroyCompletionQueue { .. } => (Resource::CompletionQueue, 0),
        _ => return None,
    })
}

impl Resources {
    pub fn check(&mut self, turn: &Turn<'_>) -> Verdict {
        if let Input::Outcome { ticket, outcome } = turn.input
            && let Some((resource, change)) = self.pending.remove(ticket)
            && let Some(attempt) = attempt_of(*ticket)
        {
            self.book(attempt, resource, change, outcome.as_ref().map_err(|it| it.errno));
        }
        for (ticket, action) in &turn.output.actions {
            self.pending.extend(attempt_of(*ticket).and(movement(action)).map(|it| (*ticket, it)));
        }
        for event in &turn.output.events {
            self.leak_reported |= matches!(
                event,
                Event::ListenerClosed { leaked: true, .. }
                    | Event::SharedQueueClosed { leaked: true, .. }
            );
            let Event::Released { connection, leaked, .. } = event else { continue };
            self.leak_reported |= !leaked.is_empty();
            let Some(attempt) = turn.attempt(*connection) else { continue };
            let account = self.accounts.remove(&attempt).unwrap_or_default();
            ensure!(account.failed || leaked.is_empty(), "{attempt} leaked {leaked} for no reason");
            for (resource, held) in account.held {
                let reported = leaked.count(resource) as i32;
                let possible = held - account.doubtful[resource]..=held;
                let counted = !matches!(resource, Resource::CompletionQueue | Resource::Buffer);
                ensure!(
                    !counted || possible.contains(&reported),
                    "{attempt} was released with {held} of {resource} held and {reported} reported"
                );
            }
            let (queue_pair, id) = turn.world.remains(turn.endpoint, attempt);
            for (remains, resource) in [(queue_pair, Resource::QueuePair), (id, Resource::Id)] {
                ensure!(!remains || leaked.count(resource) > 0, "{attempt} left its {resource}");
            }
        }
        Ok(())
    }

    fn book(
        &mut self,
        attempt: AttemptId,
        resource: Resource,
        change: i32,
        outcome: Result<&Done, Errno>,
    ) {
        let account = self.accounts.entry(attempt).or_default();
        match outcome {
            Ok(_) => account.held[resource] += change,
            Err(_) if change > 0 => {}
            Err(errno) => {
                account.failed = true;
                account.doubtful[resource] += i32::from(errno == Errno::EIO);
            }
        }
    }
}

/// For a host on which everything has been closed, and no leak has been reported.
pub(crate) fn nothing_is_left(
    world: &World,
    host: HostId,
    resources: &[world::Resource],
) -> Result<(), Breach> {
    let Some(resource) = resources.iter().find(|it| world.held(host, **it) > 0) else {
        return Ok(());
    };
    let held = world.held(host, *resource);
    Err(Promise::Resources
        .broken(format!("with everything closed, {host} holds {held} {resource:?}")))
}
