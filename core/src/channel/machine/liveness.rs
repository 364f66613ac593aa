//! Whether the peer lives, and what its device has.
//!
//! A *knock* is an empty write, or on iWARP an empty read. When it completes, the peer's host is
//! alive and has every packet that left before it, whether or not its program is running.
//!
//! Traffic sets no timer. It only notes the time, and a timer that finds fresh traffic moves itself.

use super::context::Context;
use super::link::Link;
use crate::channel::memory::Purpose;
use crate::channel::parts::{Cargo, Direction};
use crate::time::{Instant, WakeReason};
use crate::{Cause, Info};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub(super) struct Liveness {
    /// When the peer's host last gave a sign of life, and when its program did.
    heard: Instant,
    spoke: Instant,
    /// How often the keepalive timer has found the peer silent.
    strikes: u8,
    /// Whether only the peer's device can complete a knock, and any piece of a transfer.
    knocks_answered: bool,
    pieces_answered: bool,
    /// Whether the device finds a dead host, so that no timer has to.
    left_to_device: bool,
    knock_wanted: bool,
    /// Whether the endpoint is being dropped.
    lingering: bool,
    /// What has left since the last knock did.
    unproven: Cargo,
    /// What the knock that is under way will prove.
    proving: Option<Cargo>,
}

impl Liveness {
    pub fn learn(&mut self, info: &Info) {
        // On iWARP a write completes as soon as the local TCP has it.
        self.pieces_answered = !info.is_iwarp();
        self.knocks_answered = !info.is_iwarp() || info.reads.issued > 0;
        self.left_to_device = info.watches_peer();
    }

    /// Starts to count the peer's silence from now.
    pub fn watch(&mut self, cx: &mut Context) {
        (self.heard, self.strikes) = (cx.now(), 0);
        if let Some(timeout) = cx.link.config.keepalive.filter(|_| !self.left_to_device) {
            cx.set_timer(WakeReason::Keepalive, timeout / 2);
        }
    }

    fn hear(&mut self, cx: &mut Context) {
        self.heard = cx.now();
        if self.strikes > 0 && cx.link.is_open() {
            self.watch(cx);
        }
    }

    pub fn on_packet(&mut self, cx: &mut Context) {
        self.spoke = cx.now();
        self.hear(cx);
    }

    pub fn on_piece(&mut self, cx: &mut Context) {
        if self.pieces_answered {
            self.hear(cx);
        }
    }

    pub fn has_spoken_since(&self, time: Instant) -> bool {
        self.spoke > time
    }

    /// Asks at half the timeout, and gives up two quarters later. Each wait runs from when its
    /// timer was seen, so an endpoint that was not polled for a while first gets to look.
    pub fn keep_alive(&mut self, cx: &mut Context) {
        let Some(timeout) = cx.link.config.keepalive else { return };
        let mut wait = (timeout / 2).saturating_sub(cx.now().since(self.heard));
        if wait.is_zero() {
            match self.strikes {
                0 if self.knocks_answered => self.knock_wanted = true,
                0 => cx.link.ask(),
                1 => {}
                _ => return cx.abort(Cause::Silent),
            }
            self.strikes += 1;
            wait = timeout / 4;
            cx.touch();
        }
        cx.set_timer(WakeReason::Keepalive, wait);
    }

    pub const fn linger(&mut self) {
        self.lingering = true;
    }

    pub fn depart(&mut self, cargo: Cargo) {
        self.unproven = self.unproven.max(cargo);
    }

    /// The most that the peer's device is not known to have.
    pub fn unproven(&self, link: &Link) -> Cargo {
        link.outgoing.cargo().max(self.unproven).max(self.proving.unwrap_or_default())
    }

    /// Knocks once the data that somebody waits for has left.
    pub fn knock_if_due(&mut self, stream_awaited: bool, cx: &mut Context) {
        if self.lingering || stream_awaited {
            let awaited = if self.lingering { Cargo::Goodbye } else { Cargo::Stream };
            let waiting = cx.link.outgoing.cargo() >= awaited.max(Cargo::Messages);
            self.knock_wanted |= self.unproven >= awaited && !waiting;
        }
        if self.knock_wanted {
            self.knock(cx);
        }
    }

    /// A knock takes the send slot of a piece, ahead of the next.
    #[inline(never)]
    pub fn knock(&mut self, cx: &mut Context) {
        let due = self.knock_wanted && self.proving.is_none() && cx.link.is_open();
        if !(due && cx.link.transfers.borrow_slot()) {
            return;
        }
        let anywhere = cx.link.blocks.segment(Direction::Outbound, 0, 0);
        match cx
            .raw
            .poster(cx.link.id)
            .and_then(|mut it| it.knock(anywhere, Purpose::Knock.context()))
        {
            Ok(()) => {
                (self.proving, self.knock_wanted) =
                    (Some(core::mem::take(&mut self.unproven)), false)
            }
            Err(refusal) => {
                cx.link.transfers.return_slot();
                cx.abort(Cause::Refused(refusal));
            }
        }
    }

    /// Says whether that has proved something.
    pub fn knocked(&mut self, answered: bool, cx: &mut Context) -> bool {
        let Some(cargo) = self.proving.take() else { return false };
        cx.link.transfers.return_slot();
        cx.touch();
        if !answered {
            self.depart(cargo);
        } else if self.knocks_answered {
            self.hear(cx);
        }
        answered
    }
}
