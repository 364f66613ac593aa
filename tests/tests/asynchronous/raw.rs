//! Raw connections in async.

use futures_util::future::try_join_all;
use verbatim_rdma::tokio::{Raw, SendBackend};
use verbatim_rdma::{Access, Cause, Config, Domain, SharedQueueConfig};

use super::{Hosts, LIMIT};

/// Both ends of a new connection, each with its domain. The server posts `receives`.
async fn pair<B: SendBackend>(
    hosts: &Hosts<B>,
    accepting: Config,
    receives: usize,
) -> [(Raw<B>, Domain); 2] {
    let near = hosts
        .client
        .connect_raw(hosts.listener.address(), Config::new().timeout(LIMIT).send_depth(2))
        .unwrap();
    let near_domain = near.set_up().await.unwrap();
    near.proceed_with("mine").unwrap();
    let request = hosts.listener.request().await.unwrap();
    assert!(request.private_data().starts_with(b"mine"));
    let far = hosts.server.accept_raw(request, accepting.timeout(LIMIT)).unwrap();
    let far_domain = far.set_up().await.unwrap();
    (0..receives).for_each(|_| far.post_receive(far_domain.allocate(8).unwrap()).unwrap());
    far.proceed().unwrap();
    tokio::try_join!(near.ready(), far.ready()).unwrap();
    [(near, near_domain), (far, far_domain)]
}

pub async fn a_wire_format_of_ones_own_runs_with_exposure_and_a_full_queue(
    hosts: Hosts<impl SendBackend>,
) {
    let [(a, near), (b, far)] = pair(&hosts, Config::new(), 10).await;
    try_join_all((0..9).map(|byte| a.send(near.register(vec![byte]).unwrap()))).await.unwrap();
    for byte in 0..9 {
        assert_eq!(*b.received().await.unwrap().buffers.into_buffer().unwrap(), [byte]);
    }

    let buffer = hosts.server.register(&far, b"lower".to_vec()).await.unwrap();
    let exposed = b.expose(buffer, Access::RemoteReadWrite).await.unwrap();
    exposed.with_memory(|mut memory| memory.copy_in(0, b"t")).unwrap();
    let mut text =
        a.read(near.allocate(5).unwrap(), exposed.remote()).await.unwrap().into_buffer().unwrap();
    text.make_ascii_uppercase();
    let text = a.write(text, exposed.remote()).await.unwrap();
    a.read(text, exposed.remote()).await.unwrap();
    assert!(!exposed.is_invalidated());
    assert_eq!(*exposed.revoke().await.unwrap().into_buffer().unwrap(), *b"TOWER");

    drop(a);
    assert_eq!(b.received().await.unwrap_err().into_inner().capacity(), 8);
    assert!(b.received().await.unwrap_err().error().is_ended());
    assert_ne!(b.closed().await, Ok(Cause::Closed));
}

pub async fn connections_share_a_receive_queue(hosts: Hosts<impl SendBackend>) {
    let domain = hosts.server.new_domain(hosts.server.devices().unwrap()[0].id).unwrap();
    let queue = hosts.server.shared_queue(&domain, SharedQueueConfig::new().low_water(2)).unwrap();
    (0..3).for_each(|_| queue.post(domain.allocate(8).unwrap()).unwrap());
    let mut open = Vec::new();
    for byte in 0..2 {
        let [(a, near), (b, _)] = pair(&hosts, Config::new().shared_queue(queue.id()), 0).await;
        a.send(near.register(vec![byte]).unwrap()).await.unwrap();
        assert_eq!(*b.received().await.unwrap().buffers.into_buffer().unwrap(), [byte]);
        open.push((a, b));
    }
    queue.low_water().await.unwrap();
    drop(queue);
    assert_eq!(open[0].1.closed().await, Ok(Cause::SharedQueueClosed));
}
