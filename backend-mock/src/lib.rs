//! Simulated RDMA devices and a fabric between them, for testing without a NIC.
//!
//! The mock moves real bytes between any number of hosts. It is strict: a call that breaks a rule
//! of the verbs stops the run and names the rule.
//!
//! [`pair`] gives two hosts in real time, and [`Network`] any number on either clock. [`sim`] runs
//! programs under every fault. [`World`] is the model behind them all, as plain data.
//!
//! ```
//! use verbatim_mock::{Profile, pair};
//!
//! let (server, client) = pair(Profile::Roce);
//! let backends = (server.backend(), client.backend());
//! assert_eq!(server.address(7471).to_string(), "10.0.0.1:7471");
//! ```

mod check;
mod explore;
mod network;
pub mod replay;
pub mod scenarios;
pub mod sim;
mod way;
mod world;

pub use check::{Breach, Promise};
pub use explore::{Counterexample, Exploration, Explored};
pub use network::{Mock, MockHost, Network};
pub use way::Way;
pub use world::{
    Addresses, Choice, DeviceSpec, EndpointId, Fault, Habits, HostId, Kind, LatePost, Profile,
    Resource, Violation, World,
};

/// Two hosts that can reach each other, on a new network in [real time](Network::real_time).
pub fn pair(device: impl Into<DeviceSpec>) -> (MockHost, MockHost) {
    let (network, device) = (Network::real_time(), device.into());
    (network.host(device), network.host(device))
}
