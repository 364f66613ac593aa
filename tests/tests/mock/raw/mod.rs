//! Raw connections, under the faults that people have met with other RDMA transports.

mod addresses;
mod atomics;
mod batches;
mod cancel;
mod completions;
mod devices;
mod dma_buf;
mod failed_connects;
mod hardware;
mod keys;
mod listeners;
mod memory;
mod misuse;
mod observability;
mod queues;
mod rails;
mod retry;
mod scene;
mod setup_races;
mod tcp_carrier;
mod teardown;
mod wakeups;

use verbatim_mock::{Profile, pair};
use verbatim_rdma::conformance;

#[test]
fn every_profile_passes_the_conformance_suite() {
    for &profile in Profile::ALL {
        let (server, client) = pair(profile);
        let report =
            conformance::run(|| server.backend(), || client.backend(), server.address(0).ip());
        assert!(report.passed(), "on {profile}:\n{report}");
    }
}

#[test]
fn a_device_that_drops_messages_fails_the_conformance_suite() {
    let (server, client) = pair(verbatim_mock::DeviceSpec::new(Profile::Roce).drops_empty_sends());
    let report = conformance::run(|| server.backend(), || client.backend(), server.address(0).ip());
    let failed: Vec<_> = report.failures().map(|(name, _)| name).collect();
    assert_eq!(failed, ["messages_of_every_size_arrive_whole_and_in_order"]);
}
mod shared_queues;
