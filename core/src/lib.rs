//! An RDMA connection as a pure state machine.
//!
//! Nothing here reads a clock, draws a random number, follows a pointer or calls a device. Input
//! goes in; actions and events come out; the same input always gives the same output. Most programs
//! want `verbatim-rdma`, which wraps this crate in a safe API. Use it directly to run the actions on
//! verbs code of your own.
//!
//! An [`Engine`] runs many connections and listeners. A [`Connection`] also works alone.
//!
//! ```
//! use verbatim_core::action::{Action, Outcome};
//! use verbatim_core::failure::{Call, Errno, Failure};
//! use verbatim_core::time::{Instant, Wake};
//! use verbatim_core::{Config, Engine, EngineConfig, Event, Input, Reply, Target};
//!
//! // Your verbs code goes here. This host has no device.
//! fn execute(_: Action) -> Outcome {
//!     Err(Failure::new(Call::CreateId, Errno::ENODEV))
//! }
//!
//! let mut engine = Engine::new(EngineConfig::new(), 7);
//! let target = Target::Cm("192.0.2.1:7471".parse()?);
//! engine.handle(Input::Tick { now: Instant::ZERO })?;
//! engine.handle(Input::Open { config: Box::new(Config::new()), target: Some(target) })?;
//!
//! let mut ended = None;
//! while engine.wake() == Wake::Now {
//!     while let Some((ticket, action)) = engine.poll_action() {
//!         engine.handle(Input::Outcome { ticket, outcome: execute(action) })?;
//!     }
//!     while let Reply::Post(batch) = engine.handle(Input::Flush)? {
//!         println!("post {} work requests", batch.len());
//!     }
//!     while let Some(event) = engine.poll_event() {
//!         if let Event::Ended { cause, .. } = event {
//!             ended = Some(cause.to_string());
//!         }
//!     }
//!     // A real loop also feeds `Input::Notice`, `Input::Completion` and `Input::Tick`.
//! }
//! assert_eq!(ended.unwrap(), "rdma_create_id failed (ENODEV, no such device)");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Panics
//!
//! No input panics, in any state or order. Misuse is a [`Refusal`], and changes nothing.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod address;
pub mod calls;
mod cause;
pub mod channel;
mod config;
mod connection;
mod engine;
mod event;
mod fifo;
pub mod handshake;
mod listener;
mod operation;
pub mod path;
mod queue;
pub mod rails;
mod random;
mod redact;
mod refusal;
mod retry;
mod settings;
mod table;
#[cfg(feature = "serde")]
mod text;
mod timers;
mod vocabulary;

pub use cause::{Cause, RejectReason};
pub use config::{Config, ConfigError, PrivateDataLimits, Setting};

pub use connection::{Connection, Handled, Info, Resource, Resources, Role, State, Step, Target};
pub use engine::{Engine, EngineConfig, Input, Poster, Reply};
pub use event::{Event, Outbox};
pub use listener::{ListenConfig, Listener, Rejection, Request, Setup};
pub use operation::{ExposureId, Interruption, OperationId, Transfer, Work, WorkError};
pub use queue::{SharedQueue, SharedQueueConfig};
pub use random::Random;
pub use redact::Redactor;
pub use refusal::Refusal;
pub use retry::{Backoff, RetryPolicy};
pub use vocabulary::{action, carrier, device, failure, id, notice, time};

/// The data path: work requests on their way to a device, and completions on their way back.
pub mod work {
    pub use crate::queue::{Batch, Slot};
    pub use crate::vocabulary::work::*;
}
