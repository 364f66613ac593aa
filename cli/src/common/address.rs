//! The `ADDR` argument. A wrong form is wrong usage, and an unknown name is a failure.

use std::net::{SocketAddr, ToSocketAddrs};

pub use verbatim_rdma::Address;

use super::{Failure, Result};

/// All that the system's resolver gives, which is at least one.
pub fn resolve(address: &Address) -> Result<Vec<SocketAddr>> {
    address.to_socket_addrs().map(Vec::from_iter).map_err(|why| {
        let remedy = "check the name, or give the IP address of the RDMA interface";
        Failure::new(format!("resolving {address}: {why}"), remedy)
    })
}
