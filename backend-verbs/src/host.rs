//! What all backends of a process share: devices, domains, regions and unanswered requests.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, Weak};

use verbatim_rdma::backend::action::{Access, KeyConfig, Registration};
use verbatim_rdma::backend::device::{DeviceInfo, Limits};
use verbatim_rdma::backend::failure::{Call, Errno, Failure, Obstacle};
use verbatim_rdma::backend::id::{DeviceId, DomainId, RegionId, RequestId};
use verbatim_rdma::backend::notice::{DeviceEvent, Notice};
use verbatim_rdma::backend::{DmaBuf, Host, Report};

use crate::device::{Device, DeviceList, Identity, Network};
use crate::error::{OpenError, Result};
use crate::fork::Process;
use crate::handle::Handle;
use crate::id::{Id, Stranded};
use crate::mail::{Mail, Mailbox, lock};
use crate::region::{Binding, Region};
use crate::survey::{KernelDevice, explain, sysfs};
use crate::sys::{self, Api, ibv_pd};

pub(crate) type Domain = Handle<ibv_pd, Arc<Device>>;

/// How many bytes this process may lock (`ulimit -l`), or `None` if there is no limit.
///
/// Every registration counts against it, in whole pages.
pub fn locked_memory_limit() -> Option<u64> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call only writes the limit.
    let known = unsafe { libc::getrlimit64(libc::RLIMIT_MEMLOCK, &mut limit) } == 0;
    (known && limit.rlim_cur != libc::RLIM64_INFINITY).then_some(limit.rlim_cur)
}

/// Whether this thread has `CAP_IPC_LOCK` where it counts, which is in the first user namespace.
fn may_lock_any_amount() -> bool {
    static FIRST: LazyLock<bool> = LazyLock::new(|| {
        let map = std::fs::read_to_string("/proc/self/uid_map");
        map.is_ok_and(|map| map.split_whitespace().eq(["0", "0", "4294967295"]))
    });
    let sets = rustix::thread::capabilities(None);
    sets.is_ok_and(|sets| sets.effective.contains(rustix::thread::CapabilitySet::IPC_LOCK))
        && *FIRST
}

/// A number that nothing in this process has had.
pub(crate) fn fresh_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

#[derive(Debug)]
pub(crate) struct SharedHost {
    pub api: &'static Api,
    pub process: Process,
    pub requests: Mutex<BTreeMap<RequestId, Id>>,
    pub stranded: Stranded,
    regions: Mutex<BTreeMap<RegionId, Region>>,
    domains: Mutex<BTreeMap<DomainId, Arc<Domain>>>,
    roster: Mutex<Roster>,
}

/// Under one lock, so that every backend hears of every device exactly once.
#[derive(Debug, Default)]
struct Roster {
    devices: Vec<Arc<Device>>,
    backends: Vec<Weak<Mailbox>>,
}

impl Roster {
    fn broadcast(&self, mail: impl Fn() -> Mail) {
        for mailbox in self.backends.iter().filter_map(Weak::upgrade) {
            mailbox.send(mail());
        }
    }
}

impl SharedHost {
    /// This process's host, which lives as long as a backend, domain or region does.
    pub fn get() -> Result<Arc<Self>, OpenError> {
        static HOST: Mutex<Weak<SharedHost>> = Mutex::new(Weak::new());
        let api = Api::get()?;
        let mut slot = lock(&HOST);
        let existing = slot.upgrade().filter(|host| host.process.is_current());
        let host = existing.unwrap_or_else(|| {
            Arc::new(Self {
                api,
                process: Process::current(),
                requests: Mutex::default(),
                stranded: Stranded::default(),
                regions: Mutex::default(),
                domains: Mutex::default(),
                roster: Mutex::default(),
            })
        });
        *slot = Arc::downgrade(&host);
        drop(slot);
        match host.open_devices() {
            Ok(devices) if !devices.is_empty() => Ok(host),
            Ok(_) => Err(explain::empty_list().map_or(OpenError::NoDevice, OpenError::Failed)),
            Err(failure) => Err(failure.into()),
        }
    }

