//! What has been accepted and has not left yet.
//!
//! Data is encoded at once into *bodies*, each the frames of one future packet. Whatever is sent
//! between two flushes, or while credit is short, thus shares packets, and nothing ever waits for
//! company. Control frames have a queue of their own, which goes first.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;

use crate::channel::Block;
use crate::channel::wire::Frame;

/// Where a body's bytes are.
#[derive(Debug, Clone, PartialEq, Eq, Hash, smart_default::SmartDefault)]
pub enum Home {
    /// In the free slot that its packet is expected to get, from `start` in `block` on.
    Slot { slot: u16, block: Block, start: usize },
    #[default]
    Heap(Vec<u8>),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub struct Body {
    pub home: Home,
    pub length: usize,
    /// How many numbered frames end in it.
    pub numbered: u32,
    /// Whether somebody waits for it to be acknowledged.
    pub urgent: bool,
    /// Whether it holds a chunk of a pulled message.
    pub chunk: bool,
    /// Whether it holds a part of the stream, and whether it holds the goodbye.
    pub stream: bool,
    pub goodbye: bool,
}

/// The most that some packets hold, of the things whose delivery somebody can wait for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub enum Cargo {
    #[default]
    Nothing,
    Goodbye,
    Messages,
    Stream,
}

impl Body {
    /// Takes in what is known of the body that follows it in its packet.
    pub const fn absorb(&mut self, next: &Self) {
        self.length += next.length;
        self.numbered += next.numbered;
        self.urgent |= next.urgent;
        self.chunk |= next.chunk;
        self.stream |= next.stream;
        self.goodbye |= next.goodbye;
    }

    pub fn cargo(&self) -> Cargo {
        match self.numbered {
            _ if self.stream => Cargo::Stream,
            0 => Cargo::Nothing,
            1 if self.goodbye => Cargo::Goodbye,
            _ => Cargo::Messages,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Entry {
    /// With the room that it had.
    Body(Body, usize),
    /// An offer keeps its place here while its buffer is being registered.
    Offer(u16),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub struct Outgoing {
    pub control: VecDeque<Frame>,
    sealed: VecDeque<Entry>,
    /// The last body, and how much more it takes.
    pub open: Body,
    left: usize,
    /// The length of a full body. One that was begun earlier keeps what it had.
    pub room: usize,
    /// How much more room may be sealed before senders must wait.
    allowance: isize,
    /// How many bodies must leave for the last `Resized` to have left.
    ahead_of_answer: usize,
}

impl Outgoing {
    pub fn new(allowance: usize) -> Self {
        Self { allowance: allowance as isize, ..Self::default() }
    }

    pub const fn is_full(&self) -> bool {
        self.allowance <= 0
    }

    /// About how much payload can be added before it is full.
    pub fn space(&self) -> usize {
        (self.allowance.max(0) as usize).div_ceil(self.room) * (self.room - Frame::SHORT)
    }

    /// Whether no body is sealed or begun.
    pub fn is_empty(&self) -> bool {
        self.sealed.is_empty() && self.open.length == 0 && self.left == 0
    }

    /// How much more the open body takes.
    pub const fn left(&self) -> usize {
        self.left
    }

    /// Counts `frame` into the open body, and gives its place there.
    #[inline]
    pub fn reserve(&mut self, frame: Frame) -> usize {
        let length = Frame::SHORT + frame.size();
        self.left -= length;
        self.open.stream |= matches!(frame, Frame::Stream { .. } | Frame::StreamEnd);
        self.open.goodbye |= matches!(frame, Frame::Goodbye);
        self.open.length += length;
        self.open.length - length
    }

    /// Begins a new body, after [`seal`](Self::seal).
    #[inline]
    pub fn start(&mut self, home: Home) {
        (self.open.home, self.left) = (home, self.room);
    }

    /// Says whether there was a body to seal.
    #[inline]
    pub fn seal(&mut self) -> bool {
        let begun = self.open.length > 0;
        if begun {
            let room = self.open.length + mem::take(&mut self.left);
            self.sealed.push_back(Entry::Body(mem::take(&mut self.open), room));
            self.allowance -= room as isize;
        }
        begun
    }

    /// Seals the body that holds a `Resized`.
    pub fn seal_answer(&mut self) {
        self.seal();
        self.ahead_of_answer =
            self.sealed.iter().filter(|it| matches!(it, Entry::Body(..))).count();
    }

    /// Whether that has yet to leave.
    pub const fn holds_answer(&self) -> bool {
        self.ahead_of_answer > 0
    }

    /// How many bodies are sealed, unless the last is not in a slot.
    #[inline]
    pub fn in_slots(&self) -> Option<usize> {
        let in_slot =
            |it: &Entry| matches!(it, Entry::Body(Body { home: Home::Slot { .. }, .. }, _));
        self.sealed.back().is_none_or(in_slot).then_some(self.sealed.len())
    }

    pub fn bodies(&mut self) -> impl Iterator<Item = &mut Body> {
        let sealed = self.sealed.iter_mut();
        sealed
            .filter_map(|it| if let Entry::Body(body, _) = it { Some(body) } else { None })
            .chain([&mut self.open])
    }

    pub fn push_offer(&mut self, id: u16) {
        self.seal();
        self.sealed.push_back(Entry::Offer(id));
    }

    /// The offer that is next in line, if an offer is.
    pub fn next_offer(&self) -> Option<u16> {
        if let Some(&Entry::Offer(id)) = self.sealed.front() { Some(id) } else { None }
    }

    pub fn remove_offer(&mut self, id: u16) {
        if let Some(at) = self.sealed.iter().position(|entry| *entry == Entry::Offer(id)) {
            self.sealed.remove(at);
        }
    }

    /// The body that is next in line, if a body is.
    pub fn next_body(&self) -> Option<&Body> {
        match self.sealed.front() {
            Some(Entry::Body(body, _)) => Some(body),
            Some(Entry::Offer(_)) => None,
            None => Some(&self.open).filter(|body| body.length > 0),
        }
    }

    pub fn cargo(&self) -> Cargo {
        let sealed = self.sealed.iter().map(|entry| match entry {
            Entry::Body(body, _) => body.cargo(),
            Entry::Offer(_) => Cargo::Nothing,
        });
        sealed.fold(self.open.cargo(), Cargo::max)
    }

    /// Whether a packet would have something to carry.
    pub fn is_ready(&self) -> bool {
        !self.control.is_empty() || self.next_body().is_some()
    }

    /// Whether the next body was sealed while packets were shorter, so that others may fit beside it.
    pub fn is_next_short(&self) -> bool {
        matches!(self.sealed.front(), Some(&Entry::Body(_, room)) if room < self.room)
    }

    /// The next body, if it is no longer than `room`.
    pub fn pop(&mut self, room: usize) -> Option<Body> {
        self.next_body().filter(|body| body.length <= room)?;
        if let Some(Entry::Body(body, room)) = self.sealed.pop_front() {
            self.allowance += room as isize;
            self.ahead_of_answer = self.ahead_of_answer.saturating_sub(1);
            return Some(body);
        }
        self.left = 0;
        Some(mem::take(&mut self.open))
    }
}
