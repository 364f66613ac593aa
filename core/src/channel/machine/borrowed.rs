//! The peer's grants, and this side's reads, writes and atomics on them.

use alloc::vec::Vec;

use smallvec::{SmallVec, smallvec};

use super::context::Context;
use super::hub::{Operation, Role};
use crate::action::Access;
use crate::channel::parts::{Source, Table, Transfer};
use crate::channel::wire::{Frame, Hello, OPEN_LIMIT, PAGE_LIMIT, Violation};
use crate::channel::{Event, Key, RemoteHandle};
use crate::work::{Atomic, Opcode, RemoteMemory, Segment};
use crate::{Interruption, Refusal};

/// The pages of a grant, each with the offset at which it ends.
type Pages = Vec<(u64, RemoteMemory)>;

/// An open grant of the peer's.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Loan {
    memory: RemoteMemory,
    pages: Pages,
    access: Access,
    transfers: u32,
    /// Whether it is to be released once they have finished.
    leaving: bool,
}

impl Loan {
    /// Where a part of it lies.
    fn locate(&self, part: RemoteMemory) -> SmallVec<[RemoteMemory; 1]> {
        if self.pages.is_empty() {
            return smallvec![part];
        }
        let start = part.address() - self.memory.address();
        let pages = &self.pages[self.pages.partition_point(|&(end, _)| end <= start)..];
        let overlap = |&(end, page): &(u64, RemoteMemory)| {
            let (base, stop) = (end - page.len(), end.min(start + part.len()));
            let from = base.max(start);
            page.slice(from - base, stop.checked_sub(from).filter(|&length| length > 0)?)
        };
        pages.iter().map_while(overlap).collect()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Borrowed {
    loans: Table<Loan>,
    /// The pages of the next grant, and how many there are with those of the open ones.
    coming: Pages,
    pages: usize,
    /// How many of the user's reads and writes are under way.
    accesses: u32,
}

/// Grants end with their attempt, and a message with a handle can overtake the news of that.
fn check_usable(cx: &Context) -> Result<(), Refusal> {
    cx.link.check_alive()?;
    if cx.link.was_ready() && !cx.link.is_open() { Err(Refusal::Ended) } else { Ok(()) }
}

impl Borrowed {
    pub const fn is_quiet(&self) -> bool {
        self.accesses == 0
    }

    pub fn on_page(&mut self, page: RemoteMemory, cx: &Context) -> Result<(), Violation> {
        if !cx.link.has(Hello::PAGES) || self.pages == PAGE_LIMIT {
            return Err(Violation::Order);
        }
        let end = self.coming.last().map_or(0, |last| last.0).checked_add(page.len());
        self.coming.push((end.filter(|_| !page.is_empty()).ok_or(Violation::Length)?, page));
        self.pages += 1;
        Ok(())
    }

    pub fn on_grant(
        &mut self,
        id: u16,
        memory: RemoteMemory,
        access: Access,
        cx: &Context,
    ) -> Result<(), Violation> {
        if cx.link.farewell.is_peer_done() {
            return Err(Violation::Order);
        }
        if id >= OPEN_LIMIT || self.loans.get(id.into()).is_some() {
            return Err(Violation::Id(id));
        }
        let pages = core::mem::take(&mut self.coming);
        if pages.last().is_some_and(|&(end, _)| end != memory.len()) {
            return Err(Violation::Length);
        }
        self.loans.put(id.into(), Loan { memory, pages, access, transfers: 0, leaving: false });
        Ok(())
    }

    /// The open grant that `handle` lies in.
    fn covering(&mut self, handle: RemoteHandle, cx: &Context) -> Result<&mut Loan, Refusal> {
        check_usable(cx)?;
        let covers = |grant: &&mut Loan| {
            let offset = handle.memory.address().checked_sub(grant.memory.address());
            !grant.leaving
                && offset.and_then(|at| grant.memory.slice(at, handle.len())) == Some(handle.memory)
        };
        self.loans.get_mut(handle.id.into()).filter(covers).ok_or(Refusal::NotGranted)
    }

    pub fn access(
        &mut self,
        key: Key,
        handle: RemoteHandle,
        (opcode, operands): (Opcode, [u64; 2]),
        segments: &[Segment],
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        if opcode.is_atomic() && cx.link.is_open() && !cx.has_atomics() {
            return Err(Refusal::AtomicsUnsupported);
        }
        let grant = self.covering(handle, cx)?;
        if !grant.access.allows(opcode) {
            return Err(Refusal::NotAllowed);
        }
        let length: u64 = segments.iter().map(|segment| u64::from(segment.length)).sum();
        let length = u32::try_from(length).or(Err(Refusal::TooLong { length, limit: u32::MAX }))?;
        if u64::from(length) > handle.len() {
            return Err(Refusal::RemoteTooShort { length, available: handle.len() as u32 });
        }
        let remote = grant.locate(handle.memory);
        let is_word = |&first| Atomic::fits(first, segments.len() as u32, length.into());
        if opcode.is_atomic() && !remote.first().is_some_and(is_word) {
            return Err(Refusal::Misaligned);
        }
        grant.transfers += 1;
        let mut transfer =
            Transfer::new(key, Source::Grant(Some(handle.id)), opcode, segments, &remote);
        transfer.operands = operands;
        self.start(transfer, cx);
        Ok(())
    }

    /// On iWARP a write completes as soon as the local TCP has it, so there this takes a read.
    pub fn confirm(&mut self, key: Key, cx: &mut Context) -> Result<(), Refusal> {
        check_usable(cx)?;
        if cx.link.is_open() && cx.info().is_some_and(|it| it.is_iwarp() && it.reads.issued > 0) {
            self.start(Transfer::knock(key), cx);
        } else {
            cx.finish(key, Event::Transferred { connection: cx.link.id, key, result: Ok(()) });
        }
        Ok(())
    }

    fn start(&mut self, transfer: Transfer, cx: &mut Context) {
        self.accesses += 1;
        cx.hub.set(transfer.key, Operation::Held(cx.link.id, Role::Access));
        cx.link.transfers.push(transfer);
    }

    /// Posts no more of a transfer. Says whether any of it was left to post.
    pub fn cancel_access(&mut self, key: Key, reason: Interruption, cx: &mut Context) -> bool {
        let unfinished = cx.link.transfers.get_mut(key).filter(|transfer| transfer.has_more());
        let Some(transfer) = unfinished else { return false };
        transfer.interrupt(reason);
        if let Some(transfer) = cx.link.transfers.finished(key)
            && let Source::Grant(id) = transfer.source
        {
            self.accessed(id, &transfer, cx);
        }
        true
    }

    pub fn accessed(&mut self, id: Option<u16>, transfer: &Transfer, cx: &mut Context) {
        let (key, result) = (transfer.key, transfer.error.map_or(Ok(()), Err));
        cx.touch();
        self.accesses -= 1;
        cx.finish(key, Event::Transferred { connection: cx.link.id, key, result });
        if let Some(id) = id
            && let Some(grant) = self.loans.get_mut(id.into())
        {
            grant.transfers -= 1;
            if grant.leaving {
                self.give_up(id, cx);
            }
        }
    }

    pub fn release(&mut self, handle: RemoteHandle, cx: &mut Context) -> Result<(), Refusal> {
        self.covering(handle, cx)?;
        self.give_up(handle.id, cx);
        cx.touch();
        Ok(())
    }

    pub fn give_up(&mut self, id: u16, cx: &mut Context) {
        let Some(grant) = self.loans.get_mut(id.into()) else { return };
        grant.leaving = true;
        if grant.transfers == 0 {
            self.pages -= grant.pages.len();
            self.loans.take(id.into());
            cx.link.tell(Frame::Release { id });
        }
    }
}
