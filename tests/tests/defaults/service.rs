//! A key-value service as the manual would have it written, with every setting at its default.
//!
//! A request's tag is its call's number, and its body a key byte, with a value behind it for a put.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::timeout;
use verbatim_rdma::Config;
use verbatim_rdma::channel::{ChannelConfig, Filter};
use verbatim_rdma::tokio::{Channel, Endpoint, Error, SendBackend};

use super::{Site, main, moments, pattern, until};

const LENGTHS: [usize; 6] = [3, 1000, 16_000, 32 << 10, 64 << 10, 100_000];
const CLIENTS: u8 = 3;
const TASKS: u8 = 4;
const ROUNDS: u64 = 6;
/// What the hostile client puts, and asks for again and again.
const BAIT: u8 = 255;

type Store = Arc<Mutex<BTreeMap<u8, Vec<u8>>>>;
type Channels<B> = Arc<Mutex<BTreeMap<verbatim_rdma::Connection, Channel<B>>>>;

/// One of a few tasks that take requests from all clients.
async fn work<B: SendBackend>(server: Endpoint<B>, channels: Channels<B>, store: Store) {
    loop {
        // A request that was lost with its channel is that client's affair.
        let Ok(request) = server.receive_vec(Filter::ANY).await else { continue };
        let (envelope, body) = (request.envelope, request.payload.into_vec());
        let reply = match body.split_first() {
            Some((key, [])) => store.lock().unwrap().get(key).cloned().unwrap_or_default(),
            Some((key, value)) => {
                store.lock().unwrap().insert(*key, value.to_vec());
                Vec::new()
            }
            None => continue,
        };
        let sending = channels.lock().unwrap()[&envelope.connection()].send(envelope.tag(), reply);
        tokio::spawn(timeout(Duration::from_secs(60), sending));
    }
}

async fn call(
    channel: &Channel<impl SendBackend>,
    tag: u64,
    body: Vec<u8>,
) -> Result<Vec<u8>, Error> {
    channel.send(tag, body).await?;
    Ok(channel.receive_vec(Filter::tag(tag)).await?.payload.into_vec())
}

/// Puts and gets its own key. Before each get, it makes another that it gives up on.
async fn use_key(channel: Channel<impl SendBackend>, key: u8) -> Result<(), Error> {
    for round in 0..ROUNDS {
        let tag = u64::from(key) << 32 | round << 2;
        let value = pattern(tag, LENGTHS[(round + u64::from(key)) as usize % LENGTHS.len()]);
        assert!(call(&channel, tag, [&[key], &value[..]].concat()).await?.is_empty());
        let hasty = timeout(Duration::from_millis(round % 3), call(&channel, tag + 1, vec![key]));
        if let Ok(reply) = hasty.await {
            assert!(reply? == value);
        }
        assert!(call(&channel, tag + 2, vec![key]).await? == value);
    }
    Ok(())
}

pub fn a_key_value_service_answers_right_beside_a_hostile_client(site: Site<impl SendBackend>) {
    main(async {
        let (server, listener) = site.listen().await;
        let (channels, store) = (Channels::default(), Store::default());
        let mut workers = JoinSet::new();
        for _ in 0..2 {
            workers.spawn(work(server.clone(), Arc::clone(&channels), Arc::clone(&store)));
        }
        let admit = |far: Channel<_>| channels.lock().unwrap().insert(far.connection(), far);

        // It asks for 200 large replies and reads none, offers more than there are workers, and stops.
        let (mut hostile, near, far) = site.join_by_hand(&listener, ChannelConfig::new()).await;
        admit(far);
        hostile.send_message(near, 0, [vec![BAIT], pattern(0, 64 << 10)].concat(), 0).unwrap();
        (1..=200).for_each(|tag| _ = hostile.send_copy(near, tag, &[BAIT]).unwrap());
        while hostile.peek(Filter::tag(200)).unwrap().is_none() {
            while hostile.poll_event().is_some() {}
            moments(1).await;
        }
        for tag in 201..205 {
            hostile.send_message(near, tag, vec![BAIT; 100_000], 0).unwrap();
        }
        // It is polled only while no worker can run, so the offers leave and no byte of them follows.
        for _ in 0..50 {
            while hostile.poll_event().is_some() {}
            std::thread::sleep(Duration::from_millis(2));
        }

        let mut users = JoinSet::new();
        for client in 0..CLIENTS {
            let (near, far) = site.join(&listener, Config::new()).await;
            admit(far);
            users.extend((0..TASKS).map(|task| use_key(near.clone(), client * TASKS + task)));
        }
        for result in users.join_all().await {
            result.unwrap();
        }

        // Its own replies were kept for it all the while.
        hostile.receive_vec(Filter::tag(200), 0).unwrap();
        let reply = until(&mut hostile, |event| match event {
            verbatim_rdma::Event::Received { payload, .. } => Some(payload.into_vec()),
            _ => None,
        });
        assert!(reply.await == pattern(0, 64 << 10));
        hostile.close_all();
        workers.shutdown().await;
        server.close_all().await.unwrap();
    });
}
