//! The least that a backend can be: one RoCE port that is wired to itself.
//!
//! Every action and transfer takes effect inside the call that starts it. So what a profile shows
//! outside this module is the library's own cost, which a kernel or the mock would bury.

mod carrier;
mod control;
mod data;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use verbatim_rdma::backend::action::{Access, Action, CmId, Done, Registration};
use verbatim_rdma::backend::device::{DeviceInfo, GidEntry, GidKind, PortInfo, ReadDepths};
use verbatim_rdma::backend::failure::Failure;
use verbatim_rdma::backend::id::{AttemptId, DeviceId, DomainId, ListenerId, RegionId, Ticket};
use verbatim_rdma::backend::time::Instant;
use verbatim_rdma::backend::work::{Batch, Completion};
use verbatim_rdma::backend::{Backend, Host, PartialPost, Report};

use self::control::Id;
use self::data::{QueuePair, Region};

/// Only a name: nothing here opens a socket.
const IP: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

/// The host that loopback backends share.
#[derive(Debug)]
pub struct LoopbackHost {
    fabric: Mutex<Fabric>,
    clock: Clock,
}

#[derive(Debug)]
enum Clock {
    Real(std::time::Instant),
    /// Nanoseconds.
    Stepped(AtomicU64),
}

/// All state. Numbers are indices that are never used again, so a stale one finds `None`.
#[derive(Debug, Default)]
struct Fabric {
    stations: Vec<Station>,
    queue_pairs: Vec<Option<QueuePair>>,
    regions: Vec<Option<Region>>,
    ids: Vec<Option<Id>>,
    lines: Vec<carrier::End>,
    listeners: Listeners,
    carrier_listeners: Listeners,
    /// Names domains and completion queues, which have no state.
    names: u32,
}

/// Each with its station, by port.
type Listeners = BTreeMap<u16, (usize, ListenerId)>;

/// What belongs to one backend. Its completion queues are all one.
#[derive(Debug, Default)]
struct Station {
    reports: VecDeque<Report>,
    completions: VecDeque<Completion>,
    /// By the attempt's slot.
    queue_pairs: Vec<Option<(AttemptId, usize)>>,
    ids: BTreeMap<CmId, usize>,
    waker: Option<Waker>,
    armed: bool,
}

impl Station {
    fn report(&mut self, report: Report) {
        self.reports.push_back(report);
        self.wake();
    }

    fn complete(&mut self, completion: Completion) {
        self.completions.push_back(completion);
        self.wake();
    }

    fn wake(&mut self) {
        if self.armed {
            self.armed = false;
            self.waker.iter().for_each(Waker::wake_by_ref);
        }
    }
}

impl LoopbackHost {
    /// A host on the real clock.
    pub fn new() -> Arc<Self> {
        Arc::new(Self { fabric: Mutex::default(), clock: Clock::Real(std::time::Instant::now()) })
    }

    /// A host whose clock gains a microsecond at each reading, so that a run repeats exactly.
    pub fn with_stepped_clock() -> Arc<Self> {
        Arc::new(Self { fabric: Mutex::default(), clock: Clock::Stepped(AtomicU64::new(0)) })
    }

    /// Opens a backend.
    pub fn backend(self: &Arc<Self>) -> Loopback {
        let stations = &mut self.lock().stations;
        stations.push(Station::default());
        Loopback { host: Arc::clone(self), station: stations.len() - 1 }
    }

    /// Its one address.
    pub const fn address(port: u16) -> SocketAddr {
        SocketAddr::new(IP, port)
    }

    fn lock(&self) -> MutexGuard<'_, Fabric> {
        self.fabric.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn device() -> DeviceInfo {
    let mut port = PortInfo::default();
    (port.number, port.active, port.max_message) = (1, true, 1 << 31);
    port.gids = vec![GidEntry::new(0, IP.into(), GidKind::RoceV2)];
    (port.partition_keys, port.addresses) = (vec![0xffff], vec![IP]);
    let mut device = DeviceInfo::default();
    (device.name, device.ports) = ("loopback".into(), vec![port]);
    let limits = &mut device.limits;
    (limits.queue_depth, limits.completion_queue_entries) = (1 << 15, 1 << 22);
    (limits.segments, limits.read_segments) = (8, 8);
    limits.reads = ReadDepths { issued: 16, served: 16 };
    device
}

// SAFETY: each remote access is checked against a live region, under the lock that ends one.
unsafe impl Host for LoopbackHost {
    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>, Failure> {
        Ok(vec![device()])
    }

