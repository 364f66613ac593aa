//! Addresses, routes, and who can reach whom.
//!
//! Addresses are computed, not stored. In subnet `s`, the `n`th host (from 1) has `10.s.0.n` and
//! `fd00:s::n`, and a further port of its there has `10.s.32.n`, and so on. Its `p`th port (from 0)
//! has the link-local `fe80::p:n`, the scope `p + 1` and the LID `8n + p`. The host itself has
//! `172.16.0.n` and `fd01::n`, on a network that carries no RDMA.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use verbatim_core::device::{Gid, IpRoute};
use verbatim_core::failure::Errno;
use verbatim_core::path::Subnet;

use super::host::{Device, MAX_DEVICES};
use super::rule::{Stop, Verdict};
use super::{HostId, Profile, Site, World};

/// Where a port is plugged in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub subnet: u8,
    /// How many of its host's earlier ports are in that subnet.
    pub nth: u8,
}

impl Place {
    pub fn ip(self, host: HostId, v4: bool) -> IpAddr {
        let number = host.number() | u16::from(self.nth) << 13;
        let [high, low] = number.to_be_bytes();
        if v4 {
            Ipv4Addr::new(10, self.subnet, high, low).into()
        } else {
            Ipv6Addr::new(0xfd00, self.subnet.into(), 0, 0, 0, 0, 0, number).into()
        }
    }

    fn subnet(self, v4: bool) -> Subnet {
        Subnet::new(self.ip(HostId(0), v4), if v4 { 16 } else { 32 })
    }
}

impl HostId {
    fn number(self) -> u16 {
        self.0 + 1
    }

    pub(crate) fn management_ip(self, v4: bool) -> IpAddr {
        let [high, low] = self.number().to_be_bytes();
        if v4 {
            Ipv4Addr::new(172, 16, high, low).into()
        } else {
            Ipv6Addr::new(0xfd01, 0, 0, 0, 0, 0, 0, self.number()).into()
        }
    }
}

impl Site {
    pub(crate) fn link_local(self) -> Gid {
        Gid(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, self.device.into(), self.host.number()).octets())
    }

    pub(super) fn lid(self) -> u16 {
        self.host.number() * MAX_DEVICES as u16 + u16::from(self.device)
    }
}

impl Device {
    /// The addresses that it has when it has any, but for the link-local one. IPv4 goes first.
    pub fn ips(&self, host: HostId) -> impl DoubleEndedIterator<Item = IpAddr> {
        let families = [true, false].into_iter().filter(|v4| self.spec.addresses.has(*v4));
        families.map(move |v4| self.place.ip(host, v4))
    }

    /// The address from which it sends to `peer`.
    pub fn source(&self, site: Site, peer: IpAddr) -> Option<IpAddr> {
        if Gid::from(peer).is_link_local() {
            return Some(site.link_local().ip());
        }
        self.ips(site.host).find(|ip| ip.is_ipv4() == peer.is_ipv4())
    }

    pub fn routes(&self, host: HostId) -> Vec<IpRoute> {
        let from = |source: IpAddr| {
            let link = IpRoute::new(source, self.place.subnet(source.is_ipv4()), false);
            let default = IpRoute::new(source, Subnet::new(source, 0), true);
            [link].into_iter().chain(self.spec.is_routed().then_some(default))
        };
        self.ips(host).flat_map(from).collect()
    }
}

/// Whether packets with these partition keys pass: both of one partition, and one a full member's.
pub(super) fn keys_fit(a: u16, b: u16) -> bool {
    a << 1 == b << 1 && a << 1 != 0 && a.max(b) >= 0x8000
}

impl World {
    /// The host that has this address, on a port or for its own management.
    pub(super) fn host_at(&self, ip: IpAddr) -> Option<HostId> {
        let host = self.host_numbered_in(ip)?;
        (ip == host.management_ip(ip.is_ipv4()) || self.site_at(ip).is_some()).then_some(host)
    }

    fn host_numbered_in(&self, ip: IpAddr) -> Option<HostId> {
        let [.., high, low] = Gid::from(ip).0;
        let host = (u16::from_be_bytes([high, low]) % (1 << 13)).checked_sub(1)?;
        (usize::from(host) < self.hosts.len()).then_some(HostId(host))
    }

