//! Who has a buffer, and who has a message, when an operation is cancelled or forgotten.

use std::time::Duration;

use verbatim_mock::{Fault, Kind, Mock, Resource};
use verbatim_rdma::channel::{ChannelConfig, Fate, Filter, Payload, ReceiveError};
use verbatim_rdma::failure::{Call, Errno};
use verbatim_rdma::{Access, CancelToken, Event, Interruption, WorkError};
use verbatim_tests::channel::grants::{lend, outcome};
use verbatim_tests::channel::{A, B, Pair, pattern};

use super::{MOMENT, everywhere};

const CANCELLED: ReceiveError = ReceiveError::Interrupted(Interruption::Cancelled);

/// Lets one thing happen, and has B take it in without being told of it.
fn nudge(rig: &mut Pair<Mock>) {
    rig.polled[B] = false;
    let limit = rig[A].now() + Duration::from_micros(2);
    rig.step(limit).unwrap();
    rig.polled[B] = true;
}

#[test]
fn a_receive_cancelled_at_any_point_consumes_nothing_and_the_order_holds() {
    everywhere(|rig| {
        let [a, b] = rig.open(ChannelConfig::new());
        // Eager, in several packets, read, and pulled.
        for (size, registered) in [(5, true), (9000, true), (20_000, true), (20_000, false)] {
            for steps in 0.. {
                let sink: Payload = if registered {
                    rig.buffer(B, b, size).into()
                } else {
                    Vec::with_capacity(size).into()
                };
                let receive = rig[B].receive_message(Filter::tag(1), sink, 1).unwrap();
                rig[A].send_message(a, 1, pattern(steps, size), 0).unwrap();
                rig[A].send_copy(a, 1, b"second").unwrap();
                let mut done = false;
                for _ in 0..steps {
                    nudge(rig);
                    // A timer's event stands in the queue ahead of whatever this turn brings.
                    let now = rig[B].now();
                    rig[B].set_timer(0, now);
                    while !matches!(rig[B].poll_event(), Some(Event::Timer { .. })) {}
                    let mut engine = rig[B].engine().clone();
                    done = engine.pending_events().any(|it| format!("{it:?}").contains("Received"));
                    if done {
                        break;
                    }
                }
                rig[B].cancel(receive).unwrap();
                rig[B].receive_message(Filter::ANY, Vec::with_capacity(size), 2).unwrap();
                let mut ends = [rig.received(B), rig.received(B)];
                ends.sort_by_key(|end| end.0);
                let [(_, first, buffer), (_, _, message)] = ends;
                assert_eq!((first, buffer.len()), (Err(CANCELLED), 0));
                assert!(message.into_vec() == pattern(steps, size), "after {steps} steps");
                assert_eq!(rig.receive(B, Filter::ANY).unwrap(), b"second");
                assert_eq!(rig.sent(A).1, Fate::Delivered);
                if done {
                    break;
                }
            }
        }
    });
}

#[test]
fn a_receive_whose_handle_is_forgotten_still_ends_once_with_its_buffer() {
    everywhere(|rig| {
        let [a, b] = rig.open(ChannelConfig::new());
        let pool = rig[B].domain(b).unwrap().pool(64, 1).unwrap();
        let receive = rig[B].receive_message(Filter::ANY, pool.allocate().unwrap(), 0).unwrap();
        rig[A].send_copy(a, 1, b"kept").unwrap();
        assert_eq!(pool.available(), 0);
        assert_eq!(rig.received(B).2.into_vec(), b"kept");
        assert_eq!(pool.available(), 1);

        // The next receive has the same key, and the old handle must not reach it.
        rig[B].receive_message(Filter::ANY, pool.allocate().unwrap(), 0).unwrap();
        rig[B].cancel(receive).unwrap();
        rig[A].send_copy(a, 1, b"next").unwrap();
        assert_eq!(rig.received(B).2.into_vec(), b"next");
    });
}

#[test]
fn a_restored_message_is_received_again_ahead_of_later_ones() {
    everywhere(|rig| {
        let [a, _] = rig.open(ChannelConfig::new());
        for (tag, size) in [(0, 30_000), (1, 3), (2, 4)] {
            rig[A].send_message(a, tag, pattern(tag, size), 0).unwrap();
        }
        let taken = [(); 2].map(|()| {
            rig[B].receive_message(Filter::ANY, Vec::with_capacity(30_000), 0).unwrap();
            rig.received(B)
        });
        for (_, envelope, payload) in taken {
            assert!(rig[B].restore(envelope.unwrap(), &Payload::default()).is_err());
            rig[B].restore(envelope.unwrap(), &payload).unwrap();
        }
        for (tag, size) in [(0, 30_000), (1, 3), (2, 4)] {
            assert!(rig.receive(B, Filter::ANY) == Ok(pattern(tag, size)));
        }
    });
}

