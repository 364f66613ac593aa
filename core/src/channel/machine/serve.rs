//! What the channels need of whoever runs them, and what they do with it.

use super::Channels;
use super::hub::{Operation, Patience};
use crate::channel::memory::Purpose;
use crate::channel::parts::Direction;
use crate::channel::{Key, Need};
use crate::engine::{Raw, Success};
use crate::id::ConnectionId;
use crate::work::{Opcode, Segment};
use crate::{Engine, Event, Interruption};

/// The slot of the packet that has arrived, if that is what succeeded.
#[inline]
fn arrival(success: &Success) -> Option<u16> {
    if let Some(Purpose::Inbound(slot)) = Purpose::of(success.context) { Some(slot) } else { None }
}

impl Channels {
    #[inline(always)]
    pub(crate) fn need(&self, engine: &Engine) -> Option<Need> {
        if self.has_need() {
            let Some(&(connection, key)) = self.hub.locating.front() else {
                return Some(Need::Advance);
            };
            return Some(Need::Segments { connection, key });
        }
        if !engine.has_unserved() {
            return None;
        }
        if let Some(success @ Success { connection, transfer, .. }) = engine.unserved_success()
            && let Some(slot) = arrival(&success)
        {
            let (_, link) = self.table.get(connection.slot())?.as_deref()?;
            let (kind, offset) = link.blocks.locate(Direction::Inbound, slot);
            // A write with immediate data fills no buffer, and is no packet.
            let length = if transfer.written { 0 } else { transfer.length as usize };
            let block = kind.block(connection);
            return Some(Need::Packet { connection, block, offset, length });
        }
        Some(Need::Advance)
    }

    pub(crate) fn packet(&mut self, bytes: &[u8], raw: &mut Raw) {
        let Some(success) = raw.engine().unserved_success() else { return };
        let Some(slot) = arrival(&success) else { return };
        raw.skip_event();
        if let Some((channel, mut cx)) = self.enter(success.connection, raw) {
            channel.arrive(slot, bytes, &mut cx);
        }
    }

    pub(super) fn segments(&mut self, segments: &[Segment], raw: &mut Raw) {
        if let Some((id, key)) = self.hub.locating.pop_front()
            && let Some((channel, mut cx)) = self.enter(id, raw)
        {
            channel.fetch(key, segments, &mut cx);
        }
    }

    /// Handles timers, and events up to the next packet.
    pub(crate) fn advance(
        &mut self,
        raw: &mut Raw,
        mut count: impl FnMut(ConnectionId, Opcode, Option<u32>),
    ) {
        while let Some(key) = self.hub.late.pop_front() {
            self.lose_patience(key, raw);
        }
        while raw.engine().has_unserved() {
            let (connection, context, opcode, result) = match raw.engine().unserved_success() {
                Some(success) if arrival(&success).is_some() => return,
                Some(Success { connection, context, opcode, transfer }) => {
                    raw.skip_event();
                    (connection, context, opcode, Ok(transfer))
                }
                None => match raw.take_event() {
                    Some(Event::Completed { connection, context, opcode, result }) => {
                        (connection, context, opcode, result)
                    }
                    other => {
                        self.observe(other, raw);
                        continue;
                    }
                },
            };
            count(connection, opcode, result.ok().map(|transfer| transfer.length));
            if let Some((channel, mut cx)) = self.enter(connection, raw) {
                channel.completed(context, result.map(drop), &mut cx);
            }
        }
    }

    #[inline(never)]
    fn observe(&mut self, event: Option<Event>, raw: &mut Raw) -> Option<()> {
        let id = event.as_ref()?.connection()?;
        let (channel, mut cx) = self.enter(id, raw)?;
        channel.observe(event?, &mut cx);
        if channel.is_gone() {
            channel.receiver.discard_unread(&mut cx);
            self.table[id.slot()] = None;
        }
        None
    }

    /// An operation's timer has fired.
    #[inline(never)]
    fn lose_patience(&mut self, key: Key, raw: &mut Raw) {
        match (self.hub.timed.get(&key), self.hub.operation(key)) {
            (Some(Patience::Deadline), _) => _ = self.cancel(key, Interruption::TimedOut, raw),
            (Some(&grace), Operation::Held(id, role)) => {
                if let Some((channel, mut cx)) = self.enter(id, raw) {
                    channel.insist(key, role, grace, &mut cx);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn flush(&mut self, raw: &mut Raw) {
        while let Some(id) = self.hub.dirty.pop_front() {
            if let Some((channel, mut cx)) = self.enter(id, raw) {
                channel.flush(&mut cx);
            }
            if !self.hub.unseated.is_empty() {
                self.reseat(raw);
            }
        }
    }
}
