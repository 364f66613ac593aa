//! Peers that break the protocol.

use std::time::Duration;

use verbatim_core::channel::wire::{Frame, Header, Hello};
use verbatim_mock::Profile;
use verbatim_rdma::channel::{ChannelConfig, Filter, ReceiveError, Violation};
use verbatim_rdma::{Access, Cause, Config, Event, Opcode, RemoteMemory, Status};
use verbatim_tests::channel::{A, B, Pair, config};

use super::impostor::{self, hello, packet, say};
use super::{MOMENT, assert_nothing_is_left, everywhere};

const RANGE: RemoteMemory = RemoteMemory::new(0x1000, 100, 7);

fn offences() -> Vec<(Vec<u8>, Violation)> {
    let plain = Header::default();
    let of = |frames: &[Frame]| packet(plain, frames);
    let patched = |at: usize, byte| {
        let mut bytes = of(&[Frame::Message { tag: 0, length: 4, size: 4 }]);
        bytes[at] = byte;
        bytes
    };
    let part = Frame::Message { tag: 0, length: 9, size: 4 };
    let whole = Frame::Message { tag: 0, length: 500, size: 500 };
    let offer = |id, length| Frame::Offer { id, tag: 0, length };
    let range = Frame::Range { memory: RANGE };
    let grant = |id| Frame::Grant { id, memory: RANGE, access: Access::RemoteRead };
    vec![
        (vec![0; 15], Violation::Length),
        (patched(1, 1), Violation::Flags),
        (patched(16, 99), Violation::Kind(99)),
        (patched(18, 5), Violation::Length),
        (of(&[Frame::Message { tag: 0, length: 3, size: 4 }]), Violation::Length),
        (of(&[Frame::Message { tag: 0, length: u32::MAX, size: 0 }]), Violation::Length),
        (of(&[part, Frame::More { size: 6 }]), Violation::Length),
        (of(&[offer(0, 100_001)]), Violation::Length),
        (of(&[range, offer(0, 101)]), Violation::Length),
        (packet(Header { credits: u16::MAX, ..plain }, &[]), Violation::Credit),
        (packet(Header { message_budget: 1, ..plain }, &[]), Violation::Credit),
        (packet(Header { stream_budget: 1, ..plain }, &[]), Violation::Credit),
        (of(&[Frame::Message { tag: 0, length: 100_000, size: 0 }]), Violation::Credit),
        (of(&[whole, whole]), Violation::Credit),
        (of(&[offer(0, 1), offer(1, 1), offer(2, 1)]), Violation::Credit),
        (of(&[Frame::Stream { size: 65 }]), Violation::Credit),
        (packet(Header { acknowledged: 1, ..plain }, &[]), Violation::Acknowledgement),
        (of(&[offer(1024, 1)]), Violation::Id(1024)),
        (of(&[offer(3, 1), offer(3, 1)]), Violation::Id(3)),
        (of(&[grant(1024)]), Violation::Id(1024)),
        (of(&[grant(4), grant(4)]), Violation::Id(4)),
        (of(&[Frame::Pull { id: 5, start: 0 }]), Violation::Id(5)),
        (of(&[Frame::Settle { id: 6, taken: true }]), Violation::Id(6)),
        (of(&[Frame::Release { id: 7 }]), Violation::Id(7)),
        (of(&[Frame::More { size: 1 }]), Violation::Order),
        (of(&[Frame::Chunk { size: 1 }]), Violation::Order),
        (of(&[part, part]), Violation::Order),
        (of(&[part, Frame::Goodbye]), Violation::Order),
        (of(&[range, part]), Violation::Order),
        (of(&[part, range]), Violation::Order),
        (of(&[Frame::Goodbye, range]), Violation::Order),
        (of(&[range; 17]), Violation::Order),
        (of(&[Frame::StreamEnd, Frame::Stream { size: 1 }]), Violation::Order),
        (of(&[Frame::Goodbye, part]), Violation::Order),
        (of(&[Frame::Goodbye, grant(0)]), Violation::Order),
        (of(&[Frame::Goodbye, Frame::Finish]), Violation::Order),
        (of(&[Frame::Finish]), Violation::Order),
        (of(&[Frame::Resized]), Violation::Order),
        (of(&[Frame::Sync]), Violation::Order),
    ]
}

