//! Gets an offered message from its sender: by READ where that can be done, and else by a pull.
//!
//! A cancelled fetch may still be under way when the next receive starts another on the same offer.
//! So an offer counts its readers, and is settled only once they are all done.

use smallvec::SmallVec;

use super::context::Context;
use super::receive::Progress;
use super::shared::{Content, Message, Operation, Role};
use super::state::{Channel, Phase};
use crate::channel::memory::Purpose;
use crate::channel::parts::{Source, Transfer};
use crate::channel::wire::{Frame, OFFER_COST, OPEN_LIMIT, RANGE_LIMIT, Violation};
use crate::channel::{Key, Memory, ReceiveError};
use crate::failure::{Call, Errno, Failure};
use crate::work::{Opcode, RemoteMemory, Segment};
use crate::{Cause, Interruption, Refusal, Work, WorkError};

/// An open offer of the peer's.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Offered {
    message: u32,
    length: u32,
    ranges: SmallVec<[RemoteMemory; 1]>,
    readers: u32,
    withdrawn: bool,
    /// Whether it was taken, once its message has left the mailbox.
    verdict: Option<bool>,
}

/// A pull. Only the first in the queue has been asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Pull {
    id: u16,
    /// The receive, unless that was cancelled and the chunks are to be dropped.
    key: Option<Key>,
    at: u32,
    length: u32,
}

impl Channel {
    pub(super) fn on_range(&mut self, range: RemoteMemory) -> Result<(), Violation> {
        let link = &mut self.link;
        if link.assembly.is_some() || link.farewell.heard || link.ranges.len() == RANGE_LIMIT {
            return Err(Violation::Order);
        }
        link.ranges.push(range);
        Ok(())
    }

    pub(super) fn on_offer(
        &mut self,
        id: u16,
        tag: u64,
        length: u32,
        cx: &mut Context,
        memory: &mut impl Memory,
    ) -> Result<(), Violation> {
        let ranges = core::mem::take(&mut self.link.ranges);
        self.between_messages()?;
        if id >= OPEN_LIMIT || self.link.offered.get(id.into()).is_some() {
            return Err(Violation::Id(id));
        }
        let covered = ranges.iter().fold(0u64, |sum, range| sum.saturating_add(range.len()));
        if length > self.config.message_limit || !(ranges.is_empty() || covered == length.into()) {
            return Err(Violation::Length);
        }
        self.link.budget.charge(OFFER_COST)?;
        let message = self.keep(tag, length, OFFER_COST, Content::Offer(id), cx.shared);
        let offered =
            Offered { message, length, ranges, readers: 0, withdrawn: false, verdict: None };
        self.link.offered.put(id.into(), offered);
        self.route(message, cx, memory);
        Ok(())
    }

    /// Starts to fetch the message of the receive `key`, whose buffer is `segments` here.
    pub(super) fn fetch(&mut self, key: Key, segments: &[Segment], cx: &mut Context) {
        let link = &mut self.link;
        let Some(delivery) = self.deliveries.iter().rfind(|delivery| delivery.key == key) else {
            return;
        };
        let Some(&Message { content: Content::Offer(id), .. }) =
            cx.shared.messages.get(delivery.message)
        else {
            return;
        };
        let Some(offered) = link.offered.get_mut(id.into()) else { return };
        offered.readers += 1;
        let reach: u64 = segments.iter().map(|segment| u64::from(segment.length)).sum();
        if offered.ranges.is_empty() || reach < offered.length.into() {
            return self.pull(id, key, cx);
        }
        link.transfers.push(Transfer::new(
            key,
            Source::Offer(id),
            Opcode::Read,
            segments,
            &offered.ranges,
        ));
        self.issue(cx);
    }

    /// Posts as many pieces of the transfers as there is room for.
    pub(super) fn issue(&mut self, cx: &mut Context) {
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
        self.reap(cx);
    }

    pub(super) fn reap(&mut self, cx: &mut Context) {
        while let Some(transfer) = self.link.transfers.next_finished() {
            self.transferred(&transfer, cx);
        }
    }

    pub(super) fn transferred(&mut self, transfer: &Transfer, cx: &mut Context) {
        let (key, leaked) = (transfer.key, transfer.error == Some(WorkError::Leaked));
        self.touch(cx.shared);
        let id = match transfer.source {
            Source::Offer(id) => id,
            Source::Grant(id) => {
                return self.accessed(id, key, transfer.error.map_or(Ok(()), Err), cx);
            }
        };
        match (transfer.interrupted, transfer.error) {
            (Some(reason), _) => cx.received(key, Err(ReceiveError::Interrupted(reason)), leaked),
            (None, None) => self.fetched(key, Progress::Ready),
            (None, Some(WorkError::ReadsUnsupported | WorkError::Registration(_))) => {
                return self.pull(id, key, cx);
            }
            (None, Some(_)) => {
                // Only a leak leaves the connection standing, and a channel that goes on must have no gap.
                if leaked {
                    self.abort(Cause::Leaked, cx);
                }
                self.fetched(key, Progress::Failed { leaked });
            }
        }
        self.leave(id);
    }

