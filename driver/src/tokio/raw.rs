//! Raw connections: your own wire format, with not one byte added.

use std::collections::VecDeque;
use std::sync::Arc;

use super::channel::Owner;
use super::operation::Unstarted;
use super::state::Life;
use super::wait::Topic;
use super::{Endpoint, Error, Failed, SendBackend};
use crate::{
    Atomic, Buffers, Cause, Config, Connection, Descriptor, Domain, Event, Incoming, Info, Refusal,
    Refused, RemoteMemory, Target, Transfer, Work,
};

/// The context of every receive that [`Raw::received`] is to give.
pub(super) const RECEIVE: u64 = 0x5a59 << 48;

/// What a raw connection's attempts have said.
#[derive(Default)]
pub(super) struct Attempts {
    /// The domain of an attempt that waits for the program to set it up.
    waiting: Option<Domain>,
    /// The rest is of the attempt that the program was last given.
    given: bool,
    descriptor: Option<Descriptor>,
    ready: bool,
    cause: Option<Cause>,
    received: VecDeque<Event>,
}

impl Attempts {
    pub fn ended(&mut self, cause: &Cause) {
        self.waiting = None;
        self.cause.get_or_insert_with(|| cause.clone());
    }

    fn check(&self) -> Result<(), Error> {
        let unknown = (!self.given).then(|| Error::Refused(Refusal::NotSetUp.into()));
        self.cause.clone().map(Error::Ended).or(unknown).map_or(Ok(()), Err)
    }
}

impl Life {
    pub fn has_received(&self) -> bool {
        self.raw.as_ref().is_some_and(|attempts| !attempts.received.is_empty())
    }

    pub fn note_raw(&mut self, event: Event) {
        let Some(attempts) = &mut self.raw else { return };
        match event {
            Event::Setup { domain, .. } => attempts.waiting = Some(domain),
            Event::Descriptor { descriptor, .. } => attempts.descriptor = Some(descriptor),
            Event::Ready { .. } => attempts.ready = true,
            _ => attempts.received.push_back(event),
        }
    }
}

/// An operation that has succeeded.
#[derive(Debug)]
#[non_exhaustive]
pub struct Done {
    /// What it moved.
    pub transfer: Transfer,
    /// Its buffers. After a receive or read, a buffer's length is what arrived in it.
    pub buffers: Buffers,
    /// What the word was before an atomic.
    pub fetched: Option<u64>,
}

fn done(event: Event) -> Option<Result<Done, Failed<Buffers>>> {
    let (result, buffers) = match event {
        Event::Completed { result, buffers, .. } => (result.map(|moved| (moved, None)), buffers),
        Event::Fetched { result, .. } => {
            (result.map(|old| (Transfer::default(), Some(old))), Buffers::None)
        }
        _ => return None,
    };
    Some(match result {
        Ok((transfer, fetched)) => Ok(Done { transfer, buffers, fetched }),
        Err(error) => Err(Failed::new(Error::Work(error), buffers)),
    })
}

/// A raw connection. Clones are the same one, and dropping the last [closes](Self::close) it.
///
/// Await [`set_up`](Self::set_up), [post](Self::post_receive) the first receives,
/// [`proceed`](Self::proceed), and await [`ready`](Self::ready). With a retry policy, do all of that
/// again when `ready` or a later call fails.
#[derive(derive_more::Debug)]
#[debug("Raw({:?})", self.connection())]
pub struct Raw<B: SendBackend>(pub(super) Arc<Owner<B>>);

impl<B: SendBackend> Endpoint<B> {
    /// Starts to connect a raw connection.
    ///
    /// # Errors
    ///
    /// If the config cannot work or is a channel's, or the endpoint is full.
    pub fn connect_raw(&self, to: impl Into<Target>, config: Config) -> Result<Raw<B>, Error> {
        let target = to.into();
        if config.chosen_channel().is_some() {
            return Err(Error::Refused(Refusal::IsChannel.into()));
        }
        Ok(self.open_raw(|endpoint| endpoint.connect(target, config))?)
    }