#[test]
fn each_offence_ends_its_own_channel_with_its_name_and_the_others_go_on() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let [a, b] = rig.open(ChannelConfig::new());
    let tight = ChannelConfig::smallest().packet_size(4096).message_limit(100_000);
    for (bytes, violation) in offences() {
        let [raw, victim] = impostor::connect(&mut rig, tight);
        say(&mut rig, raw, &bytes);
        assert_eq!(rig.ended(B, victim), Cause::Violation(violation), "after {bytes:x?}");
        rig[B].remove(victim).unwrap();
        rig[A].send_copy(a, 0, b"unharmed").unwrap();
        assert_eq!(rig.receive(B, Filter::ANY.on(b)).unwrap(), b"unharmed");
        assert_eq!(rig[B].peek(Filter::ANY), Ok(None), "a removed channel leaves no message");
        rig.inboxes[A].clear();
    }
    assert_nothing_is_left(rig);
}

#[test]
fn a_message_cannot_be_acknowledged_twice() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let [raw, victim] = impostor::connect(&mut rig, ChannelConfig::new());
    rig[B].send_copy(victim, 0, b"one").unwrap();
    for acknowledged in 0..=2 {
        rig.run_for(MOMENT);
        say(&mut rig, raw, &packet(Header { acknowledged, ..Header::default() }, &[]));
    }
    assert_eq!(rig.ended(B, victim), Cause::Violation(Violation::Acknowledgement));
}

#[test]
fn chunks_cannot_run_past_the_end_of_their_message() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let [raw, victim] = impostor::connect(&mut rig, ChannelConfig::new());
    rig[B].receive_message(Filter::ANY, Vec::with_capacity(100), 0).unwrap();
    let chunk = Frame::Chunk { size: 60 };
    for frame in [Frame::Offer { id: 0, tag: 1, length: 100 }, chunk, chunk] {
        rig.run_for(MOMENT);
        say(&mut rig, raw, &packet(Header::default(), &[frame]));
    }
    assert_eq!(rig.ended(B, victim), Cause::Violation(Violation::Length));
    assert!(matches!(rig.received(B).1, Err(ReceiveError::Lost(_))));
}

#[test]
fn an_offer_of_nothing_is_received_without_a_fetch() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let [raw, _] = impostor::connect(&mut rig, ChannelConfig::new());
    say(&mut rig, raw, &packet(Header::default(), &[Frame::Offer { id: 3, tag: 1, length: 0 }]));
    assert_eq!(rig.receive(B, Filter::ANY), Ok(Vec::new()));
    rig.run_for(MOMENT);
    assert_eq!(impostor::heard(&mut rig), [Frame::Settle { id: 3, taken: true }]);
}

#[test]
fn a_peer_that_reuses_ids_without_taking_the_answers_cannot_grow_our_queues() {
    let mut rig = Pair::mock(0, Profile::Roce);
    // Its packets hold a hundred grants and recalls, and ours only seven releases.
    let small = Hello { packet: 128, credits: 3, ..hello() }.encode();
    let [raw, victim] = impostor::dial(&mut rig, small, ChannelConfig::new().window(100, 100));
    rig.ready(A, raw);
    let pair = [
        Frame::Grant { id: 0, memory: RANGE, access: Access::RemoteRead },
        Frame::Recall { id: 0 },
    ];
    for _ in 0..90 {
        if rig[A].domain(raw).is_ok() {
            say(&mut rig, raw, &packet(Header::default(), &pair.repeat(100)));
            rig.run_for(Duration::from_micros(50));
        }
    }
    assert_eq!(rig.ended(B, victim), Cause::Violation(Violation::Credit));
}

