//! Registrations that belong to one attempt: exposures, and the sinks of iWARP reads.

use verbatim_core::action::{Access, Action, KeyConfig, Memory};
use verbatim_core::failure::Errno;
use verbatim_core::work::{Opcode, Status};
use verbatim_core::{Config, Event, ExposureId, Input, Refusal, Reply, Resource};

use crate::rig::{Iwarp, Rig, Roce, failure};

fn expose(rig: &mut Rig, context: u64, length: u64) -> Result<ExposureId, Refusal> {
    let input =
        Input::Expose { connection: rig.id, context, length, key: Access::RemoteRead.into() };
    let Reply::Exposure(exposure) = rig.give(input)? else { panic!() };
    rig.settle();
    Ok(exposure)
}

#[test]
fn an_exposure_has_a_key_of_its_own_and_returns_once_it_is_deregistered() {
    let mut rig = Rig::ready(Roce, Config::new());
    let [first, exposure] = [1, 2].map(|context| expose(&mut rig, context, 100).unwrap());
    assert!(matches!(
        rig.actions[1],
        Action::Register { memory: Memory::Operation(2), length: 100, .. }
    ));
    let Event::Exposed { exposure: named, remote, local_key, .. } = rig.events[1] else { panic!() };
    assert!(named == exposure && named != first);
    assert_eq!((remote.len(), remote.key()), (100, local_key + 1000));
    let held = rig.connection().held();
    assert_eq!([Resource::Region, Resource::Buffer].map(|it| held.count(it)), [2, 2]);
    assert!(held.to_string().ends_with("1 queue pair, 2 memory regions, 2 buffers"), "{held}");

    rig.forget();
    rig.held = "Deregister";
    (0..2).for_each(|_| assert_eq!(rig.feed(Input::Revoke { exposure }), Reply::Done));
    assert_eq!((&*rig.actions(), &*rig.events()), ("Deregister", ""));
    rig.release();
    assert_eq!((&*rig.events(), rig.feed(Input::Revoke { exposure })), ("2 Revoked", Reply::Stale));
    assert_eq!(rig.connection().held().count(Resource::Buffer), 1);
    rig.close();
    assert_eq!(rig.actions(), "Disconnect DestroyQp Deregister DestroyId DestroyCq ReleaseDomain");
    assert_eq!(rig.events(), "Ended closed, 1 Revoked, Released");
}

#[test]
fn a_registration_that_is_no_longer_wanted_when_it_arrives_is_never_announced() {
    for (closes, events) in [(false, "1 Revoked"), (true, "Ended closed, 1 Revoked, Released")] {
        let mut rig = Rig::ready(Roce, Config::new());
        rig.post(Opcode::Send, 1, 9);
        rig.held = "Register";
        let exposure = expose(&mut rig, 1, 100).unwrap();
        if closes {
            rig.close()
        } else {
            _ = rig.feed(Input::Revoke { exposure })
        }
        rig.release();
        rig.wait(1000);
        assert_eq!(rig.events().replace("9 Flushed, ", ""), events);
    }
}

#[test]
fn exposed_memory_is_leaked_if_its_key_or_its_queue_pair_cannot_be_destroyed() {
    for (held, leaked) in [
        ("Deregister", "1 memory region, 1 buffer"),
        ("DestroyQp", "1 completion queue, 1 queue pair, 1 memory region, 1 buffer"),
    ] {
        let mut rig = Rig::ready(Roce, Config::new());
        expose(&mut rig, 1, 100).unwrap();
        rig.held = held;
        rig.close();
        rig.forget();
        rig.answer(Err(failure(Errno::EBUSY)));
        assert_eq!(rig.events(), format!("1 Revoked Leaked, leaked 1 protection domain, {leaked}"));
    }
}

#[test]
fn an_exposure_that_is_empty_fails_or_is_one_too_many_leaves_the_connection_alone() {
    let mut rig = Rig::ready(Roce, Config::new());
    assert_eq!(expose(&mut rig, 1, 0), Err(Refusal::EmptyBuffer));
    rig.held = "Register";
    expose(&mut rig, 1, 1).unwrap();
    rig.answer(Err(failure(Errno::ENOMEM)));
    assert_eq!(rig.events(), "1 Revoked Registration");
    rig.release();
    (0..4096).for_each(|context| _ = expose(&mut rig, context, 1).unwrap());
    assert_eq!(expose(&mut rig, 0, 1), Err(Refusal::TooManyExposures { limit: 4096 }));
}

#[test]
fn an_iwarp_read_goes_through_a_registration_that_ends_before_its_event() {
    let mut rig = Rig::ready(Iwarp, Config::new());
    rig.post(Opcode::Send, 1, 0);
    rig.complete(0, Status::SUCCESS, 0);
    rig.forget();
    rig.held = "Register";
    rig.post(Opcode::Read, 100, 1);
    assert!(matches!(
        rig.actions[..],
        [Action::Register { length: 100, key: KeyConfig { access: Access::RemoteWrite, .. }, .. }]
    ));
    assert_eq!(rig.posted.len(), 1);
    rig.held = "Deregister";
    rig.settle();
    let sink = rig.posted[1].1[0];
    assert_eq!((sink.address, sink.length), (u64::from(sink.key) << 32, 100));
    rig.complete(1, Status::SUCCESS, 0);
    assert_eq!(rig.events(), "");
    rig.release();
    assert_eq!(rig.events(), "1 moved 100");
}

#[test]
fn an_iwarp_read_fails_or_leaks_with_its_registration() {
    for (held, event) in [("Register", "1 Registration"), ("Deregister", "1 Leaked")] {
        let mut rig = Rig::ready(Iwarp, Config::new());
        rig.held = held;
        rig.post(Opcode::Read, 100, 1);
        (held == "Deregister").then(|| rig.complete(0, Status::SUCCESS, 0));
        rig.answer(Err(failure(Errno::EBUSY)));
        assert_eq!(rig.events(), event);
    }
    let mut rig = Rig::ready(Iwarp, Config::new());
    rig.post(Opcode::Read, 100, 1);
    rig.held = "DestroyQp";
    rig.close();
    rig.wait(1000);
    rig.answer(Err(failure(Errno::EBUSY)));
    assert!(!rig.actions().contains("Deregister") && rig.events().contains("1 Leaked"));
}

#[test]
fn an_iwarp_read_that_is_cancelled_while_it_registers_ends_after_that() {
    let mut rig = Rig::ready(Iwarp, Config::new());
    rig.held = "Register";
    let operation = rig.post(Opcode::Read, 100, 1);
    rig.feed(Input::Interrupt { operation });
    assert!(matches!(rig.events[..], [Event::Interrupted { .. }]));
    rig.release();
    assert!(
        matches!(rig.events[1..], [Event::Completed { result: Err(error), .. }] if !error.may_have_run())
    );
    assert_eq!((&*rig.actions(), rig.posted.len()), ("Register Deregister", 0));
}
