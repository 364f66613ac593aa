//! Posting work requests, and every rule that a post must keep.

use smallvec::SmallVec;
use verbatim_core::device::Atomicity;
use verbatim_core::failure::{Call, Errno};
use verbatim_core::work::{Batch, Opcode, Queue, Segment, Status, WorkRequest};
use verbatim_rdma::backend::PartialPost;

use super::memory::Span;
use super::queue_pair::{QueuePair, State};
use super::rule::{Stop, Verdict, require, rule};
use super::{EndpointId, HostId, Key, Kind, LatePost, NoRam, Profile, Ram, Side, World};

/// From this size on, siw sends an unsignalled request's pages without copying them.
const ZERO_COPY: u32 = 4096;

/// A work request that the device holds.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Posted {
    pub request: WorkRequest,
    pub length: u32,
    /// The memory that the device may touch, which is none for an inline request.
    pub spans: SmallVec<[Span; 4]>,
    /// What it carries inline, or what an atomic has fetched.
    pub inline: SmallVec<[u8; 64]>,
    /// The peer's answer, once it has gone out.
    pub status: Status,
    /// Whether it has had its time on a wire with a bandwidth.
    pub paced: bool,
}

/// The call that posts a batch.
pub(crate) fn post_call(batch: Batch<'_>) -> Call {
    match (batch.attempt().shared_queue(), batch.queue()) {
        (Some(_), _) => Call::PostSrqRecv,
        (None, Queue::Send) => Call::PostSend,
        (None, Queue::Receive) => Call::PostRecv,
    }
}

impl World {
    /// Posts a batch. With a `doom`, only that many requests are taken, and the next fails.
    pub fn post(
        &mut self,
        endpoint: EndpointId,
        batch: Batch<'_>,
        doom: Option<(usize, Errno)>,
    ) -> Result<(), PartialPost> {
        self.post_in(endpoint, batch, doom, &NoRam)
    }

    pub(crate) fn post_in(
        &mut self,
        endpoint: EndpointId,
        batch: Batch<'_>,
        doom: Option<(usize, Errno)>,
        ram: &dyn Ram,
    ) -> Result<(), PartialPost> {
        let key = Key { endpoint, attempt: batch.attempt() };
        let call = post_call(batch);
        for (taken, (request, segments)) in batch.iter().enumerate() {
            let verdict = match doom {
                Some((at, errno)) if at == taken => Err(Stop::Failed(errno)),
                _ => rule(request.opcode.queue() == batch.queue(), "a batch is for one queue")
                    .and_then(|()| match key.attempt.shared_queue() {
                        Some(queue) => self.post_shared(endpoint, queue, request, segments),
                        None => self.post_one(key, request, segments, ram),
                    }),
            };
            if let Err(stop) = verdict {
                if taken > 0 {
                    self.note("a post was partly taken");
                }
                return Err(PartialPost {
                    taken,
                    failure: self.failure(endpoint.host, call, stop),
                });
            }
        }
        Ok(())
    }

    fn post_one(
        &mut self,
        key: Key,
        request: &WorkRequest,
        segments: &[Segment],
        ram: &dyn Ram,
    ) -> Verdict {
        require(self.is_open(key.endpoint), Errno::EIO)?;
        let quiet = self.jobs.is_empty() || !self.is_tearing_down(key);
        rule(quiet, "nothing is posted during a move to the error state or a destroy")?;
        // The doorbell of a removed device is a dummy page.
        if self.queue_pair(key)?.lost {
            return Ok(());
        }
        let queue_pair = &*self.queue_pairs[&key];
        let mut posted = self.check(queue_pair, request, segments)?;
        let (state, queue) = (queue_pair.state, request.opcode.queue());
        if state == State::Error {
            let habit = self.device(queue_pair.site).habits.late_post;
            self.note("a post met a failed queue pair");
            match habit {
                LatePost::Flushed => {}
                LatePost::Refused => return Err(Stop::Failed(Errno::EINVAL)),
                LatePost::Lost => return Ok(()),
            }
        }
        if request.inline {
            let bytes = self.gather(&posted, ram);
            posted.inline.extend_from_slice(&bytes);
            posted.spans.clear();
            self.recycle(bytes);
        }
        self.claim_spans(key.endpoint.host, &posted.spans);

        let queue_pair = self.queue_pair(key)?;
        queue_pair.slots[queue as usize] += 1;
        let first_unsent = queue_pair.sends.len() == queue_pair.sent;
        match queue {
            Queue::Send => queue_pair.sends.push_back(posted),
            Queue::Receive => queue_pair.receives.push_back(posted),
        }
        match (queue, state) {
            (Queue::Send, State::Error) => self.agenda.soon(key.own(Kind::FlushSend)),
            (Queue::Receive, State::Error) => self.agenda.soon(key.own(Kind::FlushReceive)),
            (Queue::Send, _) if first_unsent => self.agenda.soon(key.own(Kind::Transmit)),
            (Queue::Send, _) => {}
            (Queue::Receive, _) => {
                if let Some(peer) = queue_pair.starved.take() {
                    self.agenda.unpark(peer.own(Kind::Transmit));
                }
            }
        }
        Ok(())
    }

