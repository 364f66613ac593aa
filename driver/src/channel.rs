//! Channels: messages with tags, a byte stream and remote memory, with a clean close.
//!
//! Give both ends' [`Config`](crate::Config) a [`ChannelConfig`], and the connection is a channel.
//! It sets itself up, so its events are `Ready`, `Ended` and `Released`, and in between those that
//! the calls below name.
//!
//! | to | call on the [`Endpoint`] |
//! |---|---|
//! | send a message | [`send_copy`](Endpoint::send_copy), [`send_message`](Endpoint::send_message) |
//! | receive one | [`receive_vec`](Endpoint::receive_vec), [`receive_message`](Endpoint::receive_message), [`peek`](Endpoint::peek), [`claim`](Endpoint::claim) |
//! | do either for many | [`send_copies`](Endpoint::send_copies), [`receive_messages`](Endpoint::receive_messages), [`poll_received`](Endpoint::poll_received) |
//! | use it like a socket | [`stream`](Endpoint::stream) |
//! | share memory | [`grant`](Endpoint::grant), [`read_granted`](Endpoint::read_granted), [`write_granted`](Endpoint::write_granted), [`transfer_all`](Endpoint::transfer_all) |
//! | stop sending | [`shut_down`](Endpoint::shut_down) |
//! | close it | [`finish`](Endpoint::finish), or [`close`](Endpoint::close) to force it |
//!
//! ```
//! use std::error::Error;
//! use std::net::SocketAddr;
//!
//! use verbatim_rdma::backend::Backend;
//! use verbatim_rdma::channel::{ChannelConfig, Filter};
//! use verbatim_rdma::{Config, Endpoint, Event};
//!
//! /// Sends a question with tag 1, and returns the answer with tag 2.
//! fn ask(backend: impl Backend, server: SocketAddr) -> Result<Vec<u8>, Box<dyn Error>> {
//!     let mut endpoint = Endpoint::new(backend)?;
//!     let channel = endpoint.connect(server, Config::new().channel(ChannelConfig::new()))?;
//!     endpoint.receive_vec(Filter::tag(2).on(channel), 0)?;
//!     let mut answer = Err("no answer".into());
//!     loop {
//!         match endpoint.wait(None) {
//!             Some(Event::Ready { .. }) => _ = endpoint.send_copy(channel, 1, b"hello")?,
//!             Some(Event::Received { result: Ok(_), payload, .. }) => {
//!                 answer = Ok(payload.into_vec());
//!                 endpoint.finish(channel)?;
//!             }
//!             Some(Event::Ended { cause, .. }) if answer.is_err() => answer = Err(cause.into()),
//!             Some(Event::Released { .. }) => return answer,
//!             _ => {}
//!         }
//!     }
//! }
//! ```

use verbatim_core::channel::wire::Hello;
pub use verbatim_core::channel::wire::Violation;
pub use verbatim_core::channel::{ChannelConfig, Copied, Fate, Fates, RemoteHandle};
pub use verbatim_core::channel::{credit, matcher};

#[cfg(doc)]
use crate::Endpoint;
pub use crate::batch::{Piece, PieceError};
pub use crate::endpoint::Stream;
pub use crate::event::Received;
pub use crate::memory::Payload;
pub use crate::message::{Claim, Envelope, Filter, ReceiveError};

/// The program's own private data, out of all that a channel's peer sent when it connected.
///
/// Pass it [`Incoming::private_data`](crate::Incoming::private_data), or later
/// [`Info::peer_data`](crate::Info::peer_data).
///
/// # Errors
///
/// If the peer is not a channel, or not one that this release can talk to.
pub fn greeting(private_data: &[u8]) -> Result<Vec<u8>, Violation> {
    Hello::decode(private_data).map(|hello| hello.data)
}
