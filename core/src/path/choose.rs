//! The choice itself: filter, rank, then take turns among the best.

use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::net::IpAddr;

use super::local::{Local, allows, check_port, is_empty, usable};
use super::policy::common_prefix;
use super::reach::{Ends, Reach};
use super::{Family, NoPath, Offer, Path, PathPolicy, PeerPort, Unfit};
use crate::device::{DeviceId, DeviceInfo, Gid, GidEntry, GidKind};
use crate::handshake::Descriptor;

/// The addresses of the carrier's two ends, as far as they are known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Dialled {
    pub(crate) source: Option<IpAddr>,
    pub(crate) destination: Option<IpAddr>,
}

/// A local port and one of the peer's.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Rail((DeviceId, u8), (String, u8));

impl Rail {
    pub(crate) fn new(path: &Path, peer: &PeerPort) -> Self {
        Self((path.attachment.device, path.attachment.port), (peer.device.clone(), peer.port))
    }
}

/// Both ends of a path.
#[derive(Debug)]
pub(crate) struct Choice {
    pub(crate) path: Path,
    pub(crate) peer: PeerPort,
    /// If no pair is sure to work: what to say should this one carry nothing.
    pub(crate) doubt: Option<NoPath>,
}

/// Chooses both ends of a path to a peer that made these offers, in the order of [`Rank`].
///
/// `turn` picks among equals: count it up for each connection to one peer, from a random start.
/// `failed` has the pairs on which earlier attempts got nothing through.
pub(crate) fn choose_pair(
    devices: &[DeviceInfo],
    offers: &[Offer],
    dialled: Dialled,
    policy: &PathPolicy,
    turn: u64,
    failed: &[Rail],
) -> Result<Choice, NoPath> {
    let mut no_path = NoPath::default();
    let ours = usable(devices, policy, &mut no_path);
    let mut fits = Vec::new();
    for (place, offer) in offers.iter().enumerate() {
        let (device, port) = (&offer.device, offer.port);
        if let Err(why) = check_offer(offer, policy) {
            no_path.note(format_args!("peer {device}/{port}"), why);
            continue;
        }
        let far = offers[..place].iter().filter(|it| it.transport == offer.transport).count();
        for &local in &ours {
            match pair(local, offer, dialled, policy) {
                Ok((mut rank, path, peer)) => {
                    rank.failed = failed.contains(&Rail::new(&path, &peer));
                    let places = (place_of(local, devices), far);
                    fits.push(Fit { rank, places, value: (local, path, peer) });
                }
                Err(why) => no_path.note(format_args!("{local} with peer {device}/{port}"), why),
            }
        }
    }
    let Some(Fit { rank, value: (local, path, peer), .. }) = take_turn(fits, turn) else {
        return Err(no_path);
    };
    let doubt = (rank.reach != Reach::Sure && !local.port.routes.is_empty()).then(|| {
        let (device, port) = (&peer.device, peer.port);
        no_path.note(format_args!("{local} with peer {device}/{port}"), Unfit::Apart);
        no_path
    });
    Ok(Choice { path, peer, doubt })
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
        match suit(local, peer, policy) {
            Ok((rank, path)) => fits.push(Fit { rank, places: (0, 0), value: path }),
            Err(why) => no_path.note(format_args!("{local}"), why),
        }
    }
    take_turn(fits, turn).map(|fit| fit.value).ok_or(no_path)
}

/// How good a candidate is. Less is better, and an earlier field outweighs all that follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    outside_zones: bool,
    reach: Reach,
    failed: bool,
    not_dialled: bool,
    not_source: bool,
    roce: bool,
    gid: GidRank,
    shared_bits: Reverse<u32>,
}

/// How good a GID is, likewise.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GidRank {
    link_local: bool,
    version_1: bool,
    wrong_family: bool,
}

impl GidRank {
    pub(super) fn of(kind: GidKind, gid: Gid, family: Option<Family>) -> Self {
        let roce = kind != GidKind::InfiniBand;
        Self {
            link_local: roce && gid.is_link_local(),
            version_1: kind == GidKind::RoceV1,
            wrong_family: roce && Family::of(gid.ip()) != family.unwrap_or(Family::V4),
        }
    }
}

impl Rank {
    fn of(ends: Ends<'_>, dialled: Dialled, zoned: bool) -> Self {
        let ((reach, shared_bits), (far, near)) = (ends.evidence(dialled), ends.carry(dialled));
        Self {
            outside_zones: !zoned,
            reach,
            failed: false,
            not_dialled: !far,
            not_source: !near,
            roce: ends.kind != GidKind::InfiniBand,
            gid: GidRank::of(ends.kind, ends.ours, dialled.destination.map(Family::of)),
            shared_bits,
        }
    }
}

struct Fit<T> {
    rank: Rank,
    /// Where each end stands among its host's ports of that transport.
    places: (usize, usize),
    value: T,
}

fn place_of(local: Local<'_>, devices: &[DeviceInfo]) -> usize {
    let ports = devices.iter().flat_map(|device| &device.ports);
    let before = ports.take_while(|port| !core::ptr::eq(*port, local.port));
    before.filter(|port| port.transport == local.port.transport).count()
}

