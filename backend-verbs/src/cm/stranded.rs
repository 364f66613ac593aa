//! Ids that must not be destroyed yet, because their rxe port is down.
//!
//! Destroying a connected id sends a message. If rxe finds no route for that, its management queue
//! pair fails, the kernel revives only the sending half, and from then on the device hears no
//! rdma_cm message from anyone. So such an id waits for the link, and its peer is told then.

use std::sync::{Arc, Mutex};

use verbatim_rdma::backend::id::DeviceId;

use super::{Entry, Id};
use crate::host::SharedHost;
use crate::mailbox::lock;

#[derive(Debug, Default)]
pub(crate) struct Stranded(Mutex<Vec<(DeviceId, Arc<Id>)>>);

impl Stranded {
    /// Keeps the entry's id if it is cut off, and otherwise gives it back.
    pub fn keep(&self, entry: Entry, host: &SharedHost) -> Option<Arc<Id>> {
        // Under the lock, so that the port cannot come up unseen between the look and the push.
        let mut ids = lock(&self.0);
        let Some(device) = entry.cut_off(host) else { return Some(entry.id) };
        ids.push((device, entry.id));
        None
    }

    /// Destroys the ids of a device that has its link again, or is gone.
    pub fn release(&self, device: DeviceId) {
        lock(&self.0).retain(|(theirs, _)| *theirs != device);
    }
}
