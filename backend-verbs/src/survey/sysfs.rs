//! The files in which the kernel describes its devices and their limits. One that cannot be read says nothing.

use std::fs;
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;

use verbatim_rdma::backend::failure::Node;

const DEVICES: &str = "/sys/class/infiniband";
const NODES: &str = "/sys/class/infiniband_verbs";

/// The kernel fills a GID table from the front, so no hole is likely to be this long.
const LONGEST_HOLE: u8 = 16;

fn names_in(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|it| it.file_name().to_string_lossy().into()).collect();
    names.sort();
    names
}

fn line(path: String) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().into())
}

pub(crate) fn devices() -> Vec<String> {
    names_in(DEVICES)
}

/// The name that the device behind `uverbsN` has now.
pub(crate) fn device_behind(node: &str) -> Option<String> {
    line(format!("{NODES}/{node}/ibdev"))
}

pub(super) fn node_of(device: &str) -> Option<Node> {
    let mut nodes = names_in(NODES).into_iter();
    let node = nodes.find(|node| device_behind(node).is_some_and(|name| name == device))?;
    node_named(&node)
}

pub(crate) fn node_named(name: &str) -> Option<Node> {
    name.strip_prefix("uverbs")?.parse().ok().map(Node::verbs)
}

/// A node's major and minor number, as `231:192`.
pub(super) fn device_number(node: Node) -> Option<String> {
    let (path, class) =
        (node.to_string(), if node == Node::CM { "/sys/class/misc" } else { NODES });
    line(format!("{class}/{}/dev", path.rsplit('/').next()?))
}

/// The network interface of one GID, by the name that it has in its own namespace.
pub(crate) fn interface(device: &str, port: u8, gid_index: u8) -> Option<String> {
    line(format!("{DEVICES}/{device}/ports/{port}/gid_attrs/ndevs/{gid_index}"))
}

pub(crate) fn partition_key(device: &str, port: u8, index: u16) -> Option<u16> {
    let text = line(format!("{DEVICES}/{device}/ports/{port}/pkeys/{index}"))?;
    u16::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

/// An entry of a GID table.
pub(super) struct Address {
    pub ip: IpAddr,
    pub port: u8,
    pub index: u8,
}

/// The IP addresses that a device's GIDs stand for, which they do only on RoCE.
pub(super) fn addresses(device: &str) -> Vec<Address> {
    let mut addresses = Vec::new();
    if line(format!("{DEVICES}/{device}/node_type")).is_none_or(|kind| kind.ends_with("RNIC")) {
        return addresses;
    }
    for port in names_in(&format!("{DEVICES}/{device}/ports")).iter().flat_map(|it| it.parse()) {
        let read = |file: &str| line(format!("{DEVICES}/{device}/ports/{port}/{file}"));
        if read("link_layer").is_none_or(|layer| layer != "Ethernet") {
            continue;
        }
        let mut end = LONGEST_HOLE;
        for index in 0..=u8::MAX {
            let gid = read(&format!("gids/{index}")).and_then(|it| it.parse::<Ipv6Addr>().ok());
            if let Some(gid) = gid.filter(|gid| !gid.is_unspecified()) {
                addresses.push(Address { ip: gid.to_canonical(), port, index });
                end = index.saturating_add(LONGEST_HOLE);
            } else if index >= end {
                break;
            }
        }
    }
    addresses
}

/// Whether this process's control group, or one above it, has a number in its `rdma.max`.
pub(super) fn control_group_has_limit() -> bool {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    groups.lines().any(|line| {
        let folder = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => format!("/sys/fs/cgroup{path}"),
            [_, "rdma", path] => format!("/sys/fs/cgroup/rdma{path}"),
            _ => return false,
        };
        let limits =
            Path::new(&folder).ancestors().map(|it| fs::read_to_string(it.join("rdma.max")));
        limits.flatten().any(|text| {
            text.split('=').skip(1).any(|value| value.starts_with(|it: char| it.is_ascii_digit()))
        })
    })
}
