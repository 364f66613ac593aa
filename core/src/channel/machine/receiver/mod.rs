//! The peer's messages, from their arrival until the program has them.
//!
//! `messages` stores and routes them, `delivery` holds a match until `order` lets it be handed over,
//! `offered` and `fetch` are the receiving half of a rendezvous, and `backlog` and `lag` keep an idle program
//! and a slow sender from holding anybody up.

mod backlog;
mod delivery;
mod fetch;
mod lag;
mod messages;
mod offered;
mod order;

use alloc::collections::{BTreeSet, VecDeque};
use alloc::vec::Vec;

use smallvec::SmallVec;

use self::backlog::Backlog;
use self::lag::Lag;
use self::order::Deliveries;
use super::context::Context;
use super::hub::Taker;
use crate::channel::Key;
use crate::channel::parts::Table;
use crate::work::RemoteMemory;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Receiver {
    deliveries: Deliveries,
    /// The place and number of each claimed message.
    claims: BTreeSet<(u64, u32)>,
    backlog: Backlog,
    lag: Lag,
    /// The count of endpoint-wide probe misses at which `Waiting` was last said.
    announced: Option<u64>,

    // The rest belongs to one attempt.
    /// How many numbered frames have come.
    arrived: u32,
    /// The cost of the unread messages that count against the budget.
    unread: u32,
    /// The cost of a message before this place counts against the backlog instead.
    first_place: u64,
    assembly: Option<Assembly>,
    /// The peer's offers, and the ranges of its next one.
    offered: Table<Offered>,
    ranges: SmallVec<[RemoteMemory; 1]>,
    /// What those offers count toward the limit on pages.
    pages: usize,
    /// The offers to pull, of which only the first has been asked for, and how much of that has come.
    pulls: VecDeque<u16>,
    pulled: u32,
    /// Whether a fetch waits for room in the backlog.
    deferred: bool,
}

/// An eager message that spans packets. It meets no receive until it is whole.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Assembly {
    tag: u64,
    length: u32,
    bytes: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Delivery {
    taker: Taker,
    message: u32,
    tag: u64,
    progress: Progress,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Progress {
    Fetching,
    Ready,
    Failed { leaked: bool },
}

/// An open offer of the peer's.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
struct Offered {
    message: u32,
    length: u32,
    ranges: SmallVec<[RemoteMemory; 1]>,
    /// The start of its message, as far as that is in the channel's own memory.
    kept: Vec<u8>,
    /// Where its pull begins.
    start: u32,
    fetch: Fetch,
    /// The delivery that waits for it.
    delivery: Option<u32>,
    withdrawn: bool,
    /// Whether it was taken, once that is known. It is settled when its fetch has ended too.
    verdict: Option<bool>,
}

impl Offered {
    /// Whether it is open and nothing is being done about it.
    fn is_idle(&self) -> bool {
        self.fetch == Fetch::Idle && self.delivery.is_none() && self.verdict.is_none()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
enum Fetch {
    #[default]
    Idle,
    /// Its receive is being asked for its segments.
    Locating,
    /// Into the buffer of this receive, which may since have been cancelled.
    Read(Key),
    Pull(Sink),
}

/// Where a pull's chunks go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Sink {
    Receive(Key),
    Kept,
    Nowhere,
}

impl Receiver {
    /// Starts afresh for a new attempt, and keeps what is unread.
    pub fn renew(&mut self, cx: &mut Context) {
        self.forgive(cx);
        let Self { deliveries, claims, backlog, lag, announced, first_place, .. } =
            core::mem::take(self);
        *self =
            Self { deliveries, claims, backlog, lag, announced, first_place, ..Self::default() };
    }

    pub const fn arrived(&self) -> u32 {
        self.arrived
    }

    /// The attempt has ended, and its timers with it.
    pub const fn stop(&mut self) {
        self.backlog.stop();
        self.lag.stop();
    }
}
