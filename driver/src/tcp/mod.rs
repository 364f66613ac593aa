//! The carrier of out-of-band set-up, on non-blocking TCP. It moves bytes and reads none.

mod line;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mio::net::TcpListener;
use mio::{Interest, Registry, Token};
use slab::Slab;
use socket2::SockRef;
use verbatim_core::action::{Done, Outcome};
use verbatim_core::carrier::{CarrierAction, CarrierNotice, Line};
use verbatim_core::failure::{Call, Errno, Failure};
use verbatim_core::id::{ListenerId, RequestId};

pub(crate) use self::line::SharedLine;
use self::line::{Progress, Stream, socket_for};
use crate::error::failure;
use crate::poller::CARRIER_TOKENS;
use crate::{Instant, lock};

/// How long a listener rests when it cannot accept, as when the process is out of descriptors.
const REST: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct TcpCarrier {
    /// A forked child shares the sockets, and must not speak or hang up for its parent.
    process: u32,
    registry: Arc<Registry>,
    sockets: Slab<Socket>,
    lines: BTreeMap<Line, usize>,
    listeners: BTreeMap<ListenerId, usize>,
    /// Another endpoint's line, which the next `Adopt` is for.
    offered: Option<SharedLine>,
    /// Sockets that may have more, in turn. One chunk is read at a time, so a flood waits in TCP.
    ready: VecDeque<usize>,
    rest_until: Option<Instant>,
}

#[derive(Debug)]
enum Socket {
    Listener(ListenerId, TcpListener),
    Line(Line, SharedLine),
}

impl TcpCarrier {
    pub(crate) fn new(registry: Registry) -> Self {
        Self {
            process: std::process::id(),
            registry: Arc::new(registry),
            sockets: Slab::new(),
            lines: BTreeMap::new(),
            listeners: BTreeMap::new(),
            offered: None,
            ready: VecDeque::new(),
            rest_until: None,
        }
    }

    pub(crate) fn execute(&mut self, action: CarrierAction) -> Outcome {
        if self.process != std::process::id() {
            return Err(Failure::new(Call::AfterFork, Errno::EPERM));
        }
        match action {
            CarrierAction::Listen { listener, address, backlog } => {
                let bound = self.listen(listener, address, backlog);
                return bound.map(Done::Bound).map_err(|error| failure(Call::TcpListen, &error));
            }
            CarrierAction::Unlisten { listener } => {
                if let Some(key) = self.listeners.remove(&listener)
                    && let Socket::Listener(_, mut socket) = self.sockets.remove(key)
                {
                    // Dropping it would do both, but for a forked child that holds it too. Only
                    // Linux can shut a listener down.
                    let _ = self.registry.deregister(&mut socket);
                    let _ = SockRef::from(&socket).shutdown(Shutdown::Both);
                }
            }
            CarrierAction::Connect { attempt, source, destination } => {
                let local = Stream::connect(source, destination).and_then(|stream| {
                    let local = stream.local_address()?;
                    self.insert(Line::Attempt(attempt), stream).map(|()| Done::Bound(local))
                });
                return local.map_err(|error| failure(Call::TcpConnect, &error));
            }
            CarrierAction::Adopt { attempt, request } => {
                let stream = (self.offered.take())
                    .or_else(|| self.remove(Line::Request(request)))
                    .and_then(|shared| lock(&shared).take())
                    .ok_or(Failure::new(Call::TcpAccept, Errno::ENOENT))?;
                (self.insert(Line::Attempt(attempt), stream))
                    .map_err(|error| failure(Call::TcpAccept, &error))?;
            }
            CarrierAction::Send { line, bytes } => {
                if let Some(&key) = self.lines.get(&line)
                    && let Socket::Line(_, shared) = &self.sockets[key]
                    && let Some(stream) = &mut *lock(shared)
                {
                    stream.send(&bytes);
                    self.ready.push_back(key);
                }
            }
            CarrierAction::Close { line } => {
                if let Some(stream) = self.remove(line).and_then(|shared| lock(&shared).take()) {
                    stream.close();
                }
            }
            _ => return Err(Failure::new(Call::Unsupported, Errno::EOPNOTSUPP)),
        }
        Ok(Done::Nothing)
    }

