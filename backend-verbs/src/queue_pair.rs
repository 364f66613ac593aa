//! Creating a queue pair or a shared receive queue, and changing a queue pair's state.

use std::ffi::{c_int, c_uint};
use std::sync::{Arc, OnceLock};

use verbatim_rdma::backend::action::{Capacity, Route, Transition};
use verbatim_rdma::backend::device::{Mtu, Transport};
use verbatim_rdma::backend::failure::{Call, Errno, Failure};
use verbatim_rdma::backend::id::AttemptId;

use crate::completions::CompletionQueue;
use crate::device::{Device, Recipient};
use crate::error::{Result, check};
use crate::handle::{Footing, Handle};
use crate::host::Domain;
use crate::id::Id;
use crate::sys::{
    self, Mlx5Functions, ibv_ah_attr, ibv_pd, ibv_qp, ibv_qp_attr, ibv_qp_cap, ibv_qp_init_attr,
    ibv_qp_init_attr_ex, ibv_srq, ibv_srq_init_attr, mlx5dv_qp_init_attr,
};

#[derive(Debug)]
pub(crate) struct Needs {
    pub queue: Arc<CompletionQueue>,
    pub shared: Option<Arc<SharedQueue>>,
    pub domain: Arc<Domain>,
    pub recipient: Arc<Recipient<AttemptId>>,
    /// On RoCE, from RTR on: the port, and the place of the source address in its table.
    pub source: OnceLock<(u8, u8)>,
}

impl Footing for Needs {
    fn is_lost(&self) -> bool {
        self.domain.is_lost()
    }
}

pub(crate) type SharedQueue = Handle<ibv_srq, Arc<Domain>>;

impl SharedQueue {
    pub fn create(domain: Arc<Domain>, max_wr: u32, max_sge: u32) -> Result<Self> {
        let mut attributes = ibv_srq_init_attr { max_wr, max_sge, ..Default::default() };
        // SAFETY: the domain is live, and the handle keeps it so.
        unsafe {
            let queue = (domain.api.verbs.ibv_create_srq)(domain.as_ptr(), &mut attributes);
            Self::new(domain.api, Call::CreateSrq, queue, domain)
        }
    }
}

pub(crate) type QueuePair = Handle<ibv_qp, Needs>;

impl QueuePair {
    /// Also gives the inline size that the device granted.
    pub fn create(needs: Needs, capacity: Capacity) -> Result<(Self, u32)> {
        let mut attributes = ibv_qp_init_attr {
            qp_context: needs.recipient.as_context(),
            send_cq: needs.queue.as_ptr(),
            recv_cq: needs.queue.as_ptr(),
            srq: needs.shared.as_ref().map_or(std::ptr::null_mut(), |it| it.as_ptr()),
            cap: ibv_qp_cap {
                max_send_wr: capacity.send_depth,
                max_recv_wr: capacity.receive_depth,
                max_send_sge: capacity.segments,
                max_recv_sge: capacity.segments,
                max_inline_data: capacity.inline,
            },
            qp_type: sys::IBV_QPT_RC,
            ..ibv_qp_init_attr::default()
        };
        let api = needs.domain.api;
        let mlx5 = needs.domain.needs().mlx5.filter(|_| capacity.opaque_receives);
        // SAFETY: the domain and the queue are live, and the handle keeps them so.
        let queue_pair = unsafe {
            let queue_pair = match mlx5 {
                Some(mlx5) => create_without_scatter(mlx5, needs.domain.as_ptr(), &mut attributes),
                None => (api.verbs.ibv_create_qp)(needs.domain.as_ptr(), &mut attributes),
            };
            Self::new(api, Call::CreateQp, queue_pair, needs)
        }?;
        Ok((queue_pair, attributes.cap.max_inline_data))
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is live, and this field never changes.
        unsafe { (*self.as_ptr()).qp_num }
    }

    pub fn device(&self) -> &Device {
        self.needs().domain.needs()
    }

    /// `id` gives the attributes of a managed transition.
    pub fn modify(&self, transition: Transition, id: Option<&Id>) -> Result<()> {
        let (mut attributes, mask) = attributes(transition, id)?;
        if matches!(transition, Transition::Init { .. }) && self.device().has_atomics() {
            attributes.qp_access_flags |= sys::IBV_ACCESS_REMOTE_ATOMIC;
        }
        // SAFETY: the queue pair is live, and the call only reads the attributes.
        let code = unsafe { (self.api.verbs.ibv_modify_qp)(self.as_ptr(), &mut attributes, mask) };
        check(Call::ModifyQp, code)?;
        if mask & sys::IBV_QP_AV != 0 && self.device().speaks(Transport::Roce) {
            let ibv_ah_attr { port_num, grh, .. } = attributes.ah_attr;
            self.needs().source.get_or_init(|| (port_num, grh.sgid_index));
        }
        Ok(())
    }

    pub fn has_lost_address(&self) -> bool {
        let source = self.needs().source.get();
        source.is_some_and(|&(port, index)| self.device().has_lost_address(port, index))
    }
}

