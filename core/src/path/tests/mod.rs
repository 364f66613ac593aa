mod rails;

use alloc::string::{String, ToString};
use alloc::vec;
use alloc::vec::Vec;
use core::net::IpAddr;

use super::*;
use crate::device::GidKind::{InfiniBand, RoceV1, RoceV2};
use crate::device::{GidEntry, PortInfo};
use crate::handshake::Descriptor;
use crate::id::DeviceId;

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// A device named `name` whose one port has this GID table, and those GIDs as its addresses.
fn device(name: &str, table: &[(u8, GidKind, &str)]) -> DeviceInfo {
    let infiniband = table.iter().any(|&(_, kind, _)| kind == InfiniBand);
    let port = PortInfo {
        number: 1,
        active: true,
        transport: if infiniband { Transport::InfiniBand } else { Transport::Roce },
        mtu: Mtu::B4096,
        lid: u16::from(infiniband),
        gids: table
            .iter()
            .map(|&(at, kind, gid)| GidEntry::new(at, ip(gid).into(), kind))
            .collect(),
        addresses: table.iter().map(|&(.., gid)| ip(gid)).collect(),
        partition_keys: vec![0xffff, 0x8002],
        ..PortInfo::default()
    };
    let id = DeviceId(name.bytes().map(u32::from).sum());
    DeviceInfo { id, name: name.into(), ports: vec![port], ..DeviceInfo::default() }
}

fn roce(name: &str, address: &str) -> DeviceInfo {
    device(name, &[(0, RoceV2, address)])
}

/// Without IPoIB. Its unused GID entries show, as on a real port.
fn infiniband(name: &str, guid: u8, keys: &[u16]) -> DeviceInfo {
    let own = alloc::format!("fe80::8000:0:0:{guid}");
    let table = [(0, InfiniBand, &own[..]), (1, InfiniBand, "fe80::"), (2, InfiniBand, "fe80::")];
    changed(device(name, &table), |port| {
        (port.addresses, port.partition_keys) = (vec![], keys.into())
    })
}

fn changed(mut device: DeviceInfo, change: impl FnOnce(&mut PortInfo)) -> DeviceInfo {
    change(&mut device.ports[0]);
    device
}

/// The names of the pair that is chosen at `turn`.
fn pair(ours: &[DeviceInfo], theirs: &[DeviceInfo], policy: &PathPolicy, turn: u64) -> String {
    named(ours, choose(ours, theirs, ["172.16.0.1", "172.16.0.9"], policy, turn))
}

/// With the carrier between these two addresses.
fn choose(
    ours: &[DeviceInfo],
    theirs: &[DeviceInfo],
    [source, destination]: [&str; 2],
    policy: &PathPolicy,
    turn: u64,
) -> Result<Choice, NoPath> {
    let dialled = Dialled { source: Some(ip(source)), destination: Some(ip(destination)) };
    let offers = offers(theirs, &PathPolicy::new(), ip(destination));
    choose_pair(ours, &offers, dialled, policy, turn, &[])
}

fn named(ours: &[DeviceInfo], chosen: Result<Choice, NoPath>) -> String {
    match chosen {
        Ok(Choice { path, peer, .. }) => {
            let local = ours.iter().find(|device| device.id == path.attachment.device).unwrap();
            [&local.name[..], &peer.device].join("-")
        }
        Err(no_path) => no_path.to_string(),
    }
}

fn index(table: &[(u8, GidKind, &str)], policy: &PathPolicy) -> Result<u8, String> {
    let chosen = choose_local(&[device("a", table)], None, policy, 0);
    chosen.map(|path| path.gid_index).map_err(|no_path| no_path.to_string())
}

const USUAL: [(u8, GidKind, &str); 6] = [
    (0, RoceV1, "fe80::1"),
    (1, RoceV2, "fe80::1"),
    (2, RoceV1, "fd00::1"),
    (3, RoceV2, "fd00::1"),
    (4, RoceV1, "10.0.0.1"),
    (5, RoceV2, "10.0.0.1"),
];

#[test]
fn a_usable_gid_is_found_in_any_table_or_the_error_says_why_not() {
    let any = PathPolicy::new();
    assert_eq!(index(&USUAL, &any), Ok(5), "v1 before v2");
    assert_eq!(index(&USUAL[..4], &any), Ok(3), "IPv6 only");
    assert_eq!(index(&USUAL[..2], &any), Ok(1), "link-local only");
    assert_eq!(index(&[(0, InfiniBand, "fe80::1")], &any), Ok(0), "InfiniBand");
    assert_eq!(index(&[(3, RoceV2, "::"), (200, RoceV2, "10.0.0.1")], &any), Ok(200), "sparse");
    let none = Err("no usable RDMA port: a/1 has no GID of the right kind and family".into());
    assert_eq!(index(&[(3, RoceV2, "::")], &any), none, "all unreadable");
    assert_eq!(index(&USUAL, &any.gid_index(6)), none);
}

#[test]
fn each_part_of_the_choice_of_a_gid_can_be_overridden() {
    let policy = PathPolicy::new;
    assert_eq!(index(&USUAL, &policy().gid_index(0)), Ok(0));
    assert_eq!(index(&USUAL, &policy().gid_kind(RoceV1)), Ok(4));
    assert_eq!(index(&USUAL, &policy().family(Family::V6)), Ok(3));
    let chosen = |policy: PathPolicy| choose_local(&[device("a", &USUAL)], None, &policy, 0);
    let path = chosen(policy().mtu(Mtu::B512).partition_key(2)).unwrap();
    assert_eq!((path.mtu, path.partition_key_index), (Mtu::B512, 1));
    assert_eq!(chosen(policy().partition_key(3)).unwrap_err().misfits()[0].why, Unfit::Partition);
    assert_eq!(chosen(policy().port(2)).unwrap_err().misfits()[0].why, Unfit::Excluded);
}

