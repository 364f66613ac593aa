//! What an engine's connections have in common: slots, completion queues and the clock.

use verbatim_core::action::Action;
use verbatim_core::failure::Errno;
use verbatim_core::notice::Notice;
use verbatim_core::time::{Instant, Wake, WakeReason};
use verbatim_core::work::Opcode;
use verbatim_core::{Config, EngineConfig, Event, Input, Refusal, Target};

use crate::executor::address;
use crate::rig::{Rig, Roce, failure};

/// Opens a connection that needs 10 completion entries, and gives the size of any new queue.
fn open(rig: &mut Rig) -> Option<u32> {
    rig.forget();
    rig.open(Config::new().send_depth(6).receive_depth(4), Target::Cm(address(2)));
    rig.actions.iter().find_map(|action| match *action {
        Action::CreateCompletionQueue { entries, .. } => Some(entries),
        _ => None,
    })
}

fn with_queues(first: u32, max: u32) -> Rig {
    let config = EngineConfig::new().completion_queue_entries(first, max);
    Rig::with(Roce, config.max_completion_queues(3))
}

#[test]
fn connections_share_a_queue_while_it_has_room_and_each_new_one_is_larger() {
    let mut rig = with_queues(5, 30);
    let sizes = [(); 6].map(|()| open(&mut rig));
    assert_eq!(sizes, [Some(10), Some(20), None, Some(30), None, None]);
    assert_eq!((open(&mut rig), &*rig.events()), (None, "Ended call_failed, Released"));
    assert_eq!(rig.engine.completion_queues(), 3);
}

#[test]
fn a_queue_goes_with_its_last_user_and_keeps_the_room_of_completions_that_never_came() {
    for (lost, next) in [(false, None), (true, Some(80))] {
        let mut rig = with_queues(20, 100);
        open(&mut rig);
        let first = rig.id;
        open(&mut rig);
        lost.then(|| rig.post(Opcode::Receive, 1, 0));
        rig.close();
        rig.wait(1000);
        assert!(!rig.actions().contains("DestroyCq"));
        assert_eq!(open(&mut rig), next);
        rig.close();
        rig.feed(Input::Close { connection: first });
        assert!(rig.actions().contains("DestroyCq") && rig.engine.completion_queues() == 0);
    }
}

#[test]
fn all_who_wait_for_a_new_queue_share_its_fate_and_nobody_joins_a_ruined_one() {
    for (fails, events) in [
        (false, "Setup, Setup"),
        (true, "Ended call_failed, Ended call_failed, Released, Released"),
    ] {
        let mut rig = with_queues(20, 100);
        rig.held = "CreateCq";
        assert_eq!([open(&mut rig), open(&mut rig)], [Some(20), None]);
        if fails {
            rig.answer(Err(failure(Errno::ENOMEM)))
        } else {
            rig.release()
        }
        assert_eq!((&*rig.events(), rig.engine.completion_queues()), (events, usize::from(!fails)));
    }
    let mut rig = with_queues(20, 100);
    open(&mut rig);
    rig.held = "DestroyQp";
    rig.notice(Notice::CompletionQueueError {
        queue: rig.connection().info().completion_queue.unwrap(),
    });
    assert_eq!(open(&mut rig), Some(20));
}

#[test]
fn a_slot_is_free_once_its_connection_is_both_removed_and_released() {
    let mut rig = Rig::with(Roce, EngineConfig::new().max_connections(1));
    let another = || Input::Open { config: Box::default(), target: None };
    open(&mut rig);
    let connection = rig.id;
    rig.held = "DestroyId";
    rig.feed(Input::Remove { connection });
    assert_eq!(rig.give(another()), Err(Refusal::TooManyConnections { limit: 1 }));
    rig.release();
    assert_eq!((rig.engine.connection(connection), rig.engine.connections().count()), (None, 0));
    open(&mut rig);
    assert!(rig.id.slot() == 0 && rig.id != connection);
    assert_eq!(rig.give(Input::Close { connection }), Err(Refusal::StaleHandle));
}

#[test]
fn a_users_timer_can_be_moved_and_cleared_and_time_never_goes_back() {
    let (mut rig, at) = (Rig::new(Roce), Instant::from_nanos);
    for (key, time) in [(1, Some(5)), (2, Some(6)), (1, Some(8)), (3, Some(7)), (2, None)] {
        rig.feed(Input::SetTimer { key, at: time.map(at) });
    }
    assert_eq!(rig.engine.wake(), Wake::At(at(7), WakeReason::UserTimer));
    [8, 2].into_iter().for_each(|now| _ = rig.feed(Input::Tick { now: at(now) }));
    assert_eq!(rig.events, [3, 1].map(|key| Event::Timer { key }));
    assert_eq!((rig.engine.now(), rig.engine.next_deadline()), (at(8), None));
}
