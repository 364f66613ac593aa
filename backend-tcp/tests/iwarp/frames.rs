//! Frames as the RFCs draw them, written and read without the crate's own code.

pub const LAST: u8 = 0x40;

/// Adds the length, the padding and a place for the CRC.
pub fn framed(segment: &[u8]) -> Vec<u8> {
    let mut frame = [&(segment.len() as u16).to_be_bytes(), segment].concat();
    frame.resize(frame.len().next_multiple_of(4) + 4, 0);
    frame
}

pub fn with_crc(mut frame: Vec<u8>) -> Vec<u8> {
    let (covered, sum) = frame.split_last_chunk_mut().unwrap();
    *sum = crc32c::crc32c(covered).to_le_bytes();
    frame
}

pub fn tagged(opcode: u8, last: u8, key: u32, address: u64, payload: &[u8]) -> Vec<u8> {
    let control = [0x81 | last, 0x40 | opcode];
    framed(&[&control[..], &key.to_be_bytes(), &address.to_be_bytes(), payload].concat())
}

/// The words are the key to invalidate, the queue, the sequence number and the offset.
pub fn untagged(opcode: u8, last: u8, words: [u32; 4], payload: &[u8]) -> Vec<u8> {
    let control = [0x01 | last, 0x40 | opcode];
    framed(&[&control, words.map(u32::to_be_bytes).as_flattened(), payload].concat())
}

pub fn write(key: u32, address: u64, payload: &[u8]) -> Vec<u8> {
    tagged(0, LAST, key, address, payload)
}

pub fn send(sequence: u32, payload: &[u8]) -> Vec<u8> {
    untagged(3, LAST, [0, 0, sequence, 0], payload)
}

/// The key and address that every [`read`] wants its answer at.
pub const SINK: (u32, u64) = (0x5151, 0x7000);

pub fn read(sequence: u32, key: u32, address: u64, length: u32) -> Vec<u8> {
    let sink = [&SINK.0.to_be_bytes()[..], &SINK.1.to_be_bytes(), &length.to_be_bytes()].concat();
    let request = [&sink[..], &key.to_be_bytes(), &address.to_be_bytes()].concat();
    untagged(1, LAST, [0, 1, sequence, 0], &request)
}

pub const FETCH_ADD: u32 = 0;
pub const COMPARE_SWAP: u32 = 2;

/// Its identifier is its sequence number. The operands are data, mask, compare data and compare mask.
pub fn atomic(sequence: u32, code: u32, key: u32, address: u64, operands: [u64; 4]) -> Vec<u8> {
    let (words, operands) =
        ([code, sequence, key].map(u32::to_be_bytes), operands.map(u64::to_be_bytes));
    let request = [words.as_flattened(), &address.to_be_bytes(), operands.as_flattened()].concat();
    untagged(10, LAST, [0, 1, sequence, 0], &request)
}

pub fn fetched(sequence: u32, identifier: u32, old: u64) -> Vec<u8> {
    let answer = [&identifier.to_be_bytes()[..], &old.to_be_bytes()].concat();
    untagged(11, LAST, [0, 3, sequence, 0], &answer)
}

pub fn immediate(sequence: u32, data: u32) -> Vec<u8> {
    untagged(8, LAST, [0, 0, sequence, 0], &[data.to_be_bytes(), [0; 4]].concat())
}

/// A request or a reply. With the enhanced flag, `data` starts with the read depths.
pub fn greeting(key: &str, flags: u8, revision: u8, data: &[u8]) -> Vec<u8> {
    let key = format!("MPA ID {key} Frame");
    [key.as_bytes(), &[flags, revision], &(data.len() as u16).to_be_bytes(), data].concat()
}

/// Cuts a stream into its frames, of which the last must be whole.
pub fn split(mut bytes: &[u8]) -> Vec<&[u8]> {
    std::iter::from_fn(|| {
        let length = usize::from(u16::from_be_bytes(*bytes.first_chunk()?));
        Some(bytes.split_off(..(2 + length).next_multiple_of(4) + 4).expect("a frame is cut off"))
    })
    .collect()
}

pub fn opcode(frame: &[u8]) -> u8 {
    frame[3] & 0x0f
}

pub fn payload(frame: &[u8]) -> &[u8] {
    let end = 2 + usize::from(u16::from_be_bytes([frame[0], frame[1]]));
    &frame[if frame[2] & 0x80 == 0 { 20 } else { 16 }..end]
}

/// The layer, type and code of the Terminate with which a stream ends, if it does.
pub fn terminate_code(stream: &[u8]) -> Option<u16> {
    let last = split(stream).pop().filter(|frame| opcode(frame) == 7)?;
    Some(u16::from_be_bytes(*payload(last).first_chunk()?))
}
