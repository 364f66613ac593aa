//! `verbatim bench`, with both ends on the mock.

use crate::{run, verbatim};

#[test]
fn every_test_reports_figures_that_agree_with_each_other() {
    for (test, operation, count, size) in [
        ("latency", "round trip", 20, 64),
        ("latency --size 20000", "round trip", 3, 20_000),
        ("latency --raw --size 0 --busy", "round trip", 20, 0),
        ("rate", "message", 5000, 64),
        ("rate --window 1 --size 0", "message", 10, 0),
        ("rate --raw", "message", 1100, 64),
        ("bandwidth", "message", 3, 1 << 20),
        ("bandwidth --size 9000 --eager-limit 100", "message", 20, 9000),
        ("bandwidth --raw", "write", 3, 1 << 20),
        ("bandwidth --raw --read --setup tcp", "read", 3, 1 << 20),
        ("connect", "connect", 5, 0),
        ("connect --raw", "connect", 5, 0),
    ] {
        let arguments = format!("bench --json --timeout 60 --count {count} --test {test}");
        let report = run(verbatim(&arguments)).succeeded().json();
        let number = |field: &str| report[field].as_f64().unwrap();
        assert!(report["backend"] == "mock" && report["operation"] == operation, "{report}");
        assert!(report["count"] == count && report["size"] == size, "{report}");
        assert!((number("per_second") * number("seconds") - number("count")).abs() < 0.01);
        assert!((number("bytes_per_second") / number("per_second") - number("size")).abs() < 0.01);
        assert!(["min_us", "p50_us", "p99_us", "max_us"].map(number).is_sorted(), "{report}");
        assert!(number("min_us") > 0.0 && number("max_us") <= number("seconds") * 1e6 + 1.0);
        if operation == "round trip" {
            assert!(2.0 * number("mean_us") * number("per_second") <= 1.0001e6, "{report}");
        }
    }
}

#[test]
fn the_text_says_that_it_ran_on_the_mock() {
    let ran = run(verbatim("bench --count 3")).succeeded();
    assert!(ran.stdout.contains("on the mock") && ran.stdout.contains("half a round trip: min"));
}

#[test]
fn an_option_that_the_test_cannot_use_is_wrong_usage() {
    for arguments in [
        "--test speed",
        "--count 0",
        "--read",
        "--raw --read",
        "--raw --eager-limit 5",
        "--window 2",
        "--test rate --window 0",
        "--test bandwidth --size 0",
        "--test connect --size 1",
        "--test connect --count 60001",
        "--size 67108865",
    ] {
        let ran = run(verbatim(&format!("bench {arguments}")));
        assert!(ran.status == Some(2) && ran.stdout.is_empty(), "{arguments}: {ran:#?}");
    }
}
