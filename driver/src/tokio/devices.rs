//! What happens to the host's devices.

use std::collections::VecDeque;

use super::wait::Topic;
use super::{Endpoint, Error, SendBackend};
use crate::device::{DeviceEvent, DeviceId};

const KEPT: usize = 1024;

#[derive(Default)]
pub(super) struct DeviceLog {
    latest: VecDeque<(DeviceId, DeviceEvent)>,
    /// How many came before those.
    forgotten: usize,
}

impl DeviceLog {
    pub fn push(&mut self, device: DeviceId, event: DeviceEvent) {
        if self.latest.len() == KEPT {
            self.latest.pop_front();
            self.forgotten += 1;
        }
        self.latest.push_back((device, event));
    }
}

/// The [device events](crate::Event::Device) of an endpoint, of which it keeps the last 1,024.
#[derive(Debug)]
pub struct DeviceEvents<B: SendBackend> {
    endpoint: Endpoint<B>,
    next: usize,
}

impl<B: SendBackend> Endpoint<B> {
    /// Its devices' events from now on. Each caller gets them all.
    pub fn device_events(&self) -> DeviceEvents<B> {
        let next = self.with(|state| state.devices.forgotten + state.devices.latest.len());
        DeviceEvents { endpoint: self.clone(), next }
    }
}

impl<B: SendBackend> DeviceEvents<B> {
    /// Waits for the next.
    pub async fn next(&mut self) -> Result<(DeviceId, DeviceEvent), Error> {
        let Self { endpoint, next } = self;
        let found = endpoint.until(Topic::Devices, |state| {
            let DeviceLog { latest, forgotten } = &state.devices;
            let at = next.saturating_sub(*forgotten);
            latest.get(at).inspect(|_| *next = forgotten + at + 1).copied().map(Ok)
        });
        found.await
    }
}
