//! Gets a sender past the messages that nobody reads.
//!
//! A sender waits while its budget is spent, or until its offer is taken. That is right as long as
//! the program here reads on. But if it leaves those messages lying and waits for a later one, or
//! for a send of its own, both sides would wait for ever. The channel then moves them to its
//! *backlog*: it returns their budget, and pulls the offered ones into its own memory. When the
//! backlog is full too, and stays so, the channel ends with a cause that names the limit.

use core::time::Duration;

use super::context::Context;
use super::delivery::Progress;
use super::fetch::{Fetch, Sink};
use super::shared::{Message, Shared};
use super::state::Channel;
use crate::channel::Event;
use crate::channel::wire::MESSAGE_COST;
use crate::time::WakeReason;

/// How long the oldest message must lie unread before any counts as left lying.
const STALE: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub(super) struct Backlog {
    /// What it holds outside the message budget.
    pub bytes: u64,
    /// The place of its latest arrival.
    pub latest: u64,
    /// Messages before this place have been left lying.
    stale: u64,
    /// While that timer runs: the oldest unread place, and the next place to come, at its start.
    watch: Option<(u64, u64)>,
    jam: Jam,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
enum Jam {
    #[default]
    None,
    /// It is full, and this many messages had arrived when it became so.
    Since(u32),
    Lasting,
}

impl Backlog {
    /// Counts a message whose bytes the channel is to keep, unless it is counted.
    pub fn hold(&mut self, message: &mut Message) {
        if message.held == 0 {
            message.held = weight(message.envelope.length);
            self.bytes += message.held;
        }
    }

    /// The program has taken a message that was stored.
    #[inline]
    pub const fn progress(&mut self) {
        self.jam = Jam::None;
    }

    /// The attempt has ended, and its timers with it.
    pub const fn stop(&mut self) {
        (self.watch, self.jam) = (None, Jam::None);
    }
}

fn weight(length: u32) -> u64 {
    u64::from(length) + u64::from(MESSAGE_COST)
}

impl Channel {
    pub(super) fn backlog_limit(&self) -> u64 {
        self.config.backlog_limit.into()
    }

    /// Whether more than the limit has been put back, and no receive has come for it.
    pub(super) fn is_overfull(&self, shared: &Shared) -> bool {
        let matched = self.deliveries.iter().filter_map(|(_, it)| shared.messages.get(it.message));
        self.backlog.bytes > self.backlog_limit()
            && self.backlog.bytes - matched.map(|it| it.held).sum::<u64>() > self.backlog_limit()
    }

    /// Takes the unread messages off the sender's budget.
    pub(super) fn forgive(&mut self, shared: &Shared) {
        let unread = core::mem::take(&mut self.link.unread);
        self.backlog.bytes += u64::from(unread);
        self.link.budget.free(unread);
        self.link.first_place = shared.places;
    }

    /// Whether the backlog can take a message of `length` bytes.
    ///
    /// It takes as much more as this side has on offer itself. So of two peers that both send
    /// before they receive, one at least can always take the other's message.
    fn has_room_for(&self, length: u32) -> bool {
        let offered = self.link.offers.values().map(|offer| weight(offer.length));
        let over = (self.backlog.bytes + weight(length)).saturating_sub(self.backlog_limit());
        over == 0 || over <= offered.sum()
    }

    /// Pulls an idle offer into the channel's own memory, if there is room. Says whether it does.
    pub(super) fn absorb(&mut self, id: u16, cx: &mut Context) -> bool {
        let idle = self.link.offered.get(id.into()).filter(|offered| offered.is_idle());
        let message = idle.and_then(|offered| cx.shared.messages.get_mut(offered.message));
        let fits = |it: &&mut Message| it.held > 0 || self.has_room_for(it.envelope.length);
        let Some(message) = message.filter(fits) else { return false };
        self.backlog.hold(message);
        if message.envelope.is_empty() {
            self.adopt(id, cx);
        } else {
            self.pull(id, Sink::Kept, cx);
        }
        true
    }

    fn oldest_unread(&self, shared: &mut Shared) -> Option<u64> {
        let waiting = shared.unexpected.find(self.all_its_messages());
        let waiting = waiting.and_then(|it| shared.messages.get(it)).map(|it| it.envelope.place);
        waiting.into_iter().chain(self.claims.first().map(|&(place, _)| place)).min()
    }

    /// Whether the peer may be waiting for this side to read.
    #[inline]
    fn is_pressed(&self) -> bool {
        self.link.budget.is_peer_blocked() || !self.link.offered.is_empty()
    }

    pub(super) fn touch_if_pressed(&mut self, shared: &mut Shared) {
        if self.is_pressed() {
            self.touch(shared);
        }
    }

    #[inline]
    pub(super) fn watch_backlog(&mut self, cx: &mut Context) {
        let overfull = self.backlog.bytes > self.backlog_limit();
        self.link.budget.withhold(overfull);
        if self.link.deferred {
            self.resume_fetches(cx);
        }
        if self.is_pressed() {
            self.review_backlog(cx);
        }
    }

    #[cold]
    fn resume_fetches(&mut self, cx: &mut Context) {
        let under_way = self
            .link
            .offered
            .values()
            .filter(|it| it.delivery.is_some() && it.fetch != Fetch::Idle);
        let fetching = self.deliveries.iter().filter(|(_, it)| it.progress == Progress::Fetching);
        self.link.deferred = fetching.count() > under_way.count() && self.is_overfull(cx.shared);
        if !self.link.deferred {
            self.link.offered.indices().for_each(|id| _ = self.start_fetch(id as u16, cx));
        }
    }

    #[inline(never)]
    fn review_backlog(&mut self, cx: &mut Context) {
        let Some(oldest) = self.oldest_unread(cx.shared) else { return };
        if self.backlog.watch.is_none() && self.backlog.latest >= self.backlog.stale {
            self.backlog.watch = Some((oldest, cx.shared.places));
            cx.set_timer(self.id, WakeReason::Backlog, STALE);
        }
        if oldest >= self.backlog.stale {
            return;
        }
        let awaited = self.is_awaited(cx.shared);
        // A send to a third party can close a ring of programs that each wait for the next.
        let full = (awaited || cx.shared.offers > 0) && !self.relieve(cx);
        match self.backlog.jam {
            Jam::Lasting if full && awaited => self.overrun(cx),
            Jam::None if full && awaited => {
                self.backlog.jam = Jam::Since(self.link.arrived);
                cx.set_timer(self.id, WakeReason::StallDeadline, self.config.stall_timeout);
                // Only a probe that comes again shows that somebody still waits.
                self.announce(cx);
            }
            Jam::Since(_) if full || !awaited => {}
            _ => {
                self.backlog.jam = Jam::None;
                if !awaited {
                    cx.shared.dormant.insert(self.id);
                }
            }
        }
    }

    /// Whether the program waits for something of this peer's.
    fn is_awaited(&self, shared: &mut Shared) -> bool {
        self.link.deferred
            || self.announced != Some(shared.misses)
            || self.turn.is_waiting()
            || !self.link.offers.is_empty()
            || shared.posted.oldest_for(Some(self.sender())).is_some()
            || shared.posted.oldest_for(None).is_some()
    }

    /// Takes one step to let the sender go on. False means that one is needed, and there is no room.
    fn relieve(&mut self, cx: &mut Context) -> bool {
        if self.link.budget.is_peer_blocked() {
            if self.backlog.bytes + u64::from(self.link.unread) > self.backlog_limit() {
                return false;
            }
            self.forgive(cx.shared);
        }
        if !self.link.pulls.is_empty() {
            return true;
        }
        let stale = self.link.offered.indices().filter_map(|id| {
            let offered = self.link.offered.get(id).filter(|offered| offered.is_idle())?;
            let place = cx.shared.messages.get(offered.message)?.envelope.place;
            let lying =
                place < self.backlog.stale && !self.claims.contains(&(place, offered.message));
            lying.then_some((offered.length, place, id as u16))
        });
        // If any fits, the shortest does.
        stale.min().is_none_or(|(.., id)| self.absorb(id, cx)) && !self.link.deferred
    }

    /// Says `Waiting`, unless it has been said since a probe last found nothing.
    #[inline]
    pub(super) fn announce(&mut self, cx: &mut Context) {
        if self.announced.replace(cx.shared.misses) != self.announced {
            cx.emit(Event::Waiting { connection: self.id });
        }
    }

    pub(super) fn mark_stale(&mut self, shared: &mut Shared) {
        if let Some((oldest, next)) = self.backlog.watch.take()
            && self.oldest_unread(shared) == Some(oldest)
        {
            self.backlog.stale = next;
        }
    }

    pub(super) fn stall_deadline(&mut self) {
        let lasting = self.backlog.jam == Jam::Since(self.link.arrived);
        self.backlog.jam = if lasting { Jam::Lasting } else { Jam::None };
    }
}
