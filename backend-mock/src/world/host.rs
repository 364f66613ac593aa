//! Hosts, their devices and addresses, and who can reach whom.
//!
//! Addresses are computed, not stored. Device `d` of the `n`th host (from 1) has `10.d.0.n`,
//! `fd00:d::n`, the link-local `fe80::d:n` and the LID `8n + d`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use enum_map::{Enum, EnumMap};
use verbatim_core::device::{Attachment, DeviceInfo, Gid, GidEntry, GidKind, PortInfo};
use verbatim_core::failure::Errno;
use verbatim_core::id::{DeviceId, DomainId, ListenerId, RegionId};

use super::listener::Listener;
use super::memory::{Domain, Region};
use super::rule::{Stop, Verdict, require};
use super::{DeviceSpec, EndpointId, Habits, HostId, Key, Profile, World};

pub(super) const PORT: u8 = 1;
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

/// A place for a device. It outlasts the device's removal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Site {
    pub host: HostId,
    pub device: u8,
}

impl Site {
    fn number(self) -> u16 {
        self.host.0 + 1
    }

    pub fn ip(self, v4: bool) -> IpAddr {
        let [high, low] = self.number().to_be_bytes();
        if v4 {
            Ipv4Addr::new(10, self.device, high, low).into()
        } else {
            Ipv6Addr::new(0xfd00, self.device.into(), 0, 0, 0, 0, 0, self.number()).into()
        }
    }

    fn link_local(self) -> Gid {
        Gid(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, self.device.into(), self.number()).octets())
    }

    fn lid(self) -> u16 {
        self.number() * MAX_DEVICES as u16 + u16::from(self.device)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Device {
    pub id: DeviceId,
    pub spec: DeviceSpec,
    pub habits: Habits,
    pub present: bool,
    pub up: bool,
    pub has_address: bool,
    /// Where its IP addresses start in the GID table.
    pub first_gid: u8,
    pub numbers: BTreeMap<u32, Key>,
    /// Numbers below the highest that are free. The lowest is reused at once, as on siw.
    pub free_numbers: BTreeSet<u32>,
}

impl Device {
    pub fn new(id: DeviceId, spec: DeviceSpec) -> Self {
        Self {
            id,
            spec,
            habits: spec.habits.unwrap_or_default(),
            present: true,
            up: true,
            has_address: true,
            first_gid: 4,
            numbers: BTreeMap::new(),
            free_numbers: BTreeSet::new(),
        }
    }

    pub fn is(&self, profile: Profile) -> bool {
        self.spec.profile == profile
    }

    /// On RoCE the table has a hole, and lists each address under v1 before v2.
    pub fn gids(&self, site: Site) -> Vec<GidEntry> {
        if !self.is(Profile::Roce) {
            return vec![GidEntry::new(0, site.link_local(), GidKind::InfiniBand)];
        }
        let all = [
            (0, site.link_local()),
            (self.first_gid, site.ip(false).into()),
            (self.first_gid + 2, site.ip(true).into()),
        ];
        let both = |&(index, gid): &(u8, Gid)| {
            [(index, GidKind::RoceV1), (index + 1, GidKind::RoceV2)]
                .map(|(index, kind)| GidEntry::new(index, gid, kind))
        };
        all[..if self.has_address { 3 } else { 1 }].iter().flat_map(both).collect()
    }

    fn info(&self, site: Site) -> DeviceInfo {
        let mut port = PortInfo::default();
        port.number = PORT;
        port.active = self.up;
        port.transport = self.spec.profile.transport();
        port.mtu = self.spec.mtu;
        port.lid = if self.is(Profile::InfiniBand) { site.lid() } else { 0 };
        port.max_message = self.spec.max_message;
        port.gids = self.gids(site);
        port.partition_keys = vec![0xffff];
        if self.has_address {
            port.addresses = vec![site.ip(true), site.ip(false)];
        }
        let mut info = DeviceInfo::default();
        info.id = self.id;
        info.name = format!("mock{}", site.device);
        info.limits = self.spec.limits;
        info.ports = vec![port];
        info
    }

    pub fn attachment(&self, site: Site, local: IpAddr) -> Attachment {
        let mut attachment = Attachment::default();
        attachment.device = self.id;
        attachment.port = PORT;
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
    pub listeners: BTreeMap<(EndpointId, ListenerId), Listener>,
    pub held: EnumMap<Resource, u64>,
    /// The part of `held` whose release has failed.
    pub leaked: EnumMap<Resource, u64>,
    pub limits: EnumMap<Resource, Option<u64>>,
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

    pub(super) fn device_infos(&self, host: HostId) -> Vec<DeviceInfo> {
        let present = self.sites(host).filter(|site| self.device(*site).present);
        present.map(|site| self.device(site).info(site)).collect()
    }

    pub(super) fn site_of(&self, host: HostId, id: DeviceId) -> Verdict<Site> {
        let found = |site: &Site| self.device(*site).id == id && self.device(*site).present;
        self.sites(host).find(found).ok_or(Stop::Failed(Errno::ENODEV))
    }

    fn site_numbered(&self, number: u16, device: u16) -> Option<Site> {
        let host = number.checked_sub(1)?;
        let devices = self.hosts.get(usize::from(host))?.devices.len();
        (usize::from(device) < devices).then_some(Site { host: HostId(host), device: device as u8 })
    }

    pub(super) fn site_at(&self, ip: IpAddr) -> Option<Site> {
        match ip.to_canonical() {
            IpAddr::V4(v4) => match v4.octets() {
                [10, device, high, low] => {
                    self.site_numbered(u16::from_be_bytes([high, low]), device.into())
                }
                _ => None,
            },
            IpAddr::V6(v6) => match v6.segments() {
                [0xfd00, device, 0, 0, 0, 0, 0, number]
                | [0xfe80, 0, 0, 0, 0, 0, device, number] => self.site_numbered(number, device),
                _ => None,
            },
        }
    }

    pub(super) fn site_with_lid(&self, lid: u16) -> Option<Site> {
        self.site_numbered(lid / MAX_DEVICES as u16, lid % MAX_DEVICES as u16)
    }

    /// The site of `host` that has the address `ip` now.
    pub(super) fn own_site(&self, host: HostId, ip: IpAddr) -> Verdict<Site> {
        let ours = |site: &Site| site.host == host && self.device(*site).has_address;
        self.site_at(ip).filter(ours).ok_or(Stop::Failed(Errno::EADDRNOTAVAIL))
    }

    /// Whether ordinary packets pass between two hosts.
    pub(crate) fn hosts_meet(&self, a: HostId, b: HostId) -> bool {
        !self.host(a).crashed && !self.host(b).crashed && !self.cuts.contains(&(a.min(b), a.max(b)))
    }

    /// Whether RDMA packets pass between two ports.
    pub(super) fn ports_meet(&self, a: Site, b: Site) -> bool {
        let works =
            |it: &Device| it.present && it.up && (it.has_address || it.is(Profile::InfiniBand));
        let (ours, theirs) = (self.device(a), self.device(b));
        works(ours)
            && works(theirs)
            && ours.is(theirs.spec.profile)
            && self.hosts_meet(a.host, b.host)
    }
}
