//! The memory of one message.

use std::ops::Range;

use bytes::Bytes;

use super::{Parts, Span};
use crate::{Buffer, Buffers, Error, SharedBuffer};

/// What a send or receive on a channel takes, and what its final event gives back.
///
/// A send takes the contents. A receive replaces them, with up to the capacity: make a `Vec` for
/// one with [`Vec::with_capacity`]. The vectored forms are those of [`Buffers`]. Its `Debug` shows no
/// contents, so that logging an event gives nothing away.
#[derive(derive_more::Debug, derive_more::From)]
#[non_exhaustive]
pub enum Payload {
    /// Plain memory. A large message is copied into it through the channel's packets.
    #[debug("Heap({} of {} bytes)", _0.len(), _0.capacity())]
    #[from]
    Heap(Vec<u8>),
    /// Registered memory. A large message is read straight into it, if it is of the channel's domain.
    // No other `Vec` converts, so that `Vec::with_capacity(n)` needs no annotation.
    #[from(Buffers, Buffer, SharedBuffer)]
    #[debug("{_0:?}")]
    Registered(Buffers),
    /// Plain memory that others may share, which can be sent but not filled.
    #[debug("Bytes({} bytes)", _0.len())]
    #[from]
    Bytes(Bytes),
}

/// No memory: an empty message, or what is left of a payload that was leaked.
impl Default for Payload {
    fn default() -> Self {
        Self::Registered(Buffers::None)
    }
}

impl Payload {
    /// The length of the contents.
    pub fn len(&self) -> usize {
        match self {
            Self::Heap(bytes) => bytes.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Registered(buffers) => buffers.len(),
        }
    }

    /// Whether there are no contents.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The contents, unless they are in several pieces or opaque.
    #[inline]
    pub fn as_slice(&self) -> Option<&[u8]> {
        match self {
            Self::Heap(bytes) => Some(bytes),
            Self::Bytes(bytes) => Some(bytes),
            Self::Registered(Buffers::None) => Some(&[]),
            Self::Registered(Buffers::One(buffer)) => Some(buffer),
            Self::Registered(Buffers::Shared(buffer)) => Some(buffer),
            Self::Registered(_) => None,
        }
    }

    /// The contents, unless they are in several pieces, opaque or shared.
    #[inline]
    pub fn as_mut_slice(&mut self) -> Option<&mut [u8]> {
        match self {
            Self::Heap(bytes) => Some(bytes),
            Self::Registered(Buffers::None) => Some(&mut []),
            Self::Registered(Buffers::One(buffer)) => Some(buffer),
            Self::Registered(_) | Self::Bytes(_) => None,
        }
    }

