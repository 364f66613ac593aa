//! From completions, cancels and deadlines to final events.

use std::time::Duration;

use verbatim_core::notice::CmEvent;
use verbatim_core::time::{Wake, WakeReason};
use verbatim_core::work::Opcode::{Read, Receive, Send};
use verbatim_core::work::{Completion, Status, WorkId};
use verbatim_core::{Config, Event, Input, Interruption, Reply, WorkError};

use crate::rig::{Iwarp, Rig, Roce, work};

/// Three sends in one batch, of which only the last is signalled.
fn burst() -> Rig {
    let mut rig = Rig::ready(Roce, Config::new());
    (1..=3).for_each(|n| _ = rig.offer(work(Send, &[n]), n.into()).unwrap());
    rig.settle();
    rig
}

#[test]
fn a_completion_speaks_for_the_unsignalled_sends_before_it_unless_it_is_a_flush() {
    for (status, events) in [
        (Status::SUCCESS, "1 moved 1, 2 moved 2, 3 moved 3"),
        (Status::RETRIES_EXCEEDED, "1 moved 1, 2 moved 2, Ended work_failed, 3 Failed, Released"),
        (Status::FLUSHED, "Ended flushed, 1 Flushed, 2 Flushed, 3 Flushed, Released"),
    ] {
        let mut rig = burst();
        assert_eq!((rig.complete(2, status, 77), &*rig.events()), (Reply::Done, events));
    }
}

#[test]
fn a_device_that_claims_more_bytes_than_the_buffer_holds_is_not_believed() {
    for invalidates in [false, true] {
        let mut rig = Rig::ready(Roce, Config::new());
        rig.post(Receive, 8, 1);
        let mut completion = Completion::new(rig.posted[0].0.id, Status::SUCCESS);
        completion.length = 9;
        if invalidates {
            completion.invalidate(7);
        }
        rig.feed(Input::Completion(completion));
        assert_eq!(rig.events(), "Ended work_failed, 1 Failed, Released");
    }
}

#[test]
fn events_keep_the_order_of_posting_when_the_device_does_not() {
    let mut rig = Rig::ready(Roce, Config::new());
    rig.post(Read, 8, 1);
    rig.post(Send, 9, 2);
    rig.complete(1, Status::SUCCESS, 0);
    assert_eq!((rig.complete(1, Status::FLUSHED, 0), &*rig.events()), (Reply::Stale, ""));
    rig.complete(0, Status::SUCCESS, 0);
    assert_eq!(rig.events(), "1 moved 8, 2 moved 9");

    (3..5).for_each(|context| _ = rig.post(Send, 1, context));
    rig.complete(3, Status::SUCCESS, 0);
    assert_eq!(rig.events(), "");
    rig.complete(2, Status::SUCCESS, 0);
    assert_eq!(rig.events(), "3 moved 1, 4 moved 1");
}

#[test]
fn a_completion_for_what_is_over_or_was_never_posted_is_stale() {
    let mut rig = burst();
    rig.complete(2, Status::SUCCESS, 0);
    rig.offer(work(Send, &[1]), 4).unwrap();
    rig.forget();
    let last = rig.posted[2].0.id.0;
    for id in [last, last + 1, last + (1 << 17), last + 1 + (1 << 18), last + (1 << 40)] {
        let completion = Input::Completion(Completion::new(WorkId(id), Status::SUCCESS));
        assert_eq!((rig.give(completion), &*rig.events()), (Ok(Reply::Stale), ""));
    }
}

#[test]
fn a_receive_cannot_hold_more_than_its_buffer_unless_the_bytes_were_written_elsewhere() {
    let overrun = "Ended work_failed, 1 Failed, Released";
    for (length, written, events) in
        [(10, false, "1 moved 10"), (11, false, overrun), (11, true, "1 moved 11")]
    {
        let mut rig = Rig::ready(Roce, Config::new());
        rig.post(Receive, 10, 1);
        let mut completion = Completion::new(rig.posted[0].0.id, Status::SUCCESS);
        (completion.length, completion.written, completion.immediate) = (length, written, Some(5));
        rig.feed(Input::Completion(completion));
        if let Event::Completed { result: Ok(moved), .. } = rig.events[0] {
            assert_eq!((moved.immediate, moved.written), (Some(5), written));
        }
        assert_eq!(rig.events(), events);
    }
}