    /// Accepts a [request](super::Listener::request) as a raw connection.
    ///
    /// # Errors
    ///
    /// As for [`connect_raw`](Self::connect_raw). The request comes back.
    pub fn accept_raw(
        &self,
        request: Incoming,
        config: Config,
    ) -> Result<Raw<B>, Failed<Incoming>> {
        if config.chosen_channel().is_some() {
            return Err(Refused::new(Refusal::IsChannel, request).into());
        }
        Ok(self.open_raw(|endpoint| endpoint.accept(request, config))?)
    }

    fn open_raw<E>(
        &self,
        open: impl FnOnce(&mut crate::Endpoint<B>) -> Result<Connection, E>,
    ) -> Result<Raw<B>, E> {
        let connection = self.with(|state| {
            open(&mut state.endpoint).inspect(|&it| state.own(it).raw = Some(Box::default()))
        })?;
        Ok(Raw(Arc::new(Owner { endpoint: self.clone(), connection })))
    }
}

impl<B: SendBackend> Raw<B> {
    /// Its name in counters and in logs.
    pub fn connection(&self) -> Connection {
        self.0.connection
    }

    /// What is known of its path and its peer.
    pub fn info(&self) -> Info {
        self.0.info()
    }

    /// Waits until the next attempt has a queue pair, and gives the domain for its buffers. Receives
    /// of an earlier attempt that you have not taken are dropped.
    ///
    /// # Errors
    ///
    /// If the last attempt has ended.
    pub async fn set_up(&self) -> Result<Domain, Error> {
        let next = self.0.until(Topic::Life, |life| {
            let attempts = life.raw.as_deref_mut()?;
            let Some(domain) = attempts.waiting.take() else {
                let over = life.cause.clone().or(life.released.then_some(Cause::Closed));
                return over.map(|cause| Err(Error::Ended(cause)));
            };
            *attempts = Attempts {
                given: true,
                descriptor: attempts.descriptor.take().filter(|_| attempts.cause.is_none()),
                ..Attempts::default()
            };
            Some(Ok(domain))
        });
        next.await
    }

    /// Makes a call on the attempt that the program has set up, and never on a later one.
    fn on_attempt<T, V>(
        &self,
        value: V,
        call: impl FnOnce(&mut crate::Endpoint<B>, Connection, V) -> Result<T, Refused<V>>,
    ) -> Result<T, Failed<V>> {
        let connection = self.connection();
        self.0.endpoint.with(|state| {
            let attempts = state.connections.get(&connection).and_then(|life| life.raw.as_ref());
            match attempts.map_or(Ok(()), |attempts| attempts.check()) {
                Ok(()) => Ok(call(&mut state.endpoint, connection, value)?),
                Err(error) => Err(Failed::new(error, value)),
            }
        })
    }

    /// Lets the attempt go on, once your first receives are posted.
    ///
    /// # Errors
    ///
    /// If it has not been [set up](Self::set_up), has gone on already, or has ended.
    pub fn proceed(&self) -> Result<(), Error> {
        Ok(self.on_attempt((), |it, raw, ()| it.proceed(raw).map_err(|it| Refused::new(it, ())))?)
    }

    /// The same, [with private data](crate::Endpoint::proceed_with) in place of the config's.
    pub fn proceed_with(&self, data: impl Into<Vec<u8>>) -> Result<(), Error> {
        let data = data.into();
        Ok(self.on_attempt((), |it, raw, ()| {
            it.proceed_with(raw, data).map_err(|it| Refused::new(it, ()))
        })?)
    }

    /// Waits until the peer can receive.
    ///
    /// # Errors
    ///
    /// If this attempt ends first.
    pub async fn ready(&self) -> Result<(), Error> {
        self.until(|attempts| attempts.ready.then_some(())).await
    }

    /// Waits for a bare out-of-band connection's descriptor, for you to carry to the peer.
    pub async fn descriptor(&self) -> Result<Descriptor, Error> {
        self.until(|attempts| attempts.descriptor).await
    }

    async fn until<T>(&self, look: impl Fn(&Attempts) -> Option<T>) -> Result<T, Error> {
        let found = self.0.until(Topic::Life, |life| {
            let attempts = life.raw.as_ref()?;
            look(attempts).map(Ok).or_else(|| attempts.check().err().map(Err))
        });
        found.await
    }

