//! Receives that wait for a message.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::lists::{Chains, Lists, entry};
use super::{Pattern, scope};
use crate::fifo::Fifo;

/// What a receive takes, and how old it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Seat {
    /// Which messages it takes.
    pub pattern: Pattern,
    turn: u64,
}

/// The receives that no message has matched yet.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Posted {
    /// The newest receives, which are not indexed yet.
    fresh: Fifo<(u32, Seat)>,
    seats: Vec<Seat>,
    by_key: Chains,
    by_scope: Lists,
    /// How many there are with each mask, for one sender or any. A message looks once for each.
    shapes: BTreeMap<(u64, bool), u32>,
    turns: u64,
}

impl Posted {
    /// An empty table, whose hashing depends on `seed`.
    pub fn new(seed: u64) -> Self {
        Self {
            fresh: Fifo::default(),
            seats: Vec::new(),
            by_key: Chains::new(seed),
            by_scope: Lists::default(),
            shapes: BTreeMap::new(),
            turns: 0,
        }
    }

    /// The seat of a new receive, which is younger than all others.
    #[inline]
    pub const fn seat(&mut self, pattern: Pattern) -> Seat {
        self.turns += 1;
        Seat { pattern, turn: self.turns }
    }

    /// Adds `receive`, which must not be there already. One that was taken out goes where it stood.
    #[inline]
    pub fn insert(&mut self, receive: u32, seat: Seat) {
        if seat.turn == self.turns {
            self.fresh.push_back((receive, seat));
        } else {
            self.reinsert(receive, seat);
        }
    }

    #[inline(never)]
    fn reinsert(&mut self, receive: u32, seat: Seat) {
        self.index_all();
        self.index(receive, seat);
    }

    /// Takes out the oldest receive that fits a message with `tag` from `sender`, if `accept` agrees.
    #[inline(always)]
    pub fn take_if(
        &mut self,
        sender: u32,
        tag: u64,
        accept: impl FnOnce(u32) -> bool,
    ) -> Option<(u32, Seat)> {
        match self.fresh.front() {
            Some(&(receive, seat)) if self.shapes.is_empty() && seat.pattern.fits(sender, tag) => {
                accept(receive).then(|| self.fresh.pop_front())?
            }
            _ => {
                let receive = self.find(sender, tag).filter(|&it| accept(it))?;
                Some((receive, self.remove(receive)?))
            }
        }
    }

    /// The oldest receive that fits a message with `tag` from `sender`.
    #[inline(never)]
    pub fn find(&mut self, sender: u32, tag: u64) -> Option<u32> {
        self.find_indexed(sender, tag).or_else(|| {
            loop {
                let &(receive, seat) = self.fresh.front()?;
                if seat.pattern.fits(sender, tag) {
                    return Some(receive);
                }
                self.fresh.pop_front();
                self.index(receive, seat);
            }
        })
    }

    /// Takes `receive` out, and gives its seat if it was there.
    #[inline(never)]
    pub fn remove(&mut self, receive: u32) -> Option<Seat> {
        if self.fresh.front().is_some_and(|oldest| oldest.0 == receive) {
            return self.fresh.pop_front().map(|(_, seat)| seat);
        }
        let removed = self.unindex(receive) || {
            self.index_all();
            self.unindex(receive)
        };
        removed.then(|| self.seats[receive as usize])
    }

    /// The oldest receive that names `sender`, or with `None` that names none.
    pub fn oldest_for(&mut self, sender: Option<u32>) -> Option<u32> {
        self.index_all();
        self.by_scope.iter(scope(sender)).next()
    }

    fn index_all(&mut self) {
        while let Some((receive, seat)) = self.fresh.pop_front() {
            self.index(receive, seat);
        }
    }

    #[inline(never)]
    fn index(&mut self, receive: u32, seat: Seat) {
        self.unindex(receive);
        *entry(&mut self.seats, receive, seat) = seat;
        *self.shapes.entry(seat.pattern.shape()).or_default() += 1;
        let later = |other: u32| self.seats[other as usize].turn > seat.turn;
        self.by_scope.insert(scope(seat.pattern.sender), receive, later);
        self.by_key.insert(receive, |other| self.seats[other as usize].pattern.key(), later);
    }

    fn find_indexed(&self, sender: u32, tag: u64) -> Option<u32> {
        let seat = |receive: u32| &self.seats[receive as usize];
        let firsts = self.shapes.keys().filter_map(|&(mask, named)| {
            let key = Pattern { tag, mask, sender: named.then_some(sender) }.key();
            self.by_key.iter(key, |other| seat(other).pattern.key()).next()
        });
        firsts.min_by_key(|&receive| seat(receive).turn)
    }

    fn unindex(&mut self, receive: u32) -> bool {
        let removed = self.by_scope.remove(receive);
        if removed {
            self.by_key.remove(receive);
            let shape = self.seats[receive as usize].pattern.shape();
            match self.shapes.get_mut(&shape) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = self.shapes.remove(&shape),
            }
        }
        removed
    }

    #[cfg(test)]
    pub(super) fn longest_chain(&mut self) -> usize {
        self.index_all();
        self.by_key.longest()
    }
}
