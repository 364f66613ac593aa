//! Protection domains and registrations.

use verbatim_core::action::{Access, KeyConfig, Memory, Protection, Registration};
use verbatim_core::failure::Errno;
use verbatim_core::id::{DeviceId, DomainId, RegionId};

use super::keys::Gate;
use super::rule::{Stop, Verdict, require, rule};
use super::{EndpointId, HostId, Profile, Resource, World};

const PAGE: u64 = 4096;

/// The bytes behind registrations. A region starts at the number in its [`Memory::Operation`].
///
/// The world asks only for ranges that lie inside a live registration.
pub(crate) trait Ram {
    fn read(&self, at: u64, length: u32, into: &mut Vec<u8>);
    fn write(&mut self, at: u64, bytes: &[u8]);
}

/// For a world whose messages have lengths but no contents.
pub(crate) struct NoRam;

impl Ram for NoRam {
    fn read(&self, _: u64, _: u32, _: &mut Vec<u8>) {}

    fn write(&mut self, _: u64, _: &[u8]) {}
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Domain {
    pub device: DeviceId,
    /// The endpoint whose shared domain it is.
    shared_by: Option<EndpointId>,
    shares: u32,
    /// Its regions and queue pairs.
    pub users: u32,
    /// How many of those have leaked.
    pub leaked_users: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Region {
    pub domain: DomainId,
    pub access: Access,
    pub gate: Gate,
    address: u64,
    start: u64,
    length: u64,
    /// The segments of unfinished work requests that name it.
    pub users: u32,
    pub leaked: bool,
    pub dma_buf: bool,
}

/// A range of a region that has been checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Span {
    pub region: RegionId,
    /// Its place in the [`Ram`].
    pub at: u64,
    pub length: u32,
}

/// Made-up addresses keep runs repeatable, and lie far enough apart that a mix-up shows.
fn address_of(region: RegionId) -> u64 {
    (region.0 % (1 << 23) + 1) << 40
}

impl World {
    pub(super) fn domain_mut(&mut self, host: HostId, id: DomainId) -> Verdict<&mut Domain> {
        let found = self.host_mut(host).domains.get_mut(&id).filter(|domain| domain.shares > 0);
        found.ok_or(Stop::Broke("a protection domain is used only while it is allocated"))
    }

    pub(super) fn allocate_domain(
        &mut self,
        host: HostId,
        endpoint: Option<EndpointId>,
        device: DeviceId,
        protection: Protection,
    ) -> Verdict<DomainId> {
        self.site_of(host, device)?;
        let shared_by = endpoint.filter(|_| protection == Protection::Shared);
        let existing = match protection {
            Protection::Given { domain, .. } => Some(domain),
            _ if shared_by.is_none() => None,
            _ => (self.host(host).domains.iter())
                .find(|(_, it)| (it.shared_by, it.device) == (shared_by, device) && it.shares > 0)
                .map(|(id, _)| *id),
        };
        if let Some(id) = existing {
            let domain = self.domain_mut(host, id)?;
            require(domain.device == device, Errno::EINVAL)?;
            domain.shares += 1;
            return Ok(id);
        }
        let host = self.host_mut(host);
        host.take(Resource::Domains, 1)?;
        let id = DomainId(host.fresh_name());
        host.domains.insert(id, Domain { device, shared_by, shares: 1, users: 0, leaked_users: 0 });
        Ok(id)
    }

    pub(super) fn release_domain(
        &mut self,
        host: HostId,
        id: DomainId,
        doom: Option<Errno>,
    ) -> Verdict {
        let domain = self.domain_mut(host, id)?;
        if domain.shares > 1 {
            domain.shares -= 1;
            return Ok(());
        }
        let (device, users) = (domain.device, domain.users);
        let order = "a protection domain is released after its queue pairs and regions";
        rule(users == domain.leaked_users, order)?;
        domain.shares = 0;
        let lost = self.site_of(host, device).is_err();
        let host = self.host_mut(host);
        if let Some(errno) = doom.or((users > 0).then_some(Errno::EBUSY)).filter(|_| !lost) {
            host.leaked[Resource::Domains] += 1;
            return Err(Stop::Failed(errno));
        }
        host.domains.remove(&id);
        host.give_back(Resource::Domains, false);
        require(!lost, Errno::EIO)
    }

