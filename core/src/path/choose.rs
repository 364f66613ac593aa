//! The choice itself: filter, rank, then take turns among the best.

use alloc::vec::Vec;
use core::cmp::Reverse;
use core::net::IpAddr;

use super::policy::common_prefix;
use super::{Family, NoPath, Offer, Path, PathPolicy, PeerPort, Unfit};
use crate::device::{Attachment, DeviceInfo, Gid, GidEntry, GidKind, PortInfo, Transport};
use crate::handshake::Descriptor;

/// The ports that `policy` lets a peer choose from, whether they are up or not.
pub fn offers(devices: &[DeviceInfo], policy: &PathPolicy) -> Vec<Offer> {
    let offer = |local: Local<'_>| {
        let mut gids: Vec<_> = local.gids(policy).map(|entry| (entry.kind, entry.gid)).collect();
        gids.sort_by_key(|&(kind, gid)| rank(kind, gid, None));
        gids.truncate(Offer::MAX_GIDS);
        Offer {
            device: local.device.name.clone(),
            port: local.port.number,
            active: local.port.active,
            transport: local.port.transport,
            gids,
            addresses: local.port.addresses.iter().copied().take(Offer::MAX_ADDRESSES).collect(),
        }
    };
    let allowed = locals(devices).filter(|local| local.is_allowed(policy));
    allowed.map(offer).take(Offer::MAX_PORTS).collect()
}

/// Chooses both ends of a path to a peer that was reached at `address` and made these offers.
///
/// Both ports must be active and speak the same transport. Pairs that share a zone go first, then
/// InfiniBand, then routable GIDs and RoCE v2. `turn` picks among equals: count it up for each
/// connection to one peer, from a random start.
pub fn choose_pair(
    devices: &[DeviceInfo],
    offers: &[Offer],
    address: IpAddr,
    policy: &PathPolicy,
    turn: u64,
) -> Result<(Path, PeerPort), NoPath> {
    let mut no_path = NoPath::default();
    let ours = usable(devices, policy, &mut no_path);
    let mut fits = Vec::new();
    for offer in offers {
        let (device, port) = (&offer.device, offer.port);
        if let Err(why) = check_offer(offer, policy) {
            no_path.note(format_args!("peer {device}/{port}"), why);
            continue;
        }
        for local in &ours {
            match local.pair(offer, address, policy) {
                Ok(fit) => fits.push(fit),
                Err(why) => no_path.note(format_args!("{local} with peer {device}/{port}"), why),
            }
        }
    }
    take_turn(fits, turn).ok_or(no_path)
}

/// Chooses the local end alone: to suit `peer` if its descriptor is known, otherwise on its merits.
pub fn choose_local(
    devices: &[DeviceInfo],
    peer: Option<&Descriptor>,
    policy: &PathPolicy,
    turn: u64,
) -> Result<Path, NoPath> {
    let mut no_path = NoPath::default();
    let mut fits = Vec::new();
    for local in usable(devices, policy, &mut no_path) {
        match local.suit(peer, policy) {
            Ok(fit) => fits.push(fit),
            Err(why) => no_path.note(format_args!("{local}"), why),
        }
    }
    take_turn(fits, turn).ok_or(no_path)
}

/// Finds the local port and GID that a peer chose, if `policy` allows them and they are usable.
pub fn locate(
    devices: &[DeviceInfo],
    chosen: &PeerPort,
    policy: &PathPolicy,
) -> Result<Path, NoPath> {
    let mut no_path = NoPath::default();
    for local in usable(devices, policy, &mut no_path) {
        let named = local.device.name == chosen.device && local.port.number == chosen.port;
        let entry = local.gids(policy).find(|e| (e.kind, e.gid) == (chosen.kind, chosen.gid));
        match entry {
            Some(entry) if named => return Ok(local.path(entry, policy)),
            _ if named => no_path.note(format_args!("{local}"), Unfit::NoGid),
            _ => no_path.note(format_args!("{local}"), Unfit::Excluded),
        }
    }
    Err(no_path)
}

