//! Many channels on one endpoint, on a real device.

use std::net::SocketAddr;

use verbatim_rdma::channel::ChannelConfig;
use verbatim_rdma::conformance::rig::{Checked, Rig};
use verbatim_tests::scale::Crowd;
use verbatim_verbs::Verbs;

fn crowd(count: usize) -> Checked<Crowd<Verbs>> {
    let address = SocketAddr::new(std::env::var("VERBATIM_LAB_ADDR")?.parse()?, 0);
    // In emulation, waking a thousand channels for their keepalives would take most of the time.
    let config = ChannelConfig::new().keepalive(None);
    Crowd::new(Rig::real_time([])?, [Verbs::open()?, Verbs::open()?], address, count, config)
}

#[test]
#[ignore = "needs a device"]
fn a_thousand_channels_carry_traffic_and_go_on_after_one_more_is_refused() -> Checked {
    let mut crowd = crowd(1000)?;
    crowd.echo_on_all()?;
    crowd.overfill()?;
    crowd.echo_on_all()?;
    crowd.rig.shut_down()
}

#[test]
#[ignore = "needs a device"]
fn echoes_go_on_during_a_flood() -> Checked {
    let mut crowd = crowd(4)?;
    let most = crowd.flood(20_000)?;
    assert!(most < 20_000, "the flood held the others up from its start to its end");
    crowd.rig.shut_down()
}
