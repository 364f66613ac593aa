//! Each bad frame gets the Terminate that the RFCs give it, and places nothing.

use verbatim_rdma::backend::work::{Opcode, Status};

use crate::frames::{
    self, FETCH_ADD, LAST, atomic, fetched, framed, immediate, read, send, tagged, untagged, write,
};
use crate::machine::{
    BASE, KEYS, LOCAL, Machine, Outcome, READABLE, SIZE, WORDS, WRITABLE, local, original,
};

const RECEIVE: u64 = 1;
const READ: u64 = 2;
const END: u64 = BASE + SIZE as u64;

fn changed(mut frame: Vec<u8>, at: usize, byte: u8) -> Vec<u8> {
    frame[at] = byte;
    frame
}

/// What is wrong, the frames, and the layer, type and code. They are for [`meet`].
pub fn bad_frames() -> Vec<(&'static str, Vec<u8>, u16)> {
    let answer =
        |last, key, offset: u64, length| tagged(2, last, key, BASE + offset, &vec![7; length]);
    let reads = (1..=3).flat_map(|sequence| read(sequence, READABLE, BASE, 1));
    let add = |sequence, key, address| atomic(sequence, FETCH_ADD, key, address, [1, 0, 0, !0]);
    let two_reads = [1, 2].map(|sequence| read(sequence, READABLE, BASE, 1)).concat();
    vec![
        ("write: unknown key", write(77, BASE, b"x"), 0x1100),
        ("write: local key", write(LOCAL, BASE, b"x"), 0x1100),
        ("write: no right", write(READABLE, BASE, b"x"), 0x0102),
        ("write: before the range", write(WRITABLE, BASE - 1, b"xy"), 0x1101),
        ("write: past the range", write(WRITABLE, END - 1, b"xy"), 0x1101),
        ("write: wraps", write(WRITABLE, u64::MAX, b"xy"), 0x1103),
        ("read: unknown key", read(1, 77, BASE, 1), 0x0100),
        ("read: local key", read(1, LOCAL, BASE, 1), 0x0100),
        ("read: no right", read(1, WRITABLE, BASE, 1), 0x0102),
        ("read: before the range", read(1, READABLE, BASE - 1, 2), 0x0101),
        ("read: past the range", read(1, READABLE, BASE, SIZE + 1), 0x0101),
        ("read: wraps", read(1, READABLE, u64::MAX, 2), 0x0104),
        ("read: out of sequence", read(2, READABLE, BASE, 1), 0x1203),
        ("read: past the depth", reads.collect(), 0x1202),
        ("read: short", untagged(1, LAST, [0, 1, 1, 0], &[0; 27]), 0x0207),
        ("read: not the last frame", untagged(1, 0, [0, 1, 1, 0], &[0; 28]), 0x0207),
        ("read: at an offset", untagged(1, LAST, [0, 1, 1, 4], &[0; 28]), 0x1204),
        ("answer: another key", answer(LAST, WRITABLE, 200, 10), 0x1100),
        ("answer: another address", answer(LAST, LOCAL, 0, 10), 0x1101),
        ("answer: too long", answer(0, LOCAL, 200, 11), 0x1101),
        ("answer: too short", answer(LAST, LOCAL, 200, 9), 0x1101),
        ("send: too long", send(1, &[7; 101]), 0x1205),
        ("send: no receive", [send(1, b""), send(2, b"x")].concat(), 0x1202),
        ("send: out of sequence", send(0, b"x"), 0x1203),
        ("send: leaves a hole", untagged(3, LAST, [0, 0, 1, 1], b"x"), 0x1204),
        ("send: another queue", untagged(3, LAST, [0, 1, 1, 0], b"x"), 0x1201),
        ("send: tagged", tagged(3, LAST, WRITABLE, BASE, b"x"), 0x0206),
        ("invalidate: unknown key", untagged(4, LAST, [77, 0, 1, 0], b""), 0x0109),
        ("invalidate: plain key", untagged(4, LAST, [READABLE, 0, 1, 0], b""), 0x0109),
        ("invalidate: local key", untagged(6, LAST, [LOCAL, 0, 1, 0], b""), 0x0109),
        ("immediate: short", untagged(8, LAST, [0, 0, 1, 0], &[7; 4]), 0x0207),
        ("immediate: out of sequence", immediate(2, 7), 0x1203),
        ("immediate: no receive", [immediate(1, 7), immediate(2, 7)].concat(), 0x1202),
        ("atomic: unknown key", add(1, 77, BASE), 0x0100),
        ("atomic: no right", add(1, WRITABLE, BASE), 0x0102),
        ("atomic: past the range", add(1, WORDS, END), 0x0101),
        ("atomic: not aligned", add(1, WORDS, BASE + 4), 0x0207),
        ("atomic: out of sequence", add(2, WORDS, BASE), 0x1203),
        ("atomic: past the depth", [two_reads, add(3, WORDS, BASE)].concat(), 0x1202),
        ("atomic: unknown operation", atomic(1, 1, WORDS, BASE, [1; 4]), 0x0206),
        ("atomic: short", untagged(10, LAST, [0, 1, 1, 0], &[0; 51]), 0x0207),
        ("atomic: answers a read", fetched(1, 1, 7), 0x0206),
        ("opcode 12", untagged(12, LAST, [0, 0, 1, 0], &[7; 8]), 0x0206),
        ("DDP 2, tagged", changed(write(WRITABLE, BASE, b"x"), 2, 0xc2), 0x1104),
        ("DDP 0, untagged", changed(send(1, b"x"), 2, 0x40), 0x1206),
        ("RDMAP 2", changed(send(1, b"x"), 3, 0x83), 0x0205),
        ("shorter than its header", framed(&[0x41, 0x43, 0, 0]), 0x0207),
        ("empty", framed(&[]), 0x0207),
    ]
}

