//! The faults that raw connections meet in set-up and teardown, once more with a channel on top.

use std::io::{Read, Write};
use std::time::Duration;

use verbatim_core::notice::{CmEvent, DeviceEvent, Notice, QueuePairEvent};
use verbatim_core::work::Queue;
use verbatim_mock::{DeviceSpec, Fault, Habits, Kind, Mock, Profile, Resource};
use verbatim_rdma::channel::{ChannelConfig, Fate, Filter};
use verbatim_rdma::failure::{Call, Errno};
use verbatim_rdma::{
    Access, Cause, Config, Connection, Error, Event, ListenConfig, Refusal, RetryPolicy, Setup,
    State, Status,
};
use verbatim_tests::channel::grants::lend;
use verbatim_tests::channel::{A, B, Pair, config, pattern};

use super::{MOMENT, everywhere, everywhere_on};

pub fn plain() -> Config {
    config(ChannelConfig::new())
}

fn dial(rig: &mut Pair<Mock>, config: Config) -> Connection {
    let address = rig.address;
    rig[A].connect(address, config).unwrap()
}

/// Checks that a message crosses each way, and that no other waits.
pub fn converse(rig: &mut Pair<Mock>, ends: [Connection; 2]) {
    for (from, to) in [(A, B), (B, A)] {
        rig[from].send_copy(ends[from], 1, b"hello").unwrap();
        assert_eq!(rig.receive(to, Filter::ANY.on(ends[to])).unwrap(), b"hello");
        assert_eq!(rig[to].peek(Filter::ANY.on(ends[to])), Ok(None));
    }
}

#[test]
fn an_acceptor_s_early_send_waits_for_the_connector_and_arrives_once() {
    everywhere(|rig| {
        rig.network().hold(|choice| choice.kind() == Kind::Reply);
        let ends @ [a, b] = [dial(rig, plain()), rig.accept(plain())];
        rig.run_for(MOMENT);
        // An iWARP acceptor is ready at once, and its connection holds the packet instead.
        let early = rig[B].send_copy(b, 2, b"early");
        rig.run_for(MOMENT);
        assert_eq!(rig[A].peek(Filter::ANY), Ok(None));
        rig.network().release();
        if early.is_err_and(|error| error.would_block()) {
            rig.take(B, |event| matches!(event, Event::Writable { .. }));
            rig[B].send_copy(b, 2, b"early").unwrap();
        }
        rig.ready(A, a);
        assert_eq!(rig.receive(A, Filter::ANY).unwrap(), b"early");
        converse(rig, ends);
    });
}

#[test]
fn a_message_that_overtakes_the_handshake_is_handed_over_after_ready() {
    everywhere(|rig| {
        rig.network().hold(|choice| choice.kind() == Kind::ReadyToUse);
        let [a, _] = [dial(rig, plain()), rig.accept(plain())];
        rig[B].receive_message(Filter::ANY, Vec::with_capacity(5), 0).unwrap();
        rig.ready(A, a);
        rig[A].send_copy(a, 0, b"first").unwrap();
        rig.until(|rig| rig.inboxes[B].len() == 2);
        assert!(matches!(rig.inboxes[B][0], Event::Ready { .. }));
        assert_eq!(rig.received(B).2.into_vec(), b"first");
    });
}

#[test]
fn the_late_answer_to_an_attempt_that_timed_out_does_not_touch_the_next() {
    everywhere(|rig| {
        rig.network().hold(|choice| choice.kind() == Kind::Reply);
        let a = dial(rig, plain().timeout(Duration::from_secs(1)).retry(RetryPolicy::new()));
        rig.accept(plain());
        rig.take(A, |it| {
            matches!(it, Event::Ended { cause: Cause::TimedOut { .. }, retrying: true, .. })
        });
        rig.run_for(Duration::from_millis(100));
        rig.network().release();
        let b = rig.accept(plain());
        let ends = [rig.ready(A, a), rig.ready(B, b)];
        converse(rig, ends);
    });
}

#[test]
fn two_hosts_that_dial_each_other_at_once_get_two_independent_channels() {
    everywhere(|rig| {
        let back = rig.host(A).address(7471);
        rig[A].listen(back, ListenConfig::new()).unwrap();
        rig.take(A, |event| matches!(event, Event::Listening { .. }));
        let (from_a, from_b) = (dial(rig, plain()), rig[B].connect(back, plain()).unwrap());
        let Event::Incoming(request) = rig.take(A, |it| matches!(it, Event::Incoming(_))) else {
            unreachable!()
        };
        let pairs =
            [[rig[A].accept(request, plain()).unwrap(), from_b], [from_a, rig.accept(plain())]];
        let pairs = pairs.map(|ends| [A, B].map(|side| rig.ready(side, ends[side])));
        converse(rig, pairs[0]);
        rig[B].close(from_b).unwrap();
        rig.ended(A, pairs[0][A]);
        converse(rig, pairs[1]);
    });
}

