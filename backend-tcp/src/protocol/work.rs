//! What sender and receiver share about this side's requests.

use smallvec::SmallVec;
use verbatim_rdma::backend::work::{Segment, WorkId};

use super::atomic::AtomicRequest;
use super::frame::{Header, ReadRequest};
use super::{Break, Fault};

/// The local memory of one request, seen as one run of bytes.
#[derive(Debug, Clone, Default)]
pub(super) struct Segments(SmallVec<[Segment; 2]>);

impl Segments {
    pub(super) fn new(segments: &[Segment]) -> Self {
        Self(SmallVec::from_slice(segments))
    }

    pub(super) fn length(&self) -> u32 {
        self.0.iter().fold(0, |sum, segment| sum.saturating_add(segment.length))
    }

    /// The pieces that make up the `length` bytes at `offset`. None is empty.
    pub(super) fn slice(&self, mut offset: u32, mut length: u32) -> impl Iterator<Item = Segment> {
        self.0.iter().filter_map(move |&segment| {
            let skipped = offset.min(segment.length);
            let piece = part(segment, skipped, length.min(segment.length - skipped));
            (offset, length) = (offset - skipped, length - piece.length);
            (piece.length > 0).then_some(piece)
        })
    }
}

/// The `length` bytes at `offset` of `segment`.
pub(super) const fn part(segment: Segment, offset: u32, length: u32) -> Segment {
    Segment { address: segment.address.wrapping_add(offset as u64), length, key: segment.key }
}

/// A read or an atomic whose request has gone out.
#[derive(Debug, Clone, Copy)]
pub(super) struct Read {
    pub(super) id: WorkId,
    pub(super) sequence: u32,
    pub(super) sink: Segment,
    pub(super) atomic: bool,
}

/// What a peer wants an answer to.
#[derive(Debug, Clone, Copy)]
pub(super) enum Request {
    Read(ReadRequest),
    Atomic(AtomicRequest),
}

impl Request {
    pub(super) const fn header(self, sequence: u32) -> Header {
        match self {
            Self::Read(_) => Header::ReadRequest { sequence },
            Self::Atomic(_) => Header::AtomicRequest { sequence },
        }
    }

    /// The end of the stream through it. A Terminate has room for a read's payload, but no other.
    pub(super) fn refuse(self, sequence: u32, fault: Fault) -> Break {
        let mut quoted = Vec::new();
        self.header(sequence).sole_head().into_iter().for_each(|head| head.encode(&mut quoted));
        if let Self::Read(request) = self {
            request.encode(&mut quoted);
        }
        Break::local(fault, &quoted)
    }
}

/// Counts on, and gives the new number. The first on the wire is 1.
pub(super) const fn next(latest: &mut u32) -> u32 {
    *latest = latest.wrapping_add(1);
    *latest
}
