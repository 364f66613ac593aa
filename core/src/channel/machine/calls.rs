//! Finds the channel or operation that a user's call is about.

use alloc::collections::BTreeSet;

use super::Channels;
use super::context::Context;
use super::hub::{Interest, Operation, Patience, Taker};
use super::wiring::Channel;
use crate::channel::matcher::Pattern;
use crate::channel::parts::{Cargo, Layout};
use crate::channel::{Claim, Filter, Input, Key, Memory, ReceiveError, Reply};
use crate::engine::Raw;
use crate::id::ConnectionId;
use crate::work::Opcode;
use crate::{Interruption, Refusal};

#[inline]
fn pattern(filter: Filter) -> Pattern {
    let sender = filter.connection.map(|id| id.slot() as u32);
    Pattern { tag: filter.tag, mask: filter.mask, sender }
}

impl Channels {
    pub(crate) fn handle(&mut self, input: Input, raw: &mut Raw) -> Result<Reply, Refusal> {
        if let Some(key) = input.begins() {
            self.hub.reserve(key)?;
        }
        match input {
            Input::Send { connection, tag, length } => {
                let sent = self.send(connection, tag, length, raw.memory);
                return sent
                    .ok_or_else(|| Raw::explain(raw.engine(), connection))?
                    .map(Reply::Number);
            }
            Input::SendBuffer { connection, tag, key, parts, readable } => {
                let (offers, (channel, mut cx)) = (self.hub.offers, self.on(connection, raw)?);
                channel.send_buffer(tag, key, Layout::new(&parts, &readable)?, &mut cx)?;
                if self.hub.offers > offers {
                    self.rouse_dormant((offers > 0).then_some(connection));
                }
            }
            Input::Receive { filter, key, capacity } => {
                self.receive(filter, key, Some(capacity), raw)?
            }
            Input::Watch { filter, key } => self.receive(filter, key, None, raw)?,
            Input::ReceiveClaimed { claim, key, capacity } => {
                let (channel, mut cx) = self.on(claim.envelope.connection, raw)?;
                channel.receiver.redeem(claim, &cx)?;
                let taker = Taker { key, capacity: Some(capacity), seat: None };
                channel.receiver.meet_claimed(claim.message, taker, &mut cx);
            }
            Input::Peek { filter } => return self.probe(filter, false, raw),
            Input::Claim { filter } => return self.probe(filter, true, raw),
            Input::Unclaim { claim } => {
                let (channel, mut cx) = self.on(claim.envelope.connection, raw)?;
                channel.receiver.redeem(claim, &cx)?;
                channel.receiver.put_back(claim.message, &mut cx);
            }
            Input::Restore { envelope, key } => {
                let (channel, mut cx) = self.on(envelope.connection, raw)?;
                let limit = cx.link.config.message_limit;
                if envelope.length > limit || envelope.place >= cx.hub.places {
                    return Err(Refusal::StaleHandle);
                }
                channel.receiver.restore(envelope, key, &mut cx);
            }
            Input::Discard { envelope } => {
                let (channel, mut cx) = self.on(envelope.connection, raw)?;
                let Some(message) = channel.receiver.waiting(envelope, &mut cx) else {
                    return Ok(Reply::TooLate);
                };
                channel.receiver.discard(message, &mut cx);
            }
            Input::Cancel { key, reason } => {
                return Ok(if self.cancel(key, reason, raw) {
                    Reply::Done
                } else {
                    Reply::TooLate
                });
            }
            Input::SetDeadline { key, .. } if self.hub.operation(key) == Operation::Free => {
                return Ok(Reply::TooLate);
            }
            Input::SetDeadline { key, .. } if self.hub.is_cancelled(key) => {}
            Input::SetDeadline { key, at } => {
                self.hub.set_deadline(key, Patience::Deadline, at, raw)
            }
            Input::Write { connection, length } => {
                let (channel, mut cx) = self.on(connection, raw)?;
                return channel.stream.write(length, &mut cx).map(Reply::Count);
            }
            Input::Read { connection, length } => {
                let (channel, mut cx) = self.on(connection, raw)?;
                return channel.stream.read(length, &mut cx).map(Reply::Count);
            }
            Input::EndStream { connection } => {
                let (channel, mut cx) = self.on(connection, raw)?;
                channel.stream.end(&mut cx)?;
            }
            Input::Sync { connection } => {
                let (channel, mut cx) = self.on(connection, raw)?;
                channel.stream.sync(channel.liveness.unproven(cx.link) < Cargo::Stream, &mut cx)?;
            }
            Input::Grant { connection, key, length, access, parts, readable } => {
                let (channel, mut cx) = self.on(connection, raw)?;
                if !cx.link.is_accepting() {
                    return Err(channel.sender.refuse(0, cx.link, cx.hub));
                }
                let parts = if parts.is_empty() { &[length] } else { &parts[..] };
                channel.grants.grant(key, Layout::new(parts, &readable)?, access, &mut cx)?;
            }
            Input::Transfer { connection, key, handle, write, segments, atomic } => {
                let (channel, mut cx) = self.on(connection, raw)?;
                let moves = if write { Opcode::Write } else { Opcode::Read };
                let work = atomic.map_or((moves, [0; 2]), |it| (it.opcode(), it.operands()));
                channel.borrowed.access(key, handle, work, &segments, &mut cx)?;
                channel.issue(&mut cx);
            }
            Input::Confirm { connection, key } => {
                let (channel, mut cx) = self.on(connection, raw)?;
                channel.borrowed.confirm(key, &mut cx)?;
                channel.issue(&mut cx);
            }
            Input::Release { connection, handle } => {
                let (channel, mut cx) = self.on(connection, raw)?;
                channel.borrowed.release(handle, &mut cx)?;
            }
            Input::Finish { connection } => {
                let (channel, mut cx) = self.on(connection, raw)?;
                channel.finish(&mut cx)?;
            }
            Input::Shutdown { connection } => {
                let (channel, mut cx) = self.on(connection, raw)?;
                channel.shut_down(&mut cx)?;
            }
            Input::Linger { connection } => {
                let (channel, mut cx) = self.on(connection, raw)?;
                channel.liveness.linger();
                cx.touch();
                // One that is closing already lingers all the same.
                let _ = channel.finish(&mut cx);
            }
            Input::Segments(segments) => self.segments(&segments, raw),
            Input::Packet(packet) => self.packet(packet.bytes(), raw),
            Input::Advance => self.advance(raw, |_, _, _| ()),
            Input::Flush => self.flush(raw),
        }
        Ok(Reply::Done)
    }

