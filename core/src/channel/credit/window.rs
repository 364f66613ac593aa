//! Credits for packets, in both directions.
//!
//! Every packet costs one credit and carries a grant of all receives posted since the last one.
//! Two rules keep that alive and let it fall quiet:
//!
//! - The last credit goes only to a packet that grants some. So the two sides are never both
//!   without credit unless a grant is on its way.
//! - A packet is owed, if only to carry a grant, once the peer is down to half of the receives.
//!   With three or more, one such packet never provokes another.

use crate::channel::wire::Violation;

/// One side's account of posted receives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Window {
    least: u16,
    most: u16,
    /// How many receives should be posted.
    target: u16,
    posted: u16,
    /// How many of the posted receives the peer has been told of.
    granted: u16,
    /// How many of the peer's receives this side may fill.
    credit: u16,
    /// How many packets the peer wants, so as to get its buffers back.
    reclaimed: u16,
    /// Packets that have arrived since the last review.
    arrivals: u16,
}

impl Window {
    /// The fewest receives that a side may keep posted.
    pub const SMALLEST: u16 = 3;

    /// A window that starts at `least` receives and can grow to `most`, with none posted yet.
    pub fn new(least: u16, most: u16) -> Self {
        let least = least.max(Self::SMALLEST);
        let most = most.max(least);
        Self {
            least,
            most,
            target: least,
            posted: 0,
            granted: 0,
            credit: 0,
            reclaimed: 0,
            arrivals: 0,
        }
    }

    /// How many receives are posted.
    pub const fn posted(&self) -> u16 {
        self.posted
    }

    /// How many of the peer's receives this side may fill.
    pub const fn credit(&self) -> u16 {
        self.credit
    }

    /// How many more receives should be posted.
    pub const fn vacancies(&self) -> u16 {
        self.target.saturating_sub(self.posted)
    }

    /// One more receive is posted, or will be before the next packet leaves.
    pub const fn post(&mut self) {
        self.posted = self.posted.saturating_add(1);
    }

    /// Grants the receives that the peer has not been told of, and says how many they are.
    pub const fn advertise(&mut self) -> u16 {
        let fresh = self.posted - self.granted;
        self.granted = self.posted;
        fresh
    }

    /// Takes the credits of the peer's hello.
    pub const fn open(&mut self, credits: u16) {
        self.credit = credits;
    }

    /// A packet has filled a receive and brought `credits`.
    pub fn arrive(&mut self, credits: u16) -> Result<(), Violation> {
        let granted = self.granted.checked_sub(1).ok_or(Violation::Credit)?;
        self.credit = self.credit.checked_add(credits).ok_or(Violation::Credit)?;
        self.granted = granted;
        self.posted -= 1;
        self.arrivals = self.arrivals.saturating_add(1);
        Ok(())
    }

    /// Whether a packet may leave now.
    pub const fn can_send(&self) -> bool {
        self.credit > 1 || (self.credit == 1 && self.posted > self.granted)
    }

    /// Whether a packet should leave as soon as it may, even an empty one.
    pub const fn owes_packet(&self) -> bool {
        let low = self.posted > self.granted && self.granted <= self.posted / 2;
        low || (self.reclaimed > 0 && self.credit > 1)
    }

    /// Spends a credit on a packet and gives the grant that it must carry, if one may leave.
    pub const fn depart(&mut self) -> Option<u16> {
        if !self.can_send() {
            return None;
        }
        self.credit -= 1;
        self.reclaimed = self.reclaimed.saturating_sub(1);
        Some(self.advertise())
    }

    /// The peer has packets that wait for credit.
    pub fn grow(&mut self) {
        self.target = self.target.saturating_mul(2).min(self.most);
    }

    /// Whether it holds more than its least, and so needs a [`review`](Self::review) now and then.
    pub const fn is_grown(&self) -> bool {
        self.target > self.least || self.posted > self.least
    }

    /// Shrinks a window that has not been filled once since the last review, and says whether it
    /// now aims at its least.
    ///
    /// A posted receive cannot be taken back: only a packet from the peer frees its buffer.
    pub fn review(&mut self) -> bool {
        if core::mem::take(&mut self.arrivals) < self.target {
            self.target = self.least;
        }
        self.target == self.least
    }

    /// The peer asks for `count` packets, empty or not.
    pub const fn reclaim(&mut self, count: u16) {
        self.reclaimed = count;
    }
}
