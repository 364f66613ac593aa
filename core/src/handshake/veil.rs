//! Finding the private data in a stream of messages that is split anywhere, to blank it.

use super::message::{HEADER, MAGIC};
use crate::channel::wire::{HELLO_LENGTH, HELLO_MAGIC};

const DESCRIPTOR: usize = 30;
/// A port's number, and a GID with its kind.
const PORT: usize = 18;

/// How far a stream has come in its current message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Veil {
    at: usize,
    /// The header, and the first byte of the body.
    head: [u8; HEADER + 1],
    /// The length of the private data, once that has come.
    length: u8,
    /// The private data so far is not the start of a channel's hello.
    private: bool,
    /// The stream is of another protocol, and none of it is read any more.
    foreign: bool,
}

impl Veil {
    /// Puts zeros in place of whatever in the next `bytes` no decision depends on.
    pub(crate) fn cover(&mut self, bytes: &mut [u8]) {
        for byte in bytes {
            if !self.shows(*byte) {
                *byte = 0;
            }
            self.at += 1;
            let [.., high, low, _] = self.head;
            if !self.foreign && self.at == HEADER + usize::from(u16::from_be_bytes([high, low])) {
                *self = Self::default();
            }
        }
    }

    fn shows(&mut self, byte: u8) -> bool {
        self.foreign |= MAGIC.get(self.at).is_some_and(|wanted| byte != *wanted);
        if self.foreign {
            return false;
        }
        if let Some(place) = self.head.get_mut(self.at) {
            *place = byte;
            return true;
        }
        // The fields before the data, and then its length.
        let [.., kind, _, _, first] = self.head;
        let before = match kind {
            2 => return true,
            3 => 1 + usize::from(first) + PORT + DESCRIPTOR,
            4 => DESCRIPTOR,
            5 => 1,
            _ => return false,
        };
        let Some(offset) = self.at.checked_sub(HEADER + before + 1) else {
            self.length = byte;
            return true;
        };
        // A request's extensions say which partition it chose.
        if kind == 3 && offset >= usize::from(self.length) {
            return true;
        }
        self.private |= HELLO_MAGIC.get(offset).is_some_and(|wanted| byte != *wanted);
        !self.private && offset < HELLO_LENGTH
    }
}
