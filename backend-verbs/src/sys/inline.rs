//! The data path, and memory windows. In C these are inline functions with no symbol to load: each calls the provider
//! through the table in the context.

use std::ffi::c_int;

use super::{
    IBV_MW_TYPE_2, ibv_cq, ibv_mw, ibv_pd, ibv_qp, ibv_recv_wr, ibv_send_wr, ibv_srq, ibv_wc,
};

macro_rules! through_context {
    ($($name:ident = $slot:ident($object:ident: $type:ty $(, $argument:ident: $of:ty)*);)*) => {$(
        /// # Safety
        ///
        /// The object must be alive, and the other arguments as the manual page demands.
        #[inline]
        pub(crate) unsafe fn $name($object: $type $(, $argument: $of)*) -> c_int {
            // SAFETY: a context outlives its objects, and the caller vouches for the rest.
            unsafe {
                match (*(*$object).context).ops.$slot {
                    Some(call) => call($object $(, $argument)*),
                    None => -libc::EOPNOTSUPP,
                }
            }
        }
    )*};
}

through_context! {
    ibv_post_send = post_send(qp: *mut ibv_qp, list: *mut ibv_send_wr, bad: *mut *mut ibv_send_wr);
    ibv_post_recv = post_recv(qp: *mut ibv_qp, list: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr);
    ibv_post_srq_recv = post_srq_recv(srq: *mut ibv_srq, list: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr);
    ibv_poll_cq = poll_cq(cq: *mut ibv_cq, room: c_int, entries: *mut ibv_wc);
    ibv_req_notify_cq = req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int);
    ibv_dealloc_mw = dealloc_mw(mw: *mut ibv_mw);
}

/// A type 2 window.
///
/// # Safety
///
/// The domain must be alive.
pub(crate) unsafe fn ibv_alloc_mw(pd: *mut ibv_pd) -> Option<*mut ibv_mw> {
    // SAFETY: a context outlives its domains.
    unsafe { (*(*pd).context).ops.alloc_mw.map(|call| call(pd, IBV_MW_TYPE_2)) }
}
