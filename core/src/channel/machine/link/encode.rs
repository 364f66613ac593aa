//! Turns data into packets.
//!
//! A body that can leave at the next flush is encoded straight into the free slot that its packet
//! will get. One that has to wait for credit or a slot is kept on the heap, and so is one whose slot
//! turns out to be needed for another packet first.

use core::mem;
use core::ops::Range;

use super::Link;
use crate::channel::parts::{Body, Direction, Home, Spares};
use crate::channel::wire::{Flags, Frame, Header};
use crate::channel::{Block, Key, Memory};

/// Where a payload is.
#[derive(Debug, Clone, Copy)]
pub(in crate::channel::machine) enum Origin<'a> {
    Buffer(Option<Key>),
    Bytes(&'a [u8]),
}

/// A packet that lacks only its header, which goes at `start` in `block`.
#[derive(Debug)]
pub(in crate::channel::machine) struct Composed {
    pub slot: u16,
    pub block: Block,
    pub start: usize,
    pub length: u32,
    pub body: Body,
}

impl Link {
    /// Adds a message. One that fits a packet is never split, so that its receiver copies it once.
    #[inline(always)]
    pub fn message(
        &mut self,
        tag: u64,
        length: u32,
        from: Option<Key>,
        spares: &mut Spares,
        memory: &mut (impl Memory + ?Sized),
    ) {
        let (whole, from) = (length as usize, Origin::Buffer(from));
        if Frame::SHORT + whole > self.outgoing.left() {
            self.start_body(spares);
        }
        let size = whole.min(self.outgoing.left() - Frame::SHORT);
        self.append(Frame::Message { tag, length, size: size as u16 }, from, 0, memory);
        if size < whole {
            self.spread(|size| Frame::More { size }, from, size..whole, spares, memory);
        }
        self.outgoing.open.numbered += 1;
    }

    /// Adds `range` of a payload, in as many frames as it takes.
    #[inline(never)]
    pub fn spread(
        &mut self,
        frame: impl Fn(u16) -> Frame,
        from: Origin<'_>,
        mut range: Range<usize>,
        spares: &mut Spares,
        memory: &mut (impl Memory + ?Sized),
    ) {
        while !range.is_empty() {
            if self.outgoing.left() <= Frame::SHORT {
                self.start_body(spares);
            }
            let size = range.len().min(self.outgoing.left() - Frame::SHORT);
            self.append(frame(size as u16), from, range.start, memory);
            range.start += size;
        }
    }

    /// Adds a short frame that has no payload, behind all data.
    pub fn mark(&mut self, frame: Frame, spares: &mut Spares, memory: &mut dyn Memory) {
        if self.outgoing.left() < Frame::SHORT {
            self.start_body(spares);
        }
        self.append(frame, Origin::Bytes(&[]), 0, memory);
    }

    #[inline(always)]
    fn append(
        &mut self,
        frame: Frame,
        from: Origin<'_>,
        offset: usize,
        memory: &mut (impl Memory + ?Sized),
    ) {
        let (mut head, range) = ([0; Frame::SHORT], offset..offset + frame.size());
        frame.encode(&mut head);
        let at = self.outgoing.reserve(frame);
        match (&mut self.outgoing.open.home, from) {
            (&mut Home::Slot { block, start, .. }, Origin::Buffer(key)) => {
                memory.pack(block, start + at, head, key, range)
            }
            (&mut Home::Slot { block, start, .. }, Origin::Bytes(bytes)) => {
                memory.fill(block, start + at, &head);
                memory.fill(block, start + at + Frame::SHORT, &bytes[range]);
            }
            (Home::Heap(body), from) => {
                body.extend_from_slice(&head);
                match from {
                    Origin::Buffer(key) => memory.gather(key, range, body),
                    Origin::Bytes(bytes) => body.extend_from_slice(&bytes[range]),
                }
            }
        }
    }

    #[inline]
    pub fn start_body(&mut self, spares: &mut Spares) {
        if self.outgoing.seal() && self.is_cramped() {
            self.asking |= Flags::STARVED;
        }
        let home = self.next_slot().unwrap_or_else(|| Home::Heap(spares.take(self.outgoing.room)));
        self.outgoing.start(home);
    }

    #[inline]
    fn next_slot(&mut self) -> Option<Home> {
        let ahead = self.outgoing.in_slots()?;
        if !self.outgoing.control.is_empty() || ahead + 1 >= self.window.credit().into() {
            return None;
        }
        let mut depths = if ahead == 0 { self.blocks.depths() } else { self.staged? };
        let slot = self.blocks.foresee(&mut depths)?;
        self.staged = Some(depths);
        let (kind, start) = self.blocks.locate(Direction::Outbound, slot);
        Some(Home::Slot { slot, block: kind.block(self.id), start: start + Header::LENGTH })
    }

    /// Puts control frames and the next body into a free slot, if there is one.
    #[inline(always)]
    pub fn compose(&mut self, spares: &mut Spares, memory: &mut dyn Memory) -> Option<Composed> {
        let slot = self.blocks.take(Direction::Outbound)?;
        let is_home =
            |body: &Body| matches!(body.home, Home::Slot { slot: home, .. } if home == slot);
        if self.staged.is_some()
            && !(self.outgoing.control.is_empty() && self.outgoing.next_body().is_some_and(is_home))
        {
            self.move_to_heap(spares, memory);
        }
        let (kind, start) = self.blocks.locate(Direction::Outbound, slot);
        let (block, mut at) = (kind.block(self.id), start + Header::LENGTH);
        let (end, control) = (at + self.outgoing.room, &mut self.outgoing.control);
        while let Some(frame) = control.front().filter(|frame| at + frame.length() <= end) {
            let mut bytes = [0; Frame::LONG];
            frame.encode(&mut bytes);
            memory.fill(block, at, &bytes[..frame.length()]);
            at += frame.length();
            control.pop_front();
        }
        // Offers pass through the control queue, and what was sent after one must not overtake it.
        // A body always fits alone: packets do not get shorter until it has left.
        let room = match control.is_empty() {
            true if at == start + Header::LENGTH => usize::MAX,
            true => end - at,
            false => 0,
        };
        let mut body = self.outgoing.pop(room).unwrap_or_default();
        match &mut body.home {
            Home::Slot { .. } if self.outgoing.is_empty() => self.staged = None,
            Home::Heap(bytes) if body.length > 0 => {
                memory.fill(block, at, bytes);
                spares.give(mem::take(bytes));
                while self.outgoing.is_next_short()
                    && let Some(mut next) = self.outgoing.pop(end.saturating_sub(at + body.length))
                {
                    if let Home::Heap(bytes) = mem::take(&mut next.home) {
                        memory.fill(block, at + body.length, &bytes);
                        spares.give(bytes);
                    }
                    body.absorb(&next);
                }
            }
            _ => {}
        }
        Some(Composed { slot, block, start, length: (at - start + body.length) as u32, body })
    }

    #[inline(never)]
    fn move_to_heap(&mut self, spares: &mut Spares, memory: &mut dyn Memory) {
        let room = self.outgoing.room;
        for body in self.outgoing.bodies() {
            if let Home::Slot { block, start, .. } = body.home {
                let mut bytes = spares.take(room);
                memory.unpack(block, start..start + body.length, &mut bytes);
                body.home = Home::Heap(bytes);
            }
        }
        self.staged = None;
    }
}
