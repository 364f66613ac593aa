//! Tag matching, in UCX's order: the oldest receive that fits a message wins, and so does the oldest
//! message that fits a receive.
//!
//! [`Posted`] holds the receives that wait for a message, and [`Unexpected`] the messages that wait
//! for a receive. Whatever arrives looks in the other's table first, and joins its own only if it
//! finds nothing. That takes constant time for each mask that is in use.
//!
//! Most traffic meets the oldest entry, so an entry is indexed only once a search has passed it.
//!
//! The caller names receives, messages and senders by small numbers, such as indices into its own
//! slabs: each table's memory grows with the largest number that it has seen.
//!
//! ```
//! use verbatim_core::channel::matcher::{Pattern, Posted};
//!
//! let mut posted = Posted::new(0x5eed);
//! for (receive, pattern) in [(0, Pattern { tag: 7, mask: !0, sender: None }), (1, Pattern::ALL)] {
//!     let seat = posted.seat(pattern);
//!     posted.insert(receive, seat);
//! }
//! assert_eq!([posted.find(3, 7), posted.find(3, 8)], [Some(0), Some(1)]);
//! ```

mod lists;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

pub use posted::{Posted, Seat};
pub use unexpected::Unexpected;

/// Which messages a receive takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Pattern {
    /// The tag to compare with.
    pub tag: u64,
    /// The bits that must be equal.
    pub mask: u64,
    /// The only sender to take from, if any.
    pub sender: Option<u32>,
}

impl Pattern {
    /// Every message.
    pub const ALL: Self = Self { tag: 0, mask: 0, sender: None };

    /// Its mask, and whether it names a sender.
    const fn shape(&self) -> (u64, bool) {
        (self.mask, self.sender.is_some())
    }

    /// What it has in common with all patterns that take the same messages.
    fn key(&self) -> lists::Key {
        (scope(self.sender), self.mask, self.tag & self.mask)
    }

    /// Whether it takes a message with `tag` from `sender`.
    pub fn fits(&self, sender: u32, tag: u64) -> bool {
        (self.tag ^ tag) & self.mask == 0 && self.sender.is_none_or(|only| only == sender)
    }
}

/// A list number for each sender, and zero for all of them together.
fn scope(sender: Option<u32>) -> u32 {
    sender.map_or(0, |sender| sender.wrapping_add(1))
}