    /// The contents, with no copy unless they are in several pieces. A buffer goes back to its pool
    /// when the last clone is dropped.
    pub fn into_bytes(self) -> Bytes {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Registered(Buffers::One(buffer)) => Bytes::from_owner(buffer),
            Self::Registered(Buffers::Shared(buffer)) => Bytes::from_owner(buffer),
            other => other.into_vec().into(),
        }
    }

    /// The `Vec` that it is, or else a copy of all contents that are not opaque.
    pub fn into_vec(self) -> Vec<u8> {
        if let Self::Heap(bytes) = self {
            return bytes;
        }
        let mut bytes = Vec::with_capacity(self.len());
        self.read(0..self.len(), |part| bytes.extend(part));
        bytes
    }

    /// The buffer, if it is one registered [`Buffer`].
    #[inline]
    pub fn into_buffer(self) -> Option<Buffer> {
        self.into_buffers().into_buffer()
    }

    /// Its registered memory, which for a `Vec` is none.
    pub fn into_buffers(self) -> Buffers {
        if let Self::Registered(buffers) = self { buffers } else { Buffers::None }
    }

    /// Checks that the CPU can read it, as it may have to for any message.
    pub(crate) fn check_copyable(&self) -> Result<(), Error> {
        if let Self::Registered(buffers) = self { buffers.copyable(false) } else { Ok(()) }
    }

    /// How long a message it can take.
    #[inline]
    pub(crate) fn room(&self) -> Result<u32, Error> {
        let room = match self {
            Self::Heap(bytes) => bytes.capacity(),
            Self::Registered(Buffers::One(buffer)) => buffer.capacity(),
            Self::Registered(buffers) => buffers.copyable(true).map(|()| buffers.capacity())?,
            Self::Bytes(_) => return Err(Error::ReadOnlyBuffer),
        };
        Ok(u32::try_from(room).unwrap_or(u32::MAX))
    }

    /// Visits each contiguous part of its contents, or as a `sink` of its capacity.
    ///
    /// A `Vec` is no sink for a device: its spare capacity is not initialised.
    pub(crate) fn spans(&self, sink: bool, mut visit: impl FnMut(Span)) {
        let plain = |it: &[u8]| Span { memory: it.into(), exclusive: false, opaque: false };
        match self {
            Self::Heap(_) | Self::Bytes(_) if sink => {}
            Self::Bytes(bytes) => visit(plain(bytes)),
            Self::Heap(bytes) => visit(plain(bytes)),
            Self::Registered(buffers) => buffers.spans(sink, visit),
        }
    }

    /// Those parts, to be found by their offsets.
    pub(crate) fn parts(&self, sink: bool) -> Parts {
        let mut parts = Parts::default();
        self.spans(sink, |span| parts.push(span));
        parts
    }

    /// Visits what is not opaque of `range` of its contents.
    pub(crate) fn read(&self, range: Range<usize>, mut visit: impl FnMut(&[u8])) {
        match self.as_slice().and_then(|all| all.get(range.clone())) {
            Some(bytes) => visit(bytes),
            // SAFETY: contents are initialised, and a device at most reads them.
            None => unsafe { self.parts(false).read(range, visit) },
        }
    }

    /// Copies in the first part of a message, if this is a `Vec` with room for it.
    #[inline(always)]
    pub(crate) fn start_with(&mut self, bytes: &[u8]) -> bool {
        match self {
            Self::Heap(vec) if bytes.len() <= vec.capacity() => {
                // SAFETY: it has the room, and `bytes` cannot lie in memory that is lent to us.
                unsafe {
                    copy(bytes, vec.as_mut_ptr());
                    vec.set_len(bytes.len());
                }
                true
            }
            _ => false,
        }
    }

    /// Replaces its contents from `offset` on, if it is in one piece that has so many.
    pub(crate) fn continue_with(&mut self, offset: usize, bytes: &[u8]) -> bool {
        match self {
            Self::Heap(vec) => {
                vec.truncate(offset);
                vec.extend_from_slice(bytes);
            }
            Self::Registered(Buffers::One(buffer)) if offset <= buffer.len() => {
                buffer.truncate(offset);
                // The machine has checked the message against the capacity.
                let _ = buffer.extend_from_slice(bytes);
            }
            Self::Registered(_) | Self::Bytes(_) => return false,
        }
        true
    }

    /// Sets its length to that of the message that it now holds.
    #[inline]
    pub(crate) fn filled(&mut self, length: usize) {
        match self {
            Self::Heap(bytes) => bytes.truncate(length),
            Self::Registered(buffers) => _ = buffers.filled(length),
            Self::Bytes(_) => {}
        }
    }
}

/// Copies a word or two in place, for which a call would cost twice as much.
///
/// # Safety
///
/// `to` must be valid for writes of as many bytes, none of which is in `from`.
#[inline]
pub(crate) unsafe fn copy(from: &[u8], to: *mut u8) {
    // SAFETY: the caller's promise. The two words cover the bytes, and may overlap each other.
    unsafe {
        if let (Some(first), Some(last), ..=16) =
            (from.first_chunk(), from.last_chunk(), from.len())
        {
            to.cast::<[u8; 8]>().write(*first);
            to.add(from.len() - 8).cast::<[u8; 8]>().write(*last);
        } else {
            to.copy_from_nonoverlapping(from.as_ptr(), from.len());
        }
    }
}
