//! What a host's devices are and can do.
//!
//! These types will gain fields. An executor starts from `default()` and fills in what it knows.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv6Addr};

use derive_more::{Debug, Display};

pub use super::atomic::Atomicity;
pub use super::key::Invalidation;
pub use super::notice::DeviceEvent;
use crate::failure::Obstacle;
pub use crate::id::DeviceId;
use crate::path::Subnet;

/// The protocol that a port speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default, strum::Display)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Transport {
    /// InfiniBand.
    InfiniBand,
    /// RDMA over Converged Ethernet.
    #[default]
    #[strum(to_string = "RoCE")]
    Roce,
    /// RDMA over TCP.
    #[strum(to_string = "iWARP")]
    Iwarp,
    /// Something without reliable connected queue pairs, such as EFA.
    #[strum(to_string = "unsupported")]
    Unsupported,
}

/// The largest payload of one packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[allow(missing_docs, reason = "each name is its size in bytes")]
pub enum Mtu {
    B256 = 256,
    B512 = 512,
    #[default]
    B1024 = 1024,
    B2048 = 2048,
    B4096 = 4096,
}

impl Mtu {
    /// The MTU of exactly `bytes` bytes, if there is one.
    pub const fn from_bytes(bytes: u32) -> Option<Self> {
        Some(match bytes {
            256 => Self::B256,
            512 => Self::B512,
            1024 => Self::B1024,
            2048 => Self::B2048,
            4096 => Self::B4096,
            _ => return None,
        })
    }

    /// The size in bytes.
    pub const fn bytes(self) -> u32 {
        self as u32
    }
}

/// A port's global address, in network byte order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default, Display, Debug)]
#[display("{}", Ipv6Addr::from(*_0))]
#[debug("{self}")]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// The IP address that this GID stands for on RoCE.
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    /// Whether it is valid on its own link only, as the default GID of a RoCE port is.
    pub fn is_link_local(self) -> bool {
        Ipv6Addr::from(self.0).is_unicast_link_local()
    }
}

impl From<IpAddr> for Gid {
    fn from(ip: IpAddr) -> Self {
        Self(match ip {
            IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
            IpAddr::V6(v6) => v6.octets(),
        })
    }
}

/// The packet format that goes with a GID. Both ends must use the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum GidKind {
    /// InfiniBand's own; also what an iWARP port reports.
    InfiniBand,
    /// RoCE directly on Ethernet, which no router forwards.
    RoceV1,
    /// RoCE on UDP.
    #[default]
    RoceV2,
}

/// One readable entry of a port's GID table. Holes and unreadable entries are left out.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct GidEntry {
    /// Its place in the table, which can change when addresses come and go.
    pub index: u8,
    /// The address.
    pub gid: Gid,
    /// The packet format.
    pub kind: GidKind,
    /// The network interface that it belongs to, if any.
    pub interface: Option<String>,
}

impl GidEntry {
    /// An entry with no interface.
    pub const fn new(index: u8, gid: Gid, kind: GidKind) -> Self {
        Self { index, gid, kind, interface: None }
    }
}

/// A route that leaves through a port's network interface.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct IpRoute {
    /// An address of that interface.
    pub source: IpAddr,
    /// Where it leads.
    pub destination: Subnet,
    /// Whether it goes through a router. If not, the destination is on the same link.
    pub gateway: bool,
}

impl IpRoute {
    /// Describes a route.
    pub const fn new(source: IpAddr, destination: Subnet, gateway: bool) -> Self {
        Self { source, destination, gateway }
    }
}

/// A port, as it was when it was queried.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct PortInfo {
    /// Its number, from 1.
    pub number: u8,
    /// Whether it can carry traffic.
    pub active: bool,
    /// What it speaks.
    pub transport: Transport,
    /// Its active MTU.
    pub mtu: Mtu,
    /// Its local identifier on InfiniBand; zero elsewhere.
    pub lid: u16,
    /// Whether InfiniBand packets need a global route header even inside the subnet.
    pub needs_global_route: bool,
    /// The longest message, in bytes.
    pub max_message: u32,
    /// Its GID table.
    pub gids: Vec<GidEntry>,
    /// Its partition keys by index, in host byte order. None means the default partition alone.
    pub partition_keys: Vec<u16>,
    /// The IP addresses at which rdma_cm reaches it. Link-local ones only if it has no other.
    pub addresses: Vec<IpAddr>,
    /// Where those addresses have routes to. None means that this is not known.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub routes: Vec<IpRoute>,
}

