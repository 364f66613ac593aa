//! RDMA with no device: iWARP over an ordinary socket.
//!
//! [`Tcp`] is a backend that needs no device, kernel module or privilege. It speaks the standard
//! protocols (MPA, DDP and RDMAP), so its peer can be another `Tcp` or the kernel's `siw`.
//!
//! ```
//! use verbatim_rdma::{Endpoint, Event, ListenConfig};
//! use verbatim_tcp::Tcp;
//!
//! let mut endpoint = Endpoint::new(Tcp::open()?)?;
//! endpoint.listen("127.0.0.1:0".parse()?, ListenConfig::new())?;
//! assert!(matches!(endpoint.wait(None), Some(Event::Listening { .. })));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Progress
//!
//! There is no NIC and no thread: all the work is done inside the endpoint's polls. So **a peer's
//! reads and writes advance only while this side's endpoint is driven**, although they give it no
//! event. The endpoint becomes ready whenever there is such work.
//!
//! # Memory
//!
//! The CPU makes every transfer, so it must be able to read and write all that is registered.
//! Nothing is pinned. Keys and addresses are random, and every access is checked against key,
//! domain, rights and range. Once a deregistration has returned, no transfer touches that memory.
//!
//! # Fork
//!
//! A forked child must not use what it has inherited. Dropping it leaves the parent's alone.

mod attempt;
mod backend;
mod context;
mod host;
mod listener;
mod memory;
#[doc(hidden)]
pub mod protocol;
mod queue_pair;
mod request;
mod settings;
mod socket;
mod sockets;

pub use backend::Tcp;
pub use protocol::mpa::Revision;
pub use settings::{Settings, SettingsError};
