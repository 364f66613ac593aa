//! Addresses as people write them.

use std::ffi::CString;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6, ToSocketAddrs};
use std::str::FromStr;
use std::{io, vec};

/// `host:port`, `[v6]:port` or `[v6%interface]:port`.
///
/// Parsing only checks the form. [`to_socket_addrs`](ToSocketAddrs::to_socket_addrs) asks the
/// system's resolver about a name, which can wait for a server, so call it outside your loop.
///
/// ```
/// use std::net::ToSocketAddrs;
/// use verbatim_rdma::{Address, Setup};
///
/// let address: Address = "192.0.2.1:7471".parse()?;
/// let target = Setup::Cm.any(address.to_socket_addrs()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash, derive_more::Display)]
pub struct Address(Form);

#[derive(Debug, Clone, PartialEq, Eq, Hash, derive_more::Display)]
enum Form {
    Numeric(SocketAddr),
    #[display("[{_0}%{_1}]:{_2}")]
    Scoped(Ipv6Addr, String, u16),
    #[display("{_0}:{_1}")]
    Named(String, u16),
}

/// Text that is not an [`Address`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what the variant means")]
pub enum ParseAddressError {
    #[error("the port is missing: write host:port, or [v6]:port")]
    NoPort,
    #[error("the port must be a number from 0 to 65535")]
    Port,
    #[error("the host is missing: to listen on every address, write 0.0.0.0:port")]
    NoHost,
    #[error(
        "that is not an IPv6 address in brackets, such as [fd00::1]:7471 or [fe80::1%eth0]:7471"
    )]
    V6,
    #[error("an IPv4 address has four numbers from 0 to 255")]
    V4,
    #[error("a host name has only letters, digits, hyphens and dots")]
    Name,
}

impl FromStr for Address {
    type Err = ParseAddressError;

    fn from_str(text: &str) -> Result<Self, ParseAddressError> {
        if let Ok(address) = text.parse() {
            return Ok(Self(Form::Numeric(address)));
        }
        if text.parse::<IpAddr>().is_ok() || text.ends_with(']') {
            return Err(ParseAddressError::NoPort);
        }
        let (host, port) = text.rsplit_once(':').ok_or(ParseAddressError::NoPort)?;
        let port = port.parse().map_err(|_| ParseAddressError::Port)?;
        let only = |allowed: fn(char) -> bool| host.chars().all(allowed);
        if host.is_empty() {
            Err(ParseAddressError::NoHost)
        } else if host.contains([':', '[']) {
            scoped(host, port).map(Self).ok_or(ParseAddressError::V6)
        } else if only(|c| c.is_ascii_digit() || c == '.') {
            Err(ParseAddressError::V4)
        } else if !only(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
            Err(ParseAddressError::Name)
        } else {
            Ok(Self(Form::Named(host.into(), port)))
        }
    }
}

fn scoped(host: &str, port: u16) -> Option<Form> {
    let (ip, interface) = host.strip_prefix('[')?.strip_suffix(']')?.split_once('%')?;
    let printable = !interface.is_empty() && interface.chars().all(|c| c.is_ascii_graphic());
    printable.then_some(Form::Scoped(ip.parse().ok()?, interface.into(), port))
}

/// At least one address, each once, in the order in which the system prefers them.
impl ToSocketAddrs for Address {
    type Iter = vec::IntoIter<SocketAddr>;

    fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
        let missing = |what: String| io::Error::new(io::ErrorKind::NotFound, what);
        let mut all = Vec::new();
        match &self.0 {
            Form::Numeric(address) => all.push(*address),
            Form::Scoped(ip, interface, port) => {
                let name = CString::new(interface.as_str())?;
                // SAFETY: the name ends with a zero, and the call only reads it.
                match unsafe { libc::if_nametoindex(name.as_ptr()) } {
                    0 => return Err(missing(format!("this host has no interface {interface}"))),
                    scope => all.push(SocketAddrV6::new(*ip, *port, 0, scope).into()),
                }
            }
            Form::Named(host, port) => {
                for address in (host.as_str(), *port).to_socket_addrs()? {
                    all.extend((!all.contains(&address)).then_some(address));
                }
            }
        }
        if all.is_empty() { Err(missing("it has no address".into())) } else { Ok(all.into_iter()) }
    }
}

#[cfg(test)]
mod tests {
    use super::ParseAddressError::*;
    use super::*;

    #[test]
    fn numbers_scopes_and_names_are_told_apart() {
        let form = |text: &str| {
            let address: Address = text.parse().unwrap();
            assert_eq!(address.to_string(), text);
            address.0
        };
        for text in ["10.0.0.1:7471", "[fd00::1]:0", "[fe80::1%2]:1", "[::ffff:10.0.0.1]:1"] {
            assert_eq!(form(text), Form::Numeric(text.parse().unwrap()));
        }
        let ip = "fe80::1".parse().unwrap();
        assert_eq!(form("[fe80::1%eth0.7]:9"), Form::Scoped(ip, "eth0.7".into(), 9));
        assert_eq!(form("node-1.lan:9"), Form::Named("node-1.lan".into(), 9));
    }

    #[test]
    fn an_interface_that_does_not_exist_is_named() {
        let error = "[fe80::1%absent7]:9".parse::<Address>().unwrap().to_socket_addrs();
        assert_eq!(error.unwrap_err().to_string(), "this host has no interface absent7");
    }

    #[test]
    fn each_wrong_form_has_its_own_error() {
        for (text, error) in [
            ("", NoPort),
            ("node", NoPort),
            ("10.0.0.1", NoPort),
            ("fd00::1", NoPort),
            ("[fd00::1]", NoPort),
            ("[fe80::1%eth0]", NoPort),
            ("node:", Port),
            ("10.0.0.1:65536", Port),
            (":7471", NoHost),
            ("fd00::1:12345", V6),
            ("[node]:1", V6),
            ("[fe80::1%]:1", V6),
            ("[fe80::1%e\u{1b}]:1", V6),
            ("10.0.0.256:1", V4),
            ("no\u{1b}de:1", Name),
        ] {
            assert_eq!(text.parse::<Address>(), Err(error), "{text}");
        }
    }
}
