//! Memory that this side lends to its peer, to read and write as it likes.
//!
//! A grant of one part is named by its own address and key. Any other is *paged*: the peer is told
//! where each part lies, and a handle counts through them from zero, under a number drawn for the grant.

use super::context::Context;
use super::hub::{Operation, Role};
use crate::action::Access;
use crate::channel::parts::{Layout, Opening, Standing, Table};
use crate::channel::wire::{Frame, Hello, OPEN_LIMIT, PAGE_LIMIT, Violation};
use crate::channel::{Event, Fate, Key, RemoteHandle};
use crate::work::RemoteMemory;
use crate::{Cause, ExposureId, Interruption, Random, Refusal, WorkError};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Grants {
    lent: Table<Opening<Access>>,
    pages: usize,
    /// How many paged grants there have been.
    paged: u64,
}

impl Grants {
    pub const fn pages(&self) -> usize {
        self.pages
    }

    pub fn grant(
        &mut self,
        key: Key,
        layout: Layout<'_>,
        access: Access,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        let (length, count) = (layout.length(), layout.parts().count());
        let length = u32::try_from(length).or(Err(Refusal::TooLong { length, limit: u32::MAX }))?;
        let has_pages = cx.link.has(Hello::PAGES);
        let readable = has_pages && access == Access::RemoteRead && !layout.readable.is_empty();
        let mut grant = Opening::new(key, length, access);
        grant.pages = if readable || count > 1 { count } else { 0 };
        if access == Access::Local {
            return Err(Refusal::NotAllowed);
        } else if access.remote_atomic() && !cx.has_atomics() {
            return Err(Refusal::AtomicsUnsupported);
        } else if self.lent.len() == OPEN_LIMIT.into() {
            return Err(Refusal::TooManyExposures { limit: OPEN_LIMIT.into() });
        } else if count == 0 {
            return Err(Refusal::EmptyBuffer);
        } else if grant.pages > 0 && !has_pages {
            return Err(Refusal::PeerTooOld);
        } else if grant.pages > PAGE_LIMIT - self.pages {
            return Err(Refusal::TooManyPages { limit: PAGE_LIMIT as u32 });
        } else if readable {
            grant.readable = layout.readable.to_vec();
        } else {
            // With room for all, only the first can be refused.
            cx.raw.can_expose(cx.link.id, count)?;
            cx.expose(&mut grant, layout, access)?;
        }
        self.pages += grant.pages;
        let id = self.lent.insert(grant) as u16;
        cx.hub.set(key, Operation::Held(cx.link.id, Role::Grant(id)));
        self.announce(id, cx);
        Ok(())
    }

    pub fn exposed(
        &mut self,
        id: u16,
        offset: u32,
        exposure: ExposureId,
        memory: RemoteMemory,
        cx: &mut Context,
    ) {
        self.lent
            .get_mut(id.into())
            .into_iter()
            .for_each(|it| it.exposed(offset, exposure, memory));
        self.announce(id, cx);
    }

    /// The grant is a control frame, so it is there before any message that holds its handle.
    fn announce(&mut self, id: u16, cx: &mut Context) {
        let Some(grant) = self.lent.get_mut(id.into()) else { return };
        if grant.standing != Standing::Private || !cx.link.is_accepting() {
            grant.cut_off();
            return self.tend(id, cx);
        } else if !grant.is_prepared() {
            return;
        }
        let mut memory = grant.ranges().next().unwrap_or_default();
        if grant.pages > 0 {
            grant.ranges().for_each(|memory| cx.link.tell(Frame::Page { memory }));
            // Pages keep their addresses and keys, so those would not show that a handle is stale.
            self.paged += 1;
            let number = Random::new(cx.now().as_nanos() ^ self.paged.reverse_bits()).draw();
            memory = RemoteMemory::new(0, grant.length.into(), number as u32);
        }
        let (key, access) = (grant.key, grant.terms);
        grant.standing = Standing::Open;
        cx.link.tell(Frame::Grant { id, memory, access });
        cx.touch();
        let handle = RemoteHandle { memory, id, access };
        cx.emit(Event::Granted { connection: cx.link.id, key, handle });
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

    pub fn revoked(
        &mut self,
        id: u16,
        offset: u32,
        result: Result<(), WorkError>,
        cx: &mut Context,
    ) {
        if let Some(grant) = self.lent.get_mut(id.into()) {
            grant.revoked(offset, result);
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

    pub fn out_of_reach(&mut self, leaked: bool, cx: &mut Context) {
        for id in self.lent.indices() {
            self.lent.get_mut(id).into_iter().for_each(|grant| grant.out_of_reach(leaked));
            self.tend(id as u16, cx);
        }
    }

    /// Revokes the keys of a grant that is over, and then returns its buffer.
    fn tend(&mut self, id: u16, cx: &mut Context) {
        let Some(grant) = self.lent.get_mut(id.into()) else { return };
        while let Some(exposure) = grant.next_to_revoke() {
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
            self.pages -= grant.pages;
            self.lent.remove(id.into());
        }
    }

    /// Revokes the key of a grant that the peer has not released.
    pub fn abandon(&mut self, id: u16, reason: Interruption, cx: &mut Context) {
        if let Some(grant) = self.lent.get_mut(id.into()).filter(|it| it.is_with_peer()) {
            // Only the end of the queue pair keeps the peer from reading what has no key of its own.
            if !grant.readable.is_empty() {
                return cx.abort(Cause::Unresponsive);
            }
            grant.abandon();
            grant.error = Some(WorkError::Interrupted { reason, posted: true });
            self.tend(id, cx);
        }
    }
}
