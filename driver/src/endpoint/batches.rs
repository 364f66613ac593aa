//! Many reads and writes with one event. To the engine each is a transfer like any other.

use std::collections::BTreeMap;

use verbatim_core::channel::{Input, Key};

use super::Endpoint;
use crate::backend::Backend;
use crate::batch::Piece;
use crate::custody::Use;
use crate::handle::{Pass, Subject};
use crate::memory::Payload;
use crate::{Buffers, Connection, Event, Operation, Refused, WorkError};

#[derive(Debug)]
struct Batch {
    connection: Connection,
    context: u64,
    pieces: Vec<Piece>,
    transfers: Vec<Pass>,
    left: usize,
    /// Whether the peer's device is known to have the writes that have completed.
    confirmed: Result<(), WorkError>,
}

impl Batch {
    fn into_event(self) -> Event {
        let Self { connection, context, mut pieces, confirmed, .. } = self;
        if confirmed.is_err() {
            let unsure = pieces.iter_mut().filter(|piece| piece.is_write() && piece.status.is_ok());
            unsure.for_each(|piece| piece.status = Err(WorkError::Flushed.into()));
        }
        Event::TransferredAll { connection, context, pieces }
    }
}

/// A transfer's batch, and its place there. The one that confirms the writes comes after the last piece.
pub(super) type Member = (u64, usize);

#[derive(Debug, Default)]
pub(super) struct Batches {
    open: BTreeMap<u64, Batch>,
    pub(super) members: BTreeMap<Key, Member>,
    count: u64,
}

impl Batches {
    /// Those of a batch that is open, some of which may be over.
    pub(super) fn transfers(&self, batch: u64) -> Vec<Pass> {
        self.open.get(&batch).map(|batch| batch.transfers.clone()).unwrap_or_default()
    }

    /// Gives the batch's event, if this was its last transfer.
    pub(super) fn take_back(
        &mut self,
        (number, index): Member,
        result: Result<(), WorkError>,
        buffers: Buffers,
    ) -> Option<Event> {
        let batch = self.open.get_mut(&number)?;
        match batch.pieces.get_mut(index) {
            Some(piece) => (piece.buffers, piece.status) = (buffers, result.map_err(Into::into)),
            None => batch.confirmed = result,
        }
        batch.left -= 1;
        (batch.left == 0).then(|| self.open.remove(&number))?.map(Batch::into_event)
    }
}

impl<B: Backend> Endpoint<B> {
    /// Reads and writes many pieces of granted memory. Its one [`Event::TransferredAll`] brings them
    /// back, each with its status: one that is refused or fails stops no other.
    ///
    /// The pieces run in no set order. A write that succeeds is at the peer's device, on iWARP too.
    /// A buffer of another domain than the channel's is registered in that one too, on this thread,
    /// together with its whole pool and only the first time.
    ///
    /// # Errors
    ///
    /// If there are over [`Piece::LIMIT`], or the endpoint has no such channel.
    pub fn transfer_all(
        &mut self,
        channel: Connection,
        mut pieces: Vec<Piece>,
        context: u64,
    ) -> Result<Operation, Refused<Vec<Piece>>> {
        if let Err(refusal) = self.machine(channel).and(Piece::check_count(&pieces)) {
            return Err(Refused::new(refusal, pieces));
        }
        self.batches.count += 1;
        let (number, mut begun, mut writes) = (self.batches.count, Vec::new(), false);
        for (index, piece) in pieces.iter_mut().enumerate() {
            match self.transfer(channel, piece.lend(piece.remote), context, true) {
                Ok(operation) => {
                    begun.push((operation, index));
                    writes |= piece.is_write();
                }
                Err(refused) => {
                    let (error, buffers) = refused.into_parts();
                    (piece.buffers, piece.status) = (buffers, Err(error.into()));
                }
            }
        }
        let mut confirmed = Ok(());
        if writes {
            let input = |key| Input::Confirm { connection: channel.id, key };
            let confirm = self.begin(Payload::default(), context, Use::Source, input);
            begun.extend(confirm.map(|operation| (operation, pieces.len())));
            confirmed = Err(WorkError::NotPosted);
        }
        let mut transfers = Vec::with_capacity(begun.len());
        for (operation, index) in begun {
            if let Subject::Channel(pass) = operation.id {
                self.batches.members.insert(pass.key, (number, index));
                transfers.push(pass);
            }
        }
        let left = transfers.len();
        let batch = Batch { connection: channel, context, pieces, transfers, left, confirmed };
        if left == 0 {
            self.own_events.push_back(batch.into_event());
            self.rouse(super::Pending::empty());
        } else {
            self.batches.open.insert(number, batch);
        }
        Ok(Operation { id: Subject::Batch(number), tag: self.tag })
    }

    /// Does to each transfer of a batch what was asked for the whole.
    pub(super) fn for_each_transfer<E>(
        &mut self,
        batch: u64,
        mut call: impl FnMut(&mut Self, Operation) -> Result<(), E>,
    ) -> Result<(), E> {
        let (tag, transfers) = (self.tag, self.batches.transfers(batch));
        transfers
            .into_iter()
            .try_for_each(|pass| call(self, Operation { id: Subject::Channel(pass), tag }))
    }
}
