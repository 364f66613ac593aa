//! What the two ends of a set of rails tell each other.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv6Addr};

use super::{MAX_RAILS, MAX_SHARES};
use crate::channel::RemoteHandle;
use crate::device::Gid;

const MAGIC: [u8; 4] = *b"VRBR";
const PREFIX: u64 = 0xcb << 56;

/// The private data of a rail's connect.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Greeting {
    /// Its connector gives no two connects of a session the same.
    pub link: u32,
    /// The session to join, or zero for a new one.
    pub session: u64,
}

impl Greeting {
    /// The bytes to send.
    pub fn encode(self) -> Vec<u8> {
        [&MAGIC[..], &self.link.to_le_bytes(), &self.session.to_le_bytes()].concat()
    }

    /// What a channel's private data says, if it is one of these.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (link, session) = bytes.strip_prefix(&MAGIC)?.split_first_chunk()?;
        let session = u64::from_le_bytes(session.try_into().ok()?);
        Some(Self { link: u32::from_le_bytes(*link), session })
    }
}

/// A message on a rail.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Note {
    /// The acceptor names the session, and gives its [`addresses`](super::addresses).
    Welcome(u64, Vec<IpAddr>),
    /// The share with this index is this grant, on this rail.
    Share(u16, RemoteHandle),
    /// Destroy your queue pair of this link, and say when it is gone.
    Fence(u32),
    /// It is, so nothing that was sent on it can still land.
    Fenced(u32),
}

impl Note {
    /// The tag and mask that take them all.
    pub const FILTER: (u64, u64) = (PREFIX, !0 << 56);
    /// The length of the longest.
    pub const LONGEST: usize = 8 + 16 * MAX_RAILS;

    /// Its tag and its bytes.
    pub fn encode(&self) -> (u64, Vec<u8>) {
        let (kind, number, bytes): (u64, u32, _) = match self {
            Self::Welcome(session, addresses) => {
                let addresses = addresses.iter().flat_map(|&ip| Gid::from(ip).0);
                (0, 0, session.to_le_bytes().into_iter().chain(addresses).collect())
            }
            Self::Share(index, handle) => (1, (*index).into(), handle.to_bytes().to_vec()),
            Self::Fence(link) => (2, *link, Vec::new()),
            Self::Fenced(link) => (3, *link, Vec::new()),
        };
        (PREFIX | kind << 32 | u64::from(number), bytes)
    }

    /// What a message says, if it is one of these.
    pub fn decode(tag: u64, bytes: &[u8]) -> Option<Self> {
        let number = tag as u32;
        Some(match (tag ^ PREFIX) >> 32 {
            0 => {
                let (session, rest) = bytes.split_first_chunk()?;
                let (addresses, []) = rest.as_chunks::<16>() else { return None };
                let addresses = addresses.iter().map(|&it| Ipv6Addr::from(it).to_canonical());
                Self::Welcome(u64::from_le_bytes(*session), addresses.take(MAX_RAILS).collect())
            }
            1 if number < MAX_SHARES.into() => {
                Self::Share(number as u16, RemoteHandle::from_bytes(bytes)?)
            }
            2 => Self::Fence(number),
            3 => Self::Fenced(number),
            _ => return None,
        })
    }
}