/// How good a GID is; less is better. Link-local last, then v1 after v2, then the wrong family.
type GidRank = (bool, bool, bool);
/// How good a candidate is; less is better: outside a shared zone, not InfiniBand, its GID.
type Rank = (bool, bool, GidRank);

fn rank(kind: GidKind, gid: Gid, family: Option<Family>) -> GidRank {
    let wrong_family = Family::of(gid.ip()) != family.unwrap_or(Family::V4);
    let roce = kind != GidKind::InfiniBand;
    (roce && gid.is_link_local(), kind == GidKind::RoceV1, roce && wrong_family)
}

/// Whether packets can pass between two RoCE GIDs of one kind.
fn can_meet(ours: Gid, theirs: Gid) -> bool {
    Family::of(ours.ip()) == Family::of(theirs.ip())
        && ours.is_link_local() == theirs.is_link_local()
}

fn take_turn<T>(mut fits: Vec<(Rank, T)>, turn: u64) -> Option<T> {
    let best = fits.iter().map(|(rank, _)| *rank).min()?;
    fits.retain(|(rank, _)| *rank == best);
    let index = (turn % fits.len() as u64) as usize;
    Some(fits.swap_remove(index).1)
}

fn allows<T: PartialEq + ?Sized>(wanted: Option<&T>, actual: &T) -> bool {
    wanted.is_none_or(|wanted| wanted == actual)
}

fn check_port(allowed: bool, transport: Transport, active: bool) -> Result<(), Unfit> {
    match transport {
        _ if !allowed => Err(Unfit::Excluded),
        Transport::InfiniBand | Transport::Roce if active => Ok(()),
        Transport::InfiniBand | Transport::Roce => Err(Unfit::Down),
        _ => Err(Unfit::Transport),
    }
}

fn check_offer(offer: &Offer, policy: &PathPolicy) -> Result<(), Unfit> {
    let allowed = allows(policy.peer_device.as_ref(), &offer.device)
        && allows(policy.peer_port.as_ref(), &offer.port);
    check_port(allowed, offer.transport, offer.active)
}

fn locals(devices: &[DeviceInfo]) -> impl Iterator<Item = Local<'_>> {
    devices.iter().flat_map(|device| device.ports.iter().map(move |port| Local { device, port }))
}

fn usable<'a>(
    devices: &'a [DeviceInfo],
    policy: &PathPolicy,
    no_path: &mut NoPath,
) -> Vec<Local<'a>> {
    let mut fits = |local: &Local<'_>| {
        local.check(policy).map_err(|why| no_path.note(format_args!("{local}"), why)).is_ok()
    };
    locals(devices).filter(&mut fits).collect()
}

/// A port of this host.
#[derive(Clone, Copy)]
struct Local<'a> {
    device: &'a DeviceInfo,
    port: &'a PortInfo,
}

impl core::fmt::Display for Local<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "{}/{}", self.device.name, self.port.number)
    }
}

impl<'a> Local<'a> {
    fn is_allowed(self, policy: &PathPolicy) -> bool {
        allows(policy.device.as_ref(), &self.device.name)
            && allows(policy.device_id.as_ref(), &self.device.id)
            && allows(policy.port.as_ref(), &self.port.number)
            && allows(policy.transport.as_ref(), &self.port.transport)
    }

    fn check(self, policy: &PathPolicy) -> Result<(), Unfit> {
        check_port(self.is_allowed(policy), self.port.transport, self.port.active)?;
        self.partition_index(policy).map(drop).ok_or(Unfit::Partition)
    }

    fn partition_index(self, policy: &PathPolicy) -> Option<u16> {
        let Some(wanted) = policy.partition_key else { return Some(0) };
        // The top bit says full or limited membership, not which partition.
        let index = self.port.partition_keys.iter().position(|key| (key ^ wanted) & 0x7fff == 0)?;
        u16::try_from(index).ok()
    }

