//! Memory that one side lends to the other, to read and write as it likes.

use super::context::Context;
use super::shared::{Operation, Role};
use super::state::{Channel, Phase};
use crate::action::Access;
use crate::channel::memory::Purpose;
use crate::channel::parts::{Loan, Source, Stage, Transfer};
use crate::channel::wire::{Frame, OPEN_LIMIT, Violation};
use crate::channel::{Event, Fate, Key, Memory, RemoteHandle};
use crate::work::{Opcode, RemoteMemory, Segment};
use crate::{ExposureId, Interruption, Refusal, WorkError};

/// An open grant of the peer's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Borrowed {
    memory: RemoteMemory,
    access: Access,
    transfers: u32,
    /// Whether it is to be released once they have finished.
    leaving: bool,
}

/// The owner's side.
impl Channel {
    pub(super) fn grant(
        &mut self,
        key: Key,
        length: u32,
        access: Access,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        if !self.link.accepting {
            return Err(self.block(0, cx.shared));
        }
        if access == Access::Local {
            return Err(Refusal::NotAllowed);
        }
        if self.link.grants.len() == OPEN_LIMIT.into() {
            return Err(Refusal::TooManyExposures { limit: OPEN_LIMIT.into() });
        }
        cx.raw.expose(self.id, Purpose::Loan { key, offset: 0 }.context(), length, access)?;
        let mut grant = Loan::new(key, length, access);
        grant.exposing(0);
        let id = self.link.grants.insert(grant) as u16;
        cx.shared.set(key, Operation::Held(self.id, Role::Grant(id)));
        Ok(())
    }

    /// The grant is a control frame, so it is there before any message that holds its handle.
    pub(super) fn announce_grant(
        &mut self,
        id: u16,
        exposure: ExposureId,
        memory: RemoteMemory,
        cx: &mut Context,
    ) {
        let Some(grant) = self.link.grants.get_mut(id.into()) else { return };
        grant.exposed(0, exposure, memory);
        if grant.stage == Stage::Private && self.link.accepting {
            let (key, access) = (grant.key, grant.terms);
            grant.stage = Stage::Open;
            self.link.outgoing.control.push_back(Frame::Grant { id, memory, access });
            let handle = RemoteHandle { memory, id, access };
            cx.emit(Event::Granted { connection: self.id, key, handle });
        } else {
            grant.cut_off();
            self.tend_grant(id, cx);
        }
    }

    /// Says whether the grant was still open.
    pub(super) fn recall(&mut self, id: u16, reason: Interruption, cx: &mut Context) -> bool {
        let Some(grant) = self.link.grants.get_mut(id.into()) else { return false };
        match grant.stage {
            Stage::Private => {
                grant.stage = Stage::Over(Fate::NeverSent);
                grant.error = Some(WorkError::Interrupted { reason, posted: false });
            }
            Stage::Open => {
                grant.stage = Stage::Recalled;
                self.link.outgoing.control.push_back(Frame::Recall { id });
                self.link.upkeep.asking = true;
                self.touch(cx.shared);
            }
            Stage::Recalled => {}
            Stage::Over(_) => return false,
        }
        true
    }

    pub(super) fn on_release(&mut self, id: u16, cx: &mut Context) -> Result<(), Violation> {
        let open = self.link.grants.get_mut(id.into()).filter(|grant| grant.is_with_peer());
        open.ok_or(Violation::Id(id))?.stage = Stage::Over(Fate::Delivered);
        self.tend_grant(id, cx);
        Ok(())
    }

    /// Revokes the key of a grant that is over, and then returns its buffer.
    pub(super) fn tend_grant(&mut self, id: u16, cx: &mut Context) {
        let Some(grant) = self.link.grants.get_mut(id.into()) else { return };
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
            cx.finish(grant.key, Event::Returned { connection: self.id, key: grant.key, result });
        }
        if grant.is_closed() {
            self.link.grants.remove(id.into());
        }
    }

    /// Revokes the key of a grant that the peer has not released.
    pub(super) fn abandon_grant(&mut self, id: u16, reason: Interruption, cx: &mut Context) {
        if let Some(grant) = self.link.grants.get_mut(id.into()).filter(|it| it.is_with_peer()) {
            grant.abandon();
            grant.error = Some(WorkError::Interrupted { reason, posted: true });
            self.tend_grant(id, cx);
        }
    }
}