    fn check(
        &self,
        queue_pair: &QueuePair,
        request: &WorkRequest,
        segments: &[Segment],
    ) -> Verdict<Posted> {
        let QueuePair { site, state, capacity, slots, .. } = *queue_pair;
        let (spec, opcode) = (&self.device(site).spec, request.opcode);
        let incoming = opcode.fills();
        let iwarp = spec.profile == Profile::Iwarp;

        let mut spans = SmallVec::new();
        let knocks =
            iwarp && opcode == Opcode::Read && matches!(segments, [Segment { length: 0, .. }]);
        for &Segment { address, length, key } in if knocks { &[] } else { segments } {
            rule(length > 0, "no segment is empty, since some devices read 0 as 2 GiB")?;
            let found = self.span(site.host, key, address, length).filter(|_| key % 2 == 0);
            let (span, region) = found.ok_or(Stop::Broke("a segment lies in a live region"))?;
            let same_domain = region.domain == queue_pair.domain || request.inline;
            rule(same_domain, "a segment's region is in the queue pair's protection domain")?;
            let lands = !iwarp || opcode != Opcode::Read || region.access.remote_write();
            rule(lands, "an iWARP read lands in a region with remote write access")?;
            rule(!request.inline || !region.dma_buf, "a dma-buf is not sent inline, by the CPU")?;
            spans.push(span);
        }
        let length: u64 = segments.iter().map(|segment| u64::from(segment.length)).sum();
        let fits = length <= spec.max_message.into() || opcode == Opcode::Receive;
        rule(fits, "a message is no longer than the port allows")?;
        let length = u32::try_from(length).unwrap_or(u32::MAX);
        let count = u32::from(request.segments);
        rule(count <= capacity.segments, "a request has no more segments than were asked for")?;
        rule(request.signalled || !incoming, "receives, reads and atomics are signalled")?;
        let may_inline =
            matches!(opcode, Opcode::Send | Opcode::Write) && length <= capacity.inline;
        rule(may_inline || !request.inline, "only a short, plain send or write is inline")?;
        let may_carry = matches!(opcode, Opcode::Send | Opcode::Write) && !iwarp;
        let immediate = "only a send or write carries immediate data, and none does on iWARP";
        rule(may_carry || request.immediate.is_none(), immediate)?;

        if opcode == Opcode::Receive {
            rule(state >= State::Init, "receives are posted from INIT on")?;
            let room = slots[Queue::Receive as usize] < capacity.receive_depth;
            rule(room, "the receive queue holds no more than its depth")?;
            rule(count > 0 || !iwarp, "an iWARP receive has a segment")?;
        } else {
            rule(state >= State::ReadyToSend, "sends, reads and writes are posted from RTS on")?;
            let room = slots[Queue::Send as usize] < capacity.send_depth;
            rule(room, "a send slot is free only once its completion, or a later one, is polled")?;
            let copied = !iwarp || request.signalled || length < ZERO_COPY;
            rule(
                copied,
                "an iWARP send of a page or more is signalled, since TCP keeps its pages",
            )?;
            let early = matches!(queue_pair.link, Some((_, Side::Acceptor)))
                && state == State::ReadyToSend
                && !queue_pair.heard;
            rule(!early || spec.acceptor_may_send_first, "on iWARP the connector sends first")?;
        }
        let offered = opcode != Opcode::SendInvalidate || spec.limits.invalidates;
        rule(offered, "a send with invalidate goes to a device that has it")?;
        if opcode == Opcode::Bind {
            self.check_bind(queue_pair, request)?;
        }
        if opcode.is_atomic() {
            rule(spec.limits.atomicity != Atomicity::None, "atomics go to a device that has them")?;
            let word = (count, length, request.remote_address % 8) == (1, 8, 0);
            rule(word, "an atomic has one segment of 8 bytes, and an aligned target")?;
        }
        if opcode.is_answered() {
            rule(count <= spec.limits.read_segments, "a read has no more segments than allowed")?;
            rule(
                count > 0 || !iwarp,
                "an iWARP read has a segment, since siw looks at one anyway",
            )?;
            let moves = queue_pair.reads.issued > 0 || state != State::ReadyToSend;
            rule(moves, "no read is posted at depth 0, where it would wait for ever")?;
        }
        let (request, inline, status) = (*request, SmallVec::new(), Status::SUCCESS);
        Ok(Posted { request, length, spans, inline, status, paced: false })
    }

    pub(super) fn claim_spans(&mut self, host: HostId, spans: &[Span]) {
        for span in spans {
            self.host_mut(host).regions.entry(span.region).and_modify(|region| region.users += 1);
        }
    }

    pub(super) fn release_spans(&mut self, host: HostId, spans: &[Span]) {
        for span in spans {
            self.host_mut(host).regions.entry(span.region).and_modify(|region| region.users -= 1);
        }
    }

    /// The payload of a send or write.
    pub(super) fn gather(&mut self, posted: &Posted, ram: &dyn Ram) -> Vec<u8> {
        let mut bytes = self.spare.pop().unwrap_or_default();
        posted.read(ram, &mut bytes);
        bytes
    }

    pub(super) fn recycle(&mut self, mut bytes: Vec<u8>) {
        bytes.clear();
        self.spare.push(bytes);
    }
}

impl Posted {
    pub fn read(&self, ram: &dyn Ram, into: &mut Vec<u8>) {
        into.extend_from_slice(&self.inline);
        for span in &self.spans {
            ram.read(span.at, span.length, into);
        }
    }

    pub fn write(&self, ram: &mut dyn Ram, mut bytes: &[u8]) {
        for span in &self.spans {
            let (part, rest) = bytes.split_at(bytes.len().min(span.length as usize));
            ram.write(span.at, part);
            bytes = rest;
        }
    }
}
