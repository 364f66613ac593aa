//! The control path: what the machines ask an executor to do, and what it answers.
//!
//! Each action comes with a [`Ticket`](crate::id::Ticket) and gets exactly one [`Outcome`], at once
//! or later. An attempt has at most one action on its id or queue pair under way, so an executor
//! that runs one on another thread need not order it against the next. Work requests may still be
//! posted meanwhile, except during a move to the error state or a destroy.

use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

pub use super::key::KeyConfig;
use crate::carrier::CarrierAction;
use crate::device::{DeviceInfo, Gid, Mtu, ReadDepths};
use crate::failure::Failure;
use crate::id::{
    AttemptId, CompletionQueueId, DeviceId, DomainId, ListenerId, RegionId, RequestId,
    SharedQueueId,
};
use crate::work::Opcode;

/// One step for the executor. It answers [`Done::Nothing`] unless the variant says otherwise.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are the arguments of the call that each variant names")]
pub enum Action {
    /// Read all devices, ports and GID tables afresh. Answers [`Done::Devices`], which may also
    /// list those that an [`obstacle`](DeviceInfo::obstacle) keeps shut.
    QueryDevices,
    /// `ibv_alloc_pd`, or a share in an existing domain. Answers [`Done::Domain`].
    AllocateDomain { device: DeviceId, protection: Protection },
    /// Give up that share; `ibv_dealloc_pd` if it was the last.
    ReleaseDomain { domain: DomainId },
    /// `ibv_reg_mr` on the first `length` bytes of `memory`. Answers [`Done::Region`].
    ///
    /// For a key that is invalidatable on a device with [windows](crate::device::Invalidation), also
    /// `ibv_alloc_mw`. The remote key is then the one that an [`Opcode::Bind`] will give the window.
    Register {
        domain: DomainId,
        memory: Memory,
        length: u64,
        #[cfg_attr(feature = "serde", serde(flatten))]
        key: KeyConfig,
    },
    /// `ibv_dereg_mr`, after `ibv_dealloc_mw` if it has a window.
    Deregister { region: RegionId },
    /// `ibv_create_cq`. Answers [`Done::CompletionQueue`].
    CreateCompletionQueue { device: DeviceId, entries: u32 },
    /// `ibv_destroy_cq`.
    DestroyCompletionQueue { queue: CompletionQueueId },
    /// `ibv_create_qp`: reliable connected, signalling only on request, with both work queues on
    /// `queue`, and not attached to any rdma_cm id. Answers [`Done::QueuePair`].
    CreateQueuePair {
        attempt: AttemptId,
        domain: DomainId,
        queue: CompletionQueueId,
        capacity: Capacity,
    },
    /// `ibv_modify_qp`.
    ModifyQueuePair { attempt: AttemptId, transition: Transition },
    /// `ibv_destroy_qp`. Its success is what makes the attempt's buffers safe to touch.
    DestroyQueuePair { attempt: AttemptId },
    /// `rdma_create_id`, in the TCP port space.
    CreateId { id: CmId },
    /// Take a request's id for an attempt, with `rdma_migrate_id` if another endpoint received it.
    /// Fails with `ENOENT` if it has been rejected or adopted meanwhile.
    AdoptRequest { attempt: AttemptId, request: RequestId },
    /// `rdma_reject`, then `rdma_destroy_id` even if that failed. Does nothing if the request is
    /// gone or adopted.
    RejectRequest {
        request: RequestId,
        #[cfg_attr(feature = "serde", serde(with = "crate::text::hex"))]
        data: Vec<u8>,
    },
    /// `rdma_destroy_id`. No notice about the id may follow its result.
    ///
    /// Destroying an id stops the kernel from repeating its disconnect request. So an executor that
    /// has seen no answer to one reports success, and keeps the id until the answer comes.
    DestroyId { id: CmId },
    /// `rdma_bind_addr`. Answers [`Done::Bound`].
    Bind { listener: ListenerId, address: SocketAddr },
    /// `rdma_listen`.
    Listen { listener: ListenerId, backlog: u32 },
    /// `rdma_resolve_addr`. The timeout is at least a millisecond.
    ResolveAddress {
        attempt: AttemptId,
        source: Option<SocketAddr>,
        destination: SocketAddr,
        timeout: Duration,
    },
    /// `rdma_set_option`, for each value that is given.
    SetOptions { attempt: AttemptId, traffic_class: Option<u8>, ack_timeout: Option<u8> },
    /// `rdma_resolve_route`. The timeout is at least a millisecond.
    ResolveRoute { attempt: AttemptId, timeout: Duration },
    /// `rdma_connect`, with the number of the attempt's queue pair.
    Connect { attempt: AttemptId, parameters: Parameters },
    /// `rdma_accept`, with the number of the attempt's queue pair.
    Accept { attempt: AttemptId, parameters: Parameters },
    /// `rdma_establish`.
    Establish { attempt: AttemptId },
    /// `rdma_notify` with `IBV_EVENT_COMM_EST`.
    NotifyEstablished { attempt: AttemptId },
    /// `rdma_disconnect`.
    Disconnect { attempt: AttemptId },
    /// A step on the byte stream that carries out-of-band set-up.
    Carrier(CarrierAction),
    /// `ibv_create_srq`.
    CreateSharedQueue { queue: SharedQueueId, domain: DomainId, depth: u32, segments: u32 },
    /// `ibv_destroy_srq`. Its success is what makes the queue's buffers safe to touch.
    DestroySharedQueue { queue: SharedQueueId },
    /// Poll every completion queue until it is empty, and pass on what it had, before you answer.
    ///
    /// Only connections with a shared receive queue ask for this. Its completions name a queue pair by
    /// a number that recurs, and some providers drop them when that queue pair is destroyed.
    Sweep,
}

