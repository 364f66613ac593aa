//! Why nothing fits, candidate by candidate.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use crate::device::DeviceInfo;
use crate::failure::Obstacle;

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
        let curable =
            |misfit: &Misfit| matches!(misfit.why, Unfit::Down | Unfit::NoGid | Unfit::Apart);
        self.misfits.is_empty() || self.misfits.iter().any(curable)
    }

    /// A device that could not be opened may be just the one that was needed, so it goes first.
    pub(crate) const fn remedy(&self) -> &'static str {
        let mut remedy = "bring a port up, give it an address, or loosen the path policy";
        let mut rest = self.misfits.as_slice();
        while let [misfit, later @ ..] = rest {
            match misfit.why {
                Unfit::Obstructed(obstacle) => return obstacle.remedy(),
                Unfit::Apart => {
                    remedy = "give both hosts an RDMA port in one subnet, or routes between their \
                              ports that let UDP port 4791 through";
                }
                Unfit::LimitedMembers => {
                    remedy = "have the subnet manager make one of the two a full member";
                }
                _ => {}
            }
            rest = later;
        }
        remedy
    }

    pub(super) fn note_obstacles(&mut self, devices: &[DeviceInfo]) {
        for DeviceInfo { name, obstacle, .. } in devices {
            if let Some(obstacle) = *obstacle {
                self.note(format_args!("{name}"), Unfit::Obstructed(obstacle));
            }
        }
    }

    pub(super) fn note(&mut self, candidate: fmt::Arguments<'_>, why: Unfit) {
        // The pair that was tried matters more than any that was not.
        if why == Unfit::Apart {
            self.misfits.truncate(Self::MAX_LISTED - 1);
        }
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
    #[error("has two limited members of the partition, which cannot talk")]
    LimitedMembers,
    #[error("shares no subnet, and no packet got through")]
    Apart,
    #[error("cannot be opened: {0}")]
    Obstructed(Obstacle),
}