    /// The devices that the kernel has now. One that cannot be opened is left out, unless that
    /// leaves none.
    fn open_devices(&self) -> Result<Vec<Arc<Device>>> {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        let list = DeviceList::read(self.api)?;
        let mut roster = lock(&self.roster);
        let (mut devices, mut failure) = (Vec::new(), None);
        for listed in list.iter() {
            if let Some(known) = roster.devices.iter().find(|it| it.identity == listed.identity) {
                devices.push(Arc::clone(known));
                continue;
            }
            let id = DeviceId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
            match Device::open(listed, id).map(Arc::new) {
                Ok(device) => {
                    roster.broadcast(|| Mail::Opened(Arc::clone(&device)));
                    roster.devices.push(Arc::clone(&device));
                    devices.push(device);
                }
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| devices.is_empty()).map_or(Ok(devices), Err)
    }

    /// From now on `mailbox` hears of all devices and their events.
    pub fn subscribe(&self, mailbox: &Arc<Mailbox>) {
        let mut roster = lock(&self.roster);
        roster.backends.retain(|backend| backend.strong_count() > 0);
        roster.backends.push(Arc::downgrade(mailbox));
        for device in &roster.devices {
            mailbox.send(Mail::Opened(Arc::clone(device)));
        }
    }

    /// Tells every backend. A lost device is forgotten, and closed when its last user lets go.
    pub fn announce(&self, device: DeviceId, event: DeviceEvent) {
        if matches!(event, DeviceEvent::PortUp(_) | DeviceEvent::Lost) {
            self.stranded.release(device);
        }
        let mut roster = lock(&self.roster);
        if let Some(place) = roster.devices.iter().position(|it| it.id() == device) {
            let lost = (event == DeviceEvent::Lost).then(|| roster.devices.remove(place));
            lost.iter().for_each(|device| device.context.needs().note());
            roster.broadcast(|| Mail::Report(Report::Notice(Notice::Device { device, event })));
        }
    }

    /// Blames `call` if the device is gone.
    pub fn device(&self, id: DeviceId, call: Call) -> Result<Arc<Device>> {
        (self.find_device(|device| device.id() == id)).ok_or(Failure::new(call, Errno::ENODEV))
    }

    /// Opens the device if it has appeared since we last looked.
    pub fn identify(&self, identity: &Identity) -> Result<Arc<Device>> {
        if let Some(device) = self.find_device(|device| device.identity == *identity) {
            return Ok(device);
        }
        (self.open_devices()?.into_iter())
            .find(|device| device.identity == *identity)
            .ok_or(Failure::new(Call::OpenDevice, Errno::ENODEV))
    }

    fn find_device(&self, wanted: impl Fn(&Device) -> bool) -> Option<Arc<Device>> {
        lock(&self.roster).devices.iter().find(|it| wanted(it)).cloned()
    }

    /// Blames `call` if there is no such domain.
    pub fn domain(&self, id: DomainId, call: Call) -> Result<Arc<Domain>> {
        self.process.check()?;
        (lock(&self.domains).get(&id).cloned()).ok_or(Failure::new(call, Errno::ENOENT))
    }

    /// [`Host::devices`], and then by name those of the kernel's that cannot be opened.
    pub fn all_devices(&self) -> Result<Vec<DeviceInfo>> {
        let mut devices = self.devices()?;
        let mut shut = sysfs::devices();
        shut.retain(|name| devices.iter().all(|device| device.name != *name));
        devices.extend(shut.into_iter().map(KernelDevice::examine).map(|device| {
            let mut info = DeviceInfo::default();
            (info.id, info.obstacle) = (DeviceId(u32::MAX), Some(device.why_shut()));
            info.name = device.name;
            info
        }));
        Ok(devices)
    }

    /// # Safety
    ///
    /// As for [`Host::register`].
    pub unsafe fn register_key(
        &self,
        domain: DomainId,
        memory: NonNull<[u8]>,
        key: KeyConfig,
    ) -> Result<Registration> {
        // SAFETY: the caller's promise.
        let pin = |writable| unsafe { self.pin(domain, memory, key, writable) };
        match pin(true) {
            // Part of a read-only region, opened to a peer that only reads.
            Err(Failure { obstacle: Some(Obstacle::ReadOnlyMemory), .. })
                if key.access == Access::RemoteRead =>
            {
                pin(false)
            }
            result => result,
        }
    }

    /// # Safety
    ///
    /// As for [`Host::register`].
    unsafe fn pin(
        &self,
        domain: DomainId,
        memory: NonNull<[u8]>,
        key: KeyConfig,
        writable: bool,
    ) -> Result<Registration> {
        let domain = self.domain(domain, Call::RegMr)?;
        let (start, register) = (memory.as_ptr().cast::<c_void>(), self.api.verbs.ibv_reg_mr_iova2);
        let terms = (key, start.expose_provenance() as u64, writable);
        // SAFETY: the caller keeps the memory valid.
        let region = unsafe {
            Region::new(domain, terms, Call::RegMr, |domain, address, rights| {
                register(domain, start, memory.len(), address, rights)
            })
        };
        let range = start.addr()..start.addr().saturating_add(memory.len());
        Ok(self.keep_region(region.map_err(|it| explain::registration(it, range, !writable))?))
    }

    fn keep_region(&self, region: Region) -> Registration {
        let made = region.describe(RegionId(fresh_number()));
        lock(&self.regions).insert(made.region, region);
        made
    }

    #[cold]
    pub fn binding(&self, id: RegionId) -> Option<Binding> {
        lock(&self.regions).get(&id)?.binding()
    }

    pub fn take_region(&self, id: RegionId) -> Result<Region> {
        self.process.check()?;
        (lock(&self.regions).remove(&id)).ok_or(Failure::new(Call::DeregMr, Errno::ENOENT))
    }
}

// SAFETY: each method is the verb itself, on the memory and with the rights that were asked for.
unsafe impl Host for SharedHost {
    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        self.process.check()?;
        let network = Network::read()?;
        let (mut described, mut failure) = (Vec::new(), None);
        for device in self.open_devices()? {
            match device.describe(&network) {
                Ok(info) => described.push(info),
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| described.is_empty()).map_or(Ok(described), Err)
    }

