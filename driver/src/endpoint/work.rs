//! A raw operation, from its call to its event: post, flush, completion and delivery.

use verbatim_core::id::ConnectionId;
use verbatim_core::work::Slot;
use verbatim_core::{Input, OperationId, Poster, Reply};

use super::side::Side;
use super::{Endpoint, Pending};
use crate::backend::{Backend, PartialPost};
use crate::custody::{Loan, Receipt, Shelf};
use crate::handle::Subject;
use crate::journal::{Answer, Entry};
use crate::memory::Segments;
use crate::observe::Tap;
use crate::work::Order;
use crate::{
    Buffers, Completed, Connection, Error, Event, Instant, Opcode, Operation, Refusal, Refused,
    RemoteMemory, Transfer, Work, WorkError,
};

type Posted = Result<Operation, Refused<Buffers>>;

/// All that a post needs of one connection.
struct Desk<'a> {
    id: ConnectionId,
    poster: Poster<'a>,
    side: &'a mut Side,
    tap: &'a mut Tap,
}

impl Desk<'_> {
    /// Puts the buffers into custody, and has the engine accept their operation. Gives that, and its
    /// key on the shelf. After a refusal the buffers are the shelf's latest loan.
    #[inline(always)]
    fn post(&mut self, order: Order, loan: Loan) -> Result<(OperationId, u32), Error> {
        let Self { id, poster, side: Side { shelves, domain, .. }, tap } = self;
        let (key, loan) = shelves[order.opcode.queue() as usize].insert(loan);
        let (id, receipt) = (*id, Receipt::Operation(order.opcode.queue(), key).context());
        let (domain, room) = (domain.as_ref(), order.room(&loan.buffers)?);
        let posted = if let Buffers::One(buffer) = &loan.buffers {
            buffer.check(domain, room)?;
            poster.post(&order.on(&[buffer.segment(room)], false), receipt)
        } else {
            let mut segments = Segments::new();
            let opaque = loan.buffers.gather(domain, room, &mut segments)?;
            poster.post(&order.on(&segments, opaque), receipt)
        };
        match posted {
            Ok(operation) => {
                tap.posted(id, order, loan, receipt, Ok(operation));
                Ok((operation, key))
            }
            Err(refusal) => {
                tap.posted(id, order, loan, receipt, Err(refusal));
                Err(refusal.into())
            }
        }
    }

    #[inline(never)]
    fn post_all<const RECEIVES: bool>(
        mut self,
        all: impl Iterator<Item = (impl Into<Buffers>, u64)>,
    ) -> Result<(), Error> {
        for (buffers, context) in all {
            self.post(
                Order::new(if RECEIVES { Opcode::Receive } else { Opcode::Send }),
                Loan::new(buffers.into(), context),
            )?;
        }
        Ok(())
    }
}

/// Takes an operation's buffers out of custody, on the engine's word.
#[inline]
pub(super) fn give_back(
    shelf: &mut Shelf,
    tap: &mut Tap,
    id: ConnectionId,
    receipt: u64,
    opcode: Opcode,
    result: Result<Transfer, WorkError>,
) -> (Buffers, u64) {
    shelf.remove(
        Receipt::key(receipt),
        #[inline(always)]
        |loan| {
            loan.settle(opcode, result);
            tap.completed(id, receipt, opcode, result, loan);
        },
    )
}

/// The same for a run of successes on one queue.
#[inline(never)]
fn give_all_back(
    shelf: &mut Shelf,
    tap: &mut Tap,
    connection: Connection,
    slots: &[Slot],
    done: &mut Vec<Completed>,
) {
    done.extend(slots.iter().map(move |slot| {
        let (opcode, transfer) = (slot.opcode(), slot.transfer());
        let (buffers, context) =
            give_back(shelf, tap, connection.id, slot.context(), opcode, Ok(transfer));
        Completed { connection, context, opcode, transfer, buffers }
    }));
}

