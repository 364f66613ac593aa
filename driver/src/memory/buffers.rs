//! The memory of one operation, whatever its kind and number of pieces.

use std::ptr::NonNull;

use smallvec::SmallVec;
use verbatim_core::work::Segment;

use super::allocation::page_size;
use super::region::Range;
use super::{Mirrors, Span};
use crate::backend::DmaBuf;
use crate::{
    Access, Atomic, Buffer, Domain, Error, ExposedMemory, KeyConfig, OpaqueBuffer, Refusal,
    RemoteMemory, SharedBuffer,
};

/// What an operation takes, and what its final event gives back in the same shape.
#[derive(Debug, Default, derive_more::From)]
#[non_exhaustive]
pub enum Buffers {
    /// No memory: an empty message, or what is left of buffers that were leaked.
    #[default]
    None,
    /// One buffer.
    One(Buffer),
    /// One shared buffer, which can be sent or written but not filled.
    Shared(SharedBuffer),
    /// One opaque buffer.
    Opaque(OpaqueBuffer),
    /// Several buffers, gathered or filled in order.
    Vectored(Vec<Buffer>),
    /// Several of any kind, such as a header of its own before a shared payload.
    Mixed(Vec<Buffers>),
}

/// Gives [`Mixed`](Self::Mixed).
impl<T: Into<Self>> FromIterator<T> for Buffers {
    fn from_iter<I: IntoIterator<Item = T>>(parts: I) -> Self {
        Self::Mixed(parts.into_iter().map(Into::into).collect())
    }
}

/// One contiguous piece.
struct Piece<'a> {
    range: &'a Range,
    contents: usize,
    writable: bool,
    opaque: bool,
}

impl<'a> From<&'a Buffer> for Piece<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Self { range: &buffer.range, contents: buffer.length, writable: true, opaque: false }
    }
}

impl Piece<'_> {
    /// Whether it can be the source of a send or write, or with `room` a sink.
    #[inline]
    fn check(&self, domain: Option<&Domain>, room: Option<usize>) -> Result<(), Error> {
        match room {
            _ if domain != Some(self.range.domain()) => Err(Error::ForeignBuffer),
            Some(_) if !self.writable => Err(Error::ReadOnlyBuffer),
            None if u32::try_from(self.contents).is_err() => {
                Err(Refusal::TooLong { length: self.contents as u64, limit: u32::MAX }.into())
            }
            _ => Ok(()),
        }
    }

    /// Its contents, or with `room` as a sink for up to that many bytes.
    #[inline]
    fn segment(&self, room: Option<usize>) -> Segment {
        self.range.segment(room.unwrap_or(self.contents))
    }
}

/// Several pieces, as a device names them.
pub(crate) type Segments = SmallVec<[Segment; 4]>;

/// What [`Buffers::gather`] does to each piece.
impl Buffer {
    #[inline]
    pub(crate) fn check(&self, domain: Option<&Domain>, room: Option<usize>) -> Result<(), Error> {
        Piece::from(self).check(domain, room)
    }

    #[inline]
    pub(crate) fn segment(&self, room: Option<usize>) -> Segment {
        Piece::from(self).segment(room)
    }
}

impl Buffers {
    /// The buffer, if it is [`One`](Self::One).
    pub fn into_buffer(self) -> Option<Buffer> {
        if let Self::One(buffer) = self { Some(buffer) } else { None }
    }

    /// The length of all contents.
    pub fn len(&self) -> usize {
        self.sum(|piece| piece.contents)
    }

    /// Whether there are no contents.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many bytes a receive or read could put in.
    #[inline]
    pub fn capacity(&self) -> usize {
        if let Self::One(buffer) = self {
            return buffer.capacity();
        }
        self.sum(|piece| if piece.writable { piece.range.len() } else { 0 })
    }

    fn sum(&self, size: impl Fn(&Piece<'_>) -> usize) -> usize {
        let mut total = 0_usize;
        self.for_each(&mut |piece| total = total.saturating_add(size(&piece)));
        total
    }

    #[inline]
    fn for_each<'a>(&'a self, visit: &mut impl FnMut(Piece<'a>)) {
        let whole = |range: &'a Range, writable, opaque| Piece {
            range,
            contents: range.len(),
            writable,
            opaque,
        };
        match self {
            Self::None => {}
            Self::One(buffer) => visit(buffer.into()),
            Self::Shared(buffer) => visit(whole(&buffer.0, false, false)),
            Self::Opaque(buffer) => visit(whole(&buffer.0, true, true)),
            Self::Vectored(buffers) => buffers.iter().for_each(|buffer| visit(buffer.into())),
            Self::Mixed(parts) => parts.iter().for_each(|part| part.for_each(visit)),
        }
    }

