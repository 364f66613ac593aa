//! What a device says unasked, and whether it concerns this attempt.

use super::{Connection, State};
use crate::device::{Attachment, DeviceInfo, Transport};
use crate::notice::{DeviceEvent, Notice, QueuePairEvent};
use crate::{Cause, Outbox};

impl Connection {
    /// Returns `None` for a notice that is about something else.
    pub(super) fn on_fault(&mut self, notice: &Notice) -> Option<Result<(), Cause>> {
        let attachment = self.info.attachment?;
        let cause = match *notice {
            Notice::QueuePair { attempt, event } if attempt == self.attempt => match event {
                QueuePairEvent::CommunicationEstablished => {
                    // A probe must arrive itself, to free the receive that waits for it.
                    self.facts.peer_ready |= self.facts.greeted && !self.probes();
                    return Some(Ok(()));
                }
                _ => Cause::QueuePairError(event),
            },
            Notice::CompletionQueueError { queue } if self.info.completion_queue == Some(queue) => {
                self.facts.no_more_completions = true;
                Cause::CompletionQueueError
            }
            Notice::Device { device, event } if device == attachment.device => match event {
                DeviceEvent::PortDown(port) if port == attachment.port => Cause::PortDown,
                DeviceEvent::Lost => {
                    // A revoked device takes posts and never completes them.
                    self.facts.no_more_completions = true;
                    self.facts.device_lost = true;
                    Cause::DeviceLost
                }
                _ => return None,
            },
            _ => return None,
        };
        Some(Err(cause))
    }

    /// Whether it could be affected by a [`DeviceEvent::GidChanged`] on its port.
    pub(crate) fn depends_on_gid(&self) -> Option<Attachment> {
        let live = matches!(self.state, State::Connecting | State::Ready);
        self.info
            .attachment
            .filter(|it| live && it.gid.is_some() && it.transport != Transport::Iwarp)
    }

    /// Ends the attempt if `devices` no longer has its source GID where the queue pair expects it.
    ///
    /// A [`DeviceEvent::GidChanged`] does not say what changed. After one, query the devices and
    /// call this.
    pub fn check_address(&mut self, devices: &[DeviceInfo], out: &mut Outbox) {
        let Some(attachment) = self.depends_on_gid() else { return };
        let index = self.exchange.as_ref().and_then(|it| it.path).map(|path| path.gid_index);
        let present = (devices.iter().filter(|device| device.id == attachment.device))
            .flat_map(|device| device.ports.iter().filter(|port| port.number == attachment.port))
            .flat_map(|port| &port.gids)
            .any(|it| {
                Some(it.gid) == attachment.gid && index.is_none_or(|index| index == it.index)
            });
        if !present {
            self.end(Cause::AddressLost, out);
        }
    }
}
