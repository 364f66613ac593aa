//! What the user asks of a listener.

use core::net::SocketAddr;
use core::time::Duration;

use crate::path::PathPolicy;
use crate::settings::{setters, settings};
use crate::{ConfigError, Setting, Target};

/// How peers reach a listener.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Setup {
    /// Through rdma_cm, which adds nothing of Verbatim's to the wire.
    #[default]
    Cm,
    /// Out of band, over TCP or its simulation. iWARP cannot connect this way.
    Carrier,
}

impl Setup {
    /// The target that reaches such a listener at `address`.
    pub const fn target(self, address: SocketAddr) -> Target {
        match self {
            Self::Cm => Target::Cm(address),
            Self::Carrier => Target::Carrier(address),
        }
    }

    /// The target that reaches such a listener at any of `addresses`: see [`Target::Any`].
    pub fn any(self, addresses: impl IntoIterator<Item = SocketAddr>) -> Target {
        Target::Any(self, addresses.into_iter().collect())
    }
}

settings! {
    /// The settings of a listener.
    #[derive(Debug, Clone, PartialEq, Eq, Hash)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
    #[must_use]
    pub struct ListenConfig {
        pub(super) setup: Setup = Setup::Cm,
        pub(super) backlog: u32 = 1024,
        pub(super) max_pending: u32 = 1024,
        pub(super) timeout: Duration = Duration::from_secs(10),
        #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "crate::text::unset"))]
        pub(super) path: PathPolicy = PathPolicy::new(),
    }
}

impl ListenConfig {
    setters! {
        /// How peers reach it (rdma_cm).
        setup(setup: Setup) => setup = setup;
        /// How many requests the kernel keeps until they are fetched (1,024, which is also its cap).
        backlog(requests: u32) => backlog = requests;
        /// How many connections may be half open, accepted or not (1,024). More are rejected as busy.
        max_pending(requests: u32) => max_pending = requests;
        /// How long a connection may be half open, from the peer's first word to `Ready` (10 s).
        timeout(timeout: Duration) => timeout = timeout;
    }

    /// Which ports and GIDs to offer over the carrier (all).
    pub fn path(mut self, policy: PathPolicy) -> Self {
        self.path = policy;
        self
    }

    /// Checks the values.
    pub fn validate(&self) -> Result<(), ConfigError> {
        if self.timeout.is_zero() {
            return Err(ConfigError::ZeroTimeout);
        }
        Setting::Backlog.check(self.backlog, 1..=65_535)?;
        Setting::MaxPending.check(self.max_pending, 1..=1 << 20)
    }
}
