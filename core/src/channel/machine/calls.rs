//! Finds the channel or operation that an input is about.

use alloc::collections::BTreeSet;

use super::Channels;
use super::cancel::Patience;
use super::context::Context;
use super::delivery::Taker;
use super::shared::{Interest, Operation};
use super::state::Channel;
use crate::channel::matcher::Pattern;
use crate::channel::{Claim, Filter, Input, Key, Memory, ReceiveError, Reply};
use crate::engine::Raw;
use crate::id::ConnectionId;
use crate::{Engine, Refusal};

#[inline(always)]
fn pattern(filter: Filter) -> Pattern {
    let sender = filter.connection.map(|id| id.slot() as u32);
    Pattern { tag: filter.tag, mask: filter.mask, sender }
}

impl Channels {
    // Callers name the variant, so the match folds away and the data path is a direct call.
    #[inline(always)]
    pub(crate) fn handle(
        engine: &mut Engine,
        input: Input<'_>,
        memory: &mut impl Memory,
    ) -> Result<Reply, Refusal> {
        match input {
            Input::Send { connection, tag, length } => {
                let Self { table, shared } = engine.channels();
                match table.held(connection) {
                    Some(channel) => {
                        channel.send(tag, length, None, shared, memory).map(Reply::Number)
                    }
                    None => Err(Raw::explain(engine, connection)),
                }
            }
            Input::Receive { filter, key, capacity } => {
                if !engine.channels().post_plainly(filter, key, capacity) {
                    engine
                        .with_channels(|it, raw| it.receive(filter, key, capacity, raw, memory))?;
                }
                Ok(Reply::Done)
            }
            Input::Packet(packet) => {
                engine.with_channels(|it, raw| it.packet(packet.bytes(), raw, memory));
                Ok(Reply::Done)
            }
            Input::Advance => {
                engine.with_channels(|it, raw| it.advance(raw, memory));
                Ok(Reply::Done)
            }
            Input::Flush => {
                engine.with_channels(|it, raw| it.flush(raw, memory));
                Ok(Reply::Done)
            }
            other => engine.with_channels(|it, raw| it.call(other, raw, memory)),
        }
    }