/// Gives `bytes` to a machine with a receive of 100 bytes and a read of 10, and then a good write.
pub fn meet(bytes: &[u8], crc: bool) -> Outcome {
    let mut machine = Machine::new(crc);
    machine.post(RECEIVE, Opcode::Receive, &[local(0, 100)]);
    machine.post(READ, Opcode::Read, &[local(200, 10)]);
    machine.transmit(usize::MAX);
    machine.receive(bytes);
    let good = write(WRITABLE, BASE, b"too late");
    machine.receive(&if crc { frames::with_crc(good) } else { good });
    machine.finish()
}

pub fn with_crcs(bytes: &[u8]) -> Vec<u8> {
    frames::split(bytes).into_iter().flat_map(|frame| frames::with_crc(frame.to_vec())).collect()
}

fn statuses(outcome: &Outcome) -> Vec<(u64, Status)> {
    outcome.completions.iter().map(|it| (it.id.0, it.status)).collect()
}

#[test]
fn a_bad_frame_gets_its_terminate_and_neither_changes_nor_reveals_a_byte() {
    for (name, bytes, code) in bad_frames() {
        for outcome in [meet(&bytes, false), meet(&with_crcs(&bytes), true)] {
            assert_eq!(frames::terminate_code(&outcome.wire), Some(code), "{name}");
            let sent = frames::split(&outcome.wire).into_iter().map(frames::opcode);
            assert_eq!(sent.collect::<Vec<_>>(), [1, 7], "{name}");
            assert!(outcome.memory == KEYS.map(original), "{name}");
            assert_eq!(outcome.completions.len(), 2, "{name}");
        }
    }
}

#[test]
fn with_crcs_any_flipped_bit_after_the_length_is_found_before_a_byte_is_placed() {
    let good = frames::with_crc(write(WRITABLE, BASE, b"hello"));
    for bit in 16..good.len() * 8 {
        let outcome = meet(&changed(good.clone(), bit / 8, good[bit / 8] ^ 1 << (bit % 8)), true);
        assert_eq!(frames::terminate_code(&outcome.wire), Some(0x2002));
        assert!(outcome.memory[2] == original(WRITABLE));
    }
}

#[test]
fn a_terminate_quotes_the_headers_that_it_is_about() {
    for (bad, flags, quoted) in [
        (write(77, BASE, b"secret"), 0xc0, 16),
        (send(9, b"secret"), 0xc0, 20),
        (read(1, 77, BASE, 1), 0xe0, 48),
    ] {
        let wire = meet(&bad, false).wire;
        let terminate = frames::payload(frames::split(&wire)[1]);
        assert_eq!((terminate[2], &terminate[4..]), (flags, &bad[..quoted]));
    }
}

#[test]
fn the_request_at_fault_fails_first_and_the_others_are_flushed() {
    let own_read = meet(&[], false).wire;
    let terminate = |payload: &[u8]| untagged(7, LAST, [0, 2, 1, 0], payload);
    for (bytes, first, second) in [
        (send(1, &[7; 101]), (RECEIVE, Status::LOCAL_LENGTH), READ),
        (tagged(2, LAST, LOCAL, BASE, b"x"), (READ, Status::BAD_RESPONSE), RECEIVE),
        (
            terminate(&[&[1, 0, 0xe0, 0], &own_read[..48]].concat()),
            (READ, Status::REMOTE_ACCESS),
            RECEIVE,
        ),
        (terminate(&[0x11, 0, 0, 0]), (READ, Status::FLUSHED), RECEIVE),
    ] {
        assert_eq!(statuses(&meet(&bytes, false)), [first, (second, Status::FLUSHED)]);
    }
}

#[test]
fn a_terminate_of_any_length_ends_the_stream_and_is_not_answered() {
    for length in [0, 3, 4, 52, 53, 4000] {
        let outcome = meet(&untagged(7, LAST, [0, 2, 1, 0], &vec![0xff; length]), false);
        assert!(outcome.broken.is_some() && frames::terminate_code(&outcome.wire).is_none());
        assert!(outcome.memory[2] == original(WRITABLE));
    }
}

#[test]
fn a_read_cannot_be_answered_before_all_of_its_request_has_gone_out() {
    for room in [0, 51] {
        let mut machine = Machine::new(false);
        machine.post(READ, Opcode::Read, &[local(0, 1)]);
        machine.transmit(room);
        machine.receive(&tagged(2, LAST, LOCAL, BASE, b"x"));
        let outcome = machine.finish();
        assert_eq!(frames::terminate_code(&outcome.wire), Some(0x0206));
        assert_eq!(statuses(&outcome), [(READ, Status::FLUSHED)]);
    }
}

#[test]
fn a_request_for_memory_that_is_not_registered_fails_after_those_before_it() {
    let mut machine = Machine::new(false);
    machine.post(1, Opcode::Send, &[local(0, 4)]);
    machine.post(2, Opcode::Send, &[local(0, 4), local(SIZE, 1)]);
    let outcome = machine.finish();
    assert_eq!(statuses(&outcome), [(1, Status::SUCCESS), (2, Status::LOCAL_PROTECTION)]);
    assert_eq!(frames::split(&outcome.wire).len(), 2);
    assert_eq!(frames::terminate_code(&outcome.wire), Some(0));
}
