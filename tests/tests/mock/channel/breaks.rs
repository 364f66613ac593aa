//! Dead peers, broken links, and connecting again.

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use verbatim_mock::{Fault, Kind, Mock};
use verbatim_rdma::channel::{ChannelConfig, Fate, Filter, ReceiveError};
use verbatim_rdma::{Cause, Config, Connection, Event, Refusal, RetryPolicy, State};
use verbatim_tests::channel::{A, B, Pair, config, pattern};

use super::{MOMENT, everywhere};

const KEEPALIVE: Duration = Duration::from_millis(400);

fn reconnecting(channel: ChannelConfig) -> Config {
    config(channel).retry(RetryPolicy::new().attempts(u32::MAX).reconnect(true))
}

/// Breaks the channel from the acceptor's side, and accepts the next attempt.
fn break_and_return(
    rig: &mut Pair<Mock>,
    [a, b]: [Connection; 2],
    channel: ChannelConfig,
) -> Connection {
    rig[B].close(b).unwrap();
    assert_eq!(rig.ended(A, a), Cause::Disconnected);
    let b = rig.accept(config(channel));
    rig.ready(A, a);
    rig.ready(B, b)
}

#[test]
fn a_peer_that_is_not_polled_is_kept_until_its_host_dies_with_credit_or_without() {
    for (&profile, use_up_credit) in
        verbatim_mock::Profile::ALL.iter().flat_map(|it| [(it, false), (it, true)])
    {
        let mut rig = Pair::mock(0, profile);
        let [a, _] = rig.open(ChannelConfig::smallest().keepalive(Some(KEEPALIVE)));
        rig.run_for(MOMENT);
        rig.polled[B] = false;
        while use_up_credit && rig[A].send_copy(a, 0, &[0; 90]).is_ok() {}
        rig.run_for(KEEPALIVE * 20);
        assert_eq!(rig[A].state(a), Ok(State::Ready), "its device still answers");
        rig.network().strike(Fault::Crash(rig.host(B).id()));
        rig.run_for(KEEPALIVE);
        assert_eq!(rig.ended(A, a), Cause::Silent);
    }
}

#[test]
fn on_iwarp_without_reads_only_the_peer_s_program_can_answer() {
    let mut rig = Pair::mock(0, verbatim_mock::Profile::Iwarp);
    let config = config(ChannelConfig::new().keepalive(Some(KEEPALIVE))).read_depths(0, 0);
    let [a, _] = rig.open_with([config.clone(), config]);
    rig.run_for(KEEPALIVE * 5);
    assert_eq!(rig[A].state(a), Ok(State::Ready));
    rig.polled[B] = false;
    rig.run_for(KEEPALIVE);
    assert_eq!(rig.ended(A, a), Cause::Silent);
}

#[test]
fn a_crashed_host_is_given_up_within_the_keepalive_time() {
    for &profile in verbatim_mock::Profile::ALL {
        let mut rig = Pair::mock(0, profile);
        let [a, _] = rig.open(ChannelConfig::new().keepalive(Some(KEEPALIVE)));
        rig.run_for(MOMENT);
        rig[A].receive_message(Filter::ANY.on(a), vec![0], 0).unwrap();
        rig.network().strike(Fault::Crash(rig.host(B).id()));
        rig.polled[B] = false;
        let crashed = rig[A].now();
        rig.until(|rig| rig[A].state(a) != Ok(State::Ready));
        assert!(rig[A].now().since(crashed) <= KEEPALIVE);
        assert_eq!(
            (rig.ended(A, a), rig.received(A).1),
            (Cause::Silent, Err(ReceiveError::Closed))
        );
    }
}

#[test]
fn an_endpoint_that_was_not_polled_for_a_while_does_not_blame_its_peer() {
    everywhere(|rig| {
        let sides = [Some(KEEPALIVE), None].map(|it| config(ChannelConfig::new().keepalive(it)));
        let [a, _] = rig.open_with(sides);
        for pause_after in [KEEPALIVE / 4, KEEPALIVE / 2, KEEPALIVE * 3 / 4] {
            rig.run_for(pause_after + Duration::from_micros(1));
            rig.polled[A] = false;
            rig.run_for(KEEPALIVE * 10);
            rig.polled[A] = true;
            rig.run_for(MOMENT);
            assert_eq!(rig[A].state(a), Ok(State::Ready));
        }
    });
}

#[test]
fn a_graceful_close_that_the_peer_holds_up_ends_at_its_deadline() {
    everywhere(|rig| {
        let [a, _] = rig.open(ChannelConfig::new().close_timeout(KEEPALIVE));
        rig[A].send_message(a, 0, pattern(0, 50_000), 0).unwrap();
        let asked = rig[A].now();
        assert_eq!([rig[A].finish(a), rig[A].finish(a)], [Ok(()), Ok(())]);
        rig.until(|rig| rig[A].state(a) != Ok(State::Ready));
        assert_eq!(rig[A].now().since(asked), KEEPALIVE);
        assert_eq!((rig.ended(A, a), rig.sent(A).1), (Cause::CloseTimedOut, Fate::Unknown));
    });
}

