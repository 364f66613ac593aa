//! The user's calls on the data path.

use std::mem::ManuallyDrop;

use verbatim_core::work::Queue;
use verbatim_core::{Input, OperationId, Reply};

use super::Endpoint;
use super::custody::Loan;
use crate::backend::Backend;
use crate::handle::Subject;
use crate::mailbox::Mail;
use crate::memory::Gathered;
use crate::{
    Access, Buffers, CancelToken, Connection, Error, ExposedMemory, Exposure, Instant, Opcode,
    Operation, Refusal, Refused, RemoteMemory, Work,
};

type Posted = Result<Operation, Refused<Buffers>>;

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
        let Work { opcode, buffers, remote, immediate, fence } = work;
        // Were there a path that drops it, it would have to lie in memory instead of in registers.
        let buffers = ManuallyDrop::new(buffers);
        let plain =
            matches!(opcode, Opcode::Send | Opcode::Receive) && immediate.is_none() && !fence;
        if plain && let Some(id) = self.post_plainly(connection, opcode.queue(), &buffers) {
            let buffers = ManuallyDrop::into_inner(buffers);
            let key = self.custody.loans.insert(Loan { buffers, context });
            return Ok(self.accepted(connection, id, key));
        }
        let buffers = ManuallyDrop::into_inner(buffers);
        self.post_carefully(connection, Work { opcode, buffers, remote, immediate, fence }, context)
    }

    /// Changes nothing if it declines.
    #[inline(always)]
    fn post_plainly(
        &mut self,
        connection: Connection,
        queue: Queue,
        buffers: &Buffers,
    ) -> Option<OperationId> {
        let domain = self.sides.get(connection.id.slot())?.domain.as_ref()?;
        let segment = buffers.sole_segment(domain, queue).filter(|_| connection.tag == self.tag)?;
        let key = self.custody.loans.vacant_key();
        self.engine.unwatched()?.try_post(connection.id, queue, segment, key as u64)
    }

    #[inline(always)]
    fn accepted(&mut self, connection: Connection, id: OperationId, key: usize) -> Operation {
        self.rouse();
        let id = Subject::Raw { id, connection: connection.id, key: key as u32 };
        Operation { id, tag: self.tag }
    }

    #[inline(never)]
    fn post_carefully(&mut self, connection: Connection, work: Work, context: u64) -> Posted {
        let Gathered { segments, opaque } = match self.gather(connection, &work) {
            Ok(gathered) => gathered,
            Err(error) => return Err(Refused::new(self.diagnose(connection, error), work.buffers)),
        };
        let mut plain = verbatim_core::Work::new(work.opcode, &segments);
        (plain.remote, plain.immediate) = (work.remote, work.immediate);
        (plain.fence, plain.opaque) = (work.fence, opaque);
        // Custody comes first: a recorder's sink can panic after the engine has taken the work.
        let key = self.custody.loans.insert(Loan { buffers: work.buffers, context });
        let input = Input::Post { connection: connection.id, work: plain, context: key as u64 };
        let refusal = match self.engine.handle(input) {
            Ok(Reply::Operation(id)) => return Ok(self.accepted(connection, id, key)),
            Ok(_) => Refusal::StaleHandle,
            Err(refusal) => refusal,
        };
        let buffers = self.custody.loans.remove(key).buffers;
        Err(Refused::new(self.diagnose(connection, refusal.into()), buffers))
    }

    fn gather(&self, connection: Connection, work: &Work) -> Result<Gathered, Error> {
        self.own(connection.tag)?;
        let domain = self.sides.get(connection.id.slot()).and_then(|side| side.domain.as_ref());
        let room = match work.opcode {
            Opcode::Receive => Some(u32::MAX as usize),
            Opcode::Read => Some(Self::read_length(work)?),
            _ => None,
        };
        work.buffers.gather(domain, room)
    }

    fn read_length(work: &Work) -> Result<usize, Error> {
        let (needed, available) = (work.remote.len(), work.buffers.capacity() as u64);
        match u32::try_from(needed) {
            _ if matches!(work.buffers, Buffers::Shared(_)) => Err(Error::ReadOnlyBuffer),
            _ if needed > available => Err(Error::OutOfBounds { needed, available }),
            Ok(length) => Ok(length as usize),
            Err(_) => Err(Refusal::TooLong { length: needed, limit: u32::MAX }.into()),
        }
    }

    /// A connection with no domain makes every buffer look foreign, but that is not the fault.
    #[cold]
    fn diagnose(&self, connection: Connection, error: Error) -> Error {
        match error {
            Error::ForeignBuffer => self.domain(connection).err().unwrap_or(error),
            Error::Refused(Refusal::NotSetUp) => self.not_set_up(connection).into(),
            _ => error,
        }
    }

    /// [Posts](Self::post) a [`Work::send`].
    #[inline(always)]
    pub fn send(
        &mut self,
        connection: Connection,
        buffers: impl Into<Buffers>,
        context: u64,
    ) -> Posted {
        self.post(connection, Work::send(buffers), context)
    }

    /// [Posts](Self::post) a [`Work::receive`].
    #[inline(always)]
    pub fn receive(
        &mut self,
        connection: Connection,
        buffers: impl Into<Buffers>,
        context: u64,
    ) -> Posted {
        self.post(connection, Work::receive(buffers), context)
    }

    /// [Posts](Self::post) a [`Work::read`].
    #[inline]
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
    #[inline]
    pub fn write(
        &mut self,
        connection: Connection,
        buffers: impl Into<Buffers>,
        remote: RemoteMemory,
        context: u64,
    ) -> Posted {
        self.post(connection, Work::write(buffers, remote), context)
    }

    /// Cancels an operation, unless it is finished.
    ///
    /// One that has not gone to the device ends at once. One that has cannot be recalled: it gets
    /// [`Event::Interrupted`](crate::Event::Interrupted) now, and its final event, which may be a
    /// success, when the device lets go. Closing the connection makes it let go.
    ///
    /// On a channel there is only the final event. See the call that began the operation.
    ///
    /// # Errors
    ///
    /// If it is another endpoint's, as for the two methods that follow.
    pub fn cancel(&mut self, operation: Operation) -> Result<(), Error> {
        self.own(operation.tag)?;
        match operation.id {
            Subject::Raw { id, .. } => self.tell(Input::Interrupt { operation: id }),
            Subject::Channel(pass) => self.cancel_on_channel(pass),
        }
        Ok(())
    }

    /// Has an operation [cancelled](Self::cancel) as timed out at `deadline`.
    pub fn set_deadline(&mut self, operation: Operation, deadline: Instant) -> Result<(), Error> {
        self.own(operation.tag)?;
        match operation.id {
            Subject::Raw { id, .. } => {
                self.tell(Input::SetDeadline { operation: id, deadline: Some(deadline) })
            }
            Subject::Channel(pass) => self.set_deadline_on_channel(pass, deadline),
        }
        Ok(())
    }

    /// Lets `token` [cancel](Self::cancel) an operation. Do this before you poll or flush, and if
    /// the token is cancelled already the operation never starts.
    pub fn tie(&mut self, operation: Operation, token: &CancelToken) -> Result<(), Error> {
        self.own(operation.tag)?;
        let (id, connection, key) = match operation.id {
            Subject::Raw { id, connection, key } => (id, connection, key),
            Subject::Channel(pass) => {
                self.tie_on_channel(pass, token);
                return Ok(());
            }
        };
        // Once it is finished, its key may be another's.
        let machine = self.engine.connection(connection);
        if machine.is_some_and(|machine| machine.can_interrupt(id)) {
            match token.watch(&self.mailbox, Mail::Interrupt(id)) {
                Some(watch) => self.custody.watches.entry(key as usize).or_default().push(watch),
                None => self.cancel(operation)?,
            }
        }
        Ok(())
    }

    /// Opens the contents of one buffer to the peer, under a key for exactly those bytes.
    ///
    /// [`Event::Exposed`](crate::Event::Exposed) gives what the peer needs. The buffer comes back
    /// in [`Event::Revoked`](crate::Event::Revoked), after [`revoke`](Self::revoke) or once the
    /// queue pair is gone. Other peers of the same protection domain can use the key too.
    ///
    /// # Errors
    ///
    /// If the buffer is empty, or shared and to be written, or the connection has no queue pair.
    pub fn expose(
        &mut self,
        connection: Connection,
        buffer: impl Into<Buffers>,
        access: Access,
        context: u64,
    ) -> Result<Exposure, Refused<Buffers>> {
        let buffers = buffer.into();
        let checked = self.own(connection.tag).map_err(Error::from);
        let length = match checked.and_then(|()| buffers.exposable(access.remote_write())) {
            Ok(length) => length as u64,
            Err(error) => return Err(Refused::new(error, buffers)),
        };
        let key = self.custody.loans.insert(Loan { buffers, context });
        let input =
            Input::Expose { connection: connection.id, context: key as u64, length, access };
        let read = |reply: Reply<'_>| if let Reply::Exposure(id) = reply { Some(id) } else { None };
        match self.call(input, read).and_then(|id| id.ok_or(Refusal::StaleHandle)) {
            Ok(id) => {
                self.custody.exposures.insert(key, id);
                Ok(Exposure { id, tag: self.tag, key: key as u32 })
            }
            Err(refusal) => {
                let error = self.diagnose(connection, refusal.into());
                Err(Refused::new(error, self.custody.loans.remove(key).buffers))
            }
        }
    }

    /// The bytes of an exposed [`Buffer`](crate::Buffer), until its `Revoked` event is polled.
    pub fn exposed(&mut self, exposure: Exposure) -> Option<ExposedMemory<'_>> {
        let key = exposure.key as usize;
        let live =
            exposure.tag == self.tag && self.custody.exposures.get(&key) == Some(&exposure.id);
        self.custody.loans.get_mut(key).filter(|_| live)?.buffers.exposed(&self.leases)
    }

    /// Gives your word that the peer is done with an exposure, and revokes its key.
    ///
    /// # Errors
    ///
    /// If it is another endpoint's.
    pub fn revoke(&mut self, exposure: Exposure) -> Result<(), Error> {
        self.own(exposure.tag)?;
        self.tell(Input::Revoke { exposure: exposure.id });
        Ok(())
    }
}