    pub(super) fn register(
        &mut self,
        host: HostId,
        domain: DomainId,
        memory: Memory,
        length: u64,
        config: KeyConfig,
    ) -> Verdict<Registration> {
        rule(length > 0, "a registration is not empty")?;
        let device = self.domain_mut(host, domain)?.device;
        let site = self.site_of(host, device).or(Err(Stop::Failed(Errno::EIO)))?;
        let gate = Gate::new(config, self.device(site).spec.limits)?;
        let start = if let Memory::Operation(start) = memory { start } else { 0 };
        require(config.address.is_none_or(|it| it % PAGE == start % PAGE), Errno::EINVAL)?;
        let owner = self.host_mut(host);
        // Each region has two keys of 32 bits, and addresses are 2^40 apart.
        require(owner.last_name < (1 << 31) - 1 && length <= 1 << 40, Errno::ENOMEM)?;
        owner.take(Resource::Regions, 1)?;
        let locked = owner.take(Resource::LockedMemory, length.next_multiple_of(PAGE));
        locked.inspect_err(|_| owner.give_back(Resource::Regions, false))?;
        let id = RegionId(owner.fresh_name());
        let (access, address) = (config.access, config.address.unwrap_or(address_of(id)));
        let (users, leaked, dma_buf) = (0, false, false);
        let region =
            Region { domain, access, gate, address, start, length, users, leaked, dma_buf };
        owner.regions.insert(id, region);
        owner.windows.extend((gate == Gate::Unbound).then_some(id));
        self.domain_mut(host, domain)?.users += 1;
        let key = id.0 as u32 * 2;
        Ok(Registration::new(id, address, key, key + 1))
    }

    pub(super) fn deregister(
        &mut self,
        host: HostId,
        id: RegionId,
        doom: Option<Errno>,
    ) -> Verdict {
        let region = self.host(host).regions.get(&id).filter(|region| !region.leaked);
        let &Region { domain, length, users, .. } =
            region.ok_or(Stop::Broke("a region is deregistered once"))?;
        rule(users == 0, "a region is deregistered only when no posted request names it")?;
        let device = self.host(host).domains.get(&domain).map(|domain| domain.device);
        let lost = device.is_none_or(|device| self.site_of(host, device).is_err());
        let doom = doom.filter(|_| !lost);
        let host = self.host_mut(host);
        host.domains.entry(domain).and_modify(|domain| match doom {
            Some(_) => domain.leaked_users += 1,
            None => domain.users -= 1,
        });
        if let Some(errno) = doom {
            host.regions.entry(id).and_modify(|region| region.leaked = true);
            host.leaked[Resource::Regions] += 1;
            return Err(Stop::Failed(errno));
        }
        host.regions.remove(&id);
        host.windows.remove(&id);
        host.give_back(Resource::Regions, false);
        host.held[Resource::LockedMemory] -= length.next_multiple_of(PAGE);
        require(!lost, Errno::EIO)
    }

    pub(crate) fn takes_dma_bufs(&self, host: HostId, domain: DomainId) -> bool {
        let site =
            self.host(host).domains.get(&domain).and_then(|it| self.site_of(host, it.device).ok());
        site.is_none_or(|site| !self.device(site).is(Profile::Iwarp))
    }

    pub(crate) fn mark_dma_buf(&mut self, host: HostId, region: RegionId) {
        self.host_mut(host).regions.entry(region).and_modify(|it| it.dma_buf = true);
    }

    /// The range that a key opens, if it lies inside its region. Remote keys are the odd ones.
    pub(super) fn span(
        &self,
        host: HostId,
        key: u32,
        address: u64,
        length: u32,
    ) -> Option<(Span, &Region)> {
        let id = RegionId((key / 2).into());
        let region = self.host(host).regions.get(&id)?;
        let offset = address.checked_sub(region.address)?;
        (offset.checked_add(length.into())? <= region.length)
            .then(|| (Span { region: id, at: region.start.wrapping_add(offset), length }, region))
    }
}
