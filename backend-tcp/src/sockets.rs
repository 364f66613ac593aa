//! All of a backend's sockets: which may have work, whose turn it is, and when each is due.
//!
//! They have a poller of their own inside the endpoint's. An endpoint that spins looks at its
//! descriptors only now and then, which suits a device, whose completions appear in memory.
//!
//! An endpoint that has just woken has been told of all there is, so it takes a few looks to count
//! as spinning. Then the connection with the latest traffic is simply read, which saves a call for
//! each message. If that stays the same for long, it leaves the poller until the next sleep, and so
//! the kernel has nobody to notify of each packet.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::net::Shutdown;
use std::ops::{Index, IndexMut};
use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Interest, Token};
use slab::Slab;
use verbatim_rdma::backend::id::{AttemptId, ListenerId};
use verbatim_rdma::backend::time::Instant;

use crate::socket::Socket;

const EVENTS: usize = 256;
/// More looks than it takes to receive a message and answer it.
const LOOKS_TO_SPIN: u64 = 8;
/// While one socket is being guessed at, the poller is still asked at one look in this many.
const LOOKS_PER_POLL: u64 = 16;
/// After this many guesses at one socket, it leaves the poller.
const GUESSES_TO_UNWATCH: u32 = 256;
/// How long a closed connection's last bytes may take to reach the peer.
const LINGER: Duration = Duration::from_secs(10);

/// Names a socket until it is removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(usize);

/// Who serves a socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Listener(ListenerId),
    /// A peer that has reached this listener, and has not finished its request.
    Caller(ListenerId),
    Attempt(AttemptId),
    /// Nobody: it [lingers](Sockets::linger).
    Gone,
}

#[derive(Debug)]
struct Entry {
    socket: Socket,
    owner: Owner,
    in_line: bool,
    due: Option<Instant>,
    /// What a lingering socket has still to send.
    last_bytes: Option<Vec<u8>>,
}

/// A socket's turn to be served.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Turn {
    pub(crate) key: Key,
    pub(crate) owner: Owner,
    /// Whether its time has come.
    pub(crate) expired: bool,
}

#[derive(Debug)]
pub(crate) struct Sockets {
    poll: mio::Poll,
    events: mio::Events,
    entries: Slab<Entry>,
    line: VecDeque<Key>,
    timers: BTreeSet<(Instant, Key)>,
    /// The poller has events, and will raise no other edge for them.
    signalled: bool,
    /// The connection with the latest traffic, and the guesses at it since a change or a sleep.
    guess: Option<Key>,
    guesses: u32,
    unwatched: Option<Key>,
    /// Since the last sleep.
    looks: u64,
}

