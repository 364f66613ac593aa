//! A received packet as an input, which is recorded without its payloads.

use alloc::borrow::Cow;
use alloc::vec::Vec;
use core::fmt;

use super::{Frame, Frames, Header, Hello, Violation};

/// The bytes of one SEND.
///
/// It prints, serialises and compares as its header and frames alone, since those are all that a
/// decision depends on.
#[derive(Clone)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(from = "Outline", into = "Outline"))]
pub struct Packet<'a>(Cow<'a, [u8]>);

/// A packet with its payloads cut out.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
struct Outline {
    length: u32,
    #[cfg_attr(feature = "serde", serde(with = "crate::text::hex"))]
    heads: Vec<u8>,
}

impl<'a> Packet<'a> {
    /// A packet of these bytes.
    pub const fn new(bytes: &'a [u8]) -> Self {
        Self(Cow::Borrowed(bytes))
    }

    /// Its bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// A copy with zeros in place of the payloads.
    pub fn redacted(&self) -> Packet<'static> {
        self.outline().into()
    }

    fn outline(&self) -> Outline {
        let bytes = self.bytes();
        let mut at = bytes.len().min(Header::LENGTH);
        let mut heads = bytes[..at].to_vec();
        for frame in Frames::new(bytes) {
            // Of a bad frame, keep what makes it bad.
            let payload = frame.map(|(_, payload)| payload).unwrap_or_else(|_| {
                let end = |length| bytes.len().min(at + length);
                let long = Frame::decode(&bytes[at..end(Frame::SHORT)]) == Err(Violation::Length);
                let end = end(if long { Frame::LONG } else { Frame::SHORT });
                end..end
            });
            heads.extend(&bytes[at..payload.start]);
            at = payload.end;
        }
        Outline { length: bytes.len() as u32, heads }
    }
}

impl From<Packet<'_>> for Outline {
    fn from(packet: Packet<'_>) -> Self {
        packet.outline()
    }
}

impl From<Outline> for Packet<'_> {
    fn from(Outline { length, heads }: Outline) -> Self {
        let length = length.min(Hello::LARGEST_PACKET) as usize;
        let (header, mut rest) = heads.split_at(heads.len().min(Header::LENGTH));
        let mut bytes = header.to_vec();
        while let Some(frame) = Frame::decode(rest).ok().filter(|_| bytes.len() < length) {
            let (head, tail) = rest.split_at(frame.length());
            bytes.extend(head);
            bytes.resize(bytes.len() + frame.size(), 0);
            rest = tail;
        }
        bytes.extend(rest);
        bytes.resize(length, 0);
        Self(Cow::Owned(bytes))
    }
}

impl PartialEq for Packet<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.outline() == other.outline()
    }
}

impl Eq for Packet<'_> {}

impl core::hash::Hash for Packet<'_> {
    fn hash<H: core::hash::Hasher>(&self, state: &mut H) {
        self.outline().hash(state);
    }
}

impl fmt::Debug for Packet<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut list = f.debug_list();
        match Header::decode(self.bytes()) {
            Ok(header) => list.entry(&header),
            Err(violation) => list.entry(&violation),
        };
        for frame in Frames::new(self.bytes()) {
            match frame {
                Ok((frame, _)) => list.entry(&frame),
                Err(violation) => list.entry(&violation),
            };
        }
        list.finish()
    }
}
