//! A request that waits for the user's decision.

use std::net::SocketAddr;
use std::sync::Arc;

use verbatim_core::device::{Attachment, ReadDepths};
use verbatim_core::{Rejection, Request};

use crate::handle::Tag;
use crate::mail::{Mail, Mailbox};
use crate::tcp::SharedLine;
use crate::{Instant, Listener, Refused};

/// A peer that asks to connect.
///
/// [Accept](crate::Endpoint::accept) it on any endpoint of the host, on any thread, or reject it.
/// Dropping it rejects. The listener's endpoint must go on being polled meanwhile.
#[derive(Debug)]
#[must_use = "dropping a request rejects it"]
pub struct Incoming(pub(crate) Box<Unanswered>);

#[derive(Debug)]
pub(crate) struct Unanswered {
    pub(crate) request: Request,
    pub(crate) tag: Tag,
    pub(crate) host: usize,
    /// Its socket, if it came over TCP.
    pub(crate) line: Option<SharedLine>,
    /// Who is told the `verdict` on drop, unless their engine knows it already.
    pub(crate) home: Option<Arc<Mailbox>>,
    pub(crate) verdict: Option<Rejection>,
}

impl Incoming {
    /// The listener that it came to.
    pub fn listener(&self) -> Listener {
        Listener { id: self.0.request.listener(), tag: self.0.tag }
    }

    /// The address that it came from.
    pub fn peer(&self) -> SocketAddr {
        self.0.request.arrival().peer
    }

    /// The address that it was sent to.
    pub fn local(&self) -> SocketAddr {
        self.0.request.arrival().local
    }

    /// The device and port that the connection would use.
    pub fn attachment(&self) -> &Attachment {
        &self.0.request.arrival().attachment
    }

    /// The most reads that this side may issue, and the most that it will be asked to serve.
    pub fn read_depths(&self) -> ReadDepths {
        self.0.request.arrival().greeting.reads
    }

    /// The peer's private data. rdma_cm pads it with zeros on InfiniBand and RoCE.
    pub fn private_data(&self) -> &[u8] {
        &self.0.request.arrival().greeting.data
    }

    /// When the listener gives it up, unless its connection is ready by then.
    pub fn deadline(&self) -> Instant {
        self.0.request.deadline()
    }

    /// Rejects it, with private data for the peer.
    ///
    /// # Errors
    ///
    /// If the data is longer than [the transport allows](crate::PrivateDataLimits).
    pub fn reject(mut self, data: impl Into<Vec<u8>>) -> Result<(), Refused<Self>> {
        let rejection = Rejection::Refused(data.into());
        if let Err(error) = self.0.request.check(&rejection) {
            return Err(Refused::new(error, self));
        }
        self.0.verdict = Some(rejection);
        Ok(())
    }

    /// Rejects it in a way that tells a Verbatim peer to try again later.
    pub fn reject_busy(mut self) {
        self.0.verdict = Some(Rejection::Busy);
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        if let Some(home) = &self.home {
            let (listener, id) = (self.request.listener(), self.request.id());
            home.send(Mail::Answer(listener, id, self.verdict.take()));
        }
    }
}
