//! What all channels of an engine have in common: operations, waiting messages and to-do lists.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;

use crate::channel::matcher::{Posted, Seat, Unexpected};
use crate::channel::parts::{Spares, Table};
use crate::channel::{Copied, Envelope, Key};
use crate::fifo::Fifo;
use crate::id::ConnectionId;
use crate::time::Instant;
use crate::{Interruption, Refusal};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Hub {
    /// Receives that have matched an offer, and wait to be told their segments.
    pub locating: VecDeque<(ConnectionId, Key)>,
    pub dirty: Fifo<ConnectionId>,
    /// Channels with messages left lying, to be looked at once the program waits for something.
    pub dormant: BTreeSet<ConnectionId>,
    /// Receives that a flush has taken back from a channel that lags.
    pub unseated: VecDeque<Taker>,
    /// How many offers its channels have open.
    pub offers: u32,
    pub operations: Vec<Operation>,
    /// The operations that have a timer, and those whose timer has fired.
    pub timed: BTreeMap<Key, Patience>,
    pub late: VecDeque<Key>,
    pub posted: Posted,
    pub unexpected: Unexpected,
    pub messages: Table<Message>,
    /// How many messages have arrived.
    pub places: u64,
    /// How many endpoint-wide probes have found nothing.
    pub misses: u64,
    pub spares: Spares,
    pub copied: Copied,
}

/// Where to find an operation, so as to cancel it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    Free,
    /// A receive that has matched nothing yet.
    Posted {
        capacity: u32,
    },
    /// The same with room for nothing.
    Watching,
    Held(ConnectionId, Role),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Role {
    /// An eager send, which waits to be acknowledged.
    Copied,
    /// A cancelled receive, which waits for its reads.
    Reading,
    Delivery(u32),
    Offer(u16),
    Grant(u16),
    Access,
}

/// What an operation's timer stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Patience {
    Deadline,
    /// It is cancelled. The peer was last asked at `asked`, and has until `end` in any case.
    Grace {
        reason: Interruption,
        asked: Instant,
        end: Instant,
    },
}

/// A receive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Taker {
    pub key: Key,
    /// `None` if it only watches.
    pub capacity: Option<u32>,
    /// Its place among the posted receives, unless it is for a claimed message.
    pub seat: Option<Seat>,
}

impl Taker {
    /// Whether it could be of use to another channel.
    pub fn is_for_any(self) -> bool {
        self.seat.is_some_and(|seat| seat.pattern.sender.is_none())
    }
}

/// A message that has arrived and has not been handed over.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Message {
    pub envelope: Envelope,
    /// What it takes from its sender's budget.
    pub cost: u32,
    /// What its bytes add to the backlog, if they were not sent on that budget.
    pub held: u64,
    pub interest: Interest,
    pub content: Content,
}

impl Message {
    /// Its offer, if that has bytes to fetch.
    pub const fn offer(&self) -> Option<u16> {
        match self.content {
            Content::Offer(id) if self.envelope.length > 0 => Some(id),
            _ => None,
        }
    }
}

/// What the program knows of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Interest {
    None,
    Seen,
    /// It counts on getting it, so the sender cannot withdraw it.
    Promised,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Content {
    Bytes(Vec<u8>),
    /// It is with the sender, under this id.
    Offer(u16),
    /// It was with the sender when the channel broke. It keeps its place, so that the gap shows.
    Lost,
}

impl Hub {
    pub fn new(seed: u64) -> Self {
        Self {
            locating: VecDeque::new(),
            dirty: Fifo::default(),
            dormant: BTreeSet::new(),
            unseated: VecDeque::new(),
            offers: 0,
            operations: Vec::new(),
            timed: BTreeMap::new(),
            late: VecDeque::new(),
            posted: Posted::new(seed),
            unexpected: Unexpected::new(seed),
            messages: Table::default(),
            places: 0,
            misses: 0,
            spares: Spares::default(),
            copied: Copied::default(),
        }
    }

    /// Checks that a new operation can have `key`.
    #[inline]
    pub fn reserve(&mut self, key: Key) -> Result<(), Refusal> {
        match self.operations.get(key.0 as usize) {
            Some(Operation::Free) => Ok(()),
            _ => self.extend(key),
        }
    }

    #[cold]
    fn extend(&mut self, key: Key) -> Result<(), Refusal> {
        if key.0 >= Key::LIMIT {
            return Err(Refusal::TooManyOperations { limit: Key::LIMIT });
        }
        if key.0 as usize != self.operations.len() {
            return Err(Refusal::BadKey);
        }
        self.operations.push(Operation::Free);
        Ok(())
    }

    pub fn operation(&self, key: Key) -> Operation {
        self.operations.get(key.0 as usize).copied().unwrap_or(Operation::Free)
    }

    #[inline]
    pub fn set(&mut self, key: Key, operation: Operation) {
        if let Some(entry) = self.operations.get_mut(key.0 as usize) {
            *entry = operation;
        }
    }

    pub fn is_cancelled(&self, key: Key) -> bool {
        self.timed.get(&key).is_some_and(|&patience| patience != Patience::Deadline)
    }

    #[inline]
    pub fn post_receive(&mut self, key: Key, capacity: Option<u32>, seat: Seat) {
        self.set(
            key,
            capacity.map_or(Operation::Watching, |capacity| Operation::Posted { capacity }),
        );
        self.posted.insert(key.0, seat);
    }

    /// Takes the oldest receive that fits, if that has room for `length` bytes. Its key is then free.
    #[inline(always)]
    pub fn take_receive(&mut self, sender: u32, tag: u64, length: u32) -> Option<Key> {
        let (key, _) = self.posted.take_if(
            sender,
            tag,
            #[inline(always)]
            |key| match self.operations.get_mut(key as usize) {
                Some(operation @ &mut Operation::Posted { capacity }) if length <= capacity => {
                    *operation = Operation::Free;
                    true
                }
                _ => false,
            },
        )?;
        Some(Key(key))
    }

    /// The same, whatever room it has.
    pub fn take_oldest(&mut self, sender: u32, tag: u64) -> Option<Taker> {
        let (key, seat) = self.posted.take_if(sender, tag, |_| true)?;
        let capacity = match self.operation(Key(key)) {
            Operation::Posted { capacity } => Some(capacity),
            _ => None,
        };
        self.set(Key(key), Operation::Free);
        Some(Taker { key: Key(key), capacity, seat: Some(seat) })
    }

    pub fn envelope(&mut self, connection: ConnectionId, tag: u64, length: u32) -> Envelope {
        let place = self.places;
        self.places += 1;
        Envelope { connection, tag, place, length }
    }
}
