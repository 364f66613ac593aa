//! From `<infiniband/mlx5dv.h>`: creating a queue pair with one of mlx5's own flags.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::OnceLock;

use super::{ibv_context, ibv_cq, ibv_device, ibv_pd, ibv_qp, ibv_qp_cap, ibv_srq};

structures! {
    whole ibv_qp_init_attr_ex {
        qp_context: *mut c_void,
        send_cq: *mut ibv_cq,
        recv_cq: *mut ibv_cq,
        srq: *mut ibv_srq,
        cap: ibv_qp_cap,
        qp_type: c_uint,
        sq_sig_all: c_int,
        comp_mask: u32,
        pd: *mut ibv_pd,
        _other_kinds: [u64; 8],
    }

    whole mlx5dv_qp_init_attr {
        comp_mask: u64,
        create_flags: u32,
        _other_kinds: [u64; 3],
    }
}

functions! {
    /// The functions of mlx5's provider.
    Mlx5Functions from "libmlx5.so.1" {
        fn mlx5dv_is_supported(*mut ibv_device) -> bool;
        fn mlx5dv_create_qp(*mut ibv_context, *mut ibv_qp_init_attr_ex, *mut mlx5dv_qp_init_attr)
            -> *mut ibv_qp;
    }
}

impl Mlx5Functions {
    /// `None` if the provider is not installed, and so drives no device.
    pub fn get() -> Option<&'static Self> {
        static FUNCTIONS: OnceLock<Option<Mlx5Functions>> = OnceLock::new();
        FUNCTIONS.get_or_init(|| Self::load().ok()).as_ref()
    }
}
