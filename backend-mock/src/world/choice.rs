//! What can happen next, and the agenda that keeps track of it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use verbatim_core::id::{AttemptId, Owner, Ticket};

use super::{EndpointId, Key};

/// The kinds of thing that can be in flight.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// An action that was started takes effect.
    Run,
    /// The result of an action that has run reaches its endpoint.
    Answer,
    /// rdma_cm resolves an address or a route.
    Resolve,
    /// A connect request reaches the listener.
    Request,
    /// An acceptance reaches the connector.
    Reply,
    /// The last packet of the handshake reaches the acceptor.
    ReadyToUse,
    /// A rejection, or word that the peer gave up, arrives.
    Reject,
    /// A request to disconnect arrives.
    DisconnectRequest,
    /// The answer to that arrives.
    DisconnectReply,
    /// A send, read or write reaches the peer, or on iWARP the local TCP.
    Transmit,
    /// The peer's acknowledgement or read data arrives, and the request completes. Not on iWARP.
    Acknowledge,
    /// A message, or the close, comes out of an iWARP connection's TCP.
    Deliver,
    /// A failed queue pair flushes one send, read or write.
    FlushSend,
    /// A failed queue pair flushes one receive.
    FlushReceive,
    /// A carrier's connect reaches the listener.
    Dial,
    /// Bytes, or the close, come out of a carrier.
    Bytes,
    /// The kernel gives up waiting for a peer.
    Timeout,
}

impl Kind {
    /// Whether it crosses the network.
    pub(crate) fn travels(self) -> bool {
        use Kind::*;
        !matches!(self, Run | Answer | FlushSend | FlushReceive | Timeout)
    }
}

/// An end of a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Side {
    Connector,
    Acceptor,
}

