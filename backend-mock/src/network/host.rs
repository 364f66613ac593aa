//! A test's handle on one simulated host.

use std::net::{SocketAddr, SocketAddrV6};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use verbatim_core::failure::{Call, Errno};
use verbatim_core::id::AttemptId;
use verbatim_core::notice::Notice;
use verbatim_core::work::Completion;

use super::backend::SharedHost;
use super::fabric::Sleeper;
use super::{Mock, Network, Trap, Treatment};
use crate::world::{HostId, Place, Resource, Site};

/// A simulated host: opens backends, and makes their calls go wrong.
#[derive(Debug, Clone)]
pub struct MockHost(pub(super) Arc<SharedHost>);

impl MockHost {
    pub(super) fn new(network: Network, id: HostId) -> Self {
        let places = network.inspect(|world| world.places(id));
        Self(Arc::new(SharedHost { network, id, places }))
    }

    /// Its name in a [`Fault`](crate::Fault).
    pub fn id(&self) -> HostId {
        self.0.id
    }

    /// The network that it is on.
    pub fn network(&self) -> &Network {
        &self.0.network
    }

    /// Opens a backend. All backends of a host share its devices, domains, regions and requests.
    pub fn backend(&self) -> Mock {
        let (id, virtual_time) = self.network().with(|fabric| {
            fabric.sleepers.push(Sleeper::default());
            (fabric.world.open(self.id()), fabric.is_virtual())
        });
        Mock::new(self.clone(), id, virtual_time)
    }

    /// The IPv4 address of its first device: `10.0.0.1` on the first host, and so on.
    pub fn address(&self, port: u16) -> SocketAddr {
        self.device_address(0, port)
    }

    /// The IPv4 address of its nth port, whose [subnet](crate::DeviceSpec::subnet) is the second byte.
    pub fn device_address(&self, device: u8, port: u16) -> SocketAddr {
        SocketAddr::new(self.place(device).ip(self.id(), true), port)
    }

    /// The IPv6 address of a device: `fd00::1` for the first host's first.
    pub fn device_address_v6(&self, device: u8, port: u16) -> SocketAddr {
        SocketAddr::new(self.place(device).ip(self.id(), false), port)
    }

    /// The link-local address of its nth port, as seen from the `from`th port of whoever uses it.
    pub fn link_local_address(&self, device: u8, port: u16, from: u8) -> SocketAddr {
        let ip = Site { host: self.id(), device }.link_local().0.into();
        SocketAddrV6::new(ip, port, 0, u32::from(from) + 1).into()
    }

    /// An address that every host's carrier reaches, and that belongs to no RDMA port.
    pub fn management_address(&self, port: u16) -> SocketAddr {
        SocketAddr::new(self.id().management_ip(true), port)
    }

    fn place(&self, device: u8) -> Place {
        self.0.places.get(usize::from(device)).copied().unwrap_or(Place { subnet: device, nth: 0 })
    }

    /// Has `memory` stand for a GPU's, which the CPU cannot write. Where mlx5 would copy a small
    /// message into it, and so crash the process, a rule is broken.
    pub fn mark_device_memory(&self, memory: NonNull<[u8]>) {
        let start = memory.addr().get() as u64;
        let range = start..start.saturating_add(memory.len() as u64);
        self.network().lock().world.mark_device_memory(self.id(), range);
    }

    /// Makes one `call` fail, once `skip` more have gone through. A destroy that fails leaks its
    /// object. Each work request counts as a call, so a batch can be partly posted.
    pub fn fail(&self, call: Call, skip: u64, errno: Errno) {
        self.trap(call, skip, Treatment::Fail(errno));
    }

    /// Makes one `call` take effect only after `delay`, once `skip` more have gone through.
    ///
    /// Posts, and calls that go to the [`Host`](verbatim_rdma::backend::Host), cannot be late.
    pub fn delay(&self, call: Call, skip: u64, delay: Duration) {
        self.trap(call, skip, Treatment::Delay([delay, Duration::ZERO]));
    }

    /// Like [`delay`](Self::delay), but the call takes effect at once and only its result is late.
    pub fn delay_result(&self, call: Call, skip: u64, delay: Duration) {
        self.trap(call, skip, Treatment::Delay([Duration::ZERO, delay]));
    }

    fn trap(&self, call: Call, skip: u64, treatment: Treatment) {
        let trap = Trap { host: Some(self.id()), call: Some(call), skip, treatment };
        self.network().lock().traps.push(trap);
    }

    /// How much of `resource` it holds, leaks included.
    pub fn held(&self, resource: Resource) -> u64 {
        self.network().inspect(|world| world.held(self.id(), resource))
    }

    /// The attempts of its oldest open backend that hold an id, a line or a queue pair.
    pub fn attempts(&self) -> Vec<AttemptId> {
        self.network().inspect(|world| {
            let oldest = world.open_endpoints(self.id()).into_iter().next();
            oldest.map_or_else(Vec::new, |endpoint| world.attempts(endpoint))
        })
    }

    /// Hands a notice to its oldest open backend, and says whether there is one.
    ///
    /// The world does not change to match, but for a lost device. So an endpoint that believes good
    /// news may go on to break a rule: see [`Network::tolerate_violations`].
    pub fn inject(&self, notice: Notice) -> bool {
        self.network().with(|fabric| {
            let oldest = fabric.world.open_endpoints(self.id()).into_iter().next();
            oldest.map(|endpoint| fabric.world.inject(endpoint, notice)).is_some()
        })
    }

    /// Puts a completion on a queue of its oldest open backend, and says whether there is one.
    ///
    /// # Safety
    ///
    /// It must not name a request that the device still holds, or one behind such a request on its
    /// queue: the endpoint would hand back a buffer that is in use.
    pub unsafe fn inject_completion(&self, completion: Completion) -> bool {
        self.network().with(|fabric| {
            let oldest = fabric.world.open_endpoints(self.id()).into_iter().next();
            oldest.is_some_and(|endpoint| fabric.world.forge_completion(endpoint, completion))
        })
    }
}
