//! Memory that a device has or may have.

use std::collections::BTreeMap;

use slab::Slab;
use verbatim_core::ExposureId;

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
}

impl Drop for Custody {
    fn drop(&mut self) {
        self.registering.drain().for_each(std::mem::forget);
    }
}
