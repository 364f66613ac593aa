//! `--record` and `verbatim replay`, and the traces from real devices that every release must open.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Ran, run, verbatim, verbatim_without_libraries};

fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.jsonl"))
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/traces/v1/{name}.jsonl"))
}

fn on(mut command: Command, path: &Path) -> Ran {
    command.arg(path);
    run(command)
}

#[test]
fn a_recorded_ping_replays_as_a_timeline_a_diagram_or_json() {
    for setup in ["cm", "tcp"] {
        let path = scratch(setup);
        on(verbatim(&format!("ping --setup {setup} --record-payloads --record")), &path)
            .succeeded();
        let timeline = on(verbatim("replay"), &path).succeeded().stdout;
        assert!(timeline.contains("c0.0  event   Ready\n"), "{timeline}");
        assert!(timeline.ends_with("\nreplayed without divergence\n"), "{timeline}");
        let all = on(verbatim("replay --all"), &path).succeeded().stdout;
        assert!(all.matches("the receive brought").count() >= 10, "{all}");
        let diagram = on(verbatim("replay --mermaid"), &path).succeeded().stdout;
        assert!(diagram.starts_with("sequenceDiagram\n") && diagram.contains("V-)P: c0.0 Ready\n"));
        let json = on(verbatim("replay --json"), &path).succeeded().stdout;
        let rows =
            json.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        assert_eq!(rows.filter(|row| row["kind"] == "event" && row["text"] == "Ready").count(), 1);
    }
}

#[test]
fn a_ping_whose_server_was_killed_on_rxe_or_siw_replays_on_a_host_without_rdma() {
    for name in ["rxe-ping", "siw-ping"] {
        let timeline = on(verbatim_without_libraries("replay"), &fixture(name)).succeeded().stdout;
        for words in ["Ready", "sends posted", "Ended: ", "Released\n", "without divergence\n"] {
            assert!(timeline.contains(words), "{words}: {timeline}");
        }
    }
}

#[test]
fn the_killed_servers_trace_replays_up_to_the_cut_and_says_so() {
    for name in ["rxe-serve", "siw-serve"] {
        let timeline = on(verbatim("replay"), &fixture(name)).succeeded().stdout;
        assert!(
            timeline.contains("Ready") && timeline.contains("the trace is cut off"),
            "{timeline}"
        );
    }
}

#[test]
fn a_trace_with_lines_removed_fails_at_the_first_of_them() {
    for name in ["rxe-ping", "siw-ping"] {
        let (trace, path) = (fs::read_to_string(fixture(name)).unwrap(), scratch(name));
        let mut lines: Vec<&str> = trace.split_inclusive('\n').collect();
        lines.drain(30..33);
        fs::write(&path, lines.concat()).unwrap();
        on(verbatim("replay"), &path).failed("line 31: this is record 34", "first 30 lines");
    }
}

#[test]
fn another_releases_trace_that_diverges_shows_all_its_timeline_and_fails() {
    let (trace, path) = (fs::read_to_string(fixture("rxe-ping")).unwrap(), scratch("diverging"));
    let trace = trace.replacen("\"release\":\"", "\"release\":\"x", 1);
    fs::write(&path, trace.replacen("\"entries\":4096", "\"entries\":1", 1)).unwrap();
    let ran = on(verbatim("replay"), &path).failed("diverges", "with release x0.1.0");
    assert!(ran.stdout.contains("Released") && ran.stderr.contains("entries=4096"), "{ran:#?}");
}

#[test]
fn a_file_that_is_missing_or_no_trace_fails_with_a_remedy() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    on(verbatim("replay"), &scratch("missing")).failed("missing.jsonl", "check the path");
    on(verbatim("replay"), folder).failed("directory", "check the path");
    on(verbatim("replay"), &folder.join("Cargo.toml")).failed("line 1: this is not", "--record");
    on(verbatim("ping --record"), &scratch("no/such")).failed("recording to", "check the path");
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_a_warning_and_the_ping_succeeds() {
    let ran = run(verbatim("ping --record /dev/full"));
    assert!(ran.status == Some(0) && ran.stderr.starts_with("warning: the trace"), "{ran:#?}");
}
