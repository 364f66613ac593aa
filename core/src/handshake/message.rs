//! The carrier's messages and their bytes, as `docs/out-of-band.md` specifies them.

use alloc::string::String;
use alloc::vec::Vec;

use super::{Descriptor, DescriptorError};
use crate::device::{Gid, GidKind, Mtu, ReadDepths, Transport};
use crate::path::{Offer, PeerPort};
use crate::{PrivateDataLimits, RejectReason};

/// The version of the carrier's protocol that this release speaks.
pub const VERSION: u8 = 1;
/// The longest body of a message.
pub const MAX_BODY: usize = 16_384;

pub(super) const MAGIC: [u8; 4] = *b"VBTM";
pub(super) const HEADER: usize = 8;

/// One step of set-up over the carrier.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Message {
    /// The connector asks which ports the acceptor has.
    Query,
    /// The acceptor's ports.
    Ports(Vec<Offer>),
    /// The connector's half, for the `port` of the acceptor's that it chose.
    Connect { port: PeerPort, descriptor: Descriptor, data: Vec<u8> },
    /// The acceptor's half. Its queue pair can receive.
    Accept { descriptor: Descriptor, data: Vec<u8> },
    /// The acceptor says no.
    Reject { reason: RejectReason, data: Vec<u8> },
    /// Either side gives up.
    Abort,
}

/// A peer that does not keep to the protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what the variant means")]
pub enum HandshakeError {
    #[error("the peer speaks another protocol")]
    BadMagic,
    #[error("the peer speaks version {0}, and this side version {VERSION}")]
    Version(u8),
    #[error("a message claims {0} bytes, but the limit is {MAX_BODY}")]
    Oversize(u16),
    #[error("a message is of the unknown kind {0}")]
    UnknownKind(u8),
    #[error("a message is cut short, or holds a value out of range")]
    Malformed,
    #[error("a message came out of turn")]
    OutOfTurn,
    #[error("the stream ended in the middle of a message")]
    Truncated,
    #[error("the first message on the queue pair is not a probe")]
    BadProbe,
    #[error(transparent)]
    Descriptor(#[from] DescriptorError),
}

/// On the wire, each of these is its position in the list.
const TRANSPORTS: [Transport; 4] =
    [Transport::Unsupported, Transport::InfiniBand, Transport::Roce, Transport::Iwarp];
const GID_KINDS: [GidKind; 3] = [GidKind::InfiniBand, GidKind::RoceV1, GidKind::RoceV2];
const REASONS: [RejectReason; 4] =
    [RejectReason::Refused, RejectReason::Busy, RejectReason::BadPath, RejectReason::GaveUp];

/// Tags what follows the fields of `Ports` and `Connect`. A peer that does not know it skips it.
const PATHS: u8 = 1;

fn code<T: PartialEq>(list: &[T], value: &T) -> u8 {
    list.iter().position(|known| known == value).unwrap_or(0) as u8
}

impl Message {
    /// The message as it travels. Lists and names past their limits are cut.
    pub fn encode(&self) -> Vec<u8> {
        let mut body = Writer(Vec::new());
        let kind = match self {
            Self::Query => 1,
            Self::Ports(offers) => {
                body.list(offers, Offer::MAX_PORTS, Writer::offer);
                let offers = &offers[..offers.len().min(Offer::MAX_PORTS)];
                if offers
                    .iter()
                    .any(|it| !it.partition_keys.is_empty() || it.unrouted != [false; 2])
                {
                    body.extension(PATHS, |body| {
                        offers.iter().for_each(|it| body.offer_details(it))
                    });
                }
                2
            }
            Self::Connect { port, descriptor, data } => {
                body.name(&port.device);
                body.0.push(port.port);
                body.gid(&(port.kind, port.gid));
                body.descriptor(descriptor);
                body.bytes(data, PrivateDataLimits::PORTABLE.connect);
                if let Some(key) = port.partition_key {
                    body.extension(PATHS, |body| body.0.extend(key.to_be_bytes()));
                }
                3
            }
            Self::Accept { descriptor, data } => {
                body.descriptor(descriptor);
                body.bytes(data, PrivateDataLimits::PORTABLE.accept);
                4
            }
            Self::Reject { reason, data } => {
                body.0.push(code(&REASONS, reason));
                body.bytes(data, PrivateDataLimits::PORTABLE.reject);
                5
            }
            Self::Abort => 6,
        };
        let length = (body.0.len() as u16).to_be_bytes();
        [&MAGIC[..], &[VERSION, kind], &length, &body.0].concat()
    }

