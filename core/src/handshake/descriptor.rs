//! One side's half of a connection.

use crate::device::{Gid, Mtu, ReadDepths, Transport};

/// Queue pair numbers and packet sequence numbers have 24 bits.
pub(crate) const MAX_24_BITS: u32 = 0xff_ffff;

/// All that a peer needs to connect its queue pair to this one. Carry it in any format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Descriptor {
    /// The queue pair's number.
    pub queue_pair: u32,
    /// The first packet sequence number that it sends.
    pub sequence: u32,
    /// The port's local identifier on InfiniBand; zero on RoCE.
    pub lid: u16,
    /// The port's GID, which RoCE needs.
    pub gid: Option<Gid>,
    /// The largest MTU that it accepts. Both sides use the smaller.
    pub mtu: Mtu,
    /// Its read depths, as it sees them.
    pub reads: ReadDepths,
}

impl Descriptor {
    /// A descriptor with no address yet, an MTU of 1024 and no reads.
    pub const fn new(queue_pair: u32, sequence: u32) -> Self {
        let reads = ReadDepths { issued: 0, served: 0 };
        Self { queue_pair, sequence, lid: 0, gid: None, mtu: Mtu::B1024, reads }
    }

    /// Checks the numbers, and with a `transport` also that it has the address that this needs.
    pub fn validate(&self, transport: Option<Transport>) -> Result<(), DescriptorError> {
        // Queue pairs 0 and 1 are the fabric's own, and the last number means multicast.
        if !(2..MAX_24_BITS).contains(&self.queue_pair) {
            return Err(DescriptorError::QueuePair(self.queue_pair));
        }
        if self.sequence > MAX_24_BITS {
            return Err(DescriptorError::Sequence(self.sequence));
        }
        let unicast = |gid: Gid| !gid.ip().is_unspecified() && !gid.ip().is_multicast();
        match transport {
            Some(Transport::InfiniBand) if !(1..0xc000).contains(&self.lid) => {
                Err(DescriptorError::Lid(self.lid))
            }
            Some(Transport::Roce) if !self.gid.is_some_and(unicast) => Err(DescriptorError::Gid),
            _ => Ok(()),
        }
    }
}

/// A descriptor that no queue pair can have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what the variant means")]
pub enum DescriptorError {
    #[error("the descriptor's queue pair number, {0}, is reserved or has more than 24 bits")]
    QueuePair(u32),
    #[error("the descriptor's sequence number, {0}, has more than 24 bits")]
    Sequence(u32),
    #[error("the descriptor's LID, {0}, is not the unicast address that InfiniBand needs")]
    Lid(u16),
    #[error("the descriptor lacks the unicast GID that RoCE needs")]
    Gid,
    #[error("the descriptor's MTU, {0}, is not a power of two from 256 to 4096")]
    Mtu(u16),
}
