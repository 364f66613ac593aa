//! The layout of a frame, which MPA calls an FPDU. All numbers are big-endian but the CRC.
//!
//! ```text
//! length (2) | DDP flags (1) | RDMAP opcode (1) | key (4) | address (8)            tagged
//! length (2) | DDP flags (1) | RDMAP opcode (1) | key (4) | queue, sequence, offset (4 each)
//! payload | padding to a multiple of 4 | CRC-32C, or zeros (4)
//! ```

use verbatim_rdma::backend::work::Segment;

use super::Fault;
use super::atomic::{AtomicRequest, AtomicResponse};

const TAGGED: u8 = 0x80;
const LAST: u8 = 0x40;
const VERSION: u8 = 1;

const WRITE: u8 = 0;
const READ_REQUEST: u8 = 1;
const READ_RESPONSE: u8 = 2;
const SEND: u8 = 3;
const SEND_INVALIDATE: u8 = 4;
const SEND_SOLICITED: u8 = 5;
const SEND_SOLICITED_INVALIDATE: u8 = 6;
const TERMINATE: u8 = 7;
const IMMEDIATE: u8 = 8;
const IMMEDIATE_SOLICITED: u8 = 9;
const ATOMIC_REQUEST: u8 = 10;
const ATOMIC_RESPONSE: u8 = 11;

const SENDS: u32 = 0;
const REQUESTS: u32 = 1;
const TERMINATES: u32 = 2;
const ATOMIC_RESPONSES: u32 = 3;

/// Verbs have the first half of it.
pub const IMMEDIATE_SIZE: usize = 8;

const LENGTH_SIZE: usize = 2;
const CRC_SIZE: usize = 4;

/// What a frame is part of, and where its payload belongs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Header {
    Write { key: u32, address: u64 },
    ReadResponse { key: u32, address: u64 },
    Send { sequence: u32, offset: u32, invalidate: Option<u32> },
    ReadRequest { sequence: u32 },
    Immediate { sequence: u32 },
    AtomicRequest { sequence: u32 },
    AtomicResponse { sequence: u32 },
    Terminate,
}

impl Header {
    /// The header of the frame that starts `bytes` further into the message.
    pub(super) const fn advanced(mut self, bytes: u32) -> Self {
        match &mut self {
            Self::Write { address, .. } | Self::ReadResponse { address, .. } => {
                *address = address.wrapping_add(bytes as u64);
            }
            Self::Send { offset, .. } => *offset += bytes,
            _ => {}
        }
        self
    }

    /// Its size on the wire, with the length before it.
    pub(super) const fn size(self) -> usize {
        match self {
            Self::Write { .. } | Self::ReadResponse { .. } => Head::TAGGED,
            _ => Head::UNTAGGED,
        }
    }

    /// The head of its message, if that is always one frame of one length.
    pub const fn sole_head(self) -> Option<Head> {
        let length = match self {
            Self::ReadRequest { .. } => ReadRequest::SIZE,
            Self::Immediate { .. } => IMMEDIATE_SIZE,
            Self::AtomicRequest { .. } => AtomicRequest::SIZE,
            Self::AtomicResponse { .. } => AtomicResponse::SIZE,
            _ => return None,
        };
        Some(Head { header: self, last: true, length: length as u16 })
    }
}

/// All that comes before a frame's payload.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Head {
    pub header: Header,
    /// Whether the frame ends its message.
    pub last: bool,
    /// The length of the payload.
    pub length: u16,
}

impl Head {
    /// The bytes that tell how long the rest is.
    pub(super) const PREFIX: usize = 4;
    pub(super) const TAGGED: usize = 16;
    pub(super) const UNTAGGED: usize = 20;

    /// How many bytes the head has that starts with `prefix`.
    pub(super) fn size_of(prefix: [u8; Self::PREFIX]) -> Result<usize, Fault> {
        let size = if prefix[2] & TAGGED == 0 { Self::UNTAGGED } else { Self::TAGGED };
        let length = usize::from(u16::from_be_bytes([prefix[0], prefix[1]]));
        if LENGTH_SIZE + length < size { Err(Fault::MALFORMED) } else { Ok(size) }
    }

