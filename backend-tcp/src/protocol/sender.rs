//! Messages into frames.
//!
//! Each write is laid out afresh from the queue, and the queue moves on only by what the socket
//! took. If that ends inside a frame, the rest of the frame is copied at once. So between calls no
//! half-sent frame depends on a key, and a Terminate can follow at any time.

use std::collections::VecDeque;

use smallvec::SmallVec;
use verbatim_rdma::backend::work::{Completion, Opcode, Segment, Status, WorkId, WorkRequest};

use super::atomic::{AtomicRequest, AtomicResponse, WORD};
use super::frame::{Head, Header, IMMEDIATE_SIZE, ReadRequest};
use super::work::{Read, Request, Segments, next};
use super::{Break, Completions, Fault, Output, Regions, Right, Storage, Terms, Window};

#[derive(Debug, Clone)]
struct Message {
    /// Of its first frame.
    header: Header,
    source: Segments,
    /// Of the payload of all its frames.
    length: u32,
    purpose: Purpose,
}

#[derive(Debug, Clone, Copy)]
enum Purpose {
    /// A send, a write, or the immediate data that ends a write.
    Push {
        id: WorkId,
        signalled: bool,
        immediate: Option<u32>,
    },
    /// The write before such data.
    Lead {
        id: WorkId,
    },
    Ask {
        read: Read,
        request: Request,
    },
    /// The answer to a peer's read.
    Answer {
        sequence: u32,
        request: ReadRequest,
    },
    /// And to an atomic, which has run.
    Fetched(AtomicResponse),
    Nudge,
}

impl Message {
    /// The head of the frame that starts at `offset`.
    fn head(&self, offset: u32, terms: Terms) -> Head {
        let left = self.length - offset;
        let length = left.min(terms.frame_payload.into());
        Head { header: self.header.advanced(offset), last: length == left, length: length as u16 }
    }

    /// Appends the frame at `offset`, whole or not at all.
    fn lay_out<'a, S: Storage>(
        &self,
        (offset, head): (u32, Head),
        crc: bool,
        regions: &'a Regions<S>,
        output: &mut Output<'a, S>,
    ) -> Result<(), Break> {
        let windows: SmallVec<[Window<'a, S>; 2]> = (self.source.slice(offset, head.length.into()))
            .map(|piece| self.open(piece, regions))
            .collect::<Result<_, _>>()?;
        head.encode(output.bytes);
        match self.purpose {
            Purpose::Ask { request: Request::Read(it), .. } => it.encode(output.bytes),
            Purpose::Ask { request: Request::Atomic(it), .. } => it.encode(output.bytes),
            Purpose::Fetched(response) => response.encode(output.bytes),
            Purpose::Push { immediate: Some(data), .. } => {
                let data: [u8; IMMEDIATE_SIZE] = (u64::from(data) << 32).to_be_bytes();
                output.bytes.extend(data);
            }
            _ => {}
        }
        // A CRC must be of the very bytes that go out, and exposed memory can change meanwhile.
        windows.into_iter().for_each(|window| output.push(window, crc));
        head.seal(crc, output.bytes);
        Ok(())
    }

    fn open<'a, S: Storage>(
        &self,
        piece: Segment,
        regions: &'a Regions<S>,
    ) -> Result<Window<'a, S>, Break> {
        match self.purpose {
            Purpose::Answer { sequence, request } => {
                regions.open(piece, Right::RemoteRead).map_err(|denied| {
                    Request::Read(request).refuse(sequence, Fault::of_source(denied))
                })
            }
            Purpose::Push { id, .. } | Purpose::Lead { id } => {
                regions.open(piece, Right::Local).map_err(|_| Break::unregistered(id))
            }
            Purpose::Ask { .. } | Purpose::Fetched(_) | Purpose::Nudge => {
                Err(Break::local(Fault::LOCAL, &[]))
            }
        }
    }
}

/// This side's requests and its answers to the peer's, in the order in which they came.
#[derive(Debug, Clone, Default)]
pub(super) struct Sender {
    queue: VecDeque<Message>,
    /// The payload of the first message that has gone out in whole frames.
    offset: u32,
    /// The rest of the frame at `offset`, if the socket has taken a part.
    unfinished: Vec<u8>,
    /// The answers in the queue.
    answers: usize,
    /// The latest sequence numbers.
    sends: u32,
    requests: u32,
    atomic_responses: u32,
}

impl Sender {
    pub(super) fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn post(&mut self, work: &WorkRequest, segments: &[Segment]) {
        let &WorkRequest { id, signalled, remote_key: key, remote_address: address, .. } = work;
        let push = |immediate| Purpose::Push { id, signalled, immediate };
        match (work.opcode, work.immediate) {
            (opcode, _) if opcode.is_answered() => {
                let (sequence, atomic) = (next(&mut self.requests), opcode.is_atomic());
                let sink = segments.first().copied().unwrap_or_default();
                let request = match atomic {
                    true => Request::Atomic(AtomicRequest::new(work, sequence)),
                    false => Request::Read(ReadRequest {
                        sink,
                        source_key: key,
                        source_address: address,
                    }),
                };
                let read = Read { id, sequence, sink, atomic };
                self.enqueue(request.header(sequence), &[], Purpose::Ask { read, request });
            }
            (Opcode::Write, None) => {
                self.enqueue(Header::Write { key, address }, segments, push(None))
            }
            (Opcode::Write, data) => {
                self.enqueue(Header::Write { key, address }, segments, Purpose::Lead { id });
                let sequence = next(&mut self.sends);
                self.enqueue(Header::Immediate { sequence }, &[], push(data));
            }
            (opcode, _) => {
                let sequence = next(&mut self.sends);
                let invalidate = (opcode == Opcode::SendInvalidate).then_some(key);
                self.enqueue(
                    Header::Send { sequence, offset: 0, invalidate },
                    segments,
                    push(None),
                );
            }
        }
    }

