//! Set-up through rdma_cm.

use std::time::Duration;

use verbatim_core::action::{Action, Done, Protection, Transition};
use verbatim_core::device::{ReadDepths, Transport};
use verbatim_core::failure::Errno;
use verbatim_core::id::{DeviceId, DomainId};
use verbatim_core::notice::{CmEvent, Greeting, Notice, QueuePairEvent};
use verbatim_core::time::{Instant, Wake, WakeReason};
use verbatim_core::work::{Opcode, Status};
use verbatim_core::{
    Cause, Config, Event, Input, Refusal, RejectReason, Reply, State, Step, Target,
};

use crate::executor::{READS, address};
use crate::rig::{Iwarp, Rig, Roce, failure, work};

const QUEUE_PAIR: &str = "AllocateDomain CreateCq CreateQp Init";

fn dial(transport: Transport, config: Config, held: &'static str) -> Rig {
    let mut rig = Rig::new(transport);
    rig.held = held;
    rig.open(config, Target::Cm(address(2)));
    rig
}

#[test]
fn a_connector_climbs_its_transports_ladder() {
    let roce = ("SetOptions ", "Connect Init ReadyToReceive ReadyToSend Establish");
    for (transport, (options, rest)) in [(Roce, roce), (Iwarp, ("", "Connect"))] {
        let mut rig = dial(transport, Config::new(), "");
        assert_eq!(
            rig.actions(),
            format!("CreateId ResolveAddress {options}ResolveRoute {QUEUE_PAIR}")
        );
        assert!(rig.events() == "Setup" && rig.connection().setup_reached());
        assert_eq!(rig.connection().step(), Some(Step::AwaitSetup));
        rig.connect();
        assert_eq!((&*rig.actions(), &*rig.events()), (rest, "Ready"));
        let held = "1 rdma_cm id, 1 protection domain, 1 completion queue, 1 queue pair";
        assert_eq!(
            (rig.connection().held().to_string(), rig.engine.wake()),
            (held.into(), Wake::Idle)
        );
    }
}

#[test]
fn options_are_set_only_where_they_mean_something() {
    for (transport, expected) in [(Roce, Some(9)), (Iwarp, None)] {
        let rig = dial(transport, Config::new().traffic_class(32).ack_timeout(9), "");
        let (attempt, traffic_class) = (rig.attempt(), Some(32));
        assert_eq!(
            rig.actions[2],
            Action::SetOptions { attempt, traffic_class, ack_timeout: expected }
        );
    }
}

#[test]
fn each_side_learns_the_others_data_and_the_lesser_read_depths() {
    let mut rig = Rig::set_up(Roce, Config::new().read_depths(16, 4));
    rig.feed(Input::Proceed { connection: rig.id, data: Some(b"mine".into()) });
    let Some(Action::Connect { parameters, .. }) = rig.actions.pop() else { panic!() };
    assert_eq!(
        (&*parameters.data, parameters.reads),
        (&b"mine"[..], ReadDepths { issued: 8, served: 4 })
    );
    let theirs = Greeting::new(b"theirs".into(), ReadDepths { issued: 2, served: 6 });
    rig.cm(CmEvent::ConnectResponse(theirs));
    let (attempt, transition) = (rig.attempt(), Transition::ManagedReadyToSend { reads_issued: 2 });
    assert!(rig.actions.contains(&Action::ModifyQueuePair { attempt, transition }));
    rig.cm(CmEvent::ConnectResponse(Greeting::default()));
    let info = rig.connection().info();
    assert_eq!((&*info.peer_data, info.reads.served), (&b"theirs"[..], 4));

    let rig = Rig::accepting(Roce, Config::new().read_depths(3, 16));
    let info = rig.connection().info();
    assert_eq!((&*info.peer_data, info.reads), (&b"hi"[..], ReadDepths { issued: 3, ..READS }));
}