#[test]
fn a_goodbye_returns_the_large_messages_that_its_sender_will_never_receive() {
    everywhere(|rig| {
        let [a, b] =
            rig.open_with([reconnecting(ChannelConfig::new()), config(ChannelConfig::new())]);
        rig[A].send_message(a, 0, pattern(0, 50_000), 0).unwrap();
        rig.until(|rig| rig[B].peek(Filter::ANY).unwrap().is_some());
        rig[B].finish(b).unwrap();
        assert_eq!(rig.sent(A).1, Fate::NeverSent);
        assert_eq!([rig.ended(B, b), rig.ended(A, a)], [Cause::Finished, Cause::Goodbye]);
        rig.run_for(Duration::from_secs(20));
        assert_eq!(rig[A].state(a), Ok(State::Closed), "a goodbye is no reason to reconnect");
    });
}

#[test]
fn after_a_break_each_send_has_its_fate_and_its_buffer_and_none_is_replayed() {
    everywhere(|rig| {
        let channel = ChannelConfig::new().window(4, 4);
        let [a, b] = rig.open_with([reconnecting(channel), config(channel)]);
        rig[A].send_message(a, 0, pattern(0, 4000), 0).unwrap();
        assert_eq!(rig.sent(A).1, Fate::Delivered);
        rig.run_for(MOMENT);

        // These leave and are never acknowledged, or wait for credit.
        rig.polled[B] = false;
        for tag in 1..8 {
            rig[A]
                .send_message(a, tag, pattern(tag, if tag < 7 { 4000 } else { 40_000 }), tag)
                .unwrap();
        }
        let copied = rig[A].send_copy(a, 8, b"copied").unwrap();
        rig.run_for(MOMENT);
        rig[B].close(b).unwrap();
        rig.polled[B] = true;
        assert_eq!(rig.ended(A, a), Cause::Disconnected);
        let again = rig.accept(config(channel));
        rig.ready(A, a);
        rig.ready(B, again);
        rig.run_for(MOMENT);

        let mut fates = [(); 7].map(|()| rig.sent(A));
        fates.sort_by_key(|sent| sent.0);
        assert_eq!(
            [fates[0].1, fates[5].1, fates[6].1],
            [Fate::Unknown, Fate::NeverSent, Fate::NeverSent]
        );
        for (tag, fate, payload) in fates {
            assert!(
                payload
                    .as_slice()
                    .is_some_and(|it| it.len() >= 4000 && it == pattern(tag, it.len()))
            );
            assert_eq!(rig[B].peek(Filter::tag(tag)).unwrap().is_some(), fate == Fate::Unknown);
        }
        let accounted = rig.take(A, |event| matches!(event, Event::Accounted { .. }));
        assert!(
            matches!(accounted, Event::Accounted { fates, .. } if fates.of(copied) == Some(Fate::NeverSent))
        );
        assert_eq!(rig[B].peek(Filter::ANY.on(again)), Ok(None));
        assert_eq!(rig[A].send_copy(a, 9, b"numbers go on"), Ok(copied + 1));
        rig[A].send_message(a, 9, b"and so do fates".to_vec(), 9).unwrap();
        assert!(matches!(rig.sent(A), (9, Fate::Delivered, _)));
    });
}

#[test]
fn a_full_window_sent_straight_after_a_reconnect_finds_its_receives() {
    everywhere(|rig| {
        let channel = ChannelConfig::new();
        let [a, mut b] = rig.open_with([reconnecting(channel), config(channel)]);
        // It waits through every break.
        rig[A].receive_message(Filter::tag(99).on(a), Vec::with_capacity(4), 99).unwrap();
        for _ in 0..3 {
            // The window grows, so that the next attempt has something to forget.
            (0..50).for_each(|tag| _ = rig[B].send_copy(b, tag, &pattern(tag, 4000)).unwrap());
            (0..50).for_each(|tag| {
                assert_eq!(rig.receive(A, Filter::tag(tag)), Ok(pattern(tag, 4000)))
            });
            b = break_and_return(rig, [a, b], channel);
        }
        rig[B].send_copy(b, 99, b"last").unwrap();
        assert!(matches!(rig.received(A), (99, Ok(_), _)));
    });
}

