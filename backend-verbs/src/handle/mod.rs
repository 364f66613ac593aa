//! Ownership of the libraries' objects.
//!
//! Each handle keeps alive what its object depends on. So whichever thread lets go last, and in
//! whatever order, dependants are destroyed first.

use std::mem::ManuallyDrop;
use std::os::fd::RawFd;
use std::ptr::NonNull;
use std::sync::Arc;

use verbatim_rdma::backend::failure::{Call, Errno, Failure};

use crate::error::{Result, check, created};
use crate::fork::Process;
use crate::survey::explain;
use crate::sys::{self, Api};

/// A kind of object that a library creates and we must destroy.
pub(crate) trait Object {
    const DESTROY: Call;

    /// # Safety
    ///
    /// `object` must be live, and is not to be used again unless this fails.
    unsafe fn destroy(api: &Api, object: *mut Self) -> Result<()>;
}

macro_rules! objects {
    ($($type:ident: $call:ident, |$api:ident, $object:ident| $destroy:expr;)*) => {$(
        impl Object for sys::$type {
            const DESTROY: Call = Call::$call;

            unsafe fn destroy($api: &Api, $object: *mut Self) -> Result<()> {
                // SAFETY: the caller's promise is the function's requirement.
                check(Self::DESTROY, unsafe { $destroy })
            }
        }
    )*};
}

// Contexts and channels are only ever dropped, so their failures reach nobody and have no name.
objects! {
    ibv_context: OpenDevice, |api, it| (api.verbs.ibv_close_device)(it);
    ibv_comp_channel: DestroyCq, |api, it| (api.verbs.ibv_destroy_comp_channel)(it);
    rdma_event_channel: DestroyId, |api, it| { (api.cm.rdma_destroy_event_channel)(it); 0 };
    ibv_pd: DeallocPd, |api, it| (api.verbs.ibv_dealloc_pd)(it);
    ibv_mr: DeregMr, |api, it| (api.verbs.ibv_dereg_mr)(it);
    ibv_mw: DeallocMw, |_api, it| sys::ibv_dealloc_mw(it);
    ibv_cq: DestroyCq, |api, it| (api.verbs.ibv_destroy_cq)(it);
    ibv_qp: DestroyQp, |api, it| (api.verbs.ibv_destroy_qp)(it);
    ibv_srq: DestroySrq, |api, it| (api.verbs.ibv_destroy_srq)(it);
    rdma_cm_id: DestroyId, |api, it| (api.cm.rdma_destroy_id)(it);
}

/// What an object needs, which leads to its device if it has one.
pub(crate) trait Footing {
    /// Whether that device has failed or been removed.
    fn is_lost(&self) -> bool;
}

/// rdma_cm's channel is no device's.
impl Footing for () {
    fn is_lost(&self) -> bool {
        false
    }
}

impl<T: Footing> Footing for Arc<T> {
    fn is_lost(&self) -> bool {
        T::is_lost(self)
    }
}

impl<T: Footing, Other> Footing for (T, Other) {
    fn is_lost(&self) -> bool {
        self.0.is_lost()
    }
}

impl<T: Object, Needs: Footing> Footing for Handle<T, Needs> {
    fn is_lost(&self) -> bool {
        self.needs.is_lost()
    }
}

/// A live object, and the `Needs` that must outlive it.
#[derive(Debug)]
pub(crate) struct Handle<T: Object, Needs: Footing = ()> {
    pub api: &'static Api,
    object: NonNull<T>,
    needs: ManuallyDrop<Needs>,
    process: Process,
}

// SAFETY: both libraries are thread-safe, and no object is tied to the thread that made it.
unsafe impl<T: Object, Needs: Footing + Send> Send for Handle<T, Needs> {}
// SAFETY: as above.
unsafe impl<T: Object, Needs: Footing + Sync> Sync for Handle<T, Needs> {}

impl<T: Object, Needs: Footing> Handle<T, Needs> {
    /// Takes what the constructor `call` has just returned.
    ///
    /// # Safety
    ///
    /// `object` must be null, or live, owned by nobody else and valid as long as `needs` is.
    pub unsafe fn new(api: &'static Api, call: Call, object: *mut T, needs: Needs) -> Result<Self> {
        Ok(Self {
            api,
            object: created(call, object).map_err(explain::creation)?,
            needs: ManuallyDrop::new(needs),
            process: Process::current(),
        })
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }

    pub fn needs(&self) -> &Needs {
        &self.needs
    }

    /// # Safety
    ///
    /// The object must from now on be valid as long as `needs` is.
    pub unsafe fn replace_needs(&mut self, needs: Needs) {
        *self.needs = needs;
    }

    /// Like dropping it, but with the result. An object that survives is leaked.
    pub fn destroy(self) -> Result<()> {
        // SAFETY: `ManuallyDrop` keeps `drop` from releasing it a second time.
        unsafe { ManuallyDrop::new(self).release() }
    }

    /// Destroys it if nothing else needs it. Otherwise that happens when the last dependant goes.
    pub fn destroy_shared(self: Arc<Self>) -> Result<()> {
        let busy = Failure::new(T::DESTROY, Errno::EBUSY);
        Arc::into_inner(self).ok_or(busy)?.destroy()
    }

    /// The same for a domain or a queue, which a deserted queue pair may outlast.
    pub fn release_shared(self: Arc<Self>) -> Result<()> {
        Arc::into_inner(self).map_or(Ok(()), Self::destroy)
    }

    /// # Safety
    ///
    /// The handle must not be used afterwards.
    unsafe fn release(&mut self) -> Result<()> {
        self.process.check()?;
        // SAFETY: the object is live, and this is its last use.
        let result = unsafe { T::destroy(self.api, self.as_ptr()) };
        // The kernel has already destroyed the objects of an unplugged device. But a live device's
        // firmware can give EIO too, and then the object still points at what it needs.
        let unplugged = |it: Failure| it.errno == Errno::EIO && self.needs.is_lost();
        if result.err().is_none_or(unplugged) {
            // SAFETY: this is the last use of the handle.
            unsafe { ManuallyDrop::drop(&mut self.needs) };
        }
        result
    }
}

impl<T: Object, Needs: Footing> Drop for Handle<T, Needs> {
    fn drop(&mut self) {
        // SAFETY: nothing follows a drop. Those who want to hear of a failure call `destroy`.
        let _ = unsafe { self.release() };
    }
}

/// Event descriptors block by default, and are read until they would.
pub(crate) fn set_nonblocking(fd: RawFd) -> Result<()> {
    let mut on: std::ffi::c_int = 1;
    // SAFETY: FIONBIO reads one integer.
    check(Call::Poller, unsafe { libc::ioctl(fd, libc::FIONBIO, &raw mut on) })
}

/// Has `registry` report `fd` as `token` whenever it becomes readable.
pub(crate) fn watch(registry: Option<&mio::Registry>, fd: RawFd, token: mio::Token) -> Result<()> {
    let registry = registry.ok_or(Failure::new(Call::Poller, Errno::EINVAL))?;
    registry
        .register(&mut mio::unix::SourceFd(&fd), token, mio::Interest::READABLE)
        .map_err(|error| crate::error::from_io(Call::Poller, &error))
}

#[cfg(test)]
mod tests;
