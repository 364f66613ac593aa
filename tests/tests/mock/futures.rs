//! The async API on each profile, on one thread and on two.

use std::time::Duration;

use verbatim_mock::{Mock, Network, Profile, Resource, pair};
use verbatim_rdma::channel::Filter;
use verbatim_rdma::tokio::{Endpoint, Error};
use verbatim_rdma::{Cause, Config, ListenConfig, RetryPolicy};

use crate::asynchronous::{Hosts, run, scenarios};

fn on_the_mock<F: Future<Output = ()> + Send + 'static>(scenario: fn(Hosts<Mock>) -> F) {
    for (profile, threads) in [(Profile::Roce, 1), (Profile::Iwarp, 1), (Profile::InfiniBand, 2)] {
        let (server, client) = pair(profile);
        run(threads, [client.backend(), server.backend()], server.address(0), scenario);
        for resource in [Resource::QueuePairs, Resource::Regions, Resource::Domains] {
            assert_eq!([server.held(resource), client.held(resource)], [0, 0], "{resource:?}");
        }
    }
}

scenarios!(on_the_mock);

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

#[test]
fn an_endpoint_that_nothing_can_poll_says_so() {
    let (host, _) = pair(Profile::Roce);
    assert_eq!(Endpoint::new(host.backend()).unwrap_err(), Error::NoTask);
    let (home, elsewhere) = (runtime(), runtime());
    let on_virtual_time = Network::new(0).host(Profile::Roce).backend();
    assert_eq!(home.block_on(async { Endpoint::new(on_virtual_time) }).unwrap_err(), Error::NoTask);

    let endpoint = home.block_on(async { Endpoint::new(host.backend()) }).unwrap();
    let waiting = elsewhere.spawn(async move { endpoint.receive(Filter::ANY, Vec::new()).await });
    elsewhere.block_on(tokio::task::yield_now());
    drop(home);
    assert_eq!(*elsewhere.block_on(waiting).unwrap().unwrap_err().error(), Error::NoTask);
}

#[test]
fn a_connect_waits_through_its_retries() {
    runtime().block_on(async {
        let (there, here) = pair(Profile::Roce);
        let [server, client] = [&there, &here].map(|host| Endpoint::new(host.backend()).unwrap());
        let address = there.address(7471);
        let once = client.connect(address, Config::new()).await;
        assert!(matches!(once, Err(Error::Ended(Cause::Rejected { .. }))));

        let late = async {
            while client.counters().failed["rejected"] < 2 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            let listener = server.listen(address, ListenConfig::new()).await?;
            let channel = listener.accept(Config::new()).await?;
            channel.ready().await.map(|()| channel)
        };
        let patient = client.connect(address, Config::new().retry(RetryPolicy::new()));
        tokio::try_join!(patient, late).unwrap();
    });
}
