//! InfiniBand's partitions. A key's top bit says full or limited membership, and the rest which.

use alloc::vec::Vec;

const FULL: u16 = 0x8000;
/// The one partition of a port that has no table, as on RoCE.
const DEFAULT: u16 = 0xffff;

/// A port's place in one partition.
#[derive(Debug, Clone, Copy)]
pub(super) struct Membership {
    pub(super) index: u16,
    pub(super) key: u16,
}

pub(super) const fn same(a: u16, b: u16) -> bool {
    (a ^ b) & !FULL == 0
}

/// Two limited members drop each other's packets.
pub(super) const fn can_talk(a: u16, b: u16) -> bool {
    same(a, b) && (a | b) & FULL != 0
}

/// Each partition of `table` in order, or only the `wanted` one, as a full member where possible.
pub(super) fn memberships(table: &[u16], wanted: Option<u16>) -> Vec<Membership> {
    let table = if table.is_empty() { &[DEFAULT] } else { table };
    let mut found: Vec<Membership> = Vec::new();
    for (index, &key) in (0..=u16::MAX).zip(table) {
        if same(key, 0) || wanted.is_some_and(|wanted| !same(key, wanted)) {
            continue;
        }
        match found.iter_mut().find(|known| same(known.key, key)) {
            Some(known) if key > known.key => *known = Membership { index, key },
            Some(_) => {}
            None => found.push(Membership { index, key }),
        }
    }
    found
}
