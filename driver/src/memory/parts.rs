//! Where each byte of a message lies.

use std::ops::Range;
use std::ptr::NonNull;

use smallvec::SmallVec;

/// Part of a loan.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Span {
    pub(crate) memory: NonNull<[u8]>,
    /// Whether it may be written while it is registered.
    pub(crate) exclusive: bool,
    pub(crate) opaque: bool,
}

/// A payload's contiguous parts, each with its offset. They are valid while that is not changed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Parts(SmallVec<[(usize, Span); 4]>);

// SAFETY: these are only addresses, and whoever follows one vouches for it.
unsafe impl Send for Parts {}
// SAFETY: the same.
unsafe impl Sync for Parts {}

impl Parts {
    pub(super) fn push(&mut self, span: Span) {
        let start = self.0.last().map_or(0, |(at, last)| at.saturating_add(last.memory.len()));
        self.0.push((start, span));
    }

    /// The pieces of `range`, each with its offset in that.
    pub(crate) fn within(&self, range: Range<usize>) -> impl Iterator<Item = (usize, Span)> {
        let first = self.0.partition_point(|&(start, _)| start <= range.start).saturating_sub(1);
        let near = self.0[first..].iter().take_while(move |&&(start, _)| start < range.end);
        near.filter_map(move |&(start, span)| {
            let from = range.start.max(start);
            let to = range.end.min(start.saturating_add(span.memory.len()));
            (from < to).then(|| {
                // SAFETY: `from` lies inside the part.
                let first = unsafe { span.memory.cast::<u8>().add(from - start) };
                let memory = NonNull::slice_from_raw_parts(first, to - from);
                (from - range.start, Span { memory, ..span })
            })
        })
    }

    /// Visits what is not opaque of `range`.
    ///
    /// # Safety
    ///
    /// The parts must be valid and initialised, and nothing may write them meanwhile.
    pub(crate) unsafe fn read(&self, range: Range<usize>, mut visit: impl FnMut(&[u8])) {
        for (_, span) in self.within(range).filter(|(_, span)| !span.opaque) {
            // SAFETY: the caller's promise.
            visit(unsafe { span.memory.as_ref() });
        }
    }

    /// Copies `bytes` to `offset`.
    ///
    /// # Safety
    ///
    /// The parts must be valid, initialised and not opaque, and nothing else may use them meanwhile.
    pub(crate) unsafe fn write(&self, offset: usize, bytes: &[u8]) {
        for (at, Span { mut memory, .. }) in self.within(offset..offset + bytes.len()) {
            // SAFETY: the caller's promise.
            unsafe { memory.as_mut() }.copy_from_slice(&bytes[at..at + memory.len()]);
        }
    }
}