/// The one result of an action.
pub type Outcome = Result<Done, Failure>;

/// What a successful action made.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Done {
    /// Nothing that needs a name.
    Nothing,
    /// The host's devices.
    Devices(Vec<DeviceInfo>),
    /// A protection domain.
    Domain(DomainId),
    /// A memory registration.
    Region(Registration),
    /// A completion queue with at least the entries asked for.
    CompletionQueue(CompletionQueueId),
    /// A queue pair with at least the depths and segments asked for.
    QueuePair {
        /// Its number, which a later queue pair may have again.
        number: u32,
        /// The inline size that the device granted.
        inline: u32,
    },
    /// The address that was bound, with the port that the system chose for port 0.
    Bound(SocketAddr),
}

/// Whose rdma_cm id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum CmId {
    /// An attempt's.
    Attempt(AttemptId),
    /// A listener's.
    Listener(ListenerId),
}

/// Which protection domain a connection uses. Peers that share one can use each other's keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Protection {
    /// The endpoint's own domain on the device, so that a buffer serves any of its connections.
    Shared,
    /// A new domain for this attempt alone.
    Private,
    /// A domain that the user made. The attempt fails if it lands on another device.
    Given {
        /// The device that it belongs to.
        device: DeviceId,
        /// The domain.
        domain: DomainId,
    },
    /// A domain of the connection's own, which it keeps when it connects again. But once the
    /// program has asked for the endpoint's shared domain on that device, that one.
    #[default]
    Automatic,
}

/// The memory that a registration covers. The machines never see a pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Memory {
    /// The buffer of the operation that has this context.
    Operation(u64),
    /// Zeroed memory that the executor provides, and frees after a successful deregistration.
    Scratch,
}

/// What a peer may do to a region. The local device may always read and write it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Access {
    /// Nothing.
    Local,
    /// Read it.
    RemoteRead,
    /// Write it.
    RemoteWrite,
    /// Read and write it.
    RemoteReadWrite,
    /// Run atomics on it.
    RemoteAtomic,
    /// Read it, write it and run atomics on it.
    RemoteAll,
}

impl Access {
    /// Whether a peer may read.
    pub const fn remote_read(self) -> bool {
        matches!(self, Self::RemoteRead | Self::RemoteReadWrite | Self::RemoteAll)
    }

    /// Whether a peer may write.
    pub const fn remote_write(self) -> bool {
        matches!(self, Self::RemoteWrite | Self::RemoteReadWrite | Self::RemoteAll)
    }

