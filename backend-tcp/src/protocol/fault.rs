//! Why a stream breaks, in the words of a Terminate message.

use std::fmt;

use verbatim_rdma::backend::work::{Status, WorkId};

use super::Denied;
use super::frame::{Head, Header, ReadRequest};

/// The layer (4 bits), error type (4) and error code (8) with which a Terminate starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fault(pub u16);

macro_rules! faults {
    ($($name:ident = $value:literal, $text:literal;)*) => {
        impl Fault {
            $(#[doc = $text] pub const $name: Self = Self($value);)*
        }

        impl fmt::Display for Fault {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.0 {
                    $($value => f.write_str($text),)*
                    other => write!(f, "Terminate code {other:#06x}"),
                }
            }
        }
    };
}

faults! {
    LOCAL = 0x0000, "a local failure";
    SOURCE_KEY = 0x0100, "a read or atomic with an unknown key";
    SOURCE_BOUNDS = 0x0101, "a read or atomic outside its key's range";
    RIGHTS = 0x0102, "an access that its key does not allow";
    SOURCE_WRAP = 0x0104, "a read or atomic past the end of the address space";
    CANNOT_INVALIDATE = 0x0109, "a key that cannot be invalidated";
    RDMAP_VERSION = 0x0205, "an unknown version of RDMAP";
    OPCODE = 0x0206, "an unexpected opcode";
    MALFORMED = 0x0207, "a frame of the wrong length, or an atomic that is not aligned";
    SINK_KEY = 0x1100, "a write with an unknown key";
    SINK_BOUNDS = 0x1101, "a write outside its key's range";
    SINK_WRAP = 0x1103, "a write past the end of the address space";
    TAGGED_VERSION = 0x1104, "an unknown version of DDP in a tagged frame";
    QUEUE = 0x1201, "a message on the wrong queue";
    NO_BUFFER = 0x1202, "a send that found no receive, or a read past the read depth";
    SEQUENCE = 0x1203, "a message out of sequence";
    OFFSET = 0x1204, "a frame at the wrong offset of its message";
    TOO_LONG = 0x1205, "a message too long for its receive";
    UNTAGGED_VERSION = 0x1206, "an unknown version of DDP in an untagged frame";
    CRC = 0x2002, "a frame with a bad CRC";
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Fault {
    /// RDMAP checks what a read or an atomic asks for.
    pub(super) const fn of_source(denied: Denied) -> Self {
        match denied {
            Denied::Key => Self::SOURCE_KEY,
            Denied::Rights => Self::RIGHTS,
            Denied::Wrap => Self::SOURCE_WRAP,
            Denied::Bounds => Self::SOURCE_BOUNDS,
        }
    }

    /// DDP checks where a write goes, but has no code for missing rights.
    pub(super) const fn of_sink(denied: Denied) -> Self {
        match denied {
            Denied::Key => Self::SINK_KEY,
            Denied::Rights => Self::RIGHTS,
            Denied::Wrap => Self::SINK_WRAP,
            Denied::Bounds => Self::SINK_BOUNDS,
        }
    }

    /// Whether it is about a key, a range or a right: error type 1, in both RDMAP and DDP.
    pub const fn is_protection(self) -> bool {
        matches!(self.0 >> 8, 0x01 | 0x11)
    }
}

/// Who found a fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// This side, which owes the peer a Terminate.
    Local,
    /// The peer, which has sent one.
    Peer,
}

/// The end of a stream through a fault.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Break {
    /// What was wrong.
    pub fault: Fault,
    /// Who found it.
    pub found_by: Side,
    /// The request of this side's that it fails, if any. All others are flushed.
    pub culprit: Option<(WorkId, Status)>,
    /// The headers of the frame at fault, which a Terminate quotes.
    quoted: Vec<u8>,
}

/// What a Terminate quotes: the frame's length and DDP header, and a read request.
const QUOTES_HEADER: u16 = 0xc000;
const QUOTES_REQUEST: u16 = 0x2000;

impl Break {
    /// The most that a Terminate has to say.
    pub(super) const LONGEST: usize = 4 + Head::UNTAGGED + ReadRequest::SIZE;

    pub(super) fn local(fault: Fault, quoted: &[u8]) -> Self {
        Self { fault, found_by: Side::Local, culprit: None, quoted: quoted.to_vec() }
    }

    /// A request named memory that is not registered.
    pub(super) fn unregistered(id: WorkId) -> Self {
        Self::local(Fault::LOCAL, &[]).blaming(id, Status::LOCAL_PROTECTION)
    }

    pub(super) fn blaming(self, id: WorkId, status: Status) -> Self {
        Self { culprit: Some((id, status)), ..self }
    }

    /// Reads the payload of a peer's Terminate. However short it is, the stream is over.
    pub(super) fn decode(payload: &[u8]) -> Self {
        let (fault, quoted) = match *payload {
            [high, low, flags, _, ref quoted @ ..] => {
                let quotes = u16::from(flags) << 8 & QUOTES_HEADER == QUOTES_HEADER;
                (Fault(u16::from_be_bytes([high, low])), if quotes { quoted } else { &[] })
            }
            _ => (Fault::MALFORMED, &[][..]),
        };
        Self { found_by: Side::Peer, ..Self::local(fault, quoted) }
    }

    /// The payload of the Terminate that tells the peer.
    pub(super) fn encode(&self) -> Vec<u8> {
        // Readers tell the length of a quoted header from the error type, and 2 means untagged.
        let misleads = self.fault.0 >> 8 == 0x02 && self.quoted.len() == Head::TAGGED;
        let quoted = if misleads { &[] } else { &self.quoted[..] };
        let flags = match quoted.len() {
            0 => 0,
            1..=Head::UNTAGGED => QUOTES_HEADER,
            _ => QUOTES_HEADER | QUOTES_REQUEST,
        };
        [&self.fault.0.to_be_bytes(), &flags.to_be_bytes(), quoted].concat()
    }

    /// The sequence number of the read or atomic request that it quotes, if it quotes one.
    pub(super) fn quoted_read(&self) -> Option<u32> {
        match Head::decode(&self.quoted).ok()?.header {
            Header::ReadRequest { sequence } | Header::AtomicRequest { sequence } => Some(sequence),
            _ => None,
        }
    }
}
