//! Posting and polling many raw operations in one call, which checks what they share only once.

use verbatim_core::Successes;
use verbatim_core::id::ConnectionId;

use super::Endpoint;
use super::custody::Loan;
use super::side::Side;
use crate::backend::Backend;
use crate::handle::Tag;
use crate::loans::Loans;
use crate::{Buffers, Completed, Connection, Event, Opcode, Refused, Transfer, Work};

impl<B: Backend> Endpoint<B> {
    /// [Sends](Self::send) each of `messages`, with its context, at less cost than a call for each.
    ///
    /// # Errors
    ///
    /// At the first that is refused, whose buffers come back. Those before it stay accepted, and
    /// no later one has been taken from the iterator: lend it with `by_ref` to keep those.
    #[inline(always)]
    pub fn send_all(
        &mut self,
        connection: Connection,
        messages: impl IntoIterator<Item = (impl Into<Buffers>, u64)>,
    ) -> Result<(), Refused<Buffers>> {
        self.post_all(connection, Opcode::Send, messages)
    }

    /// Posts a [receive](Self::receive) for each of `buffers`, with its context.
    ///
    /// # Errors
    ///
    /// As for [`send_all`](Self::send_all).
    #[inline(always)]
    pub fn receive_all(
        &mut self,
        connection: Connection,
        buffers: impl IntoIterator<Item = (impl Into<Buffers>, u64)>,
    ) -> Result<(), Refused<Buffers>> {
        self.post_all(connection, Opcode::Receive, buffers)
    }

    #[inline(always)]
    fn post_all(
        &mut self,
        connection: Connection,
        opcode: Opcode,
        all: impl IntoIterator<Item = (impl Into<Buffers>, u64)>,
    ) -> Result<(), Refused<Buffers>> {
        let mut all = all.into_iter().map(|(buffers, context)| (buffers.into(), context));
        let mut next = all.next();
        while let Some((buffers, context)) = next {
            self.post(connection, Work { opcode, ..Work::send(buffers) }, context)?;
            next = self.post_more(connection.id, opcode, &mut all);
        }
        Ok(())
    }

    /// Follows a post that was accepted with those that are plain, and gives the first that is not.
    #[inline(always)]
    fn post_more(
        &mut self,
        id: ConnectionId,
        opcode: Opcode,
        all: &mut impl Iterator<Item = (Buffers, u64)>,
    ) -> Option<(Buffers, u64)> {
        let domain = self.sides[id.slot()].domain.as_ref();
        let (Some(engine), Some(domain)) = (self.engine.unwatched(), domain) else {
            return all.next();
        };
        let (loans, queue) = (&mut self.custody.loans, opcode.queue());
        let (mut exhausted, mut unsuited) = (false, None);
        engine.try_post_more(
            id,
            queue,
            #[inline(always)]
            |longest| {
                let vacancy = loans.vacancy()?;
                let Some((buffers, context)) = all.next() else {
                    exhausted = true;
                    return None;
                };
                // It is cheaper to look at where it will stay than on its way there.
                let (key, loan) = vacancy.fill(Loan { buffers, context });
                let segment = loan.buffers.sole_segment(domain, queue);
                let Some(segment) = segment.filter(|it| (1..=longest).contains(&it.length)) else {
                    unsuited = Some(key);
                    return None;
                };
                Some((segment, key as u64))
            },
        );
        match unsuited.map(|key| loans.remove(key)) {
            Some(Loan { buffers, context }) => Some((buffers, context)),
            None if exhausted => None,
            None => all.next(),
        }
    }

    /// Like [`poll_busy`](Self::poll_busy), but appends the raw operations that have succeeded to
    /// `done`, at less cost than an event for each. It returns the next event of any other kind,
    /// which comes after all of those.
    ///
    /// ```
    /// # use verbatim_rdma::{backend::Backend, Completed, Connection, Endpoint, Error, Opcode};
    /// /// Counts what arrives on the endpoint's one connection, which only receives.
    /// fn drain(endpoint: &mut Endpoint<impl Backend>, from: Connection) -> Result<u64, Error> {
    ///     let (mut done, mut bytes) = (Vec::<Completed>::new(), 0);
    ///     loop {
    ///         let other = endpoint.poll_completed(&mut done);
    ///         bytes += done.iter().map(|it| u64::from(it.transfer.length)).sum::<u64>();
    ///         if other.is_some() {
    ///             return Ok(bytes);
    ///         }
    ///         endpoint.receive_all(from, done.drain(..).map(|it| (it.buffers, it.context)))?;
    ///     }
    /// }
    /// ```
    #[inline(never)]
    pub fn poll_completed(&mut self, done: &mut Vec<Completed>) -> Option<Event> {
        if !self.has_events() {
            self.spun = true;
            self.turn_into(Some(done));
        }
        while self.has_events() {
            match self.plain_event(Self::next_event)? {
                Event::Completed { connection, context, opcode, result: Ok(transfer), buffers } => {
                    done.push(Completed { connection, context, opcode, transfer, buffers });
                }
                other => return Some(other),
            }
        }
        None
    }
}

/// Does for a run of successes what delivering their events would.
pub(super) struct Collector<'a> {
    pub(super) tag: Tag,
    pub(super) loans: &'a mut Loans<Loan>,
    pub(super) sides: &'a mut [Side],
    pub(super) done: &'a mut Vec<Completed>,
}

impl Successes for Collector<'_> {
    #[inline(always)]
    fn take(&mut self, id: ConnectionId, run: impl Iterator<Item = (u64, Opcode, Transfer)>) {
        let (connection, loans) = (Connection { id, tag: self.tag }, &mut *self.loans);
        let (first, traffic) = (self.done.len(), &mut self.sides[id.slot()].traffic);
        self.done.extend(run.map(move |(key, opcode, transfer)| {
            traffic.record(opcode, Some(transfer.length));
            let Loan { buffers, context } = loans.remove(key as usize);
            Completed { connection, context, opcode, transfer, buffers }
        }));
        // A run is of one queue, and has no reads.
        if self.done.get(first).is_some_and(|it| it.opcode == Opcode::Receive) {
            for Completed { transfer, buffers, .. } in &mut self.done[first..] {
                buffers.succeeded(Opcode::Receive, *transfer);
            }
        }
    }
}
