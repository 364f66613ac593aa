//! The user's calls on memory that is open to the peer of a raw connection.

use verbatim_core::{Input, Reply};

use super::Endpoint;
use crate::backend::Backend;
use crate::custody::{Loan, Receipt};
use crate::journal::Entry;
use crate::{Buffers, Connection, Error, ExposedMemory, Exposure, KeyConfig, Refusal, Refused};

impl<B: Backend> Endpoint<B> {
    /// Opens the contents of one buffer to the peer, under a key for exactly those bytes.
    ///
    /// [`Event::Exposed`](crate::Event::Exposed) gives what the peer needs. The buffer comes back
    /// in [`Event::Revoked`](crate::Event::Revoked), after [`revoke`](Self::revoke) or once the
    /// queue pair is gone. Other peers of the same protection domain can use the key too.
    ///
    /// `key` is an [`Access`](crate::Access), or a [`KeyConfig`] for more. An invalidatable one may
    /// need a place in the send queue, and is then not exposed before `Ready`.
    ///
    /// # Errors
    ///
    /// If the buffer is empty, or shared and to be written, or the connection has no queue pair.
    /// For atomics, also if the device has none or the buffer does not start at a multiple of 8.
    /// Also if the device cannot give such a key.
    pub fn expose(
        &mut self,
        connection: Connection,
        buffer: impl Into<Buffers>,
        key: impl Into<KeyConfig>,
        context: u64,
    ) -> Result<Exposure, Refused<Buffers>> {
        let (buffers, config) = (buffer.into(), key.into());
        let checked = self.own(connection.tag).map_err(Error::from);
        let length = match checked.and_then(|()| buffers.exposable(config)) {
            Ok(length) => length as u64,
            Err(error) => return Err(Refused::new(error, buffers)),
        };
        let key = self.custody.exposures.insert((Loan::new(buffers, context), None));
        let receipt = Receipt::Exposure(key as u32).context();
        let input =
            Input::Expose { connection: connection.id, context: receipt, length, key: config };
        let read = |reply: Reply<'_>| if let Reply::Exposure(id) = reply { Some(id) } else { None };
        match self.call(input, read).and_then(|id| id.ok_or(Refusal::StaleHandle)) {
            Ok(id) => {
                self.custody.exposures[key].1 = Some(id);
                self.tap.note(|| Entry::Lent(context));
                Ok(Exposure { id, tag: self.tag, key: key as u32 })
            }
            Err(refusal) => {
                let error = self.diagnose(connection, refusal.into());
                Err(Refused::new(error, self.custody.exposures.remove(key).0.buffers))
            }
        }
    }

    /// The bytes of an exposed [`Buffer`](crate::Buffer), until its `Revoked` event is polled.
    pub fn exposed(&mut self, exposure: Exposure) -> Option<ExposedMemory<'_>> {
        let (loan, id) = self.custody.exposures.get_mut(exposure.key as usize)?;
        self.leases
            .as_exposed(&mut loan.buffers, 0)
            .filter(|_| exposure.tag == self.tag && *id == Some(exposure.id))
    }

    /// Gives your word that the peer is done with an exposure, and revokes its key.
    pub fn revoke(&mut self, exposure: Exposure) -> Result<(), Error> {
        self.own(exposure.tag)?;
        self.tell(Input::Revoke { exposure: exposure.id });
        Ok(())
    }
}
