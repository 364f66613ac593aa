//! Addresses as people write them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use verbatim_mock::{Addresses, DeviceSpec, Profile};
use verbatim_rdma::channel::ChannelConfig;
use verbatim_rdma::{
    Cause, Config, ConfigError, Error, Event, ListenConfig, RejectReason, RetryPolicy, Setup,
    State, await_event,
};

use super::scene::*;

/// Each attempt's cause, and whether another was to follow.
fn ends(scene: &Scene) -> Vec<(&'static str, bool)> {
    let end = |event: &Event| match event {
        Event::Ended { cause, retrying, .. } => Some((cause.name(), *retrying)),
        _ => None,
    };
    scene.inboxes[CLIENT].iter().filter_map(end).collect()
}

fn silent(port: u16) -> SocketAddr {
    ([10, 0, 0, 99], port).into()
}

#[test]
fn each_address_of_a_name_is_tried_until_one_answers() -> Checked {
    for way @ (_, setup) in WAYS {
        let mut scene = Scene::way(way)?;
        let v6 = scene.hosts[SERVER].device_address_v6(0, scene.address.port());
        scene.target = setup.any([v6, scene.address, silent(1)]);
        let client = scene.start(Config::new())?;
        scene.play(SECOND)?;
        assert_eq!(ends(&scene), [("rejected", true)]);
        assert_eq!(scene[client].state(client.connection)?, State::Ready);
        assert_eq!(scene[client].info(client.connection)?.peer, Some(scene.address));
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_channel_moves_on_to_the_next_address_too() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let v6 = scene.hosts[SERVER].device_address_v6(0, scene.address.port());
    scene.target = Setup::Cm.any([v6, scene.address]);
    let config = Config::new().channel(ChannelConfig::new());
    let client = scene.start(config.clone())?;
    scene.accept(SERVER, config)?;
    scene.ready(client)?;
    scene.finish()
}

#[test]
fn silent_addresses_share_the_one_deadline() -> Checked {
    for setup in [Setup::Cm, Setup::Carrier] {
        let mut scene = Scene::way((Profile::Roce, setup))?;
        let config = Config::new().timeout(3 * SECOND);
        scene.target = setup.any([silent(1), silent(2), scene.address]);
        let client = scene.start(config.clone())?;
        scene.play(2100 * MS)?;
        assert_eq!(scene[client].state(client.connection)?, State::Ready);

        scene.inboxes[CLIENT].clear();
        scene.target = setup.any([silent(1), silent(2), silent(3)]);
        scene.start(config)?;
        scene.play(3001 * MS)?;
        assert_eq!(ends(&scene).iter().map(|end| end.1).collect::<Vec<_>>(), [true, true, false]);
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_program_that_refuses_is_not_asked_again_at_its_other_addresses() -> Checked {
    for way @ (_, setup) in WAYS {
        let mut scene = Scene::way(way)?;
        let target = setup.any([scene.address; 2]);
        scene.rig.dial(CLIENT, target, Config::new())?;
        scene.incoming(SERVER)?.reject(b"no").map_err(Error::from)?;
        assert!(!await_event!(scene, CLIENT, Event::Ended { retrying, .. } => retrying)?);
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_retry_policy_goes_round_again_if_any_address_may_yet_answer() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let later = scene.hosts[SERVER].address(7000);
    scene.target = Setup::Cm.any([later, (Ipv4Addr::LOCALHOST, 7000).into()]);
    let client = scene.start(Config::new().retry(RetryPolicy::new()))?;
    scene.play(10 * MS)?;
    assert_eq!(ends(&scene), [("rejected", true), ("loopback", true)]);
    scene.listen(SERVER, later, ListenConfig::new())?;
    scene.play(SECOND)?;
    assert_eq!(scene[client].state(client.connection)?, State::Ready);
    scene.finish()
}

#[test]
fn a_mapped_address_and_the_wildcard_connect() -> Checked {
    for way @ (_, setup) in WAYS {
        let mut scene = Scene::way(way)?;
        let IpAddr::V4(ip) = scene.address.ip() else { panic!("the server has IPv4") };
        scene.target = setup.target((ip.to_ipv6_mapped(), scene.address.port()).into());
        scene.link(0)?;

        let anywhere = (Ipv4Addr::UNSPECIFIED, 0).into();
        let printed = scene.listen(CLIENT, anywhere, ListenConfig::new().setup(setup))?;
        scene.rig.link(
            (CLIENT, Config::new()),
            (CLIENT, Config::new()),
            setup.target(printed),
            0,
        )?;
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_link_local_address_connects_with_a_scope_and_is_named_without_one() -> Checked {
    for setup in [Setup::Cm, Setup::Carrier] {
        let rail =
            |subnet| DeviceSpec::new(Profile::Roce).subnet(subnet).addresses(Addresses::LinkLocal);
        let mut scene = Scene::cabled(&[rail(1), rail(2)], &[rail(2), rail(1)], setup)?;
        let (server, listen) = (scene.hosts[SERVER].clone(), ListenConfig::new().setup(setup));
        scene.listen(SERVER, server.link_local_address(0, 7000, 0), listen.clone())?;
        let scoped = server.link_local_address(0, 7000, 1);
        scene.target = setup.target(scoped);
        let (client, peer) = scene.link(0)?;
        scene.exchange(client, peer)?;

        let bare = SocketAddr::new(scoped.ip(), 7000);
        scene.target = setup.target(bare);
        let client = scene.start(Config::new())?;
        let named = "fe80::1 is link-local, and has no scope to say on which interface";
        assert_eq!(scene.ended(client)?.to_string(), named);
        assert_eq!(scene.listen(SERVER, bare, listen).unwrap_err().to_string(), named);

        let source = scene.hosts[CLIENT].link_local_address(1, 0, 1);
        scene.link_with(Config::new().source(source), Config::new(), 0)?;
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_rejection_that_no_program_saw_gives_what_the_kernel_can_mean() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let v6 = scene.hosts[SERVER].device_address_v6(0, scene.address.port());
    let client = scene.dial(CLIENT, v6, Config::new())?;
    let cause = scene.ended(client)?;
    assert!(matches!(cause, Cause::Rejected { reason: RejectReason::Refused, .. }));
    assert!(cause.to_string().contains("at another address or in the other IP family"), "{cause}");
    assert!(
        cause.remedy().contains("rdma resource show cm_id") && scene.inboxes[SERVER].is_empty()
    );
    scene.finish()
}

#[test]
fn no_address_and_a_source_of_the_other_family_are_named() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let refused = scene[CLIENT].connect(Setup::Cm.any([]), Config::new());
    assert_eq!(refused, Err(ConfigError::NoAddress.into()));
    let source = scene.hosts[CLIENT].device_address_v6(0, 0);
    let client = scene.start(Config::new().source(source))?;
    assert_eq!(scene.ended(client)?, ConfigError::SourceFamily.into());
    scene.finish()
}