    /// See [`Endpoint::supply`](crate::Endpoint::supply).
    pub fn supply(&self, peer: Descriptor) -> Result<(), Error> {
        self.0.call(|endpoint, raw| endpoint.supply(raw, peer))
    }

    /// See [`Endpoint::confirm`](crate::Endpoint::confirm).
    pub fn confirm(&self) -> Result<(), Error> {
        self.0.call(crate::Endpoint::confirm)
    }

    /// Posts a receive, whose result waits for [`received`](Self::received).
    ///
    /// # Errors
    ///
    /// If the receive queue is full, or as for [`proceed`](Self::proceed).
    pub fn post_receive(&self, buffers: impl Into<Buffers>) -> Result<(), Failed<Buffers>> {
        self.on_attempt(buffers.into(), |it, raw, buffers| {
            it.receive(raw, buffers, RECEIVE).map(drop)
        })
    }

    /// Waits for the oldest receive that has ended. Dropping this loses nothing.
    ///
    /// # Errors
    ///
    /// If that failed, with its buffers. With none, once the connection has ended and all are taken.
    pub async fn received(&self) -> Result<Done, Failed<Buffers>> {
        let event = self.0.until(Topic::Incoming, |life| {
            let attempts = life.raw.as_mut()?;
            let over =
                attempts.cause.clone().filter(|_| life.released || attempts.waiting.is_some());
            attempts.received.pop_front().map(Ok).or(over.map(|cause| Err(Error::Ended(cause))))
        });
        let result = event.await.and_then(|event| done(event).ok_or(Error::NoTask));
        result.unwrap_or_else(|error| Err(Failed::new(error, Buffers::None)))
    }

    /// Posts `work` when this is first polled, and waits for its completion. While the queue is full,
    /// those that wait go in the order in which they came.
    ///
    /// # Errors
    ///
    /// If it is [refused](crate::Endpoint::post) or fails.
    pub async fn post(&self, work: Work) -> Result<Done, Failed<Buffers>> {
        let (Work { buffers, order }, raw) = (work, self.connection());
        let buffers = self.on_attempt(buffers, |_, _, buffers| Ok(buffers))?;
        let call = |it: &mut crate::Endpoint<B>, buffers, context| {
            it.post(raw, Work { buffers, order }, context)
        };
        Unstarted::new(&self.0.endpoint, raw, Topic::Turn, buffers).run(call, done).await
    }

    /// [Posts](Self::post) a [`Work::send`], and gives its buffers back.
    pub async fn send(&self, buffers: impl Into<Buffers>) -> Result<Buffers, Failed<Buffers>> {
        Ok(self.post(Work::send(buffers)).await?.buffers)
    }

    /// The same for a [`Work::read`].
    pub async fn read(
        &self,
        buffers: impl Into<Buffers>,
        remote: RemoteMemory,
    ) -> Result<Buffers, Failed<Buffers>> {
        Ok(self.post(Work::read(buffers, remote)).await?.buffers)
    }

    /// The same for a [`Work::write`].
    pub async fn write(
        &self,
        buffers: impl Into<Buffers>,
        remote: RemoteMemory,
    ) -> Result<Buffers, Failed<Buffers>> {
        Ok(self.post(Work::write(buffers, remote)).await?.buffers)
    }

    /// [Posts](Self::post) a [`Work::atomic`], and gives what the word was before.
    pub async fn atomic(&self, remote: RemoteMemory, atomic: Atomic) -> Result<u64, Error> {
        self.post(Work::atomic(remote, atomic)).await?.fetched.ok_or(Error::NoTask)
    }

    /// Ends it, and waits until it holds nothing. Work that has not completed is flushed.
    pub async fn close(&self) -> Result<(), Error> {
        self.0.close().await
    }

    /// Waits until it has ended and holds nothing, and says why it ended.
    pub async fn closed(&self) -> Result<Cause, Error> {
        self.0.closed().await
    }
}

impl<B: SendBackend> Clone for Raw<B> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
