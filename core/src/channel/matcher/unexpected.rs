//! Messages that wait for a receive.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::vec;
use alloc::vec::Vec;

use super::Pattern;
use super::lists::{Chains, Key, entry};

/// Each view costs every indexed message a little, so a search with yet another mask walks instead.
const VIEWS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Message {
    tag: u64,
    place: u64,
    sender: u32,
    /// Whether it was put back among later ones.
    returned: bool,
}

/// The indexed messages, as the patterns of one shape see them.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct View {
    shape: (u64, bool),
    /// Those that came in order, so that each goes to the end of its chain.
    chains: Chains,
    /// The others, by key and place.
    returned: BTreeSet<(Key, u64, u32)>,
}

impl View {
    fn new(shape: (u64, bool), seed: u64) -> Self {
        Self { shape, chains: Chains::new(seed), returned: BTreeSet::new() }
    }

    fn key((mask, named): (u64, bool), message: &Message) -> Key {
        Pattern { tag: message.tag, mask, sender: named.then_some(message.sender) }.key()
    }

    fn insert(&mut self, index: u32, messages: &[Message]) {
        let (message, shape) = (&messages[index as usize], self.shape);
        if message.returned {
            self.returned.insert((Self::key(shape, message), message.place, index));
        } else {
            self.chains.insert(index, |it| Self::key(shape, &messages[it as usize]), |_| false);
        }
    }

    fn remove(&mut self, index: u32, message: &Message) -> bool {
        if message.returned {
            self.returned.remove(&(Self::key(self.shape, message), message.place, index))
        } else {
            self.chains.remove(index)
        }
    }

    /// The messages with `key`, as two runs that each start with their oldest.
    fn runs(
        &self,
        key: Key,
        messages: &[Message],
    ) -> (impl Iterator<Item = u32>, impl Iterator<Item = u32>) {
        let returned = self.returned.range((key, 0, 0)..=(key, u64::MAX, u32::MAX));
        let key_of = |index: u32| Self::key(self.shape, &messages[index as usize]);
        (self.chains.iter(key, key_of), returned.map(|&(.., index)| index))
    }

    /// The oldest with `key` that is `wanted`.
    fn find(
        &self,
        key: Key,
        messages: &[Message],
        wanted: impl Fn(&Message) -> bool,
    ) -> Option<u32> {
        let (mut ordered, mut returned) = self.runs(key, messages);
        let wanted = |&index: &u32| wanted(&messages[index as usize]);
        let firsts = ordered.find(wanted).into_iter().chain(returned.find(wanted));
        firsts.min_by_key(|&index| messages[index as usize].place)
    }
}

/// The messages that no receive has matched yet.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Unexpected {
    /// The newest messages, which are not indexed yet.
    fresh: VecDeque<(u32, Message)>,
    indexed: u32,
    /// No message so far has a later place.
    latest: u64,
    messages: Vec<Message>,
    /// The first has them all under one key. The others are made when a search first needs them.
    views: Vec<View>,
    seed: u64,
}

impl Unexpected {
    /// An empty table, whose hashing depends on `seed`.
    pub fn new(seed: u64) -> Self {
        let views = vec![View::new(Pattern::ALL.shape(), seed)];
        Self { fresh: VecDeque::new(), indexed: 0, latest: 0, messages: Vec::new(), views, seed }
    }

    /// Adds `message` at `place` in the order of arrival: a new one last, one that was taken out
    /// where it stood. It must not be there already.
    pub fn insert(&mut self, message: u32, sender: u32, tag: u64, place: u64) {
        let new = Message { tag, place, sender, returned: place < self.latest };
        if new.returned {
            self.index_all();
            self.index(message, new);
        } else {
            self.latest = place;
            self.fresh.push_back((message, new));
        }
    }

    /// The oldest message that `pattern` takes.
    pub fn find(&mut self, pattern: Pattern) -> Option<u32> {
        if self.indexed > 0
            && let Some(message) = self.find_indexed(pattern, None)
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

    /// The message at `place`, if it is there and `pattern` takes it.
    pub fn find_at(&mut self, pattern: Pattern, place: u64) -> Option<u32> {
        self.index_all();
        self.find_indexed(pattern, Some(place))
    }

    /// Takes `message` out, and says whether it was there.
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
        self.views.iter_mut().for_each(|view| view.insert(message, &self.messages));
    }

    #[inline(never)]
    fn find_indexed(&mut self, pattern: Pattern, place: Option<u64>) -> Option<u32> {
        let (view, key) = match self.view(pattern.shape()) {
            Some(view) => (view, pattern.key()),
            None => (0, Pattern::ALL.key()),
        };
        let wanted =
            |it: &Message| pattern.fits(it.sender, it.tag) && place.is_none_or(|at| at <= it.place);
        let found = self.views[view].find(key, &self.messages, wanted)?;
        place.is_none_or(|at| at == self.messages[found as usize].place).then_some(found)
    }

    fn view(&mut self, shape: (u64, bool)) -> Option<usize> {
        let known = self.views.iter().position(|view| view.shape == shape);
        if known.is_some() || self.views.len() == VIEWS {
            return known;
        }
        let mut view = View::new(shape, self.seed);
        let (ordered, returned) = self.views[0].runs(Pattern::ALL.key(), &self.messages);
        ordered.chain(returned).for_each(|message| view.insert(message, &self.messages));
        self.views.push(view);
        Some(self.views.len() - 1)
    }

    fn unindex(&mut self, index: u32) -> bool {
        let Some(message) = self.messages.get(index as usize) else { return false };
        let removed = self.views.iter_mut().all(|view| view.remove(index, message));
        self.indexed -= u32::from(removed);
        // The masks in use may have changed since these were made.
        if self.indexed == 0 && self.views.len() == VIEWS {
            self.views.truncate(1);
        }
        removed
    }
}
