//! Moving bytes between a socket and a stream.

use std::io;
use std::sync::Arc;

use verbatim_rdma::backend::work::{Completion, Segment, Status, WorkRequest};

use crate::host::Domain;
use crate::protocol::{Break, Completions, Stream};
use crate::socket::Socket;

/// A connection's share of one round, beside one write.
const READS_PER_TURN: usize = 16;
const READ_AHEAD: usize = 64 << 10;
/// A frame this long is probably followed by another. Then a read takes only the next head beyond
/// it, so that the next payload too goes straight to its place.
const BULK: usize = 8 << 10;
const TRAILER_AND_HEAD: usize = 32;

/// Buffers that hold nothing between calls, so that all connections of a backend share them.
#[derive(Debug)]
pub(crate) struct Scratch {
    incoming: Box<[u8]>,
    outgoing: Vec<u8>,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        Self { incoming: vec![0; READ_AHEAD].into(), outgoing: Vec::new() }
    }
}

/// Why a connection is over.
#[derive(Debug)]
pub(crate) enum End {
    Broken(Break),
    /// The socket has failed, or the peer has closed it.
    Lost(io::Error),
}

#[derive(Debug)]
pub(crate) struct QueuePair {
    domain: Arc<Domain>,
    /// `None` in the error state.
    stream: Option<Stream>,
    /// Why a write has failed. What the peer sent before that is still to be read.
    cut_off: Option<io::Error>,
}

impl QueuePair {
    pub(crate) fn new(domain: Arc<Domain>) -> Self {
        domain.write().join();
        Self { domain, stream: Some(Stream::default()), cut_off: None }
    }

    pub(crate) const fn stream(&mut self) -> Option<&mut Stream> {
        self.stream.as_mut()
    }

    pub(crate) fn post(&mut self, work: &WorkRequest, with: &[Segment], done: &mut Completions) {
        match &mut self.stream {
            Some(stream) => stream.post(work, with),
            None => done.push_back(Completion::new(work.id, Status::FLUSHED)),
        }
    }

    /// Reads for one turn, and says whether anything came.
    pub(crate) fn read(
        &mut self,
        socket: &mut Socket,
        scratch: &mut Scratch,
        completions: &mut Completions,
    ) -> Result<bool, End> {
        let Some(stream) = &mut self.stream else { return Ok(false) };
        let mut came = false;
        for _ in 0..READS_PER_TURN {
            if !socket.readable {
                break;
            }
            let regions = self.domain.read();
            let place = stream.destination(&regions).map_err(End::Broken)?;
            let ahead = if stream.frame_length() >= BULK { TRAILER_AND_HEAD } else { READ_AHEAD };
            let count = (socket.read(place.as_ref(), &mut scratch.incoming[..ahead]))
                .map_err(|error| End::Lost(self.cut_off.take().unwrap_or(error)))?;
            let placed = place.map_or(0, |window| window.range().len().min(count));
            stream.placed(placed);
            let rest = &scratch.incoming[..count - placed];
            stream.receive(rest, &regions, completions).map_err(End::Broken)?;
            came |= count > 0;
        }
        // A socket whose write has failed is read to its end, which raises no further edge.
        self.cut_off.take_if(|_| !socket.readable).map_or(Ok(came), |error| Err(End::Lost(error)))
    }

    /// Writes once.
    pub(crate) fn write(
        &mut self,
        socket: &mut Socket,
        scratch: &mut Scratch,
        completions: &mut Completions,
    ) -> Result<(), End> {
        let can_write = self.can_write(socket);
        let Some(stream) = self.stream.as_mut().filter(|_| can_write) else { return Ok(()) };
        let regions = self.domain.read();
        let transmitted = stream.transmit(&regions, &mut scratch.outgoing, completions, |output| {
            socket.write_vectored(output).unwrap_or_else(|error| {
                (self.cut_off, socket.readable, socket.hung_up) = (Some(error), true, true);
                0
            })
        });
        transmitted.map_err(End::Broken)
    }

    pub(crate) fn can_write(&self, socket: &Socket) -> bool {
        socket.writable
            && self.cut_off.is_none()
            && self.stream.as_ref().is_some_and(Stream::wants_to_transmit)
    }

    /// Moves to the error state, and returns the last bytes for the peer.
    pub(crate) fn fail(&mut self, broken: Option<&Break>, done: &mut Completions) -> Vec<u8> {
        self.stream.take().map(|stream| stream.close(broken, done)).unwrap_or_default()
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        self.domain.write().leave();
    }
}