#[test]
fn on_iwarp_a_flush_is_a_disconnect_and_during_the_handshake_waits_for_its_reason() {
    let mut rig = Rig::ready(Iwarp, Config::new());
    rig.post(Receive, 1, 1);
    rig.complete(0, Status::FLUSHED, 0);
    assert_eq!(rig.events(), "Ended disconnected, 1 Flushed, Released");

    for (accepted, events) in [(false, "Ended rejected"), (true, "Ready, Ended disconnected")] {
        let mut rig = Rig::set_up(Iwarp, Config::new());
        rig.post(Receive, 1, 1);
        rig.proceed();
        rig.complete(0, Status::FLUSHED, 0);
        assert_eq!(rig.events(), "");
        let rejection = CmEvent::Rejected { status: -111, data: Vec::new() };
        rig.cm(if accepted { rig.executor.acceptance(Vec::new()) } else { rejection });
        assert_eq!(rig.events(), format!("{events}, 1 Flushed, Released"));
    }
}

#[test]
fn a_cancelled_operation_that_is_not_posted_ends_at_once_and_never_reaches_the_device() {
    let mut rig = Rig::set_up(Roce, Config::new());
    let operation = [1, 2, 3].map(|n| rig.post(Send, n, n.into()))[1];
    assert_eq!(rig.feed(Input::Interrupt { operation }), Reply::Done);
    assert_eq!(
        (&*rig.events(), rig.feed(Input::Interrupt { operation })),
        ("2 Interrupted", Reply::Stale)
    );
    assert_eq!(rig.connection().held().count(verbatim_core::Resource::Buffer), 2);
    rig.connect();
    assert_eq!(rig.posted.iter().map(|(_, row)| row[0].length).collect::<Vec<_>>(), [1, 3]);
    (0..2).for_each(|number| _ = rig.complete(number, Status::SUCCESS, 0));
    assert_eq!(rig.events(), "Ready, 1 moved 1, 3 moved 3");
}

#[test]
fn a_cancelled_operation_that_is_posted_keeps_its_buffer_until_the_device_lets_go() {
    let interrupted = WorkError::Interrupted { reason: Interruption::Cancelled, posted: true };
    for (status, expected) in [(Status::SUCCESS, None), (Status::FLUSHED, Some(interrupted))] {
        let mut rig = Rig::ready(Roce, Config::new());
        let operation = rig.post(Receive, 4, 1);
        rig.feed(Input::Interrupt { operation });
        assert!(matches!(rig.events[..], [Event::Interrupted { context: 1, .. }]));
        assert_eq!(rig.feed(Input::Interrupt { operation }), Reply::Stale);
        rig.complete(0, status, 4);
        let is_final =
            |it: &Event| matches!(it, Event::Completed { result, .. } if result.err() == expected);
        assert!(rig.events.iter().any(is_final), "{:?}", rig.events);
    }
}

#[test]
fn a_deadline_interrupts_its_operation_unless_that_ends_or_it_is_taken_away() {
    let mut rig = Rig::ready(Roce, Config::new());
    let operations = [1, 2, 3].map(|context| rig.post(Receive, 4, context));
    let at = rig.engine.now() + Duration::from_millis(5);
    for operation in operations {
        assert_eq!(rig.feed(Input::SetDeadline { operation, deadline: Some(at) }), Reply::Done);
    }
    rig.feed(Input::SetDeadline { operation: operations[2], deadline: None });
    rig.complete(0, Status::SUCCESS, 4);
    assert_eq!(rig.engine.wake(), Wake::At(at, WakeReason::OperationDeadline));
    rig.wait(5);
    assert!(matches!(rig.events[1], Event::Interrupted { reason: Interruption::TimedOut, .. }));
    assert_eq!((&*rig.events(), rig.engine.wake()), ("1 moved 4, 2 Interrupted", Wake::Idle));
    let late = Input::SetDeadline { operation: operations[0], deadline: Some(at) };
    assert_eq!(rig.feed(late), Reply::Stale);
}

#[test]
fn a_disconnect_is_announced_as_soon_as_a_receive_has_been_flushed() {
    let mut rig = Rig::ready(Roce, Config::new());
    rig.post(Receive, 4, 1);
    rig.held = "DestroyQp";
    rig.cm(CmEvent::Disconnected);
    assert_eq!(rig.events(), "");
    rig.complete(0, Status::FLUSHED, 0);
    assert_eq!(rig.events(), "Ended disconnected, 1 Flushed");
}

#[test]
fn a_completion_that_frees_no_place_does_not_make_a_full_queue_writable() {
    let mut rig = Rig::ready(Roce, Config::new().send_depth(2));
    (1..=2).for_each(|context| _ = rig.post(Read, 1, context));
    rig.offer(work(Send, &[1]), 3).unwrap_err();
    rig.complete(1, Status::SUCCESS, 0);
    assert_eq!(rig.events(), "");
}

#[test]
fn an_operation_that_was_never_accepted_cannot_be_interrupted() {
    let [mut rig, twin] = [(); 2].map(|()| Rig::ready(Roce, Config::new()));
    let operation = rig.post(Receive, 8, 1);
    assert!(rig.connection().can_interrupt(operation));
    assert!(!twin.connection().can_interrupt(operation));
}
