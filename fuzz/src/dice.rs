//! Choices out of a fuzzer's bytes. Once those are used up, every choice is the first.
//!
//! The meaning of the corpus rests on this, so it is not left to a crate that may change it.

pub struct Dice<'a>(pub &'a [u8]);

impl<'a> Dice<'a> {
    pub const fn is_spent(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        usize::from(self.byte()) % limit
    }

    pub fn flag(&mut self) -> bool {
        self.byte() % 2 == 1
    }

    pub fn maybe<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.flag().then(|| make(self))
    }

    pub fn one_of<T: Clone, const N: usize>(&mut self, items: [T; N]) -> T {
        items[self.below(N)].clone()
    }

    /// Newest first.
    pub fn pick<T: Clone>(&mut self, items: &[T]) -> Option<T> {
        self.place(items.len()).map(|place| items[items.len() - 1 - place].clone())
    }

    pub fn place(&mut self, length: usize) -> Option<usize> {
        (length > 0).then(|| self.below(length))
    }

    /// Mostly small, often a few thousand, and sometimes at the edge of a type.
    pub fn number(&mut self) -> u64 {
        match self.byte() {
            small @ ..160 => small.into(),
            high @ ..224 => u64::from(high - 160) << 8 | u64::from(self.byte()),
            edge => (u64::MAX >> (2 * (edge - 224))).wrapping_add(self.below(2) as u64),
        }
    }

    /// A length that is cheap to allocate.
    pub fn length(&mut self) -> u32 {
        self.number().min(70_000) as u32
    }

    pub fn bytes(&mut self) -> Vec<u8> {
        let length = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..length).unwrap_or_default().to_vec()
    }
}
