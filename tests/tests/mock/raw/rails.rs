//! Hosts with several ports, and fabrics on which not every two of them meet.

use std::collections::BTreeMap;

use verbatim_core::action::{Action, Transition};
use verbatim_mock::{Addresses, DeviceSpec, Fault, Profile};
use verbatim_rdma::device::Mtu;
use verbatim_rdma::path::{PathPolicy, Unfit};
use verbatim_rdma::{Cause, Config, Opcode, RetryPolicy, Setup, State, Status, Target};

use super::scene::*;

/// How many of 100 connections each of the client's ports gets, by device and number.
fn spread(scene: &mut Scene, target: Target, policy: PathPolicy) -> Checked<Vec<(u32, u8, u32)>> {
    let mut counts = BTreeMap::new();
    scene.target = target;
    for _ in 0..100 {
        let (client, server) =
            scene.link_with(Config::new().path(policy.clone()), Config::new(), 0)?;
        scene.exchange(client, server)?;
        let port = scene[client].info(client.connection)?.attachment.ok_or("no port")?;
        *counts.entry((port.device.0, port.port)).or_default() += 1;
    }
    Ok(counts.into_iter().map(|((device, port), count)| (device, port, count)).collect())
}

#[test]
fn on_two_rails_every_connect_succeeds_on_the_dialled_one_or_by_turns() -> Checked {
    for (profile, setup) in WAYS {
        // The client has one card with two ports, cabled the other way round.
        let rail = |subnet| DeviceSpec::new(profile).subnet(subnet);
        let mut scene = Scene::cabled(
            &[rail(1), rail(2), rail(3)],
            &[rail(2), rail(1).on_same_device()],
            setup,
        )?;
        let (server, port) = (scene.hosts[SERVER].clone(), scene.address.port());
        let at = |device| setup.target(server.device_address(device, port));
        assert_eq!(spread(&mut scene, at(0), PathPolicy::new())?, [(0, 2, 100)]);
        assert_eq!(spread(&mut scene, at(1), PathPolicy::new())?, [(0, 1, 100)]);
        if setup == Setup::Carrier {
            let (both, management) = ([(0, 1, 50), (0, 2, 50)], server.management_address(port));
            assert_eq!(spread(&mut scene, at(0), PathPolicy::new().round_robin(true))?, both);
            assert_eq!(spread(&mut scene, setup.target(management), PathPolicy::new())?, both);
        }
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn hosts_that_share_no_rail_are_told_so() -> Checked {
    for profile in [Profile::Roce, Profile::InfiniBand] {
        let rail = |subnet| DeviceSpec::new(profile).subnet(subnet);
        let mut scene = Scene::cabled(&[rail(1)], &[rail(2)], Setup::Carrier)?;
        let client = scene.start(Config::new())?;
        scene.play(5 * SECOND)?;
        let cause = scene.ended(client)?;
        assert_eq!(
            cause.to_string(),
            "no usable RDMA port: mock0/1 with peer mock0/1 shares no subnet, and no packet got through"
        );
        assert!(cause.remedy().contains("one subnet") && cause.is_retryable());
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn where_only_trying_can_tell_a_retry_takes_a_pair_that_has_not_failed() -> Checked {
    let rail =
        |subnet| DeviceSpec::new(Profile::Roce).subnet(subnet).addresses(Addresses::LinkLocal);
    let mut scene = Scene::cabled(&[rail(1), rail(2)], &[rail(2), rail(3)], Setup::Carrier)?;
    scene.target = Target::Carrier(scene.hosts[SERVER].management_address(scene.address.port()));
    let client = scene.start(Config::new().retry(RetryPolicy::new().attempts(4)))?;
    scene.play(20 * SECOND)?;
    assert_eq!(scene[client].state(client.connection)?, State::Ready, "{:?}", scene.inboxes);
    scene.finish()
}

#[test]
fn infiniband_ports_connect_as_full_members_and_two_limited_ones_say_why_not() -> Checked {
    let port = |keys: &[u16]| [DeviceSpec::new(Profile::InfiniBand).partition_keys(keys)];
    let config = Config::new().path(PathPolicy::new().partition_key(0xffff));
    let mut scene = Scene::cabled(&port(&[0x7fff]), &port(&[0x7fff, 0xffff]), Setup::Carrier)?;
    let (client, server) = scene.link_with(config.clone(), Config::new(), 0)?;
    scene.exchange(client, server)?;
    let init = Transition::Init { port: 1, partition_key_index: 1 };
    let is_init = |it: &Action| matches!(it, Action::ModifyQueuePair { transition, .. } if *transition == init);
    assert!(scene.actions(CLIENT).iter().any(is_init));
    scene.finish()?;

    let mut scene = Scene::cabled(&port(&[0x7fff]), &port(&[0x7fff]), Setup::Carrier)?;
    let client = scene.start(config)?;
    let Cause::NoPath(no_path) = scene.ended(client)? else { panic!("another cause") };
    assert_eq!(no_path.misfits()[0].why, Unfit::LimitedMembers);
    scene.finish()
}

#[test]
fn a_server_whose_device_is_renamed_goes_on_accepting() -> Checked {
    for way in WAYS {
        let mut scene = Scene::way(way)?;
        let (client, server) = scene.link(0)?;
        scene.network.strike(Fault::RenameDevice { host: scene.hosts[SERVER].id(), device: 0 });
        assert_eq!(scene[SERVER].devices()?[0].name, "other0");
        scene.link(0)?;
        scene.exchange(client, server)?;
        scene.finish()?;
    }
    Ok(())
}

#[test]
fn a_path_that_drops_large_packets_is_among_the_causes_given_and_a_lower_mtu_cures_it() -> Checked {
    let port = [DeviceSpec::new(Profile::Roce).mtu(Mtu::B4096).path_mtu(Mtu::B1024)];
    let mut scene = Scene::cabled(&port, &port, Setup::Carrier)?;
    let (client, _) = scene.link(2)?;
    scene.send(client, &[1; 1024], 0)?;
    assert!(scene.done(client, Opcode::Send)?.result.is_ok());
    scene.send(client, &[1; 1025], 0)?;
    let cause = scene.ended(client)?;
    assert_eq!(cause, Cause::WorkFailed { opcode: Opcode::Send, status: Status::RETRIES_EXCEEDED });
    assert!(cause.remedy().contains("drops large packets"));

    let lower = Config::new().path(PathPolicy::new().mtu(Mtu::B1024));
    let (client, server) = scene.link_with(lower, Config::new(), 1)?;
    scene.send(client, &[1; 4096], 0)?;
    assert_eq!(scene.contents(server, Opcode::Receive)?, [1; 4096]);
    scene.finish()
}

#[test]
fn a_send_from_an_address_that_is_gone_blames_that_even_before_the_table_is_read() -> Checked {
    let mut scene = Scene::new(Profile::Roce)?;
    let (client, _) = scene.link(1)?;
    let host = scene.hosts[CLIENT].clone();
    host.delay(verbatim_rdma::failure::Call::GetDeviceList, 0, 10 * SECOND);
    scene.network.strike(Fault::RemoveAddress { host: host.id(), device: 0 });
    scene.send(client, b"late", 0)?;
    assert_eq!(scene.ended(client)?, Cause::AddressLost);
    scene.finish()
}
