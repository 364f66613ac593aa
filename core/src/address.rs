//! Addresses as people write them, and as the kernel needs them.

use core::net::{IpAddr, SocketAddr};

use crate::device::{DeviceInfo, Gid, Transport};
use crate::{Cause, ConfigError};

/// `[::ffff:192.0.2.1]` means an IPv4 address, but rdma_cm would look for an IPv6 route to it.
pub(crate) fn canonical(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        ip @ IpAddr::V4(_) => SocketAddr::new(ip, address.port()),
        IpAddr::V6(_) => address,
    }
}

/// A link-local address is valid on every interface, so it must name one.
pub(crate) fn check_scope(address: SocketAddr) -> Result<(), Cause> {
    match address {
        SocketAddr::V6(it) if it.ip().is_unicast_link_local() && it.scope_id() == 0 => {
            Err(Cause::NoScope { address: *it.ip() })
        }
        _ => Ok(()),
    }
}

/// The source and destination to give to the kernel. A scope on either serves for both.
pub(crate) fn ends(
    source: Option<SocketAddr>,
    destination: SocketAddr,
) -> Result<(Option<SocketAddr>, SocketAddr), Cause> {
    let (mut source, mut destination) = (source.map(canonical), canonical(destination));
    match (&mut source, &mut destination) {
        (Some(SocketAddr::V6(near)), SocketAddr::V6(far)) => {
            let (ours, theirs) = (near.scope_id(), far.scope_id());
            near.set_scope_id(if ours == 0 { theirs } else { ours });
            far.set_scope_id(if theirs == 0 { ours } else { theirs });
        }
        (Some(near), far) if near.is_ipv4() != far.is_ipv4() => {
            return Err(ConfigError::SourceFamily.into());
        }
        _ => {}
    }
    source.into_iter().chain([destination]).try_for_each(check_scope)?;
    Ok((source, destination))
}

/// An address at which rdma_cm reaches this host, of the family of `like` if there is one.
pub(crate) fn own(devices: &[DeviceInfo], like: IpAddr) -> Option<IpAddr> {
    let active = devices.iter().flat_map(|device| &device.ports).filter(|port| port.active);
    (active.flat_map(|port| &port.addresses).copied())
        .filter(|ip| !ip.is_loopback())
        .min_by_key(|ip| (Gid::from(*ip).is_link_local(), ip.is_ipv4() != like.is_ipv4()))
}

/// Whether rdma_cm can use a loopback address on this host, and if not, what it can use.
///
/// Only InfiniBand can, and a port that has such an address itself. Elsewhere a connect fails
/// obscurely, and a listener never hears a request.
pub(crate) fn check_loopback(devices: &[DeviceInfo], address: IpAddr) -> Result<(), Cause> {
    let mut active = devices.iter().flat_map(|device| &device.ports).filter(|port| port.active);
    if active.any(|port| {
        port.transport == Transport::InfiniBand || port.addresses.iter().any(IpAddr::is_loopback)
    }) {
        return Ok(());
    }
    Err(Cause::Loopback { instead: own(devices, address) })
}
