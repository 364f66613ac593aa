//! What other threads leave for a backend.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use verbatim_rdma::backend::Report;

use crate::device::Device;

#[derive(Debug)]
pub(crate) enum Mail {
    Report(Report),
    /// The host has opened a device, whose events the backend should watch.
    Opened(Arc<Device>),
}

pub(crate) type Mailbox = verbatim_rdma::backend::Mailbox<Mail>;

/// No lock of this crate is held while its data is half changed, so poison means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
