//! Reads a device's limits, ports and address tables.

use std::ffi::c_int;
use std::net::IpAddr;

use if_addrs::Interface;
use verbatim_rdma::backend::device::{
    DeviceInfo, Gid, GidEntry, GidKind, Limits, Mtu, PortInfo, ReadDepths, Transport,
};
use verbatim_rdma::backend::failure::Call;
use verbatim_rdma::backend::id::DeviceId;

use super::{Context, Device};
use crate::error::{Result, check};
use crate::sys::{self, ibv_device_attr, ibv_gid_entry, ibv_port_attr};

impl Device {
    pub fn has_port_down(&self) -> bool {
        let down = |it: ibv_port_attr| it.state != sys::IBV_PORT_ACTIVE;
        self.info
            .ports
            .iter()
            .any(|port| port_attributes(&self.context, port.number).is_ok_and(down))
    }

    /// The device as it is now. `interfaces` are the host's.
    pub fn describe(&self, interfaces: &[Interface]) -> Result<DeviceInfo> {
        let ports = (self.info.ports.iter())
            .map(|port| Ok((port.number, port_attributes(&self.context, port.number)?)))
            .collect::<Result<Vec<_>>>()?;
        let gids = gid_table(&self.context, &ports);

        let mut info = self.info.clone();
        for (port, (number, attributes)) in info.ports.iter_mut().zip(&ports) {
            *port = port_outline(&self.context, *number, attributes);
            port.partition_keys = partition_keys(&self.context, *number, attributes)?;
            port.gids = (gids.iter())
                .filter(|entry| entry.port_num == u32::from(*number))
                .filter_map(|entry| gid_entry(entry, interfaces))
                .collect();
            port.addresses = addresses(port, interfaces);
        }
        Ok(info)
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

fn partition_keys(context: &Context, port: u8, attributes: &ibv_port_attr) -> Result<Vec<u16>> {
    let read = |index: u16| {
        let mut key = 0;
        // SAFETY: the context is live, and the call only writes the key.
        let code = unsafe {
            (context.api.verbs.ibv_query_pkey)(context.as_ptr(), port, index.into(), &mut key)
        };
        check(Call::QueryPort, code).map(|()| u16::from_be(key))
    };
    (0..attributes.pkey_tbl_len).map(read).collect()
}

/// The readable entries of all ports.
fn gid_table(context: &Context, ports: &[(u8, ibv_port_attr)]) -> Vec<ibv_gid_entry> {
    const SIZE: usize = size_of::<ibv_gid_entry>();
    let (verbs, context) = (&context.api.verbs, context.as_ptr());
    let places = ports.iter().flat_map(|(port, attributes)| {
        (0..attributes.gid_tbl_len).map(|index| (u32::from(*port), index as u32))
    });

    let mut table = vec![ibv_gid_entry::default(); places.clone().count()];
    // SAFETY: the context is live, and the table has the room that the call is told of.
    let count =
        unsafe { (verbs._ibv_query_gid_table)(context, table.as_mut_ptr(), table.len(), 0, SIZE) };
    if let Ok(count) = usize::try_from(count) {
        table.truncate(count);
        return table;
    }

    // One unreadable entry fails the whole table, and must not hide the others.
    let read = |(port, index)| {
        let mut entry = ibv_gid_entry::default();
        // SAFETY: the context is live, and the call only writes the entry.
        let code = unsafe { (verbs._ibv_query_gid_ex)(context, port, index, &mut entry, 0, SIZE) };
        (code == 0).then_some(entry)
    };
    places.filter_map(read).collect()
}

/// `None` for an entry that no address vector could name.
fn gid_entry(raw: &ibv_gid_entry, interfaces: &[Interface]) -> Option<GidEntry> {
    let kind = match raw.gid_type {
        sys::IBV_GID_TYPE_IB => GidKind::InfiniBand,
        sys::IBV_GID_TYPE_ROCE_V1 => GidKind::RoceV1,
        sys::IBV_GID_TYPE_ROCE_V2 => GidKind::RoceV2,
        _ => return None,
    };
    let mut entry = GidEntry::new(raw.gid_index.try_into().ok()?, Gid(raw.gid.raw), kind);
    // Only on RoCE does the kernel name the interface.
    let owns = |interface: &&Interface| match raw.ndev_ifindex {
        0 => names_hardware(entry.gid, &hardware_address(&interface.name)),
        index => interface.index == Some(index),
    };
    entry.interface = interfaces.iter().find(owns).map(|interface| interface.name.clone());
    Some(entry)
}

/// On RoCE the GIDs are the IP addresses. Elsewhere a GID holds the hardware address of the
/// interface whose IP addresses lead to the port.
fn addresses(port: &PortInfo, interfaces: &[Interface]) -> Vec<IpAddr> {
    let gids = port.gids.iter().map(|entry| entry.gid);
    let mut addresses: Vec<_> = if port.transport == Transport::Roce {
        gids.filter(|gid| !gid.is_link_local()).map(Gid::ip).collect()
    } else {
        (interfaces.iter())
            .filter(|interface| {
                let address = hardware_address(&interface.name);
                gids.clone().any(|gid| names_hardware(gid, &address))
            })
            .map(Interface::ip)
            .filter(|ip| !ip.is_loopback() && !Gid::from(*ip).is_link_local())
            .collect()
    };
    addresses.sort();
    addresses.dedup();
    addresses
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
