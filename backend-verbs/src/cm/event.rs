//! Fetching rdma_cm's events.

use std::ffi::{c_int, c_uint};
use std::ptr::null_mut;

use verbatim_rdma::backend::device::ReadDepths;
use verbatim_rdma::backend::notice::{CmEvent, Greeting};

use crate::id::Channel;
use crate::sys::{self, rdma_cm_id};

/// A copy of an event that has been acknowledged. So its ids may already be gone, unless the
/// reader owns them.
#[derive(Debug)]
pub(super) struct Event {
    pub id: *mut rdma_cm_id,
    /// For a request, whose `id` is new and the reader's to destroy.
    pub listener: *mut rdma_cm_id,
    pub kind: c_uint,
    pub status: c_int,
    pub greeting: Greeting,
}

impl Event {
    /// `None` if the read would block. Nothing else fails it but a lack of memory, and the event
    /// then waits for the next wake-up.
    pub fn fetch(channel: &Channel) -> Option<Self> {
        let (cm, mut fetched) = (&channel.api.cm, null_mut());
        // SAFETY: the channel is live, and the call only writes the pointer.
        if unsafe { (cm.rdma_get_cm_event)(channel.as_ptr(), &mut fetched) } != 0 {
            return None;
        }
        // SAFETY: the event and its private data are valid until it is acknowledged, which is
        // done once, after both have been copied.
        let (event, data) = unsafe {
            let event = *fetched;
            let (start, length) = (event.conn.private_data, event.conn.private_data_len);
            let data = if start.is_null() {
                Vec::new()
            } else {
                std::slice::from_raw_parts(start.cast::<u8>(), length.into()).to_vec()
            };
            (cm.rdma_ack_cm_event)(fetched);
            (event, data)
        };
        let reads = ReadDepths {
            issued: event.conn.initiator_depth,
            served: event.conn.responder_resources,
        };
        Some(Self {
            id: event.id,
            listener: event.listen_id,
            kind: event.event,
            status: event.status,
            greeting: Greeting::new(data, reads),
        })
    }

    /// Whether it says that the connection is over.
    pub fn is_last(&self) -> bool {
        matches!(
            self.kind,
            sys::RDMA_CM_EVENT_CONNECT_ERROR
                | sys::RDMA_CM_EVENT_UNREACHABLE
                | sys::RDMA_CM_EVENT_REJECTED
                | sys::RDMA_CM_EVENT_DISCONNECTED
                | sys::RDMA_CM_EVENT_DEVICE_REMOVAL
                | sys::RDMA_CM_EVENT_TIMEWAIT_EXIT
        )
    }

    /// For the events that say everything themselves.
    pub fn translate(self) -> CmEvent {
        let Self { kind, status, greeting, .. } = self;
        match kind {
            sys::RDMA_CM_EVENT_ROUTE_RESOLVED => CmEvent::RouteResolved,
            sys::RDMA_CM_EVENT_ROUTE_ERROR => CmEvent::RouteError { status },
            sys::RDMA_CM_EVENT_CONNECT_RESPONSE => CmEvent::ConnectResponse(greeting),
            sys::RDMA_CM_EVENT_ESTABLISHED => CmEvent::Established(greeting),
            sys::RDMA_CM_EVENT_CONNECT_ERROR => CmEvent::ConnectError { status },
            sys::RDMA_CM_EVENT_UNREACHABLE => CmEvent::Unreachable { status },
            sys::RDMA_CM_EVENT_REJECTED => CmEvent::Rejected { status, data: greeting.data },
            sys::RDMA_CM_EVENT_DISCONNECTED => CmEvent::Disconnected,
            sys::RDMA_CM_EVENT_DEVICE_REMOVAL => CmEvent::DeviceRemoval,
            sys::RDMA_CM_EVENT_ADDR_CHANGE => CmEvent::AddressChange,
            sys::RDMA_CM_EVENT_TIMEWAIT_EXIT => CmEvent::TimewaitExit,
            code => CmEvent::Other { code, status },
        }
    }
}
