//! One attempt after another.

use std::time::Duration;

use verbatim_core::notice::CmEvent;
use verbatim_core::time::{Wake, WakeReason};
use verbatim_core::{Backoff, Cause, Config, Event, Input, Refusal, RetryPolicy, State, Target};

use crate::executor::address;
use crate::rig::{Rig, Roce};

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn start(rig: &mut Rig) -> Result<(), Refusal> {
    rig.give(Input::Start { connection: rig.id, target: Target::Cm(address(2)) }).map(drop)
}

#[test]
fn delays_double_up_to_their_cap_with_jitter_of_up_to_half() {
    let policy = RetryPolicy::new().attempts(6).delays(ms(128), ms(1024));
    let delays = |random| {
        let mut backoff = Backoff::default();
        let next = || backoff.next(&policy, &Cause::PortDown, None, random);
        std::iter::from_fn(next).take(9).map(|delay| delay.as_millis()).collect::<Vec<_>>()
    };
    assert_eq!(delays(1025), [64, 128, 256, 512, 512]);
    assert_eq!(delays(1024), [128, 256, 512, 1024, 1024]);
    let eager = RetryPolicy::new().delays(ms(0), ms(0));
    assert_eq!(Backoff::default().next(&eager, &Cause::PortDown, None, 0), Some(ms(1)));
    assert_eq!(Backoff::default().next(&eager, &Cause::Closed, None, 0), None);
}

#[test]
fn only_a_connection_that_lasted_starts_its_backoff_afresh() {
    let policy = RetryPolicy::new().delays(ms(128), ms(1024)).stable_after(ms(10));
    let next = |backoff: &mut Backoff, policy, lasted| {
        backoff.next(&policy, &Cause::Disconnected, Some(ms(lasted)), 0)
    };
    let backoff = &mut Backoff::default();
    assert_eq!(next(backoff, policy, 10), None);
    let delays = [9, 9, 10].map(|lasted| next(backoff, policy.reconnect(true), lasted));
    assert_eq!(delays, [64, 128, 64].map(|it| Some(ms(it))));
}

#[test]
fn a_retry_is_a_fresh_attempt_at_the_time_that_the_release_names() {
    let mut rig = Rig::set_up(Roce, Config::new().retry(RetryPolicy::new().attempts(2)));
    let first = rig.attempt();
    rig.cm(CmEvent::Unreachable { status: -110 });
    let [Event::Ended { retrying: true, .. }, Event::Released { retry_at: Some(now), .. }] =
        rig.events[..]
    else {
        panic!("{:?}", rig.events)
    };
    assert_eq!(
        (rig.connection().state(), rig.engine.wake()),
        (State::Init, Wake::At(now, WakeReason::Backoff))
    );
    rig.forget();
    rig.feed(Input::Tick { now });
    assert!(rig.events() == "Setup" && rig.attempt() != first);
    rig.cm(CmEvent::Unreachable { status: -110 });
    assert!(matches!(
        rig.events[..],
        [Event::Ended { retrying: false, .. }, Event::Released { retry_at: None, .. }]
    ));
}

#[test]
fn a_close_during_the_backoff_is_final() {
    let mut rig = Rig::set_up(Roce, Config::new().retry(RetryPolicy::new()));
    rig.cm(CmEvent::Unreachable { status: -110 });
    rig.forget();
    rig.close();
    assert_eq!((&*rig.events(), rig.engine.wake()), ("Ended closed, Released", Wake::Idle));
    assert_eq!(start(&mut rig), Err(Refusal::Closed));
}

#[test]
fn an_attempt_that_is_started_while_the_last_one_closes_waits_for_its_release() {
    let mut rig = Rig::ready(Roce, Config::new());
    assert_eq!(start(&mut rig), Err(Refusal::WrongState { state: State::Ready }));
    rig.held = "DestroyId";
    rig.cm(CmEvent::Disconnected);
    assert_eq!((start(&mut rig), &*rig.events()), (Ok(()), "Ended disconnected"));
    rig.release();
    rig.wait(0);
    assert_eq!(rig.events(), "Released, Setup");
}