impl<B: Backend> Endpoint<B> {
    /// Accepts an operation. Its one [`Event::Completed`](crate::Event::Completed) brings back its
    /// buffers and `context`.
    ///
    /// Operations are accepted from `Setup` on, and sends wait for `Ready`. All that were accepted
    /// go to the device in one batch, when the queued events have been polled or on
    /// [`flush`](Self::flush). Each queue completes them in order.
    ///
    /// # Errors
    ///
    /// If the queue [is full](Error::is_queue_full), the connection [has ended](Error::is_ended),
    /// or the work does not fit the connection. The buffers come back, and nothing has changed.
    #[inline(always)]
    pub fn post(&mut self, connection: Connection, work: Work, context: u64) -> Posted {
        let Work { buffers, order } = work;
        if order.opcode.is_atomic() {
            return self.post_atomic(connection, order, context);
        }
        self.post_order(connection, order, buffers, context)
    }

    #[inline(always)]
    pub(super) fn post_order(
        &mut self,
        connection: Connection,
        order: Order,
        buffers: Buffers,
        context: u64,
    ) -> Posted {
        let posted = match self.desk(connection) {
            Ok(mut desk) => desk.post(order, Loan::new(buffers, context)),
            Err(refusal) => {
                return Err(Refused::new(self.diagnose(connection, refusal.into()), buffers));
            }
        };
        match posted {
            Ok((id, key)) => {
                self.rouse(Pending::POSTS);
                Ok(Operation {
                    id: Subject::Raw { id, connection: connection.id, key },
                    tag: self.tag,
                })
            }
            Err(error) => Err(self.take_back(connection, order.opcode, error)),
        }
    }

    /// Gives back the buffers of the operation that a desk has refused.
    #[cold]
    fn take_back(
        &mut self,
        connection: Connection,
        opcode: Opcode,
        error: Error,
    ) -> Refused<Buffers> {
        let buffers = self.sides[connection.id.slot()].shelves[opcode.queue() as usize].undo();
        Refused::new(self.diagnose(connection, error), buffers)
    }

