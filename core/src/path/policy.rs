//! The user's say in the choice of a path.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;

use crate::device::{Gid, GidKind, Mtu, Transport};
use crate::id::DeviceId;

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
        let mapped = if self.address.is_ipv4() { 96 } else { 0 };
        Family::of(address) == Family::of(self.address)
            && common_prefix(address.into(), self.address.into())
                >= (mapped + u32::from(self.prefix)).min(128)
    }
}

pub(super) fn common_prefix(a: Gid, b: Gid) -> u32 {
    (u128::from_be_bytes(a.0) ^ u128::from_be_bytes(b.0)).leading_zeros()
}

/// Overrides for each part of the choice. What is not set is chosen.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[must_use]
pub struct PathPolicy {
    pub(super) device: Option<String>,
    pub(super) port: Option<u8>,
    pub(super) gid_index: Option<u8>,
    pub(super) gid_kind: Option<GidKind>,
    pub(super) family: Option<Family>,
    pub(super) transport: Option<Transport>,
    pub(super) peer_device: Option<String>,
    pub(super) peer_port: Option<u8>,
    pub(super) peer_gid: Option<Gid>,
    pub(super) zones: Vec<(String, Subnet)>,
    pub(super) require_zone: bool,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "crate::text::unset"))]
    pub(super) round_robin: bool,
    pub(super) mtu: Option<Mtu>,
    pub(super) partition_key: Option<u16>,
    /// The device of a protection domain that the user gave.
    pub(crate) device_id: Option<DeviceId>,
}

impl PathPolicy {
    /// No overrides and no zones.
    pub const fn new() -> Self {
        Self {
            device: None,
            port: None,
            gid_index: None,
            gid_kind: None,
            family: None,
            transport: None,
            peer_device: None,
            peer_port: None,
            peer_gid: None,
            zones: Vec::new(),
            require_zone: false,
            round_robin: false,
            mtu: None,
            partition_key: None,
            device_id: None,
        }
    }

    /// Only the local device of this name.
    pub fn device(mut self, name: impl Into<String>) -> Self {
        self.device = Some(name.into());
        self
    }

    /// Only local ports of this number.
    pub const fn port(mut self, number: u8) -> Self {
        self.port = Some(number);
        self
    }

    /// Only this entry of the local GID table.
    pub const fn gid_index(mut self, index: u8) -> Self {
        self.gid_index = Some(index);
        self
    }

    /// Only GIDs of this kind. Otherwise RoCE v2 goes before v1.
    pub const fn gid_kind(mut self, kind: GidKind) -> Self {
        self.gid_kind = Some(kind);
        self
    }

    /// Only RoCE GIDs of this family. Otherwise the family of the peer's address goes first.
    pub const fn family(mut self, family: Family) -> Self {
        self.family = Some(family);
        self
    }

    /// Only ports of this transport. Otherwise InfiniBand goes first.
    pub const fn transport(mut self, transport: Transport) -> Self {
        self.transport = Some(transport);
        self
    }

    /// Only the peer's device of this name.
    pub fn peer_device(mut self, name: impl Into<String>) -> Self {
        self.peer_device = Some(name.into());
        self
    }

    /// Only the peer's ports of this number.
    pub const fn peer_port(mut self, number: u8) -> Self {
        self.peer_port = Some(number);
        self
    }

    /// Only this GID of the peer's.
    pub const fn peer_gid(mut self, gid: Gid) -> Self {
        self.peer_gid = Some(gid);
        self
    }

    /// Puts ports with an address in `subnet` into the zone `name`. If any pair of ports shares a
    /// zone, only such pairs are used.
    pub fn zone(mut self, name: impl Into<String>, subnet: Subnet) -> Self {
        self.zones.push((name.into(), subnet));
        self
    }

    /// Fails when no pair shares a zone, instead of ignoring the zones.
    pub const fn require_zone(mut self, required: bool) -> Self {
        self.require_zone = required;
        self
    }

    /// Takes turns among all pairs of ports that reach each other, even if the address that was
    /// dialled belongs to one of them. Otherwise that one is used.
    pub const fn round_robin(mut self, always: bool) -> Self {
        self.round_robin = always;
        self
    }

    /// No larger MTU than this. Otherwise the smaller active MTU of the two ports is used.
    pub const fn mtu(mut self, mtu: Mtu) -> Self {
        self.mtu = Some(mtu);
        self
    }

    /// This partition. Otherwise the port's first in which it can talk to the peer.
    pub const fn partition_key(mut self, key: u16) -> Self {
        self.partition_key = Some(key);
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
