//! Why nothing fits, candidate by candidate.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

/// No port, or pair of ports, can be used.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct NoPath {
    misfits: Vec<Misfit>,
}

impl NoPath {
    /// A host with many ports times a peer with many would make an unreadable error.
    const MAX_LISTED: usize = 64;

    /// Each candidate and what is wrong with it, up to 64. None means that there is no port at all.
    pub fn misfits(&self) -> &[Misfit] {
        &self.misfits
    }

    /// Whether a device, a link or an address that comes back could cure it.
    pub fn is_transient(&self) -> bool {
        let curable = |misfit: &Misfit| matches!(misfit.why, Unfit::Down | Unfit::NoGid);
        self.misfits.is_empty() || self.misfits.iter().any(curable)
    }

    pub(super) fn note(&mut self, candidate: fmt::Arguments<'_>, why: Unfit) {
        if self.misfits.len() < Self::MAX_LISTED {
            self.misfits.push(Misfit { candidate: alloc::fmt::format(candidate), why });
        }
    }
}

impl fmt::Display for NoPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no usable RDMA port")?;
        if self.misfits.is_empty() {
            return f.write_str(": this host or the peer has none");
        }
        for (index, Misfit { candidate, why }) in self.misfits.iter().enumerate() {
            write!(f, "{} {candidate} {why}", if index == 0 { ':' } else { ';' })?;
        }
        Ok(())
    }
}

impl core::error::Error for NoPath {}

/// A candidate that was passed over.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Misfit {
    /// The port, as `mlx5_0/1` or `peer mlx5_0/1`, or the pair.
    pub candidate: String,
    /// What is wrong with it.
    pub why: Unfit,
}

/// What is wrong with a candidate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what the variant means")]
pub enum Unfit {
    #[error("is ruled out by the path policy")]
    Excluded,
    #[error("is down")]
    Down,
    #[error("speaks neither InfiniBand nor RoCE")]
    Transport,
    #[error("is not in the partition")]
    Partition,
    #[error("has no GID of the right kind and family")]
    NoGid,
    #[error("does not have the same link layer")]
    LinkLayer,
    #[error("shares no zone")]
    Zone,
}
