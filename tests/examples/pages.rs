//! Moves 1,024 scattered pages of 64 KiB as one batch, for `tests/compare`. Both ends spin.
//!
//! `pages serve ADDR` grants its memory once. `pages run ADDR read|write COUNT` moves that many batches
//! after a short one to warm up, and prints the seconds for each mebibyte. It fails if anything was
//! copied or registered meanwhile.

use std::time::Instant;

use verbatim_rdma::channel::{ChannelConfig, Filter, Piece, RemoteHandle};
use verbatim_rdma::{Access, Config, Connection, Endpoint, Event, ListenConfig, Pool};
use verbatim_verbs::Verbs;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const PAGE: usize = 64 << 10;
const PAGES: usize = 1024;

fn next(endpoint: &mut Endpoint<Verbs>) -> Result<Event> {
    match std::iter::repeat_with(|| endpoint.poll_busy()).find_map(|event| event) {
        Some(Event::Ended { cause, .. } | Event::ListenerClosed { cause, .. }) => Err(cause.into()),
        event => Ok(event.ok_or("no event")?),
    }
}

fn serve(endpoint: &mut Endpoint<Verbs>, config: Config) -> Result {
    loop {
        match next(endpoint)? {
            Event::Incoming(request) => _ = endpoint.accept(request, config.clone())?,
            Event::Ready { connection, .. } => {
                let memory = endpoint.domain(connection)?.register(vec![1; PAGE * PAGES])?;
                endpoint.grant(connection, memory, Access::RemoteReadWrite, 0)?;
            }
            Event::Granted { connection, handle, .. } => {
                _ = endpoint.send_copy(connection, 0, &handle.to_bytes())?
            }
            Event::PeerShutDown { .. } => return Ok(()),
            _ => {}
        }
    }
}

fn transfer(
    endpoint: &mut Endpoint<Verbs>,
    channel: Connection,
    pieces: Vec<Piece>,
) -> Result<Vec<Piece>> {
    endpoint.transfer_all(channel, pieces, 0)?;
    loop {
        if let Event::TransferredAll { pieces, .. } = next(endpoint)? {
            pieces.iter().try_for_each(|piece| piece.status.clone())?;
            return Ok(pieces);
        }
    }
}

fn pieces(pool: &Pool, memory: RemoteHandle, write: bool) -> Result<Vec<Piece>> {
    let piece = |index: usize| {
        let place = memory
            .slice((index * 389 % PAGES * PAGE) as u64, PAGE as u64)
            .ok_or("a short grant")?;
        let page = pool.copy_of(&[2; PAGE])?;
        Ok(if write { Piece::write(page, place) } else { Piece::read(page, place) })
    };
    (0..PAGES).map(piece).collect()
}

fn run(endpoint: &mut Endpoint<Verbs>, channel: Connection, write: bool, count: u32) -> Result {
    endpoint.receive_vec(Filter::ANY, 0)?;
    let memory = loop {
        if let Event::Received { payload, .. } = next(endpoint)? {
            break RemoteHandle::from_bytes(&payload.into_vec()).ok_or("no handle")?;
        }
    };
    let mut all = pieces(&endpoint.domain(channel)?.pool(PAGE, PAGES)?, memory, write)?;
    let some = all.split_off(PAGES - 32);
    all.extend(transfer(endpoint, channel, some)?);
    let start = Instant::now();
    for _ in 0..count {
        all = transfer(endpoint, channel, all)?;
    }
    println!(
        "{}",
        start.elapsed().as_secs_f64() / f64::from(count) / ((PAGE * PAGES) >> 20) as f64
    );
    let counters = endpoint.counters();
    assert_eq!([counters.registrations, counters.copied.received, counters.twinned], [0; 3]);
    Ok(endpoint.shut_down(channel)?)
}

fn main() -> Result {
    let (mut endpoint, config) =
        (Endpoint::new(Verbs::open()?)?, Config::new().channel(ChannelConfig::new()));
    match &std::env::args().collect::<Vec<_>>()[1..] {
        [role, address, ..] if role == "serve" => {
            endpoint.listen(address.parse()?, ListenConfig::new())?;
            serve(&mut endpoint, config)
        }
        [_, address, direction, count] => {
            let channel = endpoint.connect(address.parse::<std::net::SocketAddr>()?, config)?;
            run(&mut endpoint, channel, direction == "write", count.parse()?)
        }
        _ => Err("usage: pages serve ADDR | pages run ADDR read|write COUNT".into()),
    }
}