#[test]
fn unread_messages_outlast_a_reconnect_but_cannot_pile_up() {
    everywhere(|rig| {
        let channel = ChannelConfig::smallest().backlog_limit(1024);
        let [a, b] = rig.open_with([reconnecting(channel), config(channel)]);
        let leave_unread = |rig: &mut Pair<Mock>, b, tag| {
            rig[B].send_copy(b, tag, &pattern(tag, 900)).unwrap();
            rig.until(|rig| rig[A].peek(Filter::tag(tag)).unwrap().is_some());
        };
        leave_unread(rig, b, 0);
        let b = break_and_return(rig, [a, b], channel);
        leave_unread(rig, b, 1);
        rig[B].close(b).unwrap();
        rig.run_for(Duration::from_secs(5));
        assert!(!rig.inboxes[B].iter().any(|event| matches!(event, Event::Incoming(_))));

        assert_eq!(rig.receive(A, Filter::ANY), Ok(pattern(0, 900)));
        rig.accept(config(channel));
        rig.ready(A, a);
        assert_eq!(rig.receive(A, Filter::ANY), Ok(pattern(1, 900)));
    });
}

#[test]
fn a_claim_outlasts_a_reconnect_and_an_offer_leaves_a_gap_that_any_receive_finds() {
    everywhere(|rig| {
        let channel = ChannelConfig::new();
        let [a, b] = rig.open_with([reconnecting(channel), config(channel)]);
        rig[B].send_copy(b, 1, b"claimed").unwrap();
        rig[B].send_message(b, 2, pattern(2, 50_000), 0).unwrap();
        rig.run_for(MOMENT);
        let claim = rig[A].claim(Filter::tag(1)).unwrap().unwrap();
        break_and_return(rig, [a, b], channel);
        rig[A].receive_claimed(claim, Vec::with_capacity(7), 0).unwrap();
        assert_eq!(rig.received(A).2.into_vec(), b"claimed");
        rig[A].receive_message(Filter::ANY, Vec::with_capacity(7), 0).unwrap();
        assert!(matches!(rig.received(A).1, Err(ReceiveError::Lost(lost)) if lost.tag() == 2));
    });
}

#[test]
fn a_peek_says_why_no_message_will_come() {
    let mut rig = Pair::mock(0, verbatim_mock::Profile::Roce);
    for why in [Refusal::PeerClosed, Refusal::Ended] {
        let [a, b] = rig.open(ChannelConfig::new());
        if why == Refusal::Ended { rig[B].close(b) } else { rig[B].shut_down(b) }.unwrap();
        rig.run_for(MOMENT);
        assert_eq!(rig[A].peek(Filter::ANY.on(a)), Err(why.into()));
    }
}

#[test]
fn a_reconnecting_channel_has_no_stream_either_way() {
    everywhere(|rig| {
        let [a, b] =
            rig.open_with([reconnecting(ChannelConfig::new()), config(ChannelConfig::new())]);
        let calls = [
            rig[A].stream(a).write(b"x"),
            rig[A].stream(a).read(&mut [0]),
            rig[B].stream(b).write(b"x"),
        ];
        assert_eq!(calls.map(|call| call.unwrap_err().kind()), [ErrorKind::Unsupported; 3]);
    });
}

#[test]
fn a_break_during_a_graceful_close_does_not_reconnect() {
    everywhere(|rig| {
        let [a, b] =
            rig.open_with([reconnecting(ChannelConfig::new()), config(ChannelConfig::new())]);
        rig.run_for(MOMENT);
        rig.network().hold(|choice| choice.kind() == Kind::Transmit);
        rig[A].finish(a).unwrap();
        rig[B].close(b).unwrap();
        let ended = rig.take(A, |event| matches!(event, Event::Ended { .. }));
        assert!(matches!(ended, Event::Ended { cause: Cause::Disconnected, retrying: false, .. }));
        rig.network().release();
        rig.run_for(Duration::from_secs(20));
        assert_eq!(rig[A].state(a), Ok(State::Closed));
    });
}

#[test]
fn a_handle_that_is_started_again_has_a_fresh_stream() {
    everywhere(|rig| {
        let [a, b] = rig.open(ChannelConfig::new());
        rig[B].stream(b).write_all(b"old").unwrap();
        rig[B].finish(b).unwrap();
        assert_eq!(rig.ended(A, a), Cause::Goodbye);
        let address = rig.address;
        rig[A].start(a, address).unwrap();
        rig[A].receive_message(Filter::ANY.on(a), Vec::with_capacity(8), 0).unwrap();
        let b = rig.accept(config(ChannelConfig::new()));
        rig.ready(B, b);
        rig[B].stream(b).write_all(b"new").unwrap();
        rig[B].send_copy(b, 0, b"message").unwrap();
        assert_eq!(rig.received(A).2.into_vec(), b"message");
        let mut bytes = [0; 8];
        assert_eq!((rig[A].stream(a).read(&mut bytes).unwrap(), &bytes[..3]), (3, &b"new"[..]));
    });
}
