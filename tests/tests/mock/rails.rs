//! Batches over several rails, in a plain loop on the virtual clock.

use std::net::Ipv4Addr;
use std::time::Duration;

use verbatim_core::rails::Greeting;
use verbatim_mock::{DeviceSpec, Fault, Mock, MockHost, Network, Profile};
use verbatim_rdma::channel::{ChannelConfig, Piece, RemoteHandle};
use verbatim_rdma::rails::{Peer, RailEvent, Rails};
use verbatim_rdma::{
    Access, Cause, Config, Endpoint, Event, ExposedRegion, ListenConfig, Opcode, Pool, Refusal,
    Setup, Wake,
};
use verbatim_tests::channel::{A, B, pattern};

const PAGE: usize = 64 << 10;
const PAGES: usize = 256;
const RATE: u64 = 1 << 30;

/// A connects to B, which shares its memory.
struct Rig {
    network: Network,
    hosts: [MockHost; 2],
    endpoints: [Endpoint<Mock>; 2],
    rails: [Rails; 2],
    /// A's events, and those of B's peer.
    events: [Vec<RailEvent>; 2],
    polled: [bool; 2],
    peer: Peer,
    memory: ExposedRegion,
    pool: Pool,
}

fn port(profile: Profile, subnet: u8) -> DeviceSpec {
    DeviceSpec::new(profile).subnet(subnet).bandwidth(RATE)
}

impl Rig {
    fn new(ports: [&[DeviceSpec]; 2], setup: Setup) -> Self {
        let mut rig = Self::connecting(ports, setup);
        rig.run_for(Duration::from_secs(1));
        rig
    }

    fn connecting(ports: [&[DeviceSpec]; 2], setup: Setup) -> Self {
        let network = Network::new(1);
        let hosts = ports.map(|ports| network.host_with(ports.iter().copied()));
        let mut endpoints = hosts.each_ref().map(|host| Endpoint::new(host.backend()).unwrap());
        let [near, far] =
            endpoints.each_ref().map(|it| it.new_domain(it.devices().unwrap()[0].id).unwrap());
        let (pool, memory) =
            (near.pool(PAGE, PAGES).unwrap(), far.expose(PAGE * PAGES, Access::Local).unwrap());
        let mut rails = [Rails::new(), Rails::new()];
        endpoints[B]
            .listen((Ipv4Addr::UNSPECIFIED, 7471).into(), ListenConfig::new().setup(setup))
            .unwrap();
        let config = Config::new().retry(verbatim_rdma::RetryPolicy::new());
        let peer =
            rails[A].connect(&mut endpoints[A], setup, hosts[B].address(7471), config).unwrap();
        Self {
            network,
            hosts,
            endpoints,
            rails,
            events: Default::default(),
            polled: [true; 2],
            peer,
            memory,
            pool,
        }
    }

    fn alike(profile: Profile, count: u8) -> Self {
        let ports: Vec<_> = (1..=count).map(|subnet| port(profile, subnet)).collect();
        Self::new([&ports; 2].map(|it| &it[..]), Setup::Cm)
    }

    /// Runs until `done` or for `time`, and says which.
    fn run(&mut self, time: Duration, done: impl Fn(&Self) -> bool) -> bool {
        let limit = self.network.now() + time;
        while self.network.now() < limit && !done(self) {
            let mut next = limit;
            for side in [B, A].into_iter().filter(|&side| self.polled[side]) {
                let (endpoint, rails) = (&mut self.endpoints[side], &mut self.rails[side]);
                while let Some(event) = endpoint.poll_event() {
                    if let Some(Event::Incoming(request)) = rails.handle(endpoint, event) {
                        let Ok(peer) = rails.accept(endpoint, request, Config::new()) else {
                            continue;
                        };
                        rails
                            .share(endpoint, peer, self.memory.clone(), Access::RemoteReadWrite)
                            .unwrap();
                    }
                    self.events[side].extend(std::iter::from_fn(|| rails.poll()));
                }
                next = if let Wake::At(at, _) = endpoint.wake() { next.min(at) } else { next };
            }
            if !done(self) {
                self.network.advance_to(self.network.next_due().map_or(next, |due| due.min(next)));
            }
        }
        done(self)
    }

    fn run_for(&mut self, time: Duration) {
        self.run(time, |_| false);
    }

    fn share(&self) -> RemoteHandle {
        let shared = |event: &_| {
            if let &RailEvent::Shared { index: 0, handle, .. } = event {
                Some(handle)
            } else {
                None
            }
        };
        self.events[A].iter().find_map(shared).unwrap()
    }

