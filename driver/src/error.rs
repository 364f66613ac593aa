//! Calls that were refused or failed. What ends a connection is a `Cause` instead.

use std::{fmt, io};

use verbatim_core::failure::{Call, Errno, Failure};
use verbatim_core::{ConfigError, Refusal};

/// Why a call did nothing. The message says what is wrong and what to do.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what the variant and its fields mean")]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}: {remedy}", remedy = .0.remedy())]
    Call(Failure),
    #[error("registering {} failed ({}: {}): {}", Size(*length), failure.call.name(), failure.errno, Advice(*failure, *limit))]
    Registration { length: u64, failure: Failure, limit: Option<u64> },
    #[error(
        "the buffer is of another protection domain: allocate it from the connection's own, or call shared_domain before you connect"
    )]
    ForeignBuffer,
    #[error("the protection domain was dropped, or is another host's: keep one from this host")]
    ForeignDomain,
    #[error("the request came to another host: accept it on an endpoint of that one")]
    ForeignRequest,
    #[error(
        "a shared buffer cannot be written: receive, read and expose for writing with a Buffer"
    )]
    ReadOnlyBuffer,
    #[error("a raw connection exposes one buffer at a time: expose each on its own")]
    NotContiguous,
    #[error("{needed} bytes do not fit in {available}: use a larger buffer or a smaller range")]
    OutOfBounds { needed: u64, available: u64 },
    #[error("all {count} buffers of the pool are in use: wait for one, or make a larger pool")]
    PoolExhausted { count: usize },
    #[error("a size or count is zero or too large: memory needs at least a byte, and must fit")]
    BadSize,
    #[error("other buffers share this registration: join or drop them first")]
    StillShared,
    #[error(
        "a channel copies messages, so it cannot use opaque memory: read or write a grant instead"
    )]
    OpaqueBuffer,
    #[error("the buffer starts {offset} bytes into a page: choose an address that does too")]
    PageOffset { offset: u32 },
    #[error("a trace starts at an endpoint's first call: record right after making it, and once")]
    TooLateToRecord,
}

impl Error {
    /// Whether a full work queue refused an operation. A `Writable` event will follow.
    pub const fn is_queue_full(&self) -> bool {
        matches!(self, Self::Refused(Refusal::QueueFull))
    }

    /// Whether a channel, or a full work queue, cannot take this yet. A `Writable` event will follow.
    pub const fn would_block(&self) -> bool {
        matches!(self, Self::Refused(Refusal::QueueFull | Refusal::WouldBlock))
    }

    /// Whether the connection has ended. Its `Ended` event has come or is on its way, so most
    /// programs need do nothing about this error.
    pub const fn is_ended(&self) -> bool {
        matches!(self, Self::Refused(Refusal::Ended | Refusal::PeerClosed))
    }

    pub(crate) const fn out_of_bounds(needed: usize, available: usize) -> Self {
        Self::OutOfBounds { needed: needed as u64, available: available as u64 }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Call(failure)
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::Refused(error.into())
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            _ if error.would_block() => io::ErrorKind::WouldBlock,
            Error::Refused(Refusal::ShutDown) => io::ErrorKind::BrokenPipe,
            _ if error.is_ended() => io::ErrorKind::NotConnected,
            Error::Call(_) | Error::Registration { .. } => io::ErrorKind::Other,
            _ => io::ErrorKind::InvalidInput,
        };
        Self::new(kind, error)
    }
}

struct Size(u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        match units.into_iter().find(|(shift, _)| self.0 > 0 && self.0.trailing_zeros() >= *shift) {
            Some((shift, unit)) => write!(f, "{} {unit}", self.0 >> shift),
            None => write!(f, "{} bytes", self.0),
        }
    }
}

struct Advice(Failure, Option<u64>);

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (Errno::ENOMEM | Errno::EPERM, Some(limit)) = (self.0.errno, self.1) {
            write!(f, "the limit is {}; ", Size(limit))?;
        } else if let Some(obstacle) = self.0.obstacle {
            write!(f, "{obstacle}; ")?;
        }
        f.write_str(self.0.remedy())
    }
}

/// An error, with the value that the call would have taken.
#[derive(derive_more::Debug, derive_more::Display)]
#[debug("Refused {{ error: {error:?}, .. }}")]
#[display("{error}")]
pub struct Refused<T> {
    error: Error,
    value: T,
}

/// `length`, if one operation can move so much.
pub(crate) fn fit(length: u64) -> Result<u32, Error> {
    u32::try_from(length).or(Err(Refusal::TooLong { length, limit: u32::MAX }.into()))
}

impl<T> Refused<T> {
    pub(crate) fn new(error: impl Into<Error>, value: T) -> Self {
        Self { error: error.into(), value }
    }

    /// Why.
    pub const fn error(&self) -> &Error {
        &self.error
    }

    /// The value, as it was given.
    pub fn into_inner(self) -> T {
        self.value
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn map<U>(self, change: impl FnOnce(T) -> U) -> Refused<U> {
        Refused { error: self.error, value: change(self.value) }
    }

    /// Both.
    pub fn into_parts(self) -> (Error, T) {
        (self.error, self.value)
    }
}

impl<T> std::error::Error for Refused<T> {}

/// Drops the value.
impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error
    }
}

/// The operating system's error, with Linux's number wherever this runs.
pub fn failure(call: Call, error: &io::Error) -> Failure {
    let errno = match (error.raw_os_error(), error.kind()) {
        (Some(code), _) if cfg!(target_os = "linux") => Errno(code),
        (_, io::ErrorKind::ConnectionRefused) => Errno::ECONNREFUSED,
        (_, io::ErrorKind::ConnectionReset) => Errno::ECONNRESET,
        (_, io::ErrorKind::AddrInUse) => Errno::EADDRINUSE,
        (_, io::ErrorKind::AddrNotAvailable) => Errno::EADDRNOTAVAIL,
        (_, io::ErrorKind::PermissionDenied) => Errno::EACCES,
        (_, io::ErrorKind::TimedOut) => Errno::ETIMEDOUT,
        (_, io::ErrorKind::HostUnreachable) => Errno::EHOSTUNREACH,
        (_, io::ErrorKind::NetworkUnreachable) => Errno::ENETUNREACH,
        (_, io::ErrorKind::OutOfMemory) => Errno::ENOMEM,
        (_, io::ErrorKind::InvalidInput) => Errno::EINVAL,
        _ => Errno::EIO,
    };
    Failure::new(call, errno)
}
