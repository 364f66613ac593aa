//! The user's calls on remote memory.

use verbatim_core::channel::{Input, RemoteHandle};

use super::Endpoint;
use super::reach::Bytes;
use crate::backend::Backend;
use crate::custody::Use;
use crate::handle::Subject;
use crate::memory::{Payload, Segments};
use crate::{Access, Buffers, Connection, Error, ExposedMemory, Operation, Refusal, Refused};

type Begun = Result<Operation, Refused<Buffers>>;

fn with_buffers(refused: Refused<Payload>) -> Refused<Buffers> {
    let (error, payload) = refused.into_parts();
    Refused::new(error, payload.into_buffers())
}

impl<B: Backend> Endpoint<B> {
    /// Opens the contents of one buffer to a channel's peer, under a key for exactly those bytes.
    ///
    /// [`Event::Granted`](crate::Event::Granted) gives a handle to put in a message. The buffer
    /// comes back in [`Event::Returned`](crate::Event::Returned), once the key is revoked and the
    /// peer has released it or the queue pair is gone. [`cancel`](Self::cancel) asks for that,
    /// and revokes the key anyway if the peer does not answer.
    ///
    /// A device checks only the key. So if you have chosen to share this connection's
    /// [protection domain](crate::Config::protection), other peers could use it too.
    ///
    /// # Errors
    ///
    /// If the buffer is empty, in pieces, or shared and to be written; or the channel is not open.
    pub fn grant(
        &mut self,
        channel: Connection,
        buffer: impl Into<Buffers>,
        access: Access,
        context: u64,
    ) -> Begun {
        let buffers = buffer.into();
        let length = self.own(channel.tag).map_err(Error::from);
        let length = length.and_then(|()| fit(buffers.exposable(access.into())? as u64));
        let input = |length, key| Input::Grant { connection: channel.id, key, length, access };
        match length {
            Ok(length) => self
                .begin(buffers.into(), context, Use::Grant, |key| input(length, key))
                .map_err(with_buffers),
            Err(error) => Err(Refused::new(error, buffers)),
        }
    }

    /// The bytes of a granted [`Buffer`](crate::Buffer), until its `Returned` event is polled.
    pub fn granted(&mut self, grant: Operation) -> Option<ExposedMemory<'_>> {
        let (Ok(()), Subject::Channel(pass)) = (self.own(grant.tag), grant.id) else { return None };
        let loan = self.channels.live(pass).filter(|loan| loan.purpose == Use::Grant)?;
        if let Payload::Registered(buffers) = &mut loan.payload {
            self.leases.as_exposed(buffers)
        } else {
            None
        }
    }

    /// Reads all of `handle` into `buffers`, which must be of the channel's [domain](Self::domain).
    ///
    /// Its one [`Event::Transferred`](crate::Event::Transferred) brings them back. Transfers are not
    /// ordered against each other or against messages: wait for that event.
    ///
    /// # Errors
    ///
    /// If the handle lies in no open grant that allows it, or the buffers are too small.
    pub fn read_granted(
        &mut self,
        channel: Connection,
        buffers: impl Into<Buffers>,
        handle: RemoteHandle,
        context: u64,
    ) -> Begun {
        let buffers = buffers.into();
        let (needed, available) = (handle.len(), buffers.capacity() as u64);
        match fit(needed) {
            Ok(_) if needed > available => {
                Err(Refused::new(Error::OutOfBounds { needed, available }, buffers))
            }
            Ok(length) => self.transfer(channel, buffers, handle, Use::Read(length), context),
            Err(error) => Err(Refused::new(error, buffers)),
        }
    }

    /// Writes the contents of `buffers` to the start of `handle`, and is otherwise like
    /// [`read_granted`](Self::read_granted).
    pub fn write_granted(
        &mut self,
        channel: Connection,
        buffers: impl Into<Buffers>,
        handle: RemoteHandle,
        context: u64,
    ) -> Begun {
        self.transfer(channel, buffers.into(), handle, Use::Source, context)
    }

    fn transfer(
        &mut self,
        channel: Connection,
        buffers: Buffers,
        handle: RemoteHandle,
        purpose: Use,
        context: u64,
    ) -> Begun {
        let room = if let Use::Read(length) = purpose { Some(length as usize) } else { None };
        let mut segments = Segments::new();
        match self
            .domain(channel)
            .and_then(|domain| buffers.gather(Some(domain), room, &mut segments))
        {
            Ok(_) => {
                let (write, segments) = (room.is_none(), segments[..].into());
                let connection = channel.id;
                let input = |key| Input::Transfer {
                    connection,
                    key,
                    handle,
                    write,
                    segments,
                    atomic: None,
                };
                self.begin(buffers.into(), context, purpose, input).map_err(with_buffers)
            }
            Err(error) => Err(Refused::new(error, buffers)),
        }
    }

    /// Gives the whole grant that `handle` lies in back to its owner, once your transfers on it
    /// have finished. A grant that its owner recalls is released without this call.
    ///
    /// # Errors
    ///
    /// If it lies in no open grant.
    pub fn release_granted(
        &mut self,
        channel: Connection,
        handle: RemoteHandle,
    ) -> Result<(), Error> {
        self.own(channel.tag)?;
        self.ask(Input::Release { connection: channel.id, handle }, Bytes::None)?;
        Ok(())
    }
}

fn fit(length: u64) -> Result<u32, Error> {
    u32::try_from(length).or(Err(Refusal::TooLong { length, limit: u32::MAX }.into()))
}
