//! Hosts that the lab cannot be: InfiniBand, several ports, a missing module or provider.

use verbatim_mock::{Network, Profile};
use verbatim_rdma::Endpoint;
use verbatim_rdma::failure::{Node, Obstacle};
use verbatim_verbs::{KernelDevice, OpenError, Survey};

use super::diagnosis::Severity::{self, Fault, Warning};
use super::diagnosis::diagnose;
use super::facts::Facts;
use super::report::Report;

fn healthy(profiles: &[Profile]) -> Facts {
    let host = Network::new(0).host_with(profiles.iter().copied());
    let devices = Endpoint::new(host.backend()).unwrap().devices().unwrap();
    let mut kernel = Survey::default();
    for (number, device) in (0..).zip(&devices) {
        let mut known = KernelDevice::default();
        (known.name, known.node) = (device.name.clone(), Some(Node::verbs(number)));
        kernel.devices.push(known);
    }
    Facts {
        devices: Ok(devices),
        kernel,
        locked_memory_limit: None,
        interface: Some("eth7".into()),
    }
}

#[track_caller]
fn assert_finds(facts: &Facts, expected: &[(Severity, &str)]) {
    let findings = diagnose(facts);
    assert_eq!(findings.len(), expected.len(), "{findings:#?}");
    for (finding, (severity, remedy)) in findings.iter().zip(expected) {
        assert!(finding.severity == *severity && finding.remedy.contains(remedy), "{finding:?}");
    }
}

#[test]
fn a_healthy_host_has_no_findings_and_infiniband_is_chosen_first() {
    let facts = healthy(&[Profile::Roce, Profile::InfiniBand, Profile::Iwarp]);
    assert_finds(&facts, &[]);
    let json = serde_json::to_value(Report::new(&facts)).unwrap();
    assert_eq!(json["chosen"]["tcp"]["device"], facts.kernel.devices[1].name);
}

#[test]
fn a_port_that_is_down_is_a_fault_only_if_no_other_works() {
    let mut facts = healthy(&[Profile::InfiniBand, Profile::Roce]);
    facts.devices.as_mut().unwrap()[0].ports[0].active = false;
    assert_finds(&facts, &[(Warning, "subnet manager")]);
    facts.devices.as_mut().unwrap()[1].ports[0].addresses.clear();
    assert_finds(&facts, &[(Fault, "subnet manager"), (Fault, "ip address add")]);
}

#[test]
fn a_device_that_only_the_kernel_has_is_traced_to_its_first_cause() {
    let mut facts = Facts { devices: Err(OpenError::NoDevice), ..healthy(&[Profile::Roce]) };
    assert_finds(&facts, &[(Fault, "provider")]);
    facts.kernel.devices[0].obstacle = Some(Obstacle::DeniedNode(Node::verbs(0)));
    assert_finds(&facts, &[(Fault, "chmod")]);
    facts.kernel.devices[0].obstacle = Some(Obstacle::NotOffered);
    facts.kernel.manager = Some(Obstacle::MissingNode(Node::CM));
    assert_finds(&facts, &[(Fault, "modprobe ib_uverbs"), (Fault, "modprobe rdma_ucm")]);
}

#[test]
fn a_host_with_no_device_is_shown_how_to_add_one() {
    let mut facts = healthy(&[Profile::Roce]);
    (facts.devices, facts.kernel.devices) = (Err(OpenError::NoKernelSupport), Vec::new());
    facts.locked_memory_limit = Some(8 << 20);
    assert_finds(&facts, &[(Fault, "type rxe netdev eth7"), (Warning, "ulimit -l")]);
}