    /// Reads a body. Bytes after the known fields and extensions are left for later releases to use.
    pub(super) fn decode(kind: u8, body: &[u8]) -> Result<Self, HandshakeError> {
        let mut body = Fields(body);
        let limits = PrivateDataLimits::PORTABLE;
        Ok(match kind {
            1 => Self::Query,
            2 => {
                let mut offers = body.list(Offer::MAX_PORTS, Fields::offer)?;
                if let Some(mut details) = body.extension(PATHS) {
                    offers.iter_mut().try_for_each(|offer| details.offer_details(offer))?;
                }
                Self::Ports(offers)
            }
            3 => {
                let (device, port, (kind, gid)) = (body.name()?, body.byte()?, body.gid()?);
                let descriptor = body.descriptor()?;
                let data = body.list(limits.connect, Fields::byte)?;
                let partition_key = body.extension(PATHS).map(|mut it| it.word()).transpose()?;
                let port = PeerPort { device, port, kind, gid, partition_key };
                Self::Connect { port, descriptor, data }
            }
            4 => Self::Accept {
                descriptor: body.descriptor()?,
                data: body.list(limits.accept, Fields::byte)?,
            },
            5 => {
                let code = body.byte()?;
                let known = REASONS.get(usize::from(code)).copied();
                Self::Reject {
                    reason: known.unwrap_or(RejectReason::Other(code.into())),
                    data: body.list(limits.reject, Fields::byte)?,
                }
            }
            6 => Self::Abort,
            other => return Err(HandshakeError::UnknownKind(other)),
        })
    }
}

struct Writer(Vec<u8>);

impl Writer {
    fn list<T>(&mut self, items: &[T], limit: usize, mut write: impl FnMut(&mut Self, &T)) {
        self.0.push(items.len().min(limit) as u8);
        items.iter().take(limit).for_each(|item| write(self, item));
    }

    fn bytes(&mut self, bytes: &[u8], limit: usize) {
        self.list(bytes, limit, |writer, byte| writer.0.push(*byte));
    }

    fn name(&mut self, name: &str) {
        self.bytes(name.as_bytes(), Offer::MAX_NAME);
    }

    fn gid(&mut self, (kind, gid): &(GidKind, Gid)) {
        self.0.push(code(&GID_KINDS, kind));
        self.0.extend(gid.0);
    }

    fn offer(&mut self, offer: &Offer) {
        self.name(&offer.device);
        self.0.extend([offer.port, offer.active.into(), code(&TRANSPORTS, &offer.transport)]);
        self.list(&offer.gids, Offer::MAX_GIDS, Self::gid);
        self.list(&offer.addresses, Offer::MAX_ADDRESSES, |writer, address| {
            writer.0.extend(Gid::from(*address).0);
        });
    }

    fn offer_details(&mut self, offer: &Offer) {
        let [v4, v6] = offer.unrouted.map(u8::from);
        self.0.push(v4 | v6 << 1);
        self.list(&offer.partition_keys, Offer::MAX_KEYS, |writer, key| {
            writer.0.extend(key.to_be_bytes());
        });
    }

    fn extension(&mut self, tag: u8, write: impl FnOnce(&mut Self)) {
        let mut value = Self(Vec::new());
        write(&mut value);
        self.0.push(tag);
        self.0.extend((value.0.len() as u16).to_be_bytes());
        self.0.extend(value.0);
    }

