//! This host's ports, as far as a policy allows them.

use alloc::vec::Vec;

use super::partition::{self, Membership};
use super::{Family, NoPath, Path, PathPolicy, Unfit};
use crate::device::{Attachment, DeviceInfo, Gid, GidEntry, GidKind, PortInfo, Transport};

/// A port of this host.
#[derive(Clone, Copy, derive_more::Display)]
#[display("{}/{}", device.name, port.number)]
pub(super) struct Local<'a> {
    pub(super) device: &'a DeviceInfo,
    pub(super) port: &'a PortInfo,
}

pub(super) fn locals(devices: &[DeviceInfo]) -> impl Iterator<Item = Local<'_>> {
    devices.iter().flat_map(|device| device.ports.iter().map(move |port| Local { device, port }))
}

/// The ports that can be used. What is wrong with the others goes into `no_path`.
pub(super) fn usable<'a>(
    devices: &'a [DeviceInfo],
    policy: &PathPolicy,
    no_path: &mut NoPath,
) -> Vec<Local<'a>> {
    no_path.note_obstacles(devices);
    let mut fits = |local: &Local<'_>| {
        local.check(policy).map_err(|why| no_path.note(format_args!("{local}"), why)).is_ok()
    };
    locals(devices).filter(&mut fits).collect()
}

pub(super) fn allows<T: PartialEq + ?Sized>(wanted: Option<&T>, actual: &T) -> bool {
    wanted.is_none_or(|wanted| wanted == actual)
}

pub(super) fn check_port(allowed: bool, transport: Transport, active: bool) -> Result<(), Unfit> {
    match transport {
        _ if !allowed => Err(Unfit::Excluded),
        Transport::InfiniBand | Transport::Roce if active => Ok(()),
        Transport::InfiniBand | Transport::Roce => Err(Unfit::Down),
        _ => Err(Unfit::Transport),
    }
}

/// An InfiniBand port lists each unused entry as its subnet's prefix, with no GUID after it.
pub(super) fn is_empty(kind: GidKind, gid: Gid) -> bool {
    gid == Gid::default() || (kind == GidKind::InfiniBand && gid.0[8..] == [0; 8])
}

impl<'a> Local<'a> {
    pub(super) fn is_allowed(self, policy: &PathPolicy) -> bool {
        allows(policy.device.as_ref(), &self.device.name)
            && allows(policy.device_id.as_ref(), &self.device.id)
            && allows(policy.port.as_ref(), &self.port.number)
            && allows(policy.transport.as_ref(), &self.port.transport)
    }

    fn check(self, policy: &PathPolicy) -> Result<(), Unfit> {
        check_port(self.is_allowed(policy), self.port.transport, self.port.active)?;
        self.membership(&[], policy).map(drop)
    }

    pub(super) fn memberships(self, policy: &PathPolicy) -> Vec<Membership> {
        partition::memberships(&self.port.partition_keys, policy.partition_key)
    }

    /// Its first partition in which it can talk to one of `theirs`, which are empty if unknown.
    pub(super) fn membership(
        self,
        theirs: &[u16],
        policy: &PathPolicy,
    ) -> Result<Membership, Unfit> {
        let ours = self.memberships(policy);
        let with = |fit: fn(u16, u16) -> bool| {
            let fits = |it: &Membership| theirs.iter().any(|key| fit(it.key, *key));
            ours.iter().copied().find(|it| theirs.is_empty() || fits(it))
        };
        with(partition::can_talk).ok_or_else(|| match with(partition::same) {
            Some(_) => Unfit::LimitedMembers,
            None => Unfit::Partition,
        })
    }

    pub(super) fn gids(self, policy: &PathPolicy) -> impl Iterator<Item = &'a GidEntry> {
        self.port.gids.iter().filter(move |entry| {
            let family = policy.family.filter(|_| entry.kind != GidKind::InfiniBand);
            !is_empty(entry.kind, entry.gid)
                && allows(policy.gid_index.as_ref(), &entry.index)
                && allows(policy.gid_kind.as_ref(), &entry.kind)
                && allows(family.as_ref(), &Family::of(entry.gid.ip()))
        })
    }

    pub(super) fn is_roce(self) -> bool {
        self.port.transport == Transport::Roce
    }

    pub(super) fn path(self, entry: &GidEntry, member: Membership, policy: &PathPolicy) -> Path {
        Path {
            attachment: Attachment::new(self.device, self.port, Some(entry.gid)),
            lid: self.port.lid,
            gid: entry.gid,
            gid_kind: entry.kind,
            gid_index: entry.index,
            partition_key_index: member.index,
            mtu: policy.mtu.map_or(self.port.mtu, |limit| limit.min(self.port.mtu)),
            needs_global_route: self.port.needs_global_route,
        }
    }
}
