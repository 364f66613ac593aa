//! Exhaustive searches. The long ones print their sizes.

use verbatim_mock::{Exploration, Profile, Way};

fn exhaust(name: &str, search: Exploration, at_least: u64) {
    let explored = search.run().unwrap();
    println!("{name}: {} states, {} moves", explored.states, explored.moves);
    assert!(explored.states >= at_least, "{name}: {explored:?}");
}

#[test]
fn every_order_of_an_undisturbed_connection_keeps_every_promise() {
    for (profile, way) in [(Profile::Iwarp, Way::Cm), (Profile::Roce, Way::BareWithProbe)] {
        exhaust("calm", Exploration::new(profile, way).faults(0).closes(0), 100);
    }
}

#[test]
fn every_order_of_an_undisturbed_prompt_channel_keeps_every_promise() {
    exhaust("calm", Exploration::of_channel(Profile::Iwarp).prompt().faults(0).closes(0), 100);
}

#[test]
fn every_order_of_a_bare_connection_with_a_fault_keeps_every_promise() {
    let search = Exploration::new(Profile::Roce, Way::Bare).side_by_side();
    exhaust("a fault", search.faults(1).closes(0), 1000);
}

#[test]
#[ignore = "long"]
fn every_undisturbed_order_succeeds_for_every_profile_and_way() {
    for (profile, way) in Way::combinations() {
        let search = Exploration::new(profile, way).faults(0).closes(0);
        exhaust(&format!("{profile}, {way}, calm"), search, 100);
    }
}

#[test]
#[ignore = "long"]
fn every_order_with_two_faults_and_a_close_keeps_every_promise() {
    for (profile, way) in Way::combinations() {
        let search = Exploration::new(profile, way).side_by_side().faults(2).closes(1);
        exhaust(&format!("{profile}, {way}"), search, 100_000);
    }
}

#[test]
#[ignore = "long"]
fn every_prompt_order_of_a_channel_keeps_every_promise() {
    for &profile in Profile::ALL {
        let search = Exploration::of_channel(profile).prompt().faults(0).closes(0);
        exhaust(&format!("{profile}, channel"), search, 1000);
    }
}

#[test]
#[ignore = "long"]
fn every_prompt_order_of_a_channel_with_a_fault_or_a_close_keeps_every_promise() {
    let search = Exploration::of_channel(Profile::Iwarp).prompt();
    exhaust("iWARP, channel, a fault", search.faults(1).closes(0), 100_000);
    exhaust("iWARP, channel, a close", search.faults(0).closes(1), 100_000);
}
