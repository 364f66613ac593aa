//! Reads a device's limits, ports and address tables.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use verbatim_rdma::backend::device::{
    Atomicity, DeviceInfo, Gid, GidEntry, GidKind, Invalidation, Limits, Mtu, PortInfo, ReadDepths,
    Transport,
};
use verbatim_rdma::backend::failure::{Call, Errno, Failure};
use verbatim_rdma::backend::id::DeviceId;

use super::{Context, Device, Network, SIW_VENDOR};
use crate::error::{Result, check};
use crate::mail::lock;
use crate::survey::{interface_index, is_foreign, sysfs};
use crate::sys::{self, ibv_device_attr, ibv_gid_entry, ibv_port_attr};

const GID_ENTRY_SIZE: usize = size_of::<ibv_gid_entry>();

impl Device {
    pub fn has_port_down(&self) -> bool {
        let down = |it: ibv_port_attr| it.state != sys::IBV_PORT_ACTIVE;
        self.info
            .ports
            .iter()
            .any(|port| port_attributes(&self.context, port.number).is_ok_and(down))
    }

    pub fn has_atomics(&self) -> bool {
        self.info.limits.atomicity != Atomicity::None
    }

    /// The device as it is now.
    pub fn describe(&self, network: &Network) -> Result<DeviceInfo> {
        let ports = (self.info.ports.iter())
            .map(|port| Ok((port.number, port_attributes(&self.context, port.number)?)))
            .collect::<Result<Vec<_>>>()?;
        let gids = gid_table(&self.context, &ports);

        let mut info = self.info.clone();
        info.name = self.identity.name().unwrap_or(info.name);
        for (port, (number, attributes)) in info.ports.iter_mut().zip(&ports) {
            *port = port_outline(&self.context, *number, attributes);
            if port.transport == Transport::InfiniBand {
                port.partition_keys = self.partition_keys(&info.name, *number, attributes)?;
            }
            port.gids = (gids.iter())
                .filter(|entry| entry.port_num == u32::from(*number))
                .filter_map(|entry| gid_entry(entry, network))
                .collect();
            network.place(port);
        }
        Ok(info)
    }

    /// From sysfs, as `ibv_query_pkey` does, but under the name that the device has now.
    fn partition_keys(&self, name: &str, port: u8, attributes: &ibv_port_attr) -> Result<Vec<u16>> {
        let (mut tables, changes) = (lock(&self.partition_keys), self.key_changes.load(Relaxed));
        if let Some((_, keys)) = tables.get(&port).filter(|(seen, _)| *seen == changes) {
            return Ok(keys.clone());
        }
        let keys =
            (0..attributes.pkey_tbl_len).map(|index| sysfs::partition_key(name, port, index));
        let keys: Vec<_> =
            keys.collect::<Option<_>>().ok_or(Failure::new(Call::QueryPort, Errno::ENOENT))?;
        tables.insert(port, (changes, keys.clone()));
        Ok(keys)
    }

    /// Whether the address at this place in a RoCE port's table has been taken away.
    ///
    /// The table follows its interface with a delay, in which packets already fail to leave.
    pub fn has_lost_address(&self, port: u8, index: u8) -> bool {
        let query = || query_gid(&self.context, port.into(), index.into());
        let is_gone = || query().is_err_and(|failure| failure.errno.0 == libc::ENODATA);
        let Ok(entry) = query() else { return is_gone() };
        let name = self.identity.name().and_then(|name| sysfs::interface(&name, port, index));
        let in_sight = name.and_then(|name| interface_index(&name)) == Some(entry.ndev_ifindex);
        let gid = Gid(entry.gid.raw);
        // The entry can go while its interface is being looked up.
        (in_sight && !gid.is_link_local() && is_foreign(gid.ip())) || is_gone()
    }
}

pub(super) fn attributes(context: &Context) -> Result<ibv_device_attr> {
    let mut attributes = ibv_device_attr::default();
    // SAFETY: the context is live, and the call only writes the attributes.
    let code = unsafe { (context.api.verbs.ibv_query_device)(context.as_ptr(), &mut attributes) };
    check(Call::QueryDevice, code).map(|()| attributes)
}

/// The device without its tables.
pub(super) fn outline(
    context: &Context,
    attributes: &ibv_device_attr,
    id: DeviceId,
    name: &str,
) -> Result<DeviceInfo> {
    let mut info = DeviceInfo::default();
    info.id = id;
    info.name = name.to_owned();
    info.limits = limits(attributes);
    for number in 1..=attributes.phys_port_cnt {
        let attributes = port_attributes(context, number)?;
        info.ports.push(port_outline(context, number, &attributes));
    }
    let iwarp = info.ports.iter().any(|port| port.transport == Transport::Iwarp);
    // Of iWARP's drivers, only siw is known to fill in both depths in every event.
    info.limits.omits_read_depths = iwarp && attributes.vendor_id != SIW_VENDOR;
    Ok(info)
}

