//! Gets a sender past the messages that nobody reads.
//!
//! A sender waits while its budget is spent, or until its offer is taken. That is right as long as
//! the program here reads on. But if it leaves those messages lying and waits for a later one, or
//! for a send of its own, both sides would wait for ever. The channel then moves them to its
//! *backlog*: it returns their budget, and pulls the offered ones into its own memory. When the
//! backlog is full too, and stays so, the channel ends with a cause that names the limit.

use core::time::Duration;

use super::{Fetch, Progress, Receiver, Sink};
use crate::channel::Event;
use crate::channel::machine::context::Context;
use crate::channel::machine::hub::Message;
use crate::channel::machine::link::weight;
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
    pub const fn progress(&mut self) {
        self.jam = Jam::None;
    }

    /// The attempt has ended, and its timers with it.
    pub const fn stop(&mut self) {
        (self.watch, self.jam) = (None, Jam::None);
    }
}

fn limit(cx: &Context) -> u64 {
    cx.link.config.backlog_limit.into()
}

impl Receiver {
    /// Whether what earlier attempts have left unread allows another.
    pub fn has_backlog_room(&self, cx: &Context) -> bool {
        self.backlog.bytes <= limit(cx)
    }

    /// Whether more than the limit has been put back, and no receive has come for it.
    pub fn is_overfull(&self, cx: &Context) -> bool {
        let matched = self.deliveries.iter().filter_map(|(_, it)| cx.hub.messages.get(it.message));
        self.backlog.bytes > limit(cx)
            && self.backlog.bytes - matched.map(|it| it.held).sum::<u64>() > limit(cx)
    }

    /// Takes the unread messages off the sender's budget.
    pub(super) fn forgive(&mut self, cx: &mut Context) {
        let unread = core::mem::take(&mut self.unread);
        self.backlog.bytes += u64::from(unread);
        cx.link.budget.free(unread);
        self.first_place = cx.hub.places;
    }

    /// Whether the backlog can take a message of `length` bytes.
    ///
    /// It takes as much more as this side has on offer itself. So of two peers that both send
    /// before they receive, one at least can always take the other's message.
    fn has_room_for(&self, length: u32, cx: &Context) -> bool {
        self.backlog.bytes + weight(length) <= limit(cx) + cx.link.on_offer()
    }

    /// Pulls an idle offer into the channel's own memory, if there is room. Says whether it does.
    pub fn absorb(&mut self, id: u16, cx: &mut Context) -> bool {
        let idle = self.offered.get(id.into()).filter(|offered| offered.is_idle());
        let fits = idle.filter(|it| {
            cx.hub.messages.get(it.message).is_some_and(|message| message.held > 0)
                || self.has_room_for(it.length, cx)
        });
        let Some(message) = fits.and_then(|it| cx.hub.messages.get_mut(it.message)) else {
            return false;
        };
        self.backlog.hold(message);
        if message.envelope.is_empty() {
            self.adopt(id, cx);
        } else {
            self.pull(id, Sink::Kept, cx);
        }
        true
    }

    fn oldest_unread(&self, cx: &mut Context) -> Option<u64> {
        let waiting = cx.hub.unexpected.find(cx.link.all_its_messages());
        let waiting = waiting.and_then(|it| cx.hub.messages.get(it)).map(|it| it.envelope.place);
        waiting.into_iter().chain(self.claims.first().map(|&(place, _)| place)).min()
    }

    /// Whether the peer may be waiting for this side to read.
    pub(super) fn is_pressed(&self, cx: &Context) -> bool {
        cx.link.budget.is_peer_blocked() || !self.offered.is_empty()
    }

    /// `sending` says that the program waits for budget to send on this channel.
    pub fn watch_backlog(&mut self, sending: bool, cx: &mut Context) {
        let overfull = self.backlog.bytes > limit(cx);
        cx.link.budget.withhold(overfull);
        if self.deferred {
            self.resume_fetches(cx);
        }
        if self.is_pressed(cx) {
            self.review_backlog(sending, cx);
        }
    }

