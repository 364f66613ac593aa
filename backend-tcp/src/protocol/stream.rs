//! One connection after its handshake: a sender, a receiver, and the check of CRCs.

use std::collections::VecDeque;

use verbatim_rdma::backend::work::{Completion, Opcode, Segment, Status, WorkRequest};

use super::frame::{self, Head, Header};
use super::receiver::Receiver;
use super::sender::Sender;
use super::{Break, Fault, Output, Regions, SharedReceives, Side, Storage, Window};

/// Finished requests, oldest first.
pub type Completions = VecDeque<Completion>;

/// What the handshake has settled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Terms {
    pub crc: bool,
    /// The most payload in a frame that this side sends, within [`Terms::FRAME_PAYLOADS`].
    pub frame_payload: u16,
    /// The read depth that this side has promised to serve.
    pub reads_served: u8,
    /// Whether this side must send nothing until the peer has.
    pub waits_for_peer: bool,
}

impl Terms {
    /// MPA wants room for 128 to 64,768 bytes in a frame, of which a header takes up to 18.
    pub const FRAME_PAYLOADS: std::ops::RangeInclusive<u16> = 128..=64_748;
}

/// One connection's protocol. Requests may be posted from the start.
///
/// After a [`Break`], all that is left to do is [`close`](Self::close).
#[derive(Debug, Clone, Default)]
pub struct Stream {
    terms: Option<Terms>,
    sender: Sender,
    receiver: Receiver,
    /// With CRCs, the front of a frame that has not come whole.
    unchecked: Vec<u8>,
    heard: bool,
    spoken: bool,
}

impl Stream {
    /// Has it take its receives from `shared`, and give `number` as its own in their completions.
    pub fn share(&mut self, shared: SharedReceives, number: u32) {
        (self.receiver.shared, self.receiver.number) = (Some(shared), number);
    }

    /// Says that the handshake is over.
    pub const fn start(&mut self, terms: Terms) {
        self.terms = Some(terms);
    }

    /// Whether iWARP has such a request. Whether the peer has RFC 7306 is for the caller to know.
    pub const fn supports(work: &WorkRequest) -> bool {
        match work.opcode {
            Opcode::Write => true,
            _ if work.immediate.is_some() => false,
            Opcode::Send | Opcode::SendInvalidate | Opcode::Receive => true,
            opcode => opcode.is_answered() && work.segments <= 1,
        }
    }

    /// Takes a request that it [supports](Self::supports). The caller keeps to the read depth.
    pub fn post(&mut self, work: &WorkRequest, segments: &[Segment]) {
        if work.opcode == Opcode::Receive {
            self.receiver.post(work.id, segments);
        } else {
            self.spoken = true;
            self.sender.post(work, segments);
        }
    }

    /// Takes bytes from the peer.
    ///
    /// With CRCs, nothing in a frame is believed or placed until all of it has come and is good.
    pub fn receive<S: Storage>(
        &mut self,
        mut bytes: &[u8],
        regions: &Regions<S>,
        completions: &mut Completions,
    ) -> Result<(), Break> {
        if !self.terms.is_some_and(|terms| terms.crc) {
            return self.interpret(bytes, regions, completions);
        }
        while !bytes.is_empty() {
            let known = if self.unchecked.is_empty() { bytes } else { &self.unchecked };
            let missing = frame::bytes_wanted(known) - self.unchecked.len();
            let (front, rest) = bytes.split_at(missing.min(bytes.len()));
            bytes = rest;
            if self.unchecked.is_empty() && front.len() == missing {
                self.check(front, regions, completions)?;
                continue;
            }
            self.unchecked.reserve_exact(missing);
            self.unchecked.extend_from_slice(front);
            if self.unchecked.len() == frame::bytes_wanted(&self.unchecked) {
                let frame = std::mem::take(&mut self.unchecked);
                self.check(&frame, regions, completions)?;
            }
        }
        Ok(())
    }

