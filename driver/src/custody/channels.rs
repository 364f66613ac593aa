//! The channels' memory: the users' payloads while an operation has them, and the packet buffers.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::ptr::NonNull;

use slab::Slab;
use verbatim_core::channel::{Block, Envelope, Key, Place};
use verbatim_core::failure::{Call, Errno, Failure};

use crate::cancel::Watches;
use crate::handle::Pass;
use crate::memory::{Parts, Payload, Span};
use crate::{Allocation, Interruption};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Use {
    /// A send or a write.
    Source,
    Grant,
    Receive,
    /// A read of this many bytes.
    Read(u32),
    Atomic,
    /// A receive that was cancelled while its success was queued. Its message has gone back.
    Undone(Interruption),
    /// A receive whose final event is known to be queued.
    Over,
}

/// The loan of an operation on a channel.
#[derive(Debug)]
pub(crate) struct Parcel {
    pub(crate) payload: Payload,
    pub(crate) context: u64,
    pub(crate) purpose: Use,
    pub(crate) watches: Watches,
    serial: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Store {
    loans: Slab<Parcel>,
    serial: u32,
    /// Of each loan that has been looked into by offset. It can have thousands, and as many looks.
    parts: BTreeMap<Key, Parts>,
    /// The messages of the receives that are [over](Use::Over).
    pub(crate) arrived: BTreeMap<Key, Envelope>,
    blocks: Vec<Option<Allocation>>,
}

impl Store {
    #[inline]
    pub(crate) fn lend(&mut self, payload: Payload, context: u64, purpose: Use) -> Pass {
        self.serial = self.serial.wrapping_add(1);
        let (watches, serial) = (Watches::NONE, self.serial);
        let key = self.loans.insert(Parcel { payload, context, purpose, watches, serial });
        Pass { key: Key(key as u32), serial: self.serial }
    }

    /// Ends a loan, which the engine has refused or has given its one final event, after a last look
    /// at it where it lies.
    #[inline(always)]
    pub(crate) fn take(
        &mut self,
        key: Key,
        leaked: bool,
        look: impl FnOnce(&mut Parcel),
    ) -> (Payload, u64) {
        let parcel = &mut self.loans[key.0 as usize];
        parcel.watches.clear();
        if leaked {
            mem::forget(mem::take(&mut parcel.payload));
        }
        if !self.parts.is_empty() {
            forget_parts(&mut self.parts, key);
        }
        look(parcel);
        let Parcel { payload, context, watches, .. } = self.loans.remove(key.0 as usize);
        mem::forget(watches);
        (payload, context)
    }

    #[inline]
    pub(crate) fn loan(&mut self, key: Key) -> Option<&mut Parcel> {
        self.loans.get_mut(key.0 as usize)
    }

    #[inline]
    pub(crate) fn peek(&self, key: Key) -> Option<&Parcel> {
        self.loans.get(key.0 as usize)
    }

    /// The loan, until its final event is polled.
    pub(crate) fn live(&mut self, pass: Pass) -> Option<&mut Parcel> {
        self.loan(pass.key).filter(|loan| loan.serial == pass.serial)
    }

    pub(crate) fn receives(&self) -> Vec<Key> {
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
                let purpose = self.peek(key).ok_or(invalid)?.purpose;
                let range = offset as usize..offset as usize + length;
                let found = self.parts(key).and_then(|parts| parts.within(range).next());
                let (_, span) = found.filter(|(_, it)| it.memory.len() == length).ok_or(invalid)?;
                Ok(Span { exclusive: span.exclusive && purpose != Use::Source, ..span })
            }
            _ => Err(invalid),
        }
    }

    /// The parts of what a loan gives, or of the room that it has. Neither moves while it lasts.
    fn parts(&mut self, key: Key) -> Option<&Parts> {
        let loan = self.loans.get(key.0 as usize)?;
        let sink = !matches!(loan.purpose, Use::Source | Use::Grant);
        Some(self.parts.entry(key).or_insert_with(|| loan.payload.parts(sink)))
    }

    /// Visits `range` of a message that is to be sent, or of one that has been put in.
    #[inline]
    pub(crate) fn read(&mut self, key: Key, range: Range<usize>, mut visit: impl FnMut(&[u8])) {
        let whole = self.peek(key).and_then(|loan| loan.payload.as_slice());
        if let Some(bytes) = whole.and_then(|whole| whole.get(range.clone())) {
            visit(bytes);
        } else if let Some(parts) = self.parts(key) {
            // SAFETY: registered memory is initialised, and the machine copies only while no read
            // into it is posted.
            unsafe { parts.read(range, visit) };
        }
    }

    /// Copies in a part of a message. Parts come in order, and may start again from the first.
    /// Only what a device has written can lie between two.
    #[inline(always)]
    pub(crate) fn copy_in(&mut self, key: Key, offset: usize, bytes: &[u8]) {
        if !(offset == 0 && self.loan(key).is_some_and(|it| it.payload.start_with(bytes))) {
            self.copy_in_at(key, offset, bytes);
        }
    }

    #[inline(never)]
    fn copy_in_at(&mut self, key: Key, offset: usize, bytes: &[u8]) {
        if self.loan(key).is_some_and(|it| !it.payload.continue_with(offset, bytes))
            && let Some(parts) = self.parts(key)
        {
            // SAFETY: as for `read`, and `Payload::room` has checked that every part is the loan's alone.
            unsafe { parts.write(offset, bytes) };
        }
    }

    pub(crate) fn take_block(&mut self, block: Block) -> Option<Allocation> {
        self.blocks.get_mut(block.0 as usize)?.take()
    }

    /// `length` bytes at `offset` in a block, if it has them.
    #[inline]
    pub(crate) fn span(&self, block: Block, offset: usize, length: usize) -> Option<NonNull<[u8]>> {
        let memory = self.blocks.get(block.0 as usize)?.as_ref()?.memory();
        (offset.checked_add(length)? <= memory.len()).then(|| {
            // SAFETY: the offset lies inside.
            NonNull::slice_from_raw_parts(unsafe { memory.cast::<u8>().add(offset) }, length)
        })
    }
}

#[cold]
fn forget_parts(parts: &mut BTreeMap<Key, Parts>, key: Key) {
    parts.remove(&key);
}

impl Drop for Store {
    fn drop(&mut self) {
        self.loans.drain().for_each(|loan| mem::forget(loan.payload));
        self.blocks.drain(..).for_each(mem::forget);
    }
}
