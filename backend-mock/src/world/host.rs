//! Hosts, their devices and their ports.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::Range;

use enum_map::{Enum, EnumMap};
use verbatim_core::device::{Attachment, DeviceInfo, Gid, GidEntry, GidKind, PortInfo};
use verbatim_core::failure::Errno;
use verbatim_core::id::{DeviceId, DomainId, ListenerId, RegionId};

use super::listener::Listener;
use super::memory::{Domain, Region};
use super::rule::{Stop, Verdict, require};
use super::{DeviceSpec, EndpointId, Habits, HostId, Key, Place, Profile, World};

pub(super) const MAX_DEVICES: usize = 8;
/// As many as have a unicast LID.
pub(super) const MAX_HOSTS: usize = 0xc000 / MAX_DEVICES - 1;

/// Something that a host can hold, and run out of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Enum)]
#[non_exhaustive]
pub enum Resource {
    /// Protection domains.
    Domains,
    /// Memory registrations.
    Regions,
    /// Bytes of registered memory, counted in whole pages.
    LockedMemory,
    /// Completion queues.
    CompletionQueues,
    /// Queue pairs.
    QueuePairs,
    /// rdma_cm ids, those of unanswered requests included.
    CmIds,
    /// The carrier's descriptors.
    Sockets,
}

/// A place for a port. It outlasts the device's removal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Site {
    pub host: HostId,
    pub device: u8,
}

/// One port of a device. What the ports share is kept with the first.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Device {
    pub id: DeviceId,
    /// From 1.
    pub port: u8,
    pub place: Place,
    pub spec: DeviceSpec,
    pub habits: Habits,
    pub present: bool,
    pub renamed: bool,
    pub up: bool,
    pub has_address: bool,
    /// Where its IP addresses start in the GID table.
    pub first_gid: u8,
    pub numbers: BTreeMap<u32, Key>,
    /// Numbers below the highest that are free. The lowest is reused at once, as on siw.
    pub free_numbers: BTreeSet<u32>,
}

impl Device {
    /// The next port of a host that has the `earlier` ones.
    pub fn after(earlier: &[Self], mut spec: DeviceSpec) -> Self {
        let subnet = spec.subnet.unwrap_or(earlier.len() as u8);
        let nth = earlier.iter().filter(|it| it.place.subnet == subnet).count() as u8;
        let iwarp = spec.profile == Profile::Iwarp;
        let sibling =
            earlier.last().filter(|it| spec.same_device && it.is(Profile::Iwarp) == iwarp);
        let Some(Self { id, port, spec: shared, .. }) = sibling else {
            return Self::new(DeviceId(earlier.len() as u32), 1, Place { subnet, nth }, spec);
        };
        (spec.limits, spec.inline, spec.habits) = (shared.limits, shared.inline, shared.habits);
        Self::new(*id, port + 1, Place { subnet, nth }, spec)
    }

    fn new(id: DeviceId, port: u8, place: Place, spec: DeviceSpec) -> Self {
        Self {
            id,
            port,
            place,
            spec,
            habits: spec.habits.unwrap_or_default(),
            present: true,
            renamed: false,
            up: true,
            has_address: true,
            first_gid: 4,
            numbers: BTreeMap::new(),
            free_numbers: BTreeSet::new(),
        }
    }

    /// Makes it as it was at first, with this id.
    pub fn reset(&mut self, id: DeviceId) {
        *self = Self::new(id, self.port, self.place, self.spec);
    }

    pub fn is(&self, profile: Profile) -> bool {
        self.spec.profile == profile
    }

    /// On RoCE the table has a hole, and lists each address under v1 before v2. On InfiniBand the
    /// unused entries show as the bare prefix.
    pub fn gids(&self, site: Site) -> Vec<GidEntry> {
        let own = GidEntry::new(0, site.link_local(), GidKind::InfiniBand);
        match self.spec.profile {
            Profile::Iwarp => return vec![own],
            Profile::InfiniBand => {
                let prefix = Gid((0xfe80_u128 << 112).to_be_bytes());
                return vec![own, GidEntry::new(1, prefix, GidKind::InfiniBand)];
            }
            Profile::Roce => {}
        }
        let ips = self.ips(site.host).rev().filter(|_| self.has_address);
        let places = ips.map(|ip| (self.first_gid + 2 * u8::from(ip.is_ipv4()), ip.into()));
        let both = |(index, gid): (u8, Gid)| {
            [(index, GidKind::RoceV1), (index + 1, GidKind::RoceV2)]
                .map(|(index, kind)| GidEntry::new(index, gid, kind))
        };
        [(0, own.gid)].into_iter().chain(places).flat_map(both).collect()
    }

