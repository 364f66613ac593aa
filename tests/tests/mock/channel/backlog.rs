//! When a channel takes unread messages off their sender's hands, and when it stops fetching more.

use verbatim_mock::{DeviceSpec, Mock, Profile};
use verbatim_rdma::channel::{ChannelConfig, Fate, Filter, Payload};
use verbatim_rdma::{Cause, Connection, Event, Opcode, RetryPolicy, State};
use verbatim_tests::channel::{A, B, Pair, config, pattern};

use super::{MOMENT, SECOND, fill, was_told};

const LARGE: usize = 50_000;
/// One message of 900 bytes fills the budget, and ten the backlog. No keepalive wakes the channel.
const TIGHT: ChannelConfig = ChannelConfig::smallest().backlog_limit(10_000).keepalive(None);
const FULL: Cause = Cause::BacklogFull { limit: 10_000, here: true };

/// Has A send all that it can for so many seconds, and says how many that were.
fn flood(rig: &mut Pair<Mock>, a: Connection, seconds: u32) -> usize {
    (0..seconds * 10).fold(0, |sent, _| {
        rig.run_for(SECOND / 10);
        sent + fill(rig, a, 900)
    })
}

fn is_received(event: &Event) -> bool {
    matches!(event, Event::Received { .. })
}

#[test]
fn an_offer_to_a_third_party_frees_a_sender_for_as_long_as_it_is_open() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let ([a, _], [_, third]) = (rig.open(TIGHT), rig.open(ChannelConfig::new()));
    assert_eq!(flood(&mut rig, a, 1), 1);
    rig[B].send_copy(third, 2, b"no offer").unwrap();
    rig[B].send_message(third, 2, b"nor this".to_vec(), 0).unwrap();
    assert_eq!((rig.sent(B).1, flood(&mut rig, a, 1)), (Fate::Delivered, 0));

    rig[B].send_message(third, 3, pattern(0, LARGE), 0).unwrap();
    rig.run_for(MOMENT);
    assert_eq!(fill(&mut rig, a, 900), 1);
    assert!(rig.receive(A, Filter::tag(3)).is_ok() && rig.sent(B).1 == Fate::Delivered);
    fill(&mut rig, a, 900);
    assert_eq!(flood(&mut rig, a, 1), 0);
}

#[test]
fn a_program_whose_offer_has_been_taken_waits_for_nothing() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let [a, b] = rig.open(TIGHT);
    for _ in 0..2 {
        rig[B].send_message(b, 2, pattern(0, 2000), 0).unwrap();
        assert!(rig.receive(A, Filter::ANY).is_ok() && rig.sent(B).1 == Fate::Delivered);
    }
    assert_eq!(flood(&mut rig, a, 1), 1);
}

#[test]
fn a_full_backlog_ends_a_channel_for_an_offer_to_its_own_peer_and_not_to_another() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let [a, b] = rig.open_with([ChannelConfig::new(), TIGHT].map(config));
    let [_, third] = rig.open(ChannelConfig::new());
    let offer = |rig: &mut Pair<Mock>, channel| {
        rig[B].send_message(channel, 2, pattern(0, LARGE), 0).unwrap();
        rig.until(|rig| rig[A].claim(Filter::ANY).unwrap().is_some());
    };
    offer(&mut rig, third);
    assert_eq!((flood(&mut rig, a, 25), rig[B].state(b)), (11, Ok(State::Ready)));
    offer(&mut rig, b);
    assert_eq!((flood(&mut rig, a, 12), rig.ended(B, b)), (0, FULL));
}

#[test]
fn two_programs_that_each_wait_to_send_before_they_read_get_on() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let ends = rig.open(TIGHT);
    let mut left = [5, 5];
    rig.until(|rig| {
        for side in [A, B] {
            while left[side] > 0 && rig[side].send_copy(ends[side], 0, &[0; 900]).is_ok() {
                left[side] -= 1;
            }
        }
        left.contains(&0)
    });
    let reader = if left[A] == 0 { B } else { A };
    assert!((0..5).all(|_| rig.receive(reader, Filter::ANY).is_ok()));
}

