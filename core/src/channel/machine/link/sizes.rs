//! Short packets while a channel is idle, and long ones under load.
//!
//! Each receiver decides for its own direction. It says that packets may be longer only when no short
//! receive is posted any more, and posts a short one again only when the peer has said that the last
//! long packet has left. So a packet always fits the receive that it meets.

use super::Link;
use crate::ExposureId;
use crate::channel::Memory;
use crate::channel::parts::{Direction, Spares};
use crate::channel::wire::{Frame, Header, Hello, Violation};

/// What the peer has been told of this side's receives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
enum Told {
    #[default]
    Short,
    /// Still that they are short, but those that are posted from now on are long.
    Lengthening,
    Long,
    /// To send short packets again, which it has yet to confirm.
    Shortening,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub(super) struct Sizes {
    told: Told,
    /// The longest packet that the peer takes, and what its hello said.
    peer: u32,
    peer_idle: u32,
}

impl Link {
    pub(super) fn open_sizes(&mut self, hello: &Hello) {
        (self.sizes.peer, self.sizes.peer_idle) = (hello.packet, hello.packet);
        self.fit_packets();
    }

    /// Whether packets are shorter than this side could make them, and that may change.
    pub(super) fn is_cramped(&self) -> bool {
        self.outgoing.room + Header::LENGTH < self.config.packet as usize
            && self.has(Hello::RESIZING)
    }

    fn peer_takes_more(&self) -> bool {
        self.sizes.peer.min(self.config.packet) > self.config.base_packet()
    }

    /// Whether the peer has made room for packets that only the outbound burst block can hold.
    pub fn is_invited(&self) -> bool {
        self.sizes.peer > self.sizes.peer_idle && self.peer_takes_more()
    }

    /// Goes on to long packets in each direction that is ready for them.
    pub fn lengthen(&mut self) {
        if self.sizes.told == Told::Lengthening {
            self.blocks.park(Direction::Inbound);
            if self.blocks.is_wide(Direction::Inbound) {
                self.sizes.told = Told::Long;
                self.tell(Frame::Resize { size: self.config.packet });
            }
        }
        if self.peer_takes_more() {
            self.blocks.park(Direction::Outbound);
        }
        self.fit_packets();
    }

    fn fit_packets(&mut self) {
        let long = self.blocks.is_parked(Direction::Outbound);
        let own = if long { self.config.packet } else { self.config.base_packet() };
        self.outgoing.room = own.min(self.sizes.peer) as usize - Header::LENGTH;
    }

    /// The peer's packets wait for credit, or are shorter than it would like.
    #[inline(never)]
    pub(super) fn on_starved(&mut self) {
        self.window.grow();
        let can = self.has(Hello::RESIZING) && self.config.base_packet() < self.config.packet;
        if can && self.sizes.told <= Told::Lengthening {
            self.sizes.told = Told::Lengthening;
            self.lengthen();
        }
    }

    pub fn on_resize(
        &mut self,
        size: u32,
        spares: &mut Spares,
        memory: &mut dyn Memory,
    ) -> Result<(), Violation> {
        if !Hello::PACKETS.contains(&size) {
            return Err(Violation::Limits);
        } else if self.outgoing.holds_answer() {
            return Err(Violation::Order);
        }
        let shorter = size < core::mem::replace(&mut self.sizes.peer, size);
        self.lengthen();
        if shorter {
            self.mark(Frame::Resized, spares, memory);
            self.outgoing.seal_answer();
        }
        Ok(())
    }

    pub fn on_resized(&mut self) -> Result<(), Violation> {
        if self.sizes.told != Told::Shortening {
            return Err(Violation::Order);
        }
        self.sizes.told = Told::Short;
        self.reclaim();
        Ok(())
    }

    /// Goes back to the base block's receives, and asks for the packets that free the others.
    fn reclaim(&mut self) {
        self.blocks.unpark(Direction::Inbound);
        // Receives complete in order, so this many packets free every buffer of the burst block.
        if self.blocks.is_bursting(Direction::Inbound) && self.outgoing.control.is_empty() {
            self.tell(Frame::Reclaim { count: self.window.posted() });
        }
    }

    /// Whether it holds more than it does when idle.
    pub fn is_grown(&self) -> bool {
        self.window.is_grown() || self.blocks.needs_review()
    }

    /// Shrinks what a burst has grown, and gives the blocks that are no longer needed.
    pub fn review(&mut self) -> [Option<ExposureId>; 2] {
        match (self.window.review(), self.sizes.told) {
            (true, Told::Short | Told::Lengthening) => {
                self.sizes.told = Told::Short;
                self.reclaim();
            }
            (true, Told::Long) => {
                self.sizes.told = Told::Shortening;
                self.tell(Frame::Resize { size: self.config.base_packet() });
            }
            _ => {}
        }
        self.lengthen();
        let needed = self.is_invited()
            || (self.peer_takes_more() && self.blocks.is_in_demand(Direction::Outbound));
        if !needed && self.outgoing.is_empty() {
            self.blocks.unpark(Direction::Outbound);
            self.fit_packets();
        }
        let outbound = self.staged.is_none().then(|| self.blocks.review(Direction::Outbound));
        [self.blocks.review(Direction::Inbound), outbound.flatten()]
    }
}
