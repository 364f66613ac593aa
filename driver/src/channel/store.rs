//! The channels' memory: the users' payloads while an operation has them, and the packet buffers.

use std::collections::BTreeMap;
use std::io::{IoSlice, IoSliceMut};
use std::mem;
use std::ops::Range;
use std::ptr::NonNull;

use verbatim_core::channel::{Block, Envelope, Key, Memory, Place};
use verbatim_core::failure::{Call, Errno, Failure};

use super::Payload;
use crate::cancel::Watch;
use crate::loans::Loans;
use crate::memory::Span;
use crate::{Allocation, Interruption};

/// Names an operation. Its key is used again at once, and its serial number not for a long time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Pass {
    pub(super) key: Key,
    serial: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    /// A send or a write.
    Source,
    Grant,
    Receive,
    /// A read of this many bytes.
    Read(u32),
    /// A receive that was cancelled while its success was queued. Its message has gone back.
    Undone(Interruption),
    /// A receive whose final event is known to be queued.
    Over,
}

#[derive(Debug)]
pub(super) struct Loan {
    pub(super) payload: Payload,
    pub(super) context: u64,
    pub(super) purpose: Use,
    serial: u32,
}

/// Things leave only on the engine's word. What is here on drop is leaked.
#[derive(Debug, Default)]
pub(crate) struct Store {
    loans: Loans<Loan>,
    serial: u32,
    pub(super) watches: BTreeMap<Key, Vec<Watch>>,
    /// The messages of the receives that are [over](Use::Over).
    pub(super) arrived: BTreeMap<Key, Envelope>,
    blocks: Vec<Option<Allocation>>,
}

impl Store {
    #[inline(always)]
    pub(super) fn lend(&mut self, payload: Payload, context: u64, purpose: Use) -> Pass {
        self.serial = self.serial.wrapping_add(1);
        let key = self.loans.insert(Loan { payload, context, purpose, serial: self.serial });
        Pass { key: Key(key as u32), serial: self.serial }
    }

    #[inline(always)]
    pub(super) const fn vacant_key(&self) -> Key {
        Key(self.loans.vacant_key() as u32)
    }

    /// Whether it is a receive that no cancel has touched or still could.
    #[inline(always)]
    pub(crate) fn is_plain(&self, key: Key) -> bool {
        let loan = self.loans.get(key.0 as usize);
        loan.is_some_and(|loan| matches!(loan.purpose, Use::Receive)) && self.watches.is_empty()
    }

    /// Ends such a receive, which has got `length` bytes.
    #[inline(always)]
    pub(super) fn take_plainly(&mut self, key: Key, length: usize) -> Loan {
        self.loans.remove_after(
            key.0 as usize,
            #[inline(always)]
            |loan| loan.payload.filled(length),
        )
    }

    /// Ends a loan, which the engine has refused or has given its one final event.
    #[inline(always)]
    pub(super) fn take(&mut self, key: Key, leaked: bool) -> Loan {
        if !self.watches.is_empty() {
            self.watches.remove(&key);
        }
        let mut loan = self.loans.remove(key.0 as usize);
        if loan.purpose == Use::Over {
            self.arrived.remove(&key);
        }
        if leaked {
            mem::forget(mem::take(&mut loan.payload));
        }
        loan
    }

    pub(super) fn loan(&mut self, key: Key) -> Option<&mut Loan> {
        self.loans.get_mut(key.0 as usize)
    }

    /// The loan, until its final event is polled.
    pub(super) fn live(&mut self, pass: Pass) -> Option<&mut Loan> {
        self.loan(pass.key).filter(|loan| loan.serial == pass.serial)
    }

    pub(super) fn receives(&self) -> Vec<Key> {
        let receives = self.loans.iter().filter(|(_, loan)| loan.purpose == Use::Receive);
        receives.map(|(key, _)| Key(key as u32)).collect()
    }

    /// Whether a channel can go on if `place` is not registered.
    pub(crate) fn can_do_without(&self, place: Place) -> bool {
        match place {
            Place::Block(block) => block.is_optional(),
            Place::Buffer { key, .. } => (self.loans.get(key.0 as usize))
                .is_some_and(|loan| matches!(loan.purpose, Use::Source | Use::Receive)),
            _ => false,
        }
    }

