//! A protection domain: the source of all registered memory.

use std::mem;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, Weak};

use verbatim_core::action::Registration;
use verbatim_core::failure::{Errno, Failure};
use verbatim_core::id::{DeviceId, DomainId};

use super::pins::Pins;
use super::region::{Kind, Range, Region};
use super::{OpaqueBuffer, SharedBuffer};
use crate::backend::{DmaBuf, Host};
use crate::{Access, Allocation, Buffer, Error, ExposedRegion, Pool, Protection, Refused, lock};

/// A protection domain on one device. A connection can use only memory of its own domain.
///
/// Peers whose connections share a domain can use each other's keys, so by default each connection
/// has its own.
///
/// Clones are the same domain, and work on any thread. It is freed with its last clone, buffer and
/// connection. Registering pins every page on the caller's thread, so for much memory use another
/// thread or [`Endpoint::register`](crate::Endpoint::register).
#[derive(Clone, derive_more::Debug)]
#[debug("Domain {{ device: {:?}, id: {:?} }}", _0.device, _0.id)]
pub struct Domain(Arc<Inner>);

/// A domain for as long as anything else keeps it.
#[derive(Debug, Default)]
pub(crate) struct WeakDomain(Weak<Inner>);

impl WeakDomain {
    pub(crate) fn on(&self, device: DeviceId) -> Option<Domain> {
        self.0.upgrade().map(Domain).filter(|domain| domain.device() == device)
    }
}

struct Inner {
    host: Arc<dyn Host>,
    pins: Pins,
    device: DeviceId,
    id: DomainId,
    released: bool,
}

/// The domains that a `Config` may name. A config is plain data, so it cannot hold one itself.
static NAMED: Mutex<Vec<Weak<Inner>>> = Mutex::new(Vec::new());

impl Domain {
    pub(crate) fn new(host: &Arc<dyn Host>, device: DeviceId) -> Result<Self, Failure> {
        let (id, host) = (host.allocate_domain(device)?, Arc::clone(host));
        Ok(Self(Arc::new(Inner { pins: Pins::of(&*host), host, device, id, released: false })))
    }

    /// Its device.
    pub fn device(&self) -> DeviceId {
        self.0.device
    }