impl Side {
    pub fn other(self) -> Self {
        match self {
            Self::Connector => Self::Acceptor,
            Self::Acceptor => Self::Connector,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Subject {
    Action(Ticket),
    /// An attempt's id or queue pair.
    Attempt(AttemptId),
    /// The given end of the rdma_cm connection that this attempt began.
    Link(AttemptId, Side),
    /// The same for a carrier.
    Stream(AttemptId, Side),
}

/// One thing that can happen next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Choice {
    pub(super) endpoint: EndpointId,
    pub(super) subject: Subject,
    pub(super) kind: Kind,
}

impl Choice {
    /// What kind of thing it is.
    pub fn kind(self) -> Kind {
        self.kind
    }

    /// Whose action or queue pair it concerns. For what passes between two ends through rdma_cm,
    /// iWARP's TCP or the carrier, that is the connector.
    pub fn endpoint(self) -> EndpointId {
        self.endpoint
    }

    /// The attempt on that endpoint, unless it is an action of a listener or of the engine.
    pub fn attempt(self) -> Option<AttemptId> {
        match self.subject {
            Subject::Action(Ticket { owner: Owner::Attempt(attempt), .. })
            | Subject::Attempt(attempt)
            | Subject::Link(attempt, _)
            | Subject::Stream(attempt, _) => Some(attempt),
            Subject::Action(_) => None,
        }
    }

    pub(super) fn action(endpoint: EndpointId, ticket: Ticket, kind: Kind) -> Self {
        Self { endpoint, subject: Subject::Action(ticket), kind }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { endpoint, subject, kind } = self;
        match subject {
            Subject::Action(ticket) => write!(f, "{kind:?} of {endpoint}'s {:?}", ticket.owner),
            Subject::Attempt(attempt) => write!(f, "{kind:?} on {endpoint}'s {attempt}"),
            Subject::Link(attempt, side) | Subject::Stream(attempt, side) => {
                write!(f, "{kind:?} at the {side:?} of {endpoint}'s {attempt}")
            }
        }
    }
}

impl Key {
    pub(super) fn own(self, kind: Kind) -> Choice {
        Choice { endpoint: self.endpoint, subject: Subject::Attempt(self.attempt), kind }
    }

    pub(super) fn link(self, to: Side, kind: Kind) -> Choice {
        Choice { endpoint: self.endpoint, subject: Subject::Link(self.attempt, to), kind }
    }

    pub(super) fn stream(self, to: Side, kind: Kind) -> Choice {
        Choice { endpoint: self.endpoint, subject: Subject::Stream(self.attempt, to), kind }
    }
}

/// Bookkeeping that is no part of the state: it is always equal, and a clone starts afresh.
#[derive(Debug, Default)]
pub(crate) struct Aside<T>(pub T);

impl<T: Default> Clone for Aside<T> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<T> PartialEq for Aside<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Eq for Aside<T> {}

impl<T> Hash for Aside<T> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl<T> Deref for Aside<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Aside<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// A choice that has become enabled. The stamp tells this time from earlier and later ones.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Fresh {
    pub choice: Choice,
    pub wait: Duration,
    pub stamp: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(crate) struct Agenda {
    enabled: BTreeMap<Choice, (Duration, Aside<u64>)>,
    /// What cannot get through now, and is tried again when something heals.
    parked: BTreeSet<Choice>,
    stamp: Aside<u64>,
    /// For a scheduler, if one follows, so that it never has to scan.
    pub fresh: Aside<Option<Vec<Fresh>>>,
}

impl Agenda {
    pub(super) fn soon(&mut self, choice: Choice) {
        self.after(Duration::ZERO, choice);
    }

    /// A choice that is enabled already keeps its time.
    pub(super) fn after(&mut self, wait: Duration, choice: Choice) {
        self.enabled.entry(choice).or_insert_with(|| {
            *self.stamp += 1;
            if let Some(fresh) = &mut *self.fresh {
                fresh.push(Fresh { choice, wait, stamp: *self.stamp });
            }
            (wait, Aside(*self.stamp))
        });
    }

    /// Says whether it was enabled.
    pub(super) fn cancel(&mut self, choice: Choice) -> bool {
        self.parked.remove(&choice);
        self.enabled.remove(&choice).is_some()
    }

    /// Cancels everything about the subject of `choice`.
    pub(super) fn forget(&mut self, choice: Choice) {
        let all = Choice { kind: Kind::Run, ..choice }..=Choice { kind: Kind::Timeout, ..choice };
        while let Some((&found, _)) = self.enabled.range(all.clone()).next() {
            self.enabled.remove(&found);
        }
        while let Some(&found) = self.parked.range(all.clone()).next() {
            self.parked.remove(&found);
        }
    }

    pub(super) fn park(&mut self, choice: Choice) {
        self.parked.insert(choice);
    }

    pub(super) fn unpark(&mut self, choice: Choice) {
        if self.parked.remove(&choice) {
            self.soon(choice);
        }
    }

    pub(super) fn unpark_all(&mut self) {
        for choice in std::mem::take(&mut self.parked) {
            self.soon(choice);
        }
    }

    /// Moves the choices that are `wanted` to an agenda of their own.
    pub(super) fn take_where(&mut self, wanted: impl Fn(Choice) -> bool) -> Self {
        let mut taken = Self::default();
        self.enabled.retain(|&choice, (wait, _)| {
            wanted(choice).then(|| taken.enabled.insert(choice, (*wait, Aside(0)))).is_none()
        });
        self.parked.retain(|&choice| !(wanted(choice) && taken.parked.insert(choice)));
        taken
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.enabled.extend(other.enabled);
        self.parked.extend(other.parked);
    }

    pub(super) fn is_parked(&self, choice: Choice) -> bool {
        self.parked.contains(&choice)
    }

    pub fn is_current(&self, choice: Choice, stamp: u64) -> bool {
        self.enabled.get(&choice).is_some_and(|(_, current)| **current == stamp)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Choice, Duration)> {
        self.enabled.iter().map(|(choice, (wait, _))| (*choice, *wait))
    }

    pub fn len(&self) -> usize {
        self.enabled.len() + self.parked.len()
    }
}
