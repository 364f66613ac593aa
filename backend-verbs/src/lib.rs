//! Runs Verbatim's actions on real RDMA devices, through libibverbs and librdmacm.
//!
//! [`Verbs`] is the backend to give to an endpoint. It decides nothing: each action becomes the
//! call that it names, and each event is copied, acknowledged and passed on.
//!
//! ```
//! match verbatim_verbs::Verbs::open() {
//!     Ok(verbs) => println!("{:#?}", verbs.devices()),
//!     Err(error) => eprintln!("{error}: {}", error.remedy()),
//! }
//! ```
//!
//! # Libraries
//!
//! Both libraries (rdma-core 32 or later) are loaded when [`Verbs::open`] is first called. So this
//! crate builds with Rust alone, and a program that uses it starts on a host without them.
//!
//! # Threads
//!
//! Calls that can block run on threads that start on demand and end when idle, and report back as
//! late results. Those that can wait for a peer have a pool of their own
//! ([`Verbs::with_workers`]), so dead peers hold up neither registrations nor the teardown of
//! other connections. These threads block every signal.
//!
//! # Fork
//!
//! What a process has opened stays its own. In a forked child, every call on an inherited backend,
//! domain or region fails, and dropping them leaves the parent's objects alone. Before Linux 5.12,
//! a process that forks must set `RDMAV_FORK_SAFE=1`, or the parent can lose its registered pages.

mod backend;
mod cm;
mod completions;
mod device;
mod error;
mod fork;
mod handle;
mod host;
mod id;
mod mail;
mod post;
mod queue_pair;
mod region;
mod survey;
mod sys;
mod workers;

pub use backend::Verbs;
pub use error::OpenError;
pub use host::locked_memory_limit;
pub use survey::{KernelDevice, Survey};
