//! Every promise holds, whatever strikes and whenever.

use verbatim_mock::sim::{Mark, Trouble};
use verbatim_mock::{Way, scenarios};

/// Sweeps a connect, a transfer and a close, in both roles and every combination.
fn sweep(trouble: Trouble, expected: Option<&'static str>) {
    for (profile, way) in Way::combinations() {
        let summary = scenarios::transfer(profile, way).sweep(trouble).unwrap();
        let struck = summary.reached(Mark::Trouble(trouble));
        assert!(struck > 30, "{trouble:?} struck {profile} over {way} only {struck} times");
        let ended = expected.is_none_or(|cause| summary.reached(Mark::Cause(cause)) > 0);
        assert!(ended, "{trouble:?} never ended {profile} over {way} as {expected:?}");
    }
}

#[test]
fn failing_each_call_keeps_every_promise() {
    sweep(Trouble::FailCall, Some("call_failed"));
}

#[test]
fn closing_before_and_after_each_action_keeps_every_promise() {
    sweep(Trouble::Close, Some("closed"));
}

#[test]
fn cancelling_at_each_step_keeps_every_promise() {
    sweep(Trouble::Cancel, Some("cancelled"));
}

#[test]
fn an_atomic_runs_at_most_once_and_its_fate_is_true_whichever_call_fails_or_close_comes() {
    for (channel, trouble) in
        [false, true].into_iter().flat_map(|it| [(it, Trouble::FailCall), (it, Trouble::Close)])
    {
        let summary =
            scenarios::counter(verbatim_mock::Profile::Roce, channel).sweep(trouble).unwrap();
        assert!(summary.reached(Mark::Path("an atomic never ran")) > 0, "{channel} {trouble:?}");
    }
}

#[test]
fn shared_receives_and_invalidatable_keys_come_back_once_whichever_call_fails_or_close_comes() {
    use verbatim_mock::Profile::{InfiniBand, Iwarp, Roce};
    use verbatim_rdma::Setup::{Carrier, Cm};

    for (profile, setup, trouble) in [
        (Roce, Carrier, Trouble::FailCall),
        (Iwarp, Cm, Trouble::FailCall),
        (InfiniBand, Cm, Trouble::Close),
    ] {
        let summary = scenarios::storage_on(profile, setup).sweep(trouble).unwrap();
        for path in ["a key was invalidated", "a shared queue was refilled"] {
            assert!(summary.reached(Mark::Path(path)) > 0, "{profile} {trouble:?}: {path}");
        }
    }
}

#[test]
#[ignore = "long"]
fn every_other_trouble_at_each_step_keeps_every_promise() {
    Trouble::FAULTS[1..].iter().for_each(|trouble| sweep(*trouble, None));
}

#[test]
fn seeded_runs_of_every_scenario_keep_every_promise() {
    for (name, simulation) in scenarios::all() {
        let summary = simulation.seeds(0..30).unwrap();
        assert!(summary.reached(Mark::State(verbatim_rdma::State::Ready)) > 0, "{name}");
    }
}

#[cfg(feature = "proptest")]
#[test]
fn random_calls_delays_and_faults_keep_every_promise() {
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    let simulation = scenarios::calls();
    let config = Config {
        cases: 40,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let body = |plan| Ok(simulation.run(&plan).map(drop)?);
    TestRunner::new(config).run(&simulation.strategy(), body).unwrap();
}
