//! A server that listens and a client, on a virtual clock.

use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use verbatim_core::action::Action;
use verbatim_core::id::AttemptId;
use verbatim_core::notice::{CmEvent, Notice};
use verbatim_core::work::WorkRequest;
use verbatim_mock::{DeviceSpec, Kind, Mock, MockHost, Network, Profile, Resource};
pub use verbatim_rdma::conformance::rig::{Checked, End, Rig, pattern};
use verbatim_rdma::journal::{Answer, Entry};
use verbatim_rdma::{Config, Endpoint, EndpointConfig, Event, ListenConfig, Setup, Target};

pub const SERVER: usize = 0;
pub const CLIENT: usize = 1;
pub const MS: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);

/// Each profile, with each kind of listener that it allows.
pub const WAYS: [(Profile, Setup); 5] = [
    (Profile::Roce, Setup::Cm),
    (Profile::Roce, Setup::Carrier),
    (Profile::InfiniBand, Setup::Cm),
    (Profile::InfiniBand, Setup::Carrier),
    (Profile::Iwarp, Setup::Cm),
];

pub struct Scene {
    pub rig: Rig<Mock>,
    pub network: Network,
    /// By node.
    pub hosts: Vec<MockHost>,
    pub address: SocketAddr,
    pub target: Target,
}

impl Scene {
    pub fn new(device: impl Into<DeviceSpec>) -> Checked<Self> {
        Self::with(device, ListenConfig::new(), Setup::Cm, 1)
    }

    pub fn way((profile, setup): (Profile, Setup)) -> Checked<Self> {
        Self::with(profile, ListenConfig::new(), setup, 1)
    }

    pub fn with(
        device: impl Into<DeviceSpec>,
        listen: ListenConfig,
        setup: Setup,
        seed: u64,
    ) -> Checked<Self> {
        let device = [device.into()];
        let mut scene = Self::of_hosts([&device, &device], seed)?;
        let address = scene.hosts[SERVER].address(0);
        scene.address = scene.rig.listen(SERVER, address, listen.setup(setup))?;
        scene.target = setup.target(scene.address);
        Ok(scene)
    }

    /// Hosts with these ports. The server listens on every IPv4 address, and is dialled at its first.
    pub fn cabled(server: &[DeviceSpec], client: &[DeviceSpec], setup: Setup) -> Checked<Self> {
        let mut scene = Self::of_hosts([server, client], 1)?;
        let bound = scene.rig.listen(SERVER, scene.address, ListenConfig::new().setup(setup))?;
        scene.address = scene.hosts[SERVER].address(bound.port());
        scene.target = setup.target(scene.address);
        Ok(scene)
    }

    fn of_hosts(hosts: [&[DeviceSpec]; 2], seed: u64) -> Checked<Self> {
        let network = Network::new(seed);
        let clock = network.clone();
        let rig = Rig::virtual_time(move |limit| match clock.next_due() {
            Some(due) if due <= limit => drop(clock.step()),
            _ => clock.advance_to(limit),
        });
        let address = SocketAddr::from(([0; 4], 0));
        let mut scene = Self { rig, network, hosts: Vec::new(), address, target: address.into() };
        for ports in hosts {
            scene.add(scene.network.host_with(ports.iter().copied()), EndpointConfig::new())?;
        }
        Ok(scene)
    }

    pub fn add(&mut self, host: MockHost, config: EndpointConfig) -> Checked<usize> {
        let mut endpoint = Endpoint::with_config(host.backend(), config)?;
        endpoint.keep_journal();
        self.hosts.push(host);
        self.rig.add(endpoint)
    }

    /// Starts the client's connect.
    pub fn start(&mut self, config: Config) -> Checked<End> {
        self.rig.connect(CLIENT, self.target.clone(), config)
    }

    /// A ready connection, the client's end first, with receives of 4 KiB on each side.
    pub fn link(&mut self, receives: u64) -> Checked<(End, End)> {
        self.link_with(Config::new(), Config::new(), receives)
    }

