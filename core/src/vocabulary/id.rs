//! Names for things.
//!
//! The machines name connections, attempts and listeners by slot and generation, so a name that
//! outlives its subject matches nothing. The executor names what it creates (devices, domains,
//! completion queues, regions, requests) with numbers that it never reuses.

use derive_more::{Debug, Display};

macro_rules! slot_id {
    ($(#[$doc:meta])* $name:ident, $letter:literal) => {
        $(#[$doc])*
        #[derive(Debug, Display, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[display("{}{}.{}", $letter, self.0, self.1)]
        #[debug("{self}")]
        pub struct $name(u32, u32);

        impl $name {
            /// The id of the `generation`th occupant of `slot`.
            pub const fn new(slot: u32, generation: u32) -> Self {
                Self(slot, generation)
            }

            /// A small number that no other live id of this kind has: an index for a side table.
            pub const fn slot(self) -> usize {
                self.0 as usize
            }

            /// Tells this occupant of the slot from earlier and later ones.
            pub const fn generation(self) -> u32 {
                self.1
            }
        }
    };
}

slot_id!(
    /// The user's handle on a connection. It stays the same across attempts.
    ConnectionId, "c"
);
slot_id!(
    /// One attempt to connect, with its own rdma_cm id and queue pair.
    ///
    /// An attempt has its connection's slot, and starts only once the one before it is released.
    AttemptId, "a"
);
slot_id!(
    /// The user's handle on a listener.
    ListenerId, "l"
);

/// A shared receive queue of one engine. Its number recurs only after four million others.
#[derive(Debug, Display, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[display("q{_0}")]
#[debug("{self}")]
pub struct SharedQueueId(pub u32);

macro_rules! executor_id {
    ($(#[$doc:meta])* $name:ident($raw:ty)) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        pub struct $name(pub $raw);
    };
}

executor_id!(
    /// A device, the same for every endpoint of a host. One that is removed and comes back is new.
    DeviceId(u32)
);
executor_id!(
    /// A protection domain, usable by every endpoint of a host.
    DomainId(u64)
);
executor_id!(
    /// A memory registration, usable by every endpoint of a host.
    RegionId(u64)
);
executor_id!(
    /// A completion queue of one endpoint.
    CompletionQueueId(u32)
);
executor_id!(
    /// An incoming request that nobody has adopted yet. Any endpoint of the host may adopt it.
    RequestId(u64)
);

/// Ties an action to its one result. An executor hands it back unchanged.
///
/// It displays as `a0.1/7`, `l0.0/2`, `q0/1`, `engine/1` or `executor/0`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{owner}/{step}")]
pub struct Ticket {
    /// Who waits for the result.
    pub owner: Owner,
    /// Which of its owner's actions this is. A number recurs only after its result has come.
    pub step: u64,
}

/// Who waits for an action's result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[display(rename_all = "lowercase")]
pub enum Owner {
    /// An attempt.
    Attempt(AttemptId),
    /// A listener.
    Listener(ListenerId),
    /// The engine itself.
    Engine,
    /// The executor, for work of its own. The machines never issue or expect this one.
    Executor,
    /// A shared receive queue.
    SharedQueue(SharedQueueId),
}
