//! Channels: messages, tags and a byte stream on top of a raw connection.
//!
//! A connection whose [`Config`](crate::Config) has a [`ChannelConfig`] is a channel. The engine
//! then keeps its `Setup`, `Completed`, `Exposed` and `Revoked` events for the channel machine,
//! which uses the connection through the same inputs as any other protocol.
//!
//! The machine never holds a user's buffer or a pinned byte. Whoever runs it has three duties:
//!
//! 1. Pass channel inputs to [`Engine::handle_channel`](crate::Engine::handle_channel), with the
//!    [`Memory`] to copy payloads through.
//! 2. After every input of any kind, answer each [`Need`].
//! 3. Before posting work requests, send [`Input::Flush`] if the engine wants it.
//!
//! [`credit`] and [`matcher`] also work alone, for a protocol of your own.

mod config;
pub mod credit;
mod event;
mod input;
mod machine;
pub mod matcher;
mod memory;
mod message;
mod parts;
mod remote;
pub mod wire;

pub use config::ChannelConfig;
pub use event::Event;
pub use input::{Input, Need, Reply};
pub(crate) use machine::Channels;
pub use memory::{Block, Key, Memory, NoMemory, Place};
pub use message::{Claim, Copied, Envelope, Fate, Fates, Filter, ReceiveError, Undelivered};
pub use remote::RemoteHandle;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
