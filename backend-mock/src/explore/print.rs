//! Fingerprints of 128 bits, by which a search tells states apart.

use std::hash::{Hash, Hasher};

use twox_hash::XxHash3_128;

/// Collects what a value's `Hash` gives, to be hashed in one piece.
#[derive(Default)]
pub(super) struct Printer(Vec<u8>);

/// These let the compiler see the length, and leave out the upper half of a `usize`.
macro_rules! write_whole {
    ($($method:ident: $type:ty as $kept:ty,)*) => {$(
        #[inline(always)]
        fn $method(&mut self, value: $type) {
            self.0.extend((value as $kept).to_le_bytes());
        }
    )*};
}

impl Hasher for Printer {
    write_whole! {
        write_u8: u8 as u8,
        write_u16: u16 as u16,
        write_u32: u32 as u32,
        write_u64: u64 as u64,
        write_usize: usize as u32,
        write_isize: isize as u32,
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        XxHash3_128::oneshot(&self.0) as u64
    }
}

impl Printer {
    pub fn print(&mut self, value: &impl Hash) -> u128 {
        self.0.clear();
        value.hash(self);
        XxHash3_128::oneshot(&self.0)
    }
}
