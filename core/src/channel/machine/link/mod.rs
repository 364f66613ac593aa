//! What every machine of a channel sends through: one attempt's packets, credits and phase.

mod encode;
mod farewell;
mod sizes;

pub(super) use self::encode::Origin;
use self::farewell::Farewell;
use self::sizes::Sizes;
use super::hub::Hub;
use crate::channel::ChannelConfig;
use crate::channel::credit::{Budget, Window};
use crate::channel::matcher::Pattern;
use crate::channel::parts::{Blocks, Outgoing, Transfers};
use crate::channel::wire::{Flags, Frame, Header, Hello, MESSAGE_COST, OPEN_LIMIT, Violation};
use crate::id::ConnectionId;
use crate::{Info, Refusal, Role};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Phase {
    /// There is no queue pair, or nothing of it is left to account for.
    Down,
    /// The base block is being registered.
    Registering,
    /// Receives are posted, but too much is unread from earlier attempts to invite more.
    Held,
    Connecting,
    Open,
    /// The connection has ended, and its event is on its way.
    Cut,
    /// What had arrived by the end is still coming in.
    Draining {
        retrying: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Link {
    pub id: ConnectionId,
    pub config: ChannelConfig,
    pub window: Window,
    /// That of the messages. The stream has its own.
    pub budget: Budget,
    pub blocks: Blocks,
    pub outgoing: Outgoing,
    pub transfers: Transfers,
    pub farewell: Farewell,
    sizes: Sizes,
    phase: Phase,
    /// Whether new work is taken: it is open, and nobody has begun to close it.
    accepting: bool,
    was_ready: bool,
    /// Whether no attempt is under way or to come.
    over: bool,
    /// Those that both sides have.
    features: u16,
    /// Whether the peer is waiting for a packet, and what the next is to ask of it.
    answering: bool,
    asking: Flags,
    /// While bodies lie in free slots: how many free slots of each block lie under those.
    staged: Option<[usize; 2]>,
    /// How many offers this side has open, and their weight.
    offers: (u16, u64),
    /// Whether it is on the list for the next flush.
    dirty: bool,
}

/// What a message of `length` bytes counts for in a backlog.
pub(super) fn weight(length: u32) -> u64 {
    u64::from(length) + u64::from(MESSAGE_COST)
}

impl Link {
    pub fn new(id: ConnectionId, config: ChannelConfig) -> Self {
        Self {
            id,
            config,
            window: Window::new(config.least, config.most),
            budget: Budget::new(config.message_budget),
            blocks: Blocks::new(&config),
            outgoing: Outgoing::default(),
            transfers: Transfers::default(),
            farewell: Farewell::default(),
            sizes: Sizes::default(),
            phase: Phase::Down,
            accepting: false,
            was_ready: false,
            over: false,
            features: 0,
            answering: false,
            asking: Flags::empty(),
            staged: None,
            offers: (0, 0),
            dirty: false,
        }
    }

    /// Starts afresh for a new attempt.
    pub fn renew(&mut self) {
        *self = Self { dirty: self.dirty, ..Self::new(self.id, self.config) };
    }

    pub fn open(&mut self, hello: &Hello, info: &Info) {
        self.transfers
            .open(self.config.in_flight(), info.attachment.map_or(0, |it| it.max_message));
        self.features = hello.features & self.config.features;
        // On iWARP the acceptor can send nothing until it has received.
        self.answering = info.role == Role::Connector;
        self.window.open(hello.credits);
        self.budget.open(hello.message_budget);
        let longest = if self.has(Hello::RESIZING) { Hello::LARGEST_PACKET } else { hello.packet };
        let room = longest.min(self.config.packet) as usize - Header::LENGTH;
        self.outgoing = Outgoing::new(room * usize::from(self.config.most) * 2);
        self.open_sizes(hello);
        (self.phase, self.accepting, self.was_ready) = (Phase::Open, true, true);
    }

    pub const fn phase(&self) -> Phase {
        self.phase
    }

    /// Goes on to a phase in which no work is taken.
    pub fn enter(&mut self, phase: Phase) {
        (self.phase, self.accepting) = (phase, false);
        if phase == Phase::Down {
            (self.outgoing, self.staged) = (Outgoing::default(), None);
        }
    }

    /// The connection has refused work or is being closed: stop using it.
    pub fn cut(&mut self) {
        let ended = matches!(self.phase, Phase::Down | Phase::Draining { .. });
        (self.phase, self.accepting) = (if ended { self.phase } else { Phase::Cut }, false);
    }

    pub const fn stop_accepting(&mut self) {
        self.accepting = false;
    }

    /// No attempt will follow. Says whether that is news.
    pub const fn conclude(&mut self) -> bool {
        !core::mem::replace(&mut self.over, true)
    }

    pub const fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    pub const fn is_accepting(&self) -> bool {
        self.accepting
    }

    pub const fn was_ready(&self) -> bool {
        self.was_ready
    }

    pub const fn is_over(&self) -> bool {
        self.over
    }

    pub const fn has(&self, feature: u16) -> bool {
        self.features & feature != 0
    }

    /// Whether no message will arrive any more.
    #[inline]
    pub const fn is_exhausted(&self) -> bool {
        self.over || self.farewell.is_peer_done()
    }

    /// Why nothing can be accepted, now or later, if that is so.
    pub fn check_alive(&self) -> Result<(), Refusal> {
        if self.farewell.is_the_peers() {
            Err(Refusal::PeerClosed)
        } else if self.farewell.is_asked()
            || self.over
            || self.phase == (Phase::Draining { retrying: false })
        {
            Err(Refusal::Ended)
        } else {
            Ok(())
        }
    }

    /// Whether a message can be accepted, room and budget aside.
    pub const fn can_take_message(&self) -> bool {
        self.accepting && self.offers.0 < OPEN_LIMIT
    }

    /// The weight of this side's open offers.
    pub const fn on_offer(&self) -> u64 {
        self.offers.1
    }

    pub fn add_offer(&mut self, length: u32) {
        self.offers = (self.offers.0 + 1, self.offers.1 + weight(length));
    }

    pub fn remove_offer(&mut self, length: u32) {
        self.offers = (self.offers.0 - 1, self.offers.1 - weight(length));
    }

    /// The peer's number as a sender, for the matcher.
    pub const fn peer(&self) -> u32 {
        self.id.slot() as u32
    }

    pub const fn all_its_messages(&self) -> Pattern {
        Pattern { sender: Some(self.peer()), ..Pattern::ALL }
    }

    /// Makes the next flush look at the channel.
    #[inline]
    pub fn touch(&mut self, hub: &mut Hub) {
        if !self.dirty {
            self.dirty = true;
            hub.dirty.push_back(self.id);
        }
    }

    pub const fn flushed(&mut self) {
        self.dirty = false;
    }

    /// Queues a control frame, which goes ahead of all data.
    pub fn tell(&mut self, frame: Frame) {
        self.outgoing.control.push_back(frame);
    }

    /// Has the next packet ask the peer's program for an answer.
    pub fn ask(&mut self) {
        self.asking |= Flags::ANSWER;
    }

    /// Takes what a packet's header says of credits and of the message budget.
    pub fn arrive(&mut self, header: &Header) -> Result<(), Violation> {
        self.window.arrive(header.credits)?;
        self.budget
            .arrive(header.message_budget, header.flags.contains(Flags::MESSAGES_BLOCKED))?;
        self.answering |= header.flags.contains(Flags::ANSWER);
        if header.flags.contains(Flags::STARVED) {
            self.on_starved();
        }
        Ok(())
    }

    pub fn owes_packet(&self) -> bool {
        self.outgoing.is_ready()
            || self.answering
            || !self.asking.is_empty()
            || self.window.owes_packet()
            || self.budget.owes_packet()
    }

    /// Spends a credit, and gives a header that returns all that the link owes.
    pub fn depart(&mut self, urgent: bool, more: bool) -> Header {
        let credits = self.window.depart().unwrap_or(0);
        let ((message_budget, blocked), mut flags) = (self.budget.depart(), self.asking);
        let starved = !self.window.can_send() && (more || self.outgoing.is_ready());
        let when = |holds, flag| if holds { flag } else { Flags::empty() };
        flags |= when(urgent, Flags::ANSWER)
            | when(starved, Flags::STARVED)
            | when(blocked, Flags::MESSAGES_BLOCKED);
        (self.answering, self.asking) = (false, Flags::empty());
        Header { flags, credits, message_budget, ..Header::default() }
    }
}
