//! Finds the channel or operation that an input is about.

use super::Channels;
use super::context::Context;
use super::shared::{Operation, Role};
use super::state::Channel;
use crate::channel::matcher::Pattern;
use crate::channel::{Claim, Filter, Input, Key, Memory, ReceiveError, Reply};
use crate::engine::Raw;
use crate::id::ConnectionId;
use crate::{Engine, Interruption, Refusal};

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
    fn call(
        &mut self,
        input: Input,
        mut raw: Raw,
        memory: &mut impl Memory,
    ) -> Result<Reply, Refusal> {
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
                self.on(connection, raw, |it, cx| {
                    it.send_buffer(tag, key, &parts, cx, memory).map(done)
                })
            }
            Input::ReceiveClaimed { claim, key, capacity } => {
                self.on(claim.envelope.connection, raw, |it, cx| {
                    it.redeem(claim, cx)?;
                    it.assign(claim.message, key, capacity, cx, memory);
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
            Input::Cancel { key, reason } => {
                Ok(if self.cancel(key, reason, raw, memory) { Reply::Done } else { Reply::TooLate })
            }
            Input::SetDeadline { key, .. } if self.shared.operation(key) == Operation::Free => {
                Ok(Reply::TooLate)
            }
            Input::SetDeadline { key, at } => {
                self.shared.timed.insert(key);
                raw.set_deadline(key, Some(at));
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
            Input::Grant { connection, key, length, access } => {
                self.on(connection, raw, |it, cx| it.grant(key, length, access, cx).map(done))
            }
            Input::Transfer { connection, key, handle, write, segments } => {
                self.on(connection, raw, |it, cx| {
                    it.access(key, handle, write, &segments, cx).map(done)
                })
            }
            Input::Release { connection, handle } => {
                self.on(connection, raw, |it, cx| it.release(handle, cx).map(done))
            }
            Input::Finish { connection } => {
                self.on(connection, raw, |it, cx| it.finish(cx).map(done))
            }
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
            && self.shared.post_receive(key, capacity, pattern(filter))
    }

    #[inline(never)]
    fn receive(
        &mut self,
        filter: Filter,
        key: Key,
        capacity: u32,
        raw: Raw,
        memory: &mut impl Memory,
    ) -> Result<(), Refusal> {
        self.shared.reserve(key)?;
        let exhausted = self.is_exhausted(filter, &raw)?;
        let cx = &mut Context { raw, shared: &mut self.shared };
        if let Some(message) = cx.shared.unexpected.find(pattern(filter))
            && let Some(found) = cx.shared.messages.get(message)
            && let Some(channel) = self.table.get(found.envelope.connection)
        {
            cx.shared.unexpected.remove(message);
            channel.assign(message, key, capacity, cx, memory);
        } else if exhausted {
            cx.received(key, Err(ReceiveError::Closed), false);
        } else {
            cx.shared.post_receive(key, capacity, pattern(filter));
        }
        Ok(())
    }

    fn probe(&mut self, filter: Filter, claim: bool, raw: &Raw) -> Result<Reply, Refusal> {
        let exhausted = self.is_exhausted(filter, raw)?;
        let shared = &mut self.shared;
        if let Some(message) = shared.unexpected.find(pattern(filter))
            && let Some(envelope) = shared.messages.get(message).map(|found| found.envelope)
            && let Some(channel) = self.table.get(envelope.connection)
        {
            if !claim {
                return Ok(Reply::Found(envelope));
            }
            shared.unexpected.remove(message);
            channel.claims.push(message);
            return Ok(Reply::Claimed(Claim { envelope, message }));
        }
        match filter.connection.and_then(|id| self.table.get(id)) {
            Some(channel) if exhausted => return Err(channel.why_exhausted()),
            Some(channel) => channel.announced = None,
            None => shared.misses += 1,
        }
        Ok(Reply::Done)
    }

    /// Says whether that changed, or may yet change, how the operation ends.
    pub(super) fn cancel(
        &mut self,
        key: Key,
        reason: Interruption,
        raw: Raw,
        memory: &mut impl Memory,
    ) -> bool {
        let cx = &mut Context { raw, shared: &mut self.shared };
        let (id, role) = match cx.shared.operation(key) {
            Operation::Free => return false,
            Operation::Posted { .. } => {
                cx.shared.posted.remove(key.0);
                cx.received(key, Err(ReceiveError::Interrupted(reason)), false);
                return true;
            }
            Operation::Held(id, role) => (id, role),
        };
        self.table.get(id).is_some_and(|channel| match role {
            Role::Committed => false,
            Role::Delivery => {
                channel.cancel_delivery(key, reason, cx, memory);
                true
            }
            Role::Offer(id) => channel.withdraw(id, cx),
            Role::Grant(id) => channel.recall(id, reason, cx),
            Role::Access => channel.cancel_access(key, reason, cx),
        })
    }
}
