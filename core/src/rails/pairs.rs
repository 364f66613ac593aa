//! Which of the two hosts' ports to join.

use alloc::vec::Vec;
use core::net::IpAddr;

use crate::device::{Attachment, DeviceInfo, PortInfo};

/// The most rails to one peer.
pub const MAX_RAILS: usize = 16;

/// The two ends of a rail.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pair {
    /// This host's address, unless its routes are not known and so are to choose.
    pub source: Option<IpAddr>,
    /// The peer's.
    pub destination: IpAddr,
}

/// Every port of the same transport as `first`, and whether it is that one.
fn ports(devices: &[DeviceInfo], first: Attachment) -> impl Iterator<Item = (&PortInfo, bool)> {
    let ports = devices.iter().flat_map(|device| device.ports.iter().map(|port| (device.id, port)));
    let alike = ports.filter(move |(_, port)| port.transport == first.transport);
    alike.map(move |(device, port)| (port, (device, port.number) == (first.device, first.port)))
}

/// What an acceptor tells its peer: the address that was `dialled` for the port of the `first` rail,
/// and one of that family for each other port.
pub fn addresses(devices: &[DeviceInfo], first: Attachment, dialled: IpAddr) -> Vec<IpAddr> {
    let fits = |ip: &IpAddr| match ip {
        IpAddr::V4(_) => dialled.is_ipv4(),
        IpAddr::V6(ip) => dialled.is_ipv6() && !ip.is_unicast_link_local(),
    };
    let others = ports(devices, first).filter(|&(_, is_first)| !is_first);
    let others = others.filter_map(|(port, _)| port.addresses.iter().copied().find(fits));
    [dialled].into_iter().chain(others.filter(|&ip| ip != dialled)).take(MAX_RAILS).collect()
}

/// How a port reaches `destination`: whether that takes a router, and from which address.
fn route(port: &PortInfo, destination: IpAddr) -> Option<(bool, Option<IpAddr>)> {
    if port.routes.is_empty() {
        return port.active.then_some((true, None));
    }
    let routes = port.routes.iter().filter(|route| route.destination.contains(destination));
    routes.map(|route| (route.gateway, Some(route.source))).min()
}

/// The rails to add to the `first`, for a peer that has told these [`addresses`].
///
/// Each port of either host gets a rail if it reaches one of the other's, and that with the fewest.
pub fn pairs(devices: &[DeviceInfo], first: Attachment, theirs: &[IpAddr]) -> Vec<Pair> {
    let (ours, mut near): (Vec<_>, Vec<_>) =
        ports(devices, first).map(|(port, is_first)| (port, usize::from(is_first))).unzip();
    let mut far: Vec<_> = (0..theirs.len()).map(|at| usize::from(at == 0)).collect();
    let mut pairs = Vec::new();
    while pairs.len() + 1 < MAX_RAILS {
        let all = (0..ours.len()).flat_map(|a| (0..theirs.len()).map(move |b| (a, b)));
        let candidates = all.filter_map(|(a, b)| {
            let (routed, source) = route(ours[a], theirs[b])?;
            // Without a source address, a rail brings in no port of this host's.
            let useful = far[b] == 0 || (near[a] == 0 && source.is_some());
            useful.then_some((routed, near[a] + far[b], a, b, source))
        });
        let Some((.., a, b, source)) = candidates.min() else { break };
        (near[a], far[b]) = (near[a] + 1, far[b] + 1);
        pairs.push(Pair { source, destination: theirs[b] });
    }
    pairs
}
