//! Reads and writes of any size and shape, cut into pieces that every device takes.
//!
//! A piece has one local segment, as iWARP's reads must. Several are under way at once, so the wire
//! stays full, but only so many that packets behind them on the send queue do not wait long.

use alloc::collections::VecDeque;

use smallvec::SmallVec;

use crate::channel::Key;
use crate::work::{Opcode, RemoteMemory, Segment};
use crate::{Interruption, WorkError};

/// What gives the right to the peer's memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    Offer(u16),
    /// A transfer of nothing needs no grant.
    Grant(Option<u16>),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Transfer {
    pub key: Key,
    pub source: Source,
    pub error: Option<WorkError>,
    pub interrupted: Option<Interruption>,
    pub operands: [u64; 2],
    opcode: Opcode,
    /// What is left of each side, last first.
    local: SmallVec<[Segment; 1]>,
    remote: SmallVec<[RemoteMemory; 1]>,
    /// How far it had got when it was made, and how far it has been posted.
    start: u32,
    posted: u32,
    outstanding: u8,
    /// Where the first piece that has failed begins.
    hole: u32,
    /// Whether its one piece is an empty read, and has yet to be posted.
    knocks: bool,
}

impl Transfer {
    /// A transfer of as many bytes as the shorter side has.
    pub fn new(
        key: Key,
        source: Source,
        opcode: Opcode,
        local: &[Segment],
        remote: &[RemoteMemory],
    ) -> Self {
        Self {
            key,
            source,
            error: None,
            interrupted: None,
            operands: [0; 2],
            opcode,
            local: local.iter().rev().filter(|segment| segment.length > 0).copied().collect(),
            remote: remote.iter().rev().filter(|range| !range.is_empty()).copied().collect(),
            start: 0,
            posted: 0,
            outstanding: 0,
            hole: u32::MAX,
            knocks: false,
        }
    }

    /// A transfer that only asks the peer's device for an answer.
    pub fn knock(key: Key) -> Self {
        Self { knocks: true, ..Self::new(key, Source::Grant(None), Opcode::Read, &[], &[]) }
    }

    /// The same without its first `start` bytes.
    pub fn starting_at(mut self, start: u32) -> Self {
        while let Some(piece) = self.next(start - self.posted).filter(|_| self.posted < start) {
            self.advance(piece.local.length);
        }
        Self { start: self.posted, ..self }
    }

    /// How far it came without a hole, once it is over, if it moved something.
    pub fn reached(&self) -> Option<u32> {
        Some(self.posted.min(self.hole)).filter(|&end| end > self.start)
    }

    pub fn has_more(&self) -> bool {
        self.error.is_none() && (self.knocks || !(self.local.is_empty() || self.remote.is_empty()))
    }

    fn is_over(&self) -> bool {
        self.outstanding == 0 && !self.has_more()
    }

    /// Posts nothing more.
    pub fn stop(&mut self, error: WorkError) {
        if self.error.is_none() || error == WorkError::Leaked {
            // An atomic is one piece, whose fate is its own.
            let partly =
                self.posted > 0 && error == WorkError::NotPosted && !self.opcode.is_atomic();
            self.error = Some(if partly { WorkError::Flushed } else { error });
        }
    }

    pub fn interrupt(&mut self, reason: Interruption) {
        self.interrupted = Some(reason);
        self.stop(WorkError::Interrupted { reason, posted: self.posted > 0 });
    }

    fn next(&self, limit: u32) -> Option<Piece> {
        let nothing = (&Segment::default(), &RemoteMemory::default());
        let (local, remote) =
            if self.knocks { nothing } else { (self.local.last()?, self.remote.last()?) };
        let length = u64::from(local.length.min(limit)).min(remote.len());
        self.error.is_none().then_some(Piece {
            key: self.key,
            offset: self.posted,
            opcode: self.opcode,
            operands: self.operands,
            local: Segment { length: length as u32, ..*local },
            remote: remote.slice(0, length)?,
        })
    }

    fn advance(&mut self, length: u32) {
        (self.posted, self.knocks) = (self.posted.saturating_add(length), false);
        if let Some(mut local) = self.local.pop().filter(|local| local.length > length) {
            local.address = local.address.wrapping_add(length.into());
            local.length -= length;
            self.local.push(local);
        }
        let rest =
            |range: RemoteMemory| range.slice(length.into(), range.len() - u64::from(length));
        let rest = self.remote.pop().and_then(rest);
        self.remote.extend(rest.filter(|rest| !rest.is_empty()));
    }
}

