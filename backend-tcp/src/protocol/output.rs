//! Frames on their way to one vectored write.

use smallvec::SmallVec;

use super::{Storage, Window};

/// Copying this much costs less than another entry in the vector.
const COPIED_BELOW: usize = 1024;
/// A write gets no further frame once it has reached one of these.
const ENOUGH_BYTES: usize = 1 << 20;
const ENOUGH_COPIED: usize = 128 << 10;
const ENOUGH_WINDOWS: usize = 32;

/// One entry of the vector.
#[derive(Debug)]
pub enum Piece<'a, S> {
    /// Heads, trailers and copied payloads.
    Bytes(&'a [u8]),
    /// A payload, in its place.
    Memory(&'a Window<'a, S>),
}

/// The bytes of one write.
#[derive(Debug)]
pub struct Output<'a, S> {
    pub(super) bytes: &'a mut Vec<u8>,
    /// Each with the place in `bytes` that it goes before.
    windows: SmallVec<[(usize, Window<'a, S>); 4]>,
    in_windows: usize,
}

impl<'a, S: Storage> Output<'a, S> {
    pub(super) fn new(bytes: &'a mut Vec<u8>) -> Self {
        Self { bytes, windows: SmallVec::new(), in_windows: 0 }
    }

    pub(super) fn push(&mut self, window: Window<'a, S>, must_copy: bool) {
        let range = window.range();
        if must_copy || range.len() < COPIED_BELOW {
            window.storage().load(range, self.bytes);
        } else {
            self.in_windows += range.len();
            self.windows.push((self.bytes.len(), window));
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.in_windows >= ENOUGH_BYTES
            || self.bytes.len() >= ENOUGH_COPIED
            || self.windows.len() >= ENOUGH_WINDOWS
    }

    /// How many bytes it has in all.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.in_windows
    }

    /// All of it, if none lies elsewhere.
    pub fn contiguous(&self) -> Option<&[u8]> {
        self.windows.is_empty().then_some(self.bytes)
    }

    /// Its pieces, in order.
    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_, S>> {
        let mut start = 0;
        let interleaved = self.windows.iter().flat_map(move |(at, window)| {
            let before = std::mem::replace(&mut start, *at)..*at;
            [Piece::Bytes(&self.bytes[before]), Piece::Memory(window)]
        });
        let rest = self.windows.last().map_or(0, |&(at, _)| at);
        interleaved.chain([Piece::Bytes(&self.bytes[rest..])])
    }

    /// A copy of the `length` bytes at `offset`.
    pub fn copy(&self, mut offset: usize, length: usize) -> Vec<u8> {
        let mut copy = Vec::with_capacity(length);
        for piece in self.pieces() {
            let whole = match piece {
                Piece::Bytes(bytes) => 0..bytes.len(),
                Piece::Memory(window) => window.range(),
            };
            let skipped = offset.min(whole.len());
            offset -= skipped;
            let start = whole.start + skipped;
            let range = start..whole.end.min(start + length - copy.len());
            match piece {
                Piece::Bytes(bytes) => copy.extend_from_slice(&bytes[range]),
                Piece::Memory(window) => window.storage().load(range, &mut copy),
            }
        }
        copy
    }
}
