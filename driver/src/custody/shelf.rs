//! The buffers of one work queue, in an array beside its ring.
//!
//! A buffer goes in at the post and out at delivery, and its index is the count of posts. That goes
//! on over all attempts and connections in a slot, since an event can outlast its ring.

use std::mem::{self, ManuallyDrop};

use crate::cancel::Watches;
use crate::{Buffers, Opcode, Transfer, WorkError};

#[derive(Debug)]
pub(crate) struct Loan {
    pub(crate) buffers: Buffers,
    pub(crate) context: u64,
    pub(crate) watches: Watches,
}

impl Loan {
    pub(crate) const fn new(buffers: Buffers, context: u64) -> Self {
        Self { buffers, context, watches: Watches::NONE }
    }

    /// Makes the buffers what their operation's result says.
    #[inline(always)]
    pub(crate) fn settle(&mut self, opcode: Opcode, result: Result<Transfer, WorkError>) {
        match result {
            Err(WorkError::Leaked) => mem::forget(mem::take(&mut self.buffers)),
            _ if !opcode.fills() => {}
            Ok(Transfer { length, written: false, .. }) => _ = self.buffers.filled(length as usize),
            _ => _ = self.buffers.filled(0),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Shelf {
    /// As many as a power of two. The keys in use all lie within that many before `next`.
    places: Vec<Option<ManuallyDrop<Loan>>>,
    mask: u32,
    next: u32,
}

impl Shelf {
    const fn index(&self, key: u32) -> usize {
        (key & self.mask) as usize
    }

    /// Adds a loan, and gives its key.
    #[inline]
    pub(crate) fn insert(&mut self, loan: Loan) -> (u32, &Loan) {
        let (key, loan) = (self.next, ManuallyDrop::new(loan));
        loop {
            let index = self.index(key);
            if let Some(None) = self.places.get(index) {
                self.next = key.wrapping_add(1);
                return (key, self.places[index].insert(loan));
            }
            self.grow();
        }
    }

    /// Takes back the loan that was added last, as if it never had been.
    #[cold]
    pub(crate) fn undo(&mut self) -> Buffers {
        self.next = self.next.wrapping_sub(1);
        self.remove(self.next, |_| ()).0
    }

    #[cold]
    fn grow(&mut self) {
        let count = self.places.len();
        self.places.resize_with((2 * count).max(1), || None);
        self.mask = self.places.len() as u32 - 1;
        for key in (1..=count as u32).map(|back| self.next.wrapping_sub(back)) {
            let index = self.index(key);
            self.places.swap(index % count, index);
        }
    }

    pub(crate) fn get_mut(&mut self, key: u32) -> Option<&mut Loan> {
        let index = self.index(key);
        self.places.get_mut(index)?.as_deref_mut()
    }

    /// Ends a loan, after a last look at it where it lies.
    ///
    /// # Panics
    ///
    /// If there is none. The engine ends each once.
    #[inline(always)]
    pub(crate) fn remove(&mut self, key: u32, look: impl FnOnce(&mut Loan)) -> (Buffers, u64) {
        let index = self.index(key);
        let place = &mut self.places[index];
        let loan = place.as_deref_mut().expect("a loan ends once");
        loan.watches.clear();
        look(loan);
        let ended = (mem::take(&mut loan.buffers), loan.context);
        *place = None;
        ended
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        self.places.iter_mut().flatten().for_each(|loan| loan.watches.clear());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_loan_keeps_its_key_while_the_shelf_grows_and_the_keys_wrap() {
        let mut shelf = Shelf::default();
        shelf.next = u32::MAX - 5;
        let mut keys = std::collections::VecDeque::new();
        for context in 0..100 {
            keys.push_back((shelf.insert(Loan::new(Buffers::None, context)).0, context));
            if let Some((key, context)) = (context % 3 == 0).then(|| keys.pop_front()).flatten() {
                assert_eq!(shelf.remove(key, |_| ()).1, context);
            }
        }
        assert_eq!(shelf.places.len(), 128);
        assert!(keys.into_iter().all(|(key, context)| shelf.remove(key, |_| ()).1 == context));
    }
}
