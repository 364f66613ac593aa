//! What `doctor` prints. It has types of its own, so that its JSON does not move with the library's.

use std::fmt;
use std::net::IpAddr;

use serde::Serialize;
use verbatim_rdma::device::{DeviceInfo, GidEntry, GidKind, PortInfo, Transport};
use verbatim_rdma::failure::{self, Obstacle};
use verbatim_rdma::path::{self, PathPolicy};
use verbatim_verbs::OpenError;

use super::diagnosis::{Finding, Severity, diagnose};
use super::facts::Facts;
use crate::common::Route;

#[derive(Debug, Serialize)]
pub struct Report {
    libraries: bool,
    nodes: Vec<Node>,
    locked_memory_limit: Option<u64>,
    devices: Vec<Device>,
    chosen: Chosen,
    /// The server that was asked for, if every size of packet gets there and back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reached: Option<Route>,
    pub findings: Vec<Finding>,
}

/// A file in `/dev/infiniband` that should exist.
#[derive(Debug, Serialize)]
struct Node {
    path: String,
    /// `None` for rdma_cm's own.
    device: Option<String>,
    access: &'static str,
}

impl Node {
    fn new(node: failure::Node, device: Option<String>, obstacle: Option<Obstacle>) -> Self {
        let access = match obstacle {
            Some(Obstacle::MissingNode(_)) => "missing",
            Some(Obstacle::DeniedNode(_) | Obstacle::BarredNode(_)) => "denied",
            Some(Obstacle::DeadNode(_)) => "dead",
            _ => "usable",
        };
        Self { path: node.to_string(), device, access }
    }
}

#[derive(Debug, Serialize)]
struct Device {
    name: String,
    queue_depth: u32,
    segments: u32,
    completion_queue_entries: u32,
    reads_issued: u8,
    reads_served: u8,
    ports: Vec<Port>,
}

#[derive(Debug, Serialize)]
struct Port {
    number: u8,
    active: bool,
    transport: String,
    link_layer: &'static str,
    mtu: u32,
    lid: u16,
    addresses: Vec<IpAddr>,
    gids: Vec<Gid>,
}

#[derive(Debug, Serialize)]
struct Gid {
    index: u8,
    gid: String,
    kind: &'static str,
    interface: Option<String>,
}

#[derive(Debug, Serialize)]
struct Chosen {
    /// rdma_cm takes the port that has the address, so there is nothing else to choose.
    cm: Vec<IpAddr>,
    /// The best local end for `--setup tcp`, before the peer has its say.
    tcp: Option<LocalEnd>,
}

#[derive(Debug, Serialize)]
struct LocalEnd {
    device: String,
    port: u8,
    gid_index: u8,
    mtu: u32,
}

impl Report {
    pub fn new(facts: &Facts) -> Self {
        let devices = facts.usable_devices();
        let nodes = (facts.kernel.devices.iter())
            .filter_map(|it| Some(Node::new(it.node?, Some(it.name.clone()), it.obstacle)))
            .chain([Node::new(failure::Node::CM, None, facts.kernel.manager)]);
        Self {
            libraries: !matches!(facts.devices, Err(OpenError::NoLibrary { .. })),
            nodes: nodes.collect(),
            locked_memory_limit: facts.locked_memory_limit,
            devices: devices.iter().map(Device::new).collect(),
            chosen: Chosen::new(devices),
            reached: None,
            findings: diagnose(facts),
        }
    }
}

impl Device {
    fn new(DeviceInfo { name, limits, ports, .. }: &DeviceInfo) -> Self {
        Self {
            name: name.clone(),
            queue_depth: limits.queue_depth,
            segments: limits.segments,
            completion_queue_entries: limits.completion_queue_entries,
            reads_issued: limits.reads.issued,
            reads_served: limits.reads.served,
            ports: ports.iter().map(Port::new).collect(),
        }
    }
}