    /// What to give [`Config::protection`](crate::Config::protection) for a connection to use this
    /// domain. Keep the domain until the connection is opened.
    pub fn protection(&self) -> Protection {
        let (mut named, this) = (lock(&NAMED), Arc::downgrade(&self.0));
        named.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&this));
        named.push(this);
        Protection::Given { device: self.0.device, domain: self.0.id }
    }

    pub(crate) fn named(host: &dyn Host, id: DomainId) -> Option<Self> {
        let live: Vec<Self> = lock(&NAMED).iter().filter_map(Weak::upgrade).map(Self).collect();
        live.into_iter().find(|domain| domain.id() == id && domain.is_of(host))
    }

    /// Registers `count` buffers of `size` bytes each, as one region.
    ///
    /// # Errors
    ///
    /// If either is zero, or the memory cannot be had or pinned.
    pub fn pool(&self, size: usize, count: usize) -> Result<Pool, Error> {
        Ok(self.allocate(size.checked_mul(count).ok_or(Error::BadSize)?)?.into_pool(size)?)
    }

    /// A [pool](Self::pool) whose buffers go to a peer as they are: sending them as a large message, or
    /// granting them for reading, registers nothing.
    ///
    /// One key opens the whole pool for as long as it lives. So a peer of this domain that has been
    /// sent one buffer **can read them all**, at any time, though it cannot write.
    ///
    /// # Errors
    ///
    /// As for that.
    pub fn readable_pool(&self, size: usize, count: usize) -> Result<Pool, Error> {
        let memory = Allocation::zeroed(size.checked_mul(count).ok_or(Error::BadSize)?)?;
        let mut region = self.pin(memory, Access::RemoteRead)?;
        region.kind = Kind::Readable;
        Ok(Buffer::whole(region).into_pool(size)?)
    }

    /// Registers one empty buffer with room for `capacity` bytes.
    ///
    /// # Errors
    ///
    /// As for [`pool`](Self::pool).
    pub fn allocate(&self, capacity: usize) -> Result<Buffer, Error> {
        Ok(self.register(Allocation::zeroed(capacity)?)?)
    }

    /// Registers memory that you hand over, such as a `Vec<u8>`, whose bytes the buffer then holds.
    ///
    /// # Errors
    ///
    /// If it is empty or cannot be pinned. The memory comes back.
    pub fn register(&self, memory: impl Into<Allocation>) -> Result<Buffer, Refused<Allocation>> {
        self.pin(memory.into(), Access::Local).map(Buffer::whole)
    }

    /// Registers bytes that nobody writes, such as a read-only mapping of a file. They can be sent,
    /// written to a peer, and exposed for it to read. `bytes` is dropped once no device can reach them.
    ///
    /// # Errors
    ///
    /// If there are none or they cannot be pinned, as a shared mapping cannot before Linux 6.2.
    pub fn register_read_only(
        &self,
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<SharedBuffer, Error> {
        // Moving a `Box` would claim its bytes anew, which moving an `Arc` does not.
        let owner = Arc::new(bytes);
        let memory = Allocation::foreign(NonNull::from((*owner).as_ref()), Box::new(owner));
        if memory.is_empty() {
            return Err(Error::BadSize);
        }
        // SAFETY: the domain is live. The region keeps the owner, untouched, until it is
        // deregistered, and an endpoint lets no device write to a shared buffer.
        let result = unsafe { self.0.host.register_read_only(self.0.id, memory.memory()) };
        let mut region = self.region_from(memory, result)?;
        region.kind = Kind::ReadOnly;
        Ok(SharedBuffer(Range::whole(region)))
    }

    /// Registers memory that is not this library's to manage, and that the CPU need not be able to
    /// read. `owner` is dropped once no device can reach the memory, or never if that is not sure.
    ///
    /// # Safety
    ///
    /// The memory must stay valid for a device to read and write until `owner` is dropped. While
    /// an operation or exposure has part of it, nothing else may write that part, nor read it if
    /// the device may write. Where the CPU is the device, as in `verbatim-tcp`, it must be valid for
    /// the CPU.
    ///
    /// # Errors
    ///
    /// If it is empty or cannot be pinned.
    pub unsafe fn register_opaque(
        &self,
        memory: NonNull<[u8]>,
        owner: impl Send + Sync + 'static,
    ) -> Result<OpaqueBuffer, Error> {
        let region = self.pin(Allocation::foreign(memory, Box::new(owner)), Access::Local)?;
        Ok(OpaqueBuffer(Range::whole(region)))
    }

    /// Registers `length` bytes at `offset` in a dma-buf, such as a GPU's driver exports. The buffer
    /// keeps a descriptor of its own. It is not locked memory, and the CPU never touches it.
    ///
    /// # Errors
    ///
    /// If the range is empty or does not lie inside. With `EOPNOTSUPP` if the device has no dma-buf.
    ///
    /// # Safety
    ///
    /// Nothing else may use a part of that memory while an operation or a peer has it.
    pub unsafe fn register_dma_buf(
        &self,
        fd: impl AsFd,
        offset: u64,
        length: usize,
    ) -> Result<OpaqueBuffer, Error> {
        let range = DmaBuf { fd: fd.as_fd(), offset, length };
        let memory = Allocation::standing_for(range)?;
        // SAFETY: the caller's promise.
        let result =
            unsafe { self.0.host.register_dma_buf(self.0.id, range, Access::Local.into()) };
        Ok(OpaqueBuffer(Range::whole(self.region_from(memory, result)?)))
    }

    /// Registers `length` zeros that stay open to every peer of this domain. With [`Access::Local`]
    /// they are open to none, until you [grant](ExposedRegion::as_buffer) or share them.
    ///
    /// # Errors
    ///
    /// As for [`pool`](Self::pool).
    pub fn expose(&self, length: usize, access: Access) -> Result<ExposedRegion, Error> {
        Ok(ExposedRegion::new(self.pin(Allocation::zeroed(length)?, access)?))
    }

    fn pin(&self, memory: Allocation, access: Access) -> Result<Region, Refused<Allocation>> {
        if memory.is_empty() {
            return Err(Refused::new(Error::BadSize, memory));
        }
        // SAFETY: the domain is live, and the region keeps the memory until it is deregistered.
        let result = unsafe { self.0.host.register(self.0.id, memory.memory(), access) };
        self.region_from(memory, result)
    }

    /// Takes the result of registering `memory` for local access in this domain.
    pub(crate) fn buffer_from(
        &self,
        memory: Allocation,
        result: Result<Registration, Failure>,
    ) -> Result<Buffer, Refused<Allocation>> {
        self.region_from(memory, result).map(Buffer::whole)
    }

    fn region_from(
        &self,
        memory: Allocation,
        result: Result<Registration, Failure>,
    ) -> Result<Region, Refused<Allocation>> {
        match result {
            Ok(registration) => Ok(Region::new(self.clone(), memory, registration)),
            Err(failure) => Err(Refused::new(self.unpinned(memory.len(), failure), memory)),
        }
    }

    pub(super) fn unpinned(&self, length: usize, failure: Failure) -> Error {
        Error::Registration {
            length: length as u64,
            failure,
            limit: self.0.host.locked_memory_limit(),
        }
    }

    /// # Safety
    ///
    /// As for [`Host::deregister`].
    pub(super) unsafe fn deregister(&self, registration: &Registration) -> Result<(), Failure> {
        // SAFETY: the caller's promise.
        self.0.forgive(unsafe { self.0.host.deregister(registration.region) })
    }

    pub(crate) fn downgrade(&self) -> WeakDomain {
        WeakDomain(Arc::downgrade(&self.0))
    }

    pub(crate) fn pins(&self) -> &Pins {
        &self.0.pins
    }

    pub(crate) fn host(&self) -> &dyn Host {
        &*self.0.host
    }

    pub(crate) fn id(&self) -> DomainId {
        self.0.id
    }

    pub(crate) fn is_of(&self, host: &dyn Host) -> bool {
        self.0.host.identity() == host.identity()
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.0.host.has_lost(self.0.device)
    }

    /// Whether the object that `failure` refused to release is gone all the same.
    pub(crate) fn is_gone_despite(&self, failure: Failure) -> bool {
        self.0.forgive(Err(failure)).is_ok()
    }

    /// Drops this clone, and says how freeing the domain went if it was the last.
    pub(crate) fn release(self) -> Result<(), Failure> {
        Arc::into_inner(self.0).map_or(Ok(()), |mut inner| inner.release())
    }

    /// Keeps the domain for ever, because something in it could not be destroyed.
    pub(crate) fn leak(self) {
        mem::forget(self);
    }
}

impl Inner {
    /// The kernel has already destroyed all that belonged to a revoked device.
    fn forgive(&self, result: Result<(), Failure>) -> Result<(), Failure> {
        match result {
            Err(failure) if failure.errno == Errno::EIO && self.host.has_lost(self.device) => {
                Ok(())
            }
            other => other,
        }
    }

    fn release(&mut self) -> Result<(), Failure> {
        if mem::replace(&mut self.released, true) {
            return Ok(());
        }
        // SAFETY: every region and queue pair holds a clone, so none is left.
        self.forgive(unsafe { self.host.release_domain(self.id) })
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Err(failure) = self.release() {
            tracing::warn!(%failure, "leaked a protection domain");
        }
    }
}

impl PartialEq for Domain {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Domain {}
