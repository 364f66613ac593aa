//! The limits of what an engine shares.

use crate::work::WorkId;

/// The settings of an [`Engine`](super::Engine). Values out of range are clamped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[must_use]
pub struct EngineConfig {
    pub(super) max_connections: u32,
    pub(super) first_queue_entries: u32,
    pub(super) max_queue_entries: u32,
    pub(super) max_completion_queues: u32,
}

impl EngineConfig {
    /// The defaults, which every setter names.
    pub const fn new() -> Self {
        Self {
            max_connections: 65_536,
            first_queue_entries: 4096,
            max_queue_entries: 262_144,
            max_completion_queues: 1024,
        }
    }

    /// How many connections may exist, closed ones included until they are removed (65,536).
    pub const fn max_connections(mut self, limit: u32) -> Self {
        self.max_connections = limit;
        self
    }

    /// The entries of a device's first completion queue (4,096), and the most of any (262,144).
    ///
    /// Connections share a queue while it has an entry for every slot of their work queues. Each
    /// further queue is four times the size, as far as the device allows.
    pub const fn completion_queue_entries(mut self, first: u32, max: u32) -> Self {
        self.first_queue_entries = first;
        self.max_queue_entries = max;
        self
    }

    /// How many completion queues may exist (1,024). An attempt that finds no room in them fails.
    pub const fn max_completion_queues(mut self, limit: u32) -> Self {
        self.max_completion_queues = limit;
        self
    }

    pub(super) fn connection_limit(&self) -> u32 {
        self.max_connections.min(WorkId::SLOTS)
    }
}

impl Default for EngineConfig {
    fn default() -> Self {
        Self::new()
    }
}
