//! A channel's choice of a GID, and the events of its queues.

use verbatim_mock::{Fault, Kind, Profile, Resource};
use verbatim_rdma::channel::ChannelConfig;
use verbatim_rdma::device::GidKind;
use verbatim_rdma::path::{Family, PathPolicy};
use verbatim_rdma::{Cause, Event, ListenConfig, Setup, State};
use verbatim_tests::channel::{A, B, Pair};

use super::lifecycle::{converse, plain};
use super::{MOMENT, assert_nothing_is_left, everywhere};

#[test]
fn a_channel_takes_the_gid_that_its_policy_allows_and_is_ready_only_after_the_probe() {
    let mut rig = Pair::mock(0, Profile::Roce);
    let address = rig.host(B).address(7472);
    rig[B].listen(address, ListenConfig::new().setup(Setup::Carrier)).unwrap();
    rig.take(B, |event| matches!(event, Event::Listening { .. }));
    let target = Setup::Carrier.target(address);

    let nothing_fits = plain().path(PathPolicy::new().gid_kind(GidKind::InfiniBand));
    let refused = rig[A].connect(target.clone(), nothing_fits).unwrap();
    assert!(matches!(rig.ended(A, refused), Cause::NoPath(_)));

    for (policy, is_v6) in
        [(PathPolicy::new(), false), (PathPolicy::new().family(Family::V6), true)]
    {
        rig.network().hold(|choice| choice.kind() == Kind::Transmit);
        let a = rig[A].connect(target.clone(), plain().path(policy)).unwrap();
        let b = rig.accept(plain());
        rig.run_for(MOMENT);
        assert_eq!(
            [rig[A].state(a), rig[B].state(b)],
            [Ok(State::Connecting), Ok(State::Connecting)]
        );
        rig.network().release();
        let ends = [rig.ready(A, a), rig.ready(B, b)];
        let gid = rig[A].info(a).unwrap().attachment.unwrap().gid.unwrap();
        assert_eq!(gid.ip().is_ipv6(), is_v6);
        converse(&mut rig, ends);
    }
    assert_nothing_is_left(rig);
}

#[test]
fn a_channel_s_queues_can_be_destroyed_in_the_turn_that_fetched_their_events() {
    everywhere(|rig| {
        let [a, _] = rig.open(ChannelConfig::new());
        let host = rig.host(A);
        rig.network().strike(Fault::CompletionQueueError { host: host.id(), nth: 0 });
        rig.network().strike(Fault::QueuePairError { host: host.id(), nth: 0, announced: true });
        assert_eq!(rig.ended(A, a), Cause::CompletionQueueError);
        rig.run_for(MOMENT);
        assert_eq!(
            [Resource::QueuePairs, Resource::CompletionQueues].map(|it| host.held(it)),
            [0, 0]
        );
    });
}
