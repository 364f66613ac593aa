//! An RDMA connection that you can trust, for mio loops.
//!
//! An [`Endpoint`] owns connections and listeners on one [`Backend`](backend::Backend): real
//! devices from `verbatim-verbs`, a socket from `verbatim-tcp`, or simulated devices from
//! `verbatim-mock`. You call it, and poll it for [`Event`]s. It never calls you, and it adds
//! nothing to the wire.
//!
//! ```
//! use std::error::Error;
//! use std::net::SocketAddr;
//!
//! use verbatim_rdma::backend::Backend;
//! use verbatim_rdma::{Buffers, Config, Endpoint, Event, Opcode};
//!
//! /// Sends a greeting, and returns the answer.
//! fn greet(backend: impl Backend, server: SocketAddr) -> Result<Vec<u8>, Box<dyn Error>> {
//!     let mut endpoint = Endpoint::new(backend)?;
//!     let (mut poll, mut ready) = (mio::Poll::new()?, mio::Events::with_capacity(16));
//!     poll.registry().register(&mut endpoint, mio::Token(0), mio::Interest::READABLE)?;
//!
//!     endpoint.connect(server, Config::new())?;
//!     let mut answer = Err("no answer".into());
//!     loop {
//!         poll.poll(&mut ready, None)?;
//!         while let Some(event) = endpoint.poll_event() {
//!             match event {
//!                 Event::Setup { connection, domain, .. } => {
//!                     let pool = domain.pool(4096, 2)?;
//!                     endpoint.receive(connection, pool.allocate()?, 0)?;
//!                     endpoint.send(connection, pool.copy_of(b"hello")?, 0)?;
//!                     endpoint.proceed(connection)?;
//!                 }
//!                 Event::Completed {
//!                     connection,
//!                     opcode: Opcode::Receive,
//!                     result: Ok(_),
//!                     buffers: Buffers::One(message),
//!                     ..
//!                 } => {
//!                     answer = Ok(message.to_vec());
//!                     endpoint.close(connection)?;
//!                 }
//!                 Event::Ended { cause, .. } if answer.is_err() => answer = Err(cause.into()),
//!                 Event::Released { .. } => return answer,
//!                 _ => {}
//!             }
//!         }
//!     }
//! }
//! ```
//!
//! # Memory
//!
//! An operation owns its [`Buffer`], and its one final event gives it back: never because of a
//! timeout, a cancel or a drop, but only once the device cannot touch it. So this does not compile:
//!
//! ```compile_fail,E0382
//! # use verbatim_rdma::{Buffer, Connection, Endpoint, backend::Backend};
//! fn reuse(endpoint: &mut Endpoint<impl Backend>, connection: Connection, mut buffer: Buffer) {
//!     let _ = endpoint.send(connection, buffer, 0);
//!     buffer[0] = 1;
//! }
//! ```
//!
//! Nor does keeping a view of it:
//!
//! ```compile_fail,E0505
//! # use verbatim_rdma::{Buffer, Connection, Endpoint, backend::Backend};
//! fn peek(endpoint: &mut Endpoint<impl Backend>, connection: Connection, buffer: Buffer) -> u8 {
//!     let view = &buffer[..];
//!     let _ = endpoint.receive(connection, buffer, 0);
//!     view[0]
//! }
//! ```
//!
//! Nor writing to a [`SharedBuffer`], of which a clone may be posted:
//!
//! ```compile_fail,E0594
//! fn scribble(mut shared: verbatim_rdma::SharedBuffer) {
//!     shared[0] = 1;
//! }
//! ```
//!
//! # Panics
//!
//! No call panics, in any order, and nor does anything that a peer or device does.

mod address;
pub mod backend;
mod batch;
pub mod calls;
mod cancel;
pub mod channel;
#[cfg(feature = "conformance")]
pub mod conformance;
mod custody;
mod endpoint;
mod error;
mod event;
mod handle;
mod incoming;
mod mail;
mod memory;
mod message;
mod observe;
mod poller;
pub mod rails;
mod tcp;
#[cfg(feature = "tokio")]
pub mod tokio;
#[cfg(feature = "tonic")]
pub mod tonic;
#[cfg(feature = "trace")]
pub mod trace;
mod work;

pub use address::{Address, ParseAddressError};
pub use cancel::CancelToken;
pub use endpoint::Endpoint;
pub use error::{Error, Refused};
pub use event::{Completed, Event};
pub use handle::{Connection, Exposure, Listener, Operation};
pub use incoming::Incoming;
pub use memory::{
    Allocation, AtomicWord, Buffer, Buffers, Domain, ExposedMemory, ExposedRegion, OpaqueBuffer,
    Pool, SharedBuffer,
};
pub use observe::{
    ConnectionCounters, Counters, DeviceCounters, History, Latency, Tally, Traffic, journal,
};
pub use verbatim_core::action::{Access, Capacity, KeyConfig, Protection};
pub use verbatim_core::handshake::{Descriptor, DescriptorError, HandshakeError};
pub use verbatim_core::time::{Instant, Wake, WakeReason};
pub use verbatim_core::work::{Atomic, Opcode, RemoteMemory, Status};
pub use verbatim_core::{
    Cause, Config, ConfigError, EngineConfig as EndpointConfig, Info, Interruption, ListenConfig,
    PrivateDataLimits, Refusal, RejectReason, Resource, Resources, RetryPolicy, Role, Setting,
    Setup, SharedQueue, SharedQueueConfig, State, Step, Target, Transfer, WorkError, device,
    failure, path,
};
pub use work::Work;

/// Every lock here guards data that is whole between any two statements, so poison means nothing.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