/// Hosts are usually cabled alike. So the nth port goes with the nth, and any other pair counts
/// only if it brings in a port that would stay idle.
fn take_turn<T>(mut fits: Vec<Fit<T>>, turn: u64) -> Option<Fit<T>> {
    let best = fits.iter().map(|fit| fit.rank).min()?;
    fits.retain(|fit| fit.rank == best);
    let alike: Vec<_> = fits.iter().map(|fit| fit.places).filter(|(a, b)| a == b).collect();
    let idle = |place| !alike.contains(&(place, place));
    fits.retain(|&Fit { places: (near, far), .. }| near == far || idle(near) || idle(far));
    let index = (turn % fits.len() as u64) as usize;
    Some(fits.swap_remove(index))
}

fn check_offer(offer: &Offer, policy: &PathPolicy) -> Result<(), Unfit> {
    let allowed = allows(policy.peer_device.as_ref(), &offer.device)
        && allows(policy.peer_port.as_ref(), &offer.port);
    check_port(allowed, offer.transport, offer.active)
}

/// Whether packets could ever pass between two GIDs of one kind.
fn can_meet(kind: GidKind, ours: Gid, theirs: Gid) -> bool {
    kind == GidKind::InfiniBand
        || (Family::of(ours.ip()) == Family::of(theirs.ip())
            && ours.is_link_local() == theirs.is_link_local())
}

/// The best GIDs and the partition for two ports.
fn pair(
    local: Local<'_>,
    offer: &Offer,
    dialled: Dialled,
    policy: &PathPolicy,
) -> Result<(Rank, Path, PeerPort), Unfit> {
    let port = local.port;
    if port.transport != offer.transport {
        return Err(Unfit::LinkLayer);
    }
    let zoned = policy.share_zone(&port.addresses, &offer.addresses);
    if policy.require_zone && !zoned {
        return Err(Unfit::Zone);
    }
    let membership = local.membership(&offer.partition_keys, policy)?;
    let (mut rank, entry, gid) = (local.gids(policy))
        .flat_map(|entry| offer.gids.iter().map(move |&(kind, gid)| (entry, kind, gid)))
        .filter(|&(entry, kind, gid)| {
            entry.kind == kind
                && !is_empty(kind, gid)
                && allows(policy.peer_gid.as_ref(), &gid)
                && can_meet(kind, entry.gid, gid)
        })
        .map(|(entry, kind, theirs)| {
            let ends = Ends { port, offer, kind, ours: entry.gid, theirs };
            (Rank::of(ends, dialled, zoned), entry, theirs)
        })
        .min_by_key(|&(rank, entry, gid)| {
            (!policy.share_zone(&[entry.gid.ip()], &[gid.ip()]), rank, nearness(entry, gid))
        })
        .ok_or(Unfit::NoGid)?;

    // From here on it is ranked against other ports, and no rail is worse for its family.
    rank.gid.wrong_family &= rank.reach != Reach::Sure;
    rank.not_dialled |= policy.round_robin;
    rank.not_source |= rank.not_dialled;
    let partition_key = (!offer.partition_keys.is_empty()).then_some(membership.key);
    let (device, kind) = (offer.device.clone(), entry.kind);
    let peer = PeerPort { device, port: offer.port, kind, gid, partition_key };
    Ok((rank, local.path(entry, membership, policy), peer))
}

/// An InfiniBand GID's lower half is a GUID, and two that look alike are no nearer for it.
fn nearness(entry: &GidEntry, theirs: Gid) -> Reverse<u32> {
    let limit = if entry.kind == GidKind::InfiniBand { 64 } else { 128 };
    Reverse(common_prefix(entry.gid, theirs).min(limit))
}

/// The best GID of one port, when all that is known of the peer is its descriptor, if that.
fn suit(
    local: Local<'_>,
    peer: Option<&Descriptor>,
    policy: &PathPolicy,
) -> Result<(Rank, Path), Unfit> {
    let port = local.port;
    if peer.is_some_and(|peer| peer.validate(Some(port.transport)).is_err()) {
        return Err(Unfit::LinkLayer);
    }
    let theirs = peer.and_then(|peer| peer.gid);
    let address = theirs.filter(|_| local.is_roce()).map(Gid::ip);
    let zoned = address.is_some_and(|ip| policy.share_zone(&port.addresses, &[ip]));
    if policy.require_zone && address.is_some() && !zoned {
        return Err(Unfit::Zone);
    }
    let offer = &Offer::default();
    let rank = |entry: &GidEntry| {
        let (kind, ours) = (entry.kind, entry.gid);
        let ends = Ends { port, offer, kind, ours, theirs: theirs.unwrap_or(ours) };
        let rank = Rank::of(ends, Dialled::default(), zoned);
        match kind {
            // A descriptor says nothing of IPoIB, so only the subnet's prefix can speak.
            GidKind::InfiniBand if nearness(entry, ends.theirs) == Reverse(64) => {
                Rank { reach: Reach::Sure, shared_bits: Reverse(0), ..rank }
            }
            _ => rank,
        }
    };
    let entry = (local.gids(policy))
        .filter(|entry| theirs.is_none_or(|gid| can_meet(entry.kind, entry.gid, gid)))
        .min_by_key(|entry| (rank(entry), theirs.map(|gid| nearness(entry, gid))))
        .ok_or(Unfit::NoGid)?;
    Ok((rank(entry), local.path(entry, local.membership(&[], policy)?, policy)))
}
