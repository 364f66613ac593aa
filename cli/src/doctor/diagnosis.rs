//! What is wrong with a host, as a pure function of its facts. Root causes come first.

use serde::Serialize;
use verbatim_rdma::device::{DeviceInfo, Gid, PortInfo, Transport};
use verbatim_rdma::failure::Obstacle;
use verbatim_verbs::{KernelDevice, OpenError};

use super::facts::Facts;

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
    let in_sight = |device: &&DeviceInfo| {
        facts.kernel.devices.iter().all(|it| it.name != device.name || it.obstacle.is_none())
    };
    let ports = || {
        let devices = facts.usable_devices().iter().filter(in_sight);
        devices.flat_map(|device| device.ports.iter().map(move |port| (device, port)))
    };
    // Trouble with one device or port is fatal only if no other works.
    let works = ports().any(|(device, port)| check_port(device, port).is_none());
    let local = if works { Severity::Warning } else { Severity::Fault };
    let mut findings = Vec::new();
    let mut note = |severity, complaint: Option<Complaint>| {
        findings.extend(complaint.map(|(problem, remedy)| Finding { severity, problem, remedy }));
    };

    if let Err(error @ OpenError::NoLibrary { .. }) = &facts.devices {
        note(Severity::Fault, Some((error.to_string(), error.remedy().into())));
    }
    if facts.kernel.devices.is_empty() && facts.usable_devices().is_empty() {
        note(Severity::Fault, Some(no_device(facts)));
    } else {
        for device in &facts.kernel.devices {
            note(local, check_device(facts, device));
        }
        note(Severity::Fault, facts.kernel.manager.map(|it| (it.to_string(), it.remedy().into())));
    }
    for (device, port) in ports() {
        note(local, check_port(device, port));
        note(Severity::Warning, check_scope(device, port));
    }
    note(Severity::Warning, facts.locked_memory_limit.and_then(check_locked_memory));
    let limited = "this control group limits the number of RDMA objects";
    let remedy = Obstacle::ControlGroup.remedy();
    note(Severity::Warning, facts.kernel.limited.then(|| (limited.into(), remedy.into())));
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
fn check_device(facts: &Facts, device: &KernelDevice) -> Option<Complaint> {
    let name = &device.name;
    let obstacle = match (&facts.devices, device.obstacle) {
        (Ok(open), obstacle) if open.iter().any(|it| it.name == *name) => obstacle?,
        (Err(OpenError::NoLibrary { .. }), obstacle) => obstacle?,
        (Err(OpenError::Failed(failure)), None) => {
            return Some((format!("{name}: {failure}"), failure.remedy().into()));
        }
        _ => device.why_shut(),
    };
    Some((format!("{name}: {obstacle}"), obstacle.remedy().into()))
}

fn interface_of(port: &PortInfo) -> &str {
    port.gids.iter().find_map(|entry| entry.interface.as_deref()).unwrap_or("INTERFACE")
}

/// A port lists a link-local address only if it has no other.
fn check_scope(device: &DeviceInfo, port: &PortInfo) -> Option<Complaint> {
    let address =
        port.addresses.iter().find(|ip| port.active && Gid::from(**ip).is_link_local())?;
    let (name, number, interface) = (&device.name, port.number, interface_of(port));
    Some((
        format!("{name}/{number} has only a link-local address, which needs a scope"),
        format!(
            "write it as [{address}%{interface}]:PORT, where a peer names its own interface; or \
             run `ip address add ADDRESS/PREFIX dev {interface}`"
        ),
    ))
}

fn check_port(device: &DeviceInfo, port: &PortInfo) -> Option<Complaint> {
    let name = format!("{}/{}", device.name, port.number);
    let interface = interface_of(port);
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