/// One work request.
#[derive(Debug)]
pub struct Piece {
    pub key: Key,
    pub offset: u32,
    pub opcode: Opcode,
    pub operands: [u64; 2],
    pub local: Segment,
    pub remote: RemoteMemory,
}

/// A channel's transfers, oldest first. Only the first few ever have pieces under way.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub struct Transfers {
    queue: VecDeque<Transfer>,
    outstanding: u8,
    /// The lengths of the pieces that are under way, oldest first, and how much more may be.
    lengths: VecDeque<u32>,
    room: u32,
    /// The longest piece.
    limit: u32,
}

impl Transfers {
    /// How many pieces can be under way. The send queue has this many slots for them.
    pub const DEPTH: u8 = 16;
    const PIECE: u32 = 1 << 20;
    /// The most bytes that those can hold.
    pub const WIDEST: u32 = Self::DEPTH as u32 * Self::PIECE;

    /// `window` bytes may be under way. It takes several pieces, so that the wire never waits for one.
    pub fn open(&mut self, window: u32, longest_message: u32) {
        (self.room, self.limit) = (window, longest_message.min(window / 4).clamp(1, Self::PIECE));
    }

    pub const fn is_quiet(&self) -> bool {
        self.outstanding == 0
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Takes a piece's slot for other work, if one is free.
    pub const fn borrow_slot(&mut self) -> bool {
        let free = self.outstanding < Self::DEPTH;
        self.outstanding += free as u8;
        free
    }

    pub const fn return_slot(&mut self) {
        self.outstanding -= 1;
    }

    /// Takes out the transfer of `key` if nothing has happened to it yet, and says whether it did.
    pub fn remove_unstarted(&mut self, key: Key) -> bool {
        let fresh = |it: &Transfer| it.key == key && it.posted == it.start && it.error.is_none();
        self.queue.iter().position(fresh).and_then(|at| self.queue.remove(at)).is_some()
    }

    pub fn push(&mut self, transfer: Transfer) {
        self.queue.push_back(transfer);
    }

    pub fn get_mut(&mut self, key: Key) -> Option<&mut Transfer> {
        self.queue.iter_mut().find(|transfer| transfer.key == key)
    }

    /// Hands pieces to `post` while there is room.
    pub fn issue(&mut self, mut post: impl FnMut(&Piece) -> Result<(), WorkError>) {
        for transfer in &mut self.queue {
            while let Some(piece) = transfer.next(self.limit) {
                if self.outstanding == Self::DEPTH || piece.local.length > self.room {
                    return;
                }
                match post(&piece) {
                    Ok(()) => {
                        transfer.advance(piece.local.length);
                        transfer.outstanding += 1;
                        self.outstanding += 1;
                        self.room -= piece.local.length;
                        self.lengths.push_back(piece.local.length);
                    }
                    Err(error) => transfer.stop(error),
                }
            }
        }
    }

    pub fn complete(&mut self, key: Key, offset: u32, result: Result<(), WorkError>) {
        let Some(transfer) = self.get_mut(key).filter(|found| found.outstanding > 0) else {
            return;
        };
        transfer.outstanding -= 1;
        if let Err(error) = result {
            transfer.hole = transfer.hole.min(offset);
            transfer.stop(error);
        }
        self.outstanding -= 1;
        self.room += self.lengths.pop_front().unwrap_or(0);
    }

    /// Takes out the transfer of `key` if it is over.
    pub fn finished(&mut self, key: Key) -> Option<Transfer> {
        let at = self.queue.iter().position(|transfer| transfer.key == key)?;
        self.queue[at].is_over().then(|| self.queue.remove(at))?
    }

    /// Takes out one that is over, looking no further than the first that has yet to post.
    pub fn next_finished(&mut self) -> Option<Transfer> {
        let mut begun = self.queue.iter().take_while(|transfer| !transfer.has_more());
        let at = begun.position(Transfer::is_over)?;
        self.queue.remove(at)
    }

    /// The connection has ended.
    pub fn cut_off(&mut self) {
        let unfinished = self.queue.iter_mut().filter(|transfer| transfer.has_more());
        unfinished.for_each(|transfer| transfer.stop(WorkError::NotPosted));
    }
}
