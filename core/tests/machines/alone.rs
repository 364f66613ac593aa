//! A connection with no engine before it, which must itself turn away what is not its own.

use verbatim_core::carrier::{CarrierNotice, Line};
use verbatim_core::failure::Errno;
use verbatim_core::id::AttemptId;
use verbatim_core::notice::{CmEvent, Notice, QueuePairEvent};
use verbatim_core::{
    Cause, Config, Connection, Event, Handled, Input, ListenConfig, Outbox, Refusal, State, Target,
};

use crate::executor::address;
use crate::rig::{Rig, Roce, failure};

fn opened(target: Target, held: &'static str) -> Connection {
    let mut rig = Rig::new(Roce);
    rig.held = held;
    rig.open(Config::new(), target);
    rig.connection().clone()
}

/// The worst that rdma_cm, the device and the carrier can say about `attempt`.
fn bad_news(attempt: AttemptId) -> [Notice; 4] {
    let line = Line::Attempt(attempt);
    [
        Notice::Cm { attempt, event: CmEvent::Disconnected },
        Notice::QueuePair { attempt, event: QueuePairEvent::Fatal },
        Notice::Carrier(CarrierNotice::Received { line, bytes: vec![0; 64] }),
        Notice::Carrier(CarrierNotice::Closed { line, failure: None }),
    ]
}

#[test]
fn it_takes_only_news_of_its_own_attempt_from_what_it_has_opened() {
    let (cm, carrier) = (Target::Cm(address(2)), Target::Carrier(address(2)));
    for (connection, expected) in [
        (opened(cm, ""), [true, true, false, false]),
        (opened(Target::Offer, ""), [false, true, false, false]),
        (opened(carrier.clone(), ""), [false, false, true, true]),
        (opened(carrier, "QueryDevices"), [false; 4]),
    ] {
        let takes =
            |news| connection.clone().notice(&news, &mut Outbox::default()) == Handled::Taken;
        assert_eq!(bad_news(connection.attempt()).map(takes), expected);
        assert_eq!(bad_news(AttemptId::new(0, 9)).map(takes), [false; 4]);
    }
}

fn adopting() -> Rig {
    let mut rig = Rig::new(Roce);
    let listener = rig.listen(ListenConfig::new());
    let request = rig.request(listener, 1).unwrap();
    rig.held = "AdoptRequest";
    rig.open(Config::new(), Target::Request(request));
    rig
}

#[test]
fn an_acceptor_that_adopts_an_id_has_no_line() {
    let rig = adopting();
    let [.., closed] = bad_news(rig.attempt());
    assert_eq!(rig.connection().clone().notice(&closed, &mut Outbox::default()), Handled::Stale);
}

#[test]
fn an_adoption_that_fails_means_that_the_peer_left_only_if_the_request_is_gone() {
    for (errno, cause) in [(Errno::ENOENT, "request_gone"), (Errno::ENOMEM, "call_failed")] {
        let mut rig = adopting();
        rig.answer(Err(failure(errno)));
        assert_eq!(rig.events(), format!("Ended {cause}, Released"));
    }
}

#[test]
fn it_closes_and_can_be_started_or_renewed_only_in_the_right_state() {
    let (mut connection, out) = (opened(Target::Offer, ""), &mut Outbox::default());
    let wrong = Err(Refusal::WrongState { state: State::Connecting });
    assert_eq!(connection.start(Target::Offer, 0, 0, out), wrong);
    assert_eq!(connection.renew(AttemptId::new(0, 1)), wrong);
    connection.close(out);
    assert!(matches!(&out.events[0], Event::Ended { cause, .. } if **cause == Cause::Closed));
    assert_eq!(connection.state().to_string(), "Closing");
    assert_eq!(connection.held().to_string().matches(", 1 ").count(), 2);
}

#[test]
fn private_data_that_no_device_could_carry_is_refused_at_the_start() {
    let mut rig = Rig::new(Roce);
    for (target, limit) in [(Target::Offer, 0), (Target::Carrier(address(2)), 56)] {
        let mut open = |length| {
            let config = Box::new(Config::new().private_data(vec![0; length]));
            rig.give(Input::Open { config, target: Some(target.clone()) }).is_ok()
        };
        assert_eq!([open(limit), open(limit + 1)], [true, false]);
    }
}
