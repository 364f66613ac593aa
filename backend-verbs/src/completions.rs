//! One backend's completion queues, and the channels that wake it for them.

use std::ffi::{c_int, c_uint};
use std::ptr::null_mut;
use std::sync::Arc;

use verbatim_rdma::backend::Report;
use verbatim_rdma::backend::failure::{Call, Errno, Failure};
use verbatim_rdma::backend::id::CompletionQueueId;
use verbatim_rdma::backend::notice::Notice;
use verbatim_rdma::backend::work::{Completion, Status, WorkId};

use crate::device::{Device, Recipient};
use crate::error::Result;
use crate::handle::{Handle, set_nonblocking, watch};
use crate::mail::{Mail, Mailbox};
use crate::sys::{self, ibv_comp_channel, ibv_cq, ibv_wc};

/// The token of every completion channel. A backend has one for each device that it uses.
pub(crate) const TOKEN: mio::Token = mio::Token(1);

/// Completions taken by one call into the provider.
const BATCH: usize = 64;

type Channel = Handle<ibv_comp_channel, Arc<Device>>;
pub(crate) type CompletionQueue = Handle<ibv_cq, (Arc<Channel>, Arc<Recipient<CompletionQueueId>>)>;

#[derive(Debug)]
struct Member {
    id: CompletionQueueId,
    queue: Arc<CompletionQueue>,
    /// Armed, and the event that ends that has not been read. Arming again would be wasted.
    armed: bool,
    ruined: bool,
    /// The flags of a receive that has immediate data, or has invalidated a key.
    flags: c_uint,
}

#[derive(Debug)]
pub(crate) struct CompletionQueues {
    members: Vec<Member>,
    /// Those that the members use.
    channels: Vec<Arc<Channel>>,
    /// The member to poll first next time.
    turn: usize,
    next_id: u32,
    mailbox: Arc<Mailbox>,
    scratch: Box<[ibv_wc; BATCH]>,
}

impl CompletionQueues {
    pub fn new(mailbox: Arc<Mailbox>) -> Self {
        Self {
            members: Vec::new(),
            channels: Vec::new(),
            turn: 0,
            next_id: 0,
            mailbox,
            scratch: Box::new([ibv_wc::default(); BATCH]),
        }
    }

    pub fn create(
        &mut self,
        device: &Arc<Device>,
        entries: u32,
        registry: Option<&mio::Registry>,
    ) -> Result<CompletionQueueId> {
        let failure = |errno| Failure::new(Call::CreateCq, errno);
        let entries = c_int::try_from(entries).map_err(|_| failure(Errno::EINVAL))?;
        let id = CompletionQueueId(self.next_id);
        let next_id = self.next_id.checked_add(1).ok_or(failure(Errno::ENOSPC))?;
        let known = self.channels.iter().position(|it| Arc::ptr_eq(it.needs(), device));
        let channel = match known {
            Some(place) => Arc::clone(&self.channels[place]),
            None => open_channel(device, registry)?,
        };

        let (api, context) = (channel.api, device.context.as_ptr());
        let recipient = Recipient::new(&self.mailbox, id);
        // SAFETY: the context and the channel are live, and the handle keeps them so.
        let queue = Arc::new(unsafe {
            let name = recipient.as_context();
            let queue = (api.verbs.ibv_create_cq)(context, entries, name, channel.as_ptr(), 0);
            Handle::new(api, Call::CreateCq, queue, (Arc::clone(&channel), recipient))
        }?);
        self.channels.extend(known.is_none().then_some(channel));
        // rxe passes on the kernel's flag for an invalidation, which libibverbs names otherwise.
        let invalidated = if device.is_rxe() { sys::IBV_WC_IP_CSUM_OK } else { 0 };
        let flags = sys::IBV_WC_WITH_IMM | sys::IBV_WC_WITH_INV | invalidated;
        self.members.push(Member { id, queue, armed: false, ruined: false, flags });
        self.next_id = next_id;
        Ok(id)
    }

    pub fn get(&self, id: CompletionQueueId) -> Option<Arc<CompletionQueue>> {
        let member = self.members.iter().find(|member| member.id == id)?;
        Some(Arc::clone(&member.queue))
    }

    pub fn destroy(&mut self, id: CompletionQueueId) -> Result<()> {
        let place = self.members.iter().position(|member| member.id == id);
        let place = place.ok_or(Failure::new(Call::DestroyCq, Errno::ENOENT))?;
        let result = self.members.swap_remove(place).queue.release_shared();
        // An unused channel would keep a removed device open.
        self.channels.retain(|channel| Arc::strong_count(channel) > 1);
        result
    }

