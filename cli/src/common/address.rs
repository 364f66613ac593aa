//! The `ADDR` argument.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use super::{Failure, Result};

/// `host:port` or `[v6]:port`. A wrong form is wrong usage, and an unknown name is a failure.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    Numeric(SocketAddr),
    Named(String, u16),
}

impl Address {
    /// The first address that the system's resolver gives.
    pub fn resolve(&self) -> Result<SocketAddr> {
        let (host, port) = match self {
            Self::Numeric(address) => return Ok(*address),
            Self::Named(host, port) => (host.as_str(), *port),
        };
        let found = (host, port).to_socket_addrs().map_err(|error| error.to_string());
        found.and_then(|mut all| all.next().ok_or_else(|| "it has no address".into())).map_err(
            |why| {
                let remedy = "check the name, or give the IP address of the RDMA interface";
                Failure::new(format!("resolving {host}: {why}"), remedy)
            },
        )
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const NO_PORT: &str = "the port is missing: write host:port, or [v6]:port";
        if let Ok(address) = text.parse() {
            return Ok(Self::Numeric(address));
        }
        if text.parse::<IpAddr>().is_ok() || text.ends_with(']') {
            return Err(NO_PORT);
        }
        let (host, port) = text.rsplit_once(':').ok_or(NO_PORT)?;
        let port = port.parse().map_err(|_| "the port must be a number from 0 to 65535")?;
        let only = |allowed: fn(char) -> bool| host.chars().all(allowed);
        if host.is_empty() {
            Err("the host is missing: to listen on every address, write 0.0.0.0:port")
        } else if host.contains([':', '[']) {
            Err("that is not an IPv6 address in brackets, such as [fd00::1]:7471")
        } else if only(|c| c.is_ascii_digit() || c == '.') {
            Err("an IPv4 address has four numbers from 0 to 255")
        } else if !only(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
            Err("a host name has only letters, digits, hyphens and dots")
        } else {
            Ok(Self::Named(host.into(), port))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_names_are_told_apart() {
        for text in ["10.0.0.1:7471", "[fd00::1]:0", "[fe80::1%2]:1"] {
            assert_eq!(text.parse(), Ok(Address::Numeric(text.parse().unwrap())));
        }
        assert_eq!("node-1.lan:9".parse(), Ok(Address::Named("node-1.lan".into(), 9)));
    }

    #[test]
    fn each_wrong_form_has_its_own_message() {
        for (text, message) in [
            ("", "port is missing"),
            ("node", "port is missing"),
            ("10.0.0.1", "port is missing"),
            ("fd00::1", "port is missing"),
            ("[fd00::1]", "port is missing"),
            ("node:", "port must be"),
            ("10.0.0.1:65536", "port must be"),
            (":7471", "host is missing"),
            ("fd00::1:12345", "in brackets"),
            ("[node]:1", "in brackets"),
            ("10.0.0.256:1", "four numbers"),
            ("no\u{1b}de:1", "only letters"),
        ] {
            let error = text.parse::<Address>().unwrap_err();
            assert!(error.contains(message), "{text}: {error}");
        }
    }
}
