//! What a user of the kit writes, and what their code is given.

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use verbatim_rdma::{CancelToken, Endpoint, EndpointConfig, Event, Instant};

use super::resident::{Context, Letter, Looping, Resident, Shared};
use crate::{DeviceSpec, Mock, MockHost, Network};

/// An error, like a panic, fails the run.
pub type ProgramResult = Result<(), Box<dyn Error>>;

/// The logic of one endpoint's loop.
///
/// Keep the logic itself generic over the backend, and implement this by passing the [`Node`] on as
/// an `&mut Endpoint<Mock>`.
pub trait Program {
    /// Called first, on a new endpoint.
    fn start(&mut self, node: &mut Node) -> ProgramResult;

    /// Called for each event.
    fn event(&mut self, node: &mut Node, event: Event) -> ProgramResult;

    /// Called for each message that another program [told](Node::tell) this one.
    fn message(&mut self, node: &mut Node, from: NodeId, message: Box<dyn Any>) -> ProgramResult {
        let _ = (node, message);
        Err(format!("{from} sent a message, but this program takes none").into())
    }

    /// Whether it has done what it is there for. A run ends when all have, and fails if they never
    /// do. A server is always finished, which is the default.
    fn is_finished(&self) -> bool {
        true
    }
}

/// Names a program, across its restarts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(super) usize);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {}", self.0)
    }
}

/// A program's endpoint, to which it dereferences, and its view of the simulation.
#[derive(Debug)]
pub struct Node {
    pub(super) context: Context,
    pub(super) endpoint: Endpoint<Mock>,
    pub(super) paused_until: Instant,
    pub(super) letters: Vec<Letter>,
}

impl Node {
    /// Its name.
    pub fn id(&self) -> NodeId {
        self.context.id
    }

    /// Sends any value over the side channel, which is in order, waits out a partition, and loses
    /// what is sent to a program that is down. It serves to carry descriptors.
    pub fn tell(&mut self, to: NodeId, message: impl Any) {
        self.letters.push(Letter { from: self.id(), to, message: Box::new(message) });
    }

    /// The token that [`Trouble::Cancel`](super::Trouble::Cancel) cancels. A new one takes its place.
    pub fn token(&self) -> CancelToken {
        self.context.token()
    }

    /// A number below `bound`, which the plan decides.
    pub fn random(&mut self, bound: u64) -> u64 {
        self.context.commons.lock().roll(bound)
    }

    /// Has this host's programs killed and started again, as a supervisor would after a fatal error.
    pub fn restart(&mut self) {
        self.context.commons.lock().exits.insert(self.context.host.id());
    }

    /// Leaves its endpoint unpolled for `time`, as a program does that is busy with something else.
    pub fn pause(&mut self, time: Duration) {
        self.paused_until = self.now() + time;
    }

    /// Whether any trouble has struck in this run so far. Until then, a program can expect success.
    pub fn has_met_trouble(&self) -> bool {
        self.context.has_met_trouble()
    }

    /// Counts a path of the program's own in the [`Summary`](super::Summary).
    pub fn reach(&mut self, path: &'static str) {
        self.context.reach(path);
    }
}

impl Deref for Node {
    type Target = Endpoint<Mock>;

    fn deref(&self) -> &Endpoint<Mock> {
        &self.endpoint
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Endpoint<Mock> {
        &mut self.endpoint
    }
}

pub(super) struct Role {
    pub host: MockHost,
    pub config: EndpointConfig,
    /// Whether the run can end while it is down.
    pub dispensable: bool,
    pub make: Box<Maker>,
}

type Maker = dyn FnMut(Context, Endpoint<Mock>) -> Box<dyn Resident>;

/// The hosts and programs of one run. It is built afresh for each.
pub struct Scene {
    pub(super) network: Network,
    pub(super) commons: Shared,
    pub(super) roles: Vec<Role>,
    pub(super) checks: Vec<Box<dyn FnOnce() -> ProgramResult>>,
}

impl Scene {
    /// Adds a host with one device.
    pub fn host(&mut self, device: impl Into<DeviceSpec>) -> MockHost {
        self.network.host(device)
    }

    /// The network, for hosts with several devices, or to set the latency.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Puts a program on `host`, with an endpoint of its own. `make` is called again at a restart.
    pub fn spawn<P: Program + 'static>(
        &mut self,
        host: &MockHost,
        make: impl FnMut() -> P + 'static,
    ) -> NodeId {
        self.spawn_with(host, EndpointConfig::new(), make)
    }

    /// The same, with the endpoint's limits.
    pub fn spawn_with<P: Program + 'static>(
        &mut self,
        host: &MockHost,
        config: EndpointConfig,
        mut make: impl FnMut() -> P + 'static,
    ) -> NodeId {
        let make = Box::new(move |context, endpoint| {
            Box::new(Looping::new(make(), context, endpoint)) as _
        });
        self.add(Role { host: host.clone(), config, dispensable: false, make })
    }

    pub(super) fn add(&mut self, role: Role) -> NodeId {
        self.roles.push(role);
        NodeId(self.roles.len() - 1)
    }

    /// Adds a check for the end of the run, when the programs have been dropped.
    pub fn finally(&mut self, check: impl FnOnce() -> ProgramResult + 'static) {
        self.checks.push(Box::new(check));
    }

    /// A number below `bound`, which the plan decides.
    pub fn random(&mut self, bound: u64) -> u64 {
        self.commons.lock().roll(bound)
    }
}

impl fmt::Debug for Scene {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scene").field("programs", &self.roles.len()).finish_non_exhaustive()
    }
}
