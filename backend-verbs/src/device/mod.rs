//! An open device.
//!
//! The context is our own, not the one that librdmacm keeps for the whole process. So no other
//! library takes its events, and it can be closed. That works because our queue pairs are known
//! to rdma_cm by number only.

mod events;
mod network;
mod query;

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::os::fd::RawFd;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use verbatim_rdma::backend::device::{Attachment, DeviceInfo, Gid, Limits, Transport};
use verbatim_rdma::backend::failure::Call;
use verbatim_rdma::backend::id::DeviceId;

pub(crate) use self::events::Recipient;
pub(crate) use self::network::Network;
use crate::error::{Result, created, from_io};
use crate::handle::{Footing, Handle, set_nonblocking};
use crate::survey::{explain, sysfs};
use crate::sys::{Api, Mlx5Functions, ibv_context, ibv_cq, ibv_device};

pub(crate) type Context = Handle<ibv_context, Loss>;

const SIW_VENDOR: u32 = 0x62_6d74;
const RXE_VENDOR: u32 = 0xff_ffff;
const MELLANOX_VENDOR: u32 = 0x02c9;
const SIW_BALLAST_ENTRIES: c_int = 32_768;

/// What identifies a device to the kernel: its node and index, which outlast a change of name. One
/// that is removed and added again has a new index.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Identity {
    node: String,
    index: c_int,
}

impl Identity {
    /// # Safety
    ///
    /// `device` must be in a live list, or belong to a live context.
    pub unsafe fn of(api: &Api, device: *mut ibv_device) -> Self {
        // SAFETY: the device is valid.
        unsafe {
            let index = (api.verbs.ibv_get_device_index)(device);
            Self { node: text(&(*device).dev_name), index }
        }
    }

    /// Its name now. libibverbs goes on giving the one that it first saw.
    pub fn name(&self) -> Option<String> {
        sysfs::device_behind(&self.node)
    }
}

fn text(field: &[c_char]) -> String {
    let bytes = field.iter().map(|byte| *byte as u8).take_while(|byte| *byte != 0);
    String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
}

/// Set once the kernel has said that a device is gone. All objects on the device lead here.
#[derive(Debug, Default)]
pub(crate) struct Loss(AtomicBool);