impl Port {
    fn new(port: &PortInfo) -> Self {
        let describe = |entry: &GidEntry| Gid {
            index: entry.index,
            gid: entry.gid.to_string(),
            kind: match entry.kind {
                _ if port.transport == Transport::Iwarp => "iWARP",
                GidKind::InfiniBand => "InfiniBand",
                GidKind::RoceV1 => "RoCE v1",
                GidKind::RoceV2 => "RoCE v2",
                _ => "unknown",
            },
            interface: entry.interface.clone(),
        };
        Self {
            number: port.number,
            active: port.active,
            transport: port.transport.to_string(),
            link_layer: match port.transport {
                Transport::InfiniBand => "InfiniBand",
                Transport::Roce | Transport::Iwarp => "Ethernet",
                _ => "unknown",
            },
            mtu: port.mtu.bytes(),
            lid: port.lid,
            addresses: port.addresses.clone(),
            gids: port.gids.iter().map(describe).collect(),
        }
    }
}

impl Chosen {
    fn new(devices: &[DeviceInfo]) -> Self {
        let ports = devices.iter().flat_map(|device| &device.ports);
        let usable = ports.filter(|port| port.active && port.transport != Transport::Unsupported);
        let tcp = path::choose_local(devices, None, &PathPolicy::new(), 0).ok().and_then(|path| {
            let device = devices.iter().find(|device| device.id == path.attachment.device)?;
            let (port, gid_index, mtu) = (path.attachment.port, path.gid_index, path.mtu.bytes());
            Some(LocalEnd { device: device.name.clone(), port, gid_index, mtu })
        });
        Self { cm: usable.flat_map(|port| port.addresses.clone()).collect(), tcp }
    }
}

fn row(f: &mut fmt::Formatter<'_>, label: &str, value: impl fmt::Display) -> fmt::Result {
    writeln!(f, "{label:<15} {value}")
}

fn list(addresses: &[IpAddr]) -> String {
    let texts: Vec<_> = addresses.iter().map(IpAddr::to_string).collect();
    if texts.is_empty() { "none".into() } else { texts.join(", ") }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let loaded = if self.libraries { "loaded" } else { "not both loaded" };
        row(f, "libraries", format_args!("libibverbs and librdmacm: {loaded}"))?;
        for Node { path, access, .. } in &self.nodes {
            row(f, "node", format_args!("{path}: {access}"))?;
        }
        let limit = self.locked_memory_limit.map(|bytes| format!("{} KiB", bytes >> 10));
        row(f, "locked memory", limit.as_deref().unwrap_or("unlimited"))?;
        if self.devices.is_empty() {
            row(f, "devices", "none")?;
        }
        self.devices.iter().try_for_each(|device| write!(f, "\n{device}"))?;

        writeln!(f)?;
        row(f, "--setup cm", format_args!("addresses to serve on: {}", list(&self.chosen.cm)))?;
        match &self.chosen.tcp {
            Some(LocalEnd { device, port, gid_index, mtu }) => {
                row(f, "--setup tcp", format_args!("{device}/{port}, GID {gid_index}, MTU {mtu}"))?;
            }
            None => row(f, "--setup tcp", "no port: it needs an active InfiniBand or RoCE one")?,
        }
        if let Some(route) = self.reached {
            row(f, "server", format_args!("{route}: packets of every size pass"))?;
        }

        for Finding { severity, problem, remedy } in &self.findings {
            writeln!(f)?;
            row(f, if *severity == Severity::Fault { "fault" } else { "warning" }, problem)?;
            row(f, "  remedy", remedy)?;
        }
        let ready = self.findings.iter().all(|finding| finding.severity != Severity::Fault);
        write!(f, "\nthis host is {}ready for RDMA", if ready { "" } else { "not " })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { queue_depth, segments, completion_queue_entries: entries, .. } = self;
        let queues =
            format!("queue depth {queue_depth}, {segments} segments, {entries} CQ entries");
        let reads = format!("{} reads issued and {} served", self.reads_issued, self.reads_served);
        row(f, &self.name, format_args!("{queues}, {reads}"))?;
        for Port { number, active, transport, link_layer, mtu, lid, addresses, gids } in &self.ports
        {
            let state = if *active { "active" } else { "down" };
            let lid = if *lid == 0 { String::new() } else { format!(", LID {lid}") };
            let port = format!("{state}, {transport} on {link_layer}, MTU {mtu}{lid}");
            row(f, &format!("  port {number}"), port)?;
            row(f, "    addresses", list(addresses))?;
            for Gid { index, gid, kind, interface } in gids {
                let interface = interface.as_ref().map(|name| format!(", {name}"));
                let entry = format!("{gid} ({kind}{})", interface.unwrap_or_default());
                row(f, &format!("    GID {index}"), entry)?;
            }
        }
        Ok(())
    }
}
