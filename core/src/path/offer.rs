//! The acceptor's part: describing its ports, and finding the one that the peer chose.

use alloc::vec::Vec;
use core::net::IpAddr;

use super::choose::GidRank;
use super::local::{Local, locals, usable};
use super::{Family, NoPath, Offer, Path, PathPolicy, PeerPort, Unfit};
use crate::device::{DeviceInfo, Transport};

/// The ports that `policy` lets a peer choose from, whether they are up or not.
///
/// Whatever has to be cut to fit, the address that the peer `dialled` stays.
pub fn offers(devices: &[DeviceInfo], policy: &PathPolicy, dialled: IpAddr) -> Vec<Offer> {
    let allowed = locals(devices).filter(|local| local.is_allowed(policy));
    let mut offers: Vec<_> = allowed.map(|local| offer(local, policy, dialled)).collect();
    if offers.len() > Offer::MAX_PORTS {
        offers.sort_by_key(|offer| (!offer.addresses.contains(&dialled), !offer.active));
        offers.truncate(Offer::MAX_PORTS);
    }
    offers
}

fn offer(local: Local<'_>, policy: &PathPolicy, dialled: IpAddr) -> Offer {
    let port = local.port;
    let mut gids: Vec<_> = local.gids(policy).map(|entry| (entry.kind, entry.gid)).collect();
    gids.sort_by_key(|&(kind, gid)| (gid.ip() != dialled, GidRank::of(kind, gid, None)));
    gids.truncate(Offer::MAX_GIDS);
    let mut addresses = port.addresses.clone();
    addresses.sort_by_key(|address| *address != dialled);
    addresses.truncate(Offer::MAX_ADDRESSES);

    let keys = local.memberships(policy).into_iter().map(|membership| membership.key);
    let keys = keys.filter(|_| port.transport == Transport::InfiniBand);
    let unrouted = [Family::V4, Family::V6].map(|family| {
        let mut gateways = port.routes.iter().filter(|route| route.gateway);
        !port.routes.is_empty() && gateways.all(|route| Family::of(route.source) != family)
    });
    Offer {
        device: local.device.name.clone(),
        port: port.number,
        active: port.active,
        transport: port.transport,
        gids,
        addresses,
        partition_keys: keys.take(Offer::MAX_KEYS).collect(),
        unrouted,
    }
}

/// Finds the local port and GID that a peer chose, if `policy` allows them and they are usable.
///
/// The GID says which port is meant. The name only tells apart two that have the same, since a
/// device can have been renamed after it was offered.
pub fn locate(
    devices: &[DeviceInfo],
    chosen: &PeerPort,
    policy: &PathPolicy,
) -> Result<Path, NoPath> {
    let mut no_path = NoPath::default();
    let named = |local: &Local<'_>| local.device.name == chosen.device;
    let renamed = !locals(devices).any(|local| named(&local));
    for local in usable(devices, policy, &mut no_path) {
        let entry = local.gids(policy).find(|it| (it.kind, it.gid) == (chosen.kind, chosen.gid));
        let found = match entry {
            _ if local.port.number != chosen.port => Err(Unfit::Excluded),
            Some(entry) if named(&local) || renamed => local
                .membership(chosen.partition_key.as_slice(), policy)
                .map(|membership| local.path(entry, membership, policy)),
            None if named(&local) => Err(Unfit::NoGid),
            _ => Err(Unfit::Excluded),
        };
        match found {
            Ok(path) => return Ok(path),
            Err(why) => no_path.note(format_args!("{local}"), why),
        }
    }
    Err(no_path)
}