    /// The memory to register for `place`, which stays put until the engine lets go of it.
    pub(crate) fn memory(&mut self, place: Place, length: usize) -> Result<Span, Failure> {
        let invalid = Failure::new(Call::RegMr, Errno::EINVAL);
        match place {
            Place::Block(Block(index)) => {
                let fresh = Allocation::local(length)?;
                self.blocks.resize_with(self.blocks.len().max(index as usize + 1), || None);
                let memory = fresh.memory();
                // The machine frees a block before it asks for it again. If not, this is the safe way.
                mem::forget(self.blocks[index as usize].replace(fresh));
                Ok(Span { memory, exclusive: true, opaque: false })
            }
            Place::Buffer { key, offset } => {
                let loan = self.loans.get(key.0 as usize).ok_or(invalid)?;
                let sink = matches!(loan.purpose, Use::Receive | Use::Read(_));
                let (range, mut found) = (offset as usize..offset as usize + length, None);
                loan.payload.within(range, sink, |_, part| found = Some(part));
                let memory = found.filter(|part| part.len() == length).ok_or(invalid)?;
                let (opaque, writable) = match &loan.payload {
                    Payload::Registered(it) => {
                        (it.copyable(false).is_err(), it.copyable(true).is_ok())
                    }
                    Payload::Heap(_) => (false, true),
                };
                Ok(Span {
                    memory,
                    opaque,
                    exclusive: sink || (writable && loan.purpose == Use::Grant),
                })
            }
            _ => Err(invalid),
        }
    }

    /// `length` bytes at `offset` in a block, if it has them.
    #[inline]
    pub(super) fn span(&self, block: Block, offset: usize, length: usize) -> Option<NonNull<[u8]>> {
        let memory = self.blocks.get(block.0 as usize)?.as_ref()?.memory();
        (offset.checked_add(length)? <= memory.len()).then(|| {
            // SAFETY: the offset lies inside.
            NonNull::slice_from_raw_parts(unsafe { memory.cast::<u8>().add(offset) }, length)
        })
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.blocks.drain(..).for_each(mem::forget);
    }
}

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
#[derive(Debug)]
pub(super) struct Reach<'a, 'b> {
    pub(super) store: &'a mut Store,
    pub(super) bytes: Bytes<'a, 'b>,
}

impl Memory for Reach<'_, '_> {
    #[inline(always)]
    fn gather(&mut self, buffer: Option<Key>, range: Range<usize>, into: &mut Vec<u8>) {
        match (buffer, &self.bytes) {
            (None, Bytes::Slice(bytes)) => into.extend_from_slice(&bytes[range]),
            _ => self.gather_parts(buffer, range, into),
        }
    }

    #[inline(always)]
    fn scatter(&mut self, buffer: Option<Key>, offset: usize, bytes: &[u8]) {
        match buffer {
            Some(key) => {
                if let Some(loan) = self.store.loans.get_mut(key.0 as usize) {
                    loan.payload.copy_in(offset, bytes);
                }
            }
            None => self.scatter_parts(offset, bytes),
        }
    }

    #[inline]
    fn fill(&mut self, block: Block, offset: usize, bytes: &[u8]) {
        if let Some(mut span) = self.store.span(block, offset, bytes.len()) {
            // SAFETY: the machine fills only a slot that no posted request names.
            unsafe { span.as_mut() }.copy_from_slice(bytes);
        }
    }

    fn free(&mut self, block: Block, leaked: bool) {
        let block = self.store.blocks.get_mut(block.0 as usize).and_then(Option::take);
        if leaked {
            mem::forget(block);
        }
    }
}

impl Reach<'_, '_> {
    fn gather_parts(&mut self, buffer: Option<Key>, mut range: Range<usize>, into: &mut Vec<u8>) {
        match (buffer.and_then(|key| self.store.loan(key)), &self.bytes) {
            (Some(Loan { payload, purpose: Use::Source, .. }), _) => payload.append_to(range, into),
            (Some(loan), _) => loan.payload.append_arrived_to(range, into),
            (None, Bytes::Payload(payload)) => payload.append_to(range, into),
            (None, Bytes::Slices(slices)) => {
                for slice in *slices {
                    let (start, end) = (range.start.min(slice.len()), range.end.min(slice.len()));
                    into.extend_from_slice(&slice[start..end]);
                    range = range.start - start..range.end - end;
                }
            }
            _ => {}
        }
    }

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
