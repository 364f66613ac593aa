//! The shared suites on the socket backend, over loopback. All but `lab` need only Rust.

#[path = "../asynchronous/mod.rs"]
mod asynchronous;
#[path = "../defaults/mod.rs"]
mod defaults;
mod lab;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use verbatim_rdma::backend::AnyBackend;
use verbatim_rdma::conformance;
use verbatim_tcp::{Settings, Tcp};
use verbatim_tests::channel::{A, B, Pair};

const HERE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// The defaults, and the other way to place bytes: through a check of each short frame's CRC.
const SETTINGS: [Settings; 2] = [Settings::new(), Settings::new().crc(true).frame_payload(1401)];

fn open(settings: Settings) -> Tcp {
    Tcp::open_with(settings).unwrap()
}

#[test]
fn it_conforms_whichever_side_asks_for_crcs() {
    let [plain, careful] = SETTINGS;
    for (server, client) in [(plain, plain), (plain, careful), (careful, plain)] {
        let report = conformance::run(|| open(server), || open(client), HERE.ip());
        assert!(report.passed(), "{report}");
    }
}

#[test]
fn it_conforms_with_atomics_and_immediate_data_once_its_peers_are_known_to_have_them() {
    for settings in SETTINGS {
        let extended = || open(settings.peers_have_extensions(true));
        let report = conformance::run(extended, extended, HERE.ip());
        assert!(report.passed(), "{report}");
    }
}

#[test]
fn it_conforms_as_any_backend() {
    let any = || AnyBackend::new(open(Settings::new()));
    let report = conformance::run(any, any, HERE.ip());
    assert!(report.passed(), "{report}");
}

mod channel {
    use super::*;

    fn on_loopback(test: impl Fn(&mut Pair<Tcp>)) {
        for settings in SETTINGS {
            let mut rig = Pair::new([settings; 2].map(open), HERE, None);
            test(&mut rig);
            // On one thread, an endpoint that lingers would wait for a peer that nobody polls.
            [A, B].into_iter().for_each(|side| rig[side].close_all());
        }
    }

    verbatim_tests::channel_scenarios!(on_loopback);
}

mod safe_defaults {
    use std::sync::Arc;

    use super::defaults::{Site, scenarios};
    use super::*;

    fn on_loopback(scenario: fn(Site<Tcp>)) {
        let backend = Arc::new(|| open(Settings::new()));
        scenario(Site { server: backend.clone(), client: backend, address: HERE });
    }

    scenarios!(on_loopback);
}

mod futures {
    use super::asynchronous::{Hosts, run, scenarios};
    use super::*;

    fn on_loopback<F: Future<Output = ()> + Send + 'static>(scenario: fn(Hosts<AnyBackend>) -> F) {
        for threads in [1, 2] {
            run(threads, [Settings::new(); 2].map(open).map(AnyBackend::new), HERE, scenario);
        }
    }

    scenarios!(on_loopback);
}