#[test]
fn each_call_of_set_up_can_fail_and_the_same_handle_then_connects() {
    everywhere(|rig| {
        use Call::*;
        for call in
            [CreateId, ResolveAddr, ResolveRoute, CreateQp, ModifyQp, RegMr, PostRecv, Connect]
        {
            rig.host(A).fail(call, 0, Errno::ENOMEM);
            let a = dial(rig, plain());
            assert!(matches!(rig.ended(A, a), Cause::Call(failure) if failure.call == call));
            assert!(rig[A].held(a).unwrap().is_empty() && rig.host(A).held(Resource::Regions) == 0);
            let address = rig.address;
            rig[A].start(a, address).unwrap();
            let b = rig.accept(plain());
            let ends = [rig.ready(A, a), rig.ready(B, b)];
            converse(rig, ends);
            rig[A].remove(a).unwrap();
            rig.ended(A, a);
        }
    });
}

#[test]
fn a_close_while_the_packet_buffers_are_being_registered_frees_them_when_they_come() {
    everywhere(|rig| {
        rig.host(A).delay_result(Call::RegMr, 0, Duration::from_secs(1));
        let a = dial(rig, plain());
        rig.until(|rig| {
            rig.host(A).held(Resource::Regions) == 1 || {
                rig.run_for(MOMENT);
                false
            }
        });
        assert_eq!([rig[A].close(a), rig[A].close(a)], [Ok(()), Ok(())]);
        assert_eq!((rig.ended(A, a), rig.host(A).held(Resource::Regions)), (Cause::Closed, 0));
    });
}

#[test]
fn an_acceptor_whose_peer_vanishes_in_set_up_frees_all_it_had() {
    everywhere(|rig| {
        rig.network().hold(|choice| choice.kind() == Kind::Reply);
        dial(rig, plain());
        let b = rig.accept(config(ChannelConfig::new().keepalive(Some(Duration::from_secs(5)))));
        rig.run_for(MOMENT);
        rig.network().strike(Fault::Partition(rig.host(A).id(), rig.host(B).id()));
        // An iWARP acceptor is ready without any answer, so there the keepalive finds out.
        let cause = rig.ended(B, b);
        assert!(matches!(cause, Cause::TimedOut { .. } | Cause::Silent), "{cause}");
        assert_eq!(
            [Resource::QueuePairs, Resource::Regions].map(|it| rig.host(B).held(it)),
            [0; 2]
        );
        rig.network().strike(Fault::Heal);
    });
}

#[test]
fn the_events_and_completions_of_a_removed_channel_do_not_reach_its_successor() {
    // The second set of habits leaves completions behind a destroyed queue pair.
    everywhere_on(
        |device| device.habits(Habits::nth(2)),
        |rig| {
            let [old, b] = rig.open(ChannelConfig::new());
            let attempt = rig.host(A).attempts()[0];
            rig.run_for(MOMENT);
            rig.polled[A] = false;
            rig[B].send_copy(b, 0, b"for the old one").unwrap();
            rig.run_for(MOMENT);
            rig[A].remove(old).unwrap();
            rig.polled[A] = true;
            rig.ended(A, old);

            let ends = rig.open(ChannelConfig::new());
            assert_eq!(ends[A].id().slot(), old.id().slot());
            rig.host(A).inject(Notice::Cm { attempt, event: CmEvent::Disconnected });
            assert!(rig[A].send_copy(old, 0, b"stale").is_err());
            converse(rig, ends);
        },
    );
}

#[test]
fn failures_in_any_order_and_repeated_give_one_end_with_the_first_cause() {
    let mut rig = Pair::mock(0, Profile::Roce);
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let [a, _] = rig.open(ChannelConfig::new());
        let attempt = rig.host(A).attempts()[0];
        let failures = [
            (Notice::Cm { attempt, event: CmEvent::Disconnected }, "disconnected"),
            (Notice::Cm { attempt, event: CmEvent::Unreachable { status: -110 } }, "unreachable"),
            (Notice::QueuePair { attempt, event: QueuePairEvent::Fatal }, "queue_pair_error"),
        ];
        order.repeat(2).into_iter().for_each(|at| _ = rig.host(A).inject(failures[at].0.clone()));
        assert_eq!(rig.ended(A, a).name(), failures[order[0]].1);
        rig.run_for(MOMENT);
        assert!(
            !rig.inboxes[A]
                .iter()
                .any(|it| matches!(it, Event::Ended { .. } | Event::Released { .. }))
        );
    }
}

