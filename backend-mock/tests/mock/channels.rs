//! Every promise holds on channels too, down to the smallest window.

use verbatim_mock::sim::{Mark, Simulation, Trouble};
use verbatim_mock::{Profile, Way, scenarios};
use verbatim_rdma::channel::ChannelConfig;

fn sweep(trouble: Trouble, combinations: &[(Profile, Way)], channel: ChannelConfig) {
    for &(profile, way) in combinations {
        let summary = scenarios::conversation(profile, way, channel).sweep(trouble).unwrap();
        let struck = summary.reached(Mark::Trouble(trouble));
        assert!(struck > 30, "{trouble:?} struck {profile} over {way} only {struck} times");
        assert!(summary.reached(Mark::Cause("finished")) > 0);
    }
}

#[test]
fn failing_each_call_keeps_every_promise_at_the_smallest_window() {
    sweep(Trouble::FailCall, &[(Profile::Iwarp, Way::Cm)], ChannelConfig::smallest());
}

#[test]
fn closing_at_each_step_keeps_every_promise_at_the_smallest_window() {
    sweep(Trouble::Close, &[(Profile::Roce, Way::Cm)], ChannelConfig::smallest());
}

#[test]
fn cancelling_at_each_step_keeps_every_promise_at_the_smallest_window() {
    sweep(Trouble::Cancel, &[(Profile::InfiniBand, Way::Carrier)], ChannelConfig::smallest());
}

#[test]
#[ignore = "long"]
fn every_trouble_at_each_step_keeps_every_promise_in_every_combination() {
    let combinations: Vec<_> =
        Way::combinations().filter(|(_, way)| matches!(way, Way::Cm | Way::Carrier)).collect();
    for channel in
        [ChannelConfig::smallest(), ChannelConfig::smallest().window(3, 8), ChannelConfig::new()]
    {
        Trouble::ALL.iter().for_each(|trouble| sweep(*trouble, &combinations, channel));
    }
}

fn reaches(simulation: &Simulation, paths: &[&'static str]) {
    let summary = simulation.seeds(100..140).unwrap();
    for path in paths {
        assert!(summary.reached(Mark::Path(path)) > 0, "it never happened that {path}");
    }
}

#[test]
fn a_reconnecting_channel_reports_true_fates_and_replays_nothing() {
    reaches(
        &scenarios::reconnects(),
        &["a message was never sent", "a message's fate is unknown", "a message was delivered"],
    );
}

#[test]
fn what_a_service_s_senders_are_told_is_true_and_every_call_ends() {
    reaches(&scenarios::service(), &["a receive was too short", "a client stalled"]);
}

#[cfg(feature = "proptest")]
#[test]
fn random_calls_on_channels_keep_every_promise() {
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    let simulation = scenarios::channel_calls();
    let config = Config {
        cases: 20,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new(config)
        .run(&simulation.strategy(), |plan| Ok(simulation.run(&plan).map(drop)?))
        .unwrap();
    reaches(&simulation, &["a message was received", "granted memory was used"]);
}
