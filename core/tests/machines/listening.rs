//! Listeners, and the requests that are half open at them.

use std::time::Duration;

use verbatim_core::action::Action;
use verbatim_core::carrier::{CarrierNotice, Line};
use verbatim_core::device::GidKind;
use verbatim_core::failure::Errno;
use verbatim_core::handshake::Message;
use verbatim_core::id::{ListenerId, RequestId};
use verbatim_core::notice::{CmEvent, Greeting, Notice};
use verbatim_core::path::PeerPort;
use verbatim_core::work::Status;
use verbatim_core::{
    Config, Event, Input, ListenConfig, Refusal, RejectReason, Rejection, Reply, Setup, Target,
};

use crate::executor::{address, descriptor};
use crate::rig::{Rig, Roce, failure};

fn pending(rig: &Rig, listener: ListenerId) -> usize {
    rig.engine.listener(listener).unwrap().pending()
}

fn connect(device: &str) -> Message {
    let (kind, gid) = (GidKind::RoceV2, address(1).ip().into());
    let port = PeerPort { device: device.into(), port: 1, kind, gid, partition_key: None };
    Message::Connect { port, descriptor: descriptor(), data: b"hi".into() }
}

/// A listener over the carrier, and a line that it has accepted.
fn dialled() -> (Rig, Line) {
    let mut rig = Rig::new(Roce);
    let (listener, request) = (rig.listen(ListenConfig::new().setup(Setup::Carrier)), RequestId(1));
    assert_eq!((&*rig.actions(), &*rig.events()), ("QueryDevices LineListen", "Listening"));
    let (local, peer) = (address(1), address(2));
    rig.notice(Notice::Carrier(CarrierNotice::Accepted { listener, request, local, peer }));
    (rig, Line::Request(request))
}

#[test]
fn a_listener_that_fails_or_is_closed_at_any_step_releases_what_it_has() {
    for (held, made) in [("CreateId", false), ("Bind", true), ("Listen", true)] {
        for closes in [false, true] {
            let mut rig = Rig::new(Roce);
            rig.held = held;
            let listener = rig.listen(ListenConfig::new());
            assert_eq!(rig.engine.listener(listener).unwrap().address(), None);
            if closes {
                rig.feed(Input::Unlisten { listener });
                rig.release();
            } else {
                rig.answer(Err(failure(Errno::EADDRINUSE)));
            }
            assert_eq!(rig.actions().ends_with("DestroyId"), made || closes);
            assert_eq!(
                rig.events(),
                format!("ListenerClosed {}", if closes { "closed" } else { "call_failed" })
            );
            assert_eq!(rig.feed(Input::Unlisten { listener }), Reply::Stale);
        }
    }
}

#[test]
fn a_request_is_half_open_until_it_is_rejected_or_its_connection_is_ready() {
    let mut rig = Rig::new(Roce);
    let listener = rig.listen(ListenConfig::new().max_pending(2));
    let [first, second] = [1, 2].map(|number| rig.request(listener, number).unwrap());
    assert!(rig.request(listener, 3).is_none());
    let busy =
        Action::RejectRequest { request: RequestId(3), data: RejectReason::BUSY_DATA.into() };
    assert_eq!((rig.actions.pop(), &*rig.events()), (Some(busy), "Refused busy"));

    rig.open(Config::new(), Target::Request(first));
    rig.proceed();
    assert_eq!(pending(&rig, listener), 2);
    rig.cm(CmEvent::Established(Greeting::default()));
    assert_eq!(pending(&rig, listener), 1);

    let request = second.id();
    let reject =
        |n| Input::Answer { listener, request, rejection: Some(Rejection::Refused(vec![7; n])) };
    assert!(matches!(rig.give(reject(149)), Err(Refusal::Config(_))));
    assert_eq!([rig.feed(reject(148)), rig.feed(reject(1))], [Reply::Done, Reply::Stale]);
    assert_eq!(rig.actions.pop(), Some(Action::RejectRequest { request, data: vec![7; 148] }));
}