#[test]
fn messages_that_a_disconnect_overtakes_are_all_received_even_if_disconnecting_fails() {
    everywhere(|rig| {
        let [a, b] = rig.open(ChannelConfig::new().window(8, 8));
        rig.run_for(MOMENT);
        rig.polled[B] = false;
        (0..3).for_each(|tag| _ = rig[A].send_copy(a, tag, &pattern(tag, 4000)).unwrap());
        rig.run_for(MOMENT);
        rig[A].close(a).unwrap();
        rig.run_for(MOMENT);
        rig.host(B).fail(Call::Disconnect, 0, Errno::EINVAL);
        rig.polled[B] = true;
        assert_eq!(rig.ended(B, b), Cause::Disconnected);
        (0..3)
            .for_each(|tag| assert_eq!(rig.receive(B, Filter::ANY.on(b)), Ok(pattern(tag, 4000))));
    });
}

/// Each way for the send queue to fail with messages in it.
fn break_sends(rig: &Pair<Mock>, way: usize) {
    let (network, host) = (rig.network(), rig.host(A).id());
    match way {
        0 => {
            network.hold(|choice| matches!(choice.kind(), Kind::FlushSend | Kind::FlushReceive));
            network.strike(Fault::QueuePairError { host, nth: 0, announced: true });
        }
        1 => network.strike(Fault::WorkError {
            host,
            nth: 0,
            queue: Queue::Receive,
            status: Status::GENERAL,
        }),
        2 => rig.host(A).fail(Call::PostSend, 2, Errno::ENOMEM),
        3 => rig.host(A).fail(Call::PostRecv, 0, Errno::ENOMEM),
        _ => network.strike(Fault::CompletionQueueError { host, nth: 0 }),
    }
}

#[test]
fn a_lost_flush_a_failed_completion_a_partial_post_or_a_ruined_queue_returns_every_payload() {
    everywhere(|rig| {
        for way in (0..5).cycle().take(10) {
            let [a, b] = rig.open(ChannelConfig::new());
            rig.run_for(MOMENT);
            let pool = rig[A].domain(a).unwrap().pool(20_000, 12).unwrap();
            for tag in 0..12 {
                let message =
                    pool.copy_of(&pattern(tag, [3000, 20_000][tag as usize / 10])).unwrap();
                rig[A].send_message(a, tag, message, tag).unwrap();
            }
            break_sends(rig, way);
            rig.ended(A, a);
            rig.network().release();
            rig.ended(B, b);
            for (tag, fate, _) in [(); 12].map(|()| rig.sent(A)) {
                let got = rig.receive(B, Filter::tag(tag).on(b)).is_ok();
                assert!(
                    fate == Fate::Unknown || got == (fate == Fate::Delivered),
                    "{tag} was {fate}"
                );
            }
            assert_eq!(pool.available(), 12);
        }
    });
}

#[test]
fn channels_beyond_one_completion_queue_get_another_and_all_flush_at_once() {
    everywhere_on(
        |device| DeviceSpec::completion_queue_entries(device, 200),
        |rig| {
            let pairs = [(); 7].map(|()| rig.open(ChannelConfig::new()));
            assert!(rig[A].counters().completion_queues >= 4);
            pairs.into_iter().for_each(|ends| converse(rig, ends));
            pairs.into_iter().for_each(|[a, _]| rig[A].close(a).unwrap());
            pairs.into_iter().for_each(|[_, b]| assert_eq!(rig.ended(B, b), Cause::Disconnected));
        },
    );
}

#[test]
fn a_port_that_goes_down_behind_a_hundred_harmless_events_reconnects_at_a_new_gid_index() {
    everywhere(|rig| {
        let policy = RetryPolicy::new().attempts(u32::MAX).reconnect(true);
        let [a, _] = rig.open_with([plain().retry(policy), plain()]);
        let (host, device) = (rig.host(A).id(), rig[A].devices().unwrap()[0].id);
        (0..100).for_each(|_| {
            _ = rig.host(A).inject(Notice::Device { device, event: DeviceEvent::PortUp(1) })
        });
        rig.network().strike(Fault::PortDown { host, device: 0 });
        rig.network().strike(Fault::RemoveAddress { host, device: 0 });
        assert_eq!(rig.ended(A, a), Cause::PortDown);
        rig.run_for(Duration::from_secs(3));
        assert!(rig[A].send_copy(a, 0, b"not yet").unwrap_err().would_block());
        rig.network().strike(Fault::Heal);
        let b = rig.accept(plain());
        rig.take(A, |event| matches!(event, Event::Writable { .. }));
        rig.ready(B, b);
        converse(rig, [a, b]);
    });
}

