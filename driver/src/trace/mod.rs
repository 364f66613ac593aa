//! Traces: all that passed through one endpoint's engine, as JSON Lines.
//!
//! [`Endpoint::record`](crate::Endpoint::record) takes a [`Recorder`], and a [`Reader`] gives the
//! [`Record`]s back. `verbatim-mock` replays them. `docs/traces.md` specifies the format, and says
//! what later releases promise for it.

mod error;
mod line;
mod reader;
mod writer;

pub use error::{Damage, ReadError};
pub use line::Header;
pub use reader::{Body, Ending, Reader, Record};
pub use writer::{Recorder, Recording, Writer};

/// The version of the format that this release writes, and the newest that it reads.
pub const VERSION: u64 = 1;

/// The longest line, in bytes.
pub const MAX_LINE: usize = 16 << 20;

/// The note with which an endpoint says that it is being dropped. The rest is its own teardown.
pub const DROPPED: &str = "the endpoint is dropped";

/// `text` with an escape in place of each character that could steer a terminal or start a line.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            ' '..='~' => safe.push(character),
            _ => safe.extend(character.escape_debug()),
        }
    }
    safe
}
