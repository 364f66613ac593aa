//! Work requests: each runs as it is posted, unless it has to wait for the peer.

use std::collections::VecDeque;
use std::ops::Range;
use std::ptr;

use smallvec::SmallVec;
use verbatim_rdma::backend::Report;
use verbatim_rdma::backend::action::Access;
use verbatim_rdma::backend::failure::{Call, Errno, Failure};
use verbatim_rdma::backend::id::{AttemptId, DomainId};
use verbatim_rdma::backend::notice::{Notice, QueuePairEvent};
use verbatim_rdma::backend::work::{
    Batch, Completion, Opcode, Queue, Segment, Status, WorkId, WorkRequest,
};

use super::Fabric;

type Segments = SmallVec<[Segment; 2]>;

#[derive(Debug)]
pub(super) struct Region {
    pub(super) domain: DomainId,
    pub(super) bytes: Range<u64>,
    pub(super) access: Access,
}

#[derive(Debug)]
pub(super) struct QueuePair {
    station: usize,
    attempt: AttemptId,
    domain: DomainId,
    /// Known from RTR on.
    peer: Option<usize>,
    failed: bool,
    receives: VecDeque<(WorkId, Segments)>,
    /// The first of these found no receive, or a peer that had not reached RTR.
    waiting: VecDeque<(WorkRequest, Segments)>,
}

impl QueuePair {
    pub(super) fn new(station: usize, attempt: AttemptId, domain: DomainId) -> Self {
        let (receives, waiting) = (VecDeque::new(), VecDeque::new());
        Self { station, attempt, domain, peer: None, failed: false, receives, waiting }
    }
}

impl Fabric {
    pub(super) fn number(
        &self,
        at: usize,
        attempt: AttemptId,
        call: Call,
    ) -> Result<usize, Failure> {
        match self.stations[at].queue_pairs.get(attempt.slot()) {
            Some(&Some((owner, number))) if owner == attempt => Ok(number),
            _ => Err(Failure::new(call, Errno::ENOENT)),
        }
    }

    fn queue_pair(&mut self, number: usize) -> Option<&mut QueuePair> {
        self.queue_pairs.get_mut(number)?.as_mut()
    }

    pub(super) fn post(&mut self, station: usize, batch: Batch<'_>) -> Result<(), Failure> {
        let number = self.number(station, batch.attempt(), Call::PostSend)?;
        let own = self.queue_pair(number).ok_or(Failure::new(Call::PostSend, Errno::ENOENT))?;
        let (peer, requests) = (own.peer, batch.iter());
        if batch.queue() == Queue::Receive {
            own.receives.extend(requests.map(|(it, to)| (it.id, Segments::from_slice(to))));
        } else {
            own.waiting.extend(requests.map(|(it, from)| (*it, Segments::from_slice(from))));
        }
        if own.failed {
            self.fail(number);
        }
        self.resume(if batch.queue() == Queue::Receive { peer } else { Some(number) });
        Ok(())
    }

    pub(super) fn wire(&mut self, number: usize, peer: Option<usize>) {
        self.queue_pair(number).into_iter().for_each(|own| own.peer = peer);
        self.resume(peer);
    }

    pub(super) fn destroy(&mut self, number: usize) {
        let peer = self.queue_pairs[number].take().and_then(|own| own.peer);
        self.resume(peer);
    }

    /// Moves a queue pair to the error state, which flushes it.
    pub(super) fn fail(&mut self, number: usize) {
        let Some(own) = &mut self.queue_pairs[number] else { return };
        let sends = own.waiting.drain(..).map(|(request, _)| request.id);
        for id in sends.chain(own.receives.drain(..).map(|(id, _)| id)) {
            self.stations[own.station].complete(Completion::new(id, Status::FLUSHED));
        }
        let peer = own.peer.filter(|_| !own.failed);
        own.failed = true;
        self.resume(peer);
    }