    pub(super) fn site_at(&self, ip: IpAddr) -> Option<Site> {
        let (host, ip) = (self.host_numbered_in(ip)?, ip.to_canonical());
        self.sites(host).find(|site| self.device(*site).source(*site, ip) == Some(ip))
    }

    pub(super) fn site_with_lid(&self, lid: u16) -> Option<Site> {
        let host = (lid / MAX_DEVICES as u16).checked_sub(1)?;
        let host = (usize::from(host) < self.hosts.len()).then_some(HostId(host))?;
        self.sites(host).find(|site| site.lid() == lid)
    }

    /// The site of `host` that has the address `ip` now.
    pub(super) fn own_site(&self, host: HostId, ip: IpAddr) -> Verdict<Site> {
        let ours = |site: &Site| site.host == host && self.device(*site).has_address;
        self.site_at(ip).filter(ours).ok_or(Stop::Failed(Errno::EADDRNOTAVAIL))
    }

    /// The port through which the kernel of `host` sends to `peer`.
    pub(super) fn route(&self, host: HostId, peer: SocketAddr) -> Verdict<Site> {
        let (ip, far) = (peer.ip(), self.site_at(peer.ip()));
        let mut sites = self.sites(host).filter(|site| {
            let device = self.device(*site);
            device.present && device.has_address && device.source(*site, ip).is_some()
        });
        if let SocketAddr::V6(peer) = peer
            && peer.ip().is_unicast_link_local()
        {
            let scoped = sites.find(|site| u32::from(site.device) + 1 == peer.scope_id());
            return scoped.ok_or(Stop::Failed(Errno::EINVAL));
        }
        if self.host_at(ip).is_some() && far.is_none() {
            return Err(Stop::Failed(Errno::ENODEV));
        }
        let on_link = |site: &Site| self.device(*site).place.subnet(ip.is_ipv4()).contains(ip);
        let unlike =
            |site: &Site| far.map(|far| !self.device(*site).is(self.device(far).spec.profile));
        sites
            .filter(|site| on_link(site) || self.device(*site).spec.is_routed())
            .min_by_key(|site| (unlike(site), !on_link(site)))
            .ok_or(Stop::Failed(Errno::ENETUNREACH))
    }

    /// Whether ordinary packets pass between two hosts.
    pub(crate) fn hosts_meet(&self, a: HostId, b: HostId) -> bool {
        !self.host(a).crashed && !self.host(b).crashed && !self.cuts.contains(&(a.min(b), a.max(b)))
    }

    /// Whether cables and routers lead from one port to another.
    pub(super) fn are_joined(&self, a: Site, b: Site) -> bool {
        let (ours, theirs) = (self.device(a), self.device(b));
        ours.place.subnet == theirs.place.subnet
            || (ours.spec.is_routed() && theirs.spec.is_routed())
    }

    /// Whether RDMA packets pass between two ports.
    pub(super) fn ports_meet(&self, a: Site, b: Site) -> bool {
        let works =
            |it: &Device| it.present && it.up && (it.has_address || it.is(Profile::InfiniBand));
        let (ours, theirs) = (self.device(a), self.device(b));
        let fits = |key: &u16| theirs.spec.keys().iter().any(|other| keys_fit(*key, *other));
        works(ours)
            && works(theirs)
            && ours.is(theirs.spec.profile)
            && self.are_joined(a, b)
            && ours.spec.keys().iter().any(fits)
            && self.hosts_meet(a.host, b.host)
    }

    /// Whether rdma_cm on `host` would get through to `peer` now.
    pub(crate) fn cm_has_path(&self, host: HostId, peer: SocketAddr) -> bool {
        let ends = self.route(host, peer).ok().zip(self.site_at(peer.ip()));
        ends.is_some_and(|(near, far)| self.ports_meet(near, far))
    }

    /// Whether any two ports of these hosts could be connected out of band now, by more than their
    /// link-local addresses.
    pub(crate) fn has_path_between(&self, a: HostId, b: HostId) -> bool {
        let pairs = self.sites(a).flat_map(|near| self.sites(b).map(move |far| (near, far)));
        pairs.filter(|(near, far)| self.ports_meet(*near, *far)).any(|(near, far)| {
            let (ours, theirs) = (self.device(near), self.device(far));
            ours.is(Profile::InfiniBand)
                || (ours.is(Profile::Roce)
                    && theirs.ips(b).any(|ip| ours.source(near, ip).is_some()))
        })
    }
}
