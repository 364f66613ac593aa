//! A user's buffer while the peer may use it: an offered message, or a grant.

use alloc::vec::Vec;

use smallvec::SmallVec;

use crate::channel::{Fate, Key};
use crate::work::RemoteMemory;
use crate::{ExposureId, WorkError};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Standing {
    /// The peer has not been told.
    Private,
    Open,
    /// The peer has been asked to give it back.
    Recalled,
    /// It goes back to the user once no part is registered.
    Over(Fate),
}

/// Who has the buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Custody {
    Lent,
    /// Its keys are being revoked without the peer's word.
    Reclaiming,
    /// The user has it back. The id stays open until the peer closes it.
    Returned,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Part {
    offset: u32,
    exposure: ExposureId,
    remote: RemoteMemory,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Opening<T> {
    pub key: Key,
    pub length: u32,
    /// What the peer is told besides where it lies.
    pub terms: T,
    pub standing: Standing,
    /// The first failure to expose a part, or any failure to take one back.
    pub error: Option<WorkError>,
    /// The bytes of an abandoned offer, for a peer that still pulls it.
    pub copy: Option<Vec<u8>>,
    /// What it counts toward the limit on pages.
    pub pages: usize,
    /// Where it lies under keys that are not the channel's to revoke, while the peer can use those.
    pub readable: Vec<RemoteMemory>,
    custody: Custody,
    /// The parts that are exposed and not being revoked, in order.
    parts: SmallVec<[Part; 1]>,
    /// Exposures that have neither succeeded nor failed.
    pending: SmallVec<[u32; 2]>,
    /// Exposures whose final event is due.
    held: u32,
}

impl<T> Opening<T> {
    pub fn new(key: Key, length: u32, terms: T) -> Self {
        Self {
            key,
            length,
            terms,
            standing: Standing::Private,
            error: None,
            copy: None,
            pages: 0,
            readable: Vec::new(),
            custody: Custody::Lent,
            parts: SmallVec::new(),
            pending: SmallVec::new(),
            held: 0,
        }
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
        let ranges = self.parts.iter().map(|part| part.remote).chain(self.readable.iter().copied());
        let whole = ranges.clone().map(RemoteMemory::len).sum::<u64>() == self.length.into();
        ranges.filter(move |_| whole)
    }

    /// Takes the buffer back from a peer that has not answered.
    pub const fn abandon(&mut self) {
        self.custody = Custody::Reclaiming;
    }

    /// Whether the buffer is there to be read.
    pub fn is_lent(&self) -> bool {
        self.custody == Custody::Lent
    }

    /// The fate that the user is to be told, once there is one.
    fn fate(&self) -> Option<Fate> {
        match (self.standing, self.custody) {
            (_, Custody::Returned) => None,
            (Standing::Over(fate), _) => Some(fate),
            (_, Custody::Reclaiming) => Some(Fate::Unknown),
            (_, Custody::Lent) => None,
        }
    }

    /// An exposure that has served its purpose.
    pub fn next_to_revoke(&mut self) -> Option<ExposureId> {
        self.fate().and_then(|_| self.parts.pop()).map(|part| part.exposure)
    }

    /// Its fate, at the one moment when the buffer can go back.
    pub fn take_outcome(&mut self) -> Option<Fate> {
        let done =
            |&fate: &Fate| self.held == 0 && (fate != Fate::Unknown || self.readable.is_empty());
        self.fate().filter(done).inspect(|_| self.custody = Custody::Returned)
    }

    /// The queue pair has been destroyed, or is `leaked`.
    pub fn out_of_reach(&mut self, leaked: bool) {
        if !core::mem::take(&mut self.readable).is_empty() && leaked {
            self.error = Some(WorkError::Leaked);
        }
    }

    /// Whether both the user and the peer are done with it.
    pub const fn is_closed(&self) -> bool {
        matches!((self.standing, self.custody), (Standing::Over(_), Custody::Returned))
    }

    pub fn is_with_peer(&self) -> bool {
        matches!(self.standing, Standing::Open | Standing::Recalled)
    }

    /// The connection has ended.
    pub fn cut_off(&mut self) {
        self.standing = match self.standing {
            Standing::Private => Standing::Over(Fate::NeverSent),
            Standing::Open | Standing::Recalled => Standing::Over(Fate::Unknown),
            over @ Standing::Over(_) => over,
        };
    }
}
