//! Credits, windows and queue limits.

use std::time::Duration;

use verbatim_mock::{DeviceSpec, Kind, Mock, Profile, Resource};
use verbatim_rdma::channel::{ChannelConfig, Fate, Filter};
use verbatim_rdma::{Access, Connection, Event, Opcode, Wake, WakeReason};
use verbatim_tests::channel::grants::{lend, outcome};
use verbatim_tests::channel::{A, B, Pair, config, messages, pattern};

use super::{MOMENT, assert_nothing_is_left, everywhere, everywhere_on};

/// How many packets a side's channels have sent.
fn packets(rig: &Pair<Mock>, side: usize) -> u64 {
    let connections = rig[side].counters().connections;
    connections.iter().map(|it| it.traffic.succeeded(Opcode::Send).operations).sum()
}

/// Sends `count` messages of a packet each, as fast as they are taken.
fn burst(rig: &mut Pair<Mock>, side: usize, channel: Connection, count: usize) {
    let (mut sent, mut received) = (0, 0);
    for _ in 0..count {
        rig[1 - side].receive_message(Filter::tag(0), Vec::with_capacity(4000), 0).unwrap();
    }
    rig.until(|rig| {
        while sent < count && rig[side].send_copy(channel, 0, &[7; 4000]).is_ok() {
            sent += 1;
        }
        received += rig.inboxes[1 - side]
            .drain(..)
            .filter(|it| matches!(it, Event::Received { result: Ok(_), .. }))
            .count();
        received == count
    });
}

#[test]
fn a_fabric_that_drops_empty_sends_still_connects_and_carries_an_empty_message() {
    everywhere_on(DeviceSpec::drops_empty_sends, |rig| {
        let [_, b] = rig.open(ChannelConfig::new());
        rig[B].send_copy(b, 1, &[]).unwrap();
        assert_eq!(rig.receive(A, Filter::tag(1)), Ok(Vec::new()));
    });
}

#[test]
fn credit_is_no_licence_to_post_while_the_send_queue_is_full() {
    // Elsewhere the peer's packets are not held up with the acknowledgements.
    for profile in [Profile::Roce, Profile::InfiniBand] {
        let mut rig = Pair::mock(0, profile);
        let [a, b] = rig.open_with([3, 64].map(|it| config(ChannelConfig::new().window(it, it))));
        let (_, handle) = lend(&mut rig, a, &[0; 8], Access::RemoteWrite);
        let b_grant = rig.copy_of(B, b, &[0; 8]);
        rig[B].grant(b, b_grant, Access::RemoteWrite, 0).unwrap();
        let granted = rig.take(B, |event| matches!(event, Event::Granted { .. }));
        let Event::Granted { handle: target, .. } = granted else { unreachable!() };
        rig.run_for(MOMENT);

        // The mock stops the run if A posts beyond its queue.
        let sender = rig[A].backend().id();
        rig.network().hold(move |it| it.kind() == Kind::Acknowledge && it.endpoint() == sender);
        for tag in 0..6 {
            rig[A].send_copy(a, tag, &pattern(tag, 4000)).unwrap();
        }
        for _ in 0..40 {
            let source = rig.copy_of(A, a, b"8 bytes.");
            rig[A].write_granted(a, source, target, 0).unwrap();
        }
        // A owes credit for these, and has no slot to send it in.
        rig[B].release_granted(b, handle).unwrap();
        (0..5).for_each(|tag| _ = rig[B].send_copy(b, tag, &pattern(tag, 4000)).unwrap());
        rig.run_for(MOMENT);
        assert!(rig[B].peek(Filter::tag(2)).unwrap().is_some());
        assert_eq!(rig[B].peek(Filter::tag(3)), Ok(None), "it has credit, but no slot");

        rig.network().release();
        (0..6).for_each(|tag| assert_eq!(rig.receive(B, Filter::ANY), Ok(pattern(tag, 4000))));
        (0..5).for_each(|tag| assert_eq!(rig.receive(A, Filter::ANY), Ok(pattern(tag, 4000))));
        (0..41).for_each(|_| assert_eq!(outcome(&mut rig, A).0, Ok(())));
        assert_nothing_is_left(rig);
    }
}

#[test]
fn the_smallest_window_delivers_all_that_both_sides_queued_and_then_falls_quiet() {
    everywhere(|rig| {
        messages::the_smallest_windows_carry_more_than_they_hold_both_ways(rig);
        rig.run_for(MOMENT);
        let before = [A, B].map(|side| packets(rig, side));
        rig.run_for(Duration::from_secs(10));
        assert_eq!([A, B].map(|side| packets(rig, side)), before);
    });
}

