//! An executor for which every action succeeds. The fuzz targets use it too.

use std::net::SocketAddr;

use verbatim_core::action::{Action, Done, Registration};
use verbatim_core::carrier::CarrierAction;
use verbatim_core::device::{
    Attachment, DeviceInfo, GidEntry, GidKind, PortInfo, ReadDepths, Transport,
};
use verbatim_core::handshake::Descriptor;
use verbatim_core::id::{CompletionQueueId, DomainId, RegionId};
use verbatim_core::notice::{Arrival, CmEvent, Greeting, Notice};

pub const READS: ReadDepths = ReadDepths { issued: 8, served: 8 };

/// Host 1 is the engine's, and host 2 its peer's.
pub fn address(host: u8) -> SocketAddr {
    ([192, 0, 2, host], 7471).into()
}

pub fn device(transport: Transport, host: u8) -> DeviceInfo {
    let (mut device, mut port, ip) =
        (DeviceInfo::default(), PortInfo::default(), address(host).ip());
    let kind = if transport == Transport::Roce { GidKind::RoceV2 } else { GidKind::InfiniBand };
    (port.number, port.active, port.transport, port.lid) = (1, true, transport, host.into());
    (port.max_message, port.partition_keys) = (1 << 20, vec![0xffff]);
    (port.gids, port.addresses) = (vec![GidEntry::new(3, ip.into(), kind)], vec![ip]);
    let limits = &mut device.limits;
    (limits.queue_depth, limits.completion_queue_entries) = (256, 1024);
    (limits.segments, limits.read_segments, limits.reads) = (4, 2, READS);
    (device.name, device.ports) = ("dev0".into(), vec![port]);
    device
}

/// The peer's half of an out-of-band connection.
pub fn descriptor() -> Descriptor {
    let mut descriptor = Descriptor::new(77, 1234);
    (descriptor.lid, descriptor.gid, descriptor.reads) = (2, Some(address(2).ip().into()), READS);
    descriptor
}

pub struct Executor {
    pub device: DeviceInfo,
    last_id: u32,
}

impl Executor {
    pub fn new(transport: Transport) -> Self {
        Self { device: device(transport, 1), last_id: 1 }
    }

    pub fn attachment(&self) -> Attachment {
        Attachment::new(&self.device, &self.device.ports[0], Some(address(1).ip().into()))
    }

    /// The peer's request, with this private data.
    pub fn arrival(&self, data: Vec<u8>) -> Box<Arrival> {
        Box::new(Arrival::new(
            self.attachment(),
            address(1),
            address(2),
            Greeting::new(data, READS),
        ))
    }

    /// The event with which the peer accepts a request.
    pub fn acceptance(&self, data: Vec<u8>) -> CmEvent {
        match self.attachment().transport {
            Transport::Iwarp => CmEvent::Established(Greeting::new(data, READS)),
            _ => CmEvent::ConnectResponse(Greeting::new(data, READS)),
        }
    }

    /// The result of an action, and the notice that follows it with no help from the peer.
    pub fn run(&mut self, action: &Action) -> (Done, Option<Notice>) {
        self.last_id += 1;
        let id = self.last_id;
        let done = match *action {
            Action::QueryDevices => Done::Devices(vec![self.device.clone()]),
            Action::AllocateDomain { .. } => Done::Domain(DomainId(id.into())),
            Action::CreateCompletionQueue { .. } => Done::CompletionQueue(CompletionQueueId(id)),
            Action::CreateQueuePair { capacity, .. } => {
                Done::QueuePair { number: id, inline: capacity.inline }
            }
            Action::Register { .. } => {
                let (region, start) = (RegionId(id.into()), u64::from(id) << 32);
                Done::Region(Registration::new(region, start, id, id + 1000))
            }
            Action::Bind { address, .. }
            | Action::Carrier(CarrierAction::Listen { address, .. }) => Done::Bound(address),
            _ => Done::Nothing,
        };
        let notice = match *action {
            Action::ResolveAddress { attempt, .. } => {
                let (attachment, local) = (self.attachment(), address(1));
                Some(Notice::Cm { attempt, event: CmEvent::AddressResolved { attachment, local } })
            }
            Action::ResolveRoute { attempt, .. } => {
                Some(Notice::Cm { attempt, event: CmEvent::RouteResolved })
            }
            _ => None,
        };
        (done, notice)
    }
}
