//! What is known of whether packets pass between two ports.

use core::cmp::Reverse;
use core::net::IpAddr;

use super::policy::common_prefix;
use super::{Dialled, Family, Offer};
use crate::device::{Gid, GidKind, IpRoute, PortInfo};

/// The evidence for a path, strongest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    /// The ends are on one link, or the carrier's own packets pass between them.
    Sure,
    /// A route leads there through a gateway.
    Routed,
    /// Nothing speaks for it. It is tried if nothing is better, since the kernel may find a way.
    Unknown,
}

/// A [`Reach`], and what tells two that are less than sure apart: how many leading bits of the
/// peer's address the route names, or else the local address shares.
pub(super) type Evidence = (Reach, Reverse<u32>);

const SURE: Evidence = (Reach::Sure, Reverse(0));

/// The two ends of a candidate.
#[derive(Clone, Copy)]
pub(super) struct Ends<'a> {
    pub(super) port: &'a PortInfo,
    pub(super) offer: &'a Offer,
    pub(super) kind: GidKind,
    pub(super) ours: Gid,
    pub(super) theirs: Gid,
}

impl Ends<'_> {
    /// Whether the peer's end, and then this one, has the address that the carrier uses.
    pub(super) fn carry(self, dialled: Dialled) -> (bool, bool) {
        let has = |addresses: &[IpAddr], gid: Gid, ip: IpAddr| match self.kind {
            GidKind::InfiniBand => addresses.contains(&ip),
            _ => gid.ip() == ip,
        };
        (
            dialled.destination.is_some_and(|ip| has(&self.offer.addresses, self.theirs, ip)),
            dialled.source.is_some_and(|ip| has(&self.port.addresses, self.ours, ip)),
        )
    }

    pub(super) fn evidence(self, dialled: Dialled) -> Evidence {
        let Self { port, offer, kind, ours, theirs } = self;
        if ours == theirs && (kind == GidKind::InfiniBand || !ours.is_link_local()) {
            return SURE;
        }
        if kind == GidKind::InfiniBand {
            // The upper half names the subnet, but separate fabrics often keep the default one. So
            // it counts only where IPoIB says nothing.
            let shared = common_prefix(ours, theirs).min(64);
            let silent = port.addresses.is_empty() && offer.addresses.is_empty();
            let by_route = offer.addresses.iter().filter_map(|ip| self.by_route(None, *ip)).min();
            let by_prefix = if silent && shared == 64 { SURE } else { unknown(shared) };
            return by_route.unwrap_or(by_prefix);
        }
        let routable = kind == GidKind::RoceV2;
        match self.by_route(Some(ours.ip()), theirs.ip()) {
            _ if self.carry(dialled) == (true, true) && (routable || ours.is_link_local()) => SURE,
            _ if ours.is_link_local() => unknown(0),
            Some(evidence) if routable || evidence == SURE => evidence,
            _ => unknown(common_prefix(ours, theirs)),
        }
    }

    fn by_route(self, source: Option<IpAddr>, destination: IpAddr) -> Option<Evidence> {
        let answers = !self.offer.unrouted[Family::of(destination) as usize];
        let leads = |route: &&IpRoute| {
            source.is_none_or(|source| source == route.source)
                && route.destination.contains(destination)
                && !Gid::from(destination).is_link_local()
                && (answers || !route.gateway)
        };
        let weigh = |route: &IpRoute| match route.gateway {
            true => (Reach::Routed, Reverse(route.destination.prefix().into())),
            false => SURE,
        };
        self.port.routes.iter().filter(leads).map(weigh).min()
    }
}

const fn unknown(shared_bits: u32) -> Evidence {
    (Reach::Unknown, Reverse(shared_bits))
}