#[test]
fn small_messages_that_wait_share_a_packet_and_a_lone_one_leaves_at_once() {
    everywhere(|rig| {
        let [a, _] = rig.open(ChannelConfig::new());
        rig.run_for(MOMENT);
        // The third makes the packets long.
        for (count, most) in [(1, 1), (20, 1), (300, 20), (100, 1)] {
            let (before, start) = (packets(rig, A), rig[A].now());
            (0..count).for_each(|tag| _ = rig[A].send_copy(a, tag, &[0; 8]).unwrap());
            (0..count).for_each(|tag| _ = rig.receive(B, Filter::tag(tag)).unwrap());
            assert!(rig[A].now().since(start) < Duration::from_micros(50 * most));
            rig.run_for(MOMENT);
            assert!((1..=most).contains(&(packets(rig, A) - before)), "{count}");
        }
    });
}

#[test]
fn messages_that_lie_in_their_packets_are_whole_after_a_control_frame_has_gone_ahead() {
    everywhere(|rig| {
        let [a, b] = rig.open(ChannelConfig::new().window(8, 8).packet_size(512));
        for count in 1..4 {
            let (_, handle) = lend(rig, a, b"lent", Access::RemoteRead);
            rig.run_for(MOMENT);
            (0..count).for_each(|tag| _ = rig[B].send_copy(b, tag, &pattern(tag, 400)).unwrap());
            rig[B].release_granted(b, handle).unwrap();
            (0..count)
                .for_each(|tag| assert_eq!(rig.receive(A, Filter::ANY), Ok(pattern(tag, 400))));
        }
    });
}

#[test]
fn in_a_conversation_credits_and_acknowledgements_ride_on_the_messages() {
    everywhere(|rig| {
        let ends = rig.open(ChannelConfig::new());
        rig.run_for(MOMENT);
        let before = packets(rig, A) + packets(rig, B);
        for side in [A, B] {
            rig[side].receive_message(Filter::ANY, Vec::with_capacity(64), 0).unwrap();
        }
        rig[A].send_message(ends[A], 0, vec![0; 64], 0).unwrap();
        let mut turns = 1;
        // Each side answers before it polls again, as a real loop does.
        while turns < 200 {
            rig.network().step();
            for side in [A, B] {
                while let Some(event) = rig[side].poll_event() {
                    if let Event::Received { payload, .. } = event {
                        rig[side].send_message(ends[side], 0, vec![0; 64], 0).unwrap();
                        rig[side].receive_message(Filter::ANY, payload, 0).unwrap();
                        turns += 1;
                    }
                }
            }
        }
        assert!(packets(rig, A) + packets(rig, B) - before <= 200);
    });
}

#[test]
fn a_burst_grows_the_window_and_an_idle_channel_then_pins_4_kib_again() {
    everywhere(|rig| {
        let ends = rig.open(ChannelConfig::new());
        let pinned =
            |rig: &Pair<Mock>| [A, B].map(|side| rig.host(side).held(Resource::LockedMemory));
        assert_eq!(pinned(rig), [4 << 10; 2]);
        for _ in 0..2 {
            [A, B].into_iter().for_each(|side| burst(rig, side, ends[side], 200));
            assert!(pinned(rig).iter().all(|&bytes| bytes > 128 << 10), "{:?}", pinned(rig));
            rig.run_for(Duration::from_secs(3));
            assert_eq!(pinned(rig), [4 << 10; 2]);
        }
    });
}

#[test]
fn an_idle_channel_wakes_only_for_keepalives_and_without_them_never() {
    for keepalive in [Some(Duration::from_secs(30)), None] {
        let mut rig = Pair::mock(0, Profile::Roce);
        let [a, _] = rig.open(ChannelConfig::new().keepalive(keepalive));
        burst(&mut rig, A, a, 100);
        rig.run_for(Duration::from_secs(3));
        let before = packets(&rig, A);
        for _ in 0..30 {
            rig.run_for(Duration::from_secs(10));
            for side in [A, B] {
                match rig[side].wake() {
                    Wake::At(_, WakeReason::Keepalive) if keepalive.is_some() => {}
                    wake => assert_eq!((wake, keepalive), (Wake::Idle, None)),
                }
            }
        }
        // At most a question and an answer every 15 seconds.
        assert!(packets(&rig, A) - before <= if keepalive.is_some() { 40 } else { 0 });
        assert!(rig.inboxes[B].is_empty());
    }
}

