//! What all backends of a process share: the one device, its domains, and unanswered requests.

use std::collections::BTreeMap;
use std::io;
use std::ptr::NonNull;
use std::sync::{
    Arc, LazyLock, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard,
};

use verbatim_rdma::backend::action::{Access, KeyConfig, Registration};
use verbatim_rdma::backend::device::{
    Atomicity, Attachment, DeviceInfo, Extensions, Invalidation, Limits, Mtu, PortInfo, ReadDepths,
    Transport,
};
use verbatim_rdma::backend::failure::{Call, Errno, Failure};
use verbatim_rdma::backend::id::{DeviceId, DomainId, RegionId, RequestId};
use verbatim_rdma::backend::time::Instant;
use verbatim_rdma::backend::{Host, failure_of};

use crate::Settings;
use crate::memory::{Registered, take_turn};
use crate::protocol::Regions;
use crate::request::Request;

/// The deepest that reads can go, in each direction.
pub(crate) const READS: ReadDepths = ReadDepths { issued: 128, served: 128 };
/// The bits of a region's address that are random. The rest keep its alignment, and its end in range.
const RANDOM_ADDRESS: u64 = 0x3fff_ffff_ffff_f000;

/// A protection domain. Transfers hold it shared, for a few calls that cannot block, and a
/// deregistration holds it alone.
#[derive(Debug, Default)]
pub(crate) struct Domain(RwLock<Regions<Registered>>);

// Every lock here guards data that is whole between any two statements, so poison means nothing.
impl Domain {
    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Regions<Registered>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, Regions<Registered>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug)]
pub(crate) struct SharedHost {
    origin: std::time::Instant,
    tables: Mutex<Tables>,
}

#[derive(Debug, Default)]
struct Tables {
    latest_name: u64,
    domains: BTreeMap<DomainId, Arc<Domain>>,
    /// Each with its key.
    regions: BTreeMap<RegionId, (Arc<Domain>, u32)>,
    /// Each with the name of the backend that received it.
    requests: BTreeMap<RequestId, (u64, Request)>,
}

