//! A peer's bytes to the iWARP machine, while its program posts, revokes and lets bytes out.
//!
//! The memory is its own judge: it knows which of its bytes are open to what, and panics at an
//! access to any other. What the machine sends must be whole frames, and a read's answer must be
//! the very bytes that it named.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::sync::LazyLock;

use verbatim_core::action::Access;
use verbatim_core::work::{Atomic, Opcode, Segment, Status, WorkId, WorkRequest};
use verbatim_tcp::protocol::atomic::{AtomicRequest, AtomicResponse, Operation};
use verbatim_tcp::protocol::frame::{Head, Header, IMMEDIATE_SIZE, ReadRequest};
use verbatim_tcp::protocol::mpa::{Kind, Reader};
use verbatim_tcp::protocol::{Break, Completions, Piece, Regions, Storage, Stream, Terms};

use crate::dice::Dice;

const SIZE: u32 = 3000;
/// A region's key is its place here, from 1. The last ends at the top of the address space.
const REGIONS: [(Access, u64); 4] = [
    (Access::Local, 0),
    (Access::RemoteRead, 0x1000),
    (Access::RemoteWrite, 0x1000),
    (Access::RemoteAll, u64::MAX - SIZE as u64),
];
const LOCAL: u32 = 1;
const READ_ONLY: u32 = 2;

/// The requests that have not completed, each with its ranges of the local region.
type Posted = Rc<RefCell<BTreeMap<WorkId, (Opcode, Vec<Range<usize>>)>>>;

struct Watched {
    bytes: RefCell<Vec<u8>>,
    access: Access,
    posted: Posted,
}

impl Watched {
    fn assert_open(&self, range: &Range<usize>, to_a_peer: bool, through: fn(Opcode) -> bool) {
        let posted = self.posted.borrow();
        let mut lent = posted.values().filter(|it| through(it.0)).flat_map(|it| &it.1);
        let open = match self.access {
            Access::Local => lent.any(|it| it.start <= range.start && range.end <= it.end),
            _ => to_a_peer,
        };
        assert!(open || range.is_empty(), "{range:?} of {:?} is not open", self.access);
    }
}

impl Storage for Watched {
    fn size(&self) -> usize {
        SIZE as usize
    }

    fn store(&self, offset: usize, bytes: &[u8]) {
        let range = offset..offset + bytes.len();
        self.assert_open(&range, self.access.remote_write(), Opcode::fills);
        self.bytes.borrow_mut()[range].copy_from_slice(bytes);
    }

    fn load(&self, range: Range<usize>, out: &mut Vec<u8>) {
        self.assert_open(&range, self.access.remote_read(), |opcode| !opcode.fills());
        out.extend_from_slice(&self.bytes.borrow()[range]);
    }

    fn update(&self, offset: usize, change: impl Fn(u64) -> u64) -> Option<u64> {
        assert!(self.access.remote_atomic(), "{:?} is not open to atomics", self.access);
        let mut bytes = self.bytes.borrow_mut();
        let word = bytes[offset..].first_chunk_mut().expect("a word lies outside");
        Some(u64::from_ne_bytes(std::mem::replace(
            word,
            change(u64::from_ne_bytes(*word)).to_ne_bytes(),
        )))
    }
}

/// What every region holds at first.
static ORIGINAL: LazyLock<Vec<u8>> =
    LazyLock::new(|| (0..=250).cycle().take(SIZE as usize).collect());

struct Run<'a> {
    dice: Dice<'a>,
    terms: Terms,
    stream: Stream,
    regions: Regions<Watched>,
    completions: Completions,
    posted: Posted,
    posts: u64,
    /// What the peer has written and the machine has not been given, and what that has sent.
    incoming: VecDeque<u8>,
    outgoing: Vec<u8>,
    /// What a peer that keeps the rules would know.
    sends: u32,
    offset: u32,
    requests: u32,
    sinks: VecDeque<Segment>,
    /// The machine's reads and atomics so far, the numbers of the atomics, and the answers to those.
    asked: u32,
    atomics: VecDeque<u32>,
    fetched: u32,
    /// Whether the peer has written only frames that were not spoilt.
    orderly: bool,
}

/// The body of the target.
pub fn iwarp(bytes: &[u8]) {
    handshake(bytes);
    let mut run = Run::new(Dice(bytes));
    let mut broken = None;
    while broken.is_none() && !(run.dice.is_spent() && run.incoming.is_empty()) {
        broken = run.step().err();
        run.retire();
    }
    let last_bytes = std::mem::take(&mut run.stream).close(broken.as_ref(), &mut run.completions);
    run.outgoing.extend(last_bytes);
    run.retire();
    assert!(run.posted.borrow().is_empty(), "a request never completed");
    check_frames(&run.outgoing, run.terms, run.orderly);
}

