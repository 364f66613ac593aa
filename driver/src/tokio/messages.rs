//! Tagged messages.

use std::io::IoSlice;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::operation::{Started, Unstarted};
use super::wait::Topic;
use super::{Channel, Endpoint, Error, Failed, SendBackend};
use crate::channel::{Envelope, Fate, Filter, Payload};
use crate::{Event, Operation, Refused};

/// A message that has been received.
#[derive(Debug)]
#[non_exhaustive]
pub struct Message {
    /// Its channel, tag and length.
    pub envelope: Envelope,
    /// The memory that the receive was given, with the message in it.
    pub payload: Payload,
}

impl<B: SendBackend> Endpoint<B> {
    /// Receives the oldest message that `filter` takes, from any channel, into `payload`.
    ///
    /// The receive takes its place among the others when it is first polled. For a vectored one,
    /// give it several [`Buffers`](crate::Buffers).
    ///
    /// # Errors
    ///
    /// If the message is longer than the payload's capacity, which consumes nothing, or its channel
    /// broke midway.
    pub async fn receive(
        &self,
        filter: Filter,
        payload: impl Into<Payload>,
    ) -> Result<Message, Failed<Payload>> {
        self.take(filter, payload.into(), |endpoint, payload, context| {
            endpoint.receive_message(filter, payload, context)
        })
        .await
    }

    /// Like [`receive`](Self::receive), into a new `Vec` that grows to fit.
    ///
    /// # Errors
    ///
    /// If the message's channel broke midway.
    pub async fn receive_vec(&self, filter: Filter) -> Result<Message, Error> {
        let receive = self.take(filter, Payload::default(), |endpoint, none, context| {
            endpoint.receive_vec(filter, context).map_err(|error| Refused::new(error, none))
        });
        Ok(receive.await?)
    }

    /// Drops a message that waits, and says whether it still did. See
    /// [`discard`](crate::Endpoint::discard).
    pub fn discard(&self, envelope: Envelope) -> bool {
        self.with(|state| state.endpoint.discard(envelope)) == Ok(true)
    }

    async fn take(
        &self,
        filter: Filter,
        payload: Payload,
        call: impl Fn(&mut crate::Endpoint<B>, Payload, u64) -> Result<Operation, Refused<Payload>>,
    ) -> Result<Message, Failed<Payload>> {
        Unstarted::at_once(self, Some(filter), payload).run(call, received).await
    }
}

pub(super) fn received(event: Event) -> Option<Result<Message, Failed<Payload>>> {
    let Event::Received { result, payload, .. } = event else { return None };
    Some(match result {
        Ok(envelope) => Ok(Message { envelope, payload }),
        Err(error) => Err(Failed::new(Error::Receive(error), payload)),
    })
}

impl<B: SendBackend> Channel<B> {
    /// [Receives](Endpoint::receive) from this channel alone.
    ///
    /// # Errors
    ///
    /// Also if the channel has no such message and will bring no more, or has
    /// [broken](Error::Broke) under it.
    pub async fn receive(
        &self,
        filter: Filter,
        payload: impl Into<Payload>,
    ) -> Result<Message, Failed<Payload>> {
        self.endpoint().receive(filter.on(self.connection()), payload).await
    }

    /// Like [`receive`](Self::receive), into a new `Vec` that grows to fit.
    pub async fn receive_vec(&self, filter: Filter) -> Result<Message, Error> {
        self.endpoint().receive_vec(filter.on(self.connection())).await
    }

    /// Sends a copy of a small message. It is ready as soon as the channel has accepted that, and
    /// [`finish`](Self::finish) says whether all such messages were delivered.
    ///
    /// # Errors
    ///
    /// If the channel has ended, or the message is over the
    /// [eager limit](crate::channel::ChannelConfig::eager_limit).
    pub async fn send_copy(&self, tag: u64, bytes: &[u8]) -> Result<(), Error> {
        self.send_copy_vectored(tag, &[IoSlice::new(bytes)]).await
    }

    /// Like [`send_copy`](Self::send_copy), with the message in several slices.
    pub async fn send_copy_vectored(&self, tag: u64, slices: &[IoSlice<'_>]) -> Result<(), Error> {
        self.send_numbered(tag, slices).await.map(drop)
    }

    /// The same, and gives the number by which a [`Break`](super::Break) has the message's fate.
    pub async fn send_numbered(&self, tag: u64, slices: &[IoSlice<'_>]) -> Result<u64, Error> {
        let connection = self.connection();
        let accepted = self.endpoint().until(Topic::Turn(connection), |state| {
            match state.endpoint.send_copy_vectored(connection, tag, slices) {
                Err(error) if error.would_block() => None,
                Err(error) => Some(Err(state.explain(Some(connection), error))),
                Ok(number) => {
                    let life = state.connections.entry(connection);
                    life.and_modify(|it| it.breaks.last_copy = Some(number));
                    Some(Ok(number))
                }
            }
        });
        accepted.await
    }

    /// Sends a message of any size, and gives the payload back once it is delivered. A message
    /// over the eager limit waits until the peer receives it, or needs it out of the way.
    ///
    /// For a vectored send, give it several [`Buffers`](crate::Buffers).
    pub fn send(&self, tag: u64, payload: impl Into<Payload>) -> Sending<B> {
        let unstarted =
            Unstarted::new(self.endpoint(), self.connection(), Topic::Turn, payload.into());
        Sending { stage: Stage::Unstarted(unstarted), channel: self.clone(), tag }
    }
}

/// The future of [`Channel::send`].
#[derive(Debug)]
#[must_use = "nothing is sent until this is polled"]
pub struct Sending<B: SendBackend> {
    stage: Stage<B>,
    channel: Channel<B>,
    tag: u64,
}

#[derive(Debug)]
enum Stage<B: SendBackend> {
    Unstarted(Unstarted<B, Payload>),
    Started(Started<B>),
}

impl<B: SendBackend> Sending<B> {
    /// Takes the message back if it can, and waits to learn whether it could. It is `Ok` if the
    /// message was delivered after all.
    ///
    /// # Errors
    ///
    /// [`Error::Undelivered`] with [`Fate::NeverSent`] means that it is safe to send again.
    pub async fn cancel(mut self) -> Result<Payload, Failed<Payload>> {
        match &mut self.stage {
            Stage::Unstarted(unstarted) => {
                let payload = std::mem::take(&mut unstarted.memory);
                return Err(Failed::new(Error::Undelivered(Fate::NeverSent), payload));
            }
            Stage::Started(started) => started.cancel(),
        }
        self.await
    }
}

impl<B: SendBackend> Future for Sending<B> {
    type Output = Result<Payload, Failed<Payload>>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { stage, channel, tag } = self.get_mut();
        loop {
            match stage {
                Stage::Unstarted(unstarted) => {
                    let started = ready!(unstarted.poll(cx, |endpoint, payload, context| {
                        endpoint.send_message(channel.connection(), *tag, payload, context)
                    }));
                    *stage = Stage::Started(started?);
                }
                Stage::Started(started) => {
                    return started.poll(cx, |event| match event {
                        Event::Sent { fate: Fate::Delivered, payload, .. } => Some(Ok(payload)),
                        Event::Sent { fate, payload, .. } => {
                            Some(Err(Failed::new(Error::Undelivered(fate), payload)))
                        }
                        _ => None,
                    });
                }
            }
        }
    }
}