#[test]
fn the_listeners_deadline_bounds_a_request_whether_or_not_it_was_accepted() {
    let mut rig = Rig::new(Roce);
    let listener = rig.listen(ListenConfig::new().timeout(Duration::from_millis(50)));
    let [first, _] = [1, 2].map(|number| rig.request(listener, number).unwrap());
    rig.open(Config::new(), Target::Request(first));
    rig.wait(49);
    assert_eq!(rig.events(), "Setup");
    rig.wait(1);
    let events = rig.events();
    assert!(events.contains("Ended timed_out") && events.contains("Refused timed_out"), "{events}");

    rig.wait(1);
    rig.held = "AdoptRequest";
    let fresh = rig.request(listener, 3).unwrap();
    rig.open(Config::new(), Target::Request(fresh));
    rig.answer(Err(failure(Errno::ENOENT)));
    assert_eq!((&*rig.events(), pending(&rig, listener)), ("Ended request_gone, Released", 0));
}

#[test]
fn closing_rejects_every_request_before_the_id_goes_and_even_one_that_comes_later() {
    let mut rig = Rig::new(Roce);
    let listener = rig.listen(ListenConfig::new());
    rig.request(listener, 1);
    rig.held = "RejectRequest";
    rig.feed(Input::Unlisten { listener });
    assert!(rig.request(listener, 2).is_none());
    rig.answer(Err(failure(Errno::EIO)));
    assert_eq!(rig.actions(), "RejectRequest");
    rig.release();
    assert!(matches!(rig.events[..], [Event::ListenerClosed { leaked: true, .. }]));
    assert_eq!(rig.actions(), "DestroyId");

    let next = rig.listen(ListenConfig::new());
    assert_eq!((next.slot(), rig.engine.listeners().count()), (listener.slot(), 1));
    assert!(rig.request(listener, 3).is_none() && rig.actions() == "RejectRequest");
    assert_eq!(rig.notice(Notice::ListenerLost { listener }), Reply::Stale);
    rig.notice(Notice::ListenerLost { listener: next });
    assert_eq!(rig.events(), "ListenerClosed device_lost");
}

#[test]
fn an_acceptor_over_the_carrier_is_ready_when_the_probe_arrives() {
    let (mut rig, line) = dialled();
    rig.hear(line, &Message::Query);
    rig.hear(line, &connect("dev0"));
    let request = rig.take_request().unwrap();
    assert_eq!(
        (&*rig.actions(), &*request.arrival().greeting.data),
        ("QueryDevices SayPorts", &b"hi"[..])
    );
    rig.open(Config::new(), Target::Request(request));
    rig.proceed();
    let ladder =
        "LineAdopt AllocateDomain CreateCq CreateQp Init Register ReadyToReceive ReadyToSend";
    assert_eq!((rig.actions(), &*rig.events()), (format!("{ladder} SayAccept"), "Setup"));
    rig.complete(0, Status::SUCCESS, 5);
    assert_eq!(rig.events(), "Ready");
}

#[test]
fn a_peer_that_breaks_off_or_speaks_out_of_turn_is_turned_away_with_nothing_allocated() {
    let query = Message::Query.encode();
    for (bytes, closes, cause) in [
        (b"GET /".to_vec(), false, "handshake"),
        (connect("dev0").encode(), false, "handshake"),
        (query.repeat(2), false, "handshake"),
        (Message::Abort.encode(), false, "rejected"),
        (query[..3].to_vec(), true, "handshake"),
        (Vec::new(), true, "disconnected"),
    ] {
        let (mut rig, line) = dialled();
        rig.notice(Notice::Carrier(CarrierNotice::Received { line, bytes }));
        closes.then(|| rig.notice(Notice::Carrier(CarrierNotice::Closed { line, failure: None })));
        assert_eq!(rig.events(), format!("Refused {cause}"));
        assert_eq!(rig.actions().trim_start_matches("QueryDevices "), "SayReject LineClose");
    }
    let (mut rig, line) = dialled();
    rig.hear(line, &Message::Query);
    let Message::Connect { mut port, descriptor, data } = connect("other") else { unreachable!() };
    port.gid = address(3).ip().into();
    rig.hear(line, &Message::Connect { port, descriptor, data });
    assert_eq!(rig.events(), "Refused no_path");
}
