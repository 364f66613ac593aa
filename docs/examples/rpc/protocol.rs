//! A tag is a call's number, and two bits that say what the message is.

/// The count and the size of the replies that the client wants, and then anything.
pub const REQUEST: u64 = 0;
/// The client wants no more replies.
pub const CANCEL: u64 = 1;
/// Every byte of it is its index among the replies.
pub const REPLY: u64 = 2;
/// The server's last word on a call, cancelled or not. It differs from a reply in the lowest bit.
pub const END: u64 = 3;

pub const fn tag(call: u64, kind: u64) -> u64 {
    call << 2 | kind
}

pub const fn split(tag: u64) -> (u64, u64) {
    (tag >> 2, tag & 3)
}

pub fn request(count: u8, size: u16) -> Vec<u8> {
    [&[count][..], &size.to_le_bytes()].concat()
}

pub fn parse(request: &[u8]) -> Option<(u8, u16)> {
    let &[count, low, high] = request.first_chunk()?;
    Some((count, u16::from_le_bytes([low, high])))
}
