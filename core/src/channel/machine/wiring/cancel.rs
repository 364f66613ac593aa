//! Ends an operation early, in a bounded time whatever the peer does.
//!
//! A cancel first asks. If the operation is still open after a second of silence, or after the stall
//! timeout in any case, the channel takes its buffer back without the peer's word.

use core::time::Duration;

use super::Channel;
use crate::channel::Key;
use crate::channel::machine::context::Context;
use crate::channel::machine::hub::{Operation, Patience, Role};
use crate::time::Instant;
use crate::{Cause, Interruption};

const GRACE: Duration = Duration::from_secs(1);

fn give_grace(key: Key, reason: Interruption, end: Instant, cx: &mut Context) {
    let asked = cx.now();
    let grace = Patience::Grace { reason, asked, end };
    cx.hub.set_deadline(key, grace, end.min(asked + GRACE), &mut cx.raw);
}

impl Channel {
    /// Says whether that changed, or may yet change, how the operation ends.
    pub fn cancel(&mut self, key: Key, role: Role, reason: Interruption, cx: &mut Context) -> bool {
        let changed = match role {
            Role::Copied | Role::Reading => false,
            Role::Delivery(handle) => {
                self.receiver.cancel_delivery(handle, reason, cx);
                true
            }
            Role::Offer(id) => self.offers.withdraw(id, cx),
            Role::Grant(id) => self.grants.recall(id, reason, cx),
            Role::Access => self.borrowed.cancel_access(key, reason, cx),
        };
        if cx.hub.operation(key) != Operation::Free && !cx.hub.is_cancelled(key) {
            give_grace(key, reason, cx.now() + cx.link.config.stall_timeout, cx);
        }
        changed
    }

    /// The timer of an operation that was cancelled has fired.
    pub fn insist(&mut self, key: Key, role: Role, grace: Patience, cx: &mut Context) {
        let Patience::Grace { reason, asked, end } = grace else { return };
        // A peer that answers is probably in the middle of the transfer. So is a device.
        let busy = match role {
            Role::Offer(_) | Role::Grant(_) => self.liveness.has_spoken_since(asked),
            _ => role != Role::Copied,
        };
        match role {
            _ if busy && cx.now() < end => {
                cx.link.ask();
                cx.touch();
                give_grace(key, reason, end, cx);
            }
            Role::Copied => self.sender.abandon(key, cx),
            Role::Offer(id) => self.offers.abandon(id, cx),
            Role::Grant(id) => self.grants.abandon(id, reason, cx),
            // Only the end of the queue pair takes a buffer from the device.
            Role::Reading | Role::Access | Role::Delivery(_) => cx.abort(Cause::Unresponsive),
        }
    }
}
