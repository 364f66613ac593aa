//! An rdma_cm id, and the calls on it.

mod stranded;

use std::ffi::{c_int, c_uint};
use std::net::{Ipv4Addr, SocketAddr};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockAddr, SockAddrStorage};
use verbatim_rdma::backend::action::Parameters;
use verbatim_rdma::backend::device::{Attachment, Gid};
use verbatim_rdma::backend::failure::{Call, Errno, Failure};

pub(crate) use self::stranded::Stranded;
use crate::device::{Device, Identity};
use crate::error::{Result, check};
use crate::handle::Handle;

use crate::survey::explain;
use crate::sys::{self, ibv_qp_attr, rdma_cm_id, rdma_conn_param};

pub(crate) type Channel = Handle<sys::rdma_event_channel>;
pub(crate) type Id = Handle<rdma_cm_id, Arc<Channel>>;

/// Calls a function of librdmacm whose first argument is the id.
macro_rules! call {
    ($id:expr, $call:ident, $function:ident($($argument:expr),*)) => {{
        let (function, id) = ($id.api.cm.$function, $id.as_ptr());
        // SAFETY: the id is live. Every other pointer is null where that is allowed, or points at
        // a local value of the size that the call expects, and is not kept.
        check(Call::$call, unsafe { function(id $(, $argument)*) })
    }};
}

impl Id {
    pub fn create(channel: Arc<Channel>) -> Result<Self> {
        let (api, mut id) = (channel.api, null_mut());
        let create = api.cm.rdma_create_id;
        // SAFETY: the channel is live, and the handle keeps it so.
        unsafe {
            check(Call::CreateId, create(channel.as_ptr(), &mut id, null_mut(), sys::RDMA_PS_TCP))?;
            Self::new(api, Call::CreateId, id, channel)
        }
    }

    /// Has the id's events go to `channel`, if they do not already.
    pub fn migrate(&mut self, channel: Arc<Channel>) -> Result<()> {
        if !Arc::ptr_eq(self.needs(), &channel) {
            call!(self, MigrateId, rdma_migrate_id(channel.as_ptr()))?;
            // SAFETY: the id now depends on this channel alone.
            unsafe { self.replace_needs(channel) };
        }
        Ok(())
    }

    pub fn bind(&self, address: SocketAddr) -> Result<SocketAddr> {
        let (ip, address) = (address.ip(), SockAddr::from(address));
        call!(self, BindAddr, rdma_bind_addr(as_c(&address)))
            .map_err(|failure| explain::addressing(failure, ip))?;
        Ok(self.local())
    }

    pub fn listen(&self, backlog: u32) -> Result<()> {
        call!(self, Listen, rdma_listen(backlog.try_into().unwrap_or(c_int::MAX)))
    }

    pub fn resolve_address(
        &self,
        source: Option<SocketAddr>,
        destination: SocketAddr,
        timeout: Duration,
    ) -> Result<()> {
        let local = source.map_or(Ipv4Addr::UNSPECIFIED.into(), |source| source.ip());
        let (source, destination) = (source.map(SockAddr::from), SockAddr::from(destination));
        let source = source.as_ref().map_or(null_mut(), as_c);
        call!(self, ResolveAddr, rdma_resolve_addr(source, as_c(&destination), millis(timeout)))
            .map_err(|failure| explain::addressing(failure, local))
    }

    pub fn resolve_route(&self, timeout: Duration) -> Result<()> {
        call!(self, ResolveRoute, rdma_resolve_route(millis(timeout)))
    }

    pub fn set_options(&self, traffic_class: Option<u8>, ack_timeout: Option<u8>) -> Result<()> {
        for (option, value) in [
            (sys::RDMA_OPTION_ID_TOS, traffic_class),
            (sys::RDMA_OPTION_ID_ACK_TIMEOUT, ack_timeout),
        ] {
            if let Some(mut value) = value {
                let value = (&raw mut value).cast();
                call!(self, SetOption, rdma_set_option(sys::RDMA_OPTION_ID, option, value, 1))?;
            }
        }
        Ok(())
    }

    /// The attributes and mask that take a queue pair to `state` for this connection.
    pub fn queue_pair_attributes(&self, state: c_uint) -> Result<(ibv_qp_attr, c_int)> {
        let mut attributes = ibv_qp_attr { qp_state: state, ..ibv_qp_attr::default() };
        let mut mask = 0;
        call!(self, InitQpAttr, rdma_init_qp_attr(&mut attributes, &mut mask))?;
        Ok((attributes, mask))
    }

