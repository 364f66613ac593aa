//! Shared receive queues, where the conformance suite cannot reach: races, failures and refusals.

use verbatim_mock::{DeviceSpec, Fault, Habits, Kind, LatePost, Profile};
use verbatim_rdma::channel::ChannelConfig;
use verbatim_rdma::failure::{Call, Errno};
use verbatim_rdma::{
    Cause, Config, ConfigError, Domain, Error, Event, Opcode, Pool, Protection, Refusal, Setting,
    SharedQueue, SharedQueueConfig, WorkError, await_event,
};

use super::scene::*;

fn domain(scene: &Scene, node: usize) -> Checked<Domain> {
    Ok(scene[node].new_domain(scene[node].devices()?[0].id)?)
}

/// The server's queue, with `count` receives and its mark at that.
fn share(scene: &mut Scene, count: u32) -> Checked<(SharedQueue, Pool)> {
    let domain = domain(scene, SERVER)?;
    let config = SharedQueueConfig::new().depth(count).low_water(count);
    let (queue, pool) =
        (scene[SERVER].shared_queue(&domain, config)?, domain.pool(64, count as usize)?);
    while let Ok(buffer) = pool.allocate() {
        scene[SERVER].receive_shared(queue, buffer, 0)?;
    }
    Ok((queue, pool))
}

fn link(scene: &mut Scene, queue: SharedQueue) -> Checked<(End, End)> {
    scene.link_with(Config::new(), Config::new().shared_queue(queue), 0)
}

/// Each error that a receive came back with, the cause, and whether the queue was leaked.
fn closed(scene: &mut Scene) -> Checked<(Vec<WorkError>, Cause, bool)> {
    let (cause, leaked) = await_event!(scene, SERVER, Event::SharedQueueClosed { cause, leaked, .. } => (cause, leaked))?;
    let error = |it| if let Event::Unfilled { error, .. } = it { Some(error) } else { None };
    Ok((scene.inboxes[SERVER].drain(..).filter_map(error).collect(), cause, leaked))
}

#[test]
fn in_every_way_the_probe_takes_no_receive_and_messages_come_ahead_of_the_disconnect() -> Checked {
    for way in WAYS {
        let mut scene = Scene::way(way)?;
        let queue = share(&mut scene, 2)?.0;
        let (client, server) = link(&mut scene, queue)?;
        scene.run_for(MS)?;
        scene.polled[SERVER] = false;
        for _ in 0..2 {
            scene.send(client, b"last words", 0)?;
            scene.done(client, Opcode::Send)?.result?;
        }
        scene[client].close(client.connection)?;
        scene.run_for(MS)?;
        scene.polled[SERVER] = true;
        scene.run_for(MS)?;
        let story = scene.story(server);
        assert_eq!(story[..2], ["Completed"; 2], "{way:?}: {story:?}");
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_sender_that_finds_the_queue_empty_gets_through_once_it_is_refilled() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (queue, pool) = share(&mut scene, 1)?;
    let (client, server) = link(&mut scene, queue)?;
    scene.send(client, b"one", 0).and(scene.send(client, b"two", 0))?;
    assert_eq!(scene.contents(server, Opcode::Receive)?, b"one");
    await_event!(scene, SERVER, Event::LowWater { .. } => ())?;
    scene.run_for(SECOND)?;
    scene[SERVER].receive_shared(queue, pool.allocate()?, 0)?;
    assert_eq!(scene.contents(server, Opcode::Receive)?, b"two");
    Ok(())
}

#[test]
fn a_receive_that_a_dying_queue_pair_keeps_quiet_about_counts_as_gone_until_the_close() -> Checked {
    let mut habits = Habits::default();
    habits.late_post = LatePost::Lost;
    let mut scene = Scene::new(DeviceSpec::new(Profile::Roce).habits(habits))?;
    let (queue, pool) = share(&mut scene, 2)?;
    let (client, server) = link(&mut scene, queue)?;
    scene.send(client, b"heard", 0)?;
    scene.contents(server, Opcode::Receive)?;
    await_event!(scene, SERVER, Event::LowWater { .. } => ())?;
    scene[SERVER].receive_shared(queue, pool.allocate()?, 0)?;
    scene.network.strike(Fault::QueuePairError {
        host: scene.hosts[SERVER].id(),
        nth: 0,
        announced: true,
    });
    scene.released(server)?;
    await_event!(scene, SERVER, Event::LowWater { .. } => ())?;
    assert_eq!(pool.available(), 0);
    scene[SERVER].close_shared_queue(queue);
    assert_eq!(closed(&mut scene)?, (vec![WorkError::Flushed; 2], Cause::Closed, false));
    assert_eq!(pool.available(), 2);
    Ok(())
}

#[test]
fn a_message_that_overtakes_the_handshake_waits_for_ready() -> Checked {
    let mut scene = Scene::new(Profile::InfiniBand)?;
    let (queue, _pool) = share(&mut scene, 2)?;
    scene.hold(&[Kind::ReadyToUse]);
    let target = scene.target.clone();
    let client = scene.dial(CLIENT, target, Config::new())?;
    scene.send(client, b"early", 0)?;
    let server = scene.accept(SERVER, Config::new().shared_queue(queue))?;
    scene.set_up(server, 0)?;
    scene.run_for(MS)?;
    assert_eq!(scene.story(server), ["Ready", "Completed"]);
    Ok(())
}

#[test]
fn one_that_cannot_be_created_ends_the_connections_that_wait_for_it() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let target = scene.target.clone();
    scene.dial(CLIENT, target, Config::new())?;
    let request = scene.incoming(SERVER)?;
    scene.hosts[SERVER].fail(Call::CreateSrq, 0, Errno::ENOMEM);
    let (queue, _pool) = share(&mut scene, 2)?;
    let connection = scene[SERVER].accept(request, Config::new().shared_queue(queue))?;
    let ended = scene.ended(End { node: SERVER, connection })?;
    assert!(matches!(ended, Cause::Call(failure) if failure.call == Call::CreateSrq), "{ended}");
    let (errors, cause, _) = closed(&mut scene)?;
    assert_eq!((errors, cause), (vec![WorkError::NotPosted; 2], ended));
    let again = scene[SERVER].open(Config::new().shared_queue(queue));
    assert_eq!(again, Err(Refusal::StaleHandle.into()));
    Ok(())
}

