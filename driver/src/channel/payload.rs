//! The memory of one message.

use std::fmt;
use std::ops::Range;
use std::ptr::NonNull;

use crate::{Buffer, Buffers, Error, SharedBuffer};

/// What a send or receive on a channel takes, and what its final event gives back.
///
/// A send takes the contents. A receive replaces them, with up to the capacity: make a `Vec` for
/// one with [`Vec::with_capacity`]. The vectored forms are those of [`Buffers`].
#[non_exhaustive]
pub enum Payload {
    /// Plain memory. A large message is copied into it through the channel's packets.
    Heap(Vec<u8>),
    /// Registered memory. A large message is read straight into it, if it is of the channel's domain.
    Registered(Buffers),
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
            Self::Registered(_) => None,
        }
    }

    /// The `Vec` that it is, or else a copy of all contents that are not opaque.
    pub fn into_vec(self) -> Vec<u8> {
        if let Self::Heap(bytes) = self {
            return bytes;
        }
        let mut bytes = Vec::with_capacity(self.len());
        self.append_to(0..self.len(), &mut bytes);
        bytes
    }

    /// The buffer, if it is one registered [`Buffer`].
    #[inline]
    pub fn into_buffer(self) -> Option<Buffer> {
        self.into_buffers().into_buffer()
    }

    /// Its registered memory, which for a `Vec` is none.
    #[inline]
    pub fn into_buffers(self) -> Buffers {
        if let Self::Registered(buffers) = self { buffers } else { Buffers::None }
    }

    /// How long a message it can take.
    pub(super) fn room(&self) -> Result<u32, Error> {
        let room = match self {
            Self::Heap(bytes) => bytes.capacity(),
            Self::Registered(buffers) => buffers.copyable(true).map(|()| buffers.capacity())?,
        };
        Ok(u32::try_from(room).unwrap_or(u32::MAX))
    }

    /// The same, if it is one plain buffer.
    #[inline(always)]
    pub(super) fn plain_room(&self) -> Option<u32> {
        match self {
            Self::Heap(bytes) => bytes.capacity().try_into().ok(),
            Self::Registered(Buffers::One(buffer)) => buffer.capacity().try_into().ok(),
            Self::Registered(_) => None,
        }
    }

    /// Visits each contiguous part of its contents, or as a `sink` of its capacity.
    ///
    /// A `Vec` is no sink for a device: its spare capacity is not initialised.
    pub(super) fn parts(&self, sink: bool, mut visit: impl FnMut(NonNull<[u8]>)) {
        match self {
            Self::Heap(_) if sink => {}
            Self::Heap(bytes) => visit(NonNull::from(&bytes[..])),
            Self::Registered(buffers) => buffers.spans(sink, visit),
        }
    }

    /// Visits the parts of `range`, each with its offset in that.
    pub(super) fn within(
        &self,
        range: Range<usize>,
        sink: bool,
        mut visit: impl FnMut(usize, NonNull<[u8]>),
    ) {
        let mut start = 0_usize;
        self.parts(sink, |part| {
            let end = start.saturating_add(part.len());
            let (from, to) = (range.start.max(start), range.end.min(end));
            if from < to {
                // SAFETY: `from` lies inside the part.
                let first = unsafe { part.cast::<u8>().add(from - start) };
                visit(from - range.start, NonNull::slice_from_raw_parts(first, to - from));
            }
            start = end;
        });
    }

    #[inline]
    pub(super) fn append_to(&self, range: Range<usize>, into: &mut Vec<u8>) {
        match self {
            Self::Registered(buffers) if self.as_slice().is_none() => {
                if buffers.copyable(false).is_ok() {
                    // SAFETY: contents are initialised, and a device at most reads them.
                    self.within(range, false, |_, part| into.extend(unsafe { part.as_ref() }));
                }
            }
            _ => {
                into.extend(self.as_slice().and_then(|bytes| bytes.get(range)).unwrap_or_default())
            }
        }
    }

    /// The same for a part of a message that has been put in, whatever the length says so far.
    pub(super) fn append_arrived_to(&self, range: Range<usize>, into: &mut Vec<u8>) {
        if let Self::Heap(_) = self {
            return self.append_to(range, into);
        }
        // SAFETY: `room` has checked that every part is initialised and this value's alone, and the
        // machine copies only while no read into it is posted.
        self.within(range, true, |_, part| into.extend(unsafe { part.as_ref() }));
    }

    /// Copies in a part of a message. Parts come in order, and may start again from the first.
    #[inline(always)]
    pub(super) fn copy_in(&mut self, offset: usize, bytes: &[u8]) {
        match self {
            Self::Heap(vec) if offset == 0 && bytes.len() <= vec.capacity() => {
                // SAFETY: it has the room, and `bytes` cannot lie in memory that is lent to us.
                unsafe {
                    copy(bytes, vec.as_mut_ptr());
                    vec.set_len(bytes.len());
                }
            }
            Self::Heap(vec) => {
                vec.truncate(offset);
                vec.extend_from_slice(bytes);
            }
            Self::Registered(Buffers::One(buffer)) => {
                buffer.truncate(offset);
                // The machine has checked the message against the capacity.
                let _ = buffer.extend_from_slice(bytes);
            }
            Self::Registered(_) => self.scatter(offset, bytes),
        }
    }

    #[inline(never)]
    fn scatter(&mut self, offset: usize, bytes: &[u8]) {
        self.within(offset..offset + bytes.len(), true, |at, mut part| {
            // SAFETY: `room` has checked that every part is initialised and this value's alone, and
            // the machine copies only while no read into it is posted.
            unsafe { part.as_mut() }.copy_from_slice(&bytes[at..at + part.len()]);
        });
    }

    /// Sets its length to that of the message that it now holds.
    #[inline(always)]
    pub(super) fn filled(&mut self, length: usize) {
        match self {
            Self::Heap(bytes) => bytes.truncate(length),
            Self::Registered(buffers) => _ = buffers.filled(length),
        }
    }
}

/// Copies a word or two in place, for which a call would cost twice as much.
///
/// # Safety
///
/// `to` must be valid for writes of as many bytes, none of which is in `from`.
#[inline(always)]
unsafe fn copy(from: &[u8], to: *mut u8) {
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

/// Shows no contents, so that logging an event gives nothing away.
impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Heap(bytes) => write!(f, "Heap({} of {} bytes)", bytes.len(), bytes.capacity()),
            Self::Registered(buffers) => buffers.fmt(f),
        }
    }
}

impl From<Vec<u8>> for Payload {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self::Heap(bytes)
    }
}

macro_rules! registered {
    ($($type:ty),*) => {$(
        impl From<$type> for Payload {
            #[inline]
            fn from(buffers: $type) -> Self {
                Self::Registered(buffers.into())
            }
        }
    )*};
}

// No other `Vec` converts, so that `Vec::with_capacity(n)` needs no annotation.
registered!(Buffers, Buffer, SharedBuffer);