#[test]
fn two_programs_that_each_offer_more_than_a_backlog_before_they_read_get_on() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let ends = rig.open(TIGHT);
    for side in [A, B] {
        rig[side].send_message(ends[side], 0, pattern(0, 11_000), 0).unwrap();
    }
    assert_eq!([A, B].map(|side| rig.sent(side).1), [Fate::Delivered; 2]);
    assert!(
        [A, B].into_iter().all(|side| rig.receive(side, Filter::ANY) == Ok(pattern(0, 11_000)))
    );
}

#[test]
fn each_message_that_is_taken_from_a_full_backlog_makes_room_for_one() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let [a, b] = rig.open(TIGHT);
    for _ in 0..3 {
        assert_eq!(flood(&mut rig, a, 1), 1);
        assert!(rig.receive(B, Filter::ANY).is_ok());
    }
    rig[B].receive_vec(Filter::tag(9).on(b), 0).unwrap();
    assert_eq!(flood(&mut rig, a, 3), 11);
    for _ in 0..4 {
        assert!(rig.receive(B, Filter::tag(1)).is_ok());
        assert_eq!(flood(&mut rig, a, 8), 1);
    }
}

/// B has put back more than its backlog holds, under tag 1, and has been offered tag 2.
fn overfull() -> (Pair<Mock>, Connection) {
    let mut rig = Pair::mock(0, Profile::Roce);
    let [a, b] = rig.open(ChannelConfig::new().backlog_limit(10_000));
    (1..=2).for_each(|tag| _ = rig[A].send_message(a, tag, pattern(tag, LARGE), 0).unwrap());
    rig[B].receive_vec(Filter::tag(1), 0).unwrap();
    let (_, envelope, payload) = rig.received(B);
    rig[B].restore(envelope.unwrap(), &payload).unwrap();
    (rig, b)
}

#[test]
fn nothing_more_is_fetched_until_what_was_put_back_has_been_taken() {
    let (mut rig, b) = overfull();
    rig[B].receive_message(Filter::tag(2).on(b), Vec::with_capacity(LARGE), 2).unwrap();
    rig.run_for(SECOND * 5);
    assert!(!was_told(&mut rig, B, is_received));
    assert_eq!(rig[B].counters().copied.received, LARGE as u64);
    assert!(rig.receive(B, Filter::tag(1)) == Ok(pattern(1, LARGE)));
    assert!(rig.received(B).2.into_vec() == pattern(2, LARGE));
}

#[test]
fn a_receive_that_waits_for_room_ends_its_channel_and_sooner_if_others_could_use_it() {
    for (any, seconds) in [(true, 1), (false, 11)] {
        let (mut rig, b) = overfull();
        let filter = if any { Filter::tag(2) } else { Filter::tag(2).on(b) };
        rig[B].receive_message(filter, Vec::with_capacity(LARGE), 2).unwrap();
        rig.run_for(SECOND * seconds);
        assert!(rig[B].state(b) != Ok(State::Ready) && rig.ended(B, b) == FULL);
    }
}

#[test]
fn a_receive_that_stops_waiting_for_room_does_not_end_its_channel() {
    let (mut rig, b) = overfull();
    let receive = rig[B].receive_message(Filter::tag(2).on(b), Vec::with_capacity(LARGE), 2);
    rig.run_for(SECOND);
    rig[B].cancel(receive.unwrap()).unwrap();
    rig.run_for(SECOND * 30);
    assert!(rig.received(B).1.is_err() && rig[B].state(b) == Ok(State::Ready));
    (1..=2).for_each(|tag| assert!(rig.receive(B, Filter::ANY) == Ok(pattern(tag, LARGE))));
}

/// A slow channel and another, with a message of a second's length on offer on the first.
fn slow() -> (Pair<Mock>, Connection) {
    let mut rig = Pair::mock(0, DeviceSpec::new(Profile::Roce).bandwidth(1 << 18));
    let ([a, _], [other, _]) = (rig.open(ChannelConfig::new()), rig.open(ChannelConfig::new()));
    rig[A].send_message(a, 1, pattern(1, 1 << 18), 0).unwrap();
    rig.run_for(MOMENT);
    (rig, other)
}

