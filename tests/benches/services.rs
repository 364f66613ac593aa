//! Round trips of 64 bytes in tokio, on the socket backend over loopback: a call beside a tagged
//! exchange, and that beside tokio's own `TcpStream`. Each end has a thread and a runtime, and sleeps.
//!
//! With a name and a count as arguments it runs only that many of one kind, for a profiler.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Instant;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use verbatim_rdma::calls::{CallConfig, Request};
use verbatim_rdma::channel::Filter;
use verbatim_rdma::tokio::{Channel, Endpoint};
use verbatim_rdma::{Config, ListenConfig};
use verbatim_tcp::Tcp;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const MESSAGE: [u8; 64] = [7; 64];
const KINDS: [&str; 3] = ["socket", "tagged", "call"];
const ROUNDS: usize = 21;
const TRIPS: u32 = 5000;

fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

async fn serve(tell: std::sync::mpsc::Sender<[SocketAddr; 2]>) -> Result {
    let anywhere = (Ipv4Addr::LOCALHOST, 0).into();
    let (plain, listener) = (
        TcpListener::bind(anywhere).await?,
        Endpoint::new(Tcp::open()?)?.listen(anywhere, ListenConfig::new()).await?,
    );
    tell.send([plain.local_addr()?, listener.address()])?;
    let mut socket = plain.accept().await?.0;
    socket.set_nodelay(true)?;
    tokio::spawn(async move {
        let mut bytes = MESSAGE;
        while socket.read_exact(&mut bytes).await.is_ok() && socket.write_all(&bytes).await.is_ok()
        {
        }
    });
    let tagged = listener.accept(Config::new()).await?;
    tokio::spawn(async move {
        while let Ok(message) = tagged.receive_vec(Filter::ANY).await {
            let _ = tagged.send_copy(1, &message.payload.into_vec()).await;
        }
    });
    let mut requests = listener.accept(Config::new()).await?.serve(CallConfig::new())?;
    let calls = tokio::spawn(async move {
        while let Some(mut call) = requests.next().await {
            let payload = std::mem::take(&mut call.payload);
            let _ = call.answer(payload).await;
        }
    });
    Ok(calls.await?)
}

struct Client {
    socket: TcpStream,
    tagged: Channel<Tcp>,
    calls: Channel<Tcp>,
}

impl Client {
    /// The seconds that one round trip takes.
    async fn measure(&mut self, kind: &str, trips: u32) -> Result<f64> {
        let (start, mut bytes) = (Instant::now(), [0; 64]);
        for _ in 0..trips {
            match kind {
                "socket" => {
                    self.socket.write_all(&MESSAGE).await?;
                    self.socket.read_exact(&mut bytes).await?;
                }
                "tagged" => {
                    self.tagged.send_copy(0, &MESSAGE).await?;
                    bytes.copy_from_slice(
                        &self.tagged.receive_vec(Filter::tag(1)).await?.payload.into_vec(),
                    );
                }
                _ => bytes.copy_from_slice(
                    &self.calls.call(Request::new(0, MESSAGE.to_vec())).await?.into_vec(),
                ),
            }
            assert_eq!(std::mem::replace(&mut bytes, [0; 64]), MESSAGE);
        }
        Ok(start.elapsed().as_secs_f64() / f64::from(trips))
    }
}

async fn compare([plain, address]: [SocketAddr; 2]) -> Result {
    let (socket, endpoint) = (TcpStream::connect(plain).await?, Endpoint::new(Tcp::open()?)?);
    socket.set_nodelay(true)?;
    let tagged = endpoint.connect(address, Config::new()).await?;
    let mut client =
        Client { socket, tagged, calls: endpoint.connect(address, Config::new()).await? };
    if let [_, kind, count, ..] = &std::env::args().collect::<Vec<_>>()[..] {
        return client.measure(kind, count.parse()?).await.map(drop);
    }
    let mut rounds = [[0.0; 3]; ROUNDS];
    for (round, times) in rounds.iter_mut().enumerate() {
        for kind in if round % 2 == 0 { [0, 1, 2] } else { [2, 1, 0] } {
            times[kind] = client.measure(KINDS[kind], TRIPS).await?;
        }
    }
    for (ours, theirs) in [(1, 0), (2, 1)] {
        let sorted = |figure: &dyn Fn([f64; 3]) -> f64| {
            let mut figures = rounds.map(figure);
            figures.sort_by(f64::total_cmp);
            figures
        };
        let (ratios, micros) =
            (sorted(&|it| it[ours] / it[theirs]), sorted(&|it| it[ours] * 1e6)[ROUNDS / 2]);
        // Of 21, these two bound the median with 97% confidence.
        let (median, low, high) = (ratios[ROUNDS / 2], ratios[5], ratios[15]);
        println!(
            "{} ({micros:.1} µs) beside {}: {median:.2}, from {low:.2} to {high:.2}",
            KINDS[ours], KINDS[theirs]
        );
    }
    Ok(())
}

fn main() -> Result {
    let (tell, addresses) = std::sync::mpsc::channel();
    std::thread::spawn(move || runtime()?.block_on(serve(tell)));
    let runtime = runtime()?;
    runtime.block_on(runtime.spawn(compare(addresses.recv()?)))?
}
