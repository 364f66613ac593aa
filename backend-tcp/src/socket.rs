//! One socket that never blocks, and what is known of its readiness.

use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

use smallvec::SmallVec;
use socket2::{Domain, TcpKeepalive, Type};

use crate::memory::{Registered, iovec};
use crate::protocol::mpa::{Kind, MAX_DATA, Message, Reader};
use crate::protocol::{Output, Piece, Window};

/// Probes in the second half of a peer's time to answer.
const KEEPALIVE_PROBES: u32 = 3;

#[derive(Debug)]
pub(crate) struct Socket {
    pub(crate) raw: socket2::Socket,
    /// Whether a call may find something to do. Edges set these, and calls clear them.
    pub(crate) readable: bool,
    pub(crate) writable: bool,
    /// The end of the stream has come, and will raise no other edge after the bytes before it.
    pub(crate) hung_up: bool,
}

impl Socket {
    /// A socket at `address`. An IPv6 one also speaks to IPv4 addresses.
    pub(crate) fn bind(address: SocketAddr) -> io::Result<Self> {
        let raw = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            raw.set_only_v6(false)?;
        }
        // A port that was asked for is free as soon as its last user has closed it. One that the
        // system chooses must be nobody's, but can be asked for later.
        raw.set_reuse_address(address.port() != 0)?;
        raw.bind(&address.into())?;
        raw.set_reuse_address(true)?;
        Self::new(raw)
    }

    fn new(raw: socket2::Socket) -> io::Result<Self> {
        raw.set_nonblocking(true)?;
        Ok(Self { raw, readable: true, writable: true, hung_up: false })
    }

    /// The next connection of a listener, with the peer's address.
    pub(crate) fn accept(&mut self) -> io::Result<Option<(Self, SocketAddr)>> {
        let Some((raw, peer)) = unless_blocked(self.raw.accept(), &mut self.readable)? else {
            return Ok(None);
        };
        Ok(Some((Self::new(raw)?, canonical(&peer)?)))
    }

    /// Starts to connect. The socket becomes writable when that is over.
    pub(crate) fn connect(&self, peer: SocketAddr) -> io::Result<()> {
        match self.raw.connect(&peer.into()) {
            Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => Ok(()),
            result => result,
        }
    }

    pub(crate) fn is_connected(&self) -> io::Result<bool> {
        self.raw.take_error()?.map_or_else(|| Ok(self.raw.peer_addr().is_ok()), Err)
    }

    pub(crate) fn local_address(&self) -> io::Result<SocketAddr> {
        canonical(&self.raw.local_addr()?)
    }

    /// Sends without delay, and has TCP find a dead peer: a send completes when TCP has taken it.
    pub(crate) fn tune(&self, peer_timeout: Duration) -> io::Result<()> {
        let idle = peer_timeout / 2;
        let interval = (idle / KEEPALIVE_PROBES).max(Duration::from_secs(1));
        let keepalive = TcpKeepalive::new().with_time(idle).with_interval(interval);
        self.raw.set_tcp_keepalive(&keepalive.with_retries(KEEPALIVE_PROBES))?;
        #[cfg(target_os = "linux")]
        self.raw.set_tcp_user_timeout(Some(peer_timeout))?;
        self.raw.set_tcp_nodelay(true)
    }

    pub(crate) fn set_traffic_class(&self, class: u8) -> io::Result<()> {
        if self.local_address()?.is_ipv4() {
            self.raw.set_tos_v4(class.into())
        } else {
            self.raw.set_tclass_v6(class.into())
        }
    }

    /// Reads into `first`, if there is one, and then into `rest`. The end of the stream is an error.
    pub(crate) fn read(
        &mut self,
        first: Option<&Window<'_, Registered>>,
        rest: &mut [u8],
    ) -> io::Result<usize> {
        let room = first.map_or(0, |window| window.range().len()) + rest.len();
        let result = if let Some(window) = first {
            let rest = libc::iovec { iov_base: rest.as_mut_ptr().cast(), iov_len: rest.len() };
            let vector = [iovec(window), rest];
            // SAFETY: both entries are writable while their borrows last.
            count(unsafe { libc::readv(self.raw.as_raw_fd(), vector.as_ptr(), 2) })
        } else {
            self.raw.read(rest)
        };
        match unless_blocked(result, &mut self.readable)? {
            None => Ok(0),
            Some(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Some(count) => {
                // A short read has emptied the socket, so more bytes will raise an edge.
                self.readable = count == room || self.hung_up;
                Ok(count)
            }
        }
    }

    /// Writes what the socket takes of `bytes`.
    pub(crate) fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let result = self.raw.send_with_flags(bytes, libc::MSG_NOSIGNAL);
        self.wrote(result, bytes.len())
    }

    /// Writes what the socket takes of `output`.
    pub(crate) fn write_vectored(&mut self, output: &Output<'_, Registered>) -> io::Result<usize> {
        if let Some(bytes) = output.contiguous() {
            return self.write(bytes);
        }
        let entry = |piece| match piece {
            Piece::Memory(window) => iovec(window),
            Piece::Bytes(it) => libc::iovec { iov_base: it.as_ptr() as *mut _, iov_len: it.len() },
        };
        let mut vector: SmallVec<[libc::iovec; 72]> = output.pieces().map(entry).collect();
        // SAFETY: zeros are a header with no name, no vector and no control data.
        let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
        (header.msg_iov, header.msg_iovlen) = (vector.as_mut_ptr(), vector.len() as _);
        // SAFETY: every entry is readable while `output` is borrowed.
        let sent = unsafe { libc::sendmsg(self.raw.as_raw_fd(), &header, libc::MSG_NOSIGNAL) };
        self.wrote(count(sent), output.size())
    }

    fn wrote(&mut self, result: io::Result<usize>, offered: usize) -> io::Result<usize> {
        let taken = unless_blocked(result, &mut self.writable)?.unwrap_or(0);
        // A short write has filled the socket, so room will raise an edge.
        self.writable = taken == offered;
        Ok(taken)
    }

    /// Sends a request or a reply. It is the first that the socket sends, and so there is room.
    pub(crate) fn greet(&mut self, kind: Kind, message: &Message) -> io::Result<()> {
        let bytes =
            message.encode(kind).map_err(|_| io::Error::from(io::ErrorKind::InvalidInput))?;
        let whole = self.write(&bytes)? == bytes.len();
        if whole { Ok(()) } else { Err(io::ErrorKind::OutOfMemory.into()) }
    }

    /// Reads what has come of a request or a reply. Bytes that are neither are invalid data.
    pub(crate) fn hear(&mut self, reader: &mut Reader) -> io::Result<Option<Message>> {
        let mut buffer = [0; MAX_DATA];
        while self.readable {
            let count = self.read(None, &mut buffer[..reader.wanted()])?;
            let heard = reader.push(&buffer[..count]);
            let heard = heard.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
            if heard.is_some() {
                return Ok(heard);
            }
        }
        Ok(None)
    }
}

/// The address that the host would send from to reach `peer`. Nothing is sent.
pub(crate) fn source_for(peer: SocketAddr) -> io::Result<SocketAddr> {
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let probe = UdpSocket::bind((any, 0))?;
    probe.connect(peer)?;
    let mut source = probe.local_addr()?;
    source.set_port(0);
    Ok(source)
}

/// An IPv4 address as such, even if an IPv6 socket has it.
fn canonical(address: &socket2::SockAddr) -> io::Result<SocketAddr> {
    let mut address = address.as_socket().ok_or(io::ErrorKind::InvalidInput)?;
    address.set_ip(address.ip().to_canonical());
    Ok(address)
}

fn count(returned: isize) -> io::Result<usize> {
    usize::try_from(returned).map_err(|_| io::Error::last_os_error())
}

fn unless_blocked<T>(result: io::Result<T>, ready: &mut bool) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            *ready = false;
            Ok(None)
        }
        result => result.map(Some),
    }
}
