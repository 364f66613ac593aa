//! The user's names for what an endpoint holds.
//!
//! Handles are plain values. One that is out of date, or from another endpoint, is refused.

use std::sync::atomic::{AtomicU32, Ordering};

use verbatim_core::id::{ConnectionId, ListenerId};
use verbatim_core::{ExposureId, OperationId};

/// Tells the endpoints of a process apart. It is never shown, so output does not depend on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Tag(u32);

impl Tag {
    pub(crate) fn fresh() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident($id:ty) $({ $($field:ident: $type:ty),* })?) => {
        $(#[$doc])*
        #[derive(derive_more::Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[debug("{:?}", self.id)]
        pub struct $name {
            pub(crate) id: $id,
            pub(crate) tag: Tag,
            $($(pub(crate) $field: $type,)*)?
        }
    };
}

handle!(
    /// A connection, across all its attempts. It lasts until it is [removed](crate::Endpoint::remove).
    #[derive(derive_more::Display)]
    #[display("{}", self.id)]
    Connection(ConnectionId)
);
handle!(
    /// A listener. It lasts until its [`ListenerClosed`](crate::Event::ListenerClosed).
    #[derive(derive_more::Display)]
    #[display("{}", self.id)]
    Listener(ListenerId)
);
handle!(
    /// An accepted operation, to cancel it or give it a deadline.
    Operation(Subject)
);
handle!(
    /// A buffer that is open to a peer, to reach it or revoke it.
    Exposure(ExposureId) { key: u32 }
);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Subject {
    Raw { id: OperationId, connection: ConnectionId, key: u32 },
    Channel(Pass),
    Batch(u64),
}

/// Names an operation on a channel. Its key is used again at once, and its serial number not for a long time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Pass {
    pub(crate) key: verbatim_core::channel::Key,
    pub(crate) serial: u32,
}

impl Connection {
    /// Its name in logs and traces. [`slot`](ConnectionId::slot) can index a table of your own.
    pub const fn id(self) -> ConnectionId {
        self.id
    }
}

impl Listener {
    /// Its name in logs and traces.
    pub const fn id(self) -> ListenerId {
        self.id
    }
}
