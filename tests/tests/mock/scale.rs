//! What an endpoint can hold, and what it costs while nothing happens.

use std::time::Duration;

use verbatim_mock::{Mock, MockHost, Network, Profile, Resource};
use verbatim_rdma::channel::ChannelConfig;
use verbatim_rdma::conformance::rig::{Checked, Rig};
use verbatim_rdma::{Config, Endpoint, ListenConfig, Wake, WakeReason};
use verbatim_tests::scale::{CLIENT, Crowd, SERVER};

/// Each step of its clock lets a microsecond's worth happen.
pub fn rig(network: &Network) -> Rig<Mock> {
    let network = network.clone();
    Rig::virtual_time(move |limit| {
        let next = network.next_due().map(|due| due + Duration::from_micros(1));
        network.advance_to(next.map_or(limit, |next| next.min(limit)));
    })
}

fn crowd(count: usize, config: ChannelConfig) -> Checked<(Crowd<Mock>, [MockHost; 2])> {
    let network = Network::new(1);
    let hosts = [network.host(Profile::Roce), network.host(Profile::Roce)];
    let backends = hosts.each_ref().map(MockHost::backend);
    Ok((Crowd::new(rig(&network), backends, hosts[SERVER].address(0), count, config)?, hosts))
}

fn hold(count: usize) -> Checked {
    let (mut crowd, hosts) = crowd(count, ChannelConfig::new())?;
    let pinned = || hosts.each_ref().map(|host| host.held(Resource::LockedMemory));
    crowd.echo_on_all()?;
    assert_eq!(pinned(), [count as u64 * 4096; 2]);
    crowd.overfill()?;
    crowd.burst()?;
    crowd.rig.run_for(Duration::from_secs(3))?;
    assert_eq!(pinned(), [count as u64 * 4096; 2]);
    assert_eq!(hosts[SERVER].held(Resource::QueuePairs), count as u64);
    crowd.rig.shut_down()
}

#[test]
fn idle_channels_pin_a_page_each_and_all_burst_at_once_after_one_too_many_is_refused() -> Checked {
    hold(250)
}

#[test]
#[ignore = "long"]
fn ten_thousand_channels_do_the_same() -> Checked {
    hold(10_000)
}

#[test]
fn a_flood_gets_no_more_than_two_budgets_ahead_of_another_channels_echo() -> Checked {
    const BUDGET: u64 = (256 << 10) / (64 + 64);
    let most = crowd(4, ChannelConfig::new())?.0.flood(10 * BUDGET)?;
    assert!(most <= 2 * BUDGET, "{most}");
    Ok(())
}

#[test]
fn after_a_burst_a_channel_pins_4_kib_again() -> Checked {
    let (mut crowd, hosts) = crowd(2, ChannelConfig::new())?;
    let pinned = || hosts.each_ref().map(|host| host.held(Resource::LockedMemory));
    assert_eq!(pinned(), [2 * 4096; 2]);
    crowd.flood(10_000)?;
    assert!(pinned().iter().all(|&bytes| bytes > 2 * 4096), "{:?}", pinned());
    crowd.rig.run_for(Duration::from_secs(3))?;
    assert_eq!(pinned(), [2 * 4096; 2]);
    Ok(())
}

#[test]
fn bursts_take_no_more_than_half_of_the_locked_memory() -> Checked {
    let (mut crowd, hosts) = crowd(2, ChannelConfig::new())?;
    for host in &hosts {
        let (resource, limit) = (Resource::LockedMemory, Some(256 << 10));
        host.network().strike(verbatim_mock::Fault::Limit { host: host.id(), resource, limit });
    }
    crowd.flood(10_000)?;
    assert!(hosts.iter().all(|host| host.held(Resource::LockedMemory) <= 128 << 10));
    Ok(())
}

#[test]
fn an_idle_channel_wakes_its_endpoint_only_for_keepalives() -> Checked {
    let (mut crowd, _) = crowd(2, ChannelConfig::new())?;
    crowd.flood(10_000)?;
    crowd.rig.run_for(Duration::from_secs(3))?;
    let (end, mut wakes) = (crowd.rig[CLIENT].now() + Duration::from_secs(300), 0);
    while crowd.rig[CLIENT].now() < end {
        let next = [SERVER, CLIENT].map(|node| match crowd.rig[node].wake() {
            Wake::At(at, WakeReason::Keepalive) => at,
            other => panic!("{other:?}"),
        });
        let wait = next[0].min(next[1]).since(crowd.rig[CLIENT].now());
        crowd.rig.run_for(wait + Duration::from_millis(10))?;
        wakes += 1;
    }
    // Each end looks at its quiet peer every 15 s.
    assert!((20..=42).contains(&wakes), "{wakes}");
    Ok(())
}

#[test]
fn without_keepalives_an_idle_endpoint_never_becomes_ready() -> Checked {
    let (there, here) = verbatim_mock::pair(Profile::Roce);
    let mut rig = Rig::real_time([])?;
    for host in [&there, &here] {
        rig.add(Endpoint::new(host.backend())?)?;
    }
    let address = rig.listen(SERVER, there.address(0), ListenConfig::new())?;
    let config = Config::new().channel(ChannelConfig::new().keepalive(None));
    let channel = (rig.connect(CLIENT, address, config.clone())?, rig.accept(SERVER, config)?);
    rig.ready(channel.0).and(rig.ready(channel.1))?;
    let raw = rig.link((CLIENT, Config::new()), (SERVER, Config::new()), address.into(), 0)?;
    rig.exchange(raw.0, raw.1)?;
    rig.run_until("rest", |rig| [SERVER, CLIENT].map(|node| rig[node].wake()) == [Wake::Idle; 2])?;
    rig.run_for(Duration::from_millis(50))?;
    // It looks before it waits, and again when the wait ends.
    let (end, mut looks) = (rig[CLIENT].now() + Duration::from_millis(300), 0);
    rig.patience = Duration::from_millis(300);
    rig.run_until("the time to pass", |rig| {
        looks += 1;
        rig[CLIENT].now() >= end
    })?;
    assert!(looks <= 2, "{looks}");
    Ok(())
}