#[test]
fn an_offer_with_a_bad_key_ends_its_channel_and_returns_the_buffer() {
    everywhere(|rig| {
        let [raw, victim] = impostor::connect(rig, ChannelConfig::new());
        let sink = rig.buffer(B, victim, 100);
        rig[B].receive_message(Filter::ANY, sink, 0).unwrap();
        let frames = [Frame::Range { memory: RANGE }, Frame::Offer { id: 0, tag: 1, length: 100 }];
        say(rig, raw, &packet(Header::default(), &frames));
        let (_, result, payload) = rig.received(B);
        assert!(matches!(result, Err(ReceiveError::Lost(_))) && payload.into_buffer().is_some());
        let refused = Cause::WorkFailed { opcode: Opcode::Read, status: Status::REMOTE_ACCESS };
        let cause = rig.ended(B, victim);
        // On iWARP the peer's device just closes the connection.
        assert!(cause == refused || cause == Cause::Disconnected, "{cause}");
    });
}

#[test]
fn a_message_whose_first_third_has_arrived_gives_way_to_a_disconnect_or_a_cancel() {
    everywhere(|rig| {
        for cancel in [false, true] {
            let [raw, b] = impostor::connect(rig, ChannelConfig::new());
            let sink = rig.buffer(B, b, 300);
            let receive = rig[B].receive_message(Filter::tag(1).on(b), sink, 0).unwrap();
            let part = |frame| packet(Header::default(), &[frame]);
            say(rig, raw, &part(Frame::Message { tag: 1, length: 300, size: 100 }));
            rig.run_for(Duration::from_millis(1));
            if cancel { rig[B].cancel(receive) } else { rig[A].close(raw) }.unwrap();

            let (_, result, payload) = rig.received(B);
            assert!(payload.into_buffer().is_some_and(|it| it.is_empty() && it.capacity() == 300));
            if cancel {
                assert!(matches!(result, Err(ReceiveError::Interrupted(_))));
                (0..2).for_each(|_| say(rig, raw, &part(Frame::More { size: 100 })));
                assert_eq!(rig.receive(B, Filter::ANY), Ok(vec![0x55; 300]));
            } else {
                assert_eq!(
                    (result, rig[B].peek(Filter::ANY)),
                    (Err(ReceiveError::Closed), Ok(None))
                );
            }
        }
    });
}

fn hellos() -> [(Vec<u8>, Option<Violation>); 7] {
    let exact = hello().encode();
    let with = |at: usize, bytes: &[u8]| [&exact[..at], bytes, &exact[at + bytes.len()..]].concat();
    [
        (exact.clone(), None),
        ([&exact[..], &[0; 24]].concat(), None),
        (vec![0; 56], Some(Violation::Magic)),
        (Vec::new(), Some(Violation::Magic)),
        (exact[..6].to_vec(), Some(Violation::Length)),
        (with(4, &[3, 2]), Some(Violation::Version { oldest: 2, newest: 3 })),
        (with(12, &[0, 0]), Some(Violation::Limits)),
    ]
}

#[test]
fn an_exact_or_padded_hello_connects_and_a_zeroed_short_or_absent_one_is_rejected() {
    everywhere(|rig| {
        for (data, violation) in hellos() {
            let [raw, b] = impostor::dial(rig, data, ChannelConfig::new());
            let Some(violation) = violation else {
                rig.ready(B, b);
                continue;
            };
            assert_eq!(rig.ended(B, b), Cause::Violation(violation));
            assert!(matches!(
                rig.ended(A, raw),
                Cause::Rejected { .. } | Cause::ConnectFailed { .. }
            ));
        }
    });
}

#[test]
fn a_channel_that_reaches_a_raw_server_is_never_ready() {
    everywhere(|rig| {
        let address = rig.address;
        let a = rig[A].connect(address, config(ChannelConfig::new())).unwrap();
        let raw = rig.accept(Config::new());
        impostor::set_up(rig, B, raw);
        assert_eq!(rig.ended(A, a), Cause::Violation(Violation::Magic));
        assert!(!rig.inboxes[A].iter().any(|event| matches!(event, Event::Ready { .. })));
    });
}
