//! What a channel remembers. The other files of this folder each add one job to it.

use alloc::collections::{BTreeSet, VecDeque};

use smallvec::SmallVec;

use super::backlog::Backlog;
use super::close::Farewell;
use super::delivery::Delivery;
use super::grants::Borrowed;
use super::knock::Knock;
use super::lag::Lag;
use super::offered::Offered;
use super::receive::Assembly;
use super::shared::Shared;
use super::stream::Stream;
use super::upkeep::Upkeep;
use crate::action::Access;
use crate::channel::credit::{Budget, Window};
use crate::channel::matcher::Pattern;
use crate::channel::parts::{Blocks, Loan, Outgoing, Queue, Table, Transfers, Turn};
use crate::channel::{ChannelConfig, Key};
use crate::id::ConnectionId;
use crate::work::RemoteMemory;

/// One channel, across all its attempts.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Channel {
    pub id: ConnectionId,
    pub config: ChannelConfig,
    pub link: Link,
    pub stream: Stream,
    /// Matched messages that have not been handed over, in the order of their matching.
    pub deliveries: Queue<Delivery>,
    /// The place and number of each claimed message.
    pub claims: BTreeSet<(u64, u32)>,
    pub backlog: Backlog,
    pub lag: Lag,
    /// How many eager messages have been accepted.
    pub accepted: u64,
    pub turn: Turn,
    /// The count of endpoint-wide probe misses at which `Waiting` was last said.
    pub announced: Option<u64>,
    /// Whether no attempt is under way or to come.
    pub over: bool,
    /// Whether the last attempt is released, too.
    pub released: bool,
    pub removed: bool,
    pub reconnects: bool,
    /// Whether it is on the list for the next flush.
    pub dirty: bool,
}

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

/// What belongs to one attempt.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Link {
    pub phase: Phase,
    /// Whether new work is taken: it is open, and nobody has begun to close it.
    pub accepting: bool,
    /// Whether packets are believed: from the peer's hello to its first violation.
    pub listening: bool,
    pub was_ready: bool,
    pub window: Window,
    pub budget: Budget,
    pub blocks: Blocks,
    pub outgoing: Outgoing,
    pub farewell: Farewell,
    pub upkeep: Upkeep,
    pub knock: Knock,
    /// Receives whose final event is due.
    pub receives: u16,
    /// Whether the peer is waiting for a packet.
    pub answer: bool,

    pub eager_limit: u32,
    pub peer_limit: u32,
    pub piece_limit: u32,
    /// Whether both sides have the feature of that name.
    pub notices: bool,
    /// Whether only the peer's device can complete a knock, and any piece of a transfer.
    pub device_answers: bool,
    pub pieces_answered: bool,

    /// The number of this attempt's first eager message.
    pub first_number: u64,
    /// The cost of a message before this place counts against the backlog, and not the budget.
    pub first_place: u64,
    /// Counts of numbered frames.
    pub departed: u64,
    pub acknowledged: u64,
    pub arrived: u32,
    /// Eager sends that have a buffer to return, by number.
    pub tracked: VecDeque<(u64, Key)>,
    /// The cost of the unread messages that count against the budget.
    pub unread: u32,
    pub assembly: Option<Assembly>,

    /// This side's offers, with their tags, and how far the one that is pulled has got.
    pub offers: Table<Loan<u64>>,
    pub serving: Option<(u16, u32)>,
    pub chunk_queued: bool,
    /// The bytes that it keeps of abandoned offers.
    pub copies: u64,
    pub grants: Table<Loan<Access>>,

    /// The peer's offers, the ranges of its next one, and its grants.
    pub offered: Table<Offered>,
    pub ranges: SmallVec<[RemoteMemory; 1]>,
    pub borrowed: Table<Borrowed>,
    /// The offers to pull, of which only the first has been asked for, and how much of that has come.
    pub pulls: VecDeque<u16>,
    pub pulled: u32,
    /// Whether a fetch waits for room in the backlog.
    pub deferred: bool,
    pub transfers: Transfers,
    /// How many of the transfers are the user's own, on grants.
    pub accesses: u32,
}

impl Link {
    pub fn new(config: &ChannelConfig, first_number: u64, first_place: u64) -> Self {
        Self {
            phase: Phase::Down,
            accepting: false,
            listening: false,
            was_ready: false,
            window: Window::new(config.least, config.most),
            budget: Budget::new(config.message_budget),
            blocks: Blocks::new(config),
            outgoing: Outgoing::default(),
            farewell: Farewell::default(),
            upkeep: Upkeep::default(),
            knock: Knock::default(),
            receives: 0,
            answer: false,
            eager_limit: config.eager_limit,
            peer_limit: u32::MAX,
            piece_limit: Transfers::PIECE,
            notices: false,
            device_answers: false,
            pieces_answered: false,
            first_number,
            first_place,
            departed: 0,
            acknowledged: 0,
            arrived: 0,
            tracked: VecDeque::new(),
            unread: 0,
            assembly: None,
            offers: Table::default(),
            serving: None,
            chunk_queued: false,
            copies: 0,
            grants: Table::default(),
            offered: Table::default(),
            ranges: SmallVec::new(),
            borrowed: Table::default(),
            pulls: VecDeque::new(),
            pulled: 0,
            deferred: false,
            transfers: Transfers::default(),
            accesses: 0,
        }
    }

    /// The connection has refused work or is being closed: stop using it.
    pub fn cut(&mut self) {
        self.accepting = false;
        if !matches!(self.phase, Phase::Down | Phase::Draining { .. }) {
            self.phase = Phase::Cut;
        }
    }
}

impl Channel {
    pub fn new(id: ConnectionId, config: ChannelConfig, reconnects: bool) -> Self {
        Self {
            id,
            config,
            link: Link::new(&config, 0, 0),
            stream: Stream::new(config.stream_budget),
            deliveries: Queue::default(),
            claims: BTreeSet::new(),
            backlog: Backlog::default(),
            lag: Lag::default(),
            accepted: 0,
            turn: Turn::default(),
            announced: None,
            over: false,
            released: false,
            removed: false,
            reconnects,
            dirty: false,
        }
    }

    /// Its number as a sender, for the matcher.
    #[inline]
    pub const fn sender(&self) -> u32 {
        self.id.slot() as u32
    }

    pub const fn all_its_messages(&self) -> Pattern {
        Pattern { sender: Some(self.sender()), ..Pattern::ALL }
    }

    /// Makes the next flush look at it.
    #[inline]
    pub fn touch(&mut self, shared: &mut Shared) {
        if !self.dirty {
            self.dirty = true;
            shared.dirty.push_back(self.id);
        }
    }
}
