//! The user's calls on connections and listeners.

use std::net::SocketAddr;

use verbatim_core::id::ConnectionId;
use verbatim_core::{Input, Rejection, Reply};

use super::side::Side;
use super::{Endpoint, Pending};
use crate::backend::Backend;
use crate::mail::Mail;
use crate::{
    CancelToken, Config, Connection, Descriptor, Domain, Error, Incoming, Info, ListenConfig,
    Listener, Protection, Refusal, Refused, Resources, State, Step, Target,
};

impl<B: Backend> Endpoint<B> {
    /// Starts to connect. A plain address goes through rdma_cm; [`Target`] has the other ways.
    ///
    /// # Errors
    ///
    /// If the config cannot work, or the endpoint is full. Any later failure is an `Ended` event.
    pub fn connect(
        &mut self,
        target: impl Into<Target>,
        config: Config,
    ) -> Result<Connection, Error> {
        self.create(config, Some(dialled(target.into())?))
    }

    /// Like [`connect`](Self::connect), but `token` can cancel it until it is ready. If that has
    /// been cancelled already, nothing is allocated, and the connection ends as cancelled.
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect).
    pub fn connect_cancellable(
        &mut self,
        target: impl Into<Target>,
        config: Config,
        token: &CancelToken,
    ) -> Result<Connection, Error> {
        let target = dialled(target.into())?;
        let connection = self.create(config, (!token.is_cancelled()).then_some(target))?;
        self.tie_connect(connection, token)?;
        Ok(connection)
    }

    /// Makes a connection in [`State::Init`], to [`start`](Self::start) later.
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect).
    pub fn open(&mut self, config: Config) -> Result<Connection, Error> {
        self.create(config, None)
    }

    /// Starts an attempt: the first, or a fresh one after `Ended`. If the last one is still
    /// closing, this one starts when that is released.
    ///
    /// # Errors
    ///
    /// If an attempt is under way, or you have closed or cancelled the connection.
    pub fn start(
        &mut self,
        connection: Connection,
        target: impl Into<Target>,
    ) -> Result<(), Error> {
        let target = dialled(target.into())?;
        self.machine(connection)?;
        // This may be another peer, which must not reach what was opened to the last.
        let own = std::mem::take(&mut self.sides[connection.id.slot()].own);
        let started = self.command(connection, |connection| Input::Start { connection, target });
        started.inspect_err(|_| self.sides[connection.id.slot()].own = own)?;
        self.sides[connection.id.slot()].started = self.engine.now();
        self.log_start(connection.id);
        Ok(())
    }

    /// Accepts a request that came to any endpoint of this host.
    ///
    /// The attempt's deadline is the config's or the listener's, whichever comes first.
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect). The request comes back, and if the endpoint was full,
    /// dropping it rejects it as busy.
    pub fn accept(
        &mut self,
        mut incoming: Incoming,
        config: Config,
    ) -> Result<Connection, Refused<Incoming>> {
        if incoming.0.host != self.host.identity() {
            return Err(Refused::new(Error::ForeignRequest, incoming));
        }
        let (pending, local) = (&incoming.0, incoming.0.tag == self.tag);
        self.tcp.iter_mut().for_each(|tcp| tcp.offer(pending.line.clone().filter(|_| !local)));
        let result = self.create(config, Some(Target::Request(Box::new(pending.request.clone()))));
        self.tcp.iter_mut().for_each(|tcp| tcp.offer(None));
        match result {
            Ok(connection) => {
                if local {
                    incoming.0.home = None;
                } else {
                    self.sides[connection.id.slot()].request = Some(incoming);
                }
                Ok(connection)
            }
            Err(error) => {
                if matches!(error, Error::Refused(Refusal::TooManyConnections { .. })) {
                    incoming.0.verdict = Some(Rejection::Busy);
                }
                Err(Refused::new(error, incoming))
            }
        }
    }

    fn create(&mut self, config: Config, target: Option<Target>) -> Result<Connection, Error> {
        let given = match (config.chosen_shared_queue(), config.chosen_protection()) {
            (Some(queue), _) => Some(self.domain_of(queue)?.clone()),
            (None, Protection::Given { domain, .. }) => {
                Some(Domain::named(&*self.host, domain).ok_or(Error::ForeignDomain)?)
            }
            _ => None,
        };
        // The side must exist before the first action runs, so this cannot go through `call`.
        self.tick(self.backend.now());
        // An attempt that has just ended may leave this slot, and its last actions need its side.
        self.execute_actions();
        self.rouse(Pending::empty());
        let input = Input::Open { config: Box::new(config), target };
        let Reply::Connection(id) = self.input(input)? else {
            return Err(Refusal::StaleHandle.into());
        };
        let mut side = Side::new(id, given, self.engine.now());
        if id.slot() < self.sides.len() {
            self.retire_traffic(id.slot());
            std::mem::swap(&mut side.shelves, &mut self.sides[id.slot()].shelves);
            self.sides[id.slot()] = side;
        } else {
            self.sides.push(side);
        }
        self.log_start(id);
        self.execute_actions();
        Ok(self.handle(id))
    }

    /// Goes on after [`Event::Setup`](crate::Event::Setup), once your first receives are posted.
    ///
    /// # Errors
    ///
    /// If that event has not come, or you have gone on already. Not if the attempt has ended.
    pub fn proceed(&mut self, connection: Connection) -> Result<(), Error> {
        self.go_on(connection, None)
    }

    /// The same, with private data in place of the config's: a key that set-up has made, say.
    ///
    /// # Errors
    ///
    /// Also if the data is longer than [the transport allows](crate::PrivateDataLimits).
    pub fn proceed_with(
        &mut self,
        connection: Connection,
        data: impl Into<Vec<u8>>,
    ) -> Result<(), Error> {
        self.go_on(connection, Some(data.into()))
    }

    fn go_on(&mut self, connection: Connection, data: Option<Vec<u8>>) -> Result<(), Error> {
        match self.command(connection, |connection| Input::Proceed { connection, data }) {
            Err(Error::Refused(Refusal::NotSetUp))
                if self.not_set_up(connection) == Refusal::Ended =>
            {
                Ok(())
            }
            result => result,
        }
    }

    /// Why a connection has no queue pair, as its user sees it: they may still be reading the events
    /// of an attempt that the engine has left behind.
    pub(super) fn not_set_up(&self, connection: Connection) -> Refusal {
        let in_use = self.sides.get(connection.id.slot()).is_some_and(|side| side.in_use);
        if in_use { Refusal::Ended } else { Refusal::NotSetUp }
    }

    /// Gives a [`Target::Offer`] the descriptor that the peer answered with.
    ///
    /// # Errors
    ///
    /// If none is awaited, or it cannot be right.
    pub fn supply(&mut self, connection: Connection, peer: Descriptor) -> Result<(), Error> {
        self.command(connection, |connection| Input::Supply {
            connection,
            descriptor: Box::new(peer),
        })
    }

    /// Gives your word that the peer of a bare out-of-band connection has reached RTR. Without a
    /// [probe](Config::probe), the connection is ready only on that or on the peer's first message.
    ///
    /// # Errors
    ///
    /// If the connection is not of that kind, or has not given its descriptor yet.
    pub fn confirm(&mut self, connection: Connection) -> Result<(), Error> {
        self.command(connection, |connection| Input::Confirm { connection })
    }

    /// Lets `token` cancel the connection until it is ready, retries included.
    pub fn tie_connect(
        &mut self,
        connection: Connection,
        token: &CancelToken,
    ) -> Result<(), Error> {
        let over = self.machine(connection)?.state() == State::Closed;
        let side = &mut self.sides[connection.id.slot()];
        if !over && !side.told_ready && !side.closed {
            match token.watch(&self.mailbox, Mail::Cancel(connection.id)) {
                Some(watch) => side.watches.push(watch),
                None => self.end(connection, |connection| Input::Cancel { connection })?,
            }
        }
        Ok(())
    }

    /// Ends a connection for good, in any state, as often as you like. `Ready` never follows.
    ///
    /// This aborts: work that has not completed is flushed. The handle stays valid.
    pub fn close(&mut self, connection: Connection) -> Result<(), Error> {
        self.end(connection, |connection| Input::Close { connection })
    }

    /// Closes a connection and lets go of its handle. The events that are due still come.
    pub fn remove(&mut self, connection: Connection) -> Result<(), Error> {
        self.end(connection, |connection| Input::Remove { connection })?;
        self.sides[connection.id.slot()].removed = true;
        Ok(())
    }

    pub(super) fn end(
        &mut self,
        connection: Connection,
        input: impl FnOnce(ConnectionId) -> Input<'static>,
    ) -> Result<(), Error> {
        self.command(connection, input)?;
        let side = &mut self.sides[connection.id.slot()];
        (side.closed, side.given) = (true, None);
        side.watches.clear();
        Ok(())
    }

    fn command(
        &mut self,
        connection: Connection,
        input: impl FnOnce(ConnectionId) -> Input<'static>,
    ) -> Result<(), Error> {
        self.own(connection.tag)?;
        Ok(self.call(input(connection.id), |_| ())?)
    }

    /// Starts to listen. [`Event::Listening`](crate::Event::Listening) gives the bound address.
    ///
    /// # Errors
    ///
    /// If the config cannot work. A failure to bind is a `ListenerClosed` event.
    pub fn listen(&mut self, address: SocketAddr, config: ListenConfig) -> Result<Listener, Error> {
        let read = |reply: Reply<'_>| if let Reply::Listener(id) = reply { Some(id) } else { None };
        let id = self.call(Input::Listen { address, config: Box::new(config) }, read)?;
        Ok(Listener { id: id.ok_or(Refusal::StaleHandle)?, tag: self.tag })
    }

    /// Closes a listener, if it is not closed, and rejects the requests that nobody has accepted.
    pub fn close_listener(&mut self, listener: Listener) -> Result<(), Error> {
        self.own(listener.tag)?;
        self.tell(Input::Unlisten { listener: listener.id });
        Ok(())
    }

    /// Every connection that you have not removed.
    pub fn connections(&self) -> impl Iterator<Item = Connection> {
        let all = self.engine.connections().map(|machine| self.handle(machine.id()));
        all.filter(|connection| !self.sides[connection.id.slot()].removed)
    }

    /// A connection's state now, which can be ahead of the events that you have polled.
    pub fn state(&self, connection: Connection) -> Result<State, Error> {
        Ok(self.machine(connection)?.state())
    }

    /// What a connection is doing or waiting for, while `Connecting` or `Closing`.
    pub fn step(&self, connection: Connection) -> Result<Option<Step>, Error> {
        Ok(self.machine(connection)?.step())
    }

    /// What the latest attempt has learnt of its path and its peer.
    pub fn info(&self, connection: Connection) -> Result<&Info, Error> {
        Ok(self.machine(connection)?.info())
    }

    /// What a connection holds now.
    pub fn held(&self, connection: Connection) -> Result<Resources, Error> {
        Ok(self.machine(connection)?.held())
    }

    pub(super) fn machine(
        &self,
        connection: Connection,
    ) -> Result<&verbatim_core::Connection, Refusal> {
        self.own(connection.tag)?;
        let machine = self.engine.connection(connection.id);
        machine.filter(|_| !self.sides[connection.id.slot()].removed).ok_or(Refusal::StaleHandle)
    }

    pub(crate) const fn handle(&self, id: ConnectionId) -> Connection {
        Connection { id, tag: self.tag }
    }
}

/// A request must come through `accept`, which knows whose it is.
fn dialled(target: Target) -> Result<Target, Error> {
    if matches!(target, Target::Request(_)) { Err(Error::ForeignRequest) } else { Ok(target) }
}
