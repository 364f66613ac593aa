//! The keys of one protection domain, and the one check through which all memory is reached.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use verbatim_rdma::backend::work::Segment;
use verbatim_rdma::{Access, KeyConfig};

/// The bytes of a region. Others may be using them, so they are copied and never lent.
pub trait Storage {
    /// How many there are.
    fn size(&self) -> usize;
    /// Overwrites those from `offset` on.
    fn store(&self, offset: usize, bytes: &[u8]);
    /// Appends those in `range` to `out`.
    fn load(&self, range: Range<usize>, out: &mut Vec<u8>);
    /// Changes the word at `offset` in one step, and gives what it was. Fails if it is not aligned.
    fn update(&self, offset: usize, change: impl Fn(u64) -> u64) -> Option<u64>;
}

/// What an access needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Right {
    /// Nothing but the key: this side has posted a request for it.
    Local,
    RemoteRead,
    RemoteWrite,
    RemoteAtomic,
}

/// Why an access is refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Denied {
    /// The key is unknown in this domain, revoked or invalidated.
    Key,
    Rights,
    Wrap,
    Bounds,
}

/// A range that has passed the check. While it lives, its region cannot be removed.
#[derive(Debug)]
pub struct Window<'a, S> {
    storage: &'a S,
    range: Range<usize>,
}

impl<'a, S: Storage> Window<'a, S> {
    pub const fn storage(&self) -> &'a S {
        self.storage
    }

    /// Where it lies in its storage.
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// Fills it from the front of `bytes`, as far as both go, and says how far that is.
    pub(super) fn fill(&self, bytes: &[u8]) -> usize {
        let count = bytes.len().min(self.range.len());
        self.storage.store(self.range.start, &bytes[..count]);
        count
    }
}

#[derive(Debug)]
struct Region<S> {
    /// By which requests name the first byte.
    address: u64,
    access: Access,
    invalidatable: bool,
    /// By a peer, whose stream has only shared access to the table.
    invalidated: AtomicBool,
    storage: S,
}

impl<S> Region<S> {
    /// A key with no remote rights is as unknown to a peer as any other number.
    fn is_open_to_peers(&self) -> bool {
        self.access != Access::Local && !self.invalidated.load(Ordering::Relaxed)
    }
}

/// The regions of one protection domain. The keys of any other mean nothing here.
#[derive(Debug)]
pub struct Regions<S> {
    by_key: BTreeMap<u32, Region<S>>,
    streams: usize,
}

impl<S> Default for Regions<S> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), streams: 0 }
    }
}

impl<S: Storage> Regions<S> {
    /// Adds a region, unless `key` is taken or zero, which iWARP reserves.
    #[must_use]
    pub fn insert(&mut self, key: u32, address: u64, config: KeyConfig, storage: S) -> bool {
        let (KeyConfig { access, invalidatable, .. }, invalidated) =
            (config, AtomicBool::new(false));
        let (1.., Entry::Vacant(place)) = (key, self.by_key.entry(key)) else { return false };
        place.insert(Region { address, access, invalidatable, invalidated, storage });
        true
    }

    /// Revokes a key.
    pub fn remove(&mut self, key: u32) -> Option<S> {
        self.by_key.remove(&key).map(|region| region.storage)
    }

    /// Counts a stream that uses the domain.
    pub const fn join(&mut self) {
        self.streams += 1;
    }

    /// Undoes [`join`](Self::join).
    pub const fn leave(&mut self) {
        self.streams -= 1;
    }

    /// Checks key, rights and range.
    pub fn open(&self, wanted: Segment, right: Right) -> Result<Window<'_, S>, Denied> {
        let region = self.by_key.get(&wanted.key).ok_or(Denied::Key)?;
        let allowed = match right {
            Right::Local => true,
            _ if !region.is_open_to_peers() => return Err(Denied::Key),
            Right::RemoteRead => region.access.remote_read(),
            Right::RemoteWrite => region.access.remote_write(),
            Right::RemoteAtomic => region.access.remote_atomic(),
        };
        if !allowed {
            return Err(Denied::Rights);
        }
        let end = wanted.address.checked_add(wanted.length.into()).ok_or(Denied::Wrap)?;
        let start = wanted.address.checked_sub(region.address).ok_or(Denied::Bounds)?;
        let end = end - region.address;
        if end > region.storage.size() as u64 {
            return Err(Denied::Bounds);
        }
        Ok(Window { storage: &region.storage, range: start as usize..end as usize })
    }

    /// Closes a key to peers, at a peer's wish. RFC 5040 forbids that where streams share the key.
    pub(super) fn invalidate(&self, key: u32) -> bool {
        let region = self.by_key.get(&key).filter(|it| it.invalidatable && it.is_open_to_peers());
        let region = region.filter(|_| self.streams <= 1);
        region.map(|region| region.invalidated.store(true, Ordering::Relaxed)).is_some()
    }
}
