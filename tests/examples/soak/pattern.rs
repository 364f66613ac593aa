//! The bytes of a message, which follow from its tag and length.

use std::sync::LazyLock;

pub const LONGEST: usize = 1 << 20;
pub const LONGEST_RAW: usize = 64 << 10;

/// Its length is prime, so a part that lands a whole number of packets or pages astray shows.
static BLOCK: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut block = vec![0; 16_381];
    fastrand::Rng::with_seed(1).fill(&mut block);
    block
});

fn parts(tag: u64, mut left: usize) -> impl Iterator<Item = &'static [u8]> {
    let mut start = (tag % BLOCK.len() as u64) as usize;
    std::iter::from_fn(move || {
        let rest = &BLOCK[std::mem::take(&mut start)..];
        let part = &rest[..left.min(rest.len())];
        left -= part.len();
        (!part.is_empty()).then_some(part)
    })
}

pub fn make(tag: u64, length: usize) -> Vec<u8> {
    parts(tag, length).collect::<Vec<_>>().concat()
}

pub fn check(tag: u64, length: usize, bytes: Option<&[u8]>) -> crate::Result {
    let mut rest = bytes.filter(|bytes| bytes.len() == length);
    for part in parts(tag, length) {
        rest = rest.and_then(|rest| rest.strip_prefix(part));
    }
    rest.map(drop).ok_or_else(|| format!("wrong bytes in message {tag} of {length} bytes").into())
}
