//! What is wrong with a host, as a pure function of its facts. Root causes come first.

use serde::Serialize;
use verbatim_rdma::device::{DeviceInfo, PortInfo, Transport};
use verbatim_verbs::OpenError;

use super::facts::{Access, Facts, Node};

/// Below this, a few connections with large buffers already run into the limit.
const AMPLE_LOCKED_MEMORY: u64 = 256 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// `serve` and `ping` cannot work.
    Fault,
    /// They can, but not on every port or at every size.
    Warning,
}

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub problem: String,
    pub remedy: String,
}

/// A problem and its remedy.
type Complaint = (String, String);

pub fn diagnose(facts: &Facts) -> Vec<Finding> {
    let ports = || {
        let devices = facts.usable_devices().iter();
        devices.flat_map(|device| device.ports.iter().map(move |port| check_port(device, port)))
    };
    // Trouble with one device or port is fatal only if no other works.
    let local = if ports().any(|it| it.is_none()) { Severity::Warning } else { Severity::Fault };
    let mut findings = Vec::new();
    let mut note = |severity, complaint: Option<Complaint>| {
        findings.extend(complaint.map(|(problem, remedy)| Finding { severity, problem, remedy }));
    };

    let has_library = !matches!(facts.devices, Err(OpenError::NoLibrary { .. }));
    if let Err(error @ OpenError::NoLibrary { .. }) = &facts.devices {
        note(Severity::Fault, Some((error.to_string(), error.remedy().into())));
    }
    if facts.kernel_devices.is_empty() && facts.usable_devices().is_empty() {
        note(Severity::Fault, Some(no_device(facts)));
    } else {
        for name in &facts.kernel_devices {
            note(local, check_device(facts, name, has_library));
        }
        let manager = facts.nodes.iter().find(|node| node.device.is_none());
        note(Severity::Fault, manager.and_then(|node| check_node(node, "rdma_ucm")));
    }
    ports().for_each(|complaint| note(local, complaint));
    note(Severity::Warning, facts.locked_memory_limit.and_then(check_locked_memory));
    findings
}

fn no_device(facts: &Facts) -> Complaint {
    let interface = facts.interface.as_deref().unwrap_or("INTERFACE");
    let problem = match facts.devices {
        Err(OpenError::NoKernelSupport) => {
            "this host has no RDMA device, and no RDMA kernel modules"
        }
        _ => "this host has no RDMA device",
    };
    let remedy = format!(
        "load the NIC's driver, or add a software device as root: `modprobe -a rdma_rxe rdma_ucm && \
         rdma link add rxe0 type rxe netdev {interface}`. `verbatim ping` without an address needs none"
    );
    (problem.into(), remedy)
}

/// Why a device that the kernel has cannot be used, if so.
fn check_device(facts: &Facts, name: &str, has_library: bool) -> Option<Complaint> {
    if facts.usable_devices().iter().any(|device| device.name == name) {
        return None;
    }
    let Some(node) = facts.nodes.iter().find(|node| node.device.as_deref() == Some(name)) else {
        let problem = format!("the kernel does not offer {name} to programs");
        return Some((problem, "run `modprobe ib_uverbs` as root".into()));
    };
    check_node(node, "ib_uverbs").or_else(|| match &facts.devices {
        Err(OpenError::Failed(failure)) => {
            Some((format!("{name} cannot be opened: {failure}"), failure.remedy().into()))
        }
        _ => has_library.then(|| {
            let remedy = "install its provider (on Debian: ibverbs-providers)";
            (format!("the kernel has {name}, but libibverbs cannot use it"), remedy.into())
        }),
    })
}

fn check_node(Node { path, access, .. }: &Node, module: &str) -> Option<Complaint> {
    let load =
        || format!("run `modprobe {module}` as root; in a container, pass /dev/infiniband in");
    match access {
        Access::Usable => None,
        Access::Missing => Some((format!("{path} is missing"), load())),
        Access::Dead => Some((format!("{path} cannot be opened"), load())),
        Access::Denied => Some((
            format!("this user may not read and write {path}"),
            format!("run `chmod a+rw {path}` as root, or install rdma-core for its udev rules"),
        )),
    }
}

fn check_port(device: &DeviceInfo, port: &PortInfo) -> Option<Complaint> {
    let name = format!("{}/{}", device.name, port.number);
    let interface = port.gids.iter().find_map(|entry| entry.interface.as_deref());
    let interface = interface.unwrap_or("INTERFACE");
    let (problem, remedy) = match (port.transport, port.active, port.addresses.is_empty()) {
        (Transport::Unsupported, ..) => (
            "has no reliable connected queue pairs",
            "use an InfiniBand, RoCE or iWARP device".into(),
        ),
        (Transport::InfiniBand, false, _) => {
            ("is down", "check the cable, and that a subnet manager such as opensm runs".into())
        }
        (_, false, _) => (
            "is down",
            format!(
                "run `ip link set {interface} up`, and check the cable (`rdma link` shows the state)"
            ),
        ),
        (Transport::InfiniBand, _, true) => (
            "has no IP address, which rdma_cm needs",
            "give its IPoIB interface one (`modprobe ib_ipoib`), or use --setup tcp".into(),
        ),
        (_, _, true) => {
            ("has no IP address", format!("run `ip address add ADDRESS/PREFIX dev {interface}`"))
        }
        _ => return None,
    };
    Some((format!("{name} {problem}"), remedy))
}

fn check_locked_memory(limit: u64) -> Option<Complaint> {
    (limit < AMPLE_LOCKED_MEMORY).then(|| {
        let problem = format!("only {} KiB can be locked, and all registered memory counts", limit >> 10);
        let remedy = "raise it with `ulimit -l unlimited`, memlock in /etc/security/limits.conf, or \
                      LimitMEMLOCK in a systemd unit";
        (problem, remedy.into())
    })
}
