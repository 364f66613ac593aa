//! `verbatim sim`.

use serde_json::Value;

use crate::{run, verbatim};

fn report(arguments: &str) -> Value {
    serde_json::from_str(&run(verbatim(&format!("sim --json {arguments}"))).succeeded().stdout)
        .unwrap()
}

#[test]
fn one_seed_always_reaches_the_same_things_and_another_does_not() {
    let [first, again, other] = [5, 5, 500].map(|seed| report(&format!("--seed {seed} --runs 12")));
    assert_eq!(first["runs"], 12);
    assert!(first["reached"]["states"]["Ready"].as_u64() > Some(0), "{first}");
    assert_eq!((&first["steps"], &first["reached"]), (&again["steps"], &again["reached"]));
    assert_ne!(first["reached"], other["reached"]);
}

#[test]
fn a_plan_is_run_shown_and_recorded() {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("sim-traces");
    let _ = std::fs::remove_dir_all(&folder);
    let mut command = verbatim("sim --scenario transfer --plan 1,calm,crash@30/0/1000 --record");
    command.arg(&folder);
    let shown = run(command).succeeded().stdout;
    assert!(
        shown.contains("TROUBLE Crash") && shown.contains("every promise kept on the mock"),
        "{shown}"
    );
    // The server before and after its crash, and the client.
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), 3);
}

#[test]
fn a_folder_that_cannot_be_made_is_an_error() {
    run(verbatim("sim --scenario transfer --plan 1 --record /dev/null/traces"))
        .failed("recording into", "check");
}

#[test]
fn no_runs_an_unknown_scenario_and_a_bad_plan_are_wrong_usage() {
    for arguments in ["--runs 0", "--scenario none", "--plan 1", "--scenario calls --plan 1,melt"] {
        assert_eq!(run(verbatim(&format!("sim {arguments}"))).status, Some(2), "{arguments}");
    }
}
