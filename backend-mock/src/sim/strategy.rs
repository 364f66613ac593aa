//! proptest strategies for plans.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::plan::{Disturbance, Pace, SPANS};
use super::{Plan, Simulation, Trouble};

impl Arbitrary for Trouble {
    type Parameters = ();
    type Strategy = proptest::sample::Select<Self>;

    fn arbitrary_with((): ()) -> Self::Strategy {
        select(Self::ALL)
    }
}

impl Simulation {
    /// Plans for [`run`](Self::run), with this simulation's troubles at points within its length.
    /// They also steer the programs' [dice](super::Node::random), so calls shrink along with faults.
    pub fn strategy(&self) -> impl Strategy<Value = Plan> + use<> {
        let (horizon, kinds) = (self.horizon(), self.troubles.clone());
        let most = if kinds.is_empty() { 0 } else { 5 };
        let parts = (
            0..kinds.len().max(1),
            0..=horizon.steps + 2 * horizon.calls,
            any::<u16>(),
            select(&SPANS[..]),
        );
        let disturbance = parts.prop_map(move |(kind, at, target, lasts)| {
            let trouble = kinds[kind];
            let at = if trouble.counts_calls() { at % (2 * horizon.calls + 1) } else { at };
            Disturbance { trouble, at, target, lasts }
        });
        (any::<u64>(), select(&Pace::ALL[..]), vec(disturbance, 0..=most), vec(any::<u8>(), 0..256))
            .prop_map(|(seed, pace, disturbances, script)| Plan {
                seed,
                pace,
                disturbances,
                script,
            })
    }
}
