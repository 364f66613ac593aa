//! What has been accepted and has not left yet.
//!
//! Data is encoded at once into *bodies*, each the frames of one future packet. Whatever is sent
//! between two flushes, or while credit is short, thus shares packets, and nothing ever waits for
//! company. Control frames have a queue of their own, which goes first.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;
use core::ops::Range;

use super::Spares;
use crate::channel::wire::Frame;
use crate::channel::{Key, Memory};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub struct Body {
    pub bytes: Vec<u8>,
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
    #[inline]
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
    Body(Body),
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
    /// The length of a full body.
    room: usize,
    /// How many more bodies may be sealed before senders must wait.
    allowance: isize,
}

impl Outgoing {
    pub fn new(room: usize, bodies: usize) -> Self {
        Self { room, allowance: bodies as isize, ..Self::default() }
    }

    pub const fn room(&self) -> usize {
        self.room
    }

    #[inline]
    pub const fn is_full(&self) -> bool {
        self.allowance <= 0
    }

    /// About how much payload can be added before it is full.
    pub fn space(&self) -> usize {
        self.allowance.max(0) as usize * (self.room - Frame::SHORT)
    }

    /// Adds a message. One that fits a packet is never split, so that its receiver copies it once.
    #[inline]
    pub fn message(
        &mut self,
        tag: u64,
        length: u32,
        from: Option<Key>,
        memory: &mut impl Memory,
        spares: &mut Spares,
    ) {
        let whole = length as usize;
        if Frame::SHORT + whole <= self.left {
            self.head(Frame::Message { tag, length, size: length as u16 });
            memory.gather(from, 0..whole, &mut self.open.bytes);
        } else {
            self.start(spares);
            let size = whole.min(self.left - Frame::SHORT);
            self.head(Frame::Message { tag, length, size: size as u16 });
            memory.gather(from, 0..size, &mut self.open.bytes);
            let gather = |range, into: &mut _| memory.gather(from, range, into);
            self.spread(|size| Frame::More { size }, size..whole, gather, spares);
        }
        self.open.numbered += 1;
    }

    /// Whether a message of `bytes` fits a packet.
    #[inline(always)]
    pub const fn is_small(&self, bytes: &[u8]) -> bool {
        Frame::SHORT + bytes.len() <= self.room
    }

    /// [`message`](Self::message), for one that does.
    #[inline(always)]
    pub fn small_message(&mut self, tag: u64, bytes: &[u8], spares: &mut Spares) {
        if Frame::SHORT + bytes.len() > self.left {
            self.start(spares);
        }
        self.head(Frame::Message { tag, length: bytes.len() as u32, size: bytes.len() as u16 });
        self.open.bytes.extend_from_slice(bytes);
        self.open.numbered += 1;
    }

    /// Adds `range` of a buffer, in as many frames as it takes.
    pub fn spread(
        &mut self,
        frame: impl Fn(u16) -> Frame,
        mut range: Range<usize>,
        mut gather: impl FnMut(Range<usize>, &mut Vec<u8>),
        spares: &mut Spares,
    ) {
        while !range.is_empty() {
            if self.left <= Frame::SHORT {
                self.start(spares);
            }
            let size = range.len().min(self.left - Frame::SHORT);
            self.head(frame(size as u16));
            gather(range.start..range.start + size, &mut self.open.bytes);
            range.start += size;
        }
    }

    /// Adds a short frame that has no payload, behind all data.
    pub fn mark(&mut self, frame: Frame, spares: &mut Spares) {
        if self.left < Frame::SHORT {
            self.start(spares);
        }
        self.head(frame);
    }

    #[inline(always)]
    fn head(&mut self, frame: Frame) {
        let mut head = [0; Frame::SHORT];
        frame.encode(&mut head);
        self.left -= Frame::SHORT + frame.size();
        self.open.stream |= matches!(frame, Frame::Stream { .. } | Frame::StreamEnd);
        self.open.goodbye |= frame == Frame::Goodbye;
        self.open.bytes.extend_from_slice(&head);
    }

    /// Begins a new body.
    pub fn start(&mut self, spares: &mut Spares) {
        self.seal();
        self.open.bytes = spares.take(self.room);
        self.left = self.room;
    }

    fn seal(&mut self) {
        if !self.open.bytes.is_empty() {
            self.sealed.push_back(Entry::Body(mem::take(&mut self.open)));
            self.allowance -= 1;
            self.left = 0;
        }
    }

    pub fn push_offer(&mut self, id: u16) {
        self.seal();
        self.sealed.push_back(Entry::Offer(id));
    }

    /// The offer that is next in line, if an offer is.
    #[inline]
    pub fn next_offer(&self) -> Option<u16> {
        if let Some(&Entry::Offer(id)) = self.sealed.front() { Some(id) } else { None }
    }

    pub fn remove_offer(&mut self, id: u16) {
        if let Some(at) = self.sealed.iter().position(|entry| *entry == Entry::Offer(id)) {
            self.sealed.remove(at);
        }
    }

    /// The length of the body that is next in line, if a body is.
    #[inline]
    fn next_length(&self) -> Option<usize> {
        match self.sealed.front() {
            Some(Entry::Body(body)) => Some(body.bytes.len()),
            Some(Entry::Offer(_)) => None,
            None => Some(self.open.bytes.len()).filter(|&length| length > 0),
        }
    }

    pub fn cargo(&self) -> Cargo {
        let sealed = self.sealed.iter().map(|entry| match entry {
            Entry::Body(body) => body.cargo(),
            Entry::Offer(_) => Cargo::Nothing,
        });
        sealed.fold(self.open.cargo(), Cargo::max)
    }

    /// Whether a packet would have something to carry.
    #[inline]
    pub fn is_ready(&self) -> bool {
        !self.control.is_empty() || self.next_length().is_some()
    }

    /// The next body, if it is no longer than `room`.
    #[inline]
    pub fn pop(&mut self, room: usize) -> Option<Body> {
        self.next_length().filter(|&length| length <= room)?;
        if let Some(Entry::Body(body)) = self.sealed.pop_front() {
            self.allowance += 1;
            return Some(body);
        }
        self.left = 0;
        Some(mem::take(&mut self.open))
    }
}
