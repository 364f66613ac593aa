//! Each kind of future, dropped after each of its polls.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use verbatim_rdma::channel::{ChannelConfig, Fate, Filter, Payload};
use verbatim_rdma::tokio::{Channel, Error, SendBackend};
use verbatim_rdma::{Access, Cause, Config, ListenConfig};

use super::{Hosts, eventually, pattern};

/// An eager message, and one that goes by rendezvous.
const SIZES: [usize; 2] = [100, 20_000];

/// Walks through the moments at which to give a future up: after each poll, at once or after
/// letting the endpoints work for a while, and last when it has been woken for its next poll.
#[derive(Default)]
struct Sweep {
    polls: usize,
    wait: usize,
    cuts: usize,
    over: bool,
}

/// How many turns the other tasks get.
const WAITS: [Option<usize>; 6] = [Some(0), Some(1), Some(2), Some(4), Some(8), None];

struct Bell(Notify);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Sweep {
    /// False once a future has finished before its moment.
    fn goes_on(&self) -> bool {
        !self.over
    }

    /// Polls a future until this moment. It is dropped, unless it finishes.
    async fn cut<F: Future>(&mut self, future: F) -> Option<F::Output> {
        let output = self.poll(pin!(future)).await;
        self.over = output.is_some();
        self.cuts += usize::from(!self.over);
        self.wait = if self.polls == 0 { 0 } else { (self.wait + 1) % WAITS.len() };
        self.polls += usize::from(self.wait == 0);
        output
    }

    async fn poll<F: Future>(&self, mut future: Pin<&mut F>) -> Option<F::Output> {
        let bell = Arc::new(Bell(Notify::new()));
        let waker = Waker::from(Arc::clone(&bell));
        for left in (0..self.polls).rev() {
            let polled = future.as_mut().poll(&mut Context::from_waker(&waker));
            if let Poll::Ready(output) = polled {
                return Some(output);
            }
            match WAITS[self.wait].filter(|_| left == 0) {
                Some(turns) => {
                    for _ in 0..turns {
                        tokio::task::yield_now().await;
                    }
                }
                None => bell.0.notified().await,
            }
        }
        None
    }
}

async fn next(channel: &Channel<impl SendBackend>) -> (u64, Vec<u8>) {
    let message = channel.receive(Filter::ANY, Vec::with_capacity(SIZES[1])).await.unwrap();
    (message.envelope.tag(), message.payload.into_vec())
}

/// Sends `bytes` with tag 1 and then an empty message with tag 2, without waiting for either.
async fn offer(channel: &Channel<impl SendBackend>, bytes: Vec<u8>) -> JoinHandle<()> {
    let mut sending = channel.send(1, bytes);
    tokio::task::yield_now().await;
    let first = poll_fn(|cx| Poll::Ready(Pin::new(&mut sending).poll(cx))).await;
    let channel = channel.clone();
    tokio::spawn(async move {
        channel.send_copy(2, b"").await.unwrap();
        if let Poll::Ready(result) = first { result } else { sending.await }.unwrap();
    })
}

pub async fn a_dropped_receive_or_peek_consumes_nothing(hosts: Hosts<impl SendBackend>) {
    let (a, b) = hosts.pair().await;
    let pool = b.domain().unwrap().pool(SIZES[1], 1).unwrap();
    for (size, way) in
        SIZES.into_iter().flat_map(|size| ["heap", "pool", "peek"].map(|it| (size, it)))
    {
        let mut sweep = Sweep::default();
        while sweep.goes_on() {
            let bytes = pattern(sweep.cuts, size);
            let sent = offer(&a, bytes.clone()).await;
            let sink: Payload = match way {
                "pool" => pool.allocate().unwrap().into(),
                _ => Vec::with_capacity(size).into(),
            };
            let got = match way {
                "peek" => sweep.cut(b.peek(Filter::tag(1))).await.and(None),
                _ => sweep.cut(b.receive(Filter::ANY, sink)).await,
            };
            let got = match got {
                Some(message) => (1, message.unwrap().payload.into_vec()),
                None => next(&b).await,
            };
            assert!(got == (1, bytes), "{size} bytes into the {way}, after {} polls", sweep.polls);
            assert_eq!(next(&b).await.0, 2);
            sent.await.unwrap();
            eventually(|| pool.available() == 1).await;
        }
    }
}

