//! The golden bytes here are the format. Changing one breaks every released peer.

use alloc::vec::Vec;

use proptest::prelude::*;

use super::*;
use crate::action::Access;
use crate::channel::RemoteHandle;
use crate::work::RemoteMemory;

fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<u32> = text.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect()
}

const HELLO: &str =
    "56524243 01 01 20 02 0000 0000 0400 0000 00100000 00000040 00001000 00000400 6869";

fn hello() -> Hello {
    Hello {
        features: 0,
        credits: 4,
        packet: 4096,
        message_limit: 1 << 30,
        message_budget: 1 << 20,
        stream_budget: 1 << 18,
        data: b"hi".to_vec(),
    }
}

fn hello_with(at: usize, patch: &[u8]) -> Result<Hello, Violation> {
    let mut bytes = hex(HELLO);
    bytes[at..at + patch.len()].copy_from_slice(patch);
    Hello::decode(&bytes)
}

#[test]
fn the_hello_has_its_golden_bytes() {
    assert_eq!(hello().encode(), hex(HELLO));
    assert_eq!(Hello::decode(&hex(HELLO)), Ok(hello()));
}

#[test]
fn the_longest_hello_fits_the_private_data_of_a_connect() {
    let longest = Hello { data: alloc::vec![7; Hello::DATA_LIMIT], ..hello() };
    assert!(longest.encode().len() <= 56);
    assert_eq!(Hello::decode(&longest.encode()), Ok(longest));
}

#[test]
fn padding_after_a_hello_is_ignored() {
    let mut padded = hex(HELLO);
    padded.resize(196, 0);
    assert_eq!(Hello::decode(&padded), Ok(hello()));
}

#[test]
fn an_absent_zeroed_or_short_hello_is_refused() {
    assert_eq!(Hello::decode(&[]), Err(Violation::Magic));
    assert_eq!(Hello::decode(&[0; 56]), Err(Violation::Magic));
    let whole = hex(HELLO);
    for length in 4..whole.len() {
        assert_eq!(Hello::decode(&whole[..length]), Err(Violation::Length), "{length} bytes");
    }
}

#[test]
fn a_later_release_that_still_speaks_version_one_can_connect() {
    let mut later = hex(HELLO);
    later.splice(32..32, [0xee; 8]);
    later[4..10].copy_from_slice(&[3, 1, 40, 2, 0xff, 0xff]);
    assert_eq!(Hello::decode(&later), Ok(Hello { features: 0xffff, ..hello() }));
}

#[test]
fn a_hello_that_cannot_be_met_says_why() {
    assert_eq!(hello_with(4, &[3, 2]), Err(Violation::Version { oldest: 2, newest: 3 }));
    assert_eq!(hello_with(10, &[0, 0x80]), Err(Violation::Features(0x8000)));
    assert_eq!(hello_with(6, &[31]), Err(Violation::Length));
    assert_eq!(hello_with(12, &[2, 0]), Err(Violation::Limits));
    assert_eq!(hello_with(16, &[127, 0, 0, 0]), Err(Violation::Limits));
    assert_eq!(hello_with(16, &[1, 0, 1, 0]), Err(Violation::Limits));
    assert_eq!(hello_with(24, &[255, 3, 0, 0]), Err(Violation::Limits));
}

#[test]
fn the_header_has_its_golden_bytes() {
    let flags = Flags::ANSWER | Flags::STREAM_BLOCKED;
    let header = Header {
        flags,
        credits: 0x102,
        acknowledged: 3,
        message_budget: 72,
        stream_budget: 1 << 24,
    };
    let golden = hex("0900 0201 03000000 48000000 00000001");
    assert_eq!(header.encode()[..], golden);
    assert_eq!(Header::decode(&golden), Ok(header));
    assert_eq!(Header::decode(&golden[..15]), Err(Violation::Length));
    assert_eq!(Header::decode(&hex("1000 0000 00000000 00000000 00000000")), Err(Violation::Flags));
}

