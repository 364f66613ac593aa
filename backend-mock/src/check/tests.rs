//! Each checker fires on a deliberate fault in the engine's output.

use verbatim_core::action::{Action, CmId, Transition};
use verbatim_core::id::{AttemptId, ConnectionId, Owner, Ticket};
use verbatim_core::notice::{CmEvent, Notice};
use verbatim_core::work::{Opcode, Segment};
use verbatim_core::{Cause, Engine, Event, Input, Target, Work, WorkError};
use verbatim_rdma::journal::{Answer, Entry, Told};

use super::handover::Handover;
use super::{Checked, Output, Promise, Shadow};
use crate::explore::state::{CONNECTOR, State};
use crate::{Exploration, Profile, Way, World};

const CONNECTION: ConnectionId = ConnectionId::new(0, 0);

#[track_caller]
fn fires(promise: Promise, words: &str, tamper: impl Fn(&Input<'_>, &mut Engine, &mut Output)) {
    let search = Exploration::new(Profile::Roce, Way::Cm).faults(0).closes(0);
    let breach = search.run_with(&tamper).expect_err("the fault goes unnoticed").breach;
    assert_eq!(breach.promise, promise, "{breach}");
    assert!(breach.detail.contains(words), "{breach}");
}

/// Adds `extra` behind each event that `trigger` picks.
fn after(
    trigger: fn(&Event) -> bool,
    extra: Event,
) -> impl Fn(&Input<'_>, &mut Engine, &mut Output) {
    move |_, _, output| {
        if let Some(place) = output.events.iter().position(trigger) {
            output.events.insert(place + 1, extra.clone());
        }
    }
}

fn swap(old: fn(&Action) -> bool, new: Action) -> impl Fn(&Input<'_>, &mut Engine, &mut Output) {
    move |_, _, output| {
        output.actions.iter_mut().filter(|it| old(&it.1)).for_each(|it| it.1 = new.clone());
    }
}

fn flushed(context: u64) -> Event {
    let result = Err(WorkError::Flushed);
    Event::Completed { connection: CONNECTION, context, opcode: Opcode::Receive, result }
}

#[test]
fn an_id_that_is_never_destroyed_is_caught() {
    let destroys = |it: &Action| matches!(it, Action::DestroyId { id: CmId::Attempt(_) });
    fires(Promise::Resources, "rdma_cm id", swap(destroys, Action::QueryDevices));
}

#[test]
fn a_completion_queue_that_is_never_destroyed_is_caught() {
    let destroys = |it: &Action| matches!(it, Action::DestroyCompletionQueue { .. });
    fires(Promise::Resources, "CompletionQueues", swap(destroys, Action::QueryDevices));
}

#[test]
fn a_second_end_is_caught() {
    let cause = Box::new(Cause::Disconnected);
    let again = Event::Ended { connection: CONNECTION, cause, retrying: false };
    fires(Promise::Lifecycle, "after Ended", after(|it| matches!(it, Event::Ended { .. }), again));
}

#[test]
fn ready_after_a_close_is_caught() {
    let ready = Event::Ready { connection: CONNECTION };
    fires(Promise::Lifecycle, "after Ended", after(|it| matches!(it, Event::Ended { .. }), ready));
}

#[test]
fn an_event_after_the_release_is_caught() {
    let (released, late) = (
        |it: &Event| matches!(it, Event::Released { .. }),
        Event::Writable { connection: CONNECTION },
    );
    fires(Promise::Lifecycle, "after Released", after(released, late));
}

#[test]
fn a_missed_deadline_is_caught() {
    let mut state = State::new(Exploration::new(Profile::Roce, Way::Cm), &|_, _, _| {}).unwrap();
    let now = state.party(CONNECTOR).unwrap().checked.engine.next_deadline().unwrap();
    let fed = state.feed(CONNECTOR, &Input::Tick { now }, &|_, _, output| output.events.clear());
    assert!(fed.unwrap_err().detail.contains("at its deadline"));
}

#[test]
fn an_operation_with_no_final_event_is_caught() {
    fires(Promise::Operations, "operations open", |_, _, output| {
        output.events.retain(|it| !matches!(it, Event::Completed { opcode: Opcode::Send, .. }));
    });
}

#[test]
fn an_operation_with_two_final_events_is_caught() {
    let received = |it: &Event| matches!(it, Event::Completed { context: 0, .. });
    fires(Promise::Operations, "no open operation", after(received, flushed(0)));
}

#[test]
fn a_buffer_that_comes_back_while_it_is_posted_is_caught() {
    let ready = |it: &Event| matches!(it, Event::Ready { .. });
    fires(Promise::Buffers, "the device holds", after(ready, flushed(0)));
}

#[test]
fn ready_before_the_peer_can_receive_is_caught() {
    let ready = Event::Ready { connection: CONNECTION };
    fires(
        Promise::Readiness,
        "cannot receive",
        after(|it| matches!(it, Event::Setup { .. }), ready),
    );
}

#[test]
fn a_skipped_queue_pair_state_is_caught() {
    let skipped = |it: &Action| {
        matches!(
            it,
            Action::ModifyQueuePair { transition: Transition::ManagedReadyToReceive { .. }, .. }
        )
    };
    fires(Promise::Contract, "RTS follows RTR", swap(skipped, Action::QueryDevices));
}

#[test]
fn a_wait_with_no_deadline_and_no_result_owed_is_caught() {
    fires(Promise::Progress, "no deadline", |_, _, output| {
        output.actions.retain(|(_, action)| !matches!(action, Action::Disconnect { .. }));
    });
}

#[test]
fn a_timer_that_stays_due_is_caught() {
    let mut state = State::new(Exploration::new(Profile::Roce, Way::Cm), &|_, _, _| {}).unwrap();
    let now = Default::default();
    let fed = state.feed(CONNECTOR, &Input::Tick { now }, &|_, engine, _| {
        engine.handle(Input::SetTimer { key: 0, at: Some(now) }).unwrap();
    });
    assert_eq!(fed.unwrap_err().promise, Promise::Progress);
}

#[test]
fn a_journal_that_a_fresh_engine_does_not_repeat_is_caught() {
    let (mut world, engine) = (World::new(), || Engine::new(Default::default(), 0));
    let host = world.add_host([]);
    let endpoint = world.open(host);
    let open = Input::Open { config: Box::default(), target: Some(Target::Offer) };
    let opened = Entry::Input(open.clone(), Ok(Answer::Connection(CONNECTION)));
    let ticket = Ticket { owner: Owner::Engine, step: 0 };
    let forgeries = [
        Entry::Input(open, Ok(Answer::Done)),
        Entry::Action(ticket, Action::QueryDevices),
        Entry::Event(Event::Timer { key: 0 }),
    ];
    for forgery in forgeries {
        let mut shadow = Shadow::new(Checked::new(engine(), endpoint));
        shadow.follow(&opened, &world, &mut Default::default()).unwrap();
        assert_eq!(
            shadow.follow(&forgery, &world, &mut Default::default()).unwrap_err().promise,
            Promise::Determinism
        );
    }
}

#[test]
fn a_stale_event_that_changes_a_connection_is_caught() {
    let mut state = State::new(Exploration::new(Profile::Roce, Way::Cm), &|_, _, _| {}).unwrap();
    let event = CmEvent::Disconnected;
    let stale = Input::Notice(Notice::Cm { attempt: AttemptId::new(0, 7), event });
    state.feed(CONNECTOR, &stale, &|_, _, _| {}).unwrap();
    let fed = state.feed(CONNECTOR, &stale, &|_, engine, _| {
        engine.handle(Input::Close { connection: CONNECTION }).unwrap();
    });
    assert_eq!(fed.unwrap_err().promise, Promise::Staleness);
}

#[test]
fn a_final_event_that_the_driver_changes_or_drops_is_caught() {
    let at = |address| Segment { address, length: 0, key: 1 };
    let verdict = |last: Entry| {
        let mut work = Work::new(Opcode::Receive, &[]);
        work.segments = vec![at(64)].into();
        let post = Input::Post { connection: CONNECTION, work, context: 0 };
        let entries =
            [Entry::Input(post, Ok(Answer::Done)), Entry::Lent(7), Entry::Event(flushed(0)), last];
        let mut handover = Handover::default();
        entries.iter().try_for_each(|entry| handover.check(entry))
    };
    let told = |context, succeeded, length, address| {
        Entry::Told(Told::Final { context, succeeded, length, buffers: vec![at(address)] })
    };
    assert_eq!(verdict(told(7, false, 0, 64)), Ok(()));
    let dropped = Entry::Event(Event::Timer { key: 0 });
    for wrong in [
        told(8, false, 0, 64),
        told(7, true, 0, 64),
        told(7, false, 1, 64),
        told(7, false, 0, 128),
        dropped,
    ] {
        assert!(verdict(wrong.clone()).is_err(), "{wrong:?}");
    }
}