#[test]
fn both_ends_get_one_version_and_the_family_that_was_dialled() {
    let (ours, policy) = ([device("a", &USUAL)], PathPolicy::new());
    let table = [(0, RoceV2, "fd00::9"), (1, RoceV2, "10.9.9.9"), (2, RoceV2, "10.0.0.9")];
    let theirs = [device("b", &table)];
    for (dialled, local) in [("10.0.0.9", 5), ("10.9.9.9", 5), ("fd00::9", 3)] {
        let Choice { path, peer, .. } =
            choose(&ours, &theirs, ["::", dialled], &policy, 0).unwrap();
        assert_eq!((path.gid_index, peer.gid.ip()), (local, ip(dialled)));
        assert_eq!(locate(&theirs, &peer, &policy).unwrap().gid, peer.gid);
    }
    let v1_only = [device("b", &[(0, RoceV1, "10.0.0.9")])];
    assert_eq!(choose(&ours, &v1_only, ["::", "10.0.0.9"], &policy, 0).unwrap().path.gid_index, 4);

    let answer = Descriptor { gid: Some(ip("fd00::9").into()), ..Descriptor::new(5, 5) };
    assert_eq!(choose_local(&ours, Some(&answer), &policy, 0).unwrap().gid_index, 3);
}

#[test]
fn a_shared_zone_goes_first_then_infiniband_and_without_routes_the_nearest_address() {
    let ours = [roce("a", "10.1.0.1"), roce("b", "10.2.0.1"), infiniband("i", 1, &[0xffff])];
    let theirs = [roce("x", "10.1.0.9"), roce("y", "10.3.0.9"), infiniband("j", 9, &[0xffff])];
    let turns = |policy: &PathPolicy| {
        (0..5).map(|turn| pair(&ours, &theirs, policy, turn)).collect::<Vec<_>>()
    };
    let (any, subnet) = (PathPolicy::new, |text| Subnet::new(ip(text), 16));

    assert_eq!(turns(&any()), ["i-j"; 5]);
    assert_eq!(turns(&any().transport(Transport::Roce)), ["a-x"; 5]);
    assert_eq!(
        turns(&any().zone("rack", subnet("10.2.0.0")).zone("rack", subnet("10.3.0.0"))),
        ["b-y"; 5]
    );
    assert_eq!(turns(&any().zone("lonely", subnet("10.2.0.0"))), ["i-j"; 5]);
    assert_eq!(turns(&any().device("b").peer_device("x")), ["b-x"; 5]);
    assert_eq!(turns(&any().device("a").peer_gid(ip("10.3.0.9").into())), ["a-y"; 5]);
}

#[test]
fn when_nothing_fits_the_error_says_why_for_each_candidate() {
    let ours = [
        changed(roce("down", "10.0.0.1"), |port| port.active = false),
        changed(roce("siw", "10.0.0.2"), |port| port.transport = Transport::Iwarp),
        device("ib", &[(0, InfiniBand, "fe80::1")]),
        roce("six", "fd00::1"),
    ];
    let theirs =
        [roce("x", "10.0.0.9"), changed(roce("y", "10.0.0.8"), |port| port.active = false)];
    assert_eq!(
        pair(&ours, &theirs, &PathPolicy::new(), 0),
        "no usable RDMA port: down/1 is down; siw/1 speaks neither InfiniBand nor RoCE; \
         ib/1 with peer x/1 does not have the same link layer; \
         six/1 with peer x/1 has no GID of the right kind and family; peer y/1 is down"
    );
    let zoned = PathPolicy::new().require_zone(true);
    assert_eq!(
        pair(&[roce("a", "10.0.0.1")], &theirs[..1], &zoned, 0),
        "no usable RDMA port: a/1 with peer x/1 shares no zone"
    );
}

#[test]
fn an_acceptor_takes_only_a_port_and_gid_that_it_has_and_offers() {
    let ours = [roce("a", "10.0.0.1"), roce("b", "10.0.0.2")];
    let named = |device: &str, gid| PeerPort {
        device: device.into(),
        port: 1,
        kind: RoceV2,
        gid: ip(gid).into(),
        partition_key: None,
    };
    let policy = PathPolicy::new().device("a");
    assert_eq!(offers(&ours, &policy, ip("10.0.0.1")).len(), 1);
    assert!(locate(&ours, &named("a", "10.0.0.1"), &policy).is_ok());
    assert!(locate(&ours, &named("renamed", "10.0.0.1"), &policy).is_ok());
    assert!(locate(&ours, &named("renamed", "10.0.0.2"), &policy).is_err());
    assert!(locate(&ours, &named("a", "10.0.0.2"), &policy).unwrap_err().is_transient());
    assert!(!locate(&ours, &named("b", "10.0.0.2"), &policy).unwrap_err().is_transient());
}

#[test]
fn a_subnet_holds_the_addresses_of_its_prefix_and_family() {
    let holds = |net, prefix, address| Subnet::new(ip(net), prefix).contains(ip(address));
    assert!(holds("10.0.0.0", 23, "10.0.1.255") && !holds("10.0.0.0", 23, "10.0.2.0"));
    assert!(holds("0.0.0.0", 0, "10.0.0.1") && !holds("::", 0, "10.0.0.1"));
    assert!(holds("fd00::1", 255, "fd00::1") && !holds("fd00::1", 255, "fd00::2"));
}
