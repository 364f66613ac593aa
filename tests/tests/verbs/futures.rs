//! The async API between two endpoints of one guest.

use verbatim_verbs::Verbs;

use crate::asynchronous::{Hosts, run, scenarios};

fn in_the_lab<F: Future<Output = ()> + Send + 'static>(scenario: fn(Hosts<Verbs>) -> F) {
    let ip: std::net::IpAddr = std::env::var("VERBATIM_LAB_ADDR").expect("no lab").parse().unwrap();
    run(1, [(); 2].map(|()| Verbs::open().unwrap()), (ip, 0).into(), scenario);
}

scenarios!(
    #[ignore = "needs an RDMA device"]
    in_the_lab
);
