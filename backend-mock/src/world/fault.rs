//! What can go wrong with hosts, devices and the network, and come right again.
//!
//! Faults are rare, so unlike ordinary steps they may look at every connection.

use verbatim_core::id::DeviceId;
use verbatim_core::notice::{CmEvent, DeviceEvent, Notice, QueuePairEvent};
use verbatim_core::work::{Queue, Status};

use super::host::{Host, MAX_DEVICES};
use super::queue_pair::State;
use super::{EndpointId, Holder, HostId, Key, Resource, Site, World};

/// A change to the world that no endpoint asked for.
///
/// `device` counts a host's ports from 0, over all its devices. `nth` counts its live queue pairs or completion queues,
/// and wraps round. A fault whose subject does not exist does nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the type's text covers the fields")]
pub enum Fault {
    /// Nothing passes between the two hosts. Senders try again until they give up.
    Partition(HostId, HostId),
    /// The partition ends.
    Rejoin(HostId, HostId),
    /// The port loses its link. That fails no queue pair by itself.
    PortDown { host: HostId, device: u8 },
    /// The link is back.
    PortUp { host: HostId, device: u8 },
    /// The port loses its IP addresses, and on RoCE their GIDs.
    RemoveAddress { host: HostId, device: u8 },
    /// The addresses are back, at other places in the GID table.
    RestoreAddress { host: HostId, device: u8 },
    /// The device is unplugged: commands fail, posts seem to succeed, and nothing is flushed.
    RemoveDevice { host: HostId, device: u8 },
    /// It is plugged in again, and has a new id.
    RestoreDevice { host: HostId, device: u8 },
    /// The device gets another name, or its first one back. No event says so.
    RenameDevice { host: HostId, device: u8 },
    /// A queue pair fails. With `announced` it raises an event, and otherwise only flushes.
    QueuePairError { host: HostId, nth: u32, announced: bool },
    /// The oldest request on a queue completes with `status`, and its queue pair fails.
    WorkError { host: HostId, nth: u32, queue: Queue, status: Status },
    /// A completion queue fails, and loses its entries.
    CompletionQueueError { host: HostId, nth: u32 },
    /// The host can hold no more than `limit` of a resource. `None` lifts the limit.
    Limit { host: HostId, resource: Resource, limit: Option<u64> },
    /// The host's process is killed. Its kernel cleans up and tells the peers.
    Kill(HostId),
    /// The host loses power. Its endpoints are dead for good, and nobody is told.
    Crash(HostId),
    /// The host is up again, and can open new endpoints.
    Restart(HostId),
    /// Every partition, port, address, device, limit and crashed host comes right.
    Heal,
}

impl World {
    /// Lets a fault happen.
    pub fn strike(&mut self, fault: Fault) {
        match fault {
            Fault::Partition(a, b) if a != b => drop(self.cuts.insert((a.min(b), a.max(b)))),
            Fault::Partition(..) => {}
            Fault::Rejoin(a, b) => drop(self.cuts.remove(&(a.min(b), a.max(b)))),
            Fault::Heal => self.heal(),
            Fault::PortDown { host, device }
            | Fault::PortUp { host, device }
            | Fault::RemoveAddress { host, device }
            | Fault::RestoreAddress { host, device }
            | Fault::RemoveDevice { host, device }
            | Fault::RestoreDevice { host, device }
            | Fault::RenameDevice { host, device } => {
                let devices = self.hosts.get(usize::from(host.0)).map_or(0, |it| it.devices.len());
                if usize::from(device) < devices {
                    self.strike_device(Site { host, device }, fault);
                }
            }
            Fault::QueuePairError { host, .. }
            | Fault::WorkError { host, .. }
            | Fault::CompletionQueueError { host, .. }
            | Fault::Limit { host, .. }
            | Fault::Kill(host)
            | Fault::Crash(host)
            | Fault::Restart(host) => {
                if usize::from(host.0) < self.hosts.len() {
                    self.strike_host(host, fault);
                }
            }
        }
        // Whatever waits finds out for itself whether things are better or worse.
        self.agenda.unpark_all();
    }

    fn heal(&mut self) {
        self.cuts.clear();
        for host in (0..self.hosts.len() as u16).map(HostId) {
            self.host_mut(host).crashed = false;
            self.host_mut(host).limits.clear();
            for site @ Site { device, .. } in self.sites(host) {
                self.strike_device(site, Fault::RestoreDevice { host, device });
                self.strike_device(site, Fault::PortUp { host, device });
                self.strike_device(site, Fault::RestoreAddress { host, device });
            }
        }
    }

