//! Two hosts that are cabled at random, and a client that must get through wherever a path exists.

use std::any::Any;
use std::net::SocketAddr;

use verbatim_rdma::device::Mtu;
use verbatim_rdma::path::PathPolicy;
use verbatim_rdma::{Event, Setup};

use super::client::Client;
use super::server::Server;
use super::{PORT, listener, setup, small};
use crate::sim::{Node, NodeId, Program, ProgramResult, Scene, Simulation, Trouble};
use crate::{Addresses, DeviceSpec, MockHost, Profile, Way};

const SUBNETS: usize = 3;
const KEYS: [&[u16]; 5] = [&[0xffff], &[0x7fff], &[0x7fff, 0xffff], &[0, 0x8002], &[2, 0xffff]];

/// Each host has up to four ports, in subnets that need not reach each other, with any partitions,
/// MTUs and families. A client dials one or more of the server's addresses.
///
/// Until the first trouble, its connect may fail only if no path exists.
pub fn topologies() -> Simulation {
    Simulation::new(set_topology).troubles(Trouble::ALL)
}

fn pick<T: Copy>(scene: &mut Scene, options: &[T]) -> T {
    options[scene.random(options.len() as u64) as usize]
}

/// What all ports in one subnet have in common.
#[derive(Clone, Copy)]
struct Cabling {
    profile: Profile,
    routed: bool,
}

/// Two InfiniBand fabrics without IPoIB look like one. So a plan that has none has but one fabric.
fn draw_host(scene: &mut Scene, subnets: &[Cabling], ipoib: bool) -> (MockHost, u8) {
    use Addresses::*;
    let count = pick(scene, &[1, 2, 3, 3, 4, 4]);
    let ports: Vec<_> = (0..count)
        .map(|_| {
            let subnet = scene.random(SUBNETS as u64) as u8;
            let Cabling { profile, routed } = subnets[usize::from(subnet)];
            let port = DeviceSpec::new(profile).subnet(subnet);
            let port = match profile {
                Profile::InfiniBand if ipoib => port.partition_keys(pick(scene, &KEYS)),
                Profile::InfiniBand => port
                    .partition_keys(pick(scene, &KEYS))
                    .subnet(SUBNETS as u8)
                    .addresses(LinkLocal),
                Profile::Iwarp if scene.random(2) == 0 => port.omits_read_depths(),
                _ => port.addresses(pick(scene, &[Both, Both, Both, V4, V6, LinkLocal])),
            };
            let port = port.mtu(pick(scene, &[Mtu::B512, Mtu::B1024, Mtu::B4096]));
            let port = if routed { port.routed() } else { port };
            if scene.random(3) == 0 { port.on_same_device() } else { port }
        })
        .collect();
    (scene.network().host_with(ports), count)
}

fn set_topology(scene: &mut Scene) {
    use Profile::*;
    let way = pick(scene, &[Way::Cm, Way::Carrier, Way::Carrier]);
    let mix: &[_] = match scene.random(4) {
        0 => &[Roce, InfiniBand, Iwarp],
        1 => &[InfiniBand],
        _ => &[Roce],
    };
    let subnets =
        [(); SUBNETS].map(|()| Cabling { profile: pick(scene, mix), routed: scene.random(3) == 0 });
    let ipoib = scene.random(4) > 0;
    let ((near, ports), (far, _)) =
        (draw_host(scene, &subnets, ipoib), draw_host(scene, &subnets, ipoib));

    let addresses: Vec<SocketAddr> = (0..=scene.random(3))
        .map(|_| match (scene.random(8), scene.random(ports.into()) as u8) {
            (0..3, _) => near.management_address(PORT),
            (3, port) => near.device_address_v6(port, PORT),
            (_, port) => near.device_address(port, PORT),
        })
        .collect();
    // The server listens on IPv4 alone.
    let has_path = scene.network().inspect(|world| {
        let mut heard = addresses.iter().filter(|address| address.is_ipv4());
        match setup(way) {
            Setup::Cm => heard.any(|address| world.cm_has_path(far.id(), *address)),
            _ => {
                heard.any(|address| world.has_address(address.ip()))
                    && world.has_path_between(far.id(), near.id())
            }
        }
    });

    let config = small(way).path(PathPolicy::new().round_robin(scene.random(2) == 0));
    let server = scene.spawn(&near, move || Server::new(small(way), listener(way), None));
    scene.spawn(&far, move || {
        let client = Client::new(way, server, addresses[0], config.clone());
        let client = client.aimed_at(setup(way).any(addresses.clone()));
        Pathfinder { client, has_path, started: false, gave_up: false }
    });
}

/// A client that is held to what the world knows.
struct Pathfinder {
    client: Client,
    has_path: bool,
    started: bool,
    gave_up: bool,
}

impl Program for Pathfinder {
    /// The server gets time to start listening.
    fn start(&mut self, node: &mut Node) -> ProgramResult {
        let at = node.now() + std::time::Duration::from_millis(100);
        node.set_timer(u64::MAX, at);
        Ok(())
    }

    fn event(&mut self, node: &mut Node, event: Event) -> ProgramResult {
        match &event {
            _ if !std::mem::replace(&mut self.started, true) => return self.client.start(node),
            Event::Ready { .. } => node.reach("a path was found"),
            Event::Ended { retrying: true, .. } => node.reach("another address was tried"),
            Event::Ended { .. } if self.is_finished() => {}
            Event::Ended { .. } if !self.has_path => {
                node.reach("there was no path");
                self.gave_up = true;
            }
            Event::Ended { cause, .. } if !node.has_met_trouble() => {
                return Err(format!("a path exists, but the connection ended: {cause}").into());
            }
            _ => {}
        }
        if self.gave_up { Ok(()) } else { self.client.event(node, event) }
    }

    fn message(&mut self, node: &mut Node, from: NodeId, message: Box<dyn Any>) -> ProgramResult {
        self.client.message(node, from, message)
    }

    fn is_finished(&self) -> bool {
        self.gave_up || self.client.is_finished()
    }
}
