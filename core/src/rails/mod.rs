//! One peer over several pairs of ports, each of which is a channel: a *rail*.
//!
//! [`pairs`] says which to connect, [`Spread`] which rail moves each piece of a batch, and [`Greeting`]
//! and [`Note`] what the two ends tell each other. `docs/wire-protocol.md` has the bytes.

mod pairs;
mod spread;
mod wire;

pub use pairs::{MAX_RAILS, Pair, addresses, pairs};
pub use spread::{Item, Spread, Verdict};
pub use wire::{Greeting, Note};

use crate::channel::RemoteHandle;

/// How many things one side can share with one peer.
pub const MAX_SHARES: u16 = 256;

/// A name for all of share `index` that holds on every rail, from its grant on one.
pub const fn name_share(session: u64, index: u16, grant: RemoteHandle) -> RemoteHandle {
    grant.renamed(index, session as u32)
}

/// The share that `handle` claims to be a part of.
pub const fn share_of(handle: RemoteHandle) -> u16 {
    handle.name().0
}

/// The part of a share's `grant` on some rail that `handle` stands for, if it is of this session.
pub fn locate(session: u64, handle: RemoteHandle, grant: RemoteHandle) -> Option<RemoteHandle> {
    let (_, key, offset) = handle.name();
    grant.slice(offset, handle.len()).filter(|_| key == session as u32)
}