    pub fn connect(&self, queue_pair: u32, parameters: &Parameters) -> Result<()> {
        let mut parameters = conn_param(Call::Connect, queue_pair, parameters)?;
        call!(self, Connect, rdma_connect(&mut parameters))
    }

    pub fn accept(&self, queue_pair: u32, parameters: &Parameters) -> Result<()> {
        let mut parameters = conn_param(Call::Accept, queue_pair, parameters)?;
        call!(self, Accept, rdma_accept(&mut parameters))
    }

    /// Destroys the id, even if the rejection could not be sent.
    pub fn reject(self, data: &[u8]) -> Result<()> {
        let (data, length) = private_data(Call::Reject, data)?;
        let sent = call!(self, Reject, rdma_reject(data.cast(), length));
        self.destroy().and(sent)
    }

    pub fn establish(&self) -> Result<()> {
        call!(self, Establish, rdma_establish())
    }

    pub fn notify_established(&self) -> Result<()> {
        call!(self, Notify, rdma_notify(sys::IBV_EVENT_COMM_EST))
    }

    pub fn disconnect(&self) -> Result<()> {
        call!(self, Disconnect, rdma_disconnect())
    }

    // The library writes the fields below only while it binds the id or fetches one of its events.
    // Both happen on the thread that reads them here.

    pub fn local(&self) -> SocketAddr {
        // SAFETY: the id is live; see above.
        from_c(unsafe { (*self.as_ptr()).source })
    }

    pub fn peer(&self) -> SocketAddr {
        // SAFETY: the id is live; see above.
        from_c(unsafe { (*self.as_ptr()).destination })
    }

    /// `None` until the id is bound to a device.
    pub fn device_identity(&self) -> Option<Identity> {
        // SAFETY: the id is live, and keeps its context and that context's device so; see above.
        unsafe {
            let context = (*self.as_ptr()).verbs;
            (!context.is_null()).then(|| Identity::of(self.api, (*context).device))
        }
    }

    /// The device and port that the id is bound to.
    pub fn attachment(
        &self,
        identify: impl FnOnce(&Identity) -> Result<Arc<Device>>,
    ) -> Result<(Arc<Device>, Attachment)> {
        let unbound = Failure::new(Call::OpenDevice, Errno::ENODEV);
        let device = identify(&self.device_identity().ok_or(unbound)?)?;
        // SAFETY: the id is live; see above.
        let (port, gid) = unsafe { ((*self.as_ptr()).port_num, (*self.as_ptr()).source_gid) };
        let attachment = device.attachment(port, Gid(gid.raw)).ok_or(unbound)?;
        Ok((device, attachment))
    }
}

/// The result borrows from `parameters`.
fn conn_param(call: Call, qp_num: u32, parameters: &Parameters) -> Result<rdma_conn_param> {
    let (data, private_data_len) = private_data(call, &parameters.data)?;
    Ok(rdma_conn_param {
        private_data: data.cast(),
        private_data_len,
        responder_resources: parameters.reads.served,
        initiator_depth: parameters.reads.issued,
        retry_count: parameters.retries,
        rnr_retry_count: parameters.rnr_retries,
        qp_num,
        ..rdma_conn_param::default()
    })
}

fn private_data(call: Call, data: &[u8]) -> Result<(*const u8, u8)> {
    let length = u8::try_from(data.len()).map_err(|_| Failure::new(call, Errno::EINVAL))?;
    Ok((if data.is_empty() { null() } else { data.as_ptr() }, length))
}

fn millis(timeout: Duration) -> c_int {
    timeout.as_millis().try_into().unwrap_or(c_int::MAX)
}

fn as_c(address: &SockAddr) -> *mut libc::sockaddr {
    address.as_ptr().cast_mut().cast()
}

/// An address that is not IP, which only a peer on `AF_IB` could bring about, reads as unspecified.
fn from_c(address: libc::sockaddr_storage) -> SocketAddr {
    let mut storage = SockAddrStorage::zeroed();
    let length = storage.size_of();
    // SAFETY: the storage is a `sockaddr_storage`, and all of it is initialised.
    let address = unsafe {
        *storage.view_as() = address;
        SockAddr::new(storage, length)
    };
    address.as_socket().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into())
}
