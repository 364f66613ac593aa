//! TCP may cut a stream anywhere, and that must change nothing.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use verbatim_rdma::backend::work::Opcode;
use verbatim_tcp::protocol::mpa::{Kind, Reader};

use crate::frames::{self, LAST};
use crate::machine::{BASE, LOCAL, Machine, READABLE, WORDS, WRITABLE, local};
use crate::refusals::with_crcs;

/// What the peer does next, with a length, and where it cuts that into two frames.
type Move = (u8, usize, Index);

/// A machine with receives of two segments each, and reads of 30 bytes under way.
fn waiting(crc: bool) -> Machine {
    let mut machine = Machine::new(crc);
    for id in 0..6 {
        let at = id as u32 * 200;
        machine.post(id, Opcode::Receive, &[local(at, 7), local(at + 20, 50)]);
        machine.post(id + 10, Opcode::Read, &[local(at + 100, 30)]);
    }
    machine.transmit(usize::MAX);
    machine
}

/// The frames of a peer of [`waiting`] that keeps the rules, but for the read depth.
fn stream_of(moves: &[Move]) -> Vec<u8> {
    let (mut stream, mut counts) = (Vec::new(), [0; 4]);
    for &(kind, length, cut) in moves {
        // Immediate data is numbered with the sends, and an atomic with the reads.
        let count = &mut counts[[0, 1, 2, 3, 1, 3][usize::from(kind)]];
        let number = std::mem::replace(count, *count + 1);
        let length = if kind == 2 { 30 } else { length };
        let payload: Vec<u8> = (0..length).map(|at| !(at as u8) ^ kind).collect();
        let (front, back) = payload.split_at(cut.index(length + 1));
        for (last, offset, part) in [(0, 0, front), (LAST, front.len() as u32, back)] {
            let at = BASE + u64::from(number * 200 + 100 + offset);
            stream.extend(match kind {
                0 => frames::tagged(0, last, WRITABLE, at, part),
                1 => frames::untagged(3, last, [0, 0, number + 1, offset], part),
                2 => frames::tagged(2, last, LOCAL, at, part),
                _ if last != LAST => Vec::new(),
                3 => frames::read(number + 1, READABLE, at, length as u32),
                4 => frames::immediate(number + 1, offset),
                _ => frames::atomic(number + 1, frames::FETCH_ADD, WORDS, BASE, [at; 4]),
            });
        }
    }
    stream
}

proptest! {
    #![proptest_config(Config {
        cases: 96,
        rng_seed: RngSeed::Fixed(5044),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn frames_mean_the_same_wherever_they_are_cut(
        moves in vec((0..6_u8, 0..=57_usize, any::<Index>()), 1..6),
        damage in proptest::option::of((any::<Index>(), 1..=255_u8)),
        crc: bool,
    ) {
        let mut bytes = if crc { with_crcs(&stream_of(&moves)) } else { stream_of(&moves) };
        if let Some((at, bits)) = damage {
            *at.get_mut(&mut bytes) ^= bits;
        }
        let outcome_of = |pieces: &mut dyn Iterator<Item = &[u8]>, take: fn(&mut Machine, &[u8])| {
            let mut machine = waiting(crc);
            pieces.for_each(|piece| take(&mut machine, piece));
            machine.finish()
        };
        let whole = outcome_of(&mut [&bytes[..]].into_iter(), Machine::receive);
        let reads = moves.iter().filter(|it| matches!(it.0, 3 | 5)).count();
        prop_assert!(whole.broken.is_none() || damage.is_some() || reads > 2, "{:?}", whole.broken);
        for take in [Machine::receive, Machine::receive_in_place] {
            prop_assert!(outcome_of(&mut bytes.chunks(1), take) == whole, "byte by byte");
            for cut in 0..bytes.len() {
                let pieces = [&bytes[..cut], &bytes[cut..]];
                prop_assert!(outcome_of(&mut pieces.into_iter(), take) == whole, "cut at {}", cut);
            }
        }
    }

    #[test]
    fn a_handshake_means_the_same_wherever_it_is_cut_and_takes_nothing_after_it(
        flags: u8,
        revision in 0..4_u8,
        data in vec(any::<u8>(), 0..12),
    ) {
        let request = frames::greeting("Req", flags, revision, &data);
        let bytes = [&request[..], b"the first frame"].concat();
        let read = |cut: usize| {
            let (mut reader, mut at) = (Reader::new(Kind::Request), 0);
            loop {
                let end = (at + reader.wanted()).min(if at < cut { cut } else { usize::MAX });
                if let Some(result) = reader.push(&bytes[at..end]).transpose() {
                    return result.map(|message| (message, end));
                }
                at = end;
            }
        };
        prop_assert!(read(0).iter().all(|(_, end)| *end == request.len()));
        prop_assert!((1..bytes.len()).all(|cut| read(cut) == read(0)));
    }
}

#[test]
fn the_same_bytes_go_out_wherever_the_socket_fills() {
    for crc in [false, true] {
        let outcome_of = |room| {
            let mut machine = Machine::new(crc);
            machine.post(1, Opcode::Send, &[local(0, 5), local(100, 1100), local(7, 1000)]);
            machine.post(2, Opcode::Read, &[local(0, 9)]);
            let read = frames::read(1, READABLE, BASE + 3, 1030);
            machine.receive(&if crc { frames::with_crc(read) } else { read });
            machine.post(3, Opcode::Write, &[local(50, 3)]);
            while machine.stream.wants_to_transmit() {
                machine.transmit(room);
            }
            machine.finish()
        };
        let whole = outcome_of(usize::MAX);
        assert_eq!(frames::split(&whole.wire).len(), 5);
        assert!((1..whole.wire.len()).all(|room| outcome_of(room) == whole));
    }
}