    fn start(&mut self, piece: impl Fn(&Pool, u64, RemoteHandle) -> Piece) {
        let place = |index| {
            self.share().slice(index * 37 % PAGES as u64 * PAGE as u64, PAGE as u64).unwrap()
        };
        let pieces =
            (0..PAGES as u64).map(|index| piece(&self.pool, index, place(index))).collect();
        self.rails[A].transfer_all(&mut self.endpoints[A], self.peer, pieces, 0).unwrap();
    }

    fn write(&mut self, round: u64) {
        self.start(|pool, index, to| {
            Piece::write(pool.copy_of(&pattern(round + index, PAGE)).unwrap(), to)
        });
    }

    fn read(&mut self) {
        self.start(|pool, _, from| Piece::read(pool.allocate().unwrap(), from));
    }

    /// The batch's pieces, if it ends within `time`.
    fn finish(&mut self, time: Duration) -> Option<Vec<Piece>> {
        let at = |rig: &Self| {
            rig.events[A].iter().position(|it| matches!(it, RailEvent::Transferred { .. }))
        };
        self.run(time, |rig| at(rig).is_some());
        let at = at(self)?;
        if let RailEvent::Transferred { pieces, .. } = self.events[A].remove(at) {
            Some(pieces)
        } else {
            None
        }
    }

    /// Checks that every piece has succeeded with the bytes of `round`, and gives how long that took.
    fn check(&mut self, round: u64) -> Duration {
        let start = self.network.now();
        for (index, piece) in (0..).zip(self.finish(Duration::from_secs(100)).unwrap()) {
            assert_eq!(piece.status, Ok(()));
            assert!(
                *piece.buffers.into_buffer().unwrap() == pattern(round + index, PAGE),
                "page {index}"
            );
        }
        self.network.now().since(start)
    }

    /// How many pages each rail that is up has written.
    fn written(&self) -> Vec<u64> {
        let all = self.endpoints[A].counters().connections;
        let of = |channel| {
            all.iter().find(|it| it.connection == channel).unwrap().traffic.succeeded(Opcode::Write)
        };
        self.rails[A].channels(self.peer).into_iter().map(|it| of(it).bytes / PAGE as u64).collect()
    }

    fn set_port(&self, device: u8, up: bool) {
        let host = self.hosts[B].id();
        self.network.strike(if up {
            Fault::PortUp { host, device }
        } else {
            Fault::PortDown { host, device }
        });
    }

    fn ended(&self, side: usize) -> Option<&Cause> {
        self.events[side]
            .iter()
            .find_map(|it| if let RailEvent::Ended { cause, .. } = it { Some(cause) } else { None })
    }
}

#[test]
fn every_port_that_reaches_one_of_the_peers_gets_a_rail() {
    let ports =
        |subnets: &[u8]| subnets.iter().map(|&it| port(Profile::Roce, it)).collect::<Vec<_>>();
    for setup in [Setup::Cm, Setup::Carrier] {
        for (near, far, count) in [
            (&[1, 2, 3][..], &[1, 3, 2][..], 3),
            (&[1, 2], &[1, 3], 1),
            (&[1], &[1, 1], 2),
            (&[1, 1], &[1], 2),
            (&[1, 1], &[1, 1], 2),
        ] {
            let rig = Rig::new([&ports(near), &ports(far)], setup);
            assert_eq!(rig.written().len(), count, "{near:?} to {far:?}, {setup:?}");
            assert!(
                rig.endpoints[A].counters().failed.values().sum::<u64>() <= 1,
                "only the first may be early"
            );
        }
    }
}

#[test]
fn two_equal_rails_are_twice_as_fast_and_a_slow_one_gets_less() {
    let [one, two] = [1, 2].map(|count| {
        let mut rig = Rig::alike(Profile::Roce, count);
        rig.write(0);
        let writing = rig.check(0);
        rig.read();
        [writing, rig.check(0)]
    });
    let ratios = [0, 1].map(|at| one[at].div_duration_f64(two[at]));
    println!("two rails write and read {ratios:.2?} times as fast as one");
    assert!(ratios.iter().all(|&ratio| ratio >= 1.9));

    let ports = [port(Profile::Roce, 1), port(Profile::Roce, 2).bandwidth(RATE / 4)];
    let mut rig = Rig::new([&ports; 2].map(|it| &it[..]), Setup::Cm);
    rig.write(0);
    rig.check(0);
    assert!(
        matches!(rig.written()[..], [fast, slow] if fast > 2 * slow && slow > 0),
        "{:?}",
        rig.written()
    );
}

