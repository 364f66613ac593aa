//! The cache, unchanged, on two rails under every fault.
//!
//! Clients put and get the same few keys. Whatever is got must be one whole value that was put for
//! that key, and none that a put had replaced before the get began.

use std::cell::{Cell, RefCell};
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;
use verbatim_mock::sim::{AsyncNode, Mark, ProgramResult, Simulation};
use verbatim_mock::{DeviceSpec, Mock, Profile};
use verbatim_rdma::ListenConfig;

use crate::client::Client;
use crate::protocol::{self, Shape};
use crate::{Result, server};

const SHAPE: Shape = Shape { page: 16, pages: 24 };
const PAGES: u64 = 5;
const PORT: u16 = 7471;

thread_local! {
    /// The planted bug: the server lets go of a value while a client still reads it.
    pub static FORGETS_READERS: Cell<bool> = const { Cell::new(false) };
}

/// Every put in the order of its start, which is its version.
type History = Rc<RefCell<Vec<Put>>>;

struct Put {
    key: u64,
    /// Once it has succeeded: how many puts had begun by then.
    done_at: Option<usize>,
}

fn page(version: u64, index: u64) -> Vec<u8> {
    protocol::encode(&[version, index])
}

async fn put(client: &mut Client<Mock>, key: u64, history: &History) -> Result {
    let version = history.borrow().len();
    history.borrow_mut().push(Put { key, done_at: None });
    let pages = (0..PAGES).map(|index| client.pool().copy_of(&page(version as u64, index)));
    client.put(key, pages.collect::<std::result::Result<_, _>>()?).await?;
    let begun = history.borrow().len();
    history.borrow_mut()[version].done_at = Some(begun);
    Ok(())
}

async fn get(node: &AsyncNode, client: &mut Client<Mock>, key: u64, history: &History) -> Result {
    let newest = history.borrow().iter().rposition(|put| put.key == key && put.done_at.is_some());
    let Some(pages) = client.get(key).await? else { return Ok(()) };
    let version = protocol::decode(&pages[0])[0];
    let whole = pages.iter().map(|page| &page[..]).eq((0..PAGES).map(|index| page(version, index)));
    let put = &history.borrow()[version as usize];
    assert!(whole && put.key == key, "the value of key {key} is torn");
    assert!(
        put.done_at.zip(newest).is_none_or(|(done, newest)| newest < done),
        "key {key} is stale"
    );
    node.reach("a hit");
    Ok(())
}

async fn work(node: AsyncNode, server: SocketAddr, history: History) -> ProgramResult {
    let mut left = 5;
    while left > 0 {
        let session = async {
            let mut client = Client::connect(node.endpoint(), server, SHAPE).await?;
            while left > 0 {
                match (node.random(2), node.random(4) / 3) {
                    (0, key) => put(&mut client, key, &history).await?,
                    (_, key) => get(&node, &mut client, key, &history).await?,
                }
                left -= 1;
            }
            Result::Ok(())
        };
        match session.await {
            Err(error) if !node.has_met_trouble() => return Err(error),
            Err(_) => sleep(Duration::from_secs(5)).await,
            Ok(()) => {}
        }
    }
    Ok(())
}

fn simulation() -> Simulation {
    Simulation::new(|scene| {
        let profile = Profile::ALL[scene.random(3) as usize];
        let rails = [1, 2].map(|subnet| DeviceSpec::new(profile).subnet(subnet));
        let (host, history) = (scene.network().host_with(rails), History::default());
        scene.server(&host, |node| async move {
            loop {
                let anywhere = (Ipv4Addr::UNSPECIFIED, PORT).into();
                if let Ok(listener) = node.endpoint().listen(anywhere, ListenConfig::new()).await {
                    let _ = server::serve(node.endpoint(), &listener, SHAPE).await;
                }
                sleep(Duration::from_secs(1)).await;
            }
        });
        for _ in 0..3 {
            let (client, server, history) =
                (scene.network().host_with(rails), host.address(PORT), history.clone());
            scene.client(&client, move |node| work(node, server, history.clone()));
        }
    })
}

#[test]
fn every_value_is_whole_and_fresh() {
    assert!(simulation().seeds(0..25).unwrap().reached(Mark::Path("a hit")) > 25);
}

#[test]
#[ignore = "takes minutes"]
fn and_so_it_is_for_ten_thousand_seeds() {
    assert_eq!(simulation().seeds(0..10_000).unwrap().runs(), 10_000);
}

#[test]
fn the_same_seed_gives_the_same_trace_twice() {
    let simulation = simulation();
    let traces = [3, 3, 4].map(|seed| simulation.trace(&simulation.plan(seed)));
    assert!(traces[0].len() > 100 && traces[0] == traces[1] && traces[0] != traces[2]);
}

#[test]
fn a_server_that_forgets_its_readers_is_found_out() {
    FORGETS_READERS.set(true);
    let failure = simulation().seeds(0..2000).unwrap_err();
    assert!(failure.breach.detail.contains("is torn"), "{failure}");
    FORGETS_READERS.set(false);
    assert_eq!(simulation().run(&failure.plan).unwrap().runs(), 1);
}
