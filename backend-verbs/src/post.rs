//! Turns batches into the linked lists that providers take, in memory that is allocated once.

use std::ffi::{c_int, c_uint};
use std::mem::offset_of;
use std::ptr::null_mut;

use verbatim_rdma::backend::PartialPost;
use verbatim_rdma::backend::failure::{Call, Errno, Failure};
use verbatim_rdma::backend::id::RegionId;
use verbatim_rdma::backend::work::{Batch, Opcode, Queue, Segment, WorkRequest};

use crate::error::check;
use crate::region::Binding;
use crate::sys::{self, ibv_qp, ibv_recv_wr, ibv_send_wr, ibv_sge, ibv_srq};

/// Work requests given to one call into the provider.
const CHAIN: usize = 64;

// Segments go to the provider as they are.
const _: () = assert!(
    size_of::<Segment>() == size_of::<ibv_sge>()
        && offset_of!(Segment, address) == offset_of!(ibv_sge, addr)
        && offset_of!(Segment, length) == offset_of!(ibv_sge, length)
        && offset_of!(Segment, key) == offset_of!(ibv_sge, lkey)
);

/// Finds the window of a region.
pub(crate) trait Windows: Fn(RegionId) -> Option<Binding> + Copy {}

impl<T: Fn(RegionId) -> Option<Binding> + Copy> Windows for T {}

#[derive(Debug)]
pub(crate) struct Poster {
    sends: Box<[ibv_send_wr; CHAIN]>,
    receives: Box<[ibv_recv_wr; CHAIN]>,
}

// SAFETY: the pointers in the chains are written before each post and mean nothing after it.
unsafe impl Send for Poster {}

impl Poster {
    pub fn new() -> Self {
        Self {
            sends: Box::new([ibv_send_wr::default(); CHAIN]),
            receives: Box::new([ibv_recv_wr::default(); CHAIN]),
        }
    }

    /// # Safety
    ///
    /// The queue pair must be live, and the device free to use the batch's segments.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        qp: *mut ibv_qp,
        batch: Batch<'_>,
        windows: impl Windows,
    ) -> Result<(), PartialPost> {
        match batch.queue() {
            Queue::Send => post_batch(&mut self.sends, batch, windows, |list, bad| {
                // SAFETY: the caller's promise, and the list is well formed.
                unsafe { sys::ibv_post_send(qp, list, bad) }
            }),
            Queue::Receive => post_batch(&mut self.receives, batch, windows, |list, bad| {
                // SAFETY: as above.
                unsafe { sys::ibv_post_recv(qp, list, bad) }
            }),
        }
    }

    /// # Safety
    ///
    /// As for [`post`](Self::post).
    pub unsafe fn post_shared(
        &mut self,
        srq: *mut ibv_srq,
        batch: Batch<'_>,
    ) -> Result<(), PartialPost> {
        // SAFETY: the caller's promise, and the list is well formed.
        let post = |list, bad| unsafe { sys::ibv_post_srq_recv(srq, list, bad) };
        post_chains(&mut self.receives, batch, |_| None, post).map_err(|partial| PartialPost {
            failure: Failure::new(Call::PostSrqRecv, partial.failure.errno),
            ..partial
        })
    }
}

trait Link {
    const CALL: Call;

    /// `false` if the request is of a kind that this release does not know.
    fn fill(&mut self, request: &WorkRequest, segments: &[Segment], windows: impl Windows) -> bool;

    fn set_next(&mut self, next: *mut Self);
}

impl Link for ibv_send_wr {
    const CALL: Call = Call::PostSend;

