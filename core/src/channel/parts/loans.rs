//! A user's buffer while the peer may use it: an offered message, or a grant.

use smallvec::SmallVec;

use crate::channel::{Fate, Key};
use crate::work::RemoteMemory;
use crate::{ExposureId, WorkError};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stage {
    /// The peer has not been told.
    Private,
    Open,
    /// The peer has been asked to give it back.
    Recalled,
    /// It goes back to the user once no part is registered.
    Over(Fate),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Part {
    offset: u32,
    exposure: ExposureId,
    remote: RemoteMemory,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Loan<T> {
    pub key: Key,
    pub length: u32,
    /// What the peer is told besides where it lies.
    pub terms: T,
    pub stage: Stage,
    /// The first failure to expose a part, or any failure to take one back.
    pub error: Option<WorkError>,
    /// The parts that are exposed and not being revoked, in order.
    parts: SmallVec<[Part; 1]>,
    /// Exposures that have neither succeeded nor failed.
    pending: SmallVec<[u32; 2]>,
    /// Exposures whose final event is due.
    held: u8,
}

impl<T> Loan<T> {
    pub fn new(key: Key, length: u32, terms: T) -> Self {
        let (parts, pending) = (SmallVec::new(), SmallVec::new());
        Self { key, length, terms, stage: Stage::Private, error: None, parts, pending, held: 0 }
    }

    pub fn exposing(&mut self, offset: u32) {
        self.pending.push(offset);
        self.held += 1;
    }

    pub fn exposed(&mut self, offset: u32, exposure: ExposureId, remote: RemoteMemory) {
        self.pending.retain(|pending| *pending != offset);
        let at = self.parts.partition_point(|part| part.offset < offset);
        self.parts.insert(at, Part { offset, exposure, remote });
    }

    pub fn revoked(&mut self, offset: u32, result: Result<(), WorkError>) {
        self.pending.retain(|pending| *pending != offset);
        self.parts.retain(|part| part.offset != offset);
        self.held = self.held.saturating_sub(1);
        if self.error.is_none() || result == Err(WorkError::Leaked) {
            self.error = result.err();
        }
    }

    pub fn is_prepared(&self) -> bool {
        self.pending.is_empty()
    }

    /// Where the peer can read all of it, or nothing if some part is not exposed.
    pub fn ranges(&self) -> impl Iterator<Item = RemoteMemory> {
        let ranges = self.parts.iter().map(|part| part.remote);
        let whole = ranges.clone().map(RemoteMemory::len).sum::<u64>() == self.length.into();
        ranges.filter(move |_| whole)
    }

    /// An exposure that has served its purpose.
    pub fn next_to_revoke(&mut self) -> Option<ExposureId> {
        matches!(self.stage, Stage::Over(_)).then(|| self.parts.pop())?.map(|part| part.exposure)
    }

    /// Its fate, once the buffer can go back.
    pub fn outcome(&self) -> Option<Fate> {
        if let (Stage::Over(fate), 0) = (self.stage, self.held) { Some(fate) } else { None }
    }

    pub fn is_with_peer(&self) -> bool {
        matches!(self.stage, Stage::Open | Stage::Recalled)
    }

    /// The connection has ended.
    pub fn cut_off(&mut self) {
        self.stage = match self.stage {
            Stage::Private => Stage::Over(Fate::NeverSent),
            Stage::Open | Stage::Recalled => Stage::Over(Fate::Unknown),
            over @ Stage::Over(_) => over,
        };
    }
}
