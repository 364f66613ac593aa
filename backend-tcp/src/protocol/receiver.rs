//! Frames into memory.
//!
//! Bytes may be cut anywhere. A head is collected and checked, its payload goes to its place piece
//! by piece, each under a fresh check of its key, and the frame takes effect after its trailer.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use smallvec::SmallVec;
use verbatim_rdma::backend::work::{Completion, Segment, Status, WorkId};

use super::atomic::{AtomicRequest, AtomicResponse, WORD};
use super::frame::{Head, Header, ReadRequest, field};
use super::work::{Read, Request, Segments, part};
use super::{Break, Completions, Fault, Regions, Right, Storage, Window};

#[derive(Debug, Clone)]
struct Receive {
    id: WorkId,
    sink: Segments,
}

/// Receives that several streams draw on. Each takes one when a message begins, and no more.
#[derive(Debug, Clone, Default)]
pub struct SharedReceives(Arc<Mutex<VecDeque<Receive>>>);

impl SharedReceives {
    /// Adds a receive.
    pub fn post(&self, id: WorkId, segments: &[Segment]) {
        self.queue().push_back(Receive { id, sink: Segments::new(segments) });
    }

    fn queue(&self) -> MutexGuard<'_, VecDeque<Receive>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A frame whose head has passed.
#[derive(Debug, Clone, Copy)]
struct Frame {
    head: Head,
    /// The bytes of payload and trailer that have come.
    seen: usize,
}

impl Frame {
    const fn payload_left(self) -> usize {
        (self.head.length as usize).saturating_sub(self.seen)
    }

    const fn left(self) -> usize {
        self.head.length as usize + self.head.trailer() - self.seen
    }
}

/// A peer's request, with its sequence number.
pub(super) type Asked = (u32, Request);

#[derive(Debug, Clone, Default)]
pub(super) struct Receiver {
    receives: VecDeque<Receive>,
    /// Where its receives come from, if they are shared, and the number that their completions bear.
    pub(super) shared: Option<SharedReceives>,
    pub(super) number: u32,
    pub(super) reads: VecDeque<Read>,
    /// What whole frames have brought for the first of each.
    received: u32,
    read: u32,
    /// The same for the write that is arriving, and all of the latest, which immediate data reports.
    writing: u32,
    written: u32,
    /// The sequence numbers of the latest whole messages.
    sends: u32,
    requests: u32,
    atomic_responses: u32,
    frame: Option<Frame>,
    /// The current frame's head, and a payload that is not placed.
    kept: SmallVec<[u8; Head::UNTAGGED + Break::LONGEST]>,
}

impl Receiver {
    pub(super) fn post(&mut self, id: WorkId, segments: &[Segment]) {
        self.receives.push_back(Receive { id, sink: Segments::new(segments) });
    }

    /// Takes bytes from the front of `bytes`, up to the end of a frame at most.
    pub(super) fn take<S: Storage>(
        &mut self,
        bytes: &mut &[u8],
        regions: &Regions<S>,
        completions: &mut Completions,
    ) -> Result<Option<Asked>, Break> {
        if self.frame.is_none() {
            self.frame = self.take_head(bytes, regions)?.map(|head| Frame { head, seen: 0 });
        }
        while let Some(frame) = self.frame.filter(|_| !bytes.is_empty()) {
            let count = if let Some(window) = self.destination(regions)? {
                window.fill(bytes)
            } else if frame.payload_left() > 0 {
                let count = bytes.len().min(frame.payload_left());
                let room = self.kept.inline_size() - self.kept.len();
                self.kept.extend_from_slice(&bytes[..count.min(room)]);
                count
            } else {
                bytes.len().min(frame.left())
            };
            *bytes = &bytes[count..];
            self.advance(count);
            if count == frame.left() {
                let asked = self.finish(frame.head, regions, completions);
                self.frame = None;
                self.kept.clear();
                return asked;
            }
        }
        Ok(None)
    }