impl Sockets {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self {
            poll: mio::Poll::new()?,
            events: mio::Events::with_capacity(EVENTS),
            entries: Slab::new(),
            line: VecDeque::new(),
            timers: BTreeSet::new(),
            signalled: false,
            guess: None,
            guesses: 0,
            unwatched: None,
            looks: 0,
        })
    }

    pub(crate) fn attach(&self, registry: &mio::Registry) -> io::Result<()> {
        registry.register(&mut SourceFd(&self.poll.as_raw_fd()), Token(0), Interest::READABLE)
    }

    pub(crate) const fn signal(&mut self) {
        self.signalled = true;
    }

    /// Watches a socket, and gives it a first turn.
    pub(crate) fn insert(&mut self, socket: Socket, owner: Owner) -> io::Result<Key> {
        let key = Key(self.entries.vacant_key());
        self.watch(&socket, key)?;
        self.entries.insert(Entry { socket, owner, in_line: false, due: None, last_bytes: None });
        self.schedule(key);
        Ok(key)
    }

    pub(crate) fn remove(&mut self, key: Key) -> Socket {
        self.set_due(key, None);
        self.guess.take_if(|guess| *guess == key);
        self.unwatched.take_if(|unwatched| *unwatched == key);
        self.unwatch(key);
        self.entries.remove(key.0).socket
    }

    fn watch(&self, socket: &Socket, key: Key) -> io::Result<()> {
        let both = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut SourceFd(&socket.raw.as_raw_fd()), Token(key.0), both)
    }

    fn unwatch(&self, key: Key) {
        // It fails only for a socket that is not watched.
        let _ = self.poll.registry().deregister(&mut SourceFd(&self[key].raw.as_raw_fd()));
    }

    pub(crate) fn prepare_to_sleep(&mut self) {
        self.looks = 0;
        self.watch_all();
    }

    /// Makes sure that every socket will raise an edge.
    fn watch_all(&mut self) {
        self.guesses = 0;
        let Some(key) = self.unwatched.take() else { return };
        if let Err(error) = self.watch(&self[key], key) {
            tracing::warn!(%error, "ending a connection that cannot be watched");
            let socket = &mut self[key];
            let _ = socket.raw.shutdown(Shutdown::Both);
            (socket.readable, socket.hung_up) = (true, true);
            self.schedule(key);
        }
    }

    /// Gives a socket a turn, after those that wait for one.
    pub(crate) fn schedule(&mut self, key: Key) {
        if !std::mem::replace(&mut self.entries[key.0].in_line, true) {
            self.line.push_back(key);
        }
    }

    pub(crate) fn set_due(&mut self, key: Key, due: Option<Instant>) {
        if let Some(old) = std::mem::replace(&mut self.entries[key.0].due, due) {
            self.timers.remove(&(old, key));
        }
        self.timers.extend(due.map(|at| (at, key)));
    }

    /// Notes where the next bytes will probably come from.
    pub(crate) fn expect(&mut self, key: Key) {
        if self.guess.replace(key) != Some(key) {
            self.watch_all();
        }
    }

    /// When there is work that no edge will announce.
    pub(crate) fn due(&self) -> Option<Instant> {
        if self.has_work() { Some(Instant::ZERO) } else { self.timers.first().map(|&(at, _)| at) }
    }

    pub(crate) fn has_work(&self) -> bool {
        self.signalled || !self.line.is_empty()
    }

    /// Finds the sockets that may have work, and says how many turns it takes to serve each once.
    pub(crate) fn look(&mut self) -> usize {
        self.looks += 1;
        if self.looks < LOOKS_TO_SPIN && !self.signalled {
            return self.line.len();
        }
        // One that waits for room needs the poller.
        let Some(key) = self.guess.filter(|&key| self[key].writable) else {
            self.watch_all();
            self.read_events();
            return self.line.len();
        };
        if self.looks.is_multiple_of(LOOKS_PER_POLL) || self.signalled {
            self.read_events();
        } else {
            self[key].readable = true;
            self.schedule(key);
            self.guesses = self.guesses.saturating_add(1);
            if self.guesses == GUESSES_TO_UNWATCH {
                self.unwatch(key);
                self.unwatched = Some(key);
            }
        }
        self.line.len()
    }

    fn read_events(&mut self) {
        // It does not wait, so only a signal can fail it.
        self.signalled = self.poll.poll(&mut self.events, Some(Duration::ZERO)).is_err();
        for (index, event) in self.events.iter().enumerate() {
            self.signalled |= index + 1 == EVENTS;
            let key = Key(event.token().0);
            let Some(Entry { socket, in_line, .. }) = self.entries.get_mut(key.0) else { continue };
            socket.hung_up |= event.is_read_closed() || event.is_error();
            socket.readable |= event.is_readable() || socket.hung_up;
            socket.writable |= event.is_writable() || event.is_write_closed();
            if !std::mem::replace(in_line, true) {
                self.line.push_back(key);
            }
        }
    }

    /// The turn of the first in line, unless it has been removed.
    pub(crate) fn next_in_line(&mut self) -> Option<Turn> {
        let key = self.line.pop_front()?;
        let entry = self.entries.get_mut(key.0)?;
        entry.in_line = false;
        Some(Turn { key, owner: entry.owner, expired: false })
    }

    /// The turn of a socket whose time has come. The clock is read only if one has a time.
    pub(crate) fn next_expired(&mut self, now: impl FnOnce() -> Instant) -> Option<Turn> {
        let &(_, key) = self.timers.first().filter(|&&(at, _)| at <= now())?;
        self.set_due(key, None);
        Some(Turn { key, owner: self.entries[key.0].owner, expired: true })
    }

    /// Sends `last_bytes`, and closes the socket once the peer has closed its end, or in a while.
    ///
    /// To close it while the peer still sends would reset it, and lose what has not been delivered.
    pub(crate) fn linger(&mut self, key: Key, last_bytes: Vec<u8>, now: Instant) {
        self.guess.take_if(|guess| *guess == key);
        let entry = &mut self.entries[key.0];
        (entry.owner, entry.last_bytes) = (Owner::Gone, Some(last_bytes));
        self.set_due(key, Some(now + LINGER));
        // The endpoint may not be polled again.
        self.serve_lingering(Turn { key, owner: Owner::Gone, expired: false });
    }

    pub(crate) fn serve_lingering(&mut self, Turn { key, expired, .. }: Turn) {
        let entry = &mut self.entries[key.0];
        if expired || entry.wind_down().is_err() {
            self.remove(key);
        } else if entry.socket.readable {
            self.schedule(key);
        }
    }
}

impl Entry {
    /// Fails at the end of the peer's stream.
    fn wind_down(&mut self) -> io::Result<()> {
        if let Some(bytes) = &mut self.last_bytes {
            if !bytes.is_empty() {
                bytes.drain(..self.socket.write(bytes)?);
            }
            if self.last_bytes.take_if(|bytes| bytes.is_empty()).is_some() {
                self.socket.raw.shutdown(Shutdown::Write)?;
            }
        }
        self.socket.read(None, &mut [0; 16 << 10]).map(drop)
    }
}

impl Index<Key> for Sockets {
    type Output = Socket;

    fn index(&self, key: Key) -> &Socket {
        &self.entries[key.0].socket
    }
}

impl IndexMut<Key> for Sockets {
    fn index_mut(&mut self, key: Key) -> &mut Socket {
        &mut self.entries[key.0].socket
    }
}
