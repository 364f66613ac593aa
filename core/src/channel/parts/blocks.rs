//! A channel's pinned packet buffers.
//!
//! The base block holds the idle window of both directions, and lasts as long as the attempt. Each
//! direction has a burst block besides, which is registered under load and given up afterwards.
//! Base slots are always preferred, so a burst block drains by itself once it is not needed.
//!
//! Burst slots can be longer. While a direction relies on that, its base slots are *parked*.

use alloc::vec::Vec;

use crate::ExposureId;
use crate::channel::{Block, ChannelConfig};
use crate::id::ConnectionId;
use crate::work::Segment;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Direction {
    Inbound,
    Outbound,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Base,
    Burst(Direction),
}

impl Kind {
    const ALL: [Self; 3] =
        [Self::Base, Self::Burst(Direction::Inbound), Self::Burst(Direction::Outbound)];

    #[inline]
    const fn index(self) -> usize {
        match self {
            Self::Base => 0,
            Self::Burst(direction) => 1 + direction as usize,
        }
    }

    #[inline]
    pub const fn block(self, connection: ConnectionId) -> Block {
        Block((connection.slot() * Self::ALL.len() + self.index()) as u32)
    }

    pub const fn of(block: Block) -> Self {
        Self::ALL[block.0 as usize % Self::ALL.len()]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
enum State {
    #[default]
    Absent,
    /// Being registered or deregistered.
    Changing,
    Present(ExposureId, Segment),
    /// Registering it failed, and is not tried again before the next review.
    Refused,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
struct Slots {
    base: Vec<u16>,
    burst: Vec<u16>,
    /// Slots below this go back to `base`: all base slots, or none while they are parked.
    boundary: u16,
    parked: Vec<u16>,
    /// How often a burst slot was wanted since the last review.
    demand: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Blocks {
    /// The length of a base slot, and of a burst slot.
    packets: [u32; 2],
    least: u16,
    burst: u16,
    states: [State; 3],
    free: [Slots; 2],
}

impl Blocks {
    pub fn new(config: &ChannelConfig) -> Self {
        let (packets, least) = ([config.base_packet(), config.packet], config.least);
        let free = [(); 2].map(|()| Slots { boundary: least, ..Slots::default() });
        Self { packets, least, burst: config.burst(), states: Default::default(), free }
    }

    /// The length to register, if that block is worth asking for now.
    pub fn request(&mut self, kind: Kind) -> Option<u32> {
        let (slots, packet) = match kind {
            Kind::Base => (self.least * 2, self.packets[0]),
            Kind::Burst(_) => (self.burst, self.packets[1]),
        };
        let state = &mut self.states[kind.index()];
        (*state == State::Absent && slots > 0).then(|| {
            *state = State::Changing;
            u32::from(slots) * packet
        })
    }

    pub fn registered(&mut self, kind: Kind, exposure: ExposureId, whole: Segment) {
        self.states[kind.index()] = State::Present(exposure, whole);
        match kind {
            Kind::Base => {
                self.free.iter_mut().for_each(|free| free.base = (0..self.least).rev().collect());
            }
            Kind::Burst(direction) => {
                self.free[direction as usize].burst =
                    (self.least..self.least + self.burst).rev().collect();
            }
        }
    }

    pub fn gone(&mut self, kind: Kind, failed: bool) {
        self.states[kind.index()] = if failed { State::Refused } else { State::Absent };
    }

    pub fn take(&mut self, direction: Direction) -> Option<u16> {
        let free = &mut self.free[direction as usize];
        free.base.pop().or_else(|| {
            free.demand = free.demand.wrapping_add(1);
            free.burst.pop()
        })
    }

    /// How many outbound slots are free, in the base block and in the burst block.
    #[inline]
    pub fn depths(&self) -> [usize; 2] {
        let free = &self.free[Direction::Outbound as usize];
        [free.base.len(), free.burst.len()]
    }

    /// The outbound slot that would be taken if only `depths` were free. It lowers those.
    #[inline]
    pub fn foresee(&self, [base, burst]: &mut [usize; 2]) -> Option<u16> {
        let free = &self.free[Direction::Outbound as usize];
        let (slots, depth) = if *base > 0 { (&free.base, base) } else { (&free.burst, burst) };
        *depth = depth.checked_sub(1)?;
        slots.get(*depth).copied()
    }

    pub fn give(&mut self, direction: Direction, slot: u16) {
        let free = &mut self.free[direction as usize];
        match slot {
            _ if slot < free.boundary => free.base.push(slot),
            _ if slot < self.least => free.parked.push(slot),
            _ => free.burst.push(slot),
        }
    }

    /// Takes only burst slots from now on, if there are any and they are longer.
    pub fn park(&mut self, direction: Direction) {
        if self.packets[0] < self.packets[1] && self.has_burst(direction) {
            let free = &mut self.free[direction as usize];
            free.parked.append(&mut free.base);
            free.boundary = 0;
        }
    }

    pub fn unpark(&mut self, direction: Direction) {
        let free = &mut self.free[direction as usize];
        free.base.append(&mut free.parked);
        free.boundary = self.least;
    }

    pub const fn is_parked(&self, direction: Direction) -> bool {
        self.free[direction as usize].boundary == 0
    }

    /// Whether every slot that is in use, or will be, is a burst slot.
    pub fn is_wide(&self, direction: Direction) -> bool {
        self.free[direction as usize].parked.len() == self.least.into()
    }

    /// Whether the base slots have been too few for more than a moment since the last review.
    pub fn is_in_demand(&self, direction: Direction) -> bool {
        self.free[direction as usize].demand >= self.least.into()
    }

    const fn has_burst(&self, direction: Direction) -> bool {
        matches!(self.states[Kind::Burst(direction).index()], State::Present(..))
    }

    /// The block that holds a slot, and the slot's offset in it.
    #[inline]
    pub fn locate(&self, direction: Direction, slot: u16) -> (Kind, usize) {
        let [base, burst] = self.packets.map(|it| it as usize);
        match slot.checked_sub(self.least) {
            Some(index) => (Kind::Burst(direction), usize::from(index) * burst),
            None => (Kind::Base, usize::from(direction as u16 * self.least + slot) * base),
        }
    }

    /// All of an inbound slot that was taken.
    #[inline]
    pub fn receive(&self, slot: u16) -> Segment {
        self.segment(Direction::Inbound, slot, self.packets[usize::from(slot >= self.least)])
    }

    /// The first `length` bytes of a slot that was taken.
    pub fn segment(&self, direction: Direction, slot: u16, length: u32) -> Segment {
        let (kind, offset) = self.locate(direction, slot);
        let State::Present(_, whole) = self.states[kind.index()] else { return Segment::default() };
        Segment { address: whole.address.wrapping_add(offset as u64), length, key: whole.key }
    }

    /// Whether a burst block is held, or is not to be asked for.
    pub fn needs_review(&self) -> bool {
        self.states[1..].iter().any(|state| *state != State::Absent)
    }

    /// Whether a burst slot is taken.
    pub fn is_bursting(&self, direction: Direction) -> bool {
        self.has_burst(direction) && self.free[direction as usize].burst.len() < self.burst.into()
    }

    /// The registration to give up, if that burst block has lain unused since the last review.
    pub fn review(&mut self, direction: Direction) -> Option<ExposureId> {
        let in_use = self.is_bursting(direction) || self.is_parked(direction);
        let free = &mut self.free[direction as usize];
        let busy = core::mem::take(&mut free.demand) > 0;
        let state = &mut self.states[Kind::Burst(direction).index()];
        match *state {
            State::Present(exposure, _) if !busy && !in_use => {
                *state = State::Changing;
                free.burst = Vec::new();
                return Some(exposure);
            }
            State::Refused => *state = State::Absent,
            _ => {}
        }
        None
    }
}
