//! `--backend tcp`: real processes over loopback.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Stdio};

use crate::{Ran, run, verbatim, verbatim_without_libraries};

/// A `verbatim serve` that is killed when it is dropped.
struct Server {
    child: Child,
    address: String,
}

impl Server {
    fn start(ip: &str) -> Self {
        let mut serve = verbatim_without_libraries(&format!("serve {ip}:0 --backend tcp"));
        let mut child = serve.stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next();
        let address = line.unwrap().unwrap().strip_prefix("listening on ").unwrap().into();
        Self { child, address }
    }

    fn visit(&self, arguments: &str) -> Ran {
        run(verbatim_without_libraries(&format!("{arguments} {} --backend tcp", self.address)))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

#[test]
fn every_size_from_nothing_to_64_mib_is_echoed() {
    let server = Server::start("127.0.0.1");
    for size in [0, 1, 4096, 16_385, 64_749, 1_000_003, 64 << 20] {
        let ping = format!("ping --json --count 2 --timeout 120 --size {size}");
        let json = server.visit(&ping).succeeded().json();
        assert!(json["backend"] == "tcp" && json["count"] == 2 && json["size"] == size, "{json}");
    }
}

#[test]
fn a_size_may_have_a_unit() {
    let server = Server::start("127.0.0.1");
    for (text, size) in [("2kB", 2000), ("2KiB", 2048), ("0.5mb", 500_000), ("0B", 0)] {
        assert_eq!(
            server.visit(&format!("ping --json --count 1 --size {text}")).succeeded().json()["size"],
            size
        );
    }
}

#[test]
fn every_benchmark_runs() {
    let server = Server::start("127.0.0.1");
    for test in ["latency", "rate", "connect", "bandwidth"] {
        for kind in ["", "--raw"] {
            let bench = format!("bench --json --count 20 --test {test} {kind}");
            let json = server.visit(&bench).succeeded().json();
            assert!(json["backend"] == "tcp" && json["count"] == 20, "{json}");
        }
    }
    server.visit("bench --count 20 --test bandwidth --raw --read --busy").succeeded();
}

#[test]
fn a_failure_replays_from_its_trace() {
    let trace = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tcp-failure.trace");
    let server = Server::start("127.0.0.1");
    let mut ping =
        verbatim(&format!("ping -vv --backend tcp --count 1000000000 {}", server.address));
    ping.arg("--record").arg(&trace).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = ping.spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.contains("Ready")));
    drop(server);
    assert!(log.filter(|line| line.starts_with("error: ")).count() == 1);
    assert_eq!(child.wait().unwrap().code(), Some(1));

    let mut replay = verbatim("replay");
    replay.arg(&trace);
    let timeline = run(replay).succeeded().stdout;
    assert!(timeline.contains("Ready") && timeline.contains("disconnected"), "{timeline}");
}

#[test]
fn a_port_that_is_taken_or_does_not_speak_iwarp_is_said_to() {
    let server = Server::start("127.0.0.1");
    server.visit("serve").failed("address in use", "another port");
    server.visit("ping --setup tcp").failed("out of band", "--setup cm");

    let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
    let ping = verbatim(&format!("ping --backend tcp {}", stranger.local_addr().unwrap()));
    let answer = std::thread::spawn(move || {
        let (mut stream, _) = stranger.accept().unwrap();
        std::io::Write::write_all(&mut stream, b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        stream
    });
    run(ping).failed("another protocol", "check the address");
    answer.join().unwrap();
}

#[test]
fn with_no_device_the_error_names_this_backend_and_does_not_take_it() {
    let server = Server::start("127.0.0.1");
    for command in ["ping", "bench", "serve"] {
        let arguments = format!("{command} {}", server.address);
        run(verbatim_without_libraries(&arguments)).failed("libibverbs", "--backend tcp");
    }
    run(verbatim_without_libraries("doctor")).failed("libibverbs", "--backend tcp");
}

#[test]
fn a_backend_without_an_address_is_wrong_usage() {
    for arguments in ["ping --backend tcp", "bench --backend verbs"] {
        let ran = run(verbatim(arguments));
        assert!(ran.status == Some(2) && ran.stderr.contains("ADDR"), "{ran:#?}");
    }
}

#[test]
fn doctor_lists_the_addresses_and_reaches_a_server() {
    let server = Server::start("127.0.0.1");
    assert!(
        server.visit("doctor --json").succeeded().json()["reached"]["address"] == server.address
    );
    let json = run(verbatim_without_libraries("doctor --backend tcp --json")).succeeded().json();
    assert!(json["addresses"].as_array().unwrap().contains(&"127.0.0.1".into()), "{json}");
}