    fn port_info(&self, site: Site) -> PortInfo {
        let mut port = PortInfo::default();
        port.number = self.port;
        port.active = self.up;
        port.transport = self.spec.profile.transport();
        port.mtu = self.spec.mtu;
        port.max_message = self.spec.max_message;
        port.gids = self.gids(site);
        if self.is(Profile::InfiniBand) {
            (port.lid, port.partition_keys) = (site.lid(), self.spec.keys().into());
        }
        if self.has_address {
            (port.addresses, port.routes) = (self.ips(site.host).collect(), self.routes(site.host));
            if port.addresses.is_empty() && !self.is(Profile::InfiniBand) {
                port.addresses.push(site.link_local().ip());
            }
        }
        port
    }

    pub fn attachment(&self, site: Site, local: IpAddr) -> Attachment {
        let mut attachment = Attachment::default();
        attachment.device = self.id;
        attachment.port = self.port;
        attachment.transport = self.spec.profile.transport();
        attachment.gid = match self.spec.profile {
            Profile::Roce => Some(local.into()),
            Profile::InfiniBand => Some(site.link_local()),
            Profile::Iwarp => None,
        };
        attachment.max_message = self.spec.max_message;
        attachment.limits = self.spec.limits;
        attachment
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Host {
    pub crashed: bool,
    pub devices: Vec<Device>,
    pub domains: BTreeMap<DomainId, Domain>,
    pub regions: BTreeMap<RegionId, Region>,
    /// Those of them that have a window.
    pub windows: BTreeSet<RegionId>,
    pub listeners: BTreeMap<(EndpointId, ListenerId), Listener>,
    pub held: EnumMap<Resource, u64>,
    /// The part of `held` whose release has failed.
    pub leaked: EnumMap<Resource, u64>,
    pub limits: EnumMap<Resource, Option<u64>>,
    /// What stands for memory that the CPU cannot write.
    pub device_memory: Vec<Range<u64>>,
    pub last_name: u64,
    pub last_port: u16,
}

impl Host {
    pub fn take(&mut self, resource: Resource, amount: u64) -> Verdict {
        let errno = match (resource, self.limits[resource]) {
            (Resource::Sockets, _) => Errno::EMFILE,
            (Resource::LockedMemory, Some(0)) => Errno::EPERM,
            _ => Errno::ENOMEM,
        };
        let total = self.held[resource].saturating_add(amount);
        require(self.limits[resource].is_none_or(|limit| total <= limit), errno)?;
        self.held[resource] = total;
        Ok(())
    }

    pub fn give_back(&mut self, resource: Resource, leaked: bool) {
        self.held[resource] -= 1;
        self.leaked[resource] -= u64::from(leaked);
    }

    pub fn fresh_name(&mut self) -> u64 {
        self.last_name += 1;
        self.last_name
    }

    pub fn fresh_port(&mut self) -> u16 {
        self.last_port = (self.last_port + 1) % 28_000;
        32_768 + self.last_port
    }
}

impl World {
    pub(super) fn host(&self, host: HostId) -> &Host {
        &self.hosts[usize::from(host.0)]
    }

    pub(super) fn host_mut(&mut self, host: HostId) -> &mut Host {
        &mut self.hosts[usize::from(host.0)]
    }

    pub(super) fn device(&self, site: Site) -> &Device {
        &self.host(site.host).devices[usize::from(site.device)]
    }

    pub(super) fn device_mut(&mut self, site: Site) -> &mut Device {
        &mut self.host_mut(site.host).devices[usize::from(site.device)]
    }

    pub(super) fn sites(&self, host: HostId) -> impl Iterator<Item = Site> + use<> {
        (0..self.host(host).devices.len() as u8).map(move |device| Site { host, device })
    }

    /// The first port of the device that has this one.
    pub(super) fn home(&self, site: Site) -> Site {
        Site { device: site.device + 1 - self.device(site).port, ..site }
    }

    /// All ports of the device that has this one.
    pub(super) fn ports(&self, site: Site) -> impl Iterator<Item = Site> {
        self.sites(site.host).filter(move |other| self.home(*other) == self.home(site))
    }

    pub(crate) fn places(&self, host: HostId) -> Vec<Place> {
        self.host(host).devices.iter().map(|device| device.place).collect()
    }

    pub(super) fn device_infos(&self, host: HostId) -> Vec<DeviceInfo> {
        let describe = |home: Site| {
            let (device, mut info) = (self.device(home), DeviceInfo::default());
            info.id = device.id;
            info.name = format!("{}{}", if device.renamed { "other" } else { "mock" }, home.device);
            info.limits = device.spec.limits;
            info.ports = self.ports(home).map(|site| self.device(site).port_info(site)).collect();
            info
        };
        let homes = self.sites(host).filter(|site| self.home(*site) == *site);
        homes.filter(|site| self.device(*site).present).map(describe).collect()
    }

    /// The first port of a device.
    pub(super) fn site_of(&self, host: HostId, id: DeviceId) -> Verdict<Site> {
        let found = |site: &Site| self.device(*site).id == id && self.device(*site).present;
        self.sites(host).find(found).ok_or(Stop::Failed(Errno::ENODEV))
    }

    pub(crate) fn mark_device_memory(&mut self, host: HostId, range: Range<u64>) {
        self.host_mut(host).device_memory.push(range);
    }
}
