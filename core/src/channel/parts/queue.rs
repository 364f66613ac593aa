//! A queue from which any item can be taken in constant time.

use super::Table;

const NONE: u32 = u32::MAX;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Node<T> {
    item: T,
    previous: u32,
    next: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Queue<T> {
    nodes: Table<Node<T>>,
    first: u32,
    last: u32,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { nodes: Table::default(), first: NONE, last: NONE }
    }
}

impl<T> Queue<T> {
    pub const fn is_empty(&self) -> bool {
        self.first == NONE
    }

    /// Gives the item's handle, which lasts until it is removed.
    pub fn push(&mut self, item: T) -> u32 {
        let previous = self.last;
        self.last = self.nodes.insert(Node { item, previous, next: NONE });
        *self.nodes.get_mut(previous).map_or(&mut self.first, |it| &mut it.next) = self.last;
        self.last
    }

    pub fn remove(&mut self, handle: u32) -> Option<T> {
        let Node { item, previous, next } = self.nodes.remove(handle)?;
        *self.nodes.get_mut(previous).map_or(&mut self.first, |it| &mut it.next) = next;
        *self.nodes.get_mut(next).map_or(&mut self.last, |it| &mut it.previous) = previous;
        Some(item)
    }

    pub fn get(&self, handle: u32) -> Option<&T> {
        self.nodes.get(handle).map(|node| &node.item)
    }

    pub fn get_mut(&mut self, handle: u32) -> Option<&mut T> {
        self.nodes.get_mut(handle).map(|node| &mut node.item)
    }

    /// The items with their handles, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.walk(self.first, |node| node.next)
    }

    /// Those that are older than the one of `handle`, newest first.
    pub fn before(&self, handle: u32) -> impl Iterator<Item = (u32, &T)> {
        self.walk(handle, |node| node.previous).skip(1)
    }

    fn walk(&self, mut at: u32, step: fn(&Node<T>) -> u32) -> impl Iterator<Item = (u32, &T)> {
        core::iter::from_fn(move || {
            let node = self.nodes.get(at)?;
            Some((core::mem::replace(&mut at, step(node)), &node.item))
        })
    }
}
