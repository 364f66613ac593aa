//! Whole endpoints on the mock, with the bytes choosing the troubles and the programs' dice.

use verbatim_mock::scenarios;
use verbatim_mock::sim::Simulation;

/// Raw connections: set-up, work and teardown.
pub fn lifecycle(bytes: &[u8]) {
    run(bytes, |name| !name.starts_with("channel"));
}

/// Two channels, whose messages, streams and grants are checked from end to end.
pub fn channels(bytes: &[u8]) {
    run(bytes, |name| name.starts_with("channel"));
}

fn run(bytes: &[u8], wanted: fn(&str) -> bool) {
    let Some((&choice, plan)) = bytes.split_first() else { return };
    let named = scenarios::all().into_iter().filter(|(name, _)| wanted(name));
    let simulations: Vec<Simulation> = named.map(|(_, simulation)| simulation).collect();
    if let Err(failure) = simulations[usize::from(choice) % simulations.len()].fuzz(plan) {
        panic!("{failure}");
    }
}