    /// Visits the contents of each piece, or as a `sink` all that could be written.
    pub(crate) fn spans(&self, sink: bool, mut visit: impl FnMut(Span)) {
        self.for_each(&mut |Piece { range, contents, writable, opaque }| {
            if writable || !sink {
                let memory = range.memory(if sink { usize::MAX } else { contents });
                visit(Span { memory, exclusive: writable, opaque });
            }
        });
    }

    /// Checks that the CPU can read it, or as a `sink` write it.
    pub(crate) fn copyable(&self, sink: bool) -> Result<(), Error> {
        let mut verdict = Ok(());
        self.for_each(&mut |piece| match piece {
            Piece { opaque: true, .. } => verdict = Err(Error::OpaqueBuffer),
            Piece { writable: false, .. } if sink => verdict = Err(Error::ReadOnlyBuffer),
            _ => {}
        });
        verdict
    }

    /// Puts each piece into `segments`: its contents, or with `room` as a sink for its share of
    /// that many bytes. Says whether one is opaque.
    #[inline]
    pub(crate) fn gather(
        &self,
        domain: Option<&Domain>,
        mut room: Option<usize>,
        segments: &mut Segments,
    ) -> Result<bool, Error> {
        let (mut opaque, mut fault) = (false, None);
        self.for_each(&mut |piece| match piece.check(domain, room) {
            Ok(()) => {
                let segment = piece.segment(room);
                room = room.map(|room| room - segment.length as usize);
                segments.push(segment);
                opaque |= piece.opaque;
            }
            Err(error) => fault = Some(error),
        });
        fault.map_or(Ok(opaque), Err)
    }

    /// The same for pieces of any domain of this host, which are registered in `domain` if need be.
    pub(crate) fn gather_any(
        &self,
        domain: &Domain,
        mut room: Option<usize>,
        segments: &mut Segments,
        mirrors: &mut Mirrors,
    ) -> Result<(), Error> {
        self.try_each(|piece| {
            piece.check(Some(piece.range.domain()), room)?;
            let segment =
                piece.range.segment_in(room.unwrap_or(piece.contents), domain, mirrors)?;
            room = room.map(|room| room - segment.length as usize);
            segments.push(segment);
            Ok(())
        })
    }

