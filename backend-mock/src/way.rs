//! The ways of setting a connection up.

use std::fmt;

use crate::Profile;

/// A way of setting a connection up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Way {
    /// Through rdma_cm.
    Cm,
    /// Out of band, over the carrier.
    Carrier,
    /// The user carries the descriptors, and confirms that the peer is ready.
    Bare,
    /// The user carries the descriptors, and a probe proves the rest.
    BareWithProbe,
}

impl Way {
    /// The ways that `profile` allows.
    pub const fn all(profile: Profile) -> &'static [Self] {
        match profile {
            Profile::Iwarp => &[Self::Cm],
            _ => &[Self::Cm, Self::Carrier, Self::Bare, Self::BareWithProbe],
        }
    }

    /// Every profile with every way that it allows.
    pub fn combinations() -> impl Iterator<Item = (Profile, Self)> {
        Profile::ALL.iter().flat_map(|&it| Self::all(it).iter().map(move |&way| (it, way)))
    }

    pub(crate) const fn is_bare(self) -> bool {
        matches!(self, Self::Bare | Self::BareWithProbe)
    }
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cm => "rdma_cm",
            Self::Carrier => "carrier",
            Self::Bare => "bare",
            Self::BareWithProbe => "bare with probe",
        })
    }
}
