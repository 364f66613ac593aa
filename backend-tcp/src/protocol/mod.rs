//! iWARP as a pure machine: no socket, clock, randomness or pointer.
//!
//! | layer | job | here |
//! |---|---|---|
//! | MPA (RFC 5044, RFC 6581) | a handshake, then frames on a byte stream | [`mpa`], [`frame`] |
//! | DDP (RFC 5041) | says where each frame's payload belongs | [`frame`], `receiver` |
//! | RDMAP (RFC 5040) | sends, writes, reads and Terminate | `sender`, `receiver`, [`Fault`] |
//! | its extensions (RFC 7306) | atomics, and immediate data after a write | [`atomic`], `sender`, `receiver` |
//!
//! A [`Stream`] is one connection. It names memory only by key, and reaches it only through a
//! [`Window`], which borrows from the [`Regions`] that checked it. So nothing outlives a check: a
//! key that is revoked between two calls opens no further byte, even in the middle of a frame.

#![forbid(unsafe_code)]

pub mod atomic;
mod fault;
pub mod frame;
pub mod mpa;
mod output;
mod receiver;
mod regions;
mod sender;
mod stream;
mod work;

pub use fault::{Break, Fault, Side};
pub use output::{Output, Piece};
pub use receiver::SharedReceives;
pub use regions::{Denied, Regions, Right, Storage, Window};
pub use stream::{Completions, Stream, Terms};
