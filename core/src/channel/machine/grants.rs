//! Memory that one side lends to the other, to read and write as it likes.

use super::context::Context;
use super::hub::{Operation, Role};

use crate::action::Access;
use crate::channel::memory::Purpose;
use crate::channel::parts::{Opening, Source, Standing, Table, Transfer};
use crate::channel::wire::{Frame, Hello, OPEN_LIMIT, Violation};
use crate::channel::{Event, Fate, Key, RemoteHandle};
use crate::device::Atomicity;
use crate::work::{Atomic, Opcode, RemoteMemory, Segment};
use crate::{ExposureId, Interruption, Refusal, WorkError};

/// An open grant of the peer's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Borrowed {
    memory: RemoteMemory,
    access: Access,
    transfers: u32,
    /// Whether it is to be released once they have finished.
    leaving: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Grants {
    lent: Table<Opening<Access>>,
    borrowed: Table<Borrowed>,
    /// How many of the user's reads and writes are under way.
    accesses: u32,
}

fn has_atomics(cx: &Context) -> bool {
    let port = cx.info().and_then(|info| info.attachment);
    cx.link.has(Hello::ATOMICS) && port.is_some_and(|it| it.limits.atomicity != Atomicity::None)
}

/// The owner's side.
impl Grants {
    pub fn grant(
        &mut self,
        key: Key,
        length: u32,
        access: Access,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        if access == Access::Local {
            return Err(Refusal::NotAllowed);
        }
        if access.remote_atomic() && !has_atomics(cx) {
            return Err(Refusal::AtomicsUnsupported);
        }
        if self.lent.len() == OPEN_LIMIT.into() {
            return Err(Refusal::TooManyExposures { limit: OPEN_LIMIT.into() });
        }
        cx.raw.expose(cx.link.id, Purpose::Opening { key, offset: 0 }.context(), length, access)?;
        let mut grant = Opening::new(key, length, access);
        grant.exposing(0);
        let id = self.lent.insert(grant) as u16;
        cx.hub.set(key, Operation::Held(cx.link.id, Role::Grant(id)));
        Ok(())
    }

    /// The grant is a control frame, so it is there before any message that holds its handle.
    pub fn announce(
        &mut self,
        id: u16,
        exposure: ExposureId,
        memory: RemoteMemory,
        cx: &mut Context,
    ) {
        let Some(grant) = self.lent.get_mut(id.into()) else { return };
        grant.exposed(0, exposure, memory);
        if grant.standing == Standing::Private && cx.link.is_accepting() {
            let (key, access) = (grant.key, grant.terms);
            grant.standing = Standing::Open;
            cx.link.tell(Frame::Grant { id, memory, access });
            let handle = RemoteHandle { memory, id, access };
            cx.emit(Event::Granted { connection: cx.link.id, key, handle });
        } else {
            grant.cut_off();
            self.tend(id, cx);
        }
    }

    /// Says whether the grant was still open.
    pub fn recall(&mut self, id: u16, reason: Interruption, cx: &mut Context) -> bool {
        let Some(grant) = self.lent.get_mut(id.into()) else { return false };
        match grant.standing {
            Standing::Private => {
                grant.standing = Standing::Over(Fate::NeverSent);
                grant.error = Some(WorkError::Interrupted { reason, posted: false });
            }
            Standing::Open => {
                grant.standing = Standing::Recalled;
                cx.link.tell(Frame::Recall { id });
                cx.link.ask();
                cx.touch();
            }
            Standing::Recalled => {}
            Standing::Over(_) => return false,
        }
        true
    }

    pub fn on_release(&mut self, id: u16, cx: &mut Context) -> Result<(), Violation> {
        let open = self.lent.get_mut(id.into()).filter(|grant| grant.is_with_peer());
        open.ok_or(Violation::Id(id))?.standing = Standing::Over(Fate::Delivered);
        self.tend(id, cx);
        Ok(())
    }

    pub fn revoked(&mut self, id: u16, result: Result<(), WorkError>, cx: &mut Context) {
        if let Some(grant) = self.lent.get_mut(id.into()) {
            grant.revoked(0, result);
            if grant.is_lent() {
                grant.cut_off();
            }
        }
        self.tend(id, cx);
    }

    pub fn cut_off(&mut self, cx: &mut Context) {
        for id in self.lent.indices() {
            self.lent.get_mut(id).into_iter().for_each(Opening::cut_off);
            self.tend(id as u16, cx);
        }
    }

