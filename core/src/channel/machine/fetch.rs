//! Gets an offered message from its sender: by READ where that can be done, and else by a pull.
//!
//! An offer has one fetch at a time. What has come for a receive that is cancelled moves to the
//! channel's own memory, so that no byte crosses twice: a pull goes on into that, and a read is
//! taken up by the next receive where it stopped.

use super::context::Context;
use super::delivery::{Delivery, Progress};
use super::shared::{Message, Operation, Role};
use super::state::{Channel, Phase};
use crate::channel::memory::Purpose;
use crate::channel::parts::{Source, Transfer};
use crate::channel::wire::{Frame, Violation};
use crate::channel::{Key, Memory, ReceiveError};
use crate::failure::{Call, Errno, Failure};
use crate::work::{Opcode, Segment};
use crate::{Cause, Interruption, Refusal, Work, WorkError};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Fetch {
    Idle,
    /// Its receive is being asked for its segments.
    Locating,
    /// Into the buffer of this receive, which may since have been cancelled.
    Read(Key),
    Pull(Sink),
}

/// Where a pull's chunks go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Sink {
    Receive(Key),
    Kept,
    Nowhere,
}

impl Channel {
    /// A receive has matched the offer.
    pub(super) fn fetch_for(&mut self, id: u16, delivery: u32, cx: &mut Context) {
        if let Some(offered) = self.link.offered.get_mut(id.into()) {
            offered.delivery = Some(delivery);
            self.start_fetch(id, cx);
        }
    }

    /// Starts a fetch, if a receive waits for the offer and none is under way.
    pub(super) fn start_fetch(&mut self, id: u16, cx: &mut Context) -> Option<()> {
        let offered = self.link.offered.get(id.into()).filter(|it| it.fetch == Fetch::Idle)?;
        let delivery = *self.deliveries.get_mut(offered.delivery?)?;
        if delivery.progress != Progress::Fetching || self.link.phase != Phase::Open {
            return None;
        }
        // Whatever is fetched can be put back, so more would let the backlog grow without end.
        if cx.shared.messages.get(offered.message)?.held == 0 && self.is_overfull(cx.shared) {
            self.link.deferred = true;
            self.touch(cx.shared);
            return None;
        }
        self.link.offered.get_mut(id.into())?.fetch = Fetch::Locating;
        cx.shared.locating.push_back((self.id, delivery.taker.key));
        Some(())
    }

    /// Fetches the message of the receive `key`, whose buffer is `segments` here.
    pub(super) fn fetch(
        &mut self,
        key: Key,
        segments: &[Segment],
        cx: &mut Context,
        memory: &mut impl Memory,
    ) -> Option<()> {
        let Operation::Held(_, Role::Delivery(handle)) = cx.shared.operation(key) else {
            return None;
        };
        let id = cx.shared.messages.get(self.deliveries.get_mut(handle)?.message)?.offer()?;
        let offered = self.link.offered.get_mut(id.into())?;
        let reach: u64 = segments.iter().map(|segment| u64::from(segment.length)).sum();
        // The keys of an offer that was withdrawn may be revoked at any moment.
        if offered.ranges.is_empty() || offered.withdrawn || reach < offered.length.into() {
            self.pull(id, Sink::Receive(key), cx);
            return Some(());
        }
        offered.fetch = Fetch::Read(key);
        let read = Transfer::new(key, Source::Offer(id), Opcode::Read, segments, &offered.ranges);
        self.link.transfers.push(read.starting_at(offered.kept.len() as u32));
        // A packet that has yet to be handled may withdraw it.
        if cx.raw.inbox().is_empty() {
            self.issue(cx, memory);
        } else {
            self.touch(cx.shared);
        }
        Some(())
    }

    /// Turns a read that has not begun into a pull.
    pub(super) fn prefer_pull(&mut self, id: u16, cx: &mut Context) {
        if let Some(Fetch::Read(key)) = self.link.offered.get(id.into()).map(|it| it.fetch)
            && self.link.transfers.remove_unstarted(key)
        {
            self.pull(id, Sink::Receive(key), cx);
        }
    }

