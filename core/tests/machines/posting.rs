//! What is accepted, and how it goes to the device.

use verbatim_core::failure::Errno;
use verbatim_core::notice::{CmEvent, Greeting};
use verbatim_core::work::Opcode::{Read, Receive, Send, Write};
use verbatim_core::work::{Queue, RemoteMemory, Status};
use verbatim_core::{Config, Input, Refusal, Target, Work};

use crate::executor::address;
use crate::rig::{Iwarp, Rig, Roce, failure, work};

fn with(mut work: Work<'static>, change: fn(&mut Work<'static>)) -> Work<'static> {
    change(&mut work);
    work
}

#[test]
fn work_at_each_limit_is_accepted_and_work_past_it_is_refused() {
    let (most, short) = (1 << 20, |it: &mut Work| it.remote = RemoteMemory::new(0, 9, 0));
    let immediate = |it: &mut Work| it.immediate = Some(1);
    let segments = |count, limit| Some(Refusal::TooManySegments { count, limit });
    let too_short = Some(Refusal::RemoteTooShort { length: 10, available: 9 });
    for (transport, work, refusal) in [
        (Roce, work(Send, &[1, 1, 0, 1, 1]), None),
        (Roce, work(Send, &[1; 5]), segments(5, 4)),
        (Roce, work(Receive, &[1; 5]), segments(5, 4)),
        (Roce, work(Read, &[1; 2]), None),
        (Roce, work(Read, &[1; 3]), segments(3, 2)),
        (Iwarp, work(Read, &[1; 2]), segments(2, 1)),
        (Roce, work(Write, &[most]), None),
        (
            Roce,
            work(Write, &[most, 1]),
            Some(Refusal::TooLong { length: (1 << 20) + 1, limit: most }),
        ),
        (Roce, work(Receive, &[most, 1]), None),
        (Roce, with(work(Write, &[9]), short), None),
        (Roce, with(work(Send, &[10]), short), None),
        (Roce, with(work(Write, &[10]), short), too_short),
        (Roce, with(work(Read, &[10]), short), too_short),
        (Roce, with(work(Send, &[]), immediate), None),
        (Roce, with(work(Read, &[1]), immediate), Some(Refusal::ImmediateUnsupported)),
        (Iwarp, with(work(Send, &[1]), immediate), Some(Refusal::ImmediateUnsupported)),
        (Roce, work(Receive, &[]), None),
        (Iwarp, work(Send, &[]), None),
        (Iwarp, work(Receive, &[0]), Some(Refusal::EmptyBuffer)),
    ] {
        let mut rig = Rig::ready(transport, Config::new());
        assert_eq!(rig.offer(work.clone(), 0).err(), refusal, "{work:?}");
    }
}

#[test]
fn work_is_refused_without_a_queue_pair() {
    let mut rig = Rig::new(Roce);
    rig.held = "Init";
    rig.open(Config::new(), Target::Cm(address(2)));
    assert_eq!(rig.offer(work(Send, &[1]), 0), Err(Refusal::NotSetUp));
    rig.close();
    assert_eq!(rig.offer(work(Send, &[1]), 0), Err(Refusal::Ended));
    rig.feed(Input::Remove { connection: rig.id });
    assert_eq!(rig.offer(work(Send, &[1]), 0), Err(Refusal::StaleHandle));
}

#[test]
fn a_request_has_its_works_segments_in_every_place_of_the_ring() {
    let mut rig = Rig::ready(Roce, Config::new().send_depth(3));
    for round in 0..5 {
        for length in [10 + round, 20 + round, 30 + round] {
            rig.offer(with(work(Write, &[length, 0, 99]), |it| it.immediate = Some(5)), 0).unwrap();
        }
        rig.settle();
        for (request, segments) in &rig.posted {
            let remote = (request.remote_address, request.remote_key, request.immediate);
            assert_eq!((remote, request.segments, segments[1].length), ((128, 2, Some(5)), 2, 99));
        }
        let lengths: Vec<_> = rig.posted.iter().map(|(_, segments)| segments[0].length).collect();
        assert_eq!(lengths, [10 + round, 20 + round, 30 + round]);
        for number in 0..3 {
            if rig.posted[number].0.signalled {
                rig.complete(number, Status::SUCCESS, 0);
            }
        }
        rig.posted.clear();
    }
}

#[test]
fn only_short_readable_data_goes_inline() {
    let opaque = with(work(Send, &[8]), |it| it.opaque = true);
    let works = [
        work(Send, &[64]),
        work(Write, &[1]),
        work(Send, &[65]),
        work(Send, &[]),
        work(Read, &[8]),
        opaque,
    ];
    let mut rig = Rig::ready(Roce, Config::new().inline(64));
    works.into_iter().for_each(|work| _ = rig.offer(work, 0).unwrap());
    rig.settle();
    let inline: Vec<_> = rig.posted.iter().map(|(request, _)| request.inline).collect();
    assert_eq!(inline, [true, true, false, false, false, false]);
}

