//! The channels of one engine, and the routing of inputs to them.
//!
//! A [`Channel`] is one struct (`state`) to which each file here adds one job. Calls from the user
//! and packets from the peer only change that state and mark the channel. The next flush then sends
//! whatever the state calls for, so acknowledgements and credits ride on the data of the same turn.

mod arrive;
mod backlog;
mod calls;
mod cancel;
mod close;
mod context;
mod delivery;
mod fetch;
mod flush;
mod grants;
mod knock;
mod lag;
mod lifecycle;
mod offered;
mod offers;
mod receive;
mod send;
mod shared;
mod state;
mod stream;
mod upkeep;

use alloc::boxed::Box;
use alloc::vec::Vec;

use self::context::Context;
use self::shared::{Content, Message, Shared};
use self::state::Channel;
use super::memory::Purpose;
use super::parts::{Direction, Transfers};
use super::wire::Hello;
use super::{ChannelConfig, Envelope, Key, Memory, Need, Undelivered};
use crate::engine::Raw;
use crate::id::ConnectionId;
use crate::time::WakeReason;
use crate::work::Segment;
use crate::{Config, ConfigError, Event, PrivateDataLimits};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Channels {
    table: ChannelTable,
    shared: Shared,
}

/// By the slot of each connection.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
struct ChannelTable(Vec<Option<Box<Channel>>>);

impl ChannelTable {
    #[inline(always)]
    fn get(&mut self, id: ConnectionId) -> Option<&mut Channel> {
        self.0.get_mut(id.slot())?.as_deref_mut().filter(|channel| channel.id == id)
    }

    /// The same, if the user has not let go of it.
    #[inline(always)]
    fn held(&mut self, id: ConnectionId) -> Option<&mut Channel> {
        self.get(id).filter(|channel| !channel.removed)
    }
}

/// The connection, slot and length of a packet that has arrived.
#[inline]
fn arrival(event: &Event) -> Option<(ConnectionId, u16, u32)> {
    let &Event::Completed { connection, context, result: Ok(moved), .. } = event else {
        return None;
    };
    let Purpose::Inbound(slot) = Purpose::of(context)? else { return None };
    // A write with immediate data fills no buffer, and is no packet.
    Some((connection, slot, if moved.written { 0 } else { moved.length }))
}

impl Channels {
    #[cold]
    pub(crate) fn new(seed: u64) -> Box<Self> {
        Box::new(Self { table: ChannelTable::default(), shared: Shared::new(seed) })
    }

    /// Fits a connection's settings to the channel on it, if there is one.
    pub(crate) fn prepare(config: &mut Config) -> Result<(), ConfigError> {
        let reconnects = config.reconnects();
        let Some(channel) = &mut config.channel else { return Ok(()) };
        channel.validate()?;
        PrivateDataLimits::check(&config.private_data, Hello::DATA_LIMIT)?;
        if reconnects {
            // Two attempts' streams, end to end, would be one stream with a silent hole.
            channel.stream_budget = 0;
        }
        config.private_data = channel.hello(core::mem::take(&mut config.private_data)).encode();
        config.receive_depth = channel.most.into();
        config.send_depth = u32::from(channel.most) + u32::from(Transfers::DEPTH);
        config.segments = 1;
        // Room for a packet's header and one frame.
        config.inline = config.inline.saturating_add(32).min(4096);
        config.rnr_retries = 0;
        Ok(())
    }

    pub(crate) fn open(&mut self, id: ConnectionId, config: ChannelConfig, reconnects: bool) {
        let table = &mut self.table.0;
        table.resize_with(table.len().max(id.slot() + 1), || None);
        table[id.slot()] = Some(Box::new(Channel::new(id, config, reconnects)));
    }

    /// The user has started another attempt.
    pub(crate) fn restart(&mut self, id: ConnectionId) {
        if let Some(channel) = self.table.get(id).filter(|channel| channel.released) {
            channel.reopen(&self.shared);
        }
    }

    pub(crate) fn remove(&mut self, id: ConnectionId) {
        if let Some(channel) = self.table.get(id) {
            channel.removed = true;
            channel.link.cut();
            channel.link.listening = false;
            channel.discard_unread(&mut self.shared);
            self.shared.dormant.remove(&id);
            if channel.released {
                self.table.0[id.slot()] = None;
            }
        }
    }

