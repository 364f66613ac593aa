//! The stream against a byte queue, under random chunking and timing.

use std::collections::VecDeque;
use std::io::{ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use verbatim_mock::{Mock, Profile};
use verbatim_rdma::Connection;
use verbatim_rdma::channel::ChannelConfig;
use verbatim_tests::channel::{A, B, Pair, pattern};

#[derive(Debug, Clone)]
enum Step {
    Write(usize, Vec<usize>),
    Read(usize, Vec<usize>),
    Shutdown(usize),
    Pass(u64),
}

fn step() -> impl Strategy<Value = Step> {
    let lengths =
        || prop::collection::vec(prop_oneof![0..4_usize, 0..200_usize, 0..6000_usize], 0..4);
    prop_oneof![
        20 => (0..2_usize, lengths()).prop_map(|(side, lengths)| Step::Write(side, lengths)),
        20 => (0..2_usize, lengths()).prop_map(|(side, lengths)| Step::Read(side, lengths)),
        1 => (0..2_usize).prop_map(Step::Shutdown),
        20 => (0..40_u64).prop_map(Step::Pass),
    ]
}

/// Each index is the side that writes.
struct Model {
    rig: Pair<Mock>,
    ends: [Connection; 2],
    queues: [VecDeque<u8>; 2],
    shut: [bool; 2],
    budget: usize,
}

impl Model {
    fn write(&mut self, side: usize, seed: u64, lengths: &[usize]) {
        let parts: Vec<_> =
            (seed..).zip(lengths).map(|(seed, &length)| pattern(seed, length)).collect();
        let slices: Vec<_> = parts.iter().map(|part| IoSlice::new(part)).collect();
        match self.rig[side].stream(self.ends[side]).write_vectored(&slices) {
            Ok(count) => {
                assert!(!self.shut[side] && (count > 0 || parts.concat().is_empty()));
                self.queues[side].extend(&parts.concat()[..count]);
            }
            Err(error) if self.shut[side] => assert_eq!(error.kind(), ErrorKind::BrokenPipe),
            Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
        }
        assert!(self.queues[side].len() <= self.budget);
    }

    /// Says whether it met the end of the stream.
    fn read(&mut self, side: usize, lengths: &[usize]) -> bool {
        let mut parts: Vec<_> = lengths.iter().map(|&length| vec![0; length]).collect();
        let mut slices: Vec<_> = parts.iter_mut().map(|part| IoSliceMut::new(part)).collect();
        let queue = &mut self.queues[1 - side];
        match self.rig[side].stream(self.ends[side]).read_vectored(&mut slices) {
            Ok(0) if lengths.iter().any(|&length| length > 0) => {
                assert!(self.shut[1 - side] && queue.is_empty());
                return true;
            }
            Ok(count) => assert!(queue.drain(..count).eq(parts.concat()[..count].iter().copied())),
            Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
        }
        false
    }

    fn shutdown(&mut self, side: usize) {
        self.rig[side].stream(self.ends[side]).shutdown().unwrap();
        self.shut[side] = true;
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_stream_agrees_with_a_byte_queue(
        seed: u64,
        (channel, budget) in (prop_oneof![Just(ChannelConfig::smallest()), Just(ChannelConfig::new())], prop_oneof![1..100_u32, 1..20_000_u32]),
        steps in prop::collection::vec(step(), 0..80),
    ) {
        let mut rig = Pair::mock(seed, Profile::ALL[(seed % 3) as usize]);
        let ends = rig.open(channel.stream_budget(budget));
        let mut model = Model { rig, ends, queues: Default::default(), shut: [false; 2], budget: budget as usize };
        for (seed, step) in (0..).step_by(4).zip(steps) {
            match step {
                Step::Write(side, lengths) => model.write(side, seed, &lengths),
                Step::Read(side, lengths) => _ = model.read(side, &lengths),
                Step::Shutdown(side) => model.shutdown(side),
                Step::Pass(micros) => model.rig.run_for(Duration::from_micros(micros)),
            }
        }
        [A, B].into_iter().for_each(|side| model.shutdown(side));
        model.rig.run_for(super::MOMENT);
        for side in [A, B] {
            prop_assert!((0..2).any(|_| model.read(side, &[20_000])), "all of it is there by now");
        }
    }
}