    fn check<S: Storage>(
        &mut self,
        frame: &[u8],
        regions: &Regions<S>,
        completions: &mut Completions,
    ) -> Result<(), Break> {
        if !frame::has_good_crc(frame) {
            return Err(Break::local(Fault::CRC, &[]));
        }
        self.interpret(frame, regions, completions)
    }

    fn interpret<S: Storage>(
        &mut self,
        mut bytes: &[u8],
        regions: &Regions<S>,
        completions: &mut Completions,
    ) -> Result<(), Break> {
        while !bytes.is_empty() {
            self.heard = true;
            if let Some(asked) = self.receiver.take(&mut bytes, regions, completions)? {
                self.sender.answer(asked, self.read_depth(), regions)?;
            }
        }
        Ok(())
    }

    /// siw rounds the number of reads that it issues up to a power of two.
    fn read_depth(&self) -> usize {
        match self.terms.map_or(0, |terms| terms.reads_served) {
            0 => 0,
            promised => usize::from(promised).next_power_of_two(),
        }
    }

    /// Where the peer's next bytes belong, if they are payload. The caller may put them there
    /// itself and call [`placed`](Self::placed), instead of passing them to `receive`.
    pub fn destination<'a, S: Storage>(
        &self,
        regions: &'a Regions<S>,
    ) -> Result<Option<Window<'a, S>>, Break> {
        self.receiver.destination(regions)
    }

    /// Says that the first `count` bytes of the latest destination have been filled.
    pub const fn placed(&mut self, count: usize) {
        self.receiver.advance(count);
    }

    /// The length of the payload of the frame that is arriving, as a hint about the next.
    pub fn frame_length(&self) -> usize {
        self.receiver.frame_length()
    }

    /// Whether [`transmit`](Self::transmit) has anything.
    pub fn wants_to_transmit(&self) -> bool {
        !self.sender.is_idle() && self.terms.is_some_and(|it| self.heard || !it.waits_for_peer)
    }

    /// Offers `write` the next bytes for the peer. It returns how many it took from the front.
    pub fn transmit<S: Storage>(
        &mut self,
        regions: &Regions<S>,
        scratch: &mut Vec<u8>,
        completions: &mut Completions,
        write: impl FnOnce(&Output<'_, S>) -> usize,
    ) -> Result<(), Break> {
        let Some(terms) = self.terms.filter(|_| self.wants_to_transmit()) else { return Ok(()) };
        let reads = &mut self.receiver.reads;
        self.sender.transmit((terms, regions), scratch, write, (reads, completions))
    }

    /// Whether anything has come from the peer.
    pub const fn has_heard(&self) -> bool {
        self.heard
    }

    /// Sends a frame with no effect, if this side has spoken and has no more to say.
    pub fn nudge(&mut self) {
        if self.spoken && self.sender.is_idle() {
            self.sender.nudge();
        }
    }

    /// Ends every request, and returns the last bytes for the peer: the rest of the frame that is
    /// on its way, and a Terminate if this side has found a fault.
    pub fn close(self, broken: Option<&Break>, completions: &mut Completions) -> Vec<u8> {
        let number = self.receiver.number;
        let failed = |id, status| {
            let mut completion = Completion::new(id, status);
            completion.queue_pair = number;
            completion
        };
        let ((reads, receives), (unsent, mut last)) =
            (self.receiver.abandon(), self.sender.abandon());
        // The first failure is taken for the cause.
        let culprit = broken.and_then(|broken| broken.culprit);
        completions.extend(culprit.map(|(id, status)| failed(id, status)));
        let others = reads.chain(unsent).chain(receives);
        let others = others.filter(|&id| culprit.is_none_or(|(blamed, _)| blamed != id));
        completions.extend(others.map(|id| failed(id, Status::FLUSHED)));

        if let (Some(broken), Some(terms)) = (broken, self.terms)
            && broken.found_by == Side::Local
        {
            let payload = broken.encode();
            let head = Head { header: Header::Terminate, last: true, length: payload.len() as u16 };
            head.encode(&mut last);
            last.extend_from_slice(&payload);
            head.seal(terms.crc, &mut last);
        }
        last
    }
}
