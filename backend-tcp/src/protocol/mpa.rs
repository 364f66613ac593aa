//! The handshake: one request and one reply, before any frame.
//!
//! ```text
//! key (16) | flags (1) | revision (1) | length (2) | [reads served (2), reads issued (2)] | data
//! ```

use verbatim_rdma::device::ReadDepths;

const KEY_SIZE: usize = 16;
const FIXED_SIZE: usize = KEY_SIZE + 4;
/// The most private data, with the read depths.
pub const MAX_DATA: usize = 512;

const MARKERS: u8 = 0x80;
const CRC: u8 = 0x40;
const REJECTED: u8 = 0x20;
const ENHANCED: u8 = 0x10;

const DEPTH: u16 = 0x3fff;
/// In the word of the reads served.
const PEER_TO_PEER: u16 = 0x8000;
/// In the word of the reads issued.
const READY_BY_WRITE: u16 = 0x8000;
const READY_BY_READ: u16 = 0x4000;

/// A revision of MPA, the handshake and framing of iWARP.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Revision {
    /// RFC 5044. It does not carry read depths, so the two programs must agree on them.
    One = 1,
    /// RFC 6581.
    #[default]
    Two = 2,
}

/// Which of the two messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Request,
    Reply,
}

impl Kind {
    const fn key(self) -> &'static [u8; KEY_SIZE] {
        match self {
            Self::Request => b"MPA ID Req Frame",
            Self::Reply => b"MPA ID Rep Frame",
        }
    }
}

/// The empty message with which a peer-to-peer connector says that the acceptor may send.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReadySignal {
    Write,
    Read,
}

/// What revision 2 can put before the private data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Enhanced {
    /// As its sender sees them.
    pub reads: ReadDepths,
    /// Set in peer-to-peer mode.
    pub ready: Option<ReadySignal>,
}

impl Enhanced {
    fn decode([a, b, c, d]: [u8; 4]) -> Self {
        let (served, issued) = (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
        let depth = |word| u8::try_from(word & DEPTH).unwrap_or(u8::MAX);
        // To a connector that offers neither, the reply names a signal that this side knows.
        let only_read = issued & (READY_BY_WRITE | READY_BY_READ) == READY_BY_READ;
        let signal = if only_read { ReadySignal::Read } else { ReadySignal::Write };
        Self {
            reads: ReadDepths { issued: depth(issued), served: depth(served) },
            ready: (served & PEER_TO_PEER != 0).then_some(signal),
        }
    }

    fn encode(self) -> [u8; 4] {
        let (mode, signal) = match self.ready {
            None => (0, 0),
            Some(ReadySignal::Write) => (PEER_TO_PEER, READY_BY_WRITE),
            Some(ReadySignal::Read) => (PEER_TO_PEER, READY_BY_READ),
        };
        let [a, b] = (mode | u16::from(self.reads.served)).to_be_bytes();
        let [c, d] = (signal | u16::from(self.reads.issued)).to_be_bytes();
        [a, b, c, d]
    }
}

/// A request or a reply.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Message {
    pub revision: Revision,
    /// Whether its sender wants markers in what it receives. This side never sends any.
    pub markers: bool,
    /// Whether its sender wants CRCs. If either side does, both use them.
    pub crc: bool,
    pub rejected: bool,
    pub enhanced: Option<Enhanced>,
    pub data: Vec<u8>,
}

impl Message {
    pub fn request(revision: Revision, crc: bool, reads: ReadDepths, data: Vec<u8>) -> Self {
        let enhanced = (revision == Revision::Two).then_some(Enhanced { reads, ready: None });
        Self { revision, crc, enhanced, data, ..Self::default() }
    }

    /// The reply that accepts this request, in the request's own revision and mode.
    pub fn acceptance(&self, crc: bool, reads: ReadDepths, data: Vec<u8>) -> Self {
        let enhanced = self.enhanced.map(|asked| Enhanced { reads, ..asked });
        Self { revision: self.revision, crc: crc || self.crc, enhanced, data, ..Self::default() }
    }

    /// The reply that rejects this request.
    pub fn rejection(&self, data: Vec<u8>) -> Self {
        Self { rejected: true, ..self.acceptance(false, ReadDepths::default(), data) }
    }

    pub fn encode(&self, kind: Kind) -> Result<Vec<u8>, Error> {
        let depths = self.enhanced.map(Enhanced::encode);
        let depths = depths.as_slice().as_flattened();
        let length = depths.len() + self.data.len();
        if length > MAX_DATA {
            return Err(Error::Length(length));
        }
        let flag = |set: bool, bit: u8| if set { bit } else { 0 };
        let flags = flag(self.markers, MARKERS)
            | flag(self.crc, CRC)
            | flag(self.rejected, REJECTED)
            | flag(self.enhanced.is_some(), ENHANCED);
        let [high, low] = (length as u16).to_be_bytes();
        Ok([kind.key(), &[flags, self.revision as u8, high, low][..], depths, &self.data].concat())
    }
}

/// Why bytes are no handshake.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the peer does not speak iWARP")]
    Key,
    #[error("revision {0} of MPA is unknown")]
    Revision(u8),
    #[error("MPA's private data cannot have {0} bytes")]
    Length(usize),
}

/// Collects one message, and no byte of what follows it.
#[derive(Debug, Clone)]
pub struct Reader {
    kind: Kind,
    bytes: Vec<u8>,
}

impl Reader {
    pub const fn new(kind: Kind) -> Self {
        Self { kind, bytes: Vec::new() }
    }

    /// The most that the next [`push`](Self::push) may bring.
    pub fn wanted(&self) -> usize {
        let length = self.fixed().map_or(0, |[.., high, low]| u16::from_be_bytes([high, low]));
        (FIXED_SIZE + usize::from(length)).saturating_sub(self.bytes.len())
    }

    /// Takes more bytes. It fails at the first that cannot be right.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Option<Message>, Error> {
        self.bytes.extend_from_slice(bytes);
        if self.bytes.iter().zip(self.kind.key()).any(|(got, wanted)| got != wanted) {
            return Err(Error::Key);
        }
        let Some([.., flags, revision, high, low]) = self.fixed() else { return Ok(None) };
        let revision = match revision {
            1 => Revision::One,
            2 => Revision::Two,
            other => return Err(Error::Revision(other)),
        };
        let length = usize::from(u16::from_be_bytes([high, low]));
        if length > MAX_DATA {
            return Err(Error::Length(length));
        }
        let Some(mut data) = self.bytes[FIXED_SIZE..].get(..length) else { return Ok(None) };
        let mut enhanced = None;
        if revision == Revision::Two && flags & ENHANCED != 0 {
            let (&depths, rest) = data.split_first_chunk().ok_or(Error::Length(length))?;
            (enhanced, data) = (Some(Enhanced::decode(depths)), rest);
        }
        let [markers, crc, rejected] = [MARKERS, CRC, REJECTED].map(|bit| flags & bit != 0);
        Ok(Some(Message { revision, markers, crc, rejected, enhanced, data: data.to_vec() }))
    }

    fn fixed(&self) -> Option<[u8; FIXED_SIZE]> {
        self.bytes.first_chunk().copied()
    }
}
