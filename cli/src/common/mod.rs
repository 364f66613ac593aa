//! What the subcommands share.

mod address;
mod arguments;
mod backend;
mod event_loop;
mod failure;
mod output;
mod payload;
mod record;
mod request;
pub mod scout;
mod stop;
mod timings;
mod venue;

pub use address::{Address, resolve};
pub use arguments::{Setup, seconds};
pub use backend::BackendKind;
pub use event_loop::EventLoop;
pub use failure::{Context, Failure, Result};
pub use output::{Output, Text};
pub use payload::payload_for;
pub use record::Record;
pub use request::{Request, Service};
pub use stop::Stop;
pub use timings::{Summary, Timings};
pub use venue::{Client, Route, visit};
