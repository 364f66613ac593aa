//! Ends an operation early, in a bounded time whatever the peer does.
//!
//! A cancel first asks. If the operation is still open after a second of silence, or after the stall
//! timeout in any case, the channel takes its buffer back without the peer's word.

use core::time::Duration;

use super::Channels;
use super::context::Context;
use super::shared::{Operation, Role};
use super::state::Channel;
use crate::channel::{Fate, Key, Memory, ReceiveError};
use crate::engine::Raw;
use crate::time::Instant;
use crate::{Cause, Interruption};

const GRACE: Duration = Duration::from_secs(1);

/// What an operation's timer stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Patience {
    Deadline,
    /// It is cancelled. The peer was last asked at `asked`, and has until `end` in any case.
    Grace {
        reason: Interruption,
        asked: Instant,
        end: Instant,
    },
}

impl Channels {
    /// Says whether that changed, or may yet change, how the operation ends.
    pub(super) fn cancel(
        &mut self,
        key: Key,
        reason: Interruption,
        raw: Raw,
        memory: &mut impl Memory,
    ) -> bool {
        let cx = &mut Context { raw, shared: &mut self.shared };
        let (id, role) = match cx.shared.operation(key) {
            Operation::Free => return false,
            Operation::Posted { .. } => {
                cx.shared.posted.remove(key.0);
                cx.received(key, Err(ReceiveError::Interrupted(reason)), false);
                return true;
            }
            Operation::Held(id, role) => (id, role),
        };
        let Some(channel) = self.table.get(id) else { return false };
        let changed = match role {
            Role::Copied | Role::Reading => false,
            Role::Delivery(handle) => {
                channel.cancel_delivery(handle, reason, cx, memory);
                true
            }
            Role::Offer(id) => channel.withdraw(id, cx),
            Role::Grant(id) => channel.recall(id, reason, cx),
            Role::Access => channel.cancel_access(key, reason, cx, memory),
        };
        if cx.shared.operation(key) != Operation::Free && !cx.shared.is_cancelled(key) {
            let end = cx.now() + channel.config.stall_timeout;
            grant_grace(key, reason, end, cx);
        }
        changed
    }

    /// An operation's timer has fired.
    pub(super) fn lose_patience(&mut self, key: Key, raw: Raw, memory: &mut impl Memory) {
        let (reason, asked, end) = match self.shared.timed.get(&key) {
            None => return,
            Some(Patience::Deadline) => {
                self.cancel(key, Interruption::TimedOut, raw, memory);
                return;
            }
            Some(&Patience::Grace { reason, asked, end }) => (reason, asked, end),
        };
        let cx = &mut Context { raw, shared: &mut self.shared };
        let Operation::Held(id, role) = cx.shared.operation(key) else { return };
        let Some(channel) = self.table.get(id) else { return };
        // A peer that answers is probably in the middle of the transfer. So is a device.
        let busy = match role {
            Role::Offer(_) | Role::Grant(_) => channel.link.upkeep.spoke > asked,
            _ => role != Role::Copied,
        };
        if busy && cx.now() < end {
            channel.link.upkeep.asking = true;
            channel.touch(cx.shared);
            grant_grace(key, reason, end, cx);
        } else {
            channel.insist(key, role, reason, cx, memory);
        }
    }
}

fn grant_grace(key: Key, reason: Interruption, end: Instant, cx: &mut Context) {
    let asked = cx.now();
    cx.set_deadline(key, Patience::Grace { reason, asked, end }, end.min(asked + GRACE));
}

impl Channel {
    fn insist(
        &mut self,
        key: Key,
        role: Role,
        reason: Interruption,
        cx: &mut Context,
        memory: &mut impl Memory,
    ) {
        match role {
            Role::Copied => {
                let tracked = &mut self.link.tracked;
                tracked.iter().position(|&(_, it)| it == key).map(|at| tracked.remove(at));
                cx.sent(self.id, key, Fate::Unknown, false);
            }
            Role::Offer(id) => self.abandon_offer(id, cx, memory),
            Role::Grant(id) => self.abandon_grant(id, reason, cx),
            // Only the end of the queue pair takes a buffer from the device.
            Role::Reading | Role::Access | Role::Delivery(_) => self.abort(Cause::Unresponsive, cx),
        }
    }
}