    /// Posts as many pieces of the transfers as there is room for.
    pub(super) fn issue(&mut self, cx: &mut Context, memory: &mut impl Memory) {
        self.send_knock(cx);
        self.link.transfers.issue(self.link.piece_limit, |piece| {
            let local = [piece.local];
            // The user's memory may be of a kind that the CPU cannot read, so it never goes inline.
            let work =
                Work { remote: piece.remote, opaque: true, ..Work::new(piece.opcode, &local) };
            let purpose = Purpose::Piece { key: piece.key, offset: piece.offset };
            cx.raw.post(self.id, &work, purpose.context()).map_err(|refusal| match refusal {
                Refusal::ReadsUnsupported => WorkError::ReadsUnsupported,
                Refusal::TooManyExposures { .. } => {
                    WorkError::Registration(Failure::new(Call::RegMr, Errno::ENOSPC))
                }
                _ => WorkError::NotPosted,
            })
        });
        self.reap(cx, memory);
    }

    pub(super) fn reap(&mut self, cx: &mut Context, memory: &mut impl Memory) {
        while let Some(transfer) = self.link.transfers.next_finished() {
            self.transferred(&transfer, cx, memory);
        }
    }

    pub(super) fn transferred(
        &mut self,
        transfer: &Transfer,
        cx: &mut Context,
        memory: &mut impl Memory,
    ) {
        let (key, leaked) = (transfer.key, transfer.error == Some(WorkError::Leaked));
        self.touch(cx.shared);
        let id = match transfer.source {
            Source::Offer(id) => id,
            Source::Grant(id) => {
                return self.accessed(id, key, transfer.error.map_or(Ok(()), Err), cx);
            }
        };
        match (transfer.interrupted, transfer.error) {
            (Some(reason), _) => {
                if let Some(end) = transfer.reached() {
                    self.salvage(id, key, end, cx, memory);
                }
                cx.received(key, Err(ReceiveError::Interrupted(reason)), leaked);
            }
            (None, None) => self.fetched(id, Progress::Ready),
            (None, Some(WorkError::ReadsUnsupported | WorkError::Registration(_))) => {
                return self.pull(id, Sink::Receive(key), cx);
            }
            (None, Some(_)) => {
                // Only a leak leaves the connection standing, and a channel that goes on must have no gap.
                if leaked {
                    self.abort(Cause::Leaked, cx);
                }
                self.fetched(id, Progress::Failed { leaked });
            }
        }
        self.end_fetch(id, cx);
    }

    pub(super) fn fetched(&mut self, id: u16, progress: Progress) {
        let handle = self.link.offered.get(id.into()).and_then(|offered| offered.delivery);
        if let Some(delivery) = handle.and_then(|handle| self.deliveries.get_mut(handle)) {
            delivery.progress = progress;
        }
    }

    fn end_fetch(&mut self, id: u16, cx: &mut Context) {
        let Some(offered) = self.link.offered.get_mut(id.into()) else { return };
        offered.fetch = Fetch::Idle;
        if offered.verdict.is_some() {
            self.settle(id);
        } else if offered.kept.len() == offered.length as usize {
            self.adopt(id, cx);
        } else {
            self.start_fetch(id, cx);
        }
    }

    /// Asks for the whole message in chunks, once the pulls before it are done.
    pub(super) fn pull(&mut self, id: u16, sink: Sink, cx: &mut Context) {
        let link = &mut self.link;
        let Some(offered) = link.offered.get_mut(id.into()) else { return };
        offered.fetch = Fetch::Pull(sink);
        offered.kept.clear();
        if link.pulls.is_empty() {
            link.outgoing.control.push_back(Frame::Pull { id });
        }
        link.pulls.push_back(id);
        self.touch(cx.shared);
    }

