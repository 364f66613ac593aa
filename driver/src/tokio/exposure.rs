//! Memory that is open to the peer of a raw connection.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::operation::{Handle, Started, Unstarted};
use super::remote::{Returned, returned};
use super::wait::Topic;
use super::{Error, Failed, Raw, SendBackend};
use crate::{Buffers, Event, ExposedMemory, KeyConfig, Refusal, RemoteMemory, WorkError};

impl<B: SendBackend> Raw<B> {
    /// Opens the contents of one buffer to the peer. See [`expose`](crate::Endpoint::expose).
    ///
    /// # Errors
    ///
    /// As for that, or if the buffer cannot be registered.
    pub async fn expose(
        &self,
        buffer: impl Into<Buffers>,
        key: impl Into<KeyConfig>,
    ) -> Result<Exposed<B>, Failed<Buffers>> {
        let (raw, key) = (self.connection(), key.into());
        let unstarted = Unstarted::new(&self.0.endpoint, raw, Topic::Outgoing, buffer.into());
        let mut started =
            unstarted.start(|it, buffer, context| it.expose(raw, buffer, key, context)).await?;
        if let Some(Event::Exposed { remote, .. }) = started.opened().await {
            return Ok(Exposed { started, remote, _raw: self.clone() });
        }
        let buffers = poll_fn(|cx| started.poll(cx, returned)).await?;
        Err(Failed::new(Error::Work(WorkError::NotPosted), buffers))
    }
}

/// A buffer that is open to a raw connection's peer.
///
/// Await it for the buffer, which comes when the peer invalidates its key or the connection ends.
/// Dropping it revokes it.
#[derive(Debug)]
#[must_use = "dropping an exposure revokes it"]
pub struct Exposed<B: SendBackend> {
    started: Started<B>,
    remote: RemoteMemory,
    _raw: Raw<B>,
}

impl<B: SendBackend> Exposed<B> {
    /// What the peer needs.
    pub const fn remote(&self) -> RemoteMemory {
        self.remote
    }

    /// Lends `reach` its bytes. It must not use the endpoint.
    ///
    /// # Errors
    ///
    /// Its own, or if the exposure is over and its buffer can be awaited.
    pub fn with_memory<T>(
        &self,
        reach: impl FnOnce(ExposedMemory<'_>) -> Result<T, crate::Error>,
    ) -> Result<T, Error> {
        let Handle::Exposure(exposure) = self.started.handle else { return Err(Error::NoTask) };
        Ok(self
            .started
            .waiter
            .endpoint
            .with(|state| reach(state.endpoint.exposed(exposure).ok_or(Refusal::StaleHandle)?))?)
    }

    /// Whether the peer [is known](crate::Event::Invalidated) to have invalidated its key.
    pub fn is_invalidated(&self) -> bool {
        let context = self.started.context;
        self.started
            .waiter
            .endpoint
            .with(|state| state.operations.get(&context).is_some_and(|it| it.invalidated))
    }

    /// Gives your word that the peer is done with it, and waits for the buffer.
    pub async fn revoke(self) -> Returned {
        self.started.cancel();
        self.await
    }
}

impl<B: SendBackend> Future for Exposed<B> {
    type Output = Returned;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Returned> {
        self.get_mut().started.poll(cx, returned)
    }
}