#[test]
fn a_send_is_signalled_every_half_queue_at_the_end_of_a_batch_and_if_siw_does_not_copy_it() {
    for (transport, expected) in [(Roce, vec![7, 9]), (Iwarp, vec![2, 7, 9])] {
        let mut rig = Rig::ready(transport, Config::new().send_depth(16));
        for length in [1, 4095, 4096, 1, 1, 1, 1, 1, 1, 1] {
            rig.offer(work(Send, &[length]), 0).unwrap();
        }
        rig.settle();
        assert_eq!((0..10).filter(|&it| rig.posted[it].0.signalled).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_full_queue_says_once_when_it_has_room() {
    for opcode in [Send, Read, Receive] {
        let mut rig = Rig::ready(Roce, Config::new().send_depth(3).receive_depth(3));
        (0..3).for_each(|context| _ = rig.post(opcode, 1, context));
        assert_eq!(rig.offer(work(opcode, &[1]), 9), Err(Refusal::QueueFull));
        rig.complete(0, Status::SUCCESS, 1);
        rig.complete(1, Status::SUCCESS, 1);
        assert_eq!(rig.events(), "0 moved 1, Writable, 1 moved 1");
    }
}

#[test]
fn reads_wait_for_the_read_depth_and_a_fence_waits_for_them_all() {
    let mut rig = Rig::ready(Roce, Config::new().read_depths(2, 0));
    for work in [work(Read, &[1]), work(Send, &[1]), work(Read, &[1]), work(Read, &[1])] {
        rig.offer(work, 0).unwrap();
    }
    rig.offer(with(work(Send, &[1]), |it| it.fence = true), 0).unwrap();
    rig.settle();
    let mut posted = vec![rig.posted.len()];
    for read in [0, 2, 3] {
        rig.complete(read, Status::SUCCESS, 0);
        posted.push(rig.posted.len());
    }
    assert_eq!(posted, [3, 4, 4, 5]);
}

#[test]
fn a_read_for_a_peer_that_turns_out_to_serve_none_fails_alone() {
    let mut rig = Rig::set_up(Roce, Config::new());
    rig.post(Read, 1, 1);
    rig.post(Send, 1, 2);
    rig.proceed();
    rig.cm(CmEvent::ConnectResponse(Greeting::default()));
    assert_eq!((&*rig.events(), rig.posted.len()), ("Ready, 1 ReadsUnsupported", 1));
    assert_eq!(rig.offer(work(Read, &[1]), 3), Err(Refusal::ReadsUnsupported));
}

#[test]
fn an_iwarp_acceptor_holds_its_sends_until_it_has_received() {
    for (transport, first, held) in
        [(Iwarp, false, true), (Iwarp, true, false), (Roce, false, false)]
    {
        let mut rig = Rig::accepting(transport, Config::new().acceptor_sends_first(first));
        rig.cm(CmEvent::Established(Greeting::default()));
        rig.post(Send, 1, 1);
        assert_eq!(rig.posted.len() == 1, held);
        rig.complete(0, Status::SUCCESS, 1);
        assert_eq!(rig.posted.len(), 2);
    }
}

#[test]
fn what_the_device_did_not_take_was_never_posted() {
    let all = [
        "1 NotPosted, 2 NotPosted, 3 NotPosted",
        "1 Flushed, 2 NotPosted, 3 NotPosted",
        "1 Flushed, 2 Flushed, 3 NotPosted",
        "1 Flushed, 2 Flushed, 3 Flushed",
    ];
    // More than the whole batch is the whole batch.
    for (taken, fates) in (0..).zip(all).chain([(u32::MAX, all[3])]) {
        let mut rig = Rig::ready(Roce, Config::new());
        rig.post(Send, 1, 0);
        (1..=3).for_each(|context| _ = rig.offer(work(Send, &[1]), context));
        rig.give(Input::Flush).unwrap();
        let (attempt, failure) = (rig.attempt(), failure(Errno::ENOMEM));
        rig.feed(Input::PostFailed { attempt, queue: Queue::Send, taken, failure });
        rig.wait(1000);
        assert_eq!(rig.events(), format!("Ended call_failed, 0 Flushed, {fates}, Released"));
    }
}

#[test]
fn only_a_read_on_iwarp_registers_its_buffer() {
    let fenced = with(work(Send, &[1]), |it| it.fence = true);
    for (transport, work, actions) in
        [(Iwarp, work(Read, &[1]), "Register"), (Iwarp, fenced, ""), (Roce, work(Read, &[1]), "")]
    {
        let mut rig = Rig::ready(transport, Config::new());
        rig.offer(work, 0).unwrap();
        assert_eq!(rig.actions(), actions);
    }
}

#[test]
fn a_failed_post_waits_for_no_unsignalled_request_and_counts_only_once() {
    let mut rig = Rig::ready(Roce, Config::new());
    (1..=2).for_each(|context| _ = rig.offer(work(Send, &[1]), context));
    rig.give(Input::Flush).unwrap();
    rig.held = "DestroyQp";
    let (attempt, failure) = (rig.attempt(), failure(Errno::ENOMEM));
    rig.feed(Input::PostFailed { attempt, queue: Queue::Send, taken: 1, failure });
    assert_eq!(rig.actions(), "Disconnect DestroyQp");
    let ended = rig.connection().clone();
    rig.feed(Input::PostFailed { attempt, queue: Queue::Send, taken: 0, failure });
    assert_eq!(rig.connection(), &ended);
}