#[test]
fn a_lost_device_gives_the_buffers_back_and_a_failed_destroy_leaks_them() -> Checked {
    for failing in [None, Some(Call::DestroySrq), Some(Call::DestroyQp)] {
        let mut scene = Scene::new(Profile::Roce)?;
        let (queue, pool) = share(&mut scene, 2)?;
        link(&mut scene, queue)?;
        let expected = if let Some(call) = failing {
            scene.hosts[SERVER].fail(call, 0, Errno::EBUSY);
            scene[SERVER].close_shared_queue(queue);
            ((vec![WorkError::Leaked; 2], Cause::Closed, true), 0)
        } else {
            scene.network.strike(Fault::RemoveDevice { host: scene.hosts[SERVER].id(), device: 0 });
            ((vec![WorkError::Flushed; 2], Cause::DeviceLost, false), 2)
        };
        assert_eq!((closed(&mut scene)?, pool.available()), expected);
    }
    Ok(())
}

#[test]
fn the_deepest_queue_takes_a_receive_with_as_many_buffers_as_it_was_made_for() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let domain = domain(&scene, SERVER)?;
    let config = SharedQueueConfig::new().depth(16_384).segments(2);
    let queue = scene[SERVER].shared_queue(&domain, config)?;
    let buffers = |count| (0..count).map(|_| domain.allocate(4)).collect::<Result<Vec<_>, _>>();
    let refused = scene[SERVER].receive_shared(queue, buffers(3)?, 0).map_err(Error::from);
    assert_eq!(refused, Err(Refusal::TooManySegments { count: 3, limit: 2 }.into()));
    scene[SERVER].receive_shared(queue, buffers(2)?, 0)?;
    let (client, server) = link(&mut scene, queue)?;
    scene.send(client, b"in two", 0)?;
    assert_eq!(scene.done(server, Opcode::Receive)?.buffers.len(), 6);
    Ok(())
}

#[test]
fn what_cannot_work_is_refused() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let ((queue, _pool), other) = (share(&mut scene, 1)?, domain(&scene, SERVER)?);
    let config = Config::new().shared_queue(queue);
    for (node, config, error) in [
        (
            SERVER,
            config.clone().channel(ChannelConfig::new()),
            Error::from(ConfigError::SharedChannel),
        ),
        (
            SERVER,
            config.clone().protection(Protection::Private),
            ConfigError::SharedQueueDomain.into(),
        ),
        (CLIENT, config, Refusal::StaleHandle.into()),
    ] {
        assert_eq!(scene[node].open(config), Err(error));
    }
    let foreign = scene[SERVER].receive_shared(queue, other.allocate(8)?, 0);
    assert_eq!(foreign.map_err(Error::from), Err(Error::ForeignBuffer));
    let above = ConfigError::AboveDevice { setting: Setting::Depth, value: 20_000, limit: 16_384 };
    assert_eq!(
        scene[SERVER].shared_queue(&other, SharedQueueConfig::new().depth(20_000)),
        Err(above.into())
    );

    let mut scene = Scene::new(DeviceSpec::new(Profile::Roce).without_shared_queues())?;
    let refused = share(&mut scene, 1).unwrap_err().downcast::<Error>()?;
    assert_eq!(*refused, Refusal::SharedQueuesUnsupported.into());
    Ok(())
}
