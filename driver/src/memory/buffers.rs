//! The memory of one operation, whatever its kind and number of pieces.

use std::ptr::NonNull;

use smallvec::SmallVec;
use verbatim_core::work::{Queue, Segment};

use super::region::Range;
use crate::endpoint::Leases;
use crate::{Buffer, Domain, Error, ExposedMemory, OpaqueBuffer, Opcode, SharedBuffer, Transfer};

/// What an operation takes, and what its final event gives back in the same shape.
#[derive(Debug, Default)]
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

/// One contiguous piece.
struct Piece<'a> {
    range: &'a Range,
    contents: usize,
    writable: bool,
    opaque: bool,
}

impl<'a> From<&'a Buffer> for Piece<'a> {
    #[inline]
    fn from(buffer: &'a Buffer) -> Self {
        Self { range: &buffer.range, contents: buffer.length, writable: true, opaque: false }
    }
}

impl Piece<'_> {
    /// As the source of a send or write, or with `room` as a sink for up to that many bytes.
    #[inline]
    fn segment(&self, domain: Option<&Domain>, room: Option<usize>) -> Result<Segment, Error> {
        match room {
            _ if domain != Some(self.range.domain()) => Err(Error::ForeignBuffer),
            Some(_) if !self.writable => Err(Error::ReadOnlyBuffer),
            Some(room) => Ok(self.range.segment(room)),
            None if u32::try_from(self.contents).is_err() => {
                Err(crate::Refusal::TooLong { length: self.contents as u64, limit: u32::MAX }
                    .into())
            }
            None => Ok(self.range.segment(self.contents)),
        }
    }
}

/// Several pieces, as a device names them.
#[derive(Default)]
pub(crate) struct Gathered {
    pub(crate) segments: SmallVec<[Segment; crate::Config::MAX_SEGMENTS as usize]>,
    pub(crate) opaque: bool,
}

impl Buffers {
    /// The buffer, if it is [`One`](Self::One).
    #[inline]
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
    pub fn capacity(&self) -> usize {
        self.sum(|piece| if piece.writable { piece.range.len() } else { 0 })
    }

    fn sum(&self, size: impl Fn(&Piece<'_>) -> usize) -> usize {
        let mut total = 0_usize;
        self.for_each(&mut |piece| total = total.saturating_add(size(&piece)));
        total
    }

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
    pub(crate) fn spans(&self, sink: bool, mut visit: impl FnMut(NonNull<[u8]>)) {
        self.for_each(&mut |piece| match sink {
            false => visit(piece.range.memory(piece.contents)),
            true if piece.writable => visit(piece.range.memory(usize::MAX)),
            true => {}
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

    /// What [`gather`](Self::gather) gives for a send or receive of one buffer that suits it.
    #[inline(always)]
    pub(crate) fn sole_segment(&self, domain: &Domain, queue: Queue) -> Option<Segment> {
        let (range, length) = match (self, queue) {
            (Self::One(buffer), Queue::Send) => (&buffer.range, buffer.length),
            (Self::One(buffer), Queue::Receive) => (&buffer.range, buffer.capacity()),
            (Self::Shared(buffer), Queue::Send) => (&buffer.0, buffer.0.len()),
            _ => return None,
        };
        (range.domain() == domain && u32::try_from(length).is_ok()).then(|| range.segment(length))
    }

    /// All pieces as [`Piece::segment`] gives them, with `room` shared out in order.
    pub(crate) fn gather(
        &self,
        domain: Option<&Domain>,
        mut room: Option<usize>,
    ) -> Result<Gathered, Error> {
        let (mut gathered, mut verdict) = (Gathered::default(), Ok(()));
        self.for_each(&mut |piece| match piece.segment(domain, room) {
            Ok(segment) => {
                room = room.map(|room| room - segment.length as usize);
                gathered.segments.push(segment);
                gathered.opaque |= piece.opaque;
            }
            Err(error) => verdict = Err(error),
        });
        verdict.map(|()| gathered)
    }

    /// Sets the lengths to what an operation that has succeeded has put in, if it puts anything.
    #[inline(always)]
    pub(crate) fn succeeded(&mut self, opcode: Opcode, moved: Transfer) {
        if matches!(opcode, Opcode::Receive | Opcode::Read) {
            self.filled(if moved.written { 0 } else { moved.length as usize });
        }
    }

    /// Sets the lengths after a device has put `count` bytes in. Returns how many did not fit.
    #[inline(always)]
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
    pub(crate) fn exposable(&self, remote_write: bool) -> Result<usize, Error> {
        match self {
            Self::Vectored(_) | Self::Mixed(_) => Err(Error::NotContiguous),
            Self::Shared(_) if remote_write => Err(Error::ReadOnlyBuffer),
            _ => Ok(self.len()),
        }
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

    /// The contents of one buffer that a device may be using, or its twin that the device has instead.
    pub(crate) fn exposed<'a>(&'a mut self, leases: &'a Leases) -> Option<ExposedMemory<'a>> {
        let Self::One(Buffer { range, length }) = self else { return None };
        // SAFETY: the buffer has these bytes to itself, and it and the leases are borrowed for as long.
        Some(unsafe {
            ExposedMemory::new(leases.as_exposed(range.memory(*length)), range.domain())
        })
    }
}

/// Part of a loan, which is to have a registration of its own.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Span {
    pub(crate) memory: NonNull<[u8]>,
    /// Whether it may be written while it is registered.
    pub(crate) exclusive: bool,
    pub(crate) opaque: bool,
}

#[inline(always)]
fn fill(count: usize, buffer: &mut Buffer) -> usize {
    buffer.length = count.min(buffer.capacity());
    count - buffer.length
}

macro_rules! conversions {
    ($($variant:ident($type:ty),)*) => {$(
        impl From<$type> for Buffers {
            #[inline]
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        }
    )*};
}

conversions! {
    One(Buffer),
    Shared(SharedBuffer),
    Opaque(OpaqueBuffer),
    Vectored(Vec<Buffer>),
    Mixed(Vec<Buffers>),
}