/// `ibv_create_qp` for a queue pair whose small messages the device itself puts in their buffers.
/// Otherwise mlx5 delivers them in the completion, for `ibv_poll_cq` to copy with the CPU.
///
/// # Safety
///
/// As for `ibv_create_qp`, and the domain must be on an mlx5 device.
unsafe fn create_without_scatter(
    mlx5: &Mlx5Functions,
    pd: *mut ibv_pd,
    attributes: &mut ibv_qp_init_attr,
) -> *mut ibv_qp {
    let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, .. } = *attributes;
    let mut extended = ibv_qp_init_attr_ex {
        qp_context,
        send_cq,
        recv_cq,
        srq,
        cap,
        qp_type,
        comp_mask: sys::IBV_QP_INIT_ATTR_PD,
        pd,
        ..ibv_qp_init_attr_ex::default()
    };
    let mut own = mlx5dv_qp_init_attr {
        comp_mask: sys::MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS.into(),
        create_flags: sys::MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
        ..mlx5dv_qp_init_attr::default()
    };
    // SAFETY: the caller's promise; both structures outlive the call.
    let queue_pair = unsafe { (mlx5.mlx5dv_create_qp)((*pd).context, &mut extended, &mut own) };
    attributes.cap = extended.cap;
    queue_pair
}

type Change = (ibv_qp_attr, c_int);

/// Sets fields together with their bits: one bit too many fails like one too few.
macro_rules! change {
    ($($bit:ident: $field:ident = $value:expr,)*) => {
        (ibv_qp_attr { $($field: $value,)* ..ibv_qp_attr::default() }, 0 $(| sys::$bit)*)
    };
}

fn attributes(transition: Transition, id: Option<&Id>) -> Result<Change> {
    let managed = |state| {
        id.ok_or(Failure::new(Call::InitQpAttr, Errno::ENOENT))?.queue_pair_attributes(state)
    };
    Ok(match transition {
        Transition::ManagedInit => managed(sys::IBV_QPS_INIT)?,
        // The mask stays rdma_cm's, so a value that it does not set is ignored.
        Transition::ManagedReadyToReceive { reads_served, min_rnr_timer } => {
            let (given, mask) = managed(sys::IBV_QPS_RTR)?;
            (ibv_qp_attr { max_dest_rd_atomic: reads_served, min_rnr_timer, ..given }, mask)
        }
        Transition::ManagedReadyToSend { reads_issued } => {
            let (given, mask) = managed(sys::IBV_QPS_RTS)?;
            (ibv_qp_attr { max_rd_atomic: reads_issued, ..given }, mask)
        }
        Transition::Init { port, partition_key_index } => change! {
            IBV_QP_STATE: qp_state = sys::IBV_QPS_INIT,
            IBV_QP_PORT: port_num = port,
            IBV_QP_PKEY_INDEX: pkey_index = partition_key_index,
            IBV_QP_ACCESS_FLAGS:
                qp_access_flags = sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_REMOTE_WRITE,
        },
        Transition::ReadyToReceive {
            route,
            mtu,
            peer_queue_pair,
            peer_sequence,
            reads_served,
            min_rnr_timer,
        } => change! {
            IBV_QP_STATE: qp_state = sys::IBV_QPS_RTR,
            IBV_QP_AV: ah_attr = address_vector(route),
            IBV_QP_PATH_MTU: path_mtu = mtu_code(mtu),
            IBV_QP_DEST_QPN: dest_qp_num = peer_queue_pair,
            IBV_QP_RQ_PSN: rq_psn = peer_sequence,
            IBV_QP_MAX_DEST_RD_ATOMIC: max_dest_rd_atomic = reads_served,
            IBV_QP_MIN_RNR_TIMER: min_rnr_timer = min_rnr_timer,
        },
        Transition::ReadyToSend { sequence, ack_timeout, retries, rnr_retries, reads_issued } => {
            change! {
                IBV_QP_STATE: qp_state = sys::IBV_QPS_RTS,
                IBV_QP_SQ_PSN: sq_psn = sequence,
                IBV_QP_TIMEOUT: timeout = ack_timeout,
                IBV_QP_RETRY_CNT: retry_cnt = retries,
                IBV_QP_RNR_RETRY: rnr_retry = rnr_retries,
                IBV_QP_MAX_QP_RD_ATOMIC: max_rd_atomic = reads_issued,
            }
        }
        Transition::Error => change! {
            IBV_QP_STATE: qp_state = sys::IBV_QPS_ERR,
        },
        _ => return Err(Failure::new(Call::Unsupported, Errno::EOPNOTSUPP)),
    })
}

fn address_vector(route: Route) -> ibv_ah_attr {
    let mut vector = ibv_ah_attr {
        dlid: route.lid,
        sl: route.service_level,
        port_num: route.port,
        ..ibv_ah_attr::default()
    };
    if let Some(global) = route.global {
        vector.is_global = 1;
        vector.grh.dgid.raw = global.gid.0;
        vector.grh.sgid_index = global.source_index;
        vector.grh.traffic_class = global.traffic_class;
        vector.grh.hop_limit = global.hop_limit;
    }
    vector
}

fn mtu_code(mtu: Mtu) -> c_uint {
    match mtu {
        Mtu::B256 => sys::IBV_MTU_256,
        Mtu::B512 => sys::IBV_MTU_512,
        Mtu::B1024 => sys::IBV_MTU_1024,
        Mtu::B2048 => sys::IBV_MTU_2048,
        Mtu::B4096 => sys::IBV_MTU_4096,
    }
}