    #[inline(never)]
    fn call(&mut self, input: Input, raw: Raw, memory: &mut impl Memory) -> Result<Reply, Refusal> {
        if let Input::SendBuffer { key, .. }
        | Input::ReceiveClaimed { key, .. }
        | Input::Grant { key, .. }
        | Input::Transfer { key, .. } = input
        {
            self.shared.reserve(key)?;
        }
        let done = |()| Reply::Done;
        match input {
            Input::SendBuffer { connection, tag, key, parts } => {
                let offers = self.shared.offers;
                let reply = self.on(connection, raw, |it, cx| {
                    it.send_buffer(tag, key, &parts, cx, memory).map(done)
                });
                if self.shared.offers > offers {
                    self.rouse_dormant((offers > 0).then_some(connection));
                }
                reply
            }
            Input::ReceiveClaimed { claim, key, capacity } => {
                self.on(claim.envelope.connection, raw, |it, cx| {
                    it.redeem(claim, cx)?;
                    let taker = Taker { key, capacity, seat: None };
                    if taker.has_room(claim.message, cx) {
                        it.assign(claim.message, taker, cx, memory);
                    } else {
                        it.put_back(claim.message, cx, memory);
                    }
                    Ok(Reply::Done)
                })
            }
            Input::Peek { filter } => self.probe(filter, false, &raw),
            Input::Claim { filter } => self.probe(filter, true, &raw),
            Input::Unclaim { claim } => self.on(claim.envelope.connection, raw, |it, cx| {
                it.redeem(claim, cx)?;
                it.put_back(claim.message, cx, memory);
                Ok(Reply::Done)
            }),
            Input::Restore { envelope, key } => self.on(envelope.connection, raw, |it, cx| {
                if envelope.length > it.config.message_limit || envelope.place >= cx.shared.places {
                    return Err(Refusal::StaleHandle);
                }
                it.restore(envelope, key, cx, memory);
                Ok(Reply::Done)
            }),
            Input::Discard { envelope } => self.on(envelope.connection, raw, |it, cx| {
                let Some(message) = it.waiting(envelope, cx.shared) else {
                    return Ok(Reply::TooLate);
                };
                it.discard(message, cx.shared);
                Ok(Reply::Done)
            }),
            Input::Hold { envelope } => self.on(envelope.connection, raw, |it, cx| {
                let message = it.waiting(envelope, cx.shared);
                let message = message.and_then(|message| cx.shared.messages.get_mut(message));
                let Some(message) = message else { return Ok(Reply::TooLate) };
                message.interest = Interest::Promised;
                Ok(Reply::Done)
            }),
            Input::Cancel { key, reason } => {
                Ok(if self.cancel(key, reason, raw, memory) { Reply::Done } else { Reply::TooLate })
            }
            Input::SetDeadline { key, .. } if self.shared.operation(key) == Operation::Free => {
                Ok(Reply::TooLate)
            }
            Input::SetDeadline { key, at } => {
                if !self.shared.is_cancelled(key) {
                    let cx = &mut Context { raw, shared: &mut self.shared };
                    cx.set_deadline(key, Patience::Deadline, at);
                }
                Ok(Reply::Done)
            }
            Input::Write { connection, length } => self.on(connection, raw, |it, cx| {
                it.write(length, cx.shared, memory).map(Reply::Count)
            }),
            Input::Read { connection, length } => self
                .on(connection, raw, |it, cx| it.read(length, cx.shared, memory).map(Reply::Count)),
            Input::EndStream { connection } => {
                self.on(connection, raw, |it, cx| it.end_stream(cx.shared).map(done))
            }
            Input::Sync { connection } => {
                self.on(connection, raw, |it, cx| it.sync_stream(cx.shared).map(done))
            }
            Input::Grant { connection, key, length, access } => {
                self.on(connection, raw, |it, cx| it.grant(key, length, access, cx).map(done))
            }
            Input::Transfer { connection, key, handle, write, segments } => {
                self.on(connection, raw, |it, cx| {
                    it.access(key, handle, write, &segments, cx, memory).map(done)
                })
            }
            Input::Release { connection, handle } => {
                self.on(connection, raw, |it, cx| it.release(handle, cx).map(done))
            }
            Input::Finish { connection } => {
                self.on(connection, raw, |it, cx| it.finish(cx).map(done))
            }
            Input::Linger { connection } => self.on(connection, raw, |it, cx| {
                it.link.knock.lingering = true;
                it.touch(cx.shared);
                it.finish(cx).map(done)
            }),
            Input::Segments(segments) => {
                self.segments(&segments, raw, memory);
                Ok(Reply::Done)
            }
            // `handle` has taken these.
            Input::Send { .. }
            | Input::Receive { .. }
            | Input::Packet(_)
            | Input::Advance
            | Input::Flush => Ok(Reply::Done),
        }
    }

    #[inline]
    fn on(
        &mut self,
        id: ConnectionId,
        raw: Raw,
        call: impl FnOnce(&mut Channel, &mut Context) -> Result<Reply, Refusal>,
    ) -> Result<Reply, Refusal> {
        let channel = self.table.held(id).ok_or_else(|| Raw::explain(raw.engine(), id))?;
        call(channel, &mut Context { raw, shared: &mut self.shared })
    }

    /// Whether the one channel that `filter` names will bring no more messages.
    #[inline]
    fn is_exhausted(&mut self, filter: Filter, raw: &Raw) -> Result<bool, Refusal> {
        let Some(id) = filter.connection else { return Ok(false) };
        let channel = self.table.held(id).ok_or_else(|| Raw::explain(raw.engine(), id))?;
        Ok(channel.is_exhausted())
    }

    #[inline(always)]
    pub(crate) fn send_plainly(&mut self, id: ConnectionId, tag: u64, bytes: &[u8]) -> Option<u64> {
        self.table.held(id)?.send_plainly(tag, bytes, &mut self.shared)
    }

