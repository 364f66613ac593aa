//! Set-up with descriptors, carried by the user or over the carrier.

use verbatim_core::action::{Action, Memory, Protection, Route, Transition};
use verbatim_core::carrier::{CarrierNotice, Line};
use verbatim_core::device::{Mtu, ReadDepths};
use verbatim_core::failure::Errno;
use verbatim_core::handshake::{Descriptor, Message};
use verbatim_core::id::{DeviceId, DomainId, RequestId};
use verbatim_core::notice::{DeviceEvent, Notice, QueuePairEvent};
use verbatim_core::path::{self, PathPolicy};
use verbatim_core::work::{Opcode, Status};
use verbatim_core::{Config, Event, Input, Refusal, RejectReason, Reply, State, Target};

use crate::executor::{address, descriptor, device};
use crate::rig::{InfiniBand, Iwarp, Rig, Roce, failure, work};

fn supply(rig: &mut Rig, peer: Descriptor) -> Result<(), Refusal> {
    rig.give(Input::Supply { connection: rig.id, descriptor: Box::new(peer) })?;
    rig.settle();
    Ok(())
}

fn confirm(rig: &mut Rig) -> Result<(), Refusal> {
    rig.give(Input::Confirm { connection: rig.id }).map(drop)
}

fn transitions(rig: &Rig) -> Vec<Transition> {
    let of = |it: &Action| {
        if let Action::ModifyQueuePair { transition, .. } = *it { Some(transition) } else { None }
    };
    rig.actions.iter().filter_map(of).collect()
}

fn route(rig: &Rig) -> Route {
    if let Transition::ReadyToReceive { route, .. } = transitions(rig)[1] {
        route
    } else {
        panic!()
    }
}

fn answering(mut rig: Rig, config: Config, peer: Descriptor) -> Rig {
    rig.open(config, Target::Answer(Box::new(peer)));
    rig.proceed();
    rig
}

/// A connector over the carrier that has been through the first `steps` of the peer's messages.
fn dialling(steps: usize) -> (Rig, Line) {
    let mut rig = Rig::new(Roce);
    rig.open(Config::new().send_depth(1), Target::Carrier(address(2)));
    let line = Line::Attempt(rig.attempt());
    if steps > 0 {
        rig.hear(line, &ports());
        rig.proceed();
    }
    if steps > 1 {
        rig.hear(line, &acceptance());
    }
    if steps > 2 {
        rig.complete(0, Status::SUCCESS, 0);
    }
    (rig, line)
}

fn ports() -> Message {
    Message::Ports(path::offers(&[device(Roce, 2)], &PathPolicy::new(), address(2).ip()))
}

fn acceptance() -> Message {
    Message::Accept { descriptor: descriptor(), data: b"hi".into() }
}

#[test]
fn an_offer_takes_one_descriptor_after_its_own_and_then_the_users_word() {
    let mut rig = Rig::new(Roce);
    rig.open(Config::new(), Target::Offer);
    assert_eq!([supply(&mut rig, descriptor()), confirm(&mut rig)], [Err(Refusal::NotAwaited); 2]);
    rig.proceed();
    let Event::Descriptor { descriptor: own, .. } = rig.events[1].clone() else { panic!() };
    assert_eq!((own.validate(Some(Roce)), own.gid), (Ok(()), Some(address(1).ip().into())));
    assert!(matches!(supply(&mut rig, Descriptor::new(77, 0)), Err(Refusal::Descriptor(_))));

    let mut peer = descriptor();
    (peer.mtu, peer.reads) = (Mtu::B512, ReadDepths { issued: 2, served: 3 });
    assert_eq!(
        [supply(&mut rig, peer), supply(&mut rig, peer)],
        [Ok(()), Err(Refusal::NotAwaited)]
    );
    use Transition::{ReadyToReceive, ReadyToSend};
    assert!(matches!(transitions(&rig)[1..], [
        ReadyToReceive { mtu: Mtu::B512, peer_queue_pair: 77, peer_sequence: 1234, reads_served: 2, .. },
        ReadyToSend { sequence, reads_issued: 3, .. },
    ] if sequence == own.sequence && sequence != 0));
    assert_eq!(rig.events(), "Setup, Descriptor");
    assert_eq!((confirm(&mut rig), &*rig.events()), (Ok(()), "Ready"));
    rig.forget();
    rig.close();
    assert_eq!(rig.actions(), "DestroyQp DestroyCq ReleaseDomain");
    assert_eq!([supply(&mut rig, peer), confirm(&mut rig)], [Ok(()); 2]);
}