    fn strike_device(&mut self, site: Site, fault: Fault) {
        let ports: Vec<_> = self.ports(site).collect();
        let device = self.device_mut(site);
        let event = match fault {
            Fault::RestoreDevice { .. } if !device.present => {
                let id = DeviceId(device.id.0 + MAX_DEVICES as u32);
                return ports.into_iter().for_each(|port| self.device_mut(port).reset(id));
            }
            _ if !device.present => return,
            Fault::PortDown { .. } if device.up => {
                device.up = false;
                DeviceEvent::PortDown(device.port)
            }
            Fault::PortUp { .. } if !device.up => {
                device.up = true;
                DeviceEvent::PortUp(device.port)
            }
            Fault::RemoveAddress { .. } if device.has_address => {
                device.has_address = false;
                DeviceEvent::GidChanged(device.port)
            }
            Fault::RestoreAddress { .. } if !device.has_address => {
                device.has_address = true;
                device.first_gid = device.first_gid % 240 + 4;
                DeviceEvent::GidChanged(device.port)
            }
            Fault::RenameDevice { .. } => return self.device_mut(ports[0]).renamed ^= true,
            Fault::RemoveDevice { .. } => DeviceEvent::Lost,
            _ => return,
        };
        let device = device.id;
        for endpoint in self.open_endpoints(site.host) {
            self.notify(endpoint, Notice::Device { device, event });
        }
        if event == DeviceEvent::Lost {
            ports.iter().for_each(|port| self.device_mut(*port).present = false);
            ports.into_iter().for_each(|port| self.revoke(port, device));
        }
    }

    /// Ends all that a removed device had.
    fn revoke(&mut self, site: Site, device: DeviceId) {
        for key in std::mem::take(&mut self.device_mut(site).numbers).into_values() {
            self.queue_pairs.entry(key).and_modify(|it| (it.lost, it.link) = (true, None));
            self.halt_queue_pair(key);
        }
        for endpoint in self.open_endpoints(site.host) {
            let queues = self.endpoint(endpoint).queues.iter().filter(|it| it.1.device == device);
            for queue in queues.map(|(id, _)| *id).collect::<Vec<_>>() {
                self.silence_queue(endpoint, queue);
            }
        }
        let ids = self.ids.iter().filter(|(_, id)| id.binding.is_some_and(|it| it.site == site));
        for holder in ids.map(|(holder, _)| *holder).collect::<Vec<_>>() {
            self.end_id(holder, CmEvent::DeviceRemoval);
        }
        let listeners = self.host(site.host).listeners.iter().filter(|(_, it)| {
            let here = it.address.and_then(|address| self.site_at(address.ip())) == Some(site);
            here && !it.carrier && !it.lost
        });
        for (endpoint, listener) in listeners.map(|(name, _)| *name).collect::<Vec<_>>() {
            if let Ok(found) = self.listener(endpoint, listener) {
                found.lost = true;
                self.notify(endpoint, Notice::ListenerLost { listener });
            }
        }
    }

    fn strike_host(&mut self, host: HostId, fault: Fault) {
        match fault {
            Fault::QueuePairError { nth, announced, .. } => {
                let Some(key) = self.nth_queue_pair(host, nth) else { return };
                self.interrupt_message(key);
                self.fail_queue_pair(key);
                if announced {
                    let event = QueuePairEvent::Fatal;
                    self.notify(key.endpoint, Notice::QueuePair { attempt: key.attempt, event });
                }
            }
            Fault::WorkError { nth, queue, status, .. } if !status.is_success() => {
                let Some(key) = self.nth_queue_pair(host, nth) else { return };
                let oldest = self.queue_pairs.get_mut(&key).and_then(|it| match queue {
                    Queue::Send => it.sends.pop_front(),
                    Queue::Receive => it.receives.pop_front(),
                });
                if let Some(posted) = oldest {
                    self.finish(key, &posted, status);
                    self.fail_queue_pair(key);
                }
            }
            Fault::CompletionQueueError { nth, .. } => {
                let working = self.open_endpoints(host).into_iter().flat_map(|endpoint| {
                    let queues = self.endpoint(endpoint).queues.iter();
                    queues.filter(|(_, it)| !it.ruined).map(move |(id, _)| (endpoint, *id))
                });
                if let Some((endpoint, queue)) = pick(working.collect(), nth) {
                    self.ruin_queue(endpoint, queue);
                }
            }
            Fault::Limit { resource, limit, .. } => self.host_mut(host).limits[resource] = limit,
            Fault::Kill(_) | Fault::Crash(_) => {
                let killed = matches!(fault, Fault::Kill(_));
                self.host_mut(host).crashed |= !killed;
                self.open_endpoints(host).into_iter().for_each(|it| self.tear_down(it, killed));
            }
            Fault::Restart(_) => self.host_mut(host).crashed = false,
            _ => {}
        }
    }

