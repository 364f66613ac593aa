//! The atomics and immediate data of RFC 7306, against frames that are drawn by hand.

use verbatim_rdma::backend::work::{Opcode, Status, WorkRequest};

use crate::frames::{self, COMPARE_SWAP, FETCH_ADD, LAST, atomic, fetched, immediate, tagged};
use crate::machine::{BASE, LOCAL, Machine, READABLE, WORDS, WRITABLE, local, original};

fn word(bytes: &[u8]) -> u64 {
    u64::from_ne_bytes(*bytes.first_chunk().unwrap())
}

/// A machine that has sent a fetch-and-add of 5, a read, and a swap of 6 for 7.
fn asking() -> Machine {
    let (mut machine, mut work) = (Machine::new(false), WorkRequest::default());
    work.operands = [5, 0];
    machine.post_with(work, 1, Opcode::FetchAdd, &[local(0, 8)]);
    machine.post(2, Opcode::Read, &[local(100, 1)]);
    work.operands = [6, 7];
    machine.post_with(work, 3, Opcode::CompareSwap, &[local(8, 8)]);
    machine.transmit(usize::MAX);
    machine
}

#[test]
fn a_peer_s_atomics_run_in_order_under_their_masks() {
    let steps = [
        (COMPARE_SWAP, [0x00ff_ffff, !0, 1234, 0], 0x00ff_ffff),
        (FETCH_ADD, [1, 0, 0, !0], 0x0100_0000),
        (COMPARE_SWAP, [9, !0, 0, !0], 0x0100_0000),
        (COMPARE_SWAP, [0xaaff_80ff, 0x00ff_ffff, 0x0100_0001, !1], 0x01ff_80ff),
        // Four fields of a byte each.
        (FETCH_ADD, [0x0102_8001, 0x8080_8080, 0, !0], 0x0201_0000),
        (FETCH_ADD, [!0, 0, 0, !0], 0x0200_ffff),
    ];
    let (mut machine, mut old) = (Machine::new(false), word(&original(WORDS)[16..]));
    for (sequence, (code, operands, new)) in (1..).zip(steps) {
        machine.receive(&atomic(sequence, code, WORDS, BASE + 16, operands));
        machine.transmit(usize::MAX);
        assert_eq!(std::mem::take(&mut machine.wire), fetched(sequence, sequence, old));
        old = new;
    }
    let mut wanted = original(WORDS);
    wanted[16..24].copy_from_slice(&old.to_ne_bytes());
    assert!(machine.revoke(WORDS) == wanted);
}

#[test]
fn atomics_are_numbered_with_reads_and_their_answers_apart() {
    let mut machine = asking();
    let sent = frames::split(&machine.wire);
    assert_eq!(sent[0], atomic(1, FETCH_ADD, 9, 900, [5, 0, 0, !0]));
    assert_eq!(sent[2], atomic(3, COMPARE_SWAP, 9, 900, [7, !0, 6, !0]));
    let read = tagged(2, LAST, LOCAL, BASE + 100, b"x");
    machine.receive(&[fetched(1, 1, 41), read, fetched(2, 3, 6)].concat());
    let outcome = machine.finish();
    let done: Vec<_> = outcome.completions.iter().map(|it| (it.id.0, it.status)).collect();
    assert_eq!(done, [1, 2, 3].map(|id| (id, Status::SUCCESS)));
    assert_eq!([word(&outcome.memory[0]), word(&outcome.memory[0][8..])], [41, 6]);

    let mut machine = Machine::new(false);
    machine.receive(&frames::read(1, READABLE, BASE, 1));
    machine.receive(&atomic(2, FETCH_ADD, WORDS, BASE, [0; 4]));
    assert_eq!(frames::split(&machine.finish().wire)[1], fetched(1, 2, word(&original(WORDS))));
}

#[test]
fn an_atomic_that_is_answered_wrongly_or_refused_fetches_nothing() {
    let quoted = [&[1, 2, 0xc0, 0], &asking().wire[..20]].concat();
    for (bytes, status) in [
        (fetched(1, 3, 41), Status::BAD_RESPONSE),
        (fetched(2, 1, 41), Status::FLUSHED),
        (tagged(2, LAST, LOCAL, BASE, &[7; 8]), Status::FLUSHED),
        (frames::untagged(7, LAST, [0, 2, 1, 0], &quoted), Status::REMOTE_ACCESS),
    ] {
        let mut machine = asking();
        machine.receive(&bytes);
        let outcome = machine.finish();
        assert!(outcome.broken.is_some() && outcome.memory[0] == original(LOCAL));
        assert_eq!((outcome.completions[0].status, outcome.completions.len()), (status, 3));
    }
}

#[test]
fn immediate_data_follows_its_write_which_completes_once_and_after_it() {
    for (room, status) in
        [(usize::MAX, Status::SUCCESS), (24, Status::FLUSHED), (0, Status::FLUSHED)]
    {
        let (mut machine, mut work) = (Machine::new(false), WorkRequest::default());
        work.immediate = Some(0x0102_0304);
        machine.post_with(work, 1, Opcode::Write, &[local(0, 4)]);
        machine.transmit(room);
        let whole =
            [frames::write(9, 900, &original(LOCAL)[..4]), immediate(1, 0x0102_0304)].concat();
        assert_eq!(machine.wire, whole[..room.min(whole.len())]);
        machine.stream.close(None, &mut machine.completions);
        assert_eq!(machine.completions.iter().map(|it| it.status).collect::<Vec<_>>(), [status]);
    }
}

#[test]
fn immediate_data_uses_up_a_receive_and_gives_the_length_of_the_write_before_it() {
    let mut machine = Machine::new(false);
    (1..=3).for_each(|id| machine.post(id, Opcode::Receive, &[local(0, 8)]));
    let write = [tagged(0, 0, WRITABLE, BASE, b"abc"), frames::write(WRITABLE, BASE + 3, b"de")];
    machine.receive(
        &[write.concat(), immediate(1, 7), immediate(2, 8), frames::send(3, b"")].concat(),
    );
    let outcome = machine.finish();
    let done: Vec<_> =
        outcome.completions.iter().map(|it| (it.length, it.immediate, it.written)).collect();
    assert_eq!(done, [(5, Some(7), true), (0, Some(8), true), (0, None, false)]);
    assert!(outcome.memory[0] == original(LOCAL) && outcome.memory[2].starts_with(b"abcde"));
}