impl SharedHost {
    pub(crate) fn get() -> Arc<Self> {
        static HOST: LazyLock<Arc<SharedHost>> = LazyLock::new(|| {
            Arc::new(SharedHost { origin: std::time::Instant::now(), tables: Mutex::default() })
        });
        Arc::clone(&HOST)
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn now(&self) -> Instant {
        Instant::ZERO + self.origin.elapsed()
    }

    /// A number that nothing else has had.
    pub(crate) fn name(&self) -> u64 {
        let tables = &mut *self.tables();
        tables.latest_name += 1;
        tables.latest_name
    }

    pub(crate) fn domain(&self, id: DomainId, call: Call) -> Result<Arc<Domain>, Failure> {
        self.tables().domains.get(&id).cloned().ok_or(Failure::new(call, Errno::EINVAL))
    }

    /// # Safety
    ///
    /// As for [`Host::register`].
    pub(crate) unsafe fn register_key(
        &self,
        domain: DomainId,
        memory: NonNull<[u8]>,
        config: KeyConfig,
    ) -> Result<Registration, Failure> {
        let domain = self.domain(domain, Call::RegMr)?;
        // A key has only 32 bits, so the address is a secret too. It tells nothing of the real one.
        let (key, address) = loop {
            let mut random = [[0; 8]; 2];
            getrandom::fill(random.as_flattened_mut())
                .map_err(|error| failure_of(Call::RegMr, &io::Error::from(error)))?;
            let [key, address] = random.map(u64::from_ne_bytes);
            let secret = address & RANDOM_ADDRESS | memory.addr().get() as u64 & 0xfff;
            let address = config.address.unwrap_or(secret);
            // SAFETY: the caller keeps the memory valid until `deregister` has dropped this.
            let storage = unsafe { Registered::new(memory, config.access != Access::Local) };
            if domain.write().insert(key as u32, address, config, storage) {
                break (key as u32, address);
            }
        };
        let region = RegionId(self.name());
        self.tables().regions.insert(region, (domain, key));
        Ok(Registration::new(region, address, key, key))
    }

    /// Keeps a request where any backend can take it.
    pub(crate) fn offer(&self, backend: u64, request: Request) -> RequestId {
        let id = RequestId(self.name());
        self.tables().requests.insert(id, (backend, request));
        id
    }

    pub(crate) fn take(&self, id: RequestId) -> Option<Request> {
        self.tables().requests.remove(&id).map(|(_, request)| request)
    }

    /// Takes the requests that one backend has offered.
    pub(crate) fn withdraw(&self, backend: u64) -> Vec<Request> {
        let requests = &mut self.tables().requests;
        let own: BTreeMap<_, _>;
        (own, *requests) =
            std::mem::take(requests).into_iter().partition(|(_, it)| it.0 == backend);
        own.into_values().map(|(_, request)| request).collect()
    }
}

/// The one port of the one device, without its addresses.
fn device() -> DeviceInfo {
    let mut port = PortInfo::default();
    (port.number, port.active, port.transport) = (1, true, Transport::Iwarp);
    (port.mtu, port.max_message) = (Mtu::B4096, 1 << 31);
    let mut limits = Limits::default();
    (limits.queue_depth, limits.completion_queue_entries) = (1 << 15, 1 << 24);
    (limits.segments, limits.read_segments, limits.reads) = (16, 1, READS);
    (limits.invalidates, limits.invalidation) = (true, Invalidation::Regions);
    limits.chosen_addresses = true;
    (limits.atomicity, limits.extensions) = (Atomicity::Global, Extensions::Local);
    limits.watches_peers = true;
    (limits.shared_depth, limits.shared_segments) = (limits.queue_depth, limits.segments);
    let mut device = DeviceInfo::default();
    (device.name, device.limits, device.ports) = ("tcp".into(), limits, vec![port]);
    device
}

/// Where every connection runs.
pub(crate) fn attachment(settings: Settings) -> Attachment {
    let mut device = device();
    if settings.peers_have_extensions {
        device.limits.extensions = Extensions::Shared;
    }
    Attachment::new(&device, &device.ports[0], None)
}

// SAFETY: the protocol reaches memory only through a domain's table, with its lock held, and
// `deregister` takes the region out of that table under the same lock.
unsafe impl Host for SharedHost {
    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>, Failure> {
        let interfaces = if_addrs::get_if_addrs().map_err(|it| failure_of(Call::QueryPort, &it))?;
        let mut device = device();
        device.ports[0].addresses = interfaces.iter().map(if_addrs::Interface::ip).collect();
        Ok(vec![device])
    }

    fn allocate_domain(&self, device: DeviceId) -> Result<DomainId, Failure> {
        if device != DeviceId::default() {
            return Err(Failure::new(Call::AllocPd, Errno::ENODEV));
        }
        let id = DomainId(self.name());
        self.tables().domains.insert(id, Arc::default());
        Ok(id)
    }

    unsafe fn release_domain(&self, domain: DomainId) -> Result<(), Failure> {
        let released = self.tables().domains.remove(&domain);
        released.map(drop).ok_or(Failure::new(Call::DeallocPd, Errno::EINVAL))
    }

    unsafe fn register(
        &self,
        domain: DomainId,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<Registration, Failure> {
        // SAFETY: the caller's promise.
        unsafe { self.register_key(domain, memory, access.into()) }
    }

    unsafe fn deregister(&self, region: RegionId) -> Result<(), Failure> {
        let found = self.tables().regions.remove(&region);
        let (domain, key) = found.ok_or(Failure::new(Call::DeregMr, Errno::EINVAL))?;
        domain.write().remove(key);
        Ok(())
    }

    fn hold_still(&self, copy: &mut dyn FnMut()) {
        let _turn = take_turn();
        copy();
    }
}
