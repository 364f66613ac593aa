//! A cache of pages in tokio. Calls say where a value lies, and its pages then move as one batch
//! over every rail, with no work for the server's CPU.
//!
//! `kv_cache` runs both ends on the mock, with two rails. `kv_cache serve ADDR` and `kv_cache use ADDR`
//! use a real device, or with `--backend tcp` a socket. Serve at `0.0.0.0` to be reached on every rail.
//! `cargo test --example kv_cache` runs the same code under seeded faults.

#![forbid(unsafe_code)]

mod client;
mod protocol;
mod server;
mod store;
#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, SocketAddr};

use verbatim_docs::Choice;
use verbatim_mock::{DeviceSpec, Network, Profile};
use verbatim_rdma::ListenConfig;
use verbatim_rdma::tokio::{Endpoint, SendBackend};

use self::client::Client;
use self::protocol::Shape;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const SHAPE: Shape = Shape { page: 64 << 10, pages: 64 };

async fn serve(backend: impl SendBackend, address: SocketAddr) -> Result {
    let endpoint = Endpoint::new(backend)?;
    let listener = endpoint.listen(address, ListenConfig::new()).await?;
    println!("listening on {}", listener.address());
    server::serve(&endpoint, &listener, SHAPE).await
}

/// Puts more than the cache holds, and gets it all back.
async fn exercise(backend: impl SendBackend, server: SocketAddr) -> Result {
    let mut client = Client::connect(&Endpoint::new(backend)?, server, SHAPE).await?;
    let value = |key: u64| (0..20).map(move |page| vec![(key * 20 + page) as u8; SHAPE.page]);
    for key in 0..4 {
        let pages = value(key).map(|bytes| client.pool().copy_of(&bytes));
        client.put(key, pages.collect::<std::result::Result<_, _>>()?).await?;
    }
    for key in 0..4 {
        match client.get(key).await? {
            None => println!("key {key}: evicted"),
            Some(pages) if pages.iter().map(|page| &page[..]).eq(value(key)) => {
                println!("key {key}: {} pages, all right", pages.len());
            }
            Some(_) => return Err(format!("key {key} is damaged").into()),
        }
    }
    println!("rails: {}", client.rails().channels().len());
    Ok(client.rails().finish().await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let (backend, arguments) = Choice::from_arguments()?;
    match arguments.as_slice() {
        [role, address] if role == "serve" => serve(backend.open()?, address.parse()?).await,
        [role, address] if role == "use" => exercise(backend.open()?, address.parse()?).await,
        [] => {
            let (network, rails) = (
                Network::real_time(),
                [1, 2].map(|subnet| DeviceSpec::new(Profile::Roce).subnet(subnet)),
            );
            let [server, client] = [rails; 2].map(|ports| network.host_with(ports));
            tokio::spawn(serve(server.backend(), (Ipv4Addr::UNSPECIFIED, 7471).into()));
            exercise(client.backend(), server.address(7471)).await
        }
        _ => Err("usage: kv_cache [serve ADDR | use ADDR] [--backend verbs|tcp]".into()),
    }
}