    pub(crate) fn expire(&mut self, id: ConnectionId, reason: WakeReason, raw: Raw) {
        if let Some(channel) = self.table.get(id) {
            channel.expire(reason, &mut Context { raw, shared: &mut self.shared });
        }
    }

    pub(crate) fn undelivered(&self) -> Undelivered {
        let each = self.table.0.iter().flatten().map(|channel| channel.undelivered());
        each.max().unwrap_or(Undelivered::Nothing)
    }

    pub(crate) fn stored(&self) -> impl Iterator<Item = Envelope> {
        let stored = |it: &&Message| matches!(it.content, Content::Bytes(_));
        self.shared.messages.values().filter(stored).map(|message| message.envelope)
    }

    pub(crate) const fn arrivals(&self) -> u64 {
        self.shared.places
    }

    pub(crate) fn overdue(&mut self, key: Key) {
        self.shared.late.push_back(key);
    }

    #[inline]
    pub(crate) fn has_need(&self) -> bool {
        !self.shared.locating.is_empty() || !self.shared.late.is_empty()
    }

    #[inline]
    pub(crate) fn wants_flush(&self) -> bool {
        !self.shared.dirty.is_empty()
    }

    /// `next` is the oldest event of their connections that is not handled.
    #[inline]
    pub(crate) fn need(&self, next: Option<&Event>) -> Option<Need> {
        if let Some(&(connection, key)) = self.shared.locating.front() {
            return Some(Need::Segments { connection, key });
        }
        if !self.shared.late.is_empty() {
            return Some(Need::Advance);
        }
        let Some((id, slot, length)) = arrival(next?) else { return Some(Need::Advance) };
        let blocks = &self.table.0.get(id.slot())?.as_ref()?.link.blocks;
        let (kind, offset) = blocks.locate(Direction::Inbound, slot);
        Some(Need::Packet { block: kind.block(id), offset, length: length as usize })
    }

    fn packet(&mut self, bytes: &[u8], mut raw: Raw, memory: &mut impl Memory) {
        let Some((id, slot, _)) = raw.inbox().front().and_then(arrival) else { return };
        // It owns nothing, which the compiler cannot see.
        core::mem::forget(raw.inbox().pop_front());
        if let Some(channel) = self.table.get(id) {
            channel.arrive(slot, bytes, &mut Context { raw, shared: &mut self.shared }, memory);
        }
    }

    fn segments(&mut self, segments: &[Segment], raw: Raw, memory: &mut impl Memory) {
        let Some((id, key)) = self.shared.locating.pop_front() else { return };
        if let Some(channel) = self.table.get(id) {
            let cx = &mut Context { raw, shared: &mut self.shared };
            channel.fetch(key, segments, cx, memory);
            channel.progress(cx, memory);
        }
    }

    /// Handles events up to the next packet.
    fn advance(&mut self, mut raw: Raw, memory: &mut impl Memory) {
        while let Some(key) = self.shared.late.pop_front() {
            self.lose_patience(key, raw.reborrow(), memory);
        }
        let cx = &mut Context { raw, shared: &mut self.shared };
        while cx.raw.inbox().front().is_some_and(|event| arrival(event).is_none())
            && let Some(event) = cx.raw.inbox().pop_front()
        {
            let Some(channel) = event.connection().and_then(|id| self.table.get(id)) else {
                continue;
            };
            channel.observe(event, cx, memory);
            if channel.removed && channel.released {
                channel.discard_unread(cx.shared);
                let slot = channel.id.slot();
                self.table.0[slot] = None;
            }
        }
    }

    fn flush(&mut self, mut raw: Raw, memory: &mut impl Memory) {
        while let Some(id) = self.shared.dirty.pop_front() {
            if let Some(channel) = self.table.get(id) {
                channel
                    .flush(&mut Context { raw: raw.reborrow(), shared: &mut self.shared }, memory);
            }
            if !self.shared.unseated.is_empty() {
                self.reseat(raw.reborrow(), memory);
            }
        }
    }
}
