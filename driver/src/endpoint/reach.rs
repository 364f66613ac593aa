//! The copies that the channel machines ask for.

use std::io::{IoSlice, IoSliceMut};
use std::mem;
use std::ops::Range;
use std::ptr::NonNull;

use verbatim_core::channel::{Block, Key, Memory};

use crate::custody::Store;
use crate::journal::Entry;
use crate::memory::{Payload, copy};
use crate::observe::Tap;

/// The bytes that the user holds for the call at hand.
#[derive(Debug)]
pub(super) enum Bytes<'a, 'b> {
    None,
    Slice(&'a [u8]),
    Slices(&'a [IoSlice<'b>]),
    Payload(&'a Payload),
    Sinks(&'a mut [IoSliceMut<'b>]),
}

/// All that the machine can copy to and from during one input.
pub(super) struct Reach<'a, 'b> {
    pub(super) store: &'a mut Store,
    pub(super) tap: &'a mut Tap,
    pub(super) bytes: Bytes<'a, 'b>,
}

impl Memory for Reach<'_, '_> {
    #[inline]
    fn gather(&mut self, buffer: Option<Key>, range: Range<usize>, into: &mut Vec<u8>) {
        self.read(buffer, range, |part| into.extend_from_slice(part));
    }

    #[inline(always)]
    fn scatter(&mut self, buffer: Option<Key>, offset: usize, bytes: &[u8]) {
        match buffer {
            Some(key) => self.store.copy_in(key, offset, bytes),
            None => self.scatter_parts(offset, bytes),
        }
    }

    #[inline]
    fn fill(&mut self, block: Block, offset: usize, bytes: &[u8]) {
        if let Some(mut span) = self.touch(block, offset, bytes.len()) {
            // SAFETY: the machine fills only a slot that no posted request names.
            unsafe { span.as_mut() }.copy_from_slice(bytes);
        }
    }

    #[inline(always)]
    fn pack(
        &mut self,
        block: Block,
        offset: usize,
        head: [u8; 16],
        buffer: Option<Key>,
        range: Range<usize>,
    ) {
        let Some(mut span) = self.touch(block, offset, head.len() + range.len()) else { return };
        // SAFETY: as for `fill`, and no payload lies in a block.
        let (start, mut rest) = unsafe { span.as_mut() }.split_at_mut(head.len());
        start.copy_from_slice(&head);
        self.read(
            buffer,
            range,
            #[inline(always)]
            move |part| {
                if let Some(to) = rest.split_off_mut(..part.len()) {
                    // SAFETY: it is as long as `part`, and borrowed apart from it.
                    unsafe { copy(part, to.as_mut_ptr()) };
                }
            },
        );
    }

    fn unpack(&mut self, block: Block, range: Range<usize>, into: &mut Vec<u8>) {
        if let Some(span) = self.touch(block, range.start, range.len()) {
            // SAFETY: as for `fill`.
            into.extend_from_slice(unsafe { span.as_ref() });
        }
    }

    fn free(&mut self, block: Block, leaked: bool) {
        match self.store.take_block(block) {
            Some(memory) if leaked => mem::forget(memory),
            Some(memory) => self.tap.note(|| Entry::Touched(block, 0..memory.len())),
            None => {}
        }
    }
}

impl Reach<'_, '_> {
    /// `length` bytes at `offset` in a block, for the CPU to use.
    #[inline]
    pub(super) fn touch(
        &mut self,
        block: Block,
        offset: usize,
        length: usize,
    ) -> Option<NonNull<[u8]>> {
        self.tap.note(move || Entry::Touched(block, offset..offset + length));
        self.store.span(block, offset, length)
    }

    #[inline(always)]
    fn read(&mut self, buffer: Option<Key>, mut range: Range<usize>, mut visit: impl FnMut(&[u8])) {
        match (buffer, &self.bytes) {
            (Some(key), _) => self.store.read(key, range, visit),
            (None, Bytes::Payload(payload)) => payload.read(range, visit),
            (None, Bytes::Slice(bytes)) => visit(&bytes[range]),
            (None, Bytes::Slices(slices)) => {
                for slice in *slices {
                    let (start, end) = (range.start.min(slice.len()), range.end.min(slice.len()));
                    visit(&slice[start..end]);
                    range = range.start - start..range.end - end;
                }
            }
            (None, Bytes::None | Bytes::Sinks(_)) => {}
        }
    }

    #[inline(never)]
    fn scatter_parts(&mut self, mut offset: usize, mut bytes: &[u8]) {
        let Bytes::Sinks(sinks) = &mut self.bytes else { return };
        for sink in sinks.iter_mut() {
            let start = offset.min(sink.len());
            let (now, later) = bytes.split_at(bytes.len().min(sink.len() - start));
            sink[start..start + now.len()].copy_from_slice(now);
            (offset, bytes) = (offset - start, later);
        }
    }
}
