//! Hosts with several ports, of which only some reach each other.

use super::*;
use crate::device::IpRoute;
use crate::failure::{Node, Obstacle};

/// A port in a /24, with routes through a gateway to each subnet in `beyond`.
fn rail(name: &str, address: &str, beyond: &[(&str, u8)]) -> DeviceInfo {
    let route =
        |to, prefix, gateway| IpRoute::new(ip(address), Subnet::new(ip(to), prefix), gateway);
    let routes = beyond.iter().map(|&(to, prefix)| route(to, prefix, true));
    let routes = routes.chain([route(address, 24, false)]).collect();
    changed(roce(name, address), |port| port.routes = routes)
}

fn turns(
    ours: &[DeviceInfo],
    theirs: &[DeviceInfo],
    dial: [&str; 2],
    policy: &PathPolicy,
) -> String {
    [0, 1, 2].map(|turn| named(ours, choose(ours, theirs, dial, policy, turn))).join(" ")
}

const MANAGEMENT: [&str; 2] = ["172.16.0.1", "172.16.0.9"];
const DEFAULT: &[(&str, u8)] = &[("0.0.0.0", 0)];

#[test]
fn the_rail_that_was_dialled_is_used_and_otherwise_those_that_meet_take_turns() {
    let ours = [rail("a", "10.1.0.1", &[]), rail("b", "10.2.0.1", &[]), rail("c", "10.3.0.1", &[])];
    let theirs =
        [rail("x", "10.2.0.9", &[]), rail("y", "10.1.0.9", &[]), rail("z", "10.4.0.9", &[])];
    let (any, spread) = (PathPolicy::new(), PathPolicy::new().round_robin(true));
    assert_eq!(turns(&ours, &theirs, ["10.1.0.1", "10.1.0.9"], &any), "a-y a-y a-y");
    assert_eq!(turns(&ours, &theirs, ["10.1.0.1", "10.1.0.9"], &spread), "b-x a-y b-x");
    assert_eq!(turns(&ours, &theirs, MANAGEMENT, &any), "b-x a-y b-x");
    assert_eq!(turns(&ours, &theirs, ["172.16.0.1", "10.4.0.9"], &any), "b-x a-y b-x");
}

#[test]
fn in_one_subnet_the_nth_port_goes_with_the_nth_and_none_stays_idle() {
    let ours = [rail("a", "10.1.0.1", &[]), rail("b", "10.1.0.2", &[])];
    let theirs = [rail("x", "10.1.0.8", &[]), rail("y", "10.1.0.9", &[])];
    let any = PathPolicy::new();
    assert_eq!(turns(&ours, &theirs, MANAGEMENT, &any), "a-x b-y a-x");
    assert_eq!(turns(&ours[..1], &theirs, MANAGEMENT, &any), "a-x a-y a-x");
    assert_eq!(turns(&ours, &theirs, ["10.1.0.1", "10.1.0.9"], &any), "a-y a-y a-y");
}

#[test]
fn across_routers_the_most_exact_route_wins_if_the_peer_has_one_back() {
    let ours = [
        rail("a", "10.1.0.1", DEFAULT),
        rail("b", "10.2.0.1", &[("10.8.0.0", 15)]),
        rail("c", "10.3.0.1", &[]),
    ];
    let theirs = [
        rail("x", "10.8.0.9", &[]),
        rail("y", "10.7.0.9", DEFAULT),
        rail("z", "10.9.0.9", DEFAULT),
    ];
    let any = PathPolicy::new();
    assert_eq!(turns(&ours, &theirs, MANAGEMENT, &any), "b-z b-z b-z");
    assert_eq!(turns(&ours, &theirs[..2], MANAGEMENT, &any), "a-y a-y a-y");
    assert_eq!(turns(&ours, &theirs, ["10.1.0.1", "10.7.0.9"], &any), "a-y a-y a-y");
}

#[test]
fn a_guess_comes_with_what_to_say_if_it_fails_and_a_shut_device_is_the_first_remedy() {
    let missing = Obstacle::MissingNode(Node::verbs(0));
    let shut = DeviceInfo { name: "a".into(), obstacle: Some(missing), ..DeviceInfo::default() };
    let (ours, any) = ([shut, rail("b", "10.2.0.1", &[])], PathPolicy::new());
    let doubt =
        |address| choose(&ours, &[rail("x", address, &[])], MANAGEMENT, &any, 0).unwrap().doubt;
    assert_eq!(doubt("10.2.0.9"), None);
    let no_path = doubt("10.1.0.9").unwrap();
    assert_eq!(
        no_path.to_string(),
        "no usable RDMA port: a cannot be opened: /dev/infiniband/uverbs0 is missing; \
         b/1 with peer x/1 shares no subnet, and no packet got through"
    );
    assert_eq!(no_path.remedy(), missing.remedy());
}

#[test]
fn an_infiniband_port_uses_its_guid_and_its_full_membership() {
    let [ours, theirs] = [1, 2].map(|guid| [infiniband("i", guid, &[0x7fff, 0xffff])]);
    for policy in [PathPolicy::new(), PathPolicy::new().partition_key(0xffff)] {
        let Choice { path, peer, .. } = choose(&ours, &theirs, MANAGEMENT, &policy, 0).unwrap();
        let (alone, far) = (choose_local(&ours, None, &policy, 0), locate(&theirs, &peer, &policy));
        for path in [path, alone.unwrap(), far.unwrap()] {
            assert_eq!((path.gid_index, path.partition_key_index), (0, 1));
        }
    }
}

#[test]
fn two_limited_members_use_another_partition_or_say_that_they_cannot_talk() {
    let any = PathPolicy::new();
    let (ours, theirs) =
        ([infiniband("i", 1, &[0x7fff, 2])], [infiniband("j", 2, &[0x7fff, 0, 0x8002])]);
    let Choice { path, peer, .. } = choose(&ours, &theirs, MANAGEMENT, &any, 0).unwrap();
    let far = locate(&theirs, &peer, &any).unwrap();
    assert_eq!((path.partition_key_index, far.partition_key_index), (1, 2));

    let why = |keys| {
        choose(&ours, &[infiniband("j", 2, keys)], MANAGEMENT, &any, 0).unwrap_err().misfits()[0]
            .why
    };
    assert_eq!((why(&[0x7fff]), why(&[0x8003])), (Unfit::LimitedMembers, Unfit::Partition));
}

#[test]
fn the_address_that_was_dialled_is_offered_however_many_the_port_has() {
    let addresses: Vec<_> = (0..40).map(|net| alloc::format!("10.{net}.0.9")).collect();
    let table: Vec<_> = (0..).zip(&addresses).map(|(at, gid)| (at, RoceV2, &gid[..])).collect();
    let (ours, dial) = ([rail("a", "10.39.0.1", &[])], ["10.39.0.1", "10.39.0.9"]);
    let chosen = choose(&ours, &[device("x", &table)], dial, &PathPolicy::new(), 0).unwrap();
    assert_eq!(chosen.peer.gid.ip(), ip("10.39.0.9"));
}