    #[inline(always)]
    fn fill(&mut self, request: &WorkRequest, segments: &[Segment], windows: impl Windows) -> bool {
        self.opcode = match (request.opcode, request.immediate) {
            (Opcode::Send, None) => sys::IBV_WR_SEND,
            (Opcode::Send, Some(_)) => sys::IBV_WR_SEND_WITH_IMM,
            (Opcode::Write, None) => sys::IBV_WR_RDMA_WRITE,
            (Opcode::Write, Some(_)) => sys::IBV_WR_RDMA_WRITE_WITH_IMM,
            (Opcode::Read, _) => sys::IBV_WR_RDMA_READ,
            (Opcode::FetchAdd, _) => sys::IBV_WR_ATOMIC_FETCH_AND_ADD,
            (Opcode::CompareSwap, _) => sys::IBV_WR_ATOMIC_CMP_AND_SWP,
            (Opcode::SendInvalidate, _) => sys::IBV_WR_SEND_WITH_INV,
            (Opcode::Bind, _) => sys::IBV_WR_BIND_MW,
            _ => return false,
        };
        self.wr_id = request.id.0;
        self.sg_list = segments.as_ptr().cast_mut().cast();
        self.num_sge = segments.len() as c_int;
        self.send_flags = (c_uint::from(request.signalled) * sys::IBV_SEND_SIGNALED)
            | (c_uint::from(request.inline) * sys::IBV_SEND_INLINE);
        self.imm_data = request.immediate.unwrap_or(0).to_be();
        self.remote_addr = request.remote_address;
        let shift = if cfg!(target_endian = "big") { 32 } else { 0 };
        self.compare_add = u64::from(request.remote_key) << shift;
        !request.opcode.is_optional() || self.fill_optional(request, windows)
    }

    #[inline]
    fn set_next(&mut self, next: *mut Self) {
        self.next = next;
    }
}

impl ibv_send_wr {
    #[inline]
    fn fill_optional(&mut self, request: &WorkRequest, windows: impl Windows) -> bool {
        let WorkRequest { remote_key: key, operands, .. } = *request;
        match request.opcode {
            // siw looks for it in `wr.rdma.rkey`, where it is too.
            Opcode::SendInvalidate => self.imm_data = key,
            Opcode::Bind => match windows(RegionId(operands[0])) {
                Some(binding) => ((self.mw, self.bind_info), self.bind_rkey) = (binding, key),
                None => return false,
            },
            _ => ([self.compare_add, self.swap], self.atomic_rkey) = (operands, key),
        }
        true
    }
}

impl Link for ibv_recv_wr {
    const CALL: Call = Call::PostRecv;

    #[inline(always)]
    fn fill(&mut self, request: &WorkRequest, segments: &[Segment], _: impl Windows) -> bool {
        self.wr_id = request.id.0;
        self.sg_list = segments.as_ptr().cast_mut().cast();
        self.num_sge = segments.len() as c_int;
        true
    }

    #[inline]
    fn set_next(&mut self, next: *mut Self) {
        self.next = next;
    }
}

#[inline(always)]
fn post_batch<Wr: Link>(
    chain: &mut [Wr; CHAIN],
    batch: Batch<'_>,
    windows: impl Windows,
    post: impl FnMut(*mut Wr, *mut *mut Wr) -> c_int,
) -> Result<(), PartialPost> {
    // A request that comes alone is one that somebody waits for.
    if batch.len() == 1
        && let Some((request, segments)) = batch.iter().next()
        && chain[0].fill(request, segments, windows)
    {
        return post_chain(&mut chain[..1], post);
    }
    post_chains(chain, batch, windows, post)
}

#[inline(never)]
fn post_chains<Wr: Link>(
    chain: &mut [Wr; CHAIN],
    batch: Batch<'_>,
    windows: impl Windows,
    mut post: impl FnMut(*mut Wr, *mut *mut Wr) -> c_int,
) -> Result<(), PartialPost> {
    let mut requests = batch.iter();
    let mut taken = 0;
    while taken < batch.len() {
        let wanted = CHAIN.min(batch.len() - taken);
        let filled = (chain[..wanted].iter_mut().zip(&mut requests))
            .map_while(|(link, (request, segments))| {
                link.fill(request, segments, windows).then_some(())
            })
            .count();
        post_chain(&mut chain[..filled], &mut post)
            .map_err(|partial| PartialPost { taken: taken + partial.taken, ..partial })?;
        taken += filled;
        if filled < wanted {
            let failure = Failure::new(Wr::CALL, Errno::EOPNOTSUPP);
            return Err(PartialPost { taken, failure });
        }
    }
    Ok(())
}

