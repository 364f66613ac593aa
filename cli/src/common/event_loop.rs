//! An endpoint with its mio loop.

use std::io;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use mio::{Events, Interest, Poll, Token, Waker};
use verbatim_rdma::backend::Backend;
use verbatim_rdma::{Endpoint, Event};

use super::{Context, Result, Stop};

/// An endpoint whose events are awaited one by one, until a [`Stop`].
#[derive(Debug)]
pub struct EventLoop<B: Backend> {
    endpoint: Endpoint<B>,
    poll: Poll,
    ready: Events,
    stop: Stop,
    busy: bool,
}

impl<B: Backend> EventLoop<B> {
    /// A verb can block for minutes on a dead peer, and the kernel cleans up after an exit anyway.
    const PATIENCE: Duration = Duration::from_secs(2);

    pub fn new(backend: B, stop: &Stop) -> Result<Self> {
        let mut endpoint = Endpoint::new(backend)?;
        let poll = Poll::new().and_then(|poll| {
            poll.registry().register(&mut endpoint, Token(0), Interest::READABLE)?;
            stop.wakes(Waker::new(poll.registry(), Token(1))?);
            Ok(poll)
        });
        let (poll, stop) = (poll.context("starting the event loop")?, stop.clone());
        Ok(Self { endpoint, poll, ready: Events::with_capacity(2), stop, busy: false })
    }

    /// Makes it spin for a moment before it sleeps, or if `busy` never sleep.
    pub fn hurry(&mut self, busy: bool) {
        self.endpoint.set_spin(Duration::from_micros(50));
        self.busy = busy;
    }

    /// Waits for the next event. `None` means that it is time to stop.
    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<Event>> {
        while !self.stop.is_asked() {
            if self.busy {
                match self.endpoint.poll_busy() {
                    None => continue,
                    event => return Ok(event),
                }
            }
            if let Some(event) = self.endpoint.poll_event() {
                return Ok(Some(event));
            }
            match self.poll.poll(&mut self.ready, None) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => result.context("waiting for events")?,
            }
        }
        Ok(None)
    }

    /// Closes everything, and shows `watch` the events that follow, for a short while at most.
    pub fn finish(&mut self, mut watch: impl FnMut(&Endpoint<B>, Event)) {
        let endpoint = &mut self.endpoint;
        endpoint.close_all();
        let deadline = endpoint.now() + Self::PATIENCE;
        while !endpoint.is_idle() && endpoint.now() < deadline {
            // Becoming idle need not make an event.
            if let Some(event) = endpoint.wait(Some(Duration::from_millis(20))) {
                watch(endpoint, event);
            }
        }
    }
}

impl<B: Backend> Deref for EventLoop<B> {
    type Target = Endpoint<B>;

    fn deref(&self) -> &Endpoint<B> {
        &self.endpoint
    }
}

impl<B: Backend> DerefMut for EventLoop<B> {
    fn deref_mut(&mut self) -> &mut Endpoint<B> {
        &mut self.endpoint
    }
}
