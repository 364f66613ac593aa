//! The `Backend` and `Host` traits on a simulated host.

use std::ptr::NonNull;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;
use std::{fmt, io};

use verbatim_core::action::{Access, Action, Done, KeyConfig, Outcome, Protection, Registration};
use verbatim_core::device::DeviceInfo;
use verbatim_core::failure::{Call, Errno, Failure};
use verbatim_core::id::{AttemptId, DeviceId, DomainId, RegionId, Ticket};
use verbatim_core::time::Instant;
use verbatim_core::work::{Batch, Completion};
use verbatim_rdma::backend::{Backend, DmaBuf, Host, PartialPost, Report};

use super::bell::Bell;
use super::{MockHost, Network, ram};
use crate::world::{EndpointId, HostId, Place, Resource, call_of};

pub(super) struct SharedHost {
    pub network: Network,
    pub id: HostId,
    /// A copy of where its ports are, so that asking for an address takes no lock.
    pub places: Vec<Place>,
}

impl fmt::Debug for SharedHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.id, f)
    }
}

impl SharedHost {
    fn call(&self, action: &Action) -> Outcome {
        self.network.with(|fabric| {
            let doom = fabric.doom(self.id, call_of(action));
            fabric.world.call(self.id, action, doom)
        })
    }

    /// # Safety
    ///
    /// As for [`Host::register`].
    unsafe fn register_key(
        &self,
        domain: DomainId,
        memory: NonNull<[u8]>,
        key: KeyConfig,
    ) -> Result<Registration, Failure> {
        // SAFETY: the caller's promise.
        let action = unsafe { ram::registration(domain, memory, key) };
        let Done::Region(registration) = self.call(&action)? else { unreachable!() };
        Ok(registration)
    }
}

// SAFETY: the world checks every access against the bounds and rights of a live region, under the
// same lock that deregistration takes.
unsafe impl Host for SharedHost {
    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>, Failure> {
        let Done::Devices(devices) = self.call(&Action::QueryDevices)? else { unreachable!() };
        Ok(devices)
    }

    fn allocate_domain(&self, device: DeviceId) -> Result<DomainId, Failure> {
        let action = Action::AllocateDomain { device, protection: Protection::Private };
        let Done::Domain(domain) = self.call(&action)? else { unreachable!() };
        Ok(domain)
    }

    unsafe fn release_domain(&self, domain: DomainId) -> Result<(), Failure> {
        self.call(&Action::ReleaseDomain { domain }).map(drop)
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

    unsafe fn register_dma_buf(
        &self,
        domain: DomainId,
        range: DmaBuf<'_>,
        key: KeyConfig,
    ) -> Result<Registration, Failure> {
        let failure = |errno| Failure::new(Call::RegDmabufMr, errno);
        if !self.network.inspect(|world| world.takes_dma_bufs(self.id, domain)) {
            return Err(failure(Errno::EOPNOTSUPP));
        }
        let (mapping, memory) = ram::map(range).ok_or(failure(Errno::EINVAL))?;
        // SAFETY: the mapping is kept for as long as the region.
        let made =
            unsafe { self.register_key(domain, memory, key) }.map_err(|it| failure(it.errno))?;
        self.network.with(|fabric| {
            let world = &mut fabric.world;
            world.mark_dma_buf(self.id, made.region);
            fabric.dma_bufs.retain(|&(host, region, _)| world.is_registered(host, region));
            fabric.dma_bufs.push((self.id, made.region, mapping));
        });
        Ok(made)
    }

    unsafe fn deregister(&self, region: RegionId) -> Result<(), Failure> {
        self.call(&Action::Deregister { region }).map(drop)
    }

    fn has_lost(&self, device: DeviceId) -> bool {
        self.network.inspect(|world| !world.has_device(self.id, device))
    }

    fn transfers_outlive_keys(&self, device: DeviceId) -> bool {
        self.network.inspect(|world| world.is_iwarp_device(self.id, device))
    }

    fn hold_still(&self, copy: &mut dyn FnMut()) {
        self.network.inspect(|_| copy());
    }

    fn locked_memory_limit(&self) -> Option<u64> {
        self.network.inspect(|world| world.limit(self.id, Resource::LockedMemory))
    }
}

/// One endpoint's access to a simulated host. [`MockHost::backend`] opens one.
///
/// Dropping it frees what it still has and tells the peers, as the end of a process would.
#[derive(Debug)]
pub struct Mock {
    host: MockHost,
    id: EndpointId,
    virtual_time: bool,
    carrier: bool,
    bell: Option<Arc<Bell>>,
    preemption: Option<Duration>,
}

impl Mock {
    pub(super) fn new(host: MockHost, id: EndpointId, virtual_time: bool) -> Self {
        Self { host, id, virtual_time, carrier: true, bell: None, preemption: None }
    }

