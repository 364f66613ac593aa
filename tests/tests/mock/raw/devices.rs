//! Ports, addresses, devices and hosts that fail.

use verbatim_core::action::{Action, Transition};
use verbatim_mock::{Fault, Profile, Resource};
use verbatim_rdma::failure::{Call, Errno};
use verbatim_rdma::path::PathPolicy;
use verbatim_rdma::{
    Cause, Config, EndpointConfig, Error, Event, Opcode, RetryPolicy, Setup, State, await_event,
};

use super::scene::*;

fn source_gid_indexes(scene: &mut Scene) -> Vec<u8> {
    let index = |action| match action {
        Action::ModifyQueuePair {
            transition: Transition::ReadyToReceive { route, .. }, ..
        } => Some(route.global?.source_index),
        _ => None,
    };
    scene.actions(CLIENT).into_iter().filter_map(index).collect()
}

#[test]
fn after_a_port_flap_each_attempt_looks_its_gid_up_again_and_a_missing_one_is_retried() -> Checked {
    for setup in [Setup::Cm, Setup::Carrier] {
        let mut scene = Scene::way((Profile::Roce, setup))?;
        let policy =
            RetryPolicy::new().attempts(u32::MAX).delays(10 * MS, 100 * MS).reconnect(true);
        let client = scene.start(Config::new().retry(policy).timeout(SECOND))?;
        scene.play(10 * MS)?;
        let (before, host) = (source_gid_indexes(&mut scene), scene.hosts[CLIENT].id());

        scene.network.strike(Fault::PortDown { host, device: 0 });
        scene.network.strike(Fault::RemoveAddress { host, device: 0 });
        assert_eq!(scene.ended(client)?, Cause::PortDown);
        scene.play(SECOND)?;
        scene.network.strike(Fault::PortUp { host, device: 0 });
        scene.play(3 * SECOND)?;
        assert_ne!(scene[client].state(client.connection)?, State::Ready);

        scene.network.strike(Fault::RestoreAddress { host, device: 0 });
        scene.play(3 * SECOND)?;
        assert_eq!(scene[client].state(client.connection)?, State::Ready, "{:?}", scene.inboxes);
        let after = source_gid_indexes(&mut scene);
        assert!(
            setup == Setup::Cm || (before.len() == 1 && after.last() != before.last()),
            "{after:?}"
        );
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_fault_of_one_device_ends_just_its_connections_and_the_endpoint_still_stops_cleanly() -> Checked
{
    type Strike = fn(verbatim_mock::HostId) -> Fault;
    let faults: [(Strike, Cause); 4] = [
        (|host| Fault::PortDown { host, device: 0 }, Cause::PortDown),
        (|host| Fault::RemoveAddress { host, device: 0 }, Cause::AddressLost),
        (|host| Fault::RemoveDevice { host, device: 0 }, Cause::DeviceLost),
        (|host| Fault::CompletionQueueError { host, nth: 0 }, Cause::CompletionQueueError),
    ];
    for (fault, wanted) in faults {
        let mut scene = Scene::new(Profile::Roce)?;
        let host = scene.network.host_with([Profile::Roce, Profile::Roce]);
        let (node, target) =
            (scene.add(host.clone(), EndpointConfig::new())?, scene.target.clone());
        let mut through = |device| {
            let config = Config::new().source(host.device_address(device, 0));
            scene.rig.link((node, config), (SERVER, Config::new()), target.clone(), 1)
        };
        let ((struck, _), (spared, peer)) = (through(0)?, through(1)?);
        scene.network.strike(fault(host.id()));

        assert_eq!(scene.ended(struck)?, wanted);
        assert!(wanted.is_retryable() && !wanted.remedy().is_empty());
        assert_eq!(scene.done(struck, Opcode::Receive)?.buffers.capacity(), 4096);
        assert!(scene.released(struck)?.is_empty(), "{wanted}");
        scene.exchange(spared, peer)?;
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_server_that_loses_its_device_hears_so_from_its_listener_and_stops_cleanly() -> Checked {
    for &profile in Profile::ALL {
        let mut scene = Scene::new(profile)?;
        let (_, server) = scene.link(2)?;
        scene.network.strike(Fault::RemoveDevice { host: scene.hosts[SERVER].id(), device: 0 });
        assert_eq!(
            await_event!(scene, SERVER, Event::ListenerClosed { cause, .. } => cause)?,
            Cause::DeviceLost
        );
        assert_eq!(scene.ended(server)?, Cause::DeviceLost);
        scene.shut_down()?;
    }
    Ok(())
}

#[test]
fn an_exhausted_host_limit_fails_only_the_new_connection_and_names_the_remedy() -> Checked {
    let limits = [
        (Setup::Cm, Resource::QueuePairs, Call::CreateQp, "close some connections"),
        (Setup::Cm, Resource::CmIds, Call::CreateId, "close some connections"),
        (Setup::Carrier, Resource::Sockets, Call::TcpConnect, "ulimit -n"),
        (Setup::Carrier, Resource::LockedMemory, Call::RegMr, "ulimit -l"),
    ];
    for (setup, resource, call, remedy) in limits {
        let mut scene = Scene::way((Profile::Roce, setup))?;
        let (client, server) = scene.link(0)?;
        scene.run_for(MS)?;
        let host = scene.hosts[CLIENT].clone();
        scene.network.strike(Fault::Limit {
            host: host.id(),
            resource,
            limit: Some(host.held(resource).max(1)),
        });
        let extra = scene.start(Config::new())?;
        let cause = scene.ended(extra)?;
        assert!(matches!(cause, Cause::Call(failure) if failure.call == call), "{cause}");
        assert!(cause.remedy().contains(remedy), "{cause}: {}", cause.remedy());
        scene.network.strike(Fault::Heal);
        scene.exchange(client, server)?;
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_registration_past_the_locked_memory_limit_says_how_much_and_what_to_do() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (client, _) = scene.link(0)?;
    let (host, resource) = (scene.hosts[CLIENT].id(), Resource::LockedMemory);
    scene.network.strike(Fault::Limit { host, resource, limit: Some(8 << 20) });
    let error = scene.domain(client)?.pool(1 << 20, 64).unwrap_err();
    assert!(matches!(error, Error::Registration { failure, .. } if failure.errno == Errno::ENOMEM));
    assert_eq!(
        error.to_string(),
        "registering 64 MiB failed (ibv_reg_mr: ENOMEM, out of memory): the limit is 8 MiB; \
         raise the locked-memory limit with `ulimit -l`, or register less"
    );
    scene.finish()
}

#[test]
fn connections_to_one_peer_take_turns_among_equal_paths_unless_one_is_named() -> Checked {
    let mut scene = Scene::way((Profile::Roce, Setup::Carrier))?;
    let port = verbatim_mock::DeviceSpec::new(Profile::Roce).subnet(0);
    let host = scene.network.host_with([port, port, Profile::Iwarp.into()]);
    let (node, target) = (scene.add(host, EndpointConfig::new())?, scene.target.clone());
    let second = scene[node].devices()?.remove(1);
    let mut device_with = |policy| -> Checked<_> {
        let (end, _) = scene.rig.link(
            (node, Config::new().path(policy)),
            (SERVER, Config::new()),
            target.clone(),
            0,
        )?;
        Ok(scene.domain(end)?.device())
    };
    let turns = [(); 4].map(|()| device_with(PathPolicy::new().round_robin(true)).unwrap());
    assert!(turns[0] != turns[1] && turns[..2] == turns[2..], "{turns:?}");
    for _ in 0..2 {
        assert_eq!(device_with(PathPolicy::new().device(&second.name))?, second.id);
    }
    scene.finish()
}
