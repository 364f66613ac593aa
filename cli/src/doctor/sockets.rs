//! `verbatim doctor --backend tcp`, which needs only an address.

use std::fmt;
use std::net::IpAddr;

use serde::Serialize;
use verbatim_rdma::Endpoint;

use crate::common::{BackendKind, Failure, Output, Result, Route};

#[derive(Debug, Serialize)]
struct Report {
    backend: &'static str,
    addresses: Vec<IpAddr>,
    reached: Option<Route>,
}

pub fn run(reached: Option<Route>, output: Output) -> Result {
    let backend = BackendKind::Tcp;
    let devices = Endpoint::new(backend.open()?)?.devices()?;
    let ports = devices.into_iter().flat_map(|device| device.ports);
    let addresses: Vec<_> = ports.flat_map(|port| port.addresses).collect();
    if addresses.is_empty() {
        let remedy = "bring an interface up, if only with `ip link set lo up`";
        return Err(Failure::new("this host has no IP address", remedy));
    }
    output.print(&Report { backend: backend.name(), addresses, reached })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let addresses: Vec<_> = self.addresses.iter().map(IpAddr::to_string).collect();
        writeln!(f, "backend         tcp: iWARP over a socket, with no device or locked memory")?;
        writeln!(f, "addresses       {}", addresses.join(", "))?;
        self.reached.iter().try_for_each(|route| writeln!(f, "reached         {route}"))?;
        writeln!(f)?;
        if self.addresses.iter().all(IpAddr::is_loopback) {
            f.write_str("this host is ready for --backend tcp, but no other host can reach it")
        } else {
            f.write_str("this host is ready for --backend tcp")
        }
    }
}
