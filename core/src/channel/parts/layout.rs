//! How a user's buffer lies in memory.

use crate::Refusal;
use crate::work::RemoteMemory;

#[derive(Debug, Clone, Copy)]
pub struct Layout<'a> {
    parts: &'a [u32],
    /// Where the peer can read each part that has bytes, with no registration. Or nothing.
    pub readable: &'a [RemoteMemory],
}

impl<'a> Layout<'a> {
    pub fn new(parts: &'a [u32], readable: &'a [RemoteMemory]) -> Result<Self, Refusal> {
        let layout = Self { parts, readable };
        let lengths = layout.parts().map(|(_, length)| u64::from(length));
        if readable.is_empty() || readable.iter().map(|range| range.len()).eq(lengths) {
            return Ok(layout);
        }
        Err(Refusal::NotAllowed)
    }

    pub fn length(self) -> u64 {
        self.parts.iter().copied().map(u64::from).sum()
    }

    /// The offset and length of each part that has bytes.
    pub fn parts(self) -> impl Iterator<Item = (u32, u32)> + 'a {
        self.parts.iter().filter(|&&length| length > 0).scan(0_u32, |end, &length| {
            Some((core::mem::replace(end, end.wrapping_add(length)), length))
        })
    }
}