    /// Its name in a [`Choice`](crate::Choice).
    pub fn id(&self) -> EndpointId {
        self.id
    }

    /// The host that it is on.
    pub fn mock_host(&self) -> &MockHost {
        &self.host
    }

    /// Leaves out-of-band set-up to the endpoint's real TCP carrier. A network on a virtual clock
    /// keeps the simulated one.
    #[must_use]
    pub fn with_tcp_carrier(mut self) -> Self {
        self.carrier = self.virtual_time;
        self
    }

    /// Has the thread stand still for `time` whenever the endpoint has asked for a wake-up, as a
    /// busy host's scheduler may. That is when a loop that can lose one does.
    ///
    /// It then wakes as a device does, by a descriptor that [`ready`](Backend::ready) must read
    /// before it can be armed again.
    #[must_use]
    pub fn preempted(mut self, time: Duration) -> Self {
        self.preemption = Some(time);
        self
    }

    fn network(&self) -> &Network {
        self.host.network()
    }
}

// SAFETY: the world touches memory only for a request on a live queue pair's queue or through a
// remote key. A request leaves its queue before its completion is made, and a destroyed queue
// pair, a lost device and a dead endpoint all lose their requests at once.
unsafe impl Backend for Mock {
    fn host(&self) -> Arc<dyn Host> {
        self.host.0.clone()
    }

    fn now(&self) -> Instant {
        self.network().now()
    }

    fn seed(&mut self) -> u64 {
        self.network().lock().random.draw()
    }

    fn has_virtual_time(&self) -> bool {
        self.virtual_time
    }

    fn has_carrier(&self) -> bool {
        self.carrier
    }

    fn attach(&mut self, registry: mio::Registry, waker: Waker) -> io::Result<()> {
        self.bell = self.preemption.map(|_| Bell::new(&registry).map(Arc::new)).transpose()?;
        let waker = self.bell.clone().map_or(waker, Waker::from);
        self.network().lock().sleepers[self.id.index()].waker = Some(waker);
        Ok(())
    }

    fn ready(&mut self, _: mio::Token) {
        if self.bell.as_ref().is_some_and(|bell| bell.silence()) {
            self.network().lock().sleepers[self.id.index()].rung = false;
        }
    }

    unsafe fn submit(&mut self, ticket: Ticket, action: Action) {
        self.network().with(|fabric| match call_of(&action) {
            // It names no memory, so it has to come through `register`.
            Call::RegMr => fabric.world.execute(self.id, ticket, action, Some(Errno::EFAULT)),
            _ => fabric.submit(self.id, ticket, action),
        });
    }

    unsafe fn register(
        &mut self,
        ticket: Ticket,
        domain: DomainId,
        memory: NonNull<[u8]>,
        access: Access,
    ) {
        // SAFETY: the caller's promise.
        unsafe { self.register_key(ticket, domain, memory, access.into()) }
    }

    unsafe fn register_key(
        &mut self,
        ticket: Ticket,
        domain: DomainId,
        memory: NonNull<[u8]>,
        key: KeyConfig,
    ) {
        // SAFETY: the caller's promise.
        let action = unsafe { ram::registration(domain, memory, key) };
        self.network().with(|fabric| fabric.submit(self.id, ticket, action));
    }

    fn abandon(&mut self, attempt: AttemptId) {
        self.network().with(|fabric| fabric.world.abandon(self.id, attempt));
    }

    fn poll(&mut self) -> Option<Report> {
        self.network().with(|fabric| fabric.world.poll(self.id))
    }

    unsafe fn post(&mut self, batch: Batch<'_>) -> Result<(), PartialPost> {
        self.network().with(|fabric| fabric.post(self.id, batch))
    }

    fn poll_completions(&mut self, completions: &mut [Completion]) -> usize {
        self.network().with(|fabric| {
            let waiting = std::iter::from_fn(|| fabric.world.poll_completion(self.id));
            completions.iter_mut().zip(waiting).map(|(slot, next)| *slot = next).count()
        })
    }

    fn arm(&mut self) -> Option<Instant> {
        let due = self.network().with(|fabric| {
            let due = fabric.next_due().filter(|_| !self.virtual_time);
            let sleeper = &mut fabric.sleepers[self.id.index()];
            (sleeper.armed, sleeper.until) = (!(sleeper.rung && self.bell.is_some()), due);
            if fabric.world.has_news(self.id) { Some(Instant::ZERO) } else { due }
        });
        if let Some(time) = self.preemption {
            std::thread::sleep(time);
        }
        due
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.network().with(|fabric| {
            fabric.sleepers[self.id.index()] = Default::default();
            fabric.world.close(self.id);
        });
    }
}
