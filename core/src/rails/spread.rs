//! Which rail moves which piece.
//!
//! Pieces wait in one line, and a rail takes the next few whenever it has room: so each gets work as
//! fast as it finishes it. The pieces of a rail that fails go back to the front. But a write that
//! may have left can land long after its own queue pair has gone, on top of newer bytes. So it waits
//! until the rail is *fenced*: the peer has destroyed its queue pair too.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;

/// How much a rail takes at once, and how much it may have before it takes no more.
const SLICE: u64 = 256 << 10;
const WINDOW: u64 = 2 << 20;
/// A short piece costs a work request all the same.
const LEAST: u64 = 8 << 10;

/// A piece of a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Item {
    /// The executor's name for its batch.
    pub batch: u64,
    /// Its place in that.
    pub index: usize,
    /// Its length in bytes.
    pub length: u64,
    /// The peer's share that it lies in.
    pub share: u16,
    /// Whether it is written, and not read.
    pub write: bool,
}

/// What came of a piece on one rail.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Verdict {
    /// It succeeded, or would fail on any rail.
    Final,
    /// The rail failed before it left.
    Unsent,
    /// The rail failed after it may have.
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
enum Health {
    #[default]
    Up,
    Down,
    Fenced,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
struct Rail {
    health: Health,
    load: u64,
    shares: BTreeSet<u16>,
    held: Vec<Item>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Batch {
    left: usize,
    cancelled: bool,
}

/// The batches under way to one peer. Rails go by their link numbers.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub struct Spread {
    rails: BTreeMap<u32, Rail>,
    batches: BTreeMap<u64, Batch>,
    line: VecDeque<Item>,
    over: VecDeque<u64>,
    ended: bool,
}

fn weight(item: &Item) -> u64 {
    item.length.max(LEAST)
}

impl Spread {
    /// A rail is ready.
    pub fn up(&mut self, link: u32) {
        self.rails.entry(link).or_default();
    }

    /// The peer has granted a share on a rail.
    pub fn reaches(&mut self, link: u32, share: u16) {
        self.rails.entry(link).and_modify(|rail| _ = rail.shares.insert(share));
    }

    /// A rail has ended.
    pub fn down(&mut self, link: u32) {
        if let Some(rail) = self.rails.get_mut(&link).filter(|rail| rail.health == Health::Up) {
            rail.health = Health::Down;
        }
    }

    /// The peer has destroyed its end of a rail that is down.
    pub fn fenced(&mut self, link: u32) {
        if let Some(rail) = self.rails.get_mut(&link).filter(|rail| rail.health == Health::Down) {
            rail.health = Health::Fenced;
            self.tend(link);
        }
    }

    /// The rails that are down and not fenced.
    pub fn unfenced(&self) -> impl Iterator<Item = u32> {
        self.rails.iter().filter(|(_, rail)| rail.health == Health::Down).map(|(&link, _)| link)
    }

    /// Whether writes wait for one of those.
    pub fn is_held_up(&self) -> bool {
        self.rails.values().any(|rail| !rail.held.is_empty())
    }

    /// Adds the pieces of `batch`.
    pub fn add(&mut self, batch: u64, items: impl IntoIterator<Item = Item>) {
        let before = self.line.len();
        self.line.extend(items);
        // One more, so that a batch of nothing ends as any other does.
        self.batches.insert(batch, Batch { left: self.line.len() - before + 1, cancelled: false });
        self.settle(batch);
    }

    /// Starts no more of a batch. It ends when what has left can no longer land.
    pub fn cancel(&mut self, batch: u64) {
        let Some(open) = self.batches.get_mut(&batch) else { return };
        open.cancelled = true;
        let (dropped, kept) =
            core::mem::take(&mut self.line).into_iter().partition(|it| it.batch == batch);
        self.line = kept;
        dropped.into_iter().for_each(|_: Item| self.settle(batch));
    }

    /// No rail will take anything more, and no fence will come.
    pub fn end(&mut self) {
        self.ended = true;
        core::mem::take(&mut self.line).into_iter().for_each(|item| self.settle(item.batch));
        for link in self.rails.keys().copied().collect::<Vec<_>>() {
            self.down(link);
            self.fenced(link);
        }
    }

    /// A rail, and the pieces that it is to move next. Those come back to [`finished`](Self::finished).
    pub fn next_slice(&mut self) -> Option<(u32, Vec<Item>)> {
        let share = self.line.front()?.share;
        let able = |(_, rail): &(_, &mut Rail)| {
            rail.health == Health::Up && rail.load < WINDOW && rail.shares.contains(&share)
        };
        let (&link, rail) = self.rails.iter_mut().filter(able).min_by_key(|(_, rail)| rail.load)?;
        let (mut items, limit) = (Vec::new(), rail.load + SLICE);
        while rail.load < limit
            && let Some(&item) = self.line.front().filter(|item| rail.shares.contains(&item.share))
        {
            rail.load += weight(&item);
            items.push(item);
            self.line.pop_front();
        }
        Some((link, items))
    }

    /// A rail has let go of a piece.
    pub fn finished(&mut self, link: u32, item: Item, verdict: Verdict) {
        if verdict != Verdict::Final {
            self.down(link);
        }
        let Some(rail) = self.rails.get_mut(&link) else { return };
        rail.load = rail.load.saturating_sub(weight(&item));
        match verdict {
            Verdict::Final => self.settle(item.batch),
            Verdict::Unknown if item.write => rail.held.push(item),
            _ => self.try_again(item),
        }
        self.tend(link);
    }

    /// A batch that is over.
    pub fn next_over(&mut self) -> Option<u64> {
        self.over.pop_front()
    }

    fn tend(&mut self, link: u32) {
        let Some(rail) = self.rails.get_mut(&link).filter(|it| it.health == Health::Fenced) else {
            return;
        };
        let held = core::mem::take(&mut rail.held);
        if rail.load == 0 {
            self.rails.remove(&link);
        }
        held.into_iter().rev().for_each(|item| self.try_again(item));
    }

    fn try_again(&mut self, item: Item) {
        if self.ended || self.batches.get(&item.batch).is_none_or(|batch| batch.cancelled) {
            self.settle(item.batch);
        } else {
            self.line.push_front(item);
        }
    }

    fn settle(&mut self, number: u64) {
        let Some(batch) = self.batches.get_mut(&number) else { return };
        batch.left -= 1;
        if batch.left == 0 {
            self.batches.remove(&number);
            self.over.push_back(number);
        }
    }
}
