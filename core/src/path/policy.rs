//! The user's say in the choice of a path.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;

use ipnet::IpNet;

use crate::device::{Gid, GidKind, Mtu, Transport};
use crate::id::DeviceId;
use crate::settings::{setters, settings};

/// IPv4 or IPv6.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[allow(missing_docs, reason = "the names say it")]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub(super) const fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

/// A range of IP addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Subnet {
    address: IpAddr,
    prefix: u8,
}

impl Subnet {
    /// The addresses that share their first `prefix` bits with `address`. A prefix longer than the
    /// address means that address alone.
    pub const fn new(address: IpAddr, prefix: u8) -> Self {
        Self { address, prefix }
    }

    /// How many leading bits its addresses share.
    pub const fn prefix(&self) -> u8 {
        self.prefix
    }

    /// Whether `address` lies in it.
    pub fn contains(&self, address: IpAddr) -> bool {
        let net = IpNet::new(self.address, self.prefix).unwrap_or_else(|_| self.address.into());
        net.contains(&address.to_canonical())
    }
}

pub(super) fn common_prefix(a: Gid, b: Gid) -> u32 {
    (u128::from_be_bytes(a.0) ^ u128::from_be_bytes(b.0)).leading_zeros()
}

settings! {
    /// Overrides for each part of the choice. What is not set is chosen.
    #[derive(Debug, Clone, PartialEq, Eq, Hash)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
    #[must_use]
    pub struct PathPolicy {
        pub(super) device: Option<String> = None,
        pub(super) port: Option<u8> = None,
        pub(super) gid_index: Option<u8> = None,
        pub(super) gid_kind: Option<GidKind> = None,
        pub(super) family: Option<Family> = None,
        pub(super) transport: Option<Transport> = None,
        pub(super) peer_device: Option<String> = None,
        pub(super) peer_port: Option<u8> = None,
        pub(super) peer_gid: Option<Gid> = None,
        pub(super) zones: Vec<(String, Subnet)> = Vec::new(),
        pub(super) require_zone: bool = false,
        #[cfg_attr(feature = "serde", serde(skip_serializing_if = "crate::text::unset"))]
        pub(super) round_robin: bool = false,
        pub(super) mtu: Option<Mtu> = None,
        pub(super) partition_key: Option<u16> = None,
        /// The device of a protection domain that the user gave.
        pub(crate) device_id: Option<DeviceId> = None,
    }
}

impl PathPolicy {
    /// Only the local device of this name.
    pub fn device(mut self, name: impl Into<String>) -> Self {
        self.device = Some(name.into());
        self
    }

    setters! {
        /// Only local ports of this number.
        port(number: u8) => port = Some(number);
        /// Only this entry of the local GID table.
        gid_index(index: u8) => gid_index = Some(index);
        /// Only GIDs of this kind. Otherwise RoCE v2 goes before v1.
        gid_kind(kind: GidKind) => gid_kind = Some(kind);
        /// Only RoCE GIDs of this family. Otherwise the family of the peer's address goes first.
        family(family: Family) => family = Some(family);
        /// Only ports of this transport. Otherwise InfiniBand goes first.
        transport(transport: Transport) => transport = Some(transport);
        /// Only the peer's ports of this number.
        peer_port(number: u8) => peer_port = Some(number);
        /// Only this GID of the peer's.
        peer_gid(gid: Gid) => peer_gid = Some(gid);
        /// Fails when no pair shares a zone, instead of ignoring the zones.
        require_zone(required: bool) => require_zone = required;
        /// Takes turns among all pairs of ports that reach each other, even if the address that was
        /// dialled belongs to one of them. Otherwise that one is used.
        round_robin(always: bool) => round_robin = always;
        /// No larger MTU than this. Otherwise the smaller active MTU of the two ports is used.
        mtu(mtu: Mtu) => mtu = Some(mtu);
        /// This partition. Otherwise the port's first in which it can talk to the peer.
        partition_key(key: u16) => partition_key = Some(key);
    }

    /// Only the peer's device of this name.
    pub fn peer_device(mut self, name: impl Into<String>) -> Self {
        self.peer_device = Some(name.into());
        self
    }

    /// Puts ports with an address in `subnet` into the zone `name`. If any pair of ports shares a
    /// zone, only such pairs are used.
    pub fn zone(mut self, name: impl Into<String>, subnet: Subnet) -> Self {
        self.zones.push((name.into(), subnet));
        self
    }

    pub(super) fn share_zone(&self, ours: &[IpAddr], theirs: &[IpAddr]) -> bool {
        let zones_of = |addresses: &[IpAddr]| -> Vec<&String> {
            let holds = |subnet: &Subnet| addresses.iter().any(|ip| subnet.contains(*ip));
            self.zones.iter().filter(|(_, subnet)| holds(subnet)).map(|(name, _)| name).collect()
        };
        let theirs = zones_of(theirs);
        zones_of(ours).iter().any(|zone| theirs.contains(zone))
    }
}
