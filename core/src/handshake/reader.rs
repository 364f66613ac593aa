//! Messages out of a stream that is split anywhere.

use alloc::vec::Vec;

use super::message::{HEADER, MAGIC};
use super::{HandshakeError, MAX_BODY, Message, VERSION};

/// Collects bytes until they make a message. It never holds more than one.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub struct Reader {
    partial: Vec<u8>,
}

impl Reader {
    /// Takes bytes from the front of `input` until a message is whole or `input` is empty.
    ///
    /// A wrong byte in the header is an error at once, so a stranger need not be waited for.
    pub fn read(&mut self, input: &mut &[u8]) -> Result<Option<Message>, HandshakeError> {
        self.fill(HEADER, input);
        if self.partial.iter().zip(MAGIC).any(|(got, wanted)| *got != wanted) {
            return Err(HandshakeError::BadMagic);
        }
        let Some(&[.., version, kind, high, low]) = self.partial.first_chunk::<HEADER>() else {
            return Ok(None);
        };
        let length = u16::from_be_bytes([high, low]);
        if version != VERSION {
            return Err(HandshakeError::Version(version));
        }
        if usize::from(length) > MAX_BODY {
            return Err(HandshakeError::Oversize(length));
        }
        if !self.fill(HEADER + usize::from(length), input) {
            return Ok(None);
        }
        let whole = core::mem::take(&mut self.partial);
        Message::decode(kind, &whole[HEADER..]).map(Some)
    }

    /// Whether part of a message has come.
    pub fn is_midway(&self) -> bool {
        !self.partial.is_empty()
    }

    fn fill(&mut self, wanted: usize, input: &mut &[u8]) -> bool {
        let missing = wanted.saturating_sub(self.partial.len());
        let (taken, rest) = input.split_at(missing.min(input.len()));
        self.partial.extend_from_slice(taken);
        *input = rest;
        self.partial.len() >= wanted
    }
}
