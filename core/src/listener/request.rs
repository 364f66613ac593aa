//! A peer's request, and the ways to turn it down.

use alloc::vec::Vec;

use crate::handshake::Descriptor;
use crate::id::{ListenerId, RequestId};
use crate::notice::Arrival;
use crate::path::Path;
use crate::time::Instant;
use crate::{ConfigError, PrivateDataLimits};

/// A peer that asks to connect. Start a connection toward it, or have its listener reject it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Request {
    pub(super) listener: ListenerId,
    pub(super) id: RequestId,
    pub(crate) arrival: Arrival,
    pub(super) deadline: Instant,
    /// Over the carrier: the local path that the peer chose, and the peer's descriptor.
    pub(super) half: Option<(Path, Descriptor)>,
}

impl Request {
    /// The listener that it came to.
    pub const fn listener(&self) -> ListenerId {
        self.listener
    }

    /// The executor's name for it.
    pub const fn id(&self) -> RequestId {
        self.id
    }

    /// Its addresses, port, read depths and private data.
    pub const fn arrival(&self) -> &Arrival {
        &self.arrival
    }

    /// When it is given up, unless its connection is ready by then.
    pub const fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Checks that `rejection` fits the transport that the request came over.
    pub fn check(&self, rejection: &Rejection) -> Result<(), ConfigError> {
        rejection.check(PrivateDataLimits::of(self.arrival.attachment.transport))
    }

    pub(crate) const fn half(&self) -> Option<(Path, Descriptor)> {
        self.half
    }
}

/// A listener's no.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Rejection {
    /// The program does not want this connection, and says why in private data.
    Refused(#[cfg_attr(feature = "serde", serde(with = "crate::text::hex"))] Vec<u8>),
    /// Not now. A Verbatim peer knows that it may try again.
    Busy,
}

impl Rejection {
    pub(super) fn check(&self, limits: PrivateDataLimits) -> Result<(), ConfigError> {
        match self {
            Self::Refused(data) => PrivateDataLimits::check(data, limits.reject),
            Self::Busy => Ok(()),
        }
    }
}
