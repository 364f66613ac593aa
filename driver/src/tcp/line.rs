//! One non-blocking TCP stream, which can move to another endpoint's poller.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::sync::{Arc, Mutex};

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use socket2::{Domain, Socket, Type};
use verbatim_core::failure::{Call, Failure};

use crate::error::failure;

/// Empty once another endpoint has adopted it.
pub(crate) type SharedLine = Arc<Mutex<Option<Stream>>>;

const CHUNK: usize = 4096;

#[derive(Debug)]
pub(crate) struct Stream {
    socket: TcpStream,
    registry: Option<Arc<Registry>>,
    /// At most a few handshake messages: the machines send only in their turn.
    unsent: Vec<u8>,
    connecting: bool,
    /// Reported after what has arrived, which may be the peer's reason.
    send_failure: Option<Failure>,
    ended: bool,
}

pub(super) enum Progress {
    Idle,
    Received(Vec<u8>),
    Closed(Option<Failure>),
}

pub(super) fn socket_for(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

impl Stream {
    pub(super) fn connect(source: Option<SocketAddr>, destination: SocketAddr) -> io::Result<Self> {
        let socket = socket_for(destination)?;
        if let Some(source) = source {
            socket.bind(&source.into())?;
        }
        match socket.connect(&destination.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(Self { connecting: true, ..Self::new(TcpStream::from_std(socket.into())) }),
        }
    }

    pub(super) fn new(socket: TcpStream) -> Self {
        // Without it the handshake is only slower.
        let _ = socket.set_nodelay(true);
        let unsent = Vec::new();
        Self { socket, registry: None, unsent, connecting: false, send_failure: None, ended: false }
    }

    pub(super) fn local_address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Leaves the poller that it was in, if any, for this one.
    pub(super) fn watch(&mut self, registry: &Arc<Registry>, token: Token) -> io::Result<()> {
        self.unwatch();
        // Its end may have been reported to the endpoint that it leaves.
        self.ended = false;
        registry.register(&mut self.socket, token, Interest::READABLE | Interest::WRITABLE)?;
        self.registry = Some(Arc::clone(registry));
        Ok(())
    }

    fn unwatch(&mut self) {
        if let Some(registry) = self.registry.take() {
            // At worst its old token is ready for nothing.
            let _ = registry.deregister(&mut self.socket);
        }
    }

    pub(super) fn send(&mut self, bytes: &[u8]) {
        self.unsent.extend_from_slice(bytes);
        self.flush();
    }

    fn flush(&mut self) {
        while !self.connecting && !self.unsent.is_empty() && self.send_failure.is_none() {
            match self.socket.write(&self.unsent) {
                Ok(count) => drop(self.unsent.drain(..count)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => self.send_failure = Some(failure(Call::TcpSend, &error)),
            }
        }
    }

    /// Sends what it can, and reads one chunk.
    pub(super) fn progress(&mut self) -> Progress {
        if self.ended {
            return Progress::Idle;
        }
        let progress = self.step();
        self.ended = matches!(progress, Progress::Closed(_));
        progress
    }

    fn step(&mut self) -> Progress {
        if self.connecting {
            if self.socket.peer_addr().is_err() {
                return match self.socket.take_error() {
                    Ok(None) => Progress::Idle,
                    Ok(Some(error)) | Err(error) => {
                        // A peer that rejected and closed at once has left its reason to be read.
                        self.send_failure = Some(failure(Call::TcpConnect, &error));
                        self.connecting = false;
                        self.step()
                    }
                };
            }
            self.connecting = false;
        }
        self.flush();
        let mut chunk = [0; CHUNK];
        loop {
            return match self.socket.read(&mut chunk) {
                Ok(count @ 1..) => Progress::Received(chunk[..count].to_vec()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                _ if self.send_failure.is_some() => Progress::Closed(self.send_failure),
                Ok(_) => Progress::Closed(None),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => Progress::Idle,
                Err(error) => Progress::Closed(Some(failure(Call::TcpReceive, &error))),
            };
        }
    }

    pub(super) fn close(mut self) {
        // Closing with bytes unread resets the stream, and the peer may lose our last message.
        self.step();
        self.unwatch();
        // A forked child may hold the descriptor too. This fails only if the stream is over already.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