    fn token(&self) -> Token {
        Token(CARRIER_TOKENS + self.sockets.vacant_key())
    }

    fn listen(
        &mut self,
        id: ListenerId,
        address: SocketAddr,
        backlog: u32,
    ) -> io::Result<SocketAddr> {
        let socket = socket_for(address)?;
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        socket.listen(backlog.try_into().unwrap_or(i32::MAX))?;
        let mut listener = TcpListener::from_std(socket.into());
        let bound = listener.local_addr()?;
        self.registry.register(&mut listener, self.token(), Interest::READABLE)?;
        self.listeners.insert(id, self.sockets.insert(Socket::Listener(id, listener)));
        Ok(bound)
    }

    fn insert(&mut self, line: Line, mut stream: Stream) -> io::Result<()> {
        stream.watch(&self.registry, self.token())?;
        let key = self.sockets.insert(Socket::Line(line, Arc::new(Mutex::new(Some(stream)))));
        self.lines.insert(line, key);
        Ok(())
    }

    pub(crate) fn remove(&mut self, line: Line) -> Option<SharedLine> {
        match self.sockets.remove(self.lines.remove(&line)?) {
            Socket::Line(_, shared) => Some(shared),
            Socket::Listener(..) => None,
        }
    }

    /// A request's line, for whichever endpoint will adopt it.
    pub(crate) fn share(&self, request: RequestId) -> Option<SharedLine> {
        match &self.sockets[*self.lines.get(&Line::Request(request))?] {
            Socket::Line(_, shared) => Some(Arc::clone(shared)),
            Socket::Listener(..) => None,
        }
    }

    pub(crate) fn offer(&mut self, line: Option<SharedLine>) {
        self.offered = line;
    }

    pub(crate) fn ready(&mut self, token: Token) {
        self.ready.push_back(token.0 - CARRIER_TOKENS);
    }

    /// When [`poll`](Self::poll) has something that no descriptor will announce.
    pub(crate) fn due(&self) -> Option<Instant> {
        if self.ready.is_empty() { self.rest_until } else { Some(Instant::ZERO) }
    }

    /// Whether [`poll`](Self::poll) is sure to give nothing.
    pub(crate) fn is_quiet(&self) -> bool {
        self.ready.is_empty() && self.rest_until.is_none()
    }

    pub(crate) fn poll(&mut self, now: Instant) -> Option<CarrierNotice> {
        if !self.is_quiet() && self.process != std::process::id() {
            (self.ready, self.rest_until) = Default::default();
        }
        if self.rest_until.take_if(|until| *until <= now).is_some() {
            self.ready.extend(self.listeners.values());
        }
        while let Some(key) = self.ready.pop_front() {
            if let Some(notice) = self.read(key, now) {
                self.ready.push_back(key);
                return Some(notice);
            }
        }
        None
    }

    fn read(&mut self, key: usize, now: Instant) -> Option<CarrierNotice> {
        match *self.sockets.get(key)? {
            Socket::Line(line, ref shared) => match lock(shared).as_mut()?.progress() {
                Progress::Idle => None,
                Progress::Received(bytes) => Some(CarrierNotice::Received { line, bytes }),
                Progress::Closed(failure) => Some(CarrierNotice::Closed { line, failure }),
            },
            Socket::Listener(listener, ref socket) => {
                let accepted = socket.accept().and_then(|(socket, peer)| {
                    let (request, local) = (fresh_request(), socket.local_addr()?);
                    Ok((Stream::new(socket), request, local, peer))
                });
                let notice = accepted.and_then(|(stream, request, local, peer)| {
                    self.insert(Line::Request(request), stream)?;
                    Ok(CarrierNotice::Accepted { listener, request, local, peer })
                });
                if let Err(error) = &notice
                    && error.kind() != io::ErrorKind::WouldBlock
                {
                    tracing::debug!(%listener, %error, "could not accept a line");
                    self.rest_until = Some(now + REST);
                }
                notice.ok()
            }
        }
    }
}

/// Unique in the process, and far above the numbers that a backend gives to its own requests.
fn fresh_request() -> RequestId {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 48);
    RequestId(NEXT.fetch_add(1, Ordering::Relaxed))
}
