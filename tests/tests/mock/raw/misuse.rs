//! Bad input from the caller: a typed error, nothing changed, and nothing lost.

use std::time::Duration;

use verbatim_mock::{DeviceSpec, Profile};
use verbatim_rdma::{
    Access, Cause, Config, ConfigError, Descriptor, DescriptorError, EndpointConfig, Error,
    ListenConfig, Refusal, RemoteMemory, Setting, State, Target, Work,
};

use super::scene::*;

#[test]
fn a_config_that_cannot_work_is_refused_before_anything_is_allocated() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let bad = [
        (Config::new().timeout(Duration::ZERO), "the timeout is zero"),
        (Config::new().send_depth(0), "send_depth is 0, but must be from 1 to 32768"),
        (
            Config::new().receive_depth(u32::MAX),
            "receive_depth is 4294967295, but must be from 1 to 32768",
        ),
        (Config::new().retries(7), "retries is 7, but must be from 0 to 6"),
        (
            Config::new().private_data(vec![0; 1 << 20]),
            "private data is 1048576 bytes, but at most 251 fit",
        ),
    ];
    for (config, message) in bad {
        assert_eq!(scene.start(config).unwrap_err().to_string(), message);
    }
    let answer = Target::Answer(Box::new(Descriptor::new(0, 0)));
    assert_eq!(
        scene[CLIENT].connect(answer, Config::new()),
        Err(Refusal::from(DescriptorError::QueuePair(0)).into())
    );
    let address = scene.address;
    assert!(scene[CLIENT].listen(address, ListenConfig::new().max_pending(0)).is_err());
    assert!(scene.actions(CLIENT).is_empty() && scene[CLIENT].is_idle());
    scene.finish()
}

#[test]
fn what_only_the_device_can_refuse_ends_the_attempt_with_the_setting_and_the_limit() -> Checked {
    let mut scene =
        Scene::new(DeviceSpec::new(Profile::Roce).queue_depth(100).completion_queue_entries(150))?;
    let bad = [
        (
            Config::new().send_depth(101),
            ConfigError::AboveDevice { setting: Setting::SendDepth, value: 101, limit: 100 },
        ),
        (Config::new().receive_depth(100), ConfigError::QueuesTooDeep { entries: 164, limit: 150 }),
        (
            Config::new().private_data([0; 57]),
            ConfigError::PrivateDataTooLong { length: 57, limit: 56 },
        ),
    ];
    for (config, error) in bad {
        let client = scene.start(config)?;
        assert_eq!(scene.ended(client)?, Cause::Config(error));
    }
    let (client, _) = scene.link_with(Config::new().inline(4096).segments(32), Config::new(), 0)?;
    let capacity = scene[client].info(client.connection)?.capacity;
    assert_eq!((capacity.inline, capacity.segments), (64, 6), "these are lowered instead");
    scene.finish()
}

#[test]
fn a_loopback_address_is_refused_with_one_that_would_work() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let loopback = std::net::SocketAddr::from(([127, 0, 0, 1], 7471));
    let message =
        "rdma_cm cannot use a loopback address on this host's devices, but 10.0.0.2 would work";
    let client = scene.connect(CLIENT, loopback, Config::new())?;
    assert_eq!(scene.ended(client)?.to_string(), message);
    assert_eq!(
        scene.listen(CLIENT, loopback, ListenConfig::new()).unwrap_err().to_string(),
        message
    );
    scene.finish()
}

#[test]
fn a_host_with_no_device_or_no_route_gets_a_cause_with_a_remedy() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let bare = scene.add(scene.network.host_with([Profile::Roce; 0]), EndpointConfig::new())?;
    let (address, nowhere) = (scene.address, std::net::SocketAddr::from(([203, 0, 113, 1], 1)));
    let cases = [
        (bare, Target::Cm(address), "ip route get"),
        (bare, Target::Carrier(address), "bring a port up"),
        (CLIENT, Target::Cm(nowhere), "the peer is up"),
    ];
    for (node, target, remedy) in cases {
        let end = scene.connect(node, target, Config::new())?;
        let cause = scene.ended(end)?;
        assert!(cause.remedy().contains(remedy), "{cause}: {}", cause.remedy());
    }
    scene.finish()
}

