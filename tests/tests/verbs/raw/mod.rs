//! Raw connections on a real device. These change the link and the process's limits, so they must
//! run one at a time.

mod daemon;
mod dead_peers;
pub mod host;
mod link;
mod lost_address;
mod plain_peer;
mod process;
mod two_guests;

use std::net::{IpAddr, SocketAddr};
use std::process::Command;
use std::time::Duration;

use verbatim_rdma::conformance::rig::{Checked, End, Rig};
use verbatim_rdma::{Config, ListenConfig};
use verbatim_verbs::Verbs;

const SERVER: usize = 0;
const CLIENT: usize = 1;
const MS: Duration = Duration::from_millis(1);

fn lab(name: &str) -> String {
    std::env::var(format!("VERBATIM_LAB_{name}")).expect("this test runs in the lab")
}

fn address(name: &str) -> IpAddr {
    lab(name).parse().unwrap()
}

fn is_iwarp() -> bool {
    lab("PROVIDER") == "siw"
}

fn shell(script: &str) -> Checked<String> {
    let output = Command::new("bash").args(["-ec", script]).output()?;
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn listening(client: Verbs) -> Checked<(Rig<Verbs>, SocketAddr)> {
    let mut rig = Rig::real_time([Verbs::open()?, client])?;
    let address = rig.listen(SERVER, SocketAddr::new(address("ADDR"), 0), ListenConfig::new())?;
    Ok((rig, address))
}

fn link(rig: &mut Rig<Verbs>, address: SocketAddr) -> Checked<(End, End)> {
    rig.link((CLIENT, Config::new()), (SERVER, Config::new()), address.into(), 0)
}
