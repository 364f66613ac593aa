//! A receive queue that raw connections share.

use super::state::State;
use super::wait::Topic;
use super::{Endpoint, Error, Failed, SendBackend, raw};
use crate::{Buffers, Cause, Domain, SharedQueue, SharedQueueConfig};

/// What a shared queue has said.
#[derive(Default)]
pub(super) struct Level {
    pub low: bool,
    pub cause: Option<Cause>,
}

impl<B: SendBackend> State<B> {
    pub fn at_queue(&mut self, queue: SharedQueue, change: impl FnOnce(&mut Level)) {
        self.queues.get_mut(&queue.id()).map(change);
        self.waiters.wake(Topic::SharedQueue(queue.id()));
    }
}

/// A shared receive queue. Dropping it closes it and its connections, and drops the buffers that are left.
#[derive(Debug)]
pub struct ReceiveQueue<B: SendBackend> {
    endpoint: Endpoint<B>,
    queue: SharedQueue,
}

impl<B: SendBackend> Endpoint<B> {
    /// See [`Endpoint::shared_queue`](crate::Endpoint::shared_queue).
    pub fn shared_queue(
        &self,
        domain: &Domain,
        config: SharedQueueConfig,
    ) -> Result<ReceiveQueue<B>, Error> {
        let queue = self.with(|state| {
            let queue = state.endpoint.shared_queue(domain, config);
            queue.inspect(|queue| _ = state.queues.insert(queue.id(), Level::default()))
        })?;
        Ok(ReceiveQueue { endpoint: self.clone(), queue })
    }
}

impl<B: SendBackend> ReceiveQueue<B> {
    /// What to give [`Config::shared_queue`](crate::Config::shared_queue).
    pub const fn id(&self) -> SharedQueue {
        self.queue
    }

    /// Posts a receive. Its message comes from [`Raw::received`](super::Raw::received) of the
    /// connection that fills it.
    ///
    /// # Errors
    ///
    /// As for [`receive_shared`](crate::Endpoint::receive_shared).
    pub fn post(&self, buffers: impl Into<Buffers>) -> Result<(), Failed<Buffers>> {
        let buffers = buffers.into();
        Ok(self
            .endpoint
            .with(|state| state.endpoint.receive_shared(self.queue, buffers, raw::RECEIVE))?)
    }

    /// Waits until fewer receives are left than its mark. That is not said again before a post.
    ///
    /// # Errors
    ///
    /// If it has closed.
    pub async fn low_water(&self) -> Result<(), Error> {
        let low = self.endpoint.until(Topic::SharedQueue(self.queue.id()), |state| {
            let Level { low, cause } = state.queues.get_mut(&self.queue.id())?;
            cause
                .clone()
                .map(|cause| Err(Error::Ended(cause)))
                .or(std::mem::take(low).then_some(Ok(())))
        });
        low.await
    }
}

impl<B: SendBackend> Drop for ReceiveQueue<B> {
    fn drop(&mut self) {
        self.endpoint.with(|state| {
            state.queues.remove(&self.queue.id());
            state.endpoint.close_shared_queue(self.queue);
        });
    }
}