    fn desk(&mut self, connection: Connection) -> Result<Desk<'_>, Refusal> {
        self.own(connection.tag)?;
        let side = self.sides.get_mut(connection.id.slot()).ok_or(Refusal::StaleHandle)?;
        let poster = self.engine.poster(connection.id)?;
        Ok(Desk { id: connection.id, poster, side, tap: &mut self.tap })
    }

    /// A connection with no domain makes every buffer look foreign, but that is not the fault.
    #[cold]
    pub(super) fn diagnose(&self, connection: Connection, error: Error) -> Error {
        match error {
            Error::ForeignBuffer => self.domain(connection).err().unwrap_or(error),
            Error::Refused(Refusal::NotSetUp) => self.not_set_up(connection).into(),
            _ => error,
        }
    }

    /// [Posts](Self::post) a [`Work::send`].
    pub fn send(
        &mut self,
        connection: Connection,
        buffers: impl Into<Buffers>,
        context: u64,
    ) -> Posted {
        self.post(connection, Work::send(buffers), context)
    }

    /// [Posts](Self::post) a [`Work::receive`].
    pub fn receive(
        &mut self,
        connection: Connection,
        buffers: impl Into<Buffers>,
        context: u64,
    ) -> Posted {
        self.post(connection, Work::receive(buffers), context)
    }

    /// [Posts](Self::post) a [`Work::read`].
    pub fn read(
        &mut self,
        connection: Connection,
        buffers: impl Into<Buffers>,
        remote: RemoteMemory,
        context: u64,
    ) -> Posted {
        self.post(connection, Work::read(buffers, remote), context)
    }

    /// [Posts](Self::post) a [`Work::write`].
    pub fn write(
        &mut self,
        connection: Connection,
        buffers: impl Into<Buffers>,
        remote: RemoteMemory,
        context: u64,
    ) -> Posted {
        self.post(connection, Work::write(buffers, remote), context)
    }

    /// [Sends](Self::send) each of `messages`, with its context, at less cost than a call for each.
    ///
    /// # Errors
    ///
    /// At the first that is refused, whose buffers come back. Those before it stay accepted, and
    /// no later one has been taken from the iterator: lend it with `by_ref` to keep those.
    pub fn send_all(
        &mut self,
        connection: Connection,
        messages: impl IntoIterator<Item = (impl Into<Buffers>, u64)>,
    ) -> Result<(), Refused<Buffers>> {
        self.post_all::<false>(connection, messages)
    }

    /// Posts a [receive](Self::receive) for each of `buffers`, with its context.
    ///
    /// # Errors
    ///
    /// As for [`send_all`](Self::send_all).
    pub fn receive_all(
        &mut self,
        connection: Connection,
        buffers: impl IntoIterator<Item = (impl Into<Buffers>, u64)>,
    ) -> Result<(), Refused<Buffers>> {
        self.post_all::<true>(connection, buffers)
    }

    fn post_all<const RECEIVES: bool>(
        &mut self,
        connection: Connection,
        all: impl IntoIterator<Item = (impl Into<Buffers>, u64)>,
    ) -> Result<(), Refused<Buffers>> {
        // The iterator may panic after some have been taken.
        self.rouse(Pending::POSTS);
        let (mut all, opcode) =
            (all.into_iter(), if RECEIVES { Opcode::Receive } else { Opcode::Send });
        match self.desk(connection) {
            Ok(desk) => desk
                .post_all::<RECEIVES>(all)
                .map_err(|error| self.take_back(connection, opcode, error)),
            Err(refusal) => all.next().map_or(Ok(()), |(buffers, _)| {
                Err(Refused::new(self.diagnose(connection, refusal.into()), buffers.into()))
            }),
        }
    }

    /// Hands the engine's batches to the device.
    pub(super) fn post_batches(&mut self) {
        while self.engine.wants_flush() {
            let batch = self.engine.flush();
            self.tap.note(move || {
                Entry::Input(Input::Flush, Ok(batch.map_or(Reply::Done, Reply::Post).into()))
            });
            let Some(batch) = batch else { return };
            let (attempt, queue) = (batch.attempt(), batch.queue());
            // SAFETY: custody keeps each segment's buffer, and so its registration, until the engine
            // says that the device has let go.
            if let Err(PartialPost { taken, failure }) = unsafe { self.backend.post(batch) } {
                self.feed(Input::PostFailed { attempt, queue, taken: taken as u32, failure });
                self.rouse(Pending::empty());
            }
        }
    }

    /// Hands the device's completions to the engine, and says whether there were any.
    pub(super) fn read_completions(&mut self, now: Instant) -> bool {
        let count = self.backend.poll_completions(&mut self.completions[..]);
        if count == 0 {
            return false;
        }
        self.tick(now);
        self.take_completions(count);
        self.execute_actions();
        self.pending |= Pending::POSTS;
        true
    }

    /// Hands the engine so many that have just been polled.
    #[inline(always)]
    pub(super) fn take_completions(&mut self, count: usize) {
        let mut rest = &self.completions[..count.min(self.completions.len())];
        while !rest.is_empty() {
            let taken = self.engine.complete(rest);
            if taken == 0 {
                self.totals.stale_completions += 1;
            }
            let these;
            (these, rest) = rest.split_at(taken.max(1));
            self.tap.note_all(move || {
                let answer = move || Ok(if taken == 0 { Answer::Stale } else { Answer::Done });
                these.iter().map(move |it| Entry::Input(Input::Completion(*it), answer()))
            });
        }
    }

    /// The next event, if it is the success of an operation that still lies in its ring.
    #[inline(always)]
    pub(super) fn next_success(&mut self) -> Option<Completed> {
        let (id, slot) = self.engine.poll_success()?;
        let (opcode, transfer, side) = (slot.opcode(), slot.transfer(), &mut self.sides[id.slot()]);
        side.count(id, opcode, Some(transfer.length));
        let shelf = &mut side.shelves[Receipt::queue(slot.context()) as usize];
        let (buffers, context) =
            give_back(shelf, &mut self.tap, id, slot.context(), opcode, Ok(transfer));
        Some(Completed { connection: self.handle(id), context, opcode, transfer, buffers })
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
    pub fn poll_completed(&mut self, done: &mut Vec<Completed>) -> Option<Event> {
        if !self.has_events() {
            self.spin_once();
        }
        loop {
            while let Some((id, slots @ [first, ..])) = self.engine.poll_successes() {
                let (connection, side) =
                    (Connection { id, tag: self.tag }, &mut self.sides[id.slot()]);
                slots
                    .iter()
                    .for_each(|slot| side.count(id, slot.opcode(), Some(slot.transfer().length)));
                let shelf = &mut side.shelves[first.opcode().queue() as usize];
                give_all_back(shelf, &mut self.tap, connection, slots, done);
            }
            match self.has_events().then(|| self.queued_event())?? {
                Event::Completed { connection, context, opcode, result: Ok(transfer), buffers } => {
                    done.push(Completed { connection, context, opcode, transfer, buffers });
                }
                other => return Some(other),
            }
        }
    }
}