#[test]
fn other_ways_of_setting_up_take_no_descriptor_and_no_word() {
    let mut through_cm = Rig::set_up(Roce, Config::new().probe(true));
    through_cm.proceed();
    assert!(!through_cm.actions().contains("Register"));
    let probed = answering(Rig::new(Roce), Config::new().probe(true), descriptor());
    for mut rig in [through_cm, probed, dialling(1).0] {
        assert_eq!(
            [supply(&mut rig, descriptor()), confirm(&mut rig)],
            [Err(Refusal::NotAwaited); 2]
        );
    }
    let mut rig = Rig::new(Iwarp);
    rig.open(Config::new(), Target::Offer);
    assert_eq!(rig.events(), "Ended needs_cm, Released");
}

#[test]
fn the_path_keeps_to_the_policy_and_to_the_device_of_a_given_domain() {
    let elsewhere = Protection::Given { device: DeviceId(7), domain: DomainId(1) };
    let named = PathPolicy::new().device("other");
    for config in [Config::new().path(named), Config::new().protection(elsewhere)] {
        let mut rig = Rig::new(Roce);
        rig.open(config, Target::Offer);
        assert_eq!(rig.events(), "Ended no_path, Released");
    }
}

#[test]
fn a_route_is_global_on_roce_between_subnets_and_where_the_port_needs_it() {
    let config = || Config::new().traffic_class(32).service_level(5);
    let roce = route(&answering(Rig::new(Roce), config(), descriptor()));
    let global = roce.global.map(|it| (it.gid, it.source_index, it.traffic_class, it.hop_limit));
    assert_eq!((roce.port, roce.lid, roce.service_level), (1, 0, 5));
    assert_eq!(global, Some((address(2).ip().into(), 3, 32, 64)));

    for (needs, subnet, global) in [(false, 0, false), (true, 0, true), (false, 1, true)] {
        let (mut rig, mut peer) = (Rig::new(InfiniBand), descriptor());
        rig.executor.device.ports[0].needs_global_route = needs;
        peer.gid.as_mut().unwrap().0[7] = subnet;
        let route = route(&answering(rig, config(), peer));
        assert_eq!((route.lid, route.global.is_some()), (2, global));
    }
}

#[test]
fn only_the_probe_itself_proves_the_peer_and_it_takes_none_of_the_users_room() {
    for (length, events) in [(5, "Ready"), (4, "Ended handshake")] {
        let mut rig =
            answering(Rig::new(Roce), Config::new().probe(true).receive_depth(1), descriptor());
        rig.post(Opcode::Receive, 9, 1);
        let event = QueuePairEvent::CommunicationEstablished;
        rig.notice(Notice::QueuePair { attempt: rig.attempt(), event });
        assert_eq!(rig.events(), "Setup, Descriptor");
        assert_eq!(rig.connection().held().count(verbatim_core::Resource::Buffer), 1);
        rig.complete(0, Status::SUCCESS, length);
        assert!(rig.events() == events && rig.actions().contains("Deregister"));
        assert!(rig.offer(work(Opcode::Receive, &[1]), 2).is_err());
    }
}

#[test]
fn a_gid_that_moves_in_its_table_ends_a_connection_that_named_its_index() {
    let mut rig = answering(Rig::new(Roce), Config::new(), descriptor());
    for (index, events) in [(3, "Setup, Descriptor"), (4, "Ended address_lost, Released")] {
        rig.executor.device.ports[0].gids[0].index = index;
        rig.notice(Notice::Device { device: DeviceId(0), event: DeviceEvent::GidChanged(1) });
        assert_eq!(rig.events(), events);
    }
}

#[test]
fn a_connector_over_the_carrier_is_ready_when_its_probe_has_been_taken() {
    let (mut rig, _) = dialling(1);
    rig.post(Opcode::Send, 1, 1);
    assert_eq!(rig.posted.len(), 0);
    rig.hear(Line::Attempt(rig.attempt()), &acceptance());
    let ladder = "QueryDevices LineConnect SayQuery AllocateDomain CreateCq CreateQp Init Register";
    assert_eq!(rig.actions(), format!("{ladder} SayConnect ReadyToReceive ReadyToSend"));
    assert_eq!((&*rig.events(), rig.posted.len()), ("Setup", 1));
    rig.complete(0, Status::SUCCESS, 0);
    assert_eq!((&*rig.events(), rig.posted.len()), ("Ready", 2));
    assert_eq!(rig.connection().info().peer_data, b"hi");
}

