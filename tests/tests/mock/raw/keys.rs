//! Invalidation, where the conformance suite cannot reach: races, failures and refusals.

use verbatim_mock::{DeviceSpec, Fault, Kind, Profile};
use verbatim_rdma::failure::{Call, Errno};
use verbatim_rdma::{
    Access, Cause, Config, Error, Event, Exposure, KeyConfig, Opcode, Refusal, RemoteMemory, Work,
    WorkError, await_event,
};

use super::scene::*;

const KEY: KeyConfig = KeyConfig::new(Access::RemoteWrite).invalidatable(true);

fn expose(scene: &mut Scene, end: End, key: KeyConfig) -> Checked<Result<Exposure, Error>> {
    let buffer = scene.buffer(end, &[0; 8])?;
    Ok(scene[end].expose(end.connection, buffer, key, 0).map_err(Error::from))
}

fn invalidate(scene: &mut Scene, from: End, owner: usize) -> Checked {
    let remote = await_event!(scene, owner, Event::Exposed { remote, .. } => remote)?;
    let message = scene.buffer(from, b"done")?;
    Ok(scene[from].post(from.connection, Work::send_invalidate(message, remote), 0).map(drop)?)
}

#[test]
fn the_news_comes_right_ahead_of_its_message_and_the_buffer_once_though_it_is_revoked_too()
-> Checked {
    let mut scene = Scene::new(Profile::InfiniBand)?;
    let (client, server) = scene.link(1)?;
    let exposure = expose(&mut scene, client, KEY)??;
    scene.hosts[CLIENT].delay(Call::DeregMr, 0, SECOND);
    invalidate(&mut scene, server, CLIENT)?;
    scene.run_for(MS)?;
    scene[client].revoke(exposure)?;
    assert_eq!(scene.story(client), ["Invalidated", "Completed"]);
    scene.run_for(2 * SECOND)?;
    assert_eq!(scene.story(client), ["Revoked"]);
    scene.finish()
}

#[test]
fn invalidating_a_plain_key_or_another_connections_ends_only_the_one_that_tried() -> Checked {
    for key in [KEY, KEY.invalidatable(false)] {
        let mut scene = Scene::new(Profile::Roce)?;
        let device = scene[SERVER].devices()?[0].id;
        scene[SERVER].shared_domain(device)?;
        let ((stranger, target), (client, server)) = (scene.link(1)?, scene.link(0)?);
        expose(&mut scene, server, key)??;
        invalidate(&mut scene, stranger, SERVER)?;
        assert!(matches!(scene.ended(target)?, Cause::WorkFailed { opcode: Opcode::Receive, .. }));
        scene.exchange(client, server)?;
        assert!(scene.story(server).is_empty());
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_bind_takes_a_place_in_the_send_queue_and_gives_it_back_if_the_registration_fails() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (client, server) = scene.link_with(Config::new().send_depth(1), Config::new(), 0)?;
    scene.hosts[CLIENT].fail(Call::RegMr, 1, Errno::ENOMEM);
    expose(&mut scene, client, KEY)??;
    assert_eq!(expose(&mut scene, client, KEY)?, Err(Refusal::QueueFull.into()));
    let result = await_event!(scene, CLIENT, Event::Revoked { result, .. } => result)?;
    assert!(matches!(result, Err(WorkError::Registration(_))), "{result:?}");
    assert_eq!(scene.story(client), ["Writable"]);
    scene.exchange(client, server)?;
    scene.finish()
}

#[test]
fn a_window_whose_bind_never_completes_still_goes_before_its_queue_pair() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (client, _) = scene.link(0)?;
    scene.hold(&[Kind::Acknowledge]);
    expose(&mut scene, client, KEY)??;
    scene.run_for(MS)?;
    scene.network.strike(Fault::CompletionQueueError { host: scene.hosts[CLIENT].id(), nth: 0 });
    assert!(scene.released(client)?.is_empty());
    assert_eq!(scene.story(client), ["Ended", "Revoked"]);
    scene.finish()
}

#[test]
fn what_a_device_cannot_do_is_refused_and_the_connection_goes_on() -> Checked {
    let mut scene = Scene::new(DeviceSpec::new(Profile::Roce).without_invalidation())?;
    let (client, server) = scene.link(0)?;
    assert_eq!(expose(&mut scene, client, KEY)?, Err(Refusal::InvalidationUnsupported.into()));
    let mut page = scene.domain(client)?.allocate(1 << 16)?;
    page.resize(1 << 16, 0)?;
    let last = KeyConfig::new(Access::RemoteRead).address(u64::MAX << 16);
    let exposed = scene[client].expose(client.connection, page, last, 0).map_err(Error::from);
    assert_eq!(exposed, Err(Refusal::AddressUnsupported.into()));
    let work = || Work::send_invalidate(verbatim_rdma::Buffers::None, RemoteMemory::default());
    for (work, refusal) in [
        (work(), Refusal::InvalidationUnsupported),
        (work().immediate(1), Refusal::ImmediateUnsupported),
    ] {
        assert_eq!(
            scene[client].post(client.connection, work, 0).map_err(Error::from),
            Err(refusal.into())
        );
    }
    scene.exchange(client, server)
}
