//! The limits of work queues, completion queues, reads and messages.

use verbatim_core::action::Action;
use verbatim_mock::{DeviceSpec, Fault, Kind, Profile};
use verbatim_rdma::failure::{Call, Errno, Failure};
use verbatim_rdma::{
    Access, Cause, Config, EndpointConfig, Error, Event, Opcode, Refusal, Work, WorkError,
    await_event,
};

use super::scene::*;

#[test]
fn ten_queues_full_of_one_kind_and_one_more_all_complete() -> Checked {
    const DEPTH: u64 = 16;
    for (&profile, opcode) in Profile::ALL
        .iter()
        .flat_map(|it| [Opcode::Send, Opcode::Write, Opcode::Read].map(|op| (it, op)))
    {
        let mut scene = Scene::new(profile)?;
        let shallow = Config::new().send_depth(DEPTH as u32);
        let (client, server) = scene.link_with(shallow, Config::new().receive_depth(161), 0)?;
        let region = scene.domain(server)?.expose(200, Access::RemoteReadWrite)?;
        let (pool, sinks) =
            (scene.domain(client)?.pool(200, 17)?, scene.domain(server)?.pool(200, 161)?);
        while let Ok(sink) = sinks.allocate() {
            scene[server].receive(server.connection, sink, 0)?;
        }
        scene[server].flush();
        let mut completed = 0..;
        for burst in [DEPTH; 10].into_iter().chain([1]) {
            for context in completed.start..completed.start + burst {
                let buffer = pool.copy_of(&[1; 200])?;
                let work = match opcode {
                    Opcode::Send => Work::send(buffer),
                    Opcode::Write => Work::write(buffer, region.remote()),
                    _ => Work::read(buffer, region.remote()),
                };
                scene[client].post(client.connection, work, context)?;
            }
            for context in completed.by_ref().take(burst as usize) {
                let done = scene.done(client, opcode)?;
                assert_eq!((done.context, done.result?.length), (context, 200));
            }
        }
        let signalled = scene.posted(CLIENT).iter().filter(|request| request.signalled).count();
        assert_eq!(
            signalled,
            if opcode == Opcode::Read { 161 } else { 21 },
            "{opcode} on {profile}"
        );
        drop((region, pool, sinks));
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_fixed_completion_queue_refuses_what_it_could_not_flush_and_its_error_ends_all_on_it() -> Checked
{
    for ruined in [false, true] {
        let mut scene = Scene::new(Profile::InfiniBand)?;
        let fixed = EndpointConfig::new().completion_queue_entries(48, 48).max_completion_queues(1);
        let node = scene.add(scene.network.host(Profile::InfiniBand), fixed)?;
        let (small, target) = (Config::new().send_depth(8).receive_depth(8), scene.target.clone());
        let mut ends = Vec::new();
        for _ in 0..3 {
            ends.push(
                scene
                    .rig
                    .link((node, small.clone()), (SERVER, Config::new()), target.clone(), 8)?
                    .0,
            );
        }
        let fourth = scene.connect(node, target, small)?;
        assert_eq!(scene.ended(fourth)?, Cause::Call(Failure::new(Call::CreateCq, Errno::ENOSPC)));

        scene.hold(&[Kind::Transmit]);
        for (&end, _) in ends.iter().flat_map(|end| (0..8).map(move |at| (end, at))) {
            scene.send(end, b"stuck", 0)?;
        }
        scene[node].flush();
        let host = scene.hosts[node].id();
        if ruined {
            scene.network.strike(Fault::CompletionQueueError { host, nth: 0 });
        } else {
            (0..3).for_each(|nth| {
                scene.network.strike(Fault::QueuePairError { host, nth, announced: false })
            });
            scene.network.advance_to(scene.network.now() + MS);
        }
        for end in ends {
            assert_eq!(
                scene.ended(end)?,
                if ruined { Cause::CompletionQueueError } else { Cause::Flushed }
            );
            assert!(scene.released(end)?.is_empty());
            assert_eq!(scene.story(end), ["Completed"; 16]);
        }
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn of_a_chain_that_is_partly_taken_each_request_ends_once_and_says_whether_it_ran() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (client, _) = scene.link(8)?;
    scene.hosts[CLIENT].fail(Call::PostSend, 3, Errno::ENOMEM);
    for context in 0..8 {
        scene.send(client, &[1; 200], context)?;
    }
    assert_eq!(scene.ended(client)?, Cause::Call(Failure::new(Call::PostSend, Errno::ENOMEM)));
    for context in 0..8 {
        let done = scene.done(client, Opcode::Send)?;
        assert_eq!((done.context, done.buffers.len()), (context, 200));
        assert_eq!(done.result == Err(WorkError::NotPosted), context >= 3, "{done:?}");
    }
    assert!(scene.released(client)?.is_empty());
    assert_eq!(scene.story(client), ["Completed"; 8], "only its receives are left");
    scene.finish()
}

#[test]
fn reads_past_the_lesser_depth_wait_and_a_depth_of_zero_refuses_them() -> Checked {
    let mut scene = Scene::new(Profile::InfiniBand)?;
    let depths = |depth| Config::new().read_depths(depth, depth);
    let (client, server) = scene.link_with(depths(16), depths(4), 0)?;
    let region = scene.domain(server)?.expose(8, Access::RemoteRead)?;
    let pool = scene.domain(client)?.pool(8, 32)?;
    scene[client].share_domain(pool.domain().clone())?;
    scene.hold(&[Kind::Acknowledge]);
    while let Ok(sink) = pool.allocate() {
        scene[client].read(client.connection, sink, region.remote(), 0)?;
    }
    scene.run_for(MS)?;
    assert_eq!(scene.posted(CLIENT).len(), 4);
    scene.network.release();
    for _ in 0..32 {
        assert_eq!(scene.contents(client, Opcode::Read)?, [0; 8]);
    }

    // One read is accepted before the peer's depth is known, and one is tried after.
    let client = scene.start(depths(16))?;
    scene.set_up(client, 0)?;
    scene[client].read(client.connection, pool.allocate()?, region.remote(), 0)?;
    let server = scene.accept(SERVER, depths(0))?;
    scene.set_up(server, 0)?;
    assert_eq!(scene.done(client, Opcode::Read)?.result, Err(WorkError::ReadsUnsupported));
    let refused = scene[client].read(client.connection, pool.allocate()?, region.remote(), 0);
    assert_eq!(refused.map_err(Error::from), Err(Refusal::ReadsUnsupported.into()));
    scene.exchange(client, server)?;
    drop((region, pool));
    scene.finish()
}

#[test]
fn a_transfer_past_the_ports_limit_is_refused_before_posting_and_the_connection_survives() -> Checked
{
    let mut scene = Scene::new(DeviceSpec::new(Profile::Roce).max_message(1000))?;
    let (client, server) = scene.link(8)?;
    let region = scene.domain(server)?.expose(2000, Access::RemoteReadWrite)?;
    for (length, vectored) in [999, 1000, 1001].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let remote = region.remote().slice(0, length as u64).unwrap();
        for opcode in [Opcode::Send, Opcode::Write, Opcode::Read] {
            let mut head = scene.buffer(client, &pattern(length, 0))?;
            let buffers: verbatim_rdma::Buffers = if vectored {
                let tail = head.split_off(500)?;
                vec![head, tail].into()
            } else {
                head.into()
            };
            let work = match opcode {
                Opcode::Send => Work::send(buffers),
                Opcode::Write => Work::write(buffers, remote),
                _ => Work::read(buffers, remote),
            };
            match scene[client].post(client.connection, work, 0) {
                Ok(_) => assert_eq!(
                    scene.done(client, opcode)?.result?.length.min(1000) as usize,
                    length
                ),
                Err(refused) => {
                    assert_eq!(
                        *refused.error(),
                        Refusal::TooLong { length: 1001, limit: 1000 }.into()
                    );
                    assert_eq!(refused.into_inner().len(), length);
                }
            }
        }
    }
    scene.send(server, b"alive", 0)?;
    assert_eq!(scene.contents(client, Opcode::Receive)?, b"alive");
    drop(region);
    scene.finish()
}

#[test]
fn a_reads_sink_is_opened_to_remote_writes_on_iwarp_only_and_only_while_it_reads() -> Checked {
    for &profile in Profile::ALL {
        let mut scene = Scene::new(profile)?;
        let (client, server) = scene.link(0)?;
        let region = scene.domain(server)?.expose(10, Access::RemoteReadWrite)?;
        let (source, sink) =
            (scene.buffer(client, b"0123456789")?, scene.buffer(client, &[0; 99])?);
        scene.actions(CLIENT);
        scene[client].write(client.connection, source, region.remote(), 0)?;
        scene[client].read(client.connection, sink, region.remote(), 0)?;
        assert_eq!(scene.contents(client, Opcode::Read)?, b"0123456789");
        let actions = scene.actions(CLIENT);
        let own_key = matches!(
            actions[..],
            [
                Action::Register {
                    key: verbatim_rdma::KeyConfig { access: Access::RemoteWrite, .. },
                    length: 10,
                    ..
                },
                Action::Deregister { .. }
            ]
        );
        assert!(
            if profile == Profile::Iwarp { own_key } else { actions.is_empty() },
            "{actions:?}"
        );
        scene.exchange(client, server)?;
        drop(region);
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_full_queue_says_once_when_it_has_room_again() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (client, _) = scene.link_with(Config::new().send_depth(1), Config::new(), 4)?;
    scene.send(client, b"fits", 0)?;
    for _ in 0..2 {
        let buffer = scene.buffer(client, b"does not")?;
        assert!(
            scene[client].send(client.connection, buffer, 0).unwrap_err().error().is_queue_full()
        );
    }
    await_event!(scene, CLIENT, Event::Writable { .. } => ())?;
    scene.send(client, b"fits", 0)?;
    scene.run_for(MS)?;
    assert_eq!(scene.story(client), ["Completed", "Completed"]);
    scene.finish()
}
