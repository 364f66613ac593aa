//! Good frames, and keys that go while frames are on their way.

use verbatim_rdma::backend::work::{Opcode, Status};

use crate::frames::{self, LAST, SINK, read, send, tagged, untagged, write};
use crate::machine::{BASE, LOCAL, Machine, READABLE, SIZE, WRITABLE, local, original};
use crate::refusals::with_crcs;

#[test]
fn requests_go_out_as_the_rfcs_draw_them() {
    let bytes = original(LOCAL);
    let request = [
        &[0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 8, 0, 0, 0, 5][..],
        &[0, 0, 0, 9],
        &900_u64.to_be_bytes(),
    ];
    let wanted = [
        untagged(3, 0, [0, 0, 1, 0], &[&bytes[..3], &bytes[100..2098]].concat()),
        untagged(3, LAST, [0, 0, 1, 2001], &bytes[2098..2100]),
        tagged(0, 0, 9, 900, &bytes[..2001]),
        tagged(0, LAST, 9, 2901, &bytes[2001..4002]),
        untagged(1, LAST, [0, 1, 1, 0], &request.concat()),
        send(2, b""),
    ];
    for (crc, wanted) in [(false, wanted.concat()), (true, with_crcs(&wanted.concat()))] {
        let mut machine = Machine::new(crc);
        machine.post(1, Opcode::Send, &[local(0, 3), local(100, 2000)]);
        machine.post(2, Opcode::Write, &[local(0, 4002)]);
        machine.post(3, Opcode::Read, &[local(8, 5)]);
        machine.post(4, Opcode::Send, &[]);
        assert_eq!(machine.finish().wire, wanted);
    }
}

#[test]
fn the_frames_of_a_send_an_answer_and_a_write_may_alternate() {
    let mut machine = Machine::new(false);
    machine.post(1, Opcode::Receive, &[local(0, 3), local(10, 50)]);
    machine.post(2, Opcode::Read, &[local(20, 4)]);
    machine.transmit(usize::MAX);
    machine.receive(&untagged(5, 0, [0, 0, 1, 0], b"he"));
    machine.receive(&tagged(2, 0, LOCAL, BASE + 20, b"re"));
    machine.receive(&write(WRITABLE, BASE + u64::from(SIZE) - 3, b"end"));
    machine.receive(&untagged(5, LAST, [0, 0, 1, 2], b"llo"));
    machine.receive(&tagged(2, LAST, LOCAL, BASE + 22, b"ad"));
    let outcome = machine.finish();
    let done: Vec<_> =
        outcome.completions.iter().map(|it| (it.id.0, it.status, it.length)).collect();
    assert_eq!(done, [(1, Status::SUCCESS, 5), (2, Status::SUCCESS, 4)]);
    let mut wanted = original(LOCAL);
    for (at, text) in [(0, "hel"), (10, "lo"), (20, "read")] {
        wanted[at..][..text.len()].copy_from_slice(text.as_bytes());
    }
    assert!(outcome.memory[0] == wanted && outcome.memory[2].ends_with(b"end"));
}

#[test]
fn an_empty_write_or_read_needs_no_key() {
    let mut machine = Machine::new(false);
    machine.receive(&[write(0, 0, b""), read(1, 0, 0, 0)].concat());
    assert_eq!(machine.finish().wire, tagged(2, LAST, SINK.0, SINK.1, b""));
}

#[test]
fn a_send_with_invalidate_arrives_and_closes_its_key() {
    let mut machine = Machine::new(false);
    machine.post(1, Opcode::Receive, &[local(0, 8)]);
    machine.receive(&write(WRITABLE, BASE, b"before"));
    machine.receive(&untagged(4, LAST, [WRITABLE, 0, 1, 0], b"done"));
    machine.receive(&write(WRITABLE, BASE, b"after!"));
    let outcome = machine.finish();
    let arrived = outcome.completions[0];
    assert_eq!(
        (arrived.status, arrived.length, arrived.immediate),
        (Status::INVALIDATED, 4, Some(WRITABLE))
    );
    assert!(outcome.memory[2].starts_with(b"before"));
    assert_eq!(frames::terminate_code(&outcome.wire), Some(0x1100));
}

#[test]
fn a_peer_cannot_invalidate_a_key_that_another_stream_shares() {
    let mut machine = Machine::new(false);
    machine.regions.join();
    machine.post(1, Opcode::Receive, &[local(0, 8)]);
    machine.receive(&untagged(4, LAST, [WRITABLE, 0, 1, 0], b""));
    assert_eq!(frames::terminate_code(&machine.finish().wire), Some(0x0109));
}

#[test]
fn a_key_that_is_revoked_at_any_point_of_a_write_lets_no_more_in() {
    let frame = write(WRITABLE, BASE, &[0xff; 40]);
    for cut in 0..16 + 40 {
        for go_on in [Machine::receive, Machine::receive_in_place] {
            let mut machine = Machine::new(false);
            machine.receive(&frame[..cut]);
            let placed = machine.revoke(WRITABLE).iter().filter(|&&byte| byte == 0xff).count();
            go_on(&mut machine, &frame[cut..]);
            assert_eq!(placed, cut.saturating_sub(16));
            assert_eq!(frames::terminate_code(&machine.finish().wire), Some(0x1100));
        }
    }
}

#[test]
fn a_key_that_is_revoked_at_any_point_of_an_answer_ends_it_after_the_current_frame() {
    const FRAME: usize = 16 + 2001 + 7;
    for cut in 0..=2 * FRAME {
        let mut machine = Machine::new(false);
        machine.receive(&read(1, READABLE, BASE, SIZE));
        machine.transmit(cut);
        machine.revoke(READABLE);
        let wire = machine.finish().wire;
        assert_eq!(frames::terminate_code(&wire), Some(0x0100));
        let answers = frames::split(&wire).into_iter().filter(|it| frames::opcode(it) == 2);
        let answered = answers.map(frames::payload).collect::<Vec<_>>().concat();
        assert!(answered == original(READABLE)[..cut.div_ceil(FRAME) * 2001], "{cut}");
    }
}

#[test]
fn a_send_completes_only_when_its_last_byte_has_been_taken() {
    let mut machine = Machine::new(false);
    machine.post(1, Opcode::Send, &[local(0, 4)]);
    machine.transmit(27);
    assert!(machine.completions.is_empty());
    machine.transmit(1);
    assert_eq!(machine.completions.len(), 1);
}
