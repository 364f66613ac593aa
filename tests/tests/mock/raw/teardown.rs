//! Closes that race, and teardown that could hang.

use verbatim_core::notice::CmEvent;
use verbatim_core::work::Queue;
use verbatim_mock::{DeviceSpec, Fault, Habits, Kind, Profile, Resource as Kernel};
use verbatim_rdma::failure::{Call, Errno};
use verbatim_rdma::{
    Access, Buffers, Cause, Config, Endpoint, Event, Opcode, Resource, State, Status, WorkError,
    await_event,
};

use super::scene::*;

#[test]
fn an_old_disconnect_cannot_reach_the_next_connection_in_its_slot() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (old, _) = scene.link(1)?;
    let attempt = scene.attempt(old);
    scene[old].remove(old.connection)?;
    scene.released(old)?;
    let (client, server) = scene.link(0)?;
    assert_eq!(client.connection.id().slot(), old.connection.id().slot());

    scene.inject(CLIENT, attempt, CmEvent::Disconnected);
    scene.exchange(client, server)?;
    assert_eq!(scene.story(old), ["Ended", "Completed"]);
    assert_eq!(scene[client].state(client.connection)?, State::Ready);
    assert_eq!(scene.hosts[CLIENT].held(Kernel::QueuePairs), 1);
    scene.finish()
}