    pub fn link_with(
        &mut self,
        client: Config,
        server: Config,
        receives: u64,
    ) -> Checked<(End, End)> {
        self.rig.link((CLIENT, client), (SERVER, server), self.target.clone(), receives)
    }

    /// Lets time pass, while every node accepts whoever asks and goes on at `Setup`.
    pub fn play(&mut self, time: Duration) -> Checked {
        let end = self.network.now() + time;
        self.rig[SERVER].set_timer(u64::MAX, end);
        let patience = std::mem::replace(&mut self.rig.patience, time + SECOND);
        self.rig.run_until("time to pass", |rig| {
            let mut over = false;
            for node in 0..rig.inboxes.len() {
                for event in std::mem::take(&mut rig.inboxes[node]) {
                    match event {
                        Event::Incoming(request) => drop(rig[node].accept(request, Config::new())),
                        Event::Setup { connection, .. } => rig[node].proceed(connection).unwrap(),
                        Event::Timer { key: u64::MAX, .. } => over = true,
                        other => rig.inboxes[node].push_back(other),
                    }
                }
            }
            over
        })?;
        self.rig.patience = patience;
        Ok(())
    }

    /// Lets the network and one node run until both are quiet, while the others are not polled.
    pub fn run_alone(&mut self, node: usize) {
        loop {
            while let Some(event) = self.rig[node].poll_event() {
                self.rig.inboxes[node].push_back(event);
            }
            if self.network.next_due().is_none_or(|due| due > self.network.now() + MS) {
                return;
            }
            self.network.step();
        }
    }

    pub fn hold(&self, kinds: &'static [Kind]) {
        self.network.hold(move |choice| kinds.contains(&choice.kind()));
    }

    pub fn attempt(&self, end: End) -> AttemptId {
        self[end].engine().connection(end.connection.id()).unwrap().attempt()
    }

    pub fn inject(&self, node: usize, attempt: AttemptId, event: CmEvent) {
        assert!(self.hosts[node].inject(Notice::Cm { attempt, event }));
    }

    /// Takes a connection's events that have come, as the names of their kinds.
    pub fn story(&mut self, end: End) -> Vec<String> {
        let inbox = &mut self.rig.inboxes[end.node];
        let (ours, others): (_, Vec<_>) =
            inbox.drain(..).partition(|event| event.connection() == Some(end.connection));
        inbox.extend(others);
        ours.iter().map(|event| format!("{event:?}").split(' ').take(1).collect()).collect()
    }

    /// The node's actions since its journal was last read.
    pub fn actions(&mut self, node: usize) -> Vec<Action> {
        let action = |entry| if let Entry::Action(_, action) = entry { Some(action) } else { None };
        self[node].take_journal().filter_map(action).collect()
    }

    /// The same for its work requests.
    pub fn posted(&mut self, node: usize) -> Vec<WorkRequest> {
        let batches = self[node].take_journal().filter_map(|entry| match entry {
            Entry::Input(_, Ok(Answer::Post(_, batch))) => Some(batch),
            _ => None,
        });
        batches.flatten().map(|(request, _)| request).collect()
    }

    /// Closes everything, and checks that the endpoints themselves have left the hosts nothing.
    pub fn finish(mut self) -> Checked {
        self.network.release();
        self.rig.shut_down()?;
        let held = |resources: &[Resource]| -> Vec<u64> {
            self.hosts.iter().flat_map(|host| resources.iter().map(|&it| host.held(it))).collect()
        };
        let objects = held(&[
            Resource::QueuePairs,
            Resource::CompletionQueues,
            Resource::CmIds,
            Resource::Sockets,
        ]);
        assert!(objects.iter().all(|&count| count == 0), "{objects:?}");
        drop(self.rig);
        let memory = held(&[Resource::Domains, Resource::Regions]);
        assert!(memory.iter().all(|&count| count == 0), "{memory:?}");
        Ok(())
    }
}

impl Deref for Scene {
    type Target = Rig<Mock>;

    fn deref(&self) -> &Rig<Mock> {
        &self.rig
    }
}

impl DerefMut for Scene {
    fn deref_mut(&mut self) -> &mut Rig<Mock> {
        &mut self.rig
    }
}
