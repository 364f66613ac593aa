//! Memory that a device has or may have.
//!
//! Things leave only on the engine's or the backend's word. What is here on drop is leaked.

mod channels;
mod shelf;

use std::collections::BTreeMap;
use std::mem;

use slab::Slab;
use verbatim_core::ExposureId;
use verbatim_core::id::SharedQueueId;
use verbatim_core::work::Queue;

pub(crate) use self::channels::{Parcel, Store, Use};
pub(crate) use self::shelf::{Loan, Shelf};
use crate::{Allocation, Domain, SharedQueue};

/// Where a loan is. The engine has this as the context of its operation or exposure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Receipt {
    Operation(Queue, u32),
    Exposure(u32),
    Shared(u32),
}

impl Receipt {
    #[inline]
    pub(crate) const fn context(self) -> u64 {
        match self {
            Self::Operation(queue, key) => (key as u64) << 2 | queue as u64,
            Self::Exposure(key) => (key as u64) << 2 | 2,
            Self::Shared(key) => (key as u64) << 2 | 3,
        }
    }

    pub(crate) const fn key(context: u64) -> u32 {
        (context >> 2) as u32
    }

    /// That of an operation.
    pub(crate) const fn queue(context: u64) -> Queue {
        if context & 1 == 0 { Queue::Send } else { Queue::Receive }
    }

    pub(crate) const fn of(context: u64) -> Self {
        match context & 3 {
            2 => Self::Exposure(Self::key(context)),
            3 => Self::Shared(Self::key(context)),
            _ => Self::Operation(Self::queue(context), Self::key(context)),
        }
    }
}

/// A registration that the user asked for and that is under way.
#[derive(Debug)]
pub(crate) struct Registering {
    pub(crate) domain: Domain,
    pub(crate) memory: Allocation,
    pub(crate) context: u64,
}

/// What belongs to no connection's work queue.
#[derive(Debug, Default)]
pub(crate) struct Custody {
    pub(crate) exposures: Slab<(Loan, Option<ExposureId>)>,
    pub(crate) registering: Slab<Registering>,
    pub(crate) shared_queues: BTreeMap<SharedQueueId, (SharedQueue, Domain)>,
    pub(crate) shared_receives: Slab<Loan>,
}

impl Drop for Custody {
    fn drop(&mut self) {
        self.exposures.drain().for_each(mem::forget);
        self.registering.drain().for_each(mem::forget);
        self.shared_receives.drain().for_each(mem::forget);
        mem::take(&mut self.shared_queues).into_values().for_each(mem::forget);
    }
}