/// The borrower's side.
impl Channel {
    pub(super) fn on_grant(
        &mut self,
        id: u16,
        memory: RemoteMemory,
        access: Access,
    ) -> Result<(), Violation> {
        if self.link.farewell.heard {
            return Err(Violation::Order);
        }
        if id >= OPEN_LIMIT || self.link.borrowed.get(id.into()).is_some() {
            return Err(Violation::Id(id));
        }
        self.link
            .borrowed
            .put(id.into(), Borrowed { memory, access, transfers: 0, leaving: false });
        Ok(())
    }

    /// The open grant that `handle` lies in.
    fn borrowed(&mut self, handle: RemoteHandle) -> Result<&mut Borrowed, Refusal> {
        self.check_alive()?;
        // Grants end with their attempt, and a message with a handle can overtake the news of that.
        if self.link.was_ready && self.link.phase != Phase::Open {
            return Err(Refusal::Ended);
        }
        let covers = |grant: &&mut Borrowed| {
            let offset = handle.memory.address().checked_sub(grant.memory.address());
            !grant.leaving
                && offset.and_then(|at| grant.memory.slice(at, handle.len())) == Some(handle.memory)
        };
        self.link.borrowed.get_mut(handle.id.into()).filter(covers).ok_or(Refusal::NotGranted)
    }

    pub(super) fn access(
        &mut self,
        key: Key,
        handle: RemoteHandle,
        write: bool,
        segments: &[Segment],
        cx: &mut Context,
        memory: &mut impl Memory,
    ) -> Result<(), Refusal> {
        let grant = self.borrowed(handle)?;
        if !(if write { grant.access.remote_write() } else { grant.access.remote_read() }) {
            return Err(Refusal::NotAllowed);
        }
        let length: u64 = segments.iter().map(|segment| u64::from(segment.length)).sum();
        let length = u32::try_from(length).or(Err(Refusal::TooLong { length, limit: u32::MAX }))?;
        if u64::from(length) > handle.len() {
            return Err(Refusal::RemoteTooShort { length, available: handle.len() as u32 });
        }
        grant.transfers += 1;
        let (source, opcode) =
            (Source::Grant(handle.id), if write { Opcode::Write } else { Opcode::Read });
        self.link.accesses += 1;
        self.link.transfers.push(Transfer::new(key, source, opcode, segments, &[handle.memory]));
        cx.shared.set(key, Operation::Held(self.id, Role::Access));
        self.issue(cx, memory);
        Ok(())
    }

    /// Posts no more of a transfer. Says whether any of it was left to post.
    pub(super) fn cancel_access(
        &mut self,
        key: Key,
        reason: Interruption,
        cx: &mut Context,
        memory: &mut impl Memory,
    ) -> bool {
        let unfinished = self.link.transfers.get_mut(key).filter(|transfer| transfer.has_more());
        let Some(transfer) = unfinished else { return false };
        transfer.interrupt(reason);
        if let Some(transfer) = self.link.transfers.finished(key) {
            self.transferred(&transfer, cx, memory);
        }
        true
    }

    pub(super) fn accessed(
        &mut self,
        id: u16,
        key: Key,
        result: Result<(), WorkError>,
        cx: &mut Context,
    ) {
        self.link.accesses -= 1;
        cx.finish(key, Event::Transferred { connection: self.id, key, result });
        if let Some(grant) = self.link.borrowed.get_mut(id.into()) {
            grant.transfers -= 1;
            if grant.leaving {
                self.give_up_grant(id);
            }
        }
    }

    pub(super) fn release(
        &mut self,
        handle: RemoteHandle,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        self.borrowed(handle)?;
        self.give_up_grant(handle.id);
        self.touch(cx.shared);
        Ok(())
    }

    pub(super) fn give_up_grant(&mut self, id: u16) {
        let Some(grant) = self.link.borrowed.get_mut(id.into()) else { return };
        grant.leaving = true;
        if grant.transfers == 0 {
            self.link.borrowed.take(id.into());
            self.link.outgoing.control.push_back(Frame::Release { id });
        }
    }
}
