//! Ids that must not be destroyed yet, because their rxe port is down.
//!
//! Destroying a connected id sends a message. If rxe finds no route for that, its management queue
//! pair fails, the kernel revives only the sending half, and from then on the device hears no
//! rdma_cm message from anyone. So such an id waits for the link, and its peer is told then.

use std::sync::{Arc, Mutex};

use verbatim_rdma::backend::id::DeviceId;

use super::Id;
use crate::mail::lock;

#[derive(Debug, Default)]
pub(crate) struct Stranded(Mutex<Vec<(DeviceId, Arc<Id>)>>);

impl Stranded {
    /// Keeps the id if `cut_off` names a device, and otherwise gives it back.
    pub fn keep(
        &self,
        id: &Arc<Id>,
        cut_off: impl FnOnce() -> Option<DeviceId>,
    ) -> Option<Arc<Id>> {
        // Under the lock, so that the port cannot come up unseen between the look and the push.
        let mut ids = lock(&self.0);
        let Some(device) = cut_off() else { return Some(Arc::clone(id)) };
        ids.push((device, Arc::clone(id)));
        None
    }

    /// Destroys the ids of a device that has its link again, or is gone.
    pub fn release(&self, device: DeviceId) {
        lock(&self.0).retain(|(theirs, _)| *theirs != device);
    }
}
