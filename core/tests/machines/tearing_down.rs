//! From the first cause to the last release.

use verbatim_core::failure::Errno;
use verbatim_core::id::{CompletionQueueId, DeviceId};
use verbatim_core::notice::{CmEvent, DeviceEvent, Notice, QueuePairEvent};
use verbatim_core::time::{Instant, Wake, WakeReason};
use verbatim_core::work::{Opcode, Status};
use verbatim_core::{Config, Input, Reply, Resource, Target};

use crate::executor::address;
use crate::rig::{Iwarp, Rig, Roce, failure};

fn with_a_receive() -> Rig {
    let mut rig = Rig::ready(Roce, Config::new());
    rig.post(Opcode::Receive, 10, 1);
    rig
}

fn device(rig: &mut Rig, device: u32, event: DeviceEvent) {
    rig.notice(Notice::Device { device: DeviceId(device), event });
}

#[test]
fn what_arrives_after_a_close_is_released_with_the_rest() {
    for (held, released) in [
        ("CreateId", "DestroyId"),
        ("AllocateDomain", "DestroyId ReleaseDomain"),
        ("CreateCq", "DestroyId DestroyCq ReleaseDomain"),
        ("CreateQp", "DestroyQp DestroyId DestroyCq ReleaseDomain"),
    ] {
        let mut rig = Rig::new(Roce);
        rig.held = held;
        rig.open(Config::new(), Target::Cm(address(2)));
        rig.forget();
        rig.feed(Input::Cancel { connection: rig.id });
        rig.close();
        assert_eq!((&*rig.actions(), &*rig.events()), ("", "Ended cancelled"));
        rig.release();
        assert_eq!((&*rig.actions(), &*rig.events()), (released, "Released"));
    }
}

#[test]
fn posted_work_is_flushed_before_the_queue_pair_goes() {
    let mut rig = with_a_receive();
    rig.close();
    assert_eq!((&*rig.actions(), &*rig.events()), ("Disconnect Error", "Ended closed"));
    assert_eq!(rig.connection().held().count(Resource::Buffer), 1);
    rig.complete(0, Status::FLUSHED, 0);
    assert_eq!(rig.actions(), "DestroyQp DestroyId DestroyCq ReleaseDomain");
    assert_eq!((&*rig.events(), rig.engine.wake()), ("1 Flushed, Released", Wake::Idle));
    assert!(rig.connection().held().is_empty());
}

#[test]
fn work_that_never_flushes_comes_back_only_once_the_queue_pair_is_destroyed() {
    let mut rig = with_a_receive();
    rig.held = "DestroyQp";
    rig.close();
    rig.wait(999);
    let deadline = Wake::At(Instant::from_nanos(1_000_000_000), WakeReason::DrainDeadline);
    assert_eq!((&*rig.actions(), rig.engine.wake()), ("Disconnect Error", deadline));
    rig.wait(1);
    assert_eq!((&*rig.actions(), &*rig.events()), ("DestroyQp", "Ended closed"));
    rig.release();
    assert_eq!(rig.events(), "1 Flushed, Released");
}

#[test]
fn a_release_that_fails_leaks_that_and_what_it_depends_on() {
    let stuck = "1 Leaked, leaked 1 protection domain, 1 completion queue, 1 queue pair, 1 buffer";
    for (held, events) in [
        ("Disconnect", "1 Flushed, Released"),
        ("Error", "1 Flushed, Released"),
        ("DestroyQp", stuck),
        ("DestroyId", "1 Flushed, leaked 1 rdma_cm id"),
        ("DestroyCq", "1 Flushed, leaked 1 completion queue"),
        ("ReleaseDomain", "1 Flushed, leaked 1 protection domain"),
    ] {
        let mut rig = with_a_receive();
        rig.held = held;
        rig.close();
        rig.wait(1000);
        rig.answer(Err(failure(Errno::EIO)));
        rig.wait(1000);
        assert_eq!(rig.events(), format!("Ended closed, {events}"));
        assert_eq!(rig.actions().contains("ReleaseDomain"), held != "DestroyQp");
    }
}