    pub(super) fn on_chunk(
        &mut self,
        payload: &[u8],
        cx: &mut Context,
        memory: &mut impl Memory,
    ) -> Result<(), Violation> {
        let link = &mut self.link;
        let &id = link.pulls.front().ok_or(Violation::Order)?;
        let offered = link.offered.get_mut(id.into()).ok_or(Violation::Order)?;
        if payload.len() > (offered.length - link.pulled) as usize {
            return Err(Violation::Length);
        }
        let fetch = offered.fetch;
        match fetch {
            Fetch::Pull(Sink::Receive(key)) => {
                memory.scatter(Some(key), link.pulled as usize, payload);
            }
            Fetch::Pull(Sink::Kept) => offered.kept.extend_from_slice(payload),
            _ => {}
        }
        link.pulled += payload.len() as u32;
        self.lag.count(payload.len() as u32);
        if link.pulled == offered.length {
            link.pulled = 0;
            link.pulls.pop_front();
            link.outgoing.control.extend(link.pulls.front().map(|&id| Frame::Pull { id }));
            if let Fetch::Pull(Sink::Receive(_)) = fetch {
                self.fetched(id, Progress::Ready);
            }
            self.end_fetch(id, cx);
            self.catch_up(cx, memory);
        }
        Ok(())
    }

    fn offer_of(delivery: Delivery, cx: &Context) -> Option<u16> {
        cx.shared.messages.get(delivery.message).and_then(Message::offer)
    }

    /// If the device reads into a cancelled receive, has that end when its reads have, and says so.
    pub(super) fn interrupt_read(
        &mut self,
        delivery: Delivery,
        reason: Interruption,
        cx: &mut Context,
        memory: &mut impl Memory,
    ) -> bool {
        let (key, link) = (delivery.taker.key, &mut self.link);
        let offered = Self::offer_of(delivery, cx).and_then(|id| link.offered.get_mut(id.into()));
        let Some(offered) = offered.filter(|it| it.fetch == Fetch::Read(key)) else { return false };
        let Some(transfer) = link.transfers.get_mut(key) else { return false };
        offered.delivery = None;
        transfer.interrupt(reason);
        cx.shared.set(key, Operation::Held(self.id, Role::Reading));
        if let Some(transfer) = link.transfers.finished(key) {
            self.transferred(&transfer, cx, memory);
        }
        true
    }

    /// Frees a receive that the device does not read into, and keeps what has come for it.
    pub(super) fn detach(
        &mut self,
        delivery: Delivery,
        cx: &mut Context,
        memory: &mut impl Memory,
    ) -> Option<()> {
        let (id, key) = (Self::offer_of(delivery, cx)?, delivery.taker.key);
        let offered = self.link.offered.get_mut(id.into())?;
        offered.delivery = None;
        match (offered.fetch, delivery.progress) {
            (Fetch::Pull(Sink::Receive(_)), _) if self.link.pulls.front() == Some(&id) => {
                let kept = self.salvage(id, key, self.link.pulled, cx, memory);
                let sink = if kept { Sink::Kept } else { Sink::Nowhere };
                self.link.offered.get_mut(id.into())?.fetch = Fetch::Pull(sink);
                return Some(());
            }
            (Fetch::Pull(Sink::Receive(_)), _) => self.link.pulls.retain(|&other| other != id),
            (Fetch::Locating, _) => cx.shared.locating.retain(|&(_, other)| other != key),
            (Fetch::Idle, Progress::Ready) => {
                let length = offered.length;
                self.salvage(id, key, length, cx, memory);
            }
            _ => return None,
        }
        self.end_fetch(id, cx);
        Some(())
    }

    /// Keeps the message up to `end` from the buffer of `key`, unless the backlog is full.
    fn salvage(
        &mut self,
        id: u16,
        key: Key,
        end: u32,
        cx: &mut Context,
        memory: &mut impl Memory,
    ) -> bool {
        let overfull = self.is_overfull(cx.shared);
        let open = self.link.offered.get_mut(id.into()).filter(|it| it.verdict.is_none());
        let Some(offered) = open else { return false };
        let message = cx.shared.messages.get_mut(offered.message);
        let Some(message) = message.filter(|it| it.held > 0 || !overfull) else { return false };
        self.backlog.hold(message);
        memory.gather(Some(key), offered.kept.len()..end as usize, &mut offered.kept);
        true
    }
}
