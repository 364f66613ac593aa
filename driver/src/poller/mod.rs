//! All of an endpoint's descriptors behind one.
//!
//! A `mio::Poll` can have only one waker, and that of the user's is theirs. So an endpoint has a
//! poller of its own, whose descriptor is what the user registers.

mod alarm;

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use mio::Token;

use self::alarm::Alarm;
use crate::Instant;
use crate::backend::TOKEN_LIMIT;

const WAKER: Token = Token(TOKEN_LIMIT);
const ALARM: Token = Token(TOKEN_LIMIT + 1);
/// The TCP carrier's tokens start here.
pub(crate) const CARRIER_TOKENS: usize = TOKEN_LIMIT + 2;
const BATCH: usize = 64;

#[derive(Debug)]
pub(crate) struct Poller {
    poll: mio::Poll,
    events: mio::Events,
    waker: Waker,
    alarm: Alarm,
    alarm_at: Option<Instant>,
}

struct Bell(mio::Waker);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        if let Err(error) = self.0.wake() {
            tracing::error!(%error, "could not wake an endpoint");
        }
    }
}

impl Poller {
    pub(crate) fn new() -> io::Result<Self> {
        let poll = mio::Poll::new()?;
        let waker = Waker::from(Arc::new(Bell(mio::Waker::new(poll.registry(), WAKER)?)));
        let alarm = Alarm::new(poll.registry(), ALARM, &waker)?;
        Ok(Self { poll, events: mio::Events::with_capacity(BATCH), waker, alarm, alarm_at: None })
    }

    pub(crate) fn registry(&self) -> io::Result<mio::Registry> {
        self.poll.registry().try_clone()
    }

    pub(crate) fn waker(&self) -> Waker {
        self.waker.clone()
    }

    pub(crate) fn descriptor(&self) -> RawFd {
        self.poll.as_raw_fd()
    }

    /// Waits up to `timeout`, then names each descriptor that has become ready.
    pub(crate) fn read(
        &mut self,
        mut timeout: Option<Duration>,
        mut ready: impl FnMut(Token),
    ) -> io::Result<()> {
        loop {
            self.poll.poll(&mut self.events, timeout)?;
            let mut count = 0;
            for event in &self.events {
                count += 1;
                match event.token() {
                    WAKER => {}
                    ALARM => self.alarm_at = None,
                    token => ready(token),
                }
            }
            // What a full batch left behind raises no new edge in the user's poller.
            if count < BATCH {
                return Ok(());
            }
            timeout = Some(Duration::ZERO);
        }
    }

    /// Makes the poller ready at `at`, and at no time that was asked for before.
    pub(crate) fn wake_at(&mut self, at: Option<Instant>, now: Instant) {
        if at.is_some_and(|at| at <= now) {
            self.waker.wake_by_ref();
        } else if std::mem::replace(&mut self.alarm_at, at) != at {
            self.alarm.set(at.map(|at| at.since(now)));
        }
    }
}
