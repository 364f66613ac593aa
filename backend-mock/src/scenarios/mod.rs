//! Verbatim's own simulations, which `verbatim sim` runs.

mod atomics;
mod channel;
mod client;
mod monkey;
mod server;
mod storage;
#[cfg(feature = "tokio")]
mod tasks;
mod topology;

use std::time::Duration;

use verbatim_rdma::{
    Buffer, Config, Connection, EndpointConfig, Error, ListenConfig, Protection, RetryPolicy, Setup,
};

pub use self::atomics::{atomics, counter};
pub use self::channel::{channel_calls, conversation, conversations, reconnects, service};
use self::client::Client;
use self::monkey::Monkey;
use self::server::Server;
pub use self::storage::{storage, storage_on};
#[cfg(feature = "tokio")]
pub use self::tasks::{async_calls, async_channels, async_rails};
pub use self::topology::topologies;
use crate::sim::{Node, ProgramResult, Scene, Simulation, Trouble};
use crate::{DeviceSpec, Profile, Way};

const PORT: u16 = 7471;

/// Every scenario, by name. Each draws its profile and its way of setting up from the seed.
pub fn all() -> Vec<(&'static str, Simulation)> {
    let transfer = Simulation::new(|scene| {
        let (profile, way) = draw_combination(scene);
        set_transfer(scene, profile, way);
    });
    vec![
        ("transfer", transfer.troubles(Trouble::ALL)),
        ("crowd", crowd()),
        ("calls", calls()),
        ("topologies", topologies()),
        ("channel-conversations", conversations()),
        ("channel-reconnects", reconnects()),
        ("channel-calls", channel_calls()),
        ("channel-service", service()),
        ("atomics", atomics()),
        ("storage", storage()),
        #[cfg(feature = "tokio")]
        ("async-channels", async_channels()),
        #[cfg(feature = "tokio")]
        ("async-calls", async_calls()),
        #[cfg(feature = "tokio")]
        ("async-rails", async_rails()),
    ]
}

/// One client connects, has a server read, change and write back its memory, and closes. It tries
/// again until that has worked.
pub fn transfer(profile: Profile, way: Way) -> Simulation {
    Simulation::new(move |scene| set_transfer(scene, profile, way)).troubles(Trouble::ALL)
}

/// Several such clients, with retry policies, on hosts with two devices. The server has two
/// endpoints, small completion queues and little room for half-open connections.
pub fn crowd() -> Simulation {
    let build = |scene: &mut Scene| {
        let (profile, way) = draw_combination(scene);
        let devices = [DeviceSpec::new(profile).read_depths(2, 1), profile.into()];
        let (near, far) = (scene.network().host_with(devices), scene.network().host_with(devices));
        let protection = [Protection::Shared, Protection::Private][scene.random(2) as usize];
        let config = small(way).protection(protection);
        let limits = EndpointConfig::new().completion_queue_entries(20, 64);

        let accepted = config.clone();
        let worker =
            scene.spawn_with(&near, limits, move || Server::new(accepted.clone(), None, None));
        let (accepted, listen) =
            (config.clone(), listener(way).map(|it| it.max_pending(2).backlog(2)));
        let server = scene.spawn_with(&near, limits, move || {
            Server::new(accepted.clone(), listen.clone(), Some(worker))
        });
        for _ in 0..2 + scene.random(3) {
            let policy =
                RetryPolicy::new().delays(Duration::from_millis(200), Duration::from_secs(20));
            let config = config.clone().retry(policy.reconnect(scene.random(2) == 0));
            let address = near.device_address(scene.random(2) as u8, PORT);
            scene.spawn(&far, move || Client::new(way, server, address, config.clone()));
        }
    };
    Simulation::new(build).troubles(Trouble::ALL)
}

/// Two programs make random calls in any order, sensible or not.
pub fn calls() -> Simulation {
    let build = |scene: &mut Scene| {
        let profile = Profile::ALL[scene.random(3) as usize];
        let hosts = [scene.host(profile), scene.host(profile)];
        let addresses = hosts.each_ref().map(|host| host.address(PORT));
        for (host, peer) in hosts.iter().zip(addresses.into_iter().rev()) {
            scene.spawn(host, move || Monkey::new(peer));
        }
    };
    Simulation::new(build).troubles(Trouble::ALL)
}

/// Each profile is as likely as another, though iWARP has only one way.
fn draw_combination(scene: &mut Scene) -> (Profile, Way) {
    let profile = Profile::ALL[scene.random(3) as usize];
    let ways = Way::all(profile);
    (profile, ways[scene.random(ways.len() as u64) as usize])
}

fn set_transfer(scene: &mut Scene, profile: Profile, way: Way) {
    let (near, far) = (scene.host(profile), scene.host(profile));
    let server = scene.spawn(&near, move || Server::new(small(way), listener(way), None));
    scene.spawn(&far, move || Client::new(way, server, near.address(PORT), small(way)));
}

fn small(way: Way) -> Config {
    Config::new().send_depth(4).receive_depth(2).segments(2).probe(way == Way::BareWithProbe)
}

fn listener(way: Way) -> Option<ListenConfig> {
    (!way.is_bare()).then(|| ListenConfig::new().setup(setup(way)))
}

fn setup(way: Way) -> Setup {
    if way == Way::Cm { Setup::Cm } else { Setup::Carrier }
}

/// Whether a call worked. That the connection has ended, or the host is short of something, is to
/// be expected; any other refusal is a fault.
fn worked<T>(result: Result<T, impl Into<Error>>) -> Result<Option<T>, Error> {
    match result.map_err(Into::into) {
        Ok(value) => Ok(Some(value)),
        Err(Error::Call(_) | Error::Registration { .. }) => Ok(None),
        Err(error) if error.is_ended() => Ok(None),
        Err(error) => Err(error),
    }
}

fn holding(node: &Node, connection: Connection, bytes: &[u8]) -> Result<Buffer, Error> {
    let mut buffer = node.domain(connection)?.allocate(bytes.len())?;
    buffer.extend_from_slice(bytes).map(|()| buffer)
}

/// Closes the connection if the host could not do what it needs.
fn or_close(node: &mut Node, connection: Connection, result: Result<(), Error>) -> ProgramResult {
    if worked(result)?.is_none() {
        node.close(connection)?;
    }
    Ok(())
}