    /// Reads the head at the front of `bytes`. Reserved bits are ignored, as the RFCs ask.
    pub fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let prefix @ [high, low, ddp, rdmap] = field(bytes, 0)?;
        let (size, tagged) = (Self::size_of(prefix)?, ddp & TAGGED != 0);
        if ddp & 0x03 != VERSION {
            return Err(if tagged { Fault::TAGGED_VERSION } else { Fault::UNTAGGED_VERSION });
        }
        if rdmap >> 6 != VERSION {
            return Err(Fault::RDMAP_VERSION);
        }
        let word = |at| field(bytes, at).map(u32::from_be_bytes);
        let (opcode, key) = (rdmap & 0x0f, word(4)?);
        let header = if tagged {
            let address = u64::from_be_bytes(field(bytes, 8)?);
            match opcode {
                WRITE => Header::Write { key, address },
                READ_RESPONSE => Header::ReadResponse { key, address },
                _ => return Err(Fault::OPCODE),
            }
        } else {
            let (sequence, offset) = (word(12)?, word(16)?);
            let send = |invalidate| Header::Send { sequence, offset, invalidate };
            let (queue, header) = match opcode {
                SEND | SEND_SOLICITED => (SENDS, send(None)),
                SEND_INVALIDATE | SEND_SOLICITED_INVALIDATE => (SENDS, send(Some(key))),
                READ_REQUEST => (REQUESTS, Header::ReadRequest { sequence }),
                TERMINATE => (TERMINATES, Header::Terminate),
                IMMEDIATE | IMMEDIATE_SOLICITED => (SENDS, Header::Immediate { sequence }),
                ATOMIC_REQUEST => (REQUESTS, Header::AtomicRequest { sequence }),
                ATOMIC_RESPONSE => (ATOMIC_RESPONSES, Header::AtomicResponse { sequence }),
                _ => return Err(Fault::OPCODE),
            };
            if word(8)? != queue {
                return Err(Fault::QUEUE);
            } else if offset != 0 && header.sole_head().is_some() {
                return Err(Fault::OFFSET);
            }
            header
        };
        let length = u16::from_be_bytes([high, low]) - (size - LENGTH_SIZE) as u16;
        Ok(Self { header, last: ddp & LAST != 0, length })
    }

    /// Appends it. The payload must leave room for the header in a length of 16 bits.
    pub fn encode(self, out: &mut Vec<u8>) {
        let tagged = |opcode, key, address: u64| {
            (TAGGED, opcode, [key, (address >> 32) as u32, address as u32, 0])
        };
        let (model, opcode, words) = match self.header {
            Header::Write { key, address } => tagged(WRITE, key, address),
            Header::ReadResponse { key, address } => tagged(READ_RESPONSE, key, address),
            Header::Send { sequence, offset, invalidate } => {
                let opcode = if invalidate.is_some() { SEND_INVALIDATE } else { SEND };
                (0, opcode, [invalidate.unwrap_or(0), SENDS, sequence, offset])
            }
            Header::ReadRequest { sequence } => (0, READ_REQUEST, [0, REQUESTS, sequence, 0]),
            Header::Immediate { sequence } => (0, IMMEDIATE, [0, SENDS, sequence, 0]),
            Header::AtomicRequest { sequence } => (0, ATOMIC_REQUEST, [0, REQUESTS, sequence, 0]),
            Header::AtomicResponse { sequence } => {
                (0, ATOMIC_RESPONSE, [0, ATOMIC_RESPONSES, sequence, 0])
            }
            Header::Terminate => (0, TERMINATE, [0, TERMINATES, 1, 0]),
        };
        let size = self.header.size();
        let [high, low] = (self.length + (size - LENGTH_SIZE) as u16).to_be_bytes();
        let ddp = model | if self.last { LAST } else { 0 } | VERSION;
        out.extend_from_slice(&[high, low, ddp, VERSION << 6 | opcode]);
        out.extend_from_slice(&words.map(u32::to_be_bytes).as_flattened()[..size - Self::PREFIX]);
    }

    /// The bytes after the payload.
    pub(super) const fn trailer(self) -> usize {
        (self.length.wrapping_neg() % 4) as usize + CRC_SIZE
    }

    /// The bytes of the whole frame.
    pub const fn frame_size(self) -> usize {
        self.header.size() + self.length as usize + self.trailer()
    }

    /// Ends the frame. With a CRC, all of it so far must lie at the end of `out`.
    pub fn seal(self, crc: bool, out: &mut Vec<u8>) {
        out.resize(out.len() + self.trailer() - CRC_SIZE, 0);
        let covered = self.frame_size() - CRC_SIZE;
        let sum = if crc { crc32c::crc32c(&out[out.len() - covered..]) } else { 0 };
        out.extend_from_slice(&sum.to_le_bytes());
    }
}

/// How many bytes must be there to have the frame that starts `bytes`, or to know more.
pub(super) fn bytes_wanted(bytes: &[u8]) -> usize {
    bytes.first_chunk().map_or(LENGTH_SIZE, |&length| {
        (LENGTH_SIZE + usize::from(u16::from_be_bytes(length))).next_multiple_of(4) + CRC_SIZE
    })
}

/// Whether a whole frame ends in the CRC of the rest.
pub(super) fn has_good_crc(frame: &[u8]) -> bool {
    frame.split_last_chunk().is_some_and(|(rest, &sum)| crc32c::crc32c(rest).to_le_bytes() == sum)
}

/// The payload of a read request. Source and sink have the same length.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReadRequest {
    /// Where the answer goes, at the side that asks.
    pub sink: Segment,
    pub source_key: u32,
    pub source_address: u64,
}

impl ReadRequest {
    pub const SIZE: usize = 28;

    /// Reads it from the front of `bytes`.
    pub fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let word = |at| field(bytes, at).map(u32::from_be_bytes);
        let address = |at| field(bytes, at).map(u64::from_be_bytes);
        let sink = Segment { key: word(0)?, address: address(4)?, length: word(12)? };
        Ok(Self { sink, source_key: word(16)?, source_address: address(20)? })
    }

    /// Appends it.
    pub fn encode(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.sink.key.to_be_bytes());
        out.extend_from_slice(&self.sink.address.to_be_bytes());
        out.extend_from_slice(&self.sink.length.to_be_bytes());
        out.extend_from_slice(&self.source_key.to_be_bytes());
        out.extend_from_slice(&self.source_address.to_be_bytes());
    }

    /// What it asks for, at the side that answers.
    pub const fn source(self) -> Segment {
        Segment { key: self.source_key, address: self.source_address, length: self.sink.length }
    }
}

pub(super) fn field<const N: usize>(bytes: &[u8], at: usize) -> Result<[u8; N], Fault> {
    bytes.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or(Fault::MALFORMED)
}
