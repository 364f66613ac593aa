//! Credits for bytes that wait for a reader, in both directions.
//!
//! Freed bytes ride on any packet, and get one of their own only once they are a quarter of the
//! budget. A sender that cannot go on says so, and then gets whatever is free at once. So a sender
//! stays blocked only by bytes that really are unread.

use crate::channel::wire::Violation;

/// One side's account of unread bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Budget {
    /// How much this side keeps for its reader.
    size: u32,
    /// How much more the peer may send.
    room: u32,
    /// Read, and not yet returned to the peer.
    freed: u32,
    peer_blocked: bool,
    withheld: bool,
    /// How much the peer keeps for its reader.
    peer_size: u32,
    /// How much more this side may send.
    available: u32,
    stall: Stall,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
enum Stall {
    #[default]
    None,
    Untold,
    Told,
}

impl Budget {
    /// A budget that keeps `size` bytes, and can send nothing yet.
    pub fn new(size: u32) -> Self {
        Self { size, room: size, ..Self::default() }
    }

    /// Takes the size that the peer's hello states.
    pub const fn open(&mut self, peer_size: u32) {
        self.peer_size = peer_size;
        self.available = peer_size;
    }

    /// How much can be sent now.
    pub const fn available(&self) -> u32 {
        self.available
    }

    /// Whether `cost` can be spent. If not, the next packet will tell the peer.
    #[inline]
    pub fn afford(&mut self, cost: u32) -> bool {
        if cost > self.available && self.stall == Stall::None {
            self.stall = Stall::Untold;
        }
        cost <= self.available
    }

    /// Spends what it could [`afford`](Self::afford).
    #[inline]
    pub const fn spend(&mut self, cost: u32) {
        self.available = self.available.saturating_sub(cost);
    }

    /// Takes back what was spent on something that will not be sent after all.
    pub fn refund(&mut self, cost: u32) {
        self.available = self.available.saturating_add(cost).min(self.peer_size);
    }

    /// Something that costs `cost` has arrived.
    pub fn charge(&mut self, cost: u32) -> Result<(), Violation> {
        self.room = self.room.checked_sub(cost).ok_or(Violation::Credit)?;
        Ok(())
    }

    /// The reader has taken something that was charged `cost`.
    pub const fn free(&mut self, cost: u32) {
        self.freed = self.freed.saturating_add(cost);
    }

    /// Returns nothing to the peer, or starts to again.
    pub const fn withhold(&mut self, withheld: bool) {
        self.withheld = withheld;
    }

    const fn returnable(&self) -> u32 {
        if self.withheld { 0 } else { self.freed }
    }

    /// Whether the peer cannot go on, and there is nothing to give it.
    pub const fn is_peer_blocked(&self) -> bool {
        self.peer_blocked && self.returnable() == 0
    }

    /// Takes what a packet's header returns, and whether it says that the peer is blocked.
    pub fn arrive(&mut self, returned: u32, blocked: bool) -> Result<(), Violation> {
        if returned > self.peer_size - self.available {
            return Err(Violation::Credit);
        }
        if returned > 0 {
            self.available += returned;
            self.stall = Stall::None;
        }
        self.peer_blocked |= blocked;
        Ok(())
    }

    /// Whether a packet should leave, even an empty one.
    pub fn owes_packet(&self) -> bool {
        let enough = if self.peer_blocked { 0 } else { self.size / 4 };
        self.returnable() > enough || self.stall == Stall::Untold
    }

    /// What a departing packet returns, and whether it says that this side is blocked.
    pub fn depart(&mut self) -> (u32, bool) {
        let returned = self.returnable();
        self.freed -= returned;
        self.room = self.room.saturating_add(returned);
        self.peer_blocked &= returned == 0;
        let blocked = self.stall == Stall::Untold;
        if blocked {
            self.stall = Stall::Told;
        }
        (returned, blocked)
    }
}