#[test]
fn every_frame_has_its_golden_bytes() {
    let (id, size, tag, length) = (0x102, 0x304, 0x1122_3344_5566_7788, 0x10_0000);
    let memory = RemoteMemory::new(0x7f00_0000_1000, 0x2000, 0xabcd);
    let grant = |access| Frame::Grant { id, memory, access };
    let golden = [
        (Frame::Message { tag, length, size }, "01 00 0403 00001000 8877665544332211"),
        (Frame::More { size }, "02 00 0403 00000000 0000000000000000"),
        (Frame::Stream { size }, "03 00 0403 00000000 0000000000000000"),
        (Frame::StreamEnd, "04 00 0000 00000000 0000000000000000"),
        (Frame::Range { memory }, "05 00 0000 cdab0000 00100000007f0000 0020000000000000"),
        (Frame::Offer { id, tag, length }, "06 00 0201 00001000 8877665544332211"),
        (Frame::Pull { id, start: 0 }, "07 00 0201 00000000 0000000000000000"),
        (Frame::Chunk { size }, "08 00 0403 00000000 0000000000000000"),
        (Frame::Withdraw { id }, "09 00 0201 00000000 0000000000000000"),
        (Frame::Settle { id, taken: false }, "0a 00 0201 00000000 0000000000000000"),
        (Frame::Settle { id, taken: true }, "0a 01 0201 00000000 0000000000000000"),
        (grant(Access::RemoteRead), "0b 01 0201 cdab0000 00100000007f0000 0020000000000000"),
        (grant(Access::RemoteWrite), "0b 02 0201 cdab0000 00100000007f0000 0020000000000000"),
        (grant(Access::RemoteReadWrite), "0b 03 0201 cdab0000 00100000007f0000 0020000000000000"),
        (Frame::Recall { id }, "0c 00 0201 00000000 0000000000000000"),
        (Frame::Release { id }, "0d 00 0201 00000000 0000000000000000"),
        (Frame::Reclaim { count: 60 }, "0e 00 3c00 00000000 0000000000000000"),
        (Frame::Goodbye, "0f 00 0000 00000000 0000000000000000"),
        (Frame::Finish, "10 00 0000 00000000 0000000000000000"),
        (Frame::Sync, "11 00 0000 00000000 0000000000000000"),
        (Frame::Synced, "12 00 0000 00000000 0000000000000000"),
        (Frame::Overrun { limit: 1 << 20 }, "13 00 0000 00001000 0000000000000000"),
        (Frame::Resize { size: 4096 }, "14 00 0000 00100000 0000000000000000"),
        (Frame::Resized, "15 00 0000 00000000 0000000000000000"),
        (Frame::Shutdown, "16 00 0000 00000000 0000000000000000"),
    ];
    for (frame, text) in golden {
        let mut bytes = alloc::vec![0xff; frame.length()];
        frame.encode(&mut bytes);
        assert_eq!(bytes, hex(text), "{frame:?}");
        assert_eq!(Frame::decode(&bytes), Ok(frame));
    }
}

#[test]
fn a_packet_yields_its_frames_and_stops_at_a_false_length() {
    let packet = hex("0000 0000 00000000 00000000 00000000
        01 00 0200 02000000 0700000000000000 6869
        03 00 0300 00000000 0000000000000000 2121");
    let frames: Vec<_> = Frames::new(&packet).collect();
    let message = Frame::Message { tag: 7, length: 2, size: 2 };
    assert_eq!(frames, [Ok((message, 32..34)), Err(Violation::Length)]);
}

#[test]
fn unknown_kinds_options_and_wrapping_ranges_are_refused() {
    let decode = |text| Frame::decode(&hex(text));
    assert_eq!(decode("00 00 0000 00000000 0000000000000000"), Err(Violation::Kind(0)));
    assert_eq!(decode("18 00 0000 00000000 0000000000000000"), Err(Violation::Kind(24)));
    assert_eq!(decode("01 01 0000 00000000 0000000000000000"), Err(Violation::Flags));
    let wrapping = "05 00 0000 00000000 ffffffffffffffff 0100000000000000";
    assert_eq!(decode(wrapping), Err(Violation::Length));
}

#[test]
fn a_remote_handle_has_its_golden_bytes() {
    let bytes = hex("0010000000000000 2000000000000000 78563412 0500 03 00");
    let handle = RemoteHandle::from_bytes(&bytes).unwrap();
    assert_eq!((handle.memory, handle.id), (RemoteMemory::new(0x1000, 32, 0x1234_5678), 5));
    assert_eq!((handle.access(), &handle.to_bytes()[..]), (Access::RemoteReadWrite, &bytes[..]));
    assert_eq!(handle.slice(31, 2), None);
    assert_eq!(RemoteHandle::from_bytes(&bytes[..23]), None);
    assert_eq!(RemoteHandle::from_bytes(&[0; 24]), None);
}

/// Mostly zeros and frame kinds, so that some of it decodes.
fn packet() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop_oneof![8 => Just(0u8), 4 => 0..18u8, 1 => any::<u8>()], 0..200)
}

proptest! {
    #![proptest_config(crate::channel::seeded(512))]

    #[test]
    fn a_redacted_packet_decodes_alike_and_has_no_payload(packet in packet()) {
        let redacted = Packet::new(&packet).redacted();
        let bytes = redacted.bytes();
        prop_assert_eq!((bytes.len(), Header::decode(bytes)), (packet.len(), Header::decode(&packet)));
        prop_assert!(Frames::new(bytes).eq(Frames::new(&packet)));
        for (_, payload) in Frames::new(bytes).map_while(Result::ok) {
            prop_assert!(bytes[payload].iter().all(|&byte| byte == 0));
        }
    }

    #[test]
    fn frames_tile_any_packet_up_to_the_first_error(packet in packet()) {
        let mut at = Header::LENGTH;
        for (frame, payload) in Frames::new(&packet).map_while(Result::ok) {
            prop_assert_eq!(payload.start, at + frame.length());
            prop_assert_eq!(packet.get(payload.clone()).map(<[u8]>::len), Some(frame.size()));
            at = payload.end;
        }
    }
}

#[test]
fn a_bad_frame_of_any_kind_is_as_bad_in_a_trace() {
    for (kind, option) in (0..=u8::MAX).flat_map(|kind| [(kind, 0), (kind, 1)]) {
        let bytes = [&[0; Header::LENGTH][..], &[kind, option], &[0xff; 22]].concat();
        let redacted = super::Packet::new(&bytes).redacted();
        assert_eq!(Frames::new(redacted.bytes()).next(), Frames::new(&bytes).next(), "{kind}");
    }
}
