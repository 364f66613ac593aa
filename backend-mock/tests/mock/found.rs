//! Faults that the simulations found.

use std::time::Duration;

use verbatim_mock::{Fault, Profile, Resource};
use verbatim_rdma::failure::{Call, Errno};
use verbatim_rdma::{Access, Buffers, Config, Event, RetryPolicy, Target};

use crate::pair::{CLIENT, Pair};

#[test]
fn a_pool_of_a_domain_that_no_connection_uses_is_freed_after_its_device_is_lost() {
    let pair = Pair::new(Profile::Roce);
    let (host, end) = (&pair.hosts[CLIENT], &pair.ends[CLIENT]);
    let pool = end.new_domain(end.devices().unwrap()[0].id).unwrap().pool(64, 1).unwrap();
    pair.network.strike(Fault::RemoveDevice { host: host.id(), device: 0 });
    drop(pool);
    assert_eq!([Resource::Regions, Resource::Domains].map(|it| host.held(it)), [0, 0]);
}

#[test]
fn a_destroy_that_fails_ahead_of_the_news_of_a_lost_device_is_no_leak() {
    let mut pair = Pair::new(Profile::Roce);
    let connection = pair.ends[CLIENT].connect(Target::Offer, Config::new()).unwrap();
    assert!(matches!(pair.next(), Some((_, Event::Setup { .. }))));
    pair.hosts[CLIENT].delay(Call::DestroyQp, 0, Duration::from_millis(1));
    pair.ends[CLIENT].close(connection).unwrap();
    pair.network.strike(Fault::RemoveDevice { host: pair.hosts[CLIENT].id(), device: 0 });
    while pair.network.step().is_some() {}

    assert!(matches!(pair.next(), Some((_, Event::Ended { .. }))));
    let Some((_, Event::Released { leaked, .. })) = pair.next() else { panic!("no release") };
    assert!(leaked.is_empty(), "{leaked}");
    assert_eq!(pair.hosts[CLIENT].held(Resource::CompletionQueues), 0);
}

#[test]
fn an_id_that_cannot_be_destroyed_is_a_leak_even_on_a_lost_device() {
    let mut pair = Pair::new(Profile::Roce);
    pair.ends[CLIENT].connect(pair.hosts[0].address(7471), Config::new()).unwrap();
    assert!(matches!(pair.next(), Some((_, Event::Setup { .. }))));
    pair.hosts[CLIENT].fail(Call::DestroyId, 0, Errno::EIO);
    pair.network.strike(Fault::RemoveDevice { host: pair.hosts[CLIENT].id(), device: 0 });

    assert!(matches!(pair.next(), Some((_, Event::Ended { .. }))));
    let Some((_, Event::Released { leaked, .. })) = pair.next() else { panic!("no release") };
    assert_eq!(leaked.to_string(), "1 rdma_cm id");
}

#[test]
fn a_call_on_an_attempt_that_a_retry_has_left_behind_is_refused_as_ended() {
    let mut pair = Pair::new(Profile::Roce);
    let config = Config::new().retry(RetryPolicy::new());
    let connection = pair.ends[CLIENT].connect(pair.hosts[0].address(7471), config).unwrap();
    let Some((_, Event::Setup { domain, .. })) = pair.next() else { panic!("no set-up") };
    let (pool, host) = (domain.pool(8, 1).unwrap(), pair.hosts[CLIENT].id());
    pair.network.strike(Fault::QueuePairError { host, nth: 0, announced: true });
    assert!(matches!(pair.next(), Some((_, Event::Ended { retrying: true, .. }))));

    let (end, buffer) = (&mut pair.ends[CLIENT], || pool.copy_of(b"late").unwrap());
    assert_eq!(end.state(connection), Ok(verbatim_rdma::State::Init));
    assert!(end.send(connection, buffer(), 0).unwrap_err().error().is_ended());
    assert!(end.send(connection, Buffers::None, 0).unwrap_err().error().is_ended());
    assert!(
        end.expose(connection, buffer(), Access::RemoteRead, 0).unwrap_err().error().is_ended()
    );
    assert!(end.domain(connection).unwrap_err().is_ended());
    assert_eq!(end.proceed(connection), Ok(()));
    assert!(matches!(end.poll_event(), Some(Event::Released { .. })));
    assert!(!end.send(connection, buffer(), 0).unwrap_err().error().is_ended());
}

#[test]
fn the_plans_that_found_faults_pass() {
    let plans = [
        ("topologies", "864,calm"),
        ("transfer", "14807,rough,kill@41/1207/1000,fail@31/1432/1000,fail@23/51318/1000"),
        ("transfer", "93650,stepwise,kill@153/4808/1000,fail@46/19895/1000"),
        ("transfer", "169661,rough,fail@42/25708/1000,kill@75/43720/1000,cq@64/38013/10"),
        ("transfer", "70581,calm,fail@28/31170/1000,unplug@16/16090/1000"),
        ("transfer", "131064,rough,fail@44/55254/1000,unplug@48/17671/1000"),
        ("transfer", "215701,stepwise,unplug@32/63905/1000,fail@11/58690/10"),
        ("calls", "10719,rough,unplug@103/59901/1000,fail@87/56402/1000"),
        ("channel-calls", "1463,rough"),
        ("channel-calls", "4570,rough"),
        ("channel-calls", "16237,rough"),
        ("channel-calls", "278544,rough"),
        ("channel-calls", "202462,calm,kill@654/36332/10"),
        ("channel-conversations", "440049,rough,cq@216/18847/1000"),
        ("channel-calls", "208,rough,address@609/13857/12000000"),
        ("channel-calls", "2800,stepwise,crash@940/60910/12000000"),
        ("storage", "15958,calm,unplug@55/46488/1000"),
        ("async-rails", "55,calm"),
        ("crowd", "7192,rough,cq@85/40896/10,cq@93/11930/1000"),
        ("crowd", "8144,rough,cq@54/56237/1000,cq@145/24202/1000"),
    ];
    let all = verbatim_mock::scenarios::all();
    for (name, plan) in plans {
        let (_, simulation) = all.iter().find(|it| it.0 == name).unwrap();
        simulation.run(&plan.parse().unwrap()).unwrap();
    }
}
