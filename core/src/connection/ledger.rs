//! What an attempt holds. The state cannot say that: any step may have failed, or be late.

use core::fmt;

use enum_map::{Enum, EnumMap};
use smallvec::SmallVec;

/// A kind of thing that an attempt must give back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Enum, derive_more::Display)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what it is")]
pub enum Resource {
    #[display("rdma_cm id")]
    Id,
    #[display("carrier line")]
    Line,
    /// Perhaps only a share in one.
    #[display("protection domain")]
    Domain,
    /// Perhaps only a share in one.
    #[display("completion queue")]
    CompletionQueue,
    #[display("queue pair")]
    QueuePair,
    /// A registration made for this attempt alone.
    #[display("memory region")]
    Region,
    /// The memory of one operation or exposure.
    #[display("buffer")]
    Buffer,
}

/// How many of each [`Resource`].
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Resources(SmallVec<[(Resource, u32); 4]>);

impl Resources {
    fn of(counts: EnumMap<Resource, u32>) -> Self {
        Self(counts.into_iter().filter(|&(_, count)| count > 0).collect())
    }

    /// Whether there is nothing at all.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many of this kind.
    pub fn count(&self, resource: Resource) -> u32 {
        self.iter().find(|&(kind, _)| kind == resource).map_or(0, |(_, count)| count)
    }

    /// Each kind that is present, with its count.
    pub fn iter(&self) -> impl Iterator<Item = (Resource, u32)> + '_ {
        self.0.iter().copied()
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("nothing");
        }
        for (index, (resource, count)) in self.iter().enumerate() {
            let (comma, plural) =
                (if index > 0 { ", " } else { "" }, if count > 1 { "s" } else { "" });
            write!(f, "{comma}{count} {resource}{plural}")?;
        }
        Ok(())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub(super) struct Ledger {
    held: EnumMap<Resource, u32>,
    leaked: EnumMap<Resource, u32>,
}

impl Ledger {
    pub(super) fn holds(&self, resource: Resource) -> bool {
        self.held[resource] > 0
    }

    pub(super) fn has_leaked(&self, resource: Resource) -> bool {
        self.leaked[resource] > 0
    }

    pub(super) fn acquire(&mut self, resource: Resource) {
        self.held[resource] += 1;
    }

    pub(super) fn release(&mut self, resource: Resource) {
        self.held[resource] = self.held[resource].saturating_sub(1);
    }

    /// Gives up on ever releasing one.
    pub(super) fn leak(&mut self, resource: Resource) {
        self.release(resource);
        self.leaked[resource] += 1;
    }

    /// The rings count buffers, so that the data path need not come here.
    pub(super) fn held(&self, buffers: u32) -> Resources {
        let mut held = self.held;
        held[Resource::Buffer] = buffers;
        Resources::of(held)
    }

    pub(super) fn leaked(&self) -> Resources {
        Resources::of(self.leaked)
    }
}
