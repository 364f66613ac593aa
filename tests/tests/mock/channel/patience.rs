//! How long a channel waits for its peer, and what an endpoint that is dropped waits for. The clock is virtual.

use std::io::Write;

use verbatim_core::channel::Undelivered;
use verbatim_mock::{Fault, Kind, Mock, Profile};
use verbatim_rdma::channel::{ChannelConfig, Fate, Filter, ReceiveError};
use verbatim_rdma::{Access, Cause, Event, Interruption, Operation, State, WorkError};
use verbatim_tests::channel::grants::{lend, outcome};
use verbatim_tests::channel::{A, B, Pair, config, pattern};

use super::{MOMENT, SECOND, everywhere, was_told};

/// A large message that B has claimed and does not receive.
fn claimed() -> (Pair<Mock>, Operation) {
    let mut rig = Pair::mock(0, Profile::Roce);
    let [a, _] = rig.open(ChannelConfig::new());
    let send = rig[A].send_message(a, 1, pattern(1, 50_000), 0).unwrap();
    rig.run_for(MOMENT);
    assert!(rig[B].claim(Filter::ANY).unwrap().is_some());
    (rig, send)
}

fn is_sent(event: &Event) -> bool {
    matches!(event, Event::Sent { fate: Fate::Unknown, .. })
}

#[test]
fn a_cancel_gives_a_silent_peer_a_second_whatever_is_called_before_and_after() {
    let (mut rig, send) = claimed();
    let far = rig[A].now() + SECOND * 60;
    rig.polled[B] = false;
    rig[A].set_deadline(send, far).and(rig[A].cancel(send)).unwrap();
    rig.run_for(SECOND - MOMENT);
    rig[A].set_deadline(send, far).and(rig[A].cancel(send)).unwrap();
    assert!(!was_told(&mut rig, A, is_sent));
    rig.run_for(MOMENT * 2);
    assert!(was_told(&mut rig, A, is_sent));
}

#[test]
fn a_cancel_gives_a_peer_that_answers_until_the_stall_timeout() {
    let (mut rig, send) = claimed();
    rig[A].cancel(send).unwrap();
    rig.run_for(SECOND * 10 - MOMENT);
    assert!(!was_told(&mut rig, A, is_sent));
    rig.run_for(MOMENT * 2);
    assert!(was_told(&mut rig, A, is_sent));
}

#[test]
fn a_grant_and_a_copied_message_come_back_from_a_silent_peer_and_the_channel_goes_on() {
    everywhere(|rig| {
        let [a, _] = rig.open(ChannelConfig::new());
        let (grant, _) = lend(rig, a, b"lent", Access::RemoteRead);
        rig.run_for(MOMENT);
        rig.polled[B] = false;
        let sends = [1, 2].map(|context| rig[A].send_message(a, 0, b"small".to_vec(), context));
        let [_, second] = sends.map(Result::unwrap);
        let asked = rig[A].now();
        rig[A].cancel(grant).and(rig[A].cancel(second)).unwrap();
        let cancelled = WorkError::Interrupted { reason: Interruption::Cancelled, posted: true };
        assert_eq!(outcome(rig, A), (Err(cancelled), b"lent".to_vec()));
        assert!(matches!(rig.sent(A), (2, Fate::Unknown, _)));
        assert!(rig[A].now().since(asked) < SECOND + MOMENT);
        rig.polled[B] = true;
        assert!(matches!(rig.sent(A), (1, Fate::Delivered, _)));
    });
}

#[test]
fn a_message_whose_length_has_been_given_cannot_be_taken_back() {
    everywhere(|rig| {
        let [a, _] = rig.open(ChannelConfig::new());
        let send = rig[A].send_message(a, 1, pattern(1, 50_000), 0).unwrap();
        rig[B].receive_message(Filter::ANY, Vec::with_capacity(1), 0).unwrap();
        assert!(matches!(rig.received(B).1, Err(ReceiveError::Truncated(_))));
        rig[A].cancel(send).unwrap();
        assert_eq!(rig.sent(A).1, Fate::Delivered);
        assert!(rig.receive(B, Filter::ANY) == Ok(pattern(1, 50_000)));
    });
}