#[test]
fn a_flooding_peer_does_not_starve_another() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let ([flooder, _], [modest, heard_on]) =
        (rig.open(ChannelConfig::new()), rig.open(ChannelConfig::new()));
    let mut taken = 0;
    rig[B].receive_message(Filter::ANY, Vec::with_capacity(1000), 0).unwrap();
    rig.until(|rig| {
        while rig[A].send_copy(flooder, 0, &[0; 1000]).is_ok() {}
        let Some(Event::Received { result, payload, .. }) = rig.inboxes[B].pop_front() else {
            return false;
        };
        taken += 1;
        if taken == 500 {
            rig[A].send_copy(modest, 0, b"me too").unwrap();
        }
        // A reader that takes ten microseconds for each message.
        rig.run_for(Duration::from_micros(10));
        rig[B].receive_message(Filter::ANY, payload, 0).unwrap();
        result.unwrap().connection() == heard_on
    });
    assert!(taken <= 500 + 256, "no more than one budget goes ahead of it, but {taken} did");
}

#[test]
fn a_sender_that_waits_for_ready_is_woken_even_if_the_peer_takes_less() {
    everywhere(|rig| {
        let address = rig.address;
        let a = rig[A].connect(address, config(ChannelConfig::new())).unwrap();
        assert!(rig[A].send_message(a, 0, pattern(0, 9000), 0).unwrap_err().error().would_block());
        rig.accept(config(ChannelConfig::smallest()));
        rig.take(A, |event| matches!(event, Event::Writable { .. }));
        rig[A].send_message(a, 0, pattern(0, 9000), 0).unwrap();
        assert!(rig.receive(B, Filter::ANY) == Ok(pattern(0, 9000)));
    });
}

#[test]
fn a_call_that_would_block_again_does_not_wake_the_loop() {
    use std::io::{Read, Write};
    let mut rig = Pair::mock(0, Profile::Roce);
    let [a, _] = rig.open(ChannelConfig::smallest().keepalive(None));
    while rig[A].send_copy(a, 0, &[0; 100]).is_ok() || rig[A].stream(a).write(&[0; 9]).is_ok() {
        rig.run_for(MOMENT);
    }
    rig.run_for(MOMENT);
    assert!(rig[A].send_copy(a, 0, &[0; 100]).is_err() && rig[A].peek(Filter::ANY) == Ok(None));
    assert!(rig[A].stream(a).write(&[0]).is_err() && rig[A].stream(a).read(&mut [0]).is_err());
    assert_eq!(rig[A].wake(), Wake::Idle);
}

#[test]
fn thirty_two_large_messages_share_four_reads_in_flight() {
    everywhere(|rig| {
        let plain = || config(ChannelConfig::new());
        let [a, b] = rig.open_with([plain().read_depths(16, 4), plain()]);
        for tag in 0..32 {
            let sink = rig.buffer(B, b, 20_000);
            rig[B].receive_message(Filter::ANY, sink, 0).unwrap();
            rig[A].send_message(a, tag, pattern(tag, 20_000), 0).unwrap();
        }
        (0..32).for_each(|tag| assert!(rig.received(B).2.into_vec() == pattern(tag, 20_000)));
        (0..32).for_each(|_| assert_eq!(rig.sent(A).1, Fate::Delivered));
        let traffic = rig[B].counters().connections[0].traffic;
        assert_eq!(traffic.succeeded(Opcode::Read).bytes, 32 * 20_000, "none was copied");
    });
}

#[test]
fn a_message_beyond_the_port_s_longest_is_split_and_has_one_event() {
    const LIMIT: usize = 20_000;
    everywhere_on(
        |device| device.max_message(LIMIT as u32),
        |rig| {
            let [a, b] = rig.open(ChannelConfig::new());
            for size in [LIMIT - 1, LIMIT, LIMIT + 1, LIMIT * 40] {
                let sink = rig.buffer(B, b, size);
                rig[B].receive_message(Filter::ANY, sink, 0).unwrap();
                rig[A].send_message(a, 0, pattern(0, size), 0).unwrap();
                assert!(rig.received(B).2.into_vec() == pattern(0, size));
                assert_eq!(rig.sent(A).1, Fate::Delivered);
            }
            rig.run_for(MOMENT);
            assert!(rig.inboxes[A].is_empty() && rig.inboxes[B].is_empty());
        },
    );
}

#[test]
fn ten_queues_full_of_each_kind_and_then_one_more_all_complete() {
    everywhere(|rig| {
        let [a, b] = rig.open(ChannelConfig::new().window(3, 3));
        let (_, handle) = lend(rig, a, &[1; 8], Access::RemoteReadWrite);
        for count in [190, 1] {
            burst(rig, B, b, count);
            for write in [false, true] {
                for _ in 0..count {
                    let buffer = rig.copy_of(B, b, &[1; 8]);
                    if write {
                        rig[B].write_granted(b, buffer, handle, 0)
                    } else {
                        rig[B].read_granted(b, buffer, handle, 0)
                    }
                    .unwrap();
                }
                (0..count).for_each(|_| assert_eq!(outcome(rig, B), (Ok(()), vec![1; 8])));
            }
        }
    });
}
