//! Remote memory: granting it, and reading and writing what the peer has granted.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::operation::{Handle, Started, Unstarted};
use super::wait::Topic;
use super::{Channel, Error, Failed, SendBackend};
use crate::channel::{Piece, RemoteHandle};
use crate::{
    Access, Atomic, AtomicWord, Buffers, Event, ExposedMemory, Refusal, Refused, WorkError,
};

pub(super) type Returned = Result<Buffers, Failed<Buffers>>;

pub(super) fn returned(event: Event) -> Option<Returned> {
    let (Event::Returned { result, buffers, .. }
    | Event::Transferred { result, buffers, .. }
    | Event::Revoked { result, buffers, .. }) = event
    else {
        return None;
    };
    Some(match result {
        Ok(()) => Ok(buffers),
        Err(error) => Err(Failed::new(Error::Work(error), buffers)),
    })
}

impl<B: SendBackend> Channel<B> {
    /// Opens the contents of one buffer or of many to the peer. See [`grant`](crate::Endpoint::grant).
    ///
    /// # Errors
    ///
    /// As for that, or if the buffer cannot be registered.
    pub async fn grant(
        &self,
        buffer: impl Into<Buffers>,
        access: Access,
    ) -> Result<Grant<B>, Failed<Buffers>> {
        let mut started = (self.prepare(buffer))
            .start(|it, buffer, context| it.grant(self.connection(), buffer, access, context))
            .await?;
        match started.opened().await {
            Some(Event::Granted { handle, .. }) => {
                Ok(Grant { started, handle, _channel: self.clone() })
            }
            _ => {
                let buffers = poll_fn(|cx| started.poll(cx, returned)).await?;
                Err(Failed::new(Error::Work(WorkError::NotPosted), buffers))
            }
        }
    }

    /// Reads all of `handle` into `buffers`, which must be of the channel's [domain](Self::domain).
    ///
    /// # Errors
    ///
    /// If the handle lies in no open grant that allows it, the buffers are too small, or the
    /// channel breaks.
    pub async fn read(&self, buffers: impl Into<Buffers>, handle: RemoteHandle) -> Returned {
        let channel = self.connection();
        let read = self.prepare(buffers).run(
            |it, buffers, context| it.read_granted(channel, buffers, handle, context),
            returned,
        );
        read.await
    }

    /// Writes the contents of `buffers` to the start of `handle`, and is otherwise like
    /// [`read`](Self::read).
    pub async fn write(&self, buffers: impl Into<Buffers>, handle: RemoteHandle) -> Returned {
        let channel = self.connection();
        let write = self.prepare(buffers).run(
            |it, buffers, context| it.write_granted(channel, buffers, handle, context),
            returned,
        );
        write.await
    }

    /// Reads and writes [many pieces](crate::Endpoint::transfer_all), and gives each back with its status.
    ///
    /// # Errors
    ///
    /// If there are too many.
    pub async fn transfer_all(&self, pieces: Vec<Piece>) -> Result<Vec<Piece>, Failed<Vec<Piece>>> {
        let read = |event| {
            if let Event::TransferredAll { pieces, .. } = event { Some(Ok(pieces)) } else { None }
        };
        let call = |it: &mut crate::Endpoint<B>, pieces, context| {
            it.transfer_all(self.connection(), pieces, context)
        };
        Unstarted::at_once(self.endpoint(), None, pieces).run(call, read).await
    }

    /// Runs `atomic` on the first word of `handle`, and gives what that was before.
    ///
    /// # Errors
    ///
    /// As for [`atomic_granted`](crate::Endpoint::atomic_granted). If the channel breaks, the error
    /// says whether it [may have run](WorkError::may_have_run). So may one whose future is dropped.
    pub async fn atomic(&self, handle: RemoteHandle, atomic: Atomic) -> Result<u64, Error> {
        let channel = self.connection();
        let mut started = Unstarted::new(self.endpoint(), channel, Topic::Outgoing, ())
            .start(|it, (), context| {
                it.atomic_granted(channel, handle, atomic, context)
                    .map_err(|error| Refused::new(error, ()))
            })
            .await?;
        let fetched = |event| {
            let Event::Fetched { result, .. } = event else { return None };
            Some(result.map_err(|error| Failed::new(Error::Work(error), ())))
        };
        Ok(poll_fn(|cx| started.poll(cx, fetched)).await?)
    }

    /// Gives the whole grant that `handle` lies in back to the peer, once your reads and writes of
    /// it have finished.
    ///
    /// # Errors
    ///
    /// If it lies in no open grant.
    pub fn release(&self, handle: RemoteHandle) -> Result<(), Error> {
        Ok(self
            .endpoint()
            .with(|state| state.endpoint.release_granted(self.connection(), handle))?)
    }

    fn prepare(&self, buffers: impl Into<Buffers>) -> Unstarted<B, Buffers> {
        Unstarted::new(self.endpoint(), self.connection(), Topic::Outgoing, buffers.into())
    }
}

/// A buffer that is open to a channel's peer.
///
/// Await it for the buffer, which is `Ok` if the peer released it. Dropping it recalls it.
#[derive(Debug)]
#[must_use = "dropping a grant recalls it"]
pub struct Grant<B: SendBackend> {
    started: Started<B>,
    handle: RemoteHandle,
    _channel: Channel<B>,
}

impl<B: SendBackend> Grant<B> {
    /// What the peer needs, to be put in a message.
    pub const fn handle(&self) -> RemoteHandle {
        self.handle
    }

    /// Fills `bytes` from `offset` on. A copy that races the peer's write can be torn.
    ///
    /// # Errors
    ///
    /// If that range does not lie inside, or the grant is over and its buffer can be awaited.
    pub fn copy_out(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Error> {
        self.with_page(0, |memory| memory.copy_out(offset, bytes))
    }

    /// Puts `bytes` at `offset`, and is otherwise like [`copy_out`](Self::copy_out).
    pub fn copy_in(&self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.with_page(0, |mut memory| memory.copy_in(offset, bytes))
    }

    /// Lends `change` the [word](ExposedMemory::word) at `offset`. It must not use the endpoint.
    ///
    /// # Errors
    ///
    /// As for [`copy_out`](Self::copy_out), or if 8 does not divide the word's address.
    pub fn with_word<T>(
        &self,
        offset: usize,
        change: impl FnOnce(AtomicWord<'_>) -> T,
    ) -> Result<T, Error> {
        self.with_page(0, |memory| memory.word(offset).map(change))
    }

    /// Asks the peer to give it back, and waits for the buffer.
    ///
    /// # Errors
    ///
    /// If the channel broke first or the peer did not answer, so that the peer may not have finished with it.
    pub async fn recall(self) -> Returned {
        self.started.cancel();
        self.await
    }

    /// Lends `reach` the buffer at `index` among those that were granted. The three calls above are
    /// for the first. It must not use the endpoint.
    ///
    /// # Errors
    ///
    /// Its own, or if there is no such buffer or the grant is over.
    pub fn with_page<T>(
        &self,
        index: usize,
        reach: impl FnOnce(ExposedMemory<'_>) -> Result<T, crate::Error>,
    ) -> Result<T, Error> {
        let Handle::Operation(grant) = self.started.handle else { return Err(Error::NoTask) };
        Ok(self.started.waiter.endpoint.with(|state| {
            reach(state.endpoint.granted_page(grant, index).ok_or(Refusal::NotGranted)?)
        })?)
    }
}

impl<B: SendBackend> Future for Grant<B> {
    type Output = Returned;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Returned> {
        self.get_mut().started.poll(cx, returned)
    }
}
