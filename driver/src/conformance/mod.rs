//! The checks that every backend must pass: the mock, real verbs, and yours.
//!
//! They run two endpoints against each other in one mio loop, and poll one only when it has made
//! itself ready, so a lost wake-up fails a check too.
//!
//! ```
//! use verbatim_rdma::backend::Backend;
//! use verbatim_rdma::conformance;
//!
//! fn check<B: Backend>(open: fn() -> B, address: std::net::IpAddr) {
//!     let report = conformance::run(open, open, address);
//!     assert!(report.passed(), "{report}");
//! }
//! ```

mod atomics;
mod connecting;
mod ending;
mod keys;
mod messages;
mod remote;
#[doc(hidden)]
pub mod rig;
mod shared_queues;

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use self::rig::{Checked, Rig};
use crate::backend::Backend;
use crate::device::Transport;
use crate::{Config, ListenConfig};

/// The nodes of each check's rig. The last is a second endpoint on the server's host.
const SERVER: usize = 0;
const CLIENT: usize = 1;
const SIBLING: usize = 2;

/// What a check works with: fresh endpoints, and a listener on the server's.
struct Bench<B: Backend> {
    rig: Rig<B>,
    address: SocketAddr,
    iwarp: bool,
}

impl<B: Backend> Bench<B> {
    /// A ready connection with the default config, as the client's end and the server's.
    fn link(&mut self) -> Checked<(rig::End, rig::End)> {
        self.link_with(Config::new(), Config::new())
    }

    fn link_with(&mut self, client: Config, server: Config) -> Checked<(rig::End, rig::End)> {
        self.rig.link((CLIENT, client), (SERVER, server), self.address.into(), 0)
    }
}

type Check<B> = (&'static str, fn(&mut Bench<B>) -> Checked);

macro_rules! checks {
    ($($name:ident,)*) => {
        pub(super) fn checks<B: Backend>() -> Vec<super::Check<B>> {
            vec![$((stringify!($name), $name),)*]
        }
    };
}
use checks;

/// Runs every check, on backends in real time.
///
/// `server` opens backends on a host that has a device at `address`, and `client` on one that can
/// reach it, which may be the same. Where a device lacks a feature, the check is that it is refused.
pub fn run<B: Backend>(
    mut server: impl FnMut() -> B,
    mut client: impl FnMut() -> B,
    address: IpAddr,
) -> Report {
    let groups = [
        connecting::checks(),
        messages::checks(),
        remote::checks(),
        atomics::checks(),
        keys::checks(),
        shared_queues::checks(),
        ending::checks(),
    ];
    let results = groups.into_iter().flatten().map(|(name, check)| {
        let result = run_one(check, [server(), client(), server()], address);
        (name, result.err().map(|error| error.to_string()))
    });
    Report(results.collect())
}

fn run_one<B: Backend>(
    check: fn(&mut Bench<B>) -> Checked,
    backends: [B; 3],
    ip: IpAddr,
) -> Checked {
    let mut rig = Rig::real_time(backends)?;
    let devices = rig[SERVER].devices()?;
    let port =
        devices.iter().flat_map(|device| &device.ports).find(|it| it.addresses.contains(&ip));
    let iwarp = port.ok_or("no device has that address")?.transport == Transport::Iwarp;
    let address = rig.listen(SERVER, SocketAddr::new(ip, 0), ListenConfig::new())?;
    let mut bench = Bench { rig, address, iwarp };
    check(&mut bench)?;
    bench.rig.shut_down()
}

/// How each check went. It displays as a line for each.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Report(Vec<(&'static str, Option<String>)>);

impl Report {
    /// Whether every check passed.
    pub fn passed(&self) -> bool {
        self.failures().next().is_none()
    }

    /// The name of each check that failed, and why.
    pub fn failures(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.0.iter().filter_map(|(name, failure)| Some((*name, failure.as_deref()?)))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, failure) in &self.0 {
            let name = name.replace('_', " ");
            match failure {
                None => writeln!(f, "ok      {name}")?,
                Some(why) => writeln!(f, "FAILED  {name}: {why}")?,
            }
        }
        write!(f, "{} of {} checks passed", self.0.len() - self.failures().count(), self.0.len())
    }
}
