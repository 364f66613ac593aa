//! What all channels of an engine have in common: operations, waiting messages and to-do lists.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::vec::Vec;

use crate::Refusal;
use crate::channel::matcher::{Pattern, Posted, Unexpected};
use crate::channel::parts::{Spares, Table};
use crate::channel::{Envelope, Key};
use crate::id::ConnectionId;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Shared {
    /// Receives that have matched an offer, and wait to be told their segments.
    pub locating: VecDeque<(ConnectionId, Key)>,
    pub dirty: VecDeque<ConnectionId>,
    pub operations: Vec<Operation>,
    /// The operations that have a deadline, and those whose deadline has passed.
    pub timed: BTreeSet<Key>,
    pub late: VecDeque<Key>,
    pub posted: Posted,
    pub unexpected: Unexpected,
    pub messages: Table<Message>,
    /// How many messages have arrived.
    pub places: u64,
    /// How many endpoint-wide probes have found nothing.
    pub misses: u64,
    pub spares: Spares,
}

/// Where to find an operation, so as to cancel it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    Free,
    /// A receive that has matched nothing yet.
    Posted {
        capacity: u32,
    },
    Held(ConnectionId, Role),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Role {
    /// It will end by itself, whatever is asked.
    Committed,
    Delivery,
    Offer(u16),
    Grant(u16),
    Access,
}

/// A message that has arrived and has not been handed over.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Message {
    pub envelope: Envelope,
    /// What it takes from its sender's budget.
    pub cost: u32,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Content {
    Bytes(Vec<u8>),
    /// It is with the sender, under this id.
    Offer(u16),
    /// It was with the sender when the channel broke. It keeps its place, so that the gap shows.
    Lost,
}

impl Shared {
    pub fn new(seed: u64) -> Self {
        Self {
            locating: VecDeque::new(),
            dirty: VecDeque::new(),
            operations: Vec::new(),
            timed: BTreeSet::new(),
            late: VecDeque::new(),
            posted: Posted::new(seed),
            unexpected: Unexpected::new(seed),
            messages: Table::default(),
            places: 0,
            misses: 0,
            spares: Spares::default(),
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

    #[inline]
    pub fn operation(&self, key: Key) -> Operation {
        self.operations.get(key.0 as usize).copied().unwrap_or(Operation::Free)
    }

    #[inline]
    pub fn set(&mut self, key: Key, operation: Operation) {
        if let Some(entry) = self.operations.get_mut(key.0 as usize) {
            *entry = operation;
        }
    }

    /// Lets a receive wait, if its key is free.
    #[inline(always)]
    pub fn post_receive(&mut self, key: Key, capacity: u32, pattern: Pattern) -> bool {
        let Some(entry @ Operation::Free) = self.operations.get_mut(key.0 as usize) else {
            return false;
        };
        *entry = Operation::Posted { capacity };
        self.posted.insert(key.0, pattern);
        true
    }

    /// Takes the oldest receive that fits, with its capacity. Its key is then free until set.
    #[inline(always)]
    pub fn take_receive(&mut self, sender: u32, tag: u64) -> Option<(Key, u32)> {
        let key = self.posted.take(sender, tag)?;
        match core::mem::replace(self.operations.get_mut(key as usize)?, Operation::Free) {
            Operation::Posted { capacity } => Some((Key(key), capacity)),
            _ => None,
        }
    }

    #[inline]
    pub fn envelope(&mut self, connection: ConnectionId, tag: u64, length: u32) -> Envelope {
        let place = self.places;
        self.places += 1;
        Envelope { connection, tag, place, length }
    }
}