#[test]
fn a_channel_that_fails_on_first_use_backs_off_further_each_time() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let a = dial(&mut rig, plain().retry(RetryPolicy::new().reconnect(true)));
    let starts = [(); 8].map(|()| {
        let b = rig.accept(plain());
        rig.ready(A, a);
        rig.ready(B, b);
        rig[B].close(b).unwrap();
        rig[A].now()
    });
    let gaps: Vec<_> = starts.windows(2).map(|pair| pair[1].since(pair[0])).collect();
    assert!(gaps.windows(3).all(|gaps| gaps[2] > gaps[0]), "{gaps:?}");
    rig.until(|rig| rig[A].state(a) == Ok(State::Closed));
}

#[test]
fn a_channel_connects_out_of_band_and_carries_its_greeting() {
    for profile in [Profile::Roce, Profile::InfiniBand] {
        let mut rig = Pair::mock(0, profile);
        let address = rig.host(B).address(7472);
        rig[B].listen(address, ListenConfig::new().setup(Setup::Carrier)).unwrap();
        rig.take(B, |event| matches!(event, Event::Listening { .. }));
        let a = rig[A]
            .connect(Setup::Carrier.target(address), plain().private_data(*b"sixteen bytes..."))
            .unwrap();
        let b = rig.accept(plain());
        let ends = [rig.ready(A, a), rig.ready(B, b)];
        let greeting = verbatim_rdma::channel::greeting(&rig[B].info(b).unwrap().peer_data);
        assert_eq!(greeting.unwrap(), b"sixteen bytes...");
        converse(&mut rig, ends);
    }
}

#[test]
fn a_start_ahead_of_the_news_of_an_end_still_gives_a_stream_of_its_own() {
    // Only here is the end held back, until the receives have been flushed.
    let mut rig = Pair::mock(0, Profile::Roce);
    let [a, b] = rig.open(ChannelConfig::new());
    rig[B].stream(b).write_all(b"old").unwrap();
    rig[B].stream(b).shutdown().unwrap();
    rig.run_for(MOMENT);
    rig.network().hold(|choice| choice.kind() == Kind::FlushReceive);
    rig[B].close(b).unwrap();
    rig.run_for(MOMENT);
    let address = rig.address;
    assert_eq!(rig[A].state(a), Ok(State::Closing));
    rig[A].start(a, address).unwrap();
    rig.network().release();

    rig.take(A, |event| matches!(event, Event::Ended { retrying: true, .. }));
    let b = rig.accept(plain());
    let ends = [rig.ready(A, a), rig.ready(B, b)];
    rig[B].stream(b).write_all(b"new").unwrap();
    converse(&mut rig, ends);
    let mut bytes = [0; 8];
    assert_eq!((rig[A].stream(a).read(&mut bytes).unwrap(), &bytes[..3]), (3, &b"new"[..]));
}

#[test]
fn a_handle_that_is_used_ahead_of_the_news_of_an_end_is_refused_as_ended() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let [a, b] = rig.open(ChannelConfig::new());
    let (_, handle) = lend(&mut rig, a, b"lent", Access::RemoteReadWrite);
    let [sink, source] = [rig.buffer(B, b, 4), rig.copy_of(B, b, b"late")];
    rig.network().hold(|choice| choice.kind() == Kind::FlushReceive);
    rig[A].close(a).unwrap();
    rig.run_for(MOMENT);
    // The channel learns of the end when its connection refuses this.
    rig[B].send_copy(b, 0, b"unheard").unwrap();
    rig.run_for(MOMENT);
    assert!(!rig.inboxes[B].iter().any(|event| matches!(event, Event::Ended { .. })));

    let ended = Error::from(Refusal::Ended);
    assert_eq!(*rig[B].read_granted(b, sink, handle, 0).unwrap_err().error(), ended);
    assert_eq!(*rig[B].write_granted(b, source, handle, 0).unwrap_err().error(), ended);
    assert_eq!(rig[B].release_granted(b, handle), Err(ended));
    rig.network().release();
    assert_eq!(rig.ended(B, b), Cause::Disconnected);
}