#[test]
fn a_rail_goes_down_under_a_batch_and_is_used_again_when_it_comes_back() {
    for (&profile, device) in Profile::ALL.iter().zip([0, 1, 1]) {
        let mut rig = Rig::alike(profile, 2);
        rig.write(0);
        rig.run_for(Duration::from_millis(2));
        rig.set_port(device, false);
        rig.check(0);
        assert_eq!(rig.written().len(), 1, "{profile}");

        rig.set_port(device, true);
        assert!(rig.run(Duration::from_secs(60), |rig| rig.rails[A].channels(rig.peer).len() == 2));
        rig.run_for(Duration::from_millis(1));
        rig.write(1);
        rig.check(1);
        assert!(rig.written()[1] > PAGES as u64 / 3, "{profile}");
        rig.read();
        rig.run_for(Duration::from_millis(2));
        rig.set_port(1 - device, false);
        rig.check(1);
    }
}

#[test]
fn a_rail_that_is_up_at_one_end_only_outlives_the_first() {
    let ports = [1, 2].map(|subnet| port(Profile::Roce, subnet));
    let mut rig = Rig::connecting([&ports; 2].map(|it| &it[..]), Setup::Cm);
    assert!(rig.run(Duration::from_secs(1), |rig| rig.rails[A].channels(rig.peer).len() == 2));
    assert!(matches!(rig.events[B][..], [RailEvent::Up { .. }]));
    rig.set_port(0, false);
    rig.write(0);
    rig.check(0);
}

#[test]
fn a_write_moves_to_another_rail_only_once_the_peer_has_destroyed_its_queue_pair() {
    for answers in [true, false] {
        let mut rig = Rig::alike(Profile::Roce, 2);
        rig.polled[B] = false;
        rig.write(0);
        rig.run_for(Duration::from_millis(2));
        rig.set_port(1, false);
        assert!(rig.finish(Duration::from_secs(8)).is_none() && rig.written()[0] < PAGES as u64);
        rig.polled[B] = answers;
        if answers {
            rig.check(0);
            assert!(rig.events[B].iter().any(|it| matches!(it, RailEvent::Down { .. })));
        } else {
            let failed = rig
                .finish(Duration::from_secs(8))
                .unwrap()
                .into_iter()
                .filter_map(|it| it.status.err());
            assert!(failed.filter(|error| error.may_have_run()).count() > 0);
            assert!(
                rig.run(Duration::from_secs(8), |rig| rig.ended(A) == Some(&Cause::Unresponsive))
            );
        }
    }
}

#[test]
fn a_peer_ends_with_its_last_rail_and_every_buffer_comes_back() {
    let mut rig = Rig::alike(Profile::Roce, 2);
    rig.read();
    rig.run_for(Duration::from_millis(2));
    rig.network.strike(Fault::Crash(rig.hosts[B].id()));
    let done = rig
        .finish(Duration::from_secs(60))
        .unwrap()
        .into_iter()
        .filter(|it| it.status.is_ok())
        .count();
    assert!((1..PAGES).contains(&done) && rig.pool.available() == PAGES);
    assert!(
        rig.run(Duration::from_secs(8), |rig| matches!(
            rig.ended(A),
            Some(Cause::WorkFailed { .. })
        ))
    );
    let refused =
        rig.rails[A].transfer_all(&mut rig.endpoints[A], rig.peer, Vec::new(), 0).unwrap_err();
    assert!(refused.error().is_ended());
}

#[test]
fn a_stranger_joins_no_session_and_a_handle_of_another_reaches_nothing() {
    let mut rig = Rig::alike(Profile::Roce, 1);
    for data in [Greeting { link: 1, session: 5 }.encode(), Vec::new()] {
        let config = Config::new().channel(ChannelConfig::new()).private_data(data);
        rig.endpoints[A].connect(rig.hosts[B].address(7471), config).unwrap();
    }
    let before = rig.endpoints[A].counters().failed.get("rejected").copied().unwrap_or(0);
    rig.run_for(Duration::from_secs(1));
    assert_eq!(rig.endpoints[A].counters().failed["rejected"], before + 2);

    rig.start(|pool, _, from| {
        let mut forged = from.to_bytes();
        forged[16] ^= 1;
        Piece::read(pool.allocate().unwrap(), RemoteHandle::from_bytes(&forged).unwrap())
    });
    rig.events[A].extend(rig.rails[A].poll());
    let refused = Err(verbatim_rdma::Error::from(Refusal::NotGranted).into());
    assert!(rig.finish(Duration::ZERO).unwrap().iter().all(|piece| piece.status == refused));
}
