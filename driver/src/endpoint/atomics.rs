//! Atomics. A device puts the old value in registered memory, which the endpoint provides.

use verbatim_core::channel::{Input, RemoteHandle};

use super::Endpoint;
use crate::backend::Backend;
use crate::custody::Use;
use crate::device::Atomicity;
use crate::work::Order;
use crate::{
    Atomic, Buffer, Buffers, Connection, Error, Event, Operation, Refusal, Refused, RemoteMemory,
    Work, WorkError,
};

const WORD: usize = Atomic::WORD as usize;
const WORDS_IN_A_PAGE: usize = 512;

impl<B: Backend> Endpoint<B> {
    /// [Posts](Self::post) a [`Work::atomic`]. Its one [`Event::Fetched`] has the word's old value.
    ///
    /// It counts against the read depth. A connection's first atomic registers a page.
    ///
    /// # Errors
    ///
    /// As for any post, or if the device has no atomics or `remote` does not start with a word.
    pub fn atomic(
        &mut self,
        connection: Connection,
        remote: RemoteMemory,
        atomic: Atomic,
        context: u64,
    ) -> Result<Operation, Error> {
        Ok(self.post(connection, Work::atomic(remote, atomic), context)?)
    }

    /// The same on a channel, for the first word of `handle`. It is not ordered against other
    /// transfers or against messages: wait for its event.
    ///
    /// # Errors
    ///
    /// Also if the handle lies in no open grant that allows atomics.
    pub fn atomic_granted(
        &mut self,
        channel: Connection,
        handle: RemoteHandle,
        atomic: Atomic,
        context: u64,
    ) -> Result<Operation, Error> {
        let word = self.word(channel)?;
        let handle = handle.slice(0, WORD as u64).ok_or(Refusal::Misaligned)?;
        let (connection, sink) = (channel.id, [word.segment(Some(WORD))]);
        let (segments, atomic) = (sink[..].into(), Some(atomic));
        let input =
            |key| Input::Transfer { connection, key, handle, write: false, segments, atomic };
        Ok(self.begin(word.into(), context, Use::Atomic, input)?)
    }

    #[inline(never)]
    pub(super) fn post_atomic(
        &mut self,
        connection: Connection,
        order: Order,
        context: u64,
    ) -> Result<Operation, Refused<Buffers>> {
        let word = self.word(connection);
        let posted =
            word.and_then(|word| Ok(self.post_order(connection, order, word.into(), context)?));
        posted.map_err(|error| Refused::new(error, Buffers::None))
    }

    fn word(&mut self, connection: Connection) -> Result<Buffer, Error> {
        let domain = self.domain(connection)?.clone();
        if self
            .info(connection)?
            .attachment
            .is_some_and(|it| it.limits.atomicity == Atomicity::None)
        {
            return Err(Refusal::AtomicsUnsupported.into());
        }
        let pages = &mut self.sides[connection.id.slot()].words;
        if let Some(word) = pages.iter().rev().find_map(|page| page.allocate().ok()) {
            return Ok(word);
        }
        let page = domain.pool(WORD, WORDS_IN_A_PAGE)?;
        pages.push(page.clone());
        page.allocate()
    }
}

/// The final event of an atomic, from what came of it as a read of one word.
pub(super) fn fetched(
    connection: Connection,
    context: u64,
    result: Result<(), WorkError>,
    word: Buffers,
) -> Event {
    let bytes = word.into_buffer().and_then(|word| word.first_chunk().copied());
    let result = result.and_then(|()| bytes.map(u64::from_ne_bytes).ok_or(WorkError::Leaked));
    Event::Fetched { connection, context, result }
}
