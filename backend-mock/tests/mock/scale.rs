//! Many connections, one after another and at once.

use verbatim_mock::{Profile, Resource, World};
use verbatim_rdma::failure::{Call, Errno};
use verbatim_rdma::{Config, Event, ListenConfig, Setup, Target};

use crate::pair::{CLIENT, Pair, SERVER};

const COUNT: usize = 10_000;

fn tiny() -> Config {
    Config::new().send_depth(1).receive_depth(1).segments(1).inline(0)
}

#[test]
fn ten_thousand_cycles_of_connect_fail_and_retry_leave_nothing_behind() {
    use Call::*;
    let calls = [CreateCq, CreateQp, ModifyQp, CreateId, ResolveAddr, ResolveRoute, Connect];
    let mut pair = Pair::new(Profile::Roce);
    let address = pair.hosts[SERVER].address(7471);
    for setup in [Setup::Cm, Setup::Carrier] {
        pair.ends[SERVER].listen(address, ListenConfig::new().setup(setup)).unwrap();
    }
    let connection = pair.ends[CLIENT].open(tiny()).unwrap();
    let (mut footprint, mut readies) = (None, 0);
    for cycle in 0..COUNT {
        // Most cycles fail at some call; the rest are rejected, or connect and are dropped.
        let kind = cycle % 16;
        if kind < 14 {
            pair.hosts[CLIENT].fail(calls[kind % 7], 0, Errno::ENOMEM);
        }
        let carrier = kind >= 14 && cycle % 32 < 16;
        let target = if carrier { Target::Carrier(address) } else { Target::Cm(address) };
        pair.ends[CLIENT].start(connection, target).unwrap();
        let mut released = false;
        while let Some((side, event)) = pair.next() {
            let end = &mut pair.ends[side];
            match event {
                Event::Incoming(incoming) if kind == 15 => {
                    end.accept(incoming, tiny()).unwrap();
                }
                Event::Setup { connection, .. } => end.proceed(connection).unwrap(),
                Event::Ready { connection, .. } if side == SERVER => {
                    readies += 1;
                    end.remove(connection).unwrap();
                }
                Event::Released { leaked, .. } => released |= side == CLIENT && leaked.is_empty(),
                _ => {}
            }
        }
        assert!(released, "cycle {cycle} did not end cleanly");
        // By then each endpoint has made its shared domain.
        if cycle >= 15 {
            let now = pair.network.inspect(World::footprint);
            assert_eq!(now, *footprint.get_or_insert(now), "cycle {cycle} left something");
        }
    }
    assert_eq!(readies, COUNT / 16);
    assert_eq!(pair.ends.each_ref().map(|end| end.engine().connections().count()), [0, 1]);
    assert_eq!(pair.ends[SERVER].engine().listeners().map(|it| it.pending()).sum::<usize>(), 0);
    let Pair { network, ends, .. } = pair;
    drop(ends);
    assert_eq!(network.inspect(World::footprint), 0);
}

#[test]
#[ignore = "long"]
fn ten_thousand_connections_are_ready_at_once_and_close() {
    let mut pair = Pair::new(Profile::InfiniBand);
    let address = pair.hosts[SERVER].address(7471);
    pair.ends[SERVER].listen(address, ListenConfig::new().max_pending(COUNT as u32)).unwrap();
    for _ in 0..COUNT {
        pair.ends[CLIENT].connect(address, tiny()).unwrap();
    }
    let mut ready = 0;
    while let Some((side, event)) = pair.next() {
        match event {
            Event::Incoming(incoming) => _ = pair.ends[side].accept(incoming, tiny()).unwrap(),
            Event::Setup { connection, .. } => pair.ends[side].proceed(connection).unwrap(),
            Event::Ready { .. } => ready += 1,
            Event::Ended { cause, .. } => panic!("{cause}"),
            _ => {}
        }
    }
    assert_eq!((ready, pair.hosts[SERVER].held(Resource::QueuePairs)), (2 * COUNT, COUNT as u64));
    pair.ends[CLIENT].close_all();
    while pair.next().is_some() {}
    assert_eq!(pair.hosts.each_ref().map(|host| host.held(Resource::QueuePairs)), [0, 0]);
}