/// Takes messages up to one with tag 2, and returns those before it.
fn collect(channel: &Channel<impl SendBackend>) -> JoinHandle<Vec<Vec<u8>>> {
    let channel = channel.clone();
    tokio::spawn(async move {
        let mut messages = Vec::new();
        while let (1, bytes) = next(&channel).await {
            messages.push(bytes);
        }
        messages
    })
}

pub async fn a_dropped_send_arrives_whole_or_not_at_all(hosts: Hosts<impl SendBackend>) {
    let (a, b) = hosts.pair().await;
    let pool = a.domain().unwrap().pool(SIZES[1], 1).unwrap();
    for size in SIZES {
        let mut sweep = Sweep::default();
        while sweep.goes_on() {
            let (bytes, collector) = (pattern(sweep.cuts, size), collect(&b));
            let sent = sweep.cut(a.send(1, pool.copy_of(&bytes).unwrap())).await.is_some();
            eventually(|| pool.available() == 1).await;
            a.send_copy(2, b"").await.unwrap();
            let got = collector.await.unwrap();
            assert!(got == [bytes] || (got.is_empty() && !sent));
        }
    }
}

pub async fn a_cancelled_send_knows_its_fate(hosts: Hosts<impl SendBackend>) {
    let (a, b) = hosts.pair().await;
    for size in SIZES {
        let mut sweep = Sweep::default();
        while sweep.goes_on() {
            let (collector, mut sending) = (collect(&b), a.send(1, pattern(0, size)));
            let result = match sweep.cut(&mut sending).await {
                Some(result) => result,
                None => sending.cancel().await,
            };
            a.send_copy(2, b"").await.unwrap();
            assert_eq!(collector.await.unwrap().len(), usize::from(result.is_ok()));
            let payload = result.unwrap_or_else(|failed| {
                assert_eq!(*failed.error(), Error::Undelivered(Fate::NeverSent));
                failed.into_inner()
            });
            assert_eq!(payload.len(), size);
        }
    }
}

/// The budgets hold one message or one write, so that the next has to wait for the reader.
pub async fn a_dropped_copy_or_stream_call_does_nothing(hosts: Hosts<impl SendBackend>) {
    let (a, b) = hosts.pair_with(Config::new().channel(ChannelConfig::smallest())).await;
    let mut sweep = Sweep::default();
    while sweep.goes_on() {
        a.send_copy(1, &[1; 900]).await.unwrap();
        let collector = collect(&b);
        let sent = sweep.cut(a.send_copy(1, &[2; 900])).await.is_some();
        a.send_copy(2, b"").await.unwrap();
        assert_eq!(collector.await.unwrap().len(), 1 + usize::from(sent));
    }

    let (mut writer, mut reader, mut bytes) = (a.stream(), b.stream(), [0; 64]);
    let mut sweep = Sweep::default();
    while sweep.goes_on() {
        let sent = pattern(sweep.cuts, 64);
        writer.write_all(&sent).await.unwrap();
        let count = sweep.cut(reader.read(&mut bytes)).await.map_or(0, Result::unwrap);
        reader.read_exact(&mut bytes[count..]).await.unwrap();
        assert_eq!(bytes[..], sent);
    }

    let rest = tokio::spawn(async move {
        let mut rest = Vec::new();
        reader.read_to_end(&mut rest).await.map(|_| rest).unwrap()
    });
    let (mut sweep, mut expected) = (Sweep::default(), Vec::<u8>::new());
    while sweep.goes_on() {
        writer.write_all(&[1; 64]).await.unwrap();
        let count = sweep.cut(writer.write(&[2; 64])).await.map_or(0, Result::unwrap);
        expected.extend([1; 64].iter().chain(&[2; 64][..count]));
    }
    writer.shutdown().await.unwrap();
    assert_eq!(rest.await.unwrap(), expected);
}