#[test]
fn each_message_means_what_it_should_at_each_step_and_only_a_live_handshake_is_aborted() {
    let rejection = Message::Reject { reason: RejectReason::Busy, data: Vec::new() };
    for (steps, message, cause, aborts) in [
        (0, acceptance(), "handshake", true),
        (0, Message::Query, "handshake", true),
        (1, ports(), "handshake", true),
        (
            1,
            Message::Accept { descriptor: Descriptor::new(77, 0), data: vec![] },
            "handshake",
            true,
        ),
        (1, rejection.clone(), "busy", false),
        (2, acceptance(), "handshake", true),
        (2, rejection, "handshake", true),
        (2, Message::Abort, "rejected", false),
        (3, Message::Abort, "disconnected", false),
    ] {
        let (mut rig, line) = dialling(steps);
        rig.forget();
        rig.hear(line, &message);
        rig.wait(1000);
        assert_eq!(rig.events(), format!("Ended {cause}, Released"), "{steps} {message:?}");
        let actions = rig.actions();
        assert!(
            actions.contains("LineClose") && actions.contains("SayAbort") == aborts,
            "{actions}"
        );
    }
}

#[test]
fn a_closed_line_has_the_cause_that_fits_its_moment() {
    let refused = Some(failure(Errno::ECONNREFUSED));
    for (steps, bytes, failure, cause) in [
        (0, &b""[..], refused, "rejected"),
        (0, b"", None, "disconnected"),
        (0, b"VB", refused, "handshake"),
        (3, b"VB", refused, "disconnected"),
    ] {
        let (mut rig, line) = dialling(steps);
        rig.forget();
        let other = CarrierNotice::Closed { line: Line::Request(RequestId(1)), failure };
        assert_eq!(rig.notice(Notice::Carrier(other)), Reply::Stale);
        rig.notice(Notice::Carrier(CarrierNotice::Received { line, bytes: bytes.into() }));
        rig.notice(Notice::Carrier(CarrierNotice::Closed { line, failure }));
        assert_eq!(rig.events(), format!("Ended {cause}, Released"));
        assert!(rig.actions().starts_with("LineClose"));
    }
}

#[test]
fn a_probe_lies_in_scratch_memory() {
    let is_scratch = |it: &Action| matches!(it, Action::Register { memory: Memory::Scratch, .. });
    assert!(dialling(1).0.actions.iter().any(is_scratch));
}

#[test]
fn a_probe_is_one_signalled_send_into_one_receive() {
    // With a receive behind it, the probe is not the last of its batch.
    let mut acceptor = Rig::new(Roce);
    acceptor.held = "Register";
    acceptor.open(Config::new().probe(true), Target::Answer(Box::new(descriptor())));
    let (ticket, action) = acceptor.owed.pop_front().unwrap();
    let outcome = Ok(acceptor.executor.run(&action).0);
    acceptor.give(Input::Outcome { ticket, outcome }).unwrap();
    acceptor.post(Opcode::Receive, 9, 1);
    for (rig, opcode) in [(dialling(2).0, Opcode::Send), (acceptor, Opcode::Receive)] {
        let (request, segments) = &rig.posted[0];
        assert_eq!((request.opcode, request.signalled, request.segments), (opcode, true, 1));
        assert_eq!(segments[0].length, 5);
    }
}

#[test]
fn what_comes_after_the_end_is_not_looked_at() {
    let (mut rig, line) = dialling(1);
    rig.held = "SayAbort";
    rig.close();
    let ended = rig.connection().clone();
    rig.hear(line, &Message::Abort);
    assert_eq!((rig.connection(), ended.state()), (&ended, State::Closing));
    assert_eq!(confirm(&mut rig), Ok(()));

    let mut rig = Rig::new(Roce);
    rig.held = "QueryDevices";
    rig.open(Config::new(), Target::Offer);
    rig.close();
    rig.release();
    assert_eq!(rig.connection().info().attachment, None);
}
