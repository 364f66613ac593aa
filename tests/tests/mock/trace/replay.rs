//! Holding a trace against the engine, and showing it.

use std::fs;
use std::path::Path;

use verbatim_mock::replay::{Diagram, Divergence, Error, Row, RowKind, Timeline, check};
use verbatim_mock::scenarios;

use super::{PLAIN, Plot, line_of, trace};

fn rows(trace: &str) -> Vec<Row> {
    Timeline::new(trace.as_bytes()).unwrap().map(Result::unwrap).collect()
}

#[track_caller]
fn divergence(trace: &str) -> Divergence {
    match check(trace.as_bytes()) {
        Err(Error::Diverged(divergence)) => divergence,
        other => panic!("{other:?}"),
    }
}

#[test]
fn one_seed_gives_the_same_bytes_and_every_scenario_under_faults_replays() {
    let folder =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("traces-{}", std::process::id()));
    for (name, simulation) in scenarios::all() {
        for seed in 0..4 {
            let [first, second] = [0, 1].map(|_| {
                fs::create_dir_all(&folder).unwrap();
                simulation.record(&simulation.plan(seed), &folder).unwrap();
                let files = fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path());
                let mut traces: Vec<_> = files.map(|path| fs::read(path).unwrap()).collect();
                fs::remove_dir_all(&folder).unwrap();
                traces.sort();
                traces
            });
            assert!(first.len() >= 2 && first == second, "{name}, seed {seed}");
            for trace in first {
                check(&trace[..]).unwrap_or_else(|error| panic!("{name}, seed {seed}: {error}"));
            }
        }
    }
}

#[test]
fn a_changed_reply_action_or_event_is_the_first_divergence() {
    let trace = trace(PLAIN);
    for (recorded, changed, replayed) in [
        (r#""Connection":"c0.0""#, r#""Connection":"c0.7""#, "Connection c0.0"),
        (r#""ticket":"a0.0/2","action""#, r#""ticket":"a0.0/3","action""#, "a0.0/2 CreateId"),
        (r#""entries":4096"#, r#""entries":4095"#, "entries=4096"),
        (r#""cause":"Closed""#, r#""cause":"Cancelled""#, "cause=Closed"),
        (r#""opcode":"Send","signalled":true"#, r#""opcode":"Send""#, "signalled=true"),
    ] {
        let divergence = divergence(&trace.replacen(recorded, changed, 1));
        assert_eq!(divergence.line, line_of(&trace, recorded));
        let sides = [&divergence.recorded, &divergence.replayed];
        assert_eq!(sides.map(|it| it.contains(replayed)), [false, true], "{divergence}");
    }
}

#[test]
fn an_output_that_the_trace_never_took_diverges_at_its_end() {
    let trace = trace(PLAIN);
    let line = line_of(&trace, "\"Released\"");
    let start: String = trace.split_inclusive('\n').take(line as usize - 1).collect();
    let end = |drained| format!("{start}{{\"n\":{line},\"end\":{{\"drained\":{drained}}}}}");
    assert!(divergence(&end(true)).replayed.contains("Released"));
    check(end(false).as_bytes()).unwrap();
}

#[test]
fn a_trace_whose_types_have_more_or_fewer_fields_replays() {
    let trace = trace(PLAIN);
    let more = trace
        .replace("\"attempt\":", "\"flavour\":[1],\"attempt\":")
        .replace("{\"n\"", "{\"cpu\":3,\"n\"");
    let fewer = trace.replace("\"probe\":false,", "").replace("\"max_connections\":65536,", "");
    for other in [more, fewer] {
        assert_ne!(other, trace);
        check(other.as_bytes()).unwrap();
    }
}

#[test]
fn the_timeline_goes_on_where_the_engine_decides_differently_or_a_line_is_unknown() {
    let trace = trace(PLAIN);
    let usual = rows(&trace);
    for (old, new, shown) in [
        ("\"ack_timeout\":16}}", "\"ack_timeout\":9}}", "SetOptions ack_timeout=9"),
        ("\"SetOptions\"", "\"TuneKnobs\"", "TuneKnobs ack_timeout=16"),
    ] {
        let mut rows = rows(&trace.replacen(old, new, 1));
        let at = rows.iter().position(|row| row.kind == RowKind::Divergence).unwrap();
        assert_eq!(rows.remove(at).line, line_of(&trace, old));
        assert!(rows[at].text.contains(shown), "{}", rows[at]);
        assert_eq!((&rows[..at], &rows[at + 1..]), (&usual[..at], &usual[at + 1..]));
    }
}

#[test]
fn the_timeline_sums_up_the_data_path_unless_asked_for_everything() {
    let trace = trace(Plot { rounds: 50, payloads: true, ..PLAIN });
    let rows = rows(&trace);
    assert!(rows.iter().any(|row| row.text.starts_with("50 sends posted, 49 receives posted")));
    assert!(rows.len() < 40, "{rows:#?}");
    let all = Timeline::new(trace.as_bytes()).unwrap().everything(true).map(Result::unwrap);
    assert_eq!(all.filter(|row| row.text.contains("\"for your eyes only\"")).count(), 50);
}

#[test]
fn a_peers_text_stays_text_in_the_timeline_and_the_diagram() {
    let words = b"\x1b[2J\n P->>V: x; %%{init}%% <b>$$\xe2\x80\xae";
    let trace = trace(Plot { rejection: Some(words), payloads: true, ..PLAIN });
    let rows = rows(&trace.replace("the endpoint is dropped", r"\u001b[2J\n\u202e"));
    let ended = rows.iter().find(|row| row.text.starts_with("Ended")).unwrap();
    assert!(
        ended.text.ends_with(r#""\x1b[2J\n P->>V: x; %%{init}%% <b>$$\xe2\x80\xae""#),
        "{ended}"
    );
    assert!(rows.iter().any(|row| row.text == r"\u{1b}[2J\n\u{202e}"));
    let drawn = Diagram(ended).to_string();
    let label = drawn.strip_prefix("    V-)P: c0.0 Ended#58; ").unwrap();
    assert!(
        label.contains("P#45;#62;#62;V#58; x#59; #37;#37;#123;init#125;#37;#37; #60;b#62;#36;")
    );
}

/// Allocations stand for time here, since a test must not depend on a clock.
#[test]
fn ten_times_the_trace_takes_ten_times_the_work_in_the_same_memory() {
    let [short, long] = [100, 1000].map(|rounds| {
        let trace = trace(Plot { rounds, channel: true, ..PLAIN });
        allocation_counter::measure(|| {
            assert!(Timeline::new(trace.as_bytes()).unwrap().count() > 20)
        })
    });
    assert!(long.bytes_max <= short.bytes_max + 1024, "{short:?} {long:?}");
    assert!((6..=10).contains(&(long.count_total / short.count_total)), "{short:?} {long:?}");
}
