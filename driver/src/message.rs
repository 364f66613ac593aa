//! The machine's descriptions of messages, with this endpoint's handles in them.

use verbatim_core::channel as machine;

use crate::handle::Tag;
use crate::{Connection, Interruption};

/// Which messages a receive or a probe takes.
#[derive(Clone, Copy, PartialEq, Eq, Hash, derive_more::Debug)]
#[must_use]
#[debug("{inner:?}")]
pub struct Filter {
    pub(crate) inner: machine::Filter,
    pub(crate) owner: Option<Tag>,
}

impl Filter {
    /// Every message, from any channel of the endpoint.
    pub const ANY: Self = Self::masked(0, 0);

    /// Messages with exactly this tag, from any channel of the endpoint.
    #[inline]
    pub const fn tag(tag: u64) -> Self {
        Self::masked(tag, u64::MAX)
    }

    /// Messages whose tag equals `tag` in the bits that are set in `mask`.
    #[inline]
    pub const fn masked(tag: u64, mask: u64) -> Self {
        Self { inner: machine::Filter::masked(tag, mask), owner: None }
    }

    /// The same, from one channel only.
    #[inline]
    pub const fn on(self, connection: Connection) -> Self {
        Self { inner: self.inner.on(connection.id), owner: Some(connection.tag) }
    }

    /// The one channel that it names, if any.
    pub fn connection(self) -> Option<Connection> {
        Some(Connection { id: self.inner.connection()?, tag: self.owner? })
    }

    /// Whether it takes the message in `envelope`.
    pub fn takes(self, envelope: Envelope) -> bool {
        self.inner.takes(envelope.inner) && self.owner.is_none_or(|it| it == envelope.owner)
    }
}

/// All about a message but its bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash, derive_more::Debug)]
#[debug("{inner:?}")]
pub struct Envelope {
    pub(crate) inner: machine::Envelope,
    pub(crate) owner: Tag,
}

impl Envelope {
    /// The channel that it came on.
    #[inline]
    pub const fn connection(self) -> Connection {
        Connection { id: self.inner.connection(), tag: self.owner }
    }

    /// The sender's tag.
    #[inline]
    pub const fn tag(self) -> u64 {
        self.inner.tag()
    }

    /// Its length in bytes.
    pub const fn len(self) -> usize {
        self.inner.len()
    }

    /// Whether it has no bytes.
    pub const fn is_empty(self) -> bool {
        self.inner.is_empty()
    }
}

/// A message that has been set aside, so that no other receive can take it.
///
/// It counts against its sender's budget until it is received or given back, or its channel is
/// removed.
#[derive(Clone, Copy, PartialEq, Eq, Hash, derive_more::Debug)]
#[must_use = "a claimed message stays set aside until it is received or given back"]
#[debug("{inner:?}")]
pub struct Claim {
    pub(crate) inner: machine::Claim,
    pub(crate) owner: Tag,
}

impl Claim {
    /// What was claimed.
    pub const fn envelope(self) -> Envelope {
        Envelope { inner: self.inner.envelope(), owner: self.owner }
    }
}

/// Why a receive brought no message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum ReceiveError {
    /// The message is longer than the buffer, and still waits in its place. The envelope has its
    /// length: receive it into more room, or [discard](crate::Endpoint::discard) it.
    #[error("{}", machine::ReceiveError::Truncated(.0.inner))]
    Truncated(Envelope),
    /// The channel broke before this large message was fetched from its sender.
    #[error("{}", machine::ReceiveError::Lost(.0.inner))]
    Lost(Envelope),
    /// The one channel that it waited for has no such message, and will bring no more.
    #[error("{}", machine::ReceiveError::Closed)]
    Closed,
    /// It was cancelled or late, and has consumed nothing.
    #[error(transparent)]
    Interrupted(Interruption),
}

impl ReceiveError {
    pub(crate) const fn new(error: machine::ReceiveError, owner: Tag) -> Self {
        match error {
            machine::ReceiveError::Truncated(inner) => Self::Truncated(Envelope { inner, owner }),
            machine::ReceiveError::Lost(inner) => Self::Lost(Envelope { inner, owner }),
            machine::ReceiveError::Interrupted(reason) => Self::Interrupted(reason),
            _ => Self::Closed,
        }
    }

    /// The message that it met, if any.
    pub const fn envelope(self) -> Option<Envelope> {
        match self {
            Self::Truncated(envelope) | Self::Lost(envelope) => Some(envelope),
            Self::Closed | Self::Interrupted(_) => None,
        }
    }
}
