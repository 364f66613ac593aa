//! The limits of what an engine shares.

use crate::settings::{setters, settings};
use crate::work::WorkId;

settings! {
    /// The settings of an [`Engine`](super::Engine). Values out of range are clamped.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
    #[must_use]
    pub struct EngineConfig {
        pub(super) max_connections: u32 = 65_536,
        pub(super) first_queue_entries: u32 = 4096,
        pub(super) max_queue_entries: u32 = 262_144,
        pub(super) max_completion_queues: u32 = 1024,
    }
}

impl EngineConfig {
    setters! {
        /// How many connections may exist, closed ones included until they are removed (65,536).
        max_connections(limit: u32) => max_connections = limit;
        /// The entries of a device's first completion queue (4,096), and the most of any (262,144).
        ///
        /// Connections share a queue while it has an entry for every slot of their work queues. Each
        /// further queue is four times the size, as far as the device allows.
        completion_queue_entries(first: u32, max: u32) => first_queue_entries = first, max_queue_entries = max;
        /// How many completion queues may exist (1,024). An attempt that finds no room in them fails.
        max_completion_queues(limit: u32) => max_completion_queues = limit;
    }

    pub(super) fn connection_limit(&self) -> u32 {
        self.max_connections.min(WorkId::SHARED)
    }
}
