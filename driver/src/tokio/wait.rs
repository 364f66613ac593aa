//! The one lock, and waiting for something behind it.
//!
//! A waker is foreign code, and dropping one can drop a future, which takes the lock. So none is
//! woken or dropped while that is held: they are set aside until it is released.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker, ready};

use smallvec::SmallVec;
use verbatim_core::id::SharedQueueId;

use super::state::State;
use super::{Endpoint, Error, SendBackend};
use crate::calls::RequestId;
use crate::rails::Peer;
use crate::{Connection, Listener};

/// What a future waits to hear of. A channel's change of state is news to the first four.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    Life(Connection),
    Incoming(Connection),
    Outgoing(Connection),
    /// A message's turn to be sent.
    Turn(Connection),
    Requests(Connection),
    Idle,
    Listener(Listener),
    Operation(u64),
    /// A request's room for replies and its end, and its cancel.
    Request(RequestId),
    Cancel(RequestId),
    Peer(Peer),
    SharedQueue(SharedQueueId),
    Devices,
}

#[derive(Default)]
pub(super) struct Waiters {
    asleep: BTreeMap<(Topic, u64), Waker>,
    due: SmallVec<[Waker; 4]>,
}

impl Waiters {
    /// The number of the one that has waited longest.
    pub fn first(&self, topic: Topic) -> Option<u64> {
        self.asleep.range((topic, 0)..=(topic, u64::MAX)).next().map(|(key, _)| key.1)
    }

    pub fn want(&self, topic: Topic) -> bool {
        self.first(topic).is_some()
    }

    pub fn wake_first(&mut self, topic: Topic) -> Option<u64> {
        self.first(topic).inspect(|&number| self.due.extend(self.asleep.remove(&(topic, number))))
    }

    pub fn wake(&mut self, topic: Topic) {
        while self.wake_first(topic).is_some() {}
    }

    pub fn has_woken(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn wake_all(&mut self) {
        self.due.extend(std::mem::take(&mut self.asleep).into_values());
    }
}

pub(super) struct Locked<B: SendBackend>(pub Mutex<State<B>>);

impl<B: SendBackend> Locked<B> {
    pub fn with<T>(&self, change: impl FnOnce(&mut State<B>) -> T) -> T {
        let mut state = crate::lock(&self.0);
        let result = change(&mut state);
        state.take_news();
        let mut due = std::mem::take(&mut state.waiters.due);
        if state.endpoint.is_awake() {
            due.extend(state.task.take());
        }
        drop(state);
        due.into_iter().for_each(Waker::wake);
        result
    }
}

/// One future's place among the waiters.
#[derive(Debug)]
pub(super) struct Waiter<B: SendBackend> {
    pub endpoint: Endpoint<B>,
    key: (Topic, u64),
    asleep: bool,
}

impl<B: SendBackend> Waiter<B> {
    pub fn new(endpoint: &Endpoint<B>, topic: Topic) -> Self {
        Self { key: (topic, endpoint.fresh_number()), endpoint: endpoint.clone(), asleep: false }
    }

    /// Tries once, and if `attempt` gives nothing, has the task woken when there is news.
    pub fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        attempt: impl FnOnce(&mut State<B>) -> Option<T>,
    ) -> Poll<Result<T, Error>> {
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        let waker = cx.waker().clone();
        let (result, _unused) = self.endpoint.with(|state| {
            let result = match self.key {
                _ if state.task_ended => Some(Err(Error::NoTask)),
                (Topic::Turn(channel), number) if !state.is_first(channel, number) => None,
                _ => attempt(state).map(Ok),
            };
            match result {
                Some(_) => (result, [state.forget(self.key), Some(waker)]),
                None => (result, [state.waiters.asleep.insert(self.key, waker), None]),
            }
        });
        self.asleep = result.is_none();
        let Some(result) = result else { return Poll::Pending };
        budget.made_progress();
        Poll::Ready(result)
    }
}

impl<B: SendBackend> Drop for Waiter<B> {
    fn drop(&mut self) {
        if self.asleep {
            self.endpoint.with(|state| {
                let waker = state.forget(self.key);
                // What it was woken for goes to another.
                if waker.is_none() {
                    state.offer(self.key.0);
                }
                waker
            });
        }
    }
}

impl<B: SendBackend> State<B> {
    /// A future waits no more.
    fn forget(&mut self, key: (Topic, u64)) -> Option<Waker> {
        let waker = self.waiters.asleep.remove(&key);
        if let (Topic::Turn(channel), number) = key {
            self.leave_line(channel, number);
        }
        waker
    }
}

impl<B: SendBackend> Endpoint<B> {
    /// Tries until `attempt` gives something, each time that there is news of `topic`.
    pub(super) async fn until<T>(
        &self,
        topic: Topic,
        mut attempt: impl FnMut(&mut State<B>) -> Option<Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut waiter = Waiter::new(self, topic);
        poll_fn(|cx| waiter.poll(cx, &mut attempt)).await?
    }
}
