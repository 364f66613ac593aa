//! A registration, and its memory window if it has one.

use std::ffi::c_uint;
use std::sync::Arc;

use verbatim_rdma::backend::action::{Access, KeyConfig, Registration};
use verbatim_rdma::backend::device::Invalidation;
use verbatim_rdma::backend::failure::{Call, Errno, Failure};
use verbatim_rdma::backend::id::RegionId;

use crate::error::Result;
use crate::handle::Handle;
use crate::host::Domain;
use crate::sys::{self, ibv_mr, ibv_mw, ibv_mw_bind_info, ibv_pd};

#[derive(Debug)]
pub(crate) struct Region {
    /// It is dropped first: memory cannot be deregistered under a bound window.
    window: Option<Handle<ibv_mw, Arc<Domain>>>,
    memory: Handle<ibv_mr, Arc<Domain>>,
    /// The key that a peer gets, and what it opens.
    remote_key: u32,
    address: u64,
    access: Access,
}

/// The two objects that a bind names.
pub(crate) type Binding = (*mut ibv_mw, ibv_mw_bind_info);

impl Region {
    /// `register` is the verb `call`, and is given the domain, the address and the rights. Unless
    /// `key` chooses an address, that is `own`.
    ///
    /// # Safety
    ///
    /// What `register` returns must be null or a new region in that domain.
    pub unsafe fn new(
        domain: Arc<Domain>,
        (key, own, writable): (KeyConfig, u64, bool),
        call: Call,
        register: impl FnOnce(*mut ibv_pd, u64, c_uint) -> *mut ibv_mr,
    ) -> Result<Self> {
        let (api, pd, address) = (domain.api, domain.as_ptr(), key.address.unwrap_or(own));
        let windowed =
            key.invalidatable && domain.needs().limits().invalidation == Invalidation::Windows;
        // SAFETY: the domain is live, and the handle keeps it so.
        let window = windowed.then(|| unsafe {
            let window = sys::ibv_alloc_mw(pd);
            let window = window.ok_or(Failure::new(Call::AllocMw, Errno::EOPNOTSUPP))?;
            Handle::new(api, Call::AllocMw, window, Arc::clone(&domain))
        });
        let window = window.transpose()?;
        let rights = if windowed { sys::IBV_ACCESS_MW_BIND } else { remote_rights(key.access) }
            | (c_uint::from(writable) * sys::IBV_ACCESS_LOCAL_WRITE)
            | (c_uint::from(key.relaxed_ordering) * sys::IBV_ACCESS_RELAXED_ORDERING);
        // SAFETY: the caller's promise, and the handle keeps the domain.
        let memory = unsafe { Handle::new(api, call, register(pd, address, rights), domain) }?;
        // SAFETY: both are live, and nothing else knows of them.
        let remote_key = unsafe {
            // A bind must change the last byte of a window's key, which is its owner's to choose.
            window.as_ref().map_or((*memory.as_ptr()).rkey, |it| (*it.as_ptr()).rkey ^ 1)
        };
        Ok(Self { window, memory, remote_key, address, access: key.access })
    }

    pub fn describe(&self, id: RegionId) -> Registration {
        // SAFETY: the region is live, and this field never changes.
        let local_key = unsafe { (*self.memory.as_ptr()).lkey };
        Registration::new(id, self.address, local_key, self.remote_key)
    }

    pub fn len(&self) -> usize {
        // SAFETY: as in `describe`.
        unsafe { (*self.memory.as_ptr()).length }
    }

    /// What binds its window to all of it.
    pub fn binding(&self) -> Option<Binding> {
        let info = ibv_mw_bind_info {
            mr: self.memory.as_ptr(),
            addr: self.address,
            length: self.len() as u64,
            mw_access_flags: remote_rights(self.access),
        };
        Some((self.window.as_ref()?.as_ptr(), info))
    }

    pub fn destroy(self) -> Result<()> {
        self.window.map_or(Ok(()), Handle::destroy).and(self.memory.destroy())
    }
}

fn remote_rights(access: Access) -> c_uint {
    (c_uint::from(access.remote_read()) * sys::IBV_ACCESS_REMOTE_READ)
        | (c_uint::from(access.remote_write()) * sys::IBV_ACCESS_REMOTE_WRITE)
        | (c_uint::from(access.remote_atomic()) * sys::IBV_ACCESS_REMOTE_ATOMIC)
}
