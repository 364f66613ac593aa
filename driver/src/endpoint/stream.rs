//! A channel's byte stream, in the shape of a non-blocking socket.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};

use verbatim_core::channel::{Input, Reply};

use super::Endpoint;
use super::reach::Bytes;
use crate::backend::Backend;

use crate::{Connection, Error, Refusal};

/// The byte stream of one channel, from [`Endpoint::stream`]. It is independent of the messages.
///
/// | a call | fails with | when |
/// |---|---|---|
/// | either | `WouldBlock` | it must wait for [`Readable`](crate::Event::Readable) or [`Writable`](crate::Event::Writable) |
/// | read | `ConnectionReset` | all that arrived is read, and the channel broke before the stream ended |
/// | write | `BrokenPipe` | the stream is shut down, or the channel is closing or has ended |
/// | either | `Unsupported` | the reader's stream budget is zero, or the channel reconnects |
///
/// A read gives zero at the end of the stream: after the peer's shutdown, or its goodbye.
#[derive(Debug)]
pub struct Stream<'a, B: Backend> {
    endpoint: &'a mut Endpoint<B>,
    channel: Connection,
}

impl<B: Backend> Endpoint<B> {
    /// The byte stream of a channel. It costs nothing, so make one wherever you need it.
    pub const fn stream(&mut self, channel: Connection) -> Stream<'_, B> {
        Stream { endpoint: self, channel }
    }
}

impl<B: Backend> Stream<'_, B> {
    /// Ends the outgoing stream, behind all that was written. The other direction goes on.
    ///
    /// # Errors
    ///
    /// As for a write. Doing it twice is no error.
    pub fn shutdown(&mut self) -> io::Result<()> {
        let input = Input::EndStream { connection: self.channel.id };
        self.call(input, Bytes::None, ErrorKind::BrokenPipe).map(drop)
    }

    /// Succeeds once the peer's channel has all that was written, and the end if that was.
    ///
    /// # Errors
    ///
    /// `WouldBlock` until then, and [`Writable`](crate::Event::Writable) says when to ask again.
    /// `BrokenPipe` if the channel has ended without that being known.
    pub fn delivered(&mut self) -> io::Result<()> {
        let input = Input::Sync { connection: self.channel.id };
        self.call(input, Bytes::None, ErrorKind::BrokenPipe).map(drop)
    }

    fn put(&mut self, length: usize, bytes: Bytes<'_, '_>) -> io::Result<usize> {
        let input = Input::Write { connection: self.channel.id, length: clamp(length) };
        self.call(input, bytes, ErrorKind::BrokenPipe)
    }

    fn call(&mut self, input: Input, bytes: Bytes<'_, '_>, ended: ErrorKind) -> io::Result<usize> {
        let endpoint = &mut *self.endpoint;
        let reply = endpoint.own(self.channel.tag).and_then(|()| endpoint.ask(input, bytes));
        let (kind, refusal) = match reply {
            Ok(Reply::Count(count)) => return Ok(count as usize),
            Ok(_) => return Ok(0),
            // This one is routine, so it does not allocate.
            Err(Refusal::WouldBlock) => return Err(ErrorKind::WouldBlock.into()),
            Err(it @ (Refusal::Ended | Refusal::PeerClosed | Refusal::StreamEnded)) => (ended, it),
            Err(it @ Refusal::NoStream) => (ErrorKind::Unsupported, it),
            Err(other) => (ErrorKind::InvalidInput, other),
        };
        Err(io::Error::new(kind, Error::from(refusal)))
    }
}

fn clamp(length: usize) -> u32 {
    u32::try_from(length).unwrap_or(u32::MAX)
}

impl<B: Backend> io::Read for Stream<'_, B> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.read_vectored(&mut [IoSliceMut::new(bytes)])
    }

    fn read_vectored(&mut self, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let length = clamp(slices.iter().map(|slice| slice.len()).sum());
        let input = Input::Read { connection: self.channel.id, length };
        self.call(input, Bytes::Sinks(slices), ErrorKind::ConnectionReset)
    }
}

impl<B: Backend> io::Write for Stream<'_, B> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.put(bytes.len(), Bytes::Slice(bytes))
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let length = slices.iter().fold(0_usize, |sum, slice| sum.saturating_add(slice.len()));
        self.put(length, Bytes::Slices(slices))
    }

    /// Posts what credit allows now, instead of at the next turn of polling. Like a socket's, it
    /// never waits: [`delivered`](Self::delivered) says when the peer has it.
    fn flush(&mut self) -> io::Result<()> {
        self.endpoint.flush();
        Ok(())
    }
}
