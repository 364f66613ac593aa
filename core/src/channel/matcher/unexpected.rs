//! Messages that wait for a receive.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::lists::{Chains, Key, Lists, entry};
use super::{Pattern, scope};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Message {
    tag: u64,
    place: u64,
    sender: u32,
}

impl Message {
    #[inline]
    fn key(&self, by_sender: bool) -> Key {
        (scope(by_sender.then_some(self.sender)), self.tag)
    }
}

/// The messages that no receive has matched yet.
///
/// Each is indexed twice: among all messages, and among its sender's.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Unexpected {
    /// The newest messages, which are not indexed yet.
    fresh: VecDeque<(u32, Message)>,
    indexed: u32,
    /// No message so far has a later place.
    latest: u64,
    messages: Vec<Message>,
    by_tag: [Chains; 2],
    by_age: [Lists; 2],
}

impl Unexpected {
    /// An empty table, whose hashing depends on `seed`.
    pub fn new(seed: u64) -> Self {
        let by_tag = [Chains::new(seed), Chains::new(seed)];
        let (fresh, messages) = (VecDeque::new(), Vec::new());
        Self { fresh, indexed: 0, latest: 0, messages, by_tag, by_age: Default::default() }
    }

    /// Adds `message` at `place` in the order of arrival: a new one last, one that was taken out
    /// where it stood. It must not be there already.
    #[inline]
    pub fn insert(&mut self, message: u32, sender: u32, tag: u64, place: u64) {
        let new = Message { tag, place, sender };
        if place >= self.latest {
            self.latest = place;
            self.fresh.push_back((message, new));
        } else {
            self.index_all();
            self.index(message, new);
        }
    }

    /// The oldest message that `pattern` takes.
    #[inline]
    pub fn find(&mut self, pattern: Pattern) -> Option<u32> {
        if self.indexed > 0
            && let Some(message) = self.find_indexed(pattern)
        {
            return Some(message);
        }
        loop {
            let &(message, oldest) = self.fresh.front()?;
            if pattern.fits(oldest.sender, oldest.tag) {
                return Some(message);
            }
            self.fresh.pop_front();
            self.index(message, oldest);
        }
    }

    /// Takes `message` out, and says whether it was there.
    #[inline]
    pub fn remove(&mut self, message: u32) -> bool {
        if self.fresh.front().is_some_and(|oldest| oldest.0 == message) {
            return self.fresh.pop_front().is_some();
        }
        self.unindex(message) || {
            self.index_all();
            self.unindex(message)
        }
    }

    fn index_all(&mut self) {
        while let Some((message, new)) = self.fresh.pop_front() {
            self.index(message, new);
        }
    }

    #[inline(never)]
    fn index(&mut self, message: u32, new: Message) {
        self.unindex(message);
        self.indexed += 1;
        *entry(&mut self.messages, message, new) = new;
        let later = |other: u32| self.messages[other as usize].place > new.place;
        for by_sender in [false, true] {
            let key_of = |other: u32| self.messages[other as usize].key(by_sender);
            self.by_tag[usize::from(by_sender)].insert(message, key_of, later);
            self.by_age[usize::from(by_sender)].insert(new.key(by_sender).0, message, later);
        }
    }

    #[inline(never)]
    fn find_indexed(&self, pattern: Pattern) -> Option<u32> {
        let (by_sender, scope) = (pattern.sender.is_some(), scope(pattern.sender));
        let message = |index: u32| &self.messages[index as usize];
        let mut by_age = self.by_age[usize::from(by_sender)].iter(scope);
        // Usually there is none, or the oldest fits.
        let oldest = by_age.next()?;
        if pattern.takes(message(oldest).tag) {
            Some(oldest)
        } else if pattern.is_exact() {
            let key_of = |index| message(index).key(by_sender);
            self.by_tag[usize::from(by_sender)].find((scope, pattern.tag), key_of)
        } else {
            by_age.find(|&index| pattern.takes(message(index).tag))
        }
    }

    fn unindex(&mut self, message: u32) -> bool {
        let removed = self.by_age[0].remove(message);
        if removed {
            self.indexed -= 1;
            self.by_age[1].remove(message);
            self.by_tag[0].remove(message);
            self.by_tag[1].remove(message);
        }
        removed
    }
}