    /// Revokes the key of a grant that is over, and then returns its buffer.
    fn tend(&mut self, id: u16, cx: &mut Context) {
        let Some(grant) = self.lent.get_mut(id.into()) else { return };
        if let Some(exposure) = grant.next_to_revoke() {
            cx.raw.revoke(exposure);
        }
        if let Some(fate) = grant.take_outcome() {
            let result = match (fate, grant.error) {
                (_, Some(WorkError::Leaked)) => Err(WorkError::Leaked),
                (Fate::Delivered, _) => Ok(()),
                (Fate::NeverSent, error) => Err(error.unwrap_or(WorkError::NotPosted)),
                (Fate::Unknown, Some(error @ WorkError::Interrupted { .. })) => Err(error),
                (Fate::Unknown, _) => Err(WorkError::Flushed),
            };
            let (connection, key) = (cx.link.id, grant.key);
            cx.finish(key, Event::Returned { connection, key, result });
        }
        if grant.is_closed() {
            self.lent.remove(id.into());
        }
    }

    /// Revokes the key of a grant that the peer has not released.
    pub fn abandon(&mut self, id: u16, reason: Interruption, cx: &mut Context) {
        if let Some(grant) = self.lent.get_mut(id.into()).filter(|it| it.is_with_peer()) {
            grant.abandon();
            grant.error = Some(WorkError::Interrupted { reason, posted: true });
            self.tend(id, cx);
        }
    }
}

/// The borrower's side.
impl Grants {
    pub const fn is_quiet(&self) -> bool {
        self.accesses == 0
    }

    pub fn on_grant(
        &mut self,
        id: u16,
        memory: RemoteMemory,
        access: Access,
        cx: &Context,
    ) -> Result<(), Violation> {
        if cx.link.farewell.is_heard() {
            return Err(Violation::Order);
        }
        if id >= OPEN_LIMIT || self.borrowed.get(id.into()).is_some() {
            return Err(Violation::Id(id));
        }
        self.borrowed.put(id.into(), Borrowed { memory, access, transfers: 0, leaving: false });
        Ok(())
    }

    /// The open grant that `handle` lies in.
    fn covering(&mut self, handle: RemoteHandle, cx: &Context) -> Result<&mut Borrowed, Refusal> {
        cx.link.check_alive()?;
        // Grants end with their attempt, and a message with a handle can overtake the news of that.
        if cx.link.was_ready() && !cx.link.is_open() {
            return Err(Refusal::Ended);
        }
        let covers = |grant: &&mut Borrowed| {
            let offset = handle.memory.address().checked_sub(grant.memory.address());
            !grant.leaving
                && offset.and_then(|at| grant.memory.slice(at, handle.len())) == Some(handle.memory)
        };
        self.borrowed.get_mut(handle.id.into()).filter(covers).ok_or(Refusal::NotGranted)
    }

    pub fn access(
        &mut self,
        key: Key,
        handle: RemoteHandle,
        (opcode, operands): (Opcode, [u64; 2]),
        segments: &[Segment],
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        if opcode.is_atomic() && cx.link.is_open() && !has_atomics(cx) {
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
        if opcode.is_atomic() && !Atomic::fits(handle.memory, segments.len() as u32, length.into())
        {
            return Err(Refusal::Misaligned);
        }
        grant.transfers += 1;
        self.accesses += 1;
        let mut transfer =
            Transfer::new(key, Source::Grant(handle.id), opcode, segments, &[handle.memory]);
        transfer.operands = operands;
        cx.link.transfers.push(transfer);
        cx.hub.set(key, Operation::Held(cx.link.id, Role::Access));

        Ok(())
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

    pub fn accessed(&mut self, id: u16, transfer: &Transfer, cx: &mut Context) {
        let (key, result) = (transfer.key, transfer.error.map_or(Ok(()), Err));
        cx.touch();
        self.accesses -= 1;
        cx.finish(key, Event::Transferred { connection: cx.link.id, key, result });
        if let Some(grant) = self.borrowed.get_mut(id.into()) {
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
        let Some(grant) = self.borrowed.get_mut(id.into()) else { return };
        grant.leaving = true;
        if grant.transfers == 0 {
            self.borrowed.take(id.into());
            cx.link.tell(Frame::Release { id });
        }
    }
}