    fn descriptor(&mut self, descriptor: &Descriptor) {
        self.0.extend(descriptor.queue_pair.to_be_bytes());
        self.0.extend(descriptor.sequence.to_be_bytes());
        self.0.extend(descriptor.lid.to_be_bytes());
        self.0.extend(descriptor.gid.unwrap_or_default().0);
        self.0.extend((descriptor.mtu.bytes() as u16).to_be_bytes());
        self.0.extend([descriptor.reads.issued, descriptor.reads.served]);
    }
}

struct Fields<'a>(&'a [u8]);

type Parsed<T> = Result<T, HandshakeError>;

impl Fields<'_> {
    fn array<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(HandshakeError::Malformed)?;
        self.0 = rest;
        Ok(*bytes)
    }

    fn byte(&mut self) -> Parsed<u8> {
        self.array().map(|[byte]| byte)
    }

    fn word(&mut self) -> Parsed<u16> {
        self.array().map(u16::from_be_bytes)
    }

    /// The value of the extension with this tag, among those that follow the fields.
    fn extension(mut self, wanted: u8) -> Option<Self> {
        loop {
            let (tag, length) = (self.byte().ok()?, self.word().ok()?);
            let (value, rest) = self.0.split_at_checked(length.into())?;
            if tag == wanted {
                return Some(Self(value));
            }
            self.0 = rest;
        }
    }

    fn list<T>(&mut self, limit: usize, read: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        match usize::from(self.byte()?) {
            count if count <= limit => (0..count).map(|_| read(self)).collect(),
            _ => Err(HandshakeError::Malformed),
        }
    }

    /// A name ends up in error messages, so it must not be able to steer a terminal.
    fn name(&mut self) -> Parsed<String> {
        let bytes = self.list(Offer::MAX_NAME, Self::byte)?;
        let printable = |byte: u8| byte.is_ascii_graphic().then_some(char::from(byte));
        bytes.into_iter().map(printable).collect::<Option<_>>().ok_or(HandshakeError::Malformed)
    }

    fn gid(&mut self) -> Parsed<(GidKind, Gid)> {
        let kind = GID_KINDS.get(usize::from(self.byte()?)).ok_or(HandshakeError::Malformed)?;
        Ok((*kind, Gid(self.array()?)))
    }

    fn offer(&mut self) -> Parsed<Offer> {
        let device = self.name()?;
        let [port, active, transport] = self.array()?;
        Ok(Offer {
            device,
            port,
            active: active != 0,
            transport: *TRANSPORTS.get(usize::from(transport)).unwrap_or(&Transport::Unsupported),
            gids: self.list(Offer::MAX_GIDS, Self::gid)?,
            addresses: self.list(Offer::MAX_ADDRESSES, |body| Ok(Gid(body.array()?).ip()))?,
            ..Offer::default()
        })
    }

    fn offer_details(&mut self, offer: &mut Offer) -> Parsed<()> {
        let flags = self.byte()?;
        offer.unrouted = [flags & 1 != 0, flags & 2 != 0];
        offer.partition_keys = self.list(Offer::MAX_KEYS, Self::word)?;
        Ok(())
    }

    fn descriptor(&mut self) -> Parsed<Descriptor> {
        let queue_pair = u32::from_be_bytes(self.array()?);
        let sequence = u32::from_be_bytes(self.array()?);
        let lid = self.word()?;
        let gid = Some(Gid(self.array()?)).filter(|gid| *gid != Gid::default());
        let mtu = self.word()?;
        let mtu = Mtu::from_bytes(mtu.into()).ok_or(DescriptorError::Mtu(mtu))?;
        let [issued, served] = self.array()?;
        let reads = ReadDepths { issued, served };
        let descriptor = Descriptor { queue_pair, sequence, lid, gid, mtu, reads };
        descriptor.validate(None)?;
        Ok(descriptor)
    }
}
