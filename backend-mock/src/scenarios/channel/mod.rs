//! Simulations of channels. Every message's bytes follow from its tag and length, so whoever
//! receives one can check it.

mod caller;
mod courier;
mod echo;
mod monkey;
mod service;

use std::time::Duration;

use verbatim_rdma::channel::{ChannelConfig, Envelope, Payload};
use verbatim_rdma::{Buffers, Config, Connection, Error, ListenConfig, RetryPolicy};

use self::caller::Caller;
use self::courier::Courier;
use self::echo::Echo;
use self::monkey::Monkey;
pub use self::service::service;
use super::{PORT, worked};
use crate::sim::{Node, ProgramResult, Scene, Simulation, Trouble};
use crate::{DeviceSpec, MockHost, Profile, Way};

/// Longer than any message here.
const ROOM: usize = 2000;
/// A message with this tag holds a remote handle instead.
const HANDLE: u64 = u64::MAX;

/// One client has messages of every kind, a stream and granted memory echoed, and closes
/// gracefully. It tries again until that has worked. `way` must have a listener.
pub fn conversation(profile: Profile, way: Way, channel: ChannelConfig) -> Simulation {
    let build = move |scene: &mut Scene| {
        let config = Config::new().channel(channel.eager_limit(300));
        set_conversation(scene, profile.into(), way, [config.clone(), config], 1);
    };
    Simulation::new(build).troubles(Trouble::ALL)
}

/// Up to three such clients, with the profile and each side's settings drawn from the seed.
pub fn conversations() -> Simulation {
    let build = |scene: &mut Scene| {
        let (device, configs) = (draw_device(scene), [draw_config(scene), draw_config(scene)]);
        let clients = 1 + scene.random(3);
        set_conversation(scene, device, Way::Cm, configs, clients);
    };
    Simulation::new(build).troubles(Trouble::ALL)
}

/// A reconnecting channel sends again only what was never sent, and no message may arrive twice.
pub fn reconnects() -> Simulation {
    let build = |scene: &mut Scene| {
        let device = draw_device(scene);
        let [near, far] = hosts(scene, device);
        let (accepted, seen) = (draw_config(scene), Default::default());
        scene.spawn(&near, move || {
            Echo::new(accepted.clone(), ListenConfig::new()).only_once(&seen)
        });
        let policy = RetryPolicy::new().attempts(u32::MAX).reconnect(true);
        let config = draw_config(scene)
            .retry(policy.delays(Duration::from_millis(200), Duration::from_secs(20)));
        let mut tags = (0..).step_by(100);
        scene.spawn(&far, move || {
            Courier::new(near.address(PORT), config.clone(), tags.next().unwrap_or(0))
        });
    };
    Simulation::new(build).troubles(Trouble::ALL)
}

/// Two programs make random calls on channels in any order, sensible or not.
pub fn channel_calls() -> Simulation {
    let build = |scene: &mut Scene| {
        let device = draw_device(scene);
        let hosts = hosts(scene, device);
        let addresses = hosts.each_ref().map(|host| host.address(PORT));
        for (host, peer) in hosts.iter().zip(addresses.into_iter().rev()) {
            let config = draw_config(scene);
            scene.spawn(host, move || Monkey::new(peer, config.clone()));
        }
    };
    Simulation::new(build).troubles(Trouble::ALL)
}

fn set_conversation(
    scene: &mut Scene,
    device: DeviceSpec,
    way: Way,
    [dialled, accepted]: [Config; 2],
    clients: u64,
) {
    let [near, far] = hosts(scene, device);
    let listen = super::listener(way).unwrap_or_default();
    scene.spawn(&near, move || Echo::new(accepted.clone(), listen.clone()));
    let target = super::setup(way).target(near.address(PORT));
    for _ in 0..clients {
        let (target, config) = (target.clone(), dialled.clone());
        scene.spawn(&far, move || Caller::new(target.clone(), config.clone()));
    }
}

fn hosts(scene: &mut Scene, device: DeviceSpec) -> [MockHost; 2] {
    [(); 2].map(|()| scene.host(device.forbids_receiver_not_ready().drops_empty_sends()))
}

/// On some, a read is cut into several pieces.
fn draw_device(scene: &mut Scene) -> DeviceSpec {
    let device = DeviceSpec::new(Profile::ALL[scene.random(3) as usize]);
    if scene.random(2) == 0 { device.max_message(512) } else { device }
}

/// The plainest draw is the smallest window.
fn draw_config(scene: &mut Scene) -> Config {
    let mut pick = |choices: &[u32]| choices[scene.random(choices.len() as u64) as usize];
    let channel = (ChannelConfig::smallest())
        .packet_size(pick(&[128, 150, 512]))
        .idle_packet_size(128)
        .window(pick(&[3, 4]) as u16, pick(&[4, 9]) as u16)
        .eager_limit(pick(&[300, 0, 4000]))
        .message_budget(pick(&[1024, 5000]))
        .stream_budget(pick(&[64, 1000]));
    let channel = if pick(&[0, 1]) == 0 { channel.window(3, 3) } else { channel };
    Config::new().channel(channel).read_depths(pick(&[16, 1, 0]) as u8, 16)
}

fn contents(tag: u64, length: usize) -> Vec<u8> {
    (0..length).map(|at| (tag as u8).wrapping_mul(31) ^ (at % 251) as u8).collect()
}

fn verify(envelope: Envelope, payload: &Payload) -> ProgramResult {
    let expected = contents(envelope.tag(), envelope.len());
    let right =
        payload.len() == expected.len() && payload.as_slice().is_none_or(|it| it == expected);
    if right { Ok(()) } else { Err(format!("{envelope:?} has the wrong bytes").into()) }
}

/// `bytes` in a payload of `capacity`, which is registered if the dice say so and that works.
fn payload(node: &mut Node, channel: Connection, bytes: &[u8], capacity: usize) -> Payload {
    match registered(node, channel, bytes, capacity) {
        Ok(buffers) if node.random(3) < 2 => buffers.into(),
        _ => {
            let mut plain = Vec::with_capacity(capacity);
            plain.extend(bytes);
            plain.into()
        }
    }
}

fn registered(
    node: &Node,
    channel: Connection,
    bytes: &[u8],
    capacity: usize,
) -> Result<Buffers, Error> {
    let mut buffer = node.domain(channel)?.allocate(capacity.max(1))?;
    buffer.extend_from_slice(bytes)?;
    Ok(buffer.into())
}

/// Like [`worked`], for a call that may also have to wait.
fn accepted<T>(result: Result<T, impl Into<Error>>) -> Result<Option<T>, Error> {
    match result.map_err(Into::into) {
        Err(error) if error.would_block() => Ok(None),
        result => worked(result),
    }
}