    #[cold]
    fn resume_fetches(&mut self, cx: &mut Context) {
        let under_way =
            self.offered.values().filter(|it| it.delivery.is_some() && it.fetch != Fetch::Idle);
        let fetching = self.deliveries.iter().filter(|(_, it)| it.progress == Progress::Fetching);
        self.deferred = fetching.count() > under_way.count() && self.is_overfull(cx);
        if !self.deferred {
            self.offered.indices().for_each(|id| _ = self.start_fetch(id as u16, cx));
        }
    }

    #[inline(never)]
    fn review_backlog(&mut self, sending: bool, cx: &mut Context) {
        let Some(oldest) = self.oldest_unread(cx) else { return };
        if self.backlog.watch.is_none() && self.backlog.latest >= self.backlog.stale {
            self.backlog.watch = Some((oldest, cx.hub.places));
            cx.set_timer(WakeReason::Backlog, STALE);
        }
        if oldest >= self.backlog.stale {
            return;
        }
        let awaited = sending || self.is_awaited(cx);
        // A send to a third party can close a ring of programs that each wait for the next.
        let full = (awaited || cx.hub.offers > 0) && !self.relieve(cx);
        match self.backlog.jam {
            Jam::Lasting if full && awaited => cx.overrun(),
            Jam::None if full && awaited => {
                self.backlog.jam = Jam::Since(self.arrived);
                cx.set_timer(WakeReason::StallDeadline, cx.link.config.stall_timeout);
                // Only a probe that comes again shows that somebody still waits.
                self.announce(cx);
            }
            Jam::Since(_) if full || !awaited => {}
            _ => {
                self.backlog.jam = Jam::None;
                if !awaited {
                    cx.hub.dormant.insert(cx.link.id);
                }
            }
        }
    }

    /// Whether the program waits for something of this peer's.
    fn is_awaited(&self, cx: &mut Context) -> bool {
        self.deferred
            || self.announced != Some(cx.hub.misses)
            || cx.link.on_offer() > 0
            || cx.hub.posted.oldest_for(Some(cx.link.peer())).is_some()
            || cx.hub.posted.oldest_for(None).is_some()
    }

    /// Takes one step to let the sender go on. False means that one is needed, and there is no room.
    fn relieve(&mut self, cx: &mut Context) -> bool {
        if cx.link.budget.is_peer_blocked() {
            if self.backlog.bytes + u64::from(self.unread) > limit(cx) {
                return false;
            }
            self.forgive(cx);
        }
        if !self.pulls.is_empty() {
            return true;
        }
        let stale = self.offered.indices().filter_map(|id| {
            let offered = self.offered.get(id).filter(|offered| offered.is_idle())?;
            let place = cx.hub.messages.get(offered.message)?.envelope.place;
            let lying =
                place < self.backlog.stale && !self.claims.contains(&(place, offered.message));
            lying.then_some((offered.length, place, id as u16))
        });
        // If any fits, the shortest does.
        stale.min().is_none_or(|(.., id)| self.absorb(id, cx)) && !self.deferred
    }

    /// Says `Waiting`, unless it has been said since a probe last found nothing.
    pub fn announce(&mut self, cx: &mut Context) {
        if self.announced.replace(cx.hub.misses) != self.announced {
            cx.emit(Event::Waiting { connection: cx.link.id });
        }
    }

    pub fn mark_stale(&mut self, cx: &mut Context) {
        if let Some((oldest, next)) = self.backlog.watch.take()
            && self.oldest_unread(cx) == Some(oldest)
        {
            self.backlog.stale = next;
        }
    }

    pub fn stall_deadline(&mut self) {
        let lasting = self.backlog.jam == Jam::Since(self.arrived);
        self.backlog.jam = if lasting { Jam::Lasting } else { Jam::None };
    }
}
