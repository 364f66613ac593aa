//! Calls in a plain loop, stopped at every point, and against peers that break their rules.

use std::collections::BTreeSet;
use std::time::Duration;

use verbatim_core::calls::{Label, Lane, Word};
use verbatim_mock::{Mock, Profile};
use verbatim_rdma::calls::{CallConfig, CallError, CallEvent, Calls, Ending, Request, Stop};
use verbatim_rdma::channel::{ChannelConfig, Filter};
use verbatim_rdma::{CancelToken, Cause, Interruption, Refusal};
use verbatim_tests::channel::{A, B, Pair, config};

use super::MOMENT;

/// Takes one step, and gives what the calls of either side say then.
fn step(rig: &mut Pair<Mock>, calls: &mut [Calls; 2]) -> Vec<CallEvent> {
    match [A, B].into_iter().find_map(|side| Some((side, rig.inboxes[side].pop_front()?))) {
        Some((side, event)) => drop(calls[side].handle(&mut rig[side], event)),
        None => {
            let limit = rig[A].now() + MOMENT;
            rig.step(limit).unwrap();
        }
    }
    let mut events = Vec::new();
    for side in [A, B] {
        events.extend(std::iter::from_fn(|| calls[side].poll(&mut rig[side])));
    }
    events
}

/// All that they say until a moment has passed.
fn settle(rig: &mut Pair<Mock>, calls: &mut [Calls; 2]) -> Vec<CallEvent> {
    let (limit, mut events) = (rig[A].now() + MOMENT, Vec::new());
    while rig[A].now() < limit {
        events.extend(step(rig, calls));
    }
    events
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Way {
    Cancel,
    Token,
    Break,
}

/// Stops a call of three replies after `point` steps. Gives the number of replies, and whether it was over by then.
fn run(profile: Profile, size: usize, way: Way, point: u32) -> (u8, bool) {
    let (mut rig, mut calls, token) =
        (Pair::mock(0, profile), [Calls::new(), Calls::new()], CancelToken::new());
    let [a, b] = rig.open(ChannelConfig::smallest().eager_limit(200).keepalive(None));
    calls[B].serve(&mut rig[B], b, CallConfig::new()).unwrap();
    let call =
        calls[A].call(&mut rig[A], a, Request::new(9, vec![7; size]).token(&token), 5).unwrap();

    let (mut replies, mut outcome, mut ran, mut was_over) = (0, None, false, true);
    let limit = rig[A].now() + MOMENT;
    for count in 0.. {
        if count == point {
            was_over = outcome.is_some();
            match way {
                Way::Cancel => calls[A].cancel(&mut rig[A], call),
                Way::Token => token.cancel(),
                Way::Break => rig[B].close(b).unwrap(),
            }
        }
        for event in step(&mut rig, &mut calls) {
            match event {
                CallEvent::Request { request, method: 9, payload, .. } => {
                    assert!(
                        !std::mem::replace(&mut ran, true) && payload.into_vec() == vec![7; size]
                    );
                    (0..2).for_each(|index| {
                        _ = calls[B].reply(&mut rig[B], request, vec![index; size])
                    });
                    calls[B].finish(&mut rig[B], request, Ending::Answer(vec![2; size].into()));
                }
                CallEvent::Reply { context: 5, payload, .. } => {
                    assert!(outcome.is_none() && payload.into_vec() == vec![replies; size]);
                    replies += 1;
                }
                CallEvent::Ended { context: 5, result, request, .. } => {
                    assert!(
                        request.map_or(way != Way::Break && result.is_err(), |it| it.len() == size)
                    );
                    assert_eq!(outcome.replace(result), None);
                }
                _ => {}
            }
        }
        if rig[A].now() >= limit {
            break;
        }
    }
    let stop =
        if way == Way::Break { Stop::Broke } else { Stop::Interrupted(Interruption::Cancelled) };
    match outcome.expect("no final event") {
        Ok(()) => assert_eq!(replies, 3),
        Err(CallError::NeverSent(why)) => assert!(why == stop && !ran),
        Err(error) => assert_eq!(error, CallError::Unknown(stop)),
    }
    assert!(calls.iter().all(Calls::is_idle), "{way:?} at {point} leaves {calls:?}");
    assert!(
        way == Way::Break || rig[A].peek(Filter::ANY) == Ok(None) || !ran,
        "a reply is left lying"
    );
    (replies, was_over)
}

#[test]
fn a_call_stopped_at_any_point_gives_replies_in_order_and_one_final_event_and_holds_nothing() {
    for way in [Way::Cancel, Way::Token, Way::Break] {
        // Eager in two packets, and by rendezvous.
        for (profile, size) in [(Profile::Roce, 100), (Profile::Iwarp, 201)] {
            let runs = (0..).map(|point| run(profile, size, way, point));
            let counts: BTreeSet<_> =
                runs.take_while(|&(_, was_over)| !was_over).map(|it| it.0).collect();
            assert!(counts.is_superset(&[0, 1, 2].into()), "{way:?} missed a point of the stream");
        }
    }
}

#[test]
fn a_full_server_keeps_calls_at_their_client_until_they_are_late_or_it_has_room() {
    let (mut rig, mut calls) = (Pair::mock(0, Profile::Roce), [Calls::new(), Calls::new()]);
    let [a, b] = rig.open(ChannelConfig::new());
    calls[B].serve(&mut rig[B], b, CallConfig::new().open_calls(3).request_bytes(50_000)).unwrap();
    assert_eq!(calls[B].serve(&mut rig[B], b, CallConfig::new()), Err(Refusal::Served.into()));
    for (method, size) in [(0, 30_000), (1, 1), (2, 30_000), (3, 1), (4, 1)] {
        let request = Request::new(method, vec![0; size]);
        let request = if method == 3 { request.timeout(MOMENT / 2) } else { request };
        calls[A].call(&mut rig[A], a, request, method.into()).unwrap();
    }
    let events = settle(&mut rig, &mut calls);
    let late = Err(CallError::NeverSent(Stop::Interrupted(Interruption::TimedOut)));
    let [
        CallEvent::Request { method: 1, .. },
        CallEvent::Request { request, method: 0, .. },
        CallEvent::Ended { context: 3, result, .. },
    ] = events[..]
    else {
        panic!("{events:?}");
    };
    assert_eq!((result, calls[A].waiting(a)), (late, 2));

    calls[B].finish(&mut rig[B], request, Ending::End);
    let asked = settle(&mut rig, &mut calls)
        .into_iter()
        .filter(|it| matches!(it, CallEvent::Request { .. }));
    assert_eq!((asked.count(), calls[A].waiting(a)), (2, 0));
}

#[test]
fn a_request_or_answer_over_the_peers_limit_ends_its_call_and_no_other() {
    let (mut rig, mut calls) = (Pair::mock(0, Profile::Roce), [Calls::new(), Calls::new()]);
    let [a, b] = rig.open_with([(); 2].map(|()| config(ChannelConfig::new().message_limit(100))));
    calls[B].serve(&mut rig[B], b, CallConfig::new().open_calls(1)).unwrap();
    for (context, size) in [(0, 101), (1, 100), (2, 0)] {
        calls[A].call(&mut rig[A], a, Request::new(0, vec![0; size]), context).unwrap();
    }
    let mut results = Vec::new();
    while results.len() < 3 {
        for event in step(&mut rig, &mut calls) {
            match event {
                CallEvent::Request { request, payload, .. } => {
                    calls[B].finish(
                        &mut rig[B],
                        request,
                        Ending::Answer(vec![0; payload.len() + 1].into()),
                    );
                }
                CallEvent::Ended { result, .. } => results.push(result),
                _ => {}
            }
        }
    }
    let too_long = Stop::Refused(Refusal::MessageTooLong { length: 101, limit: 100 });
    assert_eq!(results, [Err(CallError::NeverSent(too_long)), Err(CallError::Dropped), Ok(())]);
}

#[test]
fn a_client_that_breaks_the_rules_loses_its_channel() {
    let say = |word, number| (Label { lane: Lane::Small, word, number }.tag(), 0);
    let [first, second, third] = [1, 2, 3].map(|number| say(Word::Request(0), number));
    for offence in [
        vec![first, first],
        vec![first, second, third],
        vec![first, say(Word::More(1), 1)],
        vec![say(Word::Reply, 1)],
        vec![(first.0 | 15 << 48, 0)],
        vec![(first.0, 20_000)],
    ] {
        let (mut rig, mut calls) = (Pair::mock(0, Profile::Roce), Calls::new());
        let [a, b] = rig.open(ChannelConfig::new());
        calls.serve(&mut rig[B], b, CallConfig::new().open_calls(2)).unwrap();
        offence
            .iter()
            .for_each(|&(tag, size)| _ = rig[A].send_message(a, tag, vec![0; size], 0).unwrap());
        for _ in 0..8 {
            rig.run_for(Duration::from_millis(1));
            std::mem::take(&mut rig.inboxes[B])
                .into_iter()
                .for_each(|it| drop(calls.handle(&mut rig[B], it)));
        }
        assert_eq!(rig.ended(A, a), Cause::Disconnected, "{offence:x?}");
    }
}