    /// Reads and acknowledges the events of every channel, until none is left.
    pub fn read_events(&mut self) {
        for channel in &self.channels {
            let verbs = &channel.api.verbs;
            let (mut queue, mut context) = (null_mut(), null_mut());
            // SAFETY: the channel is live, and the call only writes the two pointers.
            while unsafe { (verbs.ibv_get_cq_event)(channel.as_ptr(), &mut queue, &mut context) }
                == 0
            {
                // SAFETY: a destroy of the queue waits for this acknowledgement.
                unsafe { (verbs.ibv_ack_cq_events)(queue, 1) };
                if let Some(member) = self.members.iter_mut().find(|it| it.queue.as_ptr() == queue)
                {
                    member.armed = false;
                }
            }
        }
    }

    pub fn arm(&mut self) {
        for member in self.members.iter_mut().filter(|it| !it.armed && !it.ruined) {
            // SAFETY: the queue is live.
            match unsafe { sys::ibv_req_notify_cq(member.queue.as_ptr(), 0) } {
                0 => member.armed = true,
                _ => member.ruin(&self.mailbox),
            }
        }
    }

    #[inline]
    pub fn poll(&mut self, completions: &mut [Completion]) -> usize {
        let mut filled = 0;
        for _ in 0..self.members.len() {
            if filled == completions.len() {
                break;
            }
            self.turn = if self.turn + 1 < self.members.len() { self.turn + 1 } else { 0 };
            let member = &mut self.members[self.turn];
            filled += member.poll(&mut completions[filled..], &mut self.scratch, &self.mailbox);
        }
        filled
    }
}

impl Member {
    /// Polls until `completions` is full or the queue is seen empty.
    #[inline]
    fn poll(
        &mut self,
        completions: &mut [Completion],
        scratch: &mut [ibv_wc; BATCH],
        mailbox: &Mailbox,
    ) -> usize {
        let mut filled = 0;
        while filled < completions.len() && !self.ruined {
            let room = BATCH.min(completions.len() - filled);
            // SAFETY: the queue is live, and the scratch array has that much room.
            let count = unsafe {
                sys::ibv_poll_cq(self.queue.as_ptr(), room as c_int, scratch.as_mut_ptr())
            };
            let Ok(count) = usize::try_from(count) else {
                self.ruin(mailbox);
                break;
            };
            for (completion, entry) in completions[filled..].iter_mut().zip(&scratch[..count]) {
                *completion = translate(entry, self.flags);
            }
            filled += count;
            if count < room {
                break;
            }
        }
        filled
    }

    #[cold]
    fn ruin(&mut self, mailbox: &Mailbox) {
        self.ruined = true;
        let notice = Notice::CompletionQueueError { queue: self.id };
        mailbox.send(Mail::Report(Report::Notice(notice)));
    }
}

fn open_channel(device: &Arc<Device>, registry: Option<&mio::Registry>) -> Result<Arc<Channel>> {
    let api = device.context.api;
    // SAFETY: the context is live, and the handle keeps it so.
    let channel = unsafe {
        let channel = (api.verbs.ibv_create_comp_channel)(device.context.as_ptr());
        Handle::new(api, Call::CreateCompChannel, channel, Arc::clone(device))
    }?;
    // SAFETY: the channel is live, and this field never changes.
    let fd = unsafe { (*channel.as_ptr()).fd };
    set_nonblocking(fd)?;
    watch(registry, fd, TOKEN)?;
    Ok(Arc::new(channel))
}

#[inline]
fn translate(entry: &ibv_wc, flags: c_uint) -> Completion {
    let mut completion = Completion::new(WorkId(entry.wr_id), Status(entry.status));
    if completion.id.shared_queue().is_some() {
        completion.queue_pair = entry.qp_num;
    }
    // After a failure the other fields hold whatever was there before.
    if entry.status == sys::IBV_WC_SUCCESS && entry.opcode & sys::IBV_WC_RECV != 0 {
        completion.length = entry.byte_len;
        completion.written = entry.opcode == sys::IBV_WC_RECV_RDMA_WITH_IMM;
        match entry.wc_flags & flags {
            0 => {}
            sys::IBV_WC_WITH_IMM => completion.immediate = Some(u32::from_be(entry.imm_data)),
            _ => completion.invalidate(entry.imm_data),
        }
    }
    completion
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_completion_carries_only_its_id_and_status() {
        let junk = ibv_wc {
            wr_id: 7,
            status: Status::FLUSHED.0,
            opcode: sys::IBV_WC_RECV_RDMA_WITH_IMM,
            byte_len: 99,
            wc_flags: !0,
            ..ibv_wc::default()
        };
        assert_eq!(translate(&junk, !0), Completion::new(WorkId(7), Status::FLUSHED));
    }
}
