//! From `<rdma/rdma_cma.h>`: structures and functions.

use std::ffi::{c_int, c_uint, c_void};

use libc::{sockaddr, sockaddr_storage};

use super::{ibv_context, ibv_gid, ibv_qp_attr};

structures! {
    prefix rdma_event_channel {
        fd: c_int,
    }

    prefix rdma_cm_id {
        verbs: *mut ibv_context,
        channel: *mut rdma_event_channel,
        context: *mut c_void,
        _qp: usize,
        source: sockaddr_storage = "route.addr.src_storage",
        destination: sockaddr_storage = "route.addr.dst_storage",
        source_gid: ibv_gid = "route.addr.addr.ibaddr.sgid",
        _destination_gid: ibv_gid,
        _pkey: u16,
        _paths: [usize; 2],
        _port_space: c_uint,
        port_num: u8,
    }

    whole rdma_conn_param {
        private_data: *const c_void,
        private_data_len: u8,
        responder_resources: u8,
        initiator_depth: u8,
        flow_control: u8,
        retry_count: u8,
        rnr_retry_count: u8,
        srq: u8,
        qp_num: u32,
    }

    prefix rdma_cm_event {
        id: *mut rdma_cm_id,
        listen_id: *mut rdma_cm_id,
        event: c_uint,
        status: c_int,
        conn: rdma_conn_param = "param.conn",
    }
}

functions! {
    /// The functions of librdmacm.
    CmFunctions from "librdmacm.so.1" {
        fn rdma_create_event_channel() -> *mut rdma_event_channel;
        fn rdma_destroy_event_channel(*mut rdma_event_channel);
        fn rdma_get_cm_event(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
        fn rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
        fn rdma_create_id(*mut rdma_event_channel, *mut *mut rdma_cm_id, *mut c_void, c_uint)
            -> c_int;
        fn rdma_destroy_id(*mut rdma_cm_id) -> c_int;
        fn rdma_migrate_id(*mut rdma_cm_id, *mut rdma_event_channel) -> c_int;
        fn rdma_set_option(*mut rdma_cm_id, c_int, c_int, *mut c_void, usize) -> c_int;
        fn rdma_bind_addr(*mut rdma_cm_id, *mut sockaddr) -> c_int;
        fn rdma_listen(*mut rdma_cm_id, c_int) -> c_int;
        fn rdma_resolve_addr(*mut rdma_cm_id, *mut sockaddr, *mut sockaddr, c_int) -> c_int;
        fn rdma_resolve_route(*mut rdma_cm_id, c_int) -> c_int;
        fn rdma_init_qp_attr(*mut rdma_cm_id, *mut ibv_qp_attr, *mut c_int) -> c_int;
        fn rdma_connect(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
        fn rdma_establish(*mut rdma_cm_id) -> c_int;
        fn rdma_accept(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
        fn rdma_reject(*mut rdma_cm_id, *const c_void, u8) -> c_int;
        fn rdma_notify(*mut rdma_cm_id, c_uint) -> c_int;
        fn rdma_disconnect(*mut rdma_cm_id) -> c_int;
    }
}
