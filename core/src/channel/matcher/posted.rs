//! Receives that wait for a message.

use alloc::vec::Vec;

use super::line::Line;
use super::lists::{Chains, Key, Lists, entry};
use super::{Pattern, scope};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Receive {
    pattern: Pattern,
    turn: u64,
}

impl Receive {
    #[inline]
    fn key(&self) -> Key {
        (scope(self.pattern.sender), self.pattern.tag)
    }

    /// Which of the four kinds it is: exact or not, for one sender or any.
    #[inline]
    fn kind(&self) -> usize {
        usize::from(self.pattern.is_exact()) << 1 | usize::from(self.pattern.sender.is_some())
    }
}

/// The receives that no message has matched yet.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Posted {
    /// The newest receives, which are not indexed yet.
    fresh: Line<(u32, Pattern)>,
    receives: Vec<Receive>,
    exact: Chains,
    /// For each scope, a list of its masked receives and then one of its exact receives.
    scopes: Lists,
    /// How many there are of each kind, so that a message looks only where it can find one.
    counts: [u32; 4],
    turns: u64,
}

impl Posted {
    /// An empty table, whose hashing depends on `seed`.
    pub fn new(seed: u64) -> Self {
        let (receives, scopes) = (Vec::new(), Lists::default());
        let (fresh, exact) = (Line::new(), Chains::new(seed));
        Self { fresh, receives, exact, scopes, counts: [0; 4], turns: 0 }
    }

    /// Adds `receive`, which must not be there already, as the newest.
    #[inline]
    pub fn insert(&mut self, receive: u32, pattern: Pattern) {
        self.fresh.push((receive, pattern));
    }

    /// All receives, oldest first, unless some have been indexed.
    #[inline(always)]
    pub fn in_line(&self) -> &[(u32, Pattern)] {
        if self.counts == [0; 4] { self.fresh.items() } else { &[] }
    }

    /// Takes out the first `count` of those.
    #[inline(always)]
    pub const fn pass(&mut self, count: usize) {
        self.fresh.pass(count);
    }

    /// Takes out the oldest receive that takes a message with `tag` from `sender`.
    pub fn take(&mut self, sender: u32, tag: u64) -> Option<u32> {
        if self.counts != [0; 4]
            && let Some(receive) = self.take_indexed(sender, tag)
        {
            return Some(receive);
        }
        loop {
            let (receive, pattern) = self.fresh.pop()?;
            if pattern.fits(sender, tag) {
                return Some(receive);
            }
            self.index(receive, pattern);
        }
    }

    /// Takes `receive` out, and says whether it was there.
    pub fn remove(&mut self, receive: u32) -> bool {
        self.index_all();
        self.unindex(receive)
    }

    fn index_all(&mut self) {
        while let Some((receive, pattern)) = self.fresh.pop() {
            self.index(receive, pattern);
        }
    }

    #[inline(never)]
    fn index(&mut self, receive: u32, pattern: Pattern) {
        self.unindex(receive);
        let new = Receive { pattern, turn: self.turns };
        *entry(&mut self.receives, receive, new) = new;
        self.turns += 1;
        self.counts[new.kind()] += 1;
        let list = scope(pattern.sender) * 2 + u32::from(pattern.is_exact());
        self.scopes.insert(list, receive, |_| false);
        if pattern.is_exact() {
            self.exact.insert(receive, |other| self.receives[other as usize].key(), |_| false);
        }
    }

    #[inline(never)]
    fn take_indexed(&mut self, sender: u32, tag: u64) -> Option<u32> {
        let receive = |index: u32| &self.receives[index as usize];
        let mut oldest: Option<u32> = None;
        for (kind, _) in self.counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            let scope = scope((kind & 1 == 1).then_some(sender));
            let found = if kind & 2 == 2 {
                self.exact.find((scope, tag), |index| receive(index).key())
            } else {
                self.scopes.iter(scope * 2).find(|&index| receive(index).pattern.takes(tag))
            };
            oldest = match (oldest, found) {
                (Some(old), Some(new)) if receive(new).turn < receive(old).turn => found,
                _ => oldest.or(found),
            };
        }
        oldest.filter(|&receive| self.unindex(receive))
    }

    fn unindex(&mut self, receive: u32) -> bool {
        let removed = self.scopes.remove(receive);
        if removed {
            self.exact.remove(receive);
            self.counts[self.receives[receive as usize].kind()] -= 1;
        }
        removed
    }

    /// The oldest receive that names `sender`.
    pub fn oldest_for(&mut self, sender: u32) -> Option<u32> {
        self.index_all();
        let masked = scope(Some(sender)) * 2;
        let firsts = [masked, masked + 1].map(|list| self.scopes.iter(list).next());
        firsts.into_iter().flatten().min_by_key(|&index| self.receives[index as usize].turn)
    }

    #[cfg(test)]
    pub(super) fn longest_chain(&mut self) -> usize {
        self.index_all();
        self.exact.longest()
    }
}
