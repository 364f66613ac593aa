//! A device's asynchronous events.
//!
//! Each event goes to a single reader, but several endpoints share the device. So whichever is
//! woken reads for all, and mails each event to those it concerns.

use std::ffi::c_void;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use verbatim_rdma::backend::Report;
use verbatim_rdma::backend::failure::{Call, Errno};
use verbatim_rdma::backend::id::{AttemptId, CompletionQueueId};
use verbatim_rdma::backend::notice::{DeviceEvent, Notice, QueuePairEvent};

use super::Device;
use crate::error::check;
use crate::mail::{Mail, Mailbox, lock};
use crate::sys::{self, ibv_async_event};

/// Who hears of the events on a queue pair or completion queue. The object's context pointer
/// points at this, and its handle keeps it alive.
#[derive(Debug)]
pub(crate) struct Recipient<Name> {
    mailbox: Weak<Mailbox>,
    pub name: Name,
}

impl<Name: Copy> Recipient<Name> {
    pub fn new(mailbox: &Arc<Mailbox>, name: Name) -> Arc<Self> {
        let mailbox = Arc::downgrade(mailbox);
        Arc::new(Self { mailbox, name })
    }

    pub fn as_context(self: &Arc<Self>) -> *mut c_void {
        Arc::as_ptr(self).cast_mut().cast()
    }

    /// # Safety
    ///
    /// `context` must be null, or come from `as_context` on a live recipient of this type.
    unsafe fn tell(context: *mut c_void, notice: impl FnOnce(Name) -> Notice) {
        // SAFETY: the caller's promise.
        if let Some(recipient) = unsafe { context.cast::<Self>().as_ref() }
            && let Some(mailbox) = recipient.mailbox.upgrade()
        {
            mailbox.send(Mail::Report(Report::Notice(notice(recipient.name))));
        }
    }
}

impl Device {
    /// Reads events until none is left. Those about the device or a port go to `everyone`.
    pub fn read_events(&self, mut everyone: impl FnMut(DeviceEvent)) {
        let verbs = &self.context.api.verbs;
        let _turn = lock(&self.reading);
        loop {
            let mut event = ibv_async_event::default();
            // SAFETY: the context is live, and the call only writes the event.
            let code = unsafe { (verbs.ibv_get_async_event)(self.context.as_ptr(), &mut event) };
            if let Err(failure) = check(Call::Poller, code) {
                if failure.errno == Errno::EIO {
                    everyone(DeviceEvent::Lost);
                }
                return;
            }
            if matches!(event.event_type, sys::IBV_EVENT_PKEY_CHANGE | sys::IBV_EVENT_PORT_ACTIVE) {
                self.key_changes.fetch_add(1, Ordering::Relaxed);
            }
            // SAFETY: the event has just been fetched, and is acknowledged once, after its use.
            let about_device = unsafe {
                let about_device = deliver(&event);
                (verbs.ibv_ack_async_event)(&mut event);
                about_device
            };
            about_device.into_iter().for_each(&mut everyone);
        }
    }
}

/// Mails an event about a queue to its owner, or returns one about the device.
///
/// # Safety
///
/// The event must come from one of our contexts and not be acknowledged yet. Until it is, a
/// destroy of its object waits, so the object and its recipient are alive.
unsafe fn deliver(event: &ibv_async_event) -> Option<DeviceEvent> {
    // SAFETY: any bits are a valid integer.
    let port = unsafe { event.element.port_num } as u8;
    let on_queue_pair = match event.event_type {
        sys::IBV_EVENT_DEVICE_FATAL => return Some(DeviceEvent::Lost),
        sys::IBV_EVENT_PORT_ERR => return Some(DeviceEvent::PortDown(port)),
        sys::IBV_EVENT_PORT_ACTIVE => return Some(DeviceEvent::PortUp(port)),
        sys::IBV_EVENT_GID_CHANGE => return Some(DeviceEvent::GidChanged(port)),
        sys::IBV_EVENT_CQ_ERR => {
            let notice = |queue: CompletionQueueId| Notice::CompletionQueueError { queue };
            // SAFETY: this type of event names a completion queue.
            unsafe { Recipient::tell((*event.element.cq).cq_context, notice) };
            return None;
        }
        sys::IBV_EVENT_COMM_EST => QueuePairEvent::CommunicationEstablished,
        sys::IBV_EVENT_QP_FATAL => QueuePairEvent::Fatal,
        sys::IBV_EVENT_QP_REQ_ERR => QueuePairEvent::InvalidRequest,
        sys::IBV_EVENT_QP_ACCESS_ERR => QueuePairEvent::AccessViolation,
        _ => return None,
    };
    let notice = |attempt: AttemptId| Notice::QueuePair { attempt, event: on_queue_pair };
    // SAFETY: these types of event name a queue pair.
    unsafe { Recipient::tell((*event.element.qp).qp_context, notice) };
    None
}
