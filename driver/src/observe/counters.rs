//! A snapshot of what an endpoint has done and holds.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::Duration;

use verbatim_core::id::DeviceId;

use crate::{Connection, Opcode, Resource, Resources, State};

/// Totals since the endpoint was made, as far as its events have been polled.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Counters {
    /// Attempts that are connecting now.
    pub connecting: u64,
    /// Attempts that became ready, and how long each took.
    pub connected: Latency,
    /// Attempts that ended before they were ready, by [`Cause::name`](crate::Cause::name).
    pub failed: BTreeMap<&'static str, u64>,
    /// Ready connections that ended, likewise.
    pub ended: BTreeMap<&'static str, u64>,
    /// Peers that a listener turned away by itself, likewise.
    pub refused: BTreeMap<&'static str, u64>,
    /// Completions that were discarded because their queue pair was gone.
    pub stale_completions: u64,
    /// Bytes of large messages that went through packets, since their receiver could not read them.
    pub copied: crate::channel::Copied,
    /// Bytes that were copied so that no key opens the program's own memory, as siw needs.
    pub twinned: u64,
    /// Registrations of your memory that the endpoint has made for messages, grants, reads and batches.
    pub registrations: u64,
    /// The completion queues that the connections share.
    pub completion_queues: u64,
    /// Each device that has had a connection.
    pub devices: BTreeMap<DeviceId, DeviceCounters>,
    /// Each connection that has not been removed.
    pub connections: Vec<ConnectionCounters>,
}

/// A summary of durations.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Latency {
    /// How many.
    pub count: u64,
    /// Their sum.
    pub total: Duration,
    /// The longest.
    pub max: Duration,
}

impl Latency {
    pub(crate) fn record(&mut self, duration: Duration) {
        self.count += 1;
        self.total = self.total.saturating_add(duration);
        self.max = self.max.max(duration);
    }
}

/// All connections on one device, past ones included.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct DeviceCounters {
    /// Their operations.
    pub traffic: Traffic,
    /// What they hold now. Each share in a domain or completion queue counts.
    pub held: BTreeMap<Resource, u64>,
}

/// One connection.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnectionCounters {
    /// Which.
    pub connection: Connection,
    /// Its state.
    pub state: State,
    /// The operations of its latest attempt that reached set-up.
    pub traffic: Traffic,
    /// What it holds now.
    pub held: Resources,
}

/// Finished operations.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Traffic {
    succeeded: [Tally; Opcode::ALL.len()],
    failed: u64,
}

/// Operations of one kind that succeeded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Tally {
    /// How many.
    pub operations: u64,
    /// The bytes that they moved.
    pub bytes: u64,
}

impl Traffic {
    /// Those of one kind that succeeded.
    pub fn succeeded(&self, opcode: Opcode) -> Tally {
        self.succeeded.get(opcode as usize).copied().unwrap_or_default()
    }

    /// Those of any kind that did not.
    pub const fn failed(&self) -> u64 {
        self.failed
    }

    #[inline]
    pub(crate) fn record(&mut self, opcode: Opcode, bytes: Option<u32>) {
        match (self.succeeded.get_mut(opcode as usize), bytes) {
            (Some(tally), Some(bytes)) => {
                tally.operations += 1;
                tally.bytes += u64::from(bytes);
            }
            _ => self.failed += 1,
        }
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        for (sum, tally) in self.succeeded.iter_mut().zip(other.succeeded) {
            sum.operations += tally.operations;
            sum.bytes += tally.bytes;
        }
        self.failed += other.failed;
    }
}
