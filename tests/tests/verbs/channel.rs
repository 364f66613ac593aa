//! Channels between two endpoints of one guest.

use std::net::SocketAddr;

use verbatim_rdma::channel::{ChannelConfig, Filter};
use verbatim_tests::channel::{A, B, Pair};
use verbatim_verbs::Verbs;

fn rig() -> Pair<Verbs> {
    let ip = std::env::var("VERBATIM_LAB_ADDR").expect("this test runs in the lab");
    let address = SocketAddr::new(ip.parse().unwrap(), 0);
    Pair::new([(); 2].map(|()| Verbs::open().unwrap()), address, None)
}

fn in_the_lab(test: impl Fn(&mut Pair<Verbs>)) {
    test(&mut rig());
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_forked_child_that_drops_a_channel_leaves_the_parents_working() {
    let mut rig = rig();
    let [a, _] = rig.open(ChannelConfig::new());
    let mut rig = crate::raw::host::fork(rig, |rig| rig[A].devices().is_err());
    rig[A].send_copy(a, 1, b"after the fork").unwrap();
    assert_eq!(rig.receive(B, Filter::ANY).unwrap(), b"after the fork");
}

verbatim_tests::channel_scenarios!(
    #[ignore = "needs an RDMA device"]
    in_the_lab
);