    /// The fast path of a receive: no message waits anywhere, and nothing is amiss.
    #[inline(always)]
    pub(crate) fn post_plainly(&mut self, filter: Filter, key: Key, capacity: u32) -> bool {
        let is_live = |id| self.table.held(id).is_some_and(|channel| !channel.is_exhausted());
        self.shared.messages.is_empty()
            && filter.connection.is_none_or(is_live)
            && self.shared.post_new_receive(key, capacity, pattern(filter))
    }

    #[inline(never)]
    fn receive(
        &mut self,
        filter: Filter,
        key: Key,
        capacity: u32,
        mut raw: Raw,
        memory: &mut impl Memory,
    ) -> Result<(), Refusal> {
        self.shared.reserve(key)?;
        let exhausted = self.is_exhausted(filter, &raw)?;
        let seat = self.shared.posted.seat(pattern(filter));
        let taker = Taker { key, capacity, seat: Some(seat) };
        if self.try_match(taker, raw.reborrow(), memory) {
            return Ok(());
        }
        if exhausted {
            let cx = &mut Context { raw, shared: &mut self.shared };
            cx.received(key, Err(ReceiveError::Closed), false);
        } else {
            self.shared.post_receive(key, capacity, seat);
            self.rouse_dormant(filter.connection);
        }
        Ok(())
    }

    /// Shows a receive the oldest message that it takes, and says whether there is one.
    #[inline]
    fn try_match(&mut self, taker: Taker, raw: Raw, memory: &mut impl Memory) -> bool {
        let cx = &mut Context { raw, shared: &mut self.shared };
        if let Some(message) = taker.seat.and_then(|seat| cx.shared.unexpected.find(seat.pattern))
            && let Some(found) = cx.shared.messages.get(message)
            && let Some(channel) = self.table.get(found.envelope.connection)
        {
            if taker.has_room(message, cx) {
                cx.shared.unexpected.remove(message);
                channel.assign(message, taker, cx, memory);
            }
            return true;
        }
        false
    }

    /// Posts again the receives that were taken back from a channel that lags.
    #[cold]
    pub(super) fn reseat(&mut self, mut raw: Raw, memory: &mut impl Memory) {
        while let Some(taker @ Taker { key, capacity, seat: Some(seat) }) =
            self.shared.unseated.pop_front()
        {
            self.shared.set(key, Operation::Free);
            if !self.try_match(taker, raw.reborrow(), memory) {
                self.shared.post_receive(key, capacity, seat);
            }
        }
        self.rouse_dormant(None);
    }

    fn probe(&mut self, filter: Filter, claim: bool, raw: &Raw) -> Result<Reply, Refusal> {
        let exhausted = self.is_exhausted(filter, raw)?;
        let shared = &mut self.shared;
        if let Some(message) = shared.unexpected.find(pattern(filter))
            && let Some(found) = shared.messages.get_mut(message)
            && let Some(channel) = self.table.get(found.envelope.connection)
        {
            let envelope = found.envelope;
            found.interest = found.interest.max(Interest::Seen);
            if !claim {
                return Ok(Reply::Found(envelope));
            }
            shared.unexpected.remove(message);
            channel.claims.insert((envelope.place, message));
            return Ok(Reply::Claimed(Claim { envelope, message }));
        }
        match filter.connection.and_then(|id| self.table.get(id)) {
            Some(channel) if exhausted => return Err(channel.why_exhausted()),
            Some(channel) => channel.announced = None,
            None => shared.misses += 1,
        }
        self.rouse_dormant(filter.connection);
        Ok(Reply::Done)
    }

    /// The program has begun to wait for one channel, or for any.
    fn rouse_dormant(&mut self, only: Option<ConnectionId>) {
        let next = |dormant: &mut BTreeSet<_>| match only {
            Some(id) => dormant.take(&id),
            None => dormant.pop_first(),
        };
        while let Some(id) = next(&mut self.shared.dormant) {
            if let Some(channel) = self.table.get(id) {
                channel.touch(&mut self.shared);
            }
        }
    }
}
