//! Four clients add to one counter in a server's memory, while the server only watches.
//!
//! First they add by fetch-and-add. Then they read and write it, under a compare-and-swap lock.
//! `counter` runs them as threads on the mock, and `counter ADDR` as processes on a real device.

#![forbid(unsafe_code)]

use std::net::SocketAddr;
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use verbatim_docs::Choice;
use verbatim_rdma::backend::Backend;
use verbatim_rdma::device::Atomicity;
use verbatim_rdma::{
    Access, Atomic, Config, Connection, Endpoint, Event, ListenConfig, RemoteMemory,
};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const CLIENTS: u64 = 4;
const ADDS: u64 = 200;
const LOCKED_ADDS: u64 = 20;

/// The offsets of the server's three words.
const COUNTER: u64 = 0;
const LOCK: u64 = 8;
const ARRIVED: u64 = 16;

fn serve(
    backend: impl Backend,
    address: SocketAddr,
    start_client: impl Fn(SocketAddr) -> JoinHandle<Result>,
) -> Result {
    let mut endpoint = Endpoint::new(backend)?;
    let mut devices = endpoint.devices()?;
    devices.retain(|it| it.ports.iter().any(|port| port.addresses.contains(&address.ip())));
    let device = devices.first().ok_or("no RDMA device has that address")?;
    if device.limits.atomicity == Atomicity::None {
        return Err(format!("the device {} has no atomics", device.name).into());
    }
    // All connections share this domain, so that one key serves them all.
    let words = endpoint.shared_domain(device.id)?.expose(24, Access::RemoteAll)?;
    let key = [words.remote().address(), words.remote().key().into()].map(u64::to_le_bytes);
    let config = Config::new().private_data(key.concat());

    endpoint.listen(address, ListenConfig::new())?;
    let mut clients = Vec::new();
    while clients.is_empty() || !clients.iter().all(JoinHandle::is_finished) {
        match endpoint.wait(Some(Duration::from_millis(20))) {
            Some(Event::Listening { address, .. }) => {
                clients.extend((0..CLIENTS).map(|_| start_client(address)));
            }
            Some(Event::ListenerClosed { cause, .. }) => return Err(cause.into()),
            Some(Event::Incoming(request)) => drop(endpoint.accept(request, config.clone())?),
            Some(Event::Setup { connection, .. }) => endpoint.proceed(connection)?,
            // One that leaves early would keep the others waiting.
            Some(Event::Ended { cause, .. }) if words.word(ARRIVED as usize)?.load() < CLIENTS => {
                return Err(cause.into());
            }
            _ => {}
        }
    }
    for client in clients {
        client.join().or(Err("a client panicked"))??;
    }
    let (total, expected) = (words.word(COUNTER as usize)?.load(), CLIENTS * (ADDS + LOCKED_ADDS));
    println!("the counter is {total} of {expected}");
    if total == expected { Ok(()) } else { Err("the total is wrong".into()) }
}

struct Client<B: Backend> {
    endpoint: Endpoint<B>,
    connection: Connection,
    words: RemoteMemory,
}

impl<B: Backend> Client<B> {
    fn connect(backend: B, server: SocketAddr) -> Result<Self> {
        let mut endpoint = Endpoint::new(backend)?;
        let connection = endpoint.connect(server, Config::new())?;
        let mut client = Self { endpoint, connection, words: RemoteMemory::default() };
        client.next()?;
        client.endpoint.proceed(connection)?;
        client.next()?;
        let [address, key, ..] = *client.endpoint.info(connection)?.peer_data.as_chunks().0 else {
            return Err("the server sent no key".into());
        };
        client.words =
            RemoteMemory::new(u64::from_le_bytes(address), 24, u64::from_le_bytes(key) as u32);
        Ok(client)
    }

    /// It does one thing at a time, so the next event is about that, unless the connection ends.
    fn next(&mut self) -> Result<Event> {
        match self.endpoint.wait(Some(Duration::from_secs(60))).ok_or("nothing happens")? {
            Event::Ended { cause, .. } => Err(cause.into()),
            event => Ok(event),
        }
    }

    fn word(&self, offset: u64) -> Result<RemoteMemory> {
        Ok(self.words.slice(offset, 8).ok_or("there is no such word")?)
    }

    fn atomic(&mut self, offset: u64, atomic: Atomic) -> Result<u64> {
        self.endpoint.atomic(self.connection, self.word(offset)?, atomic, 0)?;
        let Event::Fetched { result, .. } = self.next()? else { return Err("no answer".into()) };
        Ok(result?)
    }

    fn add_by_read_and_write(&mut self) -> Result {
        let (counter, room) =
            (self.word(COUNTER)?, self.endpoint.domain(self.connection)?.allocate(8)?);
        self.endpoint.read(self.connection, room, counter, 0)?;
        let Event::Completed { buffers, .. } = self.next()? else { return Err("no answer".into()) };
        let mut value = buffers.into_buffer().ok_or("the buffer did not come back")?;
        let sum = u64::from_ne_bytes(value[..].try_into()?) + 1;
        value.copy_from_slice(&sum.to_ne_bytes());
        self.endpoint.write(self.connection, value, counter, 0)?;
        self.next().map(drop)
    }

    fn run(mut self) -> Result {
        for _ in 0..ADDS {
            self.atomic(COUNTER, Atomic::FetchAdd(1))?;
        }
        // A write would undo an addition that takes no lock, so wait until there are no more.
        self.atomic(ARRIVED, Atomic::FetchAdd(1))?;
        while self.atomic(ARRIVED, Atomic::FetchAdd(0))? < CLIENTS {}

        for _ in 0..LOCKED_ADDS {
            while self.atomic(LOCK, Atomic::CompareSwap { expected: 0, new: 1 })? != 0 {}
            self.add_by_read_and_write()?;
            self.atomic(LOCK, Atomic::CompareSwap { expected: 1, new: 0 })?;
        }
        Ok(())
    }
}

fn start_process(backend: Choice, server: SocketAddr) -> JoinHandle<Result> {
    thread::spawn(move || {
        let mut command = Command::new(std::env::current_exe()?);
        let flag = ["--backend", if matches!(backend, Choice::Tcp) { "tcp" } else { "verbs" }];
        let status = command.args(["client", &server.to_string()]).args(flag).status()?;
        if status.success() { Ok(()) } else { Err(format!("a client ended with {status}").into()) }
    })
}

fn main() -> Result {
    let (backend, arguments) = Choice::from_arguments()?;
    match arguments.as_slice() {
        [address] => serve(backend.open()?, address.parse()?, |at| start_process(backend, at)),
        [role, address] if role == "client" => {
            Client::connect(backend.open()?, address.parse()?)?.run()
        }
        [] => {
            let (server, clients) = verbatim_mock::pair(verbatim_mock::Profile::Roce);
            serve(server.backend(), server.address(7471), |address| {
                let backend = clients.backend();
                thread::spawn(move || Client::connect(backend, address)?.run())
            })
        }
        _ => Err("usage: counter [ADDR]".into()),
    }
}
