//! An echo server with one listener, an endpoint on each thread, and memory registered once.
//!
//! `threads` runs it and its clients on the mock. `threads serve ADDR` and `threads send ADDR` use
//! a real device, or with `--backend tcp` a socket.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::SocketAddr;
use std::sync::mpsc;
use std::thread;

use mio::{Events, Interest, Poll, Token, Waker};
use verbatim_docs::Choice;
use verbatim_rdma::backend::Backend;
use verbatim_rdma::{
    Config, Endpoint, Error, Event, Incoming, ListenConfig, Opcode, Pool, RetryPolicy,
};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const WORKERS: usize = 3;
const CLIENTS: usize = 6;

/// A request, and the pool of the device that it came to.
type Job = (Incoming, Pool);

/// Listens, and deals the requests out to the workers in turn.
fn serve<B: Backend + Send + 'static>(open: impl Fn() -> Result<B>, address: SocketAddr) -> Result {
    let mut workers = Vec::new();
    for number in 0..WORKERS {
        let (endpoint, poll) = (Endpoint::new(open()?)?, Poll::new()?);
        let (jobs, inbox) = mpsc::channel::<Job>();
        workers.push((jobs, Waker::new(poll.registry(), Token(1))?));
        thread::spawn(move || {
            work(number, endpoint, poll, &inbox).inspect_err(|e| eprintln!("{e}"))
        });
    }

    let mut endpoint = Endpoint::new(open()?)?;
    endpoint.listen(address, ListenConfig::new())?;
    let (mut pools, mut turn) = (BTreeMap::new(), 0);
    loop {
        match endpoint.wait(None) {
            Some(Event::Listening { address, .. }) => println!("listening on {address}"),
            Some(Event::ListenerClosed { cause, .. }) => return Err(cause.into()),
            Some(Event::Incoming(request)) => {
                let device = request.attachment().device;
                // The only registration: one domain and one pool on each device serve every thread.
                let pool = match pools.entry(device) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => {
                        entry.insert(endpoint.new_domain(device)?.pool(4096, 256)?)
                    }
                };
                let (jobs, waker) = &workers[turn % WORKERS];
                jobs.send((request, pool.clone())).map_err(|_| "a worker has failed")?;
                waker.wake()?;
                turn += 1;
            }
            _ => {}
        }
    }
}

fn work<B: Backend>(
    number: usize,
    mut endpoint: Endpoint<B>,
    mut poll: Poll,
    inbox: &mpsc::Receiver<Job>,
) -> Result {
    poll.registry().register(&mut endpoint, Token(0), Interest::READABLE)?;
    let (mut ready, mut pools) = (Events::with_capacity(2), BTreeMap::new());
    loop {
        poll.poll(&mut ready, None)?;
        for (request, pool) in inbox.try_iter() {
            let config = Config::new().protection(pool.domain().protection());
            pools.insert(pool.domain().device(), pool);
            // If it cannot be accepted, dropping it rejects it.
            if let Ok(connection) = endpoint.accept(request, config) {
                println!("worker {number} takes {connection}");
            }
        }
        while let Some(event) = endpoint.poll_event() {
            let Some(connection) = event.connection() else { continue };
            let result = match event {
                Event::Setup { domain, .. } => (0..2)
                    .try_for_each(|_| {
                        endpoint.receive(connection, pools[&domain.device()].allocate()?, 0)?;
                        Ok(())
                    })
                    .and_then(|()| endpoint.proceed(connection)),
                Event::Completed { opcode, result: Ok(_), buffers, .. } => match opcode {
                    Opcode::Receive => endpoint.send(connection, buffers, 0),
                    _ => endpoint.receive(connection, buffers, 0),
                }
                .map(drop)
                .map_err(Error::from),
                Event::Ended { .. } => endpoint.remove(connection),
                _ => Ok(()),
            };
            // An empty pool, say, costs only this client its connection.
            if result.is_err() {
                let _ = endpoint.close(connection);
            }
        }
    }
}

/// Connects several clients at once, each of which sends its name and expects it back.
fn send(backend: impl Backend, server: SocketAddr) -> Result {
    let mut endpoint = Endpoint::new(backend)?;
    for _ in 0..CLIENTS {
        endpoint.connect(server, Config::new().retry(RetryPolicy::new()))?;
    }
    let mut echoes = 0;
    while echoes < CLIENTS {
        match endpoint.wait(None) {
            Some(Event::Setup { connection, domain, .. }) => {
                let pool = domain.pool(64, 2)?;
                endpoint.receive(connection, pool.allocate()?, 0)?;
                endpoint.send(connection, pool.copy_of(connection.to_string().as_bytes())?, 0)?;
                endpoint.proceed(connection)?;
            }
            Some(Event::Completed {
                connection,
                opcode: Opcode::Receive,
                result: Ok(_),
                buffers,
                ..
            }) => {
                if buffers.into_buffer().as_deref() != Some(connection.to_string().as_bytes()) {
                    return Err(format!("{connection} got another's echo").into());
                }
                echoes += 1;
            }
            Some(Event::Ended { cause, retrying: false, .. }) => return Err(cause.into()),
            _ => {}
        }
    }
    println!("{echoes} clients got their echo");
    endpoint.close_all();
    while !endpoint.is_idle() {
        endpoint.wait(None);
    }
    Ok(())
}

fn main() -> Result {
    let (backend, arguments) = Choice::from_arguments()?;
    match arguments.as_slice() {
        [role, address] if role == "serve" => serve(|| backend.open(), address.parse()?),
        [role, address] if role == "send" => send(backend.open()?, address.parse()?),
        [] => {
            let (server, client) = verbatim_mock::pair(verbatim_mock::Profile::Roce);
            let address = server.address(7471);
            thread::spawn(move || serve(|| Ok(server.backend()), address));
            send(client.backend(), address)
        }
        _ => Err("usage: threads [serve ADDR | send ADDR] [--backend verbs|tcp]".into()),
    }
}
