//! Futures over an endpoint that a task of its own polls: channels, calls, rails and raw connections.
//!
//! Each future makes one call on the [`Endpoint`](crate::Endpoint) underneath, and waits for the
//! event that answers it. Handles and futures are `Send`.
//!
//! ```
//! use std::net::SocketAddr;
//!
//! use verbatim_rdma::Config;
//! use verbatim_rdma::backend::Backend;
//! use verbatim_rdma::channel::Filter;
//! use verbatim_rdma::tokio::{Endpoint, Error};
//!
//! /// Sends a question with tag 1, and returns the answer with tag 2.
//! async fn ask(backend: impl Backend + Send + 'static, to: SocketAddr) -> Result<Vec<u8>, Error> {
//!     let channel = Endpoint::new(backend)?.connect(to, Config::new()).await?;
//!     channel.send_copy(1, b"hello").await?;
//!     let answer = channel.receive_vec(Filter::tag(2)).await?;
//!     channel.finish().await?;
//!     Ok(answer.payload.into_vec())
//! }
//! ```
//!
//! # Dropping a future
//!
//! That is always safe, since an operation owns its memory and the endpoint keeps it until the
//! device has let go. It loses no message either, so `select!` and `timeout` need no care.
//!
//! | dropped before it is ready | what happens |
//! |---|---|
//! | `receive_vec`, `receive`, `peek`, `claim`, a raw `received` | nothing is consumed, and what had arrived is kept |
//! | `send_copy`, a stream's read or write | nothing is sent or consumed |
//! | `send` | the message arrives whole or not at all; [`Sending::cancel`] says which |
//! | `accept`, `request` | no request is consumed |
//! | `connect` | the attempt is closed |
//! | `grant`, a [`Grant`] | it is recalled |
//! | `call`, a [`Replies`] | the call is cancelled, and its server hears of that |
//! | `read`, `write`, `transfer_all`, a raw `post` | any part of it may have happened |
//! | `finish`, `close` | the close goes on, if it was polled once |

mod breaks;
mod calls;
mod channel;
mod devices;
mod endpoint;
mod error;
mod exposure;
mod listener;
mod messages;
mod operation;
mod probes;
mod rails;
mod raw;
mod remote;
mod requests;
mod shared_queue;
mod state;
mod stream;
mod task;
mod turns;
mod wait;

pub use breaks::Break;
pub use calls::Replies;
pub use channel::Channel;
pub use devices::DeviceEvents;
pub use endpoint::Endpoint;
pub use error::{Error, Failed};
pub use exposure::Exposed;
pub use listener::Listener;
pub use messages::{Message, Sending};
pub use probes::Claimed;
pub use rails::Rails;
pub use raw::{Done, Raw};
pub use remote::Grant;
pub use requests::{Call, Requests};
pub use shared_queue::ReceiveQueue;
pub use stream::Stream;
pub use task::Pump;

use crate::backend::Backend;

/// A backend that a task can own. Every backend that is `Send` is one.
pub trait SendBackend: Backend + Send + 'static {}

impl<B: Backend + Send + 'static> SendBackend for B {}
