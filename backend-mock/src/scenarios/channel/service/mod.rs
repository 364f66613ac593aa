//! A service with careless callers and stalled peers, judged only by what the public API says.
//!
//! The [`ledger`] sets what each sender was told beside what each receiver got. A call that can
//! never end keeps its program from finishing, which fails the run too.

mod ledger;
mod party;
mod session;

use std::cell::RefCell;
use std::rc::Rc;

use verbatim_rdma::Config;
use verbatim_rdma::channel::ChannelConfig;

use self::ledger::Ledger;
use self::party::Party;
use super::{PORT, draw_device, hosts};
use crate::sim::{Scene, Simulation, Trouble};

/// Up to three clients each exchange messages with a server. Receives are too short, time out or
/// wait for one tag; sends are cancelled; some tags lie unread; and a client stops polling.
pub fn service() -> Simulation {
    let build = |scene: &mut Scene| {
        let device = draw_device(scene);
        let [near, far] = hosts(scene, device);
        let tight = scene.random(4) == 3;
        let channel = (ChannelConfig::smallest().packet_size(512).eager_limit(300))
            .idle_packet_size(128)
            .window(3, [3, 6][scene.random(2) as usize])
            .backlog_limit(if tight { 2500 } else { 1 << 20 });
        let config = Config::new().channel(channel);
        let ledger = Rc::new(RefCell::new(Ledger::new(tight)));

        let (shared, accepted) = (Rc::clone(&ledger), config.clone());
        scene.spawn(&near, move || Party::new(&shared, accepted.clone(), None));
        for _ in 0..1 + scene.random(3) {
            let (shared, config, server) = (Rc::clone(&ledger), config.clone(), near.address(PORT));
            scene.spawn(&far, move || Party::new(&shared, config.clone(), Some(server)));
        }
        scene.finally(move || ledger.borrow().audit());
    };
    Simulation::new(build).troubles(Trouble::ALL)
}
