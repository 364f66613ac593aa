//! The host's IP interfaces and routes, and which of them belong to a port.

use std::net::IpAddr;

use if_addrs::Interface;
use route_manager::{Route, RouteKind, RouteManager};
use verbatim_rdma::backend::device::{Gid, IpRoute, PortInfo, Transport};
use verbatim_rdma::backend::failure::Call;
use verbatim_rdma::path::Subnet;

use crate::error::{Result, from_io};

/// The table of this host's own addresses, which leads nowhere else.
const LOCAL_TABLE: u8 = 255;
/// A host that speaks BGP can have thousands of routes, and each query ends up in its trace.
const MAX_ROUTES: usize = 256;

pub(crate) struct Network {
    /// One for each address.
    interfaces: Vec<Interface>,
    /// From every table, since hosts with several rails often route by source.
    routes: Vec<Route>,
}

impl Network {
    pub fn read() -> Result<Self> {
        let interfaces = if_addrs::get_if_addrs().map_err(|e| from_io(Call::QueryPort, &e))?;
        // Without routes a path is still chosen, on less evidence.
        let mut routes = RouteManager::new().and_then(|mut it| it.list()).unwrap_or_default();
        routes.retain(|route| {
            route.table() != LOCAL_TABLE
                && route.kind() == RouteKind::Unicast
                && !Gid::from(route.destination()).is_link_local()
        });
        routes.sort_by_key(|route| (route.gateway().is_some(), route.prefix()));
        Ok(Self { interfaces, routes })
    }

    /// The interface of a GID, for which the kernel gives an `index` only on RoCE.
    pub fn interface_of(&self, gid: Gid, index: u32) -> Option<String> {
        let owns = |interface: &&Interface| match index {
            0 => names_hardware(gid, &hardware_address(&interface.name)),
            index => interface.index == Some(index),
        };
        self.interfaces.iter().find(owns).map(|interface| interface.name.clone())
    }

    /// Fills in the addresses and routes of a port whose GIDs are known.
    ///
    /// On RoCE the GIDs are the IP addresses. Elsewhere a GID holds the hardware address of the
    /// interface whose IP addresses lead to the port.
    pub fn place(&self, port: &mut PortInfo) {
        let gids = port.gids.iter().map(|entry| entry.gid);
        let roce = port.transport == Transport::Roce;
        let leads_here = |interface: &&Interface| {
            if roce {
                // Interfaces can share a link-local address, and then only the GID's own counts.
                let mut same = port.gids.iter().filter(|it| it.gid.ip() == interface.ip());
                return same.any(|it| {
                    !it.gid.is_link_local() || it.interface.as_ref() == Some(&interface.name)
                });
            }
            let address = hardware_address(&interface.name);
            !interface.is_loopback() && gids.clone().any(|gid| names_hardware(gid, &address))
        };
        let ours: Vec<_> = self.interfaces.iter().filter(leads_here).collect();

        let is_link_local = |ip: &IpAddr| Gid::from(*ip).is_link_local();
        let of_gids = gids.clone().map(Gid::ip).filter(|ip| roce && !is_link_local(ip));
        let mut addresses: Vec<_> = ours.iter().map(|it| it.ip()).chain(of_gids).collect();
        if !addresses.iter().all(is_link_local) {
            addresses.retain(|ip| !is_link_local(ip));
        }
        addresses.sort();
        addresses.dedup();

        let routes = self.routes.iter().flat_map(|route| {
            let sources = ours.iter().filter(|it| it.index == route.if_index()).map(|it| it.ip());
            let destination = Subnet::new(route.destination(), route.prefix());
            sources
                .filter(|ip| ip.is_ipv4() == route.destination().is_ipv4() && !is_link_local(ip))
                .map(move |source| IpRoute::new(source, destination, route.gateway().is_some()))
        });
        port.routes = routes.take(MAX_ROUTES).collect();
        port.addresses = addresses;
    }
}

fn hardware_address(interface: &str) -> Vec<u8> {
    // An address with a label is listed as `eth0:label`.
    let interface = interface.split(':').next().unwrap_or(interface);
    let text = std::fs::read_to_string(format!("/sys/class/net/{interface}/address"));
    (text.unwrap_or_default().trim().split(':'))
        .filter_map(|byte| u8::from_str_radix(byte, 16).ok())
        .collect()
}

/// An iWARP GID starts with an Ethernet address; an IPoIB address ends with the GID.
fn names_hardware(gid: Gid, address: &[u8]) -> bool {
    match address.len() {
        6 => gid.0.starts_with(address),
        20 => address.ends_with(&gid.0),
        _ => false,
    }
}