    /// Takes a peer's request, if it is within `depth` and its key allows all of it.
    pub(super) fn answer<S: Storage>(
        &mut self,
        (sequence, request): (u32, Request),
        depth: usize,
        regions: &Regions<S>,
    ) -> Result<(), Break> {
        let refuse = |fault| request.refuse(sequence, fault);
        let open =
            |range, right| regions.open(range, right).map_err(Fault::of_source).map_err(refuse);
        // An empty read opens nothing, so its key is not checked. It may be a ready signal, which
        // comes even at a depth of zero.
        let empty = matches!(request, Request::Read(read) if read.sink.length == 0);
        if self.answers >= depth.max(empty.into()) {
            return Err(refuse(Fault::NO_BUFFER));
        }
        match request {
            Request::Read(request @ ReadRequest { sink, .. }) => {
                if !empty {
                    open(request.source(), Right::RemoteRead)?;
                }
                let header = Header::ReadResponse { key: sink.key, address: sink.address };
                self.enqueue(header, &[request.source()], Purpose::Answer { sequence, request });
            }
            Request::Atomic(request @ AtomicRequest { identifier, address, operation, .. }) => {
                let word = open(request.target(), Right::RemoteAtomic)?;
                let run = || word.storage().update(word.range().start, |old| operation.apply(old));
                let old = address.is_multiple_of(WORD.into()).then(run).flatten();
                let old = old.ok_or_else(|| refuse(Fault::MALFORMED))?;
                let header = Header::AtomicResponse { sequence: next(&mut self.atomic_responses) };
                self.enqueue(header, &[], Purpose::Fetched(AtomicResponse { identifier, old }));
            }
        }
        self.answers += 1;
        Ok(())
    }

    /// Queues an empty write, which a peer takes without a check and without telling its program.
    pub(super) fn nudge(&mut self) {
        self.enqueue(Header::Write { key: 0, address: 0 }, &[], Purpose::Nudge);
    }

    fn enqueue(&mut self, header: Header, segments: &[Segment], purpose: Purpose) {
        let source = Segments::new(segments);
        let length = header.sole_head().map_or(source.length(), |head| head.length.into());
        self.queue.push_back(Message { header, length, source, purpose });
    }

    /// Offers `write` the next bytes, and moves on by as many as it says that it took.
    pub(super) fn transmit<S: Storage>(
        &mut self,
        (terms, regions): (Terms, &Regions<S>),
        scratch: &mut Vec<u8>,
        write: impl FnOnce(&Output<'_, S>) -> usize,
        (reads, completions): (&mut VecDeque<Read>, &mut Completions),
    ) -> Result<(), Break> {
        if !self.unfinished.is_empty() {
            let taken = write(&Output::new(&mut self.unfinished));
            self.unfinished = self.unfinished.split_off(taken);
            if self.unfinished.is_empty() {
                self.finish_frame(terms, reads, completions);
            }
            return Ok(());
        }
        scratch.clear();
        let mut output = Output::new(scratch);
        // The frames before a refused one go out first, and then it is met again.
        if let Err(broken) = self.lay_out(terms, regions, &mut output)
            && output.size() == 0
        {
            return Err(broken);
        }
        let (taken, mut end) = (write(&output), 0);
        while end < taken
            && let Some(message) = self.queue.front()
        {
            end += message.head(self.offset, terms).frame_size();
            if end <= taken {
                self.finish_frame(terms, reads, completions);
            } else {
                self.unfinished = output.copy(taken, end - taken);
            }
        }
        Ok(())
    }

    fn lay_out<'a, S: Storage>(
        &self,
        terms: Terms,
        regions: &'a Regions<S>,
        output: &mut Output<'a, S>,
    ) -> Result<(), Break> {
        let (mut messages, mut offset) = (self.queue.iter().peekable(), self.offset);
        while let Some(message) = messages.peek().filter(|_| !output.is_full()) {
            let head = message.head(offset, terms);
            message.lay_out((offset, head), terms.crc, regions, output)?;
            offset += u32::from(head.length);
            if head.last {
                offset = 0;
                messages.next();
            }
        }
        Ok(())
    }

    fn finish_frame(&mut self, terms: Terms, reads: &mut VecDeque<Read>, done: &mut Completions) {
        let Some(message) = self.queue.front() else { return };
        let head = message.head(self.offset, terms);
        self.offset += u32::from(head.length);
        if !head.last {
            return;
        }
        match message.purpose {
            Purpose::Push { id, signalled: true, .. } => {
                done.push_back(Completion::new(id, Status::SUCCESS));
            }
            // Only now can an answer complete it: that also gives back the buffers before it.
            Purpose::Ask { read, .. } => reads.push_back(read),
            Purpose::Answer { .. } | Purpose::Fetched(_) => self.answers -= 1,
            Purpose::Push { signalled: false, .. } | Purpose::Lead { .. } | Purpose::Nudge => {}
        }
        self.offset = 0;
        self.queue.pop_front();
    }

    /// Gives up: the requests that have not gone out, and the bytes that end the current frame.
    pub(super) fn abandon(self) -> (impl Iterator<Item = WorkId>, Vec<u8>) {
        let requests = self.queue.into_iter().filter_map(|message| match message.purpose {
            Purpose::Push { id, .. } | Purpose::Ask { read: Read { id, .. }, .. } => Some(id),
            Purpose::Lead { .. }
            | Purpose::Answer { .. }
            | Purpose::Fetched(_)
            | Purpose::Nudge => None,
        });
        (requests, self.unfinished)
    }
}
