//! The part of a backend that any thread may use.

use std::fmt::Debug;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use super::action::{Access, KeyConfig, Registration};
use super::device::{DeviceInfo, Limits};
use super::failure::{Call, Errno, Failure};
use super::id::{DeviceId, DomainId, RegionId};

/// A range of a dma-buf.
#[derive(Debug, Clone, Copy)]
pub struct DmaBuf<'a> {
    /// The whole dma-buf.
    pub fd: BorrowedFd<'a>,
    /// Where the range starts.
    pub offset: u64,
    /// Its length in bytes.
    pub length: usize,
}

/// Devices, protection domains and registrations, which outlive any one endpoint.
///
/// These calls run on the caller's thread and may take as long as the verb does.
///
/// # Safety
///
/// A registration must cover exactly the memory given, with no more rights than were asked for,
/// and a device must start no access to it after [`deregister`](Self::deregister) has succeeded, or has
/// failed with `EIO` on a device that the host [has lost](Self::has_lost). Nor may it go on with
/// one, unless the host [says so](Self::transfers_outlive_keys).
pub unsafe trait Host: Debug + Send + Sync {
    /// A number that two hosts in a process share only if their ids mean the same things. The
    /// address of the state behind them serves.
    fn identity(&self) -> usize;

    /// Reads all devices, ports and GID tables afresh.
    fn devices(&self) -> Result<Vec<DeviceInfo>, Failure>;

    /// One device's limits, which never change. The default reads all devices for them.
    fn limits(&self, device: DeviceId) -> Result<Limits, Failure> {
        let found = self.devices()?.into_iter().find(|it| it.id == device);
        found.map(|it| it.limits).ok_or(Failure::new(Call::QueryDevice, Errno::ENODEV))
    }

    /// `ibv_alloc_pd`.
    fn allocate_domain(&self, device: DeviceId) -> Result<DomainId, Failure>;

    /// `ibv_dealloc_pd`.
    ///
    /// # Safety
    ///
    /// The caller must have allocated `domain`, and nobody may use it again.
    unsafe fn release_domain(&self, domain: DomainId) -> Result<(), Failure>;

    /// `ibv_reg_mr`, with local write access unless a peer is to read memory that is read-only.
    ///
    /// # Safety
    ///
    /// `domain` must be live. `memory` must not be empty, and must stay valid until the registration
    /// has failed or has been deregistered: for reads, and for writes if `access` or a posted
    /// request lets the device write it.
    unsafe fn register(
        &self,
        domain: DomainId,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<Registration, Failure>;

    /// `ibv_reg_mr` with no rights, for memory that may be mapped read-only. The default serves a
    /// device that pins no pages.
    ///
    /// # Safety
    ///
    /// As for [`register`](Self::register), and no request may write the memory.
    unsafe fn register_read_only(
        &self,
        domain: DomainId,
        memory: NonNull<[u8]>,
    ) -> Result<Registration, Failure> {
        // SAFETY: the caller's promise.
        unsafe { self.register(domain, memory, Access::Local) }
    }

    /// `ibv_reg_dmabuf_mr`, with local write access. The default refuses.
    ///
    /// # Safety
    ///
    /// `domain` must be live, and the device free to write the range until it is deregistered.
    unsafe fn register_dma_buf(
        &self,
        domain: DomainId,
        memory: DmaBuf<'_>,
        key: KeyConfig,
    ) -> Result<Registration, Failure> {
        let _ = (domain, memory, key);
        Err(Failure::new(Call::RegDmabufMr, Errno::EOPNOTSUPP))
    }

    /// `ibv_dereg_mr`.
    ///
    /// # Safety
    ///
    /// The caller must own `region`, no posted request may name it, and nobody may use it again.
    unsafe fn deregister(&self, region: RegionId) -> Result<(), Failure>;

    /// Whether `device` has failed or been removed, so that a release that fails with `EIO` means
    /// that the object is gone. If this never says so, such memory is leaked.
    fn has_lost(&self, device: DeviceId) -> bool {
        let _ = device;
        false
    }

    /// The limit that a registration on `device` is really held to, which a privilege may lift.
    /// Channels keep their optional registrations well within it.
    fn pin_limit(&self, device: DeviceId) -> Option<u64> {
        let _ = device;
        self.locked_memory_limit()
    }

    /// Whether a peer's transfer that has begun can go on after its region is deregistered, as on
    /// siw. The endpoint then opens only copies to peers, on pages that it unmaps afterwards.
    fn transfers_outlive_keys(&self, device: DeviceId) -> bool {
        let _ = device;
        false
    }

    /// Runs `copy`, which touches exposed memory. A device that is made of this process's threads
    /// must keep them off all memory meanwhile, or the two would race.
    fn hold_still(&self, copy: &mut dyn FnMut()) {
        copy();
    }

    /// How much memory this process may lock, if there is a limit. It goes into error messages.
    fn locked_memory_limit(&self) -> Option<u64> {
        None
    }
}