    /// Whether a peer may run atomics.
    pub const fn remote_atomic(self) -> bool {
        matches!(self, Self::RemoteAtomic | Self::RemoteAll)
    }

    /// Whether a peer may aim a request of this kind at it.
    pub const fn allows(self, opcode: Opcode) -> bool {
        match opcode {
            Opcode::Send | Opcode::Receive | Opcode::SendInvalidate | Opcode::Bind => false,
            Opcode::Read => self.remote_read(),
            Opcode::Write => self.remote_write(),
            Opcode::FetchAdd | Opcode::CompareSwap => self.remote_atomic(),
        }
    }
}

/// A registered region, as the device knows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Registration {
    /// The executor's name for it.
    pub region: RegionId,
    /// The address by which work requests name its first byte. A simulated device makes one up.
    pub address: u64,
    /// The key for local segments.
    pub local_key: u32,
    /// The key for a peer.
    pub remote_key: u32,
}

impl Registration {
    /// Describes a registration.
    pub const fn new(region: RegionId, address: u64, local_key: u32, remote_key: u32) -> Self {
        Self { region, address, local_key, remote_key }
    }
}

/// The size of a queue pair.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Capacity {
    /// Work requests on the send queue.
    pub send_depth: u32,
    /// Work requests on the receive queue.
    pub receive_depth: u32,
    /// Segments of one work request, on either queue.
    pub segments: u32,
    /// Bytes that a send or write can carry inline.
    pub inline: u32,
    /// Whether a receive may name memory that the CPU cannot write. The provider must then not
    /// take a small message out of its completion and copy it there, as mlx5's does.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub opaque_receives: bool,
    /// The queue that it receives from, in place of one of its own.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub shared_queue: Option<SharedQueueId>,
}

/// A change of a queue pair's state, with exactly the attributes that it takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are those of `ibv_qp_attr`")]
pub enum Transition {
    /// To INIT, with what `rdma_init_qp_attr` gives.
    ManagedInit,
    /// To RTR, with what `rdma_init_qp_attr` gives, and these in place of its values where it
    /// sets them.
    ManagedReadyToReceive { reads_served: u8, min_rnr_timer: u8 },
    /// To RTS, likewise.
    ManagedReadyToSend { reads_issued: u8 },
    /// To INIT, allowing remote reads and writes: keys decide what a peer can really touch.
    Init { port: u8, partition_key_index: u16 },
    /// To RTR.
    ReadyToReceive {
        route: Route,
        mtu: Mtu,
        peer_queue_pair: u32,
        peer_sequence: u32,
        reads_served: u8,
        min_rnr_timer: u8,
    },
    /// To RTS.
    ReadyToSend { sequence: u32, ack_timeout: u8, retries: u8, rnr_retries: u8, reads_issued: u8 },
    /// To the error state, which flushes both queues.
    Error,
}

/// An address vector.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Route {
    /// The local port.
    pub port: u8,
    /// The peer's local identifier on InfiniBand; zero on RoCE.
    pub lid: u16,
    /// The service level.
    pub service_level: u8,
    /// The global route header, which RoCE always has.
    pub global: Option<GlobalRoute>,
}

/// A global route header.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct GlobalRoute {
    /// The peer's GID.
    pub gid: Gid,
    /// Where the local GID stands in the port's table.
    pub source_index: u8,
    /// The whole type-of-service byte.
    pub traffic_class: u8,
    /// How many routers a packet may cross.
    pub hop_limit: u8,
}

/// The fields of `rdma_conn_param`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Parameters {
    /// Private data for the peer.
    #[cfg_attr(feature = "serde", serde(with = "crate::text::hex"))]
    pub data: Vec<u8>,
    /// This side's read depths.
    pub reads: ReadDepths,
    /// Retransmissions before a send fails. The connector's value applies to both sides.
    pub retries: u8,
    /// How often the *peer* retries when this side has no receive posted.
    pub rnr_retries: u8,
    /// How long the peer's host may be silent, for a device that [watches it](crate::device::Limits).
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
    pub patience: Option<Duration>,
}
