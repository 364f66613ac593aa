use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use super::*;
use crate::RejectReason;
use crate::device::{Gid, GidKind, Mtu, ReadDepths, Transport};
use crate::path::{Offer, PeerPort};

const GID: Gid = Gid([0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, 0, 0, 1]);
const DESCRIPTOR: Descriptor = Descriptor {
    queue_pair: 0x11,
    sequence: 0xab_cdef,
    lid: 0,
    gid: Some(GID),
    mtu: Mtu::B1024,
    reads: ReadDepths { issued: 16, served: 4 },
};

fn offer(device: &str) -> Offer {
    Offer {
        device: device.into(),
        port: 1,
        active: true,
        transport: Transport::Roce,
        gids: vec![(GidKind::RoceV2, GID)],
        addresses: vec![GID.ip()],
        ..Offer::default()
    }
}

/// Version 1, byte for byte. Peers of every release must go on agreeing with this.
fn golden() -> [(Message, Vec<u8>); 6] {
    let gid = "00000000000000000000ffff0a000001";
    let descriptor = ["00000011 00abcdef 0000", gid, "0400 10 04"].concat();
    let port = PeerPort {
        device: "rxe0".into(),
        port: 1,
        kind: GidKind::RoceV2,
        gid: GID,
        partition_key: None,
    };
    [
        (Message::Query, vec!["01 0000"]),
        (
            Message::Ports(vec![offer("rxe0")]),
            vec!["02 002c 01 04 72786530 01 01 02 01 02", gid, "01", gid],
        ),
        (
            Message::Connect { port, descriptor: DESCRIPTOR, data: b"hi".to_vec() },
            vec!["03 0038 04 72786530 01 02", gid, &descriptor, "02 6869"],
        ),
        (
            Message::Accept { descriptor: DESCRIPTOR, data: vec![] },
            vec!["04 001f", &descriptor, "00"],
        ),
        (Message::Reject { reason: RejectReason::Busy, data: vec![7] }, vec!["05 0003 01 01 07"]),
        (Message::Abort, vec!["06 0000"]),
    ]
    .map(|(message, parts)| {
        let hex = ["5642544d 01", &parts.concat()].concat().replace(' ', "");
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (message, (0..hex.len()).step_by(2).map(byte).collect())
    })
}

fn read(mut bytes: &[u8]) -> Result<Option<Message>, HandshakeError> {
    Reader::default().read(&mut bytes)
}

#[test]
fn every_message_has_its_pinned_bytes() {
    for (message, bytes) in golden() {
        assert_eq!(message.encode(), bytes, "{message:?}");
        assert_eq!(read(&bytes), Ok(Some(message)));
    }
}

#[test]
fn a_stream_may_be_split_anywhere() {
    let (messages, bytes): (Vec<_>, Vec<_>) = golden().into_iter().unzip();
    let stream = bytes.concat();
    for size in 1..=stream.len() {
        let (mut reader, mut found) = (Reader::default(), Vec::new());
        for mut chunk in stream.chunks(size) {
            found.extend(core::iter::from_fn(|| reader.read(&mut chunk).unwrap()));
        }
        assert!(found == messages && !reader.is_midway());
    }
}

#[test]
fn a_body_may_grow_in_a_later_release_but_not_shrink() {
    for (message, bytes) in golden() {
        let with_body =
            |body: &[u8]| [&bytes[..6], &(body.len() as u16).to_be_bytes(), body].concat();
        assert_eq!(read(&with_body(&[&bytes[8..], b"more"].concat())), Ok(Some(message)));
        for end in 8..bytes.len() {
            assert_eq!(read(&with_body(&bytes[8..end])), Err(HandshakeError::Malformed));
        }
    }
}

#[test]
fn partitions_and_routes_travel_behind_the_fields_that_every_release_reads() {
    let [_, (_, ports), (Message::Connect { port, descriptor, data }, connect), ..] = golden()
    else {
        panic!("the third message is a request");
    };
    let offer =
        Offer { partition_keys: vec![0x7fff, 0x8002], unrouted: [false, true], ..offer("rxe0") };
    let port = PeerPort { partition_key: Some(0x8002), ..port };
    for (message, plain, extension) in [
        (Message::Ports(vec![offer]), ports, &[1, 0, 6, 2, 2, 0x7f, 0xff, 0x80, 2][..]),
        (Message::Connect { port, descriptor, data }, connect, &[1, 0, 2, 0x80, 2]),
    ] {
        let with = |rest: &[u8]| {
            let length = (plain.len() - 8 + rest.len()) as u16;
            [&plain[..6], &length.to_be_bytes(), &plain[8..], rest].concat()
        };
        assert_eq!(message.encode(), with(extension));
        assert_eq!(read(&with(&[&[9, 0, 1, 7], extension].concat())), Ok(Some(message)));
        assert_eq!(read(&with(&[1, 0, 1, 0])), Err(HandshakeError::Malformed));
    }
}

#[test]
fn a_stranger_is_known_by_its_first_wrong_byte_and_a_length_before_its_body() {
    assert_eq!(read(b"G"), Err(HandshakeError::BadMagic));
    assert_eq!(read(b"VBTM\x01\x02\x40\x00"), Ok(None));
    assert_eq!(read(b"VBTM\x01\x02\x40\x01"), Err(HandshakeError::Oversize(16_385)));
}

#[test]
fn a_name_that_could_steer_a_terminal_is_refused() {
    for name in ["\x1b[2J", "a\nb", "a b", "é"] {
        assert_eq!(
            read(&Message::Ports(vec![offer(name)]).encode()),
            Err(HandshakeError::Malformed)
        );
    }
}

#[test]
fn the_largest_host_fits_one_message() {
    let mut large = offer(&String::from("n").repeat(Offer::MAX_NAME));
    large.gids = vec![large.gids[0]; Offer::MAX_GIDS];
    large.addresses = vec![GID.ip(); Offer::MAX_ADDRESSES];
    large.partition_keys = vec![0xffff; Offer::MAX_KEYS];
    let ports = Message::Ports(vec![large; Offer::MAX_PORTS]);
    assert_eq!(read(&ports.encode()), Ok(Some(ports)));
}

#[test]
fn a_descriptor_needs_the_address_of_its_transport() {
    let check = |descriptor: Descriptor, transport| descriptor.validate(Some(transport));
    assert_eq!(check(DESCRIPTOR, Transport::Roce), Ok(()));
    assert_eq!(
        check(Descriptor { gid: None, ..DESCRIPTOR }, Transport::Roce),
        Err(DescriptorError::Gid)
    );
    for (lid, usable) in [(0, false), (1, true), (0xbfff, true), (0xc000, false)] {
        assert_eq!(check(Descriptor { lid, ..DESCRIPTOR }, Transport::InfiniBand).is_ok(), usable);
    }
    for (number, usable) in [(1, false), (2, true), (0xff_fffe, true), (0xff_ffff, false)] {
        assert_eq!(Descriptor::new(number, 0xff_ffff).validate(None).is_ok(), usable);
    }
}