    /// Runs a queue pair's sends, reads and writes until one has to wait.
    fn resume(&mut self, number: Option<usize>) -> Option<()> {
        let number = number?;
        loop {
            let own = self.queue_pair(number)?;
            let (station, peer) = (own.station, own.peer?);
            let (request, segments) = own.waiting.pop_front()?;
            let Some(status) = self.run(number, peer, &request, &segments) else {
                self.queue_pair(number)?.waiting.push_front((request, segments));
                return None;
            };
            if request.signalled || status != Status::SUCCESS {
                self.stations[station].complete(Completion::new(request.id, status));
            }
            if status != Status::SUCCESS {
                self.fail(number);
            }
            if matches!(status, Status::REMOTE_ACCESS | Status::REMOTE_INVALID_REQUEST) {
                self.fail(peer);
            }
        }
    }

    /// `None` if the request has to wait.
    fn run(
        &mut self,
        from: usize,
        to: usize,
        work: &WorkRequest,
        own: &[Segment],
    ) -> Option<Status> {
        let peer = self.queue_pairs.get_mut(to).and_then(Option::as_mut);
        let Some(peer) = peer.filter(|it| !it.failed && it.peer.is_none_or(|it| it == from)) else {
            return Some(Status::RETRIES_EXCEEDED);
        };
        let consumes = work.opcode == Opcode::Send || work.immediate.is_some();
        if peer.peer.is_none() || (consumes && peer.receives.is_empty()) {
            return None;
        }
        let (station, length) = (&mut self.stations[peer.station], total(own));
        if work.opcode != Opcode::Send && length > 0 {
            let remote = [Segment { address: work.remote_address, length, key: work.remote_key }];
            let region = self.regions.get(work.remote_key as usize).and_then(Option::as_ref);
            if !region
                .is_some_and(|it| it.domain == peer.domain && it.allows(work.opcode, remote[0]))
            {
                let (attempt, event) = (peer.attempt, QueuePairEvent::AccessViolation);
                station.report(Report::Notice(Notice::QueuePair { attempt, event }));
                return Some(Status::REMOTE_ACCESS);
            }
            // SAFETY: one side is posted, and the other lies in a live region that allows this.
            unsafe {
                if work.opcode == Opcode::Read { copy(&remote, own) } else { copy(own, &remote) }
            }
        }
        if consumes {
            let (id, sink) = peer.receives.pop_front()?;
            if work.opcode == Opcode::Send {
                if length > total(&sink) {
                    station.complete(Completion::new(id, Status::LOCAL_LENGTH));
                    return Some(Status::REMOTE_INVALID_REQUEST);
                }
                // SAFETY: both are posted.
                unsafe { copy(own, &sink) };
            }
            let mut completion = Completion::new(id, Status::SUCCESS);
            (completion.length, completion.immediate) = (length, work.immediate);
            completion.written = work.opcode == Opcode::Write;
            station.complete(completion);
        }
        Some(Status::SUCCESS)
    }
}

impl Region {
    fn allows(&self, opcode: Opcode, range: Segment) -> bool {
        let end = range.address.saturating_add(range.length.into());
        let reads = opcode == Opcode::Read;
        (if reads { self.access.remote_read() } else { self.access.remote_write() })
            && self.bytes.start <= range.address
            && end <= self.bytes.end
    }
}

fn total(segments: &[Segment]) -> u32 {
    segments.iter().fold(0, |sum, segment| sum.saturating_add(segment.length))
}

/// Copies until either list ends.
///
/// # Safety
///
/// The device must have the right to read `from` and to write `to`.
unsafe fn copy(from: &[Segment], to: &[Segment]) {
    let (mut sinks, mut sink) = (to.iter(), Segment::default());
    for mut source in from.iter().copied() {
        while source.length > 0 {
            if sink.length == 0 {
                let Some(next) = sinks.next() else { return };
                sink = *next;
            }
            let count = source.length.min(sink.length);
            let at = |it: Segment| ptr::with_exposed_provenance_mut::<u8>(it.address as usize);
            // SAFETY: the caller's promise. Registering has exposed both addresses.
            unsafe { ptr::copy(at(source), at(sink), count as usize) };
            for segment in [&mut source, &mut sink] {
                segment.address += u64::from(count);
                segment.length -= count;
            }
        }
    }
}
