//! Batches, which go to the rails a slice at a time.

use std::collections::BTreeMap;

use slab::Slab;
use verbatim_core::rails::{self, Item, Spread, Verdict};

use super::{BatchId, Group, Peer, RailEvent, Rails};
use crate::backend::Backend;
use crate::channel::{Piece, PieceError};
use crate::{Endpoint, Error, Interruption, Refusal, Refused, WorkError};

#[derive(Debug, Default)]
pub(super) struct Batches {
    pub spread: Spread,
    /// Each with its context.
    open: BTreeMap<u64, (u64, Vec<Piece>)>,
    /// What the rails have, each with its link's number.
    slices: Slab<(u32, Vec<Item>)>,
    count: u64,
}

fn verdict(status: &Result<(), PieceError>) -> Verdict {
    match status {
        Err(PieceError::Work(WorkError::Flushed | WorkError::Failed(_))) => Verdict::Unknown,
        Err(
            PieceError::Work(WorkError::NotPosted)
            | PieceError::Refused(Error::Refused(Refusal::StaleHandle)),
        ) => Verdict::Unsent,
        Err(PieceError::Refused(error)) if error.is_ended() => Verdict::Unsent,
        _ => Verdict::Final,
    }
}

impl Batches {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    fn piece(&mut self, item: Item) -> Option<&mut Piece> {
        self.open.get_mut(&item.batch)?.1.get_mut(item.index)
    }

    /// A rail is done with a slice.
    pub fn returned(&mut self, slice: u32, pieces: Vec<Piece>) {
        let Some((link, items)) = self.slices.try_remove(slice as usize) else { return };
        // Last first, since those that are to be tried again go to the front of the line.
        for (item, back) in items.into_iter().zip(pieces).rev() {
            self.spread.finished(link, item, verdict(&back.status));
            let Some(piece) = self.piece(item) else { continue };
            let ran = |status: &Result<(), PieceError>| {
                status.as_ref().err().is_none_or(PieceError::may_have_run)
            };
            piece.buffers = back.buffers;
            if ran(&back.status) || !ran(&piece.status) {
                piece.status = back.status;
            }
        }
    }
}

impl Rails {
    /// Reads and writes many pieces of what the peer has shared, each on the rail that is free first.
    /// Its one [`RailEvent::Transferred`] brings them back, and all else is as for
    /// [`Endpoint::transfer_all`].
    ///
    /// The pieces of a rail that fails go to the others. A write goes again, and its batch ends, only
    /// once the peer has destroyed its end of that rail, so none lands late while the peer lasts.
    ///
    /// # Errors
    ///
    /// If there are over [`Piece::LIMIT`], or the peer has ended.
    pub fn transfer_all(
        &mut self,
        endpoint: &mut Endpoint<impl Backend>,
        peer: Peer,
        mut pieces: Vec<Piece>,
        context: u64,
    ) -> Result<BatchId, Refused<Vec<Piece>>> {
        let live = self.groups.get_mut(&peer).filter(|group| group.cause.is_none());
        let group = match Piece::check_count(&pieces).and(live.ok_or(Refusal::Ended)) {
            Ok(group) => group,
            Err(refusal) => return Err(Refused::new(refusal, pieces)),
        };
        group.batches.count += 1;
        let batch = group.batches.count;
        let items = pieces.iter_mut().enumerate().filter_map(|(index, piece)| {
            let share = rails::share_of(piece.remote);
            let whole = group.shares.get(&share);
            if whole.and_then(|&whole| rails::locate(group.session, piece.remote, whole)).is_none()
            {
                piece.status = Err(Error::from(Refusal::NotGranted).into());
                return None;
            }
            piece.status = Err(WorkError::NotPosted.into());
            let write = piece.is_write();
            let length = if write { piece.buffers.len() as u64 } else { piece.remote.len() };
            Some(Item { batch, index, length, share, write })
        });
        group.batches.spread.add(batch, items);
        group.batches.open.insert(batch, (context, pieces));
        self.change(endpoint, peer, |_, _| ());
        Ok(BatchId(peer, batch))
    }

    /// Starts no more of a batch's pieces. It still has its event, when the rails have let go.
    pub fn cancel(&mut self, endpoint: &mut Endpoint<impl Backend>, BatchId(peer, batch): BatchId) {
        self.change(endpoint, peer, |group, _| {
            let cancelled =
                WorkError::Interrupted { reason: Interruption::Cancelled, posted: false };
            for piece in
                group.batches.open.get_mut(&batch).into_iter().flat_map(|(_, pieces)| pieces)
            {
                if piece.status == Err(WorkError::NotPosted.into()) {
                    piece.status = Err(cancelled.into());
                }
            }
            group.batches.spread.cancel(batch);
        });
    }
}

impl Group {
    pub(super) fn advance_batches(&mut self, endpoint: &mut Endpoint<impl Backend>) {
        while let Some((number, items)) = self.batches.spread.next_slice()
            && let Some((&channel, link)) =
                self.links.iter().find(|(_, link)| link.number == number)
        {
            let lend = |&item: &Item| {
                let piece = self.batches.piece(item)?;
                Some(piece.lend(link.locate(self.session, piece.remote).unwrap_or(piece.remote)))
            };
            let pieces = items.iter().filter_map(lend).collect();
            let slice = self.batches.slices.insert((number, items)) as u32;
            if let Err(refused) = endpoint.transfer_all(channel, pieces, self.context(slice)) {
                self.batches.returned(slice, refused.into_inner());
            }
        }
        while let Some(batch) = self.batches.spread.next_over() {
            let event =
                |(context, pieces)| RailEvent::Transferred { peer: self.peer, context, pieces };
            self.events.extend(self.batches.open.remove(&batch).map(event));
        }
        self.time_fences(endpoint);
    }
}