#[test]
fn a_slow_message_keeps_a_receive_for_any_channel_only_if_it_has_been_seen() {
    for (seen, first) in [(true, 1), (false, 2)] {
        let (mut rig, other) = slow();
        assert!(!seen || rig[B].peek(Filter::ANY).unwrap().is_some());
        rig[B].receive_message(Filter::ANY, Vec::with_capacity(1 << 18), 0).unwrap();
        rig[A].send_copy(other, 2, b"small").unwrap();
        assert_eq!(rig.received(B).1.unwrap().tag(), first);
    }
}

#[test]
fn a_message_that_stands_aside_can_be_discarded_and_the_others_stay() {
    let mut rig = Pair::mock(0, DeviceSpec::new(Profile::Roce).bandwidth(1 << 18));
    let [a, _] = rig.open(ChannelConfig::new());
    (2..=3).for_each(|tag| _ = rig[A].send_copy(a, tag, b"small").unwrap());
    rig[A].send_message(a, 1, pattern(1, 1 << 18), 0).unwrap();
    rig.run_for(MOMENT);
    let unwanted = rig[B].peek(Filter::tag(2)).unwrap().unwrap();
    rig[B].receive_message(Filter::tag(1), Vec::with_capacity(1 << 18), 0).unwrap();
    rig.run_for(SECOND / 2);
    assert_eq!((rig[B].peek(Filter::ANY), rig[B].discard(unwanted)), (Ok(None), Ok(true)));
    assert!(rig.received(B).2.into_vec() == pattern(1, 1 << 18));
    assert_eq!(rig[B].peek(Filter::ANY).unwrap().map(|it| it.tag()), Some(3));
}

#[test]
fn the_part_of_a_message_that_a_break_cuts_off_leaves_the_backlog() {
    let mut rig = Pair::mock(0, DeviceSpec::new(Profile::Roce).bandwidth(1 << 20));
    let channel = config(ChannelConfig::new().backlog_limit(10_000));
    let [a, b] =
        rig.open_with([channel.clone().retry(RetryPolicy::new().reconnect(true)), channel.clone()]);
    rig[B].send_message(b, 1, pattern(1, LARGE), 0).unwrap();
    let receive = rig[A].receive_message(Filter::ANY, Vec::with_capacity(LARGE), 0).unwrap();
    rig.until(|rig| rig[A].counters().copied.received > 0);
    rig[A].cancel(receive).and(rig[B].close(b)).unwrap();
    assert_eq!(rig.ended(A, a), Cause::Disconnected);
    // With a backlog over its limit it would not connect again.
    rig.accept(channel);
    rig.ready(A, a);
}

#[test]
fn a_receive_that_is_cancelled_behind_another_costs_no_byte_twice() {
    for registered in [false, true] {
        let mut rig = Pair::mock(0, DeviceSpec::new(Profile::Roce).bandwidth(1 << 24));
        let [a, b] = rig.open(ChannelConfig::new());
        let lengths = [1 << 20, LARGE];
        for length in lengths {
            rig[A].send_message(a, 1, pattern(1, length), 0).unwrap();
        }
        rig.run_for(MOMENT);
        let filter = Filter::tag(1).on(b);
        rig[B].receive_message(filter, Vec::with_capacity(lengths[0]), 0).unwrap();
        // It has been read and waits to be handed over, or has not yet been asked for.
        let room: Payload =
            if registered { rig.buffer(B, b, LARGE).into() } else { vec![0; LARGE].into() };
        let second = rig[B].receive_message(filter, room, 0);
        rig.run_for(MOMENT * 3);
        rig[B].cancel(second.unwrap()).unwrap();
        assert!(rig.received(B).1.is_err());
        assert!(rig.received(B).2.into_vec() == pattern(1, lengths[0]));
        assert!(rig.receive(B, filter) == Ok(pattern(1, LARGE)));
        let counters = rig[B].counters();
        let read = counters.connections[0].traffic.succeeded(Opcode::Read).bytes;
        assert_eq!(counters.copied.received + read, (lengths[0] + LARGE) as u64);
    }
}