    fn fetched(&mut self, key: Key, progress: Progress) {
        if let Some(delivery) = self.deliveries.iter_mut().find(|delivery| delivery.key == key) {
            delivery.progress = progress;
        }
    }

    fn pull(&mut self, id: u16, key: Key, cx: &mut Context) {
        let link = &mut self.link;
        let length = link.offered.get(id.into()).map_or(0, |offered| offered.length);
        if link.pulls.is_empty() {
            link.outgoing.control.push_back(Frame::Pull { id });
        }
        link.pulls.push_back(Pull { id, key: Some(key), at: 0, length });
        self.touch(cx.shared);
    }

    pub(super) fn on_chunk(
        &mut self,
        payload: &[u8],
        memory: &mut impl Memory,
    ) -> Result<(), Violation> {
        let pull = self.link.pulls.front_mut().ok_or(Violation::Order)?;
        if payload.len() > (pull.length - pull.at) as usize {
            return Err(Violation::Length);
        }
        if pull.key.is_some() {
            memory.scatter(pull.key, pull.at as usize, payload);
        }
        pull.at += payload.len() as u32;
        if pull.at == pull.length {
            let Pull { id, key, .. } = *pull;
            self.link.pulls.pop_front();
            let next = self.link.pulls.front().map(|next| Frame::Pull { id: next.id });
            self.link.outgoing.control.extend(next);
            key.into_iter().for_each(|key| self.fetched(key, Progress::Ready));
            self.leave(id);
        }
        Ok(())
    }

    /// Stops the fetch for a cancelled receive. Says whether the caller is to end that receive now;
    /// if not, it ends when its reads have.
    pub(super) fn stop_fetching(
        &mut self,
        key: Key,
        reason: Interruption,
        cx: &mut Context,
    ) -> bool {
        cx.shared.locating.retain(|&(_, other)| other != key);
        if let Some(transfer) = self.link.transfers.get_mut(key) {
            transfer.interrupt(reason);
            cx.shared.set(key, Operation::Held(self.id, Role::Committed));
            if let Some(transfer) = self.link.transfers.finished(key) {
                self.transferred(&transfer, cx);
            }
            return false;
        }
        match self.link.pulls.iter().position(|pull| pull.key == Some(key)) {
            Some(0) => self.link.pulls[0].key = None,
            Some(at) => self.link.pulls.remove(at).into_iter().for_each(|pull| self.leave(pull.id)),
            None => {}
        }
        true
    }

    /// One reader is done with an offer.
    fn leave(&mut self, id: u16) {
        if let Some(offered) = self.link.offered.get_mut(id.into()) {
            offered.readers -= 1;
        }
        self.settle(id);
    }

    pub(super) fn decide(&mut self, id: u16, taken: bool) {
        if let Some(offered) = self.link.offered.get_mut(id.into()) {
            offered.verdict = Some(taken);
        }
        self.settle(id);
    }

    fn settle(&mut self, id: u16) {
        let link = &mut self.link;
        if let Some(&Offered { readers: 0, verdict: Some(taken), .. }) = link.offered.get(id.into())
        {
            link.offered.take(id.into());
            if link.phase == Phase::Open {
                link.outgoing.control.push_back(Frame::Settle { id, taken });
            }
        }
    }

    pub(super) fn on_withdraw(&mut self, id: u16, cx: &mut Context) {
        let open = self.link.offered.get_mut(id.into()).filter(|offered| offered.verdict.is_none());
        let Some(offered) = open else { return };
        offered.withdrawn = true;
        let message = offered.message;
        if cx.shared.unexpected.remove(message) {
            self.give_back_if_withdrawn(message, cx);
        }
    }

    pub(super) fn give_back_if_withdrawn(&mut self, message: u32, cx: &mut Context) -> bool {
        let Some(&Message { content: Content::Offer(id), .. }) = cx.shared.messages.get(message)
        else {
            return false;
        };
        let withdrawn = self.link.offered.get(id.into()).is_some_and(|offered| offered.withdrawn);
        if withdrawn {
            self.consume(message, cx.shared);
            self.decide(id, false);
        }
        withdrawn
    }

    /// The attempt has drained, so what is still with the sender is out of reach.
    pub(super) fn lose_offered(&mut self, cx: &mut Context, memory: &mut impl Memory) {
        cx.shared.locating.retain(|&(connection, _)| connection != self.id);
        self.link.pulls.clear();
        for delivery in self.deliveries.iter_mut().filter(|d| d.progress == Progress::Fetching) {
            delivery.progress = Progress::Failed { leaked: false };
        }
        self.hand_over_ready(cx, memory);
        for id in self.link.offered.indices() {
            if let Some(Offered { message, verdict: None, .. }) = self.link.offered.take(id)
                && let Some(message) = cx.shared.messages.get_mut(message)
            {
                message.content = Content::Lost;
            }
        }
    }
}