impl Loss {
    pub fn note(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Footing for Loss {
    fn is_lost(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// The devices that the kernel has now.
pub(crate) struct DeviceList {
    api: &'static Api,
    list: NonNull<*mut ibv_device>,
    count: usize,
}

impl DeviceList {
    pub fn read(api: &'static Api) -> Result<Self> {
        let mut count = 0;
        // SAFETY: the call only writes the count.
        let list = unsafe { (api.verbs.ibv_get_device_list)(&mut count) };
        // libibverbs also says ENOSYS when it only lacks a descriptor to read sysfs with.
        let list = created(Call::GetDeviceList, list).map_err(|failure| {
            std::fs::File::open("/").map_or_else(|error| from_io(failure.call, &error), |_| failure)
        })?;
        Ok(Self { api, list, count: count.try_into().unwrap_or(0) })
    }

    pub fn iter(&self) -> impl Iterator<Item = Listed<'_>> {
        // SAFETY: the list has that many entries, and lives as long as `self`.
        let devices = unsafe { std::slice::from_raw_parts(self.list.as_ptr(), self.count) };
        devices.iter().map(|device| Listed {
            api: self.api,
            // SAFETY: the device is in a live list.
            identity: unsafe { Identity::of(self.api, *device) },
            device,
        })
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list is ours, and contexts keep their own devices alive.
        unsafe { (self.api.verbs.ibv_free_device_list)(self.list.as_ptr()) }
    }
}

pub(crate) struct Listed<'a> {
    api: &'static Api,
    pub identity: Identity,
    device: &'a *mut ibv_device,
}

#[derive(Debug)]
pub(crate) struct Device {
    pub identity: Identity,
    pub context: Arc<Context>,
    /// As it was when opened, without its address tables: for the facts that never change.
    info: DeviceInfo,
    is_rxe: bool,
    /// The provider's own functions, if that is mlx5.
    pub mlx5: Option<&'static Mlx5Functions>,
    /// Each InfiniBand port's table, and `key_changes` when it was read. On mlx5, reading one key is
    /// a command to the firmware.
    partition_keys: Mutex<BTreeMap<u8, (u64, Vec<u16>)>>,
    /// How many events have said that a table may have changed.
    key_changes: AtomicU64,
    /// Held while events are read, so that they are passed on in order.
    reading: Mutex<()>,
    /// siw gives each queue the lowest free mmap offset, and its library mistakes one small offset
    /// for a failure, so creation fails once a few dozen queues exist. This first, large queue
    /// covers that offset for good.
    siw_ballast: Option<Handle<ibv_cq, Arc<Context>>>,
}

impl Footing for Device {
    fn is_lost(&self) -> bool {
        self.context.is_lost()
    }
}

impl Device {
    pub fn open(listed: Listed<'_>, id: DeviceId) -> Result<Self> {
        let Listed { api, identity, device } = listed;
        if let Some(node) = sysfs::node_named(&identity.node) {
            explain::check_node(Call::OpenDevice, node)?;
        }
        // SAFETY: the device is in a live list.
        let name = identity.name().unwrap_or_else(|| text(unsafe { &(**device).name }));
        // SAFETY: likewise, and the new context is ours alone.
        let context = unsafe {
            let context = (api.verbs.ibv_open_device)(*device);
            Handle::new(api, Call::OpenDevice, context, Loss::default())
        };
        let context = Arc::new(context?);
        let attributes = query::attributes(&context)?;
        let is_siw = attributes.vendor_id == SIW_VENDOR;
        let mlx5 = (attributes.vendor_id == MELLANOX_VENDOR).then(Mlx5Functions::get).flatten();
        let device = Self {
            info: query::outline(&context, &attributes, id, &name)?,
            // SAFETY: the device is in a live list.
            mlx5: mlx5.filter(|mlx5| unsafe { (mlx5.mlx5dv_is_supported)(*device) }),
            partition_keys: Mutex::default(),
            key_changes: AtomicU64::new(0),
            siw_ballast: is_siw.then(|| ballast(&context)).transpose()?,
            is_rxe: attributes.vendor_id == RXE_VENDOR,
            identity,
            context,
            reading: Mutex::new(()),
        };
        set_nonblocking(device.event_fd())?;
        Ok(device)
    }

    pub fn id(&self) -> DeviceId {
        self.info.id
    }

    pub fn limits(&self) -> Limits {
        self.info.limits
    }

    pub fn is_rxe(&self) -> bool {
        self.is_rxe
    }

    pub fn is_siw(&self) -> bool {
        self.siw_ballast.is_some()
    }

    pub fn is_iwarp(&self) -> bool {
        self.speaks(Transport::Iwarp)
    }

    pub fn speaks(&self, transport: Transport) -> bool {
        self.info.ports.iter().any(|port| port.transport == transport)
    }

    pub fn event_fd(&self) -> RawFd {
        // SAFETY: the context is live, and this field never changes.
        unsafe { (*self.context.as_ptr()).async_fd }
    }

    /// `None` if there is no such port.
    pub fn attachment(&self, port: u8, gid: Gid) -> Option<Attachment> {
        let port = self.info.ports.iter().find(|it| it.number == port)?;
        let gid = (port.transport != Transport::Iwarp).then_some(gid);
        Some(Attachment::new(&self.info, port, gid))
    }
}

fn ballast(context: &Arc<Context>) -> Result<Handle<ibv_cq, Arc<Context>>> {
    let create = context.api.verbs.ibv_create_cq;
    // SAFETY: the context is live, and the handle keeps it so.
    unsafe {
        let queue = create(context.as_ptr(), SIW_BALLAST_ENTRIES, null_mut(), null_mut(), 0);
        Handle::new(context.api, Call::CreateCq, queue, Arc::clone(context))
    }
}
