//! Choosing a device, a port, a GID and a partition, for connections that rdma_cm does not route.
//!
//! Every function here is pure. A GID's index is looked up for each attempt and never kept, since
//! tables have holes, list an address once per RoCE version, and reorder as addresses come and go.

mod choose;
mod local;
mod no_path;
mod offer;
mod partition;
mod policy;
mod reach;
#[cfg(test)]
mod tests;

use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;

pub use choose::choose_local;
pub(crate) use choose::{Choice, Dialled, Rail, choose_pair};
pub use no_path::{Misfit, NoPath, Unfit};
// These follow the carrier's messages, and will grow with them.
pub use offer::{locate, offers};
pub use policy::{Family, PathPolicy, Subnet};

use crate::device::{Attachment, DeviceInfo, Gid, GidKind, Mtu, Transport};

/// The local end of a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Path {
    /// The device and port.
    pub attachment: Attachment,
    /// The port's local identifier, on InfiniBand.
    pub lid: u16,
    /// The source GID.
    pub gid: Gid,
    /// Its packet format.
    pub gid_kind: GidKind,
    /// Where it stands in the port's table now.
    pub gid_index: u8,
    /// Where the partition key stands in the port's table.
    pub partition_key_index: u16,
    /// The largest MTU that this side accepts.
    pub mtu: Mtu,
    /// Whether InfiniBand packets need a global route header even inside the subnet.
    pub needs_global_route: bool,
}

/// A port, as its host describes it to a peer.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub struct Offer {
    /// The device's name.
    pub device: String,
    /// The port's number.
    pub port: u8,
    /// Whether it can carry traffic.
    pub active: bool,
    /// What it speaks.
    pub transport: Transport,
    /// Its GIDs, best first.
    pub gids: Vec<(GidKind, Gid)>,
    /// Its IP addresses, which place it in zones.
    pub addresses: Vec<IpAddr>,
    /// On InfiniBand, its key in each partition. None means that the peer did not say.
    pub partition_keys: Vec<u16>,
    /// For each [`Family`], whether it is known to reach nothing beyond its own link.
    pub unrouted: [bool; 2],
}

impl Offer {
    /// The most ports that a host offers.
    pub const MAX_PORTS: usize = 32;
    /// The most GIDs of one port.
    pub const MAX_GIDS: usize = 16;
    /// The most addresses of one port.
    pub const MAX_ADDRESSES: usize = 8;
    /// The most partition keys of one port.
    pub const MAX_KEYS: usize = 16;
    /// The longest name of a device, as in the kernel.
    pub const MAX_NAME: usize = 64;
}

/// The peer's end of a path.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct PeerPort {
    /// The device's name.
    pub device: String,
    /// The port's number.
    pub port: u8,
    /// The packet format that both ends use.
    pub kind: GidKind,
    /// The GID.
    pub gid: Gid,
    /// The key that the chooser sends with, if the offer listed any.
    pub partition_key: Option<u16>,
}

/// Whether any port of this host could ever be connected out of band.
pub(crate) fn check_out_of_band(devices: &[DeviceInfo]) -> Result<(), crate::Cause> {
    if devices.iter().all(|device| device.ports.is_empty()) {
        let mut no_path = NoPath::default();
        no_path.note_obstacles(devices);
        return Err(no_path.into());
    }
    let speaks = |transport| {
        devices.iter().flat_map(|device| &device.ports).any(|port| port.transport == transport)
    };
    if speaks(Transport::Iwarp) && !speaks(Transport::Roce) && !speaks(Transport::InfiniBand) {
        return Err(crate::Cause::NeedsCm);
    }
    Ok(())
}
