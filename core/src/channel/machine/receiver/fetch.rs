//! Gets an offered message from its sender: by READ where that can be done, and else by a pull.
//!
//! An offer has one fetch at a time. What has come for a receive that is cancelled moves to the
//! channel's own memory, so that no byte crosses twice: a pull goes on into that, and a read is
//! taken up where it stopped, by another read or by a pull.

use alloc::vec::Vec;

use super::{Delivery, Fetch, Progress, Receiver, Sink};
use crate::channel::machine::context::Context;
use crate::channel::machine::hub::{Message, Operation, Role};
use crate::channel::parts::{Source, Transfer};
use crate::channel::wire::{Frame, Hello, Violation};
use crate::channel::{Key, ReceiveError};
use crate::work::{Opcode, Segment};
use crate::{Cause, Interruption, WorkError};

impl Receiver {
    /// A receive has matched the offer.
    pub(super) fn fetch_for(&mut self, id: u16, delivery: u32, cx: &mut Context) {
        if let Some(offered) = self.offered.get_mut(id.into()) {
            offered.delivery = Some(delivery);
            self.start_fetch(id, cx);
        }
    }

    /// Starts a fetch, if a receive waits for the offer and none is under way.
    pub(super) fn start_fetch(&mut self, id: u16, cx: &mut Context) -> Option<()> {
        let offered = self.offered.get(id.into()).filter(|it| it.fetch == Fetch::Idle)?;
        let delivery = *self.deliveries.get(offered.delivery?)?;
        if delivery.progress != Progress::Fetching || !cx.link.is_open() {
            return None;
        }
        // Whatever is fetched can be put back, so more would let the backlog grow without end.
        if cx.hub.messages.get(offered.message)?.held == 0 && self.is_overfull(cx) {
            self.deferred = true;
            cx.touch();
            return None;
        }
        self.offered.get_mut(id.into())?.fetch = Fetch::Locating;
        cx.hub.locating.push_back((cx.link.id, delivery.taker.key));
        Some(())
    }

    /// Fetches the message of the receive `key`, whose buffer is `segments` here.
    /// Gives `Some` if that has added a read.
    pub fn fetch(&mut self, key: Key, segments: &[Segment], cx: &mut Context) -> Option<()> {
        let Operation::Held(_, Role::Delivery(handle)) = cx.hub.operation(key) else {
            return None;
        };
        let id = cx.hub.messages.get(self.deliveries.get(handle)?.message)?.offer()?;
        let offered = self.offered.get_mut(id.into())?;
        let reach: u64 = segments.iter().map(|segment| u64::from(segment.length)).sum();
        // The keys of an offer that was withdrawn may be revoked at any moment.
        if offered.ranges.is_empty() || offered.withdrawn || reach < offered.length.into() {
            self.pull(id, Sink::Receive(key), cx);
            return None;
        }
        offered.fetch = Fetch::Read(key);
        let read = Transfer::new(key, Source::Offer(id), Opcode::Read, segments, &offered.ranges);
        cx.link.transfers.push(read.starting_at(offered.kept.len() as u32));
        Some(())
    }

    /// Turns a read that has not begun into a pull.
    pub(super) fn prefer_pull(&mut self, id: u16, cx: &mut Context) {
        if let Some(Fetch::Read(key)) = self.offered.get(id.into()).map(|it| it.fetch)
            && cx.link.transfers.remove_unstarted(key)
        {
            self.pull(id, Sink::Receive(key), cx);
        }
    }

    /// The read of the offer `id` is over.
    pub fn on_read(&mut self, id: u16, transfer: &Transfer, cx: &mut Context) {
        let (key, leaked) = (transfer.key, transfer.error == Some(WorkError::Leaked));
        cx.touch();
        match (transfer.interrupted, transfer.error) {
            (Some(reason), _) => {
                transfer.reached().map(|end| self.salvage(id, key, end, cx));
                cx.received(key, Err(ReceiveError::Interrupted(reason)), leaked);
            }
            (None, None) => self.fetched(id, Progress::Ready),
            (None, Some(WorkError::ReadsUnsupported | WorkError::Registration(_))) => {
                return self.pull_from(id, Sink::Receive(key), transfer.reached().unwrap_or(0), cx);
            }
            (None, Some(_)) => {
                // Only a leak leaves the connection standing, and a channel that goes on must have no gap.
                if leaked {
                    cx.abort(Cause::Leaked);
                }
                self.fetched(id, Progress::Failed { leaked });
            }
        }
        self.end_fetch(id, cx);
    }

    pub(super) fn fetched(&mut self, id: u16, progress: Progress) {
        if let Some(handle) = self.offered.get(id.into()).and_then(|offered| offered.delivery) {
            self.deliveries.advance(handle, progress);
        }
    }

    fn end_fetch(&mut self, id: u16, cx: &mut Context) {
        let Some(offered) = self.offered.get_mut(id.into()) else { return };
        offered.fetch = Fetch::Idle;
        if offered.verdict.is_some() {
            self.settle(id, cx);
        } else if offered.kept.len() == offered.length as usize {
            self.adopt(id, cx);
        } else {
            self.start_fetch(id, cx);
        }
    }

    /// Asks for the rest of the message in chunks, once the pulls before it are done.
    pub(super) fn pull(&mut self, id: u16, sink: Sink, cx: &mut Context) {
        self.pull_from(id, sink, 0, cx);
    }