#[test]
fn a_deadline_that_comes_too_late_for_its_receive_does_not_end_the_next() {
    let mut rig = Pair::mock(0, Profile::Roce);
    rig.open(ChannelConfig::new());
    let (first, soon) = (rig[B].receive_vec(Filter::ANY, 0).unwrap(), rig[B].now() + SECOND);
    rig[B].cancel(first).and(rig[B].set_deadline(first, soon)).unwrap();
    assert!(rig.received(B).1.is_err());
    rig[B].receive_vec(Filter::ANY, 0).unwrap();
    rig.run_for(SECOND * 2);
    assert!(!was_told(&mut rig, B, |event| matches!(event, Event::Received { .. })));
}

#[test]
fn a_device_has_until_the_end_of_the_keepalive_time_to_answer() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let [a, _] = rig.open(ChannelConfig::new().keepalive(Some(SECOND)));
    rig.run_for(MOMENT);
    rig.network().hold(|choice| choice.kind() == Kind::Transmit);
    rig.run_for(SECOND * 9 / 10);
    rig.network().release();
    rig.run_for(SECOND);
    assert_eq!(rig[A].state(a), Ok(State::Ready));
}

#[test]
fn on_iwarp_writes_that_complete_are_no_sign_of_life() {
    let mut rig = Pair::mock(0, Profile::Iwarp);
    let [a, b] = rig.open(ChannelConfig::new().keepalive(Some(SECOND / 2)));
    let (_, handle) = lend(&mut rig, a, &[0; 8], Access::RemoteWrite);
    let pool = rig[B].domain(b).unwrap().pool(8, 8).unwrap();
    rig.network().strike(Fault::Crash(rig.host(A).id()));
    rig.polled[A] = false;
    for _ in 0..6 {
        let _ = rig[B].write_granted(b, pool.copy_of(b"anybody?").unwrap(), handle, 0);
        rig.run_for(SECOND / 10);
    }
    assert!(rig[B].state(b) != Ok(State::Ready) && rig.ended(B, b) == Cause::Silent);
}

#[test]
fn a_goodbye_waits_for_the_writes_before_it() {
    everywhere(|rig| {
        let [a, b] = rig.open(ChannelConfig::new().transfer_window(16 << 10));
        let (_, handle) = lend(rig, a, &vec![0; 1 << 18], Access::RemoteWrite);
        let source = rig.copy_of(B, b, &pattern(1, 1 << 18));
        rig[B].write_granted(b, source, handle, 0).unwrap();
        rig[B].finish(b).unwrap();
        assert_eq!((outcome(rig, B).0, rig.ended(B, b)), (Ok(()), Cause::Finished));
        assert!(outcome(rig, A).1 == pattern(1, 1 << 18));
    });
}

#[test]
fn the_deadline_of_a_close_does_not_end_the_next_attempt() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let ([a, _], address) = (rig.open(ChannelConfig::new()), rig.address);
    rig[A].finish(a).unwrap();
    assert_eq!(rig.ended(A, a), Cause::Finished);
    assert!(!was_told(&mut rig, A, |event| matches!(event, Event::Accounted { .. })));
    rig[A].start(a, address).unwrap();
    rig.accept(config(ChannelConfig::new()));
    rig.run_for(SECOND * 20);
    assert_eq!(rig[A].state(a), Ok(State::Ready));
}

#[test]
fn a_message_or_stream_bytes_are_undelivered_until_the_peer_has_said_otherwise() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let [a, _] = rig.open(ChannelConfig::new());
    let left = |rig: &mut Pair<Mock>, answers| {
        rig.polled[B] = answers;
        rig.run_for(MOMENT);
        rig[A].engine().undelivered()
    };
    assert_eq!(left(&mut rig, true), Undelivered::Nothing);
    for _ in 0..2 {
        rig[A].send_message(a, 0, b"message".to_vec(), 0).unwrap();
        assert_eq!(left(&mut rig, false), Undelivered::Data);
        assert_eq!(left(&mut rig, true), Undelivered::Goodbye);
    }
    rig[A].stream(a).write_all(b"bytes").unwrap();
    rig[A].stream(a).delivered().unwrap_err();
    assert_eq!(left(&mut rig, false), Undelivered::Data);
    assert_eq!(left(&mut rig, true), Undelivered::Goodbye);
}