/// The same bytes as what follows the key of a request. What is understood must survive a round trip.
fn handshake(bytes: &[u8]) {
    let read = |mut rest: &[u8]| {
        let mut reader = Reader::new(Kind::Request);
        loop {
            if let Some(message) = reader.push(rest.split_off(..reader.wanted())?).ok()? {
                return Some(message);
            }
        }
    };
    if let Some(message) = read(&[b"MPA ID Req Frame", bytes].concat()) {
        assert_eq!(read(&message.encode(Kind::Request).unwrap()), Some(message));
    }
}

impl<'a> Run<'a> {
    fn new(mut dice: Dice<'a>) -> Self {
        let terms = Terms {
            crc: dice.flag(),
            frame_payload: dice.one_of([128, 1025, *Terms::FRAME_PAYLOADS.end()]),
            reads_served: dice.one_of([2, 0, 1, 7]),
            waits_for_peer: dice.flag(),
        };
        let (mut stream, mut regions) = (Stream::default(), Regions::default());
        stream.start(terms);
        let posted = Posted::default();
        for (key, (access, address)) in (1..).zip(REGIONS) {
            let bytes = RefCell::new(ORIGINAL.clone());
            let storage = Watched { bytes, access, posted: Rc::clone(&posted) };
            let config = verbatim_rdma::KeyConfig::new(access).invalidatable(true);
            assert!(regions.insert(key, address, config, storage));
        }
        Self {
            dice,
            terms,
            stream,
            regions,
            completions: Completions::new(),
            posted,
            posts: 0,
            incoming: VecDeque::new(),
            outgoing: Vec::new(),
            sends: 0,
            offset: 0,
            requests: 0,
            sinks: VecDeque::new(),
            asked: 0,
            atomics: VecDeque::new(),
            fetched: 0,
            orderly: true,
        }
    }

    fn step(&mut self) -> Result<(), Break> {
        match self.dice.below(16) {
            0..=3 => return self.deliver(),
            4..=6 => return self.transmit(),
            7..=9 => self.post(),
            10..=13 => self.write_frame(),
            14 => {
                self.orderly = false;
                self.incoming.extend(self.dice.bytes());
            }
            _ => drop(self.regions.remove(self.dice.below(12) as u32)),
        }
        Ok(())
    }

    /// A count of bytes, of which the first choice is all.
    fn portion(&mut self, all: usize) -> usize {
        self.dice.maybe(Dice::length).map_or(all, |some| all.min(some as usize))
    }

    fn deliver(&mut self) -> Result<(), Break> {
        let count = self.portion(self.incoming.len());
        let bytes: Vec<u8> = self.incoming.drain(..count).collect();
        let mut rest = &bytes[..];
        if self.dice.flag()
            && let Some(window) = self.stream.destination(&self.regions)?
        {
            let front = rest.split_off(..count.min(window.range().len())).unwrap();
            window.storage().store(window.range().start, front);
            self.stream.placed(front.len());
        }
        self.stream.receive(rest, &self.regions, &mut self.completions)
    }

    fn transmit(&mut self) -> Result<(), Break> {
        let room = self.portion(usize::MAX);
        self.stream.transmit(&self.regions, &mut Vec::new(), &mut self.completions, |output| {
            let before = self.outgoing.len();
            output.pieces().for_each(|piece| match piece {
                Piece::Bytes(bytes) => self.outgoing.extend_from_slice(bytes),
                Piece::Memory(window) => window.storage().load(window.range(), &mut self.outgoing),
            });
            assert_eq!(self.outgoing.len() - before, output.size());
            self.outgoing.truncate(before + room.min(output.size()));
            self.outgoing.len() - before
        })
    }

    fn post(&mut self) {
        let mut work = WorkRequest::default();
        self.posts += 1;
        (work.id, work.signalled) = (WorkId(self.posts), true);
        let plain = [Opcode::Receive, Opcode::Read, Opcode::Send, Opcode::Write];
        work.opcode = plain.get(self.dice.below(5)).copied().unwrap_or(Opcode::FetchAdd);
        work.immediate = (work.opcode == Opcode::Write && self.dice.flag()).then_some(7);
        self.asked += u32::from(work.opcode.is_answered());
        self.atomics.extend(work.opcode.is_atomic().then_some(self.asked));
        let count = if work.opcode.is_answered() { 1 } else { self.dice.below(4) };
        let segment = |_| {
            let start = self.dice.length() % (SIZE - Atomic::WORD);
            let length = if work.opcode.is_atomic() { Atomic::WORD } else { self.dice.length() };
            Segment { address: start.into(), length: length.min(SIZE - start), key: LOCAL }
        };
        let segments: Vec<_> = (0..count).map(segment).collect();
        self.sinks.extend(segments.iter().filter(|_| work.opcode == Opcode::Read));
        let range = |it: &Segment| it.address as usize..it.address as usize + it.length as usize;
        self.posted
            .borrow_mut()
            .insert(work.id, (work.opcode, segments.iter().map(range).collect()));
        self.stream.post(&work, &segments);
    }

