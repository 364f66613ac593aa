//! Credits for bytes that wait for a reader, in both directions.
//!
//! Freed bytes ride on any packet, and get one of their own only once they are a quarter of the
//! budget. A sender that cannot go on says so, and then gets whatever is free at once. So a sender
//! stays blocked only by bytes that really are unread.

use crate::channel::wire::Violation;

/// One side's account of unread bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Stall {
    None,
    Untold,
    Told,
}

impl Budget {
    /// A budget that keeps `size` bytes, and can send nothing yet.
    pub const fn new(size: u32) -> Self {
        Self {
            size,
            room: size,
            freed: 0,
            peer_blocked: false,
            withheld: false,
            peer_size: 0,
            available: 0,
            stall: Stall::None,
        }
    }

    /// Takes the size that the peer's hello states.
    pub const fn open(&mut self, peer_size: u32) {
        self.peer_size = peer_size;
        self.available = peer_size;
    }

    /// How much can be sent now.
    #[inline]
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
    #[inline]
    pub fn charge(&mut self, cost: u32) -> Result<(), Violation> {
        self.room = self.room.checked_sub(cost).ok_or(Violation::Credit)?;
        Ok(())
    }

    /// How much more may arrive.
    #[inline]
    pub const fn room(&self) -> u32 {
        self.room
    }

    /// Something that costs `cost`, which is within the [`room`](Self::room), went straight to the reader.
    #[inline]
    pub const fn pass(&mut self, cost: u32) {
        self.room -= cost;
        self.free(cost);
    }

    /// The reader has taken something that was charged `cost`.
    #[inline]
    pub const fn free(&mut self, cost: u32) {
        self.freed = self.freed.saturating_add(cost);
    }

    /// Returns nothing to the peer, or starts to again.
    #[inline]
    pub const fn withhold(&mut self, withheld: bool) {
        self.withheld = withheld;
    }

    #[inline]
    const fn returnable(&self) -> u32 {
        if self.withheld { 0 } else { self.freed }
    }

    /// Whether the peer cannot go on, and there is nothing to give it.
    #[inline]
    pub const fn is_peer_blocked(&self) -> bool {
        self.peer_blocked && self.returnable() == 0
    }

    /// Takes what a packet's header returns, and whether it says that the peer is blocked.
    #[inline]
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
    #[inline]
    pub fn owes_packet(&self) -> bool {
        let enough = if self.peer_blocked { 0 } else { self.size / 4 };
        self.returnable() > enough || self.stall == Stall::Untold
    }

    /// What a departing packet returns, and whether it says that this side is blocked.
    #[inline]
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