/// The limits of a device that matter to a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Limits {
    /// Work requests on one queue (`max_qp_wr`).
    pub queue_depth: u32,
    /// Segments of one send, write or receive (`max_sge`).
    pub segments: u32,
    /// Segments of one read (`max_sge_rd`).
    pub read_segments: u32,
    /// Entries of one completion queue (`max_cqe`).
    pub completion_queue_entries: u32,
    /// Reads under way on one queue pair (`max_qp_init_rd_atom` and `max_qp_rd_atom`).
    pub reads: ReadDepths,
    /// Whether rdma_cm's events may give a read depth as zero when it is not, as on erdma and irdma.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub omits_read_depths: bool,
    /// Whether it has atomics, and how atomic they are.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub atomicity: Atomicity,
    /// Whether it can send with invalidate.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub invalidates: bool,
    /// How a peer can invalidate its keys.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub invalidation: Invalidation,
    /// Whether a key's address can be chosen.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub chosen_addresses: bool,
    /// Receives on one shared queue (`max_srq_wr`). Zero means that it has no such queues.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub shared_depth: u32,
    /// Segments of one of those (`max_srq_sge`).
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub shared_segments: u32,
    /// On iWARP, who is known to have RFC 7306.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub extensions: Extensions,
    /// Whether it finds a dead host by itself, within [`Parameters::patience`](crate::action::Parameters).
    /// Its peers answer a read only while their programs run, so a channel's keepalive is left to it.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub watches_peers: bool,
}

impl Limits {
    /// What the read depths in one of this device's events allow.
    pub(crate) const fn allowed_by(self, mut told: ReadDepths) -> ReadDepths {
        if self.omits_read_depths && told.issued == 0 {
            told.issued = self.reads.issued;
        }
        if self.omits_read_depths && told.served == 0 {
            told.served = self.reads.served;
        }
        told
    }
}

/// Who has iWARP's atomics and writes with immediate data. Its handshake does not say.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Extensions {
    /// The device has no immediate data, and the atomics that its [`Atomicity`] says.
    #[default]
    None,
    /// This side has them. A channel's peer shows that it has atomics by granting memory for them.
    Local,
    /// So have its peers.
    Shared,
}

/// How many reads can be under way at once, in each direction. Zero is legal for each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct ReadDepths {
    /// Reads that this side issues: rdma_cm's `initiator_depth`, a queue pair's `max_rd_atomic`.
    pub issued: u8,
    /// Reads that this side serves: `responder_resources`, or `max_dest_rd_atomic`.
    pub served: u8,
}

impl ReadDepths {
    /// The lesser depth in each direction.
    #[must_use]
    pub fn min(self, other: Self) -> Self {
        Self { issued: self.issued.min(other.issued), served: self.served.min(other.served) }
    }

    /// The same depths as the other side sees them.
    #[must_use]
    pub const fn mirrored(self) -> Self {
        Self { issued: self.served, served: self.issued }
    }
}

/// A device, as it was when it was queried.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The executor's name for it, which stays the same if the kernel's changes.
    pub id: DeviceId,
    /// The kernel's name for it, such as `mlx5_0`.
    pub name: String,
    /// Its limits.
    pub limits: Limits,
    /// Its ports.
    pub ports: Vec<PortInfo>,
    /// Why it could not be opened, in which case only its name is known.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub obstacle: Option<Obstacle>,
}

/// The port that a connection runs on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Attachment {
    /// The device.
    pub device: DeviceId,
    /// The port's number.
    pub port: u8,
    /// What the port speaks.
    pub transport: Transport,
    /// The source GID, on InfiniBand and RoCE.
    pub gid: Option<Gid>,
    /// The longest message, in bytes.
    pub max_message: u32,
    /// The device's limits.
    pub limits: Limits,
}

impl Attachment {
    /// An attachment to `port` of `device`, with `gid` as its source.
    pub const fn new(device: &DeviceInfo, port: &PortInfo, gid: Option<Gid>) -> Self {
        Self {
            device: device.id,
            port: port.number,
            transport: port.transport,
            gid,
            max_message: port.max_message,
            limits: device.limits,
        }
    }
}
