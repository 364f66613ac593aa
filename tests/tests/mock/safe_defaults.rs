//! The defaults on the mock: the scenarios that verbs run too, and those that need a fault.

use std::io::IoSlice;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::timeout;
use verbatim_mock::{Fault, Mock, MockHost, Profile, Resource, pair};
use verbatim_rdma::channel::{Fate, Filter};
use verbatim_rdma::tokio::Error;
use verbatim_rdma::{Access, Config, RetryPolicy};

use crate::defaults::{Site, main, moments, pattern, scenarios};

/// Two hosts that may each lock 8 MiB, as most do.
fn site(profile: Profile) -> (Site<Mock>, [MockHost; 2]) {
    let hosts = <[MockHost; 2]>::from(pair(profile));
    let [server, client] = hosts.clone().map(|host| {
        let limit = Fault::Limit {
            host: host.id(),
            resource: Resource::LockedMemory,
            limit: Some(8 << 20),
        };
        host.network().strike(limit);
        Arc::new(move || host.backend())
    });
    (Site { server, client, address: hosts[0].address(0) }, hosts)
}

fn on_the_mock(scenario: fn(Site<Mock>)) {
    for profile in [Profile::Roce, Profile::Iwarp] {
        println!("on {profile}");
        scenario(site(profile).0);
    }
}

scenarios!(on_the_mock);

#[test]
fn a_break_and_each_message_s_fate_reach_the_async_caller() {
    for (waiting, taken) in [(true, false), (false, false), (true, true)] {
        let (site, [server, client]) = site(Profile::Roce);
        main(async {
            let (_endpoint, listener) = site.listen().await;
            let config = Config::new().ack_timeout(8).retry(RetryPolicy::new().reconnect(true));
            let (near, _first) = site.join(&listener, config).await;
            near.send(0, vec![0]).await.unwrap();
            let mut reply = pin!(near.receive_vec(Filter::tag(1)));
            assert!(!waiting || timeout(Duration::ZERO, &mut reply).await.is_err());

            server.network().strike(Fault::Partition(server.id(), client.id()));
            let mut numbers = Vec::new();
            for _ in 0..10 {
                numbers.push(near.send_numbered(1, &[IoSlice::new(b"lost")]).await.unwrap());
            }
            while near.endpoint().counters().ended.is_empty() {
                moments(1).await;
            }
            server.network().strike(Fault::Rejoin(server.id(), client.id()));
            let far = listener.accept(Config::new()).await.unwrap();
            near.send_copy(2, b"after").await.unwrap();

            let Err(Error::Broke(broke)) = reply.await else { panic!("the receive was not told") };
            let fates = broke.fates.unwrap();
            assert_eq!(fates.numbers(Fate::Delivered), 0..1);
            assert!(
                numbers
                    .iter()
                    .all(|&it| matches!(fates.of(it), Some(Fate::Unknown | Fate::NeverSent)))
            );
            if taken {
                assert_eq!(near.next_break().await, Ok(Some(broke.clone())));
            }
            assert_eq!(near.finish().await, if taken { Ok(()) } else { Err(Error::Broke(broke)) });
            assert_eq!(far.receive_vec(Filter::ANY).await.unwrap().envelope.tag(), 2);
        });
    }
}

#[test]
fn slow_clients_leave_locked_memory_for_connects_and_for_each_other() {
    let (site, [server, _]) = site(Profile::Roce);
    main(async {
        let (_endpoint, listener) = site.listen().await;
        let (mut slow, mut sends) = (Vec::new(), JoinSet::new());
        for _ in 0..3 {
            let (near, far) = site.join(&listener, Config::new()).await;
            sends.extend((0..200).map(|tag| far.send(tag, pattern(tag, 64 << 10))));
            near.peek(Filter::tag(199)).await.unwrap();
            slow.push(near);
        }
        assert!((3 << 20..=4 << 20).contains(&server.held(Resource::LockedMemory)));
        let mut clients = JoinSet::new();
        for number in 0..20 {
            let (near, far) = site.join(&listener, Config::new()).await;
            let length = if number == 0 { 20_000_000 } else { 1_000_000 };
            sends.spawn(far.send(0, pattern(number, length)));
            clients.spawn(async move {
                near.receive_vec(Filter::ANY).await.unwrap().payload.into_vec()
                    == pattern(number, length)
            });
        }
        assert_eq!(clients.join_all().await, [true; 20]);
    });
}

/// The mock moves a work request in one piece, so a copy that did not keep it off could see half
/// of one. A channel's write of this length is one request.
#[test]
fn a_copy_of_exposed_memory_never_runs_beside_the_mock_s_own() {
    const LENGTH: usize = 256 << 10;
    let (site, _) = site(Profile::Roce);
    main(async {
        let (near, far) = site.pair().await;
        let region = far.domain().unwrap().register(vec![0; LENGTH]).unwrap();
        let grant = far.grant(region, Access::RemoteWrite).await.unwrap();
        far.send_copy(0, b"").await.unwrap();
        near.receive_vec(Filter::ANY).await.unwrap();
        let handle = grant.handle();
        let watcher = std::thread::spawn(move || {
            let mut bytes = vec![0; LENGTH];
            while bytes[0] != 50 {
                grant.copy_out(0, &mut bytes).unwrap();
                assert!(bytes.iter().step_by(4096).all(|byte| *byte == bytes[0]), "it is torn");
                std::thread::sleep(Duration::from_micros(50));
            }
        });
        for value in 1..=50 {
            let bytes = near.domain().unwrap().register(vec![value; LENGTH]).unwrap();
            near.write(bytes, handle).await.unwrap();
        }
        watcher.join().unwrap();
    });
}