#[test]
fn on_a_lost_device_nothing_is_waited_for_and_only_eio_means_gone() {
    for (errno, gone) in [(Errno::EIO, true), (Errno::EBUSY, false)] {
        let mut rig = with_a_receive();
        rig.held = "DestroyQp";
        device(&mut rig, 0, DeviceEvent::Lost);
        assert_eq!(
            (&*rig.actions(), &*rig.events()),
            ("Disconnect DestroyQp", "Ended device_lost")
        );
        rig.answer(Err(failure(errno)));
        assert_eq!(rig.events() == "1 Flushed, Released", gone);
    }
}

#[test]
fn only_a_fault_of_its_own_port_queue_or_queue_pair_ends_a_connection() {
    let mut rig = Rig::ready(Roce, Config::new());
    let (attempt, queue) = (rig.attempt(), rig.connection().info().completion_queue.unwrap());
    device(&mut rig, 1, DeviceEvent::Lost);
    device(&mut rig, 0, DeviceEvent::PortDown(2));
    device(&mut rig, 0, DeviceEvent::PortUp(1));
    rig.notice(Notice::CompletionQueueError { queue: CompletionQueueId(99) });
    assert_eq!(rig.events(), "");

    for (notice, cause) in [
        (Notice::Device { device: DeviceId(0), event: DeviceEvent::PortDown(1) }, "port_down"),
        (Notice::CompletionQueueError { queue }, "completion_queue_error"),
        (Notice::QueuePair { attempt, event: QueuePairEvent::Fatal }, "queue_pair_error"),
    ] {
        let mut rig = Rig::ready(Roce, Config::new());
        rig.notice(notice.clone());
        assert_eq!(rig.events(), format!("Ended {cause}, Released"));
        rig.notice(notice);
        assert_eq!(rig.events(), "");
    }
}

#[test]
fn a_changed_gid_table_ends_only_a_connection_whose_address_is_gone() {
    let mut rig = Rig::ready(Roce, Config::new());
    device(&mut rig, 0, DeviceEvent::GidChanged(2));
    assert_eq!(rig.actions(), "");
    rig.executor.device.ports[0].gids[0].index = 9;
    rig.held = "QueryDevices";
    (0..3).for_each(|_| device(&mut rig, 0, DeviceEvent::GidChanged(1)));
    rig.release();
    assert_eq!((&*rig.actions(), &*rig.events()), ("QueryDevices QueryDevices", ""));
    rig.executor.device.ports[0].gids[0].gid = address(9).ip().into();
    device(&mut rig, 0, DeviceEvent::GidChanged(1));
    assert_eq!(rig.events(), "Ended address_lost, Released");

    let mut rig = Rig::ready(Iwarp, Config::new());
    device(&mut rig, 0, DeviceEvent::GidChanged(1));
    assert_eq!(rig.actions(), "");
}

#[test]
fn a_message_that_a_disconnect_overtook_is_reported_before_the_end() {
    let mut rig = with_a_receive();
    rig.post(Opcode::Receive, 10, 2);
    rig.cm(CmEvent::Disconnected);
    assert_eq!((&*rig.actions(), &*rig.events()), ("Disconnect Error", ""));
    rig.complete(0, Status::SUCCESS, 4);
    assert_eq!(rig.events(), "1 moved 4");
    rig.complete(1, Status::FLUSHED, 0);
    assert_eq!(rig.events(), "Ended disconnected, 2 Flushed, Released");
}

#[test]
fn a_disconnect_is_answered_only_once_the_request_has_left() {
    for proceeded in [false, true] {
        let mut rig = Rig::set_up(Roce, Config::new());
        proceeded.then(|| rig.proceed());
        rig.cm(CmEvent::Disconnected);
        assert_eq!(rig.actions().contains("Disconnect"), proceeded);
    }
}

#[test]
fn news_of_an_earlier_attempt_is_stale() {
    let mut rig = with_a_receive();
    let attempt = rig.attempt();
    rig.cm(CmEvent::DeviceRemoval);
    rig.wait(1000);
    rig.feed(Input::Start { connection: rig.id, target: Target::Cm(address(2)) });
    rig.post(Opcode::Receive, 10, 2);
    let before = rig.engine.clone();
    assert_eq!(rig.notice(Notice::Cm { attempt, event: CmEvent::Disconnected }), Reply::Stale);
    assert_eq!((rig.complete(0, Status::FLUSHED, 0), &rig.engine), (Reply::Stale, &before));
}