pub async fn dropped_grants_reads_and_writes_give_their_memory_back(
    hosts: Hosts<impl SendBackend>,
) {
    let (a, b) = hosts.pair().await;
    let [owned, local] = [&a, &b].map(|it| it.domain().unwrap().pool(5000, 1).unwrap());
    let bytes = pattern(3, 5000);
    let mut sweep = Sweep::default();
    while sweep.goes_on() {
        drop(sweep.cut(a.grant(owned.copy_of(&bytes).unwrap(), Access::RemoteRead)).await);
        eventually(|| owned.available() == 1).await;
    }

    let mut sweep = Sweep::default();
    while sweep.goes_on() {
        let grant = a.grant(owned.copy_of(&bytes).unwrap(), Access::RemoteRead).await.unwrap();
        drop(sweep.cut(grant.recall()).await);
        eventually(|| owned.available() == 1).await;
    }

    let grant = a.grant(owned.copy_of(&bytes).unwrap(), Access::RemoteReadWrite).await.unwrap();
    // The peer knows of the grant once a later message has arrived.
    a.send_copy(2, b"").await.unwrap();
    next(&b).await;
    for writes in [true, false] {
        let mut sweep = Sweep::default();
        while sweep.goes_on() {
            let result = match writes {
                true => sweep.cut(b.write(local.copy_of(&bytes).unwrap(), grant.handle())).await,
                false => sweep.cut(b.read(local.allocate().unwrap(), grant.handle())).await,
            };
            assert!(result.is_none_or(|it| it.unwrap().into_buffer().unwrap()[..] == bytes));
            eventually(|| local.available() == 1).await;
        }
    }
    b.release(grant.handle()).unwrap();
    assert!(grant.await.unwrap().into_buffer().unwrap()[..] == bytes);
}

pub async fn a_dropped_listen_connect_accept_or_close_leaves_nothing(
    hosts: Hosts<impl SendBackend>,
) {
    let (client, address) = (&hosts.client, hosts.listener.address());
    let mut sweep = Sweep::default();
    while sweep.goes_on() {
        let connecting = client.clone();
        let near = tokio::spawn(async move { connecting.connect(address, Config::new()).await });
        let far = match sweep.cut(hosts.listener.accept(Config::new())).await {
            Some(far) => far,
            None => hosts.listener.accept(Config::new()).await,
        };
        near.await.unwrap().unwrap().send_copy(1, b"hello").await.unwrap();
        assert_eq!(next(&far.unwrap()).await.1, b"hello");
    }

    for graceful in [true, false] {
        let mut sweep = Sweep::default();
        while sweep.goes_on() {
            let (a, b) = hosts.pair().await;
            a.send_copy(1, b"last").await.unwrap();
            sweep.cut(async { if graceful { a.finish().await } else { a.close().await } }).await;
            drop(a);
            let cause = b.closed().await.unwrap();
            assert!(!graceful || (cause == Cause::Goodbye && next(&b).await.1 == b"last"));
        }
    }

    let Hosts { client, server, listener } = hosts;
    let acceptor = tokio::spawn(async move {
        let mut channels = tokio::task::JoinSet::new();
        while let Ok(channel) = listener.accept(Config::new()).await {
            channels.spawn(async move { channel.closed().await });
        }
    });
    let mut sweep = Sweep::default();
    while sweep.goes_on() {
        drop(sweep.cut(client.connect(address, Config::new())).await.map(Result::unwrap));
        client.idle().await.unwrap();
        assert_eq!(client.counters().connections, []);
    }
    server.close_all().await.unwrap();
    acceptor.await.unwrap();

    let mut sweep = Sweep::default();
    while sweep.goes_on() {
        let anywhere = (address.ip(), 0).into();
        drop(sweep.cut(server.listen(anywhere, ListenConfig::new())).await.map(Result::unwrap));
        server.idle().await.unwrap();
    }
}
