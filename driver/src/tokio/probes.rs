//! Looking at a message before receiving it.
//!
//! A probe is posted like a receive, so a message wakes only the tasks whose filters take it.

use std::future::poll_fn;

use super::messages::received;
use super::operation::{Progress, Unstarted};
use super::{Channel, Endpoint, Error, Failed, Message, SendBackend};
use crate::channel::{Claim, Envelope, Filter, Payload, ReceiveError};
use crate::{Event, Refusal, Refused};

impl<B: SendBackend> Endpoint<B> {
    /// Waits until a message that `filter` takes is waiting on any channel, and leaves it there.
    ///
    /// Its sender can no longer take it back, but another task's receive can get it first.
    ///
    /// # Errors
    ///
    /// If the filter names a channel that will bring no more.
    pub async fn peek(&self, filter: Filter) -> Result<Envelope, Error> {
        Ok(self.probe(filter, false).await?.0)
    }

    /// Like [`peek`](Self::peek), but sets the message aside while you find a buffer for it.
    pub async fn claim(&self, filter: Filter) -> Result<Claimed<B>, Error> {
        loop {
            if let (envelope, claim @ Some(_)) = self.probe(filter, true).await? {
                return Ok(Claimed { endpoint: self.clone(), envelope, claim });
            }
        }
    }

    async fn probe(
        &self,
        filter: Filter,
        claims: bool,
    ) -> Result<(Envelope, Option<Claim>), Error> {
        let mut unstarted = Unstarted::at_once(self, Some(filter), ());
        unstarted.claims = claims;
        let watch = unstarted
            .start(|it, (), context| it.watch(filter, context).map_err(|it| Refused::new(it, ())));
        let mut started = watch.await?;
        let read = |Progress { last_event, claim, .. }| {
            let Event::Received { result: Err(error), .. } = last_event? else { return None };
            let envelope = claim.map(Claim::envelope).or(error.envelope());
            Some(envelope.map(|it| (it, claim)).ok_or(Failed::new(Error::Receive(error), ())))
        };
        poll_fn(|cx| started.poll_whole(cx, read)).await.map_err(|failed| match failed.into() {
            Error::Receive(ReceiveError::Closed) => self.with(|state| {
                let error = state.endpoint.peek(filter).err().unwrap_or(Refusal::Ended.into());
                state.explain(filter.connection(), error)
            }),
            other => other,
        })
    }
}

impl<B: SendBackend> Channel<B> {
    /// [Peeks](Endpoint::peek) at this channel alone.
    pub async fn peek(&self, filter: Filter) -> Result<Envelope, Error> {
        self.endpoint().peek(filter.on(self.connection())).await
    }

    /// [Claims](Endpoint::claim) a message of this channel alone.
    pub async fn claim(&self, filter: Filter) -> Result<Claimed<B>, Error> {
        self.endpoint().claim(filter.on(self.connection())).await
    }
}

/// A message that no other receive can take. Dropping this puts it back in its place.
#[derive(Debug)]
#[must_use = "dropping a claim gives the message back"]
pub struct Claimed<B: SendBackend> {
    endpoint: Endpoint<B>,
    envelope: Envelope,
    claim: Option<Claim>,
}

impl<B: SendBackend> Claimed<B> {
    /// What was claimed.
    pub const fn envelope(&self) -> Envelope {
        self.envelope
    }

    /// [Receives](Endpoint::receive) it. If that fails or is dropped, the message goes back.
    pub async fn receive(
        mut self,
        payload: impl Into<Payload>,
    ) -> Result<Message, Failed<Payload>> {
        let claim = self.claim;
        let call = |it: &mut crate::Endpoint<B>, payload, context| match claim {
            Some(claim) => it.receive_claimed(claim, payload, context),
            None => Err(Refused::new(Refusal::StaleHandle, payload)),
        };
        let mut started =
            Unstarted::at_once(&self.endpoint, None, payload.into()).start(call).await?;
        self.claim = None;
        poll_fn(|cx| started.poll(cx, received)).await
    }
}

impl<B: SendBackend> Drop for Claimed<B> {
    fn drop(&mut self) {
        // This is refused only if its channel has been let go of.
        self.claim.map(|claim| self.endpoint.with(|state| state.endpoint.unclaim(claim)));
    }
}