    fn gids(self, policy: &PathPolicy) -> impl Iterator<Item = &'a GidEntry> {
        self.port.gids.iter().filter(move |entry| {
            let family = policy.family.filter(|_| entry.kind != GidKind::InfiniBand);
            entry.gid != Gid::default()
                && allows(policy.gid_index.as_ref(), &entry.index)
                && allows(policy.gid_kind.as_ref(), &entry.kind)
                && allows(family.as_ref(), &Family::of(entry.gid.ip()))
        })
    }

    fn is_roce(self) -> bool {
        self.port.transport == Transport::Roce
    }

    fn pair(
        self,
        offer: &Offer,
        address: IpAddr,
        policy: &PathPolicy,
    ) -> Result<(Rank, (Path, PeerPort)), Unfit> {
        if self.port.transport != offer.transport {
            return Err(Unfit::LinkLayer);
        }
        let zoned = policy.share_zone(&self.port.addresses, &offer.addresses);
        if policy.require_zone && !zoned {
            return Err(Unfit::Zone);
        }
        let family = Some(Family::of(address.to_canonical()));
        let (entry, gid) = self
            .gids(policy)
            .flat_map(|entry| offer.gids.iter().map(move |&(kind, gid)| (entry, kind, gid)))
            .filter(|(entry, kind, gid)| {
                entry.kind == *kind
                    && allows(policy.peer_gid.as_ref(), gid)
                    && (!self.is_roce() || can_meet(entry.gid, *gid))
            })
            .map(|(entry, _, gid)| (entry, gid))
            .min_by_key(|(entry, gid)| {
                let apart = !policy.share_zone(&[entry.gid.ip()], &[gid.ip()]);
                let dialled = *gid == Gid::from(address);
                let nearness = Reverse(common_prefix(entry.gid, *gid));
                (apart, rank(entry.kind, entry.gid, family), !dialled, nearness)
            })
            .ok_or(Unfit::NoGid)?;
        let peer =
            PeerPort { device: offer.device.clone(), port: offer.port, kind: entry.kind, gid };
        let rank = (!zoned, self.is_roce(), rank(entry.kind, entry.gid, family));
        Ok((rank, (self.path(entry, policy), peer)))
    }

    fn suit(self, peer: Option<&Descriptor>, policy: &PathPolicy) -> Result<(Rank, Path), Unfit> {
        if peer.is_some_and(|peer| peer.validate(Some(self.port.transport)).is_err()) {
            return Err(Unfit::LinkLayer);
        }
        let theirs = peer.and_then(|peer| peer.gid).filter(|_| self.is_roce());
        let zoned = theirs.is_some_and(|gid| policy.share_zone(&self.port.addresses, &[gid.ip()]));
        if policy.require_zone && theirs.is_some() && !zoned {
            return Err(Unfit::Zone);
        }
        let entry = self
            .gids(policy)
            .filter(|entry| theirs.is_none_or(|gid| can_meet(entry.gid, gid)))
            .min_by_key(|entry| {
                let nearness = Reverse(theirs.map(|gid| common_prefix(entry.gid, gid)));
                (rank(entry.kind, entry.gid, None), nearness)
            })
            .ok_or(Unfit::NoGid)?;
        let rank = (!zoned, self.is_roce(), rank(entry.kind, entry.gid, None));
        Ok((rank, self.path(entry, policy)))
    }

    fn path(self, entry: &GidEntry, policy: &PathPolicy) -> Path {
        Path {
            attachment: Attachment::new(self.device, self.port, Some(entry.gid)),
            lid: self.port.lid,
            gid: entry.gid,
            gid_kind: entry.kind,
            gid_index: entry.index,
            partition_key_index: self.partition_index(policy).unwrap_or(0),
            mtu: policy.mtu.map_or(self.port.mtu, |limit| limit.min(self.port.mtu)),
            needs_global_route: self.port.needs_global_route,
        }
    }
}
