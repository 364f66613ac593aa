//! Two endpoints on a virtual clock, for tests that follow a script.

use verbatim_mock::{DeviceSpec, Mock, MockHost, Network};
use verbatim_rdma::{Endpoint, Event, Wake};

pub const SERVER: usize = 0;
pub const CLIENT: usize = 1;

pub struct Pair {
    pub network: Network,
    pub hosts: [MockHost; 2],
    pub ends: [Endpoint<Mock>; 2],
}

impl Pair {
    pub fn new(device: impl Into<DeviceSpec>) -> Self {
        let (network, device) = (Network::new(1), device.into());
        let hosts = [network.host(device), network.host(device)];
        let ends = hosts.each_ref().map(|host| Endpoint::new(host.backend()).unwrap());
        Self { network, hosts, ends }
    }

    /// The next event and whose it is, or `None` once nothing more will happen.
    pub fn next(&mut self) -> Option<(usize, Event)> {
        loop {
            let polled = |side: usize| Some((side, self.ends[side].poll_event()?));
            if let Some(found) = [SERVER, CLIENT].into_iter().find_map(polled) {
                return Some(found);
            }
            let timers = self.ends.iter().filter_map(|end| match end.wake() {
                Wake::At(at, _) => Some(at),
                _ => None,
            });
            self.network.advance_to(timers.chain(self.network.next_due()).min()?);
        }
    }
}
