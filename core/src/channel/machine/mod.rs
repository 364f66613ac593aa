//! The channels of one engine.
//!
//! A channel is seven machines that own their fields: `sender`, `receiver`, `offers`, `grants`,
//! `borrowed`, `stream` and `liveness`. None knows another. They send through one `link`, and `wiring` gives
//! each its part of what happens. Operations and waiting messages belong to the `hub`, since a
//! receive can be for any channel.
//!
//! Calls from the user and packets from the peer only change state and mark the channel. The next
//! flush then sends whatever the state calls for, so acknowledgements and credits ride on the data
//! of the same turn.

mod borrowed;
mod calls;
mod context;
mod grants;
mod hub;
mod link;
mod liveness;
mod offers;
mod receiver;
mod sender;
mod serve;
mod stream;
mod wiring;

use alloc::boxed::Box;
use alloc::vec::Vec;

use self::context::Context;
use self::hub::{Content, Hub, Message, Operation, Role};
use self::link::Link;
use self::wiring::Channel;
use super::parts::Transfers;
use super::wire::Hello;
use super::{ChannelConfig, Copied, Envelope, Key, Undelivered};
use crate::engine::Raw;
use crate::id::ConnectionId;
use crate::time::WakeReason;
use crate::{Config, ConfigError, PrivateDataLimits};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Channels {
    /// By the slot of each connection.
    table: Vec<Option<Box<(Channel, Link)>>>,
    hub: Hub,
}

impl Channels {
    #[cold]
    pub(crate) fn new(seed: u64) -> Box<Self> {
        Box::new(Self { table: Vec::new(), hub: Hub::new(seed) })
    }

    #[inline]
    fn find(&mut self, id: ConnectionId) -> Option<(&mut Channel, &mut Link, &mut Hub)> {
        let (channel, link) = self.table.get_mut(id.slot())?.as_deref_mut()?;
        (link.id == id).then_some((channel, link, &mut self.hub))
    }

    /// The same, if the user has not let go of it.
    #[inline]
    fn held(&mut self, id: ConnectionId) -> Option<(&mut Channel, &mut Link, &mut Hub)> {
        self.find(id).filter(|(channel, ..)| !channel.is_removed())
    }

    fn enter<'a>(
        &'a mut self,
        id: ConnectionId,
        raw: &'a mut Raw,
    ) -> Option<(&'a mut Channel, Context<'a>)> {
        self.find(id)
            .map(|(channel, link, hub)| (channel, Context { raw: raw.reborrow(), hub, link }))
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
        config.send_depth =
            u32::from(channel.least + channel.burst()) + u32::from(Transfers::DEPTH);
        config.segments = 1;
        // Room for a packet's header and one frame.
        config.inline = config.inline.saturating_add(32).min(4096);
        config.rnr_retries = 0;
        Ok(())
    }

    pub(crate) fn open(&mut self, id: ConnectionId, config: ChannelConfig, reconnects: bool) {
        self.table.resize_with(self.table.len().max(id.slot() + 1), || None);
        self.table[id.slot()] =
            Some(Box::new((Channel::new(&config, reconnects), Link::new(id, config))));
    }

    /// The user has started another attempt.
    pub(crate) fn restart(&mut self, id: ConnectionId, raw: &mut Raw) {
        if let Some((channel, mut cx)) = self.enter(id, raw) {
            channel.restart(&mut cx);
        }
    }

    pub(crate) fn remove(&mut self, id: ConnectionId, raw: &mut Raw) {
        if let Some((channel, mut cx)) = self.enter(id, raw) {
            channel.remove(&mut cx);
            if channel.is_gone() {
                self.table[id.slot()] = None;
            }
        }
    }

    pub(crate) fn expire(&mut self, id: ConnectionId, reason: WakeReason, raw: &mut Raw) {
        if let Some((channel, mut cx)) = self.enter(id, raw) {
            channel.expire(reason, &mut cx);
        }
    }

    pub(crate) fn undelivered(&self) -> Undelivered {
        let each = self.table.iter().flatten().map(|it| it.0.undelivered(&it.1));
        each.max().unwrap_or(Undelivered::Nothing)
    }

    pub(crate) fn stored(&self) -> impl Iterator<Item = Envelope> {
        let stored = |it: &&Message| matches!(it.content, Content::Bytes(_));
        self.hub.messages.values().filter(stored).map(|message| message.envelope)
    }

    pub(crate) fn is_copied(&self, key: super::Key) -> bool {
        matches!(self.hub.operation(key), Operation::Held(_, Role::Copied))
    }

    pub(crate) const fn copied(&self) -> Copied {
        self.hub.copied
    }

    pub(crate) const fn arrivals(&self) -> u64 {
        self.hub.places
    }

    pub(crate) fn overdue(&mut self, key: Key) {
        self.hub.late.push_back(key);
    }

    pub(crate) fn has_need(&self) -> bool {
        !self.hub.locating.is_empty() || !self.hub.late.is_empty()
    }

    pub(crate) fn wants_flush(&self) -> bool {
        !self.hub.dirty.is_empty()
    }
}