    /// The same for a sink that has the message up to `start`.
    fn pull_from(&mut self, id: u16, sink: Sink, start: u32, cx: &mut Context) {
        let Some(offered) = self.offered.get_mut(id.into()) else { return };
        (offered.fetch, offered.start) = (Fetch::Pull(sink), start.max(offered.kept.len() as u32));
        if !cx.link.has(Hello::PAGES) {
            (offered.start, offered.kept) = (0, Vec::new());
        }
        self.pulls.push_back(id);
        if self.pulls.len() == 1 {
            self.ask_for_first(cx);
        }
        cx.touch();
    }

    fn ask_for_first(&mut self, cx: &mut Context) {
        let Some(&id) = self.pulls.front() else { return };
        let Some(offered) = self.offered.get_mut(id.into()) else { return };
        if let (Fetch::Pull(Sink::Receive(key)), false) = (offered.fetch, offered.kept.is_empty()) {
            cx.raw.memory.scatter(Some(key), 0, &core::mem::take(&mut offered.kept));
        }
        self.pulled = offered.start;
        cx.link.tell(Frame::Pull { id, start: offered.start });
    }

    pub fn on_chunk(&mut self, payload: &[u8], cx: &mut Context) -> Result<(), Violation> {
        let &id = self.pulls.front().ok_or(Violation::Order)?;
        let offered = self.offered.get_mut(id.into()).ok_or(Violation::Order)?;
        if payload.len() > (offered.length - self.pulled) as usize {
            return Err(Violation::Length);
        }
        let fetch = offered.fetch;
        match fetch {
            Fetch::Pull(Sink::Receive(key)) => {
                cx.raw.memory.scatter(Some(key), self.pulled as usize, payload);
            }
            Fetch::Pull(Sink::Kept) => offered.kept.extend_from_slice(payload),
            _ => {}
        }
        self.pulled += payload.len() as u32;
        cx.hub.copied.received += payload.len() as u64;
        self.lag.count(payload.len() as u32);
        if self.pulled == offered.length {
            self.pulls.pop_front();
            self.ask_for_first(cx);
            if let Fetch::Pull(Sink::Receive(_)) = fetch {
                self.fetched(id, Progress::Ready);
            }
            self.end_fetch(id, cx);
            self.catch_up(cx);
        }
        Ok(())
    }

    fn offer_of(delivery: Delivery, cx: &Context) -> Option<u16> {
        cx.hub.messages.get(delivery.message).and_then(Message::offer)
    }

    /// If the device reads into a cancelled receive, has that end when its reads have, and says so.
    pub(super) fn interrupt_read(
        &mut self,
        delivery: Delivery,
        reason: Interruption,
        cx: &mut Context,
    ) -> bool {
        let key = delivery.taker.key;
        let Some(id) = Self::offer_of(delivery, cx) else { return false };
        let offered = self.offered.get_mut(id.into()).filter(|it| it.fetch == Fetch::Read(key));
        let Some(offered) = offered else { return false };
        let Some(transfer) = cx.link.transfers.get_mut(key) else { return false };
        offered.delivery = None;
        transfer.interrupt(reason);
        cx.hub.set(key, Operation::Held(cx.link.id, Role::Reading));
        if let Some(transfer) = cx.link.transfers.finished(key) {
            self.on_read(id, &transfer, cx);
        }
        true
    }

    /// Frees a receive that the device does not read into, and keeps what has come for it.
    pub(super) fn detach(&mut self, delivery: Delivery, cx: &mut Context) -> Option<()> {
        let (id, key) = (Self::offer_of(delivery, cx)?, delivery.taker.key);
        let offered = self.offered.get_mut(id.into())?;
        offered.delivery = None;
        match (offered.fetch, delivery.progress) {
            (Fetch::Pull(Sink::Receive(_)), _) if self.pulls.front() == Some(&id) => {
                let kept = self.salvage(id, key, self.pulled, cx);
                let sink = if kept { Sink::Kept } else { Sink::Nowhere };
                self.offered.get_mut(id.into())?.fetch = Fetch::Pull(sink);
                return Some(());
            }
            (Fetch::Pull(Sink::Receive(_)), _) => self.pulls.retain(|&other| other != id),
            (Fetch::Locating, _) => cx.hub.locating.retain(|&(_, other)| other != key),
            (Fetch::Idle, Progress::Ready) => {
                let length = offered.length;
                self.salvage(id, key, length, cx);
            }
            _ => return None,
        }
        self.end_fetch(id, cx);
        Some(())
    }

    /// Keeps the message up to `end` from the buffer of `key`, unless the backlog is full.
    fn salvage(&mut self, id: u16, key: Key, end: u32, cx: &mut Context) -> bool {
        let overfull = self.is_overfull(cx);
        let open = self.offered.get_mut(id.into()).filter(|it| it.verdict.is_none());
        let Some(offered) = open else { return false };
        let message = cx.hub.messages.get_mut(offered.message);
        let Some(message) = message.filter(|it| it.held > 0 || !overfull) else { return false };
        self.backlog.hold(message);
        cx.raw.memory.gather(Some(key), offered.kept.len()..end as usize, &mut offered.kept);
        true
    }
}
