//! A stream with a few regions of plain memory.

use std::cell::RefCell;
use std::ops::Range;

use verbatim_rdma::Access;
use verbatim_rdma::backend::work::{Completion, Opcode, Segment, WorkId, WorkRequest};
use verbatim_tcp::protocol::{Break, Completions, Regions, Right, Storage, Stream, Terms};

/// The keys of the regions, which all have this address and size.
pub const LOCAL: u32 = 1;
pub const READABLE: u32 = 2;
pub const WRITABLE: u32 = 3;
pub const WORDS: u32 = 4;
pub const KEYS: [u32; 4] = [LOCAL, READABLE, WRITABLE, WORDS];
pub const BASE: u64 = 0x1_0000_0000;
pub const SIZE: u32 = 5000;

#[derive(Debug)]
pub struct Memory(RefCell<Vec<u8>>);

impl Storage for Memory {
    fn size(&self) -> usize {
        self.0.borrow().len()
    }

    fn store(&self, offset: usize, bytes: &[u8]) {
        self.0.borrow_mut()[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn load(&self, range: Range<usize>, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.0.borrow()[range]);
    }

    fn update(&self, offset: usize, change: impl Fn(u64) -> u64) -> Option<u64> {
        let old = u64::from_ne_bytes(*self.0.borrow()[offset..].first_chunk()?);
        self.store(offset, &change(old).to_ne_bytes());
        Some(old)
    }
}

/// What a region holds at first.
pub fn original(key: u32) -> Vec<u8> {
    static BYTES: std::sync::LazyLock<Vec<u8>> =
        std::sync::LazyLock::new(|| (0..SIZE + 100).map(|at| (at % 251) as u8).collect());
    BYTES[key as usize * 20..][..SIZE as usize].to_vec()
}

pub const fn local(offset: u32, length: u32) -> Segment {
    Segment { address: BASE + offset as u64, length, key: LOCAL }
}

/// All that a machine has done.
#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    pub broken: Option<Break>,
    pub completions: Vec<Completion>,
    pub wire: Vec<u8>,
    pub memory: Vec<Vec<u8>>,
}

pub struct Machine {
    pub stream: Stream,
    pub regions: Regions<Memory>,
    pub completions: Completions,
    pub broken: Option<Break>,
    pub wire: Vec<u8>,
}

impl Machine {
    /// It serves two reads at a time, and sends frames of up to 2,001 bytes.
    pub fn new(crc: bool) -> Self {
        let (mut stream, mut regions) = (Stream::default(), Regions::default());
        stream.start(Terms { crc, frame_payload: 2001, reads_served: 2, waits_for_peer: false });
        regions.join();
        let rights = [Access::Local, Access::RemoteRead, Access::RemoteWrite, Access::RemoteAtomic];
        for (key, access) in KEYS.into_iter().zip(rights) {
            let config = verbatim_rdma::KeyConfig::new(access).invalidatable(key != READABLE);
            assert!(regions.insert(key, BASE, config, Memory(original(key).into())));
        }
        Self { stream, regions, completions: Completions::new(), broken: None, wire: Vec::new() }
    }

    /// A read or write is of the peer's key 9, at address 900.
    pub fn post(&mut self, id: u64, opcode: Opcode, segments: &[Segment]) {
        self.post_with(WorkRequest::default(), id, opcode, segments);
    }

    pub fn post_with(
        &mut self,
        mut work: WorkRequest,
        id: u64,
        opcode: Opcode,
        segments: &[Segment],
    ) {
        (work.id, work.opcode, work.signalled) = (WorkId(id), opcode, true);
        (work.remote_key, work.remote_address) = (9, 900);
        self.stream.post(&work, segments);
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        if self.broken.is_none() {
            self.broken = self.stream.receive(bytes, &self.regions, &mut self.completions).err();
        }
    }

    /// As a vectored read does: what is payload goes straight to its place.
    pub fn receive_in_place(&mut self, mut bytes: &[u8]) {
        match self.stream.destination(&self.regions) {
            _ if self.broken.is_some() => {}
            Ok(Some(window)) => {
                let front = bytes.split_off(..bytes.len().min(window.range().len())).unwrap();
                window.storage().store(window.range().start, front);
                self.stream.placed(front.len());
            }
            Ok(None) => {}
            Err(broken) => self.broken = Some(broken),
        }
        self.receive(bytes);
    }

    /// Sends until it has no more, or the wire has taken `room` bytes.
    pub fn transmit(&mut self, mut room: usize) {
        while room > 0 && self.broken.is_none() && self.stream.wants_to_transmit() {
            let Self { stream, regions, completions, wire, .. } = self;
            let sent = stream.transmit(regions, &mut Vec::new(), completions, |output| {
                let taken = output.size().min(room);
                wire.extend(output.copy(0, taken));
                room -= taken;
                taken
            });
            self.broken = sent.err();
        }
    }

    pub fn revoke(&mut self, key: u32) -> Vec<u8> {
        self.regions.remove(key).unwrap().0.into_inner()
    }

    pub fn finish(mut self) -> Outcome {
        self.transmit(usize::MAX);
        self.wire.extend(self.stream.close(self.broken.as_ref(), &mut self.completions));
        let whole = |key| Segment { key, ..local(0, SIZE) };
        let memory = KEYS.into_iter().filter_map(|key| {
            Some(self.regions.open(whole(key), Right::Local).ok()?.storage().0.borrow().clone())
        });
        let (broken, completions, wire) = (self.broken, self.completions.into(), self.wire);
        Outcome { broken, completions, wire, memory: memory.collect() }
    }
}
