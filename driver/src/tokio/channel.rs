//! A channel's handle, and its life from ready to closed.

use std::sync::Arc;

use super::state::Life;
use super::wait::Topic;
use super::{Endpoint, Error, SendBackend};
use crate::channel::Fates;
use crate::{Cause, Connection, Domain, Info};

/// Messages, a byte stream and remote memory, to one peer. Clones are the same channel.
///
/// When the last clone is dropped, it [finishes](Self::finish) in the background, and messages that
/// nobody has received are then discarded.
#[derive(derive_more::Debug)]
#[debug("Channel({:?})", self.connection())]
pub struct Channel<B: SendBackend>(pub(super) Arc<Owner<B>>);

/// One of a connection's [owners](Life::owners).
pub(super) struct Owner<B: SendBackend> {
    pub endpoint: Endpoint<B>,
    pub connection: Connection,
}

impl<B: SendBackend> Owner<B> {
    pub fn info(&self) -> Info {
        let info = self.endpoint.with(|state| state.endpoint.info(self.connection).cloned());
        info.unwrap_or_default()
    }

    /// Makes a call on the connection, and explains a refusal.
    pub fn call<T>(
        &self,
        call: impl FnOnce(&mut crate::Endpoint<B>, Connection) -> Result<T, crate::Error>,
    ) -> Result<T, Error> {
        self.endpoint.with(|state| {
            call(&mut state.endpoint, self.connection)
                .map_err(|it| state.explain(Some(self.connection), it))
        })
    }

    pub async fn until<T>(
        &self,
        topic: fn(Connection) -> Topic,
        look: impl Fn(&mut Life) -> Option<Result<T, Error>>,
    ) -> Result<T, Error> {
        let connection = self.connection;
        self.endpoint
            .until(topic(connection), |state| look(state.connections.get_mut(&connection)?))
            .await
    }

    pub async fn close(&self) -> Result<(), Error> {
        self.call(crate::Endpoint::close)?;
        self.closed().await.map(drop)
    }

    pub async fn closed(&self) -> Result<Cause, Error> {
        let cause = |life: &mut Life| {
            life.released.then(|| Ok(life.cause.clone().unwrap_or(Cause::Closed)))
        };
        self.until(Topic::Life, cause).await
    }
}

impl<B: SendBackend> Channel<B> {
    pub(super) fn open<E>(
        endpoint: &Endpoint<B>,
        open: impl FnOnce(&mut crate::Endpoint<B>) -> Result<Connection, E>,
    ) -> Result<Self, E> {
        let connection =
            endpoint.with(|state| open(&mut state.endpoint).inspect(|&it| _ = state.own(it)))?;
        Ok(Self::owning(endpoint, connection))
    }

    /// The handle of an owner that has been counted.
    pub(super) fn owning(endpoint: &Endpoint<B>, connection: Connection) -> Self {
        Self(Arc::new(Owner { endpoint: endpoint.clone(), connection }))
    }

    /// Its endpoint.
    pub fn endpoint(&self) -> &Endpoint<B> {
        &self.0.endpoint
    }

    /// Its name in an [`Envelope`](crate::channel::Envelope), in counters and in logs.
    pub fn connection(&self) -> Connection {
        self.0.connection
    }

    /// What is known of its path and its peer.
    pub fn info(&self) -> Info {
        self.0.info()
    }

    /// The domain whose buffers it can [`read`](Self::read) into and [`write`](Self::write) from.
    ///
    /// # Errors
    ///
    /// If it is not [`ready`](Self::ready) yet, or has ended.
    pub fn domain(&self) -> Result<Domain, Error> {
        self.0.call(|endpoint, channel| endpoint.domain(channel).cloned())
    }

    /// Waits until it has been ready.
    ///
    /// # Errors
    ///
    /// If it ended before that.
    pub async fn ready(&self) -> Result<(), Error> {
        self.0
            .until(Topic::Life, |life| match life.was_ready {
                true => Some(Ok(())),
                false => life.cause.clone().map(|cause| Err(Error::Ended(cause))),
            })
            .await
    }

    /// [Ends](crate::Endpoint::shut_down) this side's messages and stream, behind all that it has
    /// accepted. It goes on receiving, and [`finish`](Self::finish) says whether all was delivered.
    ///
    /// # Errors
    ///
    /// If it has ended, or its peer is of a release without this.
    pub async fn shut_down(&self) -> Result<(), Error> {
        let connection = self.connection();
        let shut = self.endpoint().until(Topic::Turn(connection), |state| {
            match state.endpoint.shut_down(connection) {
                Err(error) if error.would_block() => None,
                result => Some(result.map_err(|error| state.explain(Some(connection), error))),
            }
        });
        shut.await
    }

    /// Closes it gracefully: delivers all that it has accepted, and says goodbye. What has arrived
    /// can still be received.
    ///
    /// # Errors
    ///
    /// If it ended in any other way: with [`Cause::Goodbye`] if the peer finished first. Or if a
    /// [break](Self::next_break) that you have not taken may have lost a copied message.
    pub async fn finish(&self) -> Result<(), Error> {
        self.ready().await?;
        // If this is refused, the channel is closing for some other cause.
        let _ = self.endpoint().with(|state| state.endpoint.finish(self.connection()));
        match self.closed().await? {
            Cause::Finished => {
                self.0.until(Topic::Life, |life| Some(life.breaks.loss().map_or(Ok(()), Err))).await
            }
            cause => Err(Error::Ended(cause)),
        }
    }

    /// Forces it to close, in any state and as often as you like, and waits until it holds nothing.
    pub async fn close(&self) -> Result<(), Error> {
        self.0.close().await
    }

    /// Waits until it has ended and holds nothing, and says why it ended.
    pub async fn closed(&self) -> Result<Cause, Error> {
        self.0.closed().await
    }

    /// Waits for the same, and says what became of its copied messages by
    /// [number](Self::send_numbered): those of its last connection that had any.
    pub async fn fates(&self) -> Result<Option<Fates>, Error> {
        self.0.until(Topic::Life, |life| life.released.then_some(Ok(life.fates))).await
    }
}

impl<B: SendBackend> Drop for Owner<B> {
    fn drop(&mut self) {
        self.endpoint.with(|state| state.let_go_of(self.connection));
    }
}

impl<B: SendBackend> Clone for Channel<B> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
