use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use crate::{run, verbatim, verbatim_without_libraries};

const STATES: [&str; 5] = ["Init", "Connecting", "Ready", "Closing", "Closed"];

#[test]
fn without_an_address_it_needs_no_library_and_says_that_it_ran_on_the_mock() {
    let text = run(verbatim_without_libraries("ping")).succeeded().stdout;
    assert!(text.contains("on the mock") && text.contains("10 of 10 echoes of 64 bytes"), "{text}");
    let places = STATES.map(|state| text.find(state).unwrap());
    assert!(places.is_sorted(), "{text}");
}

#[test]
fn every_size_is_echoed_with_either_way_of_setting_up() {
    for (setup, size) in [("cm", 0), ("cm", 1), ("cm", 1_000_003), ("tcp", 0), ("tcp", 70_000)] {
        let arguments = format!("ping --json --count 3 --setup {setup} --size {size}");
        let json = run(verbatim(&arguments)).succeeded().json();
        assert!(json["backend"] == "mock" && json["setup"] == setup, "{json}");
        assert!(json["count"] == 3 && json["size"] == size, "{json}");
        let states = json["states"].as_array().unwrap().iter().map(|it| &it["state"]);
        assert_eq!(states.collect::<Vec<_>>(), STATES);
        let times =
            ["min_us", "p50_us", "p99_us", "max_us"].map(|it| json["round_trip"][it].as_f64());
        assert!(times[0] > Some(0.0) && times.is_sorted(), "{json}");
    }
}

#[test]
fn a_missing_library_is_named_with_its_package() {
    let own = TcpListener::bind("127.0.0.1:0").unwrap();
    for command in ["ping", "serve"] {
        let arguments = format!("{command} --json {}", own.local_addr().unwrap());
        let ran = run(verbatim_without_libraries(&arguments)).failed("libibverbs.so.1", "install");
        assert_eq!(ran.stdout, "");
    }
}

/// The cause depends on the host: it has no library, no device, or no listener at that address.
#[test]
fn an_address_never_falls_back_to_the_mock() {
    let own = TcpListener::bind("127.0.0.1:0").unwrap();
    let ran = run(verbatim(&format!("ping --timeout 1 {}", own.local_addr().unwrap())));
    assert_eq!(ran.failed("", "").stdout, "");
}

#[test]
fn a_signal_ends_it_with_an_error() {
    let mut ping = verbatim("ping -vv --count 1000000000000");
    let mut child = ping.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.contains("Ready")));
    let kill = Command::new("sh").arg("-c").arg(format!("kill -INT {}", child.id())).status();
    assert!(kill.unwrap().success());
    assert!(log.any(|line| line.starts_with("error: ") && line.contains("interrupted")));
    assert_eq!(child.wait().unwrap().code(), Some(1));
}