    fn on<'a>(
        &'a mut self,
        id: ConnectionId,
        raw: &'a mut Raw,
    ) -> Result<(&'a mut Channel, Context<'a>), Refusal> {
        let (channel, link, hub) = self.held(id).ok_or_else(|| Raw::explain(raw.engine(), id))?;
        Ok((channel, Context { raw: raw.reborrow(), hub, link }))
    }

    /// `None` if the user has no such channel.
    #[inline(always)]
    pub(crate) fn send(
        &mut self,
        id: ConnectionId,
        tag: u64,
        length: u64,
        memory: &mut (impl Memory + ?Sized),
    ) -> Option<Result<u64, Refusal>> {
        let (channel, link, hub) = self.held(id)?;
        Some(channel.sender.send(tag, length, None, link, hub, memory))
    }

    /// Whether the one channel that `filter` names will bring no more messages.
    #[inline]
    fn is_exhausted(&mut self, filter: Filter, raw: &Raw) -> Result<bool, Refusal> {
        let Some(id) = filter.connection else { return Ok(false) };
        let (_, link, _) = self.held(id).ok_or_else(|| Raw::explain(raw.engine(), id))?;
        Ok(link.is_exhausted())
    }

    #[inline(always)]
    pub(crate) fn receive(
        &mut self,
        filter: Filter,
        key: Key,
        capacity: Option<u32>,
        raw: &mut Raw,
    ) -> Result<(), Refusal> {
        self.hub.reserve(key)?;
        let exhausted = self.is_exhausted(filter, raw)?;
        let seat = self.hub.posted.seat(pattern(filter));
        let stored = !self.hub.messages.is_empty();
        if stored && self.try_match(Taker { key, capacity, seat: Some(seat) }, raw) {
            return Ok(());
        }
        if exhausted {
            self.hub.fail(key, ReceiveError::Closed, raw);
            return Ok(());
        }
        self.hub.post_receive(key, capacity, seat);
        if stored {
            self.rouse_dormant(filter.connection);
        }
        Ok(())
    }

    /// Shows a receive the oldest message that it takes, and says whether there is one.
    #[inline(never)]
    fn try_match(&mut self, taker: Taker, raw: &mut Raw) -> bool {
        if let Some(message) = taker.seat.and_then(|seat| self.hub.unexpected.find(seat.pattern))
            && let Some(id) = self.hub.messages.get(message).map(|it| it.envelope.connection)
            && let Some((channel, mut cx)) = self.enter(id, raw)
        {
            channel.receiver.meet(message, taker, &mut cx);
            return true;
        }
        false
    }

    /// Posts again the receives that were taken back from a channel that lags.
    #[cold]
    pub(super) fn reseat(&mut self, raw: &mut Raw) {
        while let Some(taker @ Taker { key, capacity, seat: Some(seat) }) =
            self.hub.unseated.pop_front()
        {
            self.hub.set(key, Operation::Free);
            if !self.try_match(taker, raw) {
                self.hub.post_receive(key, capacity, seat);
            }
        }
        self.rouse_dormant(None);
    }

    fn probe(&mut self, filter: Filter, claim: bool, raw: &Raw) -> Result<Reply, Refusal> {
        let exhausted = self.is_exhausted(filter, raw)?;
        if let Some(message) = self.hub.unexpected.find(pattern(filter))
            && let Some(found) = self.hub.messages.get_mut(message)
        {
            let envelope = found.envelope;
            found.interest = found.interest.max(Interest::Seen);
            let Some((channel, _, hub)) = self.find(envelope.connection).filter(|_| claim) else {
                return Ok(Reply::Found(envelope));
            };
            hub.unexpected.remove(message);
            channel.receiver.claim(Claim { envelope, message });
            return Ok(Reply::Claimed(Claim { envelope, message }));
        }
        match filter.connection.and_then(|id| self.find(id)) {
            Some((_, link, _)) if link.farewell.is_peer_done() => return Err(Refusal::PeerClosed),
            Some(_) if exhausted => return Err(Refusal::Ended),
            Some((channel, ..)) => channel.receiver.missed(),
            None => self.hub.misses += 1,
        }
        self.rouse_dormant(filter.connection);
        Ok(Reply::Done)
    }

    /// Says whether that changed, or may yet change, how the operation ends.
    pub(super) fn cancel(&mut self, key: Key, reason: Interruption, raw: &mut Raw) -> bool {
        match self.hub.operation(key) {
            Operation::Free => false,
            Operation::Posted { .. } | Operation::Watching => {
                self.hub.posted.remove(key.0);
                self.hub.fail(key, ReceiveError::Interrupted(reason), raw);
                true
            }
            Operation::Held(id, role) => self
                .enter(id, raw)
                .is_some_and(|(channel, mut cx)| channel.cancel(key, role, reason, &mut cx)),
        }
    }

    /// The program has begun to wait for one channel, or for any.
    #[inline(never)]
    fn rouse_dormant(&mut self, only: Option<ConnectionId>) {
        let next = |dormant: &mut BTreeSet<_>| match only {
            Some(id) => dormant.take(&id),
            None => dormant.pop_first(),
        };
        while let Some(id) = next(&mut self.hub.dormant) {
            if let Some((_, link, hub)) = self.find(id) {
                link.touch(hub);
            }
        }
    }
}
