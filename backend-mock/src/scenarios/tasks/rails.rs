//! Batches over two or three rails, which fail and come back.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use verbatim_rdma::channel::{Piece, RemoteHandle};
use verbatim_rdma::tokio::Rails;
use verbatim_rdma::{Access, Config, Domain, Incoming, ListenConfig, Pool, RetryPolicy, Setup};

use super::{Outcome, PORT, contents, excuse, flaky, listen, stubborn};
use crate::sim::{AsyncNode, Simulation};
use crate::{DeviceSpec, Fault, HostId, Mock, Profile};

/// Enough for two slices.
const PAGES: u64 = 34;
const PAGE: usize = 96;

/// It outlives a client that is killed while it has a port down.
type Cure = Rc<Cell<Option<Fault>>>;

/// A client writes pages, writes them again and reads them back, until that has worked. Its ports flap
/// meanwhile, so a write that lands late or is lost shows.
pub fn async_rails() -> Simulation {
    Simulation::new(|scene| {
        let (profile, count) = (Profile::ALL[scene.random(3) as usize], 2 + scene.random(2) as u8);
        let carrier = profile != Profile::Iwarp && scene.random(2) == 1;
        let setup = if carrier { Setup::Carrier } else { Setup::Cm };
        let ports = || (1..=count).map(|subnet| DeviceSpec::new(profile).subnet(subnet));
        let (server, client) =
            (scene.network().host_with(ports()), scene.network().host_with(ports()));
        let (address, hosts) = (server.address(PORT), [server.id(), client.id()]);
        scene.server(&server, move |node| {
            listen(node, PORT, ListenConfig::new().setup(setup), serve)
        });
        let cure = Cure::default();
        scene.client(&client, move |node| {
            let cure = cure.clone();
            cure.take().into_iter().for_each(|fault| node.strike(fault));
            async move {
                while let Err(error) = work(&node, setup, address, hosts, &cure).await {
                    excuse(&node, Err(error))?;
                    sleep(Duration::from_secs(5)).await;
                }
                Ok(())
            }
        });
    })
}

fn any_domain(node: &AsyncNode) -> Outcome<Domain> {
    Ok(node.endpoint().new_domain(node.endpoint().devices()?.first().ok_or("no device")?.id)?)
}

async fn serve(node: AsyncNode, request: Incoming) -> Outcome {
    let rails = node.endpoint().accept_rails(request, Config::new())?;
    rails.share(
        any_domain(&node)?.expose(PAGES as usize * PAGE, Access::Local)?,
        Access::RemoteReadWrite,
    )?;
    stubborn(&node, async || rails.closed().await).await?;
    Ok(())
}

async fn work(
    node: &AsyncNode,
    setup: Setup,
    address: SocketAddr,
    hosts: [HostId; 2],
    cure: &Cure,
) -> Outcome {
    let rails = node
        .endpoint()
        .connect_rails(setup, address, Config::new().retry(RetryPolicy::new()))
        .await?;
    let (share, pool) = (
        stubborn(node, async || rails.shared(0).await).await?,
        any_domain(node)?.pool(PAGE, 4 * PAGES as usize)?,
    );
    let second = async { (rails.next_channel().await, rails.next_channel().await) };
    timeout(Duration::from_secs(20), second).await?;
    let page =
        |index: u64| share.slice(index * PAGE as u64, PAGE as u64).ok_or("the share is short");

    let flaps = node.random(2) == 0 && !node.has_met_trouble();
    let (host, device) = (hosts[node.random(2) as usize], node.random(2) as u8);
    for round in 0..2 {
        let piece =
            |index| Ok(Piece::write(pool.copy_of(&contents(round + index, PAGE))?, page(index)?));
        let written = transfer(&rails, (0..PAGES).map(piece).collect::<Outcome<_>>()?);
        if round == 0 && flaps {
            let flap = async {
                node.strike(Fault::PortDown { host, device });
                cure.set(Some(Fault::PortUp { host, device }));
                sleep(Duration::from_secs([1, 4, 40][node.random(3) as usize])).await;
                cure.take().into_iter().for_each(|fault| node.strike(fault));
            };
            tokio::join!(biased; written, flap).0?;
            node.reach("a port flapped under a batch");
        } else {
            written.await?;
        }
    }
    flaky(node, read(&rails, &pool, page)).await.transpose()?;
    for (index, piece) in (0..).zip(read(&rails, &pool, page).await?) {
        assert!(
            piece.buffers.into_buffer().is_some_and(|it| *it == contents(1 + index, PAGE)),
            "page {index} is wrong"
        );
    }
    Ok(rails.close().await?)
}

async fn read(
    rails: &Rails<Mock>,
    pool: &Pool,
    page: impl Fn(u64) -> Result<RemoteHandle, &'static str>,
) -> Outcome<Vec<Piece>> {
    let piece = |index| Ok(Piece::read(pool.allocate()?, page(index)?));
    transfer(rails, (0..PAGES).map(piece).collect::<Outcome<_>>()?).await
}

async fn transfer(rails: &Rails<Mock>, pieces: Vec<Piece>) -> Outcome<Vec<Piece>> {
    let pieces = rails.transfer_all(pieces).await?;
    pieces.iter().try_for_each(|piece| piece.status.clone())?;
    Ok(pieces)
}
