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
fn a_thousand_idle_channels_pin_a_page_each_and_all_burst_at_once_after_one_more_is_refused()
-> Checked {
    let mut crowd = crowd(1000)?;
    crowd.echo_on_all()?;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let pinned = status.lines().find_map(|line| line.strip_prefix("VmPin:")).map(str::trim);
    // This process has both ends.
    assert_eq!(pinned, Some("8000 kB"));
    crowd.overfill()?;
    crowd.burst()?;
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
