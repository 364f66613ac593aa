//! What the library costs in steady state, on the loopback backend.

use verbatim_rdma::conformance;
use verbatim_tests::loopback::LoopbackHost;
use verbatim_tests::workload::{
    Batched, Gathered, OneSided, Raw, Streamed, Tagged, TaggedBatches, Workload,
};

/// The allocations of this thread in `units` of work, after a warm-up.
fn allocations(mut workload: impl Workload, units: u64) -> u64 {
    workload.run(4000);
    allocation_counter::measure(|| _ = workload.run(units)).count_total
}

#[test]
fn the_loopback_backend_conforms() {
    let host = LoopbackHost::new();
    let report =
        conformance::run(|| host.backend(), || host.backend(), LoopbackHost::address(0).ip());
    assert!(report.passed(), "{report}");
}

#[test]
fn the_counter_sees_a_workload_that_allocates() {
    struct Wasteful;
    impl Workload for Wasteful {
        fn round(&mut self) -> u64 {
            *std::hint::black_box(Box::new(1))
        }
    }
    assert_eq!(allocations(Wasteful, 10), 10);
}

#[test]
fn a_hundred_thousand_raw_sends_and_receives_allocate_nothing() {
    assert_eq!(allocations(Raw::new(1, 32), 200_000), 0);
    assert_eq!(allocations(Batched::new(32), 20_000), 0);
    assert_eq!(allocations(Raw::new(8, 1), 10_000), 0);
    assert_eq!(allocations(Raw::new(1, 1).beside_a_guarded_operation(), 1000), 0);
    assert_eq!(allocations(Gathered::default(), 1000), 0);
    assert_eq!(allocations(OneSided::<true>::default(), 1000), 0);
}

#[test]
fn tagged_messages_allocate_nothing() {
    assert_eq!(allocations(Tagged::new(1, 32, 100), 100_000), 0);
    assert_eq!(allocations(Tagged::new(8, 1, 100), 5000), 0);
    assert_eq!(allocations(TaggedBatches::new(128), 10_000), 0);
}

#[test]
fn a_stream_allocates_nothing() {
    assert_eq!(allocations(Streamed::new(), 20_000), 0);
}
