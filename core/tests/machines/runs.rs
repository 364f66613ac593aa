//! Completions that are taken together, and events that wait in their ring, against one at a time.

use verbatim_core::work::Opcode::{Read, Receive, Send};
use verbatim_core::work::{Completion, Status};
use verbatim_core::{Config, Event, Input, Random};

use crate::rig::{Rig, Roce, work};

fn ready() -> Rig {
    Rig::ready(Roce, Config::new().send_depth(6).receive_depth(6).segments(3))
}

/// The next event, or `many` if they lie in a ring.
fn take(rig: &mut Rig, many: bool) -> Vec<Event> {
    let one = |(connection, slot)| (connection, std::slice::from_ref(slot));
    let run = if many { rig.engine.poll_successes() } else { rig.engine.poll_success().map(one) };
    let Some((connection, slots)) = run else {
        return rig.engine.poll_event().into_iter().collect();
    };
    let events = slots.iter().map(|slot| Event::Completed {
        connection,
        context: slot.context(),
        opcode: slot.opcode(),
        result: Ok(slot.transfer()),
    });
    events.collect()
}

#[test]
fn events_are_the_same_however_completions_are_grouped_and_however_late_they_are_taken() {
    let mut compared = 0;
    for seed in 0..100 {
        let (mut lazy, mut prompt, mut dice) = (ready(), ready(), Random::new(seed));
        let (mut events, mut posted, mut completed) = (Vec::new(), Vec::new(), 0);
        for context in 0..200 {
            let opcode = [Send, Receive, Receive, Read][dice.below(4) as usize];
            let work = work(opcode, &[3, 0, 5][..1 + dice.below(3) as usize]);
            let accepted = lazy.engine.poster(lazy.id).and_then(|mut it| it.post(&work, context));
            assert_eq!(accepted, prompt.offer(work, context));
            if dice.one_in(3) {
                while let Some(batch) = lazy.engine.flush() {
                    posted.extend(batch.iter().map(|(request, row)| (*request, row.to_vec())));
                }
                prompt.settle();
                assert_eq!(posted, prompt.posted);
            }
            if dice.one_in(5) {
                let signalled = posted[completed..].iter().filter(|(it, _)| it.signalled);
                let all: Vec<_> =
                    signalled.map(|(it, _)| Completion::new(it.id, Status::SUCCESS)).collect();
                let mut rest = &all[..];
                while let taken @ 1.. = lazy.engine.complete(rest) {
                    rest = &rest[taken..];
                }
                assert_eq!(rest, []);
                all.iter().for_each(|it| _ = prompt.give(Input::Completion(*it)));
                completed = posted.len();
            }
            if dice.one_in(4) {
                events.extend(take(&mut lazy, dice.one_in(2)));
            }
        }
        while lazy.engine.has_events() {
            events.extend(take(&mut lazy, true));
        }
        assert_eq!(events, prompt.events, "seed {seed}");
        compared += events.len();
    }
    assert!(compared > 10_000, "{compared}");
}

#[test]
fn completions_are_taken_up_to_one_that_fails_or_is_stale() {
    let mut rig = ready();
    (0..5).for_each(|context| _ = rig.post(Receive, 9, context));
    let of = |number: usize, status| Completion::new(rig.posted[number].0.id, status);
    let [first, second, third, fourth] = [0, 1, 2, 3].map(|it| of(it, Status::SUCCESS));
    let failed = of(2, Status::GENERAL);
    assert_eq!(rig.engine.complete(&[first, second, first, third]), 2);
    assert_eq!(rig.engine.complete(&[first, third]), 0);
    assert_eq!(rig.engine.complete(&[failed, fourth]), 1);
    rig.give(Input::Flush).unwrap();
    assert_eq!(rig.events(), "0 moved 0, 1 moved 0, Ended work_failed, 2 Failed");
}