    fn allocate_domain(&self, _: DeviceId) -> Result<DomainId, Failure> {
        Ok(DomainId(self.lock().name().into()))
    }

    unsafe fn release_domain(&self, _: DomainId) -> Result<(), Failure> {
        Ok(())
    }

    unsafe fn register(
        &self,
        domain: DomainId,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<Registration, Failure> {
        let address = memory.as_ptr().expose_provenance() as u64;
        let regions = &mut self.lock().regions;
        let key = regions.len() as u32;
        regions.push(Some(Region {
            domain,
            bytes: address..address + memory.len() as u64,
            access,
        }));
        Ok(Registration::new(RegionId(key.into()), address, key, key))
    }

    unsafe fn deregister(&self, region: RegionId) -> Result<(), Failure> {
        self.lock().regions[region.0 as usize] = None;
        Ok(())
    }
}

/// One endpoint's access to a [`LoopbackHost`].
#[derive(Debug)]
pub struct Loopback {
    host: Arc<LoopbackHost>,
    station: usize,
}

// The calls of the data path are never inlined, so that a profile can tell them from their caller.
//
// SAFETY: memory is touched only under the lock, for a request that is then completed or for a
// region that is live. A queue pair loses its requests when it fails or is destroyed.
unsafe impl Backend for Loopback {
    fn host(&self) -> Arc<dyn Host> {
        self.host.clone()
    }

    #[inline(never)]
    fn now(&self) -> Instant {
        Instant::ZERO
            + match &self.host.clock {
                Clock::Real(origin) => origin.elapsed(),
                Clock::Stepped(now) => Duration::from_nanos(now.fetch_add(1000, Ordering::Relaxed)),
            }
    }

    fn seed(&mut self) -> u64 {
        self.station as u64
    }

    fn has_carrier(&self) -> bool {
        true
    }

    fn attach(&mut self, _: mio::Registry, waker: Waker) -> io::Result<()> {
        self.host.lock().stations[self.station].waker = Some(waker);
        Ok(())
    }

    unsafe fn submit(&mut self, ticket: Ticket, action: Action) {
        let mut fabric = self.host.lock();
        let outcome = fabric.execute(self.station, action);
        fabric.stations[self.station].report(Report::Outcome(ticket, outcome));
    }

    unsafe fn register(
        &mut self,
        ticket: Ticket,
        domain: DomainId,
        memory: NonNull<[u8]>,
        access: Access,
    ) {
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.host.register(domain, memory, access) }.map(Done::Region);
        self.host.lock().stations[self.station].report(Report::Outcome(ticket, outcome));
    }

    #[inline(never)]
    fn poll(&mut self) -> Option<Report> {
        self.host.lock().stations[self.station].reports.pop_front()
    }

    #[inline(never)]
    unsafe fn post(&mut self, batch: Batch<'_>) -> Result<(), PartialPost> {
        let posted = self.host.lock().post(self.station, batch);
        posted.map_err(|failure| PartialPost { taken: 0, failure })
    }

    #[inline(never)]
    fn poll_completions(&mut self, completions: &mut [Completion]) -> usize {
        let waiting = &mut self.host.lock().stations[self.station].completions;
        let count = waiting.len().min(completions.len());
        completions.iter_mut().zip(waiting.drain(..count)).for_each(|(slot, next)| *slot = next);
        count
    }

    #[inline(never)]
    fn arm(&mut self) -> Option<Instant> {
        let station = &mut self.host.lock().stations[self.station];
        station.armed = true;
        (!station.reports.is_empty()).then_some(Instant::ZERO)
    }
}

impl Drop for Loopback {
    fn drop(&mut self) {
        self.host.lock().close(self.station);
    }
}