#[test]
fn a_token_and_a_deadline_end_receives_and_leave_nothing_behind() {
    everywhere(|rig| {
        let [a, _] = rig.open(ChannelConfig::new().keepalive(None));
        let (token, deadline) = (CancelToken::new(), rig[B].now() + Duration::from_secs(1));
        let [tied, late, done] =
            [0, 1, 2].map(|tag| rig[B].receive_message(Filter::tag(tag), vec![0], tag).unwrap());
        for receive in [tied, done] {
            rig[B].tie(receive, &token).unwrap();
        }
        rig[B].set_deadline(late, deadline).unwrap();
        rig[B].set_deadline(done, deadline + Duration::from_secs(1)).unwrap();
        rig[A].send_copy(a, 2, b"x").unwrap();
        assert!(matches!(rig.received(B), (2, Ok(_), _)) && token.pending() == 1);

        token.cancel();
        assert!(matches!(rig.received(B), (0, Err(CANCELLED), _)));
        let timed_out = rig.received(B);
        assert!(matches!(
            timed_out,
            (1, Err(ReceiveError::Interrupted(Interruption::TimedOut)), _)
        ));
        assert_eq!((rig[B].now(), rig[B].engine().next_deadline()), (deadline, None));
    });
}

#[test]
fn a_timed_out_receive_keeps_its_buffer_until_its_read_has_landed() {
    everywhere(|rig| {
        let [a, b] = rig.open(ChannelConfig::new());
        let pool = rig[B].domain(b).unwrap().pool(50_000, 1).unwrap();
        rig[A].send_message(a, 1, pattern(1, 50_000), 0).unwrap();
        rig.until(|rig| rig[B].peek(Filter::ANY).unwrap().is_some());
        rig.network().hold(|choice| choice.kind() == Kind::Transmit);
        let receive = rig[B].receive_message(Filter::ANY, pool.allocate().unwrap(), 0).unwrap();
        let deadline = rig[B].now() + MOMENT;
        rig[B].set_deadline(receive, deadline).unwrap();
        rig.run_for(MOMENT * 10);
        assert!(!rig.inboxes[B].iter().any(|event| matches!(event, Event::Received { .. })));
        assert_eq!(pool.available(), 0);

        rig.network().release();
        assert_eq!(rig.received(B).1, Err(ReceiveError::Interrupted(Interruption::TimedOut)));
        assert_eq!(pool.available(), 1);
        assert!(rig.receive(B, Filter::ANY) == Ok(pattern(1, 50_000)));
    });
}

#[test]
fn a_recalled_buffer_returns_only_when_its_key_is_dead_and_the_peer_is_done_or_gone() {
    everywhere(|rig| {
        for peer_answers in [true, false] {
            let [a, b] = rig.open(ChannelConfig::new());
            let regions = rig.host(A).held(Resource::Regions);
            let (grant, handle) = lend(rig, a, b"old", Access::RemoteReadWrite);
            rig.polled[B] = false;
            rig[A].cancel(grant).unwrap();
            rig.run_for(MOMENT);
            assert!(rig.inboxes[A].is_empty(), "the peer has not let go");

            // It has not heard of the recall, so its read is in order.
            let sink = rig.buffer(B, b, 3);
            rig[B].read_granted(b, sink, handle, 0).unwrap();
            if peer_answers {
                rig.polled[B] = true;
                assert_eq!(outcome(rig, B), (Ok(()), b"old".to_vec()));
                assert_eq!(outcome(rig, A), (Ok(()), b"old".to_vec()));
                assert_eq!(rig.host(A).held(Resource::Regions), regions);
            } else {
                rig[A].close(a).unwrap();
                let returned = rig.take(A, |event| matches!(event, Event::Returned { .. }));
                let Event::Returned { result, buffers, .. } = returned else { unreachable!() };
                assert_eq!(result, Err(WorkError::Flushed));
                let mut reused = buffers.into_buffer().unwrap();
                reused.copy_from_slice(b"new");
                rig.polled[B] = true;
                let (result, seen) = outcome(rig, B);
                assert!(result.is_err() && seen.is_empty());
            }
        }
    });
}

#[test]
fn large_messages_are_copied_through_when_no_more_memory_can_be_locked() {
    everywhere(|rig| {
        let [a, b] = rig.open(ChannelConfig::new());
        for side in [A, B] {
            let (host, sink) = (rig.host(side), rig.buffer(B, b, 90_000));
            let limit = Some(host.held(Resource::LockedMemory));
            rig.network().strike(Fault::Limit {
                host: host.id(),
                resource: Resource::LockedMemory,
                limit,
            });
            rig[B].receive_message(Filter::ANY, sink, 0).unwrap();
            rig[A].send_message(a, 1, pattern(1, 90_000), 0).unwrap();
            assert!(rig.received(B).2.into_vec() == pattern(1, 90_000));
            assert_eq!(rig.sent(A).1, Fate::Delivered);
            rig.network().strike(Fault::Heal);
        }
    });
}

#[test]
fn a_payload_whose_key_cannot_be_revoked_is_reported_leaked_and_withheld() {
    let mut rig = Pair::mock(0, verbatim_mock::Profile::Roce);
    let [a, _] = rig.open(ChannelConfig::new());
    let pool = rig[A].domain(a).unwrap().pool(20_000, 1).unwrap();
    rig.host(A).fail(Call::DeregMr, 0, Errno::EBUSY);
    let sink = Vec::with_capacity(20_000);
    rig[B].receive_message(Filter::ANY, sink, 0).unwrap();
    rig[A].send_message(a, 0, pool.copy_of(&[1; 20_000]).unwrap(), 0).unwrap();
    let sent = rig.take(A, |event| matches!(event, Event::Sent { .. }));
    assert!(
        matches!(&sent, Event::Sent { fate: Fate::Delivered, leaked: true, payload, .. } if payload.is_empty())
    );
    drop(sent);
    assert_eq!(pool.available(), 0);
}