    fn try_each<E>(&self, mut visit: impl FnMut(Piece<'_>) -> Result<(), E>) -> Result<(), E> {
        let mut verdict = Ok(());
        self.for_each(&mut |piece| {
            if verdict.is_ok() {
                verdict = visit(piece);
            }
        });
        verdict
    }

    /// Where a peer of `domain` can read the contents, if it can read all of them as they are.
    pub(crate) fn readable(&self, domain: &Domain) -> Vec<RemoteMemory> {
        let mut ranges = Vec::new();
        let all = self.try_each(|Piece { range, contents, .. }| match contents {
            0 => Ok(()),
            _ => range.readable(contents, domain).map(|it| ranges.push(it)).ok_or(()),
        });
        all.map_or(Vec::new(), |()| ranges)
    }

    /// That of its last piece.
    pub(crate) fn domain(&self) -> Option<&Domain> {
        let mut domain = None;
        self.for_each(&mut |piece| domain = Some(piece.range.domain()));
        domain
    }

    /// The contents of each piece, as a device names them.
    pub(crate) fn contents(&self) -> Vec<Segment> {
        let mut segments = Vec::new();
        self.for_each(&mut |piece| segments.push(piece.range.segment(piece.contents)));
        segments
    }

    /// Sets the lengths after a device has put `count` bytes in. Returns how many did not fit.
    #[inline]
    pub(crate) fn filled(&mut self, count: usize) -> usize {
        if let Self::One(buffer) = self { fill(count, buffer) } else { self.all_filled(count) }
    }

    #[inline(never)]
    fn all_filled(&mut self, count: usize) -> usize {
        match self {
            Self::One(buffer) => fill(count, buffer),
            Self::None | Self::Shared(_) => count,
            Self::Opaque(buffer) => count.saturating_sub(buffer.len()),
            Self::Vectored(buffers) => buffers.iter_mut().fold(count, fill),
            Self::Mixed(parts) => parts.iter_mut().fold(count, |count, part| part.filled(count)),
        }
    }

    /// Appends the contents that a device has put in, as far as the CPU can read them.
    pub(crate) fn copy_arrived(&self, into: &mut Vec<u8>, limit: usize) {
        let mut copy = |bytes: &[u8]| into.extend(&bytes[..bytes.len().min(limit - into.len())]);
        match self {
            Self::None | Self::Shared(_) | Self::Opaque(_) => {}
            Self::One(buffer) => copy(buffer),
            Self::Vectored(buffers) => buffers.iter().for_each(|buffer| copy(buffer)),
            Self::Mixed(parts) => parts.iter().for_each(|part| part.copy_arrived(into, limit)),
        }
    }

    /// How many bytes exposing it would open, if it can be exposed.
    pub(crate) fn exposable(&self, key: KeyConfig) -> Result<usize, Error> {
        if matches!(self, Self::Vectored(_) | Self::Mixed(_)) {
            return Err(Error::NotContiguous);
        }
        self.allows(key.access)?;
        key.address.map_or(Ok(()), |it| self.can_lie_at(it)).map(|()| self.len())
    }

    /// Checks that a peer can be given `access` to each piece.
    pub(crate) fn allows(&self, access: Access) -> Result<(), Error> {
        self.try_each(|Piece { range, writable, .. }| {
            let aligned = range.memory(0).addr().get().is_multiple_of(Atomic::WORD as usize);
            if !writable && (access.remote_write() || access.remote_atomic()) {
                Err(Error::ReadOnlyBuffer)
            } else if access.remote_atomic() && !aligned && range.len() > 0 {
                Err(Refusal::Misaligned.into())
            } else {
                Ok(())
            }
        })
    }

    /// A device maps whole pages, so it can give a byte only addresses with that byte's place in one.
    fn can_lie_at(&self, address: u64) -> Result<(), Error> {
        let Some(Span { memory, .. }) = self.front(0) else { return Ok(()) };
        let start = self.dma_buf(memory).map_or(memory.addr().get() as u64, |it| it.offset);
        let page = page_size() as u64;
        match start % page {
            offset if offset == address % page => Ok(()),
            offset => Err(Error::PageOffset { offset: offset as u32 }),
        }
    }

    /// What `part` stands for, if it lies in one of these that is a dma-buf.
    pub(crate) fn dma_buf(&self, part: NonNull<[u8]>) -> Option<DmaBuf<'_>> {
        let mut found = None;
        self.for_each(&mut |piece| found = found.or(piece.range.dma_buf(part)));
        found
    }

    /// The first `length` bytes of the first piece that has room, for a registration of their own.
    pub(crate) fn front(&self, length: usize) -> Option<Span> {
        let mut first = None;
        self.for_each(&mut |Piece { range, writable, opaque, .. }| {
            let span = Span { memory: range.memory(length), exclusive: writable, opaque };
            first = first.or((range.len() > 0).then_some(span));
        });
        first.filter(|span| span.memory.len() == length)
    }

    /// The contents of the buffer at `index`, which a device may be using, or its twin that the device has instead.
    ///
    /// # Safety
    ///
    /// `twin` must give those bytes, or others that last as long as the borrow and that only a device uses.
    pub(crate) unsafe fn exposed(
        &mut self,
        index: usize,
        twin: impl FnOnce(NonNull<[u8]>) -> NonNull<[u8]>,
    ) -> Option<ExposedMemory<'_>> {
        let Buffer { range, length } = match self {
            Self::One(buffer) if index == 0 => buffer,
            Self::Vectored(buffers) => buffers.get_mut(index)?,
            Self::Mixed(parts) => match parts.get_mut(index)? {
                Self::One(buffer) => buffer,
                _ => return None,
            },
            _ => return None,
        };
        // SAFETY: the buffer has these bytes to itself and is borrowed, and the caller vouches for a twin.
        Some(unsafe { ExposedMemory::new(twin(range.memory(*length)), range.domain()) })
    }
}

#[inline]
fn fill(count: usize, buffer: &mut Buffer) -> usize {
    buffer.length = count.min(buffer.capacity());
    count - buffer.length
}