    fn limits(&self, device: DeviceId) -> Result<Limits> {
        Ok(self.device(device, Call::QueryDevice)?.limits())
    }

    fn allocate_domain(&self, device: DeviceId) -> Result<DomainId> {
        self.process.check()?;
        let device = self.device(device, Call::AllocPd)?;
        // SAFETY: the context is live, and the handle keeps it so.
        let domain = unsafe {
            let domain = (self.api.verbs.ibv_alloc_pd)(device.context.as_ptr());
            Handle::new(self.api, Call::AllocPd, domain, device)
        }?;
        let id = DomainId(fresh_number());
        lock(&self.domains).insert(id, Arc::new(domain));
        Ok(id)
    }

    unsafe fn release_domain(&self, domain: DomainId) -> Result<()> {
        self.process.check()?;
        let domain = lock(&self.domains).remove(&domain);
        (domain.ok_or(Failure::new(Call::DeallocPd, Errno::ENOENT))?).release_shared()
    }

    unsafe fn register(
        &self,
        domain: DomainId,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<Registration> {
        // SAFETY: the caller's promise.
        unsafe { self.register_key(domain, memory, access.into()) }
    }

    unsafe fn register_read_only(
        &self,
        domain: DomainId,
        memory: NonNull<[u8]>,
    ) -> Result<Registration> {
        // SAFETY: the caller's promise.
        unsafe { self.pin(domain, memory, Access::Local.into(), false) }
    }

    unsafe fn register_dma_buf(
        &self,
        domain: DomainId,
        DmaBuf { fd, offset, length }: DmaBuf<'_>,
        key: KeyConfig,
    ) -> Result<Registration> {
        let domain = self.domain(domain, Call::RegDmabufMr)?;
        let functions = sys::DmaBufFunctions::get()
            .ok_or(Failure::new(Call::RegDmabufMr, Errno::EOPNOTSUPP))?;
        let (register, fd) = (functions.ibv_reg_dmabuf_mr, fd.as_raw_fd());
        // SAFETY: the caller's promise.
        let region = unsafe {
            // The address must have the same place in its page as the offset, so it is the offset.
            Region::new(
                domain,
                (key, offset, true),
                Call::RegDmabufMr,
                |domain, address, rights| {
                    register(domain, offset, length, address, fd, rights.cast_signed())
                },
            )
        };
        Ok(self.keep_region(region?))
    }

    unsafe fn deregister(&self, region: RegionId) -> Result<()> {
        self.take_region(region)?.destroy()
    }

    fn has_lost(&self, device: DeviceId) -> bool {
        self.process.is_current() && !lock(&self.roster).devices.iter().any(|it| it.id() == device)
    }

    fn pin_limit(&self, device: DeviceId) -> Option<u64> {
        // siw counts for itself, and knows of no privilege.
        locked_memory_limit()
            .filter(|_| self.transfers_outlive_keys(device) || !may_lock_any_amount())
    }

    fn transfers_outlive_keys(&self, device: DeviceId) -> bool {
        self.find_device(|it| it.id() == device).is_some_and(|device| device.is_siw())
    }

    fn locked_memory_limit(&self) -> Option<u64> {
        locked_memory_limit()
    }
}