    fn nth_queue_pair(&self, host: HostId, nth: u32) -> Option<Key> {
        let live = self.queue_pairs.iter().filter(|(key, it)| {
            key.endpoint.host == host
                && !it.leaked
                && (State::Init..State::Error).contains(&it.state)
        });
        pick(live.map(|(key, _)| *key).collect(), nth)
    }

    /// Closes an endpoint as the end of a process would: the kernel frees its objects and tells the
    /// peers. Domains and regions belong to the host, and stay.
    pub fn close(&mut self, endpoint: EndpointId) {
        self.tear_down(endpoint, true);
        let closed = self.endpoint_mut(endpoint);
        (closed.results, closed.notices) = Default::default();
    }

    /// For a search of states: closes a host's only endpoint, and forgets how far it had come.
    pub(crate) fn forget_past(&mut self, endpoint: EndpointId) {
        self.close(endpoint);
        self.endpoint_mut(endpoint).last_queue = 0;
        let host = self.host_mut(endpoint.host);
        let (devices, crashed) = (std::mem::take(&mut host.devices), host.crashed);
        *host = Host { devices, crashed, ..Host::default() };
    }

    fn tear_down(&mut self, endpoint: EndpointId, tell_peers: bool) {
        if !std::mem::replace(&mut self.endpoint_mut(endpoint).open, false) {
            return;
        }
        let keys = self.queue_pairs.keys().filter(|key| key.endpoint == endpoint);
        for key in keys.copied().collect::<Vec<_>>() {
            self.queue_pairs.entry(key).and_modify(|it| it.link = None);
            self.remove_queue_pair(key);
        }
        for id in self.endpoint(endpoint).shared_queues.keys().copied().collect::<Vec<_>>() {
            self.remove_shared_queue(endpoint, id);
        }
        let ids = self.ids.iter().filter(|(_, id)| id.endpoint == endpoint);
        for holder in ids.map(|(holder, _)| *holder).collect::<Vec<Holder>>() {
            if let Some(id) = self.ids.get_mut(&holder).filter(|_| !tell_peers) {
                // With no binding it takes no leave, on iWARP either.
                (id.over, id.owes_answer, id.binding) = (true, false, None);
            }
            self.remove_id(holder, &[]);
        }
        self.lines_of(endpoint).into_iter().for_each(|line| self.close_line(line, tell_peers));

        self.endpoint_mut(endpoint).busy_queues.clear();
        let queues = std::mem::take(&mut self.endpoint_mut(endpoint).queues);
        let host = self.host_mut(endpoint.host);
        queues.values().for_each(|queue| host.give_back(Resource::CompletionQueues, queue.leaked));
        for (name, listener) in std::mem::take(&mut host.listeners) {
            if name.0 == endpoint {
                host.give_back(listener.resource(), listener.leaked);
            } else {
                host.listeners.insert(name, listener);
            }
        }
        self.finish_jobs(endpoint);
    }

    /// Hands an endpoint a notice of the caller's making.
    ///
    /// Memory is freed on the word that a device is lost, so that one is made true.
    pub fn inject(&mut self, endpoint: EndpointId, notice: Notice) {
        if let Notice::Device { device, event: DeviceEvent::Lost } = notice {
            if let Ok(Site { host, device }) = self.site_of(endpoint.host, device) {
                self.strike(Fault::RemoveDevice { host, device });
            }
        } else {
            self.endpoint_mut(endpoint).notices.push_back((notice, true));
            self.stir(endpoint);
        }
    }
}

fn pick<T: Copy>(all: Vec<T>, nth: u32) -> Option<T> {
    all.get((nth as usize).checked_rem(all.len())?).copied()
}