fn limits(attributes: &ibv_device_attr) -> Limits {
    let count = |value: c_int| u32::try_from(value).unwrap_or(0);
    // rdma_cm reads a depth of 255 as "choose for me".
    let depth = |value: c_int| value.clamp(0, 254) as u8;
    let mut limits = Limits::default();
    limits.queue_depth = count(attributes.max_qp_wr);
    limits.segments = count(attributes.max_sge);
    limits.read_segments = count(attributes.max_sge_rd);
    limits.completion_queue_entries = count(attributes.max_cqe);
    limits.reads = ReadDepths {
        issued: depth(attributes.max_qp_init_rd_atom),
        served: depth(attributes.max_qp_rd_atom),
    };
    limits.atomicity = match attributes.atomic_cap {
        sys::IBV_ATOMIC_HCA => Atomicity::Device,
        sys::IBV_ATOMIC_GLOB => Atomicity::Global,
        _ => Atomicity::None,
    };
    let (has, siw) =
        (|flags| attributes.device_cap_flags & flags != 0, attributes.vendor_id == SIW_VENDOR);
    limits.invalidates = has(sys::IBV_DEVICE_MEM_MGT_EXTENSIONS);
    if has(sys::IBV_DEVICE_MEM_WINDOW_TYPE_2A | sys::IBV_DEVICE_MEM_WINDOW_TYPE_2B) {
        limits.invalidation = Invalidation::Windows;
    } else if siw {
        limits.invalidation = Invalidation::Unreported;
    }
    if attributes.max_srq > 0 {
        (limits.shared_depth, limits.shared_segments) =
            (count(attributes.max_srq_wr), count(attributes.max_srq_sge));
    }
    // siw registers at any address, and then looks for the memory there.
    limits.chosen_addresses = !siw;
    limits
}

fn port_attributes(context: &Context, port: u8) -> Result<ibv_port_attr> {
    let mut attributes = ibv_port_attr::default();
    // SAFETY: the context is live, and the call only writes the attributes.
    let code =
        unsafe { (context.api.verbs.ibv_query_port)(context.as_ptr(), port, &mut attributes) };
    check(Call::QueryPort, code).map(|()| attributes)
}

fn port_outline(context: &Context, number: u8, attributes: &ibv_port_attr) -> PortInfo {
    // SAFETY: a live context keeps its device alive.
    let transport = unsafe { (*(*context.as_ptr()).device).transport_type };
    let mut port = PortInfo::default();
    port.number = number;
    port.active = attributes.state == sys::IBV_PORT_ACTIVE;
    port.transport = match (transport, attributes.link_layer) {
        (sys::IBV_TRANSPORT_IB, sys::IBV_LINK_LAYER_ETHERNET) => Transport::Roce,
        (sys::IBV_TRANSPORT_IB, _) => Transport::InfiniBand,
        (sys::IBV_TRANSPORT_IWARP, _) => Transport::Iwarp,
        _ => Transport::Unsupported,
    };
    port.mtu = match attributes.active_mtu {
        sys::IBV_MTU_4096 => Mtu::B4096,
        sys::IBV_MTU_2048 => Mtu::B2048,
        sys::IBV_MTU_1024 => Mtu::B1024,
        sys::IBV_MTU_512 => Mtu::B512,
        _ => Mtu::B256,
    };
    port.max_message = attributes.max_msg_sz;
    if port.transport == Transport::InfiniBand {
        port.lid = attributes.lid;
        port.needs_global_route = attributes.flags & sys::IBV_QPF_GRH_REQUIRED != 0;
    }
    port
}

/// The readable entries of all ports.
fn gid_table(context: &Context, ports: &[(u8, ibv_port_attr)]) -> Vec<ibv_gid_entry> {
    let query = context.api.verbs._ibv_query_gid_table;
    let places = ports.iter().flat_map(|(port, attributes)| {
        (0..attributes.gid_tbl_len).map(|index| (u32::from(*port), index as u32))
    });

    let mut table = vec![ibv_gid_entry::default(); places.clone().count()];
    // SAFETY: the context is live, and the table has the room that the call is told of.
    let count =
        unsafe { query(context.as_ptr(), table.as_mut_ptr(), table.len(), 0, GID_ENTRY_SIZE) };
    if let Ok(count) = usize::try_from(count) {
        table.truncate(count);
        return table;
    }

    // One unreadable entry fails the whole table, and must not hide the others.
    places.filter_map(|(port, index)| query_gid(context, port, index).ok()).collect()
}

fn query_gid(context: &Context, port: u32, index: u32) -> Result<ibv_gid_entry> {
    let (query, mut entry) = (context.api.verbs._ibv_query_gid_ex, ibv_gid_entry::default());
    // SAFETY: the context is live, and the call only writes the entry.
    let code = unsafe { query(context.as_ptr(), port, index, &mut entry, 0, GID_ENTRY_SIZE) };
    check(Call::QueryPort, code).map(|()| entry)
}

/// `None` for an entry that no address vector could name.
fn gid_entry(raw: &ibv_gid_entry, network: &Network) -> Option<GidEntry> {
    let kind = match raw.gid_type {
        sys::IBV_GID_TYPE_IB => GidKind::InfiniBand,
        sys::IBV_GID_TYPE_ROCE_V1 => GidKind::RoceV1,
        sys::IBV_GID_TYPE_ROCE_V2 => GidKind::RoceV2,
        _ => return None,
    };
    let mut entry = GidEntry::new(raw.gid_index.try_into().ok()?, Gid(raw.gid.raw), kind);
    entry.interface = network.interface_of(entry.gid, raw.ndev_ifindex);
    Some(entry)
}