#[test]
fn good_news_out_of_turn_changes_nothing() {
    let news = |rig: &Rig| {
        let (mut attachment, local) = (rig.executor.attachment(), address(9));
        attachment.port = 9;
        let empty = Greeting::default;
        [
            CmEvent::Established(empty()),
            CmEvent::ConnectResponse(empty()),
            CmEvent::AddressResolved { attachment, local },
        ]
    };
    for transport in [Roce, Iwarp] {
        let mut rig = Rig::set_up(transport, Config::new());
        let before = rig.engine.clone();
        news(&rig).into_iter().for_each(|event| rig.cm(event));
        assert_eq!(rig.engine, before);

        rig.proceed();
        let before = rig.engine.clone();
        rig.cm(news(&rig)[usize::from(transport == Iwarp)].clone());
        assert_eq!(rig.engine, before, "the other transport's answer");
    }
    let mut rig = dial(Roce, Config::new(), "SetOptions");
    rig.cm(CmEvent::RouteResolved);
    rig.held = "ResolveRoute";
    rig.settle();
    rig.answer(Ok(Done::Nothing));
    assert_eq!(rig.connection().step(), Some(Step::AwaitRoute));
}

#[test]
fn news_that_overtakes_the_result_of_its_call_counts() {
    let mut rig = dial(Roce, Config::new(), "ResolveRoute");
    rig.cm(CmEvent::RouteResolved);
    rig.held = "Connect";
    rig.answer(Ok(Done::Nothing));
    rig.connect();
    assert_eq!(rig.events(), "Setup");
    rig.release();
    assert_eq!(rig.events(), "Ready");
}

#[test]
fn an_acceptor_is_ready_on_any_proof_that_the_peer_is() {
    let proofs: [(fn(&mut Rig), _, _); 3] = [
        (|rig| rig.cm(CmEvent::Established(Greeting::default())), "", "Ready"),
        (|rig| _ = rig.complete(0, Status::SUCCESS, 7), "NotifyEstablished", "Ready, 0 moved 7"),
        (
            |rig| {
                let event = QueuePairEvent::CommunicationEstablished;
                rig.notice(Notice::QueuePair { attempt: rig.attempt(), event });
            },
            "NotifyEstablished",
            "Ready",
        ),
    ];
    for (proof, actions, events) in proofs {
        let mut rig = Rig::accepting(Roce, Config::new());
        let ladder =
            format!("AdoptRequest SetOptions {QUEUE_PAIR} ReadyToReceive ReadyToSend Accept");
        assert_eq!((rig.actions(), &*rig.events()), (ladder, "Setup"));
        proof(&mut rig);
        assert_eq!((&*rig.actions(), &*rig.events()), (actions, events));
        rig.close();
        assert!(rig.actions().starts_with("Disconnect"));
    }
}

#[test]
fn the_request_waits_for_the_first_receives_and_sends_wait_for_ready() {
    let mut rig = Rig::set_up(Roce, Config::new());
    rig.offer(work(Opcode::Send, &[1]), 0).unwrap();
    rig.offer(work(Opcode::Receive, &[1]), 1).unwrap();
    rig.give(Input::Proceed { connection: rig.id, data: None }).unwrap();
    assert_eq!((&*rig.actions(), rig.connection().wake()), ("", Wake::Now));
    rig.settle();
    assert_eq!((&*rig.actions(), rig.posted.len()), ("Connect", 1));
    rig.cm(rig.executor.acceptance(Vec::new()));
    assert_eq!(rig.posted[1].0.opcode, Opcode::Send);
}

#[test]
fn each_kind_of_bad_news_has_its_cause() {
    let (status, errno) = (-110, Errno::ETIMEDOUT);
    let rejected = |status, data: &[u8], reason| {
        (
            CmEvent::Rejected { status, data: data.into() },
            Cause::Rejected { reason, data: data.into() },
        )
    };
    for (event, cause) in [
        (CmEvent::AddressError { status }, Cause::AddressUnresolved { errno }),
        (CmEvent::RouteError { status }, Cause::RouteUnresolved { errno }),
        (CmEvent::ConnectError { status }, Cause::ConnectFailed { errno }),
        (CmEvent::Unreachable { status }, Cause::Unreachable { errno }),
        (CmEvent::DeviceRemoval, Cause::DeviceLost),
        (CmEvent::Disconnected, Cause::Disconnected),
        rejected(4, b"", RejectReason::GaveUp),
        rejected(8, b"", RejectReason::NoListener),
        rejected(12, b"", RejectReason::BadPath),
        rejected(28, b"no", RejectReason::Refused),
        rejected(28, RejectReason::BUSY_DATA, RejectReason::Busy),
        rejected(-111, b"", RejectReason::NoListener),
        rejected(-111, b"no", RejectReason::Refused),
        rejected(-104, b"", RejectReason::Other(-104)),
    ] {
        let mut rig = Rig::set_up(Roce, Config::new());
        rig.proceed();
        rig.cm(event);
        let ended = Event::Ended { connection: rig.id, cause: Box::new(cause), retrying: false };
        assert_eq!((&rig.events[0], rig.connection().state()), (&ended, State::Closed));
    }
}

