//! What a channel loses when its connection breaks, and telling those who would not notice.

use std::collections::VecDeque;
use std::fmt;

use super::state::State;
use super::wait::Topic;
use super::{Channel, Error, SendBackend};
use crate::channel::{Fate, Fates, Filter};
use crate::{Cause, Connection};

/// The end of one connection under a channel.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Break {
    /// Why it ended.
    pub cause: Cause,
    /// What became of its small messages, by [number](Channel::send_numbered), if it had any.
    pub fates: Option<Fates>,
}

impl fmt::Display for Break {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |fate| self.fates.map_or(0, |fates| fates.numbers(fate).count());
        let (unsent, unknown) = (count(Fate::NeverSent), count(Fate::Unknown));
        write!(f, "{}; {unsent} messages were never sent, and {unknown} may be lost", self.cause)
    }
}

#[derive(Default)]
pub(super) struct Breaks {
    /// Whether an attempt is ready.
    up: bool,
    /// The number of the last copied message of this attempt. No future knows its fate.
    pub last_copy: Option<u64>,
    /// Between an attempt's end and its release.
    ending: Option<Break>,
    /// Those that the program has not taken, and whether each may have lost a copied message.
    untaken: VecDeque<(Break, bool)>,
    /// The last one that the channel outlived.
    latest: Option<Break>,
    /// Whether that has yet to fail a receive, or be taken.
    untold: bool,
}

impl Breaks {
    pub const fn ready(&mut self) {
        self.up = true;
    }

    pub fn ended(&mut self, cause: &Cause) {
        if std::mem::take(&mut self.up) {
            self.ending = Some(Break { cause: cause.clone(), fates: None });
        }
    }

    pub fn accounted(&mut self, fates: Fates) {
        self.ending.iter_mut().for_each(|ending| ending.fates = Some(fates));
    }

    /// Says whether that completes a break which the channel outlives.
    pub fn released(&mut self, goes_on: bool) -> bool {
        let Some(ended) = self.ending.take() else { return false };
        let delivered = ended.fates.map_or(0, |fates| fates.numbers(Fate::Delivered).end);
        let end = ended.fates.map_or(0, |fates| fates.numbers(Fate::NeverSent).end);
        // The next attempt may already have taken messages.
        let lossy = self.last_copy.is_some_and(|last| delivered < end && last >= delivered);
        if goes_on {
            (self.latest, self.untold) = (Some(ended.clone()), true);
        }
        if goes_on || lossy {
            // Of several that lost nothing, one is news enough.
            if self.untaken.back().is_some_and(|(_, lossy)| !lossy) {
                self.untaken.pop_back();
            }
            self.untaken.push_back((ended, lossy));
        }
        goes_on
    }

    /// The error for a receive that the latest has ended.
    fn tell(&mut self) -> Option<Error> {
        self.untold = false;
        self.latest.clone().map(Error::Broke)
    }

    /// The first break that may have lost a copied message, of which the program knows nothing.
    pub fn loss(&self) -> Option<Error> {
        self.untaken.iter().find(|(_, lossy)| *lossy).map(|(it, _)| Error::Broke(it.clone()))
    }
}

impl<B: SendBackend> State<B> {
    /// Ends the receives that wait for `channel` alone: what they wait for may have been lost.
    pub fn break_receives(&mut self, channel: Connection) {
        let waiting = (self.operations.iter())
            .filter(|(_, it)| it.receives_from == Some(channel) && it.last_event.is_none());
        let waiting: Vec<_> = waiting.map(|(&context, _)| context).collect();
        waiting.into_iter().for_each(|context| _ = self.break_receive(channel, context));
    }

    /// Whether a new receive would wait for a channel whose break nobody has heard of.
    pub fn would_wait_after_a_break(&mut self, filter: Filter) -> bool {
        let life = filter.connection().and_then(|channel| self.connections.get(&channel));
        life.is_some_and(|life| life.breaks.untold) && self.endpoint.peek(filter) == Ok(None)
    }

    pub fn break_receive(&mut self, channel: Connection, context: u64) -> Option<()> {
        let progress = self.operations.get_mut(&context)?;
        progress.broke = self.connections.get_mut(&channel)?.breaks.tell();
        let handle = progress.handle;
        self.stop(handle);
        Some(())
    }
}

impl<B: SendBackend> Channel<B> {
    /// Waits for the next break: an end of its connection after which it reconnects, or one that may
    /// have lost a copied message. Gives `None` once it has closed and all have been taken.
    ///
    /// Taking a break says that you deal with what it lost, so [`finish`](Self::finish) no longer
    /// fails for it.
    pub async fn next_break(&self) -> Result<Option<Break>, Error> {
        let next = self.endpoint().until(Topic::Life(self.connection()), |state| {
            let life = state.connections.get_mut(&self.connection())?;
            let next = life.breaks.untaken.pop_front().map(|(next, _)| next);
            life.breaks.untold &= !life.breaks.untaken.is_empty();
            (next.is_some() || life.released).then_some(Ok(next))
        });
        next.await
    }
}