#[test]
fn failures_in_any_order_and_repeated_give_one_end_with_the_first_cause() -> Checked {
    let status = Status::LOCAL_PROTECTION;
    let causes = [
        Cause::WorkFailed { opcode: Opcode::Receive, status },
        Cause::Disconnected,
        Cause::Unreachable { errno: Errno::ETIMEDOUT },
    ];
    for order in 0..81_usize {
        let mut scene = Scene::new(Profile::Roce)?;
        let (client, _) = scene.link(2)?;
        let (host, attempt) = (scene.hosts[CLIENT].id(), scene.attempt(client));
        // The queue pair outlasts all four.
        scene.hosts[CLIENT].delay(Call::DestroyQp, 0, SECOND);
        for kind in [order % 3, order / 3 % 3, order / 9 % 3, order / 27] {
            match kind {
                0 => scene.network.strike(Fault::WorkError {
                    host,
                    nth: 0,
                    queue: Queue::Receive,
                    status,
                }),
                1 => scene.inject(CLIENT, attempt, CmEvent::Disconnected),
                _ => scene.inject(CLIENT, attempt, CmEvent::Unreachable { status: -110 }),
            }
            scene.run_for(MS)?;
        }
        assert_eq!(scene.ended(client)?, causes[order % 3]);
        scene.run_for(3 * SECOND)?;
        assert_eq!(scene.story(client), ["Completed", "Completed", "Released"]);
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn messages_that_a_disconnect_overtook_come_first_and_teardown_needs_no_optional_event() -> Checked
{
    for way in WAYS {
        let mut scene = Scene::way(way)?;
        let (client, server) = scene.link(4)?;
        scene.hold(&[Kind::DisconnectReply]);
        scene.hosts[SERVER].fail(Call::Disconnect, 0, Errno::EINVAL);
        for number in 0..3 {
            scene.send(client, &[number], 0)?;
        }
        scene.run_alone(CLIENT);
        scene[client].close(client.connection)?;
        scene.run_alone(CLIENT);

        // The server has not been polled, and now finds the disconnect before any completion.
        scene.released(server)?;
        let ended = scene.inboxes[SERVER].iter().position(|it| matches!(it, Event::Ended { .. }));
        assert_eq!(ended, Some(3), "{way:?}");
        for number in 0..3 {
            assert_eq!(scene.contents(server, Opcode::Receive)?, [number]);
        }
        assert_eq!(scene.ended(server)?, Cause::Disconnected);
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn objects_can_be_destroyed_in_the_turn_that_fetched_their_events() -> Checked {
    let mut habits = Habits::default();
    habits.raises_events = true;
    let mut scene = Scene::new(DeviceSpec::new(Profile::InfiniBand).habits(habits))?;
    let deep = Config::new().send_depth(4000);
    let ends = [
        scene.link_with(deep.clone(), Config::new(), 0)?.0,
        scene.link_with(deep, Config::new(), 0)?.0,
    ];
    let host = scene.hosts[CLIENT].id();
    assert_eq!(scene.hosts[CLIENT].held(Kernel::CompletionQueues), 2);
    scene.network.strike(Fault::QueuePairError { host, nth: 0, announced: true });
    scene.network.strike(Fault::CompletionQueueError { host, nth: 0 });
    scene.network.strike(Fault::CompletionQueueError { host, nth: 1 });

    let now = scene.network.now();
    scene.run_alone(CLIENT);
    for end in ends {
        assert_eq!(scene.story(end), ["Ended", "Released"]);
    }
    assert!(scene.network.now().since(now) < MS);
    assert_eq!(scene.hosts[CLIENT].held(Kernel::CompletionQueues), 0);
    scene.finish()
}

#[test]
fn the_pool_returns_to_full_whether_all_some_or_none_of_the_sends_are_flushed() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (first, _) = scene.link(0)?;
    let pool = scene.domain(first)?.pool(256, 8)?;
    scene[first].share_domain(pool.domain().clone())?;
    for flushed in [8, 3, 0].into_iter().cycle().take(30) {
        let (client, server) = scene.link(0)?;
        scene.hold(&[Kind::Transmit, Kind::FlushSend]);
        for _ in 0..8 {
            scene[client].send(client.connection, pool.copy_of(&[1; 256])?, 0)?;
        }
        scene[client].flush();
        scene[server].remove(server.connection)?;
        scene.ended(client)?;
        scene.run_for(MS)?;
        for _ in 0..flushed {
            let flush = scene.network.held().into_iter().find(|it| it.kind() == Kind::FlushSend);
            assert!(scene.network.apply(flush.unwrap()));
        }
        scene.run_for(SECOND / 2)?;
        scene.inboxes[CLIENT].clear();
        assert_eq!(pool.available(), flushed, "the rest wait for the queue pair to be destroyed");

        scene.run_for(SECOND)?;
        scene.inboxes[CLIENT].clear();
        assert_eq!((pool.available(), scene.hosts[CLIENT].held(Kernel::QueuePairs)), (8, 1));
        scene[client].remove(client.connection)?;
        scene.network.release();
    }
    drop(pool);
    scene.finish()
}

#[test]
fn a_queue_pair_that_cannot_be_destroyed_leaks_its_buffers_and_says_so() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (client, _) = scene.link(0)?;
    let pool = scene.domain(client)?.pool(64, 2)?;
    scene[client].receive(client.connection, pool.allocate()?, 0)?;
    scene[client].expose(client.connection, pool.copy_of(b"open")?, Access::RemoteWrite, 0)?;
    scene.run_for(MS)?;
    scene.hold(&[Kind::FlushReceive]);
    scene.hosts[CLIENT].fail(Call::DestroyQp, 0, Errno::EBUSY);
    scene[client].close(client.connection)?;

    let done = scene.done(client, Opcode::Receive)?;
    assert!(matches!((done.result, done.buffers), (Err(WorkError::Leaked), Buffers::None)));
    await_event!(scene, CLIENT, Event::Revoked { result: Err(WorkError::Leaked), buffers: Buffers::None, .. } => ())?;
    assert_eq!(
        scene.released(client)?.to_string(),
        "1 protection domain, 1 completion queue, 1 queue pair, 1 memory region, 2 buffers"
    );
    assert_eq!((pool.available(), scene.hosts[CLIENT].held(Kernel::CmIds)), (0, 0));
    assert_eq!(scene[client].held(client.connection)?.count(Resource::Buffer), 0);
    Ok(())
}

#[test]
fn dropping_an_endpoint_frees_a_buffer_only_once_its_queue_pair_is_destroyed() -> Checked {
    for destroy_is_late in [false, true] {
        let mut scene = Scene::new(Profile::InfiniBand)?;
        let (client, server) = scene.link(0)?;
        let pool = scene.domain(client)?.pool(64, 1)?;
        let receive = scene[client].receive(client.connection, pool.allocate()?, 0)?;
        let token = verbatim_rdma::CancelToken::new();
        scene[client].tie(receive, &token)?;
        scene[client].flush();
        if destroy_is_late {
            scene.hosts[CLIENT].delay(Call::DestroyQp, 0, SECOND);
        }
        scene[CLIENT] = Endpoint::new(scene.hosts[CLIENT].backend())?;
        assert_eq!((pool.available(), token.pending()), (usize::from(!destroy_is_late), 0));
        assert_eq!(scene.ended(server)?, Cause::Disconnected);
    }
    Ok(())
}