    /// A range that is in or near a region.
    fn target(&mut self) -> Segment {
        let key = self.dice.below(6);
        let base = REGIONS[(key + 3) % 4].1;
        let address = base.wrapping_add(self.dice.number());
        Segment { address, length: self.dice.length().min(2 * SIZE), key: key as u32 }
    }

    /// Writes a frame that is plausible, and may then spoil a byte of it.
    fn write_frame(&mut self) {
        let (Segment { key, address, mut length }, mut last) = (self.target(), !self.dice.flag());
        let mut payload = Vec::new();
        let header = match self.dice.below(8) {
            0 => Header::Write { key, address },
            1 => {
                let (sequence, offset) = (self.sends + 1, self.offset);
                (self.sends, self.offset) =
                    if last { (sequence, 0) } else { (self.sends, offset + length) };
                Header::Send { sequence, offset, invalidate: self.dice.maybe(|_| key) }
            }
            2 => {
                // The sink says what was asked for, so that the answer can be judged by itself.
                let sink = Segment { key, address, length };
                ReadRequest { sink, source_key: key, source_address: address }.encode(&mut payload);
                (self.requests, length) = (self.requests + 1, ReadRequest::SIZE as u32);
                Header::ReadRequest { sequence: self.requests }
            }
            3 => {
                let mut sink = self.sinks.pop_front().unwrap_or_default();
                let header = Header::ReadResponse { key: sink.key, address: sink.address };
                length = if last { sink.length } else { length.min(sink.length) };
                (sink.address, sink.length) =
                    (sink.address + u64::from(length), sink.length - length);
                last = sink.length == 0;
                if !last {
                    self.sinks.push_front(sink);
                }
                header
            }
            5 => {
                (self.sends, length) = (self.sends + 1, IMMEDIATE_SIZE as u32);
                Header::Immediate { sequence: self.sends }
            }
            6 => {
                let operation = Operation::FetchAdd { addend: self.dice.number(), tops: 0 };
                AtomicRequest { identifier: 0, key, address, operation }.encode(&mut payload);
                (self.requests, length) = (self.requests + 1, AtomicRequest::SIZE as u32);
                Header::AtomicRequest { sequence: self.requests }
            }
            7 => {
                let identifier = self.atomics.pop_front().unwrap_or_default();
                AtomicResponse { identifier, old: address }.encode(&mut payload);
                (self.fetched, length) = (self.fetched + 1, AtomicResponse::SIZE as u32);
                Header::AtomicResponse { sequence: self.fetched }
            }
            _ => {
                payload = self.dice.bytes();
                length = payload.len() as u32;
                Header::Terminate
            }
        };
        payload.extend(vec![0xff; length as usize - payload.len()]);
        let (head, mut frame) = (Head { header, last, length: length as u16 }, Vec::new());
        head.encode(&mut frame);
        if self.dice.below(8) == 7 {
            self.orderly = false;
            let at = self.dice.below(frame.len());
            frame[at] ^= self.dice.byte();
        }
        frame.extend(payload);
        head.seal(self.terms.crc, &mut frame);
        self.incoming.extend(frame);
    }

    /// Takes back the memory of what has completed.
    fn retire(&mut self) {
        for done in self.completions.drain(..) {
            let (_, ranges) =
                self.posted.borrow_mut().remove(&done.id).expect("it completed twice");
            let room: usize = ranges.iter().map(Range::len).sum();
            assert!(done.status != Status::SUCCESS || done.written || done.length as usize <= room);
        }
    }
}

/// Whole frames with good trailers, none after a Terminate, and answers that hold only open bytes.
fn check_frames(mut wire: &[u8], terms: Terms, orderly: bool) {
    while !wire.is_empty() {
        let head = Head::decode(wire).expect("it sent a bad head");
        let frame = wire.split_off(..head.frame_size()).expect("it cut a frame off");
        let mut again = Vec::new();
        head.encode(&mut again);
        let payload = &frame[again.len()..][..head.length.into()];
        again.extend_from_slice(payload);
        head.seal(terms.crc, &mut again);
        assert!(again == frame && head.length <= terms.frame_payload);
        assert!(head.header != Header::Terminate || wire.is_empty());
        // Nothing can change this region, so an answer from it must have its first bytes.
        if let Header::ReadResponse { key: READ_ONLY, address } = head.header
            && orderly
        {
            let start = address.wrapping_sub(REGIONS[1].1);
            assert!(payload.is_empty() || ORIGINAL[start as usize..].starts_with(payload));
        }
    }
}
