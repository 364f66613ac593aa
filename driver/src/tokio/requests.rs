//! Serving [calls](crate::calls).

use std::collections::BTreeMap;

use super::state::State;
use super::wait::Topic;
use super::{Channel, Error, Failed, SendBackend};
use crate::Refusal;
use crate::calls::{CallConfig, CallEvent, Ending, RequestId};
use crate::channel::Payload;

/// A channel's requests that the program has not taken, oldest first.
#[derive(Default)]
pub(super) struct Desk {
    waiting: BTreeMap<RequestId, (u16, Payload)>,
    staffed: bool,
    drained: bool,
}

/// What has happened to a request that it has.
#[derive(Default)]
pub(super) struct Asked {
    cancelled: bool,
    sent: Option<bool>,
}

impl<B: SendBackend> State<B> {
    pub fn note_request(&mut self, event: CallEvent) {
        match event {
            CallEvent::Request { request, method, payload } => {
                let life = self.connections.get_mut(&request.channel());
                match life.map(|life| &mut life.desk).filter(|desk| desk.staffed) {
                    Some(desk) => drop(desk.waiting.insert(request, (method, payload))),
                    None => return self.calls.finish(&mut self.endpoint, request, Ending::Drop),
                }
                self.waiters.wake(Topic::Requests(request.channel()));
            }
            CallEvent::Cancelled { request } => {
                let life = self.connections.get_mut(&request.channel());
                if life.and_then(|life| life.desk.waiting.remove(&request)).is_some() {
                    self.calls.finish(&mut self.endpoint, request, Ending::Drop);
                }
                self.asked.entry(request).and_modify(|asked| asked.cancelled = true);
                self.waiters.wake(Topic::Cancel(request));
                self.waiters.wake(Topic::Request(request));
            }
            CallEvent::Writable { request } => self.waiters.wake(Topic::Request(request)),
            CallEvent::Served { request, sent } => {
                self.asked.entry(request).and_modify(|asked| asked.sent = Some(sent));
                self.waiters.wake(Topic::Request(request));
            }
            CallEvent::NoMoreRequests { channel } => {
                self.connections.entry(channel).and_modify(|life| life.desk.drained = true);
                self.waiters.wake(Topic::Requests(channel));
            }
            CallEvent::Reply { .. } | CallEvent::Ended { .. } => {}
        }
    }
}

impl<B: SendBackend> Channel<B> {
    /// Serves the calls that its peer makes.
    ///
    /// # Errors
    ///
    /// If the config cannot work, or it has been served before.
    pub fn serve(&self, config: CallConfig) -> Result<Requests<B>, Error> {
        self.endpoint()
            .with(|state| {
                state.calls.serve(&mut state.endpoint, self.connection(), config)?;
                state
                    .connections
                    .entry(self.connection())
                    .and_modify(|life| life.desk.staffed = true);
                Ok(())
            })
            .map(|()| Requests(self.clone()))
    }
}

/// The calls that come on one channel. Once this is dropped, each is dropped as it comes.
#[derive(Debug)]
pub struct Requests<B: SendBackend>(Channel<B>);

impl<B: SendBackend> Requests<B> {
    /// Waits for the next call that has not been cancelled, or gives `None` when no more will come.
    /// Dropping this loses none.
    pub async fn next(&mut self) -> Option<Call<B>> {
        let channel = self.0.connection();
        let next = self.0.endpoint().until(Topic::Requests(channel), |state| {
            let desk = &mut state.connections.get_mut(&channel)?.desk;
            let next = desk.waiting.pop_first();
            state.asked.extend(next.as_ref().map(|&(request, _)| (request, Asked::default())));
            (next.is_some() || desk.drained).then_some(Ok(next))
        });
        let (request, (method, payload)) = next.await.ok()??;
        Some(Call { method, payload, channel: self.0.clone(), request })
    }
}

impl<B: SendBackend> Drop for Requests<B> {
    fn drop(&mut self) {
        self.0.endpoint().with(|state| {
            let desk = state
                .connections
                .get_mut(&self.0.connection())
                .map(|life| std::mem::take(&mut life.desk));
            for request in desk.unwrap_or_default().waiting.into_keys() {
                state.calls.finish(&mut state.endpoint, request, Ending::Drop);
            }
        });
    }
}

/// A call that the peer has made. It takes up the peer's room until it is ended or dropped, and a
/// caller learns of a drop.
#[derive(Debug)]
#[must_use = "dropping a call ends it without an answer"]
pub struct Call<B: SendBackend> {
    /// What the caller asks for.
    pub method: u16,
    /// The request, which stays here until the last reply is out. `std::mem::take` moves it.
    pub payload: Payload,
    channel: Channel<B>,
    request: RequestId,
}

impl<B: SendBackend> Call<B> {
    /// The channel that it came on.
    pub const fn channel(&self) -> &Channel<B> {
        &self.channel
    }

    /// Sends a reply that is not the last, once the caller is less than 16 behind.
    ///
    /// # Errors
    ///
    /// With [`Refusal::CallEnded`] if the call has been [cancelled](Self::cancelled).
    pub async fn reply(&self, payload: impl Into<Payload>) -> Result<(), Failed<Payload>> {
        let mut payload = payload.into();
        let taken = self.channel.endpoint().until(Topic::Request(self.request), |state| {
            let refused =
                state.calls.reply(&mut state.endpoint, self.request, std::mem::take(&mut payload));
            let Err(refused) = refused else { return Some(Ok(())) };
            let error;
            (error, payload) = refused.into_parts();
            (!error.would_block()).then(|| Err(error.into()))
        });
        taken.await.map_err(|error| Failed::new(error, payload))
    }

    /// Ends it with its one reply, or its last, and waits until the channel has taken that.
    ///
    /// # Errors
    ///
    /// As for [`reply`](Self::reply), which is also the error if the channel cannot send the answer.
    pub async fn answer(self, payload: impl Into<Payload>) -> Result<(), Error> {
        self.finish(Ending::Answer(payload.into())).await
    }

    /// The same with no more replies.
    pub async fn end(self) -> Result<(), Error> {
        self.finish(Ending::End).await
    }

    /// The same with a code of your own, which the caller gets as an error.
    pub async fn fail(self, code: u16) -> Result<(), Error> {
        self.finish(Ending::Fail(code)).await
    }

    async fn finish(self, ending: Ending) -> Result<(), Error> {
        let (endpoint, request) = (self.channel.endpoint(), self.request);
        endpoint.with(|state| state.calls.finish(&mut state.endpoint, request, ending));
        let sent = endpoint
            .until(Topic::Request(request), |state| state.asked.get(&request)?.sent.map(Ok));
        sent.await?.then_some(()).ok_or(Error::Refused(Refusal::CallEnded.into()))
    }

    /// Waits until nobody wants its replies: the caller has cancelled it or is late, or the channel has ended.
    pub async fn cancelled(&self) {
        let look =
            |state: &mut State<B>| state.asked.get(&self.request)?.cancelled.then_some(Ok(()));
        // If nothing polls the endpoint any more, that is so too.
        let _ = self.channel.endpoint().until(Topic::Cancel(self.request), look).await;
    }
}

impl<B: SendBackend> Drop for Call<B> {
    fn drop(&mut self) {
        self.channel.endpoint().with(|state| {
            if state.asked.remove(&self.request).is_some_and(|asked| asked.sent.is_none()) {
                state.calls.finish(&mut state.endpoint, self.request, Ending::Drop);
            }
        });
    }
}
