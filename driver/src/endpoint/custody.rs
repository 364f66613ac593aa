//! Memory that a device has or may have.

use std::collections::BTreeMap;

use slab::Slab;
use verbatim_core::ExposureId;
use verbatim_core::id::{RegionId, Ticket};

use crate::cancel::Watch;
use crate::loans::Loans;
use crate::{Allocation, Buffers, Domain};

/// An operation or exposure. Its key is the context that the engine knows it by.
#[derive(Debug)]
pub(super) struct Loan {
    pub(super) buffers: Buffers,
    pub(super) context: u64,
}

/// A registration that the user asked for and that is under way.
#[derive(Debug)]
pub(super) struct Registering {
    pub(super) domain: Domain,
    pub(super) memory: Allocation,
    pub(super) context: u64,
}

/// Things leave only on the engine's or the backend's word. What is here on drop is leaked.
#[derive(Debug, Default)]
pub(super) struct Custody {
    pub(super) loans: Loans<Loan>,
    /// By the loan's key. Few loans have either, so they stay out of the fast path's way.
    pub(super) watches: BTreeMap<usize, Vec<Watch>>,
    pub(super) exposures: BTreeMap<usize, ExposureId>,
    pub(super) registering: Slab<Registering>,
    /// The engine's scratch memory, while a call on it is under way and while it is registered.
    pub(super) scratch_in_call: BTreeMap<Ticket, (Domain, Allocation)>,
    pub(super) scratch: BTreeMap<RegionId, (Domain, Allocation)>,
}

impl Drop for Custody {
    fn drop(&mut self) {
        let scratch = std::mem::take(&mut self.scratch).into_values();
        scratch
            .chain(std::mem::take(&mut self.scratch_in_call).into_values())
            .for_each(std::mem::forget);
        self.registering.drain().for_each(std::mem::forget);
    }
}
