//! What the network and the device say unasked.
//!
//! The executor copies each event and acknowledges it before it passes it on, so nothing here
//! borrows from a library, and no destroy can wait for an acknowledgement.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::net::SocketAddr;

use crate::carrier::CarrierNotice;
use crate::device::{Attachment, ReadDepths};
use crate::failure::Failure;
use crate::id::{AttemptId, CompletionQueueId, DeviceId, ListenerId, RequestId};

/// An event from rdma_cm, a device or the carrier.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Notice {
    /// An rdma_cm event on an attempt's id.
    Cm { attempt: AttemptId, event: CmEvent },
    /// `CONNECT_REQUEST`. The request must be adopted or rejected.
    Request { listener: ListenerId, request: RequestId, arrival: Box<Arrival> },
    /// `DEVICE_REMOVAL` on a listener's id.
    ListenerLost { listener: ListenerId },
    /// An asynchronous event on an attempt's queue pair.
    QueuePair { attempt: AttemptId, event: QueuePairEvent },
    /// `CQ_ERR`, or polling or arming the queue failed. The queue is ruined.
    CompletionQueueError { queue: CompletionQueueId },
    /// An asynchronous event on a device or port. Every endpoint of the host hears it.
    Device { device: DeviceId, event: DeviceEvent },
    /// Something happened on the carrier.
    Carrier(CarrierNotice),
}

/// An rdma_cm event. Each status is as the kernel gave it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum CmEvent {
    /// `ADDR_RESOLVED`, with the port and the local address that the id is now bound to.
    AddressResolved { attachment: Attachment, local: SocketAddr },
    /// `ADDR_ERROR`.
    AddressError { status: i32 },
    /// `ROUTE_RESOLVED`.
    RouteResolved,
    /// `ROUTE_ERROR`.
    RouteError { status: i32 },
    /// `CONNECT_RESPONSE`: the acceptor's answer on InfiniBand and RoCE.
    ConnectResponse(Greeting),
    /// `ESTABLISHED`. Only an iWARP connector finds the acceptor's answer in it.
    Established(Greeting),
    /// `CONNECT_ERROR`.
    ConnectError { status: i32 },
    /// `UNREACHABLE`.
    Unreachable { status: i32 },
    /// `REJECTED`: a positive reason on InfiniBand and RoCE, a negative errno on iWARP.
    Rejected {
        status: i32,
        #[cfg_attr(feature = "serde", serde(with = "crate::text::hex"))]
        data: Vec<u8>,
    },
    /// `DISCONNECTED`.
    Disconnected,
    /// `DEVICE_REMOVAL`.
    DeviceRemoval,
    /// `ADDR_CHANGE`, which is only a hint.
    AddressChange,
    /// `TIMEWAIT_EXIT`, which nothing waits for.
    TimewaitExit,
    /// An event that this release does not know.
    Other { code: u32, status: i32 },
    /// `ADDR_ERROR`, when the executor has found that the fault is this host's.
    Obstructed { failure: Failure },
}

/// What the peer sent with its request or answer.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Greeting {
    /// Its private data, padded with zeros on InfiniBand and RoCE.
    #[cfg_attr(feature = "serde", serde(with = "crate::text::hex"))]
    pub data: Vec<u8>,
    /// The most that *this* side may issue, and the most that it will be asked to serve.
    pub reads: ReadDepths,
}

impl Greeting {
    /// A greeting with `data` and `reads`.
    pub const fn new(data: Vec<u8>, reads: ReadDepths) -> Self {
        Self { data, reads }
    }
}

/// Where a request arrived and what it says.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Arrival {
    /// The port that it came in on.
    pub attachment: Attachment,
    /// The address that it was sent to.
    pub local: SocketAddr,
    /// The address that it came from.
    pub peer: SocketAddr,
    /// Its private data and read depths.
    pub greeting: Greeting,
}

impl Arrival {
    /// Describes a request.
    pub const fn new(
        attachment: Attachment,
        local: SocketAddr,
        peer: SocketAddr,
        greeting: Greeting,
    ) -> Self {
        Self { attachment, local, peer, greeting }
    }
}

/// An asynchronous event on a queue pair. Kinds that are not listed need no response.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum QueuePairEvent {
    /// `COMM_EST`: a packet arrived before the handshake ended.
    CommunicationEstablished,
    /// `QP_FATAL`.
    Fatal,
    /// `QP_REQ_ERR`: the peer sent an invalid request.
    InvalidRequest,
    /// `QP_ACCESS_ERR`: the peer used a bad key or range.
    AccessViolation,
}

/// An asynchronous event on a device, or on the port with the given number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum DeviceEvent {
    /// `PORT_ERR`.
    PortDown(u8),
    /// `PORT_ACTIVE`.
    PortUp(u8),
    /// `GID_CHANGE`, which does not say what changed.
    GidChanged(u8),
    /// `DEVICE_FATAL`, or the device is being removed.
    Lost,
}
