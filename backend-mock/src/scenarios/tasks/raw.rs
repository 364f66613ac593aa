//! A raw connection: the client exposes a buffer, and the server fills it and says so.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::timeout;
use verbatim_rdma::{Access, Config, Incoming, RemoteMemory, RetryPolicy};

use super::{Outcome, contents, flaky, stubborn};
use crate::sim::AsyncNode;

const LENGTH: usize = 300;
/// A raw connection has no keepalive, so only its program can notice a peer that has gone.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) async fn ask(node: &AsyncNode, server: SocketAddr) -> Outcome {
    let raw = node
        .endpoint()
        .connect_raw(server, Config::new().send_depth(2).retry(RetryPolicy::new()))?;
    let domain = loop {
        let domain = stubborn(node, async || raw.set_up().await).await?;
        let began = raw.post_receive(domain.allocate(8)?).is_ok() && raw.proceed().is_ok();
        if began && stubborn(node, async || raw.ready().await).await.is_ok() {
            break domain;
        }
    };
    let exposed = loop {
        let buffer =
            flaky(node, node.endpoint().register(&domain, vec![0; LENGTH])).await.transpose()?;
        if let Some(buffer) = buffer
            && let Some(exposed) = flaky(node, raw.expose(buffer, Access::RemoteWrite)).await
        {
            break exposed?;
        }
    };
    let remote = exposed.remote();
    raw.send(
        domain.register([remote.address(), remote.key().into()].map(u64::to_le_bytes).concat())?,
    )
    .await?;
    stubborn(node, async || timeout(PATIENCE, raw.received()).await).await??;
    let filled = exposed.revoke().await?.into_buffer();
    assert!(filled.is_some_and(|it| *it == contents(1, LENGTH)), "the write is not there");
    node.reach("a raw connection was used in async");
    Ok(())
}

pub(super) async fn serve(node: AsyncNode, request: Incoming) -> Outcome {
    let raw = node.endpoint().accept_raw(request, Config::new().send_depth(2))?;
    let domain = raw.set_up().await?;
    raw.post_receive(domain.allocate(16)?)?;
    raw.proceed()?;
    let asked = stubborn(&node, async || raw.received().await)
        .await?
        .buffers
        .into_buffer()
        .ok_or("no buffer")?;
    let &[address, key] = asked.as_chunks().0 else { panic!("the request is damaged") };
    let remote = RemoteMemory::new(
        u64::from_le_bytes(address),
        LENGTH as u64,
        u64::from_le_bytes(key) as u32,
    );
    // Those that are dropped may still fill the queue, and write the same bytes.
    while flaky(&node, raw.write(domain.register(contents(1, LENGTH))?, remote))
        .await
        .transpose()?
        .is_none()
    {}
    // Its completion can lose the race with the client's close.
    let _ = raw.send(domain.register(vec![1])?).await;
    Ok(raw.closed().await.map(drop)?)
}
