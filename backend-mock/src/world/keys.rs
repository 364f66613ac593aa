//! Memory windows and invalidation: as on rxe for InfiniBand and RoCE, and as on siw for iWARP.

use verbatim_core::action::KeyConfig;
use verbatim_core::device::{Invalidation, Limits};
use verbatim_core::id::RegionId;
use verbatim_core::work::{Status, WorkRequest};

use super::queue_pair::QueuePair;
use super::rule::{Verdict, rule};
use super::{Key, World};

/// Whom a region's remote key serves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Gate {
    /// Every queue pair of its domain.
    Region,
    /// Nobody yet: it is a window's.
    Unbound,
    Bound(Key),
    Invalidated,
}

impl Gate {
    pub fn new(key: KeyConfig, limits: Limits) -> Verdict<Self> {
        let offered = (key.address.is_none() || limits.chosen_addresses)
            && (!key.invalidatable || limits.invalidation != Invalidation::None);
        rule(offered, "a key is of a kind that the device has")?;
        let window = key.invalidatable && limits.invalidation == Invalidation::Windows;
        Ok(if window { Self::Unbound } else { Self::Region })
    }

    pub fn admits(self, queue_pair: Key) -> bool {
        self == Self::Region || self == Self::Bound(queue_pair)
    }
}

impl World {
    pub(super) fn check_bind(&self, queue_pair: &QueuePair, request: &WorkRequest) -> Verdict {
        let [region, length] = request.operands;
        let length = u32::try_from(length).unwrap_or(u32::MAX);
        let found =
            self.span(queue_pair.site.host, request.remote_key, request.remote_address, length);
        let fits = found.is_some_and(|(span, it)| {
            (span.region.0, it.domain, it.gate) == (region, queue_pair.domain, Gate::Unbound)
        });
        rule(fits && request.segments == 0, "a bind names an unbound window and its region")
    }

    /// Runs a bind, which needs no peer.
    pub(super) fn bind_window(&mut self, key: Key, request: &WorkRequest) -> Status {
        self.note("a window was bound");
        let regions = &mut self.host_mut(key.endpoint.host).regions;
        let Some(region) = regions.get_mut(&RegionId(request.operands[0])) else {
            return Status::LOCAL_PROTECTION;
        };
        region.gate = Gate::Bound(key);
        Status::SUCCESS
    }

    pub(super) fn check_unbound(&self, key: Key) -> Verdict {
        let host = self.host(key.endpoint.host);
        let bound = host.windows.iter().any(|it| {
            host.regions.get(it).is_some_and(|it| it.gate == Gate::Bound(key) && !it.leaked)
        });
        rule(!bound, "a window is deallocated before the queue pair that it is bound to")
    }

    /// A peer invalidates a key. Says whether the receive reports that, unless it cannot be done.
    pub(super) fn invalidate(&mut self, target: Key, remote_key: u32) -> Option<bool> {
        let QueuePair { site, domain, .. } = *self.queue_pairs[&target];
        let unreported = self.device(site).spec.limits.invalidation == Invalidation::Unreported;
        let regions = &mut self.host_mut(site.host).regions;
        let region = regions.get_mut(&RegionId((remote_key / 2).into()))?;
        let open = region.gate == if unreported { Gate::Region } else { Gate::Bound(target) };
        if !(open && remote_key % 2 == 1 && region.domain == domain) {
            return None;
        }
        region.gate = Gate::Invalidated;
        self.note("a key was invalidated");
        Some(!unreported)
    }
}
