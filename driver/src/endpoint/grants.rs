//! The user's calls on remote memory.

use verbatim_core::channel::{Input, RemoteHandle};

use super::Endpoint;
use super::reach::Bytes;
use crate::backend::Backend;
use crate::batch::Piece;
use crate::custody::Use;
use crate::error::fit;
use crate::handle::Subject;
use crate::memory::{Payload, Segments};
use crate::{Access, Buffers, Connection, Error, ExposedMemory, Operation, Refused};

type Begun = Result<Operation, Refused<Buffers>>;

fn with_buffers(refused: Refused<Payload>) -> Refused<Buffers> {
    let (error, payload) = refused.into_parts();
    Refused::new(error, payload.into_buffers())
}

impl<B: Backend> Endpoint<B> {
    /// Opens the contents of one buffer or of many to a channel's peer, under keys for exactly those
    /// bytes. Several are one range to the peer, end to end. Those of a
    /// [readable pool](crate::Domain::readable_pool) are opened for reading with no registration.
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
    /// If they are empty, too many, or shared and to be written; or the channel is not open.
    pub fn grant(
        &mut self,
        channel: Connection,
        buffer: impl Into<Buffers>,
        access: Access,
        context: u64,
    ) -> Begun {
        let buffers = buffer.into();
        let allowed =
            self.own(channel.tag).map_err(Error::from).and_then(|()| buffers.allows(access));
        let length = match allowed.and_then(|()| fit(buffers.len() as u64)) {
            Ok(length) => length,
            Err(error) => return Err(Refused::new(error, buffers)),
        };
        let mut parts: Vec<_> = buffers.contents().iter().map(|part| part.length).collect();
        // The engine takes no parts for one of the whole length.
        if parts.contains(&length) {
            parts.clear();
        }
        let (payload, connection) = (Payload::from(buffers), channel.id);
        // Any other right takes keys of the grant's own, and the peer is not told the pool's.
        let readable = (access == Access::RemoteRead).then(|| self.readable(channel, &payload));
        let (parts, readable) = (parts.into(), readable.unwrap_or_default().into());
        let input = |key| Input::Grant { connection, key, length, access, parts, readable };
        self.begin(payload, context, Use::Grant, input).map_err(with_buffers)
    }

    /// The bytes of a granted [`Buffer`](crate::Buffer), until its `Returned` event is polled.
    pub fn granted(&mut self, grant: Operation) -> Option<ExposedMemory<'_>> {
        self.granted_page(grant, 0)
    }

    /// The same for one of several, by its place among them.
    pub fn granted_page(&mut self, grant: Operation, index: usize) -> Option<ExposedMemory<'_>> {
        let (Ok(()), Subject::Channel(pass)) = (self.own(grant.tag), grant.id) else { return None };
        let loan = self.channels.live(pass).filter(|loan| loan.purpose == Use::Grant)?;
        let Payload::Registered(buffers) = &mut loan.payload else { return None };
        self.leases.as_exposed(buffers, index)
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
        self.transfer(channel, Piece::read(buffers, handle), context, false)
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
        self.transfer(channel, Piece::write(buffers, handle), context, false)
    }

    /// With `any_domain`, buffers of another are registered in the channel's.
    pub(super) fn transfer(
        &mut self,
        channel: Connection,
        piece: Piece,
        context: u64,
        any_domain: bool,
    ) -> Begun {
        let (mut segments, write) = (Segments::new(), piece.is_write());
        let gathered = piece.room().and_then(|room| {
            let (domain, sink) = (self.domain(channel)?.clone(), room.map(|room| room as usize));
            if any_domain {
                let mirrors = &mut self.sides[channel.id.slot()].mirrors;
                let gathered = piece.buffers.gather_any(&domain, sink, &mut segments, mirrors);
                self.totals.registrations += std::mem::take(&mut mirrors.made);
                gathered?;
            } else {
                piece.buffers.gather(Some(&domain), sink, &mut segments)?;
            }
            Ok(room.map_or(Use::Source, Use::Read))
        });
        let (connection, handle, segments) = (channel.id, piece.remote, segments[..].into());
        let input =
            |key| Input::Transfer { connection, key, handle, write, segments, atomic: None };
        match gathered {
            Ok(purpose) => {
                self.begin(piece.buffers.into(), context, purpose, input).map_err(with_buffers)
            }
            Err(error) => Err(Refused::new(error, piece.buffers)),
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
