//! Ids whose disconnect the peer has not answered yet.
//!
//! The kernel repeats a lost request only while its id exists, and a raw connection has no other
//! way to tell its peer. So such an id outlives its attempt until the next event, which comes with
//! the answer or after some 100 s without one.

use std::collections::BTreeMap;

use verbatim_rdma::backend::id::DeviceId;

use super::Entry;

/// Past this, a disconnect is sent only once.
const LIMIT: usize = 16_384;

/// By the id's address. Dropping an entry destroys its id.
#[derive(Debug, Default)]
pub(crate) struct Leaving(BTreeMap<usize, Entry>);

impl Leaving {
    /// Keeps the entry if it waits for an answer, and otherwise gives it back.
    pub fn keep(&mut self, entry: Entry) -> Option<Entry> {
        if !entry.disconnected || entry.over || self.0.len() >= LIMIT {
            return Some(entry);
        }
        self.0.insert(entry.id.as_ptr().addr(), entry);
        None
    }

    pub(super) fn take(&mut self, id: usize) -> Option<Entry> {
        self.0.remove(&id)
    }

    /// An accepted id holds its listener's port, which a new listener needs more.
    pub fn free_port(&mut self, port: u16) {
        self.0.retain(|_, entry| entry.id.local().port() != port);
    }

    /// A request that is repeated while rxe's link is down does the harm that
    /// [`Stranded`](crate::id::Stranded) describes.
    pub fn port_down(&mut self, device: DeviceId) {
        self.0.retain(|_, entry| !entry.bound.is_some_and(|it| it.rxe && it.device == device));
    }
}
