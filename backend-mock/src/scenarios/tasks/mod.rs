//! The async layer under faults, with futures dropped at random polls.
//!
//! No wait here has a timeout of its own unless that is what is tested, so a lost wake-up shows as a
//! client that does not finish.

mod calls;
mod messages;
mod rails;
mod raw;

use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use verbatim_rdma::channel::ChannelConfig;
use verbatim_rdma::{Config, Incoming, ListenConfig, RetryPolicy};

pub use self::calls::async_calls;
pub use self::messages::async_channels;
pub use self::rails::async_rails;
use crate::sim::{AsyncNode, ProgramResult, Scene};
use crate::{MockHost, Profile};

const PORT: u16 = super::PORT;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Polls `future`, and now and then drops it instead: before its first poll, or when it has been woken.
async fn flaky<T>(node: &AsyncNode, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    let result = poll_fn(|cx| match node.random(6) {
        5 => Poll::Ready(None),
        _ => future.as_mut().poll(cx).map(Some),
    });
    result.await.or_else(|| {
        node.reach("a future was dropped");
        None
    })
}

/// Makes a future again each time that it is dropped.
async fn stubborn<T>(node: &AsyncNode, mut make: impl AsyncFnMut() -> T) -> T {
    loop {
        if let Some(result) = flaky(node, make()).await {
            return result;
        }
    }
}

/// An error needs a trouble for its excuse. What must hold whatever happens is asserted instead.
fn excuse(node: &AsyncNode, outcome: Outcome) -> ProgramResult {
    outcome.or_else(|error| if node.has_met_trouble() { Ok(()) } else { Err(error as _) })
}

/// Listens on every port, and again whenever that fails. `serve` gets a task for each request.
async fn listen<F: Future<Output = Outcome> + 'static>(
    node: AsyncNode,
    port: u16,
    config: ListenConfig,
    serve: impl Fn(AsyncNode, Incoming) -> F,
) -> ProgramResult {
    loop {
        let listener =
            node.endpoint().listen((Ipv4Addr::UNSPECIFIED, port).into(), config.clone()).await;
        while let Ok(listener) = &listener
            && let Ok(request) = stubborn(&node, async || listener.request().await).await
        {
            let (node, served) = (node.clone(), serve(node.clone(), request));
            tokio::task::spawn_local(async move {
                excuse(&node, served.await).expect("a server failed")
            });
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// A server's host and address, a client's host, and the settings of their channels.
fn draw_pair(scene: &mut Scene) -> (MockHost, SocketAddr, MockHost, Config) {
    let profile = Profile::ALL[scene.random(3) as usize];
    let channel = [ChannelConfig::new().eager_limit(600), ChannelConfig::smallest()]
        [scene.random(2) as usize];
    let server = scene.host(profile);
    let (address, config) =
        (server.address(PORT), Config::new().channel(channel).retry(RetryPolicy::new()));
    (server, address, scene.host(profile), config)
}

fn contents(seed: u64, length: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..61).map(|at| (seed * 37 + at) as u8).collect();
    let mut bytes = period.repeat(length / 61 + 1);
    bytes.truncate(length);
    bytes
}