    /// Where the next bytes belong, if that is registered memory.
    pub(super) fn destination<'a, S: Storage>(
        &self,
        regions: &'a Regions<S>,
    ) -> Result<Option<Window<'a, S>>, Break> {
        let Some(frame) = self.frame.filter(|it| it.payload_left() > 0) else { return Ok(None) };
        let (seen, left) = (frame.seen as u32, frame.payload_left() as u32);
        let local = match frame.head.header {
            Header::Write { key, address } => {
                let rest = part(Segment { address, length: left, key }, seen, left);
                return self.open_for_write(rest, regions).map(Some);
            }
            Header::Send { .. } => (self.receives.front())
                .and_then(|it| Some((it.id, it.sink.slice(self.received + seen, left).next()?))),
            Header::ReadResponse { .. } => {
                self.reads.front().map(|it| (it.id, part(it.sink, self.read + seen, left)))
            }
            _ => None,
        };
        let open = |(id, to)| regions.open(to, Right::Local).map_err(|_| Break::unregistered(id));
        local.map(open).transpose()
    }

    /// Notes that `count` bytes after the head have been dealt with.
    pub(super) const fn advance(&mut self, count: usize) {
        if let Some(frame) = &mut self.frame {
            frame.seen += count;
        }
    }

    /// The length of the payload of the frame that is arriving.
    pub(super) fn frame_length(&self) -> usize {
        self.frame.map_or(0, |frame| frame.head.length.into())
    }

    fn take_head<S: Storage>(
        &mut self,
        bytes: &mut &[u8],
        regions: &Regions<S>,
    ) -> Result<Option<Head>, Break> {
        self.keep(Head::PREFIX, bytes);
        let Some(&prefix) = self.kept.first_chunk() else { return Ok(None) };
        let size = Head::size_of(prefix).map_err(|fault| Break::local(fault, &[]))?;
        self.keep(size, bytes);
        if self.kept.len() < size {
            return Ok(None);
        }
        let head = Head::decode(&self.kept).map_err(|fault| self.refuse(fault))?;
        if let (Header::Send { .. } | Header::Immediate { .. }, Some(shared)) =
            (head.header, &self.shared)
            && self.receives.is_empty()
        {
            self.receives.extend(shared.queue().pop_front());
        }
        self.admit(head, regions).map(|()| Some(head))
    }

    /// Keeps bytes until there are `size`.
    fn keep(&mut self, size: usize, bytes: &mut &[u8]) {
        let (front, rest) = bytes.split_at(size.saturating_sub(self.kept.len()).min(bytes.len()));
        self.kept.extend_from_slice(front);
        *bytes = rest;
    }

    /// Checks a whole frame before any of it is placed.
    fn admit<S: Storage>(&self, head: Head, regions: &Regions<S>) -> Result<(), Break> {
        let length = u32::from(head.length);
        let require = |holds: bool, fault| if holds { Ok(()) } else { Err(self.refuse(fault)) };
        require(head.header.sole_head().is_none_or(|sole| sole == head), Fault::MALFORMED)?;
        match head.header {
            // DDP does not check the key of an empty frame.
            Header::Write { .. } if length == 0 => Ok(()),
            Header::Write { key, address } => {
                self.open_for_write(Segment { address, length, key }, regions).map(drop)
            }
            Header::Send { sequence, offset, .. } => {
                require(sequence == self.sends.wrapping_add(1), Fault::SEQUENCE)?;
                let receive = self.receives.front().ok_or_else(|| self.refuse(Fault::NO_BUFFER))?;
                require(offset == self.received, Fault::OFFSET)?;
                require(length <= receive.sink.length() - offset, Fault::TOO_LONG)
                    .map_err(|broken| broken.blaming(receive.id, Status::LOCAL_LENGTH))
            }
            // An answer must fill exactly what the oldest read asked for, from front to back.
            Header::ReadResponse { key, address } => {
                let read = self.oldest_read(false)?;
                let rest = part(read.sink, self.read, read.sink.length - self.read);
                let fits = if head.last { length == rest.length } else { length <= rest.length };
                require(length == 0 || key == rest.key, Fault::SINK_KEY)
                    .and_then(|()| {
                        require(
                            fits && (length == 0 || address == rest.address),
                            Fault::SINK_BOUNDS,
                        )
                    })
                    .map_err(|broken| broken.blaming(read.id, Status::BAD_RESPONSE))
            }
            Header::ReadRequest { sequence } | Header::AtomicRequest { sequence } => {
                require(sequence == self.requests.wrapping_add(1), Fault::SEQUENCE)
            }
            Header::Immediate { sequence } => {
                require(sequence == self.sends.wrapping_add(1), Fault::SEQUENCE)?;
                require(!self.receives.is_empty(), Fault::NO_BUFFER)?;
                require(self.received == 0, Fault::OFFSET)
            }
            Header::AtomicResponse { sequence } => {
                require(sequence == self.atomic_responses.wrapping_add(1), Fault::SEQUENCE)?;
                self.oldest_read(true).map(drop)
            }
            Header::Terminate => Ok(()),
        }
    }

    /// Answers come in the order of their requests, whether those are reads or atomics.
    fn oldest_read(&self, atomic: bool) -> Result<Read, Break> {
        let read = self.reads.front().filter(|read| read.atomic == atomic);
        read.copied().ok_or_else(|| self.refuse(Fault::OPCODE))
    }

    fn finish<S: Storage>(
        &mut self,
        head: Head,
        regions: &Regions<S>,
        completions: &mut Completions,
    ) -> Result<Option<Asked>, Break> {
        let (length, payload) = (u32::from(head.length), &self.kept[head.header.size()..]);
        match head.header {
            Header::Write { .. } if !head.last => {
                self.writing = self.writing.saturating_add(length)
            }
            Header::Write { .. } => {
                self.written = std::mem::take(&mut self.writing).saturating_add(length);
            }
            Header::Send { .. } if !head.last => self.received += length,
            Header::Send { sequence, invalidate, .. } => {
                if invalidate.is_some_and(|key| !regions.invalidate(key)) {
                    return Err(self.refuse(Fault::CANNOT_INVALIDATE));
                }
                let length = std::mem::take(&mut self.received) + length;
                completions.extend(self.consume(sequence, length).map(|mut done| {
                    invalidate.into_iter().for_each(|key| done.invalidate(key));
                    done
                }));
            }
            Header::Immediate { sequence } => {
                let data = field(payload, 0).map_err(|fault| self.refuse(fault))?;
                completions.extend(self.consume(sequence, self.written).map(|mut done| {
                    (done.immediate, done.written) = (Some(u32::from_be_bytes(data)), true);
                    done
                }));
            }
            Header::ReadResponse { .. } if !head.last => self.read += length,
            Header::ReadResponse { .. } => {
                let length = std::mem::take(&mut self.read) + length;
                completions.extend(self.reads.pop_front().map(|it| success(it.id, length)));
            }
            Header::ReadRequest { sequence } => {
                let request = ReadRequest::decode(payload).map_err(|fault| self.refuse(fault))?;
                self.requests = sequence;
                return Ok(Some((sequence, Request::Read(request))));
            }
            Header::AtomicRequest { sequence } => {
                let request = AtomicRequest::decode(payload).map_err(|fault| self.refuse(fault))?;
                self.requests = sequence;
                return Ok(Some((sequence, Request::Atomic(request))));
            }
            Header::AtomicResponse { sequence } => {
                let Read { id, sequence: asked, sink, .. } = self.oldest_read(true)?;
                let answer =
                    AtomicResponse::decode(payload).ok().filter(|it| it.identifier == asked);
                let wrong = || self.refuse(Fault::OPCODE).blaming(id, Status::BAD_RESPONSE);
                let old = answer.ok_or_else(wrong)?.old.to_ne_bytes();
                regions.open(sink, Right::Local).map_err(|_| Break::unregistered(id))?.fill(&old);
                self.atomic_responses = sequence;
                completions.extend(self.reads.pop_front().map(|it| success(it.id, WORD)));
            }
            Header::Terminate => return Err(self.blame_a_read(Break::decode(payload))),
        }
        Ok(None)
    }

    /// Ends the message with that number, which has used up the first receive.
    fn consume(&mut self, sequence: u32, length: u32) -> Option<Completion> {
        (self.sends, self.written) = (sequence, 0);
        let mut done = success(self.receives.pop_front()?.id, length);
        done.queue_pair = self.number;
        Some(done)
    }

    /// A send or write has completed by the time that the peer refuses it, but a read or atomic has not.
    fn blame_a_read(&self, broken: Break) -> Break {
        let quoted = broken.quoted_read();
        match self.reads.iter().find(|read| Some(read.sequence) == quoted) {
            Some(it) if broken.fault.is_protection() => {
                broken.blaming(it.id, Status::REMOTE_ACCESS)
            }
            Some(it) => broken.blaming(it.id, Status::REMOTE_INVALID_REQUEST),
            None => broken,
        }
    }

    fn open_for_write<'a, S: Storage>(
        &self,
        range: Segment,
        regions: &'a Regions<S>,
    ) -> Result<Window<'a, S>, Break> {
        regions
            .open(range, Right::RemoteWrite)
            .map_err(|denied| self.refuse(Fault::of_sink(denied)))
    }

    fn refuse(&self, fault: Fault) -> Break {
        Break::local(fault, &self.kept)
    }

    /// Gives up: the reads that have no answer, and the receives.
    pub(super) fn abandon(self) -> (impl Iterator<Item = WorkId>, impl Iterator<Item = WorkId>) {
        (self.reads.into_iter().map(|it| it.id), self.receives.into_iter().map(|it| it.id))
    }
}

const fn success(id: WorkId, length: u32) -> Completion {
    let mut completion = Completion::new(id, Status::SUCCESS);
    completion.length = length;
    completion
}
