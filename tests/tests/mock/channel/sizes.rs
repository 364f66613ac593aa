//! Packets that are short while a channel is idle, and long under load.

use std::time::Duration;

use verbatim_core::Random;
use verbatim_core::channel::wire::{Frame, Header, Hello};
use verbatim_mock::{Fault, Mock, Profile, Resource};
use verbatim_rdma::channel::{ChannelConfig, Filter, Violation};
use verbatim_rdma::{Cause, Connection, Opcode};
use verbatim_tests::channel::{A, B, Pair, config, pattern};

use super::impostor::{self, hello, packet, say};
use super::{assert_nothing_is_left, everywhere};

const QUIET: Duration = Duration::from_secs(3);

fn pinned(rig: &Pair<Mock>) -> [u64; 2] {
    [A, B].map(|side| rig.host(side).held(Resource::LockedMemory))
}

/// How many packets it takes to send a message of 4,000 bytes from A to B.
fn packets(rig: &mut Pair<Mock>, [a, b]: [Connection; 2]) -> u64 {
    let sent = |rig: &Pair<Mock>| {
        rig[A].counters().connections[0].traffic.succeeded(Opcode::Send).operations
    };
    let before = sent(rig);
    rig[A].send_copy(a, 0, &pattern(1, 4000)).unwrap();
    assert_eq!(rig.receive(B, Filter::ANY.on(b)).unwrap(), pattern(1, 4000));
    rig.run_for(Duration::from_millis(1));
    sent(rig) - before
}

#[test]
fn a_message_takes_one_packet_under_load_and_several_again_after_a_rest() {
    everywhere(|rig| {
        let channel = rig.open(ChannelConfig::new());
        for _ in 0..2 {
            let counts = [(); 4].map(|()| packets(rig, channel));
            assert!(counts[0] > 2 && counts[3] == 1, "{counts:?}");
            rig.run_for(QUIET);
            assert_eq!(pinned(rig), [4096; 2]);
        }
    });
}

#[test]
fn a_side_that_cannot_pin_more_keeps_the_packets_short_and_loses_nothing() {
    for side in [A, B] {
        let mut rig = Pair::mock(0, Profile::Roce);
        let channel = rig.open(ChannelConfig::new());
        let (host, resource) = (rig.host(side).id(), Resource::LockedMemory);
        rig.network().strike(Fault::Limit { host, resource, limit: Some(4096) });
        assert!((0..4).all(|_| packets(&mut rig, channel) >= 9));
        assert_nothing_is_left(rig);
    }
}

#[test]
fn bursts_pauses_and_stalls_in_any_order_lose_nothing_and_leave_a_page_pinned() {
    for seed in 0..24 {
        let mut random = Random::new(seed);
        let mut rig = Pair::mock(seed, Profile::ALL[seed as usize % 3]);
        let shapes = [
            ChannelConfig::new(),
            ChannelConfig::new().packet_size(1000).window(3, 4),
            ChannelConfig::new().idle_packet_size(128),
        ];
        let ends = rig.open_with([shapes[random.below(3) as usize], shapes[0]].map(config));
        let mut sent = [Vec::new(), Vec::new()];
        for turn in 0..30 {
            let side = random.below(2) as usize;
            for _ in 0..[0, 1, 3, 40][random.below(4) as usize] {
                let message = pattern(turn, [8, 700, 3000][random.below(3) as usize]);
                if rig[side].send_copy(ends[side], 0, &message).is_ok() {
                    sent[1 - side].push(message);
                }
            }
            rig.polled[random.below(2) as usize] = !random.one_in(3);
            rig.run_for(Duration::from_micros([5, 50, 499_990, 600_000][random.below(4) as usize]));
        }
        rig.polled.fill(true);
        for side in [A, B] {
            for message in &sent[side] {
                assert_eq!(rig.receive(side, Filter::ANY).as_ref(), Ok(message), "seed {seed}");
            }
        }
        rig.run_for(QUIET);
        assert!(pinned(&rig).iter().all(|&bytes| bytes == 4096), "seed {seed}: {:?}", pinned(&rig));
    }
}

#[test]
fn a_peer_cannot_resize_to_what_is_impossible_or_unasked_or_ahead_of_the_answer() {
    let to = |size| Frame::Resize { size };
    for (features, frames, violation) in [
        (0, vec![to(4096)], Violation::Order),
        (Hello::RESIZING, vec![to(127)], Violation::Limits),
        (Hello::RESIZING, vec![Frame::Resized], Violation::Order),
        (Hello::RESIZING, [to(129), to(128)].repeat(2), Violation::Order),
    ] {
        let mut rig = Pair::mock(0, Profile::Roce);
        let hello = Hello { features, ..hello() }.encode();
        let [raw, victim] = impostor::dial(&mut rig, hello, ChannelConfig::new());
        rig.ready(A, raw);
        say(&mut rig, raw, &packet(Header::default(), &frames));
        assert_eq!(rig.ended(B, victim), Cause::Violation(violation));
    }
}
