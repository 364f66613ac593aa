//! A channel's handle, and its life from ready to closed.

use std::sync::Arc;

use super::state::Life;
use super::wait::Topic;
use super::{Endpoint, Error, SendBackend};
use crate::{Cause, Connection, Domain, Info};

/// Messages, a byte stream and remote memory, to one peer. Clones are the same channel.
///
/// When the last clone is dropped, it [finishes](Self::finish) in the background, and messages that
/// nobody has received are then discarded.
#[derive(derive_more::Debug)]
#[debug("Channel({:?})", self.connection())]
pub struct Channel<B: SendBackend>(Arc<Handle<B>>);

struct Handle<B: SendBackend> {
    endpoint: Endpoint<B>,
    connection: Connection,
}

impl<B: SendBackend> Channel<B> {
    pub(super) fn open<E>(
        endpoint: &Endpoint<B>,
        open: impl FnOnce(&mut crate::Endpoint<B>) -> Result<Connection, E>,
    ) -> Result<Self, E> {
        let connection = endpoint.with(|state| {
            open(&mut state.endpoint).inspect(|&it| _ = state.channels.insert(it, Life::default()))
        })?;
        Ok(Self(Arc::new(Handle { endpoint: endpoint.clone(), connection })))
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
        let info = self.endpoint().with(|state| state.endpoint.info(self.connection()).cloned());
        info.unwrap_or_default()
    }

    /// The domain whose buffers it can [`read`](Self::read) into and [`write`](Self::write) from.
    ///
    /// # Errors
    ///
    /// If it is not [`ready`](Self::ready) yet, or has ended.
    pub fn domain(&self) -> Result<Domain, Error> {
        self.endpoint().with(|state| {
            let domain = state.endpoint.domain(self.connection()).cloned();
            domain.map_err(|error| state.explain(Some(self.connection()), error))
        })
    }

    /// Waits until it has been ready.
    ///
    /// # Errors
    ///
    /// If it ended before that.
    pub async fn ready(&self) -> Result<(), Error> {
        self.until(|life| match life.was_ready {
            true => Some(Ok(())),
            false => life.cause.clone().map(|cause| Err(Error::Ended(cause))),
        })
        .await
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
                self.until(|life| Some(life.breaks.loss().map_or(Ok(()), Err))).await
            }
            cause => Err(Error::Ended(cause)),
        }
    }

    /// Forces it to close, in any state and as often as you like, and waits until it holds nothing.
    pub async fn close(&self) -> Result<(), Error> {
        self.endpoint().with(|state| state.endpoint.close(self.connection()))?;
        self.closed().await.map(drop)
    }

    /// Waits until it has ended and holds nothing, and says why it ended.
    pub async fn closed(&self) -> Result<Cause, Error> {
        self.until(|life| life.released.then(|| Ok(life.cause.clone().unwrap_or(Cause::Closed))))
            .await
    }

    async fn until<T>(&self, look: impl Fn(&Life) -> Option<Result<T, Error>>) -> Result<T, Error> {
        let (endpoint, connection) = (self.endpoint(), self.connection());
        endpoint
            .until(Topic::Life(connection), |state| look(state.channels.get(&connection)?))
            .await
    }
}

impl<B: SendBackend> Drop for Handle<B> {
    fn drop(&mut self) {
        self.endpoint.with(|state| state.let_go_of(self.connection));
    }
}

impl<B: SendBackend> Clone for Channel<B> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
