//! What all backends of a process share: devices, domains, regions and unanswered requests.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use verbatim_rdma::backend::action::{Access, Registration};
use verbatim_rdma::backend::device::DeviceInfo;
use verbatim_rdma::backend::failure::{Call, Errno, Failure};
use verbatim_rdma::backend::id::{DeviceId, DomainId, RegionId, RequestId};
use verbatim_rdma::backend::notice::{DeviceEvent, Notice};
use verbatim_rdma::backend::{Host, Report};

use crate::cm::{Id, Stranded};
use crate::device::{Device, DeviceList, Identity};
use crate::error::{OpenError, Result, from_io};
use crate::fork::Process;
use crate::handle::Handle;
use crate::mailbox::{Mail, Mailbox, lock};
use crate::sys::{self, Api, ibv_mr, ibv_pd};

pub(crate) type Domain = Handle<ibv_pd, Arc<Device>>;
pub(crate) type Region = Handle<ibv_mr, Arc<Domain>>;

/// How many bytes this process may lock (`ulimit -l`), or `None` if there is no limit.
///
/// Every registration counts against it, in whole pages.
pub fn locked_memory_limit() -> Option<u64> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call only writes the limit.
    let known = unsafe { libc::getrlimit64(libc::RLIMIT_MEMLOCK, &mut limit) } == 0;
    (known && limit.rlim_cur != libc::RLIM64_INFINITY).then_some(limit.rlim_cur)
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
        if host.open_devices()?.is_empty() {
            return Err(OpenError::NoDevice);
        }
        Ok(host)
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
        crate::handle::DEVICE_LOST.fetch_or(event == DeviceEvent::Lost, Ordering::Relaxed);
        if matches!(event, DeviceEvent::PortUp(_) | DeviceEvent::Lost) {
            self.stranded.release(device);
        }
        let mut roster = lock(&self.roster);
        if let Some(place) = roster.devices.iter().position(|it| it.id() == device) {
            roster.broadcast(|| Mail::Report(Report::Notice(Notice::Device { device, event })));
            if event == DeviceEvent::Lost {
                roster.devices.remove(place);
            }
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
        let interfaces = if_addrs::get_if_addrs().map_err(|e| from_io(Call::QueryPort, &e))?;
        let (mut described, mut failure) = (Vec::new(), None);
        for device in self.open_devices()? {
            match device.describe(&interfaces) {
                Ok(info) => described.push(info),
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| described.is_empty()).map_or(Ok(described), Err)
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
        (domain.ok_or(Failure::new(Call::DeallocPd, Errno::ENOENT))?).destroy_shared()
    }

    unsafe fn register(
        &self,
        domain: DomainId,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<Registration> {
        let domain = self.domain(domain, Call::RegMr)?;
        let mut flags = sys::IBV_ACCESS_LOCAL_WRITE;
        if access.remote_read() {
            flags |= sys::IBV_ACCESS_REMOTE_READ;
        }
        if access.remote_write() {
            flags |= sys::IBV_ACCESS_REMOTE_WRITE;
        }
        let (start, register) = (memory.as_ptr().cast(), self.api.verbs.ibv_reg_mr);
        // SAFETY: the caller keeps the memory valid, and the handle keeps the domain.
        let region = unsafe {
            let region = register(domain.as_ptr(), start, memory.len(), flags.cast_signed());
            Handle::new(self.api, Call::RegMr, region, domain)
        }?;
        // SAFETY: the region is live, and its fields never change.
        let ibv_mr { lkey, rkey, .. } = unsafe { *region.as_ptr() };
        let id = RegionId(fresh_number());
        lock(&self.regions).insert(id, region);
        Ok(Registration::new(id, start.expose_provenance() as u64, lkey, rkey))
    }

    unsafe fn deregister(&self, region: RegionId) -> Result<()> {
        self.take_region(region)?.destroy()
    }

    fn has_lost(&self, device: DeviceId) -> bool {
        self.process.is_current() && !lock(&self.roster).devices.iter().any(|it| it.id() == device)
    }

    fn locked_memory_limit(&self) -> Option<u64> {
        locked_memory_limit()
    }
}
