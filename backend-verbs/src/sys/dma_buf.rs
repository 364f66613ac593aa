//! Registering a dma-buf, which came with rdma-core 34.

use std::ffi::c_int;
use std::sync::OnceLock;

use super::{ibv_mr, ibv_pd};

functions! {
    /// The function for that.
    DmaBufFunctions from "libibverbs.so.1" {
        fn ibv_reg_dmabuf_mr(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;
    }
}

impl DmaBufFunctions {
    /// `None` if the library is older.
    pub fn get() -> Option<&'static Self> {
        static FUNCTIONS: OnceLock<Option<DmaBufFunctions>> = OnceLock::new();
        FUNCTIONS.get_or_init(|| Self::load().ok()).as_ref()
    }
}
