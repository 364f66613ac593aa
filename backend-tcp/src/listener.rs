//! From a TCP connection to a request.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use verbatim_rdma::backend::id::ListenerId;
use verbatim_rdma::backend::notice::{Arrival, Greeting, Notice};
use verbatim_rdma::backend::time::Instant;

use crate::context::Context;
use crate::host::{READS, attachment};
use crate::protocol::mpa::{Kind, Message, Reader};
use crate::request::Request;
use crate::socket::Socket;
use crate::sockets::{Key, Owner, Turn};

const ACCEPTS_PER_TURN: usize = 16;
/// When the backlog is full, a caller that has had this long makes room for the next. So those that
/// stall cannot keep others out, and a burst of those that do not loses none.
const GRACE: Duration = Duration::from_millis(500);
/// How long it rests when its backlog is full, or the process is out of descriptors.
const REST: Duration = Duration::from_millis(20);

/// A peer that has not finished its request.
#[derive(Debug)]
struct Caller {
    since: Instant,
    peer: SocketAddr,
    reader: Reader,
}

#[derive(Debug)]
pub(crate) struct Listener {
    id: ListenerId,
    /// Between the bind and the listen.
    bound: Option<Socket>,
    key: Option<Key>,
    callers: BTreeMap<Key, Caller>,
    /// The most callers.
    backlog: usize,
}

impl Listener {
    pub(crate) const fn new(id: ListenerId) -> Self {
        Self { id, bound: None, key: None, callers: BTreeMap::new(), backlog: 0 }
    }

    pub(crate) fn bind(&mut self, address: SocketAddr) -> io::Result<SocketAddr> {
        self.bound.insert(Socket::bind(address)?).local_address()
    }

    pub(crate) fn listen(&mut self, backlog: u32, context: &mut Context) -> io::Result<()> {
        let socket = self.bound.take().ok_or(io::ErrorKind::InvalidInput)?;
        socket.raw.listen(backlog.try_into().unwrap_or(i32::MAX))?;
        self.backlog = backlog.max(1) as usize;
        self.key = Some(context.sockets.insert(socket, Owner::Listener(self.id))?);
        Ok(())
    }

    pub(crate) fn close(self, context: &mut Context) {
        for key in self.key.into_iter().chain(self.callers.into_keys()) {
            context.sockets.remove(key);
        }
    }

    pub(crate) fn accept(&mut self, key: Key, context: &mut Context) {
        for _ in 0..ACCEPTS_PER_TURN {
            let full = self.callers.len() >= self.backlog;
            if full && self.stalled(context).is_none() {
                return context.sockets.set_due(key, Some(context.host.now() + REST));
            }
            match self.accept_one(key, context) {
                Ok(true) if self.callers.len() > self.backlog => _ = self.evict(context),
                Ok(true) => {}
                Ok(false) => return,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::debug!(listener = %self.id, %error, "could not accept");
                    if !self.evict(context) {
                        return context.sockets.set_due(key, Some(context.host.now() + REST));
                    }
                }
            }
        }
        context.sockets.schedule(key);
    }

    fn accept_one(&mut self, key: Key, context: &mut Context) -> io::Result<bool> {
        let Some((socket, peer)) = context.sockets[key].accept()? else { return Ok(false) };
        let (owner, since) = (Owner::Caller(self.id), context.host.now());
        let key = context.sockets.insert(socket, owner)?;
        context.sockets.set_due(key, Some(since + context.settings.handshake_timeout));
        self.callers.insert(key, Caller { since, peer, reader: Reader::new(Kind::Request) });
        // The request has usually come already.
        self.hear(Turn { key, owner, expired: false }, context);
        Ok(true)
    }

    /// The oldest caller, if its grace is over.
    fn stalled(&self, context: &Context) -> Option<Key> {
        let (&key, oldest) = self.callers.iter().min_by_key(|(_, caller)| caller.since)?;
        (oldest.since + GRACE <= context.host.now()).then_some(key)
    }

    /// Ends the time of a stalled caller, if there is one.
    fn evict(&mut self, context: &mut Context) -> bool {
        let Some(key) = self.stalled(context) else { return false };
        self.hear(Turn { key, owner: Owner::Caller(self.id), expired: true }, context);
        true
    }

    pub(crate) fn hear(&mut self, Turn { key, expired, .. }: Turn, context: &mut Context) {
        let Some(caller) = self.callers.get_mut(&key) else { return };
        // An endpoint that was not polled for long has not seen what came in time.
        context.sockets[key].readable |= expired;
        let heard = match context.sockets[key].hear(&mut caller.reader).transpose() {
            None if expired => Err(io::ErrorKind::TimedOut.into()),
            None => return,
            Some(heard) => heard,
        };
        let (peer, socket) = (caller.peer, context.sockets.remove(key));
        self.callers.remove(&key);
        if let Err(error) = heard.and_then(|it| self.announce(socket, it, peer, context)) {
            tracing::info!(listener = %self.id, %peer, %error, "a handshake failed");
        }
    }

    fn announce(
        &self,
        socket: Socket,
        message: Message,
        peer: SocketAddr,
        context: &mut Context,
    ) -> io::Result<()> {
        if message.markers {
            Request { socket, message }.reject(Vec::new());
            return Err(io::Error::other("the peer wants MPA markers"));
        }
        let arrival = Arrival::new(
            attachment(context.settings),
            socket.local_address()?,
            peer,
            greeting(&message),
        );
        let request = context.host.offer(context.name, Request { socket, message });
        context.notify(Notice::Request { listener: self.id, request, arrival: Box::new(arrival) });
        Ok(())
    }
}

/// What a request or reply says. One without read depths leaves them to this side's config.
pub(crate) fn greeting(message: &Message) -> Greeting {
    Greeting::new(message.data.clone(), message.enhanced.map_or(READS, |it| it.reads.mirrored()))
}