#[inline(always)]
fn post_chain<Wr: Link>(
    chain: &mut [Wr],
    post: impl FnOnce(*mut Wr, *mut *mut Wr) -> c_int,
) -> Result<(), PartialPost> {
    let (first, length) = (chain.as_mut_ptr(), chain.len());
    if length == 0 {
        return Ok(());
    }
    for index in 0..length {
        let next = if index + 1 < length { first.wrapping_add(index + 1) } else { null_mut() };
        // SAFETY: the index is inside the chain, which only `first` is used to reach from here on.
        unsafe { (*first.add(index)).set_next(next) };
    }

    let mut bad = null_mut();
    let failure = match check(Wr::CALL, post(first, &mut bad)) {
        Ok(()) if bad.is_null() => return Ok(()),
        // siw lets the success of its doorbell overwrite the reason.
        Ok(()) => Failure::new(Wr::CALL, Errno::EINVAL),
        Err(failure) => failure,
    };
    // When rxe or siw fail at the doorbell they name no request, and all stay queued.
    let taken = (0..length).find(|&index| first.wrapping_add(index) == bad).unwrap_or(length);
    Err(PartialPost { taken, failure })
}

#[cfg(test)]
mod tests {
    use verbatim_rdma::backend::id::AttemptId;
    use verbatim_rdma::backend::work::{Slot, WorkId};

    use super::*;

    /// Posts sends with the ids `0..count` to a provider that stops at the id `refused`, and
    /// returns `code` from the call that does. Also gives the ids that the provider took.
    fn post(count: u64, refused: u64, names_it: bool, code: c_int) -> (Option<usize>, Vec<u64>) {
        let mut requests = vec![WorkRequest::default(); count as usize];
        (requests.iter_mut().zip(0..)).for_each(|(request, id)| request.id = WorkId(id));
        let slots: Vec<_> = requests.iter().map(|it| Slot::new(*it, Segment::default())).collect();
        let batch = Batch::new(AttemptId::new(0, 0), Queue::Send, &slots);
        let mut seen = Vec::new();
        let result = post_batch(
            &mut Poster::new().sends,
            batch,
            |_| None,
            |mut link, bad| {
                // SAFETY: the list is well formed, and `bad` may be written.
                unsafe {
                    while !link.is_null() && (*link).wr_id != refused {
                        seen.push((*link).wr_id);
                        link = (*link).next;
                    }
                    *bad = if names_it { link } else { null_mut() };
                }
                if link.is_null() { 0 } else { code }
            },
        );
        (result.err().map(|partial| partial.taken), seen)
    }

    #[test]
    fn a_batch_longer_than_a_chain_is_posted_whole_and_in_order() {
        assert_eq!(post(150, 150, true, 0), (None, (0..150).collect()));
    }

    #[test]
    fn a_request_that_comes_alone_is_posted_or_refused_like_any_other() {
        assert_eq!(
            (post(1, 1, true, 0), post(1, 0, true, libc::ENOMEM).0),
            ((None, vec![0]), Some(0))
        );
    }

    #[test]
    fn a_refusal_in_a_later_chain_counts_the_earlier_ones() {
        assert_eq!(post(150, 70, true, libc::ENOMEM), (Some(70), (0..70).collect()));
    }

    #[test]
    fn a_named_request_is_a_refusal_even_if_the_call_reports_success() {
        assert_eq!(post(8, 3, true, 0).0, Some(3));
    }

    #[test]
    fn after_a_failure_that_names_no_request_the_device_may_have_the_whole_chain() {
        assert_eq!(post(100, 3, false, libc::EINVAL).0, Some(CHAIN));
    }
}
