//! Asks the peer's device, which answers whether or not its program is running.
//!
//! A *knock* is an empty write, or on iWARP an empty read. When it completes, the peer's host is
//! alive and has every packet that left before it.

use super::context::Context;
use super::state::{Channel, Phase};
use crate::Cause;
use crate::channel::Undelivered;
use crate::channel::memory::Purpose;
use crate::channel::parts::{Cargo, Direction};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub(super) struct Knock {
    pub wanted: bool,
    /// Whether the endpoint is being dropped.
    pub lingering: bool,
    /// What has left since the last knock did.
    pub unproven: Cargo,
    /// What the knock that is under way will prove.
    proving: Option<Cargo>,
}

impl Channel {
    /// The most that the peer's device is not known to have.
    pub(super) fn unproven(&self) -> Cargo {
        let knock = self.link.knock;
        self.link.outgoing.cargo().max(knock.unproven).max(knock.proving.unwrap_or_default())
    }

    pub(super) fn undelivered(&self) -> Undelivered {
        let acknowledged = self.link.first_number + self.link.acknowledged >= self.accepted;
        match self.unproven() {
            _ if self.link.phase != Phase::Open => Undelivered::Nothing,
            Cargo::Nothing => Undelivered::Nothing,
            Cargo::Goodbye => Undelivered::Goodbye,
            _ if acknowledged && self.stream.is_delivered() => Undelivered::Goodbye,
            _ => Undelivered::Data,
        }
    }

    /// Knocks once the data that somebody waits for has left.
    #[inline]
    pub(super) fn knock_if_due(&mut self, cx: &mut Context) {
        let Knock { lingering, unproven, .. } = self.link.knock;
        if lingering || self.stream.awaits_knock() {
            let awaited = if lingering { Cargo::Goodbye } else { Cargo::Stream };
            let waiting = self.link.outgoing.cargo() >= awaited.max(Cargo::Messages);
            self.link.knock.wanted |= unproven >= awaited && !waiting;
        }
        self.send_knock(cx);
    }

    /// It takes the send slot of a piece, ahead of the next.
    #[inline]
    pub(super) fn send_knock(&mut self, cx: &mut Context) {
        let link = &mut self.link;
        let due = link.knock.wanted && link.knock.proving.is_none() && link.phase == Phase::Open;
        if !(due && link.transfers.borrow_slot()) {
            return;
        }
        let anywhere = link.blocks.segment(Direction::Outbound, 0, 0);
        match cx.raw.knock(self.id, anywhere, Purpose::Knock.context()) {
            Ok(()) => {
                link.knock.proving = Some(core::mem::take(&mut link.knock.unproven));
                link.knock.wanted = false;
            }
            Err(refusal) => {
                link.transfers.return_slot();
                self.abort(Cause::Refused(refusal), cx);
            }
        }
    }

    pub(super) fn knocked(&mut self, answered: bool, cx: &mut Context) {
        let Some(cargo) = self.link.knock.proving.take() else { return };
        self.link.transfers.return_slot();
        self.touch(cx.shared);
        if !answered {
            self.link.knock.unproven = self.link.knock.unproven.max(cargo);
            return;
        }
        if self.link.device_answers {
            self.heard(cx);
        }
        if self.stream.awaits_knock() && self.unproven() < Cargo::Stream {
            self.stream_delivered(cx);
        }
    }
}
