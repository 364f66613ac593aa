//! Making [calls](crate::calls).

use std::collections::VecDeque;

use super::state::State;
use super::wait::Topic;
use super::{Channel, Error, Failed, SendBackend};
use crate::calls::{CallError, CallEvent, CallId, Request};
use crate::channel::Payload;

/// What has come for a call.
#[derive(Default)]
pub(super) struct Made {
    replies: VecDeque<Payload>,
    result: Option<Result<(), CallError>>,
    request: Option<Payload>,
}

impl<B: SendBackend> State<B> {
    pub fn note_call(&mut self, event: CallEvent) {
        let context = match event {
            CallEvent::Reply { context, payload, .. } => {
                self.made.entry(context).and_modify(|made| made.replies.push_back(payload));
                context
            }
            CallEvent::Ended { context, result, request, .. } => {
                self.made
                    .entry(context)
                    .and_modify(|it| (it.result, it.request) = (Some(result), request));
                context
            }
            event => return self.note_request(event),
        };
        self.waiters.wake(Topic::Operation(context));
    }
}

impl<B: SendBackend> Channel<B> {
    /// Makes a call that has one reply, and waits for that. A server that ends it with none gives an
    /// empty one.
    ///
    /// # Errors
    ///
    /// [`Error::Call`] says why there is no answer, and whether the call may have run.
    pub async fn call(&self, request: Request) -> Result<Payload, Error> {
        let mut replies = self.replies(request)?;
        let Some(reply) = replies.next().await? else { return Ok(Payload::default()) };
        replies.next().await?.map_or(Ok(reply), |_| Err(Error::ManyReplies))
    }

    /// Makes a call now, which can have any number of replies. See [`call`](crate::calls::Calls::call).
    ///
    /// # Errors
    ///
    /// If the request's memory cannot hold a message.
    pub fn replies(&self, request: Request) -> Result<Replies<B>, Failed<Payload>> {
        let context = self.endpoint().fresh_number();
        let call = self.endpoint().with(|state| {
            let call = state.calls.call(&mut state.endpoint, self.connection(), request, context);
            call.inspect(|_| _ = state.made.insert(context, Made::default()))
        })?;
        Ok(Replies { channel: self.clone(), call, context })
    }
}

/// The replies of a call. Dropping this cancels the call, unless it has ended.
#[derive(Debug)]
#[must_use = "dropping a call cancels it"]
pub struct Replies<B: SendBackend> {
    channel: Channel<B>,
    call: CallId,
    context: u64,
}

impl<B: SendBackend> Replies<B> {
    /// Waits for the next reply, or gives `None` after the last. Dropping this loses none.
    ///
    /// # Errors
    ///
    /// [`Error::Call`], behind the replies that came before it.
    pub async fn next(&mut self) -> Result<Option<Payload>, Error> {
        let next = self.channel.endpoint().until(Topic::Operation(self.context), |state| {
            let made = state.made.get_mut(&self.context)?;
            let (reply, result) = (made.replies.pop_front(), made.result);
            match (reply, result) {
                (None, result) => Some(result?.map(|()| None).map_err(Error::Call)),
                (reply, Some(_)) => Some(Ok(reply)),
                (reply, None) => {
                    state.calls.taken(&mut state.endpoint, self.call);
                    Some(Ok(reply))
                }
            }
        });
        next.await
    }

    /// Cancels the call, unless it has ended. [`next`](Self::next) then says whether it was sent.
    pub fn cancel(&self) {
        self.channel.endpoint().with(|state| state.calls.cancel(&mut state.endpoint, self.call));
    }

    /// The request's payload, once the call has ended and if the channel had let go of it by then.
    pub fn into_request(self) -> Option<Payload> {
        self.channel.endpoint().with(|state| state.made.get_mut(&self.context)?.request.take())
    }
}

impl<B: SendBackend> Drop for Replies<B> {
    fn drop(&mut self) {
        self.channel.endpoint().with(|state| {
            if state.made.remove(&self.context).is_some_and(|made| made.result.is_none()) {
                state.calls.cancel(&mut state.endpoint, self.call);
            }
        });
    }
}
