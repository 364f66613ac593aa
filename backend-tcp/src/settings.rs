//! What a user can choose about the wire.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::Revision;
use crate::protocol::Terms;

/// Keepalive counts in whole seconds, and Linux takes at most 32,767 of them.
const PEER_TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_secs(2)..=Duration::from_secs(12 * 60 * 60);

/// The settings of a [`Tcp`](crate::Tcp) backend, for all its connections.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Settings {
    pub(crate) crc: bool,
    pub(crate) peers_have_extensions: bool,
    pub(crate) revision: Revision,
    pub(crate) frame_payload: u16,
    pub(crate) handshake_timeout: Duration,
    pub(crate) peer_timeout: Duration,
}

impl Settings {
    /// The defaults, which every setter names.
    pub const fn new() -> Self {
        Self {
            crc: false,
            peers_have_extensions: false,
            revision: Revision::Two,
            frame_payload: *Terms::FRAME_PAYLOADS.end(),
            handshake_timeout: Duration::from_secs(10),
            peer_timeout: Duration::from_secs(30),
        }
    }

    /// Asks for a CRC-32C on every frame (off). They are used if either side asks.
    ///
    /// They find damage that TCP's checksum misses, and cost a copy of each byte on each side.
    pub const fn crc(mut self, wanted: bool) -> Self {
        self.crc = wanted;
        self
    }

    /// Says that every peer has RFC 7306, as this backend has and siw has not (off).
    ///
    /// Raw connections then allow atomics and writes with immediate data. A peer that lacks them
    /// would end the connection, and iWARP's handshake does not tell. Channels need no such word.
    pub const fn peers_have_extensions(mut self, known: bool) -> Self {
        self.peers_have_extensions = known;
        self
    }

    /// The revision in which to connect (2). A listener answers each request in its own.
    pub const fn revision(mut self, revision: Revision) -> Self {
        self.revision = revision;
        self
    }

    /// The most payload in a frame that this side sends (64,748), from 128 up.
    ///
    /// Lower it for a peer that wants each frame to fit in one TCP segment.
    pub const fn frame_payload(mut self, bytes: u16) -> Self {
        self.frame_payload = bytes;
        self
    }

    /// How long a peer that has reached a listener may take to send its request (10 s).
    pub const fn handshake_timeout(mut self, timeout: Duration) -> Self {
        self.handshake_timeout = timeout;
        self
    }

    /// How long a peer's host may be silent before its connection ends (30 s), from 2 s to 12 hours.
    ///
    /// A channel's shorter keepalive takes its place. On Linux it also bounds how long a peer may take nothing of what waits for it.
    pub const fn peer_timeout(mut self, timeout: Duration) -> Self {
        self.peer_timeout = timeout;
        self
    }

    /// The `peer_timeout` of a connection that has only so much `patience`.
    pub(crate) fn peer_timeout_for(&self, patience: Option<Duration>) -> Duration {
        patience.map_or(self.peer_timeout, |it| it.clamp(*PEER_TIMEOUTS.start(), self.peer_timeout))
    }

    pub(crate) fn validate(&self) -> Result<(), SettingsError> {
        if !Terms::FRAME_PAYLOADS.contains(&self.frame_payload) {
            Err(SettingsError::FramePayload(self.frame_payload))
        } else if self.handshake_timeout.is_zero() {
            Err(SettingsError::HandshakeTimeout)
        } else if !PEER_TIMEOUTS.contains(&self.peer_timeout) {
            Err(SettingsError::PeerTimeout(self.peer_timeout))
        } else {
            Ok(())
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::new()
    }
}

/// A setting that is out of range.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what is wrong")]
pub enum SettingsError {
    #[error("frame_payload is {0}, and must be in {range:?}", range = Terms::FRAME_PAYLOADS)]
    FramePayload(u16),
    #[error("handshake_timeout must not be zero")]
    HandshakeTimeout,
    #[error("peer_timeout is {0:?}, and must be in {PEER_TIMEOUTS:?}")]
    PeerTimeout(Duration),
}