#[test]
fn the_deadline_ends_an_attempt_whose_call_still_blocks() {
    let mut rig = dial(Roce, Config::new().timeout(Duration::from_millis(50)), "CreateQp");
    let wake = Wake::At(Instant::from_nanos(50_000_000), WakeReason::ConnectDeadline);
    assert_eq!((rig.engine.wake(), rig.connection().wake()), (wake, wake));
    rig.wait(49);
    assert_eq!(rig.events(), "");
    rig.wait(1);
    let timed_out = Cause::TimedOut { step: Step::CreateQueuePair };
    assert!(matches!(&rig.events[..], [Event::Ended { cause, .. }] if **cause == timed_out));
}

#[test]
fn a_refused_inline_size_is_halved_until_there_is_none() {
    let mut rig = dial(Roce, Config::new().inline(128), "CreateQp");
    for inline in [128, 64, 32, 0] {
        assert!(
            matches!(rig.owed[0].1, Action::CreateQueuePair { capacity, .. } if capacity.inline == inline)
        );
        rig.answer(Err(failure(Errno::EINVAL)));
    }
    assert_eq!(rig.events(), "Ended call_failed, Released");
}

#[test]
fn a_config_that_the_device_cannot_meet_fails_before_anything_is_made_on_it() {
    let elsewhere = Protection::Given { device: DeviceId(7), domain: DomainId(1) };
    let here = Protection::Given { device: DeviceId(0), domain: DomainId(1) };
    for (config, fits) in [
        (Config::new().send_depth(256).receive_depth(44).segments(32), true),
        (Config::new().send_depth(257).receive_depth(1), false),
        (Config::new().send_depth(1).receive_depth(257), false),
        (Config::new().send_depth(256).receive_depth(45), false),
        (Config::new().private_data([1; 56]).protection(here), true),
        (Config::new().private_data([1; 57]), false),
        (Config::new().protection(elsewhere), false),
    ] {
        let mut rig = Rig::new(Roce);
        rig.executor.device.limits.completion_queue_entries = 300;
        rig.open(config, Target::Cm(address(2)));
        assert_eq!(rig.actions().contains("AllocateDomain"), fits);
        assert_eq!(rig.events(), if fits { "Setup" } else { "Ended config, Released" });
    }
    let mut rig = dial(Transport::Unsupported, Config::new(), "");
    assert_eq!(rig.events(), "Ended unsupported_device, Released");
}

#[test]
fn a_loopback_address_is_checked_against_the_devices_first() {
    let mut rig = Rig::new(Roce);
    rig.open(Config::new(), Target::Cm(([127, 0, 0, 1], 1).into()));
    assert_eq!((&*rig.actions(), &*rig.events()), ("QueryDevices", "Ended loopback, Released"));
}

#[test]
fn proceeding_early_twice_or_with_too_much_data_is_refused() {
    let mut rig = dial(Roce, Config::new(), "Init");
    let proceed =
        |rig: &mut Rig, n| rig.give(Input::Proceed { connection: rig.id, data: Some(vec![0; n]) });
    assert_eq!(proceed(&mut rig, 0), Err(Refusal::NotSetUp));
    assert!(!rig.connection().setup_reached());
    rig.release();
    assert!(matches!(proceed(&mut rig, 57), Err(Refusal::Config(_))));
    assert_eq!(proceed(&mut rig, 56), Ok(Reply::Done));
    assert_eq!(proceed(&mut rig, 0), Err(Refusal::WrongState { state: State::Connecting }));
    rig.close();
    assert_eq!(proceed(&mut rig, 0), Ok(Reply::Done));
}

#[test]
fn a_result_of_the_wrong_kind_ends_the_attempt_and_one_for_another_step_is_stale() {
    for held in ["AllocateDomain", "CreateCq", "CreateQp"] {
        let mut rig = dial(Roce, Config::new(), held);
        let mut ticket = rig.owed[0].0;
        ticket.step += 1;
        assert_eq!(rig.feed(Input::Outcome { ticket, outcome: Ok(Done::Nothing) }), Reply::Stale);
        rig.answer(Ok(Done::Nothing));
        assert_eq!(rig.events(), "Ended bad_outcome, Released");
    }
}
