//! Each shortcut is taken where it can be, and leaves the engine as the input that it stands for does.

use std::panic::{AssertUnwindSafe, catch_unwind};

use verbatim_core::id::ConnectionId;
use verbatim_core::work::Opcode::{Read, Receive, Send};
use verbatim_core::work::{Completion, Opcode, Segment, Status, WorkRequest};
use verbatim_core::{Config, Event, Input, Successes, Transfer, Work};

use crate::rig::{Rig, Roce, work};

/// Two engines with queues of six, one for the shortcuts and one for the inputs.
fn twins() -> [Rig; 2] {
    [(); 2].map(|()| {
        Rig::ready(Roce, Config::new().send_depth(6).receive_depth(6).segments(3).inline(8))
    })
}

const fn segment(length: u32) -> Segment {
    Segment { address: 64, length, key: 1 }
}

#[derive(Default)]
struct Taken(Vec<Event>);

impl Successes for Taken {
    fn take(
        &mut self,
        connection: ConnectionId,
        run: impl Iterator<Item = (u64, Opcode, Transfer)>,
    ) {
        self.0.extend(run.map(|(context, opcode, moved)| Event::Completed {
            connection,
            context,
            opcode,
            result: Ok(moved),
        }));
    }
}

/// Flushes by the shortcut alone.
fn try_flush(rig: &mut Rig) {
    let flushed = rig.engine.try_flush(|batch| {
        assert_eq!(batch.sole().is_some(), batch.len() == 1);
        rig.posted.extend(batch.iter().map(|(request, row)| (*request, row.to_vec())));
        Ok::<(), ()>(())
    });
    flushed.unwrap();
}

fn successes(rig: &Rig) -> Vec<Completion> {
    let signalled = rig.posted.iter().filter(|(request, _)| request.signalled);
    let success = |(request, row): &(WorkRequest, Vec<Segment>)| {
        let mut completion = Completion::new(request.id, Status::SUCCESS);
        completion.length = row[0].length;
        completion
    };
    signalled.map(success).collect()
}

#[test]
fn runs_are_posted_flushed_and_completed_all_round_the_ring() {
    for opcode in [Send, Receive] {
        let ([mut quick, mut general], queue) = (twins(), opcode.queue());
        // Each round fills the queue. A run ends where the eight places of the ring do.
        for runs in [vec![5], vec![1, 3], vec![3, 1], vec![5]] {
            let mut lengths = 5..11;
            for run in runs {
                let first = lengths.next().unwrap();
                quick.engine.try_post(quick.id, queue, segment(first), first.into()).unwrap();
                let mut asked = 0;
                quick.engine.try_post_more(quick.id, queue, |longest| {
                    assert_eq!(longest, if opcode == Send { 1 << 20 } else { u32::MAX });
                    asked += 1;
                    lengths.next().map(|length| (segment(length), length.into()))
                });
                assert_eq!(asked, run);
            }
            assert_eq!(quick.engine.try_post(quick.id, queue, segment(1), 0), None);
            (5..11).for_each(|it| {
                _ = general.offer(Work::new(opcode, &[segment(it)]), it.into()).unwrap()
            });
            try_flush(&mut quick);
            general.settle();
            assert_eq!((&quick.posted, &quick.engine), (&general.posted, &general.engine));

            let (completions, mut taken) = (successes(&quick), Taken::default());
            assert_eq!(quick.engine.try_complete(&completions, &mut taken), []);
            completions.iter().for_each(|it| _ = general.feed(Input::Completion(*it)));
            assert_eq!((&taken.0, &quick.engine), (&general.events, &general.engine));
            assert_eq!(taken.0.len(), 6);
            for rig in [&mut quick, &mut general] {
                rig.posted.clear();
                rig.forget();
            }
        }
    }
}

#[test]
fn a_post_that_is_empty_or_too_long_is_left_to_the_input() {
    let [mut rig, _] = twins();
    let most = 1 << 20;
    let mut takes =
        |length| rig.engine.try_post(rig.id, Send.queue(), segment(length), 0).is_some();
    assert_eq!([0, 1, most, most + 1].map(&mut takes), [false, true, true, false]);
}

#[test]
fn a_flush_is_left_to_the_input_before_ready_and_behind_any_entry_that_needs_care() {
    let [mut reading, mut late] = twins();
    reading.offer(work(Read, &[1]), 0).unwrap();
    let operation = late.offer(work(Receive, &[1]), 0).unwrap();
    late.give(Input::SetDeadline { operation, deadline: None }).unwrap();
    let mut early = Rig::set_up(Roce, Config::new());
    early.offer(work(Send, &[1]), 0).unwrap();
    for mut rig in [reading, late, early] {
        try_flush(&mut rig);
        assert!(rig.posted.is_empty() && rig.engine.wants_flush());
    }
}

#[test]
fn a_run_of_completions_ends_at_the_one_that_makes_a_full_queue_writable() {
    let [mut rig, _] = twins();
    (0..7).for_each(|context| _ = rig.offer(work(Receive, &[1]), context));
    rig.settle();
    let (completions, mut taken) = (successes(&rig), Taken::default());
    assert_eq!(rig.engine.try_complete(&completions, &mut taken), &completions[1..]);
    assert!(matches!(rig.engine.poll_event(), Some(Event::Writable { .. })));
}

#[test]
fn the_shortcuts_are_taken_again_once_an_entry_that_needed_care_has_gone() {
    let [mut rig, _] = twins();
    rig.post(Read, 1, 0);
    rig.complete(0, Status::SUCCESS, 0);
    rig.offer(work(Send, &[1]), 1).unwrap();
    try_flush(&mut rig);
    assert_eq!(rig.posted.len(), 2);
}

#[test]
fn a_run_keeps_what_it_had_taken_when_its_source_panics() {
    let [mut quick, mut general] = twins();
    quick.engine.try_post(quick.id, Send.queue(), segment(1), 0).unwrap();
    let mut only = Some((segment(2), 0));
    let next = |_| Some(only.take().expect("the source panics"));
    let run = AssertUnwindSafe(|| quick.engine.try_post_more(quick.id, Send.queue(), next));
    assert!(catch_unwind(run).is_err());
    (1..=2).for_each(|length| _ = general.offer(Work::new(Send, &[segment(length)]), 0).unwrap());
    assert_eq!(quick.engine, general.engine);
}
