//! What the checkers ask the world.

use std::net::IpAddr;

use verbatim_core::id::{AttemptId, DeviceId, RegionId};
use verbatim_core::work::{Queue, WorkId};

use super::queue_pair::State;
use super::{EndpointId, Holder, HostId, Key, World};
use crate::Profile;

impl World {
    /// Whether an attempt's queue pair would answer its peer's reads.
    pub(crate) fn serves(&self, endpoint: EndpointId, attempt: AttemptId) -> bool {
        self.queue_pairs.get(&Key { endpoint, attempt }).is_some_and(|it| it.state < State::Closing)
    }

    pub(crate) fn has_result(&self, endpoint: EndpointId) -> bool {
        !self.endpoint(endpoint).results.is_empty()
    }

    pub(crate) fn has_notice(&self, endpoint: EndpointId) -> bool {
        !self.endpoint(endpoint).notices.is_empty()
    }

    pub(crate) fn has_completion(&self, endpoint: EndpointId) -> bool {
        !self.endpoint(endpoint).busy_queues.is_empty()
    }

    /// Whether the attempt still has a queue pair, and an rdma_cm id.
    pub(crate) fn remains(&self, endpoint: EndpointId, attempt: AttemptId) -> (bool, bool) {
        let key = Key { endpoint, attempt };
        let queue_pair = self.queue_pairs.get(&key).is_some_and(|it| !it.lost);
        (queue_pair, self.ids.contains_key(&Holder::Attempt(key)))
    }

    /// A removed device takes its regions with it.
    pub(crate) fn is_registered(&self, host: HostId, region: RegionId) -> bool {
        let owner = self.host(host);
        let domain = owner.regions.get(&region).and_then(|it| owner.domains.get(&it.domain));
        domain.is_some_and(|domain| self.has_device(host, domain.device))
    }

    /// Whether the device holds the request, and has not copied its data.
    pub(crate) fn can_touch(&self, endpoint: EndpointId, attempt: AttemptId, id: WorkId) -> bool {
        self.queue_pairs.get(&Key { endpoint, attempt }).is_some_and(|it| {
            let requests = if id.queue() == Queue::Send { &it.sends } else { &it.receives };
            requests.iter().any(|posted| posted.request.id == id && !posted.spans.is_empty())
        })
    }

    pub(crate) fn has_device(&self, host: HostId, device: DeviceId) -> bool {
        self.site_of(host, device).is_ok()
    }

    pub(crate) fn has_address(&self, ip: IpAddr) -> bool {
        self.host_at(ip).is_some()
    }

    pub(crate) fn is_iwarp_device(&self, host: HostId, device: DeviceId) -> bool {
        self.site_of(host, device).is_ok_and(|it| self.device(it).spec.profile == Profile::Iwarp)
    }

    pub(crate) fn device_count(&self, host: HostId) -> usize {
        self.host(host).devices.len()
    }

    /// An acceptor can name a connector whose slot has moved on, and that must not count.
    pub(super) fn note_peer(&mut self, key: Key, peer: Key) {
        if self.queue_pairs.contains_key(&key) {
            self.endpoint_mut(key.endpoint).peers.insert(key.attempt.slot(), (key.attempt, peer));
        }
    }

    pub(crate) fn met(
        &self,
        endpoint: EndpointId,
        attempt: AttemptId,
    ) -> Option<(EndpointId, AttemptId)> {
        let (_, peer) =
            self.endpoint(endpoint).peers.get(&attempt.slot()).filter(|it| it.0 == attempt)?;
        Some((peer.endpoint, peer.attempt))
    }

    /// Whether the attempt's peer has been able to receive.
    pub(crate) fn peer_was_ready(&self, endpoint: EndpointId, attempt: AttemptId) -> bool {
        match self.queue_pairs.get(&Key { endpoint, attempt }) {
            Some(queue_pair) => queue_pair.peer_was_ready,
            None => self.endpoint(endpoint).met_peer.get(&attempt.slot()) == Some(&attempt),
        }
    }
}