#[test]
fn a_stale_or_foreign_handle_is_refused_by_every_call() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (removed, _) = scene.link(0)?;
    scene[removed].remove(removed.connection)?;
    scene.released(removed)?;
    let (client, server) = scene.link(0)?;
    let (stale, domain) = (Err(Error::from(Refusal::StaleHandle)), scene.domain(client)?);
    let foreign = scene.receive(server, 8, 0)?;
    let endpoint = &mut scene[client];
    for handle in [removed.connection, server.connection] {
        let results = [
            endpoint.close(handle),
            endpoint.remove(handle),
            endpoint.proceed(handle),
            endpoint.confirm(handle),
            endpoint.start(handle, Target::Offer),
            endpoint.state(handle).map(drop),
            endpoint.domain(handle).map(drop),
            endpoint.send(handle, domain.allocate(1)?, 0).map(drop).map_err(Error::from),
            endpoint
                .expose(handle, domain.register(vec![0])?, Access::RemoteRead, 0)
                .map(drop)
                .map_err(Error::from),
            endpoint.cancel(foreign),
        ];
        assert!(results.iter().all(|result| *result == stale), "{results:?}");
    }
    assert_eq!(endpoint.state(client.connection)?, State::Ready);
    drop(domain);
    scene.finish()
}

#[test]
fn work_that_does_not_fit_the_connection_comes_back_untouched() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (client, server) = scene.link(0)?;
    let (ours, theirs) = (scene.domain(client)?.pool(8, 16)?, scene.domain(server)?.pool(8, 1)?);
    let (eight, remote) =
        (|| ours.copy_of(b"12345678").unwrap(), |length| RemoteMemory::new(0, length, 0));
    let cases: [(Work, Error); 7] = [
        (Work::send(theirs.copy_of(b"12345678")?), Error::ForeignBuffer),
        (Work::receive(eight().freeze()), Error::ReadOnlyBuffer),
        (Work::read(eight().freeze(), remote(8)), Error::ReadOnlyBuffer),
        (Work::read(eight(), remote(9)), Error::OutOfBounds { needed: 9, available: 8 }),
        (
            Work::write(eight(), remote(7)),
            Refusal::RemoteTooShort { length: 8, available: 7 }.into(),
        ),
        (Work::receive(eight()).immediate(1), Refusal::ImmediateUnsupported.into()),
        (
            Work::send(Vec::from([(); 5].map(|()| eight()))),
            Refusal::TooManySegments { count: 5, limit: 4 }.into(),
        ),
    ];
    for (work, wanted) in cases {
        let (error, buffers) =
            scene[client].post(client.connection, work, 0).unwrap_err().into_parts();
        assert_eq!((error, buffers.is_empty()), (wanted, false));
    }
    assert_eq!((ours.available(), theirs.available()), (16, 1));
    scene.exchange(client, server)?;
    drop((ours, theirs));
    scene.finish()
}

#[test]
fn calls_out_of_turn_are_refused_and_a_close_is_final() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (target, refused) = (scene.target.clone(), |refusal: Refusal| Err(Error::from(refusal)));
    let endpoint = &mut scene[CLIENT];
    let connection = endpoint.open(Config::new())?;
    let buffer = endpoint.shared_domain(endpoint.devices()?[0].id)?.allocate(1)?;
    assert_eq!(
        endpoint.receive(connection, buffer, 0).map(drop).map_err(Error::from),
        refused(Refusal::NotSetUp)
    );
    assert_eq!(endpoint.proceed(connection), refused(Refusal::NotSetUp));
    endpoint.start(connection, target.clone())?;
    assert_eq!(
        endpoint.start(connection, target.clone()),
        refused(Refusal::WrongState { state: State::Connecting })
    );
    assert_eq!(endpoint.confirm(connection), refused(Refusal::NotAwaited));
    assert_eq!(endpoint.supply(connection, Descriptor::new(5, 5)), refused(Refusal::NotAwaited));
    endpoint.close(connection)?;
    assert_eq!(endpoint.start(connection, target), refused(Refusal::Closed));
    scene.finish()
}
